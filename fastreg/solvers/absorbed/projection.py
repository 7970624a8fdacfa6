"""Solving D'WD change = sums, for all columns and all models at once."""

from typing import NamedTuple

import numpy as np

from ...engine.absorbed import schur
from ...engine.absorbed.cells import BLOCK, list_cells, weigh_cells
from ...engine.absorbed.schur import BEST, DIRECTION, GOAL, LATEST, LEAST, RESIDUAL
from ...engine.runtime.structs import aligned_floats
from ...engine.runtime.views import Floats
from ...inputs.columns import Array
from .graph import Graph
from .preconditioner import Preconditioner

MAX_STEPS = 2_000

_TRIAL = 2
"""The steps over which the rate of convergence is judged."""

_CLOSE_SOLVE = 50.0
"""The logarithm of the factor by which a close solve lowers r'M^-1 r."""

_FLOOR = 1e-26
"""A residual under this share of a column's sum of squares may be a rounding error."""

_NO_CHANGE = np.empty((0, 0))


class Change(NamedTuple):
    """A solution, its residual in the levels of all factors but 0, and each model's and column's squared error."""

    effects: Floats
    residual: Floats
    errors: Floats
    exhausted: Array


class Projection:
    """The cells, which do not depend on the weights, and the preconditioner, which outlasts small changes of them."""

    def __init__(self, graph: Graph, counts: Array, width: int) -> None:
        self.graph, self.others, self.width = graph, int(graph.borders[0, 0]), width
        factors, positions = len(graph.borders), graph.positions
        self.spans, self.cell_of = np.zeros((graph.levels, 2), np.int32), np.empty(positions, np.int32)
        self.cells, self.weights = np.empty((positions + schur.AHEAD, factors - 1), np.int32), np.empty(positions)
        parts = min(graph.parts_for(positions, 1), 2)
        latest, merged = np.empty((parts, self.others), np.int32), np.empty(positions, np.int32)

        def task(*where: int) -> None:
            scratch = merged, latest, np.empty(BLOCK, np.int32)
            list_cells(graph.structure, counts, scratch, (self.spans, self.cells, self.weights, self.cell_of), *where)

        graph.each_part(task, parts)
        cell_counts = graph.total(np.diff(self.spans[graph.span(0)])[:, 0], 0)
        parts = graph.parts_for(int(cell_counts.sum()), 4 * self.others)
        self.products, self.change = aligned_floats(parts, self.others, width), aligned_floats(graph.levels, width)
        self.preconditioner = Preconditioner(graph, (self.spans, self.cells, self.weights), cell_counts)

    def _multiply(self, sums: Floats, totals: Floats, vector: Floats, change: Floats, active: Array) -> None:
        structure = self.graph.borders, self.spans, self.cells, self.weights, totals
        arguments = structure, sums, vector, change, self.products, active
        self.graph.each_part(lambda *where: schur.multiply(*arguments, *where), len(self.products))

    def _residual(self, sums: Floats, totals: Floats, vector: Floats, active: Array, lanes: int) -> Floats:
        """What `vector` and factor 0's response to it, which goes to `change`, leave of the other levels' sums."""
        self._multiply(sums, totals, vector, self.change, active)
        residual: Floats = sums[: self.others] - self.products.sum(axis=0)
        residual[:, lanes:] = 0.0
        return residual

    def solve(self, sums: Floats, row_weights: Floats, squares: Floats, accuracy: Floats, models: Array) -> Change:
        """Reduce some `models`' residuals by a factor of `accuracy`. `squares` (models, columns) sizes the columns.

        Empty `row_weights` stand for ones.
        """
        graph, borders, lanes = self.graph, self.graph.borders, squares.shape[1]
        if len(row_weights):
            graph.each(weigh_cells, graph.structure, self.spans, self.cell_of, row_weights, self.weights, models)
        totals, vectors = np.ascontiguousarray(sums[:, lanes]), aligned_floats(6, self.others, self.width)
        vectors[RESIDUAL] = self._residual(sums, totals, vectors[BEST], models, lanes)
        norms, jacobi = np.zeros((graph.count, 3, self.width)), self.preconditioner.diagonal(totals)
        norms[:, [LATEST, LEAST]] = np.inf
        active, may_factor = models.copy(), np.ones(graph.count, bool)

        def advance(first: int, last: int) -> None:
            schur.step(borders, totals, jacobi, self.products, vectors, norms, active, first, last)
            for pair, factor in self.preconditioner.factors.items():
                schur.precondition(borders, pair, factor, vectors, active, first, last)
            schur.turn(borders, vectors, norms, active, first, last)

        graph.each(advance)
        earlier = norms[:, LEAST].copy()
        norms[:, GOAL, :lanes] = np.maximum(accuracy[:, None] ** 2 * earlier[:, :lanes], _FLOOR * squares)
        active &= (earlier > norms[:, GOAL]).any(axis=1)
        for steps in range(1, MAX_STEPS + 1):
            if not active.any():
                break
            self._multiply(sums, totals, vectors[DIRECTION], _NO_CHANGE, active)
            graph.each(advance)
            if steps % _TRIAL:
                continue
            least, unfinished = norms[:, LEAST].copy(), (norms[:, LEAST] > norms[:, GOAL]) & (norms[:, LATEST] > 0)
            paces = np.where(unfinished, _TRIAL / np.log(earlier / least), 0.0)
            remaining, earlier = np.fmax.reduce(paces * np.log(least / norms[:, GOAL]), axis=1), least
            # A pause in the progress says little early on.
            needed = np.minimum(_CLOSE_SOLVE * paces.max(axis=1), 24.0 * steps)
            slow = self.preconditioner.improve(active & may_factor & (remaining > 16), needed)
            if slow.any():  # Start again from here, with no step to take, as the norm has changed.
                jacobi, may_factor = self.preconditioner.diagonal(totals), may_factor & ~slow
                for k in range(1, len(borders)):
                    vectors[DIRECTION, graph.span(k)] *= ~graph.each_level(slow, k)[:, None]
                for norm in (LATEST, LEAST):
                    norms[:, norm][slow[:, None] & unfinished] = np.inf
                active, waiting = slow, active & ~slow
                graph.each(advance)
                active |= waiting
        self.change[: self.others] = vectors[BEST]
        residual = self._residual(sums, totals, vectors[BEST], models, lanes)
        # The error exceeds the residual by at most the preconditioned condition number.
        return Change(self.change, residual, 100 * norms[:, LEAST, :lanes], active)
