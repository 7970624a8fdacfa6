"""A tile's entries, and the products with them.

In a source table, a block of coded columns has ``-1 - rank`` in the place of its levels, where rank is that of its
first column. The places of a sparse block's coded columns are ``-1 - rank`` too.
"""

import math

from ..rows.source import ADDRESS, BLOCKS, DTYPE, LEVELS, ORDER, SPARSE, TARGET, WIDTH
from ..runtime.jit import inline, inner
from ..runtime.memory import read_float, read_index, read_int32
from ..runtime.simd import HALF, fma
from ..runtime.views import Floats, load_half, store
from .state import CodedRows


@inline
def _append_codes(rows: CodedRows, codes: Floats, first: int, n: int) -> None:
    """The baseline has an entry of value 0, since lists of one length keep the loops over them predictable."""
    stops, ranks, values = rows.stops, rows.ranks, rows.values
    for i in range(n):
        code, at = codes[i], stops[i]
        ranks[at], values[at], stops[i] = first + int(code if code > 1.0 else 1.0) - 1, min(code, 1.0), at + 1


@inline
def _append_sparse(rows: CodedRows, block: int, start: int, usable: Floats, n: int) -> None:
    stops, ranks, values, paired = rows.stops, rows.ranks, rows.values, rows.paired_columns
    stored, columns = read_index(block, ADDRESS), read_index(block, ADDRESS + 1)
    pointers, places = read_index(block, ADDRESS + 2), read_index(block, ADDRESS + 3)
    order = read_index(rows.source, ORDER)
    for i in range(n):
        if len(usable) and not usable[i]:
            continue
        row, at, diagonal = read_index(order, start + i) if order else start + i, stops[i], -1
        for element in range(read_index(pointers, row), read_index(pointers, row + 1)):
            rank = -1 - read_index(places, read_int32(columns, element))
            if rank >= 0:
                ranks[at], values[at] = rank, read_float(stored, element)
                diagonal = at if rank >= paired else diagonal
                at += 1
        if diagonal >= 0:
            ranks[diagonal], ranks[at - 1] = ranks[at - 1], ranks[diagonal]
            values[diagonal], values[at - 1] = values[at - 1], values[diagonal]
        stops[i] = at


@inner
def list_entries(rows: CodedRows, tile: Floats, start: int, usable: Floats, n: int) -> None:
    """List the entries of the `n` rows from position `start`, which `tile` holds. A null gives the value NaN.

    Rows that are 0 in `usable`, unless it is empty, get none that is not 0. Their codes must have been cleared.
    """
    stops, depth = rows.stops, rows.depth
    for i in range(rows.tile_length):
        stops[i] = i * depth
    for number in range(read_index(rows.source, BLOCKS)):
        block = rows.source + 8 * WIDTH * (number + 1)
        first = -1 - read_index(block, LEVELS)
        if first >= 0 and read_index(block, DTYPE) == SPARSE:
            _append_sparse(rows, block, start, usable, n)
        elif first >= 0:
            _append_codes(rows, tile[read_index(block, TARGET)], first, n)


@inner
def add_effects(rows: CodedRows, effects: Floats, out: Floats, first: int, stop: int) -> None:
    """out[i] += sum over row i's entries of value effects[rank], for first <= i < stop."""
    stops, ranks, values, depth = rows.stops, rows.ranks, rows.values, rows.depth
    for i in range(first, stop):
        effect = 0.0
        for at in range(i * depth, stops[i]):
            effect += values[at] * effects[ranks[at]]
        out[i] += effect


@inner
def add_by_rank(rows: CodedRows, vector: Floats, out: Floats, n: int) -> None:
    """out[rank] += value vector[i], for each entry of each row i < n."""
    stops, ranks, values, depth = rows.stops, rows.ranks, rows.values, rows.depth
    for i in range(n):
        factor = vector[i]
        for at in range(i * depth, stops[i]):
            out[ranks[at]] += values[at] * factor


@inline
def quadratic_form(rows: CodedRows, matrix: Floats, i: int) -> float:
    """e' matrix e, for row i's entries e. Of the symmetric `matrix`, it reads the diagonal and the paired columns."""
    ranks, values, first, form = rows.ranks, rows.values, i * rows.depth, 0.0
    for at in range(first, rows.stops[i]):
        own, others = matrix[ranks[at]], 0.0
        for before in range(first, at):
            others += own[ranks[before]] * values[before]
        form += values[at] * (2.0 * others + own[ranks[at]] * values[at])
    return form


@inline
def widen_extents(rows: CodedRows, extent: Floats, n: int) -> None:
    """extent[rank] = the largest magnitude of a value so far."""
    stops, ranks, values, depth = rows.stops, rows.ranks, rows.values, rows.depth
    for i in range(n):
        for at in range(i * depth, stops[i]):
            if math.fabs(values[at]) > extent[ranks[at]]:
                extent[ranks[at]] = math.fabs(values[at])


@inner
def add_entry_products(rows: CodedRows, tile: Floats, weights: Floats, pair: int, crossed: Floats, n: int) -> None:
    """Add each entry's weighted products with the dense columns, with itself, and with the entries before it.

    The first two go to the recent sums of `pair`, and the last to `crossed` (coded_columns, paired_columns).
    """
    stops, ranks, values, depth = rows.stops, rows.ranks, rows.values, rows.depth
    by_row, dense = rows.by_row, rows.dense_columns
    products, squares = rows.recent_products[pair], rows.recent_squares[pair]
    for j in range(dense):
        column = tile[j]
        for i in range(n):
            by_row[i, j] = column[i] * weights[i]
    for j in range(0, dense, HALF):
        for i in range(n):
            weighted = load_half(by_row, (i, j))
            for at in range(i * depth, stops[i]):
                rank = ranks[at]
                store(products, (rank, j), fma(weighted, values[at], load_half(products, (rank, j))))
    for i in range(n):
        first, weight = i * depth, weights[i]
        for at in range(first, stops[i]):
            rank, factor = ranks[at], weight * values[at]
            squares[rank] += factor * values[at]
            own = crossed[rank]
            for before in range(first, at):
                own[ranks[before]] += factor * values[before]
