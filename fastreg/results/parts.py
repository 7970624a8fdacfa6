"""New rows under a compact solution: each part's models take their rows in their own columns."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Concatenate, NamedTuple

import numpy as np

from ..core.crossing import Levels
from ..core.solution import Part
from ..core.sparse_rows import positions_by_label
from ..engine.runtime.views import Floats, Integers
from ..inputs.columns import Array
from ..inputs.own_levels import categoricals_of, own_blocks, places_among
from .estimates import Estimates
from .new_rows import NewRows

type CellFunction[**Arguments] = Callable[Concatenate[Estimates, NewRows, Arguments], Floats]

_FEW = 1 << 14
"""So many coefficients are expanded sooner than one part is set up."""


class Share(NamedTuple):
    """A `part` of a solution and its rows, as if there were no other models, and the design had only their columns."""

    part: Part
    estimates: Estimates
    rows: NewRows
    cells: Any  # An index that takes its cells from all cells.
    unknown: Array  # Which rows have a level that their model lacks.


def _unknown(codes: list[Array], levels: Levels, owners: Integers | None, imputed: bool) -> Array:
    unknown = np.zeros(len(codes[0]), bool)
    for own, met in zip(codes, levels, strict=True):
        unknown |= (places_among(met, owners, own) < 0) & ((own >= 0) | (not imputed))
    return unknown


def shares(e: Estimates, rows: NewRows) -> Iterator[Share]:
    """The shares of a compact solution, which between them have each model once."""
    compact, categoricals = e.solution.compact, categoricals_of(rows.spec.design, rows.blocks, rows.X)
    assert compact is not None and categoricals is not None
    crossing, codes = compact.crossing, categoricals.codes

    def share(part: Part, cells: Any, taken: Integers | None, owners: Integers | None) -> Share:
        models, levels, solution = part
        columns = crossing.own_columns(levels)
        own = e.of_own_columns(solution, columns.shape[1])
        length, copies = (rows.length, len(models)) if taken is None else (len(taken), 1)
        blocks = rows.blocks if taken is None else [block.take(taken) for block in rows.blocks]
        blocks, offset = own_blocks(blocks, crossing.intercept, columns, owners), rows.offset
        offset = None if offset is None else offset[cells]
        some = replace(rows, spec=own.spec, blocks=blocks, length=length, copies=copies, models=owners, offset=offset)
        unknown = _unknown([each if taken is None else each[taken] for each in codes], levels, owners, e.imputes)
        return Share(part, own, some, cells, unknown)

    if rows.models is not None:
        known = np.flatnonzero(rows.models >= 0)
        found = {number: rest for number, *rest in compact.split(rows.models[known])}
        for number, part in enumerate(compact.parts):
            at, places = found.get(number, (known[:0], known[:0]))
            copy, row = np.divmod(known[at], max(rows.length, 1))
            yield share(part, (copy[None], row[None]), row, places)
        return
    for part in compact.parts:  # Every model takes every row, so those of the same levels go together.
        which = np.unique(np.hstack(part.levels), axis=0, return_inverse=True)[1].ravel()
        for places in positions_by_label(which):
            yield share(part.take(places, part.models[places]), part.models[places], None, None)


def by_part[**Arguments](function: CellFunction[Arguments]) -> CellFunction[Arguments]:
    """Let a function that gives cells take a compact solution. A cell is NaN if its model lacks its level."""

    @functools.wraps(function)
    def wrapped(e: Estimates, rows: NewRows, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Floats:
        if e.solution.compact is None or not e.count:
            return function(e, rows, *args, **keywords)
        cells = np.empty(0)
        for share in shares(e, rows):
            own = function(share.estimates, share.rows, *args, **keywords)
            own[:, share.unknown] = np.nan
            cells = cells if cells.ndim > 1 else np.full((rows.copies, rows.length, *own.shape[2:]), np.nan)
            cells[share.cells] = own
        return cells

    return wrapped


def lacking_cells(e: Estimates, rows: NewRows) -> Array:
    """(copies, length): the cells whose model lacks their level, by a table of all models and levels."""
    categoricals = categoricals_of(rows.spec.design, rows.blocks, rows.X)
    assert e.solution.compact is not None and categoricals is not None
    models = np.arange(e.count)[:, None] if rows.models is None else rows.models.reshape(rows.copies, rows.length)
    cells = np.zeros((rows.copies, rows.length), bool)
    for factor, (codes, count) in enumerate(zip(categoricals.codes, categoricals.crossing.counts, strict=True)):
        lacks = np.ones((e.count, 1 + count), bool)
        lacks[:, 0] = not e.imputes
        for own, levels, _ in e.solution.compact.parts:
            lacks[own[:, None], 1 + levels[factor]] = False
        cells |= lacks.take(models * (1 + count) + 1 + codes, mode="clip")
    return cells


def by_coefficients[**Arguments](function: CellFunction[Arguments]) -> CellFunction[Arguments]:
    """Like `by_part`, for a function that needs no covariance. Many rows are dearer to sort than models to expand."""
    in_parts = by_part(function)

    @functools.wraps(function)
    def wrapped(e: Estimates, rows: NewRows, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Floats:
        e, rows = models_in_use(e, rows)
        if e.solution.compact is None or not 0 < e.count * e.layout.size < _FEW + 4 * rows.copies * rows.length:
            return in_parts(e, rows, *args, **keywords)
        cells = function(e, rows, *args, **keywords)
        cells[lacking_cells(e, rows)] = np.nan
        return cells

    return wrapped


def models_in_use(e: Estimates, rows: NewRows) -> tuple[Estimates, NewRows]:
    """For a few rows, only the models that they need, so that what follows does not depend on the number of models."""
    if rows.models is None or 4 * len(rows.models) >= e.count:
        return e, rows
    used = np.unique(rows.models.clip(0))
    models = np.where(rows.models < 0, -1, np.searchsorted(used, rows.models))
    return Estimates(e.spec._replace(keys=None), e.solution.take(used)), replace(rows, models=models)
