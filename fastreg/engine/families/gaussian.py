"""Least squares: loss = w (y - eta)^2 / 2."""

import math

import numpy as np

from .. import status
from ..linalg.elementary import log
from ..rows.state import Model, Rows, Sums
from ..rows.tiles import FREQUENCY, WEIGHT
from ..runtime.jit import inline, inner, module_type
from ..runtime.simd import LANES, fma, splat, total, where
from ..runtime.views import Floats, load, store
from . import common
from .descriptor import IDENTITY, Family

_numba_type_ = module_type(__name__)

LINEAR, CANONICAL, Y_MIN, Y_MAX = True, True, -math.inf, math.inf
TAIL_STEP, TAIL_START = common.EXPONENTIAL_TAIL
predictors, columns, is_free = common.one_predictor, common.all_columns, common.always_free
curvature, improve_first_step, by_shape = common.curvature_from_terms, common.keep_first_step, common.no_shape
constraint = common.never_separated


@inline
def survey(rows: Rows, m: Model, sums: Sums, tile: Floats, n: int) -> None:
    """Precision weights add log(w) / 2 to the log-likelihood."""
    if m.weighted:
        logs = splat(0.0)
        for i in range(0, n, LANES):
            w = load(tile, (m.columns + WEIGHT, i))
            copies = load(tile, (m.columns + FREQUENCY, i)) if m.repeated else splat(1.0)
            logs += copies * log(where(w > 0.0, w / copies, 1.0))
        sums.saturated += 0.5 * total(logs)


@inline
def start(m: Model) -> int:
    """Least squares takes its null model from the Gram matrix."""
    return status.OK


@inner
def terms(rows: Rows, m: Model, tile: Floats, n: int) -> float:
    q, loss = m.columns, splat(0.0)
    for i in range(0, n, LANES):
        eta, w = load(rows.eta, (0, i)), load(tile, (q + WEIGHT, i))
        residual = load(tile, (q, i)) - eta
        store(rows.fitted, (0, i), eta)
        store(rows.score, (0, i), w * residual)
        store(rows.curvature, i, w)
        loss = fma(w * residual, residual, loss)
    return 0.5 * total(loss)


def _loglik(constant: Floats, deviance: Floats, nobs: Floats, totals: Floats) -> Floats:
    return np.asarray(constant - nobs * (np.log(2 * np.pi * deviance / nobs) + 1) / 2)


FAMILY = Family(
    "ols",
    "Linear regression",
    __name__,
    IDENTITY,
    "numbers",
    frozenset(["offset", "alpha", "solver"]),
    unit_deviance=lambda y, eta: (y - eta) ** 2,
    dispersed=True,
    loglik=_loglik,
)
