"""Predictions and classes for new rows."""

import numpy as np
lazy from scipy.special import log_expit, log_softmax

from ..core.details import direction_of
from ..core.effects import BEYOND
from ..core.sparse_rows import borders_of
from ..engine.families import descriptor
from ..engine.runtime.views import Floats
from ..inputs.columns import Array
from .apply import EXP, IDENTITY, LOG_SOFTMAX, LOGISTIC, NORM, Rule, apply_rule
from .estimates import Estimates
from .new_rows import NewRows
from .parts import by_coefficients

_LINKS = {descriptor.IDENTITY.mean: IDENTITY, descriptor.LOGIT.mean: LOGISTIC, descriptor.LOG.mean: EXP}
"""The inverse links that the compiled pass applies itself."""


def _with_constant(e: Estimates, vectors: Floats) -> Floats:
    """A copy whose last axis starts with a constant, even in a model without an intercept."""
    lead = np.zeros((*vectors.shape[:-1], 1 - e.spec.design.intercept))
    return np.concatenate([lead, vectors], axis=-1)


def by_predictor(e: Estimates, flat: Floats, present: Array, beyond: float, cumulative: bool) -> Floats:
    """From (models, size) to the shape of `Rule.coef`. An absent class gets the constant -`beyond`.

    An ordinal model has the predictor x'b, or if `cumulative` the log-odds of each y <= j.
    """
    q = e.spec.design.columns
    if not e.spec.family.ordered:
        vectors = _with_constant(e, flat.reshape(len(flat), flat.shape[1] // q if q else 1, q))
        if e.spec.family.nominal:
            vectors[~present] = 0.0
            vectors[~present, 0] = -beyond
        return vectors
    slopes, thresholds = flat[:, : q - 1], flat[:, q - 1 :]
    if not cumulative:
        return np.hstack([np.zeros((len(flat), 1)), slopes])[:, None]
    # An absent class has no room between its thresholds.
    below = np.maximum.accumulate(np.where(present, np.arange(present.shape[1]), -1), axis=1)
    top, below = below[:, -1:], below[:, :-1]
    cuts = np.where(below < 0, -beyond, np.where(below == top, beyond, np.take_along_axis(thresholds, below, 1)))
    return np.concatenate([cuts[:, :, None], np.repeat(-slopes[:, None], cuts.shape[1], axis=1)], axis=2)


def by_coefficient(e: Estimates, gradient: Floats) -> Floats:
    """The transpose of `by_predictor`: from a gradient in the shape of `Rule.coef` to one (models, size)."""
    if not e.spec.family.ordered:
        gradient = gradient[..., 1 - e.spec.design.intercept :]
        return (gradient * e.present[..., None] if e.several else gradient).reshape(e.count, e.layout.size)
    cuts = np.arange(gradient.shape[1])
    below = np.maximum.accumulate(np.where(e.present[:, :-1], cuts, -1), axis=1)
    thresholds = np.einsum("mk,mkj->mj", gradient[..., 0], below[..., None] == cuts)
    gradient = np.hstack([-gradient[..., 1:].sum(axis=1), thresholds])
    return gradient if e.absent is None else np.where(e.absent, 0.0, gradient)


def rule_of(e: Estimates, cumulative: bool = True) -> Rule:
    """The finite part of each model's coefficients, with what limits their use."""
    flagged, flat, present = e.solution.flagged, e.finite, e.present
    rule = Rule(np.ascontiguousarray(by_predictor(e, flat, present, np.inf, cumulative)))
    rule.coef[~e.estimated] = np.nan
    if e.means is not None:
        rule = rule._replace(means=np.ascontiguousarray(_with_constant(e, e.means)))
    if not len(flagged) or e.spec.design.absorbed:  # Such limits involve the effects, and come with the offset.
        return rule
    slots = np.full(len(flat), -1)
    slots[flagged] = np.arange(len(flagged))
    directions = by_predictor(e, direction_of(e.solution.details, e.layout.size), present[flagged], 0.0, cumulative)
    owners, dependencies = e.dependencies.vectors()
    return rule._replace(
        slots=slots,
        directions=np.ascontiguousarray(directions),
        borders=borders_of(np.bincount(owners, minlength=len(flagged))),
        dependencies=np.ascontiguousarray(_with_constant(e, dependencies.dense(e.spec.design.columns))),
    )


def _between(log_odds: Floats) -> Floats:
    """Classes' log-probabilities from cumulative log-odds, as a product in which nothing cancels."""
    end = np.full((*log_odds.shape[:-1], 1), np.inf)
    below, above = np.concatenate([-end, log_odds], axis=-1), np.concatenate([log_odds, end], axis=-1)
    logs = log_expit(above) + log_expit(-below) + np.log(-np.expm1(below - above))
    return np.where(below >= above, -np.inf, logs)


@by_coefficients
def log_probabilities(e: Estimates, rows: NewRows, threads: int | None = None) -> Floats:
    """(copies, length, classes), for `multinomial` and `ordinal`."""
    if e.spec.family.ordered:
        offset = None if rows.offset is None else -rows.offset.astype(np.float64)
        return _between(apply_rule(rule_of(e), rows, IDENTITY, offset, threads))
    if e.spec.method == "softmax":
        return apply_rule(rule_of(e), rows, LOG_SOFTMAX, rows.offset, threads)
    logs = log_expit(apply_rule(rule_of(e), rows, IDENTITY, rows.offset, threads))
    ruled_out = np.isneginf(logs).all(axis=-1, keepdims=True)  # By separation. Those present then share alike.
    return np.asarray(log_softmax(np.where(ruled_out, np.log(1.0 * rows.of_model(e.present)), logs), axis=-1))


@np.errstate(all="ignore")
@by_coefficients
def predict_cells(e: Estimates, rows: NewRows, link: bool = False, threads: int | None = None) -> Floats:
    """Means (copies, length) or probabilities (copies, length, classes), or linear predictors if `link`."""
    if e.several and not link:
        return np.exp(log_probabilities(e, rows, threads))
    mean = descriptor.IDENTITY.mean if link else e.spec.family.link.mean
    transform = _LINKS.get(mean, IDENTITY)
    cells = apply_rule(rule_of(e, cumulative=False), rows, transform, rows.offset, threads)
    if mean not in _LINKS:
        cells = mean(cells)
    if link and e.spec.design.absorbed and len(e.solution.flagged):
        cells[abs(cells) >= BEYOND] *= np.inf
    return cells if e.spec.family.nominal else cells[..., 0]


def check_threshold(e: Estimates, threshold: float) -> None:
    """Raise unless `threshold` is a probability that the family can use."""
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be a probability from 0 to 1, not {threshold!r}")
    if e.several and threshold != 0.5:
        raise ValueError(f"threshold= is for two classes; {e.spec.family} fits choose the most probable class")


def classify_cells(e: Estimates, rows: NewRows, threshold: float) -> Array:
    """The predicted label of each cell, masked where there is no prediction."""
    if e.spec.classes is None:
        raise TypeError(f"{e.spec.family} fits have no classes: use predict")
    check_threshold(e, threshold)
    p = predict_cells(e, rows)
    codes, unknown = (p >= threshold, p) if e.spec.family.binary else (p.argmax(axis=-1), p[..., 0])
    return np.ma.MaskedArray(e.spec.classes.take(codes, mode="clip"), np.isnan(unknown))


def spread(e: Estimates, root: Floats, rows: NewRows) -> Floats:
    """|R x| for each cell, where `root` holds R (models, any, terms)."""
    rule = Rule(np.ascontiguousarray(_with_constant(e, root)), rule_of(e).means)
    return apply_rule(rule, rows, NORM, None)[..., 0]
