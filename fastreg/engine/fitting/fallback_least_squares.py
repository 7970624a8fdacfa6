"""Least squares with every option, in double-double where float64 would lose digits."""

import math

from .. import status
from ..linalg.products import clear, fill
from ..rows.state import Model, Rows, Sums
from ..runtime.jit import Likelihood, kernel, module_type, portable
from ..runtime.views import Floats
from .fallback import begin, count_rank, finish
from .fallback_state import Fallback
from .least_squares import estimate
from .model import take_counts
from .passes import add_gram
from .rebase import keep_origin, measure, orthogonalise
from .records import coef_in

_numba_type_, State = module_type(__name__), Fallback


@kernel
def _read_exact_factor(m: Model, sums: Sums) -> None:
    """In the new basis the Gram matrix is diagonal, and the response is its own residual."""
    q = m.columns
    clear(m.inverse, q)
    fill(m.coef, m.order, 0.0)
    for j in range(q):
        m.inverse[j, j], m.precision[j] = 1.0, 0.0 if m.aliased[j] else 1.0 / sums.hessian[j, j]
    m.loss = 0.5 * sums.hessian[q, q]


@kernel
def _adjust(m: Model, record: Floats, detail: Floats, exact: bool) -> None:
    """Add back what packing took off the response."""
    for j in range(m.columns):
        taken = -m.basis[m.columns, j] * m.scale[j] if exact else m.shift[m.columns] * (j == 0)
        coef_in(m, record)[j] += taken
        detail[j] += taken


@portable
def solve(
    family: Likelihood, rows: Rows, m: Fallback, sums: Sums, start: Floats, record: Floats, detail: Floats
) -> None:
    """Fit one model and write its record and details."""
    begin(family, rows, m, sums)
    add_gram(family, rows, m, sums)
    take_counts(family, m, sums)
    exact = not m.status and not estimate(rows, m, sums)
    if exact:
        measure(family, rows, m, sums)
    keep_origin(m)
    if exact:
        orthogonalise(family, rows, m, sums)
    conclude(family, rows, m, sums, exact, record, detail)


@portable
def conclude(
    family: Likelihood, rows: Rows, m: Fallback, sums: Sums, exact: bool, record: Floats, detail: Floats
) -> None:
    """Write the results of a model that has been factored in float64, or in double-double if `exact`."""
    if exact and not m.pivoted:  # A pivoted basis comes with its own factor and estimate.
        _read_exact_factor(m, sums)
    spare = m.used - count_rank(m)
    finish(m, 2.0 * m.loss / spare if spare > 0 else math.nan, record, detail)
    if not m.status & status.NO_ESTIMATE:
        _adjust(m, record, detail, exact)
