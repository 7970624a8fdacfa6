"""Compiling kernels ahead of their first use, by making the calls that need them."""

import functools
import itertools
import subprocess
import sys
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numba
import numpy as np
lazy from scipy.sparse import csr_array, eye_array, hstack

from . import kernels
from .api.bootstrap import bootstrap
from .api.models import glm, multinomial, ordinal
from .api.path import path
from .api.rolling import rolling
from .api.scan import scan
from .core.families import FAMILIES, Family
from .core.options import check_choice
from .core.status import FitWarning
from .core.threads import run_chunks, usable_threads
from .engine.runtime.views import Floats

# A model of the first shape is fitted in one kernel. One of the second has a kernel for each step and pass.
_SMALL, _TALL, _WIDE = (200, 3), (40_000, 20), (30, 300)


class _Sample:
    """A family's calls on one shape. `awkward` is `X` with a separating and an aliased column."""

    def __init__(self, family: Family, shape: tuple[int, int]) -> None:
        rng = np.random.default_rng(0)
        self.family, self.X, self.keys = family, rng.normal(size=shape), np.arange(shape[0]) % 7
        counts = np.digitize(self.X[:, 0] + rng.logistic(size=shape[0]), [0, 1]).astype(float)
        self.awkward = np.column_stack([self.X, (counts == 0) & (self.X[:, 1] > 1), self.X[:, 0]])
        self.y = 1.0 * (counts > 0) if family.binary else np.maximum(counts, 0.1 * (family.range[0] > 0))
        # A parameter that need not be estimated is given.
        self.named: dict[str, Any] = {"family": family.name} | ({family.shape.name: 1.5} if family.shape else {})

    def fit(self, X: Any, **options: Any) -> Any:
        if self.family.several:
            return (multinomial if self.family.nominal else ordinal)(X, self.y, **options)
        return glm(X, self.y, **self.named | options)

    def takes(self, option: str) -> bool:
        return option in self.family.options


def _fit_plainly(s: _Sample) -> None:
    fit = s.fit(s.X)
    fit.predict_interval(s.X), fit.evaluate(s.X, s.y), fit.diagnose(s.X, s.y), fit.margins(s.X)
    if not s.family.nominal:
        fit.profile(s.X, s.y)
    for X in (s.X, s.awkward):
        s.fit(X, cov="HC1"), s.fit(X, cluster=[s.keys, s.keys[::-1]]), s.fit(X, cov="HAC")
    s.fit(s.awkward, missing="mean", test="lr", frequencies=1 + s.keys)
    for keys in (s.keys, s.keys / 2):
        s.fit(s.X, by=keys).evaluate(s.X, s.y, by=keys)
    if s.takes("class_weight"):
        s.fit(s.X, class_weight="balanced")
    if s.takes("solver"):
        s.fit(s.X, solver="gd")
    if s.takes("firth"):
        s.fit(s.awkward, firth=True)
    if s.family.shape and s.family.shape.estimable:
        s.fit(s.X, **{s.family.shape.name: None})
    if not s.family.several:
        s.fit(s.X, cov="HC3")
        for absorb in ([s.keys], [s.keys, np.arange(len(s.y)) // 9]):
            s.fit(s.X, absorb=absorb, cluster=s.keys).predict(s.X, absorb=absorb)


def _fit_with_penalties(s: _Sample) -> None:
    if s.takes("alpha"):
        s.fit(s.X, alpha=0.01, l1_ratio=0.5), s.fit(s.X, alpha=0.01)
        path(s.X, s.y, **s.named, alphas=2, cv=2, standardize=True, missing="mean")


def _fit_categoricals(s: _Sample) -> None:
    rows = np.arange(len(s.y))
    indicators = csr_array((np.ones(len(rows)), (rows, rows % 70)))[:, 1:]
    s.fit(indicators, cov="HC1").predict_interval(indicators)
    s.fit(hstack([indicators, indicators[:, :1], s.awkward[:, -2:]]), cluster=s.keys)
    if s.takes("firth"):
        s.fit(indicators, firth=True)
    if s.takes("alpha"):
        s.fit(indicators, alpha=0.01), s.fit(eye_array(len(rows), format="csr"), alpha=0.01)


def _fit_related_models(s: _Sample) -> None:
    if s.family.several:
        return
    days = np.arange(len(s.y)).astype("M8[D]")
    rolling(s.awkward, s.y, window=timedelta(days=40), on=days, **s.named)
    bootstrap(s.X, s.y, draws=2, seed=0, **s.named)
    scan(np.tile(s.X > 0, 9), s.y, covariates=s.X[:, :2], **s.named)
    if s.family.linear:
        chain = np.arange(6000)  # Poorly connected levels, in more rows than are numbered by sorting.
        glm(np.sin(chain), np.cos(chain), absorb=[chain // 4, (chain + 2) // 4], **s.named)
        rolling(s.X, s.y, window=40, alpha=0.1, l1_ratio=0.5), rolling(s.X, s.y, halflife=20, on=days, lag=1)
        glm(s.X, np.tile(s.y[:, None], 8), alpha=1.0, **s.named)
        glm(s.X, np.tile(s.y[:, None], 8), **s.named), glm(s.X, np.tile(s.y[:, None], 8), by=s.keys, **s.named)


def _call_kernels(s: _Sample) -> None:
    if s.takes("firth"):  # The public kernels are those of the logistic model.
        kernels.log_loss(s.X, s.y, s.X[0])
        numba.njit(_call_from_compiled_code)(s.X, s.y)


def _call_from_compiled_code(X: Floats, y: Floats) -> None:
    kernels.log_loss(X, y, kernels.irls(X, kernels.sigmoid(y)).coef + kernels.cholesky_ols(X, y).coef)


_STEPS: list[tuple[Callable[[_Sample], None], tuple[int, int]]] = [
    *itertools.product([_fit_plainly, _fit_with_penalties], [_SMALL, _TALL]),
    (_fit_with_penalties, _WIDE),
    (_fit_categoricals, (6000, 3)),
    (_fit_related_models, _SMALL),
    (_call_kernels, _SMALL),
]


def _take_steps(names: list[str], first: int = 0, last: int | None = None) -> None:
    """Take some of the steps of some families, which are numbered family by family."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        for name, (step, shape) in itertools.islice(itertools.product(names, _STEPS), first, last):
            step(_Sample(FAMILIES[name], shape))


def _compile_apart(names: list[str], first: int, last: int) -> None:
    """Fill the cache from another process, as compiling holds the GIL. What it fails at is left to this one."""
    script = f"import sys; sys.path[:] = {list(map(str, sys.path))}; from {__name__} import _take_steps"
    subprocess.run([sys.executable, "-c", f"{script}; _take_steps({names}, {first}, {last})"], capture_output=True)


def warmup(*families: str) -> None:
    """Compile kernels and store them in the cache, so that no later call or process waits.

    Without this, each kernel is compiled when a call first needs it. It uses every core, and is meant for
    building an image.

    Parameters
    ----------
    *families : str
        Such as "ols" and "logit". The default is every family.
    """
    for name in families:
        check_choice("family", name, tuple(FAMILIES))
    names = list(dict.fromkeys(map(str, families or FAMILIES)))
    steps = len(names) * len(_STEPS)
    if (processes := min(usable_threads(), steps // 4)) > 1:
        # Families differ in cost, so the last third of them go singly to whichever core is free.
        shared = steps - len(names) // 3 * len(_STEPS)
        borders = [
            *(shared * number // processes for number in range(processes)),
            *range(shared, steps + 1, len(_STEPS)),
        ]
        run_chunks(functools.partial(_compile_apart, names), borders, processes)
    _take_steps(names)
