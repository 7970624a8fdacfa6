"""Clearing and adding up the sums of coded passes, and writing them out as the whole model's Hessian."""

from ..fitting.passes import merge
from ..linalg.products import clear, fill
from ..rows.tiles import begin_pass
from ..runtime.jit import inline, inner, kernel
from ..runtime.simd import HALF, LANES, larger, splat_half
from ..runtime.views import Floats, Integers, load, load_half, store
from .state import CodedRows, CodedSums


@inner
def begin_sums(sums: CodedSums, pairs: int) -> None:
    """Clear the sums for a pass that forms the Hessian's parts for so many pairs of predictors."""
    begin_pass(sums)
    fill(sums.gradient, sums.order, 0.0)
    clear(sums.hessian, sums.order)
    fill(sums.coded_extent, sums.coded_columns, 0.0)
    clear(sums.coded_gradient, sums.predictors)
    clear(sums.with_constant, sums.predictors)
    clear(sums.squares, pairs)
    for pair in range(pairs):
        clear(sums.with_dense[pair], sums.coded_columns)
        clear(sums.with_coded[pair], sums.coded_columns)
    sums.formed_pairs = pairs


@inline
def _add_rows(target: Floats, source: Floats, count: int, width: int) -> None:
    for i in range(count):
        for j in range(0, width, HALF):
            store(target, (i, j), load_half(target, (i, j)) + load_half(source, (i, j)))


@inline
def _move_rows(target: Floats, source: Floats, count: int, width: int) -> None:
    for i in range(count):
        for j in range(0, width, HALF):
            store(target, (i, j), load_half(target, (i, j)) + load_half(source, (i, j)))
            store(source, (i, j), splat_half(0.0))


@inner
def settle(rows: CodedRows, sums: CodedSums) -> None:
    """Move the recent sums into the pass's own."""
    rows.recent_tiles = 0
    _move_rows(sums.squares, rows.recent_squares, sums.formed_pairs, sums.coded_columns)
    for pair in range(sums.formed_pairs):
        _move_rows(sums.with_dense[pair], rows.recent_products[pair], sums.coded_columns, sums.dense_columns)


@inline
def settle_if_due(rows: CodedRows, sums: CodedSums) -> None:
    """After each tile: `settle`, if that is by now cheap beside the tiles themselves."""
    rows.recent_tiles += 1
    if rows.recent_tiles > 4 + rows.coded_columns // 64:
        settle(rows, sums)


@kernel
def merge_coded(sums: CodedSums, part: CodedSums) -> None:
    """Add one chunk's sums to those of the chunks before it."""
    merge(sums, part)
    count, sums.formed_pairs = sums.coded_columns, part.formed_pairs
    for j in range(0, count, LANES):
        store(sums.coded_extent, j, larger(load(part.coded_extent, j), load(sums.coded_extent, j)))
    _add_rows(sums.coded_gradient, part.coded_gradient, sums.predictors, count)
    _add_rows(sums.with_constant, part.with_constant, sums.predictors, count)
    _add_rows(sums.squares, part.squares, sums.formed_pairs, count)
    for pair in range(sums.formed_pairs):
        _add_rows(sums.with_dense[pair], part.with_dense[pair], count, sums.dense_columns)
        _add_rows(sums.with_coded[pair], part.with_coded[pair], count, sums.paired_columns)


@kernel
def clear_upper(matrix: Floats, size: int) -> None:
    """Zero the upper triangle of a struct's matrix."""
    for i in range(size):
        for j in range(i & -HALF, size, HALF):
            store(matrix, (i, j), splat_half(0.0))


@inline
def _add_both(out: Floats, top: int, left: int, i: int, j: int, value: float) -> None:
    """Add to elements (i, j) and (j, i) of a symmetric block, as far as they lie in the upper triangle of `out`."""
    if top == left:
        out[top + min(i, j), left + max(i, j)] += value * (2.0 if i == j else 1.0)
    else:
        out[top + i, left + j] += value
        out[top + j, left + i] += value


@kernel
def write_pair(sums: CodedSums, pair: int, dense: Integers, coded: Integers, top: int, left: int, out: Floats) -> None:
    """Add one pair's sums to the block of `out` in which design columns i and j meet at (top + i, left + j).

    `dense` and `coded` give the design column of each dense column and rank; -1 leaves one out.
    """
    with_dense, with_coded = sums.with_dense[pair], sums.with_coded[pair]
    for rank in range(len(coded)):
        i = coded[rank]
        out[top + i, left + i] += sums.squares[pair, rank]
        for j in range(len(dense)):
            if dense[j] >= 0:
                _add_both(out, top, left, i, dense[j], with_dense[rank, j])
        for other in range(sums.paired_columns):
            if with_coded[rank, other]:
                _add_both(out, top, left, i, coded[other], with_coded[rank, other])
