"""Rows in order of time within their groups, and the window that each of them sees."""

from datetime import timedelta
from fractions import Fraction
from math import ceil, floor
from typing import Any

import numpy as np

from ..engine.runtime.jit import kernel
from ..engine.runtime.views import Integers
from .columns import Array, as_array, library_of
from .groups import sort_codes
from .levels import Coded, code

_SECONDS = {"W": Fraction(604800), "D": Fraction(86400), "h": Fraction(3600), "m": Fraction(60)} | {
    unit: Fraction(1, 1000**power) for power, unit in enumerate(["s", "ms", "us", "ns", "ps", "fs", "as"])
}
_MONTHS = {"Y": Fraction(12), "M": Fraction(1)}


def is_duration(value: Any) -> bool:
    """Whether a value is a length of time: a timedelta of any library, or a pandas offset."""
    return isinstance(value, timedelta | np.timedelta64) or (library_of(value) == "pandas" and hasattr(value, "n"))


def instants(labels: Array) -> Array:
    """Dates and durations that are Python objects, as NumPy's. Other labels stay as they are."""
    if labels.dtype != object or not len(labels):
        return labels
    if hasattr(labels[0], "toordinal"):
        return np.array([getattr(label, "asm8", label) for label in labels], "M8")
    return labels.astype("m8[us]") if isinstance(labels[0], timedelta) else labels


def code_times(on: Any, length: int) -> Coded:
    """The rank of each row's time among the distinct times."""
    values = as_array(on, "on")
    if values.shape != (length,):
        raise ValueError(f"X has {length} rows, so on must have the shape {(length,)}, not {values.shape}")
    if length > 1 and values.dtype.kind in "iumM" and (values[1:] >= values[:-1]).all():
        is_new = np.append(True, values[1:] != values[:-1])
        return Coded(np.cumsum(is_new) - 1, values[is_new])
    times = code(on, "on")
    if (unknown := np.flatnonzero(times.codes < 0)).size:
        raise ValueError(f"on is missing in row {unknown[0]}, so that row belongs to no window")
    return times


def _size_of(dtype: np.dtype[Any]) -> tuple[Fraction, bool]:
    """The unit of a dtype of times, and whether that is in months as opposed to seconds."""
    unit, count = np.datetime_data(dtype)
    return count * (_MONTHS | _SECONDS)[unit], unit in _MONTHS


def _length_of(name: str, value: Any) -> tuple[Fraction, bool]:
    """Like `_size_of`, for a duration. Fractions cannot overflow, as a conversion between NumPy's units can."""
    if type(value) is timedelta:
        return Fraction(value // timedelta(microseconds=1), 10**6), False
    try:
        span = np.timedelta64(value.nanos, "ns") if hasattr(value, "n") else getattr(value, "asm8", value)
    except ValueError:
        raise ValueError(f"{name}={value!r} would vary in length: give it in days") from None
    if np.isnat(span) or np.datetime_data(span.dtype)[0] == "generic":
        raise ValueError(f"{name} must be a length of time with a unit, not {value!r}")
    size, in_months = _size_of(span.dtype)
    return int(span.astype(np.int64)) * size, in_months


@kernel
def _skip_older(ticks: Integers, group_stops: Integers, age: np.uint64, out: Integers) -> None:
    """out[i] = the first row of i's group that is less than `age` older than row i, or else the group's end."""
    start = 0
    for group in range(len(group_stops)):
        first, stop = start, group_stops[group]
        for row in range(start, stop):
            while first < stop and ticks[first] <= ticks[row] and np.uint64(ticks[row] - ticks[first]) >= age:
                first += 1
            out[row] = first
        start = stop


class Timeline:
    """Position t holds row ``order[t]``, or row t without an order. Groups lie together, and end at `group_stops`.

    `ranks` are those of the positions' times among the distinct `times`. Without them, each row is its own time.
    """

    def __init__(self, length: int, order: Integers | None, stops: Integers | None, on: Coded | None) -> None:
        self.length, self.order = length, order
        self.group_stops = np.array([length]) if stops is None else np.sort(stops)
        self.sizes = np.diff(self.group_stops, prepend=0)
        self.ranks: Array | None = None
        self.times = None if on is None else instants(on.levels)
        if on is None:
            return
        ranks = on.codes if order is None else on.codes[order]
        if not np.isin(np.flatnonzero(ranks[1:] < ranks[:-1]) + 1, self.group_stops).all():
            by_time = sort_codes(ranks, len(on.levels))[0]
            groups = np.repeat(np.arange(len(self.sizes)), self.sizes)
            positions = by_time[sort_codes(groups[by_time], len(self.sizes))[0]]
            self.order, ranks = positions if order is None else order[positions], ranks[positions]
        self.ranks = ranks

    def _at_group_start(self, values: Integers) -> Integers:
        return np.repeat(values[self.group_stops - self.sizes], self.sizes) if self.length else values

    def is_new_time(self) -> Array:
        """Which positions are not tied with the one before."""
        is_new = np.ones(self.length + 1, bool)
        if self.ranks is not None:
            is_new[1:-1] = self.ranks[1:] != self.ranks[:-1]
            is_new[self.group_stops] = True
        return is_new[:-1]

    def steps(self) -> Integers:
        """For each position, the number of distinct earlier times in its group."""
        counted = np.cumsum(self.is_new_time())
        return counted - self._at_group_start(counted)

    def clock(self, **durations: Any) -> tuple[Integers, list[Fraction]]:
        """Each position's time as an integer, and some named lengths of time in the same unit."""
        if self.times is None or self.times.dtype.kind not in "mM":
            raise ValueError(f"a {next(iter(durations))} of time needs on= to give each row's date or time")
        times, lengths = self.times, {name: _length_of(name, value) for name, value in durations.items()}
        if _size_of(times.dtype)[1] and not all(in_months for _, in_months in lengths.values()):
            times = times.astype(f"{times.dtype.kind}8[D]")
        tick, counts_months = _size_of(times.dtype)
        for name, (length, in_months) in lengths.items():
            if in_months != counts_months:
                raise ValueError(f"months and years vary in length: give {name} in days, or on in whole months")
            if length < 0 or (length == 0 and name != "lag"):
                raise ValueError(f"{name} must be a positive length of time, not {durations[name]!r}")
        return times.view(np.int64)[self.ranks], [length / tick for length, _ in lengths.values()]

    def _younger(self, ticks: Integers, age: int) -> Integers:
        firsts = np.empty(self.length, np.int64)
        _skip_older(ticks, self.group_stops, np.uint64(min(age, 2**64 - 1)), firsts)
        return firsts

    def _spans(self, window: Any, lag: Any) -> tuple[Integers, Integers]:
        """Windows of time."""
        if is_duration(lag):
            ticks, (span, embargo) = self.clock(window=window, lag=lag)
            return self._younger(ticks, ceil(span + embargo)), self._younger(ticks, ceil(embargo))
        ticks, (span,) = self.clock(window=window)
        if not lag:
            return self._younger(ticks, ceil(span)), self._younger(ticks, 0)
        stops = self._younger(self.steps(), lag)  # The first rows left out, whose time t gives [t - window, t).
        return self._younger(ticks, floor(span) + 1)[stops], stops

    def windows(self, window: Any, lag: Any) -> tuple[Integers, Integers]:
        """The positions at which each position's window starts and stops. Neither ever falls."""
        if is_duration(window):
            return self._spans(window, lag)
        firsts = np.repeat(self.group_stops - self.sizes, self.sizes) if len(self.sizes) > 1 else 0
        if is_duration(lag):
            ticks, (embargo,) = self.clock(lag=lag)
            stops = self._younger(ticks, ceil(embargo))
        elif lag and self.ranks is not None:
            stops = self._younger(self.steps(), lag)
        else:
            stops = np.arange(self.length) + (1 - min(lag, self.length))
        starts = np.zeros_like(stops) if window is None else stops - min(window, self.length)
        return np.maximum(starts, firsts, out=starts), np.maximum(stops, firsts, out=stops)
