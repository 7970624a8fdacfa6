"""Scores summed by cluster or by time, and the products of those sums.

With several ways of clustering, the tile has a column of keys for each way and for each crossing of ways. Their
products are added or subtracted by inclusion and exclusion.

Newey and West's weights 1 - l / (L + 1) need no loop over lags. Two periods l apart share L + 1 - l of the windows
of L + 1 periods, so the weighted sum of products is that of the windows' sums, over L + 1.
"""

import math

from ..linalg.products import PANEL, add_products, fill, transpose
from ..linalg.sorting import sort
from ..rows.state import HAC, Model, Rows, Settings, Sums
from ..rows.tiles import ALONE, CLUSTER, WEIGHT
from ..runtime.jit import inline, inner, kernel, portable
from ..runtime.memory import prefetch
from ..runtime.simd import HALF, splat_half
from ..runtime.structs import floats, integers, padded, viewer
from ..runtime.views import Floats, Integers, address_of, integers_at, load_half, span, store


class Tally(Settings):
    """What a model's tiles add to in turn. `Model.tally` is its address, and it is empty between models."""

    # A hash table of the clusters met. It takes only `capacity` slots, so a model's cost follows its own rows.
    capacity: int
    labels: Integers = integers("cluster_slots")  # 8 (key + 1) + the key's column, or 0 in a free slot.
    totals: Floats = floats("cluster_words")  # Packed, since rows reach them in any order.
    met: Integers = integers("cluster_slots")
    by_row: Floats = floats("tile_length", "size")

    # The scores of the last `window_length` periods, as a ring, and their sum.
    window_length: int
    window_weight: float
    oldest: int
    recent: Floats = floats("lag_slots", "size")
    window: Floats = floats("size")

    # Sums that wait for their products to be formed a tile at a time, and what those are multiplied by.
    waiting: int
    queue: Floats = floats("size", "tile_length")
    factors: Floats = floats("tile_length")
    panel: Floats = floats(PANEL, "tile_length")


_as_tally = viewer(Tally)

_CACHED, _AHEAD = 1 << 12, 24
"""The clusters whose totals are likely to stay in the cache; and how many rows early those of more are fetched."""


@portable
def lags_for(lags: int, periods: float) -> int:
    """The lags asked for, or if that is negative, Newey and West's rule of thumb."""
    return lags if lags >= 0 else int(4.0 * (periods / 100.0) ** (2.0 / 9.0))


@portable
def slots_needed(s: Settings, rows: float) -> int:
    """Enough slots for every key, or for twice as many as so many rows can have."""
    return int(min(s.clusters, 2.0 * rows * ((1 << s.ways) - 1)))


@portable
def total_length(s: Settings) -> int:
    """The words of one cluster's total."""
    return (s.size + HALF - 1) & -HALF


@portable
def sign_of(m: Model, column: int) -> float:
    """Whether a column of keys is added or subtracted. They are the ways, their pairs, and their triple."""
    return -1.0 if m.ways <= column < 6 else 1.0


@inline
def _find(tally: Tally, key: int) -> int:
    """The slot that has a key, or the free one that it would take."""
    if tally.capacity == tally.clusters:
        return key
    slot = (key * -0x61C8864680B583EB >> 32 & 0xFFFFFFFF) * tally.capacity >> 32
    while tally.labels[slot] and tally.labels[slot] >> 3 != key + 1:
        slot = slot + 1 if slot + 1 < tally.capacity else 0
    return slot


@inner
def _flush(tally: Tally, m: Model, sums: Sums) -> None:
    """hessian += the products of the sums that wait."""
    length, queue = padded(tally.waiting), span(tally.queue, 0, m.parameters)
    for j in range(m.parameters):
        for i in range(tally.waiting, length):
            queue[j, i] = 0.0
    add_products(sums.hessian, (0, 0), queue, queue, length, True, tally.factors, tally.panel, None)
    tally.waiting = 0


@inner
def _push(tally: Tally, m: Model, sums: Sums, score: Floats, sign: float) -> None:
    """Queue the score of a cluster, or that of the window which ends with a period."""
    k, queue, at = m.parameters, tally.queue, tally.waiting
    if m.robust == HAC:
        window, oldest = tally.window, tally.recent[tally.oldest]
        for j in range(0, k, HALF):
            store(window, j, load_half(window, j) + (load_half(score, j) - load_half(oldest, j)))
            store(oldest, j, load_half(score, j))
        tally.oldest = tally.oldest + 1 if tally.oldest + 1 < tally.window_length else 0
        score, sign = window, tally.window_weight
    for j in range(k):
        queue[j, at] = score[j]
    tally.factors[at], tally.waiting = sign, at + 1
    if at + 1 == tally.tile_length:
        _flush(tally, m, sums)


@inline
def _open_window(tally: Tally, m: Model, periods: float) -> None:
    """Windows longer than the series add only its total, which is zero at the estimate."""
    length = lags_for(m.lags, periods) + 1.0
    tally.window_length, tally.window_weight, tally.oldest = int(min(length, periods)), 1.0 / length, 0


@kernel
def open_tally(m: Model) -> None:
    """Get ready for a model's tiles."""
    tally = _as_tally(integers_at(m.tally, 1))
    tally.capacity = slots_needed(tally, m.used)
    _open_window(tally, m, m.used)


@inner
def add_to_tally(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> bool:
    """Add `rows.scores` to their clusters; without keys, each row is a period.

    A row that is alone in a crossing needs no slot. `rows.factors` gets what the product of its own score is
    multiplied by, and the result says whether there is any such row.
    """
    tally, k, found = _as_tally(integers_at(m.tally, 1)), m.parameters, False
    scores, by_row, weights, totals = rows.scores, tally.by_row, tile[m.columns + WEIGHT], tally.totals
    transpose(by_row, span(scores, 0, k), None, n)
    if not m.ways:
        for i in range(n):
            if weights[i]:
                _push(tally, m, sums, by_row[i], 1.0)
    fill(rows.factors, n, 0.0)
    labels, length, ahead = tally.labels, total_length(tally), _AHEAD * (tally.capacity == tally.clusters > _CACHED)
    for column in range((1 << m.ways) - 1):
        keys = tile[m.columns + CLUSTER + column]
        for i in range(-ahead, n):
            if ahead and i + ahead < n:
                later = int(keys[i + ahead] if weights[i + ahead] else 0.0)
                prefetch(address_of(totals) + 8 * length * later)
                prefetch(address_of(labels) + 8 * later)
            if i < 0:
                continue
            if keys[i] == ALONE:
                rows.factors[i] += sign_of(m, column)
                found = True
            elif weights[i]:
                key = int(keys[i])
                slot = _find(tally, key)
                labels[slot] = 8 * (key + 1) + column
                for j in range(0, k, HALF):
                    store(totals, slot * length + j, load_half(totals, slot * length + j) + load_half(by_row, (i, j)))
    return found


@kernel
def close_tally(m: Model, sums: Sums) -> None:
    """Add the tally's products to `sums.hessian` and empty it. Count the periods, or the clusters of the least way."""
    tally, count = _as_tally(integers_at(m.tally, 1)), 0
    met, labels, length = tally.met, tally.labels, total_length(tally)
    for slot in range(tally.capacity):
        met[count] = labels[slot]
        count += labels[slot] != 0
    m.clusters_met = math.inf if m.ways else m.used
    for way in range(m.ways):
        own = 0
        for i in range(count):
            own += met[i] & 7 == way
        m.clusters_met = min(m.clusters_met, own)

    if m.robust == HAC and m.ways:
        _open_window(tally, m, count)
        if tally.capacity < tally.clusters:
            sort(met, count, None)
    for i in range(count):
        total = span(tally.totals, _find(tally, (met[i] >> 3) - 1) * length, length)
        _push(tally, m, sums, total, sign_of(m, met[i] & 7))
        for j in range(0, length, HALF):
            store(total, j, splat_half(0.0))
    for slot in range(tally.capacity):
        labels[slot] = 0
    if m.robust == HAC:  # The last windows reach past the end, and leave the ring empty.
        fill(tally.by_row[0], m.parameters, 0.0)
        for _ in range(tally.window_length):
            _push(tally, m, sums, tally.by_row[0], 1.0)
        fill(tally.window, m.size, 0.0)
    _flush(tally, m, sums)
