"""Keys: which rows belong to which model, and what each model is called."""

import contextlib
import functools
import itertools
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw

from ..core.threads import run_chunks, usable_threads
from ..engine.runtime.jit import kernel
from ..engine.runtime.memory import prefetch
from ..engine.runtime.views import Integers, address_of
from .columns import Array, as_array, is_null, is_series, is_table, read_only, wrap
from .levels import Coded, code, locate

_FEW_KEYS = 4096
"""Up to here it is quicker to look each row's key up than to find runs of equal keys first."""

_GLANCE = 1024
"""The rows that show whether equal keys come in runs."""


@dataclass(frozen=True)
class Keys:
    """The labels of a batch's models, in one or more columns.

    Model i's label in column c is ``levels[c][codes[c, i]]``, and is null where that code is ``len(levels[c])``.
    `series` holds the same labels as narwhals series, where they came from a frame, to keep their exact dtypes.
    """

    names: tuple[str, ...]
    levels: tuple[Array, ...]
    codes: Integers
    series: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, name: str, labels: Array) -> Keys:
        """Keys in one column, with no nulls."""
        return cls((name,), (labels,), np.arange(len(labels))[None])

    def take(self, models: Integers) -> Keys:
        """The keys of some of the models."""
        series = self.series and tuple(values[models] for values in self.series)
        return Keys(self.names, self.levels, self.codes[:, models], series)

    def beside(self, other: Keys) -> Keys:
        """These columns, and then one more for the same models."""
        series = self.series and other.series and self.series + other.series
        if self.series and not series and (labels := other.column(0)).dtype.kind in "iO":
            values = labels.tolist() if labels.dtype == object else labels
            series = (*self.series, nw.new_series(other.names[0], values, backend=self.series[0].implementation))
        return Keys(self.names + other.names, self.levels + other.levels, np.vstack([self.codes, other.codes]), series)

    def leading(self) -> tuple[Keys, Integers]:
        """The distinct keys that remain without the last column, and which of them each model has."""
        return self._leading

    @functools.cached_property
    def _leading(self) -> tuple[Keys, Integers]:
        _, groups, count = code_rows(list(self.codes[:-1]), self.names[:-1])
        members = np.empty(count, np.int64)
        members[groups] = np.arange(len(groups))
        return Keys(self.names[:-1], self.levels[:-1], self.codes[:-1, members]), groups.astype(np.int64)

    def column(self, number: int) -> Array:
        """One column of labels. A null is NaN, NaT or None."""
        levels, codes = self.levels[number], self.codes[number]
        if (codes < len(levels)).all():
            return levels[codes]
        if levels.dtype.kind in "fmM":
            return np.append(levels, np.array(None, levels.dtype))[codes]
        return np.append(levels.astype(object), [None])[codes]  # type: ignore[arg-type]

    def labels(self) -> Array:
        """A label for each model: a value, or a tuple if there are several columns."""
        columns = [self.column(number) for number in range(len(self.names))]
        if len(columns) == 1:
            return columns[0]
        values = (list(column) if column.dtype.kind in "mM" else column.tolist() for column in columns)
        return np.fromiter(zip(*values, strict=True), object, self.codes.shape[1])

    @functools.cached_property
    def _sorted(self) -> list[tuple[Integers, Array]]:
        """For each column, the order of its levels, and the levels in that order."""
        return [(order := np.argsort(levels, kind="stable"), levels[order]) for levels in self.levels]

    def _locate(self, number: int, labels: Array) -> Integers:
        """The level of each label in a column, or -1. A few labels are compared only with their neighbours."""
        levels = self.levels[number]
        if 16 * len(labels) < len(levels):
            with contextlib.suppress(TypeError, ValueError, OverflowError, Warning), np.errstate(all="ignore"):
                order, ordered = self._sorted[number]
                near = order[np.searchsorted(ordered, labels.astype(levels.dtype)).clip(max=len(order) - 1)]
                return np.append(near, -1)[locate(labels, levels[near])]
        return locate(labels, levels)

    @functools.cached_property
    def _tree(self) -> tuple[list[Integers], Integers]:
        """The sorted numbers of the keys' first two columns, first three and so on; and the model of each last one."""
        ranks, size, steps = self.codes[0], len(self.levels[0]) + 2, []
        for levels, codes in zip(self.levels[1:], self.codes[1:], strict=True):
            ranks, numbers = code(ranks.astype(np.int64) * (len(levels) + 2) + codes, "by")
            steps.append(numbers)
            size = len(numbers) + 1
        models = np.full(size, -1)
        models[ranks] = np.arange(len(ranks))
        return steps, models

    def find(self, columns: list[Any]) -> Integers:
        """The model of each row of key columns, or -1."""
        if len(columns) != len(self.names):
            raise ValueError(f"the models have {len(self.names)} key columns {self.names}, not {len(columns)}")
        if len(columns[0]) > _FEW_KEYS and (heads := _run_starts(columns)) is not None:
            runs = self.find([values[heads] for values in columns])
            return np.repeat(runs, np.diff(heads, append=len(columns[0])))
        steps, models = self._tree
        for number, (values, name, levels) in enumerate(zip(columns, self.names, self.levels, strict=True)):
            codes, labels = code(values, name)
            known = np.append(self._locate(number, labels), len(levels))
            known[known < 0] = len(levels) + 1
            if not number:
                ranks, rows = known, codes
                continue
            rows, pairs = code(ranks[rows] * (len(levels) + 2) + known[codes], "by")
            ranks = np.searchsorted(step := steps[number - 1], pairs)
            ranks[step[ranks.clip(max=len(step) - 1)] != pairs if len(step) else slice(None)] = len(step)
        return np.asarray(models[ranks][rows])

    def index(self, key: Any) -> int:
        """The model with a key."""
        parts = key if isinstance(key, tuple) and len(self.names) > 1 else (key,)
        columns = [np.array([None if is_null(part) else part]) for part in parts]
        model = int(self.find(columns)[0])
        if model < 0:
            raise KeyError(key)
        return model


class Groups(NamedTuple):
    """Model g has the rows ``order[starts[g]:stops[g]]``, in their given order. No `order` means 0, 1, 2, ..."""

    keys: Keys
    order: Integers | None
    starts: Integers
    stops: Integers


def key_columns(by: Any) -> tuple[list[Any], tuple[str, ...]]:
    """The columns of a ``by=`` or ``cluster=`` value, and their names."""
    by = wrap(by)
    if is_table(by):
        columns = list(by.iter_columns())
    elif isinstance(by, list | tuple) and by and np.ndim(by[0]) == 1 and not isinstance(by[0], tuple):
        columns = [wrap(values) for values in by]
    elif isinstance(by, list | tuple) and by and isinstance(by[0], tuple):
        columns = [list(values) for values in zip(*by, strict=True)]
    elif isinstance(by, np.ndarray) and by.ndim == 2:
        columns = list(by.T)
    else:
        columns = [by]
    if not columns:
        raise ValueError("the keys of by=, cluster= or time= have no columns")
    columns = [values if is_series(values) else _as_keys(values) for values in columns]
    defaults = ["key"] if len(columns) == 1 else [f"key{number}" for number in range(len(columns))]
    given = [getattr(values, "name", None) for values in columns]
    names = [default if name in (None, "") else name for name, default in zip(given, defaults, strict=True)]
    return columns, tuple(map(str, names))


def with_keys(table: Any, by: Any, names: Any = None) -> tuple[Any, list[Any]]:
    """A table with the columns of a ``by=`` value added, and their names, which by default no formula can spell."""
    columns = [as_array(values, "by") for values in key_columns(by)[0]]
    names = list(names or (f"`by {number}`" for number in range(len(columns))))
    if len(columns) != len(names) or len(columns[0]) != len(table):
        raise ValueError(f"by must have {len(names)} key columns of {len(table)} rows, like X")
    for name, values in zip(names, columns, strict=True):
        labels = values.tolist() if values.dtype.kind in "OU" else values
        table = table.with_columns(nw.new_series(name, labels, backend=table.implementation))
    return table, names


def _as_keys(values: Any) -> Array:
    array = as_array(values, "by")
    if array.ndim != 1:
        raise ValueError(f"by must hold one key a row, or name columns of data=; got {values!r:.80}")
    return array


def _combine(columns: list[tuple[Array, int]]) -> tuple[Array, int]:
    """From (codes, how many there can be) for each column, to those of their combinations in sorted order."""
    codes, size = columns[0]
    for more, more_size in columns[1:]:
        coded = code(codes.astype(np.int64) * more_size + more, "by")
        codes, size = coded.codes, len(coded.levels)
    return codes, size


def code_rows(columns: list[Any], names: tuple[str, ...], threads: int | None = 1) -> tuple[list[Coded], Array, int]:
    """Code each column with nulls last, and each row's combination. Also return the number of combinations."""
    coded, sizes = [], []
    for values, name in zip(columns, names, strict=True):
        codes, levels = code(values, name, threads=threads)
        has_nulls = bool(len(codes)) and codes.min() < 0
        coded.append(Coded(np.where(codes < 0, np.int32(len(levels)), codes) if has_nulls else codes, levels))
        sizes.append(len(levels) + int(has_nulls))
    return coded, *_combine([(column.codes, size) for column, size in zip(coded, sizes, strict=True)])


@kernel
def _count_rows(codes: Array, low: int, counts: Integers) -> None:
    for row in range(len(codes)):
        counts[codes[row] - low] += 1


@kernel
def _place_rows(codes: Array, low: int, first: int, places: Integers, order: Integers) -> None:
    for row in range(len(codes)):
        prefetch(address_of(order) + 8 * places[codes[min(row + 32, len(codes) - 1)] - low])
        label = codes[row] - low
        order[places[label]] = first + row
        places[label] += 1


def sort_codes(codes: Array, count: int, low: int = 0, threads: int | None = 1) -> tuple[Integers, Integers, Integers]:
    """A stable counting sort of codes from `low` on: the rows in order, and where each code's start and stop."""
    codes = read_only(np.ascontiguousarray(codes, np.int64 if codes.itemsize == 8 else np.int32))
    parts = max(1, min(threads or usable_threads(), len(codes) // max(8 * count, 1 << 17)))
    borders, each = [len(codes) * part // parts for part in range(parts + 1)], list(range(parts + 1))
    pieces = np.split(codes, borders[1:-1])
    counts, order = np.zeros((parts, count), np.int64), np.empty(len(codes), np.int64)
    run_chunks(lambda part, _: _count_rows(pieces[part], low, counts[part]), each, parts)
    sizes = counts.sum(axis=0)
    stops = np.cumsum(sizes)
    places = stops - sizes + np.cumsum(counts, axis=0) - counts
    run_chunks(lambda part, _: _place_rows(pieces[part], low, borders[part], places[part], order), each, parts)
    return order, stops - sizes, stops


def _run_starts(columns: list[Any]) -> Integers | None:
    """The rows at which the keys change, if these are few."""
    changes = np.zeros(len(columns[0]), bool)
    for values in columns:
        if is_series(values) and (values.null_count() or str(values.dtype) == "Object"):
            return None
        if is_series(values) and len(values) <= _GLANCE and str(values.dtype) == "String":  # Frames are slow to start.
            changes[1:] |= np.array(list(itertools.starmap(operator.ne, itertools.pairwise(values.to_list()))), bool)
        elif is_series(values) and not (values.dtype.is_integer() or values.dtype.is_float()):
            changes |= np.asarray((values != values.shift(1)).fill_null(True).to_numpy(), bool)
        else:
            array = as_array(values, "by")
            if array.dtype == object:
                return None
            changes[1:] |= array[1:] != array[:-1]
    changes[:1] = True
    return np.flatnonzero(changes) if 2 * np.count_nonzero(changes) <= len(changes) else None


def group(columns: list[Any], names: tuple[str, ...], threads: int | None = 1) -> Groups:
    """Group rows by their keys. Where each key has one run, only its first row is coded."""
    in_runs = _run_starts([values[:_GLANCE] for values in columns]) is not None
    if in_runs and (heads := _run_starts(columns)) is not None:
        heads_only = [values[heads] for values in columns]
        coded, codes, count = code_rows(heads_only, names)
        if count == len(heads):  # No key recurs, so the rows can stay in place.
            runs, stops = np.argsort(codes, kind="stable"), np.append(heads[1:], len(columns[0]))
            return Groups(_keys(heads_only, names, coded, runs), None, heads[runs], stops[runs])
    coded, codes, count = code_rows(columns, names, threads)
    order, starts, stops = sort_codes(codes, count, 0, threads)
    return Groups(_keys(columns, names, coded, order[starts]), order, starts, stops)


def _keys(columns: list[Any], names: tuple[str, ...], coded: list[Coded], rows: Integers) -> Keys:
    series = tuple(values[rows] for values in columns) if all(map(is_series, columns)) else None
    codes = np.array([column.codes[rows] for column in coded], np.int64)
    return Keys(names, tuple(column.levels for column in coded), codes, series)
