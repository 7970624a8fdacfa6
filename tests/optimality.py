"""The optimality conditions of the elastic net, and sparse data like that of text."""

import numpy as np
from scipy import sparse, special, stats
from support import SCALAR_FAMILIES, draw_response

PENALISED = [*SCALAR_FAMILIES, "multinomial"]


def words(family, n, p, seed=0):
    """Counts of 15 Zipf-distributed words a row, and a response. Rare words often have identical columns."""
    rng = np.random.default_rng(seed)
    frequency = 1 / np.arange(1, p + 1)
    columns = rng.choice(p, 15 * n, p=frequency / frequency.sum())
    X = sparse.coo_array((np.ones(15 * n), (np.arange(15 * n) // 15, columns)), shape=(n, p)).tocsr()
    return X, draw_response(rng, family, X @ rng.normal(0, 0.25, p))


# Each family's derivative of a row's log-likelihood by its linear predictor.
SCORES = {
    "ols": lambda y, eta: y - eta,
    "logit": lambda y, eta: y - special.expit(eta),
    "poisson": lambda y, eta: y - np.exp(eta),
    "probit": lambda y, eta: (2 * y - 1) * np.exp(stats.norm.logpdf(eta) - special.log_ndtr((2 * y - 1) * eta)),
    "cloglog": lambda y, eta: np.exp(eta) * (y / -np.expm1(-np.exp(eta)) - 1),
    "gamma": lambda y, eta: y * np.exp(-eta) - 1,
    "tweedie": lambda y, eta, power: (y - np.exp(eta)) * np.exp((1 - power) * eta),
    "negative_binomial": lambda y, eta, theta: (y - np.exp(eta)) / (1 + np.exp(eta) / theta),
}


def assert_optimal(
    fit, X, y, *, alpha=0, l1_ratio=0, standardize=False, intercept=True, weights=None, offset=0,
    penalty_weights=1.0, bounds=(-np.inf, np.inf), **shape
):  # fmt: skip
    """The fit is OK and within its bounds, and zero is within 1e-6 alpha of its objective's subdifferential."""
    assert fit.ok
    unit, (lower, upper) = alpha or 0.01, np.transpose(bounds)
    w = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    X, coef = X.astype(float), np.atleast_2d(fit.coef)
    slopes = coef[:, intercept:]
    eta = X @ slopes.T + coef[:, 0] * intercept + np.reshape(offset, (-1, 1))
    if fit.family == "multinomial":
        residuals = np.eye(len(coef))[y.astype(int)] - special.softmax(eta, axis=1)
        assert not alpha or abs(coef[:, 0].sum() * intercept) <= 1e-12 * np.abs(coef[:, 0]).max()
    else:
        residuals = SCORES[fit.family](y[:, None], eta, **shape)
    assert np.abs(w @ residuals).max() * intercept < 1e-6 * unit

    scale = np.ones(X.shape[1])
    if standardize:
        variances = w @ (X * X) - (w @ X) ** 2
        scale = np.sqrt(np.where(variances > 1e-12 * (w @ (X * X)), variances, 0))
    strength = alpha * scale * penalty_weights
    gradient = (X.T @ (w[:, None] * residuals)).T - (1 - l1_ratio) * strength * scale * slopes
    rising = np.where(slopes < upper, gradient - l1_ratio * strength * np.where(slopes >= 0, 1, -1), 0)
    falling = np.where(slopes > lower, l1_ratio * strength * np.where(slopes > 0, 1, -1) - gradient, 0)
    own = slice(fit.family == "multinomial" and not alpha, None)  # Without a penalty, the first class is the baseline.
    assert ((slopes >= lower) & (slopes <= upper))[own].all()
    assert (np.maximum(rising, falling)[own] / np.where(scale > 0, scale, 1)).max() < 1e-6 * unit
