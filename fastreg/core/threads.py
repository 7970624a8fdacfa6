"""Running chunks of work on threads, with a prompt Ctrl-C.

Kernels are serial and release the GIL. Numba's own threading layers can abort under Python threads or after a
fork, so they are never started.
"""

import contextlib
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..engine.runtime.views import Floats
from .progress import Progress

# Work is counted in units of about 50 ps. A chunk is worth waking a thread for, and short enough for Ctrl-C.
SMALLEST_CHUNK = 4e6
LARGEST_CHUNK = 1e9
_CHUNKS = 48


def row_work(columns: int) -> int:
    """The work of packing a row and adding it to a Gram matrix."""
    return (columns + 8) ** 2


def chunk_count(work: float) -> int:
    """How many chunks to cut work into. It ignores the threads, so that they cannot change a result."""
    most = work / SMALLEST_CHUNK
    # The Python around chunks grows with their number, and the wait for the last one with their size.
    return int(max(1, min(most, 2 * most**0.5, _CHUNKS), work / LARGEST_CHUNK))


def even_borders(count: int, work_each: float, multiple: int = 1) -> list[int]:
    """Cut `count` equal items into chunks, at multiples of `multiple`."""
    units = -(-count // multiple)
    chunks = max(1, min(units, chunk_count(count * work_each)))
    if chunks < 16:  # A power of two divides evenly among the usual numbers of cores.
        chunks = 1 << chunks.bit_length() - 1
    return [min(count, units * chunk // chunks * multiple) for chunk in range(chunks + 1)]


def borders_by_work(work: Floats) -> list[int]:
    """Cut unequal items into chunks of about equal work."""
    done = np.cumsum(work)
    cuts = np.searchsorted(done, np.linspace(0, done[-1], chunk_count(done[-1]) + 1)[1:-1])
    return sorted({0, *cuts.tolist(), len(work)})


def usable_threads() -> int:
    """The cores that this process may use, within the limits that its environment sets."""
    limits = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(name, "").partition(",")[0].strip()
        if value.isdigit():
            limits.append(max(1, int(value)))
    return min(limits)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(4096, "fastreg")  # It starts a thread only when none is idle.


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A child inherits the pool, but not its threads.


def _wait_for(helpers: list[Any]) -> None:
    """Wait until no helper is at work, even through Ctrl-C: kernels read by address what the caller would free."""
    try:
        for busy in helpers:
            with busy:
                pass
    except BaseException:
        _wait_for(helpers)
        raise


def run_chunks(
    task: Callable[[int, int], Any], borders: list[int], threads: int | None, progress: Progress | None = None
) -> None:
    """Call ``task(start, stop)`` for each chunk, starting them in order. The calling thread takes part."""
    chunks, errors = list(itertools.pairwise(borders))[::-1], []

    def work(progress: Progress | None = None) -> None:
        while True:
            try:
                start, stop = chunks.pop()
            except IndexError:
                return
            task(start, stop)
            if progress:
                progress.reach(stop)

    def assist(busy: Any) -> None:
        with busy:
            try:
                work()
            except BaseException as error:
                chunks.clear()
                errors.append(error)

    others = min(threads or usable_threads(), len(chunks)) - 1 if len(chunks) > 1 else 0
    helpers = [threading.Lock() for _ in range(others)]
    try:
        with contextlib.suppress(RuntimeError):  # Once the main thread has ended, the pool takes no more work.
            for busy in helpers:
                _pool().submit(assist, busy)
        work(progress)
    finally:
        chunks.clear()  # After an error or Ctrl-C the helpers stop too, and one that starts late finds nothing.
        _wait_for(helpers)
    if errors:
        raise errors[0]
