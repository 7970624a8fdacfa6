"""Where a penalised fit starts, and the quadratic model of its loss there."""

import math

from .. import status
from ..fitting.cholesky import LARGEST, SMALLEST
from ..fitting.fallback import begin
from ..fitting.model import null_start, take_counts
from ..fitting.newton import prepare
from ..fitting.passes import add_derivatives, add_gram
from ..linalg.products import copy, fill
from ..rows.state import Rows, Sums
from ..runtime.jit import Likelihood, inner, kernel, portable
from ..runtime.simd import LANES, splat
from ..runtime.views import Floats, store
from .penalty import has_no_baseline, has_no_counts, measure_columns, take_terms, within_bounds
from .state import ActiveSet


@inner
def _take_hessian(m: ActiveSet, sums: Sums) -> None:
    size, hessian, formed = m.parameters, m.hessian, sums.hessian
    for i in range(size):
        store(hessian, (i, size - 1 & -LANES), splat(0.0))
        # Certain rows have no curvature, but their columns must stay free to move.
        extent = m.extent[i % m.columns]
        m.norms[i] = math.sqrt(sums.hessian[i, i] + 1e-30 * m.loss_scale * extent * extent)
    for top in range(0, size, 8):  # Bands of eight use whole cache lines in both triangles.
        for j in range(top, size):
            for i in range(top, min(top + 8, j)):
                hessian[i, j] = hessian[j, i] = formed[i, j]
    m.factored = False


@kernel
def take_gram(m: ActiveSet, sums: Sums) -> None:
    """Least squares is its own quadratic model. Take it at zero, from the Gram matrix of [X y]."""
    q, gram, varies = m.columns, sums.hessian, False
    fill(m.gradient, m.order, 0.0)
    for j in range(q):
        m.extent[j], m.gradient[j] = math.sqrt(gram[j, j] / m.weight), gram[j, q]
        varies |= gram[j, q] != 0.0
    m.loss = m.start_loss = 0.5 * gram[q, q]
    m.null_loss = m.loss - (0.5 * gram[0, q] * (gram[0, q] / m.weight) if m.intercept else 0.0)
    if not m.loss < LARGEST or (varies and m.loss < SMALLEST):
        m.status = status.BAD_VALUE
    _take_hessian(m, sums)


@kernel
def take_sums(m: ActiveSet, sums: Sums) -> None:
    """Take the quadratic model at `m.coef` from a pass."""
    m.loss = sums.loss
    copy(m.gradient, sums.gradient, m.order)
    if m.with_hessian:
        _take_hessian(m, sums)


@kernel
def _go_to_null(family: Likelihood, m: ActiveSet) -> bool:
    """Make each slope as small as its bounds allow, and return whether any is not zero."""
    null_start(family, m, m.columns)
    forced = False
    for j in range(m.parameters):
        m.coef[j] = within_bounds(m, j, m.coef[j])
        forced |= m.lower_bounds[j] > 0.0 or m.upper_bounds[j] < 0.0
    return forced


@kernel
def go_to(m: ActiveSet, start: Floats) -> None:
    """Set the parameters from coefficients in the layout of a record."""
    q = m.columns
    for predictor in range(m.predictors):
        first = m.first_parameter[predictor]
        for j in range(m.width[predictor]):
            given = start[m.slot[predictor] + j]
            # No step moves the slope of a column that is empty in these rows, so it must not inherit one.
            is_empty = m.extent[j] * m.extent[j] * m.weight <= SMALLEST
            m.coef[first + j] = within_bounds(m, first + j, 0.0 if is_empty else given)
            m.coef[first] += given * m.shift[j]
    m.coef[0] -= m.shift[q]
    for j in range(m.parameters - 1, -1, -1):
        if has_no_baseline(m, j) and not m.penalty_weights[j]:
            m.coef[j] -= m.coef[j % q]


@portable
def _evaluate(family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums) -> None:
    m.with_hessian = not m.linear
    add_derivatives(family, rows, m, sums)
    take_sums(m, sums)


@kernel
def _judge(m: ActiveSet) -> None:
    m.solvable = not m.status & status.NO_ESTIMATE
    if m.solvable and has_no_counts(m):
        m.status, m.loss, m.null_loss, m.solvable = status.SEPARATED, 0.0, 0.0, False
    m.lasting_status = m.status


@portable
def survey_model(family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums) -> None:
    """Count the rows, fit the null model and go there, and find whether the model is `solvable`."""
    begin(family, rows, m, sums)
    if m.linear:
        add_gram(family, rows, m, sums)
        take_counts(family, m, sums)
        if not m.status:
            take_gram(m, sums)
    else:
        prepare(family, rows, m, sums)
    if not m.status & status.NO_ESTIMATE:
        if m.standardize:
            measure_columns(family, rows, m, sums)
        null_start(family, m, m.columns)
        take_terms(m)
        _go_to_null(family, m)
    _judge(m)


@portable
def set_out(family: Likelihood, rows: Rows, m: ActiveSet, sums: Sums, is_warm: bool) -> None:
    """Form the quadratic model at `m.coef` if that is a warm start and fits passably, and else at the null model."""
    if is_warm:
        _evaluate(family, rows, m, sums)
    m.contraction = 0.0
    if not (is_warm and m.loss <= 2.0 * m.null_loss):
        m.contraction = 1.0
        if _go_to_null(family, m) or is_warm or not m.linear:
            _evaluate(family, rows, m, sums)
    if not m.loss < LARGEST:
        m.status, m.solvable = status.BAD_VALUE, False
