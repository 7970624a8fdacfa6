"""Blocks of columns, and the table that shows them to the engine."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from ..engine.rows.source import NO_CODE, SPARSE
from ..engine.runtime.views import Integers, array_address
from .columns import CODES, Array


class Block(NamedTuple):
    """Columns as they lie in the caller's memory.

    `values` is an array (models or 1, rows, columns) or a CSR array from `sparse_block`. With `levels` it is one
    column of codes, which stands for an indicator of each level but the first. `missing` is the code of a null.
    """

    values: Any
    levels: int | None = None
    missing: int = NO_CODE

    @property
    def width(self) -> int:
        """The number of design columns."""
        return self.values.shape[-1] if self.levels is None else max(self.levels - 1, 0)

    @property
    def shared(self) -> bool:
        """Whether all models have the same values."""
        return bool(self.values.ndim == 2 or len(self.values) == 1)

    def take(self, rows: Integers) -> Block:
        """A copy of some of the rows."""
        dense = isinstance(self.values, np.ndarray)
        return self._replace(values=self.values[:, rows]) if dense else sparse_block(self.values[rows])

    def of_models(self, models: Integers) -> Block:
        """The block of some of the models."""
        return self if self.shared else self._replace(values=self.values[models])

    def dense(self, model: int = 0, rows: Any = slice(None), copy: bool = True) -> Array:
        """One model's columns (rows, width) as float64. Without `copy` they may be the caller's own."""
        if not isinstance(self.values, np.ndarray):
            return np.asarray(self.values[rows].toarray())
        stored = self.values[model % len(self.values), rows]
        values = stored.astype(np.float64, copy=copy or self.missing != NO_CODE)
        if self.missing != NO_CODE:
            values[stored == self.missing] = np.nan
        return values if self.levels is None else (values == np.arange(1, self.levels)) + 0.0 * values


def checked_sparse(matrix: Any) -> Any:
    """A sparse matrix whose indices are known to be in range. Neither SciPy's kernels nor ours check them."""
    if not hasattr(matrix, "check_format"):
        return matrix
    matrix = copy.copy(matrix)  # The check recasts the indices.
    try:
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"the sparse matrix is malformed: {error}") from error
    return matrix


def sparse_block(matrix: Any) -> Block:
    """A SciPy sparse matrix as CSR, with the dtypes that the engine reads."""
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, not values of dtype {matrix.dtype}")
    rows = csr_array(matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix)
    if rows.dtype != np.float64 and not rows.has_canonical_format:  # Repeated entries add up in their own dtype.
        rows = rows.copy()
        rows.sum_duplicates()
    rows.data = np.ascontiguousarray(rows.data, np.float64)
    rows.indices = np.ascontiguousarray(rows.indices, np.int32)
    rows.indptr = np.ascontiguousarray(rows.indptr, np.int64)
    return Block(rows)


def _address(array: Array | None) -> int:
    return 0 if array is None else array_address(array)


def source_table(
    placed: Sequence[tuple[int, Block]],
    length: int,
    order: Integers | None = None,
    starts: Integers | None = None,
    stops: Integers | None = None,
) -> Integers:
    """Describe (first tile row, block) pairs and a selection of rows, as `fastreg.engine.rows.source` specifies.

    The table holds bare addresses, so the caller must keep the arrays alive. The last three are contiguous int64.
    """
    fields = [len(placed), length, _address(order), _address(starts), _address(stops)]
    fields += (0 if order is None else len(order), 0, 0, 0)
    for target, (values, levels, missing) in placed:
        if type(values) is np.ndarray:
            across_models, down, across = values.strides
            models, _, count = values.shape
            fields += (array_address(values), across_models * (models > 1), down, across, CODES[values.dtype])
        else:
            count = values.shape[1]
            fields += (_address(values.data), _address(values.indices), _address(values.indptr), 0, SPARSE)
        fields += (count, target, levels or 0, missing)
    return np.array(fields, np.int64)


def place(blocks: Sequence[Block], first: int) -> list[tuple[int, Block]]:
    """Give consecutive tile rows from `first` on to the blocks."""
    placed = []
    for block in blocks:
        placed.append((first, block))
        first += block.width
    return placed
