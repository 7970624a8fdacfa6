"""What each family makes of a linear predictor `eta`.

All links are canonical, so the loss has first derivative `mean - y` and second derivative `variance`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

log_gamma = np.vectorize(math.lgamma, otypes=[float])


def sigmoid(z: ArrayLike) -> Array:
    """Return 1 / (1 + exp(-z)), without overflow."""
    z = np.asarray(z, dtype=float)
    small = np.exp(-np.abs(z))
    return np.where(z >= 0, 1, small) / (1 + small)


def softplus(z: Array) -> Array:
    """Return log(1 + exp(z)), without overflow."""
    return np.logaddexp(0, z)


def log_softmax(eta: Array) -> Array:
    """Return log class probabilities from linear predictors of shape (n, K)."""
    return eta - np.logaddexp.reduce(eta, axis=1, keepdims=True)


def x_log_x(x: Array) -> Array:
    """Return x log x, which is 0 at 0."""
    return x * np.log(np.where(x > 0, x, 1))


class Family(NamedTuple):
    """A response distribution. `least_loss(y)` is the loss of a perfect fit."""

    mean: Callable[[Array], Array]
    variance: Callable[[Array], Array]
    loss: Callable[[Array, Array], Array]
    least_loss: Callable[[Array], Array]


FAMILIES = {
    "ols": Family(
        mean=lambda eta: eta, variance=np.ones_like, loss=lambda eta, y: (y - eta) ** 2 / 2, least_loss=np.zeros_like
    ),
    "logit": Family(
        mean=sigmoid,
        variance=lambda eta: sigmoid(eta) * sigmoid(-eta),
        loss=lambda eta, y: y * softplus(-eta) + (1 - y) * softplus(eta),
        least_loss=lambda y: -x_log_x(y) - x_log_x(1 - y),
    ),
    "poisson": Family(
        mean=np.exp, variance=np.exp, loss=lambda eta, y: np.exp(eta) - y * eta, least_loss=lambda y: y - x_log_x(y)
    ),
}
