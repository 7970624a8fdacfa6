"""Penalised models with too many columns for a Hessian. They need only products with X."""

import functools

import numpy as np

from ....core.options import Options
from ....core.progress import Progress
from ....core.solution import Solution
from ....engine.fitting.records import STATUS
from ....inputs.problem import Problem
from ...batch import layout_for
from ..narrow import penalised_request
from .matrix import entries_per_row, is_mostly_zeros, is_sparse
from .model import Wide

__all__ = ["Wide", "is_wide_lasso", "is_wide_ridge", "solve_wide"]


def _is_wide(problem: Problem, is_lasso: bool) -> bool:
    """Whether products with X are likely to cost less than a Hessian."""
    size = problem.columns * (len(problem.classes) if problem.family.nominal else 1)  # type: ignore[arg-type]
    if size <= 256 or not problem.predictors or not problem.count or problem.layout == "partitioned":
        return False
    if problem.layout == "groups":  # The choice must not depend on the other groups.
        return size > 512 or is_sparse(problem.predictors)
    starts, stops, is_path = problem.starts, problem.stops, problem.layout == "path"
    rows = problem.length if starts is None or stops is None else int((stops - starts).max(initial=0))
    if problem.columns > (1 if is_lasso else 1.5) * rows:
        return True
    if not is_mostly_zeros(problem.predictors):
        # One Hessian serves all of a least squares ridge, and most of a path.
        alone = 1280 if problem.family.linear and not is_lasso else 512
        return size > ((1024 if is_lasso else 2048) if is_path else alone)
    if is_path and is_lasso:
        return size > 2048
    # Such a Hessian is cheap to form, but not to factor. These are measured nanoseconds.
    entries, factoring = entries_per_row(problem.predictors), size**3 / (80 if problem.family.linear else 22)
    return size > 4096 or factoring + rows * entries**2 > 100 * rows * entries + 3e6


is_wide_lasso, is_wide_ridge = functools.partial(_is_wide, is_lasso=True), functools.partial(_is_wide, is_lasso=False)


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
                start = None if record[STATUS] else record[layout.coef]
            progress.reach(model + 1)
    return Solution(layout, records)
