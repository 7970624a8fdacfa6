"""What solvers hand to results: a record for each model, and details for those that are aliased or separated."""

from typing import NamedTuple

import numpy as np

from ..engine import status
from ..engine.fitting.records import DEVIANCE, NOBS, RANK, STATUS
from ..engine.runtime.views import Floats, Integers


class Layout(NamedTuple):
    """Where the parts of a record start. A part that is absent ends where it starts."""

    size: int
    stderr_at: int
    root_at: int
    ratios_at: int
    means_at: int
    totals_at: int
    record_length: int


NO_MODELS, NO_DETAILS = np.empty(0, np.int64), np.empty((0, 0))


class SharedRoot(NamedTuple):
    """The covariance roots of least squares models on one design, which differ only by a factor.

    `unit` is the root for a residual variance of 1. The `own` models, in rising order, have `roots` instead.
    """

    unit: Floats
    own: Integers
    roots: Floats


def _among(listed: Integers, rows: Floats, models: Integers) -> tuple[Integers, Floats]:
    """The positions in `models` of those that are `listed`, and the row of each."""
    kept = np.flatnonzero(np.isin(models, listed))
    return kept, rows[np.searchsorted(listed, models[kept])]


class Solution(NamedTuple):
    """Records as in `fastreg.engine.fitting.records`, and details as in `fastreg.engine.fitting.fallback`.

    Row i of `details` belongs to model ``flagged[i]``, in rising order.
    """

    layout: Layout
    records: Floats
    flagged: Integers = NO_MODELS
    details: Floats = NO_DETAILS
    loss_history: Floats | None = None  # Of gradient descent: (models, steps), padded with NaN.
    shared: SharedRoot | None = None  # In place of roots in the records.
    statuses: Integers | None = None  # If the solver noted them while the records were in the cache.

    def take(self, models: Integers) -> "Solution":
        """The solution of some of the models."""
        history = None if self.loss_history is None else self.loss_history[models]
        shared = self.shared and SharedRoot(self.shared.unit, *_among(*self.shared[1:], models))
        flagged, details = _among(self.flagged, self.details, models)
        return Solution(self.layout, self.records[models], flagged, details, history, shared)

    def roots(self) -> Floats | None:
        """(models, size, size): R with covariance R'R, if it was kept."""
        layout, records = self.layout, self.records
        if self.shared:
            sigma = np.sqrt(records[:, DEVIANCE] / (records[:, NOBS] - records[:, RANK]).clip(1))
            roots: Floats = sigma[:, None, None] * self.shared.unit
            roots[self.shared.own] = self.shared.roots
            return roots
        if layout.root_at == layout.ratios_at:
            return None
        return records[:, layout.root_at : layout.ratios_at].reshape(-1, layout.size, layout.size)


def worth_keeping(records: Floats, models: Integers, details: Floats) -> tuple[Integers, Floats]:
    """Those of some models, and of their details, that are aliased or separated."""
    flagged = records[models, STATUS].astype(np.int64) & (status.ALIASED | status.SEPARATED) > 0
    return models[flagged], details[flagged]


def assemble(layout: Layout, records: Floats, parts: list[tuple[Integers, Floats]]) -> Solution:
    """A solution from (models, details) pairs in any order."""
    parts = [part for part in parts if len(part[0])]
    if not parts:
        return Solution(layout, records)
    flagged, details = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    order = np.argsort(flagged)
    return Solution(layout, records, flagged[order], details[order])


def concatenate(solutions: list[Solution]) -> Solution:
    """The models of several solutions of one layout, end to end."""
    if len(solutions) == 1:
        return solutions[0]
    firsts = np.cumsum([0, *(len(solution.records) for solution in solutions[:-1])])
    parts = [(each.flagged + first, each.details) for each, first in zip(solutions, firsts, strict=True)]
    whole = assemble(solutions[0].layout, np.concatenate([each.records for each in solutions]), parts)
    histories = [each.loss_history for each in solutions if each.loss_history is not None]
    if not histories:
        return whole
    steps = max(history.shape[1] for history in histories)
    padded = [np.pad(each, ((0, 0), (0, steps - each.shape[1])), constant_values=np.nan) for each in histories]
    return whole._replace(loss_history=np.concatenate(padded))
