"""Proportional odds: P(y <= j) = sigmoid(eta_(j+1) - eta_0), with eta_0 = x'b and a threshold in each other eta.

For a row between the margins `below` and `above`, the likelihood factors into parts that do not cancel:
sigmoid(above) sigmoid(-below) (1 - e^(below - above)).
"""

import math

from ..linalg.elementary import exp, log, logistic
from ..rows.state import Model, Rows
from ..rows.tiles import WEIGHT
from ..runtime.jit import inline, inner, module_type, portable
from ..runtime.simd import LANES, fma, larger, splat, total, where
from ..runtime.views import Floats, load, store
from . import common
from .common import CERTAIN, nearest_present
from .descriptor import LOGIT, Family

_numba_type_ = module_type(__name__)

# The link is not canonical, but this family's errors are by convention from the observed information.
LINEAR, CANONICAL, Y_MIN, Y_MAX = False, True, 0.0, math.inf
TAIL_STEP, TAIL_START = common.EXPONENTIAL_TAIL
predictors, survey = common.predictor_per_class, common.survey_classes
improve_first_step, by_shape = common.keep_first_step, common.no_shape

_ABOVE, _BELOW, _GAP = range(3)  # Rows of `Rows.private`: the curvature of each factor.


@portable
def columns(predictor: int, q: int) -> tuple[int, int]:
    return (0, 1) if predictor else (1, q - 1)


@inline
def is_free(m: Model, predictor: int) -> bool:
    return predictor == 0 or (m.totals[predictor - 1] > 0.0 and nearest_present(m, predictor - 1, 1) >= 0)


@inline
def start(m: Model) -> int:
    so_far = 0.0
    for label in range(m.classes - 1):
        so_far += m.totals[label]
        if m.width[label + 1]:
            m.coef[m.first_parameter[label + 1]] = math.log(so_far / (m.weight - so_far)) + m.mean_offset
    return common.start_classes(m)


@inner
def terms(rows: Rows, m: Model, tile: Floats, n: int) -> float:
    q, loss = m.columns, splat(0.0)
    for i in range(0, n, LANES):
        y, w, eta = load(tile, (q, i)), load(tile, (q + WEIGHT, i)), load(rows.eta, (0, i))
        above, below = splat(math.inf), splat(-math.inf)
        for predictor in range(1, m.predictors):
            if m.width[predictor]:
                margin = load(rows.eta, (predictor, i)) - eta
                above, below = where(y == predictor - 1, margin, above), where(y >= predictor, margin, below)
        above = where(w > 0.0, above, CERTAIN)
        under_top, over_top, top_tail = logistic(above)
        under_bottom, over_bottom, bottom_tail = logistic(below)
        overlap = exp(below - above)
        gap = 1.0 - overlap
        ratio = overlap / gap
        linear_part = larger(-above, 0.0) + larger(below, 0.0)
        row_loss = linear_part + log((1.0 + top_tail) * (1.0 + bottom_tail) / gap)
        loss = fma(w, where(gap > 0.0, row_loss, math.inf), loss)

        raise_top, lower_bottom = w * (over_top + ratio), w * (under_bottom + ratio)
        store(rows.score, (0, i), w * (under_bottom - over_top))
        store(rows.private, (_ABOVE, i), w * under_top * over_top)
        store(rows.private, (_BELOW, i), w * under_bottom * over_bottom)
        store(rows.private, (_GAP, i), w * ratio * (1.0 + ratio))
        for predictor in range(1, m.predictors):
            next_class = nearest_present(m, predictor - 1, 1)
            score = where(y == predictor - 1, raise_top, where(y == next_class, -lower_bottom, 0.0))
            store(rows.score, (predictor, i), score)
    return total(loss)


@inline
def curvature(rows: Rows, m: Model, tile: Floats, n: int, a: int, b: int) -> bool:
    if a and a != b and nearest_present(m, a - 1, 1) != b - 1:
        return False
    next_class = nearest_present(m, b - 1, 1)
    for i in range(0, n, LANES):
        y, gap = load(tile, (m.columns, i)), load(rows.private, (_GAP, i))
        above, below = load(rows.private, (_ABOVE, i)), load(rows.private, (_BELOW, i))
        if b == 0:
            value = above + below
        elif a == 0:
            value = -where(y == b - 1, above, where(y == next_class, below, 0.0))
        elif a == b:
            value = where(y == b - 1, above + gap, where(y == next_class, below + gap, 0.0))
        else:
            value = where(y == b - 1, -gap, 0.0)
        store(rows.curvature, i, value)
    return True


@inline
def constraint(m: Model, y: float, number: int) -> common.Constraint:
    predictor = 1 + (nearest_present(m, int(y), -1) if number else int(y))
    if number > 1 or not 0 < predictor < m.predictors or not m.width[predictor]:
        return 0, 0.0, 0, 0.0, True
    sign = -1.0 if number else 1.0
    return predictor, sign, 0, -sign, True


FAMILY = Family(
    "ordinal",
    "Ordinal regression",
    __name__,
    LOGIT,
    "ordered",
    frozenset(["offset", "classes", "class_weight"]),
)
