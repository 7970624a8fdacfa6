"""Figures of how well a fit tells classes apart, and how far its predictions can be believed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..core.options import check_count
from ..engine.runtime.views import Floats
from ..results.effects import read_with_effects
from ..results.fields import estimates_of
from ..results.fit import Fit
from ..results.observed import Observed, read_frequencies, read_response
from ..results.predict import predict_cells
from .canvas import GUIDE, MOST_IN_LEGEND, bin_means, check_fit, check_single, entry, key_title, labelled, legend

_MOST_CURVES = 200


def roc(
    model: Fit,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    frequencies: Any = None,
    offset: Any = None,
    by: Any = None,
    absorb: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of positives found against the share of false alarms, as the threshold falls.

    Parameters
    ----------
    model : Fit
        A model of classes, or an `ols` fit of a 0/1 response. Each of several classes gets a curve against
        the rest. So does each model of a two-class batch, of up to 200.
    X, y, weights, frequencies, offset, by, absorb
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
    e = estimates_of(model)
    pooled, several = e.spec.layout == "rolling", e.several
    if several:
        check_single(model, "roc")
    single = e.single or pooled
    if not single and len(model) > _MOST_CURVES:
        raise ValueError(f"{len(model):,} curves are too many to read: choose up to {_MOST_CURVES} of the models")
    scores = model.evaluate(
        X, y, weights=weights, frequencies=frequencies, offset=offset, by=by, absorb=absorb, pooled=pooled
    )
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
    frequencies: Any = None,
    offset: Any = None,
    absorb: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean response against the mean prediction in bins, with 95% intervals.

    A sound model follows the diagonal.

    Parameters
    ----------
    model : Fit
        One model of classes, counts or amounts, or an `ols` fit of a 0/1 response. Each of several classes gets a line.
    X, y, weights, frequencies, offset, absorb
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
    e = estimates_of(model)
    rows = read_with_effects(e, X, offset, None, absorb, y, weights, frequencies)
    response, given = read_response(rows, y), rows.weights(weights)
    cells = predict_cells(e, rows)
    observed = Observed(rows, 1, cells, response, given, frequencies=read_frequencies(rows, frequencies))
    if not observed.nobs[0]:
        raise ValueError("no row has both a response and a prediction")
    predicted, response = observed.take(cells).reshape(observed.sizes[0], -1), observed.take(response)
    each = np.ones(len(response)) if given is None else observed.take(given)
    w = each if observed.frequencies is None else each * observed.frequencies
    if e.linear and not np.isin(response, (0, 1)).all():
        raise ValueError("calibration needs a response of classes, counts or amounts: for others, use plot.residuals")
    of_shares = e.linear or e.spec.family.has_classes
    names = ("Predicted probability", "Observed share") if of_shares else ("Predicted mean", "Observed mean")
    ax = labelled(ax, "Calibration", *names)
    (diagonal,) = ax.plot([], [], **GUIDE)
    for k, name in enumerate(model.classes if e.several else [label]):
        if of_shares:
            total, x, mean = bin_means(predicted[:, k], w, bins, response == k if e.several else response)
            ends = _score_interval(mean, 1 / total, 1.0)
        else:
            modelled = e.dispersion * e.spec.family.given(e.shape).variance(observed.take(predict_cells(e, rows, True)))
            seen = each * (response - predicted[:, 0]) ** 2
            total, x, mean, modelled, seen = bin_means(predicted[:, 0], w, bins, response, modelled, seen)
            ends = _score_interval(mean, np.fmax(modelled, seen) / (x * total), 0.0)
        (line,) = ax.plot(x, mean, "o-", label=None if name is None else entry(name))
        ax.vlines(x, *ends, color=line.get_color(), alpha=0.5)
    low, high = min(ax.dataLim.min), max(ax.dataLim.max)
    limits = low - 0.05 * (high - low or 1), high + 0.05 * (high - low or 1)
    diagonal.set_data(limits, limits)
    ax.set(xlim=limits, ylim=limits)
    legend(ax, "upper left")
    return ax


def _score_interval(mean: Floats, scale: Floats, ceiling: float) -> tuple[Floats, Floats]:
    """The m within 1.96 errors of `mean`, if its variance is scale m (1 - ceiling m). For shares, it is Wilson's."""
    c = 1.96**2 * scale
    half = np.sqrt(c * np.maximum(mean * (1 - ceiling * mean), 0) + c * c / 4)
    return (mean + c / 2 - half) / (1 + ceiling * c), (mean + c / 2 + half) / (1 + ceiling * c)
