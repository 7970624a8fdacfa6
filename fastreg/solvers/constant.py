"""Designs that span a constant without an intercept: indicators of every level, or the caller's own column of ones.

Such a model is one with an intercept, coded otherwise. So its null model is the constant, and not zero.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..core.families import FAMILIES
from ..core.options import Options
from ..core.solution import Solution
from ..engine.fitting.records import DEVIANCE, N_DROPPED, NULL_DEVIANCE
from ..engine.runtime.views import Floats
from ..inputs.blocks import Block
from ..inputs.columns import Array
from ..inputs.design import Design
from ..inputs.nesting import constant_columns
from ..inputs.problem import Problem

Solver = Callable[[Problem, Options], Solution]

_SAMPLE = 32
_OF_THE_LIKELIHOOD = ("class_weight", "method", "power", "theta")


def may_span_constant(sample: Floats) -> bool:
    """Whether each of some rows is not 0 in a column that, like an indicator, has only one value besides 0."""
    sample = sample[np.isfinite(sample).all(axis=1)]
    size = abs(sample)
    indicators = ((size == 0) | (size == size.max(axis=0, initial=0))).all(axis=0)
    return bool(size[:, indicators].any(axis=1).all())


def _column_of_ones(blocks: list[Block], sample: Floats) -> int:
    """The first column that has one value, other than 0, in every row; or -1."""
    first = 0
    for block in blocks:
        part = sample[:, first : first + block.width]
        value = np.fmax.reduce(part, axis=0)
        if isinstance(block.values, np.ndarray) and block.levels is None:
            for j in np.flatnonzero((value == np.fmin.reduce(part, axis=0)) & (value != 0)):
                if not (abs(block.values[..., j] - value[j]) > 0).any():
                    return first + int(j)
        first += block.width
    return -1


def _incomplete(block: Block) -> Array:
    """(models or 1, rows, 1): whether a row has a missing value."""
    values = block.values
    if not isinstance(values, np.ndarray):
        return np.isnan(values @ np.zeros(block.width))[None, :, None]
    return np.asarray(((values != values) | (values == block.missing)).any(axis=2, keepdims=True))


def _masked(problem: Problem, values: Array, others: list[Block]) -> Block:
    """A response that is missing wherever the problem's own, or one of the `others`, is."""
    missing = _incomplete(problem.response)
    for block in others:
        missing = missing | _incomplete(block)
    return Block(np.where(missing, np.nan, values))


def with_constant_null(problem: Problem, options: Options, solution: Solution, solve: Solver) -> Solution:
    """The solution with the null deviance about a constant, in the models whose columns span one.

    Its extra "constant" is then 1, or 2 plus the number of the column of ones.
    """
    design, blocks = problem.design, problem.predictors
    if (
        design.has_constant
        or not (design.width and problem.length and problem.count)
        or problem.layout in ("scan", "draws")
    ):
        return solution
    constant = np.full(problem.count, int(bool(constant_columns(design))))
    if not constant.any():
        rows = np.linspace(0, problem.length - 1, _SAMPLE).astype(np.int64)
        if not may_span_constant(sample := np.hstack([block.dense(0, rows) for block in blocks])):
            return solution
        if (column := _column_of_ones(blocks, sample)) >= 0:
            constant += 2 + column
        elif not options.regularised:
            ones = replace(problem, family=FAMILIES["ols"], response=_masked(problem, np.ones(1), []), offset=None)
            found = solve(_bare(ones), _plain(options)).records
            constant += found[:, DEVIANCE] <= 1e-20 * found[:, NULL_DEVIANCE]
    if not constant.any():
        return solution
    null = _bare(replace(problem, design=Design(0, True), predictors=[]))
    if solution.records[:, N_DROPPED].any():
        dropping = [*(blocks if options.missing != "mean" else []), *filter(None, [problem.cluster])]
        null.response = _masked(problem, problem.response.values, dropping)
    kept = _plain(options)._replace(**{name: getattr(options, name) for name in _OF_THE_LIKELIHOOD}, missing="drop")
    records, known = solution.records.copy(), (constant > 0) & ~np.isnan(solution.records[:, NULL_DEVIANCE])
    records[known, NULL_DEVIANCE] = solve(null, kept).records[known, NULL_DEVIANCE]
    return solution._replace(records=records, extras={**solution.extras, "constant": constant})


def _bare(problem: Problem) -> Problem:
    return replace(problem, cluster=None, clusters=0, start=None, categoricals=None, per_column=None)


def _plain(options: Options) -> Options:
    return Options(missing=options.missing, threads=options.threads, progress=False)
