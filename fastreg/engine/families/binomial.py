"""Logistic regression: loss = w (log(1 + e^eta) - y eta), for a proportion y out of w trials."""

import math

import numpy as np
lazy from scipy.special import log_expit

from ..linalg.elementary import log, log1p_unit, logistic
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import FREQUENCY, WEIGHT
from ..runtime.jit import inline, inner, module_type
from ..runtime.simd import LANES, any_lane, fma, splat, total, where
from ..runtime.views import Floats, load, store
from . import common
from .descriptor import LOGIT, Family, logistic_density

_numba_type_ = module_type(__name__)

LINEAR, CANONICAL, Y_MIN, Y_MAX = False, True, 0.0, 1.0
TAIL_STEP, TAIL_START = common.EXPONENTIAL_TAIL
predictors, columns, is_free = common.one_predictor, common.all_columns, common.always_free
curvature, by_shape = common.curvature_from_terms, common.no_shape


@inline
def survey(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    q, failures, successes = m.columns, splat(0.0), splat(0.0)
    for i in range(0, n, LANES):
        y, w = load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        failures, successes = fma(w, 1.0 - y, failures), fma(w, y, successes)
        if not any_lane(y * (1.0 - y) > 0.0):
            continue
        for r in range(i, i + LANES):
            copies = tile[q + FREQUENCY, r] if m.repeated else 1.0
            share, trials = tile[q, r], tile[q + WEIGHT, r] / copies
            if 0.0 < share < 1.0:
                entropy = -trials * (share * math.log(share) + (1.0 - share) * math.log1p(-share))
                orders = math.lgamma(trials * share + 1.0) + math.lgamma(trials * (1.0 - share) + 1.0)
                sums.least_loss += copies * entropy
                sums.saturated += copies * (math.lgamma(trials + 1.0) - orders - entropy)
    sums.totals[0] += total(failures)
    sums.totals[1] += total(successes)


@inline
def start(m: Model) -> int:
    if m.intercept:
        m.coef[0] = math.log(m.totals[1] / m.totals[0]) - m.mean_offset
    return common.start_classes(m)


@inner
def terms(rows: Rows, m: Model, tile: Floats, n: int) -> float:
    q, loss, growth = m.columns, splat(0.0), splat(0.0)
    etas, fitted, score, curvatures = rows.eta, rows.fitted, rows.score, rows.curvature
    for i in range(0, n, LANES):
        eta, y, w = load(etas, (0, i)), load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        success, failure, tail = logistic(eta)
        # Written so that nothing cancels when a probability is near 1.
        store(score, (0, i), w * fma(y, failure, (y - 1.0) * success))
        store(curvatures, i, w * success * failure)
        store(fitted, (0, i), success)
        loss = fma(w * where(eta > 0.0, 1.0 - y, -y), eta, loss)
        if any_lane(w * w != w):
            loss = fma(w, log1p_unit(tail), loss)
        else:  # Weights of 0 and 1 can share one logarithm: 1 + growth is the product of 1 + tail.
            growth = fma(w * tail, 1.0 + growth, growth)
    product = 1.0 + growth
    return total(loss + log(product) + (growth - (product - 1.0)) / product)


@inline
def improve_first_step(m: Model) -> None:
    """Turn the step into Fisher's discriminant, which is the optimum if the columns are normal within classes."""
    explained, share = min(m.decrement * m.thinning / m.weight, 0.6), m.totals[1] / m.weight
    if m.intercept and not m.has_offset:
        m.step[0] -= min(max(explained * (0.5 - share) / (share * (1.0 - share)), -2.0), 2.0)
    for j in range(m.parameters):
        m.step[j] /= 1.0 - explained


@inline
def constraint(m: Model, y: float, number: int) -> common.Constraint:
    return 0, 1.0 if y > 0.0 else -1.0, 0, 0.0, y == 0.0 or y == 1.0


def log_loss(log_odds: Floats, y: Floats) -> Floats:
    """-y log p - (1 - y) log(1 - p), exact however far the log-odds go."""
    size = np.abs(log_odds)
    # fmax turns the 0 * inf of a separated row into 0.
    return np.log1p(np.exp(-size)) + np.fmax(np.abs((log_odds > 0) - y) * size, 0.0)


@np.errstate(all="ignore")
def share_deviance(y: Floats, log_success: Floats, log_failure: Floats) -> Floats:
    """The deviance of a proportion y under any link, from the logarithms of the two probabilities."""
    successes = np.where(y == 0, 0.0, y * (np.log(y) - log_success))
    return np.asarray(2 * (successes + np.where(y == 1, 0.0, (1 - y) * (np.log1p(-y) - log_failure))))


def _unit_deviance(y: Floats, eta: Floats) -> Floats:
    return share_deviance(y, log_expit(eta), log_expit(-eta))


FAMILY = Family(
    "logit",
    "Logistic regression",
    __name__,
    LOGIT,
    "binary",
    frozenset(["offset", "alpha", "solver", "firth", "positive", "class_weight"]),
    totals=2,
    variance=logistic_density,
    unit_deviance=_unit_deviance,
)
