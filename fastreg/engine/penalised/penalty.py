"""The elastic net in a model's working basis, and the record of a penalised fit."""

import math

from .. import status
from ..fitting.records import COEF, RANK, publish
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import WEIGHT, pack, tile_numbers
from ..runtime.jit import Likelihood, inline, kernel, portable, row_pass
from ..runtime.simd import LANES, fma, splat, total
from ..runtime.views import Floats, load
from .state import Penalised

CONSTANT = 1e-14
"""A variance under this share of the mean square is a rounding error."""


@row_pass
def add_moments(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """gradient and counts = the weighted sums of each packed column and of its square."""
    for j in range(m.columns):
        sums.gradient[j] = sums.counts[j] = 0.0
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        for j in range(m.columns):
            first = second = splat(0.0)
            for i in range(0, n, LANES):
                x = load(tile, (j, i))
                weighted = x * load(tile, (m.columns + WEIGHT, i))
                first, second = first + weighted, fma(weighted, x, second)
            sums.gradient[j] += total(first)
            sums.counts[j] += total(second)


@kernel
def _take_moments(m: Penalised, sums: Sums) -> None:
    for j in range(m.columns):
        mean, square = sums.gradient[j] / m.weight, sums.counts[j] / m.weight
        variance = square - mean * mean
        m.centres[j], m.deviations[j] = mean, math.sqrt(variance) if variance > CONSTANT * square else 0.0


@portable
def measure_columns(family: Likelihood, rows: Rows, m: Penalised, sums: Sums) -> None:
    """Find `m.centres` and `m.deviations`."""
    add_moments(family, rows, m, sums)
    _take_moments(m, sums)


@inline
def penalty_scale(m: Penalised, j: int) -> float:
    """What parameter j is multiplied by before it is penalised."""
    column = j % m.columns
    return 0.0 if column < m.intercept else m.deviations[column] if m.standardize else 1.0


@kernel
def set_penalty(m: Penalised, weight: float) -> bool:
    """Find `m.lasso` and `m.ridge` for rows of this total weight, and return whether the ridge is as before."""
    same = True
    for j in range(m.parameters):
        scale = penalty_scale(m, j)
        m.lasso[j] = weight * m.alpha * m.l1_ratio * scale
        ridge = weight * m.alpha * (1.0 - m.l1_ratio) * scale * scale
        same &= ridge == m.ridge[j]
        m.ridge[j] = ridge
    return same


@inline
def penalty(m: Penalised) -> float:
    """The penalty at `m.coef`."""
    value = 0.0
    for j in range(m.parameters):
        if m.coef[j]:
            value += (m.lasso[j] + 0.5 * m.ridge[j] * abs(m.coef[j])) * abs(m.coef[j])
    return value


@inline
def _centre_classes(m: Model, record: Floats) -> None:
    """Adding one number to a column's coefficient in every class changes no probability. Make those of the
    intercept sum to zero, and under a pure ridge, whose optimum does so too, those of every column."""
    for j in range(m.intercept if m.l1_ratio else m.columns):
        mean = 0.0
        for label in range(m.predictors):
            mean += record[COEF + m.slot[label] + j] / (m.parameters // m.columns)
        for label in range(m.predictors):
            record[COEF + m.slot[label] + j] -= mean if m.width[label] else 0.0


@kernel
def write_record(m: Model, record: Floats) -> None:
    """Publish a model without inference. Its rank is the number of coefficients that are not zero."""
    parameters, m.parameters = m.parameters, 0  # There is no covariance root for `publish` to convert.
    publish(m, record)
    m.parameters = parameters
    if m.status & status.NO_ESTIMATE:
        return
    record[COEF] += m.shift[m.columns]
    if m.predictors > 1:
        _centre_classes(m, record)
    for j in range(parameters):
        record[RANK] += m.coef[j] != 0.0 or j % m.columns < m.intercept
    for j in range(m.size):
        record[m.stderr_at + j] = math.nan
    if m.status & status.SEPARATED:
        record[COEF] = -math.inf
