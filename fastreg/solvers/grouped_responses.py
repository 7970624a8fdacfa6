"""Many responses with ``by=``, as a batch of groups for each response."""

from dataclasses import replace

import numpy as np

from ..core.options import Options
from ..core.progress import Progress
from ..core.solution import Solution, concatenate
from ..core.sparse_rows import positions_by_label
from ..engine.runtime.views import Integers
from ..inputs.problem import Problem
from .batch import Solver


def has_grouped_responses(problem: Problem) -> bool:
    """Whether a problem has a model for each group and response."""
    return problem.layout == "grouped responses"


def one_response(problem: Problem, number: int) -> Problem:
    """A problem with only that response, and only its weights and the like where each response has its own."""
    return problem.map_blocks(lambda block: block.of_models(slice(number, number + 1)))  # type: ignore[arg-type]


def solve_some(problem: Problem, options: Options, solve: Solver, models: Integers) -> Solution:
    """The solution of some of the models, which are in rising order."""
    assert problem.starts is not None and problem.stops is not None and problem.keys is not None
    batches, parts = positions_by_label(models % max(len(problem.response.values), 1)), []
    keys = replace(problem.keys, series=None)
    with Progress(options.progress, len(batches), "responses") as progress:
        for places in batches:
            own = models[places]
            groups = one_response(problem, own[0] % len(problem.response.values) if len(own) else 0)
            groups.layout, groups.count, groups.keys = "groups", len(own), keys.take(own)
            groups.starts, groups.stops = problem.starts[own], problem.stops[own]
            parts.append(solve(groups, options._replace(progress=False)))
            progress.reach(len(parts))
    return concatenate(parts).take(np.argsort(np.concatenate(batches)))


def solve_each_response(problem: Problem, options: Options, solve: Solver) -> Solution:
    """Fit every model, with any family and options."""
    return solve_some(problem, options, solve, np.arange(problem.count))
