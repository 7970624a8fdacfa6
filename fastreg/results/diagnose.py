"""Residuals, influence and tests of a fit's assumptions, on the rows that it was fitted to."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.families import OLS
from ..core.options import Options
from ..engine import status
from ..engine.runtime.views import Floats
from ..inputs.blocks import Block
from ..inputs.design import Design
from ..inputs.problem import Problem
from ..solvers.batch import solve
from .estimates import Estimates
from .findings import Diagnosis
from .new_rows import NewRows
from .observed import Observed, read_response
from .predict import log_probabilities, predict_cells, spread
from .spec import Spec
from .wald import Test, inflation, wald


class _Sample:
    """A fit's own rows, model by model: `y`, `w`, the linear predictor `eta`, and their residuals."""

    def __init__(self, e: Estimates, rows: NewRows, y: Floats, weights: Floats | None) -> None:
        self.e, self.rows = e, rows
        predicted = log_probabilities(e, rows) if e.several else predict_cells(e, rows, link=True)
        self._observe(predicted, y, weights)
        self.binary = not (self.y * (1 - self.y)).any()
        self.totals = self._class_totals()
        if e.spec.reweighted:  # A record's totals are those of the reweighted classes.
            factors = np.nan_to_num(rows.of_model(e.records[:, e.layout.totals_at :] / self.totals))
            own = np.take_along_axis(factors, np.nan_to_num(y).astype(np.intp)[..., None], 2)[..., 0]
            self._observe(predicted, y, own if weights is None else own * weights)
        self.fitted, self.variance, unit_deviance = self._family_terms()
        self.error = np.full_like(self.y, np.nan) if e.several else self.y - self.fitted
        self.deviance = np.sqrt(self.w * np.maximum(unit_deviance, 0))
        if not e.several:
            self.deviance = np.copysign(self.deviance, self.error)
        self.pearson = np.where(self.error == 0, 0.0, self.error * np.sqrt(self.w / self.variance))
        self.size = self.observed.total(self.w * (self.y**2 if e.linear else 1 + self.y))
        # 0, or NaN for an exact fit: its residuals are rounding errors, whose patterns mean nothing.
        self.if_noisy = np.where(e.deviance > 1e-29 * self.size, 0.0, np.nan)

    def _observe(self, predicted: Floats, y: Floats, weights: Floats | None) -> None:
        self.observed = observed = Observed(self.rows, self.e.count, predicted, y, weights)
        self.y, self.eta = observed.take(y), observed.take(predicted)
        self.w = np.ones(len(self.y)) if weights is None else observed.take(weights)

    def _class_totals(self) -> Floats:
        """(models, classes): the weight of each class, or NaN if the response is not of classes."""
        e, y = self.e, self.y
        if e.spec.classes is None and not (e.linear and self.binary):
            return np.full((e.count, 2), np.nan)
        shares = [y == k for k in range(len(e.classes))] if e.several else [1 - y, y]
        return np.column_stack([self.observed.total(self.w * share) for share in shares])

    def _family_terms(self) -> tuple[Floats, Floats | float, Floats]:
        """Each row's mean, variance function and deviance at weight 1."""
        y, eta, family = self.y, self.eta, self.e.spec.family
        if family.unit_deviance is None:
            return np.exp(eta), 1.0, -2 * eta[np.arange(len(y)), y.astype(np.intp)]
        return family.link.mean(eta), family.variance(eta), family.unit_deviance(y, eta)

    def check(self) -> None:
        """Raise unless these are the rows of the fit, since influence means nothing for others."""
        e, observed = self.e, self.observed
        gap = abs(observed.total(self.deviance**2) - e.deviance)
        noise = 1e-12 * self.size
        comparable = (e.status & status.NOT_CONVERGED == 0) & (e.spec.method != "ovr")
        differ = e.estimated & ((observed.nobs != e.nobs) | (comparable & (gap > 1e-4 * e.deviance + noise)))
        if differ.any():
            model = np.argmax(differ)
            where = "" if e.single else f" for the key {e.keys.labels()[model]}"
            sizes = f"{observed.nobs[model]:,} are usable{where}, and the fit used {e.nobs[model]:,}"
            cause = sizes if observed.nobs[model] != e.nobs[model] else f"these give another deviance{where}"
            raise ValueError(f"diagnose needs the rows that were fitted, but {cause}. For new rows use evaluate")

    def regress(self, response: Floats, weights: Floats | None, *extra: Floats, intercept: bool = False) -> Estimates:
        """Least squares of `response` on each model's own columns, then any `extra` ones."""
        e, rows, observed = self.e, self.rows, self.observed

        def block(values: Floats) -> Block:
            return Block(observed.scatter(values)[:, :, None])

        design = Design(e.spec.design.width + len(extra), e.spec.design.intercept or intercept)
        problem = Problem(OLS, design, [*rows.blocks, *map(block, extra)], block(response), rows.length, count=e.count)
        problem.weights = None if weights is None else block(weights)
        if rows.models is not None:
            problem = replace(problem, order=observed.cells, starts=observed.borders[:-1], stops=observed.borders[1:])
        options = Options(missing="drop" if e.means is None else "mean", progress=False)
        return Estimates(Spec(OLS, design), solve(problem, options))


def _design_measures(s: _Sample) -> tuple[Floats, Floats, dict[str, Floats]]:
    """Leverage, and variance inflation by term and by variable, from a root of (X'WX)^-1."""
    e, design = s.e, s.e.spec.design
    leverage, vif = np.full_like(s.y, np.nan), np.full((e.count, design.columns), np.nan)
    if e.spec.regularised:
        return leverage, vif, {}
    # The fit's own root may be robust, or zero for an exact fit, so take it from a regression of noise.
    working = s.w * s.variance
    base = s.regress(np.random.default_rng(0).random(len(s.y)), working)
    assert base.root is not None
    root = base.root / base.sigma[:, None, None]
    if not e.several:
        leverage = np.minimum(working * s.observed.take(spread(e, root, s.rows)) ** 2, 1.0)
    ends = np.cumsum([0, *(len(terms) for _, terms in design.variables)])
    groups = [np.arange(*pair) for pair in itertools.pairwise(ends)]
    vif[:, design.intercept :], joint = inflation(root[:, :, design.intercept :], groups)
    return leverage, vif, {name: values for (name, _), values in zip(design.variables, joint, strict=True)}


def _influence(s: _Sample, leverage: Floats) -> dict[str, Floats]:
    """R's rstandard, rstudent and cooks.distance. They are NaN for a row that the model must fit exactly."""
    e, each = s.e, s.observed.each
    rest = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    scale = each(e.sigma + s.if_noisy) if e.linear else 1.0
    standardized = s.deviance / (scale * np.sqrt(rest))
    if e.linear:
        df = each(np.where(e.df_resid > 1, e.df_resid, np.nan))
        studentized = standardized * np.sqrt((df - 1) / np.maximum(df - standardized**2, 0))
    else:
        studentized = np.copysign(np.sqrt(s.deviance**2 + leverage * s.pearson**2 / rest), s.deviance)
    cook = (s.pearson / (scale * rest)) ** 2 * leverage / each(e.rank)
    return {"resid_standardized": standardized, "resid_studentized": studentized, "cooks_distance": cook}


def _chi_squared(statistic: Floats, df: Any) -> Test:
    from scipy import special

    df = np.where(np.isnan(statistic) | ~(np.asarray(df) > 0), np.nan, df)
    return Test(statistic + 0 * df, df, special.chdtrc(df, statistic))


def _reset(s: _Sample) -> Test:
    """Ramsey's test: do the square and cube of x'b explain the working residuals?"""
    from scipy import special

    e, observed = s.e, s.observed
    index = s.eta if s.rows.offset is None else s.eta - observed.take(s.rows.offset)
    index = np.where(np.isfinite(index), index, 0.0)  # Separated rows have no weight.
    if e.spec.design.intercept:
        index -= observed.each(observed.total(index) / observed.nobs)
    square = index * index
    wider = s.regress(s.error / s.variance, s.w * s.variance, square, square * index)
    assert wider.root is not None
    statistic, df = wald(wider.coef[:, -2:], wider.stderr[:, -2:], wider.root[:, :, -2:])
    if e.spec.family.binary:  # The score test, as the variance is known.
        return _chi_squared(statistic * wider.sigma**2, df)
    return Test(statistic / df, df + 0 * statistic, special.fdtrc(df, wider.df_resid, statistic / df))


def _tests(s: _Sample) -> dict[str, Any]:
    # Deviance residuals do not average zero, which Durbin and Watson would take for correlation.
    e, observed, residual = s.e, s.observed, s.pearson
    total, n, nothing = observed.total, observed.nobs, np.full(e.count, np.nan)
    tests = dict.fromkeys(["breusch_pagan", "jarque_bera", "reset"], Test(nothing, nothing, nothing))
    squares = residual**2
    steps = np.diff(residual, prepend=0.0) ** 2
    steps[observed.borders[:-1][n > 0]] = 0.0
    if e.linear:
        centred = residual - observed.each(total(residual) / n)
        centred /= observed.each(np.sqrt(total(centred**2) / n))
        second = centred * centred
        skew, kurtosis = total(second * centred) / n, total(second * second) / n
        tests["jarque_bera"] = _chi_squared(n * (skew**2 / 6 + (kurtosis - 3) ** 2 / 24), 2)
    if e.linear and not e.spec.regularised:
        variance = s.regress(squares, None, intercept=True)
        tests["breusch_pagan"] = _chi_squared(n * np.maximum(variance.r2, 0), variance.rank - 1)
    if not (e.several or e.spec.regularised):
        tests["reset"] = _reset(s)
    masked = {name: Test(*(part + s.if_noisy for part in test)) for name, test in tests.items()}
    return masked | {"durbin_watson": nothing if e.several else total(steps) / total(squares) + s.if_noisy}


def _events(e: Estimates, totals: Floats) -> Floats:
    """The rarest class's weight; or, as ordinal classes share their slopes, that of the most even cut."""
    if e.spec.family.ordered:
        below = np.cumsum(totals, axis=1)
        return np.asarray(np.minimum(below, below[:, -1:] - below).max(axis=1))
    return np.asarray(np.fmin.reduce(np.where(totals > 0, totals, np.nan), axis=1))


@np.errstate(all="ignore")
def diagnose(e: Estimates, rows: NewRows, y: Any, weights: Any) -> Diagnosis:
    """Check each model's assumptions."""
    if e.spec.layout in ("rolling", "draws"):
        raise TypeError("diagnose needs each model's own rows: take one model, fits[i], and pass it those")
    s = _Sample(e, rows, read_response(rows, y), rows.weights(weights, e.spec.weighted))
    s.check()
    leverage, vif, gvif = _design_measures(s)
    by_row = {"fitted": s.fitted, "residuals": s.error if e.linear else s.deviance, "leverage": leverage}
    by_row |= {"resid_pearson": s.pearson} | _influence(s, leverage)

    # The rules of thumb are for unpenalised fits.
    predictors = np.nan if e.spec.regularised else e.spec.design.width or np.nan
    pearson_chi2 = s.observed.total(s.pearson**2)
    by_model = _tests(s) | {
        "vif": vif[:, e.spec.family.ordered :],
        "gvif": gvif,
        "pearson_chi2": pearson_chi2,
        "dispersion": pearson_chi2 / np.where(e.df_resid > 0, e.df_resid, np.nan),
        "rows_per_predictor": e.nobs / predictors,
        "events_per_predictor": _events(e, s.totals) / predictors,
        "class_balance": s.totals / s.totals.sum(axis=1, keepdims=True),
    }
    counted = not (e.linear or e.several or (e.spec.family.binary and s.binary))
    return Diagnosis.of(e, rows, s.observed, by_row, by_model, counted)
