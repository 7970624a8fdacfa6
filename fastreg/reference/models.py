"""The models that have one linear predictor."""

import math
from typing import Any

import numpy as np
from numpy import ndarray as Array

from . import solvers
from .families import Family, family_of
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
    time: Array | None = None,
    lags: int | None = None,
    strata: Array | None = None,
    power: float | None = None,
    theta: float | None = None,
) -> Model:
    """Fit one model, dropping rows with a NaN and columns that depend on earlier ones.

    Parameters
    ----------
    X, y : ndarray
        Predictors `(n, p)` and a numeric response `(n,)`.
    family, power, theta
        As in `fastreg.glm`.
    intercept, weights, offset, firth, cov, cluster, time, lags
        As in `fastreg.logit`.
    strata : ndarray, optional
        Keys within which the sandwich centres its scores.
    """
    rows = usable_rows(X, y, weights, offset, intercept)
    estimable = independent_columns(rows.X)
    rows = rows._replace(X=rows.X[:, estimable])
    n, rank = rows.X.shape
    finds_theta = family == "negative_binomial" and theta is None
    theta = solvers.estimate_theta(rows) if finds_theta else theta
    model = family_of(family, power, theta)
    estimate, converged = _estimate(model, rows, firth)
    eta, dispersion = rows.X @ estimate + rows.offset, 1.0
    if model.dispersed or cov == "quasi":
        pearson = rows.weights @ ((rows.y - model.mean(eta)) ** 2 / model.variance(eta))
        dispersion = pearson / (n - rank) if n > rank else np.nan

    curvature = rows.weights * model.information(eta)
    covariance = solvers.inverse_gram(rows.X, curvature)
    if cov not in ("classical", "quasi") or cluster is not None:
        scores = -(rows.weights * model.derivatives(eta, rows.y)[0])[:, None] * rows.X
        leverage = np.sum(np.linalg.qr(np.sqrt(curvature)[:, None] * rows.X).Q ** 2, axis=1)
        cluster, strata, time = (kept_keys(keys, rows.kept) for keys in (cluster, strata, time))
        covariance = sandwich(covariance, scores, cov, leverage, cluster, strata, time, lags)
    else:
        covariance *= dispersion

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
        n_parameters=rank + model.dispersed + finds_theta,
        loglik=model.loglik(solvers.total_loss(model, rows, estimate), rows.y, rows.weights),
        deviance=_deviance(model, rows, estimate),
        null_deviance=_deviance(model, null, solvers.maximum_likelihood(model, null)[0]),
        dispersion=dispersion,
        theta=theta,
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


def glm(X: Array, y: Array, *, family: str, **options: Any) -> Model:
    """Fit any family that has one linear predictor, with the options of `fit`."""
    return fit(X, y, family, **options)


def lr_pvalues(
    X: Array,
    y: Array,
    family: str | Family = "logit",
    *,
    intercept: bool = True,
    weights: Array | None = None,
    offset: Array | None = None,
    firth: bool = False,
) -> Array:
    """Return each term's likelihood-ratio p-value, for a design of full rank and a dispersion of 1.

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


def _estimate(family: Family, rows: Rows, firth: bool) -> tuple[Array, bool]:
    if firth:
        return solvers.firth_estimate(rows, np.ones(rows.X.shape[1], dtype=bool))
    return solvers.maximum_likelihood(family, rows)


def _deviance(family: Family, rows: Rows, coef: Array) -> float:
    return 2 * (solvers.total_loss(family, rows, coef) - rows.weights @ family.least_loss(rows.y))
