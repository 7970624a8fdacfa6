"""An approximate Cholesky factor of a graph's Laplacian, after Kyng and Sachdeva, as a preconditioner.

Eliminating a node joins all its neighbours to one another. Here a random tree with the same expectation stands for
that clique, so the edges never grow in number, and the factor's size is nearly linear on any graph.
"""

import numpy as np

from ..linalg.sorting import sort
from ..runtime.jit import allocating_kernel, inline
from ..runtime.views import Floats
from .graph import Codes


@inline
def _uniform(number: int) -> float:
    """A fixed sequence in [0, 1), so that a fit can be repeated."""
    word = (number + 1) * -0x61C8864680B583EB
    word = (word ^ ((word >> 31) & 0x1FFFFFFFF)) * -0x40A7B892E31B1A47
    return ((word >> 20) & 0xFFFFFFFFFFF) / 2.0**44


@allocating_kernel
def eliminate(
    lower: Codes, upper: Codes, weights: Floats, skipped: int, ends: Codes, multipliers: Floats, scales: Floats
) -> int:
    """Eliminate the nodes 0, 1, ... of the graph whose edges join `lower` to `upper` nodes, and overwrite the edges.

    Entry e of the factor has the pivot and the neighbour ``ends[e]``, and the share `multipliers[e]` of the pivot's
    degree. `scales` (nodes,) gets 1 / degree, or 0 for the last node of a connected set. The first `skipped` nodes get
    no entries. Return the number of entries, or -1 if there is no room for them.
    """
    nodes, count, draws = len(scales), 0, 0
    head, merged = np.full(nodes, -1, np.int32), np.full(nodes, -1, np.int32)
    following, edges = np.empty(len(weights), np.int32), np.empty(nodes, np.int32)
    cumulative = np.empty(nodes)
    for edge in range(len(weights)):
        following[edge], head[lower[edge]] = head[lower[edge]], edge
    for node in range(nodes):
        degree, edge = 0, head[node]
        while edge >= 0:
            if merged[upper[edge]] >= 0:
                weights[merged[upper[edge]]] += weights[edge]
            elif weights[edge] > 1e-300:
                merged[upper[edge]], edges[degree] = edge, edge
                degree += 1
            edge = following[edge]
        sort(edges, degree, weights)
        total = 0.0
        for i in range(degree):
            merged[upper[edges[i]]] = -1
            total += weights[edges[i]]
            cumulative[i] = total
        scales[node] = 1.0 / total if degree else 0.0
        if node >= skipped:
            if count + degree > len(multipliers):
                return -1
            for i in range(degree):
                ends[count, 0], ends[count, 1], multipliers[count] = node, upper[edges[i]], weights[edges[i]] / total
                count += 1
        for i in range(degree - 1):  # Join each neighbour to a heavier one, drawn by weight. The edge is reused.
            rest, edge, low, high = total - cumulative[i], edges[i], i + 1, degree - 1
            drawn, draws = cumulative[i] + rest * _uniform(draws), draws + 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if cumulative[middle] <= drawn else (low, middle)
            a, b = upper[edge], upper[edges[low]]
            weights[edge], upper[edge] = weights[edge] * (rest / total), max(a, b)
            following[edge], head[min(a, b)] = head[min(a, b)], edge
    return count
