"""``frequencies=``: each row stands for so many copies of itself."""

from typing import Any

import numpy as np

from ..engine.runtime.views import Floats
from .blocks import Block
from .columns import Array, as_numbers

MOST_COPIES = 2.0**53
"""Beyond this a float64 cannot tell whole numbers from others."""

_MOST_REPEATED = 20_000_000


def is_invalid(frequencies: Array) -> Array:
    """Where frequencies are neither counts nor missing."""
    return np.asarray((frequencies < 0) | (frequencies > MOST_COPIES) | (np.floor(frequencies) < frequencies))


def check_frequencies(frequencies: Array) -> None:
    """Raise unless every frequency is a count or missing."""
    if (wrong := is_invalid(frequencies)).any():
        raise ValueError(
            f"frequencies must be whole numbers of at least 0, but row {np.argmax(wrong)} has "
            f"{frequencies[wrong][0]:g}: for other numbers use weights="
        )


def total_weights(frequencies: Block, weights: Block | None) -> Block:
    """The weight of all a row's copies together. A negative one marks an invalid frequency for the engine."""
    copies = np.asarray(frequencies.values, np.float64)
    with np.errstate(invalid="ignore"):
        product: Floats = copies if weights is None else copies * weights.values
    if weights is not None:  # A row that is not there has no missing value either.
        product[(copies == 0) | (weights.values == 0)] = 0.0
    wrong = is_invalid(copies)
    return Block(np.where(wrong, -1.0, product) if wrong.any() else product)


def repeat_rows(table: Any, frequencies: Any) -> Any:
    """The table with its rows repeated, for a formula whose transforms learn from them."""
    copies = np.nan_to_num(np.asarray(as_numbers(frequencies, "frequencies"), np.float64))
    if copies.shape != (len(table),) or copies.sum() > max(_MOST_REPEATED, 4 * len(table)):
        raise ValueError(
            "with frequencies=, a transform that learns from the rows, such as center or bs, needs one frequency a "
            f"row and at most {_MOST_REPEATED:,} in all: make its columns first"
        )
    return table[np.repeat(np.arange(len(table)), np.where(is_invalid(copies), 0, copies).astype(np.int64))]
