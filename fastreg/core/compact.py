"""From the parts of a compact solution to the design's columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine.runtime.views import Floats, Integers
from .crossing import Crossing
from .details import dependencies_of, relocate
from .families import Family
from .solution import Compact, Layout, Part, Solution, concatenate, has_estimate, merge_parts


def coefficient_places(family: Family, columns: Integers, width: int, size: int) -> Integers:
    """The places, among `size` coefficients, of those that belong to some `columns` (models, any) of `width`."""
    if family.ordered:  # The thresholds stand for the intercept, and follow the slopes.
        return np.hstack([columns[:, 1:] - 1, np.tile(np.arange(width - 1, size), (len(columns), 1))])
    return np.hstack([columns + first for first in range(0, size, width)])


def gather(family: Family, crossing: Crossing, parts: Sequence[Part]) -> Solution:
    """The compact solution of parts that have each model once."""
    parts, heads = merge_parts(parts), []
    for _, levels, solution in parts:
        columns, size = crossing.own_columns(tuple(met[solution.flagged] for met in levels)), solution.layout.size
        size += (crossing.columns - columns.shape[1]) * (size // columns.shape[1] if family.nominal else 1)
        places = coefficient_places(family, columns, crossing.columns, size)
        details = relocate(solution.details, places, size, columns, crossing.columns)
        heads.append(solution.head(size)._replace(details=details))
    order = np.argsort(np.concatenate([part.models for part in parts]))
    return concatenate(heads).take(order)._replace(compact=Compact(crossing, parts))


def expanded_layout(solution: Solution, size: int | None = None) -> Layout:
    """The layout of a compact solution's records with all the design's coefficients, or `size` of them, and no root."""
    assert solution.compact is not None
    own = solution.compact.parts[0].solution.layout
    means = solution.compact.crossing.columns * (size is None and own.width("means") > 0)
    size = solution.layout.size if size is None else size
    ratios = size * bool(own.width("ratios"))
    return Layout.of(size, coef=size, stderr=size, ratios=ratios, means=means, totals=own.width("totals"))


def expanded(solution: Solution, family: Family, wanted: Integers | None = None) -> Solution:
    """A solution in `expanded_layout`, with every coefficient or only those at some `wanted` places.

    A model's own baseline has the coefficient 0, and a level that it lacks NaN.
    """
    assert solution.compact is not None
    crossing, size = solution.compact.crossing, solution.layout.size
    layout, slots = expanded_layout(solution, None if wanted is None else len(wanted)), np.full(size + 1, -1)
    slots[slice(size) if wanted is None else wanted] = np.arange(layout.size)
    records = np.full((len(solution.records), layout.record_length), np.nan)
    records[:, layout.head], records[:, layout.means] = solution.records[:, layout.head], 0.0
    records[:, layout.totals] = solution.records[:, solution.layout.totals]
    for models, levels, own in solution.compact.parts:
        met, columns, given = crossing.met_columns(levels), crossing.own_columns(levels), own.layout
        estimated = has_estimate(own.records)[:, None]
        zeros = slots[coefficient_places(family, np.where(met < 0, -size, met), crossing.columns, size).clip(-1)]
        rows, at = np.nonzero((zeros >= 0) & estimated)
        records[:, layout.coef][models[rows], zeros[rows, at]] = 0.0
        places = slots[coefficient_places(family, columns, crossing.columns, size)]
        rows, at = np.nonzero(places >= 0)
        for part in filter(given.width, ("coef", "stderr", "ratios")):
            values = own.records[:, getattr(given, part)][rows, at]
            records[:, getattr(layout, part)][models[rows], places[rows, at]] = values
        if layout.width("means"):
            records[:, layout.means][models[:, None], columns] = own.records[:, given.means]
    return Solution(layout, records, extras=solution.extras)


def undetermined(solution: Solution, family: Family, width: int, gradients: Floats) -> Any:
    """(models, k): whether each of G'b, for G (models or 1, size, k), breaks a dependency or needs an absent level."""
    count, size, k = len(solution.records), solution.layout.size, gradients.shape[-1]
    gradients = gradients.reshape(-1, size, k)
    if family.ordered:  # Raising the intercept would lower every threshold.
        gradients = np.concatenate(
            [-gradients[:, width - 1 :].sum(axis=1, keepdims=True), gradients[:, : width - 1]], 1
        )
    by_column = gradients.reshape(len(gradients), -1, width, k)
    found, each = np.zeros((count, k), bool), np.broadcast_to(by_column, (count, *by_column.shape[1:]))
    entries = dependencies_of(solution.details, size, width)
    if len(entries.owners):
        owners, vectors = entries.vectors()
        terms = entries.weights[:, None, None] * each[solution.flagged[entries.owners], :, entries.columns]
        value, scale = (np.add.reduceat(part, vectors.borders[:-1]) for part in (terms, abs(terms)))
        np.logical_or.at(found, solution.flagged[owners], (abs(value) > 1e-9 * scale).any(axis=1))
    if solution.compact:
        used = (by_column != 0).any(axis=1)
        needed, used = np.broadcast_to(used.sum(axis=1), (count, k)), np.broadcast_to(used, (count, width, k))
        for models, levels, _ in solution.compact.parts:
            met = solution.compact.crossing.met_columns(levels)
            found[models] |= (used[models[:, None], met.clip(0)] & (met >= 0)[..., None]).sum(axis=1) < needed[models]
    return found


def measured_otherwise(solution: Solution, columns: Integers, single: Solution | None = None) -> Any:
    """(models, columns): where another baseline gives a column another meaning than the design or a `single` model."""
    found = np.zeros((len(solution.records), len(columns)), bool)
    if solution.compact:
        crossing = solution.compact.crossing
        met = single.compact.parts[0].levels if single and single.compact else crossing.every_level(1)
        affected = np.array([crossing.measured_from(factor)[columns] for factor in range(len(met))])
        for models, levels, _ in solution.compact.parts:
            found[models] = (np.array(crossing.own_baselines(levels)) != crossing.own_baselines(met)).T @ affected
    return found
