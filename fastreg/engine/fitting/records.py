"""A model's results as one row of floats, in terms of the caller's columns.

The fields below come first. `Settings` gives the places of the rest: standard errors, a root R of the covariance
R'R, likelihood-ratio statistics, imputed means and class totals. A root keeps the accuracy that x'Vx loses.
"""

import math

from .. import status
from ..linalg.products import add_multiple, fill
from ..rows.state import Model
from ..runtime.jit import inline, kernel
from ..runtime.simd import LANES
from ..runtime.views import Floats, load, span, store
from .cholesky import support

STATUS, N_ITER, NOBS, N_DROPPED, RANK, DEVIANCE, NULL_DEVIANCE, SATURATED = range(8)
FINGERPRINT, FIRTH, CLUSTERS, DISPERSION, SHAPE, COEF = range(8, 14)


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
    for j in range(m.columns if m.impute else 0):
        record[m.means_at + j] = m.means[j]

    to_original(m, m.coef, span(record, COEF, size))
    variances, row = m.scratch[1], m.scratch[2]
    fill(variances, size, 0.0)
    fill(row, size, 0.0)
    for i in range(m.parameters):
        out = span(record, m.root_at + i * size, size) if m.keep_root else row
        _to_original(m, m.inverse[i], out)
        for j in range(size):
            variances[j] += out[j] * out[j]
    for j in range(size):
        record[m.stderr_at + j] = math.sqrt(variances[j])
