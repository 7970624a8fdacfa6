"""The factorisation of a Hessian that has a diagonal block, such as that of a categorical's levels.

Those parameters are eliminated first, each on its own. Only the Schur complement of the other r is factored densely,
so L levels cost L r^2 and not L^3. With several classes, a level's parameters meet only each other within the block.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.blas import in_bands
from ...engine.fitting.cholesky import LARGEST, SMALLEST
from ...engine.fitting.settings import make_room_to_factor
from ...engine.rows.state import Model, Settings
from ...engine.runtime.views import Floats, Integers
from ..factor import factor_on_threads

_FREEZE_ABOVE = 1e10
"""Sums by level are less exact than dense ones, so a lesser amplification already shows a dependency."""


class Order(NamedTuple):
    """Parameters in the order of their elimination: those of each block, of `levels` each, and then the `rest`.

    The dense algebra on the rest is shared among so many `threads`.
    """

    blocks: list[int]  # Where each starts.
    levels: int
    rest: Integers
    threads: int | None


class Factor(NamedTuple):
    """The rows of T, as in `fastreg.engine.fitting.cholesky.factor`, with their pivots D and their precisions."""

    block_rows: Floats  # (blocks, blocks, levels): T between the parameters of each level.
    block_precision: Floats  # (blocks, levels)
    block_frozen: np.ndarray
    rows: Floats  # (rest, size)
    pivots: Floats  # (rest,)
    precision: Floats
    frozen: np.ndarray
    amplification: float


def _between(upper: Floats, rows: Integers, first: int, count: int) -> Floats:
    """Some rows of a symmetric matrix, in a run of other columns, from its upper triangle."""
    out, before = np.empty((len(rows), count)), rows < first
    out[before] = upper[rows[before], first : first + count]
    out[~before] = upper[first : first + count].T[rows[~before]]
    return out


def _runs(numbers: Integers) -> Iterator[tuple[slice, slice]]:
    """The places and the values of each run of consecutive numbers. Slices copy columns far sooner than indices do."""
    starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1).tolist()
    for start, stop in itertools.pairwise([*starts, len(numbers)]):
        yield slice(start, stop), slice(numbers[start], numbers[start] + stop - start)


def _reordered(upper: Floats, rows: Integers) -> Floats:
    """The upper triangle of some rows and the same columns of a symmetric matrix, from its own."""
    out, latest = np.empty((len(rows), len(rows))), np.maximum.accumulate(rows)
    for places, columns in _runs(rows):
        out[:, places] = upper[rows, columns]
        if latest[places.start] > columns.start:
            np.copyto(out[:, places], upper[columns, rows].T, where=rows[:, None] >= columns.stop)
    return out


def _factor_rest(
    matrix: Floats, diagonal: Floats, frozen: np.ndarray, freeze_above: float, threads: int | None
) -> Model:
    size, settings = len(matrix), Settings.blank()
    make_room_to_factor(settings, size)
    rest = Model.new(settings)
    rest.upper[:, :size], rest.scratch[0, :size], rest.frozen[:size] = matrix, diagonal, frozen
    factor_on_threads(rest, rest.upper, size, freeze_above, threads)
    return rest


def _take_products(remainder: Floats, scaled: Floats, top: int, stop: int) -> None:
    """remainder -= scaled scaled', in a band of its upper triangle."""
    remainder[top:stop, top:] -= scaled[top:stop] @ scaled[top:].T


def _apply_lower(out: Floats, lower: Floats, matrix: Floats, top: int, stop: int) -> None:
    """out = lower matrix, in a band of rows, for a lower triangular factor."""
    np.matmul(lower[top:stop, :stop], matrix[:stop], out=out[top:stop])


def eliminate(upper: Floats, order: Order, frozen: np.ndarray, freeze_above: float) -> Factor:
    """Factor a matrix from its upper triangle. `frozen` and `freeze_above` are as for the dense factorisation."""
    (blocks, levels, rest, threads), size = order, len(frozen)
    freeze_above = min(freeze_above, _FREEZE_ABOVE) if freeze_above < np.inf else freeze_above
    count, steps = len(blocks), np.arange(levels)
    within = np.array([[upper[min(a, b) + steps, max(a, b) + steps] for b in blocks] for a in blocks])
    across = [_between(upper, rest, first, levels) for first in blocks]
    block_rows = np.repeat(np.eye(count)[:, :, None], levels, axis=2)
    precision, block_frozen = np.zeros((count, levels)), np.zeros((count, levels), bool)
    first_diagonal, worst = [within[a, a].copy() for a in range(count)], 0.0
    remainder = _reordered(upper, rest)
    diagonal = remainder.diagonal().copy()
    r, work = len(rest), 0.5 * len(rest) * levels
    for a, first in enumerate(blocks):
        pivot = within[a, a]
        amplification = np.where((pivot > SMALLEST) & (pivot < LARGEST), first_diagonal[a] / pivot, np.inf)
        block_frozen[a] = frozen[first : first + levels] | (amplification > freeze_above)
        worst = max(worst, amplification.max(where=~block_frozen[a], initial=0.0))
        precision[a] = np.where(block_frozen[a] | (amplification == np.inf), 0.0, 1.0 / pivot)
        for b in range(a + 1, count):
            multiple = within[a, b] * precision[a]
            within[b] -= multiple * within[a]
            block_rows[b] -= multiple * block_rows[a]
            across[b] -= multiple * across[a]
        in_bands(functools.partial(_take_products, remainder, across[a] * np.sqrt(precision[a])), r, work, threads)

    factored = _factor_rest(remainder, diagonal, frozen[rest], freeze_above, threads)
    rows, inverse = np.empty((r, size)), factored.inverse[:, :r]
    for places, columns in _runs(rest):
        rows[:, columns] = inverse[:, places]
    for b, first in enumerate(blocks):
        means = functools.reduce(np.add, (across[a] * (-precision[a] * block_rows[a, b]) for a in range(b, count)))
        in_bands(functools.partial(_apply_lower, rows[:, first : first + levels], inverse, means), r, work, threads)
    pivots, rest_frozen = factored.upper.diagonal(), factored.frozen[:r] != 0
    worst = max(worst, factored.amplification)
    return Factor(block_rows, precision, block_frozen, rows, pivots, factored.precision[:r], rest_frozen, worst)


def write_factor(factor: Factor, order: Order, m: Model) -> None:
    """Give a model its factor. Where this writes nothing, `m.inverse` must be 0."""
    (blocks, levels, rest, _), size = order, factor.rows.shape[1]
    for a, first in enumerate(blocks):
        own = np.arange(first, first + levels)
        for b in range(a + 1):
            m.inverse[own, own + (blocks[b] - first)] = factor.block_rows[a, b]
        m.spans[0, own], m.spans[1, own] = own + (blocks[0] - first), own + 1
        m.precision[own], m.frozen[own] = factor.block_precision[a], factor.block_frozen[a]
    m.inverse[rest, :size], m.spans[0, rest], m.spans[1, rest] = factor.rows, 0, size
    m.precision[rest], m.frozen[rest] = factor.precision, factor.frozen
    m.pivoted, m.amplification = True, factor.amplification
