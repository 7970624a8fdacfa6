"""Packing: rows become a small, clean, column-major float64 tile, which is all that other kernels see.

A packed tile has the design in its first `columns` rows, in the working basis, then the rows named below.
A row of data that cannot be used is all zeros, its weight included.
"""

import math

from ..linalg.double_double import add_product
from ..runtime.jit import inline, inner
from ..runtime.memory import read_ahead
from ..runtime.simd import LANES, any_lane, fma, lane_numbers, splat, total, where
from ..runtime.structs import padded
from ..runtime.views import Floats, Integers, load, store
from .source import gather
from .state import TILE, Packing, Rows, Sums

RESPONSE, WEIGHT, OFFSET, REASON, FREQUENCY, CLUSTER = range(6)

ALONE = -2
"""From `CLUSTER` on there is a key for each way of clustering and each crossing. This one is shared with no row."""

DROPPED, BAD = 1.0, 2.0
"""The `REASON` of a row of weight 0, if it was not given that weight."""


@inline
def tile_numbers(rows: Rows, m: Packing) -> range:
    """The tiles that a pass visits."""
    first = -rows.first_tile & (m.thinning - 1)
    return range(first, (rows.stop - rows.start + TILE - 1) // TILE, m.thinning)


@inline
def begin_pass(sums: Sums) -> None:
    sums.used = sums.dropped = sums.bad = sums.weight = sums.fingerprint = sums.drift = 0.0
    sums.saturated = sums.least_loss = sums.loss = sums.released = sums.violated = 0.0
    sums.has_low = False
    sums.offset = sums.pearson = sums.shape_score = sums.shape_information = 0.0


@inline
def _take_shift(m: Packing, tile: Floats, n: int) -> None:
    """Shift by the first usable row: it is near the data, and turns a constant column into exact zeros.

    Likelihoods can ignore a far outlier, whose shift would round away the other rows. So they take each column's
    smaller value from two rows.
    """
    q = m.columns
    for i in range(n):
        check = tile[q + OFFSET, i] * 0.0 if m.has_offset else 0.0
        for j in range(1, q + 1):
            check += tile[j, i] * 0.0
        if check == 0.0 and (not m.weighted or tile[q + WEIGHT, i] > 0.0):
            if m.shifted:
                for j in range(1, q):
                    m.shift[j] = tile[j, i] if abs(tile[j, i]) < abs(m.shift[j]) else m.shift[j]
                return
            for j in range(1, q):
                m.shift[j] = 0.0 if m.coded[j] else tile[j, i]
            m.shifted = True
            if m.linear:
                m.shift[q] = tile[q, i] - tile[q + OFFSET, i]
                return


@inline
def _screen(m: Packing, sums: Sums, tile: Floats, start: int, n: int, stream: Integers) -> None:
    """Shift the columns, zero the rows that cannot be used, and count the rows of each kind."""
    q, first, shift = m.columns, m.intercept, m.shift
    weighted, has_offset, linear, clustered = m.weighted, m.has_offset, m.linear, m.clusters > 0
    y_min, y_max = m.y_min, m.y_max
    zero = used = dropped = bad = weight = fingerprint = drift = splat(0.0)
    position = lane_numbers() + (start + 1)
    for i in range(0, n, LANES):
        read_ahead(stream, 1 + q * LANES // 64)
        y = load(tile, (q, i))
        w = load(tile, (q + WEIGHT, i)) if weighted else splat(1.0)
        offset = load(tile, (q + OFFSET, i)) if has_offset else zero
        cluster = load(tile, (q + CLUSTER, i)) if clustered else zero
        check = fma(y, 0.0, fma(w, 0.0, fma(offset, 0.0, cluster * 0.0)))  # NaN unless all are finite.
        for j in range(first, q):
            x = load(tile, (j, i)) - shift[j]
            store(tile, (j, i), x)
            check = fma(x, 0.0, check)
        present = position <= start + n
        usable = present & (check == 0.0) & (w > 0.0) & (y >= y_min) & (y <= y_max)
        response = y - offset - shift[q] if linear else y
        one = splat(1.0)
        if any_lane(~usable):
            missing = (y != y) | (w != w) | (offset != offset) | (cluster != cluster)
            for j in range(first, q):
                x = load(tile, (j, i))
                missing |= x != x
                store(tile, (j, i), where(usable, x, 0.0))
            counted = present & (w != 0.0)
            reason = where(counted & ~usable, where(missing, DROPPED, BAD), 0.0)
            dropped += where(reason == DROPPED, 1.0, 0.0)
            bad += where(reason == BAD, 1.0, 0.0)
            store(tile, (q + REASON, i), reason)
            one, w, y = where(usable, 1.0, 0.0), where(usable, w, 0.0), where(usable, y, 0.0)
            response = where(usable, response, 0.0)
            store(tile, (q + OFFSET, i), where(usable, offset, 0.0))
        if first:
            store(tile, (0, i), one)
        store(tile, (q, i), response)
        store(tile, (q + WEIGHT, i), w)
        used += one
        weight += w
        fingerprint = fma((y + math.pi) * w, position, fingerprint)
        drift = fma(y + math.pi, w, drift)
        position += LANES
    sums.used += total(used)
    sums.dropped += total(dropped)
    sums.bad += total(bad)
    sums.weight += total(weight)
    sums.fingerprint += total(fingerprint)
    sums.drift += total(drift)


@inner
def _change_basis(m: Packing, tile: Floats, n: int) -> None:
    """tile = basis (scale * tile), each element rounded once however much cancels. Aliased columns become 0."""
    zero = splat(0.0)
    for i in range(m.columns + m.linear - 1, -1, -1):
        if m.coded[i]:
            continue
        stop = 0 if m.aliased[i] else max(i + 1, m.columns) if m.pivoted else i + 1
        for r in range(0, n, LANES):
            sums = zero, zero
            for j in range(stop):
                sums = add_product(sums, (load(tile, (j, r)) * m.scale[j], zero), splat(m.basis[i, j]))
            store(tile, (i, r), sums[0] + sums[1])


@inline
def _count_copies(m: Packing, sums: Sums, tile: Floats, n: int) -> None:
    """Count each row as often as its frequency says. That of a row that cannot be used becomes 1."""
    q, used, dropped = m.columns, splat(0.0), splat(0.0)
    for i in range(0, n, LANES):
        copies, usable = load(tile, (q + FREQUENCY, i)), load(tile, (q + WEIGHT, i)) > 0.0
        store(tile, (q + FREQUENCY, i), where(usable, copies, 1.0))
        used += where(usable, copies - 1.0, 0.0)
        dropped += where(~usable & (load(tile, (q + REASON, i)) == DROPPED) & (copies > 1.0), copies - 1.0, 0.0)
    sums.used += total(used)
    sums.dropped += total(dropped)


@inner
def pack(rows: Rows, m: Packing, sums: Sums, number: int) -> tuple[Floats, int]:
    """Return a model's tile and its length in whole vectors, and add its row counts to `sums`.

    A tile that is still packed from an earlier pass adds nothing, so only a model's first pass has the counts.
    """
    start = number * TILE
    n = min(TILE, rows.stop - rows.start - start)
    slot = number if rows.stop - rows.start <= rows.slots * TILE else 0
    tile, q, stamp = rows.tiles[slot], m.columns, (m.version << 32) + rows.first_tile + number
    if rows.stamps[slot] == stamp:
        return tile, padded(n)
    rows.stamps[slot] = stamp

    gather(rows, tile, rows.start + start, n)
    if m.filled:
        for j in range(m.intercept, q):
            for i in range(0, n, LANES):
                x = load(tile, (j, i))
                store(tile, (j, i), where(x != x, m.means[j], x))
    if not m.shifted:
        _take_shift(m, tile, n)
    _screen(m, sums, tile, rows.first_tile * TILE + start, n, rows.stream)
    if m.repeated:
        _count_copies(m, sums, tile, n)
    if m.reweighted:
        for i in range(n):
            tile[q + WEIGHT, i] *= m.class_weights[int(tile[q, i])]
    if m.rebased:
        _change_basis(m, tile, n)
    return tile, padded(n)
