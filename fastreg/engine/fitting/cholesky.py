"""The Cholesky factorisation, in the inverse form that regression needs."""

import math

from ..linalg.products import add_multiple, add_multiplied, dot, fill
from ..rows.state import Model, Rows, Sums
from ..runtime.jit import inline, kernel, replaceable
from ..runtime.simd import LANES, fma, lane_numbers, splat, total, where
from ..runtime.views import Floats, load, span, store, view

TRUSTED = 1e5
"""The most that cancellation may amplify rounding errors in a result, which leaves 11 digits."""

TOLERABLE = 1e8
"""The amplification up to which standard errors keep 8 digits."""

SMALLEST, LARGEST = 1e-250, 1e250
"""Sums of squares outside this range risk underflow or overflow."""

DEPTH = 96
"""Earlier rows that act on a block at a time, so that a strip of them stays in the first-level cache."""


@kernel
def factor(m: Model, matrix: Floats, size: int, freeze_above: float) -> None:
    """Find unit lower triangular T and diagonal D with T A T' = D, from the upper triangle of A (size, size).

    `m.inverse` gets T, `m.precision` 1 / D, and `m.upper` T A. If A is a Gram matrix, row i of T is column i less
    its regression on the earlier ones, and D_i is that residual's sum of squares. Cancellation amplifies the
    rounding errors in D_i by sum_k T_ik^2 A_kk / D_i; `m.amplification` gets the worst case. Rows that are in
    `m.frozen`, or join it because they exceed `freeze_above`, get precision 0 and so drop out of the system.
    """
    fill(m.scratch[0], size, 0.0)
    for i in range(size):
        m.scratch[0, i] = matrix[i, i]
    factor_remainder(m, matrix, size, freeze_above)


@replaceable
def factor_hessian(rows: Rows, m: Model, sums: Sums, size: int, freeze_above: float) -> None:
    """`factor` what a pass over `rows` left in `sums`."""
    factor(m, sums.hessian, size, freeze_above)


@kernel
def factor_remainder(m: Model, matrix: Floats, size: int, freeze_above: float) -> None:
    """`factor` what is left of a matrix after other rows were eliminated. ``m.scratch[0]`` has its first diagonal."""
    m.amplification = 0.0
    for top in range(0, size, len(m.multipliers)):
        eliminate_earlier(m, matrix, m.multipliers, size, top, 0, size)
        factor_block(m, size, top, freeze_above)


@kernel
def eliminate_earlier(m: Model, matrix: Floats, room: Floats, size: int, top: int, start: int, stop: int) -> None:
    """Begin the block of rows from `top`, and let all earlier rows act on it, in the columns from `start` to `stop`."""
    inverse, upper, precision, multipliers = m.inverse, m.upper, m.precision, view(room)
    bottom, right = min(top + len(multipliers), size), max(top, start)
    for i in range(top, bottom):
        for k in range(right, stop, LANES):
            store(upper, (i, k), load(matrix, (i, k)))
        for k in range(start, min(i + 1, stop), LANES):
            store(inverse, (i, k), where(lane_numbers() == i - k, 1.0, 0.0))
    for first in range(0, top, DEPTH):
        last, height = min(first + DEPTH, top), bottom - top
        for j in range(first, last):
            for i in range(top, bottom):
                multipliers[i - top, j - first] = -upper[j, i] * precision[j]
        add_multiplied(span(upper, top, height), multipliers, span(upper, first, last - first), right, stop, False)
        earlier = span(inverse, first, last - first)
        add_multiplied(span(inverse, top, height), multipliers, earlier, start, min(last, stop), False)


@kernel
def factor_block(m: Model, size: int, top: int, freeze_above: float) -> None:
    """Finish the block of rows from `top`, by letting them act on each other."""
    inverse, upper, precision, diagonal = m.inverse, m.upper, m.precision, m.scratch[0]
    for i in range(top, min(top + len(m.multipliers), size)):
        for k in range(i & -LANES, size, LANES):
            row = load(upper, (i, k))
            for j in range(top, i):
                row = fma(-upper[j, i] * precision[j], load(upper, (j, k)), row)
            store(upper, (i, k), row)
        cancelled = splat(0.0)
        for k in range(0, i + 1, LANES):
            row = load(inverse, (i, k))
            for j in range(max(top, k), i):
                row = fma(-upper[j, i] * precision[j], load(inverse, (j, k)), row)
            store(inverse, (i, k), row)
            cancelled = fma(row * load(diagonal, k), row, cancelled)
        precision[i] = 1.0 / upper[i, i]
        amplification = total(cancelled) * precision[i]
        if not (SMALLEST < upper[i, i] < LARGEST and amplification > 0.0):
            amplification = math.inf
        if m.frozen[i] or amplification > freeze_above:
            m.frozen[i], precision[i] = True, 0.0
        else:
            m.amplification = max(m.amplification, amplification)


@inline
def support(m: Model, i: int) -> tuple[int, int]:
    """The start, at a whole vector, and the stop of the part of row i of `m.inverse` that is not 0."""
    return (m.spans[0, i] & -LANES, m.spans[1, i]) if m.pivoted else (0, i + 1)


@inline
def _apply_inverse(m: Model, vector: Floats, out: Floats) -> None:
    fill(out, m.parameters, 0.0)
    for i in range(m.parameters):
        (first, stop), row, sums = support(m, i), m.inverse[i], splat(0.0)
        for k in range(first, stop, LANES):
            sums = fma(load(row, k), load(vector, k), sums)
        multiple = total(sums) * m.precision[i]
        for k in range(first, stop, LANES):
            store(out, k, fma(multiple, load(row, k), load(out, k)))


@kernel
def solve(m: Model, vector: Floats, out: Floats) -> None:
    """out = A^-1 vector, by the last factorisation; orthogonal to `m.constraint` if the model has one."""
    _apply_inverse(m, vector, out)
    if m.constrained:
        k, along = m.parameters, m.scratch[0]
        _apply_inverse(m, m.constraint, along)
        add_multiple(out, -dot(m.constraint, out, k) / dot(m.constraint, along, k), along, k)
