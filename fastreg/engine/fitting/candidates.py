"""A scan's models under a canonical link, by Newton steps that never form a candidate's Hessian.

Write the linear predictor as X b + beta r, where r = g - X c is the candidate less its weighted regression on the
covariates. The Hessian is then block diagonal: r'Wr, which is exact and gives the standard error, and X'WX, for which
the covariates' own fit stands in. Each pass improves c along with b and beta, at a cost of 4 q products a row in place
of q^2 / 2. A model is accepted only once its steps vanish, and any other is left to the general solver.
"""

import math

from .. import status
from ..linalg.products import add_dots, add_multiple, clear, copy, dot, fill
from ..rows.source import ADDRESS, COLUMN_STRIDE, COUNT, WIDTH, gather, select
from ..rows.state import TILE, Model, Rows, Settings, Sums
from ..rows.tiles import WEIGHT, pack, tile_numbers
from ..runtime.jit import Likelihood, inline, inner, kernel
from ..runtime.simd import LANES, any_lane, fma, larger, largest, splat, total, where
from ..runtime.structs import floats, integers
from ..runtime.views import Floats, Integers, address_of, load, span, store
from .cholesky import SMALLEST, TRUSTED, factor, solve
from .model import reset, take_counts
from .newton import reach
from .passes import add_derivatives, evaluate, row_terms, survey
from .records import N_DROPPED, N_ITER, NOBS, STATUS, coef_in, stderr_in

TOGETHER = 16
"""The candidates that use a tile while it is in the cache."""

_MOST_PASSES = 10

# Of each candidate, vectors over the covariates: b, c, X'(score) and X'Wr;
_B, _C, _GRADIENT, _CROSS = range(4)
# and numbers: beta, r'(score), r'Wr, the largest |r|, g'Wg, the last step's reach, and the rows that it lacks.
_BETA, _SCORE, _INFORMATION, _EXTENT, _SQUARES, _REACH, _LOST = range(7)


class Candidates(Model):
    """The covariates' model, and the candidates in hand."""

    values: Floats = floats(TOGETHER, "tile_length")
    residuals: Floats = floats("tile_length")
    weighted_residuals: Floats = floats("tile_length")
    vectors: Floats = floats(TOGETHER, 4, "order")
    numbers: Floats = floats(TOGETHER, 7)
    hessians: Floats = floats(TOGETHER, "order", "order")  # X'WX without the rows that a candidate lacks.
    is_active: Integers = integers(TOGETHER)
    holds_shared: bool  # Whether the factor is that of all the rows.
    change: Floats = floats("order")  # Of c.
    row: Floats = floats("order")


@inner
def _lose_rows(rows: Rows, m: Candidates, shared: Sums, tile: Floats, n: int, k: int) -> None:
    """Take the rows that candidate k lacks out of its Hessian."""
    q, hessian, row = m.columns, m.hessians[k], m.row
    for i in range(n):
        if math.isnan(m.values[k, i]) and tile[q + WEIGHT, i]:
            for j in range(q):
                row[j] = tile[j, i]
                if not m.numbers[k, _LOST]:
                    copy(hessian[j], shared.hessian[j], q)
            m.numbers[k, _LOST] += 1.0
            for j in range(q):
                add_multiple(hessian[j], -rows.curvature[i] * row[j], row, q)


@inner
def _add_sums(rows: Rows, m: Candidates, tile: Floats, n: int, k: int, residuals: Floats, scores: Floats) -> bool:
    """Add a tile's sums for candidate k, and return whether it lacks a row. `scores` gets those that it has."""
    numbers, weighted, weights = m.numbers[k], m.weighted_residuals, tile[m.columns + WEIGHT]
    score = information = extent = lacking = splat(0.0)
    for i in range(0, n, LANES):
        g, counts = load(m.values, (k, i)), load(weights, i) > 0.0
        used = counts & (g == g)
        r, s = where(used, load(residuals, i), 0.0), where(used, load(rows.score, (0, i)), 0.0)
        wr = where(used, load(rows.curvature, i), 0.0) * r
        store(scores, i, s)
        store(weighted, i, wr)
        score, information, extent = fma(r, s, score), fma(r, wr, information), larger(abs(r), extent)
        lacking = where(counts & ~used, 1.0, lacking)
    numbers[_SCORE] += total(score)
    numbers[_INFORMATION] += total(information)
    numbers[_EXTENT] = max(numbers[_EXTENT], largest(extent))
    covariates = span(tile, 0, m.columns)
    add_dots(m.vectors[k, _GRADIENT], 0, covariates, scores, n)
    add_dots(m.vectors[k, _CROSS], 0, covariates, weighted, n)
    return any_lane(lacking > 0.0)


@inline
def _evaluate(family: Likelihood, rows: Rows, m: Candidates, tile: Floats, n: int, k: int) -> None:
    """Find candidate k's residuals r on a tile, and the family's row terms."""
    q, b, c, beta = m.columns, m.vectors[k, _B], m.vectors[k, _C], m.numbers[k, _BETA]
    for i in range(0, n, LANES):
        g, eta, fitted = load(m.values, (k, i)), splat(0.0), splat(0.0)
        for j in range(q):
            x = load(tile, (j, i))
            eta, fitted = fma(b[j], x, eta), fma(c[j], x, fitted)
        r = where(g * 0.0 == 0.0, g - fitted, 0.0)
        store(m.residuals, i, r)
        store(rows.eta, (0, i), fma(beta, r, eta))
    evaluate(family, rows, m, tile, n)


@inline
def _factor(m: Candidates, shared: Sums, k: int) -> bool:
    """Factor what stands in for candidate k's X'WX, and return whether it can be trusted."""
    hessian, is_shared = m.hessians[k] if m.numbers[k, _LOST] else shared.hessian, not m.numbers[k, _LOST]
    if not (is_shared and m.holds_shared):
        factor(m, hessian, m.columns, math.inf)
    m.holds_shared, trusted = is_shared, m.amplification <= TRUSTED
    for j in range(m.columns):
        trusted &= hessian[j, j] > 0.05 * shared.hessian[j, j]  # Otherwise the subtraction lost digits.
    return trusted


@inner
def _step(m: Candidates, shared: Sums, k: int, passes: int, whole: Settings, record: Floats) -> bool:
    """Take candidate k's Newton step, and return whether it needs another. If it has converged, write its record."""
    q, numbers, (b, c) = m.columns, m.numbers[k], (m.vectors[k, _B], m.vectors[k, _C])
    gradient, cross = m.vectors[k, _GRADIENT], m.vectors[k, _CROSS]
    if passes == 1:
        numbers[_SQUARES] = numbers[_INFORMATION]
    if not _factor(m, shared, k):
        return False
    solve(m, gradient, m.step)
    solve(m, cross, m.change)
    explained = dot(cross, m.change, q)
    information = numbers[_INFORMATION] - explained
    if not (information * TRUSTED > numbers[_SQUARES] and information > SMALLEST):
        return False
    step = (numbers[_SCORE] - dot(gradient, m.change, q)) / information
    add_multiple(b, 1.0, m.step, q)
    add_multiple(b, numbers[_BETA], m.change, q)
    add_multiple(c, 1.0, m.change, q)
    numbers[_BETA] += step

    previous, numbers[_REACH] = numbers[_REACH], reach(m, m.step) + abs(step) * (numbers[_EXTENT] + reach(m, m.change))
    if numbers[_REACH] <= 2.0 * m.tol and explained <= m.tol * information and passes > 1:
        record[STATUS], record[N_ITER] = status.OK, passes
        record[NOBS], record[N_DROPPED] = m.used - numbers[_LOST], m.dropped + numbers[_LOST]
        coef_in(whole, record)[q], stderr_in(whole, record)[q] = numbers[_BETA], 1.0 / math.sqrt(information)
        return False
    is_closing_in = passes < 4 or numbers[_REACH] < 0.3 * previous
    return is_closing_in and passes < min(_MOST_PASSES, m.max_iter)


@inline
def _fit_together(
    family: Likelihood, rows: Rows, reader: Rows, m: Candidates, shared: Sums, whole: Settings, records: Floats
) -> None:
    """Fit the candidates that `reader` gathers. Their first pass shares the row terms of the covariates' fit."""
    count = active = len(records)
    clear(m.numbers, count)
    for k in range(count):
        clear(m.vectors[k], 4)
        copy(m.vectors[k, _B], m.coef, m.columns)
        m.is_active[k], records[k, STATUS] = True, status.NEEDS_FALLBACK
    passes = 0
    while active:
        passes += 1
        for k in range(count):
            fill(m.vectors[k, _GRADIENT], m.columns, 0.0)
            fill(m.vectors[k, _CROSS], m.columns, 0.0)
            m.numbers[k, _SCORE] = m.numbers[k, _INFORMATION] = m.numbers[k, _EXTENT] = 0.0
        for number in tile_numbers(rows, m):
            tile, n = pack(rows, m, shared, number)
            gather(reader, m.values, number * TILE, min(TILE, rows.stop - number * TILE))
            if passes == 1:
                row_terms(family, rows, m, tile, n)
            for k in range(count):
                if passes == 1:
                    if _add_sums(rows, m, tile, n, k, m.values[k], m.residuals):
                        _lose_rows(rows, m, shared, tile, n, k)
                elif m.is_active[k]:
                    _evaluate(family, rows, m, tile, n, k)
                    _add_sums(rows, m, tile, n, k, m.residuals, rows.score[0])
        for k in range(count):
            if m.is_active[k] and not _step(m, shared, k, passes, whole, records[k]):
                m.is_active[k] = False
                active -= 1


@kernel
def fit_candidates(
    family: Likelihood,
    rows: Rows,
    reader: Rows,
    m: Candidates,
    shared: Sums,
    start: Floats,
    columns: Integers,
    whole: Settings,
    records: Floats,
) -> None:
    """Write each candidate's counts, coefficient and standard error to its record, or mark that as doubtful.

    `rows` are those of the covariates, whose coefficients are `start`. The one block of the source table `columns`
    holds the candidates, and is used up. `whole` are the settings of a model with its candidate.
    """
    select(rows, rows.source, 0)
    reset(m)
    survey(family, rows, m, shared)
    take_counts(family, m, shared)
    for j in range(m.columns):
        m.coef[j] = start[j]
        m.coef[0] += start[j] * m.shift[j]
    m.with_hessian = True
    add_derivatives(family, rows, m, shared)

    block, reader.source = span(columns, WIDTH, WIDTH), address_of(columns)
    for first in range(0, len(records), TOGETHER):
        block[COUNT] = min(TOGETHER, len(records) - first)
        _fit_together(family, rows, reader, m, shared, whole, span(records, first, block[COUNT]))
        block[ADDRESS] += TOGETHER * block[COLUMN_STRIDE]
