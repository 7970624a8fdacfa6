"""Taking absorbed effects off rows as they are packed, so that no demeaned copy of the data exists.

A lookup is a row of a source table, after the blocks that it acts on. Position t of model b has the level
``codes[bases[b] + t]``. That level's row of a float64 table is taken from the design's `count` columns, and its next
element from the tile's row `target`, which is the offset.
"""

from ..linalg.products import fill
from ..runtime.jit import inline, inner
from ..runtime.memory import prefetch, read_float, read_index, read_int32, read_square
from ..runtime.simd import LANES, Lanes
from ..runtime.views import Floats, load_four, store

CODES, BASES, TABLE, STRIDE, _, COUNT, TARGET, KEPT, BLANK = range(9)
"""A lookup's fields. `KEPT` is 0, or the address of a factor (models, count) for each column, which is 0 or 1.
`BLANK` says that no block has filled the offset's row."""

LOOKUP = -100
"""The dtype of a lookup."""

LEFT_OUT, NEUTRAL, AT_LOWEST, AT_HIGHEST, FIRST_LEVEL = range(5)
"""Codes that are no level. Their table rows make the offset NaN, leave it alone, or make the response certain."""

_FLOAT64, _AHEAD = 0, 32

SPARE_CODES = _AHEAD + LANES
"""How far passes read past the last position."""


@inline
def _take_off(row: Floats, i: int, values: Lanes) -> None:
    store(row, i, load_four(row, i) - values)


@inner
def subtract(lookup: int, model: int, tile: Floats, start: int, n: int) -> None:
    """Apply the lookup at an address to the `n` rows from position `start`."""
    codes = read_index(lookup, CODES) + 4 * (read_index(read_index(lookup, BASES), model) + start)
    table, stride = read_index(lookup, TABLE), read_index(lookup, STRIDE)
    q, offset, kept = read_index(lookup, COUNT), read_index(lookup, TARGET), read_index(lookup, KEPT)
    if read_index(lookup, BLANK):
        fill(tile[offset], n, 0.0)
    for j in range(0, q + 1, 4):
        first, second = tile[j if j < q else offset], tile[j + 1 if j + 1 < q else offset]
        third, fourth = tile[j + 2 if j + 2 < q else offset], tile[j + 3 if j + 3 < q else offset]
        at = table + 8 * j
        for i in range(0, n, 4):
            if j & 7 == 0:
                for later in range(4):
                    prefetch(at + read_int32(codes, i + _AHEAD + later) * stride)
            a, b = at + read_int32(codes, i) * stride, at + read_int32(codes, i + 1) * stride
            c, d = at + read_int32(codes, i + 2) * stride, at + read_int32(codes, i + 3) * stride
            columns = read_square(_FLOAT64, (a, b, c, d))
            _take_off(first, i, columns[0])
            if j + 1 <= q:
                _take_off(second, i, columns[1])
            if j + 2 <= q:
                _take_off(third, i, columns[2])
            if j + 3 <= q:
                _take_off(fourth, i, columns[3])
    if kept:
        for j in range(q):
            factor = read_float(kept, model * q + j)
            for i in range(n):  # Columns of a certain row could only make it less so.
                tile[j, i] *= 0.0 if AT_LOWEST <= read_int32(codes, i) <= AT_HIGHEST else factor
