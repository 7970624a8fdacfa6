"""What each of fastreg's special paths wins: a case against itself with that path switched off."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

from . import data as make
from .case import Case
from .data import Data
from .jobs import Contender, Job, on
from .ours import fit, fit_frame, path_coef

Switches = dict[str, Callable[[Any], Any]]
"""For some names in fastreg's modules, what makes a new value of the old. asv imports this under any commit."""


def _without_route(*names: str) -> Switches:
    return {"solvers.planner.ROUTES": lambda routes: tuple(route for route in routes if route.name not in names)}


def _nothing(function: Any) -> Any:
    return lambda *arguments: None


_SHUFFLED_FRAME = on(make.shuffled, fit_frame("ols", "polars"))

_OWN_CASES = [
    Case("ols stack 100kx8x3", (make.dense, "ols", 100_000, 8, 3), fit("ols")),
    Case("ols by shuffled 500kx5x1", (make.equal_groups, "ols", 500_000, 5, 1), on(make.shuffled, fit("ols"))),
    Case("ols by shuffled 20kx100x20", (make.equal_groups, "ols", 20_000, 100, 20), _SHUFFLED_FRAME),
    Case("path logit 2000x200", (make.lasso, "logit", 2000, 200), path_coef("logit")),
    Case("path ols 200x20k", (make.lasso, "ols", 200, 20_000), path_coef("ols")),
    Case("sparse ols 50kx3000", (make.words, 50_000, 3000, 10), lambda data: fit("ols")(data._replace(options={}))),
]
"""Shapes for the paths that matter little to the cases which have peers."""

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
        "ols stack 100kx8x3",
        {"solvers.batch._MOST_IN_LANES": lambda _: 0, "solvers.batch.plan_for": lambda plans: cache(plans.__wrapped__)},
    ),
    ("windows in lanes", "rolling 50000x2, window 10000", {"solvers.windows._fits_in_lanes": _nothing}),
    ("genotype tables", "scan ols 4000x25k", {"solvers.shared_design._has_genotypes": _nothing}),
    ("coded columns", "ols 500k, six categoricals", {"solvers.batch.coding_of": _nothing}),
    ("keys in a narrow range", "ols by shuffled 500kx5x1", {"inputs.levels._code_narrow_range": _nothing}),
    ("interleaved columns", "ols by shuffled 20kx100x20", {"inputs.interleave._MOST_BYTES": lambda _: 0}),
    ("rows that stay packed", "path logit 2000x200", {"solvers.penalised.narrow._CACHED_WORDS": lambda _: 0}),
    ("alphas fitted ahead", "path ols 200x20k", {"solvers.penalised.wide.working_set._ALPHAS_AT_ONCE": lambda _: 1}),
    ("factoring on threads", "sparse ols 50kx3000", {"solvers.factor._LEAST_SHARE": lambda _: 10**12}),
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
    cases = cases | {case.name: case for case in _OWN_CASES}
    for path, name, switches in _PATHS:
        peers = {"fastreg, without it": _switched(cases[name].fastreg, switches)}
        yield replace(cases[name], name=f"{path}: {name}", peers=peers, must=1.5, aim=None)
