"""BLAS and LAPACK for large matrices, with results that ignore the thread count.

The last bits of their results depend on how many threads they use. So they get one, and work is cut into chunks
for the package's own threads.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

lazy from threadpoolctl import ThreadpoolController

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
