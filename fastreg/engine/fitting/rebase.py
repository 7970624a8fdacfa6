"""Changes of basis that turn an ill-conditioned design into a well-conditioned one, and find aliased columns."""

import math

from .. import status
from ..linalg.products import add_multiple, clear, copy, fill
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import WEIGHT, begin_pass, pack, tile_numbers
from ..runtime.jit import Likelihood, kernel, portable, replaceable, row_pass
from ..runtime.simd import LANES
from ..runtime.views import Floats, load, span, store
from .cholesky import LARGEST, SMALLEST
from .exact_cholesky import add_exact_gram, factor_exactly
from .fallback_state import Fallback
from .passes import survey


@row_pass
def add_exact_sums(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """(hessian, low) = the weighted Gram matrix of the scaled design, and of the response in least squares."""
    size = m.columns + m.linear
    begin_pass(sums)
    clear(sums.hessian, size)
    clear(sums.low, size)
    sums.has_low = True
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        for j in range(size):
            for i in range(0, n, LANES):
                store(tile, (j, i), load(tile, (j, i)) * m.scale[j])
        add_exact_gram(sums, span(tile, 0, size), tile[m.columns + WEIGHT], n, rows.panel)


@kernel
def keep_origin(m: Fallback) -> None:
    """Note where the caller's columns lie and how far they spread."""
    copy(m.origin, m.shift, m.tile_rows)
    copy(m.spread, m.extent, m.tile_rows)


@kernel
def unshift(m: Fallback) -> None:
    """Pack the values as given, since the shift rounds them, and scale them by powers of two to about 1."""
    for j in range(m.columns):
        magnitude = m.spread[j] + abs(m.origin[j])
        m.scale[j] = math.ldexp(1.0, 1 - math.frexp(magnitude)[1]) if magnitude else 1.0
        # A standard error is about 1 / magnitude, and its square must be a float64.
        if magnitude and not SMALLEST < magnitude**2 < LARGEST:
            m.status = status.BAD_VALUE
    m.scale[m.columns] = 1.0
    response = (m.spread[m.columns] + abs(m.origin[m.columns])) ** 2 * m.weight
    if not (
        SMALLEST < m.weight < LARGEST and (not m.linear or SMALLEST < response < LARGEST or not m.spread[m.columns])
    ):
        m.status = status.BAD_VALUE
    fill(m.shift, m.tile_rows, 0.0)
    m.version += 1


@kernel
def freeze_aliased(m: Model) -> None:
    """Free every parameter but those of aliased columns."""
    for predictor in range(m.predictors):
        for j in range(m.width[predictor]):
            m.frozen[m.first_parameter[predictor] + j] = m.aliased[m.first_column[predictor] + j]


@kernel
def adopt_basis(m: Model) -> None:
    """Pack in the basis that `factor_exactly` found."""
    for j in range(m.columns):
        if m.aliased[j]:
            m.status |= status.ALIASED
    freeze_aliased(m)
    m.rebased = True
    m.version += 1


@replaceable
def orthogonalise(family: Likelihood, rows: Rows, m: Fallback, sums: Sums) -> None:
    """Make the packed columns orthogonal, by a double-double factorisation of their Gram matrix."""
    unshift(m)
    if not m.status & status.NO_ESTIMATE:
        add_exact_sums(family, rows, m, sums)
        factor_exactly(m, sums, m.columns + m.linear)
        adopt_basis(m)


@kernel
def _to_new_basis(m: Model, vector: Floats) -> None:
    for j in range(m.columns - 1, 0, -1):
        for k in range(j):
            vector[k] -= vector[j] * m.inverse[j, k]


@kernel
def _compose_basis(m: Model) -> None:
    for i in range(m.columns - 1, 0, -1):
        if not m.aliased[i]:
            for j in range(i):
                add_multiple(m.basis[i], m.inverse[i, j], m.basis[j], j + 1)
    _to_new_basis(m, m.coef)
    _to_new_basis(m, m.step)
    _to_new_basis(m, m.direction)
    m.version += 1


@portable
def straighten(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """Make the columns of a rebased model with one predictor orthogonal under the last Hessian's weights."""
    _compose_basis(m)
    measure(family, rows, m, sums)


@portable
def measure(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """Find the extents of the columns as they are now packed."""
    survey(family, rows, m, sums)
    _take_extents(m, sums)


@kernel
def _take_extents(m: Model, sums: Sums) -> None:
    copy(m.extent, sums.extent, m.tile_rows)
