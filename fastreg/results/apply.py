"""The compiled pass that applies coefficients to rows."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ..core.threads import even_borders, run_chunks
from ..engine.coded.entries import add_effects, list_entries, quadratic_form
from ..engine.coded.state import CodedRows
from ..engine.linalg.elementary import exp, log, logistic
from ..engine.rows.source import NO_CODE, gather
from ..engine.rows.state import TILE, Rows, Settings
from ..engine.runtime.jit import inline, inner, kernel
from ..engine.runtime.memory import ITEM_SIZES, prefetch, read_float, read_four, read_index, read_int32, read_square
from ..engine.runtime.simd import LANES, fma, larger, splat, sqrt
from ..engine.runtime.views import Floats, Integers, load, span, store, view
from ..inputs.blocks import Block, place, source_table
from ..inputs.columns import CODES
from ..solvers.coded.plan import Coding, plan_coding
from .coded_rule import mixed, rearranged, split_roots
from .new_rows import NewRows

IDENTITY, LOGISTIC, EXP, LOG_SOFTMAX, NORM = range(5)
"""What becomes of a row's linear predictors. `NORM` joins them into their Euclidean length."""

_PACKED, _ROW_MAJOR, _CSR = range(3)
"""How the columns are read: from a tile, or in place."""

_AHEAD = 6144
"""How many bytes early rows are asked for, when they are read in place."""

_WORTH_CODING = 300_000
"""The products with dense indicators that cost as much as planning to do without them."""

_WORTH_SPLITTING = 20_000
"""The products of a row with a root's that cost as much as the Python around splitting that root."""

_NONE, _NO_ROWS = np.empty(0, np.int64), np.empty((0, 0))


class Rule(NamedTuple):
    """Each model's linear predictors. The last axis has a constant, then a slope for each column."""

    coef: Floats  # (models, predictors, 1 + width)
    means: Floats = _NO_ROWS  # (models, 1 + width): stand-ins for missing values.
    slots: Integers = _NONE  # (models,): the place of each in the arrays below, or -1.
    directions: Floats = np.empty((0, 0, 0))  # (slots, predictors, 1 + width)
    borders: Integers = _NONE  # (slots + 1,): which of the dependencies belong to each.
    dependencies: Floats = _NO_ROWS  # (any, 1 + width)
    forms: Floats = np.empty((0, 0, 0))  # (models, ranks, ranks): the squares of the last predictor, for coded rows.


@inline
def _dense_run(rows: Rows, coef: Floats, means: Floats, first: int, stop: int) -> None:
    """eta[k, i] = coef[k] . (1, x_i) + offset_i, or NaN unless x_i is finite. Later rows get garbage."""
    tile, eta, width = rows.tiles[0], rows.eta, rows.columns
    for j in range(1, min(width, len(means))):
        for i in range(first, stop):
            if math.isnan(tile[j, i]):
                tile[j, i] = means[j]
    for k in range(len(coef)):
        slopes = coef[k]
        for i in range(first, stop, LANES):
            value = load(tile, (0, i))
            for j in range(1, width):
                value = fma(slopes[j], load(tile, (j, i)), value)
            store(eta, (k, i), fma(value, 0.0, value + slopes[0]))


@inner
def _row_major_run(rows: Rows, matrix: tuple[int, ...], slopes: Floats, first: int, stop: int) -> None:
    """`_dense_run` for one predictor and no offset, straight from an array's address, row stride and dtype.

    Memory sets the pace here, and a tile would leave it idle during the arithmetic.
    """
    stride, dtype, width, eta = matrix[1], matrix[2], len(slopes) - 1, rows.eta[0]
    address, size, last = matrix[0] + rows.start * stride, ITEM_SIZES[dtype], stop - 1
    for i in range(first, stop, 4):
        a, b = address + i * stride, address + min(i + 1, last) * stride
        c, d = address + min(i + 2, last) * stride, address + min(i + 3, last) * stride
        value = read_four(dtype, (a, b, c, d)) * 0.0
        for j in range(0, width & -4, 4):
            at = j * size
            prefetch(a + _AHEAD + 4 * at)
            prefetch(a + _AHEAD + 4 * at + 64)
            x = read_square(dtype, (a + at, b + at, c + at, d + at))
            value = fma(slopes[j + 2], x[1], fma(slopes[j + 1], x[0], value))
            value = fma(slopes[j + 4], x[3], fma(slopes[j + 3], x[2], value))
        for j in range(width & -4, width):
            at = j * size
            prefetch(a + _AHEAD + 4 * at)
            value = fma(slopes[j + 1], read_four(dtype, (a + at, b + at, c + at, d + at)), value)
        store(eta, i, fma(value, 0.0, value + slopes[0]))


@inner
def _sparse_run(rows: Rows, csr: tuple[int, ...], coef: Floats, means: Floats, first: int, stop: int) -> None:
    """`_dense_run` straight from the addresses of a CSR matrix's values, columns and row pointers."""
    for k in range(len(coef)):
        for i in range(first, stop):
            value, row = rows.tiles[0, 0, i], rows.start + i
            for at in range(read_index(csr[2], row), read_index(csr[2], row + 1)):
                x, j = read_float(csr[0], at), read_int32(csr[1], at) + 1
                value += coef[k, j] * (means[j] if len(means) and math.isnan(x) else x)
            rows.eta[k, i] = value * 0.0 + value + coef[k, 0]


@inline
def _coded_run(rows: CodedRows, coef: Floats, forms: Floats, model: int, first: int, stop: int) -> None:
    """Add what the coded columns give to `_dense_run`."""
    for k in range(len(coef)):
        add_effects(rows, span(coef[k], rows.columns, rows.coded_columns), rows.eta[k], first, stop)
    if len(forms):
        for i in range(first, stop):
            rows.eta[len(coef) - 1, i] += math.sqrt(max(quadratic_form(rows, forms[model], i), 0.0))


@inline
def _margin(rows: Rows, coded: CodedRows | None, vector: Floats, i: int) -> tuple[float, float]:
    """vector . (1, x_i), and the sum of its terms' magnitudes, which bounds its rounding error."""
    value, size = vector[0], abs(vector[0])
    for j in range(1, rows.columns):
        term = vector[j] * rows.tiles[0, j, i]
        value, size = value + term, size + abs(term)
    if coded is not None:
        for at in range(i * coded.depth, coded.stops[i]):
            term = vector[rows.columns + coded.ranks[at]] * coded.values[at]
            value, size = value + term, size + abs(term)
    return value, size


@inner
def _take_limit(
    rows: Rows, coded: CodedRows | None, direction: Floats, dependencies: Floats, joint: bool, i: int
) -> None:
    """Move row i to infinity along a separating direction, or to NaN if it breaks a dependency.

    If the predictors are `joint`, only those that the direction raises most stay above minus infinity.
    """
    eta, top, top_size, broken = rows.eta, -math.inf if joint else 0.0, 0.0, False
    for number in range(len(dependencies)):
        value, size = _margin(rows, coded, dependencies[number], i)
        broken |= abs(value) > 1e-12 * (1.0 + size)
    if joint:
        for k in range(len(direction)):
            value, size = _margin(rows, coded, direction[k], i)
            if value > top and eta[k, i] > -math.inf:
                top, top_size = value, size
    for k in range(len(direction)):
        value, size = _margin(rows, coded, direction[k], i)
        if broken:
            eta[k, i] = math.nan
        elif abs(value - top) > 1e-10 + 1e-13 * (size + top_size) and math.isfinite(eta[k, i]):
            eta[k, i] = math.inf * (value - top)


@inline
def _transform(eta: Floats, link: int, i: int) -> None:
    """Apply a link to the vector of rows from i on."""
    top, joined = splat(-math.inf), splat(0.0)
    if link == LOGISTIC:
        store(eta, (0, i), logistic(load(eta, (0, i)))[0])
    elif link == EXP:
        store(eta, (0, i), exp(load(eta, (0, i))))
    elif link == NORM:
        for k in range(len(eta)):
            joined = fma(load(eta, (k, i)), load(eta, (k, i)), joined)
        store(eta, (0, i), sqrt(joined))
    else:
        for k in range(len(eta)):
            top = larger(top, load(eta, (k, i)))
        for k in range(len(eta)):
            joined += exp(load(eta, (k, i)) - top)
        normaliser = fma(joined, 0.0, log(joined))  # log itself does not pass NaN on.
        for k in range(len(eta)):
            store(eta, (k, i), load(eta, (k, i)) - top - normaliser)


@kernel
def _apply(
    rows: Rows,
    coded: CodedRows | None,
    way: int,
    matrix: tuple[int, ...],
    models: Integers,
    rule: Rule,
    link: int,
    first: int,
    out: Floats,
) -> None:
    """Fill `out` (cells * outputs,) with the cells from `first` on. A tile's row 0 is the offset.

    `coded` is `rows` again if some columns stay codes, and then the rule has been `rearranged`.
    """
    coef, means = view(rule.coef), view(rule.means)
    eta, outputs, done = rows.eta, 1 if link == NORM else len(rows.eta), 0
    cells = len(out) // outputs
    while done < cells:
        rows.model, rows.start = (first + done) // rows.stop, (first + done) % rows.stop
        n, i = min(rows.tile_length - LANES, rows.stop - rows.start, cells - done), 0
        if way != _ROW_MAJOR:
            gather(rows, rows.tiles[0], rows.start, n)
        if coded is not None:
            list_entries(coded, rows.tiles[0], rows.start, span(rows.curvature, 0, 0), n)
        while i < n:  # Take a run of rows that share a model.
            model, stop = (models[first + done + i], i + 1) if len(models) else (rows.model, n)
            while stop < n and models[first + done + stop] == model:
                stop += 1
            if model < 0:
                for k in range(len(eta)):
                    for r in range(i, stop):
                        eta[k, r] = math.nan
            elif way == _ROW_MAJOR:
                _row_major_run(rows, matrix, coef[model][0], i, stop)
            elif way == _CSR:
                _sparse_run(rows, matrix, coef[model], means[model], i, stop)
            else:
                _dense_run(rows, coef[model], means[model], i, stop)
                if coded is not None:
                    _coded_run(coded, coef[model], view(rule.forms), model, i, stop)
                slot = rule.slots[model] if len(rule.slots) else -1
                if slot >= 0:
                    own = span(rule.dependencies, rule.borders[slot], rule.borders[slot + 1] - rule.borders[slot])
                    for r in range(i, stop):
                        _take_limit(rows, coded, span(rule.directions, slot, 1)[0], own, link == LOG_SOFTMAX, r)
            i = stop
        if link != IDENTITY:
            for i in range(0, n, LANES):
                _transform(eta, link, i)
        whole = n & -LANES if outputs == 1 else 0
        for i in range(0, whole, LANES):
            store(out, done + i, load(eta, (0, i)))
        for i in range(whole, n):
            for k in range(outputs):
                out[(done + i) * outputs + k] = eta[k, i]
        done += n


def _way_to_read(rule: Rule, blocks: list[Block], offset: Floats | None) -> tuple[int, tuple[int, ...]]:
    """How `_apply` reads the blocks, and what it must know of them to do so in place."""
    matrix, levels, missing = blocks[0]
    if len(blocks) > 1 or len(rule.slots):
        return _PACKED, (0, 0, 0)
    if not isinstance(matrix, np.ndarray):
        return _CSR, (matrix.data.ctypes.data, matrix.indices.ctypes.data, matrix.indptr.ctypes.data)
    plain = levels is None and missing == NO_CODE and offset is None and not rule.means.size
    if plain and len(matrix) == rule.coef.shape[1] == 1 < matrix.shape[2] and matrix.strides[2] == matrix.itemsize:
        return _ROW_MAJOR, (matrix.ctypes.data, matrix.strides[1], CODES[matrix.dtype])
    return _PACKED, (0, 0, 0)


@functools.lru_cache(maxsize=64)
def _settings(columns: int, predictors: int, ranks: int = 0, depth: int = 0) -> Settings:
    settings = Settings.blank()
    settings.slots, settings.tile_rows, settings.predictors = 1, columns + 1, predictors
    # Wide rows get short tiles, which stay in the cache. Runs start anywhere, so they need a spare vector.
    settings.tile_length = LANES + min(TILE, max(LANES, 3000 // (columns + predictors) & -LANES))
    settings.columns, settings.coded_columns, settings.paired_columns = columns, ranks, ranks
    settings.depth, settings.tile_entries = depth, depth * settings.tile_length
    return settings


def _coded_rule(rule: Rule, coding: Coding, link: int, cells: int) -> Rule:
    """The rule for a narrow tile and its entries."""
    dependencies, borders = mixed(rule.dependencies, rule.borders)
    coef, directions = rearranged(rule.coef, coding), rearranged(rule.directions, coding)
    rule = Rule(coef, rearranged(rule.means, coding), rule.slots, directions, borders, rearranged(dependencies, coding))
    is_repaid = 16 * cells > len(coef) * len(coding.coded) and cells * coef.shape[1] > _WORTH_SPLITTING * len(coef)
    if link == NORM and is_repaid and coef.shape[1] > 2 * coding.tile_columns:
        coef, forms = split_roots(coef, len(coding.dense), coding.tile_columns)
        return rule._replace(coef=coef, forms=forms)
    return rule


def apply_rule(rule: Rule, rows: NewRows, link: int, offset: Floats | None, threads: int | None = None) -> Floats:
    """The cells (copies, length, outputs) of link(coef . (1, x) + offset)."""
    count, predictors, columns = rule.coef.shape
    rule = rule if rule.means.size else rule._replace(means=np.empty((count, 0)))
    way, matrix = _way_to_read(rule, rows.blocks, offset) if rows.blocks else (_PACKED, (0, 0, 0))
    cells, coding = rows.copies * rows.length, None
    if (way == _PACKED or link == NORM) and cells * predictors * columns > _WORTH_CODING:
        coding = plan_coding(rows.blocks, True, impute=bool(rule.means.size))
        way = way if coding is None else _PACKED
    placed = place(rows.blocks, 1) if way == _PACKED else []
    placed += [] if offset is None else [(0, Block(offset[:, :, None]))]
    source, models = source_table(placed, rows.length), _NONE if rows.models is None else rows.models
    settings = _settings(columns if way == _PACKED else 1, predictors)
    stored = 4 * rows.blocks[0].values.nnz / max(rows.length, 1) if way == _CSR else columns
    if coding is not None:
        rule, source = _coded_rule(rule, coding, link, cells), coding.narrow(source)
        predictors, stored = rule.coef.shape[1], coding.tile_columns + 16 * coding.entries
        settings = _settings(coding.tile_columns, predictors, len(coding.coded), coding.depth)
    out = np.empty((cells, 1 if link == NORM else predictors))

    def task(first: int, last: int) -> None:
        scratch = (Rows if coding is None else CodedRows).new(settings)
        scratch.source, scratch.stop = source.ctypes.data, rows.length
        _apply(scratch, coding and scratch, way, matrix, models, rule, link, first, out[first:last].ravel())

    run_chunks(task, even_borders(len(out), 1.25 * (stored + 8) * (predictors + 1)), threads)
    return out.reshape(rows.copies, rows.length, out.shape[1])
