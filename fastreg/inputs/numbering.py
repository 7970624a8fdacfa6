"""Giving equal labels equal numbers, in no particular order."""

import itertools
from typing import Any

import numpy as np
lazy import narwhals as nw

from ..engine.runtime.jit import inline, kernel
from ..engine.runtime.views import Integers
from .columns import Array, read_only, wrap

FEW_ROWS = 4096
"""Up to here a sort is as quick as a hash table, and needs no compiling."""


@inline
def _scramble(word: int) -> int:
    return ((word ^ (word >> 32)) * -0x61C8864680B583EB) >> 32


@kernel
def _number_words(words: Integers, codes: Array, table: Integers, firsts: Integers) -> int:
    """Number the distinct words by first appearance, and count them; or return -1 if `firsts` is too short.

    `table` (a power of two, 2) is an empty hash table of (word, number + 1).
    """
    count, mask = 0, len(table) - 1
    for i in range(len(words)):
        word = words[i]
        # Consecutive integers, the commonest keys, get consecutive slots and never collide.
        slot = (word + _scramble(word & ~mask)) & mask
        while table[slot, 1] and table[slot, 0] != word:
            slot = (slot + (_scramble(word) | 1)) & mask
        if not table[slot, 1]:
            if count == len(firsts):
                return -1
            firsts[count] = i
            count += 1
            table[slot, 0], table[slot, 1] = word, count
        codes[i] = table[slot, 1] - 1
    return count


@kernel
def _are_alike(words: Integers, codes: Array, firsts: Integers) -> bool:
    """Whether each word equals the first that has its code."""
    differences = 0
    for i in range(len(words)):
        differences |= words[i] ^ words[firsts[codes[i]]]
    return differences == 0


def _number_hashed(words: Integers) -> tuple[Array, Integers]:
    """Give equal words equal codes, and return the codes and the first row of each."""
    words = read_only(words)
    codes, room, count = np.empty(len(words), np.int32), 1 << 9, -1
    while count < 0:
        room = min(16 * room, 1 << len(words).bit_length())
        firsts = np.empty(room, np.int64)
        count = _number_words(words, codes, np.zeros((2 * room, 2), np.int64), firsts)
    return codes, firsts[:count]


def number(values: Array) -> tuple[Array, Array]:
    """Give equal numbers or dates equal codes, and return the codes and the value of each."""
    if len(values) <= FEW_ROWS:
        return np.unique(values, return_inverse=True)[::-1]
    if values.dtype.kind == "f":
        words = (values.astype(np.float64) + 0.0).view(np.int64)  # Adding 0 turns -0 into 0.
    else:
        words = np.ascontiguousarray(values.view(np.int64) if values.itemsize == 8 else values, np.int64)
    codes, firsts = _number_hashed(words)
    return codes, values[firsts]


def number_text(series: Any) -> tuple[Array, Any]:
    """Like `number`, for a series of text or categories. A null has the code -1, or is one of the labels."""
    native = series.to_native()
    if series.implementation.is_pandas():  # Its own hash tables are several times as quick as a join.
        codes, distinct = native.factorize()
        return codes, wrap(distinct)
    if series.implementation.is_polars() and len(series) > FEW_ROWS:
        # So is the numbering of hashes. A second hash shows if two labels shared a first.
        for seed in itertools.count(0, 2):
            codes, firsts = _number_hashed(native.hash(seed).to_numpy().view(np.int64))
            if _are_alike(read_only(native.hash(seed + 1).to_numpy().view(np.int64)), codes, firsts):
                return codes, series[firsts].cast(nw.String)
    series = series.cast(nw.String) if series.dtype in (nw.Categorical, nw.Enum) else series
    distinct = series.drop_nulls().unique()
    if not len(distinct):  # Arrow cannot tell the type of an empty list of labels.
        return np.full(len(series), -1, np.int32), distinct
    codes = series.replace_strict(distinct.to_list(), range(len(distinct)), default=-1, return_dtype=nw.Int32)
    return codes.to_numpy(), distinct
