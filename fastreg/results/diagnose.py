"""Residuals, influence and tests of a fit's assumptions, on the rows that it was fitted to."""

from typing import Any

import numpy as np

from ..engine.runtime.views import Floats
from .estimates import Estimates
from .evidence import chi_squared, reset
from .findings import Diagnosis
from .new_rows import NewRows
from .observed import read_frequencies, read_response
from .parts import by_part
from .predict import spread
from .sample import Sample
from .wald import Test, inflation


def _unit_root(regression: Estimates) -> Floats:
    """A root of (X'WX)^-1."""
    assert regression.root is not None
    return np.asarray(regression.root / regression.sigma[:, None, None])


@by_part
def _unit_spread(regression: Estimates, rows: NewRows) -> Floats:
    """The root of x' (X'WX)^-1 x for each cell."""
    return spread(regression, _unit_root(regression), rows)


def _design_measures(s: Sample) -> tuple[Floats, dict[str, Any]]:
    """Leverage; and variance inflation by term and by variable, with the numbers of slopes."""
    e, design = s.e, s.e.spec.design
    leverage, vif = np.full_like(s.y, np.nan), np.full((e.count, design.columns), np.nan)
    if e.spec.regularised:  # The rules of thumb are for unpenalised fits.
        return leverage, {"vif": vif[:, e.spec.family.ordered :], "gvif": {}, "slopes": np.nan, "gvif_df": {}}
    # The fit's own root may be robust, or zero for an exact fit, so take it from a regression of noise.
    noise = np.random.default_rng(0).random(len(s.y))
    base = s.regress(noise, s.working)
    if not e.several:
        leverage = np.minimum(s.working * s.observed.take(_unit_spread(base, s.rows)) ** 2, 1.0)
    # Without an intercept, columns that add up to a constant are another coding of a model with one.
    wider = base if design.intercept else s.regress(noise, s.working, intercept=True)
    constant, names = np.asarray(wider.rank == base.rank), [name for name, _ in design.variables]
    variable_of = np.arange(len(names)).repeat([len(terms) for _, terms in design.variables])
    joint, df = np.full((len(names), e.count), np.nan), np.zeros((len(names), e.count), np.int64)
    for (models, places, own), (_, _, with_constant) in zip(base.parts(), wider.parts(), strict=True):
        root, slopes = _unit_root(with_constant)[:, :, 1:], places[:, design.intercept :]
        if not design.intercept:
            root = np.where(constant[models, None, None], root, np.pad(_unit_root(own), ((0, 0), (0, 1), (0, 0))))
        variables, free = variable_of[slopes[:1].ravel() - design.intercept], np.asarray(root.any(axis=1))
        groups = [np.flatnonzero(variables == number) for number in range(len(names))]
        vif[models[:, None], slopes], found = inflation(root, groups)
        for number, (group, values) in enumerate(zip(groups, found, strict=True)):
            joint[number, models], df[number, models] = values, free[:, group].sum(axis=1)
    return leverage, {
        "vif": vif[:, e.spec.family.ordered :],
        "gvif": dict(zip(names, joint, strict=True)),
        "gvif_df": dict(zip(names, df, strict=True)),
        "slopes": np.where(base.rank > constant, base.rank - constant, np.nan),
    }


def _influence(s: Sample, leverage: Floats) -> dict[str, Floats]:
    """R's rstandard, rstudent and cooks.distance. They are NaN for a row that the model must fit exactly."""
    e, each = s.e, s.observed.each
    rest = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    scale = each(np.sqrt(e.dispersion) + s.if_noisy) if e.dispersed else 1.0
    standardized = s.deviance / (scale * np.sqrt(rest))
    df = each(np.where(e.df_resid > 1, e.df_resid, np.nan))
    if e.linear:
        studentized = standardized * np.sqrt((df - 1) / np.maximum(df - standardized**2, 0))
    else:
        studentized = np.copysign(np.sqrt(s.deviance**2 + leverage * s.pearson**2 / rest), s.deviance)
    if e.dispersed and not e.linear:
        studentized /= np.sqrt(np.maximum(each(e.deviance + s.if_noisy) - s.deviance**2 / rest, 0) / (df - 1))
    cook = (s.pearson / (scale * rest)) ** 2 * leverage / each(e.rank)
    return {"resid_standardized": standardized, "resid_studentized": studentized, "cooks_distance": cook}


def _tests(s: Sample) -> dict[str, Any]:
    # Deviance residuals do not average zero, which Durbin and Watson would take for correlation.
    e, observed, residual = s.e, s.observed, s.pearson
    total, n, nothing = observed.sum, observed.nobs, np.full(e.count, np.nan)
    tests = dict.fromkeys(["breusch_pagan", "jarque_bera", "reset"], Test(nothing, nothing, nothing))
    squares = residual**2
    steps = np.diff(residual, prepend=0.0) ** 2
    steps[observed.borders[:-1][n > 0]] = 0.0
    if e.linear:
        centred = residual - observed.each(total(residual) / n)
        centred /= observed.each(np.sqrt(total(centred**2) / n))
        second = centred * centred
        skew, kurtosis = total(second * centred) / n, total(second * second) / n
        tests["jarque_bera"] = chi_squared(n * (skew**2 / 6 + (kurtosis - 3) ** 2 / 24), 2)
    if e.linear and not e.spec.regularised:
        variance = s.regress(squares, None, intercept=True)
        tests["breusch_pagan"] = chi_squared(n * np.maximum(variance.r2, 0), variance.rank - 1)
    if not (e.several or e.spec.regularised):
        tests["reset"] = reset(s)
    masked = {name: Test(*(part + s.if_noisy for part in test)) for name, test in tests.items()}
    return masked | {"durbin_watson": nothing if e.several else observed.total(steps) / total(squares) + s.if_noisy}


def _events(e: Estimates, totals: Floats) -> Floats:
    """The rarest class's weight; or, as ordinal classes share their slopes, that of the most even cut."""
    if e.spec.family.ordered:
        below = np.cumsum(totals, axis=1)
        return np.asarray(np.minimum(below, below[:, -1:] - below).max(axis=1))
    return np.asarray(np.fmin.reduce(np.where(totals > 0, totals, np.nan), axis=1))


@np.errstate(all="ignore")
def diagnose(e: Estimates, rows: NewRows, y: Any, weights: Any, frequencies: Any, cluster: Any) -> Diagnosis:
    """Check each model's assumptions."""
    if e.spec.layout in ("rolling", "draws"):
        raise TypeError("diagnose needs each model's own rows: take one model, fits[i], and pass it those")
    if e.spec.shrunk:
        raise TypeError("diagnose checks models as they were fitted: call it on the batch from before shrink")
    y, weights = read_response(rows, y), rows.weights(weights, e.spec.weighted)
    s = Sample(e, rows, y, weights, read_frequencies(rows, frequencies, e.spec.repeated), cluster)
    s.check()
    leverage, by_model = _design_measures(s)
    by_row = {"fitted": s.fitted, "residuals": s.error if e.linear else s.deviance, "leverage": leverage}
    by_row |= {"resid_pearson": s.pearson} | _influence(s, leverage)
    slopes, pearson_chi2 = by_model.pop("slopes"), s.observed.sum(s.pearson**2)
    by_model |= _tests(s) | {
        "pearson_chi2": pearson_chi2,
        "dispersion": pearson_chi2 / np.where(e.df_resid > 0, e.df_resid, np.nan),
        "rows_per_predictor": e.nobs / slopes,
        "events_per_predictor": _events(e, s.totals) / slopes,
        "class_balance": s.totals / s.totals.sum(axis=1, keepdims=True),
    }
    return Diagnosis.of(s, by_row, by_model)
