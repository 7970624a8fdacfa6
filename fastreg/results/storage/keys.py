"""A batch's keys as plain values, with the dtypes that they had in the caller's frame."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd

from ...inputs.columns import wrap
from ...inputs.groups import Keys
from .values import expect

# The narwhals dtypes that are restored, and the arguments that each takes.
_DTYPES: dict[str, tuple[str, ...]] = {
    **{f"{kind}{bits}": () for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(["Float32", "Float64", "Boolean", "String", "Categorical", "Date", "Time", "Binary"], ()),
    "Datetime": ("time_unit", "time_zone"),
    "Duration": ("time_unit",),
    "Decimal": ("precision", "scale"),
    "Enum": ("categories",),
}


def _describe_dtype(series: Any) -> dict[str, Any]:
    library = series.implementation.value
    if library != "pandas":
        name = type(series.dtype).__name__
        return {"library": library, "name": name} | {key: getattr(series.dtype, key) for key in _DTYPES.get(name, ())}
    dtype = series.to_native().dtype
    described = {"library": library, "name": str(dtype), "time_zone": getattr(series.dtype, "time_zone", None)}
    if dtype == "category":
        return described | {"categories": np.asarray(dtype.categories), "ordered": bool(dtype.ordered)}
    return described


def _pandas_series(keys: Keys, number: int, dtype: dict[str, Any]) -> Any:
    levels, codes = keys.levels[number], keys.codes[number]
    distinct = pd.Series(levels, dtype=object if levels.dtype == object else None)
    if dtype["time_zone"]:
        distinct = pd.to_datetime(distinct, utc=True)
    if dtype["name"] == "category":
        distinct = distinct.astype(pd.CategoricalDtype(dtype["categories"], dtype["ordered"]))
    else:
        distinct = distinct.astype(dtype["name"])
    return wrap(distinct.reindex(codes).reset_index(drop=True).rename(keys.names[number]))


def _series(keys: Keys, number: int, dtype: dict[str, Any]) -> Any:
    if dtype["library"] == "pandas":
        return _pandas_series(keys, number, dtype)
    labels, name = keys.column(number), dtype["name"]
    values = labels.tolist() if labels.dtype.kind in "OUS" else labels
    series = nw.new_series(keys.names[number], values, backend=dtype["library"])
    if labels.dtype.kind == "f":
        series = series.fill_nan(None)
    if dtype.get("time_zone"):
        series = series.dt.replace_time_zone("UTC").dt.convert_time_zone(dtype["time_zone"])
    arguments = [dtype[key] for key in _DTYPES[name]]
    return series.cast(getattr(nw, name)(*arguments))


def _restorable_dtype(keys: Keys, number: int, series: Any) -> dict[str, Any] | None:
    """A description from which the column comes back, if there is one.

    Libraries cannot read all the names that they write. Without a dtype, a table shows the labels as they are.
    """
    choices = [series]
    if getattr(series.dtype, "time_zone", None):  # A zone without a name gives way to UTC.
        choices.append(series.dt.convert_time_zone("UTC"))
    for choice in choices:
        with contextlib.suppress(Exception):  # Each library has its own.
            dtype = _describe_dtype(choice)
            if _series(keys, number, dtype).null_count() == choice.null_count():
                return dtype
    return None


def describe_keys(keys: Keys) -> dict[str, Any]:
    """Keys as values that `pack` takes."""
    dtypes = [_restorable_dtype(keys, number, series) for number, series in enumerate(keys.series or ())]
    return {
        "names": keys.names,
        "levels": keys.levels,
        "codes": keys.codes,
        "dtypes": dtypes if dtypes and all(dtypes) else None,
    }


def rebuild_keys(fields: dict[str, Any], backend: str | None) -> Keys:
    """The keys that `describe_keys` was given, for tables of the library `backend`."""
    codes, dtypes = fields["codes"], fields["dtypes"]
    expect(codes.ndim == 2 and codes.dtype.kind == "i", "the keys' codes are not a matrix of integers")
    keys = Keys(fields["names"], fields["levels"], codes.astype(np.int64))
    expect(len(keys.names) == len(keys.levels) == len(codes) > 0, "the keys' columns differ in number")
    for levels, own in zip(keys.levels, codes, strict=True):
        expect(levels.ndim == 1 and ((own >= 0) & (own <= len(levels))).all(), "a key has no label")
    if not dtypes or any(dtype["library"] != backend for dtype in dtypes):
        return keys
    return replace(keys, series=tuple(_series(keys, number, dtypes[number]) for number in range(len(codes))))
