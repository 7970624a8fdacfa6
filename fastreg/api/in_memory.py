"""A fit of data in memory: build the problem, have it solved, and report."""

from typing import Any

from ..core.families import Family
from ..core.options import Options
from ..inputs.build import build
from ..results.fit import Fit
from ..results.report import report
from ..results.spec import spec_for
from ..solvers.planner import solve_problem


def fit_in_memory(family: Family, X: Any, y: Any, options: Options) -> Fit:
    """Fit the models that the data's shape describes, and report on those without an estimate."""
    problem = build(family, X, y, options)
    fit = Fit(spec_for(problem, options), solve_problem(problem, options))
    report(fit, problem, options.missing)
    return fit
