"""The ordinary fits that follow the effects: of the slopes, with their errors, and of the null model."""

from dataclasses import replace

import numpy as np

from ...core.options import Options
from ...core.solution import Solution, has_estimate
from ...engine.absorbed.graph import HIGHEST
from ...engine.families.common import CERTAIN
from ...engine.fitting.records import DEVIANCE, SHAPE
from ...engine.rows.lookups import AT_HIGHEST, AT_LOWEST, FIRST_LEVEL, LEFT_OUT, NEUTRAL
from ...engine.runtime.views import Floats
from ...inputs.columns import Array
from ...inputs.design import Design
from ..batch import NO_START, fit_range, plan_for, request_for, rounded_length, solve
from .irls import Iteration


def _codes_with_limits(iteration: Iteration) -> Array:
    """The codes, in which separated rows are back and are certain, as in the limit that other fits report."""
    codes = iteration.graph.codes
    if not iteration.separated.any():
        return codes
    codes, released = codes.copy(), np.flatnonzero((iteration.unreleased[0] >= FIRST_LEVEL) & (codes[0] == LEFT_OUT))
    codes[:, released] = NEUTRAL
    codes[-1, released] = np.where(iteration.rows.kinds[released] == HIGHEST, AT_HIGHEST, AT_LOWEST)
    return codes


def _without_constant(solution: Solution) -> Solution:
    """The solution of models without a term, from that with a constant that the effects have left at 0."""
    return Solution(*solution.head(0)[:2])


def fit_slopes(iteration: Iteration, options: Options) -> Solution:
    """Fit the columns less their effects, with the linear predictor's effects as an offset."""
    graph, table, q, aliased = iteration.graph, iteration.table, iteration.q, iteration.aliased
    problem = graph.problem if q else replace(graph.problem, design=Design(0, True))
    table[[AT_LOWEST, AT_HIGHEST], q] = CERTAIN, -CERTAIN
    kept = 1.0 * ~aliased if aliased.any() or iteration.separated.any() else None
    projected = graph.project(problem, iteration.tables(_codes_with_limits(iteration)), kept)
    if graph.count == 1 and q and not iteration.linear:
        projected.start = iteration.coef[0] - iteration.coef[0] @ iteration.dependencies[0]
    solution = solve(projected, options)
    return solution if q else _without_constant(solution)


def null_deviances(iteration: Iteration, options: Options, records: Floats) -> Floats:
    """The deviance of the same rows with only a constant and the offset, at the shape that `records` have."""
    if iteration.linear and not (iteration.total_squares < 1e-4 * iteration.raw_squares).any():
        return iteration.total_squares
    graph = iteration.graph
    problem = replace(graph.problem, design=Design(0, True), predictors=[], cluster=None, clusters=0)
    null = graph.without_dropped(problem, iteration.unreleased)
    request = request_for(null, Options(tol=options.tol))._replace(shape=options.shape, dispersed=False)
    if not problem.family.shape or options.shape:
        return solve(null, options, request).records[:, DEVIANCE]
    if graph.count == 1:
        return solve(null, options, request._replace(shape=records[0, SHAPE] or np.inf)).records[:, DEVIANCE]
    deviances, source = np.full(graph.count, np.nan), null.source()
    for model in np.flatnonzero(has_estimate(records)).tolist():
        plan = plan_for(
            problem.family, request._replace(shape=records[model, SHAPE]), rounded_length(graph.sizes[model])
        )
        fit_range(plan, source, model, record := np.empty((1, plan.layout.record_length)), NO_START)
        deviances[model] = record[0, DEVIANCE]
    return deviances
