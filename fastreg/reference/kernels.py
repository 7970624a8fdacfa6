"""The six names of `fastreg.kernels`. `X (n, q)` is the whole design, intercept included."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from . import solvers
from .families import sigmoid
from .rows import usable_rows

__all__ = ["cholesky_ols", "irls", "log_loss", "log_loss_gradient", "log_loss_hessian", "sigmoid"]

OK = 0
NOT_CONVERGED = 64


class Solution(NamedTuple):
    """Coefficients `(q,)`, their standard errors, and 0 for success."""

    coef: Array
    stderr: Array
    status: int


def log_loss(X: Array, y: Array, beta: Array, weights: Array | None = None, offset: Array | None = None) -> float:
    """Return the weighted mean of -y log p - (1 - y) log(1 - p), where p = sigmoid(X beta + offset)."""
    rows = usable_rows(X, y, weights, offset)
    return solvers.total_loss("logit", rows, beta) / rows.weights.sum()


def log_loss_gradient(
    X: Array, y: Array, beta: Array, weights: Array | None = None, offset: Array | None = None
) -> Array:
    """Return the gradient of `log_loss`, X'w(p - y) / sum(w)."""
    rows = usable_rows(X, y, weights, offset)
    return solvers.gradient("logit", rows, beta) / rows.weights.sum()


def log_loss_hessian(
    X: Array, y: Array, beta: Array, weights: Array | None = None, offset: Array | None = None
) -> Array:
    """Return the Hessian of `log_loss`, X' diag(w p (1 - p)) X / sum(w)."""
    rows = usable_rows(X, y, weights, offset)
    return solvers.hessian("logit", rows, beta) / rows.weights.sum()


def cholesky_ols(X: Array, y: Array, weights: Array | None = None, offset: Array | None = None) -> Solution:
    """Solve least squares. It uses QR, whose R is the Cholesky factor of X'WX with less rounding error."""
    rows = usable_rows(X, y, weights, offset)
    coef = solvers.least_squares(rows)
    df_resid = len(rows.y) - len(coef)
    variance = 2 * solvers.total_loss("ols", rows, coef) / df_resid if df_resid else np.nan
    return Solution(coef, np.sqrt(variance * np.diag(solvers.inverse_gram(rows.X, rows.weights))), OK)


def irls(
    X: Array,
    y: Array,
    weights: Array | None = None,
    offset: Array | None = None,
    start: Array | None = None,
    max_iter: int = solvers.MAX_ITER,
    tol: float = solvers.TOL,
) -> Solution:
    """Solve logistic regression by Newton's method, which is iteratively reweighted least squares."""
    rows = usable_rows(X, y, weights, offset)
    coef, converged = solvers.maximum_likelihood("logit", rows, start, max_iter, tol)
    if not converged:
        return Solution(coef, np.full(len(coef), np.nan), NOT_CONVERGED)
    cov = solvers.inverse_gram(rows.X, solvers.curvature("logit", rows, coef))
    return Solution(coef, np.sqrt(np.diag(cov)), OK)
