"""Maximum likelihood with every option, for designs and data on which plain Newton steps fail.

A fit goes through up to three stages, and ends in the first that gives a converged and well-conditioned estimate:

1. the search for separation, on the columns as given;
2. the same on columns that have been made orthogonal, which finds those that are aliased;
3. steps on columns that are orthogonal under the Hessian's weights, which would blur a separating direction.
"""

import math

from .. import status
from ..linalg.products import fill
from ..rows.state import FIRTH_ALWAYS, HC2, RATIOS_ALWAYS, Model, Rows, Sums
from ..runtime.jit import Likelihood, kernel, module_type, portable
from ..runtime.views import Floats
from . import firth
from .cholesky import TOLERABLE, TRUSTED
from .fallback import begin, count_rank, finish
from .fallback_state import Fallback
from .model import is_nearly_constant, null_start, take_dispersion
from .newton import CONVERGED, ILL_CONDITIONED, PATIENCE, UNFINISHED, descend, iterate, prepare, restart
from .rebase import freeze_aliased, keep_origin, measure, orthogonalise, straighten
from .records import coef_in, ratios_in, stderr_in, to_original
from .separation import separate

_numba_type_, State = module_type(__name__), Fallback


@portable
def _rebase(family: Likelihood, rows: Rows, m: Fallback, sums: Sums) -> None:
    """Start again from the null model, with orthogonal columns."""
    orthogonalise(family, rows, m, sums)
    measure(family, rows, m, sums)
    null_start(family, m, m.columns)
    restart(m)
    m.iterations = 0


@portable
def _is_over(m: Fallback, outcome: int) -> bool:
    """Whether the fit is solved, cannot go on, or is separated and so passes to Firth's penalty."""
    solved = outcome == CONVERGED and m.amplification <= TRUSTED
    return bool(solved or m.iterations >= m.max_iter or m.status & status.NO_ESTIMATE or (m.firth and m.limited))


@portable
def _step_on(family: Likelihood, rows: Rows, m: Fallback, sums: Sums) -> int:
    """Take a few more steps, on a new Hessian."""
    m.with_hessian = True
    return iterate(family, rows, m, sums, 4, math.inf)


@portable
def _search(family: Likelihood, rows: Rows, m: Fallback, sums: Sums, outcome: int) -> int:
    """Look for separation between steps, until the fit is over or only its conditioning holds it back."""
    for _ in range(m.max_iter):
        converged, ill_conditioned = outcome == CONVERGED, not m.amplification <= TRUSTED
        if _is_over(m, outcome) or (converged and m.amplification <= TOLERABLE):
            break
        found = m.iterations > 0 and separate(family, rows, m, sums)
        if found and m.firth:
            return UNFINISHED
        stuck = ill_conditioned and not found
        if stuck and not m.rebased:
            return ILL_CONDITIONED
        searched_enough = converged or (m.predictors == 1 and m.iterations >= 4 * PATIENCE)
        outcome = _step_on(family, rows, m, sums)
        if stuck and searched_enough:
            break
    return outcome


@portable
def _refine(family: Likelihood, rows: Rows, m: Fallback, sums: Sums, outcome: int) -> int:
    """Step on, and with one predictor adapt the basis to the Hessian whenever that is ill-conditioned."""
    for _ in range(m.max_iter):
        if _is_over(m, outcome):
            break
        if m.predictors == 1 and not m.pivoted and not m.amplification <= TRUSTED:
            straighten(family, rows, m, sums)
        elif outcome == CONVERGED:
            break
        outcome = _step_on(family, rows, m, sums)
    return outcome


@portable
def maximise(family: Likelihood, rows: Rows, m: Fallback, sums: Sums, outcome: int) -> int:
    """Carry on through the three stages, from steps that ended in `outcome`."""
    if not m.rebased:
        outcome = _search(family, rows, m, sums, outcome)
        if _is_over(m, outcome):
            return outcome
        m.limited, m.released = False, 0.0
        _rebase(family, rows, m, sums)
        outcome = iterate(family, rows, m, sums, PATIENCE, math.inf)
    return _refine(family, rows, m, sums, _search(family, rows, m, sums, outcome))


@portable
def _fit_firth(family: Likelihood, rows: Rows, m: Fallback, sums: Sums) -> int:
    m.limited, m.used_firth = False, True
    freeze_aliased(m)
    null_start(family, m, m.columns)
    outcome = firth.iterate(family, rows, m, sums)
    if m.amplification > TRUSTED and not m.rebased:
        _rebase(family, rows, m, sums)
        outcome = firth.iterate(family, rows, m, sums)
    if m.amplification > TRUSTED and not m.pivoted:
        straighten(family, rows, m, sums)
        outcome = firth.iterate(family, rows, m, sums)
    return outcome


@kernel
def _constrain(family: Likelihood, m: Model, term: int) -> None:
    """Go to a start at which one of the record's coefficients is 0, and keep the steps from changing it."""
    unit, original = m.scratch[1], m.scratch[2]
    fill(m.constraint, m.order, 0.0)
    for i in range(m.parameters):
        fill(unit, m.order, 0.0)
        unit[i] = 1.0
        to_original(m, unit, original)
        m.constraint[i] = original[term]
    null_start(family, m, m.columns)
    to_original(m, m.coef, original)
    if original[term]:
        fill(m.coef, m.order, 0.0)
    m.constrained = m.loss_only = True  # A term with an estimate has no part in a separating direction.
    m.iterations = 0
    restart(m)


@kernel
def _is_testable(m: Model, record: Floats, term: int) -> bool:
    return term >= m.first_tested and stderr_in(m, record)[term] > 0.0 and math.isfinite(coef_in(m, record)[term])


@kernel
def _write_ratio(m: Model, record: Floats, term: int, gain: float) -> None:
    """The likelihood-ratio statistic of a term that lowers the loss by `gain`."""
    ratios_in(m, record)[term] = 0.0 if gain < 0.0 else 2.0 * gain / m.dispersion


@portable
def _test_terms(family: Likelihood, rows: Rows, m: Fallback, sums: Sums, record: Floats) -> None:
    """Refit without each term, for its likelihood-ratio statistic. Firth's penalty stays that of all terms."""
    best = m.objective if m.used_firth else m.loss
    for term in range(m.size):
        gain = math.nan
        if _is_testable(m, record, term):
            _constrain(family, m, term)
            if m.used_firth:
                if firth.iterate(family, rows, m, sums) == CONVERGED:
                    gain = m.objective - best
            elif iterate(family, rows, m, sums, m.max_iter, math.inf) == CONVERGED:
                gain = m.loss - best
        _write_ratio(m, record, term, gain)


@portable
def estimate(family: Likelihood, rows: Rows, m: Fallback, sums: Sums, start: Floats) -> int:
    """Start on a model and maximise its likelihood, or only condition it if Firth's penalty is certain to follow."""
    begin(family, rows, m, sums)
    prepare(family, rows, m, sums)
    keep_origin(m)
    outcome, m.released = ILL_CONDITIONED, 0.0
    if m.status & status.NO_ESTIMATE:
        return outcome
    null_start(family, m, m.columns)
    restart(m)
    m.amplification = math.inf
    if m.firth == FIRTH_ALWAYS:
        if is_nearly_constant(m) or iterate(family, rows, m, sums, 1, TRUSTED) == ILL_CONDITIONED:
            _rebase(family, rows, m, sums)
        return UNFINISHED
    if not is_nearly_constant(m):
        outcome = descend(family, rows, m, sums, start)
    return maximise(family, rows, m, sums, outcome)


@portable
def conclude(
    family: Likelihood, rows: Rows, m: Fallback, sums: Sums, outcome: int, record: Floats, detail: Floats
) -> None:
    """Write the record and details of a model whose iterations ended in `outcome`, and make its tests."""
    variance = m.dispersion
    if not m.status & status.NO_ESTIMATE:
        if m.robust >= HC2 and outcome == CONVERGED and not m.used_firth:
            iterate(family, rows, m, sums, 1, math.inf)  # 1 / (1 - leverage) magnifies the last step's error.
        if m.limited:
            m.status |= status.SEPARATED
        if outcome == CONVERGED and m.amplification <= TOLERABLE:
            variance = take_dispersion(m, count_rank(m))
        else:
            m.status |= status.NOT_CONVERGED
    finish(m, variance, record, detail)
    tested = m.likelihood_ratios == RATIOS_ALWAYS or (m.likelihood_ratios and m.used_firth)
    if tested and not m.status & status.NO_ESTIMATE:
        _test_terms(family, rows, m, sums, record)


@portable
def solve(
    family: Likelihood, rows: Rows, m: Fallback, sums: Sums, start: Floats, record: Floats, detail: Floats
) -> None:
    """Fit one model and write its record and details."""
    outcome = estimate(family, rows, m, sums, start)
    if not m.status & status.NO_ESTIMATE and (m.firth == FIRTH_ALWAYS or (m.firth and m.limited)):
        outcome = _fit_firth(family, rows, m, sums)
    conclude(family, rows, m, sums, outcome, record, detail)
