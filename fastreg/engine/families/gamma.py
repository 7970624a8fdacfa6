"""Positive amounts with a log link: loss = w (r - 1 - log r) with r = y / e^eta, which is half the deviance."""

import math
import sys

import numpy as np
lazy from scipy.special import gammaln

from .. import status
from ..linalg.elementary import exp, log
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import OFFSET, WEIGHT
from ..runtime.jit import inline, inner, module_type
from ..runtime.simd import LANES, fma, splat, total, where
from ..runtime.views import Floats, load, store
from . import common
from .descriptor import LOG, Family

_numba_type_ = module_type(__name__)

LINEAR, CANONICAL, Y_MIN, Y_MAX = False, False, sys.float_info.min, math.inf
TAIL_STEP, TAIL_START = common.EXPONENTIAL_TAIL
predictors, columns, is_free = common.one_predictor, common.all_columns, common.always_free
curvature, improve_first_step, by_shape = common.curvature_from_terms, common.keep_first_step, common.no_shape
constraint = common.never_separated


@inline
def survey(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """The totals are the sums of w, w y and w y / e^offset, and `saturated` is that of -w log y."""
    q = m.columns
    weight = amount = rate = logs = splat(0.0)
    for i in range(0, n, LANES):
        y, w = load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        weight, amount, logs = weight + w, fma(w, y, amount), fma(w, log(where(w > 0.0, y, 1.0)), logs)
        rate = fma(w * y, exp(-load(tile, (q + OFFSET, i))), rate) if m.has_offset else amount
    sums.saturated -= total(logs)
    sums.totals[0] += total(weight)
    sums.totals[1] += total(amount)
    sums.totals[2] += total(rate)


@inline
def start(m: Model) -> int:
    m.start_loss = m.weight * common.start_log_mean(m, m.totals[2], m.weight) + m.saturated
    return status.OK


@inner
def terms(rows: Rows, m: Model, tile: Floats, n: int) -> float:
    q, loss = m.columns, splat(0.0)
    for i in range(0, n, LANES):
        eta, y, w = load(rows.eta, (0, i)), load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        log_r = where(w > 0.0, log(y) - eta, 0.0)
        r = exp(log_r)
        store(rows.score, (0, i), w * (r - 1.0))
        store(rows.curvature, i, w if m.scoring else w * r)
        loss = fma(w, r - 1.0 - log_r, loss)
    return total(loss)


def _unit_deviance(y: Floats, eta: Floats) -> Floats:
    log_r = np.log(y) - eta
    return np.asarray(2 * (np.expm1(log_r) - log_r))


def _loglik(constant: Floats, deviance: Floats, nobs: Floats, totals: Floats) -> Floats:
    """As in R: at the dispersion deviance / sum(w), with weights as frequencies."""
    weight = totals[:, 0]
    a = weight / deviance
    stirling = np.log(a / (2 * np.pi)) / 2 - 1 / (12 * a)  # For where the plain form cancels.
    return np.asarray(constant + weight * (np.where(a > 1e3, stirling, a * np.log(a) - a - gammaln(a)) - 0.5))


FAMILY = Family(
    "gamma",
    "Gamma regression",
    __name__,
    LOG._replace(ratio="mean ratio"),
    "numbers",
    frozenset(["offset", "alpha"]),
    totals=3,
    variance=lambda eta: np.exp(2 * eta),
    unit_deviance=_unit_deviance,
    dispersed=True,
    loglik=_loglik,
)
