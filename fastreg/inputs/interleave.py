"""A row-major copy of columns whose rows will be read in a scattered order.

Each number of such a row costs a cache line where the columns lie apart, as a frame's do. Side by side they share one.
"""

import numpy as np

from ..core.threads import even_borders, run_chunks
from ..engine.rows.source import NO_CODE
from ..engine.runtime.views import Integers
from .blocks import Block
from .problem import Problem

_FEWEST_COLUMNS, _LEAST_BYTES, _MOST_BYTES = 5, 1 << 24, 1 << 30

_CACHED_CELLS, _CACHED_LINES = 1 << 16, 1 << 13


def _lies_apart(role: str, block: Block) -> bool:
    values = block.values
    if role != "predictors" and (role not in ("response", "weights", "offset") or values.dtype.kind != "f"):
        return False
    if not (isinstance(values, np.ndarray) and block.shared and block.levels is None and block.missing == NO_CODE):
        return False
    return bool(values.shape[2] == 1 or values.strides[2] != values.itemsize)


def _is_scattered(order: Integers) -> bool:
    """Whether the rows that are read at about the same time seldom share a cache line. A panel's often do."""
    lines = np.sort(order[len(order) // 2 :][:_CACHED_LINES] // 8)
    return bool(2 * np.count_nonzero(np.diff(lines)) > len(lines))


def interleaved(problem: Problem, threads: int | None) -> Problem:
    """The same problem, with the columns of numbers side by side if copying them saves time."""
    if problem.order is None or problem.length < _CACHED_LINES:
        return problem
    if problem.layout == "draws":  # Each chunk of a bootstrap would copy all the rows again.
        return problem
    blocks = {id(block): block.values[0] for role, block in problem.blocks() if _lies_apart(role, block)}
    borders = np.cumsum([0, *(values.shape[1] for values in blocks.values())])
    dtype, width = np.result_type(np.int8, *blocks.values()), int(borders[-1])
    is_worth = width >= _FEWEST_COLUMNS and _LEAST_BYTES < problem.length * width * dtype.itemsize <= _MOST_BYTES
    if not (is_worth and _is_scattered(problem.order)):
        return problem
    table, step = np.empty((problem.length, width), dtype), 1 + _CACHED_CELLS // width

    def copy(first: int, last: int) -> None:
        for start in range(first, last, step):
            rows = slice(start, min(start + step, last))
            np.concatenate([values[rows] for values in blocks.values()], axis=1, out=table[rows])

    run_chunks(copy, even_borders(problem.length, 30.0 * width), threads)
    copies = dict(zip(blocks, np.split(table[None], borders[1:-1], axis=2), strict=True))
    return problem.map_blocks(lambda block: Block(copies[id(block)]) if id(block) in copies else block)
