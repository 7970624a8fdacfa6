"""Rows as a service receives them: a mapping of values or of columns, or a list of mappings."""

import datetime as dt
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from importlib.util import find_spec
from numbers import Number
from typing import Any

import numpy as np
lazy import narwhals as nw

from ..core.extras import require
from .columns import Array, as_array, check_indexes, is_null, is_sequence, is_series, wrap

_KINDS: tuple[tuple[Any, str], ...] = (
    (str, "text"),
    (bool | np.bool_, "True or False"),
    (dt.timedelta | np.timedelta64, "durations"),
    (dt.date | np.datetime64, "dates"),
    (Number, "numbers"),
)


def is_records(X: Any) -> bool:
    """Whether `X` is a mapping, or a list of them."""
    if hasattr(X, "tocsr"):  # SciPy's DOK matrices are mappings too.
        return False
    return isinstance(X, Mapping) or (isinstance(X, list | tuple) and bool(X) and isinstance(X[0], Mapping))


@functools.cache
def _kind_of(label: Any) -> str:
    """What labels of a type are, in words. Those of one kind can be compared."""
    return next((words for kinds, words in _KINDS if issubclass(label, kinds)), f"values of type {label.__name__}")


kind_of: Callable[[type], str] = _kind_of


def kinds_among(labels: Array) -> set[str]:
    """The kinds of some labels that are not null."""
    if labels.dtype != object:
        return {kind_of(labels.dtype.type)} if (labels == labels).any() else set()
    return {kind_of(kind) for kind in {type(label) for label in labels.tolist() if not is_null(label)}}


def _check_labels(name: Any, given: Array, known: Array) -> None:
    wanted = kinds_among(known[:100])
    if wanted and (wrong := kinds_among(given) - wanted):
        first = next(label for label in given if not is_null(label) and kind_of(type(label)) in wrong)
        raise TypeError(
            f"{name!r} was fitted as {' or '.join(sorted(wanted))}, such as {known[:1].tolist()[0]!r}, "
            f"but is given as {kind_of(type(first))}: {first.item() if isinstance(first, np.generic) else first!r}"
        )


def _listed(name: Any, values: Any) -> Array:
    """A column as an array, which holds objects unless the values came with a plain dtype."""
    values = wrap(values)
    if is_series(values):
        values = values.to_list() if values.dtype.is_temporal() or values.null_count() else as_array(values, name)
    if isinstance(values, list | tuple) and not any(is_sequence(value) for value in values):
        return np.fromiter((None if is_null(value) else value for value in values), object, len(values))
    if isinstance(values, Mapping) or (array := as_array(values, name)).ndim != 1:
        raise ValueError(f"{name!r} must be one value, or a flat list of values")
    return array


def _names(values: Iterable[Any]) -> Iterator[Any]:
    """What may be column names among some values, or in lists of them."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from _names(value)
        elif isinstance(value, str | int):
            yield value


def _columns(X: Any, wanted: Collection[Any], needed: Collection[Any]) -> dict[Any, Array]:
    if isinstance(X, Mapping):
        given = {name: value for name, value in X.items() if name in wanted} or dict(X)
        check_indexes(**{repr(name): wrap(value) for name, value in given.items()})
        columns = {name: _listed(name, value) for name, value in given.items() if is_sequence(value)}
        if len(lengths := {len(values) for values in columns.values()} or {1}) > 1:
            raise ValueError(f"the columns differ in length: { ({name: len(each) for name, each in columns.items()}) }")
        length = lengths.pop()
        return {
            name: columns[name] if name in columns else _listed(name, [given[name]]).repeat(length) for name in given
        }
    if not all(isinstance(record, Mapping) for record in X):
        raise TypeError("a list of records must hold only mappings")
    columns, present = {}, set().union(*X)
    for name in [name for name in wanted if name in present] or X[0]:
        if name in needed and (lacking := [number for number, record in enumerate(X) if name not in record]):
            raise ValueError(f"record {lacking[0]} has no {name!r}: write None for a value that is missing")
        columns[name] = _listed(name, [record.get(name) for record in X])
    return columns


def _typed(values: Array) -> Any:
    """What a frame library gives the natural dtype. Whole numbers beside a null stay objects, to keep their digits."""
    if values.dtype != object:
        return values
    types = set(map(type, listed := values.tolist())) - {type(None)}
    if all(issubclass(kind, int | float | np.integer | np.floating) and kind is not bool for kind in types):
        if any(issubclass(kind, float | np.floating) for kind in types) or not types:
            return values.astype(np.float64)
        if None in listed:
            return values
    return listed


def table_of(X: Any, needed: Iterable[Any], optional: Iterable[Any], labels: Mapping[Any, Array], backend: Any) -> Any:
    """Those of some named columns that the records have, as a table.

    Only an `optional` one may be left out of some records. `labels` has what keys and levels were fitted.
    """
    needed = dict.fromkeys(_names([*needed, *labels]))
    columns = _columns(X, needed | dict.fromkeys(_names(optional)), needed)
    for name in columns.keys() & labels.keys():
        _check_labels(name, columns[name], labels[name])
    typed = {name: _typed(values) for name, values in columns.items()}
    if backend is None or find_spec("pandas"):
        return wrap(require("pandas", "formula").DataFrame(typed, copy=False))
    listed = {name: each.tolist() if getattr(each, "dtype", None) == "O" else each for name, each in typed.items()}
    return nw.from_dict(listed, backend=backend)
