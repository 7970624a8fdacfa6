"""Ridge, lasso, elastic net and bounds, and gradient descent. `fastreg.solvers.planner` chooses among them."""
