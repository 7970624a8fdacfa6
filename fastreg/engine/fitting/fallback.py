"""What the two careful solvers share: imputation, class weights, and reporting what has no estimate."""

import math

from .. import status
from ..linalg.products import fill
from ..rows.source import gather
from ..rows.state import TILE, Model, Rows, Sums
from ..rows.tiles import FREQUENCY, WEIGHT, tile_numbers
from ..runtime.jit import Likelihood, kernel, portable, row_pass
from ..runtime.simd import LANES, lane_numbers, splat, total, where
from ..runtime.views import Floats, load, span
from .details import dependency_at, direction_at
from .fallback_state import Fallback
from .model import reset
from .passes import survey
from .records import COEF, RANK, publish, take_root, to_original

_NEGLIGIBLE = 1e-9
"""Terms under this share of a null vector are rounding errors."""


@row_pass
def add_column_sums(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """gradient and counts = the sum and number of each column's values, over rows with a response and weight."""
    q, tile = m.columns, rows.tiles[0]
    fill(sums.gradient, q, 0.0)
    fill(sums.counts, q, 0.0)
    for number in tile_numbers(rows, m):
        start = rows.start + number * TILE
        n = min(TILE, rows.stop - start)
        gather(rows, tile, start, n)
        for j in range(m.intercept, q):
            values = count = splat(0.0)
            for i in range(0, n, LANES):
                x, y = load(tile, (j, i)), load(tile, (q, i))
                w = load(tile, (q + WEIGHT, i)) if m.weighted else splat(1.0)
                known = (lane_numbers() < n - i) & (x == x) & (y == y) & (w > 0.0)
                copies = load(tile, (q + FREQUENCY, i)) if m.repeated else splat(1.0)
                values, count = values + where(known, copies * x, 0.0), count + where(known, copies, 0.0)
            sums.gradient[j] += total(values)
            sums.counts[j] += total(count)


@kernel
def _take_means(m: Model, sums: Sums) -> None:
    for j in range(m.columns):
        m.means[j] = sums.gradient[j] / sums.counts[j]
    m.filled = True


@kernel
def _balance(m: Model, sums: Sums) -> None:
    """Weight the classes that are present to equal totals."""
    present = 0
    for label in range(m.classes):
        present += sums.totals[label] > 0.0
    for label in range(m.classes):
        m.class_weights[label] = sums.weight / (present * sums.totals[label]) if sums.totals[label] else 0.0
    m.reweighted = True
    m.version += 1


@portable
def begin(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """Start on a model, with the passes that decide how its rows are packed."""
    reset(m)
    if m.impute:
        add_column_sums(family, rows, m, sums)
        _take_means(m, sums)
    if m.balanced:
        survey(family, rows, m, sums)
        _balance(m, sums)


@kernel
def _clean(m: Fallback, vector: Floats) -> None:
    """Zero the terms of a null vector (in the record's layout) that are only rounding errors."""
    size = 0.0
    for cleaning in range(2):
        for predictor in range(m.predictors):
            first = m.first_column[predictor]
            at, lead, cancelled, constant = m.slot[predictor] - first, 0.0, 0.0, 0.0
            for j in range(first + m.width[predictor] - 1, first - 1, -1):
                if j == 0 and m.intercept:
                    vector[at] += lead
                effect = abs(vector[at + j]) * m.spread[j]
                if not cleaning:
                    constant += vector[at + j] * (m.origin[j] if j else 1.0)
                    size = max(size, effect if j or not m.intercept else abs(constant) * (m.predictors == 1))
                elif effect <= _NEGLIGIBLE * size + (1e-13 * cancelled if j == 0 else 0.0):
                    lead += vector[at + j] * m.origin[j]
                    vector[at + j] = 0.0
                cancelled += abs(vector[at + j] * m.origin[j])


@kernel
def _mark_limits(m: Fallback, record: Floats, detail: Floats) -> None:
    """Show the terms along the separating direction as infinite, and other undetermined ones as NaN."""
    size, null = m.size, m.scratch[1]
    direction = span(detail, direction_at(size), size)
    for i in range(m.parameters):
        if m.frozen[i]:
            fill(null, size, 0.0)
            to_original(m, m.null_vectors[i], null)
            _clean(m, null)
            for j in range(size):
                if null[j]:
                    record[COEF + j] = record[m.stderr_at + j] = math.nan
    to_original(m, m.direction, direction)
    _clean(m, direction)
    for j in range(size):
        if direction[j]:
            record[COEF + j], record[m.stderr_at + j] = math.inf * direction[j], math.nan


@kernel
def _mark_aliased(m: Fallback, record: Floats, detail: Floats) -> None:
    """Write each dependency so that its terms' largest magnitudes sum to 1."""
    q = m.columns
    for j in range(q):
        if m.aliased[j]:
            dependency, size = span(detail, dependency_at(m.size, q, j), q), 0.0
            for k in range(j + 1):
                size += abs(m.basis[j, k]) * m.scale[k] * (m.spread[k] + abs(m.origin[k]))
            for k in range(j + 1):
                term = m.basis[j, k] * m.scale[k] / (size if size else 1e-150)
                significant = abs(term) * (m.spread[k] + abs(m.origin[k])) > 1e-14
                dependency[k] = term if significant or k == j else 0.0
            for predictor in range(m.predictors):
                at = j - m.first_column[predictor]
                if 0 <= at < m.width[predictor]:
                    at += m.slot[predictor]
                    record[COEF + at] = record[m.stderr_at + at] = math.nan


@kernel
def count_rank(m: Model) -> int:
    """The number of parameters that are not aliased."""
    rank = 0
    for predictor in range(m.predictors):
        for j in range(m.width[predictor]):
            rank += not m.aliased[m.first_column[predictor] + j]
    return rank


@kernel
def _keep_null_vectors(m: Fallback) -> None:
    """Copy those of the limit model, which its covariance root is about to replace."""
    for predictor in range(m.predictors if m.limited else 0):
        for j in range(m.width[predictor]):
            i, aliased = m.first_parameter[predictor] + j, m.aliased[m.first_column[predictor] + j]
            for k in range(m.parameters):
                m.null_vectors[i, k] = 0.0 if aliased else m.inverse[i, k]


@kernel
def _annotate(m: Fallback, record: Floats, detail: Floats) -> None:
    record[RANK] = count_rank(m)
    for j in range(m.size):
        detail[j] = record[COEF + j]
        if m.status & status.NOT_CONVERGED:
            record[m.stderr_at + j] = math.nan
    if m.limited:
        _mark_limits(m, record, detail)
    _mark_aliased(m, record, detail)


@portable
def finish(
    family: Likelihood, rows: Rows, m: Fallback, sums: Sums, variance: float, record: Floats, detail: Floats
) -> None:
    """Write the record and details of a model whose Hessian at the estimate has been factored."""
    if m.status & status.NO_ESTIMATE:
        publish(m, record)
        return
    _keep_null_vectors(m)
    take_root(m, variance)
    publish(m, record)
    _annotate(m, record, detail)
