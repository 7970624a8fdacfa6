"""From a call's options to the sizes of the engine's arrays and the layout of its records."""

from ..rows.state import TILE, Settings
from ..rows.tiles import CLUSTER
from ..runtime.jit import Likelihood, portable
from ..runtime.simd import LANES
from .records import place_parts

DEFAULT_MAX_ITER = 100
DEFAULT_TOL = 1e-8

_RESIDENT_WORDS = 1 << 17
"""A model of up to 1 MB stays packed between passes."""


@portable
def slots_for(length: int, tile_rows: int) -> int:
    """How many tiles to keep packed, for rows that are read again and again."""
    return max(1, min((length + TILE - 1) // TILE, _RESIDENT_WORDS // (TILE * tile_rows)))


@portable
def make_room_to_factor(s: Settings, order: int) -> None:
    """Set the extents that a `Model` needs for a matrix of up to this order."""
    s.order, s.block_rows = order, min(order + 1, 48)


@portable
def derive(family: Likelihood, s: Settings, longest: int, fallback: bool) -> None:
    """Complete settings that have their options, `columns` and `classes`.

    `longest` is the most rows that any model has, and `fallback` makes room for the fallback solvers.
    """
    s.linear, s.y_min, s.y_max = family.LINEAR, family.Y_MIN, family.Y_MAX
    s.ends_scoring, s.safe_reach = s.dispersed or not family.CANONICAL, 0.5 * family.TAIL_STEP
    s.tol = min(s.tol, 0.4 * s.safe_reach)  # A looser one would let separation pass for convergence.
    s.predictors = family.predictors(s.classes)
    s.size = 0
    for predictor in range(s.predictors):
        s.size += family.columns(predictor, s.columns)[1]

    s.tile_length = min(TILE, (longest + LANES) & -LANES)
    s.tile_rows = s.columns + CLUSTER + max((1 << s.ways) - 1, 1)
    s.slots = 1 if family.LINEAR else slots_for(longest, s.tile_rows)
    make_room_to_factor(s, max(s.size, s.columns) + 4)
    s.fallback_order = s.order if fallback else 0
    s.lane_order = s.columns + 1
    s.score_rows = s.size if s.robust or (fallback and s.firth) else 0
    place_parts(s)
