"""Counts with a log link and the variance mu + mu^2 / theta, for theta = `m.shape`, which may be infinite.

loss = w (y log(y / mu) - (y + theta) log((y + theta) / (mu + theta))) with mu = e^eta, which is half the deviance.
"""

import math

import numpy as np

from .. import status
from ..linalg.elementary import exp
from ..linalg.special import log_ratio, stirling_error
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import WEIGHT
from ..runtime.jit import inline, inner, module_type
from ..runtime.simd import LANES, Lanes, fma, largest, splat, total, where
from ..runtime.views import Floats, load, store
from . import common, poisson
from .descriptor import LOG, Family, Shape

_numba_type_ = module_type(__name__)

LINEAR, CANONICAL, Y_MIN, Y_MAX = False, False, 0.0, math.inf
TAIL_STEP, TAIL_START = common.EXPONENTIAL_TAIL
predictors, columns, is_free = common.one_predictor, common.all_columns, common.always_free
curvature, improve_first_step = common.curvature_from_terms, common.keep_first_step
constraint = poisson.constraint

_POISSON = 1e100
"""A theta that stands for infinity."""


@inline
def _log_shift(y: Lanes, mean: Lanes, theta: float) -> tuple[Lanes, Lanes]:
    """u = (y - mu) / (mu + theta) and log(1 + u)."""
    reciprocal = 1.0 / (mean + theta)
    u = (y - mean) * reciprocal
    return u, log_ratio((y + theta) * reciprocal, u)


@inline
def _entropy(y: Lanes, theta: float) -> tuple[Lanes, Lanes]:
    """log(1 + y / theta), and (y + theta) log(y + theta) - y log y - theta log theta."""
    spread = log_ratio(1.0 + y / theta, y / theta)
    return spread, fma(theta, spread, where(y > 1e-200, y * log_ratio(1.0 + theta / y, theta / y), 0.0))


@inline
def survey(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """Poisson's, with what theta adds to the log-probability of y at mean y, and a last total of `_entropy`."""
    poisson.survey(rows, m, sums, tile, n)
    if m.shape < _POISSON:
        q, theta, added, entropy = m.columns, m.shape, splat(0.0), splat(0.0)
        at_zero = stirling_error(splat(theta))[0]
        for i in range(0, n, LANES):
            y, w = load(tile, (q, i)), load(tile, (q + WEIGHT, i))
            spread, own = _entropy(y, theta)
            added = fma(w, stirling_error(y + theta)[0] - at_zero - 0.5 * spread, added)
            entropy = fma(w, own, entropy)
        sums.saturated += total(added)
        sums.totals[3] += total(entropy)


@inline
def start(m: Model) -> int:
    poisson.start(m)
    if m.shape < _POISSON:
        m.start_loss = m.weight * largest(_entropy(splat(m.totals[1] / m.weight), m.shape)[1]) - m.totals[3]
    return status.OK


@inner
def terms(rows: Rows, m: Model, tile: Floats, n: int) -> float:
    q, theta, loss = m.columns, min(m.shape, _POISSON), splat(0.0)
    for i in range(0, n, LANES):
        eta, y, w = load(rows.eta, (0, i)), load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        mean = exp(eta)
        u, log_shift = _log_shift(y, mean, theta)
        reciprocal = 1.0 / (mean + theta)
        expected = w * mean * (theta * reciprocal)
        store(rows.score, (0, i), w * theta * u)
        store(rows.curvature, i, expected if m.scoring else expected * ((y + theta) * reciprocal))
        store(rows.fitted, (0, i), mean)
        # The two logarithms that y multiplies are taken as one, since they cancel for counts far above theta.
        scale = 1.0 / (mean * (y + theta))
        own = y * log_ratio(y * scale * (mean + theta), (y - mean) * scale * theta)
        loss = fma(w, where(y > 0.0, own, 0.0) - theta * log_shift, loss)
    return total(loss)


@inner
def by_shape(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    q, theta, first, second = m.columns, m.shape, splat(0.0), splat(0.0)
    _, slope_at_zero, second_at_zero = stirling_error(splat(theta))
    for i in range(0, n, LANES):
        mean, y, w = load(rows.fitted, (0, i)), load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        u, log_shift = _log_shift(y, mean, theta)
        shortfall = where(abs(u) < 1e-4, u * u * (0.5 - u * (1 / 3 - 0.25 * u)), u - log_shift)
        inverse = 1.0 / (y + theta)
        _, slope, curved = stirling_error(y + theta)
        half_gap = (0.5 / theta) * y * inverse
        first = fma(w, half_gap + (slope - slope_at_zero) - shortfall, first)
        second = fma(w, u * u * inverse + (curved - second_at_zero) - half_gap * (1.0 / theta + inverse), second)
        store(rows.score, (0, i), load(rows.score, (0, i)) * mean / (mean + theta))
    sums.shape_score += theta * total(first)
    sums.shape_information -= theta * (total(first) + theta * total(second))


@np.errstate(all="ignore")
def _unit_deviance(y: Floats, eta: Floats, shape: Floats) -> Floats:
    theta, mean = np.minimum(shape, _POISSON), np.exp(eta)

    def log_of(excess: Floats, ratio: Floats) -> Floats:
        return np.where(excess > -0.5, np.log1p(excess), np.log(ratio))

    shift = (y + theta) / (mean + theta)
    own = y * log_of((y / mean - 1) * (theta / (y + theta)), y / mean / shift)
    return np.asarray(2 * (np.where(y > 0, own, 0.0) - theta * log_of((y - mean) / (mean + theta), shift)))


FAMILY = Family(
    "negative_binomial",
    "Negative binomial regression",
    __name__,
    LOG,
    "numbers",
    frozenset(["offset", "alpha", "theta"]),
    totals=4,
    variance=lambda eta, shape: np.exp(eta) * (1 + np.exp(eta) / shape),
    unit_deviance=_unit_deviance,
    shape=Shape("theta", 0.0, math.inf, estimable=True),
)
