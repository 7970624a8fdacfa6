"""The sums of a sliding window, at a cost per window that does not depend on its length.

A departing row is never subtracted, since an outlier would leave its rounding errors behind. Instead the rows are
split at a border: a window's sums are the early ones, from its start to the border, which wait on a stack, plus the
late ones, from the border to its end, which grow row by row. When the stack runs out, the border moves to the current
window's end. The stack holds every start of the next few windows, but only some of the later ones, from which the
rest are filled in when their turn comes. So it stays small however long the windows are.

A set of sums is a block: the Gram matrix of [X y], and then a row of the totals below. A second block holds the
first's low words if the sums are double-double, or else, if asked for, the sums under the square of the decay.
"""

import math
from typing import Any, NamedTuple

from ..linalg.double_double import add_product, two_sum
from ..linalg.elementary import log
from ..linalg.products import clear, transpose
from ..rows.state import TILE, Packing, Rows, Sums
from ..rows.tiles import BAD, DROPPED, REASON, WEIGHT, pack
from ..runtime.jit import inline, inner
from ..runtime.simd import HALF, LANES, exact_fma, fma, splat_half, where
from ..runtime.structs import floats
from ..runtime.views import Floats, Integers, load, load_half, span, store, view

TOTALS = 8
_USED, _DROPPED, _BAD, _LOG_WEIGHT, _FINGERPRINT, _DRIFT, _WEIGHT, _DECAY = range(TOTALS)

_NO_ROW = -1


class Windows(NamedTuple):
    """Windows whose starts and stops never fall, and room for their sums."""

    starts: Integers
    stops: Integers
    clock: Integers  # The time of each position, if weights decay.
    stack: Floats  # (depth, rows, columns): the late sums, zeros, and then the stack of early sums.
    firsts: Integers  # (depth,): the position at which each of those starts.


class Slider(Packing):
    """Where a window is. Each side's decay counts from its `latest` usable row, which has a weight of 1."""

    rate: float  # A weight falls by e^-rate in each tick of the clock.
    squares: bool  # Whether to keep the sums under the square of the decay.

    border: int
    end: int
    depth: int
    spacing: int  # The stack has the starts of so many windows, and after those, of one window in so many.
    latest_early: int
    latest_late: int
    gap: int  # The last number of ticks that `_decay` was asked about,
    gap_decay: float  # and its answer.

    tile_in_hand: int  # Its number + 1.
    lines: Floats = floats(TILE, "lane_order")  # That tile, laid out by rows.
    log_weights: Floats = floats(TILE)
    origin: Floats = floats("lane_order")  # What is taken off each row: the first usable one since the border moved.
    has_origin: bool

    # Of the last window: the sums of the decay and of its square, and the Gram matrix under that square.
    total_decay: float
    total_square: float
    square_gram: Floats = floats("lane_order", "lane_order")


@inner
def _take_tile(s: Slider, rows: Rows, unused: Sums, number: int) -> None:
    tile, n = pack(rows, s, unused, number)
    s.tile_in_hand = number + 1
    transpose(s.lines, span(tile, 0, s.columns + 1), None, n)
    if s.weighted:
        for at in range(0, n, LANES):
            w = load(tile, (s.columns + WEIGHT, at))
            store(s.log_weights, at, log(where(w > 0.0, w, 1.0)))


@inline
def _weight(s: Slider, rows: Rows, unused: Sums, position: int) -> float:
    """Bring the row at a position to hand, and return its weight."""
    if position // TILE + 1 != s.tile_in_hand:
        _take_tile(s, rows, unused, position // TILE)
    return rows.tiles[0, s.columns + WEIGHT, position % TILE]


@inline
def _decay(s: Slider, clock: Integers, earlier: int, later: int) -> float:
    """By how much a weight falls from one position to another."""
    if not s.rate or earlier == _NO_ROW or later == _NO_ROW:
        return 1.0
    gap = clock[later] - clock[earlier]
    if gap != s.gap:  # A difference that has overflowed is negative.
        s.gap, s.gap_decay = gap, math.exp(-s.rate * (gap if gap >= 0 else gap + 2.0**64))
    return s.gap_decay


@inline
def _add_row(
    s: Slider, rows: Rows, position: int, before: Floats, kept: float, decay: float, after: Floats, exact: Any
) -> None:
    """after = kept * before + decay * the sums of the row in hand. Only the weighted sums are multiplied."""
    size, at, origin = s.columns + 1, position % TILE, s.origin
    line, w = s.lines[at], rows.tiles[0, s.columns + WEIGHT, at]
    reason, drift = 0.0 if w else rows.tiles[0, s.columns + REASON, at], (line[size - 1] + math.pi) * w
    old, new = before[size], after[size]
    new[_USED] = old[_USED] + (w > 0.0)
    new[_DROPPED] = old[_DROPPED] + (reason == DROPPED)
    new[_BAD] = old[_BAD] + (reason == BAD)
    new[_LOG_WEIGHT] = old[_LOG_WEIGHT] + s.log_weights[at]
    new[_FINGERPRINT] = old[_FINGERPRINT] + drift * (position - s.border)
    new[_DRIFT] = old[_DRIFT] + drift
    new[_WEIGHT] = kept * old[_WEIGHT] + decay * w
    new[_DECAY] = kept * old[_DECAY] + decay * (w > 0.0)
    if exact is None and w and not s.has_origin:
        s.has_origin = True
        for j in range(1, size):
            origin[j] = line[j]
    w *= decay
    for k in range(0, size, HALF):
        values = load_half(line, k) - load_half(origin, k)
        for i in range(min(k + HALF, size)):
            x, high = line[i] - origin[i], load_half(before, (i, k))
            if exact is None:
                store(after, (i, k), fma(w * x, values, kept * high))
            else:
                low = fma(kept, load_half(before, (size + 1 + i, k)), exact_fma(kept, high, -(kept * high)))
                weighted = splat_half(w * x), exact_fma(splat_half(w), x, -(w * x))
                high, low = add_product((kept * high, low), weighted, values)
                high, low = two_sum(high, low)
                store(after, (i, k), high)
                store(after, (size + 1 + i, k), low)


@inner
def _add_squares(
    s: Slider, rows: Rows, position: int, before: Floats, kept: float, decay: float, after: Floats
) -> None:
    block = s.columns + 2
    if s.alpha:  # A penalised fit has no errors, so it needs only the total.
        at = 2 * block - 1
        is_used = rows.tiles[0, s.columns + WEIGHT, position % TILE] > 0.0
        after[at, _DECAY] = kept * kept * before[at, _DECAY] + decay * decay * is_used
        return
    _add_row(s, rows, position, span(before, block, block), kept * kept, decay * decay, span(after, block, block), None)


@inner
def _move_border(s: Slider, windows: Windows, position: int) -> None:
    stack = view(windows.stack)
    s.border = s.end = windows.firsts[1] = position
    s.depth, s.has_origin, s.latest_early, s.latest_late = 1, not s.intercept, _NO_ROW, _NO_ROW
    clear(stack[0], len(stack[0]))


@inner
def _extend_stack(s: Slider, rows: Rows, unused: Sums, windows: Windows, window: int, exact: Any) -> None:
    """Add the rows from the top of the stack back to a window's start, and stack the coming starts on the way."""
    starts, position = windows.starts, windows.firsts[s.depth]
    stack, clock = view(windows.stack), view(windows.clock)
    ahead, decay, previous = 0, 1.0, s.latest_early
    while window + ahead + 1 < len(starts) and starts[window + ahead + 1] < position:
        ahead += 1
    while ahead >= 0:
        if ahead > s.spacing:
            ahead -= ahead % s.spacing
        start, before = starts[window + ahead], stack[s.depth]
        if start < position:
            s.depth += 1
            windows.firsts[s.depth] = start
        while start < position:
            position, after = position - 1, stack[s.depth]
            if _weight(s, rows, unused, position):
                decay, previous = decay * _decay(s, clock, position, previous), position
                s.latest_early = max(s.latest_early, position)
            _add_row(s, rows, position, before, 1.0, decay, after, exact)
            if exact is None and s.squares:
                _add_squares(s, rows, position, before, 1.0, decay, after)
            before = after
        ahead -= 1


@inline
def _join(s: Slider, sums: Sums, early: Floats, kept: float, late: Floats, exact: Any) -> None:
    """sums = kept * early + late, but for the fingerprint, which counts positions from the border."""
    size, gram = s.columns + 1, sums.hessian
    for k in range(0, size, HALF):
        for i in range(min(k + HALF, size)):
            if exact is None:
                store(gram, (i, k), fma(kept, load_half(early, (i, k)), load_half(late, (i, k))))
            else:
                first = load_half(early, (i, k)), load_half(early, (size + 1 + i, k))
                second = load_half(late, (i, k)), load_half(late, (size + 1 + i, k))
                high, low = add_product(second, first, splat_half(kept))
                high, low = two_sum(high, low)
                store(gram, (i, k), high)
                store(sums.low, (i, k), low)
    a, b = early[size], late[size]
    sums.used, sums.dropped, sums.bad = a[_USED] + b[_USED], a[_DROPPED] + b[_DROPPED], a[_BAD] + b[_BAD]
    sums.fingerprint, sums.drift = a[_FINGERPRINT] + b[_FINGERPRINT], a[_DRIFT] + b[_DRIFT]
    sums.saturated = 0.5 * (a[_LOG_WEIGHT] + b[_LOG_WEIGHT])
    sums.weight, s.total_decay = kept * a[_WEIGHT] + b[_WEIGHT], kept * a[_DECAY] + b[_DECAY]


@inner
def _join_squares(s: Slider, early: Floats, kept: float, late: Floats) -> None:
    size = s.columns + 1
    s.total_square = kept * kept * early[2 * size + 1, _DECAY] + late[2 * size + 1, _DECAY]
    if s.alpha:
        return
    for k in range(0, size, HALF):
        for i in range(min(k + HALF, size)):
            at = size + 1 + i, k
            store(s.square_gram, (i, k), fma(kept * kept, load_half(early, at), load_half(late, at)))


@inline
def advance(s: Slider, rows: Rows, sums: Sums, windows: Windows, window: int, exact: Any) -> None:
    """Go to a window from the one before it, and leave its sums, about `s.origin`, in `sums`.

    They are double-double and about zero, unless `exact` is None.
    """
    start = windows.starts[window]
    if not s.depth or start >= s.border:
        _move_border(s, windows, windows.stops[window])
    while windows.firsts[s.depth] < start:
        s.depth -= 1
    if windows.firsts[s.depth] > start:
        _extend_stack(s, rows, sums, windows, window, exact)
    stack, clock = view(windows.stack), view(windows.clock)
    early, late = stack[s.depth], stack[0]
    for position in range(s.end, windows.stops[window]):
        kept = 1.0
        if _weight(s, rows, sums, position):
            kept, s.latest_late = _decay(s, clock, s.latest_late, position), position
        _add_row(s, rows, position, late, kept, 1.0, late, exact)
        if exact is None and s.squares:
            _add_squares(s, rows, position, late, kept, 1.0, late)
    s.end = windows.stops[window]

    kept = _decay(s, clock, s.latest_early, s.latest_late)
    _join(s, sums, early, kept, late, exact)
    sums.fingerprint += sums.drift * (s.border - start + 1)
    if exact is None and s.squares:
        _join_squares(s, early, kept, late)
