"""Damped Newton steps, and the models with one linear predictor that they solve."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array

from .families import OLS, Family, digamma, family_of, negative_binomial, sigmoid
from .rows import Rows

MAX_ITER = 200
TOL = 1e-10


def newton(
    objective: Callable[[Array], float],
    step_at: Callable[[Array], Array],
    start: Array,
    max_iter: int = MAX_ITER,
    tol: float = TOL,
) -> tuple[Array, bool]:
    """Minimise `objective`, halving each step until it is downhill. Return the point and if it converged."""
    point = start
    for _ in range(max_iter):
        step = step_at(point)
        if np.all(np.abs(step) <= tol * np.maximum(1, np.abs(point))):
            return point + step, True
        value = objective(point)
        # Near the optimum the gain is below rounding error, hence the allowance. An overshoot may give NaN.
        with np.errstate(all="ignore"):
            while step.any() and not objective(point + step) <= value + 1e-13 * abs(value):
                step = np.nan_to_num(step) / 2
        point = point + step
    return point, False


def inverse_gram(X: Array, weights: Array) -> Array:
    """Return (X'WX)^-1 from the QR factors of sqrt(W) X."""
    root = np.linalg.inv(np.linalg.qr(np.sqrt(weights)[:, None] * X, mode="r"))
    return root @ root.T


def least_squares(rows: Rows) -> Array:
    """Minimise sum w (y - offset - Xb)^2 by QR."""
    root = np.sqrt(rows.weights)
    Q, R = np.linalg.qr(root[:, None] * rows.X)
    return np.linalg.solve(R, Q.T @ (root * (rows.y - rows.offset)))


def total_loss(family: str | Family, rows: Rows, coef: Array) -> float:
    """Return the weighted sum of the rows' losses."""
    return float(rows.weights @ family_of(family).loss(rows.X @ coef + rows.offset, rows.y))


def gradient(family: str | Family, rows: Rows, coef: Array) -> Array:
    """Return the gradient of `total_loss`."""
    return rows.X.T @ (rows.weights * family_of(family).derivatives(rows.X @ coef + rows.offset, rows.y)[0])


def curvature(family: str | Family, rows: Rows, coef: Array) -> Array:
    """Return the diagonal W for which the Hessian of `total_loss` is X'WX."""
    return rows.weights * family_of(family).derivatives(rows.X @ coef + rows.offset, rows.y)[1]


def hessian(family: str | Family, rows: Rows, coef: Array) -> Array:
    """Return the Hessian of `total_loss`."""
    return rows.X.T @ (curvature(family, rows, coef)[:, None] * rows.X)


def maximum_likelihood(
    family: str | Family, rows: Rows, start: Array | None = None, max_iter: int = MAX_ITER, tol: float = TOL
) -> tuple[Array, bool]:
    """Minimise `total_loss`. Return the coefficients and whether they converged."""
    if family_of(family) is OLS:
        return least_squares(rows), True
    if start is None:
        start = least_squares(rows._replace(y=family_of(family).guess(rows.y)))
    return newton(
        lambda coef: total_loss(family, rows, coef),
        lambda coef: -inverse_gram(rows.X, curvature(family, rows, coef)) @ gradient(family, rows, coef),
        start,
        max_iter,
        tol,
    )


def estimate_theta(rows: Rows) -> float:
    """Return the theta of the highest negative binomial likelihood, or infinity if Poisson's is higher.

    The best point of a grid brackets the maximum, and bisection finds where the profile's derivative is 0.
    """
    y, w = rows.y, rows.weights

    def profile(theta: float) -> tuple[float, Array]:
        family = negative_binomial(theta)
        coef = maximum_likelihood(family, rows)[0]
        return family.loglik(total_loss(family, rows, coef), y, w), np.exp(rows.X @ coef + rows.offset)

    best = max([*np.logspace(-3, 5, 17), np.inf], key=lambda theta: profile(theta)[0])
    if best == np.inf:
        return best
    low, high = best / 10**0.5, best * 10**0.5
    for _ in range(36):
        theta = (low * high) ** 0.5
        mean = profile(theta)[1]
        rising = w @ (digamma(y + theta) - digamma(theta) - np.log1p(mean / theta) + (mean - y) / (mean + theta)) > 0
        low, high = (theta, high) if rising else (low, theta)
    return theta


def firth_loss(rows: Rows, coef: Array) -> float:
    """Return the logistic loss minus log det(X'WX) / 2."""
    return total_loss("logit", rows, coef) - np.linalg.slogdet(hessian("logit", rows, coef))[1] / 2


def firth_estimate(rows: Rows, free: Array) -> tuple[Array, bool]:
    """Minimise `firth_loss` over the coefficients marked `free`, holding the others at zero."""
    X = rows.X

    def step_at(coef: Array) -> Array:
        p = sigmoid(X @ coef + rows.offset)
        Q = np.linalg.qr(np.sqrt(curvature("logit", rows, coef))[:, None] * X).Q
        leverage = np.sum(Q**2, axis=1)
        slope = gradient("logit", rows, coef) - X.T @ (leverage * (0.5 - p))

        information = hessian("logit", rows, coef)
        third = np.vstack([Q.T @ ((column * (1 - 2 * p))[:, None] * X) for column in Q.T])
        penalty = third.T @ third - X.T @ ((leverage * (1 - 6 * p * (1 - p)))[:, None] * X)
        block = np.ix_(free, free)
        exact = (information + penalty / 2)[block]
        # The penalty is not convex: where the exact Hessian is indefinite, the information stands in.
        matrix = exact if np.all(np.linalg.eigvalsh(exact) > 0) else information[block]
        step = np.zeros(len(coef))
        step[free] = -np.linalg.solve(matrix, slope[free])
        return step

    return newton(lambda coef: firth_loss(rows, coef), step_at, np.zeros(X.shape[1]))
