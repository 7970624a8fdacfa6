"""Ridge, lasso, elastic net and bounds, and gradient descent. `fastreg.solvers.planner` chooses among them."""

from .narrow import solve_narrow as solve_penalised

__all__ = ["solve_penalised"]
