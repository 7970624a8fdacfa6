"""Robust covariances H^-1 M H^-1, where M sums the outer products of the scores of rows or clusters."""

import math

from ..linalg.products import add_multiple, add_products, clear, copy, dot, fill
from ..rows.state import HC1, HC2, HC3, Model, Rows, Sums
from ..rows.tiles import CLUSTER, WEIGHT, begin_pass, pack, tile_numbers
from ..runtime.jit import Likelihood, inline, inner, kernel, portable, row_pass
from ..runtime.simd import LANES, any_lane, sqrt, where
from ..runtime.views import Floats, load, span, store
from .cholesky import factor, solve
from .fallback_state import Fallback
from .firth import find_leverage
from .passes import row_terms
from .records import take_root, to_original


@inline
def _discount_leverage(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """Divide the scores by sqrt(1 - h) or 1 - h. Rows with h = 1 go to `sums.gradient` instead."""
    find_leverage(rows, m, tile, n)
    for i in range(0, n, LANES):
        rest = 1.0 - load(rows.leverage, i)
        score = load(rows.score, (0, i)) / (rest if m.robust == HC3 else sqrt(rest))
        store(rows.score, (0, i), where(rest > 1e-9, score, 0.0))
        for r in range(i, i + LANES if any_lane(rest <= 1e-9) else i):
            for j in range(m.columns if 1.0 - rows.leverage[r] <= 1e-9 else 0):
                sums.gradient[j] += tile[j, r] * rows.curvature[r] * math.log(r + 2.5)  # Unequal, so none cancel.


@inner
def _form_scores(family: Likelihood, rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """scores (parameters, n) = each row's part of the gradient."""
    row_terms(family, rows, m, tile, n)
    if m.robust >= HC2:
        _discount_leverage(rows, m, sums, tile, n)
    for predictor in range(m.predictors):
        for j in range(m.width[predictor]):
            parameter, column = m.first_parameter[predictor] + j, m.first_column[predictor] + j
            for i in range(0, n, LANES):
                store(rows.scores, (parameter, i), load(tile, (column, i)) * load(rows.score, (predictor, i)))


@row_pass
def add_class_scores(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """class_scores = each class's score per unit of weight."""
    begin_pass(sums)
    clear(sums.class_scores, m.classes)
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        _form_scores(family, rows, m, sums, tile, n)
        for i in range(n):
            label = int(tile[m.columns, i])
            for j in range(m.parameters if tile[m.columns + WEIGHT, i] else 0):
                sums.class_scores[label, j] += rows.scores[j, i] / m.totals[label]


@inline
def _add_to_clusters(rows: Rows, m: Model, tile: Floats, n: int) -> None:
    for i in range(n):
        if tile[m.columns + WEIGHT, i]:
            cluster = int(tile[m.columns + CLUSTER, i])
            if not rows.cluster_met[cluster]:
                rows.cluster_met[cluster], rows.cluster_list[rows.cluster_count] = True, cluster
                rows.cluster_count += 1
            for j in range(m.parameters):
                rows.cluster_scores[cluster, j] += rows.scores[j, i]


@row_pass
def add_meat(family: Likelihood, rows: Rows, m: Fallback, sums: Sums) -> None:
    """hessian = M. With clusters, their scores go to `rows` instead, so all chunks must share one `rows`."""
    k, no_weights = m.parameters, span(rows.curvature, 0, 0)
    begin_pass(sums)
    clear(sums.hessian, k)
    fill(sums.gradient, m.order, 0.0)
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        _form_scores(family, rows, m, sums, tile, n)
        for j in range(k if m.balanced else 0):  # The design fixes each class's weight, so its mean is no noise.
            for i in range(n):
                rows.scores[j, i] -= tile[m.columns + WEIGHT, i] * m.class_scores[int(tile[m.columns, i]), j]
        if m.clusters:
            _add_to_clusters(rows, m, tile, n)
        else:
            scores = span(rows.scores, 0, k)
            add_products(sums.hessian, (0, 0), scores, scores, n, True, no_weights, rows.panel, rows.stream)


@row_pass
def add_cluster_meat(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """hessian = M and used = the number of clusters, from the scores that `add_meat` left, which it clears."""
    begin_pass(sums)
    clear(sums.hessian, m.parameters)
    for position in range(rows.cluster_count):
        cluster = rows.cluster_list[position]
        score = rows.cluster_scores[cluster]
        for j in range(m.parameters):
            add_multiple(sums.hessian[j], score[j], score, m.parameters)
        fill(score, m.parameters, 0.0)
        rows.cluster_met[cluster] = False
    sums.used, rows.cluster_count = rows.cluster_count, 0


@kernel
def _take_class_scores(m: Fallback, sums: Sums) -> None:
    for label in range(m.classes):
        copy(m.class_scores[label], sums.class_scores[label], m.order)


@kernel
def _mark_unreliable(m: Fallback, sums: Sums) -> None:
    """Find the coefficients that rest on rows of leverage 1, whose residuals say nothing of their variance."""
    solve(m, sums.gradient, m.step)
    to_original(m, m.step, m.unreliable)
    largest = 0.0
    for j in range(m.columns):
        largest = max(largest, abs(m.unreliable[j]) * m.spread[j])
    for j in range(m.columns):
        m.unreliable[j] = abs(m.unreliable[j]) * m.spread[j] > 1e-7 * largest


@kernel
def _wrap(m: Fallback, sums: Sums, correction: float) -> None:
    """With H^-1 = R'R and M = B'B, leave the root B R'R in `m.inverse`."""
    k, frozen, row = m.parameters, m.scratch[1], m.scratch[2]
    take_root(m, 1.0)
    for i in range(k):
        copy(m.root[i], m.inverse[i], m.order)
        frozen[i] = m.frozen[i]
    factor(m, sums.hessian, k, 1e14)
    clear(m.inverse, k)
    for i in range(k):
        fill(row, k, 0.0)
        for j in range(i, k):
            row[j] = m.upper[i, j] * math.sqrt(correction * m.precision[i])
        for j in range(i, k):
            add_multiple(m.inverse[i], dot(m.root[j], row, j + 1), m.root[j], j + 1)
        m.frozen[i] = frozen[i]


@portable
def take_robust_root(family: Likelihood, rows: Rows, m: Fallback, sums: Sums, rank: int) -> None:
    """Replace the factor of the Hessian in `m.inverse` by a root of the robust covariance."""
    if m.balanced:
        add_class_scores(family, rows, m, sums)
        _take_class_scores(m, sums)
    add_meat(family, rows, m, sums)
    if m.robust >= HC2:
        _mark_unreliable(m, sums)
    correction = m.used / (m.used - rank) if m.robust == HC1 else 1.0
    if m.clusters:
        add_cluster_meat(family, rows, m, sums)
        m.clusters_met = sums.used
        correction = sums.used / (sums.used - 1.0) * (m.used - 1.0) / (m.used - rank)
    _wrap(m, sums, correction if m.used > rank and correction < math.inf else math.nan)
