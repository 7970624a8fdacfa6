"""Newton's method with step control (IRLS), and the quick solver that needs nothing else.

Steps use the loss's own Hessian, so that they converge quadratically under any link. Errors come from the expected
information. Where the two differ, or Pearson's statistic is wanted, the last step is one of Fisher scoring.
"""

import math

from .. import status
from ..linalg.products import add_multiple, copy, dot
from ..rows.state import HC2, TILE, Model, Rows, Sums
from ..runtime.jit import Likelihood, inline, kernel, module_type, portable
from ..runtime.simd import LANES
from ..runtime.views import Floats, load, store
from .cholesky import TRUSTED, factor_hessian
from .cholesky import solve as solve_factored
from .model import is_nearly_constant, null_start, reset, take_counts, take_dispersion
from .passes import add_derivatives, survey
from .records import STATUS, publish, take_root

_numba_type_, State = module_type(__name__), Model

CONVERGED, UNFINISHED, ILL_CONDITIONED = range(3)

PATIENCE = 12
"""Steps after which separation is likelier than convergence."""

_STEERABLE = 1e11
"""The amplification up to which a Hessian gives a useful step without damping."""

THINNING = 16

_NULL_STEPS = 200
"""The null model ignores `max_iter`, as no status tells of it."""


@kernel
def copy_parameters(m: Model, target: Floats, source: Floats) -> None:
    copy(target, source, m.order)


@inline
def _shorten(m: Model, kept: float) -> None:
    for j in range(0, m.parameters, LANES):
        store(m.step, j, load(m.step, j) * kept)
    m.reach *= kept


@kernel
def take_step(m: Model) -> None:
    """Add `m.step` to the parameters, and measure it."""
    m.decrement = dot(m.gradient, m.step, m.parameters)
    previous, m.reach = m.reach, reach(m, m.step)
    m.stalled = m.reach >= previous
    # A step that promises far more than the whole loss is wild, and adding it would round the parameters away.
    if m.reach > 1e3 and m.decrement > 8.0 * m.loss > 0.0:
        _shorten(m, 8.0 * m.loss / m.decrement)
    add_multiple(m.coef, 1.0, m.step, m.parameters)


@kernel
def reach(m: Model, vector: Floats) -> float:
    """A bound on how far a change of the parameters moves any linear predictor."""
    bound = 0.0
    for predictor in range(m.predictors):
        moved, most, group = 0.0, 0.0, 0
        for j in range(m.width[predictor]):
            column = m.first_column[predictor] + j
            move = abs(vector[m.first_parameter[predictor] + j]) * m.extent[column]
            if not group or m.coded[column] != group:
                most, group = 0.0, m.coded[column]
            if not move <= most:  # A row has only one of a group's indicators, so the largest alone counts.
                moved, most = moved + (move - most), move
        if not moved <= bound:
            bound = moved
    return bound


@kernel
def retreat(m: Model) -> None:
    """Take back half of the last step, or more of a wild one."""
    kept = min(0.5, 16.0 / math.sqrt(m.reach))
    add_multiple(m.coef, kept - 1.0, m.step, m.parameters)
    _shorten(m, kept)
    m.scoring = m.confirming = False


@kernel
def has_converged(m: Model) -> bool:
    """Whether the Hessian before the last step serves for the optimum.

    Moving the linear predictors by d changes a standard error by at most d / 2 of itself. A far outlier inflates
    the bound on d, so steps that have stopped shrinking also count, if their decrement is at rounding level.
    """
    unit = m.loss_scale / m.used
    if m.loss_only and m.decrement <= 1e-12 * unit:  # The loss converges even where the parameters do not.
        return True
    is_noise = m.stalled and m.reach < m.safe_reach and m.decrement <= 1e-22 * unit
    return m.reach <= 2.0 * m.tol or is_noise


@kernel
def _damp(m: Model, sums: Sums) -> None:
    """Give the Hessian a slight ridge, since rows that have saturated can leave it singular."""
    floor = 1e-15 * abs(sums.loss) + 1e-100 * m.loss_scale
    for predictor in range(m.predictors):
        for j in range(m.width[predictor]):
            i, extent = m.first_parameter[predictor] + j, m.extent[m.first_column[predictor] + j]
            sums.hessian[i, i] += sums.hessian[i, i] / _STEERABLE + floor * extent * extent


@inline
def _keeps_hessian(m: Model, rate: float, fresh: bool) -> bool:
    """Whether steps on the last Hessian, which shrink by `rate`, finish sooner than those on a new one."""
    cost = m.hessian_cost if m.hessian_cost else min(1.0 + m.parameters / 12, 5.0)
    if not fresh and cost >= 3.0 and m.reach > 1.0 and rate < 0.5:
        return True  # This far from the optimum, a new one would be stale before it had paid for itself.
    if not (0.0 < rate < 0.2 and 2.0 * m.tol < m.reach * rate):
        return False  # The last pass needs a Hessian for the standard errors.
    passes = math.log(2.0 * m.tol / (m.reach * rate)) / math.log(rate)
    # A new Hessian costs up to a few passes, and squares the rate.
    return math.ceil(passes) <= cost + math.ceil(0.5 * passes - 1.0)


@kernel
def _step(m: Model, sums: Sums, fresh: bool) -> int:
    """Step by the last factor, and choose whether the next pass needs a Hessian."""
    previous, scored, confirmed = m.reach, m.scoring, m.confirming
    m.scoring = m.confirming = False
    m.loss = sums.loss
    m.iterations += 1
    copy(m.gradient, sums.gradient, m.order)
    solve_factored(m, m.gradient, m.step)
    take_step(m)
    to_score = m.ends_scoring and m.thinning == 1 and not m.loss_only
    if fresh and (has_converged(m) or (confirmed and m.reach < m.safe_reach)):
        if to_score and not scored:
            m.scoring = m.confirming = True
            return UNFINISHED
        m.loss -= 0.5 * m.decrement
        m.scoring, m.pearson = scored, max(sums.pearson - m.decrement, 0.0)
        return CONVERGED
    # A new Hessian is off by about the step's typical size, and the error of each step on it shrinks by that share.
    rate = 1.5 * math.sqrt(m.decrement * m.thinning / m.loss_scale) if fresh else m.reach / previous
    m.with_hessian = not _keeps_hessian(m, rate, fresh)
    # If the next pass promises to be the last, scoring in it saves another.
    m.scoring = to_score and 0.0 < m.reach * rate <= 2.0 * m.tol and m.reach < min(0.1 * previous, m.safe_reach)
    return UNFINISHED


@portable
def advance(rows: Rows, m: Model, sums: Sums, limit: float) -> int:
    """Take one step from the sums at `m.coef`, or take back part of the last."""
    fresh, m.with_hessian = m.with_hessian, True
    if not sums.loss <= m.loss and m.loss < math.inf and not (m.reach < m.safe_reach and sums.loss < math.inf):
        retreat(m)
        return UNFINISHED
    if fresh:
        factor_hessian(rows, m, sums, m.parameters, math.inf)
        amplification = m.amplification
        if not amplification <= limit:
            return ILL_CONDITIONED
        if amplification > _STEERABLE:
            _damp(m, sums)
            factor_hessian(rows, m, sums, m.parameters, math.inf)
            m.amplification = amplification
    return _step(m, sums, fresh)


@kernel
def restart(m: Model) -> None:
    """Forget the last step, after the parameters or the objective have been changed from outside."""
    m.loss, m.reach, m.with_hessian = math.inf, math.inf, True
    m.scoring = m.confirming = False


@portable
def iterate(family: Likelihood, rows: Rows, m: Model, sums: Sums, steps: int, limit: float) -> int:
    """Take up to `steps` more steps, while the Hessian's amplification stays within `limit`."""
    outcome, stop = UNFINISHED, min(m.iterations + steps, m.max_iter)
    for _ in range(steps + 60):  # Retreats are not steps.
        if outcome != UNFINISHED or m.iterations >= stop:
            break
        add_derivatives(family, rows, m, sums)
        outcome = advance(rows, m, sums, limit)
    return outcome


@kernel
def _start_from(m: Model, start: Floats) -> None:
    """Set the parameters of a model with one predictor from coefficients of the caller's columns."""
    for j in range(m.columns):
        m.coef[j] = start[j]
        m.coef[0] += start[j] * m.shift[j]


@kernel
def _extend_sample(m: Model) -> None:
    """Let a sample's Hessian stand for that of all the rows."""
    for j in range(m.parameters):
        m.precision[j] /= THINNING
    m.with_hessian = False


@kernel
def _keep_null(m: Model, converged: bool) -> None:
    """Note the null model's loss, and its intercepts if they are finite."""
    m.null_loss, m.null_failed = m.loss, not converged
    m.null_fitted = m.intercept and converged and m.reach < m.safe_reach
    for predictor in range(m.predictors):
        m.null_intercepts[predictor] = m.coef[m.first_parameter[predictor]]


@portable
def fit_null(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """Fit the model of only the intercept and the offset, from the totals of a survey."""
    m.status |= null_start(family, m, m.intercept)
    m.null_loss = m.start_loss
    if not m.status & status.NO_ESTIMATE and (m.has_offset or not m.intercept):
        iterations, max_iter = m.iterations, m.max_iter
        m.iterations, m.max_iter, m.loss_only = 0, _NULL_STEPS, True
        restart(m)
        _keep_null(m, iterate(family, rows, m, sums, _NULL_STEPS, math.inf) == CONVERGED)
        m.iterations, m.max_iter, m.loss_only = iterations, max_iter, False


@portable
def prepare(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """Survey the rows, set the status that follows, and fit the null model."""
    survey(family, rows, m, sums)
    take_counts(family, m, sums)
    if not m.status:
        fit_null(family, rows, m, sums)


@kernel
def _redo_first_step(family: Likelihood, m: Model) -> None:
    add_multiple(m.coef, -1.0, m.step, m.parameters)
    family.improve_first_step(m)
    take_step(m)
    m.with_hessian, m.scoring, m.confirming = True, False, False


@portable
def _iterate_from_null(family: Likelihood, rows: Rows, m: Model, sums: Sums, steps: int) -> int:
    null_start(family, m, m.columns)
    restart(m)
    m.iterations = 0
    outcome = iterate(family, rows, m, sums, 1, TRUSTED)
    if outcome != UNFINISHED:
        return outcome
    _redo_first_step(family, m)
    return iterate(family, rows, m, sums, steps - 1, TRUSTED)


@portable
def is_long(m: Model) -> bool:
    """Whether one tile in `THINNING` is enough for a start."""
    return m.used >= THINNING * max(4 * TILE, 20 * m.parameters) and m.max_iter >= PATIENCE


@portable
def descend(family: Likelihood, rows: Rows, m: Model, sums: Sums, start: Floats) -> int:
    """Iterate in float64 from the best start at hand, and from the null model if that disappoints."""
    warm = len(start) > 0
    if warm:
        null_start(family, m, m.columns)
        restart(m)
        _start_from(m, start)
    elif is_long(m):
        tol, m.tol, m.thinning = m.tol, 0.05 * math.sqrt(m.parameters), THINNING
        warm = _iterate_from_null(family, rows, m, sums, 8) == CONVERGED
        m.tol, m.thinning, m.iterations = tol, 1, 0
        restart(m)
        _extend_sample(m)
    if warm:
        outcome = iterate(family, rows, m, sums, 1, TRUSTED)
        if outcome == CONVERGED:
            return outcome
        if outcome == UNFINISHED and m.loss <= m.null_loss + 10.0 * m.parameters * m.loss_scale / m.used:
            return iterate(family, rows, m, sums, PATIENCE, TRUSTED)
    return _iterate_from_null(family, rows, m, sums, PATIENCE)


@portable
def solve(family: Likelihood, rows: Rows, m: Model, sums: Sums, start: Floats, record: Floats, detail: Floats) -> None:
    """Fit one model and write its record, or leave it to the fallback solver."""
    reset(m)
    prepare(family, rows, m, sums)
    if not m.status & status.NO_ESTIMATE:
        if is_nearly_constant(m) or descend(family, rows, m, sums, start) != CONVERGED:
            record[STATUS] = status.NEEDS_FALLBACK
            return
        if m.robust >= HC2:  # 1 / (1 - leverage) magnifies the last step's error.
            iterate(family, rows, m, sums, 1, math.inf)
        take_root(m, take_dispersion(m, m.parameters))
    publish(m, record)
