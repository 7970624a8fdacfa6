"""fastreg as a contender: warm, through the public functions, with default options.

Names are looked up late, so that one which a commit lacks fails only its own cases, and peers run without fastreg.
"""

from collections.abc import Callable
from importlib import import_module
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from .checks import path_objective
from .data import Data, columns, table
from .jobs import Contender, Job

REFERENCE = "fastreg.reference"
# Fields are read on the clock, in case they are computed on demand.
ESTIMATES = attrgetter("coef", "stderr", "status")
DIAGNOSTICS = attrgetter(
    "cooks_distance", "vif", "leverage", "resid_studentized", "breusch_pagan", "durbin_watson", "jarque_bera", "reset"
)
METRICS = {
    "ols": attrgetter("mse", "mae", "r2"),
    "logit": attrgetter("log_loss", "brier", "accuracy", "auc", "roc", "confusion"),
}


def public(name: str) -> Any:
    return getattr(import_module("fastreg"), name)


def _estimates(call: Callable[[], Any]) -> Job:
    return Job(lambda: ESTIMATES(call()), itemgetter(0))


def fit(model: str, /, **options: Any) -> Contender:
    def prepare(data: Data) -> Job:
        function, arguments = public(model), data.options | options
        return _estimates(lambda: function(data.X, data.y, **arguments))

    return prepare


def errors(**options: Any) -> Contender:
    return lambda data: fit("ols", **options)(data)._replace(answer=itemgetter(1))


def fit_frame(model: str, library: str) -> Contender:
    def prepare(data: Data) -> Job:
        function, names = public(model), columns(data)
        frame = import_module(library).DataFrame(table(data))
        by = {"by": "key"} if "by" in data.options else {}
        return _estimates(lambda: function(names, "y", data=frame, **by))

    return prepare


def _formula_and_frame(data: Data, library: str) -> tuple[str, Any]:
    frame = import_module(library).DataFrame(table(data) | {"level": np.arange(len(data.y)) % 5})
    return f"y ~ {' + '.join(columns(data))} + C(level) + x0:x1", frame


def fit_formula(library: str) -> Contender:
    def prepare(data: Data) -> Job:
        formula, frame = _formula_and_frame(data, library)
        return _estimates(lambda: public("ols")(formula, data=frame))

    return prepare


def formulaic_then_fit(data: Data) -> Job:
    from formulaic import model_matrix

    formula, frame = _formula_and_frame(data, "pandas")

    def run() -> Any:
        y, X = model_matrix(formula, frame, output="numpy")
        return public("ols")(np.asarray(X)[:, 1:], np.asarray(y)[:, 0])

    return _estimates(run)


def path_coef(family: str) -> Contender:
    return lambda data: Job(lambda: public("path")(data.X, data.y, family=family, **data.options).coef)


def path(family: str) -> Contender:
    return lambda data: Job(path_coef(family)(data).run, lambda coef: path_objective(data, family, coef, 1e-6))


def bootstrap(family: str) -> Contender:
    return lambda data: Job(lambda: public("bootstrap")(data.X, data.y, family=family, seed=0).draws.coef)


def with_fit(model: str, use: Callable[[Any, Data], Any], answer: Callable = lambda result: result) -> Contender:
    """Times `use(fit, data)` on a fit made beforehand."""

    def prepare(data: Data) -> Job:
        fitted = public(model)(data.X, data.y, **data.options)
        return Job(lambda: use(fitted, data), answer)

    return prepare


def evaluate(model: str) -> Contender:
    return with_fit(
        model, lambda fit, data: METRICS[model](fit.evaluate(data.X, data.y, **data.options)), itemgetter(slice(4))
    )


predict = with_fit("ols", lambda fit, data: fit.predict(data.X, **data.options))
diagnose = with_fit("ols", lambda fit, data: DIAGNOSTICS(fit.diagnose(data.X, data.y)), itemgetter(0))


margins = with_fit("logit", lambda fit, data: fit.margins(data.X), itemgetter("stderr"))


def response_by_response(data: Data) -> Job:
    each = np.ascontiguousarray(data.y.T)
    return Job(
        lambda: [public("ols")(data.X, y, **data.options).coef for y in each], lambda fits: np.stack(fits, axis=1)
    )


def serve(data: Data) -> Job:
    """One record through a batch of formula fits."""
    frame = import_module("pandas").DataFrame(table(data))
    fits = public("ols")(f"y ~ {' + '.join(columns(data))}", data=frame, by="key")
    record = dict.fromkeys(columns(data), 0.5) | {"key": 12_345}
    return Job(lambda: fits.predict(record))


def kernel(name: str, module: str = "fastreg.kernels") -> Contender:
    def prepare(data: Data) -> Job:
        function = getattr(import_module(module), name)
        if name == "sigmoid":
            return Job(lambda: function(data.y))
        A = np.insert(data.X, 0, 1.0, axis=1)
        if name.startswith("log_loss"):
            beta = np.full(A.shape[1], 0.01)
            return Job(lambda: function(A, data.y, beta))
        return Job(lambda: function(A, data.y), itemgetter(0))

    return prepare


def irls_in_njit(stack: Data) -> Job:
    """A user's own compiled loop over models."""
    from numba import njit

    irls = import_module("fastreg.kernels").irls

    @njit
    def loop(A: np.ndarray, y: np.ndarray) -> np.ndarray:
        coef = np.empty((A.shape[0], A.shape[2]))
        for b in range(len(A)):
            coef[b] = irls(A[b], y[b]).coef
        return coef

    A = np.insert(stack.X, 0, 1.0, axis=2)
    return Job(lambda: loop(A, stack.y))


def reference(model: str, /, **options: Any) -> Contender:
    def prepare(data: Data) -> Job:
        function = getattr(import_module(REFERENCE), model)
        return Job(lambda: function(data.X, data.y, **data.options, **options), attrgetter("coef"))

    return prepare
