"""Least squares and ridge on sliding windows, in float64, a window in each vector lane."""

import math

from .. import status
from ..rows.state import Rows, Sums
from ..runtime.jit import inline, inner, kernel
from ..runtime.simd import LANES, fma, splat, sqrt
from ..runtime.structs import floats
from ..runtime.views import Floats, load, store, view
from . import lane_least_squares
from .cholesky import TRUSTED
from .lane_least_squares import LEAD, PRECISION, LaneModels
from .records import DEVIANCE, RANK, STATUS, coef_in, stderr_in
from .windows import Slider, Windows, advance

TOTAL_DECAY, TOTAL_SQUARE, TRACE = range(3)
"""The columns of `decays`. For decays d, they are sum(d), sum(d^2) and tr(A^-1 B), as in `_allow_for_decay`."""


class LaneWindows(LaneModels):
    """What a ridge and a decay add to least squares."""

    ridges: Floats = floats("lane_order", LANES)
    weights: Floats = floats(LANES)
    square_grams: Floats = floats("lane_order", "lane_order", LANES)
    bread: Floats = floats("lane_order", LANES)
    errors: Floats = floats("lane_order", LANES)
    traces: Floats = floats(LANES)


@inline
def _add_ridge(m: LaneWindows) -> None:
    """Add alpha times the total weight to the slopes' diagonal, and times their variance too if standardised."""
    gram, weight = m.lane_gram, load(m.weights, 0)
    for j in range(m.intercept, m.columns):
        squares, total = load(gram, (j, j, 0)), load(gram, (0, j, 0))
        ridge = m.alpha * (squares - total * total / weight if m.standardize else weight)
        store(m.ridges, (j, 0), ridge)
        store(gram, (j, j, 0), squares + ridge)


@inline
def _finish_ridge(m: LaneWindows, record: Floats, lane: int) -> None:
    """Take the penalty out of the deviance. A ridge has no errors, and its rank counts what is not zero."""
    q, deviance, rank = m.columns, record[DEVIANCE], 0
    for j in range(q):
        coef = coef_in(m, record)[j]
        deviance -= m.ridges[j, lane] * coef * coef
        rank += coef != 0.0 or j < m.intercept
        stderr_in(m, record)[j] = math.nan
    record[DEVIANCE], record[RANK] = deviance, rank
    if not deviance * TRUSTED > m.lane_gram[q, q, lane]:
        record[STATUS] = status.NEEDS_FALLBACK


@inner
def _allow_for_decay(m: LaneWindows) -> None:
    """With A = X'DWX and B = X'D^2 WX, `errors` = sqrt(diag(A^-1 B A^-1)) and `traces` = tr(A^-1 B)."""
    q, inverse, vectors, bread, meat = m.columns, m.lane_inverse, m.lane_vectors, m.bread, m.square_grams
    trace = splat(0.0)
    for j in range(-1, q):  # Column j of A^-1 in the shifted basis; and first, the one for the intercept as given.
        for k in range(q):
            entry = splat(0.0)
            for i in range(max(j, k), q):
                lead = load(vectors, (LEAD, i, 0)) if j < 0 else load(inverse, (i, j, 0))
                entry = fma(lead * load(vectors, (PRECISION, i, 0)), load(inverse, (i, k, 0)), entry)
            store(bread, (k, 0), entry)
        variance = splat(0.0)
        for k in range(q):
            product = splat(0.0)
            for i in range(q):
                product = fma(load(meat, (min(i, k), max(i, k), 0)), load(bread, (i, 0)), product)
            variance = fma(product, load(bread, (k, 0)), variance)
            if k == j:
                trace += product
        if j:
            store(m.errors, (max(j, 0), 0), sqrt(variance))
    store(m.traces, 0, trace)


@inline
def _finish_decayed(m: LaneWindows, record: Floats, decay: Floats, lane: int) -> None:
    """The weighted sum of squared residuals has the mean sigma^2 (sum(d) - tr(A^-1 B))."""
    decay[TRACE] = m.traces[lane]
    spare = decay[TOTAL_DECAY] - decay[TRACE]
    sigma = math.sqrt(record[DEVIANCE] / spare)
    for j in range(m.columns):
        stderr_in(m, record)[j] = sigma * m.errors[j, lane]
    if not spare * TRUSTED > decay[TOTAL_DECAY]:
        record[STATUS] = status.NEEDS_FALLBACK


@inner
def _solve(s: Slider, m: LaneWindows, records: Floats, decays: Floats) -> None:
    taken = m.lanes_taken
    if m.alpha:
        _add_ridge(m)
    lane_least_squares.solve(m, records)
    if not (m.alpha or s.squares):
        return
    if not m.alpha:
        _allow_for_decay(m)
    for lane in range(taken):
        window = m.lane_records[lane]
        if records[window, STATUS]:
            continue
        if m.alpha:
            _finish_ridge(m, records[window], lane)
        else:
            _finish_decayed(m, records[window], decays[window], lane)


@kernel
def fit_in_lanes(
    s: Slider, rows: Rows, sums: Sums, windows: Windows, m: LaneWindows, records: Floats, decays: Floats
) -> None:
    """Write a record for each window, or mark it as doubtful. If `s.squares`, also fill `decays` (windows, 3)."""
    results, totals = view(records), view(decays)
    for window in range(len(records)):
        advance(s, rows, sums, windows, window, None)
        lane = m.lanes_taken
        lane_least_squares.enter(m, sums, s.origin, results, window)
        m.weights[lane] = sums.weight
        if s.squares:
            totals[window, TOTAL_DECAY], totals[window, TOTAL_SQUARE] = s.total_decay, s.total_square
            if not m.alpha:
                for i in range(m.columns):
                    for j in range(i, m.columns):
                        m.square_grams[i, j, lane] = s.square_gram[i, j]
        if m.lanes_taken == LANES or window == len(records) - 1:
            _solve(s, m, results, totals)
