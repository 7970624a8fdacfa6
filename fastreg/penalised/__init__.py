"""Ridge, lasso and elastic net, and gradient descent."""

from ..inputs.problem import Problem
from ..options import Options
from ..solution import Solution
from ..solve import solve
from . import proximal
from .narrow import fit_rows, penalised_request

__all__ = ["fit_rows", "penalised_request", "solve_penalised"]


def solve_penalised(problem: Problem, options: Options) -> Solution:
    """Fit every model of a problem that has a penalty."""
    return solve(problem, options, penalised_request(problem, options), solver=proximal)
