"""Ridge, lasso and elastic net, and gradient descent.

`proximal` forms the Hessian and runs in the engine's loop over models. `wide` needs only products with X.
"""

import numpy as np

from ..engine.settings import DEFAULT_TOL
from ..inputs.problem import Problem
from ..options import Options
from ..parallel import Progress, run_chunks
from ..solution import Solution
from ..solve import FAMILIES, Request, solve
from . import proximal
from .descent import check_descent, descend
from .narrow import fit_rows, penalised_request
from .wide import Wide, is_sparse

__all__ = ["fit_rows", "is_wide", "penalised_request", "solve_penalised"]


def is_wide(problem: Problem, request: Request) -> bool:
    """Whether products with X are likely to cost less than its Hessian."""
    size = problem.columns * FAMILIES[problem.family].predictors(request.classes)
    if size <= 256 or not problem.predictors:
        return False
    if is_sparse(problem.predictors):
        return True
    rows = problem.length / problem.count if problem.layout == "groups" else problem.length
    if problem.columns > (1 if request.l1_ratio else 1.5) * rows:
        return True
    # A path reaches most columns in the end, so it may as well form their Hessian at once.
    return bool(size > (2048 if not request.l1_ratio else 1024 if request.chained else 512))


def solve_penalised(problem: Problem, options: Options) -> Solution:
    """Fit every model of a problem that has a penalty, or that asks for gradient descent."""
    if options.solver == "gd":
        check_descent(problem, options)
        usual = options._replace(solver="auto", max_iter=None, tol=min(options.tol, DEFAULT_TOL))
        return descend(problem, options, (solve_penalised if options.alpha else solve)(problem, usual))
    request = penalised_request(problem, options)
    if not problem.count or not is_wide(problem, request):
        return solve(problem, options, request, solver=proximal)
    fitted = {}

    def fit(model: int, _: int) -> None:
        wide = Wide(problem, request, options.threads, model)
        fitted[model] = wide.layout, wide.fit(request.alpha)

    with Progress(options.progress, problem.count, "models") as progress:
        run_chunks(fit, list(range(problem.count + 1)), 1, progress)
    return Solution(fitted[0][0], np.array([fitted[model][1] for model in range(problem.count)]))
