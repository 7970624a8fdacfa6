"""From a problem to its solution: choosing solvers, and sharing the models out among threads."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.details import blank, most_at_once
from ..core.families import Family
from ..core.options import Options
from ..core.progress import Progress
from ..core.solution import Layout, Solution, assemble, worth_keeping
from ..core.threads import LARGEST_CHUNK, SMALLEST_CHUNK, borders_by_work, even_borders, row_work, run_chunks
from ..engine import status
from ..engine.fitting import fallback_least_squares, fallback_newton, lane_least_squares, least_squares, newton, theta
from ..engine.fitting.batch import fit_in_lanes
from ..engine.fitting.records import STATUS
from ..engine.fitting.settings import DEFAULT_MAX_ITER, derive
from ..engine.rows import state
from ..engine.rows.state import TILE, Settings
from ..engine.runtime.jit import Likelihood
from ..engine.runtime.views import Floats, Integers
from ..inputs.design import MAX_COEFFICIENTS
from ..inputs.problem import Problem
from .coded.plan import Coding, plan_coding
from .robust import fit_with_errors
from .tall import ChunkedRows, solve_tall

Solver = Callable[[Problem, Options], Solution]

NO_START, _NO_DETAILS = np.empty(0), np.empty((0, 0))

_MOST_IN_LANES = 24

_SANDWICHES = {"HC0": state.HC0, "HC1": state.HC1, "HC2": state.HC2, "HC3": state.HC3, "HAC": state.HAC}

# A pass over more work than this is cut into chunks. A batch has other models to keep the threads busy.
TALL_ALONE, _TALL_IN_BATCH = 5 * SMALLEST_CHUNK, 50 * SMALLEST_CHUNK

_LONGEST_MODEL = 6 * LARGEST_CHUNK
"""Ctrl-C waits for a compiled call, so a model whose passes add up to more work than this has Python between them."""


class Request(NamedTuple):
    """The fields of `Settings` that a call chooses."""

    columns: int
    classes: int
    intercept: bool
    weighted: bool
    has_offset: bool
    repeated: bool
    ways: int
    clusters: int
    impute: bool
    balanced: bool
    firth: int
    robust: int
    likelihood_ratios: int
    max_iter: int
    tol: float
    min_rows: int = 0
    keep_root: bool = True
    chained: bool = False
    lags: int = -1
    shape: float = 0.0  # If the family has one, 0 asks for its estimate.
    dispersed: bool = False
    first_tested: int = 0
    alpha: float = 0.0
    l1_ratio: float = 0.0
    standardize: bool = False
    per_column: int = 0


class Plan(NamedTuple):
    """How a call's models are fitted. `quick` is None if every model needs the fallback solver."""

    likelihood: Likelihood
    quick: Any
    fallback: Any
    quick_settings: Settings
    fallback_settings: Settings
    layout: Layout
    passes: int  # A guess, for sharing out the work.


def request_for(problem: Problem, options: Options) -> Request:
    """What the options ask of the engine."""
    reweighted = options.class_weight is not None
    return Request(
        problem.columns,
        max(len(problem.classes), 2) if problem.family.several else problem.family.totals,  # type: ignore[arg-type]
        problem.design.intercept,
        problem.weights is not None,
        problem.offset is not None,
        problem.frequencies is not None,
        problem.ways,
        problem.clusters,
        options.missing == "mean",
        reweighted and options.class_weight == "balanced",
        (False, True, "fallback").index(options.firth),
        _SANDWICHES.get(options.cov, state.HC0 if reweighted or problem.clusters else state.CLASSICAL),
        0 if problem.family.linear else ("wald", "lr", "firth").index(options.test),
        options.max_iter or DEFAULT_MAX_ITER,
        options.tol,
        problem.min_rows,
        shape=options.shape,
        dispersed=problem.family.dispersed or options.cov == "quasi",
        lags=-1 if options.lags is None else int(options.lags),
        keep_root=problem.layout not in ("rolling", "scan"),
        chained=problem.layout == "rolling",
        first_tested=problem.columns - 1 if problem.layout == "scan" else 0,
    )


def settings_for(family: Likelihood, request: Request, longest: int, fallback: bool = False) -> Settings:
    """The engine's settings for models of at most `longest` rows."""
    settings = Settings.blank().changed(**request._asdict())
    derive(family, settings, longest, fallback)
    return settings


def layout_of(settings: Settings) -> Layout:
    """The layout of the records that these settings give."""
    return Layout(*(int(getattr(settings, name)) for name in Layout._fields))


def layout_for(family: Family, request: Request) -> Layout:
    """The layout of the records of a family's models."""
    return layout_of(settings_for(family.likelihood, request, TILE))


def rounded_length(rows: int) -> int:
    """A length that needs the same settings, so that calls share their plans."""
    return rows | 7 if rows < TILE else rows | TILE - 1


@functools.lru_cache(maxsize=256)
def plan_for(family: Family, request: Request, longest: int, solver: Any = None) -> Plan:
    """The solvers and settings for a family's models of at most `longest` rows, or the given `solver`."""
    likelihood = family.likelihood
    quick, fallback = (least_squares, fallback_least_squares) if family.linear else (newton, fallback_newton)
    settings = settings_for(likelihood, request, longest, fallback=solver is None)
    if settings.size > MAX_COEFFICIENTS and request.alpha:
        raise ValueError(f"the model has {settings.size:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}")
    if settings.size > MAX_COEFFICIENTS:
        raise ValueError(
            f"the model has {settings.size:,} coefficients, and the limit without a penalty is "
            f"{MAX_COEFFICIENTS:,}: use fewer columns, absorb a categorical with absorb=, or set alpha="
        )
    if not settings.size:
        raise ValueError("the model has no terms: X has no columns, and intercept=False")
    if solver is not None:
        return Plan(likelihood, solver, solver, settings, settings, layout_of(settings), 2 if family.linear else 8)
    special = request.impute or request.balanced or request.likelihood_ratios == state.RATIOS_ALWAYS
    passes = (1 if family.linear else 8) * (3 if request.firth else 1) + 2 * bool(special or request.robust)
    passes *= 1 + bool(request.likelihood_ratios) * (int(settings.size) - request.first_tested)
    quick_settings = settings_for(likelihood, request, longest)
    if family.linear and request.columns <= _MOST_IN_LANES and not request.robust:
        quick = lane_least_squares
    if family.shape and not request.shape:
        fallback, passes, special = theta, 3 * passes, True
    only_fallback = special or request.firth == state.FIRTH_ALWAYS
    settings.chained = request.chained and bool(only_fallback)
    return Plan(
        likelihood, None if only_fallback else quick, fallback, quick_settings, settings, layout_of(settings), passes
    )


def fit_range(plan: Plan, source: Integers, first: int, records: Floats, start: Floats) -> list[Any]:
    """Fit the models from `first` on, one for each record, and return (models, details) pairs for `assemble`."""
    family, settings = plan.likelihood, plan.quick_settings.words
    if plan.quick is lane_least_squares:
        pending = fit_in_lanes(family, settings, source, first, records)
    elif plan.quick is None:
        pending, records[:, STATUS] = len(records), status.NEEDS_FALLBACK
    else:
        pending = fit_with_errors(plan.quick, family, plan.quick_settings, source, first, start, records, _NO_DETAILS)
    # A model that the quick solver gave up on starts afresh, in case its start was to blame.
    return refit_doubtful(plan, source, first, records, NO_START if plan.quick else start) if pending else []


def refit_doubtful(plan: Plan, source: Integers, first: int, records: Floats, start: Floats) -> list[Any]:
    """Like `fit_range`, for only those models whose records ask for the fallback solver."""
    pending, settings = np.flatnonzero(records[:, STATUS] == status.NEEDS_FALLBACK), plan.fallback_settings
    parts, step = [], most_at_once(settings.size, settings.columns)
    for at in range(0, len(pending), step):
        models = pending[at : at + step]
        details, piece = blank(len(models), settings.size, settings.columns), records[models[0] : models[-1] + 1]
        fit_with_errors(plan.fallback, plan.likelihood, settings, source, first + models[0], start, piece, details)
        flagged, kept = worth_keeping(records, models, details)
        parts.append((flagged + first, kept))
    return parts


def coding_of(problem: Problem, request: Request, is_sample: bool = False) -> Coding | None:
    """The columns that a problem's large models keep as codes, if any."""
    if type(problem) is not Problem:  # Another kind may change the design's columns as they are packed.
        return None
    return plan_coding(problem.predictors, request.intercept, request.impute, is_sample)


def solve_rows(
    problem: Problem, options: Options, rows: Any, request: Request | None = None, solver: Any = None
) -> Solution:
    """Like `solve`, for the one model that `problem` is a sample of, through any `rows` that can ``run`` a pass."""
    plan = plan_for(problem.family, request or request_for(problem, options), TILE, solver)
    records = np.empty((1, plan.layout.record_length))
    detail = solve_tall(plan.fallback, plan.likelihood, plan.fallback_settings, rows, NO_START, records[0])
    return assemble(plan.layout, records, [worth_keeping(records, np.array([0]), detail[None])])


def solve(problem: Problem, options: Options, request: Request | None = None, solver: Any = None) -> Solution:
    """Fit every model of a problem, by default without a penalty."""
    request, start = request or request_for(problem, options), NO_START if problem.start is None else problem.start
    count, starts, stops = problem.count, problem.starts, problem.stops
    sizes = None if starts is None or stops is None else stops - starts
    longest = problem.length if sizes is None else int(sizes.max(initial=0))
    plan = plan_for(problem.family, request, rounded_length(longest), solver)
    source, records = problem.source(), np.empty((count, plan.layout.record_length))
    work = row_work(plan.layout.size)
    coding = coding_of(problem, request) if (longest + plan.layout.size) * work >= TALL_ALONE else None
    tall = min(TALL_ALONE if count == 1 or coding else _TALL_IN_BATCH, _LONGEST_MODEL / plan.passes) / work
    overhead = 40 + plan.layout.size  # Factoring and the record cost as much as this many rows.
    # Brief work on one thread needs no chunks, unless their borders decide where a model starts from.
    brief = count * (longest + overhead) * work * plan.passes < LARGEST_CHUNK and not options.progress
    if longest + plan.layout.size < tall and (count == 1 or (options.threads == 1 and brief and not request.chained)):
        return assemble(plan.layout, records, fit_range(plan, source, 0, records, start))

    if sizes is None or not count:
        large = set(range(count) if longest + plan.layout.size >= tall else ())
        borders = even_borders(count, (longest + overhead) * work * plan.passes)
    else:
        is_large = sizes + plan.layout.size >= tall
        large = set(np.flatnonzero(is_large).tolist())
        borders = borders_by_work(np.where(is_large, 0.0, sizes + overhead) * (work * plan.passes))
    parts: list[Any] = []

    def fit_chunk(first: int, last: int) -> None:
        if first not in large:
            parts.extend(fit_range(plan, source, first, records[first:last], start))

    with Progress(options.progress, *((count, "models") if count > 1 else (None, "passes"))) as progress:
        borders = sorted({*borders, *large, *(model + 1 for model in large)})
        run_chunks(fit_chunk, borders, options.threads, progress if len(large) < count else None)
        for done, model in enumerate(sorted(large), count - len(large) + 1):
            bounds = (0, longest) if starts is None or stops is None else (int(starts[model]), int(stops[model]))
            settings = plan_for(problem.family, request, TILE, solver).fallback_settings
            rows = ChunkedRows(settings, source, model, *bounds, options.threads, coding)
            rows.progress = progress if count == 1 else None
            detail = solve_tall(plan.fallback, plan.likelihood, settings, rows, start, records[model])
            if records[model, STATUS]:
                parts.append(worth_keeping(records, np.array([model]), detail[None]))
            if count > 1:
                progress.reach(done)
    return assemble(plan.layout, records, parts)
