"""Moving the effects by a step's solution, and proving that a step leads to no maximum."""

from typing import Any

from ..rows.lookups import FIRST_LEVEL, LEFT_OUT
from ..runtime.jit import kernel
from ..runtime.simd import EIGHT, fma
from ..runtime.views import Floats, Integers, load_eight, store, view
from .common import reciprocal, share
from .graph import BETWEEN, HIGHEST, Codes

_ROUNDING, _CLEAR = 1e-7, 1e-4
"""Shares of a step's largest move: one that may be an error of the step, and one that surely is not."""


@kernel
def move_effects(
    borders: Integers,
    sums: Floats,
    change: Floats,
    residual: Floats,
    coefs: Floats,
    limits: Floats,
    table: Floats,
    removed: Floats,
    reach: Floats,
    active: Any,
    first: int,
    last: int,
    part: int,
) -> None:
    """Add `change`, which nearly solves D'WD change = `sums` and leaves `residual`, to the effects in `table`.

    The linear predictor's effects also take over what the columns lose, times `coefs` (models, q). `removed`
    (parts, models, q + 1, width) gets what the Gram matrix of the columns and the working residual loses, and `reach`
    (parts, K, models) the longest step. With one factor, `change` is `sums` itself, and is solved here.

    The step that a level of factor 0 would take alone is cut to the model's `limits`, so that one wild level does not
    shorten the step of all. A limit of 0 leaves the linear predictor as it is.
    """
    q, right, moves, effects = coefs.shape[1], view(sums), view(change), view(table)
    for model in range(first, last):
        if not active[model]:
            continue
        lost, coef, limit = view(removed)[part][model], view(coefs)[model], limits[model]
        for k in range(len(borders)):
            furthest, (start, stop) = 0.0, share(borders[k, model], borders[k, model + 1], part, len(reach))
            for level in range(start, stop):
                inverse, effect = reciprocal(right[level, q + 1]), effects[level, q]
                alone, own = right[level, q] * inverse, moves[level]
                scale = inverse if len(borders) == 1 else 1.0
                for j in range(0, len(own), EIGHT):
                    for i in range(q + 1):
                        store(lost, (i, j), fma(right[level, i] * scale, load_eight(own, j), load_eight(lost, (i, j))))
                for j in range(0, len(own), EIGHT):
                    move = load_eight(own, j) * scale
                    store(own, j, move)
                    store(effects, (level, j), load_eight(effects, (level, j)) + move)
                step = own[q] if limit else 0.0
                if k:
                    for i in range(q + 1):
                        for j in range(0, len(own), EIGHT):
                            store(lost, (i, j), fma(own[i], load_eight(residual, (level, j)), load_eight(lost, (i, j))))
                elif limit and abs(alone) > limit:
                    step += (limit if alone > 0.0 else -limit) - alone
                for j in range(q):
                    effect -= own[j] * coef[j]
                effects[level, q], effects[level, q + 1], furthest = effect - step, step, max(furthest, abs(step))
            reach[part, k, model] = furthest


@kernel
def release(
    origins: Integers,
    kinds: Codes,
    before: Floats,
    after: Floats,
    codes: Codes,
    moved: Floats,
    active: Any,
    first: int,
    last: int,
) -> None:
    """Leave out the rows that a step, from the linear predictors `before` to `after`, shows to be separated.

    It does so if it moves rows only towards the end of the range at which they lie: going on for ever then raises the
    likelihood for ever. `moved` (models,) gets the largest move of such a step. Released rows keep their kinds.
    """
    for model in range(first, last):
        if not active[model]:
            continue
        gained = lost = 0.0
        for at in range(origins[model], origins[model + 1]):
            if codes[0, at] >= FIRST_LEVEL:
                move = after[at] - before[at]
                margin = -abs(move) if kinds[at] == BETWEEN else move if kinds[at] == HIGHEST else -move
                gained, lost = max(gained, margin), max(lost, -margin)
        if gained > 1e-3 and lost <= _ROUNDING * gained:
            moved[model] = gained
            for at in range(origins[model], origins[model + 1]):
                if codes[0, at] >= FIRST_LEVEL and abs(after[at] - before[at]) > _CLEAR * gained:
                    for k in range(len(codes)):
                        codes[k, at] = LEFT_OUT
