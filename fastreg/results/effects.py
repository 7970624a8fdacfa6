"""Absorbed effects: their table, and their part in predictions."""

from typing import Any

import numpy as np

from ..core import effects as extras
from ..core.details import dependencies_of, direction_of
from ..core.sparse_rows import SparseRows
from ..engine.runtime.jit import kernel
from ..engine.runtime.views import Floats, Integers
from ..inputs.absorbed import Factor, encode_factors, factor_columns, factor_names
from ..inputs.columns import Array, check_indexes, is_table
from ..inputs.levels import Coded
from .apply import IDENTITY, Rule, apply_rule
from .estimates import Estimates
from .new_rows import NewRows, read_rows
from .tables import build_table

_BREACH = 1e-5
"""What a row may leave of a dependency, or gain along a separating direction, through errors of the projection."""


@kernel
def _add_entries(
    borders: Integers, places: Integers, values: Floats, models: Integers, numbers: Integers, absent: float, out: Floats
) -> None:
    """out (copies, length) += the value of each cell's model and row's level in sparse rows, or else `absent`."""
    for copy in range(len(out)):
        for i in range(len(numbers)):
            model, value = models[copy * len(numbers) + i] if len(models) else copy, absent
            if model >= 0 and numbers[i] >= 0:
                low, stop = borders[model], borders[model + 1]
                high = min(low + numbers[i] + 1, stop)  # The places rise, and usually skip few numbers.
                low = max(low, stop - 1 - (places[stop - 1] - numbers[i])) if low < stop else low
                while low < high:
                    middle = (low + high) >> 1
                    if places[middle] == numbers[i]:
                        value = values[middle]
                    low, high = (middle + 1, high) if places[middle] < numbers[i] else (low, middle)
            out[copy, i] += value


def _sum_over_levels(e: Estimates, rows: NewRows, numbers: list[Integers], name: str, absent: float) -> Floats:
    total, models = np.zeros((rows.copies, rows.length)), np.arange(0) if rows.models is None else rows.models
    for k, own in enumerate(numbers):
        found: SparseRows = e.solution.extras[name.format(k)]
        if len(found.places) or absent:
            arrays = (np.require(each, np.int64, ["C", "W"]) for each in (found.borders, found.places, models, own))
            borders, places, owners, wanted = arrays
            _add_entries(
                borders, places, np.require(found.values, np.float64, ["C", "W"]), owners, wanted, absent, total
            )
    return total


def _times_columns(e: Estimates, rows: NewRows, vectors: Floats) -> Floats:
    """Each cell's row times its model's vector, which only the flagged models have."""
    coef = np.zeros((e.count, 1, 1 + e.spec.design.width))
    coef[e.solution.flagged, 0, 1:] = vectors
    return apply_rule(Rule(coef), rows, IDENTITY, None)[..., 0]


def _limit(e: Estimates, rows: NewRows, numbers: list[Integers], effects: Floats) -> Floats:
    """NaN for rows that break a dependency among columns and levels, unless separation makes them certain."""
    details, q = e.solution.details, e.spec.design.width
    owners, vectors = dependencies_of(details, q, q).vectors()
    weights = extras.tie_weights(np.arange(len(owners)) - np.searchsorted(owners, owners))
    ties = np.zeros((len(details), q))
    np.add.at(ties, (owners[vectors.rows], vectors.places), weights[vectors.rows] * vectors.values)
    breach = _times_columns(e, rows, ties) + _sum_over_levels(e, rows, numbers, extras.TIES, 0.0)
    margin = _times_columns(e, rows, direction_of(details, q))
    margin += _sum_over_levels(e, rows, numbers, extras.DIRECTIONS, 0.0)
    effects = np.where(abs(breach) > _BREACH, np.nan, effects)
    certain = np.isnan(effects) & (abs(margin) > 10 * _BREACH)
    certain &= _sum_over_levels(e, rows, numbers, extras.EFFECTS, np.inf) != np.inf
    return np.where(certain, np.sign(margin) * extras.BEYOND, effects)


def _numbers(factors: tuple[Factor, ...], rows: NewRows, absorb: Any) -> list[Integers]:
    table = rows.X if is_table(rows.X) else None
    if absorb is None:
        if table is None or any(name not in table.columns for factor in factors for name in factor.names):
            named = all(None not in factor.names for factor in factors)
            columns = f", or a table with the columns of {', '.join(factor_names(factors))}" * named
            raise ValueError(f"the fit needs the levels of its absorbed effects for these rows: pass absorb={columns}")
        absorb = [factor.names for factor in factors]
    found = factor_columns(absorb, table)
    check_indexes(X=rows.X, **{f"absorb[{k}]": cross[0] for k, cross in enumerate(found)})
    return [np.asarray(numbers, np.int64) for numbers in encode_factors(factors, found, rows.length)]


@np.errstate(all="ignore")
def read_with_effects(e: Estimates, X: Any, offset: Any, by: Any, absorb: Any, *others: Any) -> NewRows:
    """`read_rows`, with any effects added to the offset: NaN for an unseen level, or levels that are not connected."""
    factors = e.spec.design.absorbed
    rows = read_rows(e, X, offset, by, absorb, [factor.names for factor in factors], *others)
    if not factors:
        if absorb is not None:
            raise ValueError("absorb= gives the levels of absorbed effects, and this fit has none")
        return rows
    numbers = _numbers(factors, rows, absorb)
    effects = _sum_over_levels(e, rows, numbers, extras.EFFECTS, np.nan)
    if len(e.solution.flagged):
        effects = _limit(e, rows, numbers, effects)
    effects[_sum_over_levels(e, rows, numbers, extras.SETS, 0.0) != 0] = np.nan
    rows.offset = effects if rows.offset is None else effects + rows.offset
    return rows


def _labels(factor: Factor, numbers: Integers, as_text: bool) -> Array:
    columns = [
        levels[codes] for levels, codes in zip(factor.levels, np.unravel_index(numbers, factor.shape), strict=True)
    ]
    if not as_text:
        return columns[0]
    return np.array([":".join(map(str, parts)) for parts in zip(*columns, strict=True)], object)


def effects_table(e: Estimates) -> Any:
    """A row for each model, factor and level. Labels keep their type if all factors share it, and else are text."""
    factors = e.spec.design.absorbed
    kinds = {type(level) for factor in factors for level in factor.levels[0][:1].tolist()}
    as_text = len(kinds) > 1 or any(len(factor.names) > 1 for factor in factors)
    found: list[SparseRows] = [e.solution.extras[extras.EFFECTS.format(k)] for k in range(len(factors))]
    labels, codes, first = [], [], 0
    for factor, own in zip(factors, found, strict=True):
        numbers, places = (
            (own.places, np.arange(len(own.places))) if e.single else np.unique(own.places, return_inverse=True)
        )
        labels.append(_labels(factor, numbers, as_text))
        codes.append(first + places)
        first += len(numbers)
    models = np.concatenate([own.rows for own in found])
    order, sizes = np.argsort(models, kind="stable"), [len(own.places) for own in found]
    columns: dict[str, Any] = {
        "factor": Coded(np.repeat(np.arange(len(factors)), sizes)[order], np.array(factor_names(factors), object)),
        "level": Coded(np.concatenate(codes)[order], np.concatenate(labels)),
        "effect": np.concatenate([own.values for own in found])[order],
    }
    return build_table(e, models[order], columns)
