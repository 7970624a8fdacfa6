"""Products of some of a design's columns with each model's coefficients, and their weighted sums by model."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..core.threads import even_borders, run_chunks
from ..engine.runtime.jit import kernel
from ..engine.runtime.views import Floats, Integers
from ..inputs.blocks import Block, place
from ..inputs.columns import read_only
from .new_rows import NewRows

Columns = Mapping[int, Block]
"""Blocks by the place of their first column. Place 0 is the constant."""

_NONE = read_only(np.empty(0, np.int64))

Entries = tuple[Integers, Integers, Floats]
"""(rows, shifts, values): entry [b, t, j] of `values` lies in row rows[t] and column shifts[t] + j of copy b.

Without `rows`, that row is t, and without `shifts` they are 0. A negative shift stands for no entry.
"""


@kernel
def _add_sums(out: Floats, entries: Entries, models: Integers, weights: Floats) -> None:
    """out[model of the cell, column] += weight * value, where the weight is not 0."""
    rows, shifts, values = entries
    for b in range(values.shape[0]):
        for t in range(values.shape[1]):
            i, shift = rows[t] if len(rows) else t, shifts[t] if len(shifts) else 0
            weight = weights[b, i]
            if weight != 0.0 and shift >= 0:
                model = models[b * weights.shape[1] + i] if len(models) else b
                for j in range(values.shape[2]):
                    out[model, shift + j] += weight * values[b, t, j]


@kernel
def _add_column(out: Floats, values: Floats, models: Integers, weights: Floats) -> None:
    """`_add_sums` for one dense column (copies, length). A run of one model's rows is summed in a register."""
    length = values.shape[1]
    for b in range(values.shape[0]):
        total = 0.0
        for i in range(length):
            cell, weight = b * length + i, weights[b, i]
            total += weight * values[b, i] if weight != 0.0 else 0.0
            if i == length - 1 or (len(models) and models[cell + 1] != models[cell]):
                if total != 0.0:
                    out[models[cell] if len(models) else b] += total
                total = 0.0


@kernel
def _add_products(out: Floats, entries: Entries, models: Integers, coef: Floats) -> None:
    """out[cell] += coef[model of the cell, column] * value. A row without a model gets NaN."""
    rows, shifts, values = entries
    for b in range(values.shape[0]):
        for t in range(values.shape[1]):
            i, shift = rows[t] if len(rows) else t, shifts[t] if len(shifts) else 0
            model = models[b * out.shape[1] + i] if len(models) else b
            if model < 0:
                out[b, i] = math.nan
            elif shift >= 0:
                for j in range(values.shape[2]):
                    out[b, i] += coef[model, shift + j] * values[b, t, j]


def _entries(block: Block, rows: NewRows) -> Entries:
    """A block's entries. A null code has none."""
    at, shifts, values = _NONE, _NONE, block.values
    if not isinstance(values, np.ndarray):
        at, shifts = np.repeat(np.arange(rows.length), np.diff(values.indptr)), values.indices
        values = values.data[None, :, None]
    elif block.levels is not None:
        shifts, values = np.subtract(values[0, :, 0], 1, dtype=np.int64), np.ones((1, 1, 1))
    length = rows.length if at is _NONE else len(at)
    values = np.broadcast_to(values.astype(np.float64, copy=False), (rows.copies, length, values.shape[2]))
    return read_only(at), read_only(shifts.astype(np.int64, copy=False)), values


def _models(rows: NewRows) -> Integers:
    return _NONE if rows.models is None else read_only(np.ascontiguousarray(rows.models, np.int64))


def placed(blocks: Sequence[Block]) -> dict[int, Block]:
    """All of a design's blocks as `Columns`."""
    return dict(place(blocks, 1))


def repeated(block: Block, rows: NewRows) -> Block:
    """A block of one row as that of all the rows, without a copy."""
    return block._replace(values=np.broadcast_to(block.values, (1, rows.length, block.values.shape[2])))


def constant(rows: NewRows) -> Block:
    """A column of ones."""
    return repeated(Block(np.ones((1, 1, 1))), rows)


def filled(columns: Columns, rows: NewRows, means: Floats) -> Columns:
    """The columns with each model's `means` (models, 1 + width) in place of missing values."""
    blocks = dict(columns)
    for first, block in columns.items():
        copies = len(block.values) if isinstance(block.values, np.ndarray) else 1
        values = np.stack([block.dense(copy) for copy in range(copies)])
        if (missing := np.isnan(values)).any():
            blocks[first] = Block(np.where(missing, rows.of_model(means[:, first : first + block.width]), values))
    return blocks


def products(columns: Columns, rows: NewRows, coef: Floats) -> Floats:
    """The cells of x . coef over some columns, for `coef` (models, 1 + width)."""
    out = np.zeros((rows.copies, rows.length))
    for first, block in columns.items():
        own = np.ascontiguousarray(coef[:, first : first + block.width])
        _add_products(out, _entries(block, rows), _models(rows), own)
    return out


def _is_uniform(block: Block) -> bool:
    """Whether a block repeats one row."""
    values = block.values
    return isinstance(values, np.ndarray) and block.shared and values.size > 0 and values.strides[1] == 0


def column_sums(columns: Columns, rows: NewRows, count: int, weights: Floats, totals: Floats | None = None) -> Floats:
    """(count, 1 + width): each model's sum of weight * x over its cells, or 0 outside `columns`.

    A row without a model must have the weight 0. `totals` (count, 1) are the sums of the weights, if known.
    """
    out, models, weights = np.zeros((count, 1 + rows.spec.design.width)), _models(rows), read_only(weights)
    uniform = {first: block for first, block in columns.items() if _is_uniform(block)}
    blocks = [(first, block) for first, block in columns.items() if first not in uniform]
    blocks += [(0, constant(rows))] * bool(uniform and totals is None)

    def task(start: int, stop: int) -> None:
        for first, block in blocks[start:stop]:
            sums, entries = np.zeros((count, block.width)), _entries(block, rows)
            if block.levels is None and block.values.ndim == 3 and block.width == 1 and count:
                _add_column(sums[:, 0], entries[2][..., 0], models, weights)
            else:
                _add_sums(sums, entries, models, weights)
            out[:, first : first + block.width] = sums

    run_chunks(task, even_borders(len(blocks), 40.0 * weights.size), None)
    totals, out[:, 0] = out[:, :1].copy() if totals is None else totals, out[:, 0] * (0 in columns)
    for first, block in uniform.items():
        out[:, first : first + block.width] = totals * block.dense(0, slice(1))
    return out
