"""Scans under a canonical link, whose models all start from the covariates' own fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.options import Options
from ..core.progress import Progress
from ..core.solution import Solution, assemble
from ..core.threads import even_borders, run_chunks
from ..engine.fitting.candidates import TOGETHER, Candidates, fit_candidates
from ..engine.fitting.records import CLUSTERS, DISPERSION, FIRTH, RANK, SHAPE
from ..engine.rows.state import Rows, Sums
from ..engine.runtime.views import array_address
from ..inputs.blocks import source_table
from ..inputs.design import Design
from ..inputs.problem import Problem
from .batch import plan_for, refit_doubtful, request_for, rounded_length, settings_for, solve

_MOST_COLUMNS = 200


def starts_from_covariates(problem: Problem) -> bool:
    """Whether `solve_candidates` suits a problem."""
    family = problem.family
    is_plain = family.likelihood.CANONICAL and not (family.dispersed or family.shape)
    is_many = problem.count >= TOGETHER and problem.columns <= _MOST_COLUMNS
    return problem.layout == "scan" and problem.start is not None and is_plain and is_many


def solve_candidates(problem: Problem, options: Options) -> Solution:
    """Fit a scan's models. Of most, only the counts and the last term are kept."""
    if options.firth is True or options.test == "lr":
        return solve(problem, options)
    *shared, candidates = problem.predictors
    covariates = replace(problem, predictors=shared, design=Design(problem.design.width - 1, problem.design.intercept))
    family, length, start = problem.family.likelihood, rounded_length(problem.length), problem.start
    assert start is not None
    plan = plan_for(problem.family, request_for(problem, options), length)
    settings = settings_for(family, request_for(covariates, options), length, False)
    source, whole = covariates.source(), problem.source()
    records, blank = np.empty((problem.count, plan.layout.record_length)), np.full(plan.layout.record_length, np.nan)
    blank[[RANK, FIRTH, CLUSTERS, DISPERSION, SHAPE]] = problem.columns, 0, 0, 1, 0
    parts: list[Any] = []

    def fit_chunk(first: int, last: int) -> None:
        own = candidates._replace(values=candidates.values[first:last].transpose(2, 1, 0))
        rows, columns, chunk = Rows.new(settings), source_table([(0, own)], problem.length), records[first:last]
        rows.source, chunk[:] = array_address(source), blank
        state = Rows.new(settings), Candidates.new(settings), Sums.new(settings)
        fit_candidates(family, rows, *state, start, columns, plan.quick_settings, chunk)
        parts.extend(refit_doubtful(plan, whole, first, chunk, start))

    borders = even_borders(problem.count, 12 * (problem.length + 100) * (problem.columns + 12), TOGETHER)
    with Progress(options.progress, problem.count, "models") as progress:
        run_chunks(fit_chunk, borders, options.threads, progress)
    return assemble(plan.layout, records, parts)
