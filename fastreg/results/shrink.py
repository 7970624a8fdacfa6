"""Empirical Bayes: one term of a batch, as draws from a normal distribution that the batch itself estimates."""

from typing import Any

import numpy as np
lazy from scipy.optimize import brentq

from ..core import compact, details
from ..core.solution import Solution
from ..engine.fitting.records import join
from ..engine.runtime.views import Floats
from .delta import delta, require_covariance
from .estimates import Estimates
from .spec import Spec
from .tables import inference, places_of


def _prior_variance(estimates: Floats, variances: Floats) -> float:
    """The REML estimate of t in estimates ~ N(mean, variances + t)."""

    def terms(t: float) -> tuple[Floats, Floats]:
        weights = 1 / (variances + t)
        return weights, weights * (estimates - np.average(estimates, weights=weights)) ** 2

    def score(t: float) -> float:
        weights, squares = terms(t)
        return float(np.sum(weights * (squares - 1 + weights / weights.sum())))

    def deviance(t: float) -> float:
        weights, squares = terms(t)
        return float(np.sum(squares - np.log(weights)) + np.log(weights.sum()))

    # Very unequal variances can give several maxima, so each fall of the score through 0 is a candidate.
    top = 2 * np.ptp(estimates) ** 2 + variances.min()
    grid = np.append(0.0, np.geomspace(variances.min() / 10, top, 16))
    rising = np.array([score(t) > 0 for t in grid])
    falls = np.flatnonzero(rising[:-1] & ~rising[1:])
    return min([0.0, *(brentq(score, grid[i], grid[i + 1], xtol=1e-12 * grid[i + 1]) for i in falls)], key=deviance)


def _with_estimates(solution: Solution, coef: Floats, stderr: Floats, root: Floats) -> Solution:
    """A copy with other coefficients, errors and roots, and so without likelihood-ratio statistics."""
    layout, old, size = solution.layout, solution.records, solution.layout.size
    parts = {"coef": coef, "stderr": stderr, "root": root.reshape(-1, size * size)}
    layout, records = join(size, old[:, layout.head], **parts, means=old[:, layout.means], totals=old[:, layout.totals])
    return solution._replace(layout=layout, records=records, shared=None)


def _moved(own: Estimates, unit: Floats, shift: Floats, kept: Floats) -> Solution:
    """Move the coefficient that `unit` (models, size) marks by `shift`, and multiply its error by `kept`.

    The others follow by their regression g on it, so R becomes R - (1 - kept) R_j g'.
    """
    root = np.asarray(own.root)
    column = np.einsum("mij,mj->mi", root, unit)
    regression = np.einsum("mi,mij->mj", column, root) / np.sum(column**2, axis=1, keepdims=True)
    regression[~unit.any(axis=1)] = 0.0
    column = np.where(unit.any(axis=1, keepdims=True), (1 - kept)[:, None] * column, 0.0)
    root, change = root - column[:, :, None] * regression[:, None], shift[:, None] * regression
    stderr = np.where(np.isnan(own.stderr), np.nan, np.sqrt(np.einsum("mij,mij->mj", root, root)))
    solution, flagged = _with_estimates(own.solution, own.coef + change, stderr, root), own.solution.flagged
    if not len(flagged):
        return solution
    limits = (own.finite + change)[flagged], own.direction[flagged], own.dependencies
    return solution._replace(details=details.compose(*limits, own.spec.design.columns))


@np.errstate(all="ignore")
def shrink(e: Estimates, term: str) -> tuple[Spec, Solution]:
    """The batch in which `term` is its posterior."""
    if e.single or e.spec.layout == "draws":
        raise TypeError("shrink pools a batch of models fitted to different data, such as one made with by=")
    if e.spec.regularised or e.spec.family.nominal:
        kind = "penalised fits, which have no standard errors" if e.spec.regularised else f"{e.spec.family} fits"
        raise ValueError(f"shrink does not apply to {kind}")
    require_covariance(e, "shrink")
    if str(term) in e.spec.shrunk:
        raise ValueError(f"{term!r} has been shrunk already, and a second time would count the other models twice")
    place = places_of(e, term).item()
    found = delta(e, inference(e, np.array([place]), 0.95)["coef"], np.eye(e.layout.size, 1, -place)[None])
    column = (place + 1 if place < e.spec.design.width else 0) if e.spec.family.ordered else place
    known = (np.isfinite(found.stderr) & ~compact.measured_otherwise(e.solution, np.array([column])))[:, 0]
    estimates, variances = found.coef[known, 0], found.stderr[known, 0] ** 2
    if len(estimates) < 2:
        raise ValueError(f"shrink needs two models that estimate {term!r} with a standard error, not {len(estimates)}")

    prior_variance = _prior_variance(estimates, variances)
    weights = 1 / (variances + prior_variance)
    mean, borrowed = np.average(estimates, weights=weights), variances * weights
    shift, kept = np.zeros(e.count), np.ones(e.count)
    shift[known] = borrowed * (mean - estimates)
    kept[known] = np.sqrt(prior_variance * weights + borrowed * weights / weights.sum())

    solution, *_ = moved = [
        _moved(own, 1.0 * ((places == place) & known[models, None]), shift[models], kept[models])
        for models, places, own in e.parts()
    ]
    if whole := e.solution.compact:
        parts = [part._replace(solution=own) for part, own in zip(whole.parts, moved, strict=True)]
        solution = compact.gather(e.spec.family, whole.crossing, parts)
        solution = solution._replace(records=e.head, extras=e.solution.extras)
    prior: dict[str, Any] = {"prior_mean": float(mean), "prior_sd": float(np.sqrt(prior_variance))}
    return e.spec._replace(shrunk=(*e.spec.shrunk, str(term)), test="wald", **prior), solution
