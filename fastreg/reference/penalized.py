"""The elastic net by coordinate descent, its path, and gradient descent."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from . import solvers
from .classes import softmax_derivatives, softmax_loss
from .rows import Rows, usable_rows


class Path(NamedTuple):
    """Falling penalties, and the coefficients at each."""

    alphas: Array
    coef: Array


class Descent(NamedTuple):
    """The last iterate, and the mean loss at the start and after each step."""

    coef: Array
    loss_history: Array


def elastic_net(
    X: Array,
    y: Array,
    family: str = "ols",
    *,
    alpha: float,
    l1_ratio: float = 0.0,
    intercept: bool = True,
    weights: Array | None = None,
    offset: Array | None = None,
    standardize: bool = False,
    penalty_weights: Array | float = 1.0,
    bounds: Any = (-np.inf, np.inf),
) -> Array:
    """Minimise mean loss + alpha (l1_ratio sum|b| + (1 - l1_ratio) sum b^2 / 2) over the slopes b.

    `family` is "ols", "logit", "poisson" or "multinomial". The last takes class numbers and no offset, and
    returns `(K, q)` with intercepts that sum to zero; the others return `(q,)`. `standardize` penalises
    each slope times its column's weighted standard deviation, and `penalty_weights` multiply the slopes' penalties.
    `bounds` is a pair (lower, upper) for all slopes, or one for each.
    """
    rows = _with_unit_weight(usable_rows(X, y, weights, offset, intercept))
    slopes = np.arange(rows.X.shape[1]) >= intercept
    means = rows.weights @ rows.X
    scale = slopes * (np.sqrt(rows.weights @ (rows.X - means) ** 2) if standardize else 1.0)
    # Centring changes only the intercept, and coordinate descent is far quicker for it.
    shift = means * slopes * intercept
    rows = rows._replace(X=rows.X - shift)

    K = int(rows.y.max()) + 1 if family == "multinomial" else 1
    strength, limits = alpha * scale, np.full((len(scale), 2), [-np.inf, np.inf])
    strength[slopes] *= penalty_weights
    limits[slopes] = bounds
    lasso, ridge = np.tile(l1_ratio * strength, K), np.tile((1 - l1_ratio) * strength * scale, K)
    lower, upper = np.tile(limits.T, K)

    def objective(b: Array) -> float:
        loss = softmax_loss(rows, b.reshape(K, -1)) if K > 1 else solvers.total_loss(family, rows, b)
        return loss + lasso @ np.abs(b) + ridge @ b**2 / 2

    def step_at(b: Array) -> Array:
        if K > 1:
            gradients, hessian = softmax_derivatives(rows, b.reshape(K, -1))
            gradient = gradients.sum(axis=0)
        else:
            gradient, hessian = solvers.gradient(family, rows, b), solvers.hessian(family, rows, b)
        return _coordinate_descent(gradient + ridge * b, hessian + np.diag(ridge), lasso, b, lower, upper) - b

    coef = solvers.newton(objective, step_at, np.clip(0.0, lower, upper))[0].reshape(K, -1)
    coef[:, 0] -= coef @ shift
    if K > 1 and intercept:
        coef[:, 0] -= coef[:, 0].mean()
    return coef if K > 1 else coef[0]


def path(X: Array, y: Array, family: str = "ols", *, alphas: Array, l1_ratio: float = 1.0, **options: Any) -> Path:
    """Fit `elastic_net`, with its options, afresh at each of `alphas`."""
    alphas = np.sort(alphas)[::-1]
    coef = [elastic_net(X, y, family, alpha=alpha, l1_ratio=l1_ratio, **options) for alpha in alphas]
    return Path(alphas, np.array(coef))


def gradient_descent(
    X: Array,
    y: Array,
    family: str = "ols",
    *,
    learning_rate: float | None = None,
    max_iter: int = 1000,
    intercept: bool = True,
    weights: Array | None = None,
    offset: Array | None = None,
) -> Descent:
    """Take `max_iter` steps from zero down the mean loss of "ols" or "logit", on the columns as given.

    The default rate is one over the largest curvature, which for these two families is found at zero.
    """
    rows = _with_unit_weight(usable_rows(X, y, weights, offset, intercept))
    coef = np.zeros(rows.X.shape[1])
    if learning_rate is None:
        steepest = solvers.hessian(family, rows._replace(offset=0 * rows.offset), coef)
        learning_rate = 1 / np.linalg.eigvalsh(steepest)[-1]
    history = [solvers.total_loss(family, rows, coef)]
    for _ in range(max_iter):
        coef = coef - learning_rate * solvers.gradient(family, rows, coef)
        history.append(solvers.total_loss(family, rows, coef))
    return Descent(coef, np.array(history))


def _with_unit_weight(rows: Rows) -> Rows:
    """Scale the weights to sum to one, which turns total losses into means."""
    return rows._replace(weights=rows.weights / rows.weights.sum())


def _coordinate_descent(
    gradient: Array, hessian: Array, lasso: Array, start: Array, lower: Array, upper: Array
) -> Array:
    """Minimise gradient'd + d' hessian d / 2 + lasso'|b| over b = start + d between `lower` and `upper`."""
    b, diagonal = start.copy(), np.diag(hessian)
    for _ in range(10_000):
        before = b.copy()
        for j in np.flatnonzero(diagonal > 0):
            aim = diagonal[j] * b[j] - gradient[j] - hessian[j] @ (b - start)
            b[j] = min(max(np.sign(aim) * max(abs(aim) - lasso[j], 0) / diagonal[j], lower[j]), upper[j])
        # Newton's method calls again, so it is enough to settle small against the whole step.
        if np.abs(b - before).max() <= 1e-4 * np.abs(b - start).max() + 1e-15 * np.abs(b).max():
            break
    return b
