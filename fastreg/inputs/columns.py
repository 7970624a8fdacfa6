"""Reading arrays, series and tables of any library as NumPy arrays, without a copy where possible."""

import sys
from collections.abc import Iterator, KeysView
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import narwhals as nw

from ..engine.runtime.memory import DTYPES

Array = NDArray[Any]

CODES = {dtype: code for code, dtype in enumerate(DTYPES)} | {np.dtype(bool): DTYPES.index(np.dtype("u1"))}
"""The engine's code for each dtype that it reads in place."""

_POLARS_NUMBERS = frozenset(["Float64", "Float32", "Int64", "Int32", "Int16", "Int8"])
FRAME_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals", "duckdb", "_duckdb", "ibis", "pyspark", "sqlframe")


def library_of(value: Any) -> str:
    """The top-level package that defines the type of `value`, or a frame type that it extends."""
    packages = [kind.__module__.partition(".")[0] for kind in type(value).__mro__]
    return next((package for package in packages if package in FRAME_LIBRARIES), packages[0])


def is_sparse(value: Any) -> bool:
    """Whether `value` is a SciPy sparse matrix or array."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def is_dask(value: Any) -> bool:
    """Whether `value` is a Dask collection."""
    # xarray has Dask's methods even for data in memory, which has no chunks.
    return hasattr(type(value), "__dask_graph__") and getattr(value, "chunks", ()) is not None


def wrap(value: Any) -> Any:
    """A table or series as a narwhals object, and anything else as it is."""
    if type(value) is np.ndarray:
        return value
    if is_dask(value):
        raise TypeError(
            "this call would load a Dask collection into memory: compute() it first if it fits. Dask input "
            "is for the fitting functions (as X, y or data), scan (as G) and predict (as X), and not for "
            "rolling, bootstrap, path, evaluate or diagnose"
        )
    if (library := library_of(value)) not in FRAME_LIBRARIES:
        return value
    if library == "pyarrow" and isinstance(value, sys.modules["pyarrow"].Array):
        value = sys.modules["pyarrow"].chunked_array([value])
    elif library == "pyarrow" and isinstance(value, sys.modules["pyarrow"].RecordBatch):
        value = sys.modules["pyarrow"].Table.from_batches([value])
    elif library == "pandas" and isinstance(value, sys.modules["pandas"].MultiIndex):
        value = value.to_frame(index=False)
        value.attrs["unlabelled"] = True
    elif library == "pandas" and not hasattr(value, "iloc"):  # An Index, Categorical or extension array.
        value = sys.modules["pandas"].Series(value)
        value.attrs["unlabelled"] = True
    wrapped = nw.from_native(_without_views(value) if library == "pyarrow" else value, allow_series=True)
    return wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped


def _without_views(values: Any) -> Any:
    """An Arrow table or column whose text is not of the view type, which Polars gives and few functions take."""
    arrow = sys.modules["pyarrow"]

    def plain(kind: Any) -> Any:
        if arrow.types.is_dictionary(kind):
            return arrow.dictionary(kind.index_type, plain(kind.value_type), kind.ordered)
        return arrow.large_string() if kind == arrow.string_view() else kind

    if not isinstance(values, arrow.Table):
        return values if plain(values.type) == values.type else values.cast(plain(values.type))
    schema = arrow.schema([field.with_type(plain(field.type)) for field in values.schema])
    return values if schema == values.schema else values.cast(schema)


def is_table(wrapped: Any) -> bool:
    """Whether a result of `wrap` is a table."""
    return hasattr(type(wrapped), "to_native") and hasattr(type(wrapped), "columns")


def is_series(wrapped: Any) -> bool:
    """Whether a result of `wrap` is a series."""
    return hasattr(type(wrapped), "to_native") and not hasattr(type(wrapped), "columns")


def is_sequence(value: Any) -> bool:
    """Whether a value holds several, unlike text or a number."""
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def as_table(data: Any) -> Any:
    """The ``data=`` argument as a narwhals table."""
    table = wrap(data)
    if not is_table(table):
        raise TypeError(f"data must be a pandas, Polars or PyArrow table, not {type(data).__name__}")
    return table


def as_names(value: Any, table: Any) -> Any:
    """The column names that an argument gives, as one name or a list; or None if it holds a value for each row."""
    if isinstance(value, str | int | np.integer):
        return value.item() if isinstance(value, np.generic) else value
    is_list = isinstance(value, list | tuple)
    if not (is_list or isinstance(value, np.ndarray | KeysView) or hasattr(value, "get_indexer")):
        return None
    if getattr(value, "ndim", 1) != 1 or not len(value) or (not is_list and len(value) > len(table.columns)):
        return None
    if not all(isinstance(name, str | int | np.integer) for name in value):
        return None
    names = [name.item() if isinstance(name, np.generic) else name for name in value]
    if len(set(names)) == len(names) and set(names).issubset(table.columns):
        return names
    # Text that cannot be one label a row is a list with a wrong name, which the lookup will report.
    is_text = is_list and all(isinstance(name, str) for name in names)
    return (
        names
        if is_text and (len(names) <= len(table.columns) if is_dask(table) else len(names) != len(table))
        else None
    )


def positions_of(table: Any, names: Any) -> list[int]:
    """Where a table has some columns, or an error that lists its columns."""
    positions = {name: position for position, name in enumerate(table.columns)}
    for name in names:
        if name not in positions:
            shown = ", ".join(map(repr, table.columns[:20])) + (", ..." if len(positions) > 20 else "")
            raise ValueError(f"the data has no column {name!r}; its columns are {shown}")
    return [positions[name] for name in names]


def column(table: Any, name: Any) -> Any:
    """A table's column, or an error that lists its columns."""
    try:
        return table.get_column(name)
    except Exception:  # Each library has its own. Checking first would list the columns for every one.
        positions_of(table, [name])
        raise


def _each_column(arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The arguments, with the lists of series among them taken apart."""
    for name, value in arguments.items():
        if isinstance(value, list | tuple) and any(
            hasattr(part, "iloc") or isinstance(part, tuple) for part in value[:4]
        ):
            yield from _each_column({f"{name}[{at}]": part for at, part in enumerate(value[:64])})
        else:
            yield name, value


def check_indexes(**arguments: Any) -> None:
    """Refuse pandas objects that pandas would align differently from their positions."""
    first = None
    for name, wrapped in _each_column(arguments):
        native = wrapped.to_native() if hasattr(wrapped, "to_native") else wrapped
        if hasattr(native, "iloc") and not native.attrs.get("unlabelled"):  # type: ignore[union-attr]
            first = first or (name, native.index)  # type: ignore[union-attr]
            if len(native.index) == len(first[1]) and not native.index.equals(first[1]):  # type: ignore[union-attr]
                raise ValueError(
                    f"the pandas indexes of {first[0]} and {name} differ, so it is unclear which rows go together; "
                    "align them, or pass .to_numpy() to match rows by position"
                )


def read_only(array: Array) -> Array:
    """A view that cannot be written to. It also gives a kernel one signature, whoever owns the array."""
    view = array.view()
    view.flags.writeable = False
    return view


def is_null(value: Any) -> bool:
    """Whether a Python object stands for a missing value."""
    same = value == value  # pandas.NA answers with itself.
    return value is None or not (same is True or same is np.True_)


def plain_numbers(native: Any) -> Array | None:
    """A pandas or Polars series of ordinary numbers as an array, or None. Narwhals would outlast a small fit."""
    dtype = getattr(native, "dtype", None)
    if isinstance(dtype, np.dtype):
        return native.values if dtype in CODES else None
    return native.to_numpy() if type(dtype).__name__ in _POLARS_NUMBERS else None


def is_large(numbers: Array) -> bool:
    """Whether some are too large for float64 to tell neighbouring integers apart."""
    return bool((numbers >= 2**53).any() or (numbers <= -(2**53)).any())


def as_array(wrapped: Any, name: str) -> Array:
    """Any array-like as an array of the dtype that comes naturally, with NaN, NaT or None where masked."""
    if is_series(wrapped):
        if (array := plain_numbers(wrapped.to_native())) is not None:
            return array
        if wrapped.dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type.
            fits = not len(wrapped.drop_nulls()) or -(2**63) <= wrapped.min() <= wrapped.max() < 2**63
            return as_array(wrapped.cast(nw.Int64), name) if fits else np.array(wrapped.to_list(), object)
        array = wrapped.to_numpy()
        if array.dtype == object and wrapped.dtype.is_numeric():
            return np.asarray(wrapped.cast(nw.Float64).to_numpy())
        return np.asarray(array)
    if isinstance(wrapped, np.ma.MaskedArray) and np.ma.is_masked(wrapped):
        if wrapped.dtype.kind in "fmM":
            return np.asarray(wrapped.filled(np.full(1, None, wrapped.dtype).flat[0]))
        as_floats = wrapped.dtype.kind in "iu" and not is_large(wrapped.compressed())
        return np.where(wrapped.mask, np.nan if as_floats else None, wrapped.data)  # type: ignore[arg-type]
    try:
        array = np.asarray(wrapped)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: its rows must have one length") from error
    # NumPy turns a list of text and NaN into text, and one of large integers into rounded floats.
    is_changed = isinstance(wrapped, list | tuple) and (
        array.dtype.kind == "U" or (array.dtype.kind == "f" and is_large(array))
    )
    return np.array(wrapped, object) if is_changed else array


def as_numbers(wrapped: Any, name: str) -> Array:
    """Any array-like as an array that the engine can read, with NaN for what is missing."""
    array = wrapped if type(wrapped) is np.ndarray else as_array(wrapped, name)
    if array.dtype in CODES:
        return array
    if array.dtype.kind in "fiu":
        native = array.dtype.newbyteorder("=")
        return array.astype(native if native in CODES else np.float32 if array.itemsize == 2 else np.float64)
    if array.dtype == object:
        values = array.ravel().tolist()
        text = next((value for value in values if isinstance(value, str | bytes)), None)
        if text is not None:
            raise TypeError(f"{name} must hold numbers, but has the text {text!r}")
        try:
            return np.array([np.nan if is_null(value) else float(value) for value in values]).reshape(array.shape)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold numbers: {error}") from error
    if array.dtype.kind in "mM":
        raise TypeError(f"{name} holds dates or durations ({array.dtype}): convert it to numbers in a unit you choose")
    kind = "text" if array.dtype.kind in "UST" else "values"
    raise TypeError(f"{name} must hold real numbers, not {kind} of dtype {array.dtype}")
