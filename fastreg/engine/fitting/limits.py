"""Writing down what has no finite estimate: a separating direction, the terms that it leaves open, and aliasing."""

import math

from ..linalg.double_double import add_product
from ..linalg.products import fill
from ..runtime.jit import inline, kernel
from ..runtime.simd import largest, splat
from ..runtime.views import Floats, span
from .details import dependency_at, direction_at
from .fallback_state import Fallback
from .records import coef_in, to_original, withhold

_NEGLIGIBLE = 1e-9
"""Terms under this share of a null vector are rounding errors."""

_FAINT = 1e-12
"""The same for a term that the limit model leaves open. A later direction's true part in it can be very slight."""


@inline
def _pack_origin(m: Fallback, row: Floats) -> None:
    """row = the packed columns of a row at `m.origin`, each rounded once, as packing rounds them."""
    zero = splat(0.0)
    fill(row, m.columns, 0.0)
    row[0] = m.intercept
    if m.intercept and m.rebased:
        for j in range(1, m.columns):
            if not m.coded[j]:
                sums = splat(m.basis[j, 0] * m.scale[0]), zero
                for k in range(1, m.columns if m.pivoted else j + 1):
                    sums = add_product(sums, (splat(m.origin[k] * m.scale[k]), zero), splat(m.basis[j, k]))
                row[j] = largest(sums[0] + sums[1])


@inline
def _at_origin(m: Fallback, vector: Floats, row: Floats, predictor: int) -> float:
    """What the parameters in `vector` make of one predictor of a packed `row`."""
    value = 0.0
    for j in range(m.width[predictor]):
        value += vector[m.first_parameter[predictor] + j] * row[m.first_column[predictor] + j]
    return value


@inline
def _floor(coef: float, size: float) -> float:
    return size * (_FAINT if math.isnan(coef) else _NEGLIGIBLE)


@inline
def _drop_noise(m: Fallback, out: Floats, predictor: int, coef: Floats, whole: float) -> tuple[float, float]:
    """Zero a predictor's slopes that are noise beside `whole`. Return the others' sum at the origin, and its size."""
    first, value, size = m.first_column[predictor], 0.0, 0.0
    for j in range(max(first, m.intercept), first + m.width[predictor]):
        at = m.slot[predictor] - first + j
        if abs(out[at]) * m.spread[j] <= _floor(coef[at], whole):
            out[at] = 0.0
        value, size = value + out[at] * m.origin[j], size + abs(out[at] * m.origin[j])
    return value, size


@kernel
def _express(m: Fallback, vector: Floats, origin: Floats, coef: Floats, out: Floats) -> None:
    """Write a null vector in the caller's columns, with exact zeros for the terms that have no part in it.

    A far origin multiplies a slope's rounding error into the intercept. So the slopes are cleared of theirs first,
    and each intercept follows from the vector's value at the packed row `origin`, which is among the data.
    `coef` is NaN for the terms that are known to be open.
    """
    to_original(m, vector, out)
    size = 0.0
    for predictor in range(m.predictors):
        first = m.first_column[predictor]
        size = max(size, abs(_at_origin(m, vector, origin, predictor)))
        for j in range(max(first, m.intercept), first + m.width[predictor]):
            size = max(size, abs(out[m.slot[predictor] - first + j]) * m.spread[j])
    shared = shared_size = 0.0
    for predictor in range(m.predictors):
        slopes, cancelled = _drop_noise(m, out, predictor, coef, size)
        constant = _at_origin(m, vector, origin, predictor) - slopes
        if m.first_column[predictor]:  # Slopes without an intercept leave their constant to the thresholds.
            shared, shared_size = constant, cancelled
        elif m.intercept and m.width[predictor]:
            is_noise = abs(constant - shared) <= _floor(coef[m.slot[predictor]], size) + 1e-14 * (
                cancelled + shared_size
            )
            out[m.slot[predictor]] = 0.0 if is_noise else constant - shared


@kernel
def keep_null_vectors(m: Fallback) -> None:
    """Copy those of the limit model, which its covariance root is about to replace."""
    for predictor in range(m.predictors):
        for j in range(m.width[predictor]):
            i, aliased = m.first_parameter[predictor] + j, m.aliased[m.first_column[predictor] + j]
            for k in range(m.parameters):
                m.null_vectors[i, k] = 0.0 if aliased else m.inverse[i, k]


@kernel
def mark_limits(m: Fallback, record: Floats, detail: Floats) -> None:
    """Show the terms along the separating direction as infinite, and other undetermined ones as NaN."""
    null, origin, direction = m.scratch[1], m.scratch[2], span(detail, direction_at(m.size), m.size)
    _pack_origin(m, origin)
    for i in range(m.parameters):
        if m.frozen[i]:
            fill(null, m.size, 0.0)
            _express(m, m.null_vectors[i], origin, coef_in(m, record), null)
            for j in range(m.size):
                if null[j]:
                    withhold(m, record, j, math.nan)
    _express(m, m.direction, origin, coef_in(m, record), direction)
    for j in range(m.size):
        if direction[j]:
            withhold(m, record, j, math.inf * direction[j])


@inline
def _write_dependency(m: Fallback, j: int, dependency: Floats) -> None:
    """Scale it so that its terms' largest magnitudes sum to 1."""
    size = 0.0
    for k in range(j + 1):
        size += abs(m.basis[j, k]) * m.scale[k] * (m.spread[k] + abs(m.origin[k]))
    for k in range(j + 1):
        term = m.basis[j, k] * m.scale[k] / (size if size else 1e-150)
        significant = abs(term) * (m.spread[k] + abs(m.origin[k])) > 1e-14
        dependency[k] = term if significant or k == j else 0.0


@kernel
def mark_aliased(m: Fallback, record: Floats, detail: Floats) -> None:
    """Show the terms of aliased columns as NaN, and write each such column's dependency."""
    for j in range(m.columns):
        if m.aliased[j]:
            _write_dependency(m, j, span(detail, dependency_at(m.size, m.columns, j), m.columns))
            for predictor in range(m.predictors):
                at = j - m.first_column[predictor]
                if 0 <= at < m.width[predictor]:
                    withhold(m, record, m.slot[predictor] + at, math.nan)
