"""A tile's entries, and the products with them.

In a source table, a block of coded columns has ``-1 - rank`` in the place of its levels, where rank is that of its
first column. The places of a sparse block's coded columns are ``-1 - rank`` too.
"""

import math

from ..linalg.products import transpose
from ..rows.source import ADDRESS, BLOCKS, DTYPE, LEVELS, ORDER, SPARSE, TARGET, WIDTH
from ..runtime.jit import inline, inner
from ..runtime.memory import read_float, read_index, read_int32
from ..runtime.simd import EIGHT, fma
from ..runtime.views import Floats, load_eight, span, store
from .state import CodedRows


@inline
def _place_codes(rows: CodedRows, codes: Floats, first: int, at: int, n: int) -> None:
    """Set entry `at` of each row. The baseline's has the value 0, since lists of one length keep loops predictable."""
    ranks, values, depth = rows.ranks, rows.values, rows.depth
    for i in range(n):
        code = codes[i]
        ranks[at], values[at] = first + int(code if code > 1.0 else 1.0) - 1, 1.0 if code > 1.0 else code
        at += depth


@inline
def _append_sparse(rows: CodedRows, block: int, start: int, usable: Floats, n: int) -> None:
    stops, ranks, values, paired = rows.stops, rows.ranks, rows.values, rows.paired_columns
    stored, columns = read_index(block, ADDRESS), read_index(block, ADDRESS + 1)
    pointers, places = read_index(block, ADDRESS + 2), read_index(block, ADDRESS + 3)
    order = read_index(rows.source, ORDER)
    for i in range(n):
        if len(usable) and not usable[i]:
            continue
        row, at = read_index(order, start + i) if order else start + i, stops[i]
        diagonal = at - 1 if at > i * rows.depth and ranks[at - 1] >= paired else -1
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
    stops, depth, placed = rows.stops, rows.depth, 0
    blocks = range(rows.source + 8 * WIDTH, rows.source + 8 * WIDTH * (read_index(rows.source, BLOCKS) + 1), 8 * WIDTH)
    for block in blocks:
        if read_index(block, LEVELS) < 0 and read_index(block, DTYPE) != SPARSE:
            _place_codes(rows, tile[read_index(block, TARGET)], -1 - read_index(block, LEVELS), placed, n)
            placed += 1
    for i in range(rows.tile_length):
        stops[i] = i * depth + placed * (i < n)
    for block in blocks:
        if read_index(block, LEVELS) < 0 and read_index(block, DTYPE) == SPARSE:
            _append_sparse(rows, block, start, usable, n)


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
    transpose(by_row, span(tile, 0, dense), weights, n)
    for j in range(0, dense, EIGHT):
        for i in range(n):
            weighted = load_eight(by_row, (i, j))
            for at in range(i * depth, stops[i]):
                rank = ranks[at]
                store(products, (rank, j), fma(weighted, values[at], load_eight(products, (rank, j))))
    for i in range(n):
        first, weight = i * depth, weights[i]
        at = first + ((stops[i] - first) & 1)
        if at > first:
            squares[ranks[first]] += weight * values[first] * values[first]
        while at < stops[i]:  # Two entries at a time share the reading of those before them.
            a, b, value_a, value_b = ranks[at], ranks[at + 1], values[at], values[at + 1]
            with_a, with_b, factor_a, factor_b = crossed[a], crossed[b], weight * value_a, weight * value_b
            squares[a] += factor_a * value_a
            squares[b] += factor_b * value_b
            with_b[a] += factor_b * value_a
            for before in range(first, at):
                rank, value = ranks[before], values[before]
                with_a[rank] += factor_a * value
                with_b[rank] += factor_b * value
            at += 2
