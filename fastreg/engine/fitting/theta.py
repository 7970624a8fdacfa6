"""The solver that also estimates a negative binomial's theta, by Newton's method on the profile likelihood.

It starts from the Poisson fit, which is the limit for an infinite theta. That settles aliasing and separation, as
neither depends on theta. The search is in nu = log(1 + largest count / theta), in which the likelihood is close
to quadratic both for a small theta and at the limit, nu = 0.
"""

import math

from .. import status
from ..linalg.products import add_multiple, dot
from ..rows.state import Rows, Sums
from ..runtime.jit import Likelihood, kernel, module_type, portable
from ..runtime.views import Floats
from .cholesky import solve as solve_factored
from .fallback_newton import conclude, estimate, maximise
from .fallback_state import Fallback
from .model import null_start, take_totals
from .newton import (
    CONVERGED,
    PATIENCE,
    THINNING,
    UNFINISHED,
    copy_parameters,
    fit_null,
    is_long,
    iterate,
    reach,
    restart,
)
from .passes import add_derivatives, survey


class Search(Fallback):
    """A model whose shape is a parameter."""

    steps: int  # The iterations of all the fits so far.
    nu: float
    move: float  # The last change of `nu`,
    radius: float  # and the most that the next may be.


_numba_type_, State = module_type(__name__), Search

_LEAST_NU = 1e-6
"""A maximum nearer than this to the limit changes no variance in six digits, and counts as the limit."""

_ROUGH = 0.1
"""The tolerance of the coefficients during the search. Its last steps are far smaller in any case."""


@kernel
def _go_to(m: Search, nu: float) -> None:
    m.nu, m.shape = nu, m.extent[m.columns] / math.expm1(nu)


@kernel
def _guess(m: Search) -> None:
    """Start from the Poisson deviance, which is about 1 + mean / theta a row, but never near the limit.

    One large count that is fitted exactly makes the limit a local maximum, however dispersed the others are.
    """
    excess = 2.0 * m.loss / m.weight - 1.0
    _go_to(m, math.log1p(m.extent[m.columns] * max(0.5, excess * m.weight / m.totals[1])))


@kernel
def _step(m: Search, sums: Sums, tol: float) -> bool:
    """Step in nu, take the coefficients along, and say if done. `sums` has the derivatives by log theta."""
    drift, precise = m.scratch[1], m.reach**2 <= tol or m.decrement <= tol * tol * m.weight / m.used
    solve_factored(m, sums.gradient, drift)
    profile = sums.shape_information - dot(drift, sums.gradient, m.parameters)
    stretch = 1.0 + m.shape / m.extent[m.columns]  # Minus the derivative of log theta by nu.
    slope, information = -sums.shape_score, stretch * profile - (stretch - 1.0) * sums.shape_score
    if slope * m.move < 0.0:
        m.radius = max(0.5 * abs(m.move), 0.25 * m.radius)
    move = slope / information if abs(slope) < m.radius * information else math.copysign(m.radius, slope)
    nu = max(m.nu + move, _LEAST_NU)
    m.move = nu - m.nu
    if reach(m, drift) * stretch * abs(m.move) < 1.0:
        add_multiple(m.coef, -stretch * m.move, drift, m.parameters)
    _go_to(m, nu)
    return precise and m.move**2 <= tol * min(nu, 1.0) and (nu == _LEAST_NU or abs(move) < m.radius)


@portable
def _search(family: Likelihood, rows: Rows, m: Search, sums: Sums, tol: float) -> bool:
    """Fit the coefficients and step in theta by turns, and return whether they converged."""
    m.move, m.radius = 0.0, 2.0
    for _ in range(m.max_iter):
        m.iterations = 0
        restart(m)
        if iterate(family, rows, m, sums, m.max_iter, math.inf) != CONVERGED:
            return False
        m.by_shape, m.with_hessian = True, False
        add_derivatives(family, rows, m, sums)
        m.by_shape = False
        m.steps += m.iterations
        if _step(m, sums, tol):
            return True
    return False


@portable
def _settle(family: Likelihood, rows: Rows, m: Search, sums: Sums) -> int:
    """Finish the fit at the present theta, on which the saturated and the null model depend too."""
    survey(family, rows, m, sums)
    take_totals(m, sums)
    coef, limited, frozen = m.scratch[3], m.limited, m.frozen[0]
    copy_parameters(m, coef, m.coef)
    m.limited = m.frozen[0] = False
    fit_null(family, rows, m, sums)
    m.limited, m.frozen[0] = limited, frozen
    null_start(family, m, m.columns)
    copy_parameters(m, m.coef, coef)
    restart(m)
    m.iterations, m.scoring = 0, True
    outcome = maximise(family, rows, m, sums, iterate(family, rows, m, sums, PATIENCE, math.inf))
    m.steps += m.iterations
    return outcome


@portable
def solve(family: Likelihood, rows: Rows, m: Search, sums: Sums, start: Floats, record: Floats, detail: Floats) -> None:
    """Fit one model and write its record and details."""
    tol = m.tol
    m.shape, m.tol, m.ends_scoring = math.inf, max(tol, _ROUGH), False
    outcome, found = estimate(family, rows, m, sums, start), True
    if outcome == CONVERGED and not is_long(m):  # With few rows, two maxima can be close in height.
        m.tol, m.with_hessian = tol, True
        iterate(family, rows, m, sums, 4, math.inf)
        m.tol = max(tol, _ROUGH)
    m.steps = m.iterations
    # The likelihood may have a maximum at the limit as well. This is the least that it can be there.
    at_limit = m.saturated - m.loss - m.reach * m.decrement if outcome == CONVERGED else -math.inf
    if not m.status & status.NO_ESTIMATE and m.totals[1] > 0.0:
        _guess(m)
        if is_long(m):
            m.thinning = THINNING
            if not _search(family, rows, m, sums, 1e-3):
                null_start(family, m, m.columns)
                _go_to(m, 1.0)
            m.thinning = 1
        found = _search(family, rows, m, sums, tol)
        if m.nu == _LEAST_NU:
            m.shape = math.inf
    m.tol, m.ends_scoring = tol, True
    if not m.status & status.NO_ESTIMATE:
        outcome = _settle(family, rows, m, sums)
        if m.shape < math.inf and m.saturated - m.loss < at_limit - 1e-12 * abs(at_limit):
            m.shape = math.inf
            outcome = _settle(family, rows, m, sums)
    m.iterations = m.steps
    conclude(family, rows, m, sums, outcome if found else UNFINISHED, record, detail)
