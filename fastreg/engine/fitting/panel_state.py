"""What a panel keeps, and how it finds its rows in the caller's memory. `panels` has the arithmetic."""

import math

from ..rows.source import ORDER
from ..rows.state import TILE, Rows, Settings
from ..rows.tiles import WEIGHT
from ..runtime.jit import inline, inner
from ..runtime.memory import ITEM_SIZES, read_four, read_index, read_square
from ..runtime.simd import LANES, any_lane, lane_numbers, total
from ..runtime.structs import floats, integers, padded
from ..runtime.views import Floats, Integers, load, span, store

HEIGHT = 32

SHIFT, SQUARES, LOST_ROWS = range(3)  # Rows of `tallies`.


class Panel(Settings):
    """The models' own columns, the rows in hand, and each model's sums so far."""

    # Model b's number in row i lies at the address origin + b * across + i * down.
    own: int
    origin: int
    across: int
    down: int
    dtype: int
    missing: float  # The code of a missing value, or NaN.
    genotypes: int  # The address of a `Genotypes`, if the sums come from its tables.

    width: int
    height: int
    starts: Integers = integers(HEIGHT)  # The address of each row's first model,
    copies: Integers = integers(HEIGHT)  # and of its row of `copied`, for models that are not adjacent.
    copied: Floats = floats(HEIGHT, LANES)
    strip: Floats = floats(HEIGHT, LANES)

    ahead: int  # The address of the next rows,
    lines: Integers = integers(2 * HEIGHT * TILE // LANES)  # and of their cache lines from there.
    lines_each: int  # Those that a strip asks for.
    scattered: bool  # Whether the rows are out of order. Every strip then has the same lines.

    plain: bool  # Whether these rows have weights of 1, no offset and no code for missing values.
    has_gaps: bool  # Whether the last strip lacked a value, which makes it likely that the next one does.
    weights: Floats = floats(HEIGHT)
    added: Floats = floats(HEIGHT)  # To a response: minus the offset.
    factors: Floats = floats("tile_rows", HEIGHT)  # The shared columns times the weights.
    row: Floats = floats("order")  # With room to load half a vector from any column.
    summed: int  # A bit for each row whose shared sums have been worked out.
    gap_flags: Floats = floats(HEIGHT, LANES)
    gappy_rows: Integers = integers(HEIGHT)
    gaps: Integers = integers(HEIGHT * LANES + 1)

    # A row's rank is its weight times its position, as in a fingerprint.
    ranks: float
    ranked_offsets: float
    products: Floats = floats(TILE // LANES, "tile_rows", LANES)
    tallies: Floats = floats(3, TILE)


@inline
def plan_prefetching(panel: Panel) -> None:
    """Spread a panel's cache lines over its strips, in the order of its memory.

    Prefetches that come in bursts are dropped, so each row of a strip makes at most two.
    """
    if abs(panel.across) < abs(panel.down):
        runs, between, length = HEIGHT, panel.down, panel.width * panel.across
    else:
        runs, between, length = panel.width, panel.across, HEIGHT * panel.down
    panel.lines_each = 2 * HEIGHT if panel.scattered else LANES * min(4, 2 * ITEM_SIZES[panel.dtype])
    slots = panel.lines_each * padded(panel.width) // LANES
    for slot in range(slots):
        place = slot * runs / slots
        panel.lines[slot] = int(place) * between + int((place - int(place)) * length)


@inline
def locate_rows(panel: Panel, rows: Rows, position: int, first: int) -> None:
    """Find the rows from a position on, for the models from `first` on, and the rows to prefetch."""
    corner, order, down = panel.origin + first * panel.across, read_index(rows.source, ORDER), panel.down
    if panel.scattered:
        for r in range(panel.height):
            panel.starts[r] = corner + read_index(order, position + r) * down
            later = read_index(order, min(position + r + HEIGHT, rows.stop - 1)) * down
            panel.lines[2 * r], panel.lines[2 * r + 1] = later, later + LANES // 2 * panel.across
        panel.ahead = corner
    else:
        for r in range(panel.height):
            panel.starts[r] = corner + (position + r) * down
        panel.ahead = corner + (position + HEIGHT) * down


@inline
def take_shared_rows(panel: Panel, tile: Floats, top: int, position: int) -> None:
    """Weight the packed rows from `top` on, the first of which is the models' row `position`.

    The factors are the shared columns in order, and then the ranks.
    """
    q, own, factors = panel.columns, panel.own, panel.factors
    panel.plain, panel.summed = math.isnan(panel.missing), 0
    for r in range(0, panel.height, LANES):
        weights, added = load(tile, (q + WEIGHT, top + r)), load(tile, (own, top + r))
        ranks = weights * (lane_numbers() + (position + r + 1))
        store(panel.weights, r, weights)
        store(panel.added, r, added)
        panel.ranks += total(ranks)
        panel.ranked_offsets -= total(ranks * added)
        panel.plain &= not any_lane((lane_numbers() < panel.height - r) & ((weights != 1.0) | (added != 0.0)))
        for i in range(q):
            store(factors, (i, r), load(tile, (i + (i >= own), top + r)) * weights)
        store(factors, (q, r), ranks)


@inner
def copy_strip(panel: Panel, c: int) -> None:
    """Bring the models from `c` on side by side in `copied`. The last of them also fills any spare lanes."""
    copied, starts, dtype, across, last = panel.copied, panel.starts, panel.dtype, panel.across, panel.width - 1
    adjacent = panel.height & -4 if panel.down == ITEM_SIZES[dtype] and not panel.scattered else 0
    for lane in range(0, LANES, 4):
        w, x = min(c + lane, last) * across, min(c + lane + 1, last) * across
        y, z = min(c + lane + 2, last) * across, min(c + lane + 3, last) * across
        for r in range(0, adjacent, 4):
            at = starts[r]
            square = read_square(dtype, (at + w, at + x, at + y, at + z))
            store(copied, (r, lane), square[0])
            store(copied, (r + 1, lane), square[1])
            store(copied, (r + 2, lane), square[2])
            store(copied, (r + 3, lane), square[3])
        for r in range(adjacent, panel.height):
            at = starts[r]
            store(copied, (r, lane), read_four(dtype, (at + w, at + x, at + y, at + z)))


@inline
def lines_of(panel: Panel, c: int) -> tuple[int, Integers]:
    """An address, and the cache lines from there that the strip from model `c` on prefetches."""
    if panel.scattered:
        return panel.ahead + c * panel.across, span(panel.lines, 0, panel.lines_each)
    return panel.ahead, span(panel.lines, panel.lines_each * (c // LANES), panel.lines_each)
