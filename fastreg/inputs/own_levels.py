"""A design's categoricals, and its blocks in the columns of models that meet only some of their levels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.crossing import Axis, Crossing
from ..core.sparse_rows import borders_of
from ..engine.rows.source import NO_CODE
from ..engine.runtime.jit import kernel
from ..engine.runtime.views import Integers
from .blocks import Block, place, sparse_block
from .columns import Array
from .design import Design


class Categoricals(NamedTuple):
    """A design's crossing, and for each of its categoricals the level of each row, or -1."""

    crossing: Crossing
    codes: tuple[Array, ...]

    def followed_by(self, columns: int) -> Categoricals:
        """Those of a design that has so many more columns of numbers."""
        return self._replace(crossing=self.crossing.followed_by(columns))


def coded_factors(formula: Any) -> list[int]:
    """The numbers of a formula's factors whose columns are indicators of their levels."""
    used = {part for term in formula.terms for product in term.products for part in product}
    return [
        number
        for number, factor in enumerate(formula.factors)
        if factor.levels is not None
        and ((number, True) in used or (number, False) in used)
        and (factor.contrasts is None or (number, True) not in used)
    ]


def crossing_of(design: Design) -> Crossing:
    """How a design's columns follow from its categoricals. One under other contrasts counts as numbers."""
    if (formula := design.formula) is None:
        numbers, products = {name: number for number, name in enumerate(design.levels)}, []
        for name in design.names or ():
            width = design.indicators(name, np.arange(0)).width if name in numbers else 1
            products.append((Axis(width, numbers.get(name, -1), name in numbers and width < len(design.levels[name])),))
        counts = tuple(map(len, design.levels.values()))
        return Crossing(design.intercept, tuple(products), counts, (0,) * len(counts))
    coded = coded_factors(formula)

    def axis(number: int, reduced: bool) -> Axis:
        factor = formula.factors[number]
        width = len(factor.reduced if reduced and factor.reduced is not None else factor.labels)
        return Axis(width, coded.index(number), reduced) if number in coded else Axis(width, -1 - number)

    crossed = tuple(tuple(axis(*part) for part in product) for term in formula.terms for product in term.products)
    factors = [formula.factors[number] for number in coded]
    counts, baselines = tuple(len(each.labels) for each in factors), tuple(each.baseline for each in factors)
    return Crossing(design.intercept, crossed, counts, baselines)


def categoricals_of(design: Design, blocks: Sequence[Block], table: Any) -> Categoricals | None:
    """Those of a table's rows, which `blocks` encode; or None if the design has none."""
    if not (design.levels or design.formula) or not (crossing := crossing_of(design)).counts:
        return None
    alone = {axes[0].factor: block for axes, block in zip(crossing.products, blocks, strict=True) if len(axes) == 1}
    codes = []
    for number, (count, baseline) in enumerate(zip(crossing.counts, crossing.baselines, strict=True)):
        if number not in alone:  # The columns of an interaction do not tell every level apart.
            codes.append(design.formula.factors[coded_factors(design.formula)[number]].values(table, False))
            continue
        given, levels = alone[number].values[0, :, 0], np.arange(count, dtype=np.int32)
        if alone[number].width == count:
            given = np.maximum(given, 0) - 1
        elif baseline:
            given = np.r_[baseline, np.delete(levels, baseline), -1][given]
        codes.append(given)
    return Categoricals(crossing, tuple(codes))


def missing_cells(block: Block) -> Array:
    """(models or 1, rows): where a block has a missing value."""
    values = block.values
    if not isinstance(values, np.ndarray):
        missing = np.zeros((1, values.shape[0]), bool)
        missing[0, np.searchsorted(values.indptr, np.flatnonzero(np.isnan(values.data)), "right") - 1] = True
        return missing
    missing = np.isnan(values) if values.dtype.kind == "f" else np.zeros(values.shape, bool)
    if block.missing != NO_CODE:
        missing |= values == block.missing
    return missing[..., 0] if values.shape[2] == 1 else np.asarray(missing.any(axis=2))


@kernel
def _search(lists: Integers, owners: Integers, wanted: Integers, places: Integers) -> None:
    for i in range(len(wanted)):
        owner, low, length = owners[i] if len(owners) else 0, 0, lists.shape[1]
        while length > 1:
            half = length >> 1
            low += half * (lists[owner, low + half] <= wanted[i])
            length -= half
        places[i] = low if lists[owner, low] == wanted[i] else -1


def places_among(lists: Array, owners: Integers | None, wanted: Array) -> Integers:
    """The place of each ``wanted[i]`` in the rising list ``lists[owners[i]]``, or -1. One list needs no owners."""
    places, owners = np.empty(len(wanted), np.int64), np.arange(0) if owners is None else owners
    _search(*(np.require(each, np.int64, ["C", "W"]) for each in (lists, owners, wanted)), places)
    return places


def _select(block: Block, columns: Integers, owners: Integers | None) -> Block:
    """A block in which row i has only the `columns[owners[i]]`."""
    values = block.values
    if block.levels is not None:
        given = values[0, :, 0]
        codes = (places_among(columns + 1, owners, given) + 1).astype(np.int32)
        codes[given == block.missing] = -1
        return block._replace(values=codes[None, :, None], levels=columns.shape[1] + 1, missing=-1)
    if isinstance(values, np.ndarray):
        return block._replace(
            values=np.take_along_axis(values, (columns if owners is None else columns[owners])[None], 2)
        )
    count, rows = values.shape[0], np.arange(values.shape[0]).repeat(np.diff(values.indptr))
    places = places_among(columns, None if owners is None else owners[rows], values.indices)
    kept, odd = places >= 0, ~np.isfinite(values.data)
    kept |= odd & ~np.isin(rows, rows[odd & kept])  # A row stays missing or bad, whichever column said so.
    entries = values.data[kept], places[kept].clip(0), borders_of(np.bincount(rows[kept], minlength=count))
    return sparse_block(type(values)(entries, (count, columns.shape[1])))


def own_blocks(blocks: Sequence[Block], first: int, columns: Integers, owners: Integers | None) -> list[Block]:
    """Blocks that start at design column `first`, with only the `columns[owners[i]]` for row i.

    Each row of `columns` has equally many of each block. A block that is left without any is left out.
    """
    own = []
    for start, block in place(blocks, first):
        low, high = np.searchsorted(columns[0], [start, start + block.width])
        if high > low:
            own.append(block if high - low == block.width else _select(block, columns[:, low:high] - start, owners))
    return own
