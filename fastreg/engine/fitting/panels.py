"""Least squares models that differ in one column, `own`, of [X y].

Each model needs only that column's products with the shared ones. They come from one matrix product for a panel
of 32 rows and up to 256 models, which is worked through in strips of one vector of models.
"""

import math

import numpy as np

from ..linalg.products import add_multiplied, clear, copy
from ..rows.source import ADDRESS, COLUMN_STRIDE, COUNT, DTYPE, MISSING, NO_CODE, ROW_STRIDE, WIDTH, gather, select
from ..rows.state import TILE, Model, Settings, Sums, workspace
from ..rows.tiles import WEIGHT, pack, tile_numbers
from ..runtime.jit import entry_point, inline, inner
from ..runtime.memory import ITEM_SIZES, keep_alive, prefetch, read_run
from ..runtime.simd import LANES, Lanes, any_lane, fma, lane_numbers, splat, total, where
from ..runtime.structs import floats, integers, padded
from ..runtime.views import Floats, Integers, address_of, load, span, store
from . import lane_least_squares
from .lane_least_squares import LaneModels
from .model import reset
from .records import RANK

_HEIGHT = 32
_LOST_WORDS = 1 << 22

_SHIFT, _SQUARES, _FINGERPRINT, _LOST_ROWS, _LOST_LOG_WEIGHT = range(5)


class Panel(Settings):
    """The rows in hand, and each model's sums so far."""

    # Where the rows are read from: the caller's array if the models are adjacent there, and otherwise `copied`.
    origin: int
    down: int
    dtype: int
    missing: float
    copied: Floats = floats(_HEIGHT, TILE)
    ahead: int  # The address of the next rows,
    offsets: Integers = integers(2 * _HEIGHT * TILE // LANES)  # and of their cache lines from there.

    height: int
    plain: bool  # Whether these rows have weights of 1, no offset and no code for missing values.
    weights: Floats = floats(_HEIGHT)
    ranks: Floats = floats(_HEIGHT)  # Each row's part in a fingerprint.
    rank_total: float
    added: Floats = floats(_HEIGHT)  # To a response: minus the offset.
    factors: Floats = floats("tile_rows", _HEIGHT)  # The shared columns times the weights.
    strip: Floats = floats(_HEIGHT, LANES)

    products: Floats = floats(TILE // LANES, "tile_rows", LANES)
    tallies: Floats = floats(5, TILE)


@inline
def _plan_prefetching(panel: Panel, down: int, across: int, width: int) -> None:
    """Spread a panel's cache lines over its strips, in the order of its memory.

    Prefetches that come in bursts are dropped, so each row of a strip makes two.
    """
    by_rows = abs(across) < abs(down)
    runs, between = (_HEIGHT, down) if by_rows else (width, across)
    length = width * across if by_rows else _HEIGHT * down
    slots = 2 * _HEIGHT * padded(width) // LANES
    for slot in range(slots):
        place = slot * runs / slots
        panel.offsets[slot] = int(place) * between + int((place - int(place)) * length)


@inline
def _take_shared_rows(panel: Panel, tile: Floats, top: int, position: int, own: int) -> None:
    """Prepare the panel for the packed rows from `top` on, the first of which is the data's row `position`."""
    panel.rank_total, panel.plain = 0.0, math.isnan(panel.missing)
    for r in range(0, panel.height, LANES):
        weights = load(tile, (panel.columns + WEIGHT, top + r))
        ranks = weights * (lane_numbers() + (position + r + 1))
        store(panel.weights, r, weights)
        store(panel.ranks, r, ranks)
        store(panel.added, r, load(tile, (own, top + r)))
        panel.rank_total += total(ranks)
        panel.plain &= not any_lane((weights != 1.0) | (load(panel.added, r) != 0.0))
        for i in range(panel.columns):
            store(panel.factors, (i, r), load(tile, (i + (i >= own), top + r)) * weights)


@inner
def _lose_row(panel: Panel, tile: Floats, row: int, lost: Floats, model: int) -> None:
    """Note the shared sums of a row that one model lacks."""
    size, w, tallies = panel.columns + 1, tile[panel.columns + WEIGHT, row], panel.tallies
    for i in range(0 if tallies[_LOST_ROWS, model] else size):
        for j in range(size):
            lost[model, i, j] = 0.0
    tallies[_LOST_ROWS, model] += 1.0
    tallies[_LOST_LOG_WEIGHT, model] += 0.0 if w == 1.0 else math.log(w)
    for i in range(size):
        for j in range(i, size):
            lost[model, i, j] += w * tile[i, row] * tile[j, row]


@inner
def _mend_strip(panel: Panel, tile: Floats, top: int, c: int, lost: Floats) -> tuple[Lanes, Lanes]:
    """Zero the strip's missing cells and unusable rows, and return its squares and fingerprints without them."""
    address = panel.origin + c * ITEM_SIZES[panel.dtype]
    squares, fingerprint = splat(0.0), splat(math.pi * panel.rank_total)
    for r in range(panel.height):
        x, value = read_run(panel.dtype, (address + r * panel.down,)), load(panel.strip, (r, 0))
        absent = (x != x) | (x == panel.missing)
        if panel.weights[r] and any_lane(absent):
            store(panel.strip, (r, 0), where(absent, 1.0, 0.0))
            for lane in range(LANES):
                if panel.strip[r, lane]:
                    _lose_row(panel, tile, top + r, lost, c + lane)
        used = ~absent & (splat(panel.weights[r]) > 0.0)
        value = where(used, value, 0.0)
        store(panel.strip, (r, 0), value)
        squares = fma(panel.weights[r] * value, value, squares)
        fingerprint = fma(where(used, x, -math.pi), panel.ranks[r], fingerprint)
    return squares, fingerprint


@inner
def _add_strip(panel: Panel, tile: Floats, top: int, c: int, lost: Floats, sets_shift: bool) -> None:
    """Add the panel's rows to the sums of one vector of models, from model `c` on."""
    strip, weights, ranks, added, tallies = (panel.strip, panel.weights, panel.ranks, panel.added, panel.tallies)
    address, down, dtype = panel.origin + c * ITEM_SIZES[panel.dtype], panel.down, panel.dtype
    ahead, offsets = panel.ahead, span(panel.offsets, 2 * _HEIGHT * c // LANES, 2 * _HEIGHT)
    code, plain = panel.missing, panel.plain
    if sets_shift:
        x = read_run(dtype, (address,))
        store(tallies, (_SHIFT, c), where((x * 0.0 == 0.0) & (x != code), x, 0.0))
    shift, squares, fingerprint = load(tallies, (_SHIFT, c)), splat(0.0), splat(math.pi * panel.rank_total)
    factors, products = panel.factors, panel.products[c // LANES]
    # The first six products cost little while this loop waits for memory. Both ways of adding round alike.
    s0, s1, s2 = load(products, (0, 0)), load(products, (1, 0)), load(products, (2, 0))
    s3, s4, s5 = load(products, (3, 0)), load(products, (4, 0)), load(products, (5, 0))
    for r in range(panel.height):
        prefetch(ahead + offsets[2 * r])
        prefetch(ahead + offsets[2 * r + 1])
        x = read_run(dtype, (address + r * down,))
        v = weighted = x - shift
        if not plain:
            v = where(x == code, math.nan, v + added[r])
            weighted = weights[r] * v
        store(strip, (r, 0), v)
        squares, fingerprint = fma(weighted, v, squares), fma(x, ranks[r], fingerprint)
        s0, s1, s2 = fma(factors[0, r], v, s0), fma(factors[1, r], v, s1), fma(factors[2, r], v, s2)
        s3, s4, s5 = fma(factors[3, r], v, s3), fma(factors[4, r], v, s4), fma(factors[5, r], v, s5)
    done = 0 if any_lane(squares != squares) else 6
    for i in range(done):
        store(products, (i, 0), (s0, s1, s2, s3, s4, s5)[i])
    if not done:
        squares, fingerprint = _mend_strip(panel, tile, top, c, lost)
    store(tallies, (_SQUARES, c), load(tallies, (_SQUARES, c)) + squares)
    store(tallies, (_FINGERPRINT, c), load(tallies, (_FINGERPRINT, c)) + fingerprint)
    rest = panel.columns - done
    if rest > 0:
        values = span(strip, 0, panel.height)
        add_multiplied(span(products, done, rest), span(factors, done, rest), values, 0, LANES, False)


@inline
def _enter_shared_sums(m: LaneModels, shared: Sums, lane: int, own: int, lost: Floats, lacks_rows: bool) -> None:
    gram, shifts = m.lane_gram, m.lane_vectors[lane_least_squares.SHIFT]
    for i in range(m.columns + 1):
        shifts[i, lane] = m.shift[i]
        for j in range(i, m.columns + 1):
            gram[i, j, lane] = shared.hessian[i, j] - (lost[i, j] if lacks_rows else 0.0)
        if i != own and gram[i, i, lane] < 0.05 * shared.hessian[i, i]:
            shifts[i, lane] = math.inf  # The subtraction lost digits: ask for the careful solver.
    m.lane_is_shared[lane], m.lane_rows_kept = not lacks_rows, 0


@inner
def _solve_panel(
    m: LaneModels, shared: Sums, sums: Sums, own: int, panel: Panel, lost: Floats, records: Floats
) -> None:
    """Solve a panel's models. While the lanes hold the shared sums, their factorisation is kept."""
    gram, shifts, tallies = m.lane_gram, m.lane_vectors[lane_least_squares.SHIFT], panel.tallies
    for model in range(len(records)):
        missing, products = tallies[_LOST_ROWS, model], panel.products[model // LANES]
        sums.used, sums.dropped, sums.bad = shared.used - missing, shared.dropped + missing, 0.0
        sums.saturated = shared.saturated - 0.5 * tallies[_LOST_LOG_WEIGHT, model]
        sums.fingerprint = tallies[_FINGERPRINT, model]
        lane = lane_least_squares.take_lane(m, sums, records, model)
        if lane >= 0:
            if missing or not m.lane_is_shared[lane]:
                _enter_shared_sums(m, shared, lane, own, lost[model], missing > 0.0)
            for i in range(m.columns):
                other = i + (i >= own)
                gram[min(other, own), max(other, own), lane] = products[i, model & (LANES - 1)]
            gram[own, own, lane] = tallies[_SQUARES, model]
            shifts[own, lane] = tallies[_SHIFT, model] + m.shift[own]
            records[model, RANK] = m.parameters
        if m.lanes_taken == LANES or (model == len(records) - 1 and m.lanes_taken):
            m.keep_root = sums.keep_root and not m.lane_rows_kept  # Otherwise all have the shared root.
            lane_least_squares.solve(m, records)
            m.lane_rows_kept = own


@entry_point
def fit_columns(
    common: Model,
    shared: Sums,
    panel: Panel,
    settings: Integers,
    source: Integers,
    columns: Integers,
    own: int,
    first: int,
    records: Floats,
) -> None:
    """Fit the models from `first` on, whose own columns are the rows of the one block in `columns`.

    `source` has zeros in the place of that column, and `common` and `shared` are its model and Gram matrix.
    """
    memory, rows, m, sums = workspace(lane_least_squares, span(settings, 0, len(settings)))
    q = m.columns
    most = min(TILE, padded(len(records)), padded(_LOST_WORDS // ((q + 1) * (q + 1)) + 1))
    lost_memory = np.empty((most, q + 1, q + 1))
    lost, block = span(lost_memory, 0, most), span(columns, WIDTH, WIDTH)
    address, down, across = block[ADDRESS], block[COLUMN_STRIDE], block[ROW_STRIDE]
    panel.missing = math.nan if block[MISSING] == NO_CODE else block[MISSING]

    reset(m)
    copy(m.shift, common.shift, m.tile_rows)
    m.shifted, m.parameters = True, q
    for j in range(q):
        m.frozen[j] = common.frozen[j]
        m.parameters -= m.frozen[j]
    for left in range(0, len(records), most):
        width = min(most, len(records) - left)
        in_place = across == ITEM_SIZES[block[DTYPE]] and width == padded(width)
        panel.dtype, panel.down = (block[DTYPE], down) if in_place else (0, 8 * len(panel.copied[0]))
        clear(panel.tallies, len(panel.tallies))
        for strip in range(len(panel.products)):
            clear(panel.products[strip], panel.tile_rows)
        if left == 0 or width < most:
            _plan_prefetching(panel, down, across, width)
        select(rows, address_of(source), 0)
        for number in tile_numbers(rows, m):
            rows.source = address_of(source)
            tile, _ = pack(rows, m, sums, number)
            rows.source = address_of(columns)
            for position in range(number * TILE, min(number * TILE + TILE, rows.stop), _HEIGHT):
                top, panel.height = position - number * TILE, min(_HEIGHT, rows.stop - position)
                block[ADDRESS], block[COUNT] = address + position * down, panel.height
                corner, is_last = block[ADDRESS] + (first + left) * across, position + _HEIGHT >= rows.stop
                panel.origin = corner if in_place else address_of(panel.copied)
                panel.ahead = corner + (width * across - position * down if is_last else _HEIGHT * down)
                if not in_place:
                    gather(rows, panel.copied, first + left, width)
                _take_shared_rows(panel, tile, top, position, own)
                for c in range(0, width, LANES):
                    _add_strip(panel, tile, top, c, lost, position == 0 and m.intercept != 0)
        _solve_panel(m, shared, sums, own, panel, lost, span(records, left, width))
    keep_alive((memory, lost_memory))
