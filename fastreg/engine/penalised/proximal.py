"""Proximal Newton steps: the solver of penalised models whose Hessian is small enough to form."""

import math

from .. import status
from ..fitting.cholesky import LARGEST, SMALLEST, TRUSTED
from ..fitting.fallback import begin
from ..fitting.model import null_start, take_counts
from ..fitting.newton import SAFE_REACH, prepare, reach, retreat
from ..fitting.passes import add_derivatives, add_gram
from ..linalg.products import add_multiple, copy, fill
from ..rows.state import Model, Rows, Sums
from ..runtime.jit import Likelihood, inline, kernel, module_type, portable
from ..runtime.simd import LANES, splat
from ..runtime.views import Floats, store
from .active_set import ROUNDING, gradient_noise, is_pinned, minimise
from .inverse_factor import learn
from .penalty import measure_columns, penalty, penalty_scale, set_penalty, write_record
from .state import ActiveSet, Penalised

_numba_type_, State = module_type(__name__), ActiveSet

VIOLATION = 10.0
"""Optimality conditions must hold to within VIOLATION * tol * alpha."""


@inline
def _take_hessian(m: ActiveSet, sums: Sums) -> None:
    size, hessian, formed = m.parameters, m.hessian, sums.hessian
    for i in range(size):
        store(hessian, (i, size - 1 & -LANES), splat(0.0))
        # Certain rows have no curvature, but their columns must stay free to move.
        extent = m.extent[i % m.columns]
        m.norms[i] = math.sqrt(sums.hessian[i, i] + 1e-30 * m.weight * extent * extent)
        if extent and not SMALLEST < extent * extent * m.weight < LARGEST:
            m.status = status.BAD_VALUE
    for top in range(0, size, 8):  # Bands of eight use whole cache lines in both triangles.
        for j in range(top, size):
            for i in range(top, min(top + 8, j)):
                hessian[i, j] = hessian[j, i] = formed[i, j]
    m.factored = False


@inline
def take_response(m: Model, products: Floats) -> None:
    """Least squares is its own quadratic model. Go to zero, given y's `products` with [X y]."""
    q = m.columns
    fill(m.coef, m.order, 0.0)
    fill(m.gradient, m.order, 0.0)
    for j in range(q):
        m.gradient[j] = products[j]
    m.loss = m.start_loss = 0.5 * products[q]
    m.null_loss = m.loss - (0.5 * products[0] * products[0] / m.weight if m.intercept else 0.0)
    if not m.loss < LARGEST:
        m.status = status.BAD_VALUE


@kernel
def _take_gram(m: ActiveSet, sums: Sums) -> None:
    q, gram, products = m.columns, sums.hessian, m.spare[0]
    for j in range(q + 1):
        m.extent[j], products[j] = math.sqrt(gram[j, j] / m.weight), gram[j, q]
    take_response(m, products)
    _take_hessian(m, sums)


@kernel
def _take_sums(m: ActiveSet, sums: Sums) -> None:
    m.loss = sums.loss
    copy(m.gradient, sums.gradient, m.order)
    if m.with_hessian:
        _take_hessian(m, sums)


@kernel
def _start_from(m: Model, start: Floats) -> None:
    """Set the parameters from coefficients in the layout of a record."""
    for predictor in range(m.predictors):
        first = m.first_parameter[predictor]
        for j in range(m.width[predictor]):
            m.coef[first + j] = start[m.slot[predictor] + j]
            m.coef[first] += m.coef[first + j] * m.shift[j]
    m.coef[0] -= m.shift[m.columns]
    for j in range(m.parameters - m.columns if m.predictors > 1 and m.intercept else -1, -1, -m.columns):
        m.coef[j] -= m.coef[0]


@kernel
def _has_no_counts(m: Model) -> bool:
    """Whether a Poisson model's response is all zeros, which sends the intercept to minus infinity."""
    return m.intercept and m.predictors == 1 and not m.linear and not m.totals[1]


@portable
def set_out(family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums, start: Floats) -> None:
    """Count the rows, fit the null model, and form the quadratic model there or at `start`."""
    begin(family, rows, m, sums)
    if m.linear:
        add_gram(family, rows, m, sums)
        take_counts(family, m, sums)
        if not m.status:
            _take_gram(m, sums)
    else:
        prepare(family, rows, m, sums)
    if m.status & status.NO_ESTIMATE:
        return
    if m.standardize:
        measure_columns(family, rows, m, sums)
    if not m.linear:
        null_start(family, m, m.columns)
    if _has_no_counts(m):
        m.status, m.loss, m.null_loss = status.SEPARATED, 0.0, 0.0
    elif len(start) or not m.linear:
        if len(start):
            _start_from(m, start)
        m.with_hessian = not m.linear
        add_derivatives(family, rows, m, sums)
        _take_sums(m, sums)
    m.contraction = 1.0 if len(start) == 0 else 0.0


@inline
def _violation(m: ActiveSet) -> float:
    """How far, beyond rounding errors, `m.gradient` is from optimality in terms of the caller's columns."""
    worst, noise = 0.0, gradient_noise(m)
    lost = ROUNDING * m.weight / math.sqrt(m.used) * (m.predictors > 1)  # In softmax's 1 - p, however small.
    for j in range(m.parameters):
        column, scale = j % m.columns, penalty_scale(m, j)
        pull = m.gradient[j] - m.ridge[j] * m.coef[j] + m.shift[column] * m.gradient[j - column]
        excess = abs(pull - math.copysign(m.lasso[j], m.coef[j])) if m.coef[j] else abs(pull) - m.lasso[j]
        excess -= noise * (m.norms[j] + abs(m.shift[column]) * m.norms[j - column]) + lost * m.extent[column]
        if not is_pinned(m, j):
            worst = max(worst, excess / (m.alpha * m.weight * (scale if scale else 1.0)))
    return worst


@inline
def _step(m: ActiveSet, sums: Sums) -> None:
    m.objective = m.loss + penalty(m)
    minimise(m, sums.hessian)
    m.reach = reach(m, m.step)
    m.iterations += 1


@inline
def _worthwhile(m: Model) -> float:
    """The contraction up to which an old Hessian is a better buy than a new one."""
    return min(0.2, 3e-4 * m.parameters)


@kernel
def first_step(m: ActiveSet, sums: Sums) -> bool:
    """Step to the minimum of the quadratic model at a new alpha, and return whether that is the answer.

    For least squares it is, unless the Gram matrix's rounding errors could show in the result.
    """
    m.iterations, m.violation = 0, math.inf
    m.factored &= set_penalty(m, m.weight)
    _step(m, sums)
    m.with_hessian = not m.linear and m.contraction > _worthwhile(m)
    if not m.linear or m.amplification > TRUSTED or m.loss * TRUSTED < m.start_loss:
        return False
    if not m.chained or _violation(m) > 0.01 * m.tol or m.amplification > 1e3:
        minimise(m, sums.hessian)  # Takes out what the damping left.
    noise = gradient_noise(m) + ROUNDING * math.sqrt(m.start_loss)
    for j in range(m.intercept, m.parameters):
        if noise * m.norms[j] > VIOLATION * m.tol * m.alpha * m.weight * penalty_scale(m, j):
            return False
    return True


@inline
def _retreat(m: Penalised, loss: float) -> None:
    """Take back most of a step that led to `loss`. Collinear columns make `m.reach` too cautious a guide."""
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
    harmless = m.linear or m.reach < SAFE_REACH or decrement <= 1e-10 * m.objective
    if not (sums.loss + penalty(m) <= m.objective or (harmless and sums.loss < math.inf)):
        _retreat(m, sums.loss)
        m.with_hessian = True
        return False
    if m.factored and not (fresh or m.linear):
        learn(m, sums.gradient)
    _take_sums(m, sums)
    m.violation = _violation(m)
    m.factored &= m.violation < 0.5 * violation  # Rounding errors build up in an updated factor.
    _step(m, sums)
    rate = math.sqrt(max(m.decrement, 0.0) / decrement) if decrement > 0.0 else 0.0
    m.contraction = 2.0 * rate * rate if fresh else rate
    m.with_hessian = not m.linear and m.contraction > _worthwhile(m)

    # The last step leaves only a share of the measured error. Along a path, that saves a pass in three.
    left = min(1.0, max(2.0 * m.contraction, m.violation / violation * (not fresh))) if m.chained else 1.0
    settled = m.decrement * left * left <= m.tol * m.tol * 2.0 * m.null_loss
    return not m.violation or (settled and m.violation * left <= VIOLATION * m.tol)


@portable
def descend(family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums) -> None:
    """Go from wherever the model is to the optimum at `m.alpha`."""
    if m.status & (status.NO_ESTIMATE | status.SEPARATED):
        return
    done = first_step(m, sums)
    for _ in range(4 * min(m.max_iter, 1 << 40) + 60):  # Retreats are not steps.
        if done or m.iterations >= m.max_iter:
            break
        add_derivatives(family, rows, m, sums)
        done = _advance(m, sums)
    m.status = m.status & ~status.NOT_CONVERGED | (0 if done else status.NOT_CONVERGED)


@portable
def solve(
    family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums, start: Floats, record: Floats, detail: Floats
) -> None:
    """Fit one model and write its record."""
    set_out(family, rows, m, sums, start)
    descend(family, rows, m, sums)
    write_record(m, record)
    if len(detail) and m.status & status.SEPARATED:
        detail[m.size] = -1.0
