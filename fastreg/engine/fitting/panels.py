"""The sums of least squares models that differ in one column, `own`, of [X y].

Each model needs only that column's products with the shared ones. They come from one matrix product for a panel
of 32 rows and up to 256 models, which is worked through in strips of one vector of models.
"""

from ..linalg.products import clear
from ..rows.source import ORDER
from ..rows.state import TILE, Model, Rows, Sums
from ..rows.tiles import pack, tile_numbers
from ..runtime.jit import inline, inner
from ..runtime.memory import DTYPES, ITEM_SIZES, prefetch, read_index, read_run
from ..runtime.simd import LANES, any_lane, fma, splat, where
from ..runtime.views import Floats, Integers, address_of, load, span, store
from . import genotypes
from .panel_gaps import lose_rows
from .panel_state import (
    HEIGHT,
    SHIFT,
    SQUARES,
    Panel,
    copy_strip,
    lines_of,
    locate_rows,
    plan_prefetching,
    take_shared_rows,
)

_FUSED = 4
"""The products that are formed as a strip is read. With the squares, their sums leave AVX2 a few registers."""

_FLOAT64, _INT8 = (list(map(str, DTYPES)).index(name) for name in ("float64", "int8"))


@inline
def _read_plain(panel: Panel, c: int, starts: Integers, offset: int, dtype: int) -> bool:
    """Read a strip of plain rows, and add its squares and first products; or return False if it has a gap."""
    strip, factors, products, tallies = panel.strip, panel.factors, panel.products[c // LANES], panel.tallies
    (ahead, lines), shift, squares = lines_of(panel, c), load(tallies, (SHIFT, c)), load(tallies, (SQUARES, c))
    s0, s1, s2, s3 = load(products, (0, 0)), load(products, (1, 0)), load(products, (2, 0)), load(products, (3, 0))
    for r in range(panel.height):
        if 2 * r < len(lines):
            prefetch(ahead + lines[2 * r])
            prefetch(ahead + lines[2 * r + 1])
        v = read_run(dtype, (starts[r] + offset,)) - shift
        store(strip, (r, 0), v)
        squares = fma(v, v, squares)
        s0, s1 = fma(factors[0, r], v, s0), fma(factors[1, r], v, s1)
        s2, s3 = fma(factors[2, r], v, s2), fma(factors[3, r], v, s3)
    if any_lane(squares != squares):
        return False
    store(tallies, (SQUARES, c), squares)
    store(products, (0, 0), s0)
    store(products, (1, 0), s1)
    store(products, (2, 0), s2)
    store(products, (3, 0), s3)
    return True


@inner
def _read_any(panel: Panel, c: int, starts: Integers, offset: int, dtype: int) -> int:
    """Read a strip with zeros for what cannot be used, add its squares, and list and count its `gaps`.

    For plain rows it rounds as `_read_plain` does, so no model depends on the others in its strip.
    """
    strip, gaps, weights, tallies, count = panel.strip, panel.gaps, panel.weights, panel.tallies, 0
    flags, gappy, rows = panel.gap_flags, panel.gappy_rows, 0
    (ahead, lines), shift, squares = lines_of(panel, c), load(tallies, (SHIFT, c)), load(tallies, (SQUARES, c))
    for r in range(panel.height):
        if 2 * r < len(lines):
            prefetch(ahead + lines[2 * r])
            prefetch(ahead + lines[2 * r + 1])
        v = splat(0.0)
        if weights[r]:
            x = read_run(dtype, (starts[r] + offset,))
            absent = (x != x) | (x == panel.missing)
            v = where(absent, 0.0, x - shift + panel.added[r])
            squares = fma(weights[r] * v, v, squares)
            store(flags, (r, 0), where(absent, 1.0, 0.0))
            gappy[rows], rows = r, rows + any_lane(absent)
        store(strip, (r, 0), v)
    store(tallies, (SQUARES, c), squares)
    for at in range(rows):  # Gaps fall at random, so they are listed without branches, which would be mispredicted.
        for lane in range(LANES):
            gaps[count] = gappy[at] * LANES + lane
            count += flags[gappy[at], lane] != 0.0
    return count


@inline
def _multiply(panel: Panel, products: Floats, first: int, count: int) -> None:
    """Add the strip's products with 3, 5 or 6 factors from `first` on. Given a constant, the tests compile away."""
    strip, factors, zero = panel.strip, span(panel.factors, first, count), splat(0.0)
    s0, s1, s2 = load(products, (first, 0)), load(products, (first + 1, 0)), load(products, (first + 2, 0))
    s3, s4 = (load(products, (first + 3, 0)), load(products, (first + 4, 0))) if count > 3 else (zero, zero)
    s5 = load(products, (first + 5, 0)) if count > 5 else zero
    for r in range(panel.height):
        v = load(strip, (r, 0))
        s0, s1, s2 = fma(factors[0, r], v, s0), fma(factors[1, r], v, s1), fma(factors[2, r], v, s2)
        if count > 3:
            s3, s4 = fma(factors[3, r], v, s3), fma(factors[4, r], v, s4)
        if count > 5:
            s5 = fma(factors[5, r], v, s5)
    store(products, (first, 0), s0)
    store(products, (first + 1, 0), s1)
    store(products, (first + 2, 0), s2)
    if count > 3:
        store(products, (first + 3, 0), s3)
        store(products, (first + 4, 0), s4)
    if count > 5:
        store(products, (first + 5, 0), s5)


@inner
def _take_shifts(panel: Panel, c: int, starts: Integers, offset: int, dtype: int) -> None:
    """Shift each model by its first usable value among the rows in hand."""
    shift = splat(0.0)
    for r in range(panel.height - 1, -1, -1):
        if panel.weights[r]:
            x = read_run(dtype, (starts[r] + offset,))
            shift = where((x * 0.0 == 0.0) & (x != panel.missing), x, shift)
    store(panel.tallies, (SHIFT, c), shift)


@inline
def _add_strip(panel: Panel, tile: Floats, top: int, c: int, lost: Floats, sets_shift: bool) -> None:
    """Add the rows in hand to the sums of one vector of models, from model `c` on."""
    starts, offset, dtype = panel.starts, c * panel.across, panel.dtype
    if panel.across != ITEM_SIZES[dtype] or c + LANES > panel.width:
        copy_strip(panel, c)
        starts, offset, dtype = panel.copies, 0, _FLOAT64
    if sets_shift:
        _take_shifts(panel, c, starts, offset, dtype)

    if panel.has_gaps or not panel.plain:
        is_read = False
    elif dtype == _INT8:  # A constant takes the choice among dtypes out of the loop.
        is_read = _read_plain(panel, c, starts, offset, _INT8)
    elif dtype == _FLOAT64:
        is_read = _read_plain(panel, c, starts, offset, _FLOAT64)
    else:
        is_read = _read_plain(panel, c, starts, offset, dtype)
    done = _FUSED
    if not is_read:
        done, gaps = 0, _read_any(panel, c, starts, offset, dtype)
        panel.has_gaps = gaps > 0
        if gaps:
            lose_rows(panel, tile, top, c, gaps, lost)

    products, stop = panel.products[c // LANES], panel.columns + (panel.own == panel.columns)
    for first in range(done, stop, 6):
        if stop - first > 5:
            _multiply(panel, products, first, 6)
        elif stop - first > 3:
            _multiply(panel, products, first, 5)
        else:
            _multiply(panel, products, first, 3)


@inner
def sum_panel(panel: Panel, rows: Rows, m: Model, unused: Sums, first: int, width: int, lost: Floats) -> None:
    """Sum all of `rows` for `width` models from `first` on.

    `lost` (HEIGHT + models, any) gets the shared sums of the rows in hand, and then of those that each model lacks.
    """
    if width != panel.width:
        panel.width, panel.scattered = width, read_index(rows.source, ORDER) != 0
        plan_prefetching(panel)
        for r in range(HEIGHT):
            panel.copies[r] = address_of(panel.copied[r])
    panel.ranks = panel.ranked_offsets = 0.0
    for c in range(0, width, LANES):
        clear(panel.products[c // LANES], panel.tile_rows)
        for tally in range(len(panel.tallies)):
            store(panel.tallies, (tally, c), splat(0.0))
    for number in tile_numbers(rows, m):
        tile, _ = pack(rows, m, unused, number)
        for top in range(0, min(TILE, rows.stop - rows.start - number * TILE), HEIGHT):
            position = number * TILE + top
            panel.height = min(HEIGHT, rows.stop - rows.start - position)
            locate_rows(panel, rows, rows.start + position, first)
            take_shared_rows(panel, tile, top, position)
            if panel.genotypes:
                genotypes.add_rows(panel, tile, top, lost)
                continue
            for c in range(0, width, LANES):
                _add_strip(panel, tile, top, c, lost, position == 0 and m.intercept != 0)
    if panel.genotypes:
        genotypes.hand_over(panel)
