"""Finding the rows that cannot be used, and dropping those that say nothing about the slopes."""

from typing import NamedTuple

import numpy as np

from ...core.options import Options
from ...engine.absorbed.graph import BETWEEN, HIGHEST, LOWEST, UNUSABLE, count_rows, prune, set_aside
from ...engine.absorbed.sweep import Workspace, classify
from ...engine.rows.lookups import FIRST_LEVEL
from ...engine.rows.state import TILE, Model, Rows, Settings, Sums
from ...engine.runtime.views import Floats
from ...inputs.columns import Array
from ...inputs.problem import Problem
from ..batch import request_for, settings_for
from .graph import Graph


class Pruned(NamedTuple):
    """What is known of the rows once the graph's codes leave some out."""

    kinds: Array  # (positions,)
    counts: Array  # (levels, 4): the remaining rows of each kind.
    present: Array  # (levels,): whether any remain.
    dropped: Floats  # (models, 2): the rows that were alone, and those of one-sided levels.
    weights: Floats  # (models,): the total of the usable rows'.
    typical: Floats  # (models,): the mean response, but at most 1.


def plain_settings(problem: Problem) -> Settings:
    """The settings of passes that form no standard errors."""
    return settings_for(problem.family.likelihood, request_for(problem, Options()), TILE, False)


def workspace_for(settings: Settings) -> Workspace:
    return Rows.new(settings), Model.new(settings), Sums.new(settings)


def prune_rows(graph: Graph, parts: int) -> Pruned:
    """Read the rows once, in so many parts, and change the graph's codes."""
    problem, family = graph.problem, graph.problem.family.likelihood
    kinds, totals = np.empty(graph.positions, np.int8), np.zeros((parts, graph.count, 2))
    settings, arguments = plain_settings(problem), (problem.source(), graph.origins, kinds, totals)
    graph.each_part(lambda *where: classify(family, workspace_for(settings), *arguments, *where), parts)
    if graph.has_nulls or kinds.max(initial=0) == UNUSABLE:
        set_aside(graph.codes, kinds)

    counts, dropped = np.zeros((graph.levels, 4), np.int32), np.zeros((graph.count, 2))
    graph.each_factor(lambda k: count_rows(graph.codes[k], kinds, counts))
    repeats = np.empty(0) if problem.frequencies is None else graph.by_position(problem.frequencies).astype(float)
    scratch = tuple(np.empty(shape, np.int32) for shape in (graph.levels, graph.codes.shape, (graph.codes.size, 2)))
    graph.each(prune, graph.codes, kinds, repeats, graph.origins, graph.borders, counts, scratch, dropped)
    present = (counts[:, LOWEST] | counts[:, HIGHEST] | counts[:, BETWEEN]) > 0
    present[:FIRST_LEVEL] = False
    weights, responses = totals.sum(axis=0).T
    return Pruned(kinds, counts, present, dropped, weights, np.fmin(responses / weights, 1.0).clip(1e-300))
