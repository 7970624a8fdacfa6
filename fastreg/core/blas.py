"""BLAS and LAPACK for large matrices, with results that ignore the thread count.

The last bits of their results depend on how many threads they use. So they get one, and work is cut into chunks
for the package's own threads.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
lazy from threadpoolctl import ThreadpoolController

from ..engine.runtime.views import Floats
from .threads import even_borders, run_chunks

_LEAST_BAND = 96
"""BLAS packs the right factor anew for each band, which fewer rows would not repay."""

_lock, _limit = threading.Lock(), contextlib.ExitStack()
_users = 0


@functools.cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, which must be loaded to be found.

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


def in_bands(task: Callable[[int, int], None], rows: int, products_each: float, threads: int | None) -> None:
    """Run ``task(top, stop)``, which calls BLAS, on bands of rows that each take so many multiplications."""
    with serial_blas():
        run_chunks(np.errstate(all="ignore")(task), even_borders(rows, products_each, _LEAST_BAND), threads)


def product(left: Floats, right: Floats, threads: int | None, out: Floats | None = None) -> Floats:
    """``left @ right``."""
    whole = np.empty((len(left), right.shape[1])) if out is None else out

    def task(top: int, stop: int) -> None:
        np.matmul(left[top:stop], right, out=whole[top:stop])

    in_bands(task, len(left), right.size, threads)
    return whole
