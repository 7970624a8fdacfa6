"""What solvers hand to results: a record for each model, and details for those that are aliased or separated."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..engine import status
from ..engine.fitting.records import DEVIANCE, NOBS, RANK, STATUS, Layout, join
from ..engine.runtime.views import Floats, Integers
from .crossing import Crossing, Levels
from .details import NO_DETAILS
from .sparse_rows import SparseRows, join_rows, positions_by_label

NO_MODELS = np.empty(0, np.int64)


class SharedRoot(NamedTuple):
    """The covariance roots of least squares models on one design, which differ only by a factor.

    `unit` is the root for a residual variance of 1. The `own` models, in rising order, have `roots` instead.
    """

    unit: Floats
    own: Integers
    roots: Floats


def _among(listed: Integers, rows: Any, models: Integers) -> tuple[Integers, Any]:
    """The positions in `models` of those that are `listed`, and the row of each."""
    if not len(listed):
        return listed, rows
    nearest = np.searchsorted(listed, models).clip(max=len(listed) - 1)
    kept = np.flatnonzero(listed[nearest] == models)
    return kept, rows[nearest[kept]]


class Part(NamedTuple):
    """Some `models` that meet equally many `levels`, and their solution in their own columns."""

    models: Integers
    levels: Levels
    solution: Solution

    def take(self, places: Integers, models: Integers) -> Part:
        """Those at some places, under new numbers."""
        return Part(models, tuple(met[places] for met in self.levels), self.solution.take(places))


@dataclass(frozen=True)
class Compact:
    """The coefficients and covariances of models that lack levels of the design, and so some of its columns."""

    crossing: Crossing
    parts: tuple[Part, ...]

    @functools.cached_property
    def located(self) -> Integers:
        """(2, models): the number of each model's part, and its place there."""
        located = np.empty((2, sum(len(part.models) for part in self.parts)), np.int64)
        for number, part in enumerate(self.parts):
            located[0, part.models], located[1, part.models] = number, np.arange(len(part.models))
        return located

    def split(self, models: Integers) -> list[tuple[int, Integers, Integers]]:
        """For each part that has some of `models`: its number, their positions in `models` and their places in it."""
        numbers, places = self.located[:, models]
        pieces = positions_by_label(numbers.astype(np.min_scalar_type(len(self.parts))))
        return [(int(numbers[own[0]]), own, places[own]) for own in pieces if len(own)]

    def take(self, models: Integers) -> Compact:
        """Some of the models. Without any, one empty part remains to say what they would keep."""
        pieces = self.split(models) or [(0, NO_MODELS, NO_MODELS)]
        return Compact(self.crossing, tuple(self.parts[number].take(places, own) for number, own, places in pieces))


class Solution(NamedTuple):
    """Records as in `fastreg.engine.fitting.records`, and details as in `fastreg.core.details`.

    Row i of `details` belongs to model ``flagged[i]``, in rising order. If the solution is `compact`, its own records
    have only the fields that do not belong to a column.
    """

    layout: Layout
    records: Floats
    flagged: Integers = NO_MODELS
    details: SparseRows = NO_DETAILS
    loss_history: Floats | None = None  # Of gradient descent: (models, steps), padded with NaN.
    shared: SharedRoot | None = None  # In place of roots in the records.
    statuses: Integers | None = None  # If the solver noted them while the records were in the cache.
    extras: Mapping[str, Any] = {}  # Arrays or `SparseRows` with a row for each model, which are saved as they are.
    compact: Compact | None = None

    def take(self, models: Integers) -> Solution:
        """The solution of some of the models."""
        history = None if self.loss_history is None else self.loss_history[models]
        shared = self.shared and SharedRoot(self.shared.unit, *_among(*self.shared[1:], models))
        flagged, details = _among(self.flagged, self.details, models)
        extras = {name: values[models] for name, values in self.extras.items()}
        compact = self.compact and self.compact.take(models)
        return Solution(self.layout, self.records[models], flagged, details, history, shared, None, extras, compact)

    def head(self, size: int) -> Solution:
        """What belongs to no column, as that of models with `size` coefficients."""
        layout, records = join(size, self.records[:, self.layout.head], totals=self.records[:, self.layout.totals])
        return self._replace(layout=layout, records=records, shared=None)

    def roots(self) -> Floats | None:
        """(models, size, size): R with covariance R'R, if it was kept."""
        layout, records = self.layout, self.records
        if self.shared:
            sigma = np.sqrt(records[:, DEVIANCE] / (records[:, NOBS] - records[:, RANK]).clip(1))
            roots: Floats = sigma[:, None, None] * self.shared.unit
            roots[self.shared.own] = self.shared.roots
            return roots
        if not layout.width("root"):
            return None
        return records[:, layout.root].reshape(-1, layout.size, layout.size)


def has_status(records: Floats, flags: int) -> Any:
    """Which records have any of some flags."""
    return records[..., STATUS].astype(np.int64) & flags > 0


def has_estimate(records: Floats) -> Any:
    """Which records have coefficients, finite or not."""
    return ~has_status(records, status.NO_ESTIMATE | status.NEEDS_FALLBACK)


def worth_keeping(records: Floats, models: Integers, details: Floats) -> tuple[Integers, SparseRows]:
    """Those of some models that are aliased or separated, and their details from the solver's dense rows."""
    flagged = np.flatnonzero(has_status(records[models, : STATUS + 1], status.ALIASED | status.SEPARATED))
    if not len(flagged):
        return NO_MODELS, NO_DETAILS
    return models[flagged], SparseRows.of(details if len(flagged) == len(models) else details[flagged])


def assemble(layout: Layout, records: Floats, parts: list[tuple[Integers, SparseRows]]) -> Solution:
    """A solution from (models, details) pairs in any order."""
    parts = [part for part in parts if len(part[0])]
    if not parts:
        return Solution(layout, records)
    flagged, details = map(join_rows, zip(*parts, strict=True))
    order = np.argsort(flagged, kind="stable")
    return Solution(layout, records, flagged[order], details[order])


def merge_parts(parts: Sequence[Part]) -> tuple[Part, ...]:
    """One part for each shape. Models that share a root stay apart, since each would need its own."""
    alike: dict[Any, list[Part]] = {}
    for number, part in enumerate(parts):
        shape = part.solution.layout, *(met.shape[1] for met in part.levels)
        alike.setdefault(number if part.solution.shared else shape, []).append(part)
    return tuple(
        Part(
            np.concatenate([part.models for part in same]),
            tuple(map(np.concatenate, zip(*(part.levels for part in same), strict=True))),
            concatenate([part.solution for part in same]),
        )
        for same in alike.values()
    )


def concatenate(solutions: list[Solution]) -> Solution:
    """The models of several solutions of one design, end to end."""
    if len(solutions) == 1:
        return solutions[0]
    firsts = np.cumsum([0, *(len(solution.records) for solution in solutions[:-1])])
    if compact := next((each.compact for each in solutions if each.compact), None):
        parts = []
        for each, first in zip(solutions, firsts, strict=True):
            count = len(each.records)
            own = (
                each.compact.parts
                if each.compact
                else [Part(np.arange(count), compact.crossing.every_level(count), each)]
            )
            parts += [part._replace(models=part.models + first) for part in own]
        compact = Compact(compact.crossing, merge_parts(parts))
        solutions = [each.head(each.layout.size) for each in solutions]
    details = [(each.flagged + first, each.details) for each, first in zip(solutions, firsts, strict=True)]
    whole = assemble(solutions[0].layout, np.concatenate([each.records for each in solutions]), details)
    extras = {name: join_rows([each.extras[name] for each in solutions]) for name in solutions[0].extras}
    histories = [each.loss_history for each in solutions if each.loss_history is not None]
    steps = max((history.shape[1] for history in histories), default=0)
    padded = [np.pad(each, ((0, 0), (0, steps - each.shape[1])), constant_values=np.nan) for each in histories]
    return whole._replace(loss_history=np.concatenate(padded) if padded else None, extras=extras, compact=compact)
