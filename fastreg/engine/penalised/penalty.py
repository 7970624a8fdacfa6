"""The elastic net and the bounds in a model's working basis, and the record of a penalised fit."""

import math

from .. import status
from ..fitting.cholesky import LARGEST, SMALLEST
from ..fitting.passes import add_gram
from ..fitting.records import RANK, coef_in, publish, stderr_in
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import WEIGHT, pack, tile_numbers
from ..runtime.jit import Likelihood, inline, kernel, portable, row_pass
from ..runtime.memory import read_float
from ..runtime.simd import LANES, fma, splat, total
from ..runtime.views import Floats, load
from .state import ActiveSet

CONSTANT = 1e-14
"""A variance under this share of the mean square is a rounding error."""

OUTWEIGHS = 1e-100
"""A penalty above this decides the coefficient of a column whose squares are under `SMALLEST`."""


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
def _take_moments(m: ActiveSet, sums: Sums, from_gram: bool) -> None:
    for j in range(m.columns):
        mean = (sums.hessian[0, j] if from_gram else sums.gradient[j]) / m.weight
        square = (sums.hessian[j, j] if from_gram else sums.counts[j]) / m.weight
        variance = square - mean * mean
        m.centres[j], m.deviations[j] = mean, math.sqrt(variance) if variance > CONSTANT * square else 0.0


@portable
def measure_columns(family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums) -> None:
    """Find `m.centres` and `m.deviations`. Coded columns have a Gram matrix for less than `add_moments`."""
    from_gram = bool(m.intercept and m.hessian_cost)
    if from_gram:
        add_gram(family, rows, m, sums)
    else:
        add_moments(family, rows, m, sums)
    _take_moments(m, sums, from_gram)


@kernel
def take_terms(m: ActiveSet) -> None:
    """Give each parameter its scale, penalty weight and bounds, and refuse columns whose squares do not fit."""
    q, table = m.columns, m.per_column
    for j in range(m.parameters):
        column = j % q
        m.scales[j] = m.deviations[column] if m.standardize and column >= m.intercept else 1.0
        m.penalty_weights[j], m.lower_bounds[j], m.upper_bounds[j] = column >= m.intercept, -math.inf, math.inf
        if table:
            m.penalty_weights[j] = read_float(table, column)
            m.lower_bounds[j], m.upper_bounds[j] = read_float(table, q + column), read_float(table, 2 * q + column)
        size = m.extent[column] if m.extent[column] else min(abs(m.shift[column]), 1.0)
        outweighed = not m.standardize and m.alpha * m.weight * m.penalty_weights[j] > OUTWEIGHS
        if size and not (size * size * m.weight < LARGEST and (outweighed or size * size * m.weight > SMALLEST)):
            m.status = status.BAD_VALUE


@kernel
def set_penalty(m: ActiveSet) -> None:
    """Find `m.lasso` and `m.ridge` at `m.alpha`. A new ridge outdates the factor."""
    for j in range(m.parameters):
        strength = m.weight * m.alpha * m.penalty_weights[j] * m.scales[j]
        ridge = strength * (1.0 - m.l1_ratio) * m.scales[j]
        m.factored &= ridge == m.ridge[j]
        m.lasso[j], m.ridge[j] = strength * m.l1_ratio, ridge


@inline
def penalty(m: ActiveSet) -> float:
    """The penalty at `m.coef`."""
    value = 0.0
    for j in range(m.parameters):
        if m.coef[j]:
            value += (m.lasso[j] + 0.5 * m.ridge[j] * abs(m.coef[j])) * abs(m.coef[j])
    return value


@inline
def within_bounds(m: ActiveSet, j: int, value: float) -> float:
    return min(max(value, m.lower_bounds[j]), m.upper_bounds[j])


@inline
def subgradient(m: ActiveSet, j: int, gradient: float, lasso: float) -> float:
    """What the lasso and the bounds leave of parameter j's `gradient`. It is 0 at the optimum."""
    coef = m.coef[j]
    rising, falling = gradient - (lasso if coef >= 0.0 else -lasso), gradient - (lasso if coef > 0.0 else -lasso)
    if rising > 0.0:
        return rising if coef < m.upper_bounds[j] else 0.0
    return falling if falling < 0.0 and coef > m.lower_bounds[j] else 0.0


@inline
def gradient_unit(m: ActiveSet, j: int) -> float:
    """What parameter j's gradient is judged against: its penalty, or without one the most that it could be."""
    if not m.alpha:
        return m.norms[j] * math.sqrt(2.0 * m.null_loss)
    weight = min(m.penalty_weights[j], 1.0) if m.penalty_weights[j] else 1.0
    return m.alpha * m.weight * weight * (m.scales[j] if m.scales[j] else 1.0)


@inline
def has_no_baseline(m: ActiveSet, j: int) -> bool:
    """Whether one number can be added to a column's coefficient in every class, changing no probability."""
    return m.predictors > 1 and m.alpha > 0.0 and m.lower_bounds[j] == -math.inf and m.upper_bounds[j] == math.inf


@inline
def _centre_classes(m: ActiveSet, coef: Floats) -> None:
    """Make a column's coefficients sum to zero if they have no penalty, or a ridge, whose optimum does so too."""
    for j in range(m.columns):
        if has_no_baseline(m, j) and not m.l1_ratio * m.penalty_weights[j]:
            mean = 0.0
            for label in range(m.predictors):
                mean += coef[m.slot[label] + j] / (m.parameters // m.columns)
            for label in range(m.predictors):
                coef[m.slot[label] + j] -= mean if m.width[label] else 0.0


@portable
def has_no_counts(m: Model) -> bool:
    """Whether a response of counts or amounts is all zeros, which sends the intercept to minus infinity."""
    return bool(m.intercept and m.predictors == 1 and not m.linear and not m.totals[1])


@kernel
def write_record(m: ActiveSet, record: Floats) -> None:
    """Publish a model without inference. Its rank is the number of coefficients that are not zero."""
    parameters, m.parameters = m.parameters, 0  # There is no covariance root for `publish` to convert.
    publish(m, record)
    m.parameters = parameters
    if m.status & status.NO_ESTIMATE:
        return
    coef = coef_in(m, record)
    coef[0] += m.shift[m.columns]
    _centre_classes(m, coef)
    for j in range(parameters):
        record[RANK] += m.coef[j] != 0.0 or j % m.columns < m.intercept
    for j in range(m.size):
        stderr_in(m, record)[j] = math.nan
    if has_no_counts(m):
        coef[0] = -math.inf
