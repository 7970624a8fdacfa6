"""A panel's sums by table look-up, for candidates whose adjacent bytes are nearly all 0, 1 or 2.

Four such rows have 81 patterns. A table holds each pattern's products with the shared columns and its sum of squares,
so a candidate adds one row of it in place of four multiplied ones. Any other value is added on its own.
"""

from numpy import int64

from ..linalg.products import clear
from ..rows.state import TILE, Settings
from ..runtime.jit import inline, inner
from ..runtime.memory import prefetch, read_byte, read_four, read_index
from ..runtime.simd import HALF, LANES, largest
from ..runtime.structs import floats, integers, viewer
from ..runtime.views import Floats, Integers, address_of, integers_at, load_half, span, store
from .panel_gaps import lose_rows
from .panel_state import HEIGHT, SQUARES, Panel

_ROWS, WORD = 16, 8
"""The rows of four tables, and the candidates whose adjacent bytes are read as one integer."""

MOST_SUMS = 128

_ONES = 0x0101010101010101


_LINE = 8
"""The sums that are looked up at a time. With one cache line for each pattern, the tables stay in the first cache."""


class Genotypes(Settings):
    """A candidate's sums are its products with the panel's factors, and then its weighted square."""

    multiples: Floats = floats(_ROWS, 2, "tile_rows")  # What a 1 and a 2 in each row add.
    tables: Floats = floats(4, 81 * _LINE)
    sums: Floats = floats(MOST_SUMS // _LINE, TILE * _LINE)
    patterns: Integers = integers(4, TILE // WORD)  # A byte for each candidate.


_as_genotypes = viewer(Genotypes)


@inner
def _take_rows(panel: Panel, own: Genotypes, first: int) -> None:
    q, factors, multiples = panel.columns, panel.factors, own.multiples
    for r in range(_ROWS):
        for i in range(q):
            multiples[r, 0, i], multiples[r, 1, i] = factors[i, first + r], 2.0 * factors[i, first + r]
        multiples[r, 0, q], multiples[r, 1, q] = panel.weights[first + r], 4.0 * panel.weights[first + r]


@inline
def _sum_at(own: Genotypes, model: int, i: int) -> Floats:
    return span(own.sums[i // _LINE], model * _LINE + i % _LINE, 1)


@inner
def _read_bytewise(panel: Panel, own: Genotypes, tile: Floats, top: int, first: int, c: int, lost: Floats) -> int:
    """The patterns of a word of candidates from `c` on, in the rows from `first` on. Other values count as 0 there."""
    q, patterns, gaps, count = panel.columns, 0, 0, min(WORD, panel.width - c)
    for r in range(min(first + 4, panel.height) - 1, first - 1, -1):
        patterns, address, weight = 3 * patterns, panel.starts[r] + c, panel.weights[r]
        for lane in range(count):
            byte, at = int(int64(read_byte(address, lane))), address + lane
            if byte <= 2:
                patterns += byte << 8 * lane
                continue
            value = largest(read_four(panel.dtype, (at, at, at, at)))
            if value != panel.missing:
                for i in range(q + 1):
                    _sum_at(own, c + lane, i)[0] += value * own.multiples[r % _ROWS, 0, i] * (value if i == q else 1.0)
            elif weight:
                panel.gaps[gaps], gaps = r * LANES + lane, gaps + 1
    lose_rows(panel, tile, top, c, gaps, lost)
    return patterns


@inner
def _read_patterns(panel: Panel, own: Genotypes, tile: Floats, top: int, first: int, lost: Floats) -> None:
    """Find every candidate's pattern in the four rows from `first` on."""
    patterns, starts, ahead = own.patterns[first % _ROWS >> 2], panel.starts, HEIGHT * panel.down
    a, b, c, d = starts[first], starts[first + 1], starts[first + 2], starts[first + 3]
    whole = panel.width // WORD if first + 4 <= panel.height else 0
    for at in range(0, panel.width + 63, 64):
        for row in (a, b, c, d):
            prefetch(row + ahead + at)
    for word in range(whole):
        w, x, y, z = read_index(a, word), read_index(b, word), read_index(c, word), read_index(d, word)
        patterns[word] = w + 3 * (x + 3 * (y + 3 * z))
        # Any byte but 0, 1 and 2 has a higher bit than the lowest two, as it is or with 1 added.
        if (w | x | y | z | w + _ONES | x + _ONES | y + _ONES | z + _ONES) & ~(3 * _ONES):
            patterns[word] = _read_bytewise(panel, own, tile, top, first, word * WORD, lost)
    for word in range(whole, (panel.width + WORD - 1) // WORD):
        patterns[word] = _read_bytewise(panel, own, tile, top, first, word * WORD, lost)


@inline
def _look_up(own: Genotypes, width: int, line: int, count: int) -> None:
    """Tabulate the first `count` sums of a line, and add to each candidate's. Row r of four is digit r in base 3."""
    for number in range(4):
        table = own.tables[number]
        for j in range(0, count, HALF):
            size = _LINE
            for r in range(4 * number, 4 * number + 4):
                once = load_half(own.multiples, (r, 0, line * _LINE + j))
                twice = load_half(own.multiples, (r, 1, line * _LINE + j))
                for at in range(j, size, _LINE):
                    earlier = load_half(table, at)
                    store(table, at + size, earlier + once)
                    store(table, at + 2 * size, earlier + twice)
                size *= 3
    (a, b, c, d), sums = (own.tables[0], own.tables[1], own.tables[2], own.tables[3]), own.sums[line]
    patterns, step = address_of(own.patterns), 8 * len(own.patterns[0])
    for model in range(width):
        w, x = _LINE * int64(read_byte(patterns, model)), _LINE * int64(read_byte(patterns + step, model))
        y = _LINE * int64(read_byte(patterns + 2 * step, model))
        z = _LINE * int64(read_byte(patterns + 3 * step, model))
        for half in range(count // HALF):
            j = half * HALF
            found = (load_half(a, w + j) + load_half(b, x + j)) + (load_half(c, y + j) + load_half(d, z + j))
            store(sums, model * _LINE + j, load_half(sums, model * _LINE + j) + found)


@inner
def add_rows(panel: Panel, tile: Floats, top: int, lost: Floats) -> None:
    """Add the rows in hand to the sums of all the panel's candidates."""
    own, size = _as_genotypes(integers_at(panel.genotypes, 1)), panel.columns + 1
    for first in range(0, panel.height, _ROWS):
        _take_rows(panel, own, first)
        for four in range(first, first + _ROWS, 4):
            _read_patterns(panel, own, tile, top, four, lost)
        for line in range((size + _LINE - 1) // _LINE):
            if size - line * _LINE > HALF:  # A constant count unrolls the innermost loop.
                _look_up(own, panel.width, line, _LINE)
            else:
                _look_up(own, panel.width, line, HALF)


@inner
def hand_over(panel: Panel) -> None:
    """Move the sums to the panel."""
    own = _as_genotypes(integers_at(panel.genotypes, 1))
    for model in range(panel.width):
        for i in range(panel.columns):
            panel.products[model // LANES, i, model % LANES] = _sum_at(own, model, i)[0]
        panel.tallies[SQUARES, model] = _sum_at(own, model, panel.columns)[0]
    clear(own.sums, panel.columns // _LINE + 1)
