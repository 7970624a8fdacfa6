"""The result of `diagnose`, and what its numbers say in plain words."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..engine.runtime.views import Floats
from .checks import Check, judge
from .estimates import Estimates
from .evaluate import first
from .notes import count_flags, explain
from .page import Grid, Page, Printed, compose, number, probability
from .sample import Sample
from .summary import title
from .wald import Test


def _write_up(e: Estimates, checks: list[Check]) -> tuple[list[str], Page]:
    findings = [check.finding for check in checks if check.broken.any()]
    if e.single:
        findings, scope, header = explain(e) + findings, f"{e.nobs[0]:,} rows", ["value", "verdict"]
    else:
        findings = [f"Not OK: {count_flags(e.status)}."] * bool(e.status.any()) + findings
        scope, header = f"{e.count:,} models", ["checked", "doubtful"]
    rows = [["assumption", "measure", *header]]
    for name, measure, values, broken, _ in checks:
        if e.single:
            shown = probability if measure.endswith(" p") else number
            rows.append([name, measure, shown(values[0]), "DOUBTFUL" if broken[0] else "fine"])
        else:
            rows.append([name, measure, f"{np.count_nonzero(~np.isnan(values)):,}", f"{broken.sum():,}"])
    grid = Grid(rows, (0, 1, 3) if e.single else (0, 1))
    return findings, compose(
        f"{title(e)}: checks on {scope}", grid, findings or ["None of these assumptions looks broken."]
    )


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Printed):
    """The result of `Fit.diagnose`. Print it for the findings. What does not apply to a family is NaN.

    Attributes
    ----------
    fitted, residuals, resid_pearson, resid_standardized, resid_studentized, leverage, cooks_distance
        A value for each input row, shaped like `Fit.predict`, and NaN for rows that the fit left out. Outside
        `ols`, `residuals` are deviance residuals.
    vif, gvif, gvif_df
        Variance inflation for each of the fit's terms (NaN for the intercept), and by name for each variable,
        with the number of its terms that count.
    breusch_pagan, jarque_bera, reset
        Tests of equal variance, normality and linearity, each with ``statistic``, ``df`` and ``pvalue``.
    durbin_watson
        Near 2 if the residuals of neighbouring rows are independent.
    pearson_chi2, dispersion
        The sum of the squared Pearson residuals, and that over `Fit.df_resid`.
    rows_per_predictor, events_per_predictor, class_balance
        Events are those of the rarest class; for `ordinal`, of the most even cut.
        `class_balance` holds each class's share.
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
    gvif_df: dict[str, Any]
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
    def of(cls, s: Sample, by_row: dict[str, Floats], by_model: dict[str, Any]) -> Self:
        """Judge the numbers, and put them in the caller's shapes."""
        checks = judge(s, by_row, by_model)
        findings, report = _write_up(s.e, checks)
        fields = by_model | {"doubtful": {check.assumption: check.broken for check in checks}}
        fields = _first_of(fields) if s.e.single else fields
        fields |= {name: s.rows.present(s.observed.scatter(values)) for name, values in by_row.items()}
        return cls(**fields, findings=findings, _report=report)

    def _page(self) -> Page:
        return self._report


def _first_of(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _first_of(part) for name, part in value.items()}
    return Test(*map(first, value)) if isinstance(value, Test) else first(value)
