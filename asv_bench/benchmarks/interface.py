"""One call of every public function and method, on a table of 200 groups. A test fails if one is missing."""

import functools
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import fastreg as fr

FORMULA = "~ x + z + kind"


class Inputs:
    """Data, and results that are made when a call first needs them."""

    def __init__(self) -> None:
        rng, n = np.random.default_rng(0), 20_000
        self.X = rng.standard_normal((n, 2))
        self.y = self.X @ [1.0, -0.5] + rng.logistic(size=n)
        self.hit, self.folder = 1.0 * (self.y > 0), TemporaryDirectory()
        self.file = Path(self.folder.name, "fits.npz")
        columns = {
            "x": self.X[:, 0],
            "z": self.X[:, 1],
            "kind": rng.choice(list("abc"), n),
            "group": np.arange(n) // 100,
        }
        responses = {"y": self.y, "hit": self.hit, "grade": np.digitize(self.y, [-1, 1])}
        self.table = import_module("pandas").DataFrame(columns | responses)
        self.rows = self.table[:1000]

    def grouped(self, function: Any, response: str, **options: Any) -> Any:
        return function(f"{response} {FORMULA}", data=self.table, by="group", **options)

    @functools.cached_property
    def fits(self) -> Any:
        fits = self.grouped(fr.logit, "hit")
        fits.save(self.file)
        return fits

    @functools.cached_property
    def smaller(self) -> Any:
        return fr.logit("hit ~ x", data=self.table, by="group")

    @functools.cached_property
    def single(self) -> Any:
        return fr.logit("hit ~ x", data=self.rows, solver="gd")

    @functools.cached_property
    def scan(self) -> Any:
        return fr.scan(self.X.reshape(200, -1), self.y[:200])

    @functools.cached_property
    def bootstrap(self) -> Any:
        return fr.bootstrap(self.X[:500], self.y[:500], seed=0)

    @functools.cached_property
    def path(self) -> Any:
        return fr.path(self.X, self.y)


def _plot(name: str, *arguments: Any) -> Any:
    figure = import_module("matplotlib.figure").Figure()
    return getattr(fr.plot, name)(*arguments, ax=figure.subplots())


def _of_fits(name: str, *arguments: Any) -> Callable[[Inputs], Any]:
    return lambda i: getattr(i.fits, name)(*arguments)


def _on_rows(name: str) -> Callable[[Inputs], Any]:
    return lambda i: getattr(i.fits, name)(i.table)


def _of_arrays(module: str, name: str, *more: Any) -> Callable[[Inputs], Any]:
    def call(i: Inputs) -> Any:
        function = getattr(getattr(fr, module), name)
        return (function().fit if module == "sklearn" else function)(i.X, i.hit, *more)

    return call


CALLS: dict[str, Callable[[Inputs], Any]] = {
    "ols": lambda i: i.grouped(fr.ols, "y"),
    "logit": lambda i: i.grouped(fr.logit, "hit"),
    "poisson": lambda i: i.grouped(fr.poisson, "grade"),
    "glm": lambda i: i.grouped(fr.glm, "hit", family="probit"),
    "multinomial": lambda i: i.grouped(fr.multinomial, "grade"),
    "ordinal": lambda i: i.grouped(fr.ordinal, "grade"),
    "rolling": lambda i: i.grouped(fr.rolling, "y", window=50),
    "scan": lambda i: fr.scan(i.X.reshape(200, -1), i.y[:200]),
    "bootstrap": lambda i: fr.bootstrap(i.X[:500], i.y[:500], seed=0),
    "path": lambda i: fr.path(i.X, i.y),
    "compare": lambda i: fr.compare(i.smaller, i.fits),
    "load": lambda i: i.fits and fr.load(i.file),
    "warmup": lambda i: fr.warmup("ols"),
    **{f"Fit.{name}": _of_fits(name) for name in ("summary", "tidy", "glance", "term_tests", "conf_int")},
    **{f"Fit.{name}": _of_fits(name, "x") for name in ("term", "shrink")},
    **{f"Fit.{name}": _on_rows(name) for name in ("predict", "classify", "predict_interval", "residuals")},
    **{f"Fit.{name}": _on_rows(name) for name in ("evaluate", "diagnose", "margins", "profile")},
    "Fit.odds_ratio_int": _of_fits("odds_ratio_int"),
    "Fit.contrast": _of_fits("contrast", "x + z"),
    "Fit.get": _of_fits("get", 7),
    "Fit.save": lambda i: i.fits.save(i.file),
    "Scan.conf_int": lambda i: i.scan.conf_int(),
    "Scan.tidy": lambda i: i.scan.tidy(adjust="BH"),
    "Scan.save": lambda i: i.scan.save(i.file.with_name("scan.npz")),
    "Bootstrap.conf_int": lambda i: i.bootstrap.conf_int(),
    **{
        f"plot.{name}": lambda i, name=name: _plot(name, i.single, i.rows)
        for name in ("calibration", "fit", "influence", "qq", "residuals", "roc")
    },
    "plot.coef": lambda i: _plot("coef", i.fits),
    "plot.loss": lambda i: _plot("loss", i.single),
    "plot.path": lambda i: _plot("path", i.path),
    "kernels.sigmoid": lambda i: fr.kernels.sigmoid(i.y),
    **{f"kernels.{name}": _of_arrays("kernels", name) for name in ("cholesky_ols", "irls")},
    **{
        f"kernels.{name}": _of_arrays("kernels", name, np.ones(2))
        for name in ("log_loss", "log_loss_gradient", "log_loss_hessian")
    },
    **{
        f"sklearn.{name}": _of_arrays("sklearn", name)
        for name in ("ElasticNet", "Lasso", "LinearRegression", "LogisticRegression", "Ridge")
    },
}
