"""The sets of levels that rows connect, and what follows from them.

Within a connected set of two factors, a constant can move from one's effects to the other's. So each set costs a
parameter, needs a reference level, and cannot be compared with another.
"""

import itertools

import numpy as np

from ...engine.absorbed.graph import connect, find_nested
from ...engine.runtime.views import Floats, Integers
from ...inputs.blocks import Block
from ...inputs.columns import Array
from .graph import Graph

_PRIME = 2**24 - 3


class Sets:
    """The connected sets of each pair of factors. `present` (levels,) marks the levels that have rows."""

    def __init__(self, graph: Graph, codes: Array, present: Array) -> None:
        self.graph, self.codes, self.present, count = graph, codes, present, len(graph.borders)
        self.levels = np.array([graph.total(present[graph.span(k)], k) for k in range(count)])  # (factors, models)
        self.counts = np.zeros((count, count, graph.count), np.int64)
        self.roots: dict[tuple[int, int], Array] = {}
        for a, b in itertools.combinations(range(count), 2):
            roots = self.roots[a, b] = self.roots[b, a] = np.empty(graph.levels, np.int32)
            graph.each(connect, codes, graph.origins, graph.borders, present, (a, b), roots, self.counts[a, b])
            self.counts[b, a] = self.counts[a, b]

    def _tree(self, among: Array) -> list[tuple[Integers, Integers, Integers]]:
        """Prim's tree of the most sets, on the factors `among` (factors, models), from the first that the caller gave.

        Each step has every model's factor in the tree, the factor that joins it, and their number of sets, or 0.
        """
        count, models = len(among), np.arange(self.graph.count)
        given, joined, steps = np.argsort(self.graph.ranking), np.zeros_like(among), []
        joined[given[among[given].argmax(axis=0)], models] = True
        for _ in range(count - 1):
            offers = np.where(joined[:, None] & (among & ~joined)[None], self.counts, 0)[given][:, given]
            best = offers.reshape(count * count, len(models)).argmax(axis=0)
            steps.append((given[best // count], given[best % count], offers[best // count, best % count, models]))
            joined[steps[-1][1], models] = True
        return steps

    def rank(self, among: Array | None = None) -> Integers:
        """The parameters of each model's effects, or of some factors' alone: exact for two, and else a bound."""
        among = np.ones(self.levels.shape, bool) if among is None else among
        return np.asarray((self.levels * among).sum(axis=0) - sum(sets for _, _, sets in self._tree(among)))

    def nested(self, clusters: Block, ways: int) -> Array:
        """(factors, models): whether each level lies within one cluster of some way."""
        graph, nested = self.graph, np.zeros(self.levels.shape, bool)
        for way in range(ways):
            keys = graph.by_position(clusters, way).astype(np.int32, copy=False)
            for codes, own in zip(self.codes, nested, strict=True):
                find_nested(codes, keys, graph.origins, np.full(graph.levels, -1, np.int32), own)
        return nested

    def normalise(self, effects: Floats) -> None:
        """Make the first level of each set 0 in every factor but the caller's first, which takes up the constants."""
        graph = self.graph
        for parents, children, sets in self._tree(np.ones(self.levels.shape, bool))[::-1]:
            for (parent, child), roots in self.roots.items():
                if not (models := (parents == parent) & (children == child) & (sets > 0)).any():
                    continue
                own, others = graph.span(child), graph.span(parent)
                members = own.start + np.flatnonzero(self.present[own] & graph.each_level(models, child))
                found, firsts = np.unique(roots[members], return_index=True)
                shifts = np.zeros(graph.levels)
                shifts[found] = effects[members[firsts]]
                effects[own] -= shifts.take(roots[own], mode="clip")
                effects[others] += shifts.take(roots[others], mode="clip")

    def signatures(self) -> Floats:
        """Whole numbers (levels,) whose sum over a row's levels is 0 if each pair of them is connected."""
        graph, signatures = self.graph, np.zeros(self.graph.levels)
        for number, (a, b) in enumerate(itertools.combinations(range(len(graph.borders)), 2)):
            for k, sign in ((a, 1), (b, -1)) if (self.counts[a, b] > 1).any() else ():
                place = self.roots[a, b][graph.span(k)] - graph.each_level(graph.borders[b, :-1], k)
                signatures[graph.span(k)] += sign * (place * pow(1_000_003, number, _PRIME) % _PRIME)
        return signatures
