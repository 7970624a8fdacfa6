"""The meat of a coded model whose scores are summed by cluster or time, or centred within classes.

A cluster's score is 0 at the levels that it does not meet, so the scores are a sparse matrix S, and M = S' W S.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, diags_array, vstack

from ...core.blas import product, serial_blas
from ...engine.coded.scores import list_scores
from ...engine.coded.state import CodedModel, CodedRows, CodedSums
from ...engine.fitting.tally import lags_for, sign_of
from ...engine.rows.state import HAC, TILE, Model
from ...engine.rows.tiles import ALONE, CLUSTER, FREQUENCY, RESPONSE, WEIGHT
from ...engine.runtime.jit import Likelihood, inline, kernel
from ...engine.runtime.memory import prefetch
from ...engine.runtime.views import Floats, Integers, address_of, view
from ...inputs.groups import sort_codes

_CELLS_AT_ONCE = 1 << 22

_UNSCALED = np.empty(0)
"""No factors for the rows, which stands for ones."""

_SPARSE_COST = 40
"""A product of two elements costs this many times as much in a sparse matrix as in a dense one."""


class _Scores(NamedTuple):
    design: tuple[Any, ...]  # The values, columns and row pointers of a CSR matrix.
    scores: Floats  # (predictors, rows)
    others: Floats  # The rest of the tile's rows (any, rows).


def _chunks(family: Likelihood, narrow: Any, m: CodedModel) -> Iterator[_Scores]:
    rows, sums, length = CodedRows.new(narrow.settings), CodedSums.new(narrow.settings), narrow.borders[-1]
    width = int(m.dense_columns + m.depth)
    step = TILE * (1 + _CELLS_AT_ONCE // (TILE * width))
    rows.source, rows.model = narrow.source.ctypes.data, narrow.model
    for first in range(0, length, step):
        n = min(step, length - first)
        rows.start, rows.stop, rows.first_tile = narrow.start + first, narrow.start + first + n, first // TILE
        values, columns, pointers = np.empty(n * width), np.empty(n * width, np.int32), np.zeros(n + 1, np.int32)
        scores, others = np.empty((m.predictors, n)), np.empty((m.tile_rows - m.columns, n))
        list_scores(family, rows, m, sums, (values, columns, pointers[1:], scores, others))
        yield _Scores((values, columns, pointers.cumsum(dtype=np.int32)), scores, others)


@inline
def _add_to_run(out: Any, places: Integers, start: int, stop: int, column: int, value: float) -> int:
    """Add to the element of a column in the run of `out` from `start` to `stop`, and return the run's new stop."""
    is_new, (values, columns) = places[column] < start, out
    place = places[column] = stop if is_new else places[column]
    values[stop], columns[stop] = 0.0, column
    values[place] += value
    return stop + is_new


@kernel
def _sum_runs(chunk: _Scores, factors: Floats, runs: Any, width: int, places: Integers, out: Any) -> None:
    """Row r of the CSR matrix `out` = the sum of the rows ``order[starts[r]:stops[r]]`` of `runs`, times `factors`.

    A row has each predictor's score times its `width` columns. If `places` (columns,), which starts as -1, has more
    columns, it also has its weight in that of its class. `out` has a spare element.
    """
    values, columns, pointers = view(chunk.design[0]), view(chunk.design[1]), view(chunk.design[2])
    order, scores, own, sums = view(runs[0]), view(chunk.scores), view(places), (view(out[0]), view(out[1]))
    classes, stop = len(scores) * width, 0
    for run in range(len(runs[1])):
        start = stop
        for at in range(runs[1][run], runs[2][run]):
            row, soon, later = order[at], order[min(at + 6, len(order) - 1)], order[min(at + 12, len(order) - 1)]
            prefetch(address_of(pointers) + 4 * later)
            prefetch(address_of(scores) + 8 * later)
            prefetch(address_of(columns) + 4 * pointers[soon])
            prefetch(address_of(values) + 8 * pointers[soon])
            prefetch(address_of(values) + 8 * pointers[soon + 1] - 8)
            factor = factors[row] if len(factors) else 1.0
            for k in range(len(scores)):
                score = scores[k, row] * factor
                for element in range(pointers[row], pointers[row + 1]):
                    stop = _add_to_run(sums, own, start, stop, k * width + columns[element], score * values[element])
            if len(places) > classes:
                label, weight = int(chunk.others[RESPONSE, row]), chunk.others[WEIGHT, row]
                stop = _add_to_run(sums, own, start, stop, classes + label, weight * factor)
        out[2][run + 1] = stop


def _summed(
    chunk: _Scores, m: Model, rows: Integers, keys: Integers | None = None, count: int = 0, factors: Floats = _UNSCALED
) -> Any:
    """The scores of some `rows`, summed by key if any: each predictor's for every column, then each class's weight."""
    size, borders = int(m.predictors * m.columns + m.classes * m.balanced), np.arange(len(rows) + 1)
    order, starts, stops = (borders[:-1], borders[:-1], borders[1:]) if keys is None else sort_codes(keys, count)
    room = 1 + min(int(m.predictors) * int(chunk.design[2][-1]) + len(rows), len(starts) * size)
    out = np.empty(room), np.empty(room, np.int32), np.zeros(len(starts) + 1, np.int32 if room < 2**31 else np.int64)
    _sum_runs(chunk, factors, (rows.take(order), starts, stops), int(m.columns), np.full(size, -1), out)
    return csr_array((out[0][: out[2][-1]], out[1][: out[2][-1]], out[2]), (len(starts), size))


def _band(first: int, last: int, periods: int, lags: int) -> Any:
    """Some rows of Newey and West's weights."""
    offsets = np.arange(max(-lags, 1 - last), min(lags, periods - 1 - first) + 1)
    weights = 1.0 - abs(offsets) / (lags + 1.0)
    return diags_array(list(weights), offsets=offsets + first, shape=(last - first, periods), format="csr")


def _arrays(matrix: Any) -> tuple[Any, ...]:
    return matrix.data, matrix.indices.astype(np.int32, copy=False), matrix.indptr.astype(np.int64)


@kernel
def _add_sparse_products(meat: Floats, left: Any, right: Any, sign: float) -> None:
    """meat += sign left' right, for two CSR matrices given as their values, columns and row pointers."""
    out, values, columns = view(meat), view(right[0]), view(right[1])
    for row in range(len(left[2]) - 1):
        first, stop = right[2][row], right[2][row + 1]
        for at in range(left[2][row], left[2][row + 1]):
            own, factor = out[left[1][at]], sign * left[0][at]
            for other in range(first, stop):
                own[columns[other]] += factor * values[other]


def _add_products(meat: Floats, scores: Any, sign: float, threads: int | None, lags: int = 0) -> None:
    """meat += sign S' W S, where W is the identity unless there are `lags`."""
    count, size = scores.shape
    step = 1 + _CELLS_AT_ONCE // max(min(size, (2 * lags + 1) * (1 + scores.nnz // max(count, 1))), 2 * lags)
    for first in range(0, count, step):
        left = scores[first : first + step]
        right = _band(first, first + left.shape[0], count, lags) @ scores if lags else left
        sparse_work = _SPARSE_COST * (np.diff(left.indptr).astype(np.float64) @ np.diff(right.indptr))
        if sparse_work < left.shape[0] * size**2:
            _add_sparse_products(meat, _arrays(left), _arrays(right), sign)
            continue
        for at in range(0, left.shape[0], rows := max(_CELLS_AT_ONCE // size, 1)):
            dense = left[at : at + rows].toarray()
            meat += product(sign * dense.T, right[at : at + rows].toarray() if lags else dense, threads)


def form_sparse_meat(family: Likelihood, narrow: Any, own: CodedModel, m: Model, places: Integers) -> None:
    """Leave M in `m.meat`, and count the clusters. `places` is the column of `_summed` for each parameter.

    `narrow` is a `fastreg.solvers.tall.ChunkedRows` for coded passes, and `own` the model that they see.
    """
    width = int(m.predictors * m.columns)
    size, columns = width + int(m.classes * m.balanced), (1 << int(m.ways)) - 1
    meat, by_class = np.zeros((size, size)), np.zeros((m.classes, size))
    totals: list[Any] = [None] * columns
    met, periods = np.zeros((columns, m.clusters), bool), []
    signs = [sign_of(m, column) for column in range(columns)]
    for chunk in _chunks(family, narrow, own):
        rows = np.flatnonzero(chunk.others[WEIGHT])
        if m.balanced:
            by_class += _summed(chunk, m, rows, chunk.others[RESPONSE, rows].astype(np.int64), int(m.classes))
        if not columns:
            factors = chunk.others[FREQUENCY] ** -0.5 if m.repeated else _UNSCALED
            periods.append(_summed(chunk, m, rows, factors=factors))
        for column in range(columns):
            keys = chunk.others[CLUSTER + column, rows].astype(np.int64)
            alone, shared = rows[keys == ALONE], keys != ALONE
            _add_products(meat, _summed(chunk, m, alone), signs[column], narrow.threads)
            by_key = _summed(chunk, m, rows[shared], keys[shared], int(m.clusters))
            totals[column] = by_key if totals[column] is None else by_key + totals[column]
            met[column, keys[shared]] = True

    sums = [total[np.flatnonzero(kept)] for total, kept in zip(totals, met, strict=True)] or [vstack(periods, "csr")]
    m.clusters_met = min(scores.shape[0] for scores in sums[: max(m.ways, 1)]) if m.tally else 0
    for scores, sign in zip(sums, signs or [1.0], strict=True):
        lags = lags_for(int(m.lags), scores.shape[0]) if m.robust == HAC else 0
        _add_products(meat, scores, sign, narrow.threads, lags)
    k = len(places)
    m.meat[:k, :k] = meat[places][:, places]
    if m.balanced:  # The design fixes each class's weight, so its mean score is no noise.
        totals_of_classes = m.totals[: m.classes, None]
        means = by_class[:, places] / np.where(totals_of_classes > 0, totals_of_classes, 1.0)
        with serial_blas():
            half = means.T @ (meat[width:, places] - 0.5 * meat[width:, width:] @ means)
        m.meat[:k, :k] -= half + half.T
