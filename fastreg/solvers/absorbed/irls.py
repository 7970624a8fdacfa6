"""Newton's method on the slopes and effects of all the models together.

Each sweep sums the rows less the effects so far, and the projection solves only for what those still miss. So early
steps can be solved loosely, and errors never add up. Least squares needs one sweep, or two if much cancels.
"""

import numpy as np

from ...core.options import Options
from ...core.progress import Progress
from ...engine.absorbed import update
from ...engine.absorbed.sweep import NEWTON, PROJECT, SKIP, START, sweep
from ...engine.rows.lookups import LEFT_OUT
from ...engine.rows.state import TILE
from ...engine.runtime.simd import EIGHT
from ...engine.runtime.structs import aligned_floats
from ...engine.runtime.views import Floats
from ...inputs.columns import Array
from ..batch import request_for
from .columns import Elimination, eliminate
from .graph import Graph
from .projection import Change, Projection
from .pruning import plain_settings, prune_rows, workspace_for

_PATIENCE = 10
"""Steps after which each is solved closely, and checked for separation."""

_SAFE_REACH, _LEVEL_REACH = 0.3, 3.0
"""A step that moves no row this far lowers the loss; and no level of factor 0 moves further on its own account."""

_MOST_PROJECTIONS, _MOST_RETREATS = 10, 60

_NOTHING = np.empty(0)


class Iteration:
    """The estimates so far. The linear predictor is (X - D table[:, :q]) coef - D table[:, q] + offset."""

    def __init__(self, graph: Graph, options: Options, progress: Progress) -> None:
        problem, count, q = graph.problem, graph.count, graph.problem.columns
        self.graph, self.progress, self.q, self.linear = graph, progress, q, problem.family.linear
        self.request, self.tol = request_for(problem, options), max(options.tol, 1e-11)
        self.parts, self.width = graph.parts_for(graph.positions, graph.levels), -(-(q + 2) // EIGHT) * EIGHT
        self.rows = prune_rows(graph, self.parts)
        self.table = aligned_floats(graph.levels, self.width)
        self.sums = aligned_floats(self.parts, graph.levels, self.width)
        self.table[LEFT_OUT, q] = np.nan
        self.origins: list[Floats] = []
        self.settings = plain_settings(graph.project(problem, []))
        self.projection = Projection(graph, self.rows.counts, self.width) if len(graph.borders) > 1 else None
        is_weighted = not self.linear or problem.weights is not None
        self.row_weights = np.empty(graph.positions if self.projection and is_weighted else 0)
        self.etas = _NOTHING, _NOTHING  # Of the last sweep but one, and of the last.

        self.tasks = np.where(self.rows.weights > 0, PROJECT if self.linear else START, SKIP).astype(np.int8)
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

    def tables(self, codes: Array) -> list[tuple[Array, Floats]]:
        """What to take off the rows, in turn."""
        return [(codes[0], origins) for origins in self.origins] + [(own, self.table) for own in codes]

    def whole_table(self) -> Floats:
        return sum(self.origins, self.table)

    def _set_origins_apart(self) -> None:
        """Give factor 0's present effects on the columns a table of their own.

        Far from 0, float64 is too coarse for a column's effects. What it loses can then be held in the usual table.
        """
        own = self.graph.span(0), slice(self.q)
        self.origins = [aligned_floats(*self.table.shape)]
        self.origins[0][own], self.table[own] = self.table[own], 0.0

    def _sweep(self) -> Floats:
        """The models' totals, as `sweep` leaves them. The levels' go to ``sums[0]``."""
        graph, family, q = self.graph, self.graph.problem.family.likelihood, self.q
        if not self.linear and self.sweeps >= _PATIENCE:
            self.etas = self.etas[1], self.etas[0] if len(self.etas[0]) else np.empty(graph.positions)
        if self.sweeps:
            projected = graph.project(graph.problem, self.tables(graph.codes))
        elif self.rows.dropped.any() or self.rows.counts[LEFT_OUT].any():
            projected = graph.without_dropped(graph.problem, graph.codes)
        else:  # A new workspace has the offset 0.
            projected = graph.project(graph.problem, [])
        totals = np.zeros((self.parts, graph.count, q + 2, q + 1))
        models, by_position = (self.tasks, self.coef, self.shapes, self.rows.typical), (self.row_weights, self.etas[1])
        arguments = projected.source(), graph.structure, models, by_position, self.sums, totals

        def task(first: int, last: int, part: int) -> None:
            scratch = aligned_floats(self.width, TILE), aligned_floats(TILE, self.width)
            sweep(family, workspace_for(self.settings), scratch, *arguments, first, last, part)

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
        graph.each(update.release, graph.origins, self.rows.kinds, *self.etas, graph.codes, moved, models)
        if (first := (moved > 0) & ~self.separated).any():
            scale = np.where(first, 1 / moved, 0.0)
            slopes = np.where(abs(self.step) * extents > 1e-5 * moved[:, None], self.step, 0.0) * scale[:, None]
            self.direction += slopes
            table = self.whole_table()
            for k in range(len(graph.borders)):
                own = table[graph.span(k)]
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
            squares[:, q] += 0 if self.linear else 0.01 * weights
            change = self.projection.solve(sums, self.row_weights, squares, accuracy, models)
        self.failures += change.exhausted
        limits = np.where(self.linear | (self.tasks == START), np.inf, _LEVEL_REACH * (self.tasks == NEWTON))
        removed = np.zeros((self.parts, graph.count, q + 1, self.width))
        reach = np.zeros((self.parts, len(graph.borders), graph.count))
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
        if self.sweeps == 1 and (found.sizes[:, :q] < 1e-7 * self.norms[models, :q]).any():
            self._set_origins_apart()
        # A column's error changes classical variances by its square, and others by itself.
        errors = np.where(found.aliased, 0.0, np.where(found.trusted, found.errors, np.inf))
        errors = errors[:, :lanes].max(axis=1, initial=0)
        stepping = tasks != PROJECT
        step = np.where(stepping[:, None], -found.basis[:, q, :q], 0.0)
        reach += (abs(step) * own[:, q + 1, :q]).sum(axis=1)
        decrement = (step * (own[:, :q, q] - removed[:, :q, q])).sum(axis=1) + removed[:, q, q]
        is_noise = (reach >= self.reach[models]) & (reach < _SAFE_REACH) & (decrement <= 1e-20 * own[:, q + 1, q])
        is_small = (reach**2 <= 0.1 * self.tol) & (accuracy * reach <= 1e-3 * self.tol)
        converged = (tasks == NEWTON) & (is_small | is_noise)
        # Steps that end far more suddenly than Newton's do were along a direction that has sunk below rounding.
        is_late = (self.steps[models] > _PATIENCE) & (self.reach[models] > 0.1) & (self.reach[models] < np.inf)
        self.unfinished[models] |= converged & is_late & (reach < 1e-3 * self.reach[models] ** 2)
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
