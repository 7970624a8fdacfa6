"""Least squares on windows that only move forward, with any penalty or half-life.

Windows are solved in float64, and those that it cannot be trusted with again in double-double. Neither costs more
for a longer window.
"""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.details import blank
from ..core.options import Options
from ..core.progress import Progress
from ..core.solution import Solution, assemble, worth_keeping
from ..core.threads import LARGEST_CHUNK, even_borders, run_chunks
from ..engine import status
from ..engine.families import gaussian
from ..engine.fitting.exact_windows import fit_exactly
from ..engine.fitting.lane_windows import TOTAL_DECAY, TOTAL_SQUARE, TRACE, LaneWindows, fit_in_lanes
from ..engine.fitting.records import RANK, STATUS
from ..engine.rows.state import TILE
from ..engine.runtime.views import Integers
from ..inputs.design import Design
from ..inputs.problem import Problem
from .batch import layout_of, request_for, settings_for
from .decay import within_horizon
from .slide import Slide
from .window_factors import allow_for_decay, fit_penalised, residual_scale

_MOST_COLUMNS = 500

_HORIZON = 128
"""The half-lives after which a row may be forgotten. Its weight is then under 3e-39, and far from underflow."""


def can_slide(problem: Problem) -> bool:
    """Whether `solve_windows` suits a problem."""
    affordable = problem.columns <= _MOST_COLUMNS or problem.clock is not None
    return problem.layout == "rolling" and problem.family.linear and problem.columns > 0 and affordable


def can_slide_penalised(problem: Problem) -> bool:
    """Likewise under a penalty, which allows windows of far fewer rows than columns. Those are cheaper to refit."""
    if problem.starts is None or problem.stops is None or not can_slide(problem):
        return False
    return problem.clock is not None or bool((problem.stops - problem.starts > problem.columns // 2).any())


def _slide(problem: Problem, options: Options) -> Slide:
    request = request_for(problem, options)._replace(alpha=float(options.alpha), standardize=bool(options.standardize))
    return Slide(problem, settings_for(gaussian, request, TILE, True))


def _fits_in_lanes(problem: Problem, options: Options) -> bool:
    """Whether a call is plain least squares, or a ridge that follows from the Gram matrix's diagonal."""
    is_ridge = not options.l1_ratio and (problem.design.intercept or not options.standardize)
    return problem.per_column is None and (not options.alpha or is_ridge)


def _borders(slide: Slide, effort: float) -> list[int]:
    """A chunk begins by adding up a whole window, which its other windows must outweigh."""
    count, longest = len(slide.starts), int((slide.stops - slide.starts).max())
    rows_each = max(1, int(slide.stops[-1] - slide.starts[0]) // count)
    work = effort * (slide.problem.columns + 7) ** 2 * (slide.problem.columns + 6 + rows_each)
    return even_borders(count, work, max(1, min(longest // (4 * rows_each), int(4 * LARGEST_CHUNK / work))))


def _solve(problem: Problem, options: Options) -> Solution:
    slide, count, in_lanes = _slide(problem, options), problem.count, _fits_in_lanes(problem, options)
    layout, is_decayed = layout_of(slide.settings), problem.clock is not None
    records, statuses = np.empty((count, layout.record_length)), np.empty(count, np.int64)
    decays, scales = np.empty((count * is_decayed, 3)), np.empty((2, count * is_decayed))
    parts: list[Any] = []

    def refit_exactly(models: Integers) -> None:
        for piece, state in slide.pieces(models):
            redone, details = records[piece], blank(len(piece), problem.columns, problem.columns)
            fit_exactly(*state, gaussian, redone, details)
            records[piece] = redone
            parts.append(worth_keeping(records, piece, details))
        if is_decayed:
            allow_for_decay(slide, models, records, decays)

    def refit_penalised(models: Integers) -> None:
        for piece, state in with_means.pieces(models):
            records[piece] = fit_penalised(problem, options, *with_means.factor(len(piece), state))

    def fit_chunk(first: int, last: int) -> None:
        own, totals, doubtful = records[first:last], decays[first:last], np.arange(first, last)
        totals[:] = np.nan
        if in_lanes or is_decayed:
            fit_in_lanes(*slide.begin(slice(first, last), False), LaneWindows.new(slide.settings), own, totals)
        if in_lanes:
            statuses[first:last] = own[:, STATUS]
            doubtful = doubtful[statuses[first:last] == status.NEEDS_FALLBACK]
        if len(doubtful):
            (refit_penalised if options.regularised else refit_exactly)(doubtful)
            statuses[doubtful] = records[doubtful, STATUS]
        if is_decayed:
            if options.regularised:  # Each coefficient counts as it would in a design that does not change.
                totals[:, TRACE] = own[:, RANK] * totals[:, TOTAL_SQUARE] / totals[:, TOTAL_DECAY].clip(1)
            scales[:, first:last] = residual_scale(own, totals)

    with_means = slide
    if options.regularised and not problem.design.intercept:
        with_means = _slide(replace(problem, design=Design(problem.design.width, True)), options)
    with Progress(options.progress, count, "windows") as progress:
        run_chunks(fit_chunk, _borders(slide, 1 if in_lanes else 20) if count else [], options.threads, progress)
    extras = {"sigma": scales[0], "df_resid": scales[1]} if is_decayed else {}
    return assemble(layout, records, parts)._replace(statuses=statuses, extras=extras)


def solve_windows(problem: Problem, options: Options) -> Solution:
    """Fit every window."""
    if problem.clock is None:
        return _solve(problem, options)
    return within_horizon(problem, _HORIZON, functools.partial(_solve, options=options), options.threads)
