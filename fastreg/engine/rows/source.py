"""The table that tells kernels where the caller's numbers are, and the copying of them into a tile.

Row 0 of the table selects rows. Model b reads positions ``starts[b]`` to ``stops[b]``, or 0 to `length` when
there are no such arrays. Position t is row ``order[t]``, or row t when there is no such array.

Each later row is a block of `count` columns whose element (model, row, column) lies at
``address + model * model_stride + row * row_stride + column * column_stride``. They go to the tile's rows from
`target` on. A block with `levels` is one column of codes, and becomes an indicator for each level but the first.
A block of dtype `SPARSE` is a CSR matrix, whose first three fields are the addresses of its three arrays. A fourth
address, if not 0, is that of each column's place among the `count` rows; columns whose place is -1 add their
magnitudes to the last row. A block of dtype `LOOKUP` takes absorbed effects off those before it: see `lookups`.
"""

import math

from ..linalg.products import fill
from ..runtime.jit import inline, inner
from ..runtime.memory import (
    ITEM_SIZES,
    prefetch,
    queue,
    read_ahead,
    read_float,
    read_four,
    read_index,
    read_int32,
    read_run,
    read_square,
)
from ..runtime.simd import LANES, where
from ..runtime.structs import padded
from ..runtime.views import Floats, Integers, integers_at, load, span, store
from .lookups import LOOKUP, subtract
from .state import TILE, Rows

WIDTH = 9
BLOCKS, LENGTH, ORDER, STARTS, STOPS, ORDER_LENGTH = range(6)
ADDRESS, MODEL_STRIDE, ROW_STRIDE, COLUMN_STRIDE, DTYPE, COUNT, TARGET, LEVELS, MISSING = range(WIDTH)

SPARSE = -1

NO_CODE = -(2**63)
"""The `missing` code of a block that has none."""

_LEAD = 4096
"""The bytes by which prefetching stays ahead of reading."""

_CACHED = 1 << 14
"""The rows up to which data that is read out of order is likely to be in the cache already."""


@inline
def select(rows: Rows, source: int, model: int) -> None:
    """Point `rows` at all of one model's rows."""
    starts, stops = read_index(source, STARTS), read_index(source, STOPS)
    rows.source, rows.model = source, model
    rows.start = read_index(starts, model) if starts else 0
    rows.stop = read_index(stops, model) if stops else read_index(source, LENGTH)


@inner
def _scatter(block: int, first: int, index: Integers, tile: Floats, n: int) -> None:
    values, columns, pointers = read_index(block, 0), read_index(block, 1), read_index(block, 2)
    places, last = read_index(block, 3), len(tile) - 1
    for j in range(len(tile)):
        fill(tile[j], n, 0.0)
    for i in range(n):
        row = first + index[i]
        for at in range(read_index(pointers, row), read_index(pointers, row + 1)):
            column, value = read_int32(columns, at), read_float(values, at)
            place = read_index(places, column) if places else column
            tile[last if place < 0 else place, i] += abs(value) if place < 0 else value


@inline
def _follow(stream: Integers, address: int, size: int) -> None:
    """Aim `stream` at what follows the `size` bytes at `address`, which are about to be read."""
    if not address <= stream[0] <= address + 2 * size + _LEAD:
        stream[0] = address
    stream[1] = address + 2 * size + _LEAD


@inline
def _row_numbers(rows: Rows, order: int, start: int, n: int) -> Integers:
    """The rows at `n` positions, padded to whole vectors. Without an order, they count from `start`."""
    index, length = rows.index, padded(n)
    if order and n == length:
        return integers_at(order + 8 * start, n)
    if order or rows.indexed != n:
        for i in range(length):
            index[i] = read_index(order, start + min(i, n - 1)) if order else min(i, n - 1)
    rows.indexed = 0 if order else n
    return index


@inner
def gather(rows: Rows, tile: Floats, start: int, n: int) -> None:
    """Copy `n` rows from position `start` into `tile` as float64. The last row also pads the last vector."""
    order, stream, length = read_index(rows.source, ORDER), rows.stream, padded(n)
    first, scattered = 0 if order else start, order != 0 and read_index(rows.source, LENGTH) > _CACHED
    index = later = _row_numbers(rows, order, start, n)
    if scattered and start + n + length <= read_index(rows.source, ORDER_LENGTH):
        later = integers_at(order + 8 * (start + n), length)
    stream[2], by_column = 0, read_index(rows.source, LENGTH) > _CACHED

    for number in range(read_index(rows.source, BLOCKS)):
        block = rows.source + 8 * WIDTH * (number + 1)
        stride, across = read_index(block, ROW_STRIDE), read_index(block, COLUMN_STRIDE)
        address = read_index(block, ADDRESS) + rows.model * read_index(block, MODEL_STRIDE) + first * stride
        dtype, count, target = read_index(block, DTYPE), read_index(block, COUNT), read_index(block, TARGET)

        if dtype == LOOKUP:
            subtract(block, rows.model, tile, start, length)
            continue
        if dtype == SPARSE:
            _scatter(block, first, index, span(tile, target, count), length)
            continue

        squares = count & -4 if across == ITEM_SIZES[dtype] else 0
        streamed = squares and not order and 0 < stride <= 2 * count * across
        if streamed:
            by_column = False
            _follow(stream, address, n * stride)
        if squares:
            for i in range(0, length, 4):
                a, b = address + index[i] * stride, address + index[i + 1] * stride
                c, d = address + index[i + 2] * stride, address + index[i + 3] * stride
                if streamed:
                    read_ahead(stream, max((d + stride + _LEAD - stream[0]) >> 6, squares >> 3))
                if scattered:
                    for k in range(i, i + 4):
                        for at in range(0, count * across + 56, 64):
                            prefetch(address + later[k] * stride + min(at, (count - 1) * across))
                for j in range(0, squares, 4):
                    at = j * across
                    columns = read_square(dtype, (a + at, b + at, c + at, d + at))
                    store(tile, (target + j, i), columns[0])
                    store(tile, (target + j + 1, i), columns[1])
                    store(tile, (target + j + 2, i), columns[2])
                    store(tile, (target + j + 3, i), columns[3])

        adjacent = n & -LANES if stride == ITEM_SIZES[dtype] and not order else 0
        for j in range(squares, count):
            column = address + j * across
            if adjacent and by_column:
                queue(stream, column + 2 * TILE * stride, n * stride)
            for i in range(0, adjacent, LANES):
                for line in range(0, LANES, 8):
                    prefetch(column + (i + line + TILE) * stride)
                store(tile, (target + j, i), read_run(dtype, (column + i * stride,)))
            for i in range(adjacent, length, 4):
                a, b = column + index[i] * stride, column + index[i + 1] * stride
                c, d = column + index[i + 2] * stride, column + index[i + 3] * stride
                if not order:
                    prefetch(a + TILE * stride)
                elif scattered and not squares:
                    prefetch(column + later[i] * stride)
                    prefetch(column + later[i + 1] * stride)
                    prefetch(column + later[i + 2] * stride)
                    prefetch(column + later[i + 3] * stride)
                store(tile, (target + j, i), read_four(dtype, (a, b, c, d)))

        missing, levels = read_index(block, MISSING), read_index(block, LEVELS)
        if missing != NO_CODE:
            for j in range(target, target + count):
                for i in range(0, length, LANES):
                    x = load(tile, (j, i))
                    store(tile, (j, i), where(x == missing, math.nan, x))
        for level in range(levels - 1, 0, -1):  # The first indicator replaces the codes, so it comes last.
            for i in range(0, length, LANES):
                codes = load(tile, (target, i))
                store(tile, (target + level - 1, i), where(codes == level, 1.0, codes * 0.0))
