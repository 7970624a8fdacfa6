"""Windows whose weights fall with age."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..core.options import Options
from ..core.progress import Progress
from ..core.solution import Solution, concatenate
from ..core.sparse_rows import borders_of, positions_by_label, ranges
from ..core.threads import even_borders, run_chunks
from ..engine.fitting.horizon import cut_to_horizon
from ..engine.fitting.records import N_DROPPED, NOBS
from ..engine.rows.source import NO_CODE
from ..engine.runtime.views import Integers
from ..inputs.blocks import Block
from ..inputs.columns import Array
from ..inputs.own_levels import missing_cells
from ..inputs.problem import Problem
from .batch import Solver

_REFIT_HORIZON = 64
"""The half-lives after which a refit leaves a row out. Its weight is then under 6e-20."""

_CELLS_AT_ONCE = 1 << 22


def _by_position(problem: Problem, values: Array) -> Array:
    return values if problem.order is None else values[problem.order]


def _usable_and_dropped(problem: Problem) -> tuple[Array, Array]:
    """Which positions have a row that counts, and which a row that lacks a value."""
    missing = np.zeros(problem.length, bool)
    for _, block in problem.blocks():
        is_plain = isinstance(block.values, np.ndarray) and block.missing == NO_CODE
        if not is_plain or np.isnan(block.values.min(initial=0)):  # A minimum clears most blocks without a mask.
            missing |= missing_cells(block)[0]
    counts = True if problem.weights is None else problem.weights.values.ravel() != 0
    return _by_position(problem, counts & ~missing), _by_position(problem, counts & missing)


def ticks_of(problem: Problem) -> Integers:
    """The time of each position."""
    assert problem.clock is not None
    return _by_position(problem, problem.clock.values.ravel())


def within_horizon(
    problem: Problem, horizon: int, solve: Callable[[Problem], Solution], threads: int | None
) -> Solution:
    """Solve windows without rows that are over `horizon` half-lives older than their latest, but count those too."""
    starts, stops, (usable, dropped) = problem.starts, problem.stops, _usable_and_dropped(problem)
    assert starts is not None and stops is not None
    used, cut, least = borders_of(usable), np.empty_like(starts), max(problem.min_rows, problem.columns + 1)
    cut_to_horizon(starts, stops, ticks_of(problem), used, horizon * problem.halflife, least, cut)
    solution = solve(replace(problem, starts=cut))
    if np.array_equal(cut, starts):
        return solution
    counts = {NOBS: used} | ({N_DROPPED: borders_of(dropped)} if dropped.any() else {})

    def recount(first: int, last: int) -> None:
        for field, running in counts.items():
            solution.records[first:last, field] = running[stops[first:last]] - running[starts[first:last]]

    run_chunks(recount, even_borders(problem.count, 200), threads)
    return solution


def _copies(problem: Problem, starts: Integers, stops: Integers, usable: Array, ticks: Integers) -> Problem:
    """Some windows, each with its own copy of its rows and the decay in their weights."""
    sizes = stops - starts
    ends = np.cumsum(sizes)
    positions = ranges(starts, sizes)
    rows = problem.rows_at(positions)
    window, counts = np.repeat(np.arange(len(sizes)), sizes), usable[positions]
    latest = np.array(starts)
    np.maximum.at(latest, window, positions * counts)
    ages = (ticks[latest[window]] - ticks[positions]).view(np.uint64) / problem.halflife
    decay = np.exp2(-np.minimum(ages, 300))  # A weight of 0 would change what counts as a row.
    if not problem.family.linear:  # A dispersion is estimated for weights that average 1.
        decay *= (np.bincount(window, counts).clip(1) / np.bincount(window, decay * counts).clip(1))[window]
    copied = replace(problem, clock=None, length=len(rows), count=len(sizes)).map_blocks(lambda block: block.take(rows))
    copied.weights = Block(decay[None, :, None] * (1.0 if copied.weights is None else copied.weights.values))
    return replace(copied, order=None, starts=ends - sizes, stops=ends)


def refit_decayed(problem: Problem, options: Options, solve: Solver) -> Solution:
    """Fit each window afresh with its own weights, as any family and any robust errors can be."""

    def refit(windows: Problem) -> Solution:
        starts, stops = windows.starts, windows.stops
        assert starts is not None and stops is not None
        usable, ticks, parts = _usable_and_dropped(windows)[0], ticks_of(windows), []
        pieces = np.cumsum(stops - starts) * (windows.columns + 8) // _CELLS_AT_ONCE
        with Progress(options.progress, windows.count, "windows") as progress:
            for own in positions_by_label(pieces):
                copies = _copies(windows, starts[own], stops[own], usable, ticks)
                parts.append(solve(copies, options._replace(progress=False)))
                progress.reach(int(own.max(initial=-1)) + 1)
        return concatenate(parts)

    solution = within_horizon(problem, _REFIT_HORIZON, refit, options.threads)
    if not problem.family.linear:
        return solution
    plain = solve(replace(problem, cluster=None, clusters=0), Options(threads=options.threads, progress=False))
    return solution._replace(extras={**solution.extras, **plain.extras})  # Those have sigma, allowing for the decay.
