"""The rows that a panel's model lacks: their shared sums are noted, to be taken out again."""

import math

from ..linalg.products import add_multiple, copy
from ..runtime.jit import inline, inner
from ..runtime.simd import HALF, LANES
from ..runtime.views import Floats, load_half, store
from .panel_state import HEIGHT, LOST_ROWS, Panel

LOST_LOG_WEIGHT, LOST_RANKS, LOST_RANKED_OFFSETS, LOST_GRAM = range(4)
"""The shared sums of some rows as one vector, which ends in the upper triangle of their Gram matrix, row by row."""


@inline
def _sum_row(panel: Panel, tile: Floats, top: int, r: int, sums: Floats) -> None:
    size, row, w, rank, at = panel.columns + 1, panel.row, panel.weights[r], panel.factors[panel.columns, r], LOST_GRAM
    sums[LOST_LOG_WEIGHT] = 0.0 if w == 1.0 else math.log(w)
    sums[LOST_RANKS], sums[LOST_RANKED_OFFSETS] = rank, -rank * panel.added[r]
    for j in range(size):
        row[j] = tile[j, top + r]
    for i in range(size):
        for j in range(i, size, HALF):
            store(sums, at + j - i, w * row[i] * load_half(row, j))
        at += size - i


@inner
def lose_rows(panel: Panel, tile: Floats, top: int, c: int, count: int, lost: Floats) -> None:
    """Note the shared sums of the first `count` of `gaps`, each of which is a row times LANES plus a lane."""
    length, lost_rows = LOST_GRAM + (panel.columns + 1) * (panel.columns + 2) // 2, panel.tallies[LOST_ROWS]
    for gap in range(count):
        r, model = panel.gaps[gap] // LANES, c + panel.gaps[gap] % LANES
        if not panel.summed >> r & 1:
            panel.summed |= 1 << r
            _sum_row(panel, tile, top, r, lost[r])
        if lost_rows[model]:
            add_multiple(lost[HEIGHT + model], 1.0, lost[r], length)
        else:
            copy(lost[HEIGHT + model], lost[r], length)
        lost_rows[model] += 1.0
