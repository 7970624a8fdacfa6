"""BLAS and LAPACK for large matrices, with results that ignore the thread count.

The last bits of their results depend on how many threads they use. So they get one, and work is cut into chunks
for the package's own threads.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..engine.runtime.views import Floats
from .threads import even_borders, run_chunks

_CELLS_OF_PARTS = 1 << 24

_lock, _limit = threading.Lock(), contextlib.ExitStack()
_users = 0


@functools.cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, which must be loaded to be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread. The setting is the process's, so the last caller to leave restores it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


@serial_blas()
def gram(matrix: Floats, threads: int | None) -> Floats:
    """matrix' matrix."""
    length, order = matrix.shape
    borders = even_borders(length, order * order / 8, max(order, length * order * order // _CELLS_OF_PARTS, 1))
    parts = {}

    def task(first: int, last: int) -> None:
        parts[first] = matrix[first:last].T @ matrix[first:last]

    run_chunks(task, borders, threads)
    return functools.reduce(np.add, (parts[first] for first in borders[:-1]))


@serial_blas()
def inverse_cholesky(matrix: Floats) -> tuple[Floats, Floats, float]:
    """Lower triangular L with L L' = matrix, its inverse, and how far cancellation amplifies rounding errors.

    That is as `fastreg.engine.fitting.cholesky.factor` defines it, and infinite if there is no such L.
    """
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(matrix.T, lower=True)
    if failed or not np.isfinite(factor.diagonal()).all():
        return factor, factor, np.inf
    inverse = lapack.dtrtri(factor, lower=True)[0]
    return factor, inverse, float((inverse**2 @ matrix.diagonal()).max())
