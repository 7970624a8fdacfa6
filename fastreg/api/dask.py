"""The fitting functions on Dask input."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.families import Family
from ..core.options import PER_ROW, Options
from ..core.progress import Progress
from ..core.solution import Solution, concatenate
from ..engine.runtime.views import Floats
from ..inputs.columns import as_array, is_dask
from ..inputs.levels_met import met_in_shared_rows
from ..inputs.problem import Problem
from ..results.fit import Fit
from ..results.report import Cell, first_cell, report
from ..results.spec import Spec, spec_for
from ..solvers.batch import coding_of, request_for
from ..solvers.constant import Change, with_constant_null
from ..solvers.dask.columns import load_shared
from ..solvers.dask.partitions import Arguments, Partitions, length_of
from ..solvers.dask.reader import Reader, equalise, names_in, separate_rows, survey, try_formula
from ..solvers.dask.rows import PartitionedRows, Sources
from ..solvers.one_vs_rest import against_rest, gather_classes, labels_of
from ..solvers.own_levels import OwnLevels
from ..solvers.planner import INFERENCE, PACKING, PENALTY, PER_TERM, choose, refuse_others, required, solve_problem
from .in_memory import fit_in_memory
lazy from ..solvers.dask.groups import solve_groups


def _solve_one(problem: Problem, options: Options, rows: PartitionedRows) -> Solution:
    """Fit the model that `problem` is a sample of."""
    route = choose(replace(problem, layout="partitioned"), options._replace(method="softmax"))
    return required(route, route.solve_rows, "for one model on Dask input")(problem, options, rows)


def _levels_met(reader: Reader, number: int, arguments: Arguments) -> Any:
    return met_in_shared_rows(reader.problem(arguments), reader.options.missing == "mean")


def _solve_in_own_levels(reader: Reader, partitions: Partitions, sample: Problem) -> Solution:
    """One model. The survey saw every row's levels, but some may have no usable row."""
    job = functools.partial(_levels_met, reader)
    if sample.categoricals is None or np.all(partitions.first(job)):
        return _solve_tall(reader, partitions, sample)
    if (own := OwnLevels.of(sample, reader.options, partitions.reduce(job, np.logical_or.reduce))) is None:
        return _solve_tall(reader, partitions, sample)
    return own.widen(sample.family, _solve_tall(reader._replace(own=own), partitions, own.narrow(sample)))


def _solve_model(reader: Reader, partitions: Partitions, sample: Problem) -> Solution:
    """What `solve_problem` is for one model in memory."""

    def survey_each(job: Callable[[Problem], Any]) -> list[Any]:
        return [part[0] for part in partitions.map(lambda _, arguments: [job(reader.problem(arguments))]) if part]

    def solve(change: Change, options: Options) -> Solution:
        return _solve_tall(reader._replace(change=change), partitions, change(sample), options)

    solution = _solve_in_own_levels(reader, partitions, sample)
    return with_constant_null(sample, reader.options, solution, survey_each, solve)


def _solve_tall(reader: Reader, partitions: Partitions, sample: Problem, options: Options | None = None) -> Solution:
    options = options or reader.options
    coding = coding_of(sample, request_for(sample, options), is_sample=True)
    with Progress(options.progress, None, "passes") as progress:
        rows = PartitionedRows(partitions, Sources(reader), progress, options.threads, coding)
        if options.method != "ovr":
            return _solve_one(sample, options, rows)
        fits = []
        for label in labels_of(sample):
            rows.sources = Sources(reader._replace(label=label))
            fits.append(_solve_one(against_rest(sample, label), options, rows))
        return gather_classes(fits)


def _first_cell(reader: Reader, partitions: Partitions, model: int, is_wrong: Callable[[Floats], np.ndarray]) -> Cell:
    """Like `report.first_cell`. Of groups, it looks at the rows of all."""
    lengths = partitions.map(lambda _, arguments: length_of(next(iter(arguments.values()))))
    starts = np.cumsum([0, *(length or 0 for length in lengths)]).tolist()

    def search(number: int, arguments: Arguments) -> Cell | None:
        problem = replace(reader.problem(arguments), order=None, starts=None, stops=None)
        own, before = (model - starts[number], 0) if problem.layout == "stack" else (0, starts[number])
        if not 0 <= own < problem.count:
            return None
        name, row, value = first_cell(problem, own, is_wrong)
        return (name, before + row, value) if name else None

    return partitions.first(search) or ("", -1, np.nan)


def _fit_models(reader: Reader, number: int, arguments: Arguments) -> tuple[Spec, Solution]:
    problem = reader.problem(arguments)
    return spec_for(problem, reader.options), solve_problem(problem, reader.options)


def _fit_stack(reader: Reader, arguments: Arguments, threads: int | None) -> Fit:
    """Each partition holds whole models. What the models share is no larger than one of them."""
    X = arguments["X"]
    shared: Arguments = {
        role: as_array(load_shared(values), role) for role, values in arguments.items() if values.ndim == 1
    }
    arguments = {role: values for role, values in arguments.items() if role not in shared}
    y = shared.pop("y", None)
    reader = reader._replace(y=y, options=reader.options._replace(**shared))
    if not X.shape[0] or not any(map(is_dask, arguments.values())):
        loaded: Arguments = {role: as_array(load_shared(values), role) for role, values in arguments.items()}
        X, y = loaded.pop("X"), loaded.pop("y", y)
        return fit_in_memory(reader.family, X, y, reader.options._replace(threads=threads, **loaded))
    if reader.options.by is not None or "by" in arguments:
        raise ValueError("by= takes one X (n, p), not a stack")
    partitions = Partitions(arguments, threads)
    labels: Any = survey(reader, {"y": arguments["y"]}, partitions)["y"].ravel() if "y" in arguments else y
    without_rows: Arguments = dict.fromkeys(PER_ROW)
    bare = reader._replace(options=reader.options._replace(**without_rows), y=labels)
    sample = bare.problem({"X": np.broadcast_to(1.0, (1, np.size(labels), X.shape[2]))})
    reader = reader.coded_like(sample)
    parts = [part for part in partitions.map(functools.partial(_fit_models, reader)) if part]
    fit = Fit(parts[0][0], concatenate([solution for _, solution in parts]))
    report(fit, sample, reader.options.missing, find=functools.partial(_first_cell, reader, partitions))
    return fit


def _refuse_what_needs_all_rows(reader: Reader, y: Any, options: Options) -> None:
    responses = reader.formula.responses if reader.formula else names_in(y)
    if getattr(y, "ndim", 1) > 1 or len(responses) > 1 or isinstance(y, list | tuple):
        raise ValueError("several responses are not supported on Dask input: fit one column of y at a time")
    if options.by is None and options.cluster is not None:
        raise ValueError(
            "cluster= is not supported for one model on Dask input, as clusters span partitions: "
            "use cov='HC1' if the rows are independent, or compute() the data"
        )
    if options.by is None and options.cov == "HAC":
        raise ValueError(
            "cov='HAC' is not supported for one model on Dask input, as lags span partitions: compute() it"
        )
    if options.by is None:
        refuse_others(
            options, PENALTY | PER_TERM | PACKING | INFERENCE | {"method", "frequencies"}, "for one model on Dask input"
        )


def fit_collection(family: Family, X: Any, y: Any, options: Options) -> Fit:
    """Fit one tall model, a stack chunked by model, or a model for each key."""
    if options.absorb is not None and options.by is None:
        raise ValueError(
            "absorb= and a formula's | need by= on Dask input, as levels span partitions: compute() the data instead"
        )
    # Dask supplies the threads, and its tasks have no screen.
    reader, arguments = separate_rows(family, X, y, options._replace(threads=1, progress=False))
    if "X" in arguments and arguments["X"].ndim == 3:
        return _fit_stack(reader, arguments, options.threads)
    _refuse_what_needs_all_rows(reader, arguments.get("y", reader.y), options)
    partitions = Partitions(arguments, options.threads)
    reader, arguments = try_formula(reader, arguments, partitions)
    rows = equalise(survey(reader, arguments, partitions))
    sample = reader.problem(rows)
    reader, spec = reader.coded_like(sample), spec_for(sample, options)
    if sample.keys is None:
        shown = reader._replace(options=reader.options._replace(progress=options.progress))
        fit = Fit(spec, _solve_model(shown, partitions, sample))
    else:
        keys, solution = solve_groups(reader, partitions, rows, sample.keys.names)
        fit = Fit(spec._replace(keys=keys), solution)
    report(fit, sample, options.missing, find=functools.partial(_first_cell, reader, partitions))
    return fit
