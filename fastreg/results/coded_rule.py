"""Coefficients rearranged for rows whose categorical and sparse columns stay codes."""

import numpy as np

from ..core.blas import serial_blas
from ..core.sparse_rows import borders_of
from ..engine.runtime.views import Floats, Integers
from ..solvers.coded.plan import Coding

_MOST_DEPENDENCIES = 4


def rearranged(vectors: Floats, coding: Coding) -> Floats:
    """A copy whose last axis has the columns of a narrow tile, and then the ranks."""
    if not vectors.size:
        return vectors
    codes = np.zeros(coding.tile_columns - len(coding.dense), np.int64)
    out = vectors.take(np.concatenate([coding.dense, codes, coding.coded]), axis=-1)
    out[..., len(coding.dense) : coding.tile_columns] = 0.0
    return out


def mixed(dependencies: Floats, borders: Integers) -> tuple[Floats, Integers]:
    """One random combination in the place of each model's dependencies, if they are many.

    A row that breaks any of them breaks the combination, but for a chance of about the rounding error.
    """
    counts = np.diff(borders)
    if counts.max(initial=0) <= _MOST_DEPENDENCIES:
        return dependencies, borders
    weights = np.random.default_rng(0).uniform(1.0, 2.0, len(dependencies)) / np.sqrt(np.repeat(counts, counts))
    sums = np.add.reduceat(dependencies * weights[:, None], borders[:-1][counts > 0])
    return sums, borders_of(counts > 0)


@serial_blas()
def split_roots(roots: Floats, dense: int, first_coded: int) -> tuple[Floats, Floats]:
    """Short roots U and forms G with |R x|^2 = |U x|^2 + e'G e, for a row x whose coded part is e.

    `roots` is (models, any, columns) as `rearranged` leaves it. U spans R's dense columns, among which a quadratic form
    would cancel, and ends with a row of zeros. G costs a row only the products of its own entries.
    """
    count, _, columns = roots.shape
    short, forms = np.zeros((count, dense + 1, columns)), np.empty((count, *[columns - first_coded] * 2))
    for root, own, form in zip(roots, short, forms, strict=True):
        # The root's row for a level that was eliminated on its own has one element.
        is_single = (np.count_nonzero(root, axis=1) == 1) & ~root[:, :dense].any(axis=1)
        rest = root[~is_single]
        if not np.isfinite(rest).all():
            own[:], form[:] = np.nan, 0.0
            continue
        basis = np.linalg.qr(rest[:, :dense]).Q
        own[: basis.shape[1]] = basis.T @ rest
        remainder = rest[:, first_coded:] - basis @ own[: basis.shape[1], first_coded:]
        np.matmul(remainder.T, remainder, out=form)
        form.flat[:: len(form) + 1] += np.einsum("i,ij,ij->j", is_single, root, root)[first_coded:]
    return short, forms
