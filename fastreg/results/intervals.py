"""Intervals round predictions: the delta method, with a gradient for each row."""

import itertools

import numpy as np
lazy from scipy import special

from ..engine.runtime.views import Floats
from ..inputs.columns import Array
from . import tails
from .apply import IDENTITY, NORM, Rule, apply_rule
from .delta import ROUNDING, require_covariance, without_inference
from .estimates import Estimates
from .means import Mean, mean_of
from .new_rows import NewRows
from .parts import by_part, models_in_use
from .predict import by_predictor, predict_cells, rule_of, spread


def _variance_by_pairs(roots: Floats, means: Floats, rows: NewRows, mean: Mean) -> Floats:
    """The variance of each sum g_a eta_a, from those of the predictors, V_a, and of their differences, V_ab.

    It is (sum g_a) (sum g_a V_a) - sum over a < b of g_a g_b V_ab. `roots` is (models, any, predictors, 1 + width).
    """

    def variance_of(root: Floats) -> Floats:
        return apply_rule(Rule(np.ascontiguousarray(root), means), rows, NORM, None) ** 2

    count = roots.shape[2]
    slopes = [mean.changes(np.tile(unit, (*mean.values.shape[:-1], 1))) for unit in np.eye(count)]
    variance = sum(slopes) * sum(slope * variance_of(roots[:, :, a]) for a, slope in enumerate(slopes))
    for a, b in itertools.combinations(range(count), 2):
        if (both := slopes[a] * slopes[b]).any():
            variance -= both * variance_of(roots[:, :, a] - roots[:, :, b])
    return np.asarray(np.maximum(variance, 0.0))


def _class_spread(e: Estimates, root: Floats, rows: NewRows, mean: Mean) -> Floats:
    """The standard error of each class's log-odds: a row of the root at a time, unless there are many."""
    p, means, (count, height, size) = mean.values, rule_of(e).means, root.shape
    roots = by_predictor(e, root.reshape(-1, size), np.repeat(e.present, height, axis=0), 0.0, True)
    roots = roots.reshape(count, height, *roots.shape[1:])
    if height > 8 * roots.shape[2] ** 2:
        variance = _variance_by_pairs(roots, means, rows, mean)
    else:
        rules = (Rule(np.ascontiguousarray(row), means) for row in roots.swapaxes(0, 1))
        variance = sum((mean.changes(apply_rule(rule, rows, IDENTITY, None)) ** 2 for rule in rules), 0.0 * p)
    return np.asarray(np.sqrt(variance) / (p * (1 - p)))


def _link_spread(e: Estimates, root: Floats, rows: NewRows) -> Floats:
    """The standard error of each linear predictor. A robust one that is zero but for rounding is NaN."""
    error, stderr = spread(e, root, rows), np.nan_to_num(e.stderr)
    if e.spec.cov != "classical" and (error < 1e3 * ROUNDING * rows.of_model(stderr.sum(axis=1))).any():
        error[error < ROUNDING * spread(e, stderr[:, None] * np.eye(e.layout.size), rows)] = np.nan
    return error


@by_part
def _link_and_error(e: Estimates, rows: NewRows) -> Floats:
    """Each cell's linear predictor, or each class's log-odds, and its standard error as a last axis."""
    if (root := e.root) is None:
        return np.full((*predict_cells(e, rows).shape, 2), np.nan)
    unreliable = without_inference(e).any(axis=1) | e.unconverged
    root = np.where(unreliable[:, None, None], np.nan, root)
    if not e.several:
        return np.stack([predict_cells(e, rows, link=True), _link_spread(e, root, rows)], axis=-1)
    mean = mean_of(e, rows)
    return np.stack([special.logit(mean.values), _class_spread(e, root, rows, mean)], axis=-1)


@np.errstate(all="ignore")
def interval_cells(e: Estimates, rows: NewRows, level: float, weights: Array | None) -> Floats:
    """Wald intervals on the link scale, transformed. With `weights`, they cover a new response."""
    e, rows = models_in_use(e, rows)
    family, width = e.spec.family, tails.critical_value(level, e.test_df)
    require_covariance(e, "predict_interval")
    centre, error = np.moveaxis(_link_and_error(e, rows), -1, 0)
    if weights is not None:
        error = np.hypot(error, rows.of_model(e.sigma) / np.sqrt(weights, dtype=np.float64))
    error = np.where(np.isfinite(centre), error * (width if e.test_df is None else rows.of_model(width)), np.nan)
    ends = np.stack([centre - error, centre + error], axis=-1)
    return family.link.mean(ends)
