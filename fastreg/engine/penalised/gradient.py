"""Gradient descent on the standardised columns, from zero, with proximal steps for a penalty.

It is a solver of the engine with two conventions of its own. On entry the record holds the optimum's
coefficients and, in place of standard errors, how near is near enough. `detail` gets each step's objective.
"""

import math

from .. import status
from ..fitting.fallback import begin
from ..fitting.model import take_counts
from ..fitting.passes import add_derivatives, add_gram
from ..fitting.records import COEF, DEVIANCE, N_ITER, STATUS, to_original
from ..linalg.products import copy, fill
from ..rows.state import Rows, Sums
from ..runtime.jit import Likelihood, inline, kernel, module_type, portable
from ..runtime.views import Floats
from .active_set import ROUNDING
from .penalty import measure_columns, penalty, set_penalty
from .state import Descent

_numba_type_, State = module_type(__name__), Descent

_STEPS_WITHOUT_OPTIMUM = 100
_DIVERGED = 1e12


@kernel
def _standardise(m: Descent, sums: Sums) -> None:
    """From the Gram matrix: `m.scales` = each column's scale, and `m.rate` = the learning rate.

    The default rate is one over a bound on the largest curvature, so that every plain step lowers the loss.
    """
    q, gram, widest, squares = m.columns, sums.hessian, 1.0, 0.0
    set_penalty(m, 1.0)
    for j in range(q):
        if j == 0 or not m.intercept:
            m.centres[j], m.scales[j] = 0.0, math.sqrt(gram[j, j] / m.weight)
        else:
            m.scales[j] = m.deviations[j]
    for i in range(q):
        across = 0.0
        for j in range(q):
            if m.scales[i] and m.scales[j] and (i == j or min(i, j) >= m.intercept):
                covariance = gram[min(i, j), max(i, j)] / m.weight - m.centres[i] * m.centres[j]
                correlation = abs(covariance) / (m.scales[i] * m.scales[j])
                across, squares = across + correlation, squares + correlation * correlation
        widest = max(widest, across)
    bound = min(widest, math.sqrt(max(squares, 1.0))) * (1.0 if m.linear else 0.25)
    m.rate = m.learning_rate if m.learning_rate else 1.0 / bound
    fill(m.coef, m.order, 0.0)
    m.coef[0] = -m.shift[q]
    m.iterations, m.momentum_steps, m.with_hessian = -1, 0.0, False


@inline
def _step(m: Descent, sums: Sums) -> bool:
    """Take a plain step to `m.step`, and go on from there by the momentum. Return whether anything moved.

    With the default rate this is Nesterov's method. `m.momentum_steps` counts its steps since it last turned back.
    """
    q, rate, reached, before = m.columns, m.rate, m.step, m.spare[0]
    copy(before, reached if m.momentum_steps else m.coef, q)
    lead, turning, moved = 0.0, 0.0, False
    for j in range(q - 1, -1, -1):
        scaled = rate / (m.scales[j] * m.scales[j]) if m.scales[j] else 0.0
        aim = m.coef[j] + scaled * (sums.gradient[j] - m.centres[j] * sums.gradient[0]) / m.weight
        shrunk = math.copysign(max(abs(aim) - scaled * m.lasso[j], 0.0), aim) / (1.0 + scaled * m.ridge[j])
        turning -= (shrunk - m.coef[j]) * (shrunk - before[j]) * m.scales[j] * m.scales[j] * (j >= m.intercept)
        moved |= abs(shrunk - m.coef[j]) > ROUNDING * abs(m.coef[j])
        reached[j] = shrunk - (lead if j == 0 else 0.0)
        lead += m.centres[j] * (shrunk - m.coef[j])
    momentum = 0.0 if m.learning_rate or turning > 0.0 else m.momentum_steps / (m.momentum_steps + 3.0)
    m.momentum_steps = 0.0 if m.learning_rate or turning > 0.0 else m.momentum_steps + 1.0
    for j in range(q):
        m.coef[j] = reached[j] + momentum * (reached[j] - before[j])
    return moved


@kernel
def _advance(m: Descent, sums: Sums, record: Floats, history: Floats) -> bool:
    """Note the objective at `m.coef`, and take a step; or fill in the record and return False."""
    objective, original = sums.loss / m.weight + penalty(m), m.spare[1]
    if m.momentum_steps > 1.0 and objective > m.objective * (1.0 + 100.0 * ROUNDING):
        copy(m.coef, m.step, m.columns)  # The momentum overshot.
        m.momentum_steps = 0.0
        return True
    m.iterations += 1
    history[m.iterations] = m.objective = objective
    to_original(m, m.coef, original)
    original[0] += m.shift[m.columns]
    near, exists = True, True
    for j in range(m.columns):
        optimum = record[COEF + j]
        floor = m.tol * math.sqrt(history[0]) / (1e4 * m.scales[j]) if optimum and m.scales[j] else 0.0
        near &= abs(original[j] - optimum) <= max(record[m.stderr_at + j], floor)
        exists &= math.isfinite(optimum)
    last = m.iterations >= (m.max_iter if exists else min(m.max_iter, _STEPS_WITHOUT_OPTIMUM))
    if not (near or last) and objective <= _DIVERGED * history[0]:
        if _step(m, sums) or not (m.alpha and m.l1_ratio):
            return True
        near = True  # A lasso may have many optima, and this is another.
    record[STATUS], record[N_ITER] = status.OK if near else status.NOT_CONVERGED, m.iterations
    record[DEVIANCE] = 2.0 * max(sums.loss - m.least_loss, 0.0)
    for j in range(m.columns):
        record[COEF + j] = original[j]
    return False


@portable
def solve(
    family: Likelihood, rows: Rows, m: Descent, sums: Sums, start: Floats, record: Floats, detail: Floats
) -> None:
    """Descend, and update the record's status, steps, deviance and coefficients."""
    begin(family, rows, m, sums)
    add_gram(family, rows, m, sums)
    take_counts(family, m, sums)
    measure_columns(family, rows, m, sums)
    _standardise(m, sums)
    add_derivatives(family, rows, m, sums)
    while _advance(m, sums, record, detail):
        add_derivatives(family, rows, m, sums)
