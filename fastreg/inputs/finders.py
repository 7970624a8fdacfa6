"""A record's numbers, labels and keys, in plain Python. `fastreg.inputs.one_row` says when these may raise."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .columns import Array
from .groups import Keys
from .records import kind_of, kinds_among

Record = Mapping[Any, Any]


def number(value: Any) -> float:
    """A finite number as a float."""
    if kind_of(type(value)) not in ("numbers", "True or False") or not math.isfinite(value):
        raise ValueError(value)
    return float(value)


def known(position: int) -> int:
    """A position that a finder has found."""
    if position < 0:
        raise LookupError(position)
    return position


def finder(levels: Array) -> Callable[[Any], int]:
    """From a label to its position among `levels`, or -1."""
    kinds = kinds_among(levels[:100]) - {"dates", "durations"}
    positions = {label: position for position, label in enumerate(levels.tolist())}

    def find(label: Any) -> int:
        if kind_of(type(label)) not in kinds or label != label:
            raise TypeError(label)
        return positions.get(label, -1)

    return find


def key_finder(keys: Keys, names: Sequence[Any]) -> Callable[[Record], int]:
    """From a record that has its key under some `names` to the number of that key, or -1."""
    finders = list(zip(names, map(finder, keys.levels), strict=True))
    numbers = {codes: position for position, codes in enumerate(zip(*keys.codes.tolist(), strict=True))}
    return lambda record: numbers.get(tuple([find(record[name]) for name, find in finders]), -1)
