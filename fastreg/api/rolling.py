"""Rolling and expanding windows."""

from datetime import timedelta
from typing import Any, Literal, Unpack

import numpy as np

from ..core.options import Keywords, Options, check_count
from ..engine import status
from ..engine.runtime.jit import kernel
from ..engine.runtime.views import Integers
from ..inputs.columns import Array, as_array, as_table, check_indexes, wrap
from ..inputs.groups import sort_codes
from ..inputs.levels import code
from ..inputs.problem import Problem, look_up
from ..results.fit import Fit
from ..results.report import report
from ..results.spec import spec_for
from ..solvers.planner import solve_problem
from .family_argument import FamilyName, prepare


@kernel
def _bound_by_time(times: Integers, span: int, lag: int, starts: Integers, stops: Integers) -> None:
    """Narrow each row's bounds from those of its group to (t - span, t], or with a lag to [t - span, t)."""
    start = stop = 0
    for row in range(len(times)):
        start, stop = max(start, starts[row]), max(stop, starts[row])
        while start < row and times[row] - times[start] >= span + lag:
            start += 1
        while stop < stops[row] and times[stop] + lag <= times[row]:
            stop += 1
        starts[row], stops[row] = start, stop


def _ordering(on: Any, X: Any, problem: Problem, options: Options) -> Array:
    """The values of ``on=``, as numbers or dates."""
    arguments, table = {"on": on}, None if options.data is None else as_table(options.data)
    look_up(arguments, table)
    check_indexes(data=table, X=wrap(X), **arguments)
    values = as_array(arguments["on"], "on")
    if values.shape != (problem.length,):
        raise ValueError(
            f"X has {problem.length} rows, so on must have the shape {(problem.length,)}, not {values.shape}"
        )
    if values.dtype.kind not in "biufmM":
        codes, levels = code(arguments["on"], "on")
        is_dated = len(levels) and hasattr(levels[0], "toordinal")
        values = (
            np.append(levels.astype("M8[us]"), np.datetime64("NaT", "us"))[codes]
            if is_dated
            else np.where(codes < 0, np.nan, codes)
        )
    if (unknown := np.flatnonzero(values != values)).size:
        raise ValueError(f"on is missing in row {unknown[0]}, so that row belongs to no window")
    return values


def _sort_rows(problem: Problem, on: Array | None) -> tuple[Integers | None, Integers]:
    """An order with each group's rows together and in the order of `on`, and where each group stops."""
    order, in_time = problem.order, on is None or bool((on[1:] >= on[:-1]).all())
    stops = np.array([problem.length]) if problem.stops is None else np.sort(problem.stops)
    if in_time or on is None:
        return order, stops
    arranged = on if order is None else on[order]
    if np.isin(np.flatnonzero(arranged[1:] < arranged[:-1]) + 1, stops).all():
        return order, stops
    by_time = np.argsort(arranged, kind="stable")
    groups = np.repeat(np.arange(len(stops)), np.diff(stops, prepend=0))
    positions = by_time[sort_codes(groups[by_time], len(stops))[0]]
    return positions if order is None else order[positions], stops


def _in_ticks(on: Array, window: Any) -> tuple[Integers, int]:
    """Times and a length of time as integers of one unit."""
    if type(window) is timedelta:  # NumPy would overflow on the longest.
        window = np.timedelta64(min(window, timedelta(days=10**8)))
    span = window.to_timedelta64() if hasattr(window, "to_timedelta64") else np.timedelta64(window)
    if not span > np.zeros((), span.dtype):
        raise ValueError(f"window must be a positive length of time, not {window!r}")
    if np.datetime_data(span.dtype)[0] in "YM" and np.datetime_data(on.dtype)[0] not in "YM":
        raise ValueError("months and years vary in length: give window in days, or on in whole months")
    times = on + 0 * span
    ticks_per_unit = np.ones((), span.dtype) // np.ones((), np.diff(times[:0]).dtype)
    return times.view(np.int64), min(int(span.astype(np.int64)) * int(ticks_per_unit), 2**63 - 2)


def _windows(window: Any, lag: int, on: Array | None, group_stops: Integers) -> tuple[Integers, Integers]:
    """The start and stop of each sorted row's window."""
    sizes = np.diff(group_stops, prepend=0)
    if not isinstance(window, timedelta | np.timedelta64):
        firsts = np.repeat(group_stops - sizes, sizes) if len(sizes) > 1 else 0
        stops = np.arange(sizes.sum()) + (1 - min(int(lag), int(sizes.sum())))
        starts = np.zeros_like(stops) if window is None else stops - min(window, len(stops))
        return np.maximum(starts, firsts, out=starts), np.maximum(stops, firsts, out=stops)
    if on is None or on.dtype.kind not in "mM":
        raise ValueError("a window of time needs on= to give each row's date or time")
    if lag > 1:
        raise ValueError("with a window of time, lag must be 0 or 1")
    starts, stops = np.repeat(group_stops - sizes, sizes), np.repeat(group_stops, sizes)
    _bound_by_time(*_in_ticks(on, window), lag, starts, stops)
    return starts, stops


def rolling(
    X: Any,
    y: Any = None,
    *,
    window: int | timedelta | np.timedelta64 | None,
    min_rows: int | None = None,
    on: Any = None,
    lag: int = 0,
    family: FamilyName | None = None,
    firth: bool | Literal["fallback"] = False,
    positive: Any = None,
    **options: Unpack[Keywords],
) -> Fit:
    """Fit a model to the window of rows that ends at each row.

    Parameters
    ----------
    X, y
        One design and one response, as for `ols`.
    window : int, timedelta or None
        A number of rows, among which missing rows take up slots; a length of time, for the span (t - window, t];
        or None for all the rows so far.
    min_rows : int, optional
        The fewest usable rows for an estimate. The default is a whole window of rows, or else one more than the
        number of terms.
    on : array or column name, optional
        What orders the rows. A window of time needs it.
    lag : int, default 0
        End each window this many rows early, so that with 1 a row's model has not seen it. For a window of time,
        1 gives [t - window, t).
    family : {"ols", "logit", "poisson"}, optional
        The default is "ols", but a response of two values must name its family.
    firth, positive
        As for `logit`.
    **options
        Those of `ols`. Windows stay within the groups of ``by``.

    Returns
    -------
    Fit
        Model i belongs to input row i, and ``predict`` applies it to row i. It keeps no ``cov``.
    """
    counts_rows = not isinstance(window, timedelta | np.timedelta64) and window is not None
    if isinstance(window, str):
        raise ValueError(f"window must be a number of rows, a timedelta or None, not {window!r}")
    if counts_rows:
        check_count("window", window)
    check_count("lag", lag, 0)
    if min_rows is not None:
        check_count("min_rows", min_rows)
        if counts_rows and min_rows > window:  # type: ignore[operator]
            raise ValueError(f"min_rows ({min_rows}) is more than a window ({window}) can hold")
    problem, parsed = prepare("rolling", family, X, y, {**options, "firth": firth, "positive": positive})
    if problem.layout not in ("single", "groups"):
        raise ValueError("rolling() takes one X (n, p) and one y (n,): use by= for several series")
    times = None if on is None else _ordering(on, X, problem, parsed)
    order, group_stops = _sort_rows(problem, times)
    starts, stops = _windows(window, lag, times if order is None or times is None else times[order], group_stops)

    models = None  # Each input row's model, unless they correspond one to one.
    if not counts_rows and window is not None:  # Tied rows share one model.
        fresh = np.concatenate([[True], (starts[1:] != starts[:-1]) | (stops[1:] != stops[:-1])])[: len(starts)]
        if not fresh.all():
            models, starts, stops = np.cumsum(fresh) - 1, starts[fresh], stops[fresh]
    if order is not None:
        sorted_models, models = np.arange(len(order)) if models is None else models, np.empty_like(order)
        models[order] = sorted_models

    problem.layout, problem.count, problem.keys = "rolling", len(starts), None
    problem.order, problem.starts, problem.stops = order, starts, stops
    problem.min_rows = min(min_rows or (window if counts_rows else problem.columns + 1), 2**62)  # type: ignore[type-var, assignment]
    spec = spec_for(problem, parsed)
    solution = solve_problem(problem, parsed)
    fit = Fit(spec, solution)
    if parsed.missing == "raise":
        report(fit, problem, parsed.missing, np.ones(len(starts), bool))
    warming_up = fit.status == status.TOO_FEW_ROWS
    short = np.flatnonzero(warming_up)
    at_the_start = np.isin(starts[short], np.append(0, group_stops))
    warming_up[short] = at_the_start | (stops[short] - starts[short] < problem.min_rows)
    if models is not None:
        fit, warming_up = Fit(spec, solution.take(models)), warming_up[models]
    report(fit, problem, "drop", warming_up)
    return fit
