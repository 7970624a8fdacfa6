"""Turning labels of any type into integer codes, without sorting the rows."""

import itertools
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals as nw

from ..core.threads import even_borders, run_chunks, usable_threads
from ..engine.runtime.jit import kernel
from ..engine.runtime.views import Integers, view
from .columns import Array, as_array, is_large, is_null, is_series, read_only, wrap
from .numbering import FEW_ROWS, number, number_text

_PIECE = 1 << 17
"""The rows of text that are worth a thread."""


class Coded(NamedTuple):
    """Labels as ``levels[codes]``. The levels are those that occur, in order, and a null has the code -1."""

    codes: Array
    levels: Array


@kernel
def _mark_values(values: Integers, low: int, codes: Array, met: Array) -> None:
    codes_, met_ = view(codes), view(met)
    for i in range(len(values)):
        codes_[i] = values[i] - low
        if not met_[values[i] - low]:  # Threads would fight over memory that all of them keep writing.
            met_[values[i] - low] = 1


def _code_narrow_range(values: Array, threads: int | None) -> Coded | None:
    """Integers in a range no wider than their number need no hashing, and no sorting."""
    borders, ends = even_borders(len(values), 20), []
    run_chunks(lambda first, last: ends.extend([values[first:last].min(), values[first:last].max()]), borders, threads)
    low, high = int(min(ends)), int(max(ends))
    if high - low >= min(len(values), 2**31):
        return None
    codes, met = np.empty(len(values), np.int32), np.zeros(high - low + 1, np.int8)

    def mark(first: int, last: int) -> None:
        _mark_values(read_only(np.ascontiguousarray(values[first:last], np.int64)), low, codes[first:last], met)

    run_chunks(mark, borders, threads)
    levels = (np.flatnonzero(met) + low).astype(values.dtype)
    return Coded(codes if met.all() else (np.cumsum(met, dtype=np.int32) - 1).take(codes), levels)


def _sorting_order(labels: Array) -> Any:
    """Python sorts its own objects several times as fast as NumPy does."""
    if labels.dtype == object:
        return sorted(range(len(labels)), key=labels.tolist().__getitem__)
    return np.argsort(labels, kind="stable")


def _code_array(values: Array, name: str, threads: int | None = 1) -> Coded:
    if values.dtype.kind == "i" and len(values) > FEW_ROWS and (coded := _code_narrow_range(values, threads)):
        return coded
    if values.dtype.kind not in "OUST":
        return _ranked(*number(values), name)
    labels = values.tolist()
    try:
        numbers = dict(zip(dict.fromkeys(labels), itertools.count(), strict=False))
    except TypeError as error:
        raise TypeError(f"{name} must hold labels such as numbers, text or dates: {error}") from error
    codes = np.fromiter(map(numbers.__getitem__, labels), np.int32, len(labels))
    codes, levels = _ranked(codes, np.fromiter(numbers, object, len(numbers)), name)
    return Coded(codes, levels.astype(values.dtype) if values.dtype.kind in "US" else levels)


def _sorted_places(distinct: Array, name: str) -> Integers:
    """The places of the labels that are not null, in their order."""
    is_object = distinct.dtype == object
    known = np.flatnonzero([type(x) is str or not is_null(x) for x in distinct] if is_object else distinct == distinct)
    try:
        return known[_sorting_order(distinct[known])]
    except TypeError as error:
        raise TypeError(f"{name} mixes labels of types that have no order: {error}") from error


def _ranked(codes: Array, distinct: Array, name: str, places: Integers | None = None) -> Coded:
    """From numbers of `distinct` labels, or -1, to codes in their order. `places` are their `_sorted_places`."""
    places = _sorted_places(distinct, name) if places is None else places
    rank = np.full(len(distinct) + 1, -1, np.int32)
    rank[places] = np.arange(len(places))
    return Coded(rank.take(codes), _unboxed(distinct[places]))


def _sorted_text(distinct: Any) -> Integers | None:
    """`_sorted_places` of many strings, which a frame library sorts about twice as fast as Python does."""
    holds_objects = isinstance(getattr(distinct.to_native(), "dtype", None), np.dtype)
    if len(distinct) <= FEW_ROWS or distinct.dtype != nw.String or holds_objects:
        return None
    ranks, known = distinct.drop_nulls().rank("ordinal").to_numpy(), ~np.asarray(distinct.is_null().to_numpy(), bool)
    places = np.empty(len(ranks), np.int64)
    places[ranks.astype(np.int64) - 1] = np.flatnonzero(known)
    return places


def _unboxed(levels: Array) -> Array:
    """Objects that are all numbers, in a dtype of numbers unless that would round them."""
    if levels.dtype != object or not all(isinstance(label, int | float | np.number | np.bool_) for label in levels):
        return levels
    numbers = np.array(levels.tolist())
    return numbers if (numbers == levels).all() else levels


def _is_pandas_categorical(series: Any) -> bool:
    return bool(series.implementation.is_pandas() and series.to_native().dtype == "category")


def declared_levels(wrapped: Any) -> Array | None:
    """The levels of a pandas categorical, a Polars ``Enum`` or an ordered Arrow dictionary, in their order."""
    if not is_series(wrapped) or wrapped.dtype not in (nw.Categorical, nw.Enum):
        return None
    if _is_pandas_categorical(wrapped):
        return np.asarray(wrapped.to_native().cat.categories)
    if wrapped.dtype == nw.Enum:
        return np.array(wrapped.dtype.categories, object)
    if (arrow := _arrow_column(wrapped)) is not None and arrow.type.ordered:
        return np.asarray(arrow.combine_chunks().dictionary.to_numpy(zero_copy_only=False))
    return None


def _arrow_column(wrapped: Any) -> Any:
    """The Arrow column that a series is or holds, or None."""
    native = wrapped.to_native()
    if hasattr(getattr(native, "dtype", None), "pyarrow_dtype"):
        return native.array.__arrow_array__()
    return native if wrapped.implementation.is_pyarrow() else None


def is_ordered(wrapped: Any) -> bool:
    """Whether a series declares that its levels have an order."""
    if declared_levels(wrapped) is None:
        return False
    return not _is_pandas_categorical(wrapped) or bool(wrapped.to_native().cat.ordered)


def is_text(wrapped: Any) -> bool:
    """Whether a series holds text or categories."""
    if wrapped.dtype == nw.Object:
        return any(isinstance(value, str) for value in wrapped.to_list())
    return wrapped.dtype in (nw.String, nw.Categorical, nw.Enum)


def _code_series(series: Any, name: str, threads: int | None) -> Coded:
    """Threads number a piece each, and then the labels of all the pieces are coded together."""
    if (parts := min(threads or usable_threads(), len(series) // _PIECE)) < 2:
        codes, distinct = number_text(series)
        labels = distinct.to_native() if series.implementation.is_pandas() else distinct
        return _ranked(codes, np.asarray(labels.to_numpy()), name, _sorted_text(distinct))
    borders, numbered = [len(series) * part // parts for part in range(parts + 1)], {}
    run_chunks(lambda first, last: numbered.update({first: number_text(series[first:last])}), borders, parts)
    pieces = [numbered[first][1].alias("label").to_frame() for first in borders[:-1]]
    inner, codes = _code_series(nw.concat(pieces).get_column("label"), name, 1), np.empty(len(series), np.int32)
    ranks = dict(zip(borders, np.split(inner.codes, np.cumsum(list(map(len, pieces)))), strict=True))

    def recode_piece(first: int, last: int) -> None:
        np.append(ranks[first], np.int32(-1)).take(numbered[first][0], out=codes[first:last], mode="wrap")

    run_chunks(recode_piece, borders, parts)
    return Coded(codes, inner.levels)


def _code_categories(native: Any, declared: Array) -> Coded:
    """A pandas categorical has its codes already. A glance at them usually shows that every level occurs."""
    codes, count = native.array.codes, len(declared)
    for step in (1 + len(codes) // (FEW_ROWS + 32 * count), 1):
        occurs = np.bincount(codes[::step] + 1, minlength=count + 1)[1:] > 0
        if occurs.all():
            break
    else:
        codes = np.append(np.cumsum(occurs) - 1, -1).astype(np.int32).take(codes)
    return Coded(codes, _unboxed(declared[occurs]))


def code(wrapped: Any, name: str, declared_order: bool = True, threads: int | None = 1, narrow: bool = False) -> Coded:
    """Code an array or series. Levels are sorted, unless the series declares their order.

    `narrow` allows the series' own codes, whose dtype may have room for only one level more.
    """
    if not is_series(wrapped):
        values = as_array(wrapped, name)
        codes, levels = _code_array(values.ravel(), name, threads)
        return Coded(codes.reshape(values.shape), levels)
    declared = declared_levels(wrapped) if declared_order else None
    if declared is not None and _is_pandas_categorical(wrapped):
        codes, levels = _code_categories(wrapped.to_native(), declared)
        return Coded(codes if narrow else codes.astype(np.int32), levels)
    if wrapped.dtype == nw.Categorical and (arrow := _arrow_column(wrapped)) is not None:  # Labels of any type.
        wrapped = wrap(arrow.cast(arrow.type.value_type))
    # Through floats, whole decimals and integers with nulls would lose their type and their last digits.
    if wrapped.dtype == nw.Decimal:
        floats = wrapped.cast(nw.Float64)
        if is_large(floats.drop_nulls().to_numpy()) or floats.n_unique() < wrapped.n_unique():
            labels = [int(n) if not is_null(n) and n == int(n) else n for n in wrapped.to_list()]
            return _code_array(np.array(labels, object), name)
        wrapped = floats if wrapped.dtype.scale else wrapped.cast(nw.Int64)
    is_whole = wrapped.dtype.is_integer() or wrapped.dtype == nw.Boolean
    if is_whole and not isinstance(getattr(wrapped.to_native(), "dtype", None), np.dtype) and wrapped.null_count():
        known = ~np.asarray(wrapped.is_null().to_numpy(), bool)
        inner, codes = (_code_array(as_array(wrapped.drop_nulls(), name), name), np.full(len(known), -1, np.int32))
        codes[known] = inner.codes
        coded = Coded(codes, inner.levels)
    elif wrapped.dtype in (nw.String, nw.Categorical, nw.Enum):
        coded = _code_series(wrapped, name, threads)
    else:
        coded = _code_array(as_array(wrapped, name), name, threads)
    if declared is None:
        return coded
    levels = coded.levels[np.argsort(locate(coded.levels, declared))]
    return Coded(recode(coded, levels), levels)


def _as_times(labels: Array, dtype: str) -> Array:
    """Dates or durations from objects or text, in a unit that loses nothing."""
    if labels.dtype.kind != "O":
        return labels.astype(dtype)
    if any(isinstance(label, int | float) and not is_null(label) for label in labels):
        raise TypeError("a number has no unit of time")
    return np.array([label.to_numpy() if hasattr(label, "to_numpy") else label for label in labels], dtype)


def locate(labels: Array, levels: Array) -> Integers:
    """The position of each label among `levels`, or -1."""
    kinds = {labels.dtype.kind, levels.dtype.kind}
    # Numbers of two kinds would be compared as floats.
    comparable = len(kinds) == 1 or (kinds <= set("biuf") and not is_large(levels))
    if not len(levels) or "O" in kinds or not comparable:
        if kinds in ({"M", "O"}, {"M", "U"}, {"m", "O"}):
            unit = "M8" if "M" in kinds else "m8"
            try:
                return locate(_as_times(labels, unit), _as_times(levels, unit))
            except TypeError, ValueError:
                return np.full(len(labels), -1)
        positions = dict(zip(levels.tolist(), range(len(levels)), strict=True))
        return np.fromiter(map(positions.get, labels.tolist(), itertools.repeat(-1)), np.int64, len(labels))
    order = np.argsort(levels)
    nearest = order[np.minimum(np.searchsorted(levels[order], labels), len(levels) - 1)]
    return np.where(levels[nearest] == labels, nearest, -1)


def recode(coded: Coded, levels: Array) -> Array:
    """Codes in terms of other levels. Nulls and labels that are not among them become -1."""
    return np.append(locate(coded.levels, levels), -1).astype(np.int32)[coded.codes]
