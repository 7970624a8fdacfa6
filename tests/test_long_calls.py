"""Ctrl-C and the progress bar, on calls that would run for a long time."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import fastreg as fr

termios = pytest.importorskip("termios", reason="needs POSIX signals and terminals")

# Each job is run with size 2, which compiles it, and then with a size that is never waited for.
SCRIPT = """
import signal
import numpy as np
import fastreg as fr

signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
G = np.frombuffer(rng.bytes(60_000_000), dtype=np.int8).reshape(60_000, 1000)
X, y = rng.normal(size=(60_000, 12)), rng.integers(0, 2, 60_000)

def job(size):
    {call}

job(2)
try:
    print("started", flush=True)
    job(1000)
    print("finished", flush=True)
except KeyboardInterrupt:
    print("stopped", flush=True)
print(np.allclose(fr.ols(X, 1 + X.sum(axis=1), threads=2).coef, 1))
"""

JOBS = {
    "bootstrap": "fr.bootstrap(X, y, family='logit', draws=20 * size, seed=0, threads=2)",
    "rolling": "fr.rolling(X[: 60 * size, :2], y[: 60 * size], window=40 * size, family='logit', threads=2)",
    "scan": "fr.scan(G[:, :size], y, covariates=X, family='logit', firth=True, threads=2)",
    "likelihood ratios with an aliased column": (
        "size == 2 and fr.logit(G[:, np.r_[:16, 0]], y, test='lr'); "  # The kernels of a tall model.
        "Z = G[: 50 * size, np.r_[:48, 0]]; fr.logit(np.stack([Z, Z]), y[: 50 * size], test='lr', threads=2)"
    ),
    "one wide model": "fr.logit(G[:, : 40 + size], y, threads=2)",
}


def interrupt(call, after, stderr):
    """Press Ctrl-C `after` seconds into a call. Return the seconds it took to stop, and piped `stderr`."""
    command = [sys.executable, "-c", SCRIPT.format(call=call)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(after)
            child.send_signal(signal.SIGINT)
            pressed = time.monotonic()
            assert child.stdout.readline() == "stopped\n"
            delay = time.monotonic() - pressed
            assert child.stdout.read() == "True\n"
            return delay, child.stderr and child.stderr.read()
        finally:
            child.kill()


@pytest.mark.parametrize("job", JOBS)
def test_ctrl_c_stops_a_call_within_a_second_and_the_package_still_works(job):
    assert interrupt(JOBS[job], 0.4, None)[0] < 1


def test_a_long_call_shows_a_bar_on_a_terminal():
    screen, terminal = os.openpty()
    try:
        termios.tcsetwinsize(terminal, (24, 80))
        interrupt(JOBS["bootstrap"], 3, terminal)
        os.write(terminal, b"\n")
        assert b"%|" in os.read(screen, 65536)
    finally:
        os.close(screen)
        os.close(terminal)


def test_a_long_call_writes_nothing_to_a_log():
    assert interrupt(JOBS["bootstrap"], 3, subprocess.PIPE)[1] == ""


def test_a_short_call_shows_no_bar_even_on_a_terminal(capsys, monkeypatch, rng):
    X = rng.normal(size=(2000, 50, 2))
    fr.ols(X, np.arange(50))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fr.ols(X, np.arange(50))
    assert capsys.readouterr() == ("", "")


WAITING = """
import os, signal, threading, time
from fastreg.core.threads import run_chunks

signal.signal(signal.SIGINT, signal.default_int_handler)
begun, ended = threading.Event(), threading.Event()

def task(start, stop):
    if threading.current_thread() is threading.main_thread():
        return begun.wait()
    begun.set()
    for _ in range({presses}):
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(0.3)
    ended.set()

try:
    run_chunks(task, [0, 1, 2], 2)
except KeyboardInterrupt:
    print(ended.is_set(), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("presses", [1, 3])
def test_ctrl_c_never_frees_the_data_that_another_thread_still_reads(presses):
    command = [sys.executable, "-c", WAITING.format(presses=presses)]
    assert subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120).stdout == "True\n"
