"""What the figures share. All text goes through here, so that a dollar sign is never mathematics."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
lazy from matplotlib import pyplot

from ..inputs.columns import Array
from ..results.fields import estimates_of
from ..results.fit import Fit

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 0.8, "linestyle": "--", "zorder": 1.5}
MOST_IN_LEGEND, MOST_TICKS = 10, 40


def labelled(ax: Axes | None, title: str, x: Any, y: Any, height: float | None = None) -> Axes:
    """The given axes, or those of a new figure, with a title and labels."""
    if ax is None:
        figure, ax = pyplot.subplots(layout="constrained")
        figure.set_figheight(height or figure.get_figheight())
        ax.spines[["top", "right"]].set_visible(False)
    ax.set_title(title, **PLAIN)
    ax.set_xlabel(str(x), **PLAIN)
    ax.set_ylabel(str(y), **PLAIN)
    return ax


def entry(label: Any) -> str:
    """A legend's entry. Matplotlib would hide one that starts with an underscore."""
    return f" {label}" if str(label).startswith("_") else str(label)


def legend(ax: Axes, place: str = "best", title: Any = None) -> None:
    """Show the entries, if there are any."""
    if ax.get_legend_handles_labels()[0]:
        box = ax.legend(loc=place, fontsize="small", title=title, title_fontsize="small")  # type: ignore[call-overload]
        for text in (box.get_title(), *box.get_texts()):
            text.set(**PLAIN)


def name_ticks(axis: Any, labels: Iterable[Any]) -> None:
    """Label the positions 0, 1, 2, ..., or as many of them as can be read."""
    names = [text if len(text := str(label)) <= 45 else f"{text[:22]}…{text[-22:]}" for label in labels]
    step = 1 + (len(names) - 1) // MOST_TICKS if names else 1
    crowded = axis.axis_name == "x" and sum(len(name) + 2 for name in names) > 60
    axis.set_ticks(range(0, len(names), step), names[::step], rotation=90 * crowded, **PLAIN)


def date_ticks(ax: Axes, along: Array) -> None:
    """If the x axis holds dates, label it without repeating the year."""
    if along.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))


def dodges(count: int) -> Array:
    """Shifts that set `count` markers side by side at one position."""
    return (np.arange(count) - (count - 1) / 2) * min(0.2, 0.7 / count)


def key_title(model: Fit) -> str | None:
    """What the keys of a batch's models stand for."""
    e = estimates_of(model)
    return ", ".join(e.keys.names) if e.spec.layout in ("groups", "grouped responses") else None


def dots(ax: Axes, x: Array, y: Array, **style: Any) -> None:
    """A scatter that fades as it gets crowded."""
    count = max(np.size(x), 1)
    own: Any = {"markersize": 4.5 if count < 2000 else 2, "alpha": float(np.clip(12 / np.sqrt(count), 0.06, 0.7))}
    ax.plot(x, y, "o", markeredgewidth=0, rasterized=count > 5000, **own | style)


def bin_means(x: Array, weights: Array, bins: int, *values: Array) -> tuple[Array, ...]:
    """Bins of x of about equal weight: their weights, and their means of x and of `values`. Ties share a bin."""
    edges = np.unique(np.quantile(x, np.arange(1, bins) / bins, weights=weights, method="inverted_cdf"))
    which = np.searchsorted(edges, x)
    total = np.bincount(which, weights)
    filled = total > 0
    return total[filled], *(np.bincount(which, weights * own)[filled] / total[filled] for own in (x, *values))


def check_fit(model: Any, caller: str) -> None:
    """Raise unless `model` is a fit."""
    if not isinstance(model, Fit):
        raise TypeError(f"plot.{caller} takes a Fit first, not {type(model).__name__}")


def check_single(model: Any, caller: str) -> None:
    """Raise unless `model` is one fitted model."""
    check_fit(model, caller)
    if not estimates_of(model).single:
        raise TypeError(f"plot.{caller} draws one model: choose it with fits[i] or fits.get(key)")
