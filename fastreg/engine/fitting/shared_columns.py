"""Least squares models that share all columns but one, solved in lanes from their panels' sums."""

import math

from .. import status
from ..linalg.products import copy
from ..rows.source import select
from ..rows.state import Model, Rows, Sums
from ..runtime.jit import Likelihood, inline, inner, kernel
from ..runtime.simd import LANES
from ..runtime.views import Floats, span, view
from . import lane_least_squares
from .lane_least_squares import LaneModels
from .model import reset
from .panel_gaps import LOST_GRAM, LOST_LOG_WEIGHT, LOST_RANKED_OFFSETS, LOST_RANKS
from .panel_state import HEIGHT, LOST_ROWS, SHIFT, SQUARES, Panel
from .panels import sum_panel
from .passes import add_gram
from .records import RANK, STATUS


@inline
def _enter_shared_sums(m: LaneModels, shared: Sums, lane: int, own: int, lost: Floats, lacks_rows: bool) -> None:
    gram, shifts = m.lane_gram, m.lane_vectors[lane_least_squares.SHIFT]
    at = LOST_GRAM
    for i in range(m.columns + 1):
        shifts[i, lane] = m.shift[i]
        for j in range(i, m.columns + 1):
            gram[i, j, lane] = shared.hessian[i, j] - (lost[at] if lacks_rows else 0.0)
            at += 1
        if i != own and gram[i, i, lane] < 0.05 * shared.hessian[i, i]:
            shifts[i, lane] = math.inf  # The subtraction lost digits, and this makes the model doubtful.
    m.lane_is_shared[lane], m.lane_rows_kept = not lacks_rows, 0


@inline
def _count(panel: Panel, shared: Sums, model: int, lost: Floats, sums: Sums) -> None:
    """Put a model's counts in `sums`. Only a response has a fingerprint."""
    q, missing, ranks, offsets = panel.columns, panel.tallies[LOST_ROWS, model], panel.ranks, panel.ranked_offsets
    sums.used, sums.dropped, sums.bad = shared.used - missing, shared.dropped + missing, 0.0
    sums.saturated, sums.fingerprint = shared.saturated, 0.0
    if missing:
        sums.saturated -= 0.5 * lost[LOST_LOG_WEIGHT]
        ranks, offsets = ranks - lost[LOST_RANKS], offsets - lost[LOST_RANKED_OFFSETS]
    if panel.own == q:
        shifted = panel.products[model // LANES, q, model % LANES]
        sums.fingerprint = shifted + (panel.tallies[SHIFT, model] + math.pi) * ranks + offsets


@inner
def _solve_panel(
    panel: Panel, m: LaneModels, shared: Sums, sums: Sums, lost: Floats, records: Floats, shares_root: bool
) -> None:
    """Solve a panel's models. While the lanes hold the shared sums, their factorisation is kept.

    With `shares_root`, models that have all the rows need not write the root of their covariance.
    """
    gram, shifts, tallies, own = m.lane_gram, m.lane_vectors[lane_least_squares.SHIFT], panel.tallies, panel.own
    for model in range(len(records)):
        _count(panel, shared, model, lost[HEIGHT + model], sums)
        lane, lacks_rows = lane_least_squares.take_lane(m, sums, records, model), tallies[LOST_ROWS, model] > 0.0
        if lane < 0 and not tallies[SQUARES, model] < math.inf:
            records[model, STATUS] = status.NEEDS_FALLBACK  # An infinite value outranks a lack of rows.
        if lane >= 0:
            if lacks_rows or not m.lane_is_shared[lane]:
                _enter_shared_sums(m, shared, lane, own, lost[HEIGHT + model], lacks_rows)
            products = panel.products[model // LANES]
            for i in range(m.columns):
                other = i + (i >= own)
                gram[min(other, own), max(other, own), lane] = products[i, model % LANES]
            gram[own, own, lane] = tallies[SQUARES, model]
            shifts[own, lane] = tallies[SHIFT, model] + m.shift[own]
            records[model, RANK] = m.parameters
        if m.lanes_taken == LANES or (model == len(records) - 1 and m.lanes_taken):
            m.keep_root = panel.keep_root and not (shares_root and m.lane_rows_kept)
            lane_least_squares.solve(m, records)
            m.lane_rows_kept = own


@kernel
def fit_columns(
    panel: Panel,
    rows: Rows,
    m: LaneModels,
    sums: Sums,
    lost: Floats,
    first: int,
    records: Floats,
    common: Model,
    shared: Sums,
) -> None:
    """Fit the models from `first` on, as many at a time as `lost` has room for.

    `rows` has zeros in the place of their own column, and `common` and `shared` are its model and Gram matrix.
    """
    reset(m)
    copy(m.shift, common.shift, m.tile_rows)
    m.shifted, m.parameters = True, m.columns
    for j in range(m.columns):
        m.frozen[j] = common.frozen[j]
        m.parameters -= m.frozen[j]
    select(rows, rows.source, 0)
    scratch = view(lost)
    for left in range(0, len(records), len(lost) - HEIGHT):
        width = min(len(lost) - HEIGHT, len(records) - left)
        sum_panel(panel, rows, m, sums, first + left, width, scratch)
        _solve_panel(panel, m, shared, sums, scratch, span(records, left, width), True)


@kernel
def fit_groups(
    panel: Panel,
    rows: Rows,
    m: LaneModels,
    sums: Sums,
    lost: Floats,
    first: int,
    records: Floats,
    family: Likelihood,
    shared: Sums,
    responses: int,
) -> None:
    """Like `fit_columns`, where each run of so many `responses` has its own rows. `shared` is scratch."""
    scratch, done = view(lost), 0
    while done < len(records):
        response = (first + done) % responses
        if not done or not response:
            select(rows, rows.source, first + done)
            reset(m)
            add_gram(family, rows, m, shared)
            m.parameters = m.columns
            for lane in range(LANES):
                m.lane_is_shared[lane] = False
        width = min(len(lost) - HEIGHT, responses - response, len(records) - done)
        if shared.bad:  # The row spoils only the responses that have a value there.
            for model in range(done, done + width):
                records[model, STATUS] = status.NEEDS_FALLBACK
        else:
            sum_panel(panel, rows, m, sums, response, width, scratch)
            _solve_panel(panel, m, shared, sums, scratch, span(records, done, width), False)
        done += width
