"""What the numbers of `diagnose` say about each assumption, and what to try."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..engine.runtime.views import Floats
from ..inputs.columns import Array
from .estimates import Estimates
from .notes import listed
from .observed import Observed

_LEVEL = 0.01
"""Several tests run at once, so 0.05 would raise an alarm on about one sound model in five."""

_ADVICE = {
    "linearity": ("The {scale} does not look linear in the predictors. Try squares, logs, splines or interactions."),
    "equal variance": (
        "The spread of the residuals changes with the predictors, which biases classical errors. {robust}"
    ),
    "normal residuals": (
        "The residuals are skewed or their tails are not normal, which harms prediction intervals and "
        "small-sample tests. Try a transform of the response, or poisson for counts."
    ),
    "no overdispersion": ("The counts vary more than the model allows, so classical errors are too small. {robust}"),
    "independence": (
        "Neighbouring rows have correlated residuals. If their order is one of time or place, try cluster= "
        "or add a trend or lag. Sorting the rows by the response has the same effect, and is harmless."
    ),
    "no 0/1 response": (
        "A line's probabilities can leave [0, 1], and its residuals can be neither normal nor of equal "
        "variance. Try logit."
    ),
    "no outliers": ("Some responses are further from the model than chance explains{rows}. Check them for errors."),
    "no influential rows": ("Single rows move the coefficients a long way{rows}. Refit without them, and compare."),
    "no multicollinearity": (
        "Other predictors nearly determine {names}, so those coefficients are imprecise, though predictions"
        " are not. Drop or combine some, centre powers and interactions, or try alpha=."
    ),
    "sample size": (
        "There are under {least} {unit} a predictor, so the fit may not hold for new rows. Use fewer predictors{firth}."
    ),
    "class balance": ("A class is rare, so accuracy flatters the model. Judge it by recall, AUC or log loss{costs}."),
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


def _of_residuals(e: Estimates, d: dict[str, Any], counted: bool) -> Iterator[Check]:
    from scipy import special

    if e.linear:
        ones = d["class_balance"][:, 1]
        yield _check("no 0/1 response", "share of ones", ones, ones >= 0)
    robust = "Try cov='HC3'." if e.spec.cov == "classical" else "Your robust standard errors allow for that."
    scale = e.spec.family.link.scale
    for assumption, name, p in (
        ("linearity", "RESET", d["reset"].pvalue),
        ("equal variance", "Breusch-Pagan", d["breusch_pagan"].pvalue),
        ("normal residuals", "Jarque-Bera", d["jarque_bera"].pvalue),
        ("no overdispersion", "Pearson", special.chdtrc(e.df_resid if counted else np.nan, d["pearson_chi2"])),
    ):
        yield _check(assumption, f"{name} p", p, p < _LEVEL, scale=scale, robust=robust)
    watson = d["durbin_watson"]  # Under independence it is about normal, with mean 2 and variance 4 / n.
    yield _check("independence", "Durbin-Watson", watson, abs(watson - 2) * np.sqrt(e.nobs) > 6)


def _of_rows(e: Estimates, observed: Observed, by_row: dict[str, Floats], excess: Floats) -> Iterator[Check]:
    """`excess` is the overdispersion, without allowing for which most rows would count as outliers."""
    from scipy import special

    def worst(assumption: str, measure: str, values: Floats, limit: Floats) -> Check:
        largest, rows = observed.total(values, np.fmax), ""
        if e.single:
            beyond = np.flatnonzero(values > limit)
            beyond = beyond[np.argsort(-values[beyond])]
            numbers = beyond if observed.cells is None else observed.cells[beyond]
            rows = f" (row{'s' * (len(beyond) > 1)} {listed(numbers)})"
        return _check(assumption, measure, largest, largest > limit, rows=rows)

    tail = _LEVEL / 2 / e.nobs  # Bonferroni's bound.
    limit = -special.stdtrit(e.df_resid - 1, tail) if e.linear else -special.ndtri(tail) * np.sqrt(excess)
    yield worst("no outliers", "largest studentized residual", abs(by_row["resid_studentized"]), limit)
    yield worst("no influential rows", "largest Cook's distance", by_row["cooks_distance"], excess)


def _of_design(e: Estimates, d: dict[str, Any]) -> Iterator[Check]:
    if d["gvif"]:
        sizes = {name: max(len(terms), 1) for name, terms in e.spec.design.variables}
        factors = np.array([values ** (1 / sizes[name]) for name, values in d["gvif"].items()])
        names = [name for name, values in zip(d["gvif"], factors, strict=True) if (values > 10).any()]
        largest = np.fmax.reduce(factors)
        yield _check("no multicollinearity", "largest VIF", largest, largest > 10, names=listed(names))
    is_logit = e.spec.family.binary
    unit, least = ("rows", 5) if e.spec.classes is None else ("events", 10)
    size, firth = d[f"{unit}_per_predictor"], ", or try firth=True" * is_logit
    yield _check("sample size", f"{unit} per predictor", size, size < least, least=least, unit=unit, firth=firth)
    shares = d["class_balance"]
    rarest, costs = np.fmin.reduce(shares, axis=1), ", and choose a threshold to suit the costs" * is_logit
    yield _check("class balance", "rarest class's share", rarest, rarest < 0.2 / shares.shape[1], costs=costs)


def judge(
    e: Estimates, observed: Observed, by_row: dict[str, Floats], by_model: dict[str, Any], counted: bool
) -> list[Check]:
    """The checks that apply. `counted` says whether the responses are counts, which may be overdispersed."""
    residuals = {check.assumption: check for check in _of_residuals(e, by_model, counted)}
    excess = np.where(residuals["no overdispersion"].broken, by_model["dispersion"], 1.0)
    every = *residuals.values(), *_of_rows(e, observed, by_row, excess), *_of_design(e, by_model)
    return [check for check in every if not np.isnan(check.values).all()]
