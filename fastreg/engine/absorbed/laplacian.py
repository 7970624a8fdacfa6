"""An approximate Cholesky factor of a graph's Laplacian, after Kyng and Sachdeva, as a preconditioner.

Eliminating a node joins all its neighbours to one another. Here a random tree with the same expectation stands for
that clique, so the edges never grow in number, and the factor's size is nearly linear on any graph. An edge is split
into strands, which are drawn apart and so average out the noise.
"""

from typing import Any

from ..linalg.sorting import sort
from ..runtime.jit import inline, kernel
from ..runtime.views import Floats, view
from .graph import Codes

_OTHER, _STRANDS, _NEXT = range(3)


@inline
def _uniform(number: int) -> float:
    """A fixed sequence in [0, 1), so that a fit can be repeated."""
    word = (number + 1) * -0x61C8864680B583EB
    word = (word ^ ((word >> 31) & 0x1FFFFFFFF)) * -0x40A7B892E31B1A47
    return ((word >> 20) & 0xFFFFFFFFFFF) / 2.0**44


@kernel
def list_edges(
    structure: tuple[Codes, Codes, Floats], levels: tuple[int, int], pair: tuple[int, int], latest: Codes, out: Any
) -> int:
    """List the edges between a `pair` of factors, from the cells of a range of factor 0's `levels`, and count them.

    `structure` is the spans, cells and their weights, and `out` gets each edge's two levels and weight. A cell joins
    the last edge at its second level, if that has its first. `latest` (levels of the other factors,) starts as -1.
    """
    spans, cells, weights, latest_ = view(structure[0]), view(structure[1]), view(structure[2]), view(latest)
    lower, upper, totals, count = view(out[0]), view(out[1]), view(out[2]), 0
    for level in range(levels[0], levels[1]):
        for cell in range(spans[level, 0], spans[level, 1]):
            a, b = cells[cell, pair[0] - 1] if pair[0] else level, cells[cell, pair[1] - 1]
            if latest_[b] >= 0 and lower[latest_[b]] == a:
                totals[latest_[b]] += weights[cell]
            else:
                lower[count], upper[count], totals[count], latest_[b] = a, b, weights[cell], count
                count += 1
    return count


@inline
def _link(edges: Codes, head: Codes, edge: int, a: int, b: int, strands: int) -> None:
    """Put an edge first in the list of whichever of its nodes is eliminated first."""
    edges[edge, _OTHER], edges[edge, _STRANDS], edges[edge, _NEXT] = max(a, b), strands, head[min(a, b)]
    head[min(a, b)] = edge


@inline
def _search(rising: Floats, low: int, high: int, value: float) -> int:
    """The first place from `low` on whose element exceeds `value`, but at most `high`."""
    count = high - low + 1
    while count > 1:
        low, count = low + (count >> 1) * (rising[low + (count >> 1) - 1] <= value), count - (count >> 1)
    return low


@kernel
def eliminate(graph: tuple[Codes, Codes, Floats], most: int, skipped: int, scratch: Any, factor: Any) -> int:
    """Eliminate the nodes 0, 1, ... of a `graph`: each edge's lower node, upper node and weight, in `most` strands.

    Entry e of the `factor` (ends, multipliers, scales) has the pivot and the neighbour ``ends[e]``, and the share
    ``multipliers[e]`` of the pivot's degree. The scales (nodes,) get 1 / degree, or 0 for the last node of a connected
    set. The first `skipped` nodes get no entries. Return the number of entries, or -1 if there is no room for them.
    The scratch is (strands, 3) and (5, nodes) of int32 that starts as -1 in the latter, then (strands,) and (2, nodes).
    """
    ends, multipliers, scales, nodes = view(factor[0]), view(factor[1]), view(factor[2]), len(factor[2])
    edges, lists, shares, sums = view(scratch[0]), view(scratch[1]), view(scratch[2]), view(scratch[3])
    head, place, neighbours, strands, order = lists[0], lists[1], lists[2], lists[3], lists[4]
    weights, cumulative = sums[0], sums[1]
    distinct = len(graph[2])
    for edge in range(distinct):
        _link(edges, head, edge, graph[0][edge], graph[1][edge], most)
        shares[edge] = graph[2][edge]
    count, draws, free, unused = 0, 0, -1, distinct
    for node in range(nodes):
        degree, edge = 0, head[node]
        while edge >= 0:
            other, following = edges[edge, _OTHER], edges[edge, _NEXT]
            if place[other] >= 0:
                weights[place[other]] += shares[edge]
                strands[place[other]] = min(strands[place[other]] + edges[edge, _STRANDS], most)
            elif shares[edge] > 1e-300:
                neighbours[degree], weights[degree], strands[degree] = other, shares[edge], edges[edge, _STRANDS]
                place[other] = order[degree] = degree
                degree += 1
            edges[edge, _NEXT], free, edge = free, edge, following
        sort(order, degree, weights)
        total = 0.0
        for i in range(degree):
            place[neighbours[i]] = -1
            total += weights[order[i]]
            cumulative[i] = total
        scales[node] = 1.0 / total if degree else 0.0
        if node >= skipped:
            if count + degree > len(multipliers):
                return -1
            for i in range(degree):
                ends[count, 0], ends[count, 1], multipliers[count] = node, neighbours[i], weights[i] / total
                count += 1
        for i in range(degree - 1):  # Each strand joins its neighbour to a heavier one, drawn by weight.
            own, rest = order[i], total - cumulative[i]
            width, turn, draws, heavier = rest / strands[own], _uniform(draws), draws + 1, i + 1
            for strand in range(strands[own]):
                heavier = _search(cumulative, heavier, degree - 1, cumulative[i] + (strand + turn) * width)
                edge, free, unused = (unused, free, unused + 1) if free < 0 else (free, edges[free, _NEXT], unused)
                _link(edges, head, edge, neighbours[own], neighbours[order[heavier]], 1)
                shares[edge] = weights[own] * (width / total)
    return count
