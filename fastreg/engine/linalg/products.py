"""Matrix products on tiles. A tile's rows are the data's columns, and `n` is a whole number of vectors."""

from ..runtime.jit import inline, inner
from ..runtime.memory import prefetch, read_ahead, read_square
from ..runtime.simd import HALF, LANES, Lanes, fma, splat, splat_half, total
from ..runtime.views import Floats, Integers, add_totals, address_of, load, load_half, span, store

PANEL, _SLAB = (9, 252) if HALF > 4 else (6, 120)
"""The rows of the left factor that `add_products` keeps in the first-level cache, and of the right one in the second.
Processors without AVX-512 have smaller caches."""

_SHORT_ROW = 512
"""The length of row up to which a matrix is likely to be in the cache."""


@inline
def fill(array: Floats, count: int, value: float) -> None:
    """Set the first `count` elements of a vector, rounded up to whole vectors."""
    for i in range(0, count, LANES):
        store(array, i, splat(value))


@inline
def copy(target: Floats, source: Floats, count: int) -> None:
    """Copy the first `count` elements of a vector, rounded up to whole vectors."""
    for i in range(0, count, LANES):
        store(target, i, load(source, i))


@inline
def add_multiple(target: Floats, factor: float, source: Floats, count: int) -> None:
    """target += factor * source, over `count` elements rounded up to whole vectors."""
    for i in range(0, count, LANES):
        store(target, i, fma(factor, load(source, i), load(target, i)))


@inline
def dot(a: Floats, b: Floats, count: int) -> float:
    """a'b over `count` elements, after which one of the two must hold zeros."""
    sums = splat(0.0)
    for i in range(0, count, LANES):
        sums = fma(load(a, i), load(b, i), sums)
    return total(sums)


@inner
def clear(matrix: Floats, rows: int) -> None:
    """Zero the first `rows` rows of a struct's matrix."""
    for i in range(rows):
        for j in range(0, len(matrix[0]), HALF):
            store(matrix, (i, j), splat_half(0.0))


@inline
def _weighted(row: Lanes, weights: Floats | None, i: int) -> Lanes:
    return row if weights is None else row * weights[i]


@inner
def transpose(out: Floats, tile: Floats, weights: Floats | None, n: int) -> None:
    """out[r, j] = weights[r] tile[j, r], for r < n. The tile's last row also fills up the last four columns."""
    last = len(tile) - 1
    for j in range(0, last + 1, 4):
        a, b = address_of(tile[j]), address_of(tile[min(j + 1, last)])
        c, d = address_of(tile[min(j + 2, last)]), address_of(tile[min(j + 3, last)])
        for r in range(0, n, 4):
            four = read_square(0, (a + 8 * r, b + 8 * r, c + 8 * r, d + 8 * r))
            store(out, (r, j), _weighted(four[0], weights, r))
            store(out, (r + 1, j), _weighted(four[1], weights, r + 1))
            store(out, (r + 2, j), _weighted(four[2], weights, r + 2))
            store(out, (r + 3, j), _weighted(four[3], weights, r + 3))


@inline
def _fma3(factors: tuple[Lanes, ...], x: Lanes, sums: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    return fma(x, factors[0], sums[0]), fma(x, factors[1], sums[1]), fma(x, factors[2], sums[2])


@inline
def _fma4(x: Lanes, factors: tuple[Lanes, ...], sums: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    a, b, c, d = factors
    return fma(x, a, sums[0]), fma(x, b, sums[1]), fma(x, c, sums[2]), fma(x, d, sums[3])


@inline
def _add_block(out: Floats, row: int, column: int, left: Floats, right: Floats, n: int) -> None:
    """Add the products of up to 3 rows with up to 4, whose sums fill the sixteen registers of AVX2."""
    height, width, zero = len(left), len(right), splat_half(0.0)
    i1, i2, j1 = min(1, height - 1), min(2, height - 1), min(1, width - 1)
    sums0 = sums1 = sums2 = sums3 = (zero, zero, zero)
    for r in range(0, n, HALF):
        a = load_half(left, (0, r)), load_half(left, (i1, r)), load_half(left, (i2, r))
        sums0, sums1 = _fma3(a, load_half(right, (0, r)), sums0), _fma3(a, load_half(right, (j1, r)), sums1)
        if width > 2:
            sums2 = _fma3(a, load_half(right, (2, r)), sums2)
            if width > 3:
                sums3 = _fma3(a, load_half(right, (3, r)), sums3)
    add_totals(out, (row, column), width, (sums0[0], sums1[0], sums2[0], sums3[0]))
    if height > 1:
        add_totals(out, (row + 1, column), width, (sums0[1], sums1[1], sums2[1], sums3[1]))
    if height > 2:
        add_totals(out, (row + 2, column), width, (sums0[2], sums1[2], sums2[2], sums3[2]))


@inner
def add_products(
    out: Floats,
    corner: tuple[int, int],
    left: Floats,
    right: Floats,
    n: int,
    upper: bool,
    weights: Floats,
    panel: Floats,
    stream: Integers | None,
) -> None:
    """out[corner + (i, j)] += sum over r < n of weights[r] left[i, r] right[j, r].

    With `upper`, only the entries with j >= i are sure to be formed. Empty `weights` stand for ones.
    `panel` (PANEL, n) is scratch, and `stream` is for `read_ahead`, or None.
    """
    step = PANEL if len(right) > 48 else 3
    lines = 1 + 4 * n // max(len(right), 64)  # Enough for a tile of this width, over all the blocks.
    for slab in range(0, len(right), _SLAB):
        stop = min(slab + _SLAB, len(right))
        for top in range(0, min(stop, len(left)) if upper else len(left), step):
            band = span(left, top, min(step, len(left) - top))
            if len(weights):
                for i in range(len(band)):
                    for r in range(0, n, LANES):
                        store(panel, (i, r), load(band, (i, r)) * load(weights, r))
                band = span(panel, 0, len(band))
            for j in range(max(top, slab) if upper else slab, stop, 4):
                four = span(right, j, min(4, stop - j))
                for i in range(0, len(band), 3):
                    if stream is not None:
                        read_ahead(stream, lines)
                    three = span(band, i, min(3, len(band) - i))
                    _add_block(out, corner[0] + top + i, corner[1] + j, three, four, n)


@inner
def add_dots(out: Floats, first: int, tile: Floats, vector: Floats, n: int) -> None:
    """out[first + j] += sum over r < n of tile[j, r] vector[r]."""
    width, zero = len(tile), splat(0.0)
    for j in range(0, width, 4):
        j1, j2, j3 = min(j + 1, width - 1), min(j + 2, width - 1), min(j + 3, width - 1)
        sums = (zero, zero, zero, zero)
        for r in range(0, n, LANES):
            columns = load(tile, (j, r)), load(tile, (j1, r)), load(tile, (j2, r)), load(tile, (j3, r))
            sums = _fma4(load(vector, r), columns, sums)
        add_totals(out, first + j, width - j, sums)


@inner
def combine(out: Floats, coef: Floats, first: int, tile: Floats, n: int) -> None:
    """out[r] = sum over j of coef[first + j] tile[j, r], for r < n."""
    width = len(tile)
    for r in range(0, n, LANES):
        even = odd = splat(0.0)
        for j in range(0, width - 1, 2):
            even = fma(coef[first + j], load(tile, (j, r)), even)
            odd = fma(coef[first + j + 1], load(tile, (j + 1, r)), odd)
        if width & 1:
            even = fma(coef[first + width - 1], load(tile, (width - 1, r)), even)
        store(out, r, even + odd)


@inner
def add_multiplied(out: Floats, matrix: Floats, tile: Floats, start: int, stop: int, lower: bool) -> None:
    """out[i, r] += sum over j of matrix[i, j] tile[j, r], for start <= r < stop.

    With `lower`, `matrix` holds zeros above its diagonal, and most of them are skipped.
    """
    last = len(out) - 1
    ahead = 1 + len(tile) // (last + 1) if len(tile[0]) > _SHORT_ROW else 0  # The next strip's rows to fetch, a row.
    for r in range(start, stop, LANES):
        for i in range(0, last + 1, 6):
            i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            i4, i5 = min(i + 4, last), min(i + 5, last)
            s0, s1, s2 = load(out, (i, r)), load(out, (i1, r)), load(out, (i2, r))
            s3, s4, s5 = load(out, (i3, r)), load(out, (i4, r)), load(out, (i5, r))
            for j in range(i * ahead, min((i + 6) * ahead, len(tile))):
                for line in range(0, LANES, 8):
                    prefetch(address_of(tile[j]) + 8 * (r + LANES + line))
            for j in range(i5 + 1 if lower else len(tile)):
                x = load(tile, (j, r))
                s0, s1, s2 = fma(matrix[i, j], x, s0), fma(matrix[i1, j], x, s1), fma(matrix[i2, j], x, s2)
                s3, s4, s5 = fma(matrix[i3, j], x, s3), fma(matrix[i4, j], x, s4), fma(matrix[i5, j], x, s5)
            store(out, (i, r), s0)
            store(out, (i1, r), s1)
            store(out, (i2, r), s2)
            store(out, (i3, r), s3)
            store(out, (i4, r), s4)
            store(out, (i5, r), s5)
