"""The table of cells: the distinct combinations of levels, in the order of factor 0's.

``spans`` (levels, 2) has the ends of each of factor 0's levels' cells, ``cells`` (positions, K - 1) their other levels,
and ``cell_of`` (positions,) the cell of each row in use.
"""

from typing import Any

from ..rows.lookups import FIRST_LEVEL
from ..runtime.jit import inline, kernel
from ..runtime.memory import prefetch
from ..runtime.views import Floats, Integers, address_of, view
from .common import share
from .graph import BETWEEN, HIGHEST, LOWEST, Codes

BLOCK = 256
"""The rows whose cells are fetched from memory together."""


@inline
def _pick(codes: Codes, start: int, stop: int, low: int, high: int, picked: Codes) -> int:
    """List and count the positions in the block from `start` whose codes are in a range, without a branch."""
    count = 0
    for at in range(start, min(start + BLOCK, stop)):
        picked[count] = at
        count += (codes[at] >= low) & (codes[at] < high)
    return count


@inline
def _merge_level(cells: Codes, sizes: Floats, ends: Codes, count: int, latest: Codes, merged: Codes) -> int:
    """Move a level's cells to the places from `count` on, merging each with the last of its level of factor 1."""
    begin, others = count, len(cells[0])
    for place in range(ends[0], ends[1]):
        second = cells[place, 0]
        cell = latest[second]
        is_known = cell >= begin
        for k in range(1, others):
            is_known &= cells[max(cell, begin), k] == cells[place, k]
            cells[count, k] = cells[place, k]
        cells[count, 0] = second
        cell = merged[place] = latest[second] = count + is_known * (cell - count)
        sizes[count] = 0.0
        sizes[cell] += 1.0
        count += not is_known
    ends[0], ends[1] = begin, count
    return count


@kernel
def list_cells(
    structure: tuple[Integers, Integers, Codes],
    counts: Codes,
    scratch: tuple[Codes, Codes, Codes],
    out: tuple[Codes, Codes, Floats, Codes],
    first: int,
    last: int,
    part: int,
) -> None:
    """Sort the rows by factor 0, and merge those of the same levels into cells: always, for two factors.

    `structure` is the origins, borders and codes, and `out` the spans, the cells, their numbers of rows, and the cell
    of each row. A part takes some of factor 0's levels. The scratch is (positions,), (parts, levels of the other
    factors) and (BLOCK,).
    """
    origins, borders, codes = structure[0], structure[1], view(structure[2])
    merged, latest, picked = view(scratch[0]), view(scratch[1])[part], view(scratch[2])
    spans, cells, sizes, cell_of = view(out[0]), view(out[1]), view(out[2]), view(out[3])
    own, others = codes[0], len(codes) - 1
    for model in range(first, last):
        low, high = share(borders[0, model], borders[0, model + 1], part, len(scratch[1]))
        rows = count = origins[model]
        for level in range(borders[0, model], high):
            if level >= low:
                spans[level, 0] = spans[level, 1] = rows
            rows += counts[level, LOWEST] + counts[level, HIGHEST] + counts[level, BETWEEN]
            count = rows if level < low else count
        for start in range(origins[model], origins[model + 1], BLOCK):
            found = _pick(own, start, origins[model + 1], low, high, picked)
            for i in range(found):
                at = picked[i]
                cell_of[at] = place = spans[own[at], 1]
                spans[own[at], 1] = place + 1
                prefetch(address_of(cells) + 4 * others * place)
            for k in range(others):
                for i in range(found):
                    cells[cell_of[picked[i]], k] = codes[k + 1, picked[i]]
        for level in range(borders[1, model], borders[1, model + 1]):
            latest[level] = -1
        for level in range(low, high):
            count = _merge_level(cells, sizes, spans[level], count, latest, merged)
        if count < rows:
            for start in range(origins[model], origins[model + 1], BLOCK):
                for i in range(_pick(own, start, origins[model + 1], low, high, picked)):
                    cell_of[picked[i]] = merged[cell_of[picked[i]]]


@kernel
def weigh_cells(
    structure: tuple[Integers, Integers, Codes],
    spans: Codes,
    cell_of: Codes,
    row_weights: Floats,
    weights: Floats,
    active: Any,
    first: int,
    last: int,
) -> None:
    """weights = the sum of each cell's working weights."""
    origins, borders, codes = structure[0], structure[1], view(structure[2])[0]
    cell_of_, weights_ = view(cell_of), view(weights)
    for model in range(first, last):
        if active[model]:
            for level in range(borders[0, model], borders[0, model + 1]):
                for cell in range(spans[level, 0], spans[level, 1]):
                    weights_[cell] = 0.0
            for at in range(origins[model], origins[model + 1]):
                prefetch(address_of(weights_) + 8 * cell_of_[min(at + 32, len(cell_of_) - 1)])
                if codes[at] >= FIRST_LEVEL:
                    weights_[cell_of_[at]] += row_weights[at]
