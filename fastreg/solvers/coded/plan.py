"""Which columns of a design are cheaper as codes, and the source table that leaves them so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.threads import row_work
from ...engine.rows.source import ADDRESS, COUNT, DTYPE, LEVELS, SPARSE, TARGET, WIDTH
from ...engine.runtime.jit import kernel
from ...engine.runtime.views import Integers, array_address
from ...inputs.blocks import Block

_FEWEST_CODED = 4
"""Fewer indicators than this are cheapest as dense columns, and so is a sparse column that is this often not 0."""

_LEAST_GAIN = 1.5


def _work(dense: int, entries: float, pairs: float) -> float:
    """The measured work of a row, in the units of `row_work`, given its mean numbers of entries and their pairs."""
    return row_work(dense) + 8.0 * dense + entries * (90.0 + 1.5 * dense) + 12.0 * pairs


@dataclass(frozen=True, eq=False)
class Coding:
    """The split of a design into dense and coded columns, as `fastreg.engine.coded` describes it."""

    dense: Integers  # The design column of each of the tile's first rows.
    coded: Integers  # That of each rank.
    paired: int  # The ranks before the diagonal block.
    groups: Integers  # For each design column, as `Packing.coded`.
    depth: int  # The most entries that a row has,
    entries: float  # and the mean number.
    work: float  # Of a row, in a pass with a Hessian for one predictor.
    tile_columns: int
    blocks: Integers  # (blocks, 3): the TARGET, COUNT and LEVELS of each in a source table.
    places: Integers  # For each design column, the place that a sparse block gives it.

    @property
    def diagonal(self) -> slice:
        """The design columns of the diagonal block."""
        size = len(self.coded) - self.paired
        first = int(self.coded[self.paired]) if size else 0
        return slice(first, first + size)

    def narrow(self, source: Integers) -> Integers:
        """A source table that starts with the design's blocks, changed to fill a narrow tile."""
        whole = np.concatenate([source, self.places])
        table, count = whole[: len(source)].reshape(-1, WIDTH)[1:], len(self.blocks)
        own, is_sparse = table[:count], table[:count, DTYPE] == SPARSE
        own[is_sparse, ADDRESS + 3] = array_address(whole) + 8 * (len(source) + own[is_sparse, TARGET])
        own[:, [TARGET, COUNT, LEVELS]] = self.blocks
        table[count:, TARGET] += np.where(table[count:, TARGET], self.tile_columns - len(self.groups), 0)
        own[:] = own[np.argsort(-own[:, LEVELS], kind="stable")]  # The diagonal block's entries come last.
        return whole


@kernel
def _survey_sparse(columns: Any, pointers: Integers, counts: Integers, latest: Integers) -> None:
    """Count each column's elements, and find the latest column that comes before it in any row."""
    for row in range(len(pointers) - 1):
        before = -1
        for at in range(pointers[row], pointers[row + 1]):
            column = columns[at]
            counts[column] += 1
            latest[column], before = max(latest[column], before), max(column, before)


def _longest_diagonal(latest: Integers, usable: np.ndarray) -> tuple[int, int]:
    """The start and stop of the longest run of `usable` columns of which no row has two."""
    stops = np.arange(1, len(latest) + 1)
    starts = np.minimum(np.maximum.accumulate(np.where(usable, latest + 1, stops)), stops)
    best = np.argmax(stops - starts)
    return int(starts[best]), int(stops[best])


@dataclass
class _Part:
    """What one block contributes."""

    first: int  # Its first design column.
    is_coded: np.ndarray  # For each of its columns.
    diagonal: tuple[int, int] = (0, 0)
    depth: int = 0
    entries: float = 0.0
    pairs: float = 0.0  # Of entries within a row.


def _has_nulls(block: Block) -> bool:
    values = block.values
    return bool((values == block.missing).any() if isinstance(values, np.ndarray) else np.isnan(values.data).any())


def _sparse_part(matrix: Any, first: int, may_split: bool) -> _Part:
    rows, width = matrix.shape
    counts, latest = np.zeros(width, np.int64), np.full(width, -1)
    _survey_sparse(matrix.indices, matrix.indptr, counts, latest)
    lengths = np.diff(matrix.indptr)
    is_coded = counts * _FEWEST_CODED <= rows if may_split else np.ones(width, bool)
    diagonal = _longest_diagonal(latest, is_coded) if matrix.has_sorted_indices else (0, 0)
    entries = counts[is_coded].sum() / max(rows, 1)
    pairs = 0.5 * (np.var(lengths) + entries * (entries - 1)) if rows else 0.0
    return _Part(first, is_coded, diagonal, int(lengths.max(initial=0)), entries, max(pairs, 0.0))


def _parts(blocks: Sequence[Block], first: int, impute: bool, is_sample: bool) -> list[_Part]:
    parts, may_split = [], True
    for block in blocks:
        width, is_sparse = block.width, not isinstance(block.values, np.ndarray)
        is_candidate = width >= _FEWEST_CODED and (is_sparse or block.levels is not None)
        if not is_candidate or (impute and (is_sample or _has_nulls(block))):  # Means would fill every column.
            parts.append(_Part(first, np.zeros(width, bool)))
        elif not is_sparse:
            parts.append(_Part(first, np.ones(width, bool), (0, width), 1, 1.0))
        elif is_sample:
            parts.append(_Part(first, np.ones(width, bool), (0, 0), width, 1.0))
        else:
            parts.append(_sparse_part(block.values, first, may_split))
            may_split &= bool(parts[-1].is_coded.all())  # Only one block can border on both kinds of tile row.
        first += width
    return parts


def _arrange(blocks: Sequence[Block], parts: list[_Part], intercept: bool, work: float) -> Coding:
    is_coded = np.concatenate([np.zeros(int(intercept), bool), *(part.is_coded for part in parts)])
    largest = max(parts, key=lambda part: part.diagonal[1] - part.diagonal[0])
    diagonal = np.arange(*largest.diagonal) + largest.first
    groups, places = np.where(is_coded, np.arange(1, len(is_coded) + 1), 0), np.zeros(len(is_coded), np.int64)
    paired = np.setdiff1d(np.flatnonzero(is_coded), diagonal, assume_unique=True)
    coded = np.concatenate([paired, diagonal])
    places[coded] = -1 - np.arange(len(coded))

    # Dense blocks fill the tile first, then one that is split, then those that are wholly coded.
    table, dense, row = np.zeros((len(parts), 3), np.int64), [np.arange(int(intercept))], int(intercept)
    for number in sorted(range(len(parts)), key=lambda at: int(parts[at].is_coded.any()) + parts[at].is_coded.all()):
        block, part = blocks[number], parts[number]
        own = part.first + np.flatnonzero(~part.is_coded)
        places[own], groups[part.first + np.arange(*part.diagonal)] = np.arange(len(own)), part.first + part.diagonal[1]
        if part.is_coded.any():
            table[number] = row, len(own) + 1, places[part.first : part.first + block.width].min()
            table[number, 2] = places[part.first] if block.levels else table[number, 2]
        elif len(own):
            table[number] = row, block.values.shape[-1], block.levels or 0
        dense.append(own)
        row += len(own) + bool(part.is_coded.any())
    depth, entries = sum(part.depth for part in parts), sum(part.entries for part in parts)
    return Coding(np.concatenate(dense), coded, len(paired), groups, depth, entries, work, row, table, places)


def plan_coding(
    blocks: Sequence[Block], intercept: bool, impute: bool = False, is_sample: bool = False
) -> Coding | None:
    """The coding of a design, or None if it is about as cheap dense.

    If the blocks are only a sample of the rows, it relies on nothing but their kinds and widths.
    """
    if all(block.levels is None and isinstance(block.values, np.ndarray) for block in blocks):
        return None
    parts = _parts(blocks, int(intercept), impute, is_sample)
    dense = intercept + sum(int(np.count_nonzero(~part.is_coded)) for part in parts)
    entries = sum(part.entries for part in parts)
    pairs = sum(part.pairs + 0.5 * part.entries * (entries - part.entries) for part in parts)
    work = _work(dense, entries, pairs)
    if _LEAST_GAIN * work > row_work(intercept + sum(block.width for block in blocks)):
        return None
    return _arrange(blocks, parts, intercept, work)
