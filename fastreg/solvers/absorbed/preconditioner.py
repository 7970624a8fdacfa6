"""The preconditioner of conjugate gradients: the diagonal, or for poorly connected levels approximate factors.

A factor is cheap where the graph is like a chain or a lattice, and dear where it is so well connected that it needs
none. So it is tried only when the steps crawl, and given up once it has cost what they would.
"""

import itertools
from typing import NamedTuple

import numpy as np

from ...engine.absorbed import laplacian
from ...engine.runtime.views import Floats, Integers
from ...inputs.columns import Array
from .graph import Graph

Pair = tuple[int, int]

_FEW_LEVELS = 32
"""Conjugate gradients need at most a step for each level, so up to here the diagonal will do."""

_SLOW, _CELLS_AN_ENTRY = 70, 45
"""The fewest steps that a factor can save much of; and the cells of a step that cost as much as making one entry."""

_MOST_STRANDS = 4
"""Strands save steps, each of which passes over all the cells. So an edge gets as many as there are cells an edge."""


class _Factor(NamedTuple):
    """One model's, for a pair: the entries, and the scales of some levels."""

    ends: Array
    multipliers: Floats
    levels: Array
    scales: Floats


class Preconditioner:
    """`factors` has what `schur.precondition` takes for each pair of factors. `cells` is (spans, cells, weights)."""

    def __init__(self, graph: Graph, cells: tuple[Array, Array, Floats], counts: Integers) -> None:
        self.graph, self.cells, self.counts, self.others = graph, cells, counts, int(graph.borders[0, 0])
        self.is_large = np.diff(graph.borders) > _FEW_LEVELS  # (factors, models)
        self.is_large[0] = True
        self.is_factored, self.latest = np.zeros(graph.count, bool), np.empty(self.others, np.int32)
        self.bars = np.where(self.is_large[1:].any(axis=0), _SLOW, np.inf)  # The steps above which a factor is tried.
        self.step_costs = (counts + 2 * np.diff(graph.borders).sum(axis=0) + 4096) / _CELLS_AN_ENTRY
        self.factors: dict[Pair, tuple[Integers, Array, Floats, Floats]] = {}

    def diagonal(self, totals: Floats) -> Floats:
        """The part for the levels that no factor covers, from the levels' weights."""
        diagonal = np.where(totals[: self.others] > 1e-300, 1 / totals[: self.others], 0.0)
        for k in range(1, len(self.is_large)):
            diagonal[self.graph.span(k)] *= ~self.graph.each_level(self.is_factored & self.is_large[k], k)
        return diagonal

    def _factor(self, pair: Pair, model: int, room: int) -> _Factor | None:
        """None if it takes more entries than there is room for. The smaller factor's busiest levels go last."""
        borders, cells = self.graph.borders[:, model : model + 2].tolist(), int(self.counts[model])
        first, second = (np.arange(*borders[k], dtype=np.int32) for k in pair)
        out, self.latest[second] = (*np.empty((2, cells), np.int32), np.empty(cells)), -1
        edges = laplacian.list_edges(self.cells, tuple(borders[0]), pair, self.latest, out)
        lower, upper = out[0][:edges] - first[0], out[1][:edges] - second[0]
        order = np.argsort(np.bincount(upper, minlength=len(second)) + np.random.default_rng(0).random(len(second)))
        nodes, places = np.append(first, second[order]), (len(first) + np.argsort(order)).astype(np.int32)
        skipped, lasting = (0, edges) if pair[0] else (len(first), np.count_nonzero(lower[1:] == lower[:-1]))
        strands = int(np.clip(cells // (lasting + 1), 1, _MOST_STRANDS))
        lists = np.empty((strands * edges, 3), np.int32), np.full((5, len(nodes)), -1, np.int32)
        scratch = (*lists, np.empty(strands * edges), np.empty((2, len(nodes))))
        factor = ends, multipliers, scales = np.empty((room, 2), np.int32), np.empty(room), np.empty(len(nodes))
        count = laplacian.eliminate((lower, places[upper], out[2][:edges]), strands, skipped, scratch, factor)
        if count < 0:
            return None
        signs = np.where(ends[:count, 0] < len(first), -1.0, 1.0)  # D'WD is the Laplacian with one factor's turned.
        return _Factor(nodes[ends[:count]], signs * multipliers[:count], nodes[skipped:], scales[skipped:])

    def _factor_pairs(self, model: int, room: int) -> dict[Pair, _Factor]:
        """The factors for all pairs of a model's large factors; or none, if there is no room for their entries."""
        found = {}
        for pair in itertools.combinations(np.flatnonzero(self.is_large[:, model]).tolist(), 2):
            if (factor := self._factor(pair, model, room)) is None:
                return {}
            found[pair], room = factor, room - len(factor.multipliers)
        return found

    def _keep(self, pair: Pair, new: dict[int, _Factor]) -> None:
        blank = np.full((self.graph.count, 2), -1), np.empty((0, 2), np.int32), np.empty(0), np.zeros(self.others)
        spans, ends, multipliers, scales = self.factors.get(pair, blank)
        spans[list(new)] = -1
        parts = [blank[1:3] if (spans < 0).all() else (ends, multipliers), *(factor[:2] for factor in new.values())]
        stops = np.cumsum([len(part[1]) for part in parts])
        spans[list(new)] = np.column_stack([stops[:-1], stops[1:]])
        for factor in new.values():
            scales[factor.levels] = factor.scales
        ends, multipliers = map(np.concatenate, zip(*parts, strict=True))
        self.factors[pair] = spans, ends, multipliers, scales

    def improve(self, models: Array, steps: Floats) -> Array:
        """Factor those `models` for which that seems cheaper than their `steps`, and return which they are.

        The preconditioner is then the sum, over the pairs of large factors, of their inverse Laplacians.
        """
        improved, by_pair = np.zeros_like(models), dict[Pair, dict[int, _Factor]]()
        for model in np.flatnonzero(models & (steps > self.bars)).tolist():
            found = self._factor_pairs(model, int((steps[model] - _SLOW / 2) * self.step_costs[model]))
            cost = sum(len(factor.multipliers) for factor in found.values()) / self.step_costs[model]
            improved[model], self.bars[model] = bool(found), _SLOW + 2 * cost if found else 2 * steps[model]
            for pair, factor in found.items():
                by_pair.setdefault(pair, {})[model] = factor
        for pair, new in by_pair.items():
            self._keep(pair, new)
        self.is_factored |= improved
        return improved
