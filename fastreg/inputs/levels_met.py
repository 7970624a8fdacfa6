"""Which levels each model of a problem meets in its usable rows.

Levels are numbered across all categoricals here, each one's after those of the one before.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core.crossing import Crossing, Levels
from ..core.sparse_rows import borders_of, ranges
from ..engine.rows.source import NO_CODE
from ..engine.runtime.jit import inline, kernel
from ..engine.runtime.views import Integers
from .blocks import Block
from .columns import Array
from .own_levels import missing_cells
from .problem import Problem

_GLANCE = 2048
"""With some more for each level, the rows that show most levels of one large model."""

_GOLDEN = (5**0.5 - 1) / 2

_REMOVING = ("weights", "frequencies")
"""The fields of a problem in which 0 removes a row."""


def _screened(problem: Problem, imputed: bool) -> list[tuple[str, Block]]:
    """The blocks that can make a row unusable."""
    return [
        (role, block)
        for role, block in problem.blocks()
        if not (imputed and role == "predictors")
        and (block.values.dtype.kind == "f" or block.missing != NO_CODE or role in _REMOVING)
    ]


def _usable(blocks: list[tuple[str, Block]], shape: tuple[int, int]) -> Array:
    usable = np.ones(shape, bool)
    for role, block in blocks:
        usable &= ~missing_cells(block)
        if role in _REMOVING:
            usable &= block.values[..., 0] != 0
    return usable


def _met_by_each(blocks: list[tuple[str, Block]], count: int, rows: Integers, codes: Array, levels: int) -> Array:
    """(count, levels), for `blocks` that differ between the models. Nearly always a level's first row decides."""
    order = np.argsort(codes, kind="stable")
    borders, rows = np.searchsorted(codes[order], np.arange(levels + 1)), rows[order]
    met, left, models, step = np.zeros((count, levels), bool), np.diff(borders), np.arange(count), 1
    while len(wanted := np.flatnonzero(left * ~met[models].all(axis=0))):
        taken = np.minimum(left[wanted], step)
        cells = np.ix_(models, rows[ranges(borders[wanted + 1] - left[wanted], taken)])
        some = [(role, block._replace(values=block.values[cells])) for role, block in blocks]
        usable = _usable(some, (len(models), taken.sum()))
        met[np.ix_(models, wanted)] |= np.logical_or.reduceat(usable, borders_of(taken)[:-1], axis=1)
        left[wanted] -= taken
        models, step = models[(~met[models] & (left > 0)).any(axis=1)], 2 * step
    return met


def met_in_shared_rows(problem: Problem, imputed: bool) -> Array:
    """(models or 1, levels): which levels the models meet, if all of them read the same rows."""
    assert problem.categoricals is not None
    (crossing, codes), screened = problem.categoricals, _screened(problem, imputed)
    shared = [(role, block) for role, block in screened if block.shared]
    varying = [(role, block) for role, block in screened if not block.shared]

    def look(rows: Integers) -> list[Array]:
        rows = rows[_usable([(role, block.take(rows)) for role, block in shared], (1, len(rows)))[0]]
        pairs = zip(codes, crossing.counts, strict=True)
        if varying:
            return [_met_by_each(varying, problem.count, rows, own[rows], count) for own, count in pairs]
        return [np.bincount(own[rows] + 1, minlength=count + 1)[None, 1:] > 0 for own, count in pairs]

    step = 1 + problem.length // (_GLANCE + 16 * max(crossing.counts))
    # A row from anywhere in each step. A fixed stride would miss levels that recur in a cycle, as a panel's years do.
    starts = np.arange(0, problem.length, step)
    sample = np.minimum(starts + (np.arange(len(starts)) * _GOLDEN % 1 * step).astype(np.int64), problem.length - 1)
    met, doubtful = look(sample), np.zeros(problem.length, bool)
    for seen, own in zip(met, codes, strict=True):
        if step > 1 and not seen.all():
            doubtful |= np.append(~seen.all(axis=0), False)[own]
    return np.hstack(met) | np.hstack(look(np.flatnonzero(doubtful))) if doubtful.any() else np.hstack(met)


class Stretches(NamedTuple):
    """Stretch s has the models from ``firsts[s]`` to ``firsts[s + 1]``, which overlap and meet the same levels.

    There are ``sizes[s]`` of these. Unless that is all, they follow those of earlier stretches in `levels`.
    """

    firsts: Integers
    sizes: Integers
    levels: Integers


@inline
def _tally(codes: Any, offsets: Integers, row: int, change: int, tally: Integers, met: int) -> int:
    """Count a row in or out, and return how many levels are now `met`.

    `tally` (3, levels) has each level's rows, a list of the levels met, and each one's place in that list.
    """
    for factor in range(len(codes)):
        level = offsets[factor] + codes[factor, row]
        if codes[factor, row] < 0:
            continue
        if not tally[0, level]:
            tally[1, met], tally[2, level] = level, met
            met += 1
        tally[0, level] += change
        if not tally[0, level]:
            met -= 1
            tally[1, tally[2, level]], tally[2, tally[1, met]] = tally[1, met], tally[2, level]
    return met


@kernel
def _walk(
    codes: Any, offsets: Integers, usable: Any, order: Integers, bounds: Integers, tally: Integers, out: Stretches
) -> tuple[int, int]:
    """Fill `out` for models with `bounds` (2, models), and return its numbers of stretches and of levels.

    A model that overlaps the one before only counts the rows that enter and leave. Levels beyond the room are lost.
    """
    total, count = tally.shape[1], bounds.shape[1]
    met = stretches = listed = low = high = 0
    slides = False
    for model in range(count):
        start, stop, changed = bounds[0, model], bounds[1, model], not slides
        if not slides:
            for at in range(met):
                tally[0, tally[1, at]] = 0
            met, low, high = 0, start, start
        slides = model + 1 < count and start <= bounds[0, model + 1] < stop <= bounds[1, model + 1]
        for first, last, change in ((high, stop, 1), (low, start, -1)):
            before = met
            for position in range(first, last):
                row = order[position] if len(order) else position
                if usable[row]:
                    met = _tally(codes, offsets, row, change, tally, met)
                if met == total and change > 0 and low == start and not slides:
                    break
            changed |= met != before
        low, high = start, stop
        if changed:
            out.firsts[stretches], out.sizes[stretches] = model, met
            stretches += 1
            if met < total:
                for at in range(min(met, len(out.levels) - listed)):
                    out.levels[listed + at] = tally[1, at]
                listed += met
    out.firsts[stretches] = count
    return stretches, listed


def met_in_own_rows(problem: Problem, imputed: bool) -> Iterator[Stretches]:
    """The levels of models that each read their own rows; with several responses, for one after another."""
    assert problem.categoricals is not None
    (crossing, codes), screened = problem.categoricals, _screened(problem, imputed)
    responses, total = max(len(problem.response.values), 1), sum(crossing.counts)
    bounds = np.ascontiguousarray(np.array([problem.starts, problem.stops])[:, ::responses])
    order = np.arange(0) if problem.order is None else np.require(problem.order, np.int64, ["C", "W"])
    fixed = np.array(codes, np.int32), borders_of(crossing.counts)
    shared = _usable([(role, block) for role, block in screened if block.shared], (1, problem.length))
    room, count = min(len(codes) * problem.length, total * bounds.shape[1]), bounds.shape[1]
    for at in range(responses):
        own = [(role, block._replace(values=block.values[at, None])) for role, block in screened if not block.shared]
        usable = shared & _usable(own, shared.shape) if own else shared
        while True:
            out = Stretches(*(np.empty(length, np.int64) for length in (count + 1, count, room)))
            stretches, listed = _walk(*fixed, usable[0], order, bounds, np.zeros((3, total), np.int64), out)
            if listed <= room:
                break
            room = listed
        yield Stretches(out.firsts[: stretches + 1], out.sizes[:stretches], out.levels[:listed])


def by_shape(crossing: Crossing, count: int, owners: Integers, levels: Integers) -> Iterator[tuple[Integers, Levels]]:
    """Those of `count` owners that meet equally many levels of each categorical, and the levels of each.

    One that meets no level of a categorical, for want of rows, is given the baseline.
    """
    offsets, factors = borders_of(crossing.counts), len(crossing.counts)
    factor_of = np.arange(factors).repeat(crossing.counts)
    shapes = np.bincount(owners * factors + factor_of[levels], minlength=count * factors).reshape(count, factors)
    empty, factor = np.nonzero(shapes == 0)
    owners, levels = np.append(owners, empty), np.append(levels, (offsets[:-1] + crossing.baselines)[factor])
    levels, shapes = np.sort(owners * offsets[-1] + levels) % offsets[-1], shapes.clip(1)
    starts, order = borders_of(shapes.sum(axis=1)), np.lexsort(shapes.T)
    for alike in np.split(order, np.flatnonzero(np.diff(shapes[order], axis=0).any(axis=1)) + 1):
        borders = borders_of(shapes[alike[0]])
        met = np.split(levels[starts[alike, None] + np.arange(borders[-1])], borders[1:-1], axis=1)
        yield alike, tuple((own - offset).astype(np.int32) for own, offset in zip(met, offsets, strict=False))
