"""Starting a tall model from the fit of a sample of its rows, which saves its first few passes."""

from dataclasses import replace

import numpy as np

from ...core.options import Options
from ...engine.fitting.records import COEF, STATUS
from ...engine.penalised import proximal
from ...engine.rows.state import TILE
from ...inputs.problem import Problem
from ..batch import Request, solve

_THINNING = 16

_STEPS = 8
"""A sample that needs more is all but separated, and would be a worse start than the null model."""


def with_start(problem: Problem, options: Options, request: Request) -> Problem:
    """The problem with a start, if it is one tall model that takes several steps."""
    family = problem.family.likelihood
    size = problem.columns * family.predictors(request.classes)
    whole = problem.layout == "single" and problem.starts is None and problem.start is None
    if family.LINEAR or not whole or problem.length < _THINNING * max(8 * TILE, 20 * size):
        return problem
    # Runs of rows from all over the data, since users sort by label.
    order = (np.arange(0, problem.length - TILE, _THINNING * TILE)[:, None] + np.arange(TILE)).ravel()
    sample = replace(problem, order=order, starts=np.array([0]), stops=np.array([len(order)]))
    rough = request._replace(max_iter=_STEPS, tol=1e-2)
    record = solve(sample, options._replace(progress=False), rough, solver=proximal).records[0]
    return problem if record[STATUS] else replace(problem, start=record[COEF : COEF + size])
