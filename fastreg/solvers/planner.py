"""The choice of a route from a problem to its solution.

A route lists the options that it acts on. So a new option is refused until some route lists it, and is never ignored.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..core.options import Options
from ..core.solution import Solution
from ..inputs.interleave import interleaved
from ..inputs.problem import Problem
from .absorbed import solve_absorbed
from .batch import Solver, solve, solve_rows
from .candidates import solve_candidates, starts_from_covariates
from .constant import with_constant_null
from .decay import refit_decayed
from .grouped_responses import has_grouped_responses, solve_each_response
from .one_vs_rest import solve_each_class
from .own_levels import solve_in_own_levels
from .penalised.descent import solve_by_descent
from .penalised.narrow import Narrow, solve_narrow, solve_narrow_rows
from .penalised.rotation import can_rotate, solve_rotated
from .penalised.shared_gram import lassos_share_gram, shares_gram, solve_lassos, solve_ridges
from .penalised.wide import Wide, is_wide_lasso, is_wide_ridge, solve_wide
from .shared_design import groups_share_designs, shares_design, solve_columns, solve_groups
from .windows import can_slide, can_slide_penalised, solve_windows

COMMON = frozenset(["data", "by", "intercept", "weights", "offset", "positive", "classes", "power", "theta"])
COMMON |= {"max_iter", "tol", "threads", "progress"}
"""Options that are part of the `Problem`, or that every route obeys."""

INFERENCE = frozenset(["cov", "cluster", "lags", "time", "test", "firth"])
PACKING = frozenset(["missing", "class_weight"])
PENALTY = frozenset(["alpha", "l1_ratio", "standardize"])
PER_TERM = frozenset(["penalty_weights", "bounds"])

_IDLE_PENALTY = PENALTY - {"alpha"}  # These say how alpha applies, so without it they ask for nothing.
_PENALISED = PENALTY | PER_TERM | PACKING | {"frequencies"}
_SCALING = frozenset(["standardize", "penalty_weights"])
_RIDGE, _LASSO = frozenset(["alpha"]), frozenset(["alpha", "l1_ratio"])


class Route(NamedTuple):
    """A solver for calls that have all that it `needs`, only what it `accepts`, and a problem that it `suits`.

    Some can also fit a problem whose layout is "path" or "partitioned".
    """

    name: str
    solve: Solver
    accepts: frozenset[str]
    needs: frozenset[str] = frozenset()
    suits: Callable[[Problem], bool] = lambda problem: True
    stepper: Any = None  # The class of a model that goes from one alpha to the next.
    solve_rows: Callable[[Problem, Options, Any], Solution] | None = None  # For rows that lie elsewhere.


def _nested(solve: Callable[[Problem, Options, Solver], Solution]) -> Solver:
    """The solver of a route that hands smaller problems back to the planner."""
    return lambda problem, options: solve(problem, options, _solve_columns)


def _decayed(problem: Problem, options: Options) -> Solution:
    refuse_others(options, PENALTY | PER_TERM | {"cov", "cluster", "lags", "time", "class_weight"}, "with halflife=")
    if options.cov == "quasi":
        raise ValueError("cov='quasi' takes weights for precisions, so it cannot be used with halflife=")
    return refit_decayed(problem, options, _solve_columns)


ROUTES = (
    Route("shared design by group", _nested(solve_groups), _IDLE_PENALTY | {"test"}, suits=groups_share_designs),
    Route("each response", _nested(solve_each_response), frozenset(Options._fields), suits=has_grouped_responses),
    Route("windows", solve_windows, _IDLE_PENALTY | {"test"}, suits=can_slide),
    Route("penalised windows", solve_windows, PENALTY | PER_TERM, suits=can_slide_penalised),
    Route("decayed refits", _decayed, frozenset(Options._fields), suits=lambda problem: problem.clock is not None),
    Route(
        "absorbed",
        solve_absorbed,
        _IDLE_PENALTY | INFERENCE - {"test", "firth"} | {"frequencies"},
        frozenset(["absorb"]),
    ),
    Route("one-vs-rest", _nested(solve_each_class), frozenset(Options._fields), needs=frozenset(["method"])),
    Route(
        "gradient descent",
        _nested(solve_by_descent),
        _PENALISED | INFERENCE | {"learning_rate"},
        frozenset(["solver"]),
    ),
    Route("rotated ridge", _nested(solve_rotated), frozenset(["class_weight"]), _RIDGE, can_rotate),
    Route("shared ridge", solve_ridges, _SCALING, _RIDGE, shares_gram),
    Route("wide ridge", solve_wide, _PENALISED - {"l1_ratio"}, _RIDGE, is_wide_ridge, Wide),
    Route("wide lasso", solve_wide, _PENALISED, _LASSO, is_wide_lasso, Wide),
    Route("shared lasso", solve_lassos, _SCALING, _LASSO, lassos_share_gram),
    Route("penalised", solve_narrow, _PENALISED, _RIDGE, stepper=Narrow, solve_rows=solve_narrow_rows),
    Route("bounded", solve_narrow, _PENALISED, frozenset(["bounds"]), stepper=Narrow, solve_rows=solve_narrow_rows),
    Route("shared design", solve_columns, _IDLE_PENALTY | {"test"}, suits=shares_design),
    Route("candidates", solve_candidates, _IDLE_PENALTY | {"test", "firth"}, suits=starts_from_covariates),
    Route("batch", solve, _IDLE_PENALTY | PACKING | INFERENCE | {"frequencies"}, solve_rows=solve_rows),
)
"""In order of preference."""


def refuse_others(options: Options, accepts: frozenset[str], where: str) -> None:
    """Raise if a call uses an option that is neither common nor among those that a route `accepts`."""
    if refused := sorted(options.in_use() - COMMON - accepts):
        raise ValueError(f"{', '.join(name + '=' for name in refused)} cannot be used {where}")


def choose(problem: Problem, options: Options) -> Route:
    """The first route that can take a call. If none can, the error names the options that stand in the way."""
    asked = options.in_use() - COMMON
    for route in ROUTES:
        if route.needs <= asked and asked - route.needs <= route.accepts and route.suits(problem):
            return route
    candidates = [route for route in ROUTES if route.needs <= asked and route.suits(problem)]
    route = min(candidates, key=lambda route: len(asked - route.needs - route.accepts))
    others = ", ".join(name + "=" for name in sorted(asked & (route.needs | route.accepts)))
    refuse_others(options, route.needs | route.accepts, f"together with {others}" if others else "here")
    return route


def _solve_columns(problem: Problem, options: Options) -> Solution:
    if problem.categoricals is not None:
        return solve_in_own_levels(problem, options, _solve_columns)
    return choose(problem, options).solve(problem, options)


def required(route: Route, ability: Any, where: str) -> Any:
    """A route's `stepper` or `solve_rows`. If it has none, the error names the options that led to it."""
    if ability is None:
        named = ", ".join(name + "=" for name in sorted(route.needs))
        raise ValueError(f"{named or route.name} cannot be used {where}")
    return ability


def solve_problem(problem: Problem, options: Options) -> Solution:
    """Fit every model of a problem."""
    problem = interleaved(problem, options.threads)
    solution = _solve_columns(problem, options)
    return with_constant_null(
        problem, options, solution, lambda job: [job(problem)], lambda change, own: _solve_columns(change(problem), own)
    )
