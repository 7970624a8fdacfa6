"""Amounts that may be 0, with a log link and the variance mu^p for a power p = `m.shape` between 1 and 2.

loss = w (y mu^(1 - p) / (p - 1) + mu^(2 - p) / (2 - p)), with mu = e^eta.
"""

import math

import numpy as np

from .. import status
from ..linalg.elementary import exp, log
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import OFFSET, WEIGHT
from ..runtime.jit import inline, inner, module_type
from ..runtime.simd import LANES, Lanes, fma, splat, total, where
from ..runtime.views import Floats, load, store
from . import common, poisson
from .descriptor import LOG, Family, Shape

_numba_type_ = module_type(__name__)

LINEAR, CANONICAL, Y_MIN, Y_MAX = False, False, 0.0, math.inf
TAIL_STEP, TAIL_START = common.EXPONENTIAL_TAIL
predictors, columns, is_free = common.one_predictor, common.all_columns, common.always_free
curvature, improve_first_step, by_shape = common.curvature_from_terms, common.keep_first_step, common.no_shape
constraint = poisson.constraint


@inline
def _powers(y: Lanes, eta: Lanes, power: float) -> tuple[Lanes, Lanes]:
    """y mu^(1 - p) and mu^(2 - p): what the score has of the response, and what it expects."""
    certain = (y == 0.0) & (eta <= -common.CERTAIN)  # A power near 2 would not underflow there.
    return where(y > 0.0, y * exp((1.0 - power) * eta), 0.0), where(certain, 0.0, exp((2.0 - power) * eta))


@inline
def survey(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """The totals are the sums of w e^((2 - p) offset), w y and w y e^((1 - p) offset)."""
    q, power = m.columns, m.shape
    exposure = amount = rate = least = splat(0.0)
    for i in range(0, n, LANES):
        y, w = load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        seen, expected = _powers(y, load(tile, (q + OFFSET, i)), power) if m.has_offset else (y, splat(1.0))
        exposure, amount, rate = fma(w, expected, exposure), fma(w, y, amount), fma(w, seen, rate)
        least = fma(w, where(y > 0.0, exp((2.0 - power) * log(y)), 0.0), least)
    sums.least_loss += total(least) / ((power - 1.0) * (2.0 - power))
    sums.totals[0] += total(exposure)
    sums.totals[1] += total(amount)
    sums.totals[2] += total(rate)


@inline
def start(m: Model) -> int:
    common.start_log_mean(m, m.totals[2], m.totals[0])
    information = m.weight * (m.totals[1] / m.weight) ** (2.0 - m.shape)
    m.start_loss = information / ((m.shape - 1.0) * (2.0 - m.shape))
    if information > 0.0:
        m.loss_scale = information
    return status.OK


@inner
def terms(rows: Rows, m: Model, tile: Floats, n: int) -> float:
    q, power = m.columns, m.shape
    all_seen = all_expected = splat(0.0)
    for i in range(0, n, LANES):
        y, w = load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        seen, expected = _powers(y, load(rows.eta, (0, i)), power)
        seen, expected = w * seen, w * expected
        store(rows.score, (0, i), seen - expected)
        store(rows.curvature, i, expected if m.scoring else fma(power - 1.0, seen, (2.0 - power) * expected))
        all_seen, all_expected = all_seen + seen, all_expected + expected
    return total(all_seen) / (power - 1.0) + total(all_expected) / (2.0 - power)


@np.errstate(all="ignore")
def _unit_deviance(y: Floats, eta: Floats, shape: Floats) -> Floats:
    log_r, below, above = np.log(y) - eta, shape - 1, 2 - shape
    positive = y**above * (np.expm1(below * log_r) / below + np.expm1(-above * log_r) / above)
    return np.asarray(2 * np.where(y > 0, positive, np.exp(above * eta) / above))


FAMILY = Family(
    "tweedie",
    "Tweedie regression",
    __name__,
    LOG._replace(ratio="mean ratio"),
    "numbers",
    frozenset(["offset", "alpha", "power"]),
    totals=3,
    variance=lambda eta, shape: np.exp(shape * eta),
    unit_deviance=_unit_deviance,
    shape=Shape("power", 1.0, 2.0),
    dispersed=True,
    loglik=lambda constant, deviance, nobs, totals: np.full_like(deviance, np.nan),  # It has no closed form.
)
