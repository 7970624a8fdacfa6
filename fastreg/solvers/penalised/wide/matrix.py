"""Products with a design that is too wide for the engine's tiles."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, hstack, vstack

from ....core.blas import serial_blas
from ....core.threads import SMALLEST_CHUNK, even_borders, run_chunks
from ....engine.penalised.sweeps import copy_columns, has_repeats, sweep
from ....engine.rows.source import NO_CODE, SPARSE
from ....engine.rows.state import TILE
from ....engine.runtime.structs import aligned_floats
from ....engine.runtime.views import Floats, Integers
from ....inputs.blocks import Block, sparse_block
from ....inputs.columns import CODES

_NOTHING = np.empty((0, 0))

_FAR = 0.999
"""A column is far from zero if its squared mean is this share of its mean square."""

_MOST_CHUNKS = 16
_CELLS_AT_ONCE, _CACHED_CELLS = 1 << 21, 1 << 17


def is_sparse(blocks: Sequence[Block]) -> bool:
    """Whether the predictors are a sparse matrix."""
    return len(blocks) == 1 and not isinstance(blocks[0].values, np.ndarray)


def entries_per_row(blocks: Sequence[Block]) -> float:
    """How many numbers or codes a row stores, on average."""
    stored = (block.values for block in blocks)
    return float(sum(each.shape[2] if each.ndim == 3 else each.nnz / max(each.shape[0], 1) for each in stored))


def is_mostly_zeros(blocks: Sequence[Block]) -> bool:
    """Whether the predictors are read as a sparse matrix."""
    return is_sparse(blocks) or sum(block.width for block in blocks) > 8 * entries_per_row(blocks)


def _chunk_count(work: float, sums: int) -> int:
    """A power of two. Each chunk has `sums` numbers of its own to clear and to add to the others'."""
    return 1 << max(1, min(_MOST_CHUNKS, int(work / (SMALLEST_CHUNK + 400 * sums)))).bit_length() - 1


def _as_sparse(block: Block, model: int, rows: Integers, impute: bool) -> Any:
    """`Block.dense` as a CSR array, without a dense copy of a categorical column's indicators.

    One NaN is enough to drop a row whose level is missing. To `impute` them, every indicator needs its own.
    """
    if block.levels is None:
        return csr_array(block.dense(model, rows)) if block.values.ndim == 3 else block.values[rows]
    width, codes = block.width, block._replace(levels=None).dense(model, rows)[:, 0]
    indicators = csr_array((np.ones(width), np.arange(width), np.append(0, np.arange(width + 1))), (width + 1, width))
    choices = vstack([indicators, csr_array(np.where(impute | (np.arange(width) == 0), np.nan, 0.0)[None])], "csr")
    return choices[np.where(np.isnan(codes), width + 1, codes).astype(np.int64)]


class Matrix:
    """The rows `index` of a 2-D array or CSR matrix, less `shift`, after a column of ones.

    Sums are taken in chunks that do not depend on the threads, so neither do the results. `work` is that of
    one product, in the units of `fastreg.core.threads`.
    """

    def __init__(self, values: Any, index: Integers, threads: int | None) -> None:
        self.dense, self.width, self.threads = isinstance(values, np.ndarray), values.shape[1], threads
        self.shift = aligned_floats(self.width)
        self._read(values, index)

    def _read(self, values: Any, index: Integers) -> None:
        self.values, self.index = values, np.array(index)
        if self.dense:
            self.table = CODES[values.dtype], values.ctypes.data, self.shift.ctypes.data, values.strides[0]
            self.work = 5.0 * len(index) * self.width
        else:
            self.table = (SPARSE, values.data.ctypes.data, values.indices.ctypes.data, values.indptr.ctypes.data)
            self.work = 16.0 * len(index) * (4 + values.nnz / max(values.shape[0], 1))

    @classmethod
    def of(
        cls, blocks: Sequence[Block], model: int, rows: Integers, threads: int | None, impute: bool = False
    ) -> Matrix:
        """One model's predictors. An array is copied only if a row's numbers do not lie side by side."""
        values, levels, missing = blocks[0]
        if is_sparse(blocks):
            whole = cls(values, rows, threads)
            if 2 * len(rows) > values.shape[0] and not has_repeats(whole.table, whole.index, np.full(whole.width, -1)):
                return whole
            own = values[rows]
            own.sum_duplicates()  # A square needs each element in one piece.
            return cls(sparse_block(own).values, np.arange(len(rows)), threads)
        if len(blocks) == 1 and (levels, missing, values.strides[2]) == (None, NO_CODE, values.itemsize):
            return cls(values[model % len(values)], rows, threads)
        if is_mostly_zeros(blocks):
            sparse = hstack([_as_sparse(block, model, rows, impute) for block in blocks], "csr")
            return cls(sparse_block(sparse).values, np.arange(len(rows)), threads)
        joined = np.empty((len(rows), sum(block.width for block in blocks)))
        step = max(TILE, _CELLS_AT_ONCE // (1 + joined.shape[1]))
        for first in range(0, len(rows), step):
            parts = [block.dense(model, rows[first : first + step]) for block in blocks]
            np.concatenate(parts, axis=1, out=joined[first : first + step])
        return cls(joined, np.arange(len(rows)), threads)

    def keep(self, usable: np.ndarray) -> None:
        """Put the first usable row in the place of the others, whose weights of 0 then cancel it."""
        self.index[~usable] = self.index[np.argmax(usable)]

    def centre(self, weights: Floats) -> list[Floats]:
        """Shift by the first row, so that an intercept cancels no digits, and return the `moments`.

        Of a sparse matrix, only columns far from zero under the first `weights` are shifted. They have few zeros.
        """
        if self.dense:
            self.shift[:] = self.values[self.index[0]]
        sums, squares = self.moments(weights)
        if not self.dense and (far := (sums * (sums / sums[0, 0]) > _FAR * squares)[0, 1:]).any():
            rows = self.values[self.index]
            self.shift[:] = far * rows[[0]].toarray()[0]
            shifted = rows - csr_array(np.ones((len(self.index), 1))) @ csr_array(self.shift[None])
            self._read(sparse_block(shifted).values, np.arange(len(self.index)))
            return self.moments(weights)
        return [sums, squares]

    def _sweep(self, coef: Floats, curvature: Floats, factors: Floats, sums: int) -> tuple[Floats, Floats]:
        n, count = len(self.index), max(len(coef), sums)
        chunks = _chunk_count(self.work * (len(coef) + sums), sums * self.width)
        # A block of rows stays in the cache. Several classes' long vectors would not, so they take turns.
        block = (4 if len(coef) else 64) if self.dense else 32 if count == 1 else 2048
        eta, parts = np.empty((len(coef), n)), [_NOTHING] * chunks

        def task(chunk: int, following: int) -> None:
            parts[chunk] = out = aligned_floats(sums, 1 + self.width, first=1) if sums else _NOTHING
            bounds = n * chunk // chunks, n * following // chunks, block
            sweep(self.table, self.index, bounds, coef, eta, curvature, factors, out)

        run_chunks(task, list(range(chunks + 1)), self.threads)
        for part in parts[1:]:
            parts[0] += part
        return eta, parts[0]

    def times(self, coef: Floats) -> Floats:
        """coef X', from (K, 1 + p) to (K, n)."""
        return self._sweep(coef, _NOTHING, _NOTHING, 0)[0]

    def sums(self, weights: Floats) -> Floats:
        """weights X, from (K, n) to (K, 1 + p)."""
        return self._sweep(_NOTHING, _NOTHING, weights, len(weights))[1]

    def moments(self, weights: Floats) -> list[Floats]:
        """`sums` of the elements and of their squares."""
        return np.split(self._sweep(_NOTHING, _NOTHING, weights, 2 * len(weights))[1], 2)

    def hessian_product(self, curvature: Floats, coef: Floats) -> tuple[Floats, Floats]:
        """`times`, and the loss's Hessian times `coef`, from the rows' curvatures (K, n)."""
        return self._sweep(coef, curvature, np.empty_like(curvature), len(coef))

    def _slabs(self, chosen: Integers) -> Iterator[tuple[Integers, Floats]]:
        """Some rising columns of a dense matrix, and a copy of them, as many at a time as suit the cache."""
        step = max(TILE, _CACHED_CELLS // len(self.index))
        for first in range(0, len(chosen), step):
            part = chosen[first : first + step]
            copy_columns(self.table, self.index, part, slab := np.empty((len(self.index), len(part))))
            yield part, slab

    @serial_blas()
    def combine_rows(self, weights: Floats) -> Floats:
        """`sums` of a dense matrix, without the ones, for many rows of weights."""
        out = np.empty((len(weights), self.width))

        def task(first: int, last: int) -> None:
            for part, slab in self._slabs(np.arange(first, last)):
                out[:, part[0] : part[-1] + 1] = weights @ slab

        run_chunks(task, even_borders(self.width, len(self.index) * (len(weights) + 10.0)), self.threads)
        return out

    @serial_blas()
    def row_products(self, weights: Floats) -> Floats:
        """X diag(weights) X', from (p,) to (n, n), without the ones. Columns of weight 0 cost nothing."""
        n, chosen = len(self.index), np.flatnonzero(weights)
        if not self.dense:
            rows = self.columns(chosen).values
            scaled = rows.copy()
            scaled.data *= weights[chosen[scaled.indices]]
            return np.asarray((scaled @ rows.T).toarray())
        chunks = min(_chunk_count(n * n * len(chosen) / 4, n * n), 1 + (1 << 24) // (n * n))
        parts = np.zeros((chunks, n, n))

        def task(chunk: int, _: int) -> None:
            for part, slab in self._slabs(chosen[len(chosen) * chunk // chunks : len(chosen) * (chunk + 1) // chunks]):
                if (own := weights[part]).min() < 0:
                    parts[chunk] += (slab * own) @ slab.T
                    continue
                if (own != 1).any():
                    slab *= np.sqrt(own)
                parts[chunk] += slab @ slab.T  # A matrix times its own transpose takes half the time.

        run_chunks(task, list(range(chunks + 1)), self.threads)
        return np.asarray(sum(parts[1:], parts[0]))

    def columns(self, chosen: Integers) -> Block:
        """A copy of some rising columns, with a row for each position."""
        if not self.dense:
            return sparse_block(self.values[:, chosen][self.index])
        copied = np.empty((1, len(self.index), len(chosen)))

        def task(first: int, last: int) -> None:
            copy_columns(self.table, self.index[first:last], chosen, copied[0, first:last])

        # Each element may cost a cache line.
        run_chunks(task, even_borders(len(self.index), 80.0 * len(chosen)), self.threads)
        return Block(copied)

    def _stored(self, positions: Any) -> tuple[Any, Floats, Integers]:
        """A float64 copy of some rows, the numbers stored in it, and the column of each."""
        rows = self.values[self.index[positions]].astype(np.float64, copy=False)
        if self.dense:
            return rows, rows, np.broadcast_to(np.arange(self.width), rows.shape)
        rows = sparse_block(rows).values
        return rows, rows.data, rows.indices

    def faults(self) -> Floats:
        """For each position: NaN if a value is missing, or else infinity if one is infinite, or else 0."""
        faults = self.times(np.zeros((1, 1 + self.width)))[0]
        if len(faulty := np.flatnonzero(faults)):
            rows, stored, _ = self._stored(faulty)
            stored[np.isinf(stored)] = 0.0
            faults[faulty] = np.inf + rows @ np.zeros(self.width)
        return faults

    def imputed(self, counted: Floats) -> tuple[Matrix, Floats]:
        """A copy in which means stand in for missing values, and those means. Each position counts `counted` times."""
        rows, stored, columns = self._stored(slice(None))
        filled, missing = Matrix(rows, np.flatnonzero(counted), self.threads), np.isnan(stored)
        weights, known = counted[None, filled.index], np.where(missing, 0.0, stored)
        stored[...] = ~missing - 1.0
        counts = filled.sums(weights)[0] + weights.sum()
        stored[...] = known
        means = filled.sums(weights)[0] / counts
        stored[missing] = means[1 + columns[missing]]
        return Matrix(rows, np.arange(len(counted)), self.threads), means
