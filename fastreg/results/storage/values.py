"""Labels and other plain values as JSON that keeps their types.

None, booleans, integers, finite floats, text and lists stand for themselves. Anything else is an object with
one entry, ``{type: content}``.
"""

import datetime as dt
import math
import sys
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from ...core.extras import require
from ...inputs.columns import Array


def expect(condition: Any, complaint: str) -> None:
    """Refuse a file in which `condition` is false."""
    if not condition:
        raise ValueError(complaint)


def _pandas() -> Any:
    return require("pandas", "formula")


def _moment(value: dt.datetime) -> list[Any]:
    return [value.isoformat(), getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)]


def _in_zone(value: Any, zone: str | None) -> Any:
    return value if zone is None else value.astimezone(zoneinfo.ZoneInfo(zone))


# For each type, how to write a value and how to read it. A subclass comes before its base.
_STANDARD: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    float: (repr, float),
    tuple: (list, tuple),
    bytes: (bytes.hex, bytes.fromhex),
    Decimal: (str, Decimal),
    uuid.UUID: (str, uuid.UUID),
    dt.datetime: (_moment, lambda parts: _in_zone(dt.datetime.fromisoformat(parts[0]), parts[1])),
    dt.date: (dt.date.isoformat, dt.date.fromisoformat),
    dt.time: (dt.time.isoformat, dt.time.fromisoformat),
    dt.timedelta: (lambda span: [span.days, span.seconds, span.microseconds], lambda parts: dt.timedelta(*parts)),
}
_PANDAS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "Timestamp": (_moment, lambda parts: _in_zone(_pandas().Timestamp(parts[0]), parts[1])),
    "Timedelta": (lambda span: span.to_timedelta64(), lambda span: _pandas().Timedelta(span)),
    "Interval": (lambda span: [span.left, span.right, span.closed], lambda parts: _pandas().Interval(*parts)),
    "Period": (
        lambda span: [span.ordinal, span.freqstr],
        lambda parts: _pandas().Period(ordinal=parts[0], freq=parts[1]),
    ),
}
_READERS = {kind.__name__: read for kind, (_, read) in _STANDARD.items()}
_READERS |= {name: read for name, (_, read) in _PANDAS.items()}
_READERS |= {"dict": dict, "objects": lambda items: np.fromiter(items, object, len(items))}


def pack(value: Any, arrays: dict[str, Array]) -> Any:
    """A value as JSON. The NumPy arrays in it are added to `arrays`, and referred to by name."""
    if value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, np.str_):
        return str(value)
    if isinstance(value, list):
        return [pack(item, arrays) for item in value]
    if isinstance(value, Mapping):
        return {"dict": [[pack(key, arrays), pack(item, arrays)] for key, item in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT" and value.ndim == 1:
        return {"objects": pack(value.tolist(), arrays)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufmMSU":
        name = f"array_{len(arrays)}"
        arrays[name] = np.asarray(value)
        return {"array": name}
    for name, (write, _) in _PANDAS.items():
        if "pandas" in sys.modules and isinstance(value, getattr(_pandas(), name)):
            return {name: pack(write(value), arrays)}
    for kind, (write, _) in _STANDARD.items():
        if isinstance(value, kind):
            return {kind.__name__: pack(write(value), arrays)}
    raise TypeError(
        f"cannot save {value!r:.60} of type {type(value).__name__}: "
        "labels and a formula's constants must be numbers, text, dates or the like"
    )


def unpack(packed: Any, arrays: Mapping[str, Array]) -> Any:
    """The value that `pack` was given."""
    if isinstance(packed, list):
        return [unpack(item, arrays) for item in packed]
    if not isinstance(packed, dict):
        return packed
    [(kind, content)] = packed.items()
    if kind == "array":
        return arrays[content][()]
    expect(kind in _READERS, f"it has a value of the unknown type {kind!r}")
    return _READERS[kind](unpack(content, arrays))
