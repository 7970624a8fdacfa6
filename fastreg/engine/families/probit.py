"""Probit regression: loss = -w (y log Phi(eta) + (1 - y) log Phi(-eta)), for a proportion y out of w trials."""

import math

import numpy as np
lazy from scipy.special import log_ndtr, ndtr

from ..linalg.elementary import exp, log, log1p_unit
from ..linalg.special import normal_hazard_excess
from ..rows.state import Model, Rows
from ..rows.tiles import WEIGHT
from ..runtime.jit import inline, inner, module_type
from ..runtime.simd import LANES, fma, splat, total, where
from ..runtime.views import Floats, load, store
from . import binomial, common
from .descriptor import Family, Link

_numba_type_ = module_type(__name__)

LINEAR, CANONICAL, Y_MIN, Y_MAX = False, False, 0.0, 1.0
TAIL_STEP, TAIL_START = 1 / 40, 2.8  # Steps are about 1 / eta, and Phi(-eta) underflows before 40.
predictors, columns, is_free = common.one_predictor, common.all_columns, common.always_free
curvature, improve_first_step, by_shape = common.curvature_from_terms, common.keep_first_step, common.no_shape
survey, constraint = binomial.survey, binomial.constraint

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


@inline
def start(m: Model) -> int:
    if m.intercept:
        rarer = min(m.totals[0], m.totals[1]) / (m.totals[0] + m.totals[1])  # At most 1/2, even when rounded.
        x = math.sqrt(-2.0 * math.log(2.0 * rarer))
        for _ in range(7):  # Newton's method for log Phi(-x) = log(rarer), from above the root.
            tail = 0.5 * math.erfc(x / math.sqrt(2.0))
            x += math.log(tail / rarer) * tail * _ROOT_TWO_PI * math.exp(0.5 * x * x)
        m.coef[0] = (x if m.totals[1] > m.totals[0] else -x) - m.mean_offset
    return common.start_classes(m)


@inner
def terms(rows: Rows, m: Model, tile: Floats, n: int) -> float:
    """At x = |eta| one outcome is likely and one rare. Each has a hazard: the density over its probability."""
    q, loss = m.columns, splat(0.0)
    for i in range(0, n, LANES):
        eta, y, w = load(rows.eta, (0, i)), load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        x, positive = abs(eta), eta > 0.0
        likely, rare = w * where(positive, y, 1.0 - y), w * where(positive, 1.0 - y, y)
        density, excess = exp(-0.5 * x * x) * (1 / _ROOT_TWO_PI), normal_hazard_excess(x)
        rare_hazard = x + excess
        tail = density / rare_hazard
        over_likely = 1.0 / (1.0 - tail)
        hazard = density * over_likely
        outward = likely * hazard - rare * rare_hazard
        store(rows.score, (0, i), where(positive, outward, -outward))
        observed = fma(likely * hazard, hazard + x, rare * rare_hazard * excess)
        store(rows.curvature, i, w * hazard * rare_hazard if m.scoring else observed)
        store(rows.fitted, (0, i), where(positive, 1.0 - tail, tail))
        loss = fma(likely, log1p_unit(tail * over_likely), loss)
        loss = fma(rare, fma(0.5 * x, x, log(_ROOT_TWO_PI * rare_hazard)), loss)
    return total(loss)


def _mean(eta: Floats) -> Floats:
    return np.asarray(ndtr(eta))


def _density(eta: Floats) -> Floats:
    return np.asarray(np.exp(-0.5 * np.square(eta)) / _ROOT_TWO_PI)


def _unit_deviance(y: Floats, eta: Floats) -> Floats:
    return binomial.share_deviance(y, log_ndtr(eta), log_ndtr(-eta))


FAMILY = Family(
    "probit",
    "Probit regression",
    __name__,
    Link("probit of the probability", None, _mean, _density, lambda eta: -np.clip(eta, -40, 40) * _density(eta)),
    "binary",
    frozenset(["offset", "alpha", "positive", "class_weight"]),
    totals=2,
    variance=lambda eta: _mean(eta) * _mean(-eta),
    unit_deviance=_unit_deviance,
)
