"""Models that lack levels of the design: each is solved in the columns that a call on its rows alone would have.

Models that meet equally many levels have equally many columns, so they make one smaller problem for any route.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.compact import gather
from ..core.crossing import Crossing, Levels
from ..core.effects import DROPPED, EFFECTS
from ..core.families import Family
from ..core.options import Options
from ..core.progress import Progress
from ..core.solution import Part, Solution
from ..core.sparse_rows import borders_of, positions_by_label, ranges
from ..core.threads import LARGEST_CHUNK, row_work, run_chunks, usable_threads
from ..engine.runtime.views import Integers
from ..inputs.blocks import Block
from ..inputs.columns import Array
from ..inputs.design import Design
from ..inputs.levels_met import Stretches, by_shape, met_in_own_rows, met_in_shared_rows
from ..inputs.own_levels import missing_cells, own_blocks
from ..inputs.problem import Problem
from .batch import Solver
from .grouped_responses import has_grouped_responses, solve_each_response

_ROWS_AT_ONCE, _CELLS_AT_ONCE = 1 << 18, 1 << 24
"""How much is copied for one smaller problem, unless a single model needs more."""


class _Piece(NamedTuple):
    models: Integers
    levels: Levels
    rows: int  # That its models read, in all.
    problem: Callable[[], Problem]


def narrow(problem: Problem, imputed: bool, columns: Integers, owners: Integers | None = None) -> Problem:
    """A problem in which row i has only the design's `columns[owners[i]]`, or every row those of the one list."""
    first = problem.design.intercept
    blocks = own_blocks(problem.predictors, first, columns, owners)
    design = Design(columns.shape[1] - first, first, absorbed=problem.design.absorbed)
    own = replace(problem, design=design, predictors=blocks, start=None)
    if problem.min_rows_by_terms:
        own.min_rows = own.columns + 1
    if problem.per_column is not None:
        own.per_column = np.ascontiguousarray(problem.per_column[:, columns[0]])
    if len(blocks) < len(problem.predictors) and not imputed:  # What has no column left still drops its rows.
        missing = np.any([missing_cells(block) for block in problem.predictors if block.shared], axis=0)
        values = own.response.values
        own.response = own.response._replace(
            values=np.where(missing[..., None], np.nan, values) if missing.any() else values
        )
    return own


class OwnLevels(NamedTuple):
    """The levels that one model meets, for solvers that are given its rows in another way than by the planner."""

    crossing: Crossing
    levels: Levels
    imputed: bool

    @classmethod
    def of(cls, problem: Problem, options: Options, met: Array | None = None) -> OwnLevels | None:
        """Those of a problem, or those that `met` marks; or None if the model lacks none."""
        if problem.categoricals is None:
            return None
        crossing, imputed = problem.categoricals.crossing, options.missing == "mean"
        met = met_in_shared_rows(problem, imputed) if met is None else met
        return None if met.all() else cls(crossing, next(by_shape(crossing, 1, *np.nonzero(met)))[1], imputed)

    def narrow(self, problem: Problem) -> Problem:
        """A problem in the model's own columns."""
        return narrow(replace(problem, categoricals=None), self.imputed, self.crossing.own_columns(self.levels))

    def widen(self, family: Family, solution: Solution) -> Solution:
        """From solutions of that problem to those of the whole design."""
        models = np.arange(len(solution.records))
        levels = tuple(met.repeat(len(models), axis=0) for met in self.levels)
        return gather(family, self.crossing, [Part(models, levels, solution)])


def _same_levels(problem: Problem, imputed: bool, columns: Integers, models: Integers) -> Problem:
    """The problem of some models that read all rows."""
    if len(models) < problem.count:
        problem = problem.map_blocks(lambda block: block.of_models(models))
    return replace(narrow(problem, imputed, columns), count=len(models))


def _pieces_of_shared_rows(problem: Problem, imputed: bool, crossing: Crossing, met: Array) -> Iterator[_Piece]:
    """Models that meet the very same levels stay together, as they can share their sums."""
    packed = np.packbits(met, axis=1)
    _, firsts, which = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    members = positions_by_label(np.broadcast_to(which, problem.count))
    step = problem.count if len(firsts) == 1 else 1 + _CELLS_AT_ONCE // problem.length
    for patterns, levels in by_shape(crossing, len(firsts), *np.nonzero(met[firsts])):
        columns = crossing.own_columns(levels)
        for at, pattern in enumerate(patterns):
            for models in np.split(members[pattern], range(step, len(members[pattern]), step)):
                build = functools.partial(_same_levels, problem, imputed, columns[at, None], models)
                own = tuple(each[at, None].repeat(len(models), axis=0) for each in levels)
                yield _Piece(models, own, len(models) * problem.length, build)


def _gathered(problem: Problem, imputed: bool, columns: Integers, firsts: Integers, counts: Integers) -> Problem:
    """The problem of stretches of `counts` models from `firsts` on, with a copy of each stretch's rows."""
    assert problem.starts is not None and problem.stops is not None
    models, starts = ranges(firsts, counts), problem.starts[firsts]
    lengths = problem.stops[firsts + counts - 1] - starts
    positions, moves = ranges(starts, lengths), (borders_of(lengths)[:-1] - starts).repeat(counts)
    rows = problem.rows_at(positions)
    own = problem.map_blocks(lambda block: block.take(rows))
    own.length, own.count, own.order = len(rows), len(models), None
    own.starts, own.stops = problem.starts[models] + moves, problem.stops[models] + moves
    return narrow(own, imputed, columns, np.arange(len(firsts)).repeat(lengths))


def _pieces_of_own_rows(problem: Problem, imputed: bool, crossing: Crossing, found: Stretches) -> Iterator[_Piece]:
    assert problem.starts is not None and problem.stops is not None
    starts, stops, lacking = problem.starts, problem.stops, found.sizes < sum(crossing.counts)
    firsts, counts = found.firsts[:-1], np.diff(found.firsts)
    if len(models := ranges(firsts[~lacking], counts[~lacking])):
        whole = functools.partial(replace, problem, count=len(models), starts=starts[models], stops=stops[models])
        yield _Piece(models, crossing.every_level(len(models)), (stops - starts)[models].sum(), whole)
    firsts, counts = firsts[lacking], counts[lacking]
    lengths, owners = stops[firsts + counts - 1] - starts[firsts], np.arange(len(firsts)).repeat(found.sizes[lacking])
    for alike, levels in by_shape(crossing, len(firsts), owners, found.levels):
        columns, labels = crossing.own_columns(levels), np.cumsum(lengths[alike]) // _ROWS_AT_ONCE
        if problem.per_column is not None:  # A problem has one such table for all its models.
            tables = problem.per_column[:, columns].swapaxes(0, 1).reshape(len(alike), -1)
            labels = labels * len(alike) + np.unique(tables, axis=0, return_inverse=True)[1].ravel()
        for at in positions_by_label(labels):
            own = alike[at]
            build = functools.partial(_gathered, problem, imputed, columns[at], firsts[own], counts[own])
            met = tuple(each[at].repeat(counts[own], axis=0) for each in levels)
            yield _Piece(ranges(firsts[own], counts[own]), met, lengths[own] @ counts[own], build)


def _solve_pieces(pieces: list[_Piece], options: Options, solve: Solver) -> list[Part]:
    """Large pieces take turns with all the threads, and then each thread takes small ones."""
    if len(pieces) == 1:
        return [Part(pieces[0].models, pieces[0].levels, solve(pieces[0].problem(), options))]
    threads, parts = options.threads or usable_threads(), {}
    work = np.array([float(rows) * row_work(sum(met.shape[1] for met in levels)) for _, levels, rows, _ in pieces])
    order, large = np.argsort(-work), np.count_nonzero(work > min(work.sum() / (2 * threads), LARGEST_CHUNK))
    borders = borders_of([len(pieces[number].models) for number in order]).tolist()
    starting = dict(zip(borders, order, strict=False))

    def task(threads: int, first: int, _: int) -> None:
        models, levels, _, problem = pieces[starting[first]]
        parts[starting[first]] = Part(
            models, levels, solve(problem(), options._replace(threads=threads, progress=False))
        )

    with Progress(options.progress, borders[-1], "models") as progress:
        run_chunks(functools.partial(task, threads), borders[: large + 1], 1, progress)
        run_chunks(functools.partial(task, 1), borders[large:], threads, progress)
    return [parts[number] for number in range(len(pieces))]


def _pieces(problem: Problem, imputed: bool, screened: Problem) -> list[_Piece]:
    """There are none if no model lacks a level in the rows that are usable in `screened`."""
    assert problem.categoricals is not None
    crossing, plain = problem.categoricals.crossing, replace(problem, categoricals=None, keys=None)
    if problem.starts is None:
        met = met_in_shared_rows(screened, imputed)
        return [] if met.all() else list(_pieces_of_shared_rows(plain, imputed, crossing, met))
    found = next(
        (each for each in met_in_own_rows(screened, imputed) if (each.sizes < sum(crossing.counts)).any()), None
    )
    return [] if found is None else list(_pieces_of_own_rows(plain, imputed, crossing, found))


def _without_rows_that_effects_drop(problem: Problem, solution: Solution) -> Problem:
    """A problem in which the rows are unusable that have an absorbed level without an effect."""
    models = np.arange(problem.count)[:, None]
    if problem.starts is not None and problem.stops is not None:
        models, sizes = np.zeros((1, problem.length), np.int64), problem.stops - problem.starts
        models[0, problem.rows_at(ranges(problem.starts, sizes))] = np.arange(problem.count).repeat(sizes)
    kept = []
    for number, (factor, block) in enumerate(zip(problem.design.absorbed, problem.factors, strict=True)):
        effects = solution.extras[EFFECTS.format(number)]
        kept.append(np.isin(models * factor.size + block.values[..., 0], effects.rows * factor.size + effects.places))
    kept_or_nan = np.where(np.all(kept, axis=0), 0.0, np.nan)[..., None]
    return replace(
        problem, offset=Block(kept_or_nan if problem.offset is None else kept_or_nan + problem.offset.values)
    )


def solve_in_own_levels(problem: Problem, options: Options, solve: Solver) -> Solution:
    """Fit a problem that has categoricals. `solve` fits one whose models all have every column."""
    assert problem.categoricals is not None
    crossing, imputed = problem.categoricals.crossing, options.missing == "mean"

    def solve_pieces(pieces: list[_Piece]) -> Solution:
        if not pieces:
            return solve(replace(problem, categoricals=None), options)
        return gather(problem.family, crossing, _solve_pieces(pieces, options, solve))

    pieces = _pieces(problem, imputed, problem) if problem.count and problem.length else []
    if has_grouped_responses(problem) and (pieces or problem.factors):
        return solve_each_response(problem, options, functools.partial(solve_in_own_levels, solve=solve))
    solution = solve_pieces(pieces)
    # Only the solver finds the rows that absorbed effects drop. If they take a level along, its model is aliased.
    is_overlapping = problem.layout in ("rolling", "draws")
    if problem.factors and not is_overlapping and solution.extras[DROPPED][solution.flagged].any():
        pieces = _pieces(problem, imputed, _without_rows_that_effects_drop(problem, solution))
        return solve_pieces(pieces) if pieces else solution
    return solution
