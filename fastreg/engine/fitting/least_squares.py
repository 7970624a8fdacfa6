"""The quick least squares solver: one pass and one factorisation, both in float64."""

import math

from .. import status
from ..linalg.products import fill
from ..rows.state import Model, Rows, Sums
from ..runtime.jit import Likelihood, inner, kernel, module_type, portable
from ..runtime.views import Floats
from .cholesky import TRUSTED, factor_hessian
from .model import is_nearly_constant, reset, take_counts
from .passes import add_gram
from .records import STATUS, coef_in, publish, take_root

_numba_type_, State = module_type(__name__), Model


@kernel
def _read_factor(m: Model, sums: Sums) -> bool:
    """The factor's last row is the response less its regression on X, so it holds minus the coefficients."""
    q, gram = m.columns, sums.hessian
    for j in range(q):
        m.extent[j] = math.sqrt(gram[j, j] / m.weight)
    fill(m.coef, m.order, 0.0)
    for j in range(q):
        m.coef[j] = -m.inverse[q, j]
    m.loss, m.iterations = 0.5 * m.upper[q, q], 1
    m.null_loss = 0.5 * (gram[q, q] - gram[0, q] * gram[0, q] / gram[0, 0] if m.intercept else gram[q, q])
    return m.amplification <= TRUSTED and m.used > q and not is_nearly_constant(m)


@portable
def estimate(rows: Rows, m: Model, sums: Sums) -> bool:
    """Solve from the Gram matrix of [X y], and return whether float64 was enough."""
    factor_hessian(rows, m, sums, m.columns + 1, math.inf)
    return _read_factor(m, sums)


@inner
def solve(family: Likelihood, rows: Rows, m: Model, sums: Sums, start: Floats, record: Floats, detail: Floats) -> None:
    """Fit one model and write its record, or leave it to the fallback solver."""
    reset(m)
    add_gram(family, rows, m, sums)
    take_counts(family, m, sums)
    if not m.status:
        if not estimate(rows, m, sums):
            record[STATUS] = status.NEEDS_FALLBACK
            return
        take_root(m, 2.0 * m.loss / (m.used - m.columns))
    publish(m, record)
    coef_in(m, record)[0] += m.shift[m.columns]
