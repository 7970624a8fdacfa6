"""What a contender is, and how it is timed."""

import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

from .data import Data


class Job(NamedTuple):
    """A call ready to be timed. `answer` turns its result into comparable numbers, off the clock."""

    run: Callable[[], Any]
    answer: Callable[[Any], Any] = lambda result: result
    once: bool = False  # takes seconds and has nothing to warm up


class Measured(NamedTuple):
    """The result of a job that measures itself: seconds inside another process, or megabytes."""

    amount: float
    result: Any = None


# Imports and converts the data to the form its library likes best, all before the clock starts.
Contender = Callable[[Data], Job]


def clock(job: Job, calls: int = 1) -> Measured:
    start = time.perf_counter()
    for _ in range(calls):
        result = job.run()
    seconds = (time.perf_counter() - start) / calls
    return result if isinstance(result, Measured) else Measured(seconds, result)


def best(job: Job) -> Measured:
    """The best of three or more warm samples, or of as many as start within two seconds."""
    least, result = clock(job)
    if job.once:
        return Measured(least, result)
    start = time.perf_counter()
    samples, elapsed, calls = 0, 0.0, 1
    while elapsed < (2.0 if samples < 3 else 0.25):
        least = min(least, clock(job, calls).amount)
        samples, elapsed = samples + 1, time.perf_counter() - start
        calls = 50 if elapsed / samples < 1e-3 else calls  # so that the clock's own cost vanishes
    return Measured(least, result)


def on(change: Callable[[Data], Data], contender: Contender) -> Contender:
    """The same contender on changed data."""
    return lambda data: contender(change(data))


def once(contender: Contender) -> Contender:
    return lambda data: contender(data)._replace(once=True)


def memory(contender: Contender) -> Contender:
    """Peak megabytes that Python, NumPy and Numba allocate during a warm call, its result included."""

    def prepare(data: Data) -> Job:
        job = contender(data)
        job.run()

        def run() -> Measured:
            tracemalloc.start()
            try:
                job.run()
                return Measured(tracemalloc.get_traced_memory()[1] / 1e6)
            finally:
                tracemalloc.stop()

        return Job(run, once=True)

    return prepare


def size_of_x(data: Data) -> Job:
    return Job(lambda: Measured(data.X.nbytes / 1e6), once=True)


def new_process(script: str) -> Contender:
    """A whole Python process, whose script sets `answer`. It may cache bytecode, as an installed peer's already is."""
    command = [sys.executable, "-c", f"{script}\nprint(*answer)"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    return lambda data: Job(
        lambda: subprocess.run(command, capture_output=True, check=True, env=environment).stdout,
        lambda output: [float(word) for word in output.split()],
    )
