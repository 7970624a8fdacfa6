"""Figures of how well a fit tells classes apart, and how far its probabilities can be believed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..core.options import check_count
from ..results.fit import Fit
from ..results.observed import read_response
from .canvas import GUIDE, MOST_IN_LEGEND, bin_means, check_fit, check_single, entry, key_title, labelled, legend

_MOST_CURVES = 200


def roc(
    model: Fit,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    by: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of positives found against the share of false alarms, as the threshold falls.

    Parameters
    ----------
    model : Fit
        A model of classes, or an `ols` fit of a 0/1 response. Each of several classes gets a curve against
        the rest. So does each model of a two-class batch, of up to 200.
    X, y, weights, offset, by
        The rows to score, as for `Fit.evaluate`. The forecasts of a rolling fit are scored together.
    label : str, optional
        What to call a single curve in the legend, which also gives the area under it.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_fit(model, "roc")
    pooled, several = model._spec.layout == "rolling", model._estimates.several
    if several:
        check_single(model, "roc")
    single = model._single or pooled
    if not single and len(model) > _MOST_CURVES:
        raise ValueError(f"{len(model):,} curves are too many to read: choose up to {_MOST_CURVES} of the models")
    scores = model.evaluate(X, y, weights=weights, offset=offset, by=by, pooled=pooled)
    if not hasattr(scores, "roc"):
        raise ValueError("an ROC curve needs a response of classes")
    if single and not several:
        curves = [(label, scores.roc, scores.auc)]
    else:
        curves = list(zip(model.classes if several else model.keys, scores.roc, scores.auc, strict=True))
    if not (curves := [curve for curve in curves if not np.isnan(curve[2])]):
        raise ValueError("an ROC curve needs predictions of both positive and negative rows")
    ax = labelled(ax, "ROC curve", "False positive rate", "True positive rate")
    ax.plot([0, 1], [0, 1], **GUIDE)
    for name, curve, auc in curves:
        text = entry(f"AUC {auc:.3f}" if name is None else f"{name}: AUC {auc:.3f}")
        style: Any = {"label": text} if len(curves) <= MOST_IN_LEGEND else {"color": "C0", "alpha": 0.25}
        ax.plot(curve.fpr, curve.tpr, **style)
    legend(ax, "lower right", key_title(model))
    return ax


def calibration(
    model: Fit,
    X: Any,
    y: Any = None,
    *,
    bins: int = 10,
    weights: Any = None,
    offset: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often a class occurs against its predicted probability. A sound model follows the diagonal.

    Parameters
    ----------
    model : Fit
        One model of classes, or an `ols` fit of a 0/1 response. With several classes, each gets a line.
    X, y, weights, offset
        The rows to score, as for `Fit.evaluate`.
    bins : int, default 10
        The number of bins, which hold about equal weights of rows.
    label : str, optional
        The line's entry in a legend.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_single(model, "calibration")
    check_count("bins", bins)
    rows = model._rows(X, offset, None)
    response, given = read_response(rows, y)[0], rows.weights(weights)
    predicted = model.predict(X, offset=offset).reshape(len(response), -1)
    weights = (rows.ones if given is None else given)[0]
    used = ~np.isnan(response) & ~np.isnan(predicted[:, 0]) & (weights > 0)
    response, several = response[used], predicted.shape[1] > 1
    if not used.any():
        raise ValueError("no row has both a response and a prediction")
    if not (model._spec.family.has_classes or (model._spec.family.linear and np.isin(response, (0, 1)).all())):
        raise ValueError("calibration needs a response of classes: for numbers, use plot.residuals")
    ax = labelled(ax, "Calibration", "Predicted probability", "Observed share")
    ax.plot([0, 1], [0, 1], **GUIDE)
    for k, name in enumerate(model.classes if several else [label]):
        means = bin_means(predicted[used, k], response == k if several else response, weights[used], bins)
        ax.plot(*means, "o-", label=None if name is None else entry(name))
    legend(ax, "upper left")
    return ax
