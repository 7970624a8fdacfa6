"""The tests behind `diagnose`'s verdicts, which keep their level where the textbook ones do not.

Those rely on normal limits that small counts, rare events and rows of high leverage are far from.
"""

from typing import Any

import numpy as np
lazy from scipy import special

from ..engine.runtime.views import Floats
from .sample import Sample
from .wald import Test, wald


def reset(s: Sample, cov: str = "classical") -> Test:
    """Ramsey's test: do the square and cube of x'b explain the working residuals?"""
    e, observed = s.e, s.observed
    index = s.eta if s.rows.offset is None else s.eta - observed.take(s.rows.offset)
    index = np.where(np.isfinite(index), index, 0.0)  # Separated rows have no weight.
    if e.spec.design.intercept:
        index -= observed.each(observed.sum(index) / observed.nobs)
    square, residuals = index * index, s.error if e.linear else s.error / s.family.link.slope(s.eta)
    wider = s.regress(residuals, s.working, square, square * index, cov=cov)
    powers = np.eye(wider.layout.size, 2, 2 - wider.layout.size)
    statistic, df = wald(wider.coef[:, -2:], wider.stderr[:, -2:], wider.root_times(powers[None]))
    if e.spec.family.binary and cov == "classical":  # The score test, as the variance is known.
        return chi_squared(statistic * wider.sigma**2 / e.dispersion, df)
    return Test(statistic / df, df + 0 * statistic, special.fdtrc(df, wider.df_resid, statistic / df))


def chi_squared(statistic: Floats, df: Any) -> Test:
    """The test of a statistic with that distribution, or NaN without a degree of freedom."""
    df = np.where(np.isnan(statistic) | ~(np.asarray(df) > 0), np.nan, df)
    return Test(statistic + 0 * df, df, special.chdtrc(df, statistic))


def dispersion_pvalue(s: Sample, leverage: Floats) -> Floats:
    """A score test of counts against overdispersion.

    A count Y has the variance V = m + b m^2 at its mean m, where b is -1 / trials for a share. The test sums
    a P, where P = (Y - m)^2 - V' (Y - m) - V has the moments 0, 2 (1 + b) V^2, and that times 2 V'^2 + (4 + 8 b) V.
    With a = 1 / (1 + V) it is Pearson's for large counts, and one event at a tiny mean cannot decide it. A
    chi-squared variable with those three moments gives the tail.
    """
    square = -1.0 if s.family.binary else np.nan_to_num((s.variance - s.fitted) / s.fitted**2)
    b, variance, slope = square / s.w, s.w * s.variance, 1 + 2 * square * s.fitted
    error, h = s.w * s.error, np.nan_to_num(leverage)
    kept = np.maximum(1 + b, 0.0)  # One trial says nothing of dispersion.
    a = np.where(kept > 0, 1 / (1 + variance), 0.0)
    statistic = s.observed.sum(a * (error * (error - slope) - variance * (1 - h * kept)))
    second = 2 * kept * (a * variance) ** 2 * (1 - h)
    third = second * a * np.maximum(2 * slope**2 + (4 + 8 * b) * variance, 0.0)
    second, third = s.observed.sum(second), s.observed.sum(third)
    scale = np.maximum(third / (4 * second), 1e-3)
    df = second / (2 * scale**2)
    # Small counts move the statistic in steps of 2, so half a step corrects for continuity.
    return np.asarray(special.chdtrc(df, np.maximum(df + (statistic - 1) / scale, 0.0)))


def _neighbours(s: Sample, values: Floats) -> Floats:
    """Each cell's value times that of the cell before it in its model."""
    products = values * np.roll(values, 1)
    products[s.observed.borders[:-1][s.observed.sizes > 0]] = 0.0
    return products


def autocorrelation_score(s: Sample) -> Floats:
    """The correlation of neighbouring residuals, in standard errors.

    It is scaled by its own terms, so that two rare events side by side do not pass for dependence. Fitting
    correlates residuals too, as when the rows of a level are adjacent: the fit of white noise shows by how much.
    """
    e, observed = s.e, s.observed
    products, shift, blur = _neighbours(s, s.pearson), np.zeros(e.count), np.zeros(e.count)
    if not e.spec.regularised:
        places = np.arange(len(s.y)) - observed.each(observed.borders[:-1])
        noise = np.random.default_rng(0).standard_normal(observed.sizes.max())[places]
        roots = np.sqrt(np.where(s.working > 1e-12 * observed.each(observed.total(s.working, np.fmax)), s.working, 0))
        regression = s.regress(np.where(roots > 0, noise / roots, 0.0), roots**2)
        explained = np.nan_to_num(roots * s.predict(regression))
        variance = observed.total(s.pearson**2) / regression.df_resid
        shift, blur = variance * observed.total(_neighbours(s, explained)), variance**2 * regression.rank
    return np.asarray((observed.total(products) + shift) / np.sqrt(observed.total(products**2) + blur))


def influence_pvalue(s: Sample, leverage: Floats, largest: Floats, dispersion: Floats) -> Floats:
    """Bonferroni's bound on the chance that some row's Cook's distance is as large as each model's `largest`."""
    e, each = s.e, s.observed.each
    needed = each(largest * e.rank) * (1 - leverage) / leverage  # The square of a standardised residual.
    if e.linear:
        df = each(e.df_resid)
        tails = special.betainc((df - 1) / 2, 0.5, np.clip(1 - needed / df, 0, 1))
    else:  # A response lies beyond y with a chance of at most exp(-deviance(y) / 2).
        assert s.family.unit_deviance is not None
        (low, high), precision = s.family.range, s.w / each(dispersion)
        distance = np.sqrt(needed * (1 - leverage) * s.variance / precision) * (1 - 1e-9)
        tails = sum(
            np.where((low <= y) & (y <= high), np.exp(-precision * s.family.unit_deviance(y, s.eta) / 2), 0.0)
            for y in (s.fitted - distance, s.fitted + distance)
        )
    return s.observed.sum(np.where(leverage < 1 - 1e-10, np.nan_to_num(tails), 0.0))
