"""The result of `diagnose`, and what its numbers say in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ..engine.views import Floats
from ..inputs.columns import Array
from .estimates import Estimates
from .evaluate import first
from .new_rows import NewRows
from .notes import count_flags, explain, listed
from .observed import Observed
from .page import Grid, Page, Printed, compose, number, probability
from .summary import title
from .wald import Test

_LEVEL = 0.01
"""Several tests run at once, so 0.05 would raise an alarm on about one sound model in five."""


class _Check(NamedTuple):
    """An assumption, the measure of it in each model (NaN if there is none), and the verdict."""

    assumption: str
    measure: str
    values: Floats
    broken: Array
    advice: str


def _residual_checks(e: Estimates, d: dict[str, Any], counted: bool) -> Iterator[_Check]:
    from scipy import special

    def tested(assumption: str, name: str, p: Floats, advice: str) -> _Check:
        return _Check(assumption, f"{name} p", p, p < _LEVEL, advice)

    robust = "Your robust standard errors allow for that." if e.spec.cov != "classical" else "Try cov='HC3'."
    scale = {"logit": "log-odds", "poisson": "log of the mean"}.get(e.spec.family, "mean")
    advice = (
        f"The {scale} does not look linear in the predictors. Try squares, logs, splines or interactions."
    )
    yield tested("linearity", "RESET", d["reset"].pvalue, advice)
    advice = (
        f"The spread of the residuals changes with the predictors, which biases classical errors. {robust}"
    )
    yield tested("equal variance", "Breusch-Pagan", d["breusch_pagan"].pvalue, advice)
    advice = "The residuals are skewed or their tails are not normal, which harms prediction intervals and "
    advice += (
        "small-sample tests. Try a transform of the response, or poisson or logit for counts or classes."
    )
    yield tested("normal residuals", "Jarque-Bera", d["jarque_bera"].pvalue, advice)
    if counted:
        advice = f"The counts vary more than the model allows, so classical errors are too small. {robust}"
        yield tested("no overdispersion", "Pearson", special.chdtrc(e.df_resid, d["pearson_chi2"]), advice)
    # Under independence the statistic is about normal, with mean 2 and variance 4 / n.
    watson = d["durbin_watson"]
    advice = (
        "Neighbouring rows have correlated residuals. If their order is one of time or place, try cluster= "
    )
    advice += "or add a trend or lag. Sorting the rows by the response has the same effect, and is harmless."
    yield _Check("independence", "Durbin-Watson", watson, abs(watson - 2) * np.sqrt(e.nobs) > 6, advice)


def _row_checks(e: Estimates, observed: Observed, by_row: dict[str, Floats]) -> Iterator[_Check]:
    from scipy import special

    def worst(values: Floats, limit: Any) -> tuple[Floats, Array, str]:
        largest, beyond = observed.total(values, np.fmax), np.flatnonzero(values > observed.each(limit))
        beyond = beyond[np.argsort(-values[beyond])]
        rows = listed(list(map(str, beyond if observed.cells is None else observed.cells[beyond])))
        return largest, largest > limit, f" (row{'s' * (len(beyond) > 1)} {rows})" if e.single else ""

    tail = _LEVEL / 2 / e.nobs  # Bonferroni's bound.
    limit = -special.stdtrit(e.df_resid - 1, tail) if e.linear else -special.ndtri(tail)
    largest, broken, rows = worst(abs(by_row["resid_studentized"]), limit)
    advice = f"Some responses are further from the model than chance explains{rows}. Check them for errors."
    yield _Check("no outliers", "largest studentized residual", largest, broken, advice)
    largest, broken, rows = worst(by_row["cooks_distance"], np.ones(e.count))
    advice = f"Single rows move the coefficients a long way{rows}. Refit without them, and compare."
    yield _Check("no influential rows", "largest Cook's distance", largest, broken, advice)


def _design_checks(e: Estimates, d: dict[str, Any]) -> Iterator[_Check]:
    if d["gvif"]:
        sizes = {name: max(len(terms), 1) for name, terms in e.spec.design.variables}
        factors = np.array([values ** (1 / sizes[name]) for name, values in d["gvif"].items()])
        names = [name for name, values in zip(d["gvif"], factors, strict=True) if (values > 10).any()]
        advice = (
            f"Other predictors nearly determine {listed(names)}, so those coefficients are imprecise, though "
        )
        advice += "predictions are not. Drop or combine some, centre powers and interactions, or try alpha=."
        largest = np.fmax.reduce(factors)
        yield _Check("no multicollinearity", "largest VIF", largest, largest > 10, advice)
    unit, least = ("rows", 5) if e.spec.classes is None else ("events", 10)
    size, firth = d[f"{unit}_per_predictor"], ", or try firth=True" * (e.spec.family == "logit")
    advice = f"There are under {least} {unit} a predictor, so the fit may not hold for new rows. "
    advice += f"Use fewer predictors{firth}."
    yield _Check("sample size", f"{unit} per predictor", size, size < least, advice)
    rarest = np.fmin.reduce(d["class_balance"], axis=1)
    advice = (
        "One class is rare, so accuracy flatters the model. Judge it by recall, AUC or log loss, and choose "
    )
    advice += "a threshold or class_weight= to suit the costs."
    yield _Check(
        "class balance", "rarest class's share", rarest, rarest < 0.2 / d["class_balance"].shape[1], advice
    )


def _write_up(e: Estimates, checks: list[_Check]) -> tuple[list[str], Page]:
    findings = [f"{check.assumption.capitalize()}: {check.advice}" for check in checks if check.broken.any()]
    if e.single:
        findings = explain(e) + findings
        heading, header, text = (
            f"{e.nobs[0]:,} rows",
            ["assumption", "measure", "value", "verdict"],
            (0, 1, 3),
        )
        rows = [
            [
                name,
                measure,
                (probability if measure.endswith(" p") else number)(values[0]),
                "DOUBTFUL" if broken[0] else "fine",
            ]
            for name, measure, values, broken, _ in checks
        ]
    else:
        findings = [f"Not OK: {count_flags(e.status)}."] * bool(e.status.any()) + findings
        heading, header, text = (
            f"{e.count:,} models",
            ["assumption", "measure", "checked", "doubtful"],
            (0, 1),
        )  # type: ignore[assignment]
        rows = [
            [name, measure, f"{np.count_nonzero(~np.isnan(values)):,}", f"{broken.sum():,}"]
            for name, measure, values, broken, _ in checks
        ]
    verdict = findings or ["None of these assumptions looks broken."]
    return findings, compose(f"{title(e)}: checks on {heading}", Grid([header, *rows], text), verdict)


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Printed):
    """The result of `Fit.diagnose`. Print it for the findings. What does not apply to a family is NaN.

    Attributes
    ----------
    fitted, residuals, resid_pearson, resid_standardized, resid_studentized, leverage, cooks_distance
        A value for each input row, shaped like `Fit.predict`, and NaN for rows that the fit left out. Outside
        `ols`, `residuals` are deviance residuals.
    vif, gvif
        Variance inflation for each of the fit's terms (NaN for the intercept), and by name for each variable.
    breusch_pagan, jarque_bera, reset
        Tests of equal variance, normality and linearity, each with ``statistic``, ``df`` and ``pvalue``.
    durbin_watson
        Near 2 if the residuals of neighbouring rows are independent.
    pearson_chi2, dispersion
        The sum of the squared Pearson residuals, and that over `Fit.df_resid`.
    rows_per_predictor, events_per_predictor, class_balance
        Events are those of the rarest class. `class_balance` holds each class's share.
    doubtful
        For each assumption that was checked, whether it looks broken.
    findings
        What looks wrong and what to try, in words.
    """

    fitted: Floats
    residuals: Floats
    resid_pearson: Floats
    resid_standardized: Floats
    resid_studentized: Floats
    leverage: Floats
    cooks_distance: Floats
    vif: Floats
    gvif: dict[str, Any]
    breusch_pagan: Test
    jarque_bera: Test
    reset: Test
    durbin_watson: Any
    pearson_chi2: Any
    dispersion: Any
    rows_per_predictor: Any
    events_per_predictor: Any
    class_balance: Floats
    doubtful: dict[str, Any]
    findings: list[str]
    _report: Page

    @classmethod
    def of(
        cls,
        e: Estimates,
        rows: NewRows,
        observed: Observed,
        by_row: dict[str, Floats],
        by_model: dict[str, Any],
        counted: bool,
    ) -> Self:
        """Judge the numbers. `counted` says whether the responses are counts, which may be overdispersed."""
        every = (
            *_residual_checks(e, by_model, counted),
            *_row_checks(e, observed, by_row),
            *_design_checks(e, by_model),
        )
        checks = [check for check in every if not np.isnan(check.values).all()]
        findings, report = _write_up(e, checks)
        fields = by_model | {"doubtful": {check.assumption: check.broken for check in checks}}
        fields = _first_of(fields) if e.single else fields
        fields |= {name: rows.present(observed.scatter(values)) for name, values in by_row.items()}
        return cls(**fields, findings=findings, _report=report)

    def _page(self) -> Page:
        return self._report


def _first_of(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _first_of(part) for name, part in value.items()}
    return Test(*map(first, value)) if isinstance(value, Test) else first(value)
