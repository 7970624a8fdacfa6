"""How well a fit predicts given rows."""

import functools
from typing import Any

import numpy as np
lazy from scipy.special import entr

from ..engine.families.binomial import log_loss
from ..engine.families.descriptor import LOGIT, Family
from ..engine.runtime.views import Floats
from .estimates import Estimates
from .new_rows import NewRows
from .observed import Observed, read_frequencies, read_response
from .page import Grid, Page, Printed, compose, number
from .predict import check_threshold, log_probabilities, predict_cells
from .scores import Sweep, error_sums, gini, sweep
from .summary import spread_grid, title
from .tables import build_table


class Evaluation(Printed):
    """The result of `Fit.evaluate`. In a batch each metric has a leading axis of models.

    Attributes
    ----------
    nobs, n_dropped
        The rows scored, and those that lack a response, a weight or a prediction.
    sse, mse, rmse, mae, r2
        Errors of the predicted means. `r2` is about the mean of these rows.
    mean_deviance
        The deviance over the total weight.
    log_loss, brier, accuracy, confusion
        For classes, and for `ols` when y is 0 or 1. `confusion` has the true class by row.
    precision, recall, specificity, f1, auc, gini
        Of the modelled class; with several classes, of each against the rest, as a last axis. For counts and
        amounts, `gini` is that of the predictions' ranking over that of a perfect one.
    """

    nobs: Any
    n_dropped: Any
    sse: Any
    mse: Any
    rmse: Any
    mae: Any
    r2: Any
    mean_deviance: Any
    log_loss: Any
    brier: Any
    accuracy: Any
    confusion: Any
    precision: Any
    recall: Any
    specificity: Any
    f1: Any
    auc: Any
    gini: Any

    def __init__(self, e: Estimates, metrics: dict[str, Any], single: bool) -> None:
        self._curves: list[Sweep] | None = metrics.pop("roc", None)
        self._e, self._metrics, self._single = e, metrics, single
        self.__dict__.update({name: first(values) if single else values for name, values in metrics.items()})

    @functools.cached_property
    def roc(self) -> Any:
        """The arrays ``(fpr, tpr, thresholds)``, in lists by model and then by class if there are several."""
        if self._curves is None:
            raise AttributeError("an ROC curve needs a response of classes")
        by_class = [own.curves() for own in self._curves]
        curves = [list(own) for own in zip(*by_class, strict=True)] if self._e.several else by_class[0]
        return curves[0] if self._single else curves

    @property
    def _scalars(self) -> dict[str, Any]:
        return {name: values for name, values in self._metrics.items() if values.ndim == 1}

    def table(self) -> Any:
        """A table with a row for each model: its key, and the metrics that are one number."""
        return build_table(self._e, None if self._single else np.arange(self._e.count), self._scalars)

    def _page(self) -> Page:
        if not self._single:
            hint = ["Each window has one row. pooled=True scores them together."] * (self._e.spec.layout == "rolling")
            return compose(
                f"{title(self._e)}: {self._e.count:,} models evaluated", spread_grid(self._e, self._scalars), hint
            )
        scalars = [[name, number(values[0])] for name, values in self._scalars.items()][2:]
        grids = [Grid([["metric", "value"], *scalars])]
        if "confusion" in self._metrics:
            labels = ["0", "1"] if self._e.linear else list(map(str, self._e.classes))
            counts = [[label, *(f"{n:,.10g}" for n in row)] for label, row in zip(labels, self.confusion, strict=True)]
            grids.append(Grid([["true \\ predicted", *labels], *counts]))
            if names := [name for name, values in self._metrics.items() if values.ndim == 2]:
                rows = zip(labels, *(map(number, getattr(self, name)) for name in names), strict=True)
                grids.append(Grid([["class", *names], *rows]))
        dropped = f" ({self.n_dropped:,} dropped)" if self.n_dropped else ""
        return compose(f"{title(self._e)}: evaluated on {self.nobs:,} rows{dropped}", *grids)


def first(values: Any) -> Any:
    """The first model's value, as a Python number if it is one."""
    return values[0] if values.ndim > 1 else values.item(0)


def _rates(confusion: Floats, auc: Floats, which: int | slice) -> dict[str, Any]:
    """What follows from confusion matrices, for the class or classes `which`."""
    hits, total = np.diagonal(confusion, axis1=1, axis2=2), confusion.sum(axis=(1, 2))[:, None]
    true, called = confusion.sum(axis=2), confusion.sum(axis=1)
    rates = {
        "precision": hits / called,
        "recall": hits / true,
        "specificity": 1 - (called - hits) / (total - true),
        "f1": 2 * hits / (true + called),
    }
    return {
        "accuracy": hits.sum(axis=1) / total[:, 0],
        **{name: values[:, which] for name, values in rates.items()},
        "auc": auc,
        "gini": 2 * auc - 1,
        "confusion": confusion,
    }


def _mean(observed: Observed, values: Floats, weights: Floats | None) -> Floats:
    if weights is None:
        return observed.total(values) / observed.nobs
    return observed.total(values * weights) / observed.total(weights)


def _of_shares(
    observed: Observed, family: Family, eta: Floats, fitted: Floats, y: Floats, w: Floats | None, threshold: float
) -> tuple[Sweep, Floats]:
    """The ranking and the log loss of predicted probabilities."""
    roc = sweep(observed, eta, y, w, np.fmin.reduce(eta[fitted >= threshold], initial=np.nan), family.link.mean)
    if family.linear:
        p = np.clip(fitted, np.finfo(float).eps, 1 - np.finfo(float).eps)  # A line leaves [0, 1].
        losses = log_loss(np.log(p / (1 - p)), y)
    elif family.link is LOGIT:
        losses = log_loss(eta, y)
    else:
        assert family.unit_deviance is not None
        losses = family.unit_deviance(y, eta) / 2 + _entropy(y)
    return roc, _mean(observed, losses, w)


def _entropy(y: Floats) -> Floats:
    """The log loss of shares that are predicted exactly."""
    return np.asarray(entr(y) + entr(1 - y))


def _of_means(
    e: Estimates, rows: NewRows, observed: Observed, fitted: Floats, y: Floats, w: Floats | None, threshold: float
) -> dict[str, Any]:
    family = e.spec.family
    weight, sse, distance, spread, not_binary = error_sums(observed, fitted, y, w)
    sse, mse, shares = np.where(weight > 0, sse, np.nan), sse / weight, not_binary.any()
    r2 = np.where(spread > 0, 1 - sse / spread, np.nan)
    metrics = {"sse": sse, "mse": mse, "rmse": np.sqrt(mse), "mae": distance / weight, "r2": r2, "mean_deviance": mse}
    if e.linear and (shares or not len(y)):
        return metrics
    eta = fitted if e.linear else observed.take(predict_cells(e, rows, link=True))
    if not (e.linear or family.binary):
        if family.shape:
            family = family.given(observed.take(rows.of_model(e.shape) * rows.ones))
        assert family.unit_deviance is not None
        deviance = _mean(observed, family.unit_deviance(y, eta), w)
        return metrics | {"mean_deviance": deviance, "gini": gini(observed, eta, y, w)}
    roc, loss = _of_shares(observed, family, eta, fitted, y, w, threshold)
    if family.binary:
        metrics["mean_deviance"] = 2 * (loss - (_mean(observed, _entropy(y), w) if shares else 0))
    # A share y stands for trials that are each 0 or 1, which adds y (1 - y) to their squared error.
    losses = {"log_loss": loss, "brier": mse + _mean(observed, y * (1 - y), w) if shares else mse}
    return _rates(roc.confusion, roc.auc, 1) | losses | metrics | {"roc": [roc]}


def _log_odds(logs: Floats) -> Floats:
    """Of each class against the rest, from log-probabilities. For the likeliest, 1 - p would round to 0."""
    top = np.arange(len(logs)), logs.argmax(axis=1)
    others, rest = logs.copy(), np.log1p(-np.exp(logs))
    others[top] = -np.inf
    rest[top] = functools.reduce(np.logaddexp, others.T)
    return np.asarray(logs - rest)


def _of_classes(observed: Observed, logs: Floats, y: Floats, w: Floats | None) -> dict[str, Any]:
    p, true, classes = np.exp(logs), y.astype(np.int64), logs.shape[1]
    own = np.arange(len(y)), true
    pairs = (observed.models * classes + true) * classes + p.argmax(axis=1)
    confusion = np.bincount(pairs, w, observed.count * classes**2).reshape(-1, classes, classes)
    sweeps = [
        sweep(observed, score, 1.0 * (true == k), w, 0.0, LOGIT.mean) for k, score in enumerate(_log_odds(logs).T)
    ]
    auc = np.column_stack([own.auc for own in sweeps])
    p[own] -= 1
    metrics = {"log_loss": -_mean(observed, logs[own], w), "brier": _mean(observed, np.sum(p**2, axis=1), w)}
    metrics["mean_deviance"] = 2 * metrics["log_loss"]
    return metrics | _rates(confusion.astype(np.float64), auc, slice(None)) | {"roc": sweeps}


@np.errstate(all="ignore")
def evaluate(
    e: Estimates, rows: NewRows, y: Any, weights: Any, threshold: float, pooled: bool, frequencies: Any
) -> Evaluation:
    """Score each model on its rows."""
    check_threshold(e, threshold)
    y, weights = read_response(rows, y), rows.weights(weights)
    predicted = log_probabilities(e, rows) if e.several else predict_cells(e, rows)
    observed = Observed(rows, e.count, predicted, y, weights, pooled, read_frequencies(rows, frequencies))
    w = observed.frequencies
    if weights is not None:
        w = observed.take(weights) * (1.0 if w is None else w)
    data = observed.take(predicted), observed.take(y), w
    metrics = _of_classes(observed, *data) if e.several else _of_means(e, rows, observed, *data, threshold)
    if "confusion" in metrics and weights is None and (e.several or not (data[1] * (1 - data[1])).any()):
        metrics["confusion"] = metrics["confusion"].astype(np.int64)
    return Evaluation(e, {"nobs": observed.nobs, "n_dropped": observed.n_dropped} | metrics, e.single or pooled)
