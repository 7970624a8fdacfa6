"""The twins of the passes in `fastreg.engine.fitting`, which leave the sums of the coded columns beside the others."""

from ..fitting.passes import add_tile_derivatives, evaluate, mirror_blocks, predict, survey_tile
from ..fitting.separation import add_margins
from ..linalg.products import add_dots, add_products, dot, fill
from ..rows.state import TILE
from ..rows.tiles import WEIGHT, pack, tile_numbers
from ..runtime.jit import Likelihood, inline, inner, row_pass
from ..runtime.simd import LANES
from ..runtime.views import Floats, load, span, store
from .entries import add_by_rank, add_effects, add_entry_products, list_entries, widen_extents
from .state import CodedModel, CodedRows, CodedSums
from .totals import begin_sums, settle, settle_if_due


@inner
def pack_coded(rows: CodedRows, m: CodedModel, sums: CodedSums, number: int) -> tuple[Floats, int]:
    """`pack` a tile, and list its entries. Its rows must not have stayed packed."""
    tile, n = pack(rows, m, sums, number)
    start = rows.start + number * TILE
    list_entries(rows, tile, start, tile[m.columns + WEIGHT], min(TILE, rows.stop - start))
    for j in range(m.columns + 1):
        if m.loaded[j]:
            add_effects(rows, m.loadings[j], tile[j], 0, n)
    return tile, n


@inner
def _predict(rows: CodedRows, m: CodedModel, tile: Floats, n: int, dense: Floats, coded: Floats, out: Floats) -> None:
    predict(m, tile, n, dense, out)
    for predictor in range(m.predictors):
        if m.uses_codes[predictor]:
            add_effects(rows, coded[predictor], out[predictor], 0, n)


@inline
def row_terms(family: Likelihood, rows: CodedRows, m: CodedModel, tile: Floats, n: int) -> float:
    """Evaluate the family on a tile at the model's parameters, and return the loss."""
    _predict(rows, m, tile, n, m.coef, m.effects, rows.eta)
    if m.limited:
        _predict(rows, m, tile, n, m.direction, m.pushes, rows.push)
    return evaluate(family, rows, m, tile, n)


@row_pass
def survey(family: Likelihood, rows: CodedRows, m: CodedModel, sums: CodedSums) -> None:
    """Count the rows, total the response and find each column's extent."""
    begin_sums(sums, 0)
    fill(sums.totals, m.classes, 0.0)
    fill(sums.extent, m.tile_rows, 0.0)
    for number in tile_numbers(rows, m):
        tile, n = pack_coded(rows, m, sums, number)
        survey_tile(family, rows, m, sums, tile, n)
        widen_extents(rows, sums.coded_extent, n)


@row_pass
def add_gram(family: Likelihood, rows: CodedRows, m: CodedModel, sums: CodedSums) -> None:
    """hessian = X'WX, gradient = X'Wy and loss = y'Wy, along with the row counts."""
    begin_sums(sums, 1)
    for number in tile_numbers(rows, m):
        tile, n = pack_coded(rows, m, sums, number)
        family.survey(rows, m, sums, tile, n)
        dense, weights, weighted = span(tile, 0, m.dense_columns), tile[m.columns + WEIGHT], rows.score[0]
        for i in range(0, n, LANES):
            store(weighted, i, load(weights, i) * load(tile, (m.columns, i)))
        sums.loss += dot(weighted, tile[m.columns], n)
        add_dots(sums.gradient, 0, dense, weighted, n)
        add_products(sums.hessian, (0, 0), dense, dense, n, True, weights, rows.panel, rows.stream)
        add_by_rank(rows, weighted, sums.coded_gradient[0], n)
        add_entry_products(rows, tile, weights, 0, sums.with_coded[0], n)
        settle_if_due(rows, sums)
    settle(rows, sums)


@inline
def _add_curvatures(family: Likelihood, rows: CodedRows, m: CodedModel, sums: CodedSums, tile: Floats, n: int) -> None:
    """The predictors that use the coded columns come before any that is only an intercept."""
    pair = 0
    for a in range(m.predictors):
        for b in range(a, m.predictors):
            if m.uses_codes[a] and m.uses_codes[b]:
                if family.curvature(rows, m, tile, n, a, b):
                    add_entry_products(rows, tile, rows.curvature, pair, sums.with_coded[pair], n)
                pair += 1
            elif m.uses_codes[a] and m.width[b] and family.curvature(rows, m, tile, n, a, b):
                add_by_rank(rows, rows.curvature, sums.with_constant[b], n)


@inline
def begin_derivatives(m: CodedModel, sums: CodedSums) -> None:
    users = 0
    for predictor in range(m.predictors):
        users += m.uses_codes[predictor]
    begin_sums(sums, users * (users + 1) // 2 if m.with_hessian else 0)


@inline
def add_tile(family: Likelihood, rows: CodedRows, m: CodedModel, sums: CodedSums, tile: Floats, n: int) -> None:
    """One tile's part of `add_derivatives`, from its row terms."""
    add_tile_derivatives(family, rows, m, sums, tile, n)
    for predictor in range(m.predictors):
        if m.uses_codes[predictor]:
            add_by_rank(rows, rows.score[predictor], sums.coded_gradient[predictor], n)
    if m.with_hessian:
        _add_curvatures(family, rows, m, sums, tile, n)
        settle_if_due(rows, sums)


@row_pass
def add_derivatives(family: Likelihood, rows: CodedRows, m: CodedModel, sums: CodedSums) -> None:
    """The loss, minus its gradient and, if `m.with_hessian`, its Hessian."""
    begin_derivatives(m, sums)
    for number in tile_numbers(rows, m):
        tile, n = pack_coded(rows, m, sums, number)
        sums.loss += row_terms(family, rows, m, tile, n)
        add_tile(family, rows, m, sums, tile, n)
    settle(rows, sums)
    mirror_blocks(m, sums)


@row_pass
def count_margins(family: Likelihood, rows: CodedRows, m: CodedModel, sums: CodedSums) -> None:
    """Count the margins that the model's direction raises, and those that forbid it."""
    begin_sums(sums, 0)
    for number in tile_numbers(rows, m):
        tile, n = pack_coded(rows, m, sums, number)
        _predict(rows, m, tile, n, m.direction, m.pushes, rows.push)
        add_margins(family, rows, m, sums, tile, n)
