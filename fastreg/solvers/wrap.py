"""The products of one large model's sandwich, by BLAS and LAPACK.

The rows of its factor that belong to a diagonal block are sparse. If r other rows are dense, no product here costs more
than r times the size squared.
"""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.linalg import lapack
lazy from scipy.sparse import csr_array

from ..core.blas import in_bands, product, serial_blas
from ..engine.fitting.records import to_original
from ..engine.fitting.sandwich import DIAGONAL, SPARE_ROWS, VARIANCES, judge, write_errors
from ..engine.rows.state import Model
from ..engine.runtime.simd import LANES
from ..engine.runtime.views import Floats, Integers

_NEGLIGIBLE = 1e-14
"""A pivot under this share of its diagonal element is a rounding error."""


class _Rows(NamedTuple):
    """Rows of a root of H^-1."""

    working: Any  # (rows, parameters)
    original: Any  # (rows, size): the same, as coefficients of the caller's columns.


def _split_root(m: Model) -> tuple[_Rows, _Rows, Integers]:
    """The dense rows of the root, the sparse ones, and the parameters of those."""
    k, size, count = int(m.parameters), int(m.size), int(m.predictors)
    scales, widths = np.sqrt(m.precision[:k]), m.width[:count]
    is_sparse = m.spans[0, :k] + k - m.spans[1, :k] > 0 if m.pivoted else np.zeros(k, bool)
    dense, sparse = np.flatnonzero(~is_sparse), np.flatnonzero(is_sparse)
    original = np.zeros((len(dense), size + LANES))
    for row, out in zip(dense, original, strict=True):
        to_original(m, m.inverse[row], out)

    # A sparse row has the same coded column in each predictor up to its own, and those are the caller's as they stand.
    rows, back = np.nonzero(np.add.outer(sparse - m.spans[0, sparse], -m.columns * np.arange(count)) >= 0)
    parameters = sparse[rows] - m.columns * back
    slots = np.arange(k) + np.repeat(m.slot[:count] - m.first_parameter[:count], widths)
    values = m.inverse[sparse[rows], parameters] * scales[sparse[rows]]
    return (
        _Rows(m.inverse[dense, :k] * scales[dense, None], original[:, :size] * scales[dense, None]),
        _Rows(
            csr_array((values, (rows, parameters)), (len(sparse), k)),
            csr_array((values, (rows, slots[parameters])), (len(sparse), size)),
        ),
        sparse,
    )


def _dense_root(upper: Floats, diagonal: Floats) -> Floats:
    """B (rank, size) with B'B a semidefinite matrix, of which `diagonal` was the diagonal before any elimination."""
    scales = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    scaled = upper / scales / scales[:, None]
    if not scaled.diagonal().max(initial=0.0) > _NEGLIGIBLE:
        return upper[:0]
    factor, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=_NEGLIGIBLE, lower=True, overwrite_a=True)
    return np.triu(factor.T[:rank]).take(np.argsort(pivots), axis=1) * np.where(diagonal > 0, scales, 0.0)


def _multiply_root(
    upper: Floats, block: Integers, dense: _Rows, sparse: _Rows, bread: Floats, threads: int | None
) -> None:
    """Replace the `bread` H^-1 by B H^-1, where B'B is the meat. Its part in the `block` may be diagonal."""
    diagonal = upper.diagonal()
    first, stop = (int(block[0]), int(block[-1]) + 1) if len(block) else (0, 0)
    is_diagonal = stop - first == len(block) and not any(upper[i, i + 1 : stop].any() for i in block)
    first, stop = (first, stop) if is_diagonal else (0, 0)
    rest = np.r_[:first, stop : len(upper)]
    roots = np.sqrt(diagonal[first:stop].clip(0))[:, None]
    across = np.hstack([upper[:first, first:stop].T, upper[first:stop, stop:]]) / np.where(roots > 0, roots, np.inf)
    remainder = upper[np.ix_(rest, rest)] - across.T @ across if stop else upper
    last_rows = _dense_root(remainder, diagonal[rest])

    if stop:
        of_rest, of_block = bread[rest], bread[first:stop]

        def multiply_block(top: int, bottom: int) -> None:
            of_block[top:bottom] = roots[top:bottom] * of_block[top:bottom] + across[top:bottom] @ of_rest

        in_bands(multiply_block, stop - first, of_rest.size, threads)
        last = product(last_rows, of_rest, threads)
    else:
        last = product(product(last_rows, dense.working.T, threads), dense.original, threads)
        last += last_rows @ (sparse.working.T @ sparse.original)
    bread[rest[: len(last)]], bread[rest[len(last) :]] = last, 0.0


@serial_blas()
def wrap_large(m: Model, record: Floats, threads: int | None) -> None:
    """Like `fastreg.engine.fitting.sandwich.wrap_models`, for one model."""
    k, size = int(m.parameters), int(m.size)
    scratch, (dense, sparse, block) = np.zeros((size + SPARE_ROWS, size + LANES)), _split_root(m)
    diagonal, variances, bread = scratch[DIAGONAL, :size], scratch[VARIANCES, :size], scratch[SPARE_ROWS:][:k, :size]
    product(dense.working.T, dense.original, threads, bread)
    inverse = (sparse.working.T @ sparse.original).tocoo()
    bread[inverse.row, inverse.col] += inverse.data
    diagonal[:] = np.einsum("ij,ij->j", dense.original, dense.original) + (sparse.original**2).sum(axis=0)
    judge(m, record, scratch)
    if np.isfinite(m.meat[:k, :k].diagonal()).all():
        _multiply_root(m.meat[:k, :k], block, dense, sparse, bread, threads)
        variances[:] = np.einsum("ij,ij->j", bread, bread)
    write_errors(m, record, scratch)
