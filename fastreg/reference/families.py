"""What each family makes of a linear predictor `eta`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

log_gamma = np.vectorize(math.lgamma, otypes=[float])
_erfc = np.vectorize(math.erfc, otypes=[float])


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


def digamma(x: Array | float) -> Array:
    """Return the derivative of log Gamma, from its asymptotic series at x + 30."""
    z = np.asarray(x) + 30.0
    series = np.log(z) - 1 / (2 * z) - 1 / (12 * z**2) + 1 / (120 * z**4) - 1 / (252 * z**6) + 1 / (240 * z**8)
    return series - sum(1 / (x + k) for k in range(30))


class Family(NamedTuple):
    """A response distribution and its link.

    `derivatives(eta, y)` are the loss's first two, and `information(eta)` is the expected value of the second.
    `least_loss(y)` is the loss of a perfect fit, and `loglik(loss, y, w)` the log-likelihood at a total loss.
    """

    mean: Callable[[Array], Array]
    variance: Callable[[Array], Array]
    information: Callable[[Array], Array]
    loss: Callable[[Array, Array], Array]
    derivatives: Callable[[Array, Array], tuple[Array, Array]]
    least_loss: Callable[[Array], Array]
    loglik: Callable[[float, Array, Array], float]
    guess: Callable[[Array], Array]  # An eta near y, to start from.
    dispersed: bool = False


def _normal_loglik(loss: float, y: Array, w: Array) -> float:
    return (np.log(w).sum() - len(y) * (np.log(2 * np.pi * 2 * loss / len(y)) + 1)) / 2 if loss else np.inf


OLS = Family(
    mean=lambda eta: eta,
    variance=np.ones_like,
    information=np.ones_like,
    loss=lambda eta, y: (y - eta) ** 2 / 2,
    derivatives=lambda eta, y: (eta - y, np.ones_like(eta)),
    least_loss=np.zeros_like,
    loglik=_normal_loglik,
    guess=lambda y: y,
    dispersed=True,
)

Outcome = Callable[[Array], tuple[Array, Array, Array]]


def _binomial(success: Outcome, failure: Outcome) -> Family:
    """Each outcome gives the logarithm of its probability, and that logarithm's first two derivatives."""

    def mixed(order: int, eta: Array, y: Array) -> Array:
        return -y * success(eta)[order] - (1 - y) * failure(eta)[order]

    return Family(
        mean=lambda eta: np.exp(success(eta)[0]),
        variance=lambda eta: np.exp(success(eta)[0] + failure(eta)[0]),
        information=lambda eta: -success(eta)[1] * failure(eta)[1],
        loss=lambda eta, y: mixed(0, eta, y),
        derivatives=lambda eta, y: (mixed(1, eta, y), mixed(2, eta, y)),
        least_loss=lambda y: -x_log_x(y) - x_log_x(1 - y),
        loglik=lambda loss, y, w: np.sum(log_gamma(w + 1) - log_gamma(w * y + 1) - log_gamma(w * (1 - y) + 1)) - loss,
        guess=lambda y: 2 * y - 1,
    )


def _mirrored(outcome: Outcome) -> Outcome:
    def other(eta: Array) -> tuple[Array, Array, Array]:
        value, first, second = outcome(-eta)
        return value, -first, second

    return other


def _logistic(eta: Array) -> tuple[Array, Array, Array]:
    return -softplus(-eta), sigmoid(-eta), -sigmoid(eta) * sigmoid(-eta)


def _normal(eta: Array) -> tuple[Array, Array, Array]:
    p = _erfc(-eta / math.sqrt(2)) / 2
    first = np.exp(-eta * eta / 2) / math.sqrt(2 * math.pi) / p
    return np.log(p), first, -first * (first + eta)


def _some_event(eta: Array) -> tuple[Array, Array, Array]:
    t = np.exp(eta)
    p = -np.expm1(-t)
    first = t * np.exp(-t) / p
    return np.log(p), first, first * (1 - t / p)


LOGIT = _binomial(_logistic, _mirrored(_logistic))
PROBIT = _binomial(_normal, _mirrored(_normal))
CLOGLOG = _binomial(_some_event, lambda eta: (-np.exp(eta), -np.exp(eta), -np.exp(eta)))

POISSON = Family(
    mean=np.exp,
    variance=np.exp,
    information=np.exp,
    loss=lambda eta, y: np.exp(eta) - y * eta,
    derivatives=lambda eta, y: (np.exp(eta) - y, np.exp(eta)),
    least_loss=lambda y: y - x_log_x(y),
    loglik=lambda loss, y, w: -w @ log_gamma(y + 1) - loss,
    guess=lambda y: np.log(y + 0.5),
)


def _gamma_loglik(loss: float, y: Array, w: Array) -> float:
    """As in R, the shape is the total weight over the deviance."""
    shape = w.sum() / (2 * (loss - w @ (1 + np.log(y))))
    return w @ (shape * np.log(shape) - math.lgamma(shape) + (shape - 1) * np.log(y)) - shape * loss


GAMMA = Family(
    mean=np.exp,
    variance=lambda eta: np.exp(2 * eta),
    information=np.ones_like,
    loss=lambda eta, y: y * np.exp(-eta) + eta,
    derivatives=lambda eta, y: (1 - y * np.exp(-eta), y * np.exp(-eta)),
    least_loss=lambda y: 1 + np.log(y),
    loglik=_gamma_loglik,
    guess=np.log,
    dispersed=True,
)


def tweedie(power: float) -> Family:
    """Return the family whose variance is mean^power."""
    a, b = 1 - power, 2 - power
    return Family(
        mean=np.exp,
        variance=lambda eta: np.exp(power * eta),
        information=lambda eta: np.exp(b * eta),
        loss=lambda eta, y: np.exp(b * eta) / b - y * np.exp(a * eta) / a,
        derivatives=lambda eta, y: (
            np.exp(b * eta) - y * np.exp(a * eta),
            b * np.exp(b * eta) - a * y * np.exp(a * eta),
        ),
        least_loss=lambda y: -(y**b) / (a * b),
        loglik=lambda loss, y, w: np.nan,
        guess=lambda y: np.log((y + y.mean()) / 2),
        dispersed=True,
    )


def negative_binomial(theta: float) -> Family:
    """Return the family whose variance is mean + mean^2 / theta."""
    if theta == np.inf:
        return POISSON

    def derivatives(eta: Array, y: Array) -> tuple[Array, Array]:
        share = sigmoid(eta - np.log(theta))
        return (y + theta) * share - y, (y + theta) * share * (1 - share)

    def loglik(loss: float, y: Array, w: Array) -> float:
        return w @ (log_gamma(y + theta) - math.lgamma(theta) - log_gamma(y + 1) - y * np.log(theta)) - loss

    return POISSON._replace(
        variance=lambda eta: np.exp(eta) + np.exp(2 * eta) / theta,
        information=lambda eta: theta * sigmoid(eta - np.log(theta)),
        loss=lambda eta, y: (y + theta) * softplus(eta - np.log(theta)) - y * eta,
        derivatives=derivatives,
        least_loss=lambda y: (y + theta) * np.log1p(y / theta) - x_log_x(y),
        loglik=loglik,
    )


FAMILIES = {"ols": OLS, "logit": LOGIT, "poisson": POISSON, "probit": PROBIT, "cloglog": CLOGLOG, "gamma": GAMMA}


def family_of(family: str | Family, power: float | None = None, theta: float | None = None) -> Family:
    """Return the family that a name and its parameter stand for, or the one given."""
    if isinstance(family, Family):
        return family
    if family == "tweedie" and power:
        return tweedie(power)
    return negative_binomial(theta) if family == "negative_binomial" and theta else FAMILIES[family]
