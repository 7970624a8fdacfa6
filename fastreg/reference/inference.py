"""A fitted model, and robust covariances."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray as Array


@dataclass(frozen=True)
class Model:
    """One fit, with R's definitions. Aliased terms are NaN, and `cov` covers the other parameters only."""

    coef: Array
    stderr: Array
    cov: Array
    converged: bool
    nobs: int
    df_resid: int
    n_parameters: int
    loglik: float
    deviance: float
    null_deviance: float
    thresholds: Array = field(default_factory=lambda: np.empty(0))
    thresholds_stderr: Array = field(default_factory=lambda: np.empty(0))
    dispersion: float = 1.0
    theta: float | None = None

    @property
    def aic(self) -> float:
        return -2 * self.loglik + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        return -2 * self.loglik + np.log(self.nobs) * self.n_parameters

    @property
    def r2(self) -> float:
        """The share of the null deviance explained, which for least squares is R squared."""
        return 1 - self.deviance / self.null_deviance

    @property
    def sigma(self) -> float:
        """The residual standard deviation of least squares."""
        return np.sqrt(self.deviance / self.df_resid)


def _summed(scores: Array, keys: Array) -> Array:
    """Return the sum of the scores for each distinct row of `keys (n, any)`, in sorted order."""
    columns = np.column_stack([np.unique(column, return_inverse=True)[1] for column in keys.T])
    cells = np.unique(columns, axis=0, return_inverse=True)[1].ravel()
    return np.column_stack([np.bincount(cells, column) for column in scores.T])


def _clustered(bread: Array, scores: Array, cluster: Array) -> tuple[Array, int]:
    """Return the covariance by inclusion and exclusion of the ways, and the fewest clusters of any way."""
    ways, meat = cluster.shape[1], np.zeros_like(bread)
    for count in range(1, ways + 1):
        for crossed in itertools.combinations(range(ways), count):
            sums = _summed(scores, cluster[:, crossed])
            meat -= (-1) ** count * sums.T @ sums
    root = np.linalg.cholesky(bread)
    values, vectors = np.linalg.eigh(root.T @ meat @ root)
    half = root @ vectors * np.sqrt(np.maximum(values, 0))
    return half @ half.T, min(len(np.unique(way)) for way in cluster.T)


def _autocorrelated(bread: Array, scores: Array, lags: int | None) -> Array:
    """Return Newey and West's covariance, from the scores of periods in order."""
    lags = int(4 * (len(scores) / 100) ** (2 / 9)) if lags is None else lags
    influence = scores @ bread
    covariance = influence.T @ influence
    for lag in range(1, min(lags + 1, len(scores))):
        products = influence[lag:].T @ influence[:-lag]
        covariance += (1 - lag / (lags + 1)) * (products + products.T)
    return covariance


def sandwich(
    bread: Array,
    scores: Array,
    kind: str = "HC0",
    leverage: Array | None = None,
    cluster: Array | None = None,
    strata: Array | None = None,
    time: Array | None = None,
    lags: int | None = None,
) -> Array:
    """Return bread S'S bread, where `bread (k, k)` is the inverse Hessian and S the rows' `scores (n, k)`.

    `kind` is "HC0" to "HC3", of which the last two need `leverage`; or "HAC", which takes `time` and `lags`.
    `cluster (n,)` or `(n, ways)` overrides it and sums the scores by key.
    `strata` centres the scores within each key, as weights that balance the classes require.
    """
    n, k = scores.shape
    if strata is not None:
        scores = scores.copy()
        for key in np.unique(strata):
            scores[strata == key] -= scores[strata == key].mean(axis=0)
    if kind == "HAC" or cluster is not None:
        if cluster is None:
            periods = scores if time is None else _summed(scores, time[:, None])
            covariance, count = _autocorrelated(bread, periods, lags), len(periods)
        else:
            covariance, count = _clustered(bread, scores, cluster.reshape(n, -1))
        return covariance * count / (count - 1) * (n - 1) / (n - k)
    if kind not in ("HC0", "HC1"):
        if leverage is None:
            raise ValueError(f"{kind} needs leverage, which this family does not define")
        scores = scores / (1 - leverage[:, None]) ** {"HC2": 0.5, "HC3": 1.0}[kind]
    influence = scores @ bread
    return (n / (n - k) if kind == "HC1" else 1.0) * influence.T @ influence


def kept_keys(keys: Array | None, kept: Array) -> Array | None:
    """Return the keys, if there are any, of the rows that a model uses."""
    return None if keys is None else np.asarray(keys)[kept]
