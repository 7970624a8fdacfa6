"""The optimality conditions of the elastic net, and sparse data like that of text."""

import numpy as np
from scipy import sparse, special
from support import SCALAR_FAMILIES, draw_response

PENALISED = [*SCALAR_FAMILIES, "multinomial"]


def words(family, n, p, seed=0):
    """Counts of 15 Zipf-distributed words a row, and a response. Rare words often have identical columns."""
    rng = np.random.default_rng(seed)
    frequency = 1 / np.arange(1, p + 1)
    columns = rng.choice(p, 15 * n, p=frequency / frequency.sum())
    X = sparse.coo_array((np.ones(15 * n), (np.arange(15 * n) // 15, columns)), shape=(n, p)).tocsr()
    return X, draw_response(rng, family, X @ rng.normal(0, 0.25, p))


def assert_optimal(fit, X, y, *, alpha, l1_ratio=0, standardize=False, intercept=True, weights=None, offset=0):
    """The fit is OK, and zero is within 1e-6 alpha of its objective's subdifferential."""
    assert fit.ok
    w = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    X, coef = X.astype(float), np.atleast_2d(fit.coef)
    slopes = coef[:, intercept:]
    eta = X @ slopes.T + coef[:, 0] * intercept + np.reshape(offset, (-1, 1))
    if fit.family == "multinomial":
        residuals = np.eye(len(coef))[y.astype(int)] - special.softmax(eta, axis=1)
        assert abs(coef[:, 0].sum() * intercept) <= 1e-12 * np.abs(coef[:, 0]).max()
    else:
        residuals = y[:, None] - {"ols": np.array, "logit": special.expit, "poisson": np.exp}[fit.family](eta)
    assert np.abs(w @ residuals).max() * intercept < 1e-6 * alpha

    scale = np.ones(X.shape[1])
    if standardize:
        variances = w @ (X * X) - (w @ X) ** 2
        scale = np.sqrt(np.where(variances > 1e-12 * (w @ (X * X)), variances, 0))
    pull = (X.T @ (w[:, None] * residuals)).T / alpha - (1 - l1_ratio) * scale**2 * slopes
    threshold = l1_ratio * scale
    excess = np.where(slopes == 0, np.abs(pull) - threshold, np.abs(pull - threshold * np.sign(slopes)))
    assert (excess / np.where(scale > 0, scale, 1)).max() < 1e-6
