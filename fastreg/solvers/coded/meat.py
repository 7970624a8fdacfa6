"""The meat of a coded model whose scores are summed by cluster or time, or centred within classes.

A cluster's score is 0 at the levels that it does not meet, so the scores are a sparse matrix S, and M = S' W S.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, diags_array, hstack, vstack

from ...core.blas import product, serial_blas
from ...engine.coded.scores import list_scores
from ...engine.coded.state import CodedModel, CodedRows, CodedSums
from ...engine.fitting.tally import lags_for, sign_of
from ...engine.rows.state import HAC, TILE, Model
from ...engine.rows.tiles import ALONE, CLUSTER, FREQUENCY, RESPONSE, WEIGHT
from ...engine.runtime.jit import Likelihood, kernel
from ...engine.runtime.views import Floats, Integers, span

_CELLS_AT_ONCE = 1 << 22

_SPARSE_COST = 40
"""A product of two elements costs this many times as much in a sparse matrix as in a dense one."""


class _Scores(NamedTuple):
    design: Any  # CSR (rows, columns)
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
        stored = list_scores(family, rows, m, sums, (values, columns, pointers[1:], scores, others))
        parts = values[:stored], columns[:stored], pointers.cumsum(dtype=np.int32)
        yield _Scores(csr_array(parts, (n, m.dense_columns + m.coded_columns)), scores, others)


def _summed(chunk: _Scores, m: Model, rows: Integers, keys: Integers, count: int, factors: Any = 1.0) -> Any:
    """The scores of some `rows` summed by key: each predictor's for every column, then each class's weight."""
    shape = count, chunk.design.shape[0]
    parts = [csr_array((score[rows] * factors, (keys, rows)), shape) @ chunk.design for score in chunk.scores]
    if m.balanced:
        labels, weights = chunk.others[RESPONSE, rows].astype(np.int64), chunk.others[WEIGHT, rows]
        parts.append(csr_array((weights * factors, (keys, labels)), (count, m.classes)))
    return parts[0] if len(parts) == 1 else hstack(parts, "csr")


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
    out, values, columns = span(meat, 0, len(meat)), span(right[0], 0, len(right[0])), span(right[1], 0, len(right[1]))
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
    totals: list[Any] = [0] * columns
    met, periods = np.zeros((columns, m.clusters), bool), []
    signs = [sign_of(m, column) for column in range(columns)]
    for chunk in _chunks(family, narrow, own):
        rows = np.flatnonzero(chunk.others[WEIGHT])
        if m.balanced:
            by_class += _summed(chunk, m, rows, chunk.others[RESPONSE, rows].astype(np.int64), int(m.classes))
        if not columns:
            factors = chunk.others[FREQUENCY, rows] ** -0.5 if m.repeated else 1.0
            periods.append(_summed(chunk, m, rows, np.arange(len(rows)), len(rows), factors))
        for column in range(columns):
            keys = chunk.others[CLUSTER + column, rows].astype(np.int64)
            alone, shared = rows[keys == ALONE], keys != ALONE
            _add_products(
                meat, _summed(chunk, m, alone, np.arange(len(alone)), len(alone)), signs[column], narrow.threads
            )
            totals[column] = _summed(chunk, m, rows[shared], keys[shared], int(m.clusters)) + totals[column]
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
