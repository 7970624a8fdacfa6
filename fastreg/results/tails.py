"""Tail probabilities, and their logarithms where they underflow."""

from numbers import Real
from typing import Any

import numpy as np
lazy from scipy import special

from ..engine.runtime.views import Floats, Integers
from .elementwise import elementwise

_SLOW = 4000.0
"""The work of an incomplete beta or gamma function."""


def two_sided(statistic: Floats, df: Floats | None) -> Floats:
    """P(|T| >= |statistic|) for Student's t, or for the normal distribution if `df` is None."""
    tail = special.ndtr(-abs(statistic)) if df is None else elementwise(special.stdtr, df, -abs(statistic), work=_SLOW)
    return np.asarray(2 * tail)


def log10_two_sided(statistic: Floats, df: Floats | None) -> Floats:
    """log10 of `two_sided`, finite for every finite statistic."""
    if df is None:
        return np.asarray((special.log_ndtr(-abs(statistic)) + np.log(2)) / np.log(10))
    p = two_sided(statistic, df)
    with np.errstate(divide="ignore"):
        logs = np.log(p)
    far = (p < 1e-290) & np.isfinite(statistic)
    t, a = abs(statistic[far]), np.broadcast_to(df, p.shape)[far] / 2
    # p is the incomplete beta function I_x(a, 1/2) at x = df / (df + t^2). Its continued fraction settles
    # in a few terms this far out.
    ratio = 2 * (np.log(t) - np.log(2 * a) / 2)
    log_x = -np.logaddexp(0, ratio)
    x, fraction = np.exp(log_x), np.ones_like(t)
    for k in range(20, 0, -1):
        fraction = 1 + k * (0.5 - k) * x / ((a + 2 * k - 1) * (a + 2 * k)) / fraction
        fraction = 1 - (a + k - 1) * (a + k - 0.5) * x / ((a + 2 * k - 2) * (a + 2 * k - 1)) / fraction
    logs[far] = a * log_x - np.logaddexp(0, -ratio) / 2 - np.log(a * fraction) - special.betaln(a, 0.5)
    return np.asarray(logs / np.log(10))


def joint_test(statistic: Floats, df: Integers, test_df: Floats | None) -> dict[str, Any]:
    """A table's columns for Wald statistics (models, any): chi-squared, or F with each model's `test_df`."""
    statistic = np.where(df > 0, statistic if test_df is None else statistic / df, np.nan)
    if test_df is not None:
        pvalue = elementwise(special.fdtrc, df, test_df[:, None], statistic, work=_SLOW)
    else:
        pvalue, several = two_sided(np.sqrt(statistic), None), df > 1  # The normal tail is many times as quick.
        pvalue[several] = elementwise(special.chdtrc, df[several], statistic[several], work=_SLOW)
    return {"df": df, "statistic": statistic, "pvalue": pvalue}


def check_level(level: float) -> None:
    """Raise unless `level` can be an interval's coverage."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    if float(level) <= 0.1:
        raise ValueError(f"level is the coverage, not alpha: write {1 - level:.10g} in place of {level:g}")


def critical_value(level: float, df: Floats | None) -> Floats:
    """The half-width, in standard errors, of an interval with coverage `level`."""
    check_level(level)
    if df is None:
        return np.asarray(-special.ndtri((1 - level) / 2))
    distinct, position = np.unique(df, return_inverse=True)  # The quantile is slow, and a batch has few df.
    return np.asarray(-special.stdtrit(distinct, (1 - level) / 2)[position].reshape(np.shape(df)))
