"""Maximum likelihood with every option, for designs and data on which plain Newton steps fail."""

import math

from .. import status
from ..linalg.products import fill
from ..rows.state import FIRTH_ALWAYS, HC2, RATIOS_ALWAYS, Model, Rows, Sums
from ..runtime.jit import Likelihood, kernel, module_type, portable
from ..runtime.views import Floats
from . import firth
from .cholesky import TRUSTED
from .fallback import begin, finish
from .fallback_state import Fallback
from .model import is_nearly_constant, null_start
from .newton import CONVERGED, ILL_CONDITIONED, PATIENCE, descend, iterate, prepare, restart
from .rebase import freeze_aliased, keep_origin, measure, orthogonalise, straighten
from .records import COEF, to_original
from .separation import separate

_numba_type_, State = module_type(__name__), Fallback

_TOLERABLE = 1e8
"""The amplification up to which standard errors keep 8 digits."""


@portable
def _rebase(family: Likelihood, rows: Rows, m: Fallback, sums: Sums) -> None:
    """Start again from the null model, with orthogonal columns."""
    orthogonalise(family, rows, m, sums)
    measure(family, rows, m, sums)
    null_start(family, m, m.columns)
    restart(m)
    m.iterations = 0


@portable
def _maximise(family: Likelihood, rows: Rows, m: Fallback, sums: Sums, outcome: int) -> int:
    """Carry on from `outcome`, in turn looking for separation, mending the conditioning and stepping."""
    searching = True  # For separation, which a straightened basis would blur.
    for _ in range(m.max_iter):
        sound, converged = m.amplification <= TRUSTED, outcome == CONVERGED
        if (converged and sound) or m.iterations >= m.max_iter or m.status & status.NO_ESTIMATE:
            break
        settled = converged and m.amplification <= _TOLERABLE
        if m.rebased and not sound and m.predictors == 1 and not m.pivoted and (settled or not searching):
            searching = False
            straighten(family, rows, m, sums)
        elif m.rebased and converged and (settled or not searching):
            break
        elif searching and not settled and m.iterations and separate(family, rows, m, sums):
            if m.firth:
                break
        elif not sound and not m.rebased:
            m.limited, m.released = False, 0.0
            _rebase(family, rows, m, sums)
            outcome = iterate(family, rows, m, sums, PATIENCE, math.inf)
            continue
        elif not sound and (converged or (m.predictors == 1 and m.iterations >= 4 * PATIENCE)):
            searching = False
        m.with_hessian = True
        outcome = iterate(family, rows, m, sums, 4, math.inf)
    return outcome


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
    m.constrained, m.iterations = True, 0  # A term with an estimate has no part in a separating direction.
    restart(m)


@portable
def _test_terms(family: Likelihood, rows: Rows, m: Fallback, sums: Sums, record: Floats) -> None:
    """Refit without each term, for its likelihood-ratio statistic. Firth's penalty stays that of all terms."""
    best = m.objective if m.used_firth else m.loss
    for term in range(m.size):
        ratio = math.nan
        if term >= m.first_tested and record[m.stderr_at + term] > 0.0 and math.isfinite(record[COEF + term]):
            _constrain(family, m, term)
            if m.used_firth:
                if firth.iterate(family, rows, m, sums) == CONVERGED:
                    ratio = 2.0 * max(m.objective - best, 0.0)
            elif iterate(family, rows, m, sums, m.max_iter, math.inf) == CONVERGED:
                ratio = 2.0 * max(m.loss - best, 0.0)
        record[m.ratios_at + term] = ratio


@portable
def solve(
    family: Likelihood, rows: Rows, m: Fallback, sums: Sums, start: Floats, record: Floats, detail: Floats
) -> None:
    """Fit one model and write its record and details."""
    begin(family, rows, m, sums)
    prepare(family, rows, m, sums)
    keep_origin(m)
    outcome, m.released = ILL_CONDITIONED, 0.0
    if not m.status & status.NO_ESTIMATE:
        null_start(family, m, m.columns)
        restart(m)
        m.amplification = math.inf
        if not is_nearly_constant(m):
            if m.firth == FIRTH_ALWAYS:
                outcome = iterate(family, rows, m, sums, 1, TRUSTED)
            else:
                outcome = descend(family, rows, m, sums, start)
        if m.firth != FIRTH_ALWAYS:
            outcome = _maximise(family, rows, m, sums, outcome)
        elif outcome == ILL_CONDITIONED:
            _rebase(family, rows, m, sums)
    if not m.status & status.NO_ESTIMATE:
        if m.firth == FIRTH_ALWAYS or (m.firth and m.limited):
            outcome = _fit_firth(family, rows, m, sums)
        elif m.robust >= HC2 and outcome == CONVERGED:  # 1 / (1 - leverage) magnifies the last step's error.
            iterate(family, rows, m, sums, 1, math.inf)
        if m.limited:
            m.status |= status.SEPARATED
        if outcome != CONVERGED or not m.amplification <= _TOLERABLE:
            m.status |= status.NOT_CONVERGED
    finish(family, rows, m, sums, 1.0, record, detail)
    tested = m.likelihood_ratios == RATIOS_ALWAYS or (m.likelihood_ratios and m.used_firth)
    if tested and not m.status & status.NO_ESTIMATE:
        _test_terms(family, rows, m, sums, record)
