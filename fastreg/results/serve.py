"""Predictions for a few records, in a time that does not depend on the number of models."""

import contextlib
import itertools
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..engine import status
from ..engine.runtime.views import Floats
from ..inputs.finders import Record, key_finder, number
from ..inputs.one_row import Entries, RowEncoder
from .estimates import Estimates

_FEW_RECORDS = 48
"""Beyond this, a table of the records is quicker."""


class Server:
    """Applies models of one linear predictor to ordinary records. It leaves separated ones, and the rest, to tables."""

    def __init__(self, e: Estimates) -> None:
        spec, compact = e.spec, e.solution.compact
        self.mean, self.status = spec.family.link.mean, e.status
        self.offset, self.needs_offset = spec.names.get("offset"), spec.has_offset
        self.encode: RowEncoder | None = None
        if e.several or spec.layout not in ("single", "groups") or spec.design.absorbed:
            return
        if spec.design.names is None and spec.design.formula is None:
            return
        with contextlib.suppress(NotImplementedError):
            self.encode = RowEncoder(spec.design)
        self.model_of = key_finder(spec.keys, spec.keys.names) if spec.keys else lambda record: 0
        owners, vectors = e.dependencies.vectors()
        self.dependencies = e.solution.flagged[owners], vectors
        self.located = compact.located if compact else None
        levels = [part.levels for part in compact.parts] if compact else [()]
        self.parts = [(met, places, own.finite) for met, (_, places, own) in zip(levels, e.parts(), strict=True)]

    def _breaks_a_dependency(self, model: int, entries: Entries) -> bool:
        """By the test of `fastreg.results.apply`."""
        row, (owners, vectors) = dict(entries), self.dependencies
        first, stop = owners.searchsorted([model, model + 1])
        for low, high in itertools.pairwise(vectors.borders[first : stop + 1].tolist()):
            pairs = zip(vectors.places[low:high].tolist(), vectors.values[low:high].tolist(), strict=True)
            terms = [weight * row.get(column, 0.0) for column, weight in pairs]
            if abs(sum(terms)) > 1e-12 * (1 + sum(map(abs, terms))):
                return True
        return False

    def _linear_predictor(self, record: Record, offset: Any) -> float:
        assert self.encode is not None
        model, (entries, codes) = self.model_of(record), self.encode(record)
        eta = number(record[self.offset] if offset is None and self.needs_offset else 0.0 if offset is None else offset)
        flags = status.NO_ESTIMATE if model < 0 else int(self.status[model])
        if flags & status.SEPARATED:
            raise LookupError(model)
        if flags & status.NO_ESTIMATE or (flags and self._breaks_a_dependency(model, entries)):
            return np.nan
        part, place = (0, model) if self.located is None else self.located[:, model].tolist()
        levels, all_columns, all_coef = self.parts[part]
        for met, code in zip(levels, codes, strict=False):
            if (own := memoryview(met[place]))[min(bisect_left(own, code), len(own) - 1)] != code:
                return np.nan
        columns, coef = memoryview(all_columns[place]), memoryview(all_coef[place])
        for column, value in entries:  # A column that the model lacks is that of its own baseline.
            if (at := bisect_left(columns, column)) < len(columns) and columns[at] == column:
                eta += coef[at] * value
        return number(eta)

    @np.errstate(all="ignore")
    def predict(self, X: Any, offset: Any, link: bool) -> Floats | None:
        """The predictions for a record or a list of them, or None if they need the general route."""
        records = [X] if isinstance(X, Mapping) else X
        if self.encode is None or len(records) > _FEW_RECORDS:
            return None
        try:
            eta = np.array([self._linear_predictor(record, offset) for record in records])
        except LookupError, TypeError, ValueError, AttributeError, ArithmeticError:
            return None
        return eta if link else self.mean(eta)
