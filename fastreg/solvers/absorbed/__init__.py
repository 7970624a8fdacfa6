"""Models with absorbed effects: an indicator for each level of some factors, none of which is ever formed.

The effects of the columns and of the linear predictor are found first. By the Frisch-Waugh-Lovell theorem, the slopes
and their errors are then those of an ordinary model of the columns less their effects, with the rest as an offset.
The ordinary solvers fit that, as packing takes the effects off. The effects' errors reach the slopes only squared.
"""

from dataclasses import replace

import numpy as np

from ...core.options import Options
from ...core.progress import Progress
from ...core.solution import Solution, concatenate, has_estimate
from ...engine.fitting.records import SHAPE
from ...inputs.problem import Problem
from ..grouped_responses import one_response
from .effects import complete
from .graph import Graph
from .irls import Iteration
from .slopes import fit_slopes

_MOST_POSITIONS = 1 << 20
"""Responses that have more rows than this in all are fitted one at a time, so that memory does not grow with them."""


def _estimate_shapes(iteration: Iteration, options: Options, solution: Solution) -> Solution:
    """Alternate between the effects given the shape, and the shape given the effects.

    The secant method finds the fixed point of 1 / shape, which the alternation alone approaches only linearly.
    """
    last, last_gap = np.full((2, iteration.graph.count), np.nan)
    steps = iteration.steps.copy()
    for _ in range(iteration.request.max_iter):
        used, found = 1 / iteration.shapes, 1 / solution.records[:, SHAPE]
        fitted = has_estimate(solution.records)
        gap = found - used
        moving = fitted & ~iteration.unfinished & (abs(gap) > 10 * max(options.tol, 1e-9) * (found + 1e-3))
        if not moving.any():
            break
        stretch = np.nan_to_num((last - used) / (gap - last_gap), nan=1.0).clip(0.5, 4.0)
        last, last_gap = used, gap
        iteration.resume(moving, 1 / np.where(found > 0, np.maximum(used + stretch * gap, found / 4), 0.0))
        steps += iteration.steps * moving
        solution = fit_slopes(iteration, options)
    iteration.unfinished |= moving
    iteration.steps = steps
    return solution


def _solve(problem: Problem, options: Options, progress: Progress) -> Solution:
    iteration = Iteration(Graph(problem, options.threads), options, progress)
    iteration.run()
    solution = fit_slopes(iteration, options)
    if problem.family.shape and not options.shape:
        solution = _estimate_shapes(iteration, options, solution)
    return complete(iteration, options, solution)


@np.errstate(all="ignore")
def solve_absorbed(problem: Problem, options: Options) -> Solution:
    """Fit every model of a problem that has factors to absorb."""
    quiet = options._replace(progress=False)
    if problem.layout != "responses" or problem.count * problem.length <= _MOST_POSITIONS:
        with Progress(options.progress, None, "passes") as progress:
            return _solve(problem, quiet, progress)
    solutions = []
    with Progress(options.progress, problem.count, "responses") as progress:
        for number in range(problem.count):
            single = replace(one_response(problem, number), layout="single", count=1)
            solutions.append(_solve(single, quiet, Progress(False, None, "")))
            progress.reach(number + 1)
    return concatenate(solutions)
