"""``solver="gd"``: gradient descent on the standardised columns, from zero, with proximal steps for a penalty."""

import itertools
from collections.abc import Iterator

import numpy as np

from ...core.options import Options
from ...core.progress import Progress
from ...core.solution import Solution
from ...core.threads import LARGEST_CHUNK
from ...engine import status
from ...engine.fitting.passes import add_derivatives, add_gram
from ...engine.fitting.records import DEVIANCE, N_ITER, STATUS
from ...engine.fitting.settings import DEFAULT_TOL
from ...engine.penalised.active_set import ROUNDING
from ...engine.penalised.penalty import measure_columns, set_penalty
from ...engine.runtime.views import Floats
from ...inputs.problem import Problem
from ..batch import Solver
from .narrow import Narrow, penalised_request

_DEFAULT_STEPS, MOST_STEPS, MOST_COLUMNS = 10_000, 100_000_000, 2_000
_STEPS_WITHOUT_OPTIMUM = 100
_DIVERGED = 1e12


def _default_steps(problem: Problem, options: Options) -> int:
    """Nearly collinear columns need very many steps, which one small model can afford."""
    if options.learning_rate or problem.count > 1:
        return _DEFAULT_STEPS
    return int(np.clip(2.5 * LARGEST_CHUNK / ((problem.length + 100) * (problem.columns + 10)), _DEFAULT_STEPS, 10**6))


def _standardise(model: Narrow) -> tuple[Floats, Floats, float]:
    """The packed columns' centres, their inverse variances, and a bound on the curvature after standardising."""
    m, q = model.m, model.problem.columns
    measure_columns(model.family, model.rows, m, model.sums)
    add_gram(model.family, model.rows, m, model.sums)
    centres = m.centres[:q] * m.intercept * (np.arange(q) > 0)
    upper = np.triu(model.sums.hessian[:q, :q]) / m.weight
    covariance = upper + np.triu(upper, 1).T - np.outer(centres, centres)
    if m.intercept:
        covariance[0, 1:] = covariance[1:, 0] = 0.0
    varies = (m.deviations[:q] > 0) | (centres == 0)
    precisions = np.where(varies & (covariance.diagonal() > 0), 1 / covariance.diagonal(), 0.0)
    correlations = np.abs(covariance) * np.outer(np.sqrt(precisions), np.sqrt(precisions))
    largest = max(1.0, min(correlations.sum(axis=1).max(), np.sqrt((correlations**2).sum())))
    return centres, precisions, largest * model.problem.family.information(np.zeros(1)).item()


def _iterates(model: Narrow, centres: Floats, rates: Floats, has_momentum: bool) -> Iterator[tuple[float, Floats]]:
    """Each step's objective and the caller's coefficients, for as long as they move.

    With momentum this is Nesterov's method, which starts afresh when it turns back or overshoots.
    """
    m, sums, q = model.m, model.sums, model.problem.columns
    set_penalty(m)
    lasso, ridge = m.lasso[:q] / m.weight, m.ridge[:q] / m.weight
    coef, shift, lower, upper = m.coef[:q], m.shift[: q + 1], m.lower_bounds[:q], m.upper_bounds[:q]
    point = np.clip(np.zeros(q), lower, upper)  # Its intercept is that of the centred columns.
    point[0] += (centres + shift[:q]) @ point - shift[q]
    reached, run, best, m.with_hessian = point, 0, np.inf, False
    while True:
        coef[:] = point
        coef[0] -= centres @ point
        add_derivatives(model.family, model.rows, m, sums)
        objective = float(sums.loss / m.weight + (lasso + 0.5 * ridge * np.abs(point)) @ np.abs(point))
        if run > 1 and objective > best * (1 + 100 * ROUNDING):
            point, run = reached, 0
            continue
        best, original = objective, coef.copy()
        original[0] += shift[q] - shift[:q] @ coef
        yield objective, original

        gradient = sums.gradient[:q] / m.weight
        aim, before = point + rates * (gradient - centres * gradient[0]), reached
        shrunk = np.copysign(np.maximum(np.abs(aim) - rates * lasso, 0.0), aim) / (1 + rates * ridge)
        reached = np.minimum(np.maximum(shrunk, lower), upper)
        if (m.l1_ratio or m.per_column) and (np.abs(reached - point) <= ROUNDING * np.abs(point)).all():
            return
        keeps_on = has_momentum and ((reached - point) / (rates + (rates == 0))) @ (reached - before) >= 0
        momentum, run = (run / (run + 3), run + 1) if keeps_on else (0.0, 0)
        point = np.minimum(np.maximum(reached + momentum * (reached - before), lower), upper)


def _descend(model: Narrow, options: Options, steps: int, record: Floats) -> list[float]:
    """Head for the optimum in `record`, put what is reached there if that was OK, and return the objectives."""
    optimum, errors = record[model.layout.coef], record[model.layout.stderr]
    centres, precisions, curvature = _standardise(model)
    rates, history, converged = precisions * (options.learning_rate or 1 / curvature), [], False
    steps = steps if np.isfinite(optimum).all() else min(steps, _STEPS_WITHOUT_OPTIMUM)
    allowed = 0.5 * options.tol * np.fmax(np.abs(optimum), errors)
    floor = 1e-4 * options.tol * np.sqrt(precisions) * (optimum != 0)
    for objective, coef in itertools.islice(_iterates(model, centres, rates, not options.learning_rate), steps + 1):
        history.append(objective)
        converged = bool((np.abs(coef - optimum) <= np.maximum(allowed, floor * np.sqrt(history[0]))).all())
        if converged or not objective <= _DIVERGED * history[0]:
            break
    else:
        converged = len(history) <= steps  # The steps stopped at another of a lasso's many optima.
    record[N_ITER] = len(history) - 1
    if record[STATUS] == status.OK:
        optimum[:], record[DEVIANCE] = coef, 2.0 * max(model.sums.loss - model.m.least_loss, 0.0)
        record[STATUS] = status.OK if converged else status.NOT_CONVERGED
    return history


def solve_by_descent(problem: Problem, options: Options, solve: Solver) -> Solution:
    """Put the results of gradient descent in place of those that `solve` gives by the usual route.

    A small gradient says neither that the optimum is near nor that there is one. So the usual route supplies the
    status, the inference, and the test of convergence. Its flagged models only gain a history.
    """
    if problem.columns > MOST_COLUMNS:
        raise ValueError(
            f"solver='gd' takes at most {MOST_COLUMNS:,} terms, not {problem.columns:,}: leave out solver="
        )
    if (options.max_iter or 0) > MOST_STEPS:
        raise ValueError(f"solver='gd' keeps the loss of each step, so max_iter is at most {MOST_STEPS:,}")
    tol = min(options.tol, DEFAULT_TOL) / (1e3 if options.regularised else 1)
    exact = solve(problem, options._replace(solver="auto", learning_rate=None, max_iter=None, tol=tol))
    records, layout, flags = exact.records, exact.layout, exact.records[:, STATUS].astype(np.int64)
    request, steps = penalised_request(problem, options), options.max_iter or _default_steps(problem, options)
    histories = {}
    with Progress(options.progress, problem.count, "models") as progress, np.errstate(all="ignore"):
        for number in np.flatnonzero(flags & status.NO_ESTIMATE == 0).tolist():
            model = Narrow(problem, request, options.threads, number)
            histories[number] = _descend(model, options, steps, records[number])
            progress.reach(number + 1)
    history = np.full((problem.count, max(map(len, histories.values()), default=0)), np.nan)
    for number, objectives in histories.items():
        history[number, : len(objectives)] = objectives
    for fields in (layout.stderr, layout.ratios):
        records[records[:, STATUS] != flags, fields] = np.nan
    return exact._replace(loss_history=history, statuses=None)
