"""The table that tells kernels where the caller's numbers are, and the copying of them into a tile.

Row 0 of the table selects rows. Model b reads positions ``starts[b]`` to ``stops[b]``, or 0 to `length` when
there are no such arrays. Position t is row ``order[t]``, or row t when there is no such array.

Each later row is a block of `count` columns whose element (model, row, column) lies at
``address + model * model_stride + row * row_stride + column * column_stride``. They go to the tile's rows from
`target` on. A block with `levels` is one column of codes, and becomes an indicator for each level but the first.
A block of dtype `SPARSE` is a CSR matrix, whose first three fields are the addresses of its three arrays.
"""

import math

from .jit import inline, inner
from .memory import ITEM_SIZES, read_float, read_four, read_index, read_int32, read_run, read_square
from .products import fill
from .simd import LANES, where
from .state import Rows
from .structs import padded
from .views import Floats, Integers, load, span, store

WIDTH = 9
BLOCKS, LENGTH, ORDER, STARTS, STOPS = range(5)
ADDRESS, MODEL_STRIDE, ROW_STRIDE, COLUMN_STRIDE, DTYPE, COUNT, TARGET, LEVELS, MISSING = range(WIDTH)

SPARSE = -1

NO_CODE = -(2**63)
"""The `missing` code of a block that has none."""


@inline
def select(rows: Rows, source: int, model: int) -> None:
    """Point `rows` at all of one model's rows."""
    starts, stops = read_index(source, STARTS), read_index(source, STOPS)
    rows.source, rows.model = source, model
    rows.start = read_index(starts, model) if starts else 0
    rows.stop = read_index(stops, model) if stops else read_index(source, LENGTH)


@inner
def _scatter(block: int, index: Integers, tile: Floats, n: int) -> None:
    values, columns, pointers = read_index(block, 0), read_index(block, 1), read_index(block, 2)
    for j in range(len(tile)):
        fill(tile[j], n, 0.0)
    for i in range(n):
        for at in range(read_index(pointers, index[i]), read_index(pointers, index[i] + 1)):
            tile[read_int32(columns, at), i] += read_float(values, at)


@inner
def gather(rows: Rows, tile: Floats, start: int, n: int) -> None:
    """Copy `n` rows from position `start` into `tile` as float64. The last row also pads the last vector."""
    order, index, length = read_index(rows.source, ORDER), rows.index, padded(n)
    if order:
        for i in range(length):
            index[i] = read_index(order, start + min(i, n - 1))
    else:
        for i in range(length):
            index[i] = start + min(i, n - 1)

    for number in range(read_index(rows.source, BLOCKS)):
        block = rows.source + 8 * WIDTH * (number + 1)
        address = read_index(block, ADDRESS) + rows.model * read_index(block, MODEL_STRIDE)
        stride, across = read_index(block, ROW_STRIDE), read_index(block, COLUMN_STRIDE)
        dtype, count, target = read_index(block, DTYPE), read_index(block, COUNT), read_index(block, TARGET)

        if dtype == SPARSE:
            _scatter(block, index, span(tile, target, count), length)
            continue

        squares = count & -4 if across == ITEM_SIZES[dtype] else 0
        for i in range(0, length if squares else 0, 4):
            a, b = address + index[i] * stride, address + index[i + 1] * stride
            c, d = address + index[i + 2] * stride, address + index[i + 3] * stride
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
            for i in range(0, adjacent, LANES):
                store(tile, (target + j, i), read_run(dtype, (column + (start + i) * stride,)))
            for i in range(adjacent, length, 4):
                a, b = column + index[i] * stride, column + index[i + 1] * stride
                c, d = column + index[i + 2] * stride, column + index[i + 3] * stride
                store(tile, (target + j, i), read_four(dtype, (a, b, c, d)))

        missing, levels = read_index(block, MISSING), read_index(block, LEVELS)
        for j in range(target, target + count if missing != NO_CODE else 0):
            for i in range(0, length, LANES):
                x = load(tile, (j, i))
                store(tile, (j, i), where(x == missing, math.nan, x))
        for level in range(levels - 1, 0, -1):  # The first indicator replaces the codes, so it comes last.
            for i in range(0, length, LANES):
                codes = load(tile, (target, i))
                store(tile, (target + level - 1, i), where(codes == level, 1.0, codes * 0.0))
