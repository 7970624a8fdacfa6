"""Designs that span a constant without an intercept: indicators of every level, or the caller's own column of ones.

Such a model is one with an intercept, coded otherwise. So its null model is the constant, and not zero.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.families import OLS
from ..core.options import Options
from ..core.solution import Solution
from ..engine.fitting.records import DEVIANCE, N_DROPPED, NULL_DEVIANCE
from ..engine.runtime.views import Floats
from ..inputs.blocks import Block
from ..inputs.columns import Array
from ..inputs.design import Design
from ..inputs.nesting import constant_columns
from ..inputs.own_levels import missing_cells
from ..inputs.problem import Problem

Change = Callable[[Problem], Problem]
ChangeSolver = Callable[[Change, Options], Solution]
"""Solves what a change makes of the call's problem, or of each of its partitions."""

Surveyor = Callable[[Callable[[Problem], Any]], list[Any]]
"""Gives a job's result on the call's problem, or on each of its partitions."""

_SAMPLE, _MODELS = 32, 8
_OF_THE_LIKELIHOOD = ("class_weight", "method", "power", "theta", "threads")


def _may_span_constant(sample: Floats) -> bool:
    """Whether each of some rows is not 0 in a column that, like an indicator, has only one value besides 0."""
    sample = sample[np.isfinite(sample).all(axis=1)]
    size = abs(sample)
    indicators = ((size == 0) | (size == size.max(axis=0, initial=0))).all(axis=0)
    return bool(size[:, indicators].any(axis=1).all())


def _own_samples(problem: Problem) -> Iterator[Floats]:
    """Some rows of some models of a batch, in each of which a column may be constant although it differs among them."""
    for model in np.unique(np.linspace(0, problem.count - 1, _MODELS * (problem.count > 1)).astype(np.int64)):
        if len(rows := problem.rows_of(model)) > max(problem.columns, 3):
            rows = rows[:: 1 + len(rows) // _SAMPLE]
            yield np.hstack([block.dense(model, rows) for block in problem.predictors])


def _constant_columns(problem: Problem) -> set[tuple[int, float]] | None:
    """The number and value of each column that is constant, but not 0. None if the columns surely span no constant."""
    rows = np.linspace(0, problem.length - 1, _SAMPLE).astype(np.int64)
    samples, found, first = [block.dense(0, rows) for block in problem.predictors], set(), 0
    if not _may_span_constant(np.hstack(samples)) and not any(map(_may_span_constant, _own_samples(problem))):
        return None
    for block, sample in zip(problem.predictors, samples, strict=True):
        value = np.fmax.reduce(sample, axis=0)
        if isinstance(block.values, np.ndarray) and block.levels is None:
            for j in np.flatnonzero((value == np.fmin.reduce(sample, axis=0)) & (value != 0)):
                if not (abs(block.values[..., j] - value[j]) > 0).any():
                    found.add((first + int(j), float(value[j])))
        first += block.width
    return found


def _masked(problem: Problem, values: Array, others: list[Block]) -> Block:
    """A response that is missing wherever the problem's own, or one of the `others`, is."""
    missing = missing_cells(problem.response)
    for block in others:
        missing = missing | missing_cells(block)
    return Block(np.where(missing[..., None], np.nan, values))


def _bare(problem: Problem, **fields: Any) -> Problem:
    return replace(problem, cluster=None, clusters=0, start=None, categoricals=None, per_column=None, **fields)


def _ones(problem: Problem) -> Problem:
    """The regression of 1 on the columns, which is exact if they span a constant."""
    return _bare(problem, family=OLS, response=_masked(problem, np.ones(1), []), offset=None)


def _null(problem: Problem, dropping: bool, imputed: bool) -> Problem:
    """The model of only an intercept, on the same rows."""
    others = [
        *([] if imputed else problem.predictors),
        *([problem.cluster._replace(values=problem.cluster.values[..., :1])] if problem.cluster else []),
    ]
    response = _masked(problem, problem.response.values, others) if dropping else problem.response
    return _bare(problem, design=Design(0, True), predictors=[], response=response)


def _spanning(problem: Problem, options: Options, survey: Surveyor, solve: ChangeSolver) -> Any:
    """For all models or for each: 0, or 1 if it spans a constant, or 2 plus the number of its column of ones."""
    if constant_columns(problem.design):
        return 1
    if None in (found := survey(_constant_columns)) or not found:
        return 0
    if common := set.intersection(*found):
        return 2 + min(common)[0]
    if options.regularised:  # Its columns may be too many to solve for.
        return 0
    records = solve(_ones, Options(missing=options.missing, threads=options.threads, progress=False)).records
    return records[:, DEVIANCE] <= 1e-20 * records[:, NULL_DEVIANCE]


def with_constant_null(
    problem: Problem, options: Options, solution: Solution, survey: Surveyor, solve: ChangeSolver
) -> Solution:
    """The solution with the null deviance about a constant in the models that span one, and the extra "constant"."""
    design, records = problem.design, solution.records
    if (
        design.has_constant
        or problem.layout in ("scan", "draws")
        or not (design.width and problem.length and len(records))
    ):
        return solution
    constant = np.zeros(len(records), np.int64) + _spanning(problem, options, survey, solve)
    if not (known := (constant > 0) & ~np.isnan(records[:, NULL_DEVIANCE])).any():
        return solution._replace(extras={**solution.extras, "constant": constant})
    null = functools.partial(_null, dropping=bool(records[:, N_DROPPED].any()), imputed=options.missing == "mean")
    kept = Options(progress=False, **{name: getattr(options, name) for name in _OF_THE_LIKELIHOOD})
    records = records.copy()
    records[known, NULL_DEVIANCE] = solve(null, kept).records[known, NULL_DEVIANCE]
    return solution._replace(records=records, extras={**solution.extras, "constant": constant})
