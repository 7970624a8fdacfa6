"""A fitted model, and robust covariances."""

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


def sandwich(
    bread: Array,
    scores: Array,
    kind: str = "HC0",
    leverage: Array | None = None,
    cluster: Array | None = None,
    strata: Array | None = None,
) -> Array:
    """Return bread S'S bread, where `bread (k, k)` is the inverse Hessian and S the rows' `scores (n, k)`.

    `kind` is "HC0" to "HC3"; the last two need `leverage`. `cluster` overrides it and sums the scores by key.
    `strata` centres the scores within each key, as weights that balance the classes require.
    """
    n, k = scores.shape
    if strata is not None:
        scores = scores.copy()
        for key in np.unique(strata):
            scores[strata == key] -= scores[strata == key].mean(axis=0)
    factor = 1.0
    if cluster is not None:
        scores = np.array([scores[cluster == key].sum(axis=0) for key in np.unique(cluster)])
        factor = len(scores) / (len(scores) - 1) * (n - 1) / (n - k)
    elif kind == "HC1":
        factor = n / (n - k)
    elif kind != "HC0":
        if leverage is None:
            raise ValueError(f"{kind} needs leverage, which this family does not define")
        scores = scores / (1 - leverage[:, None]) ** {"HC2": 0.5, "HC3": 1.0}[kind]
    influence = scores @ bread
    return factor * influence.T @ influence


def kept_keys(keys: Array | None, kept: Array) -> Array | None:
    """Return the keys, if there are any, of the rows that a model uses."""
    return None if keys is None else np.asarray(keys)[kept]
