"""Newton's method on the slopes and effects of all the models together.

Each sweep sums the rows less the effects so far, and the projection solves only for what those still miss. So early
steps can be solved loosely, and errors never add up. Least squares needs one sweep, or two if much cancels.
"""

import numpy as np

from ...core.options import Options
from ...core.threads import Progress
from ...engine.absorbed import update
from ...engine.absorbed.common import EIGHT
from ...engine.absorbed.graph import BETWEEN, HIGHEST, LOWEST, UNUSABLE, count_rows, prune, set_aside
from ...engine.absorbed.sweep import NEWTON, PROJECT, SKIP, START, Workspace, classify, sweep
from ...engine.rows.lookups import FIRST_LEVEL, LEFT_OUT
from ...engine.rows.state import TILE, Model, Rows, Settings, Sums
from ...engine.runtime.views import Floats
from ...inputs.columns import Array
from ...inputs.problem import Problem
from ..batch import request_for, settings_for
from .columns import Elimination, eliminate
from .graph import Graph, zeros
from .projection import Change, Projection

_PATIENCE = 10
"""Steps after which each is solved closely, and checked for separation."""

_SAFE_REACH, _LEVEL_REACH = 0.3, 3.0
"""A step that moves no row this far lowers the loss; and no level of factor 0 moves further on its own account."""

_MOST_PROJECTIONS, _MOST_RETREATS = 10, 60

_NOTHING = np.empty(0)


def _plain_settings(problem: Problem) -> Settings:
    """The settings of passes that form no standard errors."""
    return settings_for(problem.family.likelihood, request_for(problem, Options()), TILE, False)


def _workspace(settings: Settings) -> Workspace:
    return Rows.new(settings), Model.new(settings), Sums.new(settings)


class Iteration:
    """The estimates so far. The linear predictor is (X - D table[:, :q]) coef - D table[:, q] + offset."""

    def __init__(self, graph: Graph, options: Options, progress: Progress) -> None:
        problem, count, q = graph.problem, graph.count, graph.problem.columns
        self.graph, self.progress, self.q, self.linear = graph, progress, q, problem.family.linear
        self.request, self.tol = request_for(problem, options), max(options.tol, 1e-11)
        self.parts, self.width = graph.parts_for(graph.positions, graph.levels), -(-(q + 2) // EIGHT) * EIGHT
        self._drop_rows()
        self.table, self.sums = zeros(graph.levels, self.width), zeros(self.parts, graph.levels, self.width)
        self.table[LEFT_OUT, q] = np.nan
        self.projected = graph.project(problem, graph.codes, self.table)
        self.settings = _plain_settings(self.projected)
        self.projection = Projection(graph, self.counts, self.width) if len(graph.borders) > 1 else None
        self.row_weights = np.empty(graph.positions if self.projection else 0)
        self.etas = _NOTHING, _NOTHING  # Of the last sweep but one, and of the last.

        self.tasks = np.where(self.weights > 0, PROJECT if self.linear else START, SKIP).astype(np.int8)
        self.shapes = np.full(count, self.request.shape or np.inf)
        self.coef, self.step, self.direction = np.zeros((3, count, q))
        self.loss, self.reach = np.full((2, count), np.inf)
        self.steps, self.projections, self.retreats, self.failures = np.zeros((4, count), np.int64)
        self.sweeps, self.unfinished, self.separated = 0, np.zeros(count, bool), np.zeros(count, bool)
        self.given = np.zeros((count, q + 1))  # The root mean square of each column, and of the response.
        self.raw_squares = self.total_squares = np.zeros(count)  # Of a linear model's response: about 0, and its mean.
        self.aliased, self.once_clear = np.zeros((2, count, q), bool)
        self.dependencies = np.zeros((count, q, q))
        self.level_direction, self.unreleased = _NOTHING, graph.codes  # The codes before any separation.

    def _drop_rows(self) -> None:
        """Find the rows that cannot be used, and drop those that say nothing about the slopes."""
        graph, problem = self.graph, self.graph.problem
        self.kinds, totals = np.empty(graph.positions, np.int8), np.zeros((self.parts, graph.count, 2))
        settings = _plain_settings(problem)
        arguments = problem.source(), graph.origins, self.kinds, totals
        family = problem.family.likelihood
        graph.each_part(lambda *where: classify(family, _workspace(settings), *arguments, *where), self.parts)
        self.weights, responses = totals.sum(axis=0).T
        self.typical = np.fmin(responses / self.weights, 1.0).clip(1e-300)

        self.counts, self.dropped = np.zeros((graph.levels, 4), np.int32), np.zeros((graph.count, 2))
        if graph.has_nulls or self.kinds.max(initial=0) == UNUSABLE:
            set_aside(graph.codes, self.kinds)
        graph.each_factor(lambda k: count_rows(graph.codes[k], self.kinds, self.counts))
        repeats = _NOTHING if problem.frequencies is None else graph.by_position(problem.frequencies).astype(float)
        scratch = tuple(np.empty(shape, np.int32) for shape in (graph.levels, graph.codes.shape, (graph.codes.size, 2)))
        graph.each(
            prune, graph.codes, self.kinds, repeats, graph.origins, graph.borders, self.counts, scratch, self.dropped
        )
        self.present = (self.counts[:, LOWEST] | self.counts[:, HIGHEST] | self.counts[:, BETWEEN]) > 0
        self.present[:FIRST_LEVEL] = False

    def _sweep(self) -> Floats:
        """The models' totals, as `sweep` leaves them. The levels' go to ``sums[0]``."""
        graph, family, q = self.graph, self.graph.problem.family.likelihood, self.q
        if not self.linear and self.sweeps >= _PATIENCE:
            self.etas = self.etas[1], self.etas[0] if len(self.etas[0]) else np.empty(graph.positions)
        projected = self.projected if self.sweeps else graph.without_dropped(graph.problem, graph.codes)
        totals = np.zeros((self.parts, graph.count, q + 2, q + 1))
        models, by_position = (self.tasks, self.coef, self.shapes, self.typical), (self.row_weights, self.etas[1])
        arguments = (
            projected.source(),
            (graph.origins, graph.borders, graph.codes),
            models,
            by_position,
            self.sums,
            totals,
        )

        def task(first: int, last: int, part: int) -> None:
            scratch = zeros(self.width, TILE), zeros(TILE, self.width)
            sweep(family, _workspace(self.settings), scratch, *arguments, first, last, part)

        graph.each_part(task, self.parts)
        if self.parts > 1:
            graph.each_part(self._merge_sums, self.parts)
        self.sweeps += 1
        self.progress.reach(self.sweeps)
        return np.asarray(totals.sum(axis=0))

    def _merge_sums(self, first: int, last: int, part: int) -> None:
        own = np.array_split(self.sums, self.parts, axis=1)[part]
        for more in own[1:]:
            own[0] += more

    def _retreat(self, models: Array) -> None:
        """Take back half of the last step, or more of a wild one."""
        kept = np.where(models, np.fmin(0.5, 8 / self.reach), 1.0)
        self.coef -= (1 - kept[:, None]) * self.step
        self.step *= kept[:, None]
        self.reach, self.retreats = self.reach * kept, self.retreats + models
        for k in range(len(self.graph.borders)):
            own, share = self.table[self.graph.span(k)], self.graph.each_level(kept, k)
            own[:, self.q] += (1 - share) * own[:, self.q + 1]
            own[:, self.q + 1] *= share

    def _release(self, models: Array, extents: Floats) -> Array:
        """Leave out the rows that the last step proves separated, and return which models had any."""
        graph, q, moved = self.graph, self.q, np.zeros(self.graph.count)
        if not len(self.level_direction):
            self.level_direction, self.unreleased = np.zeros(graph.levels), graph.codes.copy()
        graph.each(update.release, graph.origins, self.kinds, *self.etas, graph.codes, moved, models)
        if (first := (moved > 0) & ~self.separated).any():
            scale = np.where(first, 1 / moved, 0.0)
            slopes = np.where(abs(self.step) * extents > 1e-5 * moved[:, None], self.step, 0.0) * scale[:, None]
            self.direction += slopes
            for k in range(len(graph.borders)):
                own = self.table[graph.span(k)]
                taken = (own[:, :q] * graph.each_level(slopes, k)).sum(axis=1)
                self.level_direction[graph.span(k)] += own[:, q + 1] * graph.each_level(scale, k) - taken
        self.separated |= moved > 0
        self.loss[moved > 0] = self.reach[moved > 0] = np.inf
        return np.asarray(moved > 0)

    def _accuracy(self) -> Floats:
        """The share of its error that each model's projection may leave, which keeps the convergence quadratic."""
        closely = (self.tasks == PROJECT) | (self.steps >= _PATIENCE)
        return np.where(closely, 1e-3 * min(self.tol, 1e-7), (0.003 * self.reach**2).clip(1e-11, 0.01))

    def _move(self, totals: Floats, models: Array, accuracy: Floats) -> tuple[Elimination, Floats, Floats]:
        """Update some models' effects. Return the elimination, the effects' reach and what the Gram matrices lose."""
        graph, q, sums = self.graph, self.q, self.sums[0]
        squares, weights = np.einsum("bjj->bj", totals[:, : q + 1]).copy(), totals[:, q + 1, q]
        if self.sweeps == 1:
            scores = graph.total(sums[graph.span(-1), q], -1)
            self.raw_squares, self.total_squares = totals[:, q, q], totals[:, q, q] - scores * (scores / weights)
            self.given = np.nan_to_num(np.sqrt(squares / weights[:, None]))
        change = Change(sums, sums, np.zeros_like(squares), np.zeros(graph.count, bool))
        if self.projection:
            squares[:, q] += 0 if self.linear else weights
            change = self.projection.solve(sums, self.row_weights, squares, accuracy, models)
        self.failures += change.exhausted
        limits = np.where(self.linear | (self.tasks == START), np.inf, _LEVEL_REACH * (self.tasks == NEWTON))
        removed, reach = (
            np.zeros((self.parts, graph.count, q + 1, self.width)),
            np.zeros((self.parts, *graph.borders[:, 1:].shape)),
        )
        arguments = graph.borders, sums, change.effects, change.residual, self.coef, limits, self.table, removed, reach
        graph.each_part(lambda *where: update.move_effects(*arguments, models, *where), self.parts)
        removed, reach = removed.sum(axis=0), reach.max(axis=0).sum(axis=0)
        given, removed = self.given * np.sqrt(weights[:, None]), removed[models, :, : q + 1]
        found = eliminate(totals[models, : q + 1], removed, change.errors[models], given[models])
        return found, np.where(change.exhausted, np.maximum(reach, _SAFE_REACH), reach)[models], removed

    def _note_columns(self, found: Elimination, models: Array, is_close: Array) -> None:
        q = self.q
        self.aliased[models] = found.aliased[:, :q]
        self.once_clear[models] |= is_close[:, None] & found.trusted[:, :q] & (found.margins[:, :q] > 1e3)
        terms, given = abs(found.basis[:, :q, :q]) * found.sizes[:, None, :q], self.norms[models, :q, None]
        is_real = terms > 1e-8 * terms.sum(axis=2, keepdims=True) + 1e-12 * given
        self.dependencies[models] = (
            found.basis[:, :q, :q] * (is_real | np.eye(q, dtype=bool)) * found.aliased[:, :q, None]
        )

    def _advance(self, totals: Floats, models: Array) -> None:
        """Take a step in some models, and choose their next tasks."""
        q, accuracy, tasks = self.q, self._accuracy(), self.tasks[models]
        found, reach, removed = self._move(totals, models, accuracy)
        own, accuracy, lanes = totals[models], accuracy[models], q + self.linear
        self.norms = self.given * np.sqrt(totals[:, q + 1, q, None])
        self._note_columns(found, models, accuracy <= 1e-6)
        # A column's error changes classical variances by its square, and others by itself.
        errors = np.where(found.aliased, 0.0, np.where(found.trusted, found.errors, np.inf))[:, :lanes].max(
            axis=1, initial=0
        )
        stepping = tasks != PROJECT
        step = np.where(stepping[:, None], -found.basis[:, q, :q], 0.0)
        reach += (abs(step) * own[:, q + 1, :q]).sum(axis=1)
        decrement = (step * (own[:, :q, q] - removed[:, :q, q])).sum(axis=1) + removed[:, q, q]
        is_noise = (reach >= self.reach[models]) & (reach < _SAFE_REACH) & (decrement <= 1e-20 * own[:, q + 1, q])
        is_small = (reach**2 <= 0.1 * self.tol) & (accuracy * reach <= 1e-3 * self.tol)
        converged = (tasks == NEWTON) & (is_small | is_noise)
        is_plain = self.graph.problem.family.likelihood.CANONICAL and not self.request.robust
        finished = np.where(stepping, converged & is_plain & (errors <= 0.1 * self.tol), errors <= self.tol**2)

        self.step[models], self.reach[models] = step, reach
        self.coef[models] += step
        self.loss[models] = np.where(tasks == START, np.inf, own[:, q, q])
        self.steps[models] += stepping
        self.projections[models] += ~stepping
        self.tasks[models] = np.where(finished, SKIP, np.where(stepping & ~converged, NEWTON, PROJECT))

    def _give_up(self, models: Array) -> None:
        self.tasks[models] = SKIP
        self.unfinished |= models

    def run(self) -> None:
        """Carry out the models' tasks, until each has converged or is `unfinished`."""
        q, went_back = self.q, np.zeros(self.graph.count, bool)
        while (live := self.tasks != SKIP).any():
            totals = self._sweep()
            is_finite, stepping = np.isfinite(totals).all(axis=(1, 2)), self.tasks == NEWTON
            worse = stepping & ~(is_finite & ((totals[:, q, q] <= self.loss) | (self.reach < _SAFE_REACH)))
            self._give_up(live & ~stepping & ~is_finite)
            live &= is_finite & ~worse
            if len(self.etas[0]) and (suspects := live & stepping & ~went_back & (self.steps > 0)).any():
                released = self._release(suspects, totals[:, q + 1, :q])
                live, worse = live & ~released, worse & ~released
                went_back = worse | released
            else:
                went_back = worse
            if worse.any():
                self._retreat(worse)
            if live.any():
                self._advance(totals, live)
            spent = (self.tasks == NEWTON) & (self.steps >= self.request.max_iter)
            spent |= (self.projections >= _MOST_PROJECTIONS) | (self.retreats >= _MOST_RETREATS) | (self.failures > 2)
            self._give_up(spent & (self.tasks != SKIP))

    def resume(self, models: Array, shapes: Floats) -> None:
        """Carry on with new shapes for some models."""
        self.shapes[models], self.tasks[models], self.loss[models] = shapes[models], NEWTON, np.inf
        self.reach[models] = 0.01
        self.steps[models] = self.projections[models] = 0
        self.run()
