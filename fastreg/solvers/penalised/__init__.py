"""Ridge, lasso and elastic net, and gradient descent.

`proximal` forms the Hessian and runs in the engine's loop over models. `wide` needs only products with X.
"""

import functools

import numpy as np

from ...core.options import Options
from ...core.solution import Solution
from ...core.threads import Progress
from ...engine.fitting.records import COEF, STATUS
from ...engine.fitting.settings import DEFAULT_TOL
from ...engine.penalised import proximal
from ...inputs.problem import Problem
from ..batch import Request, layout_for, solve
from .descent import check_descent, descend
from .narrow import fit_rows, penalised_request
from .responses import shares_gram, solve_responses
from .sample import with_start
from .wide import Wide, can_rotate, is_sparse, solve_rotated

__all__ = ["fit_rows", "is_wide", "penalised_request", "solve_penalised"]


def is_wide(problem: Problem, request: Request, for_path: bool = False) -> bool:
    """Whether products with X are likely to cost less than its Hessian."""
    size = problem.columns * problem.family.likelihood.predictors(request.classes)
    if size <= 256 or not problem.predictors:
        return False
    if is_sparse(problem.predictors):
        return True
    if problem.layout == "groups":  # The choice must not depend on the other groups.
        return bool(size > 512)
    starts, stops = problem.starts, problem.stops
    rows = problem.length if starts is None or stops is None else (stops - starts).max(initial=0)
    if problem.columns > (1 if request.l1_ratio else 1.5) * rows:
        return True
    # A path reaches most columns in the end, so it may as well form their Hessian at once.
    return bool(size > (2048 if not request.l1_ratio else 1024 if for_path else 512))


def solve_penalised(problem: Problem, options: Options) -> Solution:
    """Fit every model of a problem that has a penalty, or that asks for gradient descent."""
    if options.solver == "gd":
        check_descent(problem, options)
        usual = options._replace(
            solver="auto", max_iter=None, tol=min(options.tol, DEFAULT_TOL) / 1e3 ** bool(options.alpha)
        )
        return descend(problem, options, (solve_penalised if options.alpha else solve)(problem, usual))
    request = penalised_request(problem, options)
    if is_wide(problem, request) and can_rotate(problem, request):
        layout, solve_narrow = layout_for(problem.family, request), functools.partial(solve_penalised, options=options)
        if solution := solve_rotated(problem, request.alpha, layout, options.threads, solve_narrow):
            return solution
    if shares_gram(problem, request):
        return solve_responses(problem, options, request)
    if not problem.count or not is_wide(problem, request):
        return solve(with_start(problem, options, request), options, request, solver=proximal)
    return _solve_wide(problem, options, request)


def _solve_wide(problem: Problem, options: Options, request: Request) -> Solution:
    """The models take turns, and share the threads within each product."""
    layout, start, previous = layout_for(problem.family, request), problem.start, None
    records = np.empty((problem.count, layout.record_length))
    with Progress(options.progress, problem.count, "models") as progress:
        for model, record in enumerate(records):
            wide = Wide(problem, request, options.threads, model)
            if previous and problem.layout == "responses":
                wide.borrow(previous)
            if start is not None:
                wide.start_from(start)
            record[:], previous = wide.fit(np.array([request.alpha])), wide
            if request.chained:
                start = None if record[STATUS] else record[COEF : layout.stderr_at]
            progress.reach(model + 1)
    return Solution(layout, records)
