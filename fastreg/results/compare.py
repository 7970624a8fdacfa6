"""Setting fits of the same rows side by side."""

import functools
import itertools
from typing import Any

import numpy as np
lazy from scipy import special

from ..engine.fitting import records
from ..engine.runtime.views import Floats
from ..inputs.absorbed import are_within
from ..inputs.nesting import is_within
from .estimates import Estimates
from .fit import Fit
from .tables import build_table


def _check_alike(a: Estimates, b: Estimates, number: int) -> None:
    """Raise unless fit `number`, b, has the family, models, rows, response and weights of the first, a."""
    if (a.spec.family, a.spec.method) != (b.spec.family, b.spec.method):
        kinds = [e.spec.family.name + " (one-vs-rest)" * (e.spec.method == "ovr") for e in (a, b)]
        raise ValueError(
            f"the family differs: fit 0 is {kinds[0]} and fit {number} is {kinds[1]}, so their likelihoods "
            "are on different scales. Use evaluate to set their predictions side by side"
        )
    if (shape := a.spec.family.shape) and a.spec.shape != b.spec.shape:
        raise ValueError(f"fit 0 and fit {number} differ in {shape.name}=, so their deviances cannot be compared")
    same_keys = a.count == b.count and len(a.keys.names) == len(b.keys.names)
    if (
        a.single != b.single
        or not same_keys
        or (a.keys.find([b.keys.column(at) for at in range(len(b.keys.names))]) != np.arange(a.count)).any()
    ):
        raise ValueError(f"fit 0 and fit {number} are not batches of the same models: their keys differ")
    both = a.estimated & b.estimated
    close = np.isclose(a.head[:, records.FINGERPRINT], b.head[:, records.FINGERPRINT], 1e-12, 0, True)
    if not (a.spec.has_offset or b.spec.has_offset or a.estimates_shape):
        close &= (a.constant != b.constant) | np.isclose(a.null_deviance, b.null_deviance, 1e-7, 0, True)
    if (differ := np.flatnonzero(both & ((a.nobs != b.nobs) | ~close))).size:
        model = differ[0]
        where = "" if a.single else f" for the key {a.keys.labels()[model]}"
        if a.nobs[model] != b.nobs[model]:
            cause = f"the rows differ{where}: fits 0 and {number} used {a.nobs[model]} and {b.nobs[model]}"
        else:
            cause = f"the rows, response or weights of fit 0 and fit {number} differ{where}"
        raise ValueError(f"{cause}. Fit both to one table, without the rows in which any variable is missing")


def _within(small: Estimates, large: Estimates) -> bool:
    """Whether one fit is known to be a special case of another."""
    offsets = [(e.spec.has_offset, e.spec.names.get("offset")) for e in (small, large)]
    inner, marks = small.spec.design, np.unique(small.solution.extras.get("constant", 0))
    ones = [inner.terms[mark - 2] for mark in marks if mark > 1]
    alike = offsets[0] == offsets[1] and are_within(inner.absorbed, large.spec.design.absorbed)
    return alike and is_within(inner, large.spec.design, large.constant[large.estimated].all(), ones)


def _by_size(a: Estimates, b: Estimates) -> list[Estimates]:
    """Two fits in order of rank, which redundant columns do not raise, among the models that both estimate."""
    both = a.estimated & b.estimated
    return sorted((a, b), key=lambda e: e.rank[both].sum())


def _maximised(e: Estimates) -> Any:
    """Whether each model's deviance is the least possible, as the tests assume."""
    plain = not (e.spec.regularised or e.spec.shrunk or e.spec.reweighted or e.spec.method == "ovr")
    return e.estimated & ~e.firth & ~e.unconverged & plain


def _test(a: Estimates, b: Estimates, largest: Estimates, nested: bool | None) -> tuple[Floats, Floats, Floats]:
    """The degrees of freedom, statistic and p-value of the step from a to b."""
    small, large = _by_size(a, b)
    df, gain = abs(large.rank - small.rank), (small.misfit - large.misfit) * np.sign(large.rank - small.rank)
    # A larger model that fits worse cannot hold the smaller one.
    valid = _maximised(a) & _maximised(b) & (df > 0) & (gain >= -1e-8 * small.null_deviance)
    df = np.where(valid & (_within(small, large) if nested is None else nested), df, np.nan)
    gain = np.maximum(gain, 0) + 0 * df
    if not large.dispersed:
        return df, gain, special.chdtrc(df, gain)
    usable = largest.dispersed and not largest.spec.regularised
    shared = np.isfinite(largest.dispersion) & bool(usable and (nested or _within(large, largest)))
    statistic = gain / df / np.where(shared, largest.dispersion, large.dispersion)
    return df, statistic, special.fdtrc(df, np.where(shared, largest.df_resid, large.df_resid), statistic)


def compare(*fits: Fit, nested: bool | None = None) -> Any:
    """Compare fits of one response on the same rows, each with the one before.

    Parameters
    ----------
    *fits : Fit
        Two or more single fits, or batches with the same keys.
    nested : bool, optional
        Whether the smaller of each pair is a special case of the larger. By default it is when its terms are
        among the other's, or are lines or polynomials that the other's splines, polynomials or categories
        include. An array's columns are named by position, so pass False if they are other columns.

    Returns
    -------
    table of the first fit's library, or dict of arrays
        A row for each key and fit, with ``aic`` and ``bic``. ``df``, ``statistic`` and ``pvalue`` are of the
        classical F test where the dispersion is estimated, as in `ols`, and otherwise of the likelihood-ratio
        test. They are NaN unless the pair is nested and both maximise the likelihood.

    Raises
    ------
    ValueError
        Unless the family, rows, response and weights match.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("compare takes two or more fits, as separate arguments")
    each = [fit._estimates for fit in fits]
    for number, e in enumerate(each[1:], 1):
        _check_alike(each[0], e, number)
    count, largest = each[0].count, functools.reduce(lambda a, b: _by_size(b, a)[1], each)
    names = ("nobs", "df_resid", "loglik", "deviance", "aic", "bic")
    with np.errstate(all="ignore"):
        columns = {name: np.column_stack([getattr(e, name) for e in each]).ravel() for name in names}
        steps = [_test(a, b, largest, nested) for a, b in itertools.pairwise(each)]
    tests = np.stack([np.full((3, count), np.nan), *steps], axis=-1).reshape(3, -1)
    columns = {"fit": np.tile(np.arange(len(fits)), count)} | columns
    columns |= dict(zip(("df", "statistic", "pvalue"), tests, strict=True))
    return build_table(each[0], np.repeat(np.arange(count), len(fits)), columns)
