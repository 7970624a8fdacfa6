"""The complementary log-log link: loss = w ((1 - y) t - y log(1 - e^-t)), with the cumulative hazard t = e^eta."""

import math

import numpy as np

from ..linalg.elementary import exp
from ..linalg.special import SERIES_RADIUS, exp_remainder, log_ratio
from ..rows.state import Model, Rows
from ..rows.tiles import WEIGHT
from ..runtime.jit import inline, inner, module_type
from ..runtime.simd import LANES, fma, splat, total, where
from ..runtime.views import Floats, load, store
from . import binomial, common
from .descriptor import Family, Link

_numba_type_ = module_type(__name__)

LINEAR, CANONICAL, Y_MIN, Y_MAX = False, False, 0.0, 1.0
TAIL_STEP, TAIL_START = 1 / 750, 1.8  # Steps are about 1 / t, and e^-t underflows before 750.
predictors, columns, is_free = common.one_predictor, common.all_columns, common.always_free
curvature, improve_first_step, by_shape = common.curvature_from_terms, common.keep_first_step, common.no_shape
survey, constraint = binomial.survey, binomial.constraint

_HIGHEST = 600.0
"""A larger eta counts as this, so that t stays finite and vanishes in a product with 0."""


@inline
def start(m: Model) -> int:
    if m.intercept:
        m.coef[0] = math.log(math.log1p(m.totals[1] / m.totals[0])) - m.mean_offset
    return common.start_classes(m)


@inner
def terms(rows: Rows, m: Model, tile: Floats, n: int) -> float:
    """The probability p is `unit` (1 - `shortfall`): t (1 - t / 2 + ...) for a small t, and otherwise 1 - e^-t."""
    q, loss = m.columns, splat(0.0)
    for i in range(0, n, LANES):
        eta, y, w = load(rows.eta, (0, i)), load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        t = exp(where(eta > _HIGHEST, _HIGHEST, eta))
        survival, small = exp(-t), t < SERIES_RADIUS
        unit, shortfall = where(small, t, 1.0), where(small, t * exp_remainder(-t), survival)
        reciprocal = 1.0 / (1.0 - shortfall)
        t_over_p = where(small, 1.0, t) * reciprocal
        hazard = survival * t_over_p  # d log p / d eta
        successes, failures = w * y, w * (1.0 - y)
        store(rows.score, (0, i), successes * hazard - failures * t)
        observed = fma(successes * hazard, where(small, shortfall * reciprocal, t_over_p - 1.0), failures * t)
        store(rows.curvature, i, w * hazard * t if m.scoring else observed)
        store(rows.fitted, (0, i), unit * (1.0 - shortfall))
        log_p = where(small, eta, 0.0) + log_ratio(1.0 - shortfall, -shortfall)
        loss += failures * t - successes * log_p
    return total(loss)


def _hazard(eta: Floats) -> Floats:
    return np.asarray(np.exp(np.minimum(eta, _HIGHEST)))


def _mean(eta: Floats) -> Floats:
    return np.asarray(-np.expm1(-_hazard(eta)))


def _slope(eta: Floats) -> Floats:
    return np.asarray(np.exp(np.minimum(eta, _HIGHEST) - _hazard(eta)))


@np.errstate(all="ignore")
def _unit_deviance(y: Floats, eta: Floats) -> Floats:
    log_p = np.where(eta > 0, np.log1p(-np.exp(-np.exp(eta))), np.where(eta < -40, eta, np.log(_mean(eta))))
    return binomial.share_deviance(y, log_p, -np.exp(eta))


FAMILY = Family(
    "cloglog",
    "Complementary log-log regression",
    __name__,
    Link("log of the cumulative hazard", None, _mean, _slope, lambda eta: _slope(eta) * (1 - _hazard(eta))),
    "binary",
    frozenset(["offset", "alpha", "positive", "class_weight"]),
    totals=2,
    variance=lambda eta: _mean(eta) * np.exp(-_hazard(eta)),
    unit_deviance=_unit_deviance,
)
