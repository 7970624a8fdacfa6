"""Coded passes at an estimate: leverage, Firth's penalty, and the scores that robust errors are made of."""

from typing import Any

from ..fitting.firth import score_penalty
from ..fitting.meat import adjust_scores
from ..fitting.passes import mirror_blocks
from ..linalg.products import add_dots, combine, copy, fill
from ..rows.state import HC2, TILE
from ..rows.tiles import tile_numbers
from ..runtime.jit import Likelihood, inline, inner, kernel, row_pass
from ..runtime.simd import LANES, fma
from ..runtime.views import Floats, load, span, store
from . import outer
from .entries import add_by_rank
from .passes import add_tile, begin_derivatives, pack_coded, row_terms
from .state import CodedModel, CodedRows, CodedSums
from .totals import begin_sums, settle


@inner
def _find_leverage(rows: CodedRows, m: CodedModel, tile: Floats, n: int) -> None:
    """leverage = curvature x' V x. Of V = H^-1, a row needs only the elements where its own columns meet."""
    dense, leverage, products = span(tile, 0, m.dense_columns), rows.leverage, rows.factors
    stops, ranks, values, depth = rows.stops, rows.ranks, rows.values, rows.depth
    fill(leverage, n, 0.0)
    for j in range(len(dense)):
        combine(products, m.inverse[j], 0, dense, n)
        for i in range(0, n, LANES):
            store(leverage, i, fma(load(products, i), load(dense, (j, i)), load(leverage, i)))
    with_dense, variances, with_coded = m.inverse_with_dense, m.inverse_diagonal, m.inverse_with_coded
    for i in range(n):
        form = leverage[i]
        for at in range(i * depth, stops[i]):
            rank, others = ranks[at], 0.0
            for j in range(len(dense)):
                others += with_dense[rank, j] * dense[j, i]
            for before in range(i * depth, at):
                others += with_coded[rank, ranks[before]] * values[before]
            form += values[at] * (2.0 * others + variances[rank] * values[at])
        leverage[i] = form * rows.curvature[i]


@row_pass
def add_penalty_gradient(family: Likelihood, rows: CodedRows, m: CodedModel, sums: CodedSums) -> None:
    """gradient = that of Firth's penalty."""
    begin_sums(sums, 0)
    for number in tile_numbers(rows, m):
        tile, n = pack_coded(rows, m, sums, number)
        row_terms(family, rows, m, tile, n)
        _find_leverage(rows, m, tile, n)
        score_penalty(rows, n)
        add_dots(sums.gradient, 0, span(tile, 0, m.dense_columns), rows.leverage, n)
        add_by_rank(rows, rows.leverage, sums.coded_gradient[0], n)


@inline
def _form_scores(family: Likelihood, rows: CodedRows, m: CodedModel, tile: Floats, n: int) -> None:
    row_terms(family, rows, m, tile, n)
    if m.robust >= HC2 or m.with_penalty:
        _find_leverage(rows, m, tile, n)
    adjust_scores(rows, m, tile, n)


@row_pass
def add_meat(family: Likelihood, rows: CodedRows, m: CodedModel, sums: CodedSums) -> None:
    """The sums of `fastreg.engine.fitting.meat.add_meat`, for rows that are independent."""
    begin_derivatives(m, sums)
    for number in tile_numbers(rows, m):
        tile, n = pack_coded(rows, m, sums, number)
        _form_scores(family, rows, m, tile, n)
        for predictor in range(m.predictors):
            copy(rows.fitted[predictor], rows.score[predictor], n)
        if m.robust >= HC2:
            copy(rows.score[0], rows.factors, n)
        add_tile(outer, rows, m, sums, tile, n)
    settle(rows, sums)
    mirror_blocks(m, sums)


@kernel
def list_scores(family: Likelihood, rows: CodedRows, m: CodedModel, sums: CodedSums, out: Any) -> None:
    """Copy the rows out.

    `out` is the CSR design's values, columns and row lengths, with the dense columns before the ranks; then the scores
    (predictors, rows), and the tile's rows from the response on (any, rows).
    """
    values, columns, lengths, scores, others = out
    dense, depth, at = m.dense_columns, rows.depth, 0
    for number in tile_numbers(rows, m):
        tile, n = pack_coded(rows, m, sums, number)
        _form_scores(family, rows, m, tile, n)
        first = number * TILE
        for i in range(min(TILE, len(lengths) - first)):
            start = at
            for j in range(dense):
                values[at + j], columns[at + j] = tile[j, i], j
            at += dense
            for entry in range(i * depth, rows.stops[i]):
                values[at], columns[at] = rows.values[entry], dense + rows.ranks[entry]
                at += rows.values[entry] != 0.0
            lengths[first + i] = at - start
            for predictor in range(len(scores)):
                scores[predictor, first + i] = rows.score[predictor, i]
            for j in range(len(others)):
                others[j, first + i] = tile[m.columns + j, i]
