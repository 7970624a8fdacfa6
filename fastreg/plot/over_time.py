"""Coefficients that move over time, in one series of models or in a panel of them."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ..engine.runtime.views import Integers
from ..inputs.columns import Array, as_array, wrap
from ..inputs.groups import Keys
from ..inputs.timeline import instants
from ..results.fields import estimates_of
from ..results.fit import Fit
from .canvas import MOST_IN_LEGEND, date_ticks, entry, labelled, legend

_MOST_SERIES, _MOST_MOMENTS = 6, 500


class Course(NamedTuple):
    """The time of each model, and the series that it belongs to, among `groups`."""

    name: str
    times: Array
    groups: Keys | None
    series: Integers


def course_of(model: Fit, on: Any) -> Course | None:
    """How a batch's models follow one another, if they do."""
    e = estimates_of(model)
    keys, is_rolling = e.keys, e.spec.layout == "rolling"
    name, times = keys.names[-1], instants(keys.column(-1)) if keys.codes[-1].size else np.empty(0)
    is_timed = is_rolling or times.dtype.kind == "M"
    groups, series = keys.leading() if is_timed and len(keys.names) > 1 else (None, np.zeros(len(model), np.int64))
    if on is not None:
        name, times = str(getattr(on := wrap(on), "name", None) or ""), as_array(on, "on")
        if times.shape != (len(model),):
            raise ValueError(f"on must hold a time for each of the {len(model):,} models, not {times.shape}")
    elif not is_timed:
        return None
    elif name == "model" and groups is None:
        name = "Row"
    elif name == "model":  # The groups' rows may lie one after another, so their numbers would not line up.
        order, name, times = np.lexsort((times, series)), "Window", np.empty_like(series)
        times[order] = np.arange(len(order)) - np.searchsorted(series[order], series[order])
    elif times.dtype.kind not in "iufM":
        name, times = f"{name}, by rank", keys.codes[-1]
    return Course(name, times, groups, series)


def band(ax: Axes, along: Array, shown: Array, label: str | None) -> None:
    """A line in a band, from `shown` (points, 3)."""
    [line] = ax.plot(along, shown[:, 0], label=label and entry(label))
    ax.fill_between(
        along, *shown[:, 1:].T, color=line.get_color(), alpha=0.2, linewidth=0, rasterized=len(along) > 5000
    )


def _across_series(course: Course, values: Array) -> tuple[Array, Array]:
    """Some times, and there the median and middle 90% (times, terms, 3) of the latest models of running series."""
    distinct, ranks = np.unique(course.times, return_inverse=True)
    moments = np.unique(np.linspace(0, len(distinct) - 1, _MOST_MOMENTS).astype(np.int64))
    order = np.lexsort((ranks, course.series))
    places, origins = (course.series * len(distinct) + ranks)[order], np.unique(course.series) * len(distinct)
    firsts, lasts = np.searchsorted(places, origins), np.searchsorted(places, origins + len(distinct)) - 1
    spread = np.full((len(moments), values.shape[1], 3), np.nan)
    for at, moment in enumerate(moments):
        running = origins[(places[firsts] <= origins + moment) & (origins + moment <= places[lasts])]
        for term, own in enumerate(values[order[np.searchsorted(places, running + moment, "right") - 1]].T):
            if len(own := own[np.isfinite(own)]):
                spread[at, term] = np.quantile(own, [0.5, 0.05, 0.95])
    return distinct[moments], spread


def _overlook_extremes(ax: Axes, curves: list[Array]) -> None:
    """The first of a growing window's models have so few rows that their intervals would flatten all the others."""
    if bulk := [np.quantile(own, [0.01, 0.99]) for ends in curves if len(own := ends[np.isfinite(ends)])]:
        low, high = np.min(bulk), np.max(bulk)
        if 0 < 2 * (high - low) < ax.dataLim.height:
            ax.dataLim.intervaly = np.array([low, high])


def draw_course(ax: Axes | None, course: Course, words: tuple[str, str], labels: list[str], shown: Array) -> Axes:
    """From `shown` (models, terms, 3), a line for each term of a few series, or each term's spread across many."""
    (title, quantity), groups = words, course.groups
    count, names = (1, None) if groups is None else (groups.codes.shape[1], ", ".join(groups.names))
    if count > 1 and count * len(labels) > _MOST_SERIES:
        title, names = f"{count:,} groups by {names}: the median and middle 90%", None
        times, spread = _across_series(course, shown[..., 0])
        curves = [(times, spread[:, term], label) for term, label in enumerate(labels)]
    else:
        curves, order = [], np.argsort(course.times, kind="stable")
        if groups is not None and len(labels) == 1:
            quantity += f" of {labels[0]}"
        for number, key in enumerate([None] if groups is None else groups.labels()):
            own = order[course.series[order] == number]
            for term, label in enumerate(labels):
                name = label if groups is None else str(key) if len(labels) == 1 else f"{key}: {label}"
                curves.append((course.times[own], shown[own, term], name))
    ax = labelled(ax, title, course.name, quantity)
    for times, ends, name in curves:
        band(ax, times, ends, name if len(curves) <= MOST_IN_LEGEND else None)
    _overlook_extremes(ax, [ends for _, ends, _ in curves])
    date_ticks(ax, course.times)
    legend(ax, "best" if sum(len(times) for times, _, _ in curves) <= 5000 else "upper left", names)
    return ax
