"""Figures of coefficients: of one model, across a batch, over time and along a path; and of a descent's loss."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from ..inputs.columns import Array, as_array, wrap
from ..options import check_choice
from ..related.scan import Scan
from ..results.fit import Fit
from .canvas import GUIDE, MOST_IN_LEGEND, dots, entry, labelled, legend, name_ticks

_MOST_ROWS = 40
"""The most labelled rows that one figure can hold."""


def _flat_terms(terms: list[str], classes: Any) -> list[tuple[str, str]]:
    """The term and the label of each coefficient. `classes` are those that have a row of coefficients."""
    if classes is None:
        return [(term, term) for term in terms]
    return [(term, f"{label}: {term}") for label in classes for term in terms]


def _chosen(model: Fit, terms: str | Sequence[str] | None, coef: Array) -> tuple[list[int], list[str]]:
    """The positions and labels of the coefficients to draw."""
    flat = _flat_terms(model.terms, model.classes if model.family == "multinomial" else None)
    variables = dict(model._spec.design.variables)
    if terms is None:
        wanted = set(model.terms[model._spec.design.intercept and model.family != "ordinal" :] or model.terms)
    else:
        names = [terms] if isinstance(terms, str) else terms
        if unknown := [name for name in names if name not in variables and name not in model.terms]:
            raise ValueError(f"the model has no term {unknown[0]!r}; its terms are {model.terms[:20]}")
        wanted = {term for name in names for term in variables.get(name, [name])}
    # A softmax baseline is zero by definition.
    fixed = model.family == "multinomial" and not model._spec.alpha
    kept = [j for j, (term, _) in enumerate(flat) if term in wanted and not (fixed and (coef[:, j] == 0).all())]
    return kept, [flat[j][1] for j in kept]


def _rows(ax: Axes | None, title: str, quantity: str, labels: Sequence[Any]) -> Axes:
    ax = labelled(ax, title, quantity, "", height=1.5 + 0.3 * max(len(labels), 3))
    name_ticks(ax.yaxis, labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax


def _forest(ax: Axes, shown: Array, coef: Array) -> None:
    """Points with intervals from `shown` (rows, 3), and a word in place of each that has no finite estimate."""
    places, finite = np.arange(len(coef)), np.isfinite(coef)
    [line] = ax.plot(shown[finite, 0], places[finite], "o")
    ax.hlines(places[finite], shown[finite, 1], shown[finite, 2], color=line.get_color())
    for place in places[~finite]:
        word = "no estimate" if np.isnan(coef[place]) else f"separated: coefficient {coef[place]:+}"
        ax.text(0.02, place, word, transform=ax.get_yaxis_transform(), va="center", style="italic")


def _strips(ax: Axes, values: Array) -> None:
    """Every model's estimate (models, terms) as a dot, with the median and the middle 90%."""
    rng = np.random.default_rng(0)
    for place, estimates in enumerate(values.T):
        if len(estimates := estimates[np.isfinite(estimates)]):
            dots(ax, estimates, place + rng.uniform(-0.25, 0.25, len(estimates)), color="C0")
            low, median, high = np.quantile(estimates, [0.05, 0.5, 0.95])
            ax.plot([low, median, high], [place] * 3, "o-", color="black", markevery=[1])


def _lines(ax: Axes, along: Array, shown: Array, labels: list[str]) -> None:
    """A line and a band for each term, from `shown` (models, terms, 3)."""
    for j, label in enumerate(labels):
        [line] = ax.plot(along, shown[:, j, 0], label=entry(label) if len(labels) <= MOST_IN_LEGEND else None)
        ax.fill_between(along, *shown[:, j, 1:].T, color=line.get_color(), alpha=0.2, linewidth=0, rasterized=len(along) > 5000)
    if along.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    legend(ax, "upper left")


def _times(model: Fit, on: Any) -> tuple[str, Array] | None:
    """The name and values of the time of each model, if the models follow one another."""
    if on is not None:
        times = as_array(on := wrap(on), "on")
        if times.shape != (len(model),):
            raise ValueError(f"on must hold a time for each of the {len(model):,} models, not {times.shape}")
        return str(getattr(on, "name", None) or ""), times
    if model._spec.layout == "rolling":
        return "Row", model.keys
    return (model._keys.names[0], model.keys) if model.keys.dtype.kind == "M" else None


def coef(
    model: Fit | Scan,
    terms: str | Sequence[str] | None = None,
    *,
    on: Any = None,
    level: float = 0.95,
    exponentiate: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw coefficients with their confidence intervals.

    One model gets a row for each term. A rolling fit, or a batch with dates as keys, gets a line for each term
    over time. Another batch gets the spread of each term across the models, or for one term each model's interval.

    Parameters
    ----------
    model : Fit or Scan
        One model or a batch.
    terms : str or list of str, optional
        Terms, or variables such as a whole categorical. The default is all but the intercept.
    on : array or series, optional
        The time of each model in a batch.
    level : float
        The intervals' coverage.
    exponentiate : bool, default False
        Draw odds or rate ratios, on a log scale.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = model._fits if isinstance(model, Scan) else model
    if exponentiate and model.family == "ols":
        raise ValueError("exponentiate=True gives odds or rate ratios, which ols fits do not have")
    e = model._estimates
    kept, labels = _chosen(model, terms, e.coef)
    with np.errstate(all="ignore"):
        estimates = e.coef[:, kept]
        shown = np.concatenate([estimates[..., None], e.conf_int(level)[:, kept]], axis=-1)
        shown = np.where(np.isfinite(shown), np.exp(shown) if exponentiate else shown, np.nan)
    quantity = "Coefficient" if not exponentiate else "Rate ratio" if model.family == "poisson" else "Odds ratio"
    intervals = f" with {100 * level:g}% intervals" * bool(np.isfinite(shown[..., 1]).any())
    title, upright = f"{quantity}s{intervals}", False

    if not model._single and (times := _times(model, on)):
        ax, order, upright = labelled(ax, title, times[0], quantity), np.argsort(times[1], kind="stable"), True
        _lines(ax, times[1][order], shown[order], labels)
    elif not model._single and len(labels) == 1 and len(model) > _MOST_ROWS:
        order = np.argsort(shown[:, 0, 0])[: np.isfinite(shown[:, 0, 0]).sum()]
        ax, upright = labelled(ax, title, f"The {len(order):,} models with an estimate, in order", quantity), True
        _lines(ax, np.arange(1, len(order) + 1), shown[order], labels)
    elif not model._single and len(labels) == 1:
        ax = _rows(ax, title, f"{quantity} of {labels[0]}", model.keys)
        _forest(ax, shown[:, 0], estimates[:, 0])
    else:
        title = title if model._single else f"{len(model):,} models, with the median and middle 90%"
        largest = np.sort(np.argsort(-np.fmax.reduce(np.abs(estimates), initial=0), kind="stable")[:_MOST_ROWS])
        title += f"\nthe {_MOST_ROWS} largest of {len(labels):,} terms" * (len(labels) > _MOST_ROWS)
        ax = _rows(ax, title, quantity, [labels[j] for j in largest])
        if model._single:
            _forest(ax, shown[0, largest], estimates[0, largest])
        else:
            _strips(ax, shown[:, largest, 0])
    (ax.axhline if upright else ax.axvline)(float(exponentiate), **GUIDE)
    if exponentiate:
        (ax.set_yscale if upright else ax.set_xscale)("log")
        (ax.yaxis if upright else ax.xaxis).set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    return ax


def path(result: Any, *, kind: Literal["coef", "cv"] = "coef", ax: Axes | None = None) -> Axes:
    """Draw each slope, or the cross-validated loss, as the penalty falls.

    Parameters
    ----------
    result : Path
        What `fastreg.path` returned. If it was cross-validated, lines mark `best` and `best_1se`.
    kind : {"coef", "cv"}, default "coef"
        The slopes, of which the first ten to leave zero are named; or the loss with its standard error.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_choice("kind", kind, ("coef", "cv"))
    if kind == "cv" and result.cv_loss is None:
        raise ValueError("the path was not cross-validated: pass cv= to fastreg.path")
    ax = labelled(ax, "Penalty path", "alpha", "Coefficient" if kind == "coef" else "Cross-validated loss")
    if kind == "cv":
        [line] = ax.plot(result.alphas, result.cv_loss)
        ends = result.cv_loss - result.cv_stderr, result.cv_loss + result.cv_stderr
        ax.fill_between(result.alphas, *ends, color=line.get_color(), alpha=0.2, linewidth=0)
    else:
        skipped = int(result[0]._spec.design.intercept)
        flat = _flat_terms(result.terms[skipped:], result[0].classes if result.coef.ndim == 3 else None)
        slopes = result.coef[..., skipped:].reshape(len(result.alphas), -1)
        order = np.lexsort((-np.abs(slopes[-1]), (slopes != 0).argmax(axis=0)))
        order = order[slopes.any(axis=0)[order]]
        for j in order[:MOST_IN_LEGEND]:
            ax.plot(result.alphas, slopes[:, j], label=entry(flat[j][1]))
        ax.plot(result.alphas, slopes[:, order[MOST_IN_LEGEND:]], color="0.75", linewidth=0.7, zorder=1)
        ax.axhline(0, **GUIDE)
    for name, style in (("best", "--"), ("best_1se", ":")) if result.cv_loss is not None else ():
        ax.axvline(getattr(result, f"{name}_alpha"), color="black", linewidth=1, linestyle=style, label=name)
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    legend(ax)
    return ax


def loss(model: Fit, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the loss at each step of gradient descent.

    Parameters
    ----------
    model : Fit
        One model or a batch, fitted with ``solver="gd"``.
    label : str, optional
        A single model's entry in a legend.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if model.loss_history is None:
        raise ValueError("only a fit made with solver='gd' has a loss history")
    history = np.atleast_2d(model.loss_history)
    history = np.where(history < 1e300, history, np.nan)  # Beyond this, Matplotlib's own arithmetic overflows.
    ax = labelled(ax, "Gradient descent", "Step", "Loss")
    if len(history) > MOST_IN_LEGEND:
        ax.plot(history.T, color="C0", alpha=0.25)
    else:
        for name, losses in zip([label] if model._single else model.keys, history, strict=True):
            ax.plot(losses, label=None if name is None else entry(name))
    positive = history[history > 0]
    if len(positive) and not (history < 0).any() and positive.max() > 100 * positive.min():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    legend(ax, "upper right")
    return ax
