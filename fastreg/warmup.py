"""Compiling every kernel ahead of its first use, by making the calls that need it."""

import warnings
from datetime import timedelta
from typing import Any

import numba
import numpy as np

from . import kernels
from .api.bootstrap import bootstrap
from .api.models import logit, multinomial, ols, ordinal, poisson
from .api.path import path
from .api.rolling import rolling
from .core.status import FitWarning
from .engine.runtime.views import Floats

# A model of the first shape is fitted in one kernel. One of the second has a kernel for each step and pass.
_SMALL, _TALL, _WIDE = (200, 3), (40_000, 20), (30, 300)


def _data(rows: int, columns: int) -> tuple[Floats, Floats, Floats]:
    """A design, the same with a separating and an aliased column, and a response of three classes."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = np.digitize(X[:, 0] + rng.logistic(size=rows), [0, 1]).astype(float)
    return X, np.column_stack([X, (y == 0) & (X[:, 1] > 1), X[:, 0]]), y


def _fit_every_family(X: Floats, awkward: Floats, y: Floats) -> None:
    models: list[tuple[Any, Any]] = [(ols, y), (logit, y > 0), (poisson, y), (multinomial, y), (ordinal, y)]
    for fit, response in models:
        fit(X, response)
        fit(awkward, response, missing="mean", cluster=np.arange(len(y)) % 50)
        if fit in (ols, logit, poisson):
            fit(X, response, cov="HC3")
        if fit in (logit, multinomial, ordinal):
            fit(X, response, class_weight="balanced")
        if fit is not ols:
            fit(X, response, test="lr")
        if fit is not ordinal:
            fit(X, response, alpha=0.01, l1_ratio=0.5)
            path(X, response, family=fit.__name__, alphas=2, cv=2, standardize=True, missing="mean")
        if fit in (ols, logit):
            fit(X, response, solver="gd")
    logit(awkward, y > 0, firth=True)
    kernels.log_loss(X, y > 0, X[0])


def _use_the_other_features(X: Floats, awkward: Floats, y: Floats) -> None:
    ols(X, np.tile(y[:, None], 8))
    rolling(awkward, y, window=timedelta(days=20), on=np.arange(len(y)).astype("M8[D]"))
    bootstrap(X, y, draws=2, seed=0)
    for keys in (np.arange(len(y)) % 2, np.arange(len(y)) % 2 * 0.5):
        fits = ols(X, y > 0, by=keys)
        fits.evaluate(X, y > 0, by=keys)
        fits.diagnose(X, y > 0, by=keys)


def _fit_wide_models(X: Floats, y: Floats) -> None:
    from scipy.sparse import csr_array

    ols(X.T, X[0])  # Too many columns to be solved one in each vector lane.
    ols(X.T[:, np.arange(100) % len(X)], X[:8].T, alpha=1e-9)  # Responses that need the rows again.
    for design in (X, X[np.arange(len(X)) // 2], csr_array(X)):
        ols(design, y, alpha=0.1)
    for family, response in (("ols", y), ("logit", y > 0), ("poisson", y), ("multinomial", y)):
        path(X, response, family=family, alphas=2, cv=2, l1_ratio=0.5, standardize=True)  # type: ignore[arg-type]


@numba.njit
def _call_from_compiled_code(X: Floats, y: Floats) -> None:
    kernels.log_loss(X, y, kernels.irls(X, kernels.sigmoid(y)).coef + kernels.cholesky_ols(X, y).coef)


def warmup() -> None:
    """Compile every kernel and store it in Numba's cache, so that no later call or process waits.

    Without this, each kernel is compiled when a call first needs it. It takes a few minutes, and is meant for
    building an image.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        for shape in (_SMALL, _TALL):
            _fit_every_family(*_data(*shape))
            _use_the_other_features(*_data(*shape))
        X, _, y = _data(*_WIDE)
        _fit_wide_models(X, y)
        X, _, y = _data(*_SMALL)
        _call_from_compiled_code(X, y / 2)
