"""Many related models, each fitted afresh in a Python loop. `options` are those of a single fit."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from .models import fit
from .rows import usable_rows

PER_ROW_OPTIONS = ("weights", "offset", "cluster", "time", "strata")


class Batch(NamedTuple):
    """Results with the models along the first axis. A model with too few rows is NaN."""

    coef: Array
    stderr: Array
    nobs: Array


def responses(X: Array, Y: Array, family: str = "ols", **options: Any) -> Batch:
    """Fit each column of `Y (n, k)` on `X`."""
    return _stack(_fit_rows(X, y, np.arange(len(y)), family, options) for y in Y.T)


def window_rows(i: int, time: Array, window: Any, lag: Any = 0, by: Array | None = None) -> Array:
    """The rows that the model of row i sees, from the earliest to the latest."""
    rows = np.argsort(time, kind="stable")
    rows = rows if by is None else rows[by[rows] == by[i]]
    times, spans_time = time[rows], isinstance(window, np.timedelta64)
    if isinstance(lag, np.timedelta64) or (spans_time and not lag):
        end = time[i] - lag if lag else time[i]
        rows = rows[times <= end]
        if spans_time:
            return rows[time[rows] > end - window]
    elif lag:
        first_unseen = np.unique(times[times <= time[i]])[-lag:][0]
        rows = rows[times < first_unseen]
        if spans_time:
            return rows[time[rows] >= first_unseen - window]
    else:
        rows = rows[: np.flatnonzero(rows == i)[0] + 1]
    return rows if window is None else rows[-window:]


def rolling(
    X: Array,
    y: Array,
    window: int | np.timedelta64 | None,
    *,
    min_rows: int | None = None,
    on: Array | None = None,
    by: Array | None = None,
    lag: int | np.timedelta64 = 0,
    family: str = "ols",
    **options: Any,
) -> Batch:
    """Fit the window that ends at each row, or `lag` distinct times before it, within the row's `by` group.

    `window` is a row count, a time span (t - window, t] over `on`, or None for all earlier rows.
    """

    def window_of(i: int) -> Array:
        return window_rows(i, np.arange(len(y)) if on is None else on, window, lag, by)

    if min_rows is None:
        q = usable_rows(X, y, intercept=options.get("intercept", True)).X.shape[1]
        min_rows = window if isinstance(window, int) else q + 1
    return _stack(_fit_rows(X, y, window_of(i), family, options, min_rows) for i in range(len(y)))


def scan(
    G: Array,
    y: Array,
    covariates: Array | None = None,
    family: str = "ols",
    missing_value: int | None = None,
    **options: Any,
) -> Batch:
    """Fit `y` on the covariates and one column of `G (n, m)` at a time, and report that column's term."""
    shared = np.empty((len(y), 0)) if covariates is None else covariates
    candidates = (np.where(g == missing_value, np.nan, g.astype(float)) for g in G.T)
    designs = (np.column_stack([shared, g]) for g in candidates)
    coef, stderr, nobs = _stack(_fit_rows(X, y, np.arange(len(y)), family, options) for X in designs)
    return Batch(coef[:, -1], stderr[:, -1], nobs)


def bootstrap(X: Array, y: Array, draws: Iterable[Array], family: str = "ols", **options: Any) -> Batch:
    """Fit each of `draws`, an array of row numbers with repeats. The spread of `coef` is its error."""
    return _stack(_fit_rows(X, y, rows, family, options) for rows in draws)


def _fit_rows(
    X: Array, y: Array, rows: Array, family: str, options: dict[str, Any], min_rows: int = 0
) -> tuple[Array, Array, int]:
    X, y = X[rows], y[rows]
    options = {
        name: value[rows] if name in PER_ROW_OPTIONS and value is not None else value for name, value in options.items()
    }
    usable = usable_rows(X, y, options.get("weights"), options.get("offset"), options.get("intercept", True))
    n, q = usable.X.shape
    if n < max(q, min_rows):
        return np.full(q, np.nan), np.full(q, np.nan), n
    model = fit(X, y, family, **options)
    return model.coef, model.stderr, n


def _stack(results: Iterable[tuple[Array, Array, int]]) -> Batch:
    return Batch(*(np.array(field) for field in zip(*results, strict=True)))
