"""Least squares, logistic and Poisson regression."""

import math
from typing import Any

import numpy as np
from numpy import ndarray as Array

from . import solvers
from .families import FAMILIES, log_gamma
from .inference import Model, kept_keys, sandwich
from .rows import Rows, independent_columns, usable_rows


def fit(
    X: Array,
    y: Array,
    family: str,
    *,
    intercept: bool = True,
    weights: Array | None = None,
    offset: Array | None = None,
    firth: bool = False,
    cov: str = "classical",
    cluster: Array | None = None,
    strata: Array | None = None,
) -> Model:
    """Fit one model, dropping rows with a NaN and columns that depend on earlier ones.

    Parameters
    ----------
    X, y : ndarray
        Predictors `(n, p)` and a numeric response `(n,)`.
    family : {"ols", "logit", "poisson"}
    intercept, weights, offset, firth, cov, cluster
        As in `fastreg.logit`.
    strata : ndarray, optional
        Keys within which the sandwich centres its scores.
    """
    rows = usable_rows(X, y, weights, offset, intercept)
    estimable = independent_columns(rows.X)
    rows = rows._replace(X=rows.X[:, estimable])
    n, rank = rows.X.shape
    estimate, converged = _estimate(family, rows, firth)
    deviance = _deviance(family, rows, estimate)

    curvature = solvers.curvature(family, rows, estimate)
    covariance = solvers.inverse_gram(rows.X, curvature)
    if cov != "classical" or cluster is not None:
        residuals = rows.y - FAMILIES[family].mean(rows.X @ estimate + rows.offset)
        scores = (rows.weights * residuals)[:, None] * rows.X
        leverage = np.sum(np.linalg.qr(np.sqrt(curvature)[:, None] * rows.X).Q ** 2, axis=1)
        keys = kept_keys(cluster, rows.kept), kept_keys(strata, rows.kept)
        covariance = sandwich(covariance, scores, cov, leverage, *keys)
    elif family == "ols":
        covariance *= deviance / (n - rank) if n > rank else np.nan

    coef, stderr = np.full((2, len(estimable)), np.nan)
    coef[estimable], stderr[estimable] = estimate, np.sqrt(np.diag(covariance))
    null = rows._replace(X=np.ones((n, int(intercept))))
    return Model(
        coef,
        stderr,
        covariance,
        converged,
        nobs=n,
        df_resid=n - rank,
        n_parameters=rank + (family == "ols"),
        loglik=_loglik(family, rows, estimate),
        deviance=deviance,
        null_deviance=_deviance(family, null, solvers.maximum_likelihood(family, null)[0]),
    )


def ols(X: Array, y: Array, **options: Any) -> Model:
    """Fit least squares, with the options of `fit`."""
    return fit(X, y, "ols", **options)


def logit(X: Array, y: Array, **options: Any) -> Model:
    """Fit a logistic regression of `y` in [0, 1], with the options of `fit`."""
    return fit(X, y, "logit", **options)


def poisson(X: Array, y: Array, **options: Any) -> Model:
    """Fit a log-linear model of counts, with the options of `fit`."""
    return fit(X, y, "poisson", **options)


def lr_pvalues(
    X: Array,
    y: Array,
    family: str = "logit",
    *,
    intercept: bool = True,
    weights: Array | None = None,
    offset: Array | None = None,
    firth: bool = False,
) -> Array:
    """Return each term's likelihood-ratio p-value, for a "logit" or "poisson" design of full rank.

    With `firth`, the restricted fit holds the term at zero but keeps the whole design's penalty.
    """
    rows = usable_rows(X, y, weights, offset, intercept)

    def least_loss(free: Array) -> float:
        if firth:
            return solvers.firth_loss(rows, solvers.firth_estimate(rows, free)[0])
        reduced = rows._replace(X=rows.X[:, free])
        return solvers.total_loss(family, reduced, solvers.maximum_likelihood(family, reduced)[0])

    terms = np.arange(rows.X.shape[1])
    full = least_loss(terms >= 0)
    # A chi-squared variable with one degree of freedom exceeds 2d with probability erfc(sqrt(d)).
    return np.array([math.erfc(math.sqrt(max(least_loss(terms != j) - full, 0))) for j in terms])


def _estimate(family: str, rows: Rows, firth: bool) -> tuple[Array, bool]:
    if firth:
        return solvers.firth_estimate(rows, np.ones(rows.X.shape[1], dtype=bool))
    return solvers.maximum_likelihood(family, rows)


def _deviance(family: str, rows: Rows, coef: Array) -> float:
    return 2 * (solvers.total_loss(family, rows, coef) - rows.weights @ FAMILIES[family].least_loss(rows.y))


def _loglik(family: str, rows: Rows, coef: Array) -> float:
    """Return the log-likelihood with its constants, and for least squares at the best variance."""
    loss, w, y, n = solvers.total_loss(family, rows, coef), rows.weights, rows.y, len(rows.y)
    if family == "logit":
        return np.sum(log_gamma(w + 1) - log_gamma(w * y + 1) - log_gamma(w * (1 - y) + 1)) - loss
    if family == "poisson":
        return -w @ log_gamma(y + 1) - loss
    if loss == 0:
        return np.inf
    return (np.log(w).sum() - n * (np.log(2 * np.pi * 2 * loss / n) + 1)) / 2
