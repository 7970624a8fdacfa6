"""Tables have a level in each row and a column of the data in each lane, so one instruction serves them all."""

from ..runtime.jit import inline
from ..runtime.simd import EIGHT, splat_eight
from ..runtime.views import Floats, store


@inline
def share(start: int, stop: int, part: int, parts: int) -> tuple[int, int]:
    """The ends of one of the equal parts of a range."""
    return start + (stop - start) * part // parts, start + (stop - start) * (part + 1) // parts


@inline
def clear_levels(table: Floats, start: int, stop: int) -> None:
    for level in range(start, stop):
        for j in range(0, len(table[0]), EIGHT):
            store(table, (level, j), splat_eight(0.0))


@inline
def reciprocal(weight: float) -> float:
    """A level without weight takes no part."""
    return 1.0 / weight if weight > 1e-300 else 0.0
