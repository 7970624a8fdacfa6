"""Small least squares systems solved side by side, one in each vector lane.

A small factorisation is a chain of dependent operations, so it takes as long for one model as for a vector of
them. This finds the same T and D as `cholesky.factor`, which puts a wide model's columns in the lanes instead.
"""

import math

from .. import status
from ..rows.state import Model, Sums
from ..runtime.jit import inline, inner, module_type
from ..runtime.memory import prefetch
from ..runtime.simd import LANES, fma, splat, sqrt, where
from ..runtime.structs import floats, integers
from ..runtime.views import Floats, Integers, address_of, load, store
from .cholesky import LARGEST, SMALLEST, TRUSTED
from .model import count_status
from .records import (
    CLUSTERS,
    DEVIANCE,
    DISPERSION,
    FINGERPRINT,
    FIRTH,
    N_DROPPED,
    N_ITER,
    NOBS,
    NULL_DEVIANCE,
    RANK,
    SATURATED,
    SHAPE,
    STATUS,
    coef_in,
    root_in,
    stderr_in,
)

_numba_type_ = module_type(__name__)


class LaneModels(Model):
    """Least squares models, one in each lane."""

    lane_gram: Floats = floats("lane_order", "lane_order", LANES)
    lane_upper: Floats = floats("lane_order", "lane_order", LANES)
    lane_inverse: Floats = floats("lane_order", "lane_order", LANES)
    lane_vectors: Floats = floats(7, "lane_order", LANES)
    lane_records: Integers = integers(LANES)
    lanes_taken: int
    lane_is_shared: Integers = integers(LANES)  # Whether it holds the sums that a call's models share.
    lane_rows_kept: int  # Leading rows of the factorisation that the next models reuse.


State = LaneModels

SHIFT, PRECISION, _DOUBT, _MULTIPLIER, _VARIANCE, _SCALARS, LEAD = range(7)  # Rows of `lane_vectors`.


@inline
def take_lane(m: LaneModels, sums: Sums, records: Floats, number: int) -> int:
    """Write the counts in `sums` to a record, and return a lane for the model; or -1 if it has no estimate."""
    record, flags = records[number], count_status(m, sums.used, sums.bad)
    if flags:
        for at in range(m.record_length):
            record[at] = math.nan
    record[STATUS], record[N_ITER], record[NOBS], record[N_DROPPED] = (flags, not flags, sums.used, sums.dropped)
    record[FINGERPRINT], record[FIRTH], record[CLUSTERS] = sums.fingerprint, 0.0, 0.0
    record[DISPERSION], record[SHAPE] = math.nan, 0.0
    if flags:
        return -1
    record[SATURATED], record[RANK] = sums.saturated, m.columns
    for at in range(0, 8 * min(m.record_length, 128), 64):  # Writing to fresh memory waits for it to arrive.
        prefetch(address_of(record) + 8 * LANES * len(record) + at)
    m.lane_records[m.lanes_taken] = number
    m.lanes_taken += 1
    return m.lanes_taken - 1


@inner
def enter(m: LaneModels, sums: Sums, shift: Floats, records: Floats, number: int) -> None:
    """Put a model in the next lane, from the Gram matrix of [X y] - shift in `sums`."""
    lane, gram, shifts = take_lane(m, sums, records, number), m.lane_gram, m.lane_vectors[SHIFT]
    hessian, size = sums.hessian, m.columns + 1
    if lane < 0:
        return
    for i in range(size):
        shifts[i, lane] = shift[i]
        for j in range(i, size):
            gram[i, j, lane] = hessian[i, j]


@inline
def _factor_row(m: LaneModels, i: int) -> None:
    """Extend the factorisation by row i. `lane_upper` holds L in its lower triangle, where L T = I."""
    gram, lower, inverse, vectors = m.lane_gram, m.lane_upper, m.lane_inverse, m.lane_vectors
    reduced, pivot = vectors[_MULTIPLIER], load(gram, (i, i, 0))
    for j in range(i):
        entry = load(gram, (j, i, 0))
        for k in range(j):
            entry = fma(-load(lower, (j, k, 0)), load(reduced, (k, 0)), entry)
        multiplier = entry * load(vectors, (PRECISION, j, 0))
        store(reduced, (j, 0), entry)
        store(lower, (i, j, 0), multiplier)
        pivot = fma(-multiplier, entry, pivot)
    cancelled = load(gram, (i, i, 0))
    for k in range(i):
        entry = -load(lower, (i, k, 0))
        for j in range(k + 1, i):
            entry = fma(-load(lower, (i, j, 0)), load(inverse, (j, k, 0)), entry)
        store(inverse, (i, k, 0), entry)
        cancelled = fma(entry * load(gram, (k, k, 0)), entry, cancelled)
    store(inverse, (i, i, 0), splat(1.0))
    store(lower, (i, i, 0), pivot)

    # The second term distrusts a column that varies only in its last digits.
    shift = load(vectors, (SHIFT, i, 0))
    cancelled = fma(1e-15 * shift * shift, load(gram, (0, 0, 0)), cancelled)
    sound = (cancelled <= TRUSTED * pivot) & (pivot > SMALLEST) & (pivot < LARGEST)
    doubt = load(vectors, (_DOUBT, i - 1, 0)) if i else splat(0.0)
    store(vectors, (_DOUBT, i, 0), doubt if m.frozen[i] else where(sound, doubt, 1.0))
    store(vectors, (PRECISION, i, 0), splat(0.0) if m.frozen[i] else 1.0 / pivot)


@inline
def _unshift_row(m: LaneModels, i: int) -> None:
    """Find the first entry of T's row i for the columns as given. The other entries do not change."""
    inverse, shifts = m.lane_inverse, m.lane_vectors[SHIFT]
    lead = load(inverse, (i, 0, 0))
    for k in range(1, i + 1):
        lead = fma(-load(inverse, (i, k, 0)), load(shifts, (k, 0)), lead)
    store(m.lane_vectors, (LEAD, i, 0), lead)


@inner
def solve(m: LaneModels, records: Floats) -> int:
    """Solve the models in the lanes, complete their records, and count those that need the fallback."""
    q, taken, gram, inverse, vectors = m.columns, m.lanes_taken, m.lane_gram, m.lane_inverse, m.lane_vectors
    scales, variances, scalars = vectors[_MULTIPLIER], vectors[_VARIANCE], vectors[_SCALARS]
    leads = vectors[LEAD]
    for i in range(m.lane_rows_kept, q + 1):
        _factor_row(m, i)
        _unshift_row(m, i)
    for lane in range(taken):
        record = records[m.lane_records[lane]]
        scalars[0, lane] = record[NOBS] - record[RANK]
    variance = load(m.lane_upper, (q, q, 0)) / load(scalars, (0, 0))
    total, cross = load(gram, (q, q, 0)), load(gram, (0, q, 0))
    store(scalars, (1, 0), total - cross * cross * load(vectors, (PRECISION, 0, 0)) if m.intercept else total)

    for j in range(q):
        squares = splat(0.0)
        for i in range(j, q):
            entry = load(inverse, (i, j, 0)) if j else load(leads, (i, 0))
            squares = fma(entry * load(vectors, (PRECISION, i, 0)), entry, squares)
        store(variances, (j, 0), sqrt(squares * variance))
        if m.keep_root:
            store(scales, (j, 0), sqrt(variance * load(vectors, (PRECISION, j, 0))))

    pending = 0
    for lane in range(taken):
        record = records[m.lane_records[lane]]
        if vectors[_DOUBT, q, lane] or not scalars[0, lane]:
            record[STATUS] = status.NEEDS_FALLBACK
            pending += 1
            continue
        record[DEVIANCE], record[NULL_DEVIANCE] = m.lane_upper[q, q, lane], scalars[1, lane]
        coef, stderr = coef_in(m, record), stderr_in(m, record)
        for j in range(q):
            coef[j], stderr[j] = -inverse[q, j, lane], variances[j, lane]
        coef[0] = -leads[q, lane]
        if m.keep_root:
            for i in range(q):
                scale, root = scales[i, lane], root_in(m, record, i)
                root[0] = leads[i, lane] * scale
                for j in range(1, q):
                    root[j] = inverse[i, j, lane] * scale
    m.lanes_taken = 0
    return pending
