"""From the fit of the slopes to that of the whole model: statuses, degrees of freedom, and the effects themselves."""

from typing import Any

import numpy as np

from ...core import effects as extras
from ...core.details import Dependencies, compose, finite_of
from ...core.options import Options
from ...core.solution import Solution, has_estimate
from ...core.sparse_rows import SparseRows
from ...engine import status
from ...engine.fitting.records import DISPERSION, N_ITER, NOBS, NULL_DEVIANCE, RANK, STATUS
from ...engine.rows.state import HAC, HC1
from ...engine.runtime.views import Floats
from ...inputs.columns import Array
from .graph import Graph
from .irls import Iteration
from .sets import Sets
from .slopes import null_deviances


def _count_parameters(iteration: Iteration, sets: Sets, solution: Solution, slopes: Array) -> None:
    """Add the effects to each model's rank, and to the small-sample factors of its errors."""
    problem, request, records, layout = iteration.graph.problem, iteration.request, solution.records, solution.layout
    rows, before, rank = records[:, NOBS], records[:, RANK].copy(), slopes + sets.rank()

    def growth(parameters: Array) -> Floats:
        return np.where(rows > parameters, (rows - before) / (rows - parameters), np.nan)

    if request.dispersed:
        records[:, DISPERSION] *= growth(rank)
    if problem.cluster is not None:  # Clustering already allows for effects that are nested in it, but for a constant.
        factors = growth(slopes + np.maximum(sets.rank(~sets.nested(problem.cluster, request.ways)), 1))
    elif request.robust in (HC1, HAC) or (request.dispersed and not request.robust):
        factors = growth(rank)
    else:
        factors = np.ones(len(records))
    if request.robust:
        factors[rows <= rank] = np.nan
    for part in layout.stderr, layout.root:
        records[:, part] *= np.sqrt(factors[:, None])
    records[:, RANK] = np.where(np.isnan(before), np.nan, rank)


def _dependencies(iteration: Iteration, models: Array) -> Floats:
    """Those of some models (models, q, q), scaled so that the terms of each are about 1 in all."""
    dependencies = iteration.dependencies[models]
    sizes = abs(dependencies) @ iteration.given[models, : iteration.q, None]
    return np.asarray(dependencies / np.where(sizes > 0, sizes, 1e-150))


def _mark_columns(iteration: Iteration, solution: Solution, fitted: Array) -> tuple[Solution, Floats]:
    """Flag the models, and show what has no estimate. Also return the finite part of the coefficients."""
    q, records, layout = iteration.q, solution.records, solution.layout
    coef, stderr = records[:, layout.coef][:, :q], records[:, layout.stderr][:, :q]
    finite, flags = coef.copy(), records[:, STATUS].astype(np.int64)
    finite[solution.flagged] = finite_of(solution.details, q)
    # A column that was clearly its own and is no longer has lost its rows to separation, whether proved or not.
    lost = iteration.aliased & iteration.once_clear
    doubtful = iteration.unfinished | (flags & status.SEPARATED > 0) | (lost.any(axis=1) & ~iteration.separated)
    own = status.ALIASED * (iteration.aliased & ~lost).any(axis=1) + status.SEPARATED * iteration.separated
    flags = np.where(fitted, flags & status.NOT_CONVERGED | own | status.NOT_CONVERGED * doubtful, flags)
    records[:, STATUS], records[:, N_ITER] = flags, np.maximum(iteration.steps, 1) * fitted
    stderr[flags & status.NOT_CONVERGED > 0] = np.nan

    flagged = np.flatnonzero(flags & (status.ALIASED | status.SEPARATED))
    dependencies, direction = _dependencies(iteration, flagged), iteration.direction[flagged]
    undetermined = ((dependencies != 0) & lost[flagged, :, None]).any(axis=1)
    coef[flagged] = np.where(undetermined, np.inf * direction, coef[flagged])
    stderr[flagged] = np.where(undetermined, np.nan, stderr[flagged])
    owners, aliased, columns = entries = np.nonzero(dependencies)
    details = compose(finite[flagged], direction, Dependencies(owners, aliased, columns, dependencies[entries]), q)
    return solution._replace(flagged=flagged, details=details), finite


def _by_factor(graph: Graph, name: str, values: Floats | None, kept: Array) -> dict[str, SparseRows]:
    """The `values` of the levels that are `kept`, under the name for each factor. None has no entries."""
    found = {}
    for k, factor in enumerate(graph.ranking):
        own = graph.span(k)
        at = np.flatnonzero(kept[own]) if values is not None else np.arange(0)
        entries = np.empty(0) if values is None else values[own][at]
        found[name.format(factor)] = SparseRows(
            np.searchsorted(at, graph.borders[k] - own.start), graph.numbers[k][at], entries
        )
    return found


def _combine_columns(graph: Graph, table: Floats, weights: Floats) -> Floats:
    """(levels,): the first columns of `table`, times each model's `weights` (models, any)."""
    combined = np.zeros(graph.levels)
    for k in range(len(graph.borders)):
        own = table[graph.span(k), : weights.shape[1]]
        combined[graph.span(k)] = np.einsum("lj,lj->l", own, np.broadcast_to(graph.each_level(weights, k), own.shape))
    return combined


def _level_extras(iteration: Iteration, sets: Sets, solution: Solution, finite: Floats) -> dict[str, Any]:
    graph, table, present, remaining = iteration.graph, iteration.whole_table(), sets.present, sets
    ties = directions = None
    if len(flagged := solution.flagged):
        weights = np.zeros_like(finite)
        ordinals = np.cumsum(iteration.aliased[flagged], axis=1) - 1
        weights[flagged] = (extras.tie_weights(ordinals)[:, None] @ _dependencies(iteration, flagged))[:, 0]
        ties = -_combine_columns(graph, table, weights)
    if iteration.separated.any() and ties is not None:
        remaining = Sets(graph, graph.codes, np.bincount(graph.codes.ravel(), minlength=graph.levels) * present > 0)
        ties, directions = ties + remaining.signatures(), iteration.level_direction
    effects = -_combine_columns(graph, table, np.column_stack([finite, np.ones(graph.count)]))
    remaining.normalise(effects)
    effects[~remaining.present] = np.nan
    found = _by_factor(graph, extras.EFFECTS, effects, present)
    signatures = sets.signatures() if (sets.counts > 1).any() else None
    for name, values in ((extras.SETS, signatures), (extras.TIES, ties), (extras.DIRECTIONS, directions)):
        found |= _by_factor(graph, name, values, present if values is None else present & (values != 0))
    return found


def complete(iteration: Iteration, options: Options, solution: Solution) -> Solution:
    """The solution of the models with their effects, from that of `fit_slopes`, which is overwritten."""
    graph, records = iteration.graph, solution.records
    fitted, within = has_estimate(records), records[:, NULL_DEVIANCE].copy()
    present = iteration.rows.present.copy()
    for k in range(len(graph.borders)):
        present[graph.span(k)] &= graph.each_level(fitted, k)
    sets = Sets(graph, iteration.unreleased, present)
    _count_parameters(iteration, sets, solution, (~iteration.aliased | iteration.once_clear).sum(axis=1))
    records[:, NULL_DEVIANCE] = np.where(fitted, null_deviances(iteration, options, records), np.nan)
    solution, finite = _mark_columns(iteration, solution, fitted)
    kept = {extras.DROPPED: iteration.rows.dropped, extras.WITHIN: within, "constant": np.ones(graph.count, np.int64)}
    return solution._replace(extras=kept | _level_extras(iteration, sets, solution, finite))
