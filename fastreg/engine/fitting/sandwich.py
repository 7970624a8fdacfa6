"""Robust covariances H^-1 M H^-1, from a solver's factor of the Hessian H and the M that `meat` forms."""

import math

from ..linalg.products import add_multiple, dot, fill
from ..rows.state import HC1, HC2, Model
from ..runtime.jit import inline, kernel
from ..runtime.views import Floats, Integers, span, view
from .cholesky import factor, support
from .meat import as_model
from .records import CLUSTERS, RANK, root_in, stderr_in, to_original

DIAGONAL, _FLOORS, VARIANCES, _ROW, SPARE_ROWS = range(5)
"""The vectors that `wrap_models` needs beside a square matrix."""


@inline
def _form_bread(m: Model, bread: Floats, diagonal: Floats, row: Floats) -> None:
    """bread (parameters, size) = H^-1 with its columns in the caller's basis; diagonal = that of H^-1 there."""
    fill(diagonal, m.size, 0.0)
    fill(row, m.size, 0.0)
    for i in range(m.parameters):
        fill(bread[i], m.size, 0.0)
    for i in range(m.parameters):
        to_original(m, m.inverse[i], row)
        for j in range(m.size):
            diagonal[j] += row[j] * m.precision[i] * row[j]
        first, stop = support(m, i)
        for j in range(first, stop):
            if m.inverse[i, j]:
                add_multiple(bread[j], m.inverse[i, j] * m.precision[i], row, m.size)


@inline
def _find_floors(m: Model, bread: Floats, diagonal: Floats, floors: Floats) -> None:
    """floors = the variances that could arise where the true ones are zero.

    They allow for the rounding of the scores, for the gradient g that the estimate leaves, which moves a
    coefficient by at most sqrt(g' H^-1 g) of its classical error, and for cancellation in the product.
    """
    share = 1e-20 if m.linear and m.ways < 2 else 1e-13
    if m.robust < HC2 and m.with_penalty == m.used_firth:
        for i in range(m.parameters):
            along = dot(m.inverse[i], m.gradient, m.parameters)
            share += 4.0 * along * m.precision[i] * along
    fill(floors, m.size, 0.0)
    for i in range(m.parameters):
        magnitude = math.sqrt(abs(m.meat[i, i]))
        for j in range(m.size):
            floors[j] += abs(bread[i, j]) * magnitude
    for j in range(m.size):
        floors[j] = share * diagonal[j] + 3e-14 * floors[j] * floors[j]


@inline
def _mark_leverage_one(m: Model, bread: Floats, diagonal: Floats, moved: Floats, stderr: Floats) -> None:
    """No error for coefficients that rest on rows of leverage 1, whose residuals say nothing of their variance."""
    fill(moved, m.size, 0.0)
    for i in range(m.parameters):
        add_multiple(moved, m.gradient[i], bread[i], m.size)
    largest = 0.0
    for j in range(m.size):
        moved[j] = abs(moved[j]) / math.sqrt(diagonal[j]) if diagonal[j] else 0.0
        largest = max(largest, moved[j])
    for j in range(m.size):
        if moved[j] > 1e-7 * largest:
            stderr[j] = math.nan


@inline
def _small_sample_factor(m: Model, rank: float) -> float:
    """n / (n - k) for HC1, and G / (G - 1) (n - 1) / (n - k) for G clusters or periods."""
    if m.used <= rank or (m.tally and m.clusters_met < 2.0):
        return math.nan
    if m.tally:
        return m.clusters_met / (m.clusters_met - 1.0) * (m.used - 1.0) / (m.used - rank)
    return m.used / (m.used - rank) if m.robust == HC1 else 1.0


@kernel
def judge(m: Model, record: Floats, room: Floats) -> None:
    """From the bread and its diagonal in `room`: find the floors, and the errors that rest on rows of leverage 1."""
    scratch = view(room)
    bread = span(scratch, SPARE_ROWS, m.parameters)
    _find_floors(m, bread, scratch[DIAGONAL], scratch[_FLOORS])
    if m.robust >= HC2:
        _mark_leverage_one(m, bread, scratch[DIAGONAL], scratch[_ROW], stderr_in(m, record))


@kernel
def write_errors(m: Model, record: Floats, room: Floats) -> None:
    """Write the root and the variances in `room`. A variance that is zero but for rounding gives NaN."""
    scratch, stderr = view(room), stderr_in(m, record)
    diagonal, floors, variances, scales = scratch[DIAGONAL], scratch[_FLOORS], scratch[VARIANCES], scratch[_ROW]
    scale = m.score_unit * math.sqrt(_small_sample_factor(m, record[RANK]))
    record[CLUSTERS] = m.clusters_met
    for j in range(m.size):
        is_real = variances[j] > floors[j] or (diagonal[j] == 0.0 and scale > 0.0)  # The latter is a baseline.
        stderr[j] = math.sqrt(variances[j]) * scale if is_real and not math.isnan(stderr[j]) else math.nan
        scales[j] = scale if is_real else 0.0
    if m.keep_root:
        for i in range(m.parameters):
            root, row = root_in(m, record, i), scratch[SPARE_ROWS + i]
            for j in range(m.size):
                root[j] = row[j] * scales[j] if scales[j] else 0.0 * scale


@inline
def _wrap(m: Model, record: Floats, scratch: Floats) -> None:
    """With M = B'B, write the root B H^-1 and its errors."""
    k, size = m.parameters, m.size
    bread, variances, row = span(scratch, SPARE_ROWS, k), scratch[VARIANCES], scratch[_ROW]
    _form_bread(m, bread, scratch[DIAGONAL], row)
    judge(m, record, scratch)
    factor(m, m.meat, k, 1e14)
    fill(variances, size, 0.0)
    for i in range(k):
        fill(row, size, 0.0)
        for j in range(i, k):
            add_multiple(row, m.upper[i, j] * math.sqrt(m.precision[i]), bread[j], size)
        for j in range(size):
            bread[i, j] = row[j]
            variances[j] += row[j] * row[j]
    write_errors(m, record, scratch)


@kernel
def wrap_models(states: Integers, records: Floats, places: Integers, scratch: Floats) -> None:
    """Give ``records[places]`` robust errors, from `states` that have their meat and are spoilt by this.

    `scratch` is (size + SPARE_ROWS, size rounded up to whole vectors).
    """
    words, results = view(states), view(records)
    for number in range(len(places)):
        _wrap(as_model(words[number]), results[places[number]], view(scratch))
