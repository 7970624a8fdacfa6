"""The steps that every solver takes before it solves."""

import math

from .. import status
from ..linalg.products import copy, fill
from ..rows.state import Model, Sums
from ..runtime.jit import Likelihood, inline, kernel


@kernel
def reset(m: Model) -> None:
    """Forget the previous model."""
    m.version += 1
    m.shifted = not m.intercept
    m.rebased = m.filled = m.reweighted = m.limited = m.constrained = m.used_firth = False
    m.scoring = m.confirming = m.by_shape = m.loss_only = m.null_fitted = m.null_failed = False
    m.pearson, m.dispersion = math.nan, math.nan if m.dispersed else 1.0
    m.thinning, m.iterations = 1, 0
    fill(m.shift, m.tile_rows, 0.0)
    for j in range(m.order):
        m.frozen[j] = False
    for j in range(m.tile_rows):
        m.aliased[j] = False


@inline
def arrange(family: Likelihood, m: Model, columns: int) -> None:
    """Number the parameters of the model that has only the design's first `columns` columns."""
    m.parameters = slot = 0
    for predictor in range(m.predictors):
        first, width = family.columns(predictor, columns)
        m.first_column[predictor], m.first_parameter[predictor], m.slot[predictor] = first, m.parameters, slot
        m.width[predictor] = width if family.is_free(m, predictor) else 0
        m.parameters += m.width[predictor]
        slot += width


@inline
def count_status(m: Model, used: float, bad: float) -> int:
    """The status that follows from a model's numbers of usable and of bad rows."""
    return (
        status.BAD_VALUE
        if bad
        else status.TOO_FEW_ROWS
        if used < max(1 if m.alpha else m.columns, m.min_rows)
        else status.OK
    )


@kernel
def take_totals(m: Model, sums: Sums) -> None:
    """Keep what the family's survey found."""
    m.saturated, m.least_loss = sums.saturated, sums.least_loss
    copy(m.totals, sums.totals, m.classes)


@kernel
def take_counts(family: Likelihood, m: Model, sums: Sums) -> None:
    """Keep what a model's first pass counted, and set the status that the counts imply."""
    m.used, m.dropped, m.weight, m.fingerprint = sums.used, sums.dropped, sums.weight, sums.fingerprint
    m.mean_offset, m.loss_scale = sums.offset / sums.weight, sums.weight
    take_totals(m, sums)
    copy(m.extent, sums.extent, m.tile_rows)
    arrange(family, m, m.columns)
    m.status = count_status(m, sums.used, sums.bad)


@kernel
def null_start(family: Likelihood, m: Model, columns: int) -> int:
    """Put the model of the first `columns` columns at the null model's estimate, and return its status."""
    arrange(family, m, columns)
    fill(m.coef, m.order, 0.0)
    flags = family.start(m)
    if m.null_fitted:
        for predictor in range(m.predictors):
            if m.width[predictor] and not m.first_column[predictor]:
                m.coef[m.first_parameter[predictor]] = m.null_intercepts[predictor]
    return flags


@kernel
def take_dispersion(m: Model, rank: int) -> float:
    """Estimate any dispersion from the last pass, and return the factor of the covariance.

    An exact fit leaves only rounding errors, which are no measure of the coefficients' own: its factor is NaN.
    """
    if m.dispersed:
        if m.pearson <= 1e-25 * m.loss_scale:
            m.pearson, m.loss = 0.0, m.least_loss
            if m.null_loss - m.least_loss <= 1e-12 * (m.loss_scale + m.least_loss):
                m.null_loss = m.least_loss
        m.dispersion = m.pearson / (m.used - rank) if m.used > rank else math.nan
    return m.dispersion if m.dispersion else math.nan


@kernel
def is_nearly_constant(m: Model) -> bool:
    """Whether a column varies only in its last digits, which the shift would pass off as information."""
    found = False
    for j in range(m.columns):
        found |= m.extent[j] < 1e-10 * abs(m.shift[j])
    return found
