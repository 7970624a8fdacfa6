"""Firth's logistic regression: minimise loss - log det(X'WX) / 2.

The usual iteration treats X'WX as this objective's Hessian, and converges only linearly. Here it is the starting
Hessian of a limited-memory BFGS step.
"""

import math

from ..linalg.products import add_dots, add_multiple, add_multiplied, clear, copy, dot, fill
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import begin_pass, pack, tile_numbers
from ..runtime.jit import Likelihood, inline, kernel, portable, row_pass
from ..runtime.simd import LANES, fma, splat
from ..runtime.views import Floats, load, span, store
from . import newton
from .cholesky import factor_hessian, solve
from .fallback_state import HISTORY, Fallback
from .newton import CONVERGED, PATIENCE, UNFINISHED, copy_parameters, has_converged, reach, restart, retreat, take_step
from .passes import add_derivatives, row_terms

_STEPS_AWAY = 3
"""Newton steps on the plain likelihood that clear the ridge between two minima."""


@inline
def find_leverage(rows: Rows, m: Model, tile: Floats, n: int) -> None:
    """leverage = curvature x' H^-1 x, for a model with one predictor whose Hessian H has been factored."""
    q, whitened = m.columns, rows.scores
    clear(whitened, q)
    add_multiplied(span(whitened, 0, q), m.inverse, span(tile, 0, q), 0, n, not m.pivoted)
    for i in range(0, n, LANES):
        squares = splat(0.0)
        for j in range(q):
            z = load(whitened, (j, i))
            squares = fma(z * m.precision[j], z, squares)
        store(rows.leverage, i, squares * load(rows.curvature, i))


@inline
def score_penalty(rows: Rows, n: int) -> None:
    """Turn each row's leverage into the penalty's part of its score."""
    for i in range(0, n, LANES):
        store(rows.leverage, i, load(rows.leverage, i) * (0.5 - load(rows.fitted, (0, i))))


@row_pass
def add_penalty_gradient(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """gradient = sum of leverage (1/2 - p) x, the derivative of log det(X'WX) / 2."""
    begin_pass(sums)
    fill(sums.gradient, m.order, 0.0)
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        row_terms(family, rows, m, tile, n)
        find_leverage(rows, m, tile, n)
        score_penalty(rows, n)
        add_dots(sums.gradient, 0, span(tile, 0, m.columns), rows.leverage, n)


@kernel
def _objective(m: Model, loss: float) -> float:
    """The loss with the penalty, at the point whose Hessian has been factored."""
    for j in range(m.parameters):
        if not m.frozen[j]:
            loss += 0.5 * math.log(m.precision[j])
    return loss


@kernel
def _accept(m: Fallback, sums: Sums) -> bool:
    """Keep the point whose Hessian has been factored, if its objective is no worse than the last."""
    objective = _objective(m, sums.loss)
    if not (objective <= m.objective + 1e-10 * (1.0 + abs(objective)) and m.amplification < math.inf):
        retreat(m)
        return False
    m.loss, m.objective, m.pearson = sums.loss, objective, sums.pearson
    copy(m.scratch[2], sums.gradient, m.order)
    return True


@kernel
def _quasi_newton_step(m: Fallback, sums: Sums, steps: int) -> None:
    k, gradient, rest = m.parameters, m.scratch[2], m.scratch[1]
    moves, changes, reciprocals, shares = m.past_steps, m.past_changes, m.past_weights[0], m.past_weights[1]
    add_multiple(gradient, 1.0, sums.gradient, k)
    if steps:
        newest = steps % HISTORY
        copy(moves[newest], m.step, k)
        copy(changes[newest], m.gradient, k)
        add_multiple(changes[newest], -1.0, gradient, k)
        curvature = dot(moves[newest], changes[newest], k)
        reciprocals[newest] = 1.0 / curvature if curvature > 0.0 else 0.0
    copy(m.gradient, gradient, m.order)

    oldest = max(1, steps - HISTORY + 1)
    copy(rest, gradient, k)
    for step in range(steps, oldest - 1, -1):
        at = step % HISTORY
        shares[at] = reciprocals[at] * dot(moves[at], rest, k)
        add_multiple(rest, -shares[at], changes[at], k)
    solve(m, rest, m.step)
    for step in range(oldest, steps + 1):
        at = step % HISTORY
        add_multiple(m.step, shares[at] - reciprocals[at] * dot(changes[at], m.step, k), moves[at], k)
    take_step(m)


@portable
def _descend(family: Likelihood, rows: Rows, m: Fallback, sums: Sums) -> int:
    restart(m)
    m.objective, m.iterations, m.scoring, steps = math.inf, 0, m.dispersed, 0
    for _ in range(2 * m.max_iter + 60):
        add_derivatives(family, rows, m, sums)
        factor_hessian(rows, m, sums, m.parameters, math.inf)
        if not _accept(m, sums):
            continue
        add_penalty_gradient(family, rows, m, sums)
        _quasi_newton_step(m, sums, steps)
        steps += 1
        m.iterations += 1
        if has_converged(m):
            return CONVERGED
        if m.iterations >= m.max_iter:
            break
    return UNFINISHED


@kernel
def _is_held_back(m: Model, sums: Sums) -> bool:
    """Whether the penalty keeps some row a long way from where the likelihood would take it."""
    solve(m, sums.gradient, m.step)
    return reach(m, m.step) > 1.0


@portable
def _find_second_start(family: Likelihood, rows: Rows, m: Fallback, sums: Sums) -> None:
    """Climb the plain likelihood, and go to where the objective last fell on the way, or else a few steps on."""
    restart(m)
    m.iterations, previous = 0, math.inf
    for step in range(2 * PATIENCE):
        m.with_hessian = True
        outcome = newton.iterate(family, rows, m, sums, 1, math.inf)
        objective = _objective(m, m.loss)
        if step < _STEPS_AWAY or objective < previous:
            copy_parameters(m, m.second_start, m.coef)
        if outcome == CONVERGED:
            break
        previous = objective
    copy_parameters(m, m.coef, m.second_start)


@portable
def iterate(family: Likelihood, rows: Rows, m: Fallback, sums: Sums) -> int:
    """Minimise from `m.coef`, leaving the plain loss in `m.loss` and the penalised one in `m.objective`.

    The objective is not convex. A descent from the null model can stop at a false minimum, where far rows keep
    their leverage. The other minima lie towards the maximum likelihood estimate, even if that is infinite.
    """
    outcome = _descend(family, rows, m, sums)
    if outcome != CONVERGED or not _is_held_back(m, sums):
        return outcome
    objective, iterations = m.objective, m.iterations
    copy_parameters(m, m.first_minimum, m.coef)
    _find_second_start(family, rows, m, sums)
    if _descend(family, rows, m, sums) != CONVERGED or not m.objective <= objective + 1e-9:
        copy_parameters(m, m.coef, m.first_minimum)
        outcome = _descend(family, rows, m, sums)
    m.iterations = iterations
    return outcome
