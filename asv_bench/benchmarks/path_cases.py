"""What each of fastreg's special paths wins: a case against itself with that path switched off."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

from .case import Case
from .data import Data
from .jobs import Contender, Job

Switches = dict[str, Callable[[Any], Any]]
"""For some names in fastreg's modules, what makes a new value of the old. asv imports this under any commit."""


def _without_route(*names: str) -> Switches:
    return {"solvers.planner.ROUTES": lambda routes: tuple(route for route in routes if route.name not in names)}


def _nothing(function: Any) -> Any:
    return lambda *arguments: None


_PATHS: list[tuple[str, str, Switches]] = [
    *(
        (route, case, _without_route(route))
        for route, case in [
            ("shared design", "ols 2000x33, 5000 responses"),
            ("shared design by group", "ols by 500x4000x3, 100 responses"),
            ("candidates", "scan logit 5000x6000"),
            ("rotated ridge", "sklearn LogisticRegression 100x1000"),
            ("shared ridge", "sklearn Ridge 1000x500, 200 targets"),
            ("shared lasso", "sklearn Lasso 2000x300, 200 targets"),
            ("wide ridge", "ridge logit 20kx1000"),
            ("wide lasso", "path logit 500x5000"),
        ]
    ),
    ("windows", "rolling 50000x33, window 500", _without_route("windows", "penalised windows")),
    ("small calls", "ols 100x5", {"api.models.fit_small": _nothing}),
    (
        "models in lanes",
        "ols by, 10-row groups",
        {"solvers.batch._MOST_IN_LANES": lambda _: 0, "solvers.batch.plan_for": lambda plans: cache(plans.__wrapped__)},
    ),
    ("windows in lanes", "rolling 50000x2, window 10000", {"solvers.windows._fits_in_lanes": _nothing}),
    ("genotype tables", "scan ols 4000x25k", {"solvers.shared_design._has_genotypes": _nothing}),
    ("coded columns", "ols 500k, six categoricals", {"solvers.batch.coding_of": _nothing}),
    ("keys in a narrow range", "ols 1Mx5, absorbing worker, shuffled", {"inputs.levels._code_narrow_range": _nothing}),
    ("rows that stay packed", "path logit 20kx200", {"solvers.penalised.narrow._CACHED_WORDS": lambda _: 0}),
    ("alphas fitted ahead", "path ols 500x5000", {"solvers.penalised.wide.working_set._ALPHAS_AT_ONCE": lambda _: 1}),
    ("factoring on threads", "ols 10000x2000", {"solvers.factor._LEAST_SHARE": lambda _: 10**12}),
]


def _switched(contender: Contender, switches: Switches) -> Contender:
    def prepare(data: Data) -> Job:
        job, changes = contender(data), []
        for path, change in switches.items():
            module, _, name = path.rpartition(".")
            names = vars(import_module(f"fastreg.{module}"))
            changes.append((names, name, names[name], change(names[name])))

        def run() -> Any:
            for names, name, _, new in changes:
                names[name] = new
            try:
                return job.run()
            finally:
                for names, name, old, _ in changes:
                    names[name] = old

        return job._replace(run=run)

    return prepare


def path_cases(cases: dict[str, Case]) -> Iterator[Case]:
    for path, name, switches in _PATHS:
        peers = {"fastreg, without it": _switched(cases[name].fastreg, switches)}
        yield replace(cases[name], name=f"{path}: {name}", peers=peers, must=1.5, aim=None)
