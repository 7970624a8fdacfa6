"""Conjugate gradients for the effects, with factor 0 eliminated exactly.

With D the indicators and W the working weights, D'WD is [[A, C], [C', B]], where A is factor 0's and is diagonal. What
remains for the other factors' levels is S = B - C' A^-1 C, which is applied through the cells and never formed.
"""

import math
from typing import Any

from ..runtime.jit import inline, inner, kernel
from ..runtime.memory import prefetch
from ..runtime.simd import EIGHT, any_lane, fma, splat_eight, where
from ..runtime.views import Floats, Integers, address_of, load_eight, store, view
from .common import clear_levels, reciprocal, share
from .graph import Codes

SOLUTION, BEST, RESIDUAL, DIRECTION, SMOOTHED, SPARE = range(6)
"""The vectors (levels of the other factors, width) of conjugate gradients."""

LATEST, LEAST, GOAL = range(3)
"""Each model's and column's values of r'M^-1 r."""

AHEAD = 32
"""How many cells early their levels' rows are fetched, once these are too many for the cache."""

_CACHED = 1 << 13

_NULL = 1e-14
"""A direction p with p'Sp under this share of p'Bp changes no row."""


@inline
def _add_later_factors(value: Any, cells: Codes, cell: int, others: int, vector: Floats, j: int) -> Any:
    for k in range(1, others):
        value += load_eight(vector, (cells[cell, k], j))
    return value


@inline
def _multiply_level(
    cells: Codes,
    others: int,
    weights: Floats,
    ends: Codes,
    own: Any,
    inverse: float,
    vector: Floats,
    out: Floats,
    j: int,
) -> Any:
    start, stop, taken = ends[0], ends[1], splat_eight(0.0)
    for cell in range(start, stop):
        value = _add_later_factors(load_eight(vector, (cells[cell, 0], j)), cells, cell, others, vector, j)
        taken = fma(weights[cell], value, taken)
    own, cell = (own - taken) * inverse, start
    while cell < stop:  # A run of cells that share factor 1's level is summed in a register, as stores would queue up.
        level = cells[cell, 0]
        product, base = load_eight(out, (level, j)), load_eight(vector, (level, j)) + own
        while True:
            weight, value = weights[cell], _add_later_factors(base, cells, cell, others, vector, j)
            product = fma(weight, value, product)
            for k in range(1, others):
                other = cells[cell, k]
                store(out, (other, j), fma(weight, value, load_eight(out, (other, j))))
            cell += 1
            if others == 1 or cell == stop or cells[cell, 0] != level:
                break
        store(out, (level, j), product)
    return own


@kernel
def multiply(
    structure: tuple[Integers, Codes, Codes, Floats, Floats],
    sums: Floats,
    vector: Floats,
    change: Floats,
    products: Floats,
    active: Any,
    first: int,
    last: int,
    part: int,
) -> None:
    """products[part] = B v + C' u, where u = A^-1 (r - C v) is the best response of factor 0 to `vector`, v.

    If `change` has rows, r is factor 0's `sums` and u is left there. Otherwise r = 0, and the product is S v.
    `structure` is the borders, spans, cells, their weights, and A's diagonal.
    """
    borders, spans, cells, weights, totals = (
        structure[0],
        view(structure[1]),
        view(structure[2]),
        view(structure[3]),
        structure[4],
    )
    v, out, others = view(vector), view(products)[part], len(borders) - 1
    for model in range(first, last):
        if not active[model]:
            continue
        for k in range(1, len(borders)):
            clear_levels(out, borders[k, model], borders[k, model + 1])
        start, stop = share(borders[0, model], borders[0, model + 1], part, len(products))
        for level in range(start, stop):
            inverse, ends = reciprocal(totals[level]), spans[level]
            if len(v) > _CACHED:
                for cell in range(ends[0] + AHEAD, ends[1] + AHEAD):
                    prefetch(address_of(v) + 8 * len(v[0]) * cells[cell, 0])
                    prefetch(address_of(out) + 8 * len(v[0]) * cells[cell, 0])
            for j in range(0, len(v[0]), EIGHT):
                own = load_eight(sums, (level, j)) if len(change) else splat_eight(0.0)
                if others == 1:  # A constant count of factors unrolls the innermost loops.
                    own = _multiply_level(cells, 1, weights, ends, own, inverse, v, out, j)
                elif others == 2:
                    own = _multiply_level(cells, 2, weights, ends, own, inverse, v, out, j)
                else:
                    own = _multiply_level(cells, others, weights, ends, own, inverse, v, out, j)
                if len(change):
                    store(change, (level, j), own)


@inner
def _add_laplacian_solve(
    ends: Codes, multipliers: Floats, start: int, stop: int, scales: Floats, vectors: Floats, ranges: Any, j: int
) -> None:
    """smoothed += L^+ residual, from the entries `start` to `stop` of a factor by `laplacian.eliminate`."""
    spare = vectors[SPARE]
    for low, high in ranges:
        for level in range(low, high):
            store(spare, (level, j), load_eight(vectors[RESIDUAL], (level, j)))
    for entry in range(start, stop):
        pivot, other = load_eight(spare, (ends[entry, 0], j)), ends[entry, 1]
        store(spare, (other, j), fma(multipliers[entry], pivot, load_eight(spare, (other, j))))
    for low, high in ranges:
        for level in range(low, high):
            store(spare, (level, j), load_eight(spare, (level, j)) * scales[level])
    entry = stop - 1
    while entry >= start:
        pivot = ends[entry, 0]
        value = load_eight(spare, (pivot, j))
        while entry >= start and ends[entry, 0] == pivot:
            value, entry = fma(multipliers[entry], load_eight(spare, (ends[entry, 1], j)), value), entry - 1
        store(spare, (pivot, j), value)
    for low, high in ranges:
        for level in range(low, high):
            store(
                vectors[SMOOTHED], (level, j), load_eight(vectors[SMOOTHED], (level, j)) + load_eight(spare, (level, j))
            )


@kernel
def precondition(
    borders: Integers,
    pair: tuple[int, int],
    factor: tuple[Integers, Codes, Floats, Floats],
    vectors: Floats,
    active: Any,
    first: int,
    last: int,
) -> None:
    """Add what a pair of factors contributes to M^-1 r. `factor` has the ends (models, 2) of each model's entries."""
    spans, ends, multipliers, scales, (a, b) = factor[0], view(factor[1]), view(factor[2]), view(factor[3]), pair
    for model in range(first, last):
        if active[model] and spans[model, 0] >= 0:
            own = (borders[a, model], borders[a, model + 1]) if a else (0, 0)
            ranges = own, (borders[b, model], borders[b, model + 1])
            for j in range(0, vectors.shape[2], EIGHT):
                _add_laplacian_solve(
                    ends, multipliers, spans[model, 0], spans[model, 1], scales, view(vectors), ranges, j
                )


@inline
def _is_unfinished(norms: Floats, j: int) -> Any:
    return (load_eight(norms, (LEAST, j)) > load_eight(norms, (GOAL, j))) & (load_eight(norms, (LATEST, j)) > 0.0)


@kernel
def step(
    borders: Integers,
    totals: Floats,
    jacobi: Floats,
    products: Floats,
    vectors: Floats,
    norms: Floats,
    active: Any,
    first: int,
    last: int,
) -> None:
    """Move to the minimum along each direction, whose product with S the `products` add up to; then apply `jacobi`."""
    parts, v, zero = view(products), view(vectors), splat_eight(0.0)
    x, r, p, z = v[SOLUTION], v[RESIDUAL], v[DIRECTION], v[SMOOTHED]
    for model in range(first, last):
        if not active[model]:
            continue
        own = view(norms)[model]
        for j in range(0, len(x[0]), EIGHT):
            curvature = size = zero
            for k in range(1, len(borders)):
                for level in range(borders[k, model], borders[k, model + 1]):
                    product, direction = load_eight(parts[0], (level, j)), load_eight(p, (level, j))
                    for part in range(1, len(parts)):
                        product += load_eight(parts[part], (level, j))
                    store(z, (level, j), product)
                    curvature, size = (
                        fma(direction, product, curvature),
                        fma(direction * totals[level], direction, size),
                    )
            is_null = (size > 0.0) & ~(curvature > _NULL * size)
            store(own, (LATEST, j), where(is_null, 0.0, load_eight(own, (LATEST, j))))
            length = where(_is_unfinished(own, j) & (size > 0.0), load_eight(own, (LATEST, j)) / curvature, 0.0)
            for k in range(1, len(borders)):
                for level in range(borders[k, model], borders[k, model + 1]):
                    residual = fma(-length, load_eight(z, (level, j)), load_eight(r, (level, j)))
                    store(x, (level, j), fma(length, load_eight(p, (level, j)), load_eight(x, (level, j))))
                    store(r, (level, j), residual)
                    store(z, (level, j), residual * jacobi[level])


@kernel
def turn(borders: Integers, vectors: Floats, norms: Floats, active: Any, first: int, last: int) -> None:
    """Choose the next directions, keep each column's best solution, and clear `active` where all have finished.

    S is singular, and rounding leaves a part of the residual that no step removes. Steps that chase it diverge,
    until `step` finds their direction null.
    """
    v = view(vectors)
    x, best, r, p, z = v[SOLUTION], v[BEST], v[RESIDUAL], v[DIRECTION], v[SMOOTHED]
    for model in range(first, last):
        if not active[model]:
            continue
        own, active[model] = view(norms)[model], False
        for j in range(0, len(x[0]), EIGHT):
            norm, unfinished = splat_eight(0.0), _is_unfinished(own, j)
            for k in range(1, len(borders)):
                for level in range(borders[k, model], borders[k, model + 1]):
                    norm = fma(load_eight(r, (level, j)), load_eight(z, (level, j)), norm)
            least = load_eight(own, (LEAST, j))
            improved = unfinished & (norm < 0.9 * least)
            kept = where(unfinished, norm / load_eight(own, (LATEST, j)), 0.0)
            store(own, (LEAST, j), where(improved, norm, least))
            store(own, (LATEST, j), where(unfinished & (norm < math.inf), norm, 0.0))
            for k in range(1, len(borders)):
                for level in range(borders[k, model], borders[k, model + 1]):
                    store(best, (level, j), where(improved, load_eight(x, (level, j)), load_eight(best, (level, j))))
                    store(p, (level, j), fma(kept, load_eight(p, (level, j)), load_eight(z, (level, j))))
            active[model] |= any_lane(_is_unfinished(own, j))
