"""The asv suite. asv takes any rise for a regression, so every figure here is better when lower."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

import fastreg as fr

from . import data, interface, ours, startup
from .cases import CASES, TABLE
from .jobs import best, memory

LARGE = [
    "ols 1Mx20",
    "ols 100kx200",
    "logit 1Mx20",
    "logit 100kx200",
    "ols stack 50kx100x5",
    "logit stack 10kx200x8",
    "ols by shuffled 50kx100x5",
    "ols 1000x10, 20k responses",
    "rolling 1Mx5, window 250",
    "scan ols 5000x20k",
    "scan logit 5000x6000",
    "bootstrap logit 2000x8",
    "poisson 200000x7",
    "multinomial 100kx20",
    "ordinal 100kx10",
    "path ols 20kx200",
    "path logit 500x5000",
    "sparse ridge logit 100kx50k",
    "HC3 1Mx20",
    "predict 1Mx20",
    "evaluate logit 1Mx20",
    "diagnose 1Mx20",
    "formula 10000x7, pandas",
    "sklearn Ridge 1Mx20",
    "gamma 1Mx20",
    "negative binomial 1Mx20",
    "probit 1Mx20",
    "poisson 500k, six categoricals",
    "poisson path 50k, six categoricals",
    "ols 1Mx5, absorbing worker + year + firm, local",
    "poisson 1Mx5, absorbing worker + year",
    "HAC 1Mx20",
    "rolling ridge 1Mx5, window 250",
    "predict one record, 20k groups",
]
SMALL = [case.name for case in TABLE["reference"]]
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]


class _Cases:
    param_names = ("case",)

    def setup(self, name: str) -> None:
        self.case = CASES[name]
        self.job = self.case.fastreg(self.case.data())
        self.job.run()  # compiles exactly the signatures that are timed


class Time(_Cases):
    params = (SMALL + LARGE,)

    def time_call(self, name: str) -> None:
        self.job.run()


class Interface:
    params = (list(interface.CALLS),)
    param_names = ("call",)
    timeout = 600

    def setup(self, name: str) -> None:
        self.inputs = interface.Inputs()
        interface.CALLS[name](self.inputs)

    def time_call(self, name: str) -> None:
        interface.CALLS[name](self.inputs)


class Passes(_Cases):
    """Passes over the rows of a large model, which no noise moves."""

    params = (["ols 1Mx20", "HC3 1Mx20", "logit 1Mx20", "gamma 1Mx20", "poisson 500k, six categoricals"],)
    unit = "passes"

    def track_passes(self, name: str) -> int:
        from fastreg.solvers.tall import ChunkedRows

        with mock.patch.object(ChunkedRows, "run", autospec=True, side_effect=ChunkedRows.run) as run:
            self.job.run()
        return run.call_count


class Compiled:
    """The kernels that a first call needs, and the size of their code, which no noise moves."""

    params = (["ols(X, y)", "logit(X, y > 0)", "ols(X, y, cov='HC1')", "ols(X, y, alpha=0.1)"],)
    param_names = ("call",)

    def setup_cache(self) -> dict[str, list[int]]:
        sizes = {}
        for call in self.params[0]:
            script = (
                f"import numpy as np, fastreg as fr; X, y = np.cos(np.arange(99.0)), np.sin(np.arange(99.0)); fr.{call}"
            )
            with TemporaryDirectory() as folder:
                subprocess.run([sys.executable, "-c", script], env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True)
                sizes[call] = [file.stat().st_size for file in Path(folder).rglob("*.nbc")]
        return sizes

    setup_cache.timeout = 600

    def track_kernels(self, sizes: dict[str, list[int]], call: str) -> int:
        return len(sizes[call])

    def track_kilobytes(self, sizes: dict[str, list[int]], call: str) -> int:
        return sum(sizes[call]) // 1000

    track_kernels.unit, track_kilobytes.unit = "kernels", "kB"


class Reference(_Cases):
    params = ([name for name in SMALL if not name.endswith("100x5")],)
    unit = "1 / speed-up"

    def track_share_of_reference_time(self, name: str) -> float:
        return best(self.job).amount / best(self.case.peers[ours.REFERENCE](self.case.data())).amount


class Memory(_Cases):
    params = (["ols 1Mx20", "logit by sorted 10kx200x8", "scan ols 5000x20k"],)

    def peakmem_process(self, name: str) -> None:
        """Includes the data and LLVM."""
        self.job.run()

    def track_allocated(self, name: str) -> float:
        return best(memory(self.case.fastreg)(self.case.data())).amount

    track_allocated.unit = "MB"


class Iterations:
    params = (["logit", "poisson", "multinomial", "ordinal"],)
    param_names = ("model",)
    unit = "iterations"

    def track_iterations(self, model: str) -> int:
        X, y, _ = data.dense(model, 5000, 10)
        return int(getattr(fr, model)(X, y).n_iter)


def _digits_lost(coef: np.ndarray, exact: np.ndarray) -> float:
    """Of 16, in the worst coefficient. Certified values have 15, so the least is 1."""
    error = np.nan_to_num(np.abs(coef / exact - 1), nan=1).max()
    return float(16 + np.log10(np.clip(error, 1e-15, 1)))


class Accuracy:
    params = (["quintic", "timestamps", *NIST],)
    param_names = ("problem",)
    unit = "digits lost"

    def setup(self, problem: str) -> None:
        self.intercept = True
        if problem in NIST:
            self._read_nist(problem)
            return
        x = np.arange(21.0)[:, None]
        self.X = x ** np.arange(1, 6) if problem == "quintic" else x + 1.7e9
        self.exact = np.ones(6) if problem == "quintic" else np.array([1e9, 1.0])
        # Sixth differences are orthogonal to every quintic, so these residuals leave the answer exact.
        self.y = self.exact[0] + self.X.sum(axis=1) + 1e5 * np.tile([1, -6, 15, -20, 15, -6, 1], 3)

    def _read_nist(self, problem: str) -> None:
        if "FASTREG_TEST_DATA" not in os.environ:
            raise NotImplementedError("FASTREG_TEST_DATA is unset")  # how asv is told to skip
        folder = Path(os.environ["FASTREG_TEST_DATA"], "nist")
        certified = json.loads((folder / "certified.json").read_text())[problem]
        rows = np.loadtxt(folder / f"{problem}.csv", delimiter=",", skiprows=1)
        self.y, self.X = rows[:, 0], rows[:, 1:]
        if certified["degree"]:
            self.X = self.X ** np.arange(1, certified["degree"] + 1)
        self.intercept, self.exact = certified["intercept"], np.array(certified["coef"], float)

    def track_digits_lost(self, problem: str) -> float:
        return _digits_lost(fr.ols(self.X, self.y, intercept=self.intercept).coef, self.exact)


class Startup:
    repeat = 3

    def setup(self) -> None:
        """Fills the disk cache."""
        fr.logit(*data.dense("logit", 100, 5)[:2])

    def timeraw_import(self) -> str:
        return "import fastreg"

    def timeraw_first_logit(self) -> str:
        return startup.FIRST_LOGIT

    def timeraw_cold_compile(self) -> str:
        return startup.COLD_COMPILE

    timeraw_cold_compile.repeat = 1
