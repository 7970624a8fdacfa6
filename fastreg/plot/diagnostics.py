"""Figures of residuals and influence."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from ..inputs.columns import Array
from ..results.fields import estimates_of
from ..results.findings import Diagnosis
from ..results.fit import Fit
from ..results.new_rows import read_rows
from ..results.observed import read_frequencies
from .canvas import GUIDE, bin_means, check_single, dots, labelled, legend


def _diagnose(caller: str, model: Fit, X: Any, y: Any, **given: Any) -> tuple[Diagnosis, Array]:
    """The diagnosis of some rows, and the number of copies of each."""
    check_single(model, caller)
    e = estimates_of(model)
    if e.several:
        raise TypeError(f"plot.{caller} needs one fitted value a row, unlike {model.family}: try plot.calibration")
    found, copies = model.diagnose(X, y, **given), None
    if e.spec.repeated:
        copies = read_frequencies(read_rows(e, X, given["offset"], None, given["frequencies"]), given["frequencies"])
    return found, np.ones(len(found.fitted)) if copies is None else copies[0]


def _mean(values: Array, copies: Array) -> float:
    """The mean over every copy of the rows that have a value."""
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=copies[known]))


def residuals(
    model: Fit,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    frequencies: Any = None,
    offset: Any = None,
    cluster: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw Pearson residuals against fitted values. For unweighted `ols` they are the plain residuals.

    A line joins their means in bins. A bend in it suggests a missing term, and a funnel unequal variance.

    Parameters
    ----------
    model : Fit
        One model of any family with one linear predictor.
    X, y, weights, frequencies, offset, cluster
        The rows that were fitted, as for `Fit.diagnose`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    found, copies = _diagnose(
        "residuals", model, X, y, weights=weights, frequencies=frequencies, offset=offset, cluster=cluster
    )
    known = np.isfinite(found.fitted) & np.isfinite(found.resid_pearson)
    fitted, errors = found.fitted[known], found.resid_pearson[known]
    spec = estimates_of(model).spec
    kind = "Pearson residual" if not spec.family.linear else "Weighted residual" if spec.weighted else "Residual"
    ax = labelled(ax, "Residuals against fitted values", "Fitted value", kind)
    ax.axhline(0, **GUIDE)
    dots(ax, fitted, errors, color="C0")
    bins = int(np.clip(np.sqrt(copies[known].sum()) / 2, 3, 30))
    ax.plot(*bin_means(fitted, copies[known], bins, errors)[1:], color="C1", label="mean in bins")
    legend(ax, "upper right")
    return ax


def qq(
    model: Fit,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    frequencies: Any = None,
    offset: Any = None,
    cluster: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw sorted standardized residuals against normal quantiles. Normal residuals follow the diagonal.

    Those of a 0/1 response or of small counts are not normal, even under a right model.

    Parameters
    ----------
    model, X, y, weights, frequencies, offset, cluster, ax
        As for `residuals`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    found, copies = _diagnose(
        "qq", model, X, y, weights=weights, frequencies=frequencies, offset=offset, cluster=cluster
    )
    values = found.resid_standardized
    if estimates_of(model).spec.regularised:  # Without leverage, only their overall spread can be removed.
        values = found.resid_pearson / np.sqrt(_mean(found.resid_pearson**2, copies))
    known = np.flatnonzero(np.isfinite(values))
    order = known[np.argsort(values[known])]
    values, copies = values[order], copies[order]
    ax = labelled(ax, "Normal Q-Q", "Normal quantile", "Standardized residual")
    dots(ax, special.ndtri((np.cumsum(copies) - copies / 2) / copies.sum()), values, color="C0", alpha=0.7)
    ax.axline((0, 0), slope=1, **GUIDE)
    return ax


def _name_points(ax: Axes, points: Array, chosen: Array, rows: Array) -> None:
    """Label the `chosen` points (any, 2) with their rows. Those that nearly coincide share a label."""
    near = np.ptp(points, axis=0) * [0.15, 0.04]
    while len(chosen):
        point = points[chosen[0]]
        shared = (abs(points[chosen] - point) <= near).all(axis=1)
        text = f"row{'s' * bool(shared.sum() > 1)} {', '.join(map(str, rows[chosen[shared]]))}"
        side = -1 if point[0] > np.mean(ax.get_xlim()) else 1
        align = "right" if side < 0 else "left"
        ax.annotate(text, point, (11 * side, 0), textcoords="offset points", ha=align, va="center", size="small")
        chosen = chosen[~shared]


def influence(
    model: Fit,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    frequencies: Any = None,
    offset: Any = None,
    cluster: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw studentized residuals against leverage, with Cook's distance as the area of each point.

    The three most influential rows are labelled with their positions in `X`.

    Parameters
    ----------
    model, X, y, weights, frequencies, offset, cluster, ax
        As for `residuals`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    found, copies = _diagnose(
        "influence", model, X, y, weights=weights, frequencies=frequencies, offset=offset, cluster=cluster
    )
    if estimates_of(model).spec.regularised:
        raise ValueError("a penalised fit has no leverage or Cook's distance")
    rows = np.flatnonzero(np.isfinite(found.cooks_distance) & np.isfinite(found.resid_studentized))
    leverage, errors, cook = found.leverage[rows], found.resid_studentized[rows], found.cooks_distance[rows]
    ax = labelled(ax, "Influence (area: Cook's distance)", "Leverage", "Studentized residual")
    ax.axhline(0, **GUIDE)
    if len(rows):
        style: Any = GUIDE | {"linestyle": ":", "label": "twice the mean leverage"}
        ax.axvline(2 * _mean(found.leverage, copies), **style)
    areas = 6 + 300 * cook / (cook.max(initial=0) or 1)
    ax.scatter(leverage, errors, areas, "C0", alpha=0.5, linewidths=0, rasterized=len(rows) > 5000)
    if len(rows):
        _name_points(ax, np.column_stack([leverage, errors]), np.argsort(-cook)[:3], rows)
    ax.margins(0.08)
    legend(ax, "lower right")
    return ax
