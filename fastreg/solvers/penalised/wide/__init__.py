"""Penalised models with too many columns for a Hessian. They need only products with X."""

import numpy as np

from ....core.options import Options
from ....core.solution import Solution
from ....core.threads import Progress
from ....engine.fitting.records import COEF, STATUS
from ....inputs.problem import Problem
from ...batch import layout_for
from ..narrow import penalised_request
from .matrix import is_sparse
from .model import Wide

__all__ = ["Wide", "is_sparse", "is_wide_lasso", "is_wide_ridge", "solve_wide"]


def _is_wide(problem: Problem, columns_per_row: float, most: int) -> bool:
    """Whether products with X are likely to cost less than a Hessian, which has at most `most` coefficients."""
    size = problem.columns * (len(problem.classes) if problem.family.nominal else 1)  # type: ignore[arg-type]
    if size <= 256 or not problem.predictors or not problem.count or problem.layout == "partitioned":
        return False
    if is_sparse(problem.predictors):
        return True
    if problem.layout == "groups":  # The choice must not depend on the other groups.
        return size > 512
    starts, stops = problem.starts, problem.stops
    rows = problem.length if starts is None or stops is None else (stops - starts).max(initial=0)
    return bool(problem.columns > columns_per_row * rows or size > most)


def is_wide_lasso(problem: Problem) -> bool:
    """A path reaches most columns in the end, so it may as well form their Hessian at once."""
    return _is_wide(problem, 1.0, 1024 if problem.layout == "path" else 512)


def is_wide_ridge(problem: Problem) -> bool:
    """One Hessian serves all of a path, and all of a least squares fit."""
    return _is_wide(problem, 1.5, 2048 if problem.layout == "path" else 1280 if problem.family.linear else 512)


def solve_wide(problem: Problem, options: Options) -> Solution:
    """The models take turns, and share the threads within each product."""
    request, start = penalised_request(problem, options), problem.start
    layout = layout_for(problem.family, request)
    records = np.empty((problem.count, layout.record_length))
    with Progress(options.progress, problem.count, "models") as progress:
        for model, record in enumerate(records):
            wide = Wide(problem, request, options.threads, model)
            if start is not None:
                wide.start_from(start)
            record[:] = wide.fit(np.array([request.alpha]))
            if request.chained:
                start = None if record[STATUS] else record[COEF : layout.stderr_at]
            progress.reach(model + 1)
    return Solution(layout, records)
