"""Finding and proving a direction along which the likelihood rises for ever.

Newton's steps tend to such a direction, so they suggest which margins are separated. The Hessian of the other
margins then has a null space, and the suggestion's projection onto it is checked against every row. Only a
direction that passes is believed. The model becomes its limit along that direction, which Newton's method can fit.
"""

import math

from ..linalg.products import add_multiple, copy, fill
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import WEIGHT, begin_pass, pack, tile_numbers
from ..runtime.jit import Likelihood, inline, kernel, portable, row_pass
from ..runtime.views import Floats
from .cholesky import factor_hessian, support
from .fallback_state import Fallback
from .model import null_start
from .newton import copy_parameters, reach
from .passes import add_derivatives, predict
from .rebase import freeze_aliased

MARGIN = 1e-11
"""A direction has reach 1, and margins within this of 0 are rounding errors."""

_CLEAR = 100 * MARGIN
"""A margin between these two may be a rounding error or not, so it rules its direction out."""

_SINGULAR = 1e12


@inline
def add_margins(family: Likelihood, rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """Count a tile's margins that `rows.push` raises, and those that forbid it."""
    for i in range(n):
        if tile[m.columns + WEIGHT, i]:
            for which in range(m.predictors):
                a, sign_a, b, sign_b, strict = family.constraint(m, tile[m.columns, i], which)
                margin = sign_a * rows.push[a, i] + sign_b * rows.push[b, i]
                if strict and margin > _CLEAR:
                    sums.released += 1.0
                elif not abs(margin) <= MARGIN:
                    sums.violated += 1.0


@row_pass
def count_margins(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """Count the margins that `m.direction` raises, and those that forbid it."""
    begin_pass(sums)
    for number in tile_numbers(rows, m):
        tile, n = pack(rows, m, sums, number)
        predict(m, tile, n, m.direction, rows.push)
        add_margins(family, rows, m, sums, tile, n)


@kernel
def _aim(m: Fallback, vector: Floats, multiple: float) -> None:
    """Set the direction to the accepted one plus a multiple of `vector`, scaled to reach 1."""
    fill(m.direction, m.order, 0.0)
    if m.released:
        add_multiple(m.direction, 1.0, m.accepted, m.parameters)
    add_multiple(m.direction, multiple / reach(m, vector), vector, m.parameters)
    scale = 1.0 / reach(m, m.direction)
    for j in range(m.parameters):
        m.direction[j] *= scale
    m.threshold = MARGIN


@kernel
def _suggest(m: Fallback, vector: Floats, threshold: float) -> None:
    """Release the margins that `vector` raises by more than `threshold`, and those already accepted."""
    copy(m.direction, vector, m.order)
    if m.released:
        add_multiple(m.direction, 1e6 * reach(m, vector), m.accepted, m.parameters)
    m.threshold = threshold


@kernel
def _project(m: Model, vector: Floats, out: Floats) -> bool:
    """Replace `vector` by the null vector of the last Hessian that agrees with it in the frozen parameters."""
    fill(out, m.order, 0.0)
    for j in range(m.parameters):
        if m.frozen[j]:
            add_multiple(out, vector[j], m.inverse[j], support(m, j)[1])
    return 0.0 < reach(m, out) < math.inf


@portable
def _freeze_undetermined(family: Likelihood, rows: Rows, m: Model, sums: Sums) -> None:
    """Freeze the parameters that the margins which are not released leave open."""
    # At the null model no row has saturated, so only released margins lose their say.
    null_start(family, m, m.columns)
    m.limited = m.with_hessian = True
    add_derivatives(family, rows, m, sums)
    freeze_aliased(m)
    factor_hessian(rows, m, sums, m.parameters, _SINGULAR)


@portable
def _prove(family: Likelihood, rows: Rows, m: Fallback, sums: Sums, vector: Floats, threshold: float) -> bool:
    """Try to release more margins along a direction near `vector`."""
    _suggest(m, vector, threshold)
    _freeze_undetermined(family, rows, m, sums)
    candidate, multiple = m.scratch[1], 1.0
    if not _project(m, vector, candidate):
        return False
    for _ in range(6):  # A further direction must be too slight to undo the first.
        _aim(m, candidate, multiple)
        count_margins(family, rows, m, sums)
        if not sums.violated and sums.released > m.released:
            m.released = sums.released
            copy_parameters(m, m.accepted, m.direction)
            return True
        if not m.released:
            break
        multiple /= 16.0
    return False


@portable
def separate(family: Likelihood, rows: Rows, m: Fallback, sums: Sums) -> bool:
    """Look for more separated margins, starting from the last step or else from the parameters themselves."""
    coef = m.scratch[3]
    copy_parameters(m, coef, m.coef)
    m.scoring = m.confirming = False
    found = _prove(family, rows, m, sums, m.step, 0.1 * family.TAIL_STEP)
    found = found or _prove(family, rows, m, sums, coef, family.TAIL_START)
    m.limited = m.released > 0.0
    if m.limited:
        copy_parameters(m, m.direction, m.accepted)
        m.threshold = MARGIN
        _freeze_undetermined(family, rows, m, sums)
    else:
        freeze_aliased(m)
    copy_parameters(m, m.coef, coef)  # The loss to beat stands, as the limit's is no higher.
    return found
