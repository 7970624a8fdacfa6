"""Softmax and proportional-odds regression. `y` holds class numbers, and each of 0 to K - 1 must occur."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array

from .families import log_softmax, sigmoid, x_log_x
from .inference import Model, kept_keys, sandwich
from .rows import Rows, usable_rows
from .solvers import newton

Derivatives = Callable[[Array], tuple[Array, Array]]


def softmax_loss(rows: Rows, coef: Array) -> float:
    """Return -sum w log P(y) for `coef (K, q)`."""
    return -rows.weights @ log_softmax(rows.X @ coef.T)[np.arange(len(rows.y)), rows.y.astype(int)]


def softmax_derivatives(rows: Rows, coef: Array) -> tuple[Array, Array]:
    """Return each row's gradient `(n, K q)` of `softmax_loss`, and the Hessian `(K q, K q)`."""
    X, w, classes = rows.X, rows.weights, range(len(coef))
    p = np.exp(log_softmax(X @ coef.T))
    gradients = np.hstack([(w * (p[:, k] - (rows.y == k)))[:, None] * X for k in classes])
    blocks = [[X.T @ ((w * p[:, j] * ((j == k) - p[:, k]))[:, None] * X) for k in classes] for j in classes]
    return gradients, np.block(blocks)


def multinomial(
    X: Array,
    y: Array,
    *,
    intercept: bool = True,
    weights: Array | None = None,
    cov: str = "classical",
    cluster: Array | None = None,
    strata: Array | None = None,
) -> Model:
    """Fit a softmax regression. `coef` is `(K, q)`; the baseline's row is zero, with NaN standard errors."""
    rows = usable_rows(X, y, weights, None, intercept)
    K, q = int(rows.y.max()) + 1, rows.X.shape[1]

    def table(free: Array, baseline: float = 0.0) -> Array:
        return np.vstack([np.full(q, baseline), free.reshape(K - 1, q)])

    def derivatives(free: Array) -> tuple[Array, Array]:
        gradients, hessian = softmax_derivatives(rows, table(free))
        return gradients[:, q:], hessian[q:, q:]

    def loss(free: Array) -> float:
        return softmax_loss(rows, table(free))

    free, converged = _minimize(loss, derivatives, np.zeros((K - 1) * q))
    covariance = _covariance(rows, *derivatives(free), cov, cluster, strata)
    null_loss = _loss_of_shares(rows) if intercept else loss(np.zeros_like(free))
    return Model(
        table(free),
        table(np.sqrt(np.diag(covariance)), np.nan),
        covariance,
        converged,
        nobs=len(rows.y),
        df_resid=len(rows.y) - len(free),
        n_parameters=len(free),
        loglik=-loss(free),
        deviance=2 * loss(free),
        null_deviance=2 * null_loss,
    )


def ordinal(
    X: Array,
    y: Array,
    *,
    weights: Array | None = None,
    offset: Array | None = None,
    cov: str = "classical",
    cluster: Array | None = None,
    strata: Array | None = None,
) -> Model:
    """Fit logit P(y <= j) = threshold j - x'b - offset. `cov` has the thresholds first."""
    rows = usable_rows(X, y, weights, offset)
    cuts = int(rows.y.max())
    shares = np.cumsum(np.bincount(rows.y.astype(int), rows.weights))[:-1] / rows.weights.sum()
    start = np.log(shares / (1 - shares))

    loss, derivatives = _ordinal_objective(rows, cuts)
    estimate, converged = _minimize(loss, derivatives, np.r_[start, np.zeros(rows.X.shape[1])])
    covariance = _covariance(rows, *derivatives(estimate), cov, cluster, strata)
    stderr = np.sqrt(np.diag(covariance))
    null_loss, null_derivatives = _ordinal_objective(rows._replace(X=rows.X[:, :0]), cuts)
    return Model(
        estimate[cuts:],
        stderr[cuts:],
        covariance,
        converged,
        nobs=len(rows.y),
        df_resid=len(rows.y) - len(estimate),
        n_parameters=len(estimate),
        loglik=-loss(estimate),
        deviance=2 * loss(estimate),
        null_deviance=2 * null_loss(_minimize(null_loss, null_derivatives, start)[0]),
        thresholds=estimate[:cuts],
        thresholds_stderr=stderr[:cuts],
    )


def _ordinal_objective(rows: Rows, cuts: int) -> tuple[Callable[[Array], float], Derivatives]:
    """Return the loss and its derivatives in (thresholds, b). A row's likelihood is F(upper) - F(lower)."""
    y, w = rows.y[:, None], rows.weights[:, None]
    upper = np.hstack([y == np.arange(cuts), -rows.X])
    lower = np.hstack([y - 1 == np.arange(cuts), -rows.X])

    def cumulative(theta: Array) -> tuple[Array, Array]:
        above = np.where(rows.y == cuts, 1, sigmoid(upper @ theta - rows.offset))
        below = np.where(rows.y == 0, 0, sigmoid(lower @ theta - rows.offset))
        return above[:, None], below[:, None]

    def loss(theta: Array) -> float:
        above, below = cumulative(theta)
        return -np.sum(w * np.log(above - below))

    def derivatives(theta: Array) -> tuple[Array, Array]:
        above, below = cumulative(theta)
        # F' = F (1 - F) and F'' = F' (1 - 2 F); both are divided by the likelihood.
        rise, fall = above * (1 - above) / (above - below), below * (1 - below) / (above - below)
        scores = rise * upper - fall * lower
        bend = upper.T @ (w * rise * (1 - 2 * above) * upper) - lower.T @ (w * fall * (1 - 2 * below) * lower)
        return -w * scores, scores.T @ (w * scores) - bend

    return loss, derivatives


def _minimize(loss: Callable[[Array], float], derivatives: Derivatives, start: Array) -> tuple[Array, bool]:
    def step_at(point: Array) -> Array:
        gradients, hessian = derivatives(point)
        return -np.linalg.solve(hessian, gradients.sum(axis=0))

    return newton(loss, step_at, start)


def _covariance(
    rows: Rows, gradients: Array, hessian: Array, cov: str, cluster: Array | None, strata: Array | None
) -> Array:
    bread = np.linalg.inv(hessian)
    if cov == "classical" and cluster is None:
        return bread
    return sandwich(bread, gradients, cov, None, kept_keys(cluster, rows.kept), kept_keys(strata, rows.kept))


def _loss_of_shares(rows: Rows) -> float:
    """Return the loss of predicting each class by its share of the weight."""
    totals = np.bincount(rows.y.astype(int), rows.weights)
    return -totals.sum() * x_log_x(totals / totals.sum()).sum()
