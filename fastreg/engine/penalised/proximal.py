"""Proximal Newton steps: the solver of penalised and bounded models whose Hessian is small enough to form."""

import math

from .. import status
from ..fitting.cholesky import TRUSTED
from ..fitting.details import direction_at
from ..fitting.newton import THINNING, is_long, reach, retreat
from ..fitting.passes import add_derivatives
from ..linalg.products import add_multiple, copy
from ..rows.state import Rows, Sums
from ..runtime.jit import Likelihood, inline, kernel, module_type, portable
from ..runtime.views import Floats
from .active_set import ROUNDING, gradient_noise, is_pinned, minimise
from .inverse_factor import update_by_bfgs
from .penalty import gradient_unit, has_no_counts, penalty, set_penalty, subgradient, write_record
from .start import go_to, set_out, survey_model, take_sums
from .state import ActiveSet

_numba_type_, State = module_type(__name__), ActiveSet

VIOLATION = 10.0
"""Optimality conditions must hold to within VIOLATION * tol * alpha."""

_FAR = 1e3
"""How many times the last step to go on, and back, in the test for separation."""


@inline
def _violation(m: ActiveSet) -> float:
    """How far, beyond rounding errors, `m.gradient` is from optimality in terms of the caller's columns."""
    worst, noise = 0.0, gradient_noise(m)
    lost = ROUNDING * m.weight / math.sqrt(m.used) * (m.predictors > 1)  # In softmax's 1 - p, however small.
    for j in range(m.parameters):
        column = j % m.columns
        gradient = m.gradient[j] - m.ridge[j] * m.coef[j] + m.shift[column] * m.gradient[j - column]
        excess = abs(subgradient(m, j, gradient, m.lasso[j]))
        excess -= noise * (m.norms[j] + abs(m.shift[column]) * m.norms[j - column]) + lost * m.extent[column]
        if excess > 0.0 and not is_pinned(m, j):
            worst = max(worst, excess / gradient_unit(m, j))
    return worst


@inline
def _step(m: ActiveSet, sums: Sums) -> None:
    m.objective = m.loss + penalty(m)
    minimise(m, sums.hessian)
    m.reach = reach(m, m.step)
    m.iterations += 1


@inline
def _worthwhile(m: ActiveSet) -> float:
    """The contraction up to which an old Hessian is a better buy than a new one."""
    if m.hessian_cost:  # Forming it is cheap, so factoring it counts too.
        return min(0.2, 3e-3 * (m.hessian_cost + m.member_count**3 / (500.0 * m.used)))
    return min(0.2, 3e-4 * m.parameters)


@kernel
def first_step(m: ActiveSet, sums: Sums) -> bool:
    """Step to the minimum of the quadratic model at a new alpha, and return whether that is the answer.

    For least squares it is, unless the Gram matrix's rounding errors could show in the result.
    """
    m.iterations, m.violation = 0, math.inf
    set_penalty(m)
    _step(m, sums)
    m.with_hessian = not m.linear and m.contraction > _worthwhile(m)
    if not m.linear or m.amplification > TRUSTED or m.loss * TRUSTED < m.start_loss:
        return False
    if not m.chained or _violation(m) > 0.01 * m.tol or m.amplification > 1e3:
        minimise(m, sums.hessian)  # Takes out what the damping left.
    noise = gradient_noise(m) + ROUNDING * math.sqrt(m.start_loss)
    for j in range(m.intercept, m.parameters):
        if noise * m.norms[j] > VIOLATION * m.tol * gradient_unit(m, j):
            return False
    return m.exact


@inline
def _retreat(m: ActiveSet, loss: float) -> None:
    """Take back most of a step that led to `loss`. Collinear columns make `m.reach` too cautious a measure."""
    if loss < 1e6 * m.objective:
        kept = 0.5 if loss < 4.0 * m.objective else 0.2
        add_multiple(m.coef, kept - 1.0, m.step, m.parameters)
        add_multiple(m.step, kept - 1.0, m.step, m.parameters)
        m.reach *= kept
    else:
        retreat(m)


@kernel
def _advance(m: ActiveSet, sums: Sums) -> bool:
    """Step from the sums at `m.coef`, choose whether the next pass needs a Hessian, and say if done."""
    fresh, decrement, violation = m.with_hessian, m.decrement, m.violation
    harmless = m.linear or m.reach < m.safe_reach or decrement <= 1e-10 * m.objective
    if not (sums.loss + penalty(m) <= m.objective or (harmless and sums.loss < math.inf)):
        _retreat(m, sums.loss)
        m.with_hessian = True
        return False
    if m.factored and not (fresh or m.linear):
        update_by_bfgs(m, sums.gradient)
    take_sums(m, sums)
    m.violation = _violation(m)
    m.factored &= m.violation < 0.5 * violation  # Rounding errors build up in an updated factor.
    _step(m, sums)
    rate = math.sqrt(max(m.decrement, 0.0) / decrement) if decrement > 0.0 else 0.0
    m.contraction = 2.0 * rate * rate if fresh else rate
    m.with_hessian = not m.linear and m.contraction > _worthwhile(m)

    # The last step leaves only a share of the measured error. Along a path, that saves a pass in three.
    left = min(1.0, max(2.0 * m.contraction, m.violation / violation * (not fresh))) if m.chained else 1.0
    settled = m.exact and m.decrement * left * left <= m.tol * m.tol * 2.0 * m.null_loss
    return not m.violation or (settled and m.violation * left <= VIOLATION * m.tol)


@portable
def _iterate(family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums, steps: int) -> bool:
    done = first_step(m, sums)
    for _ in range(4 * min(steps, 1 << 40) + 60):  # Retreats are not steps.
        if done or m.iterations >= steps:
            break
        add_derivatives(family, rows, m, sums)
        done = _advance(m, sums)
    return done


@kernel
def _find_ray(m: ActiveSet) -> bool:
    """Keep the part of the last step that nothing would hold back, and return whether it still moves a slope."""
    moved = 0.0
    for j in range(m.parameters):
        bound = m.upper_bounds[j] if m.step[j] > 0.0 else m.lower_bounds[j]
        m.ray[j] = m.step[j] if abs(bound) == math.inf and not m.lasso[j] + m.ridge[j] else 0.0
        if j % m.columns >= m.intercept:
            moved += abs(m.ray[j]) * m.extent[j % m.columns]
    copy(m.optimum, m.coef, m.parameters)
    return moved > 1.0 / _FAR


@kernel
def _go_along_ray(m: ActiveSet, length: float) -> None:
    for j in range(m.parameters):
        m.coef[j] = m.optimum[j] + length * m.ray[j]
    m.with_hessian = False


@portable
def _is_separated(family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums) -> bool:
    """Whether steps that no longer lower the loss are on their way to infinity.

    The loss then stays flat ahead of them, and rises behind. Along collinear columns it is flat both ways.
    """
    if m.linear or not m.reach > 1.0 / _FAR or not _find_ray(m):
        return False
    _go_along_ray(m, _FAR)
    add_derivatives(family, rows, m, sums)
    ahead = sums.loss - m.loss
    _go_along_ray(m, -_FAR)
    add_derivatives(family, rows, m, sums)
    _go_along_ray(m, 0.0)
    row = m.loss_scale / m.used
    return ahead < 1e-3 * m.null_loss and not sums.loss - m.loss <= max(_FAR * ahead, 0.01 * row)


@portable
def descend(family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums) -> None:
    """Go from wherever the model is to the optimum at `m.alpha`."""
    if m.solvable:
        done = _iterate(family, rows, m, sums, m.max_iter)
        if done and _is_separated(family, rows, m, sums):
            m.lasting_status |= status.SEPARATED
        m.status = m.lasting_status | (0 if done else status.NOT_CONVERGED)


@portable
def _fit_sample(family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums) -> bool:
    """Fit a tall model roughly to some of its tiles, as `newton.descend` does, and return whether that converged."""
    if m.linear or not is_long(m):
        return False
    tol, m.tol, m.thinning = m.tol, 1e-2, THINNING
    m.weight, m.null_loss = m.weight / THINNING, m.null_loss / THINNING
    set_out(family, rows, m, sums, False)
    done = _iterate(family, rows, m, sums, 8)  # One that needs more is all but separated.
    m.tol, m.thinning, m.weight, m.null_loss = tol, 1, m.weight * THINNING, m.null_loss * THINNING
    return done


@portable
def solve(
    family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums, start: Floats, record: Floats, detail: Floats
) -> None:
    """Fit one model and write its record."""
    survey_model(family, rows, m, sums)
    if m.solvable:
        if len(start):
            go_to(m, start)
        set_out(family, rows, m, sums, len(start) > 0 or _fit_sample(family, rows, m, sums))
        descend(family, rows, m, sums)
    write_record(m, record)
    if len(detail) and m.status & status.SEPARATED and has_no_counts(m):
        detail[direction_at(m.size)] = -1.0
