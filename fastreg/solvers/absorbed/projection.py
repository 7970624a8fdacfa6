"""Solving D'WD change = sums, for all columns and all models at once."""

import itertools
from typing import NamedTuple

import numpy as np

from ...engine.absorbed import laplacian, schur
from ...engine.absorbed.cells import BLOCK, list_cells, weigh_cells
from ...engine.absorbed.schur import BEST, DIRECTION, GOAL, LATEST, LEAST, RESIDUAL
from ...engine.runtime.structs import aligned_floats
from ...engine.runtime.views import Floats, Integers
from ...inputs.columns import Array
from .graph import Graph

MAX_STEPS = 2_000

_FEW_LEVELS = 32
"""Conjugate gradients need at most a step for each level, so up to here a diagonal preconditioner will do."""

_TRIAL, _SLOW = 2, 32
"""After each trial of so many steps, a model that seems to need more than `_SLOW` others gets a new factor."""

_MOST_STRANDS = 4
"""Strands save steps, each of which passes over all the cells. So an edge gets as many as there are cells an edge."""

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
        self.structure, parts = (graph.origins, graph.borders, graph.codes), min(graph.parts_for(positions, 1), 2)
        self.latest, merged = np.empty((parts, self.others), np.int32), np.empty(positions, np.int32)

        def task(*where: int) -> None:
            scratch = merged, self.latest, np.empty(BLOCK, np.int32)
            list_cells(self.structure, counts, scratch, (self.spans, self.cells, self.cell_of), *where)

        graph.each_part(task, parts)
        self.cell_counts = graph.total(np.diff(self.spans[graph.span(0)])[:, 0], 0)
        parts = graph.parts_for(int(self.cell_counts.sum()), 4 * self.others)
        self.products, self.change = aligned_floats(parts, self.others, width), aligned_floats(graph.levels, width)
        self.is_large = np.diff(graph.borders) > _FEW_LEVELS  # (factors, models)
        self.is_large[0] = True
        self.is_factored = np.zeros(graph.count, bool)
        self.factors: dict[tuple[int, int], tuple[Integers, Array, Floats, Floats]] = {}

    def _factor_model(self, pair: tuple[int, int], model: int, scales: Floats) -> tuple[Array, Floats]:
        """The entries of one model's factor for the graph of a pair. The smaller factor's busiest levels go last."""
        graph = self.graph
        first, second = (np.arange(*graph.borders[k, model : model + 2], dtype=np.int32) for k in pair)
        cells = int(self.cell_counts[model])
        out, latest = (*np.empty((2, cells), np.int32), np.empty(cells)), self.latest[0]
        latest[second], levels = -1, tuple(graph.borders[0, model : model + 2].tolist())
        edges = laplacian.list_edges((self.spans, self.cells, self.weights), levels, pair, latest, out)
        lower, upper = out[0][:edges] - first[0], out[1][:edges] - second[0]
        order = np.argsort(np.bincount(upper, minlength=len(second)) + np.random.default_rng(0).random(len(second)))
        nodes, places = np.append(first, second[order]), (len(first) + np.argsort(order)).astype(np.int32)
        skipped, own, count = 0 if pair[0] else len(first), np.empty(len(nodes)), -1
        lasting = edges if pair[0] else np.count_nonzero(lower[1:] == lower[:-1])
        strands = int(np.clip(cells // (lasting + 1), 1, _MOST_STRANDS))
        room = slots = strands * edges + 1
        while count < 0:
            ends, multipliers, room = np.empty((2 * room, 2), np.int32), np.empty(2 * room), 4 * room
            lists = np.empty((slots, 3), np.int32), np.full((5, len(nodes)), -1, np.int32)
            scratch, factor = (*lists, np.empty(slots), np.empty((2, len(nodes)))), (ends, multipliers, own)
            count = laplacian.eliminate((lower, places[upper], out[2][:edges]), strands, skipped, scratch, factor)
        scales[nodes[skipped:]] = own[skipped:]
        # D'WD is the Laplacian with the sign of one factor turned.
        return nodes[ends[:count]], np.where(ends[:count, 0] < len(first), -1.0, 1.0) * multipliers[:count]

    def _factor(self, models: Array) -> None:
        """Precondition some models by the sum, over pairs of large factors, of their inverse Laplacians."""
        self.is_factored |= models
        for pair in itertools.combinations(range(len(self.is_large)), 2):
            if not len(own := np.flatnonzero(models & self.is_large[list(pair)].all(axis=0))):
                continue
            blank = np.full((self.graph.count, 2), -1), np.empty((0, 2), np.int32), np.empty(0), np.zeros(self.others)
            spans, ends, multipliers, scales = self.factors.get(pair, blank)
            spans[own] = -1
            if (spans < 0).all():
                ends, multipliers = blank[1:3]
            parts = [(ends, multipliers), *(self._factor_model(pair, model, scales) for model in own.tolist())]
            stops = np.cumsum([len(part[1]) for part in parts])
            spans[own] = np.column_stack([stops[:-1], stops[1:]])
            ends, multipliers = map(np.concatenate, zip(*parts, strict=True))
            self.factors[pair] = spans, ends, multipliers, scales

    def _jacobi(self, totals: Floats) -> Floats:
        """The diagonal part of the preconditioner."""
        jacobi = np.where(totals[: self.others] > 1e-300, 1 / totals[: self.others], 0.0)
        for k in range(1, len(self.is_large)):
            jacobi[self.graph.span(k)] *= ~self.graph.each_level(self.is_factored & self.is_large[k], k)
        return jacobi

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
        """Reduce some `models`' residuals by a factor of `accuracy`. `squares` (models, columns) sizes the columns."""
        graph, borders, lanes = self.graph, self.graph.borders, squares.shape[1]
        graph.each(weigh_cells, self.structure, self.spans, self.cell_of, row_weights, self.weights, models)
        totals, vectors = np.ascontiguousarray(sums[:, lanes]), aligned_floats(6, self.others, self.width)
        vectors[RESIDUAL] = self._residual(sums, totals, vectors[BEST], models, lanes)
        norms, jacobi = np.zeros((graph.count, 3, self.width)), self._jacobi(totals)
        norms[:, [LATEST, LEAST]] = np.inf
        active, may_factor = models.copy(), self.is_large[1:].any(axis=0)

        def advance(first: int, last: int) -> None:
            schur.step(borders, totals, jacobi, self.products, vectors, norms, active, first, last)
            for pair, factor in self.factors.items():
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
            lagging = np.log(least / norms[:, GOAL]) * _TRIAL > _SLOW * np.log(earlier / least)
            slow, earlier = active & may_factor & (lagging & unfinished).any(axis=1), least
            if slow.any():  # Start again from here, with no step to take, as the norm has changed.
                self._factor(slow)
                jacobi, may_factor = self._jacobi(totals), may_factor & ~slow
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
