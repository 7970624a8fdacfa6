"""Products with a design that is too wide for tiles, read row by row where it lies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine.jit import inline, kernel
from ..engine.memory import ITEM_SIZES, read_float, read_four, read_index, read_int32, read_run
from ..engine.simd import LANES, fma, largest, splat, total
from ..engine.source import NO_CODE, SPARSE
from ..engine.views import Floats, Integers, load, span, store
from ..inputs.blocks import Block, sparse_block
from ..inputs.columns import CODES
from ..parallel import SMALLEST_CHUNK, run_chunks

Table = tuple[int, int, int, int]
"""A dtype code, and the address of the values. Then for `SPARSE` the addresses of a CSR matrix's columns and
row pointers, and otherwise the address of the shift and the bytes from one row to the next."""

_NOTHING = np.empty((0, 0))

# Each chunk has sums of its own, which are as long as a row.
_MOST_CHUNKS = 8


@inline
def _element(table: Table, row: int, j: int) -> float:
    at = table[1] + row * table[3] + j * ITEM_SIZES[table[0]]
    return largest(read_four(table[0], (at, at, at, at))) - read_float(table[2], j)


@inline
def _elements(table: Table, row: int, j: int) -> Any:
    at = table[1] + row * table[3] + j * ITEM_SIZES[table[0]]
    return read_run(table[0], (at,)) - read_run(0, (table[2] + 8 * j,))


@inline
def _row_dot(table: Table, row: int, slopes: Floats) -> float:
    """x . slopes"""
    even = odd = 0.0
    if table[0] == SPARSE:
        first, stop = read_index(table[3], row), read_index(table[3], row + 1)
        for at in range(first + 1, stop, 2):  # Two sums wait for half as many additions.
            even += read_float(table[1], at - 1) * slopes[read_int32(table[2], at - 1)]
            odd += read_float(table[1], at) * slopes[read_int32(table[2], at)]
        if (stop - first) & 1:
            even += read_float(table[1], stop - 1) * slopes[read_int32(table[2], stop - 1)]
        return even + odd
    sums, whole = splat(0.0), len(slopes) & -LANES
    for j in range(0, whole, LANES):
        sums = fma(_elements(table, row, j), load(slopes, j), sums)
    for j in range(whole, len(slopes)):
        even += _element(table, row, j) * slopes[j]
    return total(sums) + even


@inline
def _add_row(table: Table, row: int, factor: float, squared: bool, out: Floats) -> None:
    """out += factor x, or factor x^2"""
    if table[0] == SPARSE:
        for at in range(read_index(table[3], row), read_index(table[3], row + 1)):
            value = read_float(table[1], at)
            out[read_int32(table[2], at)] += factor * (value * value if squared else value)
        return
    whole = len(out) & -LANES
    for j in range(0, whole, LANES):
        x = _elements(table, row, j)
        store(out, j, fma(x * x if squared else x, factor, load(out, j)))
    for j in range(whole, len(out)):
        value = _element(table, row, j)
        out[j] += factor * (value * value if squared else value)


@kernel
def _sweep(
    table: Table, index: Integers, first: int, stop: int, coef: Floats, eta: Floats, weights: Floats, out: Floats
) -> None:
    """For each position i, with x = (1, row ``index[i]``), do what the arrays that are not empty ask for.

    `coef` (K, 1 + p): eta[k, i] = coef[k] . x. `out` (K, 1 + p) alone: out[k] += weights[k, i] x, and a further K
    rows of it get the squares. Both: out[k] += (C eta)[k] x, where C is the loss's Hessian by the row's predictors:
    with c = weights[:, i], that is c for one predictor, and diag(c) - c c' / sum(c) for softmax.
    """
    coefs, etas = span(coef, 0, len(coef)), span(eta, 0, len(eta))
    factors, sums = span(weights, 0, len(weights)), span(out, 0, len(out))
    count, width = len(factors), max(coef.shape[1], out.shape[1]) - 1
    for i in range(first, stop):
        if index[i] < 0:
            continue
        for k in range(len(coefs)):
            etas[k, i] = coefs[k, 0] + _row_dot(table, index[i], span(coefs[k], 1, width))
        mean, weight = 0.0, 1e-300
        for k in range(count if len(coefs) > 1 else 0):
            mean, weight = mean + factors[k, i] * etas[k, i], weight + factors[k, i]
        for k in range(len(sums)):
            factor = factors[k if k < count else k - count, i]
            if len(coefs):
                factor *= etas[k, i] - mean / weight if count > 1 else etas[k, i]
            sums[k, 0] += factor
            if k < count:
                _add_row(table, index[i], factor, False, span(sums[k], 1, width))
            else:
                _add_row(table, index[i], factor, True, span(sums[k], 1, width))


def is_sparse(blocks: Sequence[Block]) -> bool:
    """Whether the predictors are a sparse matrix."""
    return len(blocks) == 1 and not isinstance(blocks[0].values, np.ndarray)


class Matrix:
    """The rows `index` of a 2-D array or CSR matrix, less `shift`, after a column of ones.

    A position whose index is -1 counts as a row of zeros. Sums are taken in chunks that do not depend on the
    threads, so neither do the results.
    """

    def __init__(self, values: Any, index: Integers, threads: int | None) -> None:
        self.values, self.index, self.threads = values, np.array(index), threads
        self.dense, self.width = isinstance(values, np.ndarray), values.shape[1]
        self.shift = np.zeros(self.width)
        if self.dense:
            self.table = CODES[values.dtype], values.ctypes.data, self.shift.ctypes.data, values.strides[0]
            self.work = 6.0 * len(index) * self.width
        else:
            self.table = SPARSE, *(part.ctypes.data for part in (values.data, values.indices, values.indptr))
            self.work = 20.0 * len(index) * (2 + values.nnz / max(values.shape[0], 1))

    @classmethod
    def of(cls, blocks: Sequence[Block], model: int, rows: Integers, threads: int | None) -> "Matrix":
        """One model's predictors. They are copied only if a row's numbers do not lie side by side."""
        values, levels, missing = blocks[0]
        if is_sparse(blocks):
            if not values.has_canonical_format:  # A square needs each element in one piece.
                values = values.copy()
                values.sum_duplicates()
            return cls(sparse_block(values).values, rows, threads)
        if len(blocks) == 1 and (levels, missing, values.strides[2]) == (None, NO_CODE, values.itemsize):
            return cls(values[model if len(values) > 1 else 0], rows, threads)
        joined = np.empty((len(rows), sum(block.width for block in blocks)))
        np.concatenate([block.dense(model, rows) for block in blocks], axis=1, out=joined)
        return cls(joined, np.arange(len(rows)), threads)

    def _sweep(self, coef: Floats, weights: Floats, sums: int) -> tuple[Floats, Floats]:
        n = len(self.index)
        chunks = max(1, min(_MOST_CHUNKS, n, int(self.work * max(len(coef), sums) / SMALLEST_CHUNK)))
        chunks = 1 << chunks.bit_length() - 1
        eta, parts = np.zeros((len(coef), n)), [_NOTHING] * chunks

        def task(chunk: int, following: int) -> None:
            parts[chunk] = out = np.zeros((sums, 1 + self.width))
            _sweep(self.table, self.index, n * chunk // chunks, n * following // chunks, coef, eta, weights, out)

        run_chunks(task, list(range(chunks + 1)), self.threads)
        for part in parts[1:]:
            parts[0] += part
        return eta, parts[0]

    def times(self, coef: Floats) -> Floats:
        """coef X', from (K, 1 + p) to (K, n)."""
        return self._sweep(coef, _NOTHING, 0)[0]

    def sums(self, weights: Floats) -> Floats:
        """weights X, from (K, n) to (K, 1 + p)."""
        return self._sweep(_NOTHING, weights, len(weights))[1]

    def moments(self, weights: Floats) -> list[Floats]:
        """`sums` of the elements and of their squares."""
        return np.split(self._sweep(_NOTHING, weights, 2 * len(weights))[1], 2)

    def curve(self, curvature: Floats, coef: Floats) -> Floats:
        """The loss's Hessian times `coef`, from the rows' curvatures (K, n)."""
        return self._sweep(coef, curvature, len(coef))[1]

    def columns(self, chosen: Integers) -> Block:
        """A copy of some columns, with a row for each position. Those that are left out hold any numbers."""
        if not self.dense:
            return sparse_block(self.values[:, chosen][self.index])
        return Block((self.values[self.index[:, None], chosen] - self.shift[chosen])[None])

    def _stored(self, positions: Any) -> tuple[Any, Floats, Integers]:
        """A float64 copy of some rows, the numbers stored in it, and the column of each."""
        rows = self.values[self.index[positions]].astype(np.float64)
        if self.dense:
            return rows, rows, np.broadcast_to(np.arange(self.width), rows.shape)
        rows = sparse_block(rows).values
        return rows, rows.data, rows.indices

    def faults(self) -> Floats:
        """For each position: NaN if a value is missing, otherwise infinity if one is infinite, otherwise 0."""
        faults = self.times(np.zeros((1, 1 + self.width)))[0]
        if len(faulty := np.flatnonzero(faults)):
            rows, stored, _ = self._stored(faulty)
            stored[np.isinf(stored)] = 0.0
            faults[faulty] = np.inf + rows @ np.zeros(self.width)
        return faults

    def imputed(self, counted: np.ndarray) -> tuple["Matrix", Floats]:
        """A copy in which means over the positions `counted` stand in for missing values, and those means."""
        rows, stored, columns = self._stored(slice(None))
        filled, missing = Matrix(rows, np.arange(len(counted)), self.threads), np.isnan(stored)
        filled.index[~counted] = -1
        weights, known = np.ones((1, len(counted))), np.where(missing, 0.0, stored)
        stored[...] = ~missing - 1.0
        counts = filled.sums(weights)[0] + counted.sum()
        stored[...] = known
        means = filled.sums(weights)[0] / counts
        stored[missing] = means[1 + columns[missing]]
        return Matrix(rows, np.arange(len(counted)), self.threads), means
