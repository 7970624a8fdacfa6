"""Sorting inside kernels, which may not allocate."""

from ..runtime.jit import inline
from ..runtime.views import Floats, Integers


@inline
def _key(item: int, weights: Floats | None) -> float:
    return item if weights is None else weights[item]


@inline
def sort(items: Integers, count: int, weights: Floats | None) -> None:
    """Shell's sort of the first `count` items, by their `weights` if there are any. For a few it is insertion sort."""
    gap = 1
    while 3 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            item, at = items[i], i
            while at >= gap and _key(items[at - gap], weights) > _key(item, weights):
                items[at], at = items[at - gap], at - gap
            items[at] = item
        gap //= 3
