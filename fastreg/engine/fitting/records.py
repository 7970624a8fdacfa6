"""A model's results as one row of floats, in terms of the caller's columns.

This module owns the layout. The fields below come first, and then the parts that `Layout` lists: coefficients,
standard errors, a root R of the covariance R'R, likelihood-ratio statistics, imputed means and the family's totals.
A root keeps the accuracy that x'Vx loses. Python reaches a part by `Layout`'s slices, and kernels by the views here.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from .. import status
from ..linalg.products import add_multiple, fill
from ..rows.state import Model, Settings
from ..runtime.jit import inline, kernel, portable
from ..runtime.simd import LANES
from ..runtime.views import Floats, load, span, store
from .cholesky import support

STATUS, N_ITER, NOBS, N_DROPPED, RANK, DEVIANCE, NULL_DEVIANCE, SATURATED = range(8)
FINGERPRINT, FIRTH, CLUSTERS, DISPERSION, SHAPE, COEF = range(8, 14)


class Layout(NamedTuple):
    """Where the parts of a record start. A part that is absent ends where it starts."""

    size: int
    stderr_at: int
    root_at: int
    ratios_at: int
    means_at: int
    totals_at: int
    record_length: int

    @classmethod
    def of(cls, size: int, **widths: int) -> Layout:
        """The layout for `size` coefficients, with the named parts."""
        return cls(size, *list(itertools.accumulate((widths.get(part, 0) for part in PARTS), initial=COEF))[1:])

    @property
    def head(self) -> slice:
        return slice(0, COEF)

    @property
    def coef(self) -> slice:
        return slice(COEF, self.stderr_at)

    @property
    def stderr(self) -> slice:
        return slice(self.stderr_at, self.root_at)

    @property
    def root(self) -> slice:
        return slice(self.root_at, self.ratios_at)

    @property
    def ratios(self) -> slice:
        return slice(self.ratios_at, self.means_at)

    @property
    def means(self) -> slice:
        return slice(self.means_at, self.totals_at)

    @property
    def totals(self) -> slice:
        return slice(self.totals_at, self.record_length)

    def width(self, part: str) -> int:
        """The length of a part, which is 0 if it is absent."""
        place: slice = getattr(self, part)
        return int(place.stop - place.start)


PARTS = ("coef", "stderr", "root", "ratios", "means", "totals")


def join(size: int, head: Floats, **parts: Floats) -> tuple[Layout, Floats]:
    """Records and their layout, from the fields and the named parts (models, any) of `size` coefficients."""
    layout = Layout.of(size, **{part: values.shape[1] for part, values in parts.items()})
    return layout, np.ascontiguousarray(np.hstack([head, *(parts[part] for part in PARTS if part in parts)]), float)


@portable
def place_parts(s: Settings) -> None:
    """Give settings the fields of their `Layout`."""
    s.stderr_at = COEF + s.size
    s.root_at = s.stderr_at + s.size
    s.ratios_at = s.root_at + (s.size * s.size if s.keep_root else 0)
    s.means_at = s.ratios_at + (s.size if s.likelihood_ratios else 0)
    s.totals_at = s.means_at + (s.columns if s.impute else 0)
    s.record_length = s.totals_at + s.classes


@inline
def coef_in(s: Settings, record: Floats) -> Floats:
    return span(record, COEF, s.size)


@inline
def stderr_in(s: Settings, record: Floats) -> Floats:
    return span(record, s.stderr_at, s.size)


@inline
def root_in(s: Settings, record: Floats, row: int) -> Floats:
    return span(record, s.root_at + row * s.size, s.size)


@inline
def ratios_in(s: Settings, record: Floats) -> Floats:
    return span(record, s.ratios_at, s.size)


@inline
def withhold(s: Settings, record: Floats, term: int, coef: float) -> None:
    """Show a term that has no finite estimate as `coef`, without an error."""
    coef_in(s, record)[term], stderr_in(s, record)[term] = coef, math.nan


@inline
def _to_original(m: Model, vector: Floats, out: Floats) -> None:
    constant = 0.0
    for predictor in range(m.predictors):
        first, stop = m.first_column[predictor], m.first_column[predictor] + m.width[predictor]
        source, target = m.first_parameter[predictor] - first, m.slot[predictor] - first
        if m.rebased:
            original = m.scratch[0]
            fill(original, m.columns, 0.0)
            for j in range(first, stop):
                if m.coded[j]:
                    original[j] += vector[source + j]
                elif vector[source + j] != 0.0:
                    add_multiple(original, vector[source + j], m.basis[j], m.columns if m.pivoted else j + 1)
            for j in range(first, stop):
                out[target + j] = original[j] * m.scale[j]
            lead = original[0] if first else 0.0
        else:
            lead = 0.0
            for j in range(first, stop):
                out[target + j] = vector[source + j]
                lead -= vector[source + j] * m.shift[j]
        if first:  # Slopes without an intercept leave their constant to the thresholds that follow.
            constant = lead
        elif stop:
            out[target] += lead - constant


@kernel
def to_original(m: Model, vector: Floats, out: Floats) -> None:
    """Write parameters in the working basis as coefficients of the caller's columns."""
    _to_original(m, vector, out)


@kernel
def take_root(m: Model, variance: float) -> None:
    """Scale `m.inverse` into a root of `variance` times the inverse Hessian, and `m.precision` to match."""
    for i in range(m.parameters):
        multiple = math.sqrt(variance * m.precision[i])
        m.precision[i] = 1.0 / variance if m.precision[i] else 0.0
        first, stop = support(m, i)
        for k in range(first, stop, LANES):
            store(m.inverse, (i, k), load(m.inverse, (i, k)) * multiple)


@kernel
def publish(m: Model, record: Floats) -> None:
    """Write the record of a model whose covariance root is in `m.inverse`."""
    size, estimated = m.size, not m.status & status.NO_ESTIMATE
    if not estimated or m.parameters < size or m.likelihood_ratios:
        for at in range(m.record_length):
            record[at] = 0.0 if estimated else math.nan
    record[STATUS], record[N_ITER], record[NOBS], record[N_DROPPED] = (m.status, m.iterations, m.used, m.dropped)
    record[FINGERPRINT], record[FIRTH], record[CLUSTERS] = m.fingerprint, m.used_firth, 0.0
    record[DISPERSION], record[SHAPE] = m.dispersion, m.shape
    for label in range(m.classes):
        record[m.totals_at + label] = m.totals[label]
    if not estimated:
        return
    record[DEVIANCE] = 2.0 * max(m.loss - m.least_loss, 0.0)
    record[NULL_DEVIANCE] = math.nan if m.null_failed else 2.0 * max(m.null_loss - m.least_loss, 0.0)
    record[SATURATED], record[RANK] = m.saturated, m.parameters
    if m.impute:
        for j in range(m.columns):
            record[m.means_at + j] = m.means[j]

    to_original(m, m.coef, coef_in(m, record))
    variances, row = m.scratch[1], m.scratch[2]
    fill(variances, size, 0.0)
    fill(row, size, 0.0)
    for i in range(m.parameters):
        out = root_in(m, record, i) if m.keep_root else row
        _to_original(m, m.inverse[i], out)
        for j in range(size):
            variances[j] += out[j] * out[j]
    for j in range(size):
        stderr_in(m, record)[j] = math.sqrt(variances[j])
