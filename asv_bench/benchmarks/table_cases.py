"""The cases of tables with categoricals and fixed effects, and their contenders. Answers are the numbers' slopes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from . import data as make
from .case import Case
from .data import Data
from .jobs import Contender, Job, on
from .ours import public
from .program_peers import run_r

GLUM_FAMILIES = {"ols": "normal", "logit": "binomial", "poisson": "poisson"}
FOLDS = 5


def _slopes(fit: Any) -> np.ndarray:
    return fit.coef[..., -4:]


def categorical(family: str, **options: Any) -> Contender:
    return lambda data: Job(lambda: public(family)(data.X, data.y, **options), _slopes)


def glum(family: str, alpha: float = 0.0) -> Contender:
    def prepare(data: Data) -> Job:
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family=GLUM_FAMILIES[family], alpha=alpha, l1_ratio=0, drop_first=True)
        return Job(lambda: model.fit(data.X, data.y), lambda fit: fit.coef_[-4:])

    return prepare


def _alphas(data: Data) -> np.ndarray:
    largest = np.abs((data.y - data.y.mean()) @ data.X[["x0", "x1", "x2", "x3"]].to_numpy()).max() / len(data.y)
    return largest * np.geomspace(1, 1e-3, 100)


def path(family: str, cv: bool) -> Contender:
    def prepare(data: Data) -> Job:
        alphas, fold = _alphas(data), np.arange(len(data.y)) % FOLDS
        splits = [(fold != k, fold == k) for k in range(FOLDS)] if cv else None
        return Job(lambda: public("path")(data.X, data.y, family=family, alphas=alphas, cv=splits), _slopes)

    return prepare


def glmnet(family: str, cv: bool) -> Contender:
    def prepare(data: Data) -> Job:
        vectors = {name: data.X[name] for name in data.X} | {"y": data.y, "alphas": _alphas(data)}
        terms = " + ".join(f"factor({name})" if name[0] == "c" else name for name in data.X)
        setup = f"X <- sparse.model.matrix(~ {terms})[, -1]; fold <- (seq_along(y) - 1) %% {FOLDS} + 1"
        settings = f"family = '{GLUM_FAMILIES[family]}', lambda = alphas, standardize = FALSE, thresh = 1e-11"
        call = f"cv.glmnet(X, y, foldid = fold, {settings})$glmnet.fit" if cv else f"glmnet(X, y, {settings})"
        return Job(lambda: run_r(vectors, "glmnet", setup, call, "tail(as.matrix(coef(fit)), 4)"), once=True)

    return prepare


def absorbed(family: str, cluster: str | None) -> Contender:
    def prepare(data: Data) -> Job:
        function, formula = public(family), data.options["formula"]
        return Job(lambda: function(formula, data=data.X, cluster=cluster), lambda fit: [fit.coef, fit.stderr])

    return prepare


def fixest(family: str, cluster: str | None) -> Contender:
    def prepare(data: Data) -> Job:
        keys = "worker = as.integer(worker), year = as.integer(year), firm = as.integer(firm)"
        setup = f"setFixest_nthreads(0); setFixest_notes(FALSE); d <- data.frame(y, x0, x1, x2, x3, x4, {keys})"
        function = "feols(" if family == "ols" else f"feglm(family = '{GLUM_FAMILIES[family]}', fml = "
        call = f"{function}{data.options['formula']}, data = d, vcov = {f'~{cluster}' if cluster else repr('iid')})"
        vectors = {name: data.X[name] for name in data.X}
        return Job(lambda: run_r(vectors, "fixest", setup, call, "c(coef(fit), se(fit))", 2), once=True)

    return prepare


def pyfixest(data: Data) -> Job:
    """With the demeaner that suits poorly connected data."""
    import pyfixest as pf

    def run() -> Any:
        return pf.feols(data.options["formula"], data.X, vcov="iid", demeaner=pf.LsmrDemeaner(), copy_data=False)

    return Job(run, lambda fit: [fit.coef(), fit.se()])


def _absorbed_cases() -> Iterator[Case]:
    three = ("worker", "year", "firm")
    for family, factors, local, cluster, must, aim in [
        ("ols", ("worker",), False, None, 10, 25),
        ("ols", ("worker", "year"), False, "worker", 6, 15),
        ("ols", three, False, None, 3, 6),
        ("ols", three, True, None, 8, 20),
        ("poisson", ("worker", "year"), False, None, 6, 15),
        ("poisson", three, False, None, 3, 8),
        ("logit", ("firm", "year"), False, None, 6, 15),
    ]:
        name = f"{family} 1Mx5, absorbing {' + '.join(factors)}" + ", clustered" * bool(cluster) + ", local" * local
        ours, peers = (
            absorbed(family, cluster),
            {"pyfixest": pyfixest} if local else {"fixest": fixest(family, cluster)},
        )
        recipe = (make.panel, 10**6, family, factors, local)
        yield Case(name, recipe, ours, peers, must, aim, tol=1e-3)
        peers = {peer: on(make.shuffled_table, contender) for peer, contender in peers.items()}
        yield Case(f"{name}, shuffled", recipe, on(make.shuffled_table, ours), peers, must, aim, tol=1e-3)


# fmt: off
TABLES = [
    *(Case(f"{family} 500k, six categoricals", (make.tariff, 500_000, family), categorical(family),
           {"glum": glum(family)}, 4, 10, tol=1e-3) for family in GLUM_FAMILIES),
    Case("poisson ridge 500k, six categoricals", (make.tariff, 500_000, "poisson"), categorical("poisson", alpha=1e-4),
         {"glum": glum("poisson", 1e-4)}, 4, 10, tol=1e-3),
    Case("poisson path 50k, six categoricals", (make.tariff, 50_000, "poisson"), path("poisson", False),
         {"glmnet": glmnet("poisson", False)}, 3, 8, tol=1e-3),
    Case("logit path 50k, six categoricals, 5 folds", (make.tariff, 50_000, "logit"), path("logit", True),
         {"cv.glmnet": glmnet("logit", True)}, 4, 10, tol=1e-3),
    *_absorbed_cases(),
]
# fmt: on
