"""Figures of coefficients: of one model, across a batch, and over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from ..api.scan import Scan, fits_of
from ..inputs.columns import Array
from ..results.fields import estimates_of
from ..results.fit import Fit
from ..results.tables import check_exponentiate
from .canvas import GUIDE, MOST_TICKS, PLAIN, check_fit, dodges, dots, entry, key_title, labelled, legend, name_ticks
from .over_time import band, course_of, draw_course

_MOST_SIDE_BY_SIDE = 6


def flat_terms(terms: list[str], classes: Any) -> list[tuple[str, str]]:
    """The term and the label of each coefficient. `classes` are those that have a row of coefficients."""
    if classes is None:
        return [(term, term) for term in terms]
    return [(term, f"{label}: {term}") for label in classes for term in terms]


def _chosen(model: Fit, terms: str | Sequence[str] | None) -> tuple[list[int], list[str]]:
    """The positions and labels of the coefficients to draw."""
    e = estimates_of(model)
    coef, flat = e.coef, flat_terms(model.terms, model.classes if e.spec.family.nominal else None)
    variables = dict(e.spec.design.variables)
    if terms is None:
        wanted = set(model.terms[e.spec.design.intercept and not e.spec.family.ordered :] or model.terms)
    else:
        names = [terms] if isinstance(terms, str) else terms
        if unknown := [name for name in names if name not in variables and name not in model.terms]:
            raise ValueError(f"the model has no term {unknown[0]!r}; its terms are {model.terms[:20]}")
        wanted = {term for name in names for term in variables.get(name, [name])}
    # A softmax baseline is zero by definition.
    fixed = e.spec.family.nominal and not e.spec.regularised
    kept = [j for j, (term, _) in enumerate(flat) if term in wanted and not (fixed and (coef[:, j] == 0).all())]
    return kept, [flat[j][1] for j in kept]


def _rows(ax: Axes | None, title: str, quantity: str, labels: Sequence[Any], each: int = 1) -> Axes:
    """Axes with a labelled row that has room for `each` intervals."""
    ax = labelled(ax, title, quantity, "", height=1.5 + (0.2 + 0.1 * each) * max(len(labels), 3))
    name_ticks(ax.yaxis, labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax


def _forest(ax: Axes, shown: Array, coef: Array, shift: float = 0.0, label: str | None = None) -> None:
    """Points with intervals from `shown` (rows, 3), and a word for each that has no finite estimate."""
    places, finite = np.arange(len(coef)) + shift, np.isfinite(coef)
    [line] = ax.plot(shown[finite, 0], places[finite], "o", label=label)
    ax.hlines(places[finite], shown[finite, 1], shown[finite, 2], color=line.get_color())
    style: Any = {"va": "center", "style": "italic", "size": "small", "color": line.get_color()}
    for place, value in zip(places[~finite], coef[~finite], strict=True):
        word = "no estimate" if np.isnan(value) else f"separated: coefficient {value:+}"
        ax.text(0.02, place, word, transform=ax.get_yaxis_transform(), **style)


def _strips(ax: Axes, values: Array) -> None:
    """Every model's estimate (models, terms) as a dot, with the median and the middle 90%."""
    rng = np.random.default_rng(0)
    for place, estimates in enumerate(values.T):
        if len(estimates := estimates[np.isfinite(estimates)]):
            dots(ax, estimates, place + rng.uniform(-0.25, 0.25, len(estimates)), color="C0")
            low, median, high = np.quantile(estimates, [0.05, 0.5, 0.95])
            ax.plot([low, median, high], [place] * 3, "o-", color="black", markevery=[1])


def _term_by_term(
    ax: Axes | None, model: Fit, words: tuple[str, str], labels: list[str], shown: Array, estimates: Array
) -> Axes:
    """A row for each term, which holds the intervals of a few models or the estimates of many."""
    (title, quantity), count = words, len(shown)
    few = 0 < count <= _MOST_SIDE_BY_SIDE
    title = title if few else f"{count:,} models, with the median and middle 90%"
    title += f"\nthe {MOST_TICKS} largest of {len(labels):,} terms" * (len(labels) > MOST_TICKS)
    largest = np.sort(np.argsort(-np.fmax.reduce(np.abs(estimates), initial=0), kind="stable")[:MOST_TICKS])
    ax = _rows(ax, title, quantity, [labels[j] for j in largest], count if few else 2)
    if not few:
        _strips(ax, shown[:, largest, 0])
        return ax
    names = [None] if estimates_of(model).single else map(entry, model.keys)
    for number, (name, shift) in enumerate(zip(names, dodges(count), strict=True)):
        _forest(ax, shown[number, largest], estimates[number, largest], shift, name)
    legend(ax, title=key_title(model))
    return ax


def _ratio_ticks(axis: Any) -> None:
    """Label a log axis with plain numbers, and between the powers of ten if it spans few."""
    low, high = np.log10(np.sort(axis.get_view_interval()))
    if high - low < 4:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high - low > 0.8 else ticker.MaxNLocator(6))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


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

    One model, or a few side by side, gets a row for each term. A rolling fit, or a batch with dates as keys,
    gets a line for each term over time: for each of a few groups, or the median of many. Another batch gets the
    spread of each term across the models, or for one term each model's interval.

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
    model = fits_of(model)
    check_fit(model, "coef")
    e = estimates_of(model)
    check_exponentiate(e, exponentiate)
    if on is not None and e.single:
        raise ValueError("on= gives the time of each model in a batch, and this fit is one model")
    kept, labels = _chosen(model, terms)
    with np.errstate(all="ignore"):
        estimates = e.coef[:, kept]
        shown = np.concatenate([estimates[..., None], e.conf_int(level)[:, kept]], axis=-1)
        shown = np.exp(shown) if exponentiate else shown
    shown[np.isinf(shown) | np.isinf(estimates[..., None])] = np.nan
    ratio = (e.spec.family.link.ratio or "").capitalize()
    quantity = ratio if exponentiate else "Coefficient"
    title = f"{quantity}s" + f" with {100 * level:g}% intervals" * bool(np.isfinite(shown[..., 1]).any())

    course = None if e.single else course_of(model, on)
    upright = course is not None or (len(labels) == 1 and e.count > MOST_TICKS)
    if course is not None:
        ax = draw_course(ax, course, (title, quantity), labels, shown)
    elif upright:
        order = np.argsort(shown[:, 0, 0])[: np.isfinite(shown[:, 0, 0]).sum()]
        ax = labelled(ax, title, f"The {len(order):,} models with an estimate, in order", quantity)
        band(ax, np.arange(1, len(order) + 1), shown[order, 0], labels[0])
        legend(ax, "upper left")
    elif len(labels) == 1 and not e.single:
        ax = _rows(ax, title, quantity + f" of {labels[0]}" * (e.spec.layout != "scan"), model.keys)
        ax.set_ylabel(key_title(model) or "", **PLAIN)
        _forest(ax, shown[:, 0], estimates[:, 0])
    else:
        ax = _term_by_term(ax, model, (title, quantity), labels, shown, estimates)
    (ax.axhline if upright else ax.axvline)(float(exponentiate), **GUIDE)
    if exponentiate:
        (ax.set_yscale if upright else ax.set_xscale)("log")
        _ratio_ticks(ax.yaxis if upright else ax.xaxis)
    return ax
