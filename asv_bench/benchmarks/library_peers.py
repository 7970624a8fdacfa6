"""Peers from other Python libraries, each at its fastest setting that gives the right answer."""

from importlib import import_module
from typing import Any

import numpy as np

from . import numpy_peers
from .checks import path_objective
from .data import Data, columns, table
from .jobs import Contender, Job


def estimator_coef(model: Any) -> np.ndarray:
    """The intercept first; with several classes, differences from the first class."""
    coef = np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_)])
    return coef - coef[0] if len(coef) > 1 else coef[0]


def estimator(module: str, name: str, **settings: Any) -> Contender:
    """Any estimator with scikit-learn's interface."""

    def prepare(data: Data) -> Job:
        model = getattr(import_module(module), name)
        return Job(lambda: model(**settings).fit(data.X, data.y), estimator_coef)

    return prepare


def sklearn(name: str, **settings: Any) -> Contender:
    return estimator("sklearn.linear_model", name, **settings)


def sklearn_lasso_path(data: Data) -> Job:
    from sklearn.linear_model import lasso_path

    mean = data.y.mean()  # the intercept, since the columns are centred
    return Job(
        lambda: lasso_path(data.X, data.y - mean, precompute=True, tol=1e-6, max_iter=10**5, **data.options),
        lambda path: path_objective(data, "ols", np.insert(path[1].T, 0, mean, axis=1), 1e-3),
    )


def glum_logistic_path(data: Data) -> Job:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial", l1_ratio=1, alpha_search=True, alpha=list(data.options["alphas"]), gradient_tol=1e-5
    )
    return Job(
        lambda: model.fit(data.X, data.y),
        lambda fit: path_objective(data, "logit", np.column_stack([fit.intercept_path_, fit.coef_path_]), 1e-3),
        once=True,
    )


def _intercept_first(coefficients: Any) -> np.ndarray:
    """From a Polars column of lists that end with the intercept, and are null where there is no fit."""
    width = coefficients.list.len().max()
    return np.roll(coefficients.list.to_array(width).to_numpy(), 1, axis=1)


def polars_ds_groups(family: str) -> Contender:
    def prepare(data: Data) -> Job:
        import polars as pl
        import polars_ds as pds

        frame = pl.DataFrame(table(data))
        if family == "ols":
            model = pds.lin_reg(*columns(data), target="y", add_bias=True)
        else:
            model = pds.logistic_reg(*columns(data), target="y").first()
        return Job(
            lambda: frame.group_by("key").agg(coef=model), lambda fits: _intercept_first(fits.sort("key")["coef"])
        )

    return prepare


def polars_ds_rolling(window: int, **options: Any) -> Contender:
    def prepare(data: Data) -> Job:
        import polars as pl
        import polars_ds as pds

        frame = pl.DataFrame(table(data))
        model = pds.rolling_lin_reg(*columns(data), target="y", window_size=window, add_bias=True, **options)
        return Job(lambda: frame.select(model), lambda fits: _intercept_first(fits.to_series().struct.field("coeffs")))

    return prepare


def polars_ds_recursive(data: Data) -> Job:
    import polars as pl
    import polars_ds as pds

    frame = pl.DataFrame(table(data))
    model = pds.recursive_lin_reg(*columns(data), target="y", start_with=20, add_bias=True, l2_reg=1e-6)
    return Job(lambda: frame.select(model), lambda fits: _intercept_first(fits.to_series().struct.field("coeffs")))


def statsmodels_probit(data: Data) -> Job:
    from statsmodels.api import Probit

    A = numpy_peers.design(data.X)
    return Job(lambda: Probit(data.y, A).fit(disp=False).params, once=True)


def statsmodels_margins(data: Data) -> Job:
    from statsmodels.api import Logit

    fit = Logit(data.y, numpy_peers.design(data.X)).fit(disp=False)
    return Job(lambda: fit.get_margeff().margeff_se, once=True)


def statsmodels_errors(cov_type: str, **options: Any) -> Contender:
    def prepare(data: Data) -> Job:
        from statsmodels.api import OLS

        A = numpy_peers.design(data.X)
        groups = {"groups": data.options["cluster"]} if cov_type == "cluster" else options
        return Job(lambda: OLS(data.y, A).fit(cov_type=cov_type, cov_kwds=groups).bse, once=True)

    return prepare


def statsmodels_diagnostics(data: Data) -> Job:
    """VIF and studentised residuals are by closed forms, where statsmodels refits per column or row."""
    from statsmodels.api import OLS
    from statsmodels.stats import diagnostic, stattools

    A = numpy_peers.design(data.X)
    fit = OLS(data.y, A).fit()

    def run() -> np.ndarray:
        influence = fit.get_influence()
        influence.get_resid_studentized_external()
        np.linalg.inv(np.corrcoef(data.X.T))
        diagnostic.het_breuschpagan(fit.resid, A)
        diagnostic.linear_reset(fit)
        stattools.durbin_watson(fit.resid)
        stattools.jarque_bera(fit.resid)
        return influence.cooks_distance[0]

    return Job(run, once=True)


def sklearn_regression_metrics(data: Data) -> Job:
    from sklearn import metrics

    model = sklearn("Ridge", alpha=0)(data).run()
    scores = metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score

    def run() -> list[float]:
        predicted = model.predict(data.X)
        return [score(data.y, predicted) for score in scores]

    return Job(run)


def sklearn_class_metrics(data: Data) -> Job:
    """Precision, recall and the like follow from the confusion matrix at no cost."""
    from sklearn import metrics

    model = sklearn("LogisticRegression", alpha=0, solver="newton-cholesky", tol=1e-8)(data).run()

    def run() -> list[float]:
        y, p = data.y, model.predict_proba(data.X)[:, 1]
        accuracy = np.trace(metrics.confusion_matrix(y, p >= 0.5)) / len(y)
        auc = metrics.auc(*metrics.roc_curve(y, p)[:2])
        return [metrics.log_loss(y, p), metrics.brier_score_loss(y, p), accuracy, auc]

    return Job(run)


def dask_glm(data: Data) -> Job:
    """L-BFGS, which is several times faster than its Newton solver."""
    from dask_glm.algorithms import lbfgs
    from dask_glm.utils import add_intercept

    A = add_intercept(data.X).persist()
    return Job(lambda: lbfgs(A, data.y), lambda coef: np.roll(coef, 1), once=True)
