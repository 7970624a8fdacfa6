"""The fitting functions."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack

from ..core.families import FAMILIES, LOGIT, OLS, SINGLE_PREDICTOR, Family
from ..core.options import Keywords, check_choice, parse
from ..inputs.absorbed import split_formula
from ..inputs.columns import is_dask
from ..results.fit import Fit
from .in_memory import fit_in_memory
from .small import fit_small
lazy from .dask import fit_collection


def _fit(family: Family, X: Any, y: Any, keywords: Mapping[str, Any]) -> Fit:
    """Fit the models that the data's shape describes, and report on those without an estimate."""
    if small := fit_small(family, X, y, keywords):
        return small
    X, keywords = split_formula(X, keywords)
    options = parse(family, keywords)
    if is_dask(X) or is_dask(y) or is_dask(options.data):
        return fit_collection(family, X, y, options)
    return fit_in_memory(family, X, y, options)


def _with_labels(options: Mapping[str, Any], firth: Any, positive: Any) -> dict[str, Any]:
    """A call's keywords, with those for two classes if it gave them."""
    keywords = dict(options)
    if firth is not False:
        keywords["firth"] = firth
    if positive is not None:
        keywords["positive"] = positive
    return keywords


def ols(X: Any, y: Any = None, **options: Unpack[Keywords]) -> Fit:
    """Fit linear regressions by least squares.

    The shapes say how many models there are. ``X (n, p)`` and ``y (n,)`` give one, ``X (B, n, p)`` gives a stack
    of B, ``y (n, k)`` gives k responses on one design, and `by` gives one for each key.

    Parameters
    ----------
    X : array, table, sparse matrix, Dask collection, formula or list of column names
        The predictors, without a column of ones. A formula or names need `data`.
    y : array, series or column name
        The response. A formula names its own.
    data : pandas, Polars, PyArrow or Dask table, optional
        The table whose columns `X`, `y`, `by`, `weights` and the like may name.
    by : keys or column names, optional
        Fit one model for each key, in sorted order with nulls last. The rows may be in any order.
    absorb : keys or column names, optional
        Factors whose every level has an effect, which takes the place of the intercept. A list holds several, and
        a tuple crosses columns. A formula names them after a bar: ``y ~ x | firm + region:year``.
    intercept : bool, default True
        Whether to add an intercept. It is never penalised.
    weights : array or column name, optional
        What each row's log-likelihood is multiplied by. A weight of 0 removes its row.
    frequencies : array or column name, optional
        Whole numbers. The results are those of a table that has each row so many times.
    offset : array or column name, optional
        Added to the linear predictor.
    missing : {"drop", "raise", "mean"}, default "drop"
        Drop a model's rows that have a missing value, raise an error, or fill predictors with their means.
    cov : {"classical", "HC0", "HC1", "HC2", "HC3", "HAC", "quasi"}, default "classical"
        The kind of standard errors. "HAC" allows for autocorrelation, and "quasi" for overdispersed counts or shares.
    cluster : keys, column name or a list of up to three, optional
        Gives cluster-robust standard errors, in one way for each entry. A tuple inside the list crosses columns.
    lags : int, optional
        How many periods apart "HAC" allows for correlation. The default is ``floor(4 * (periods / 100) ** (2 / 9))``.
    time : keys or column name, optional
        Each row's period for "HAC". By default each row is one, in order.
    alpha, l1_ratio : float, default 0
        Minimise the mean loss plus ``alpha * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) * sum(b**2) / 2)``.
    standardize : bool, default False
        Penalise the coefficients of standardised columns. They are still reported for the given ones.
    penalty_weights : mapping or array, optional
        Multiplies the penalty of each named variable or term, or of each column. A weight of 0 leaves it free.
    bounds : pair, mapping or list of pairs, optional
        The (lower, upper) limits of all slopes, of named ones, or of each. None is no limit. There are then no
        standard errors.
    solver : {"auto", "gd"}, default "auto"
        "gd" is gradient descent, which keeps ``loss_history``. Only `ols` and `logit` take it.
    learning_rate : float, optional
        The step of gradient descent. The default comes from the data.
    test : {"wald", "lr"}, default "wald"
        Where p-values come from: standard errors, or likelihood ratios.
    max_iter : int, optional
        The most iterations.
    tol : float, default 1e-8
        Coefficients and standard errors end within ``tol * max(abs(coef), stderr)`` of the optimum's.
    threads : int, optional
        The default is every usable core. The number does not change the results.
    progress : bool, optional
        By default a bar appears on a terminal or in a notebook once a call passes two seconds.

    Returns
    -------
    Fit
        One model, or a batch with a leading axis of models.

    Raises
    ------
    ValueError
        For wrong shapes or options, and for a single model that has too few rows or a bad value.

    Warns
    -----
    FitWarning
        If a model's `status` is not OK.

    Examples
    --------
    >>> import fastreg as fr
    >>> fr.ols([0, 1, 2, 3], [1, 3, 5, 7]).coef
    array([1., 2.])
    """
    return _fit(OLS, X, y, options)


def logit(
    X: Any,
    y: Any = None,
    *,
    firth: bool | Literal["fallback"] = False,
    positive: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """Fit logistic regressions by iteratively reweighted least squares.

    Parameters
    ----------
    X : array, table, sparse matrix, Dask collection, formula or list of column names
        The predictors, as for `ols`.
    y : array, series or column name
        Two labels of any type, or proportions with `weights` as the numbers of trials.
    firth : bool or "fallback", default False
        Use Firth's penalty, which keeps estimates finite. "fallback" uses it only for separated models.
    positive : label, optional
        The class whose probability is modelled. The default is the last in sorted order.
    **options
        Those of `ols`, and ``class_weight``: "balanced", or a mapping from label to weight.

    Returns
    -------
    Fit
        One model, or a batch with a leading axis of models.
    """
    return _fit(LOGIT, X, y, _with_labels(options, firth, positive))


def poisson(X: Any, y: Any = None, **options: Unpack[Keywords]) -> Fit:
    """Fit Poisson regressions with a log link.

    Parameters
    ----------
    X : array, table, sparse matrix, Dask collection, formula or list of column names
        The predictors, as for `ols`.
    y : array, series or column name
        Counts, or other values that are not negative.
    **options
        Those of `ols`, except ``solver``. For rates, pass the log of the exposure as ``offset``.

    Returns
    -------
    Fit
        One model, or a batch with a leading axis of models.
    """
    return _fit(FAMILIES["poisson"], X, y, options)


def glm(
    X: Any,
    y: Any = None,
    *,
    family: str,
    firth: bool | Literal["fallback"] = False,
    positive: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """Fit generalised linear models of any family that has one linear predictor.

    Errors come from the expected information, and ``dispersion`` from Pearson's statistic, as in R.

    Parameters
    ----------
    X : array, table, sparse matrix, Dask collection, formula or list of column names
        The predictors, as for `ols`.
    y : array, series or column name
        The response. For "probit" and "cloglog" it is as for `logit`; "gamma" takes positive amounts, and
        "tweedie" and "negative_binomial" also zeros.
    family : {"ols", "logit", "poisson", "probit", "cloglog", "gamma", "tweedie", "negative_binomial"}
        The first three give the fits of their own functions. The last three have a log link.
    firth, positive
        As for `logit`. Only that family takes `firth`.
    **options
        Those of `ols`, and ``class_weight`` for two classes. "tweedie" needs ``power``, between 1 and 2: its variance
        is proportional to ``mean**power``. That of "negative_binomial" is ``mean + mean**2 / theta``. By default
        ``theta`` is each model's maximum-likelihood estimate, which is infinite without overdispersion.

    Returns
    -------
    Fit
        One model, or a batch with a leading axis of models.

    Examples
    --------
    >>> import fastreg as fr
    >>> fr.glm([0, 0, 1, 1], [1, 3, 4, 8], family="gamma").predict([0, 1]).round(6)
    array([2., 6.])
    """
    check_choice("family", family, SINGLE_PREDICTOR)
    return _fit(FAMILIES[family], X, y, _with_labels(options, firth, positive))


def multinomial(
    X: Any,
    y: Any = None,
    *,
    method: Literal["softmax", "ovr"] = "softmax",
    classes: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """Fit logistic regressions of several classes.

    Parameters
    ----------
    X : array, table, sparse matrix, Dask collection, formula or list of column names
        The predictors, as for `ols`.
    y : array, series or column name
        Labels of any type.
    method : {"softmax", "ovr"}, default "softmax"
        One joint model, whose baseline is the first class present, or one model of each class against the rest.
    classes : sequence, optional
        The classes in the order wanted. The default is sorted order.
    **options
        Those of `logit`, except ``offset``, ``absorb`` and ``solver``.

    Returns
    -------
    Fit
        Its ``coef`` has a row for each class.
    """
    return _fit(FAMILIES["multinomial"], X, y, {**options, "classes": classes, "method": method})


def ordinal(X: Any, y: Any = None, *, classes: Any = None, **options: Unpack[Keywords]) -> Fit:
    """Fit proportional-odds regressions: ``logit P(y <= class j) = threshold j - x'b``.

    Parameters
    ----------
    X : array, table, sparse matrix, formula or list of column names
        The predictors, as for `ols`.
    y : array, series or column name
        Numbers, an ordered categorical, or labels whose order `classes` gives.
    classes : sequence, optional
        The classes from low to high.
    **options
        Those of `logit`, except penalties, ``bounds``, ``intercept``, ``absorb`` and ``solver``.

    Returns
    -------
    Fit
        Its ``coef`` holds the slopes, and ``thresholds`` the rest.
    """
    return _fit(FAMILIES["ordinal"], X, y, {**options, "classes": classes})
