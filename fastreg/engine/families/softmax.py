"""Multinomial regression: loss = w (log sum_k e^eta_k - eta_y). The first class present has eta = 0."""

import math

from ..linalg.elementary import exp, log
from ..rows.state import Model, Rows
from ..rows.tiles import WEIGHT
from ..runtime.jit import inline, inner, module_type
from ..runtime.simd import LANES, Lanes, fma, larger, splat, total, where
from ..runtime.views import Floats, load, store
from . import common
from .descriptor import LOGIT, Family

_numba_type_ = module_type(__name__)

LINEAR, CANONICAL, Y_MIN, Y_MAX = False, True, 0.0, math.inf
TAIL_STEP, TAIL_START = common.EXPONENTIAL_TAIL
predictors, columns, survey = common.predictor_per_class, common.all_columns, common.survey_classes
improve_first_step, by_shape = common.keep_first_step, common.no_shape


@inline
def is_free(m: Model, predictor: int) -> bool:
    """A penalty treats all classes alike, so there is no baseline."""
    return m.totals[predictor] > 0.0 and (m.alpha > 0.0 or common.nearest_present(m, predictor, -1) >= 0)


@inline
def start(m: Model) -> int:
    baseline = common.nearest_present(m, -1, 1)
    for label in range(m.classes):
        if m.intercept and m.width[label]:
            m.coef[m.first_parameter[label]] = math.log(m.totals[label] / m.totals[baseline])
    return common.start_classes(m)


@inline
def _complement(probability: Lanes, others: Lanes) -> Lanes:
    """1 - probability. `others` is that of the likeliest class, for which the subtraction would cancel."""
    return where(probability > 0.5, others, 1.0 - probability)


@inner
def terms(rows: Rows, m: Model, tile: Floats, n: int) -> float:
    q, loss, fitted = m.columns, splat(0.0), rows.fitted
    for i in range(0, n, LANES):
        y, w = load(tile, (q, i)), load(tile, (q + WEIGHT, i))
        top, own, normaliser, others = splat(-math.inf), splat(0.0), splat(0.0), splat(0.0)
        for label in range(m.classes):
            if m.totals[label] > 0.0:
                eta = load(rows.eta, (label, i))
                top, own = larger(eta, top), where(y == label, eta, own)
        for label in range(m.classes):
            odds = exp(load(rows.eta, (label, i)) - top) if m.totals[label] > 0.0 else splat(0.0)
            store(fitted, (label, i), odds)
            normaliser += odds
            others += where(odds < 1.0, odds, 0.0)
        share = 1.0 / normaliser
        others *= share
        store(rows.private, (0, i), others)
        for label in range(m.classes):
            probability = load(fitted, (label, i)) * share
            store(fitted, (label, i), probability)
            store(rows.score, (label, i), w * where(y == label, _complement(probability, others), -probability))
        loss = fma(w, log(normaliser) + (top - own), loss)
    return total(loss)


@inline
def curvature(rows: Rows, m: Model, tile: Floats, n: int, a: int, b: int) -> bool:
    for i in range(0, n, LANES):
        weighted, other = (load(tile, (m.columns + WEIGHT, i)) * load(rows.fitted, (a, i)), load(rows.fitted, (b, i)))
        other = _complement(other, load(rows.private, (0, i))) if a == b else -other
        store(rows.curvature, i, weighted * other)
    return True


@inline
def constraint(m: Model, y: float, number: int) -> common.Constraint:
    rival = 1.0 if number != y and m.totals[number] > 0.0 else 0.0
    return number, -rival, int(y), rival, True


FAMILY = Family(
    "multinomial",
    "Multinomial regression",
    __name__,
    LOGIT,
    "nominal",
    frozenset(["alpha", "classes", "class_weight", "method"]),
)
