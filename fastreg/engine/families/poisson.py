"""Counts with a log link: loss = w (mu - y - y log(mu / y)) with mu = e^eta, which is half the deviance."""

import math

import numpy as np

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

LINEAR, CANONICAL, Y_MIN, Y_MAX = False, True, 0.0, math.inf
TAIL_STEP, TAIL_START = common.EXPONENTIAL_TAIL
predictors, columns, is_free = common.one_predictor, common.all_columns, common.always_free
curvature, improve_first_step, by_shape = common.curvature_from_terms, common.keep_first_step, common.no_shape

_SATURATED = np.array([y * math.log(max(y, 1)) - y - math.lgamma(y + 1) for y in range(256)])


@inline
def _saturated(y: float) -> float:
    """The log-probability of y at mean y."""
    if y >= len(_SATURATED):  # Stirling's series, in which nothing cancels.
        return -0.5 * math.log(2 * math.pi * y) - (1 / 12 - 1 / (360 * y * y)) / y
    return _SATURATED[int(y)] if y == int(y) else y * math.log(y) - y - math.lgamma(y + 1.0)


@inline
def survey(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """The totals are the exposure, the count, and the sum of w y (log y - offset)."""
    q = m.columns
    exposure = count = information = splat(0.0)
    for i in range(0, n, LANES):
        y, w, offset = load(tile, (q, i)), load(tile, (q + WEIGHT, i)), load(tile, (q + OFFSET, i))
        exposure, count = fma(w, exp(offset), exposure), fma(w, y, count)
        information = fma(w * y, log(where(y > 0.0, y, 1.0)) - offset, information)
    saturated = 0.0
    for i in range(n):
        saturated += tile[q + WEIGHT, i] * _saturated(tile[q, i])
    sums.saturated += saturated
    sums.totals[0] += total(exposure)
    sums.totals[1] += total(count)
    sums.totals[2] += total(information)


@inline
def start(m: Model) -> int:
    m.start_loss = m.totals[2] - m.totals[1] * common.start_log_mean(m, m.totals[1], m.totals[0])
    return status.OK


@inner
def terms(rows: Rows, m: Model, tile: Floats, n: int) -> float:
    q, loss = m.columns, splat(0.0)
    for i in range(0, n, LANES):
        eta, y, w = load(rows.eta, (0, i)), load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        mean = exp(eta)
        store(rows.score, (0, i), w * (y - mean))
        store(rows.curvature, i, w * mean)
        store(rows.fitted, (0, i), mean)
        loss = fma(w, fma(y, log(where(y > 0.0, y, 1.0)) - eta, mean - y), loss)
    return total(loss)


@inline
def constraint(m: Model, y: float, number: int) -> common.Constraint:
    return 0, -1.0, 0, 0.0, y == 0.0


FAMILY = Family(
    "poisson",
    "Poisson regression",
    __name__,
    LOG,
    "numbers",
    frozenset(["offset", "alpha"]),
    totals=3,
    variance=np.exp,
    unit_deviance=lambda y, eta: 2 * (np.where(y > 0, y * (np.log(y) - eta), 0.0) - y + np.exp(eta)),
)
