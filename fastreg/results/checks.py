"""What the numbers of `diagnose` say about each assumption, and what to try."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import special

from ..engine.runtime.views import Floats
from ..inputs.columns import Array
from .estimates import Estimates
from .evidence import autocorrelation_score, chi_squared, dispersion_pvalue, influence_pvalue, reset
from .notes import listed
from .sample import Sample

_LEVEL = 0.01
"""Several tests run at once, so 0.05 would raise an alarm on about one sound model in five."""

_ROBUST = ("HC0", "HC1", "HC2", "HC3", "HAC", "cluster")

_ADVICE = {
    "linearity": "The {scale} does not look linear in the predictors. Try squares, logs, splines or interactions.",
    "equal variance": (
        "The spread of the residuals changes with the predictors, which biases classical errors. {robust}"
    ),
    "normal residuals": (
        "The residuals are skewed or their tails are not normal, which harms prediction intervals and "
        "small-sample tests. Try a transform of the response, or poisson for counts."
    ),
    "no overdispersion": "The counts vary more than the model allows, so classical errors are too small. {robust}",
    "independence": (
        "Neighbouring rows have correlated residuals. {robust} A trend or a lag may also help. "
        "Sorting the rows by the response has the same effect, and is harmless."
    ),
    "no 0/1 response": (
        "A line's probabilities can leave [0, 1], and its residuals can be neither normal nor of equal "
        "variance. Try logit."
    ),
    "no outliers": "Some responses are further from the model than chance explains{rows}. Check them for errors.",
    "no influential rows": "Single rows move the coefficients a long way{rows}. Refit without them, and compare.",
    "no multicollinearity": (
        "Other predictors nearly determine {names}, so those coefficients are imprecise, though predictions"
        " are not. Drop or combine some, centre powers and interactions, or try alpha=."
    ),
    "sample size": (
        "There are under {least} {unit} a predictor, so the fit may not hold for new rows. Use fewer predictors{firth}."
    ),
    "class balance": "A class is rare, so accuracy flatters the model. Judge it by recall, AUC or log loss{costs}.",
}


class Check(NamedTuple):
    """An assumption, the measure of it in each model (NaN if there is none), and the verdict."""

    assumption: str
    measure: str
    values: Floats
    broken: Array
    finding: str


def _check(assumption: str, measure: str, values: Floats, broken: Array, **words: Any) -> Check:
    topic = assumption.removeprefix("no ").capitalize()
    return Check(assumption, measure, values, broken, f"{topic}: {_ADVICE[assumption].format(**words)}")


def _remedy(e: Estimates, advice: str, *allowing: str) -> str:
    """What to try, unless the fit's errors are of a kind that is `allowing` for the fault."""
    return "Your standard errors allow for that." if e.spec.cov in allowing else advice


def _of_residuals(s: Sample, d: dict[str, Any], leverage: Floats) -> Iterator[Check]:
    e, family = s.e, s.e.spec.family
    if e.linear:
        ones = d["class_balance"][:, 1]
        yield _check("no 0/1 response", "share of ones", ones, ones >= 0)
    p = d["reset"].pvalue
    broken = p < _LEVEL
    if broken.any() and not e.linear:  # One event where few are expected is no curve.
        broken &= reset(s, "HC3").pvalue < 5 * _LEVEL
    yield _check("linearity", "RESET p", p, broken, scale=family.link.scale)
    statistic, df, p = d["breusch_pagan"]  # Fitting makes the squared residuals of a small level alike.
    broken = chi_squared(statistic * e.df_resid / e.nobs, df).pvalue < _LEVEL
    yield _check("equal variance", "Breusch-Pagan p", p, broken, robust=_remedy(e, "Try cov='HC3'.", *_ROBUST))
    p = d["jarque_bera"].pvalue
    yield _check("normal residuals", "Jarque-Bera p", p, p < _LEVEL)
    if not (family.dispersed or e.estimates_shape or e.several or (family.binary and s.binary)):
        other = "" if family.binary or family.shape else ", or glm with family='negative_binomial'"
        p = dispersion_pvalue(s, leverage)
        quasi = _remedy(e, f"Try cov='quasi' or cov='HC3'{other}.", "quasi", *_ROBUST)
        yield _check("no overdispersion", "score test p", p, p < _LEVEL, robust=quasi)
    if not e.spec.repeated:  # The copies of a row have no order.
        watson = d["durbin_watson"]  # Under independence it is about normal, with mean 2 and variance 4 / n.
        broken = abs(watson - 2) * np.sqrt(e.nobs) > 6
        if broken.any():
            broken &= autocorrelation_score(s) * np.sign(2 - watson) > 2.4
        serial = _remedy(e, "If their order is one of time, try cov='HAC'; if of groups, cluster=.", "HAC")
        yield _check("independence", "Durbin-Watson", watson, broken, robust=serial)


def _outlying(s: Sample, by_row: dict[str, Floats], excess: Floats) -> tuple[str, Floats, Floats]:
    """A measure of each residual, its values, and what the largest exceeds by chance only rarely."""
    e, each = s.e, s.observed.each
    if e.linear:  # Bonferroni's bound.
        limit = -special.stdtrit(e.df_resid - 1, _LEVEL / 2 / e.nobs)
        return "largest studentized residual", abs(by_row["resid_studentized"]), limit
    # However small the counts, a deviance residual exceeds z with a chance of at most exp(-z^2 / 2).
    sizes, limit = abs(by_row["resid_standardized"]), np.sqrt(2 * np.log(e.nobs / _LEVEL))
    if s.family.binary and not e.dispersed:  # A leverage near 1 says little of a residual that has two values.
        return "largest deviance residual", abs(s.deviance) + 0 * sizes, limit * np.sqrt(excess)
    if e.dispersed:  # Among small counts, either measure of the other rows' dispersion can fall far short.
        others = np.fmax(each(e.dispersion * e.df_resid) - s.pearson**2, each(e.deviance) - s.deviance**2)
        sizes *= np.sqrt(each(e.dispersion) / np.fmax(others / each(e.df_resid - 1), not s.family.dispersed))
        limit = -special.stdtrit(e.df_resid - 1, special.ndtr(-limit))
    return "largest standardized residual", sizes, limit * np.sqrt(excess)


def _of_rows(s: Sample, by_row: dict[str, Floats], excess: Floats) -> Iterator[Check]:
    """`excess` is the overdispersion, without allowing for which most rows would count as outliers."""
    e, observed = s.e, s.observed

    def worst(assumption: str, measure: str, values: Floats, limit: Floats) -> Check:
        largest, rows = observed.total(values, np.fmax), ""
        if e.single:
            beyond = np.flatnonzero(values > limit)
            beyond = beyond[np.argsort(-values[beyond])]
            numbers = beyond if observed.cells is None else observed.cells[beyond]
            rows = f" (row{'s' * (len(beyond) > 1)} {listed(numbers)})"
        return _check(assumption, measure, largest, largest > limit, rows=rows)

    yield worst("no outliers", *_outlying(s, by_row, excess))
    cook = worst("no influential rows", "largest Cook's distance", by_row["cooks_distance"], excess)
    if cook.broken.any():  # In a small sample, or beside a far row, chance alone often gives a distance of 1.
        chance = influence_pvalue(s, by_row["leverage"], cook.values / excess, e.dispersion * excess)
        cook = cook._replace(broken=cook.broken & (chance < (1 if e.linear else 2) * _LEVEL))
    yield cook


def _of_design(e: Estimates, d: dict[str, Any]) -> Iterator[Check]:
    if d["gvif"]:
        factors = np.array([values ** (1 / d["gvif_df"][name]) for name, values in d["gvif"].items()])
        names = [name for name, values in zip(d["gvif"], factors, strict=True) if (values > 10).any()]
        largest = np.fmax.reduce(factors)
        yield _check("no multicollinearity", "largest VIF", largest, largest > 10, names=listed(names))
    unit, least = ("rows", 5) if e.spec.classes is None else ("events", 10)
    size, firth = d[f"{unit}_per_predictor"], ", or try firth=True" * ("firth" in e.spec.family.options)
    yield _check("sample size", f"{unit} per predictor", size, size < least, least=least, unit=unit, firth=firth)
    shares = d["class_balance"]
    rarest, costs = np.fmin.reduce(shares, axis=1), ", and choose a threshold to suit the costs" * e.spec.family.binary
    yield _check("class balance", "rarest class's share", rarest, rarest < 0.2 / shares.shape[1], costs=costs)


def judge(s: Sample, by_row: dict[str, Floats], by_model: dict[str, Any]) -> list[Check]:
    """The checks that apply."""
    residuals, excess = list(_of_residuals(s, by_model, by_row["leverage"])), np.ones(s.e.count)
    for check in residuals:
        if check.assumption == "no overdispersion" and not s.e.dispersed:
            excess = np.where(check.broken, np.fmax(by_model["dispersion"], 1.0), 1.0)
    every = *residuals, *_of_rows(s, by_row, excess), *_of_design(s.e, by_model)
    return [check for check in every if not np.isnan(check.values).all()]
