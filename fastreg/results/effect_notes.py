"""What a fit says of its absorbed effects: a measure, notes for its summary, and refusals."""

import numpy as np

from ..core import effects as extras
from ..engine.fitting.records import SATURATED
from ..engine.runtime.views import Floats, Integers
from ..inputs.absorbed import factor_names
from .estimates import Estimates
from .notes import among

_FEW_ROWS = 30
"""With T rows for each effect, the slopes of a binary model are too large by about 1 / T of themselves."""


def refuse_absorbed(e: Estimates, what: str, needs: str) -> None:
    """Raise if the fit has absorbed effects."""
    if e.spec.design.absorbed:
        raise ValueError(
            f"{what} needs {needs}, which a fit with absorbed effects (absorb=, or a formula's |) does not have: "
            "enter the factors as categorical predictors instead"
        )


def within_r2(e: Estimates) -> dict[str, Floats]:
    """The share that the predictors explain of what the effects leave, if the fit is least squares with effects."""
    if not (e.spec.design.absorbed and e.linear):
        return {}
    with np.errstate(all="ignore"):
        return {"within_r2": 1 - e.deviance / e.solution.extras[extras.WITHIN]}


def n_missing(e: Estimates) -> Integers:
    """Each model's rows that were dropped for a missing value."""
    if not e.spec.design.absorbed:
        return e.n_dropped
    return np.asarray(e.n_dropped - e.solution.extras[extras.DROPPED].sum(axis=1).astype(np.int64))


def uninformative_rows(e: Estimates) -> list[str]:
    """The counts of rows dropped on account of their levels, in words."""
    if not e.spec.design.absorbed:
        return []
    alike = "all the same" if e.spec.family.binary else "all zero"
    reasons = "alone in a level", f"in levels whose responses are {alike}"
    counts = e.solution.extras[extras.DROPPED].sum(axis=0)
    return [f"{count:,.0f} {reason}" for count, reason in zip(counts, reasons, strict=True) if count]


def describe_effects(e: Estimates) -> list[str]:
    """The factors, and the rows that they cost."""
    if not (factors := e.spec.design.absorbed):
        return []
    names = factor_names(factors)
    if e.single:
        counts = (len(e.solution.extras[extras.EFFECTS.format(k)].places) for k in range(len(names)))
        names = [f"{name} ({count:,} levels)" for name, count in zip(names, counts, strict=True)]
    lines = [f"Absorbs {', '.join(names)}."]
    if dropped := " and ".join(uninformative_rows(e)):
        lines.append(f"Rows dropped, as they say nothing of the slopes: {dropped}.")
    return lines


def doubts_about_effects(e: Estimates) -> list[str]:
    """The incidental parameter problem: an effect that rests on few rows passes its noise on as bias."""
    family = e.spec.family
    if not (e.spec.design.absorbed and (family.binary or e.estimates_shape)):
        return []
    rows = e.nobs
    if family.binary:  # Shares have as much information as their trials.
        rows = np.where(e.head[:, SATURATED] != 0, e.totals.sum(axis=1), rows)
    each = rows / (e.rank - np.isfinite(e.stderr).sum(axis=1))
    if not (few := each < _FEW_ROWS).any():
        return []
    where = among(e, few)
    harm = (
        "the slopes are biased away from zero" if family.binary else "theta is biased upward, and the errors downward"
    )
    remedy = "A linear model (ols) has no such bias." if family.binary else "Try poisson with cluster=."
    return [f"With only about {np.median(each[few]):.0f} rows for each effect{where}, {harm}. {remedy}"]
