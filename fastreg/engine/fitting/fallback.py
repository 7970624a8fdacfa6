"""What the two fallback solvers share: imputation and class weights before a fit, and its record after."""

import math

from .. import status
from ..linalg.products import fill
from ..rows.source import gather
from ..rows.state import TILE, Model, Rows, Sums
from ..rows.tiles import FREQUENCY, WEIGHT, tile_numbers
from ..runtime.jit import Likelihood, kernel, portable, row_pass
from ..runtime.simd import LANES, lane_numbers, splat, total, where
from ..runtime.views import Floats, load
from .fallback_state import Fallback
from .limits import keep_null_vectors, mark_aliased, mark_limits
from .model import reset
from .passes import survey
from .records import RANK, coef_in, publish, stderr_in, take_root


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
def count_rank(m: Model) -> int:
    """The number of parameters that are not aliased."""
    rank = 0
    for predictor in range(m.predictors):
        for j in range(m.width[predictor]):
            rank += not m.aliased[m.first_column[predictor] + j]
    return rank


@kernel
def _annotate(m: Fallback, record: Floats, detail: Floats) -> None:
    record[RANK] = count_rank(m)
    for j in range(m.size):
        detail[j] = coef_in(m, record)[j]
        if m.status & status.NOT_CONVERGED:
            stderr_in(m, record)[j] = math.nan
    if m.limited:
        mark_limits(m, record, detail)
    mark_aliased(m, record, detail)


@portable
def finish(m: Fallback, variance: float, record: Floats, detail: Floats) -> None:
    """Write the record and details of a model whose Hessian at the estimate has been factored."""
    if m.status & status.NO_ESTIMATE:
        publish(m, record)
        return
    if m.limited:
        keep_null_vectors(m)
    take_root(m, variance)
    publish(m, record)
    _annotate(m, record, detail)
