"""Rolling, expanding and exponentially weighted windows."""

import math
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from typing import Any, Literal, Unpack

import numpy as np

from ..core.options import Keywords, Options, check_count
from ..engine import status
from ..engine.runtime.views import Integers
from ..inputs.blocks import Block
from ..inputs.build import look_up
from ..inputs.columns import as_table, check_indexes, is_series, wrap
from ..inputs.groups import Keys
from ..inputs.lazy import collect
from ..inputs.levels import Coded
from ..inputs.problem import Problem
from ..inputs.timeline import Timeline, code_times, is_duration
from ..results.fields import estimates_of
from ..results.fit import Fit
from ..results.report import report
from ..results.spec import spec_for
from ..solvers.planner import solve_problem
from .family_argument import FamilyName, prepare

Duration = timedelta | np.timedelta64


def _rows_or_time(name: str, value: Any, least: int) -> Any:
    """A checked length. Counts become Python's, as NumPy's unsigned integers would wrap round in arithmetic."""
    if is_duration(value):
        return value
    if isinstance(value, str):
        raise ValueError(f"{name} must be a number of rows or a timedelta, not {value!r}")
    check_count(name, value, least)
    return int(value)


def _least_rows(min_rows: int | None, window: Any, columns: int) -> int:
    if min_rows is None:
        return min(window if isinstance(window, int) else columns + 1, 2**62)
    check_count("min_rows", min_rows)
    if isinstance(window, int) and min_rows > window:
        raise ValueError(f"min_rows ({min_rows}) is more than a window ({window}) can hold")
    return min(int(min_rows), 2**62)


def _look_up_times(on: Any, X: Any, problem: Problem, options: Options) -> Any:
    """The values of ``on=``. If it names a column, the problem notes that."""
    arguments, table = {"on": on}, None if options.data is None else as_table(options.data)
    problem.names = {**(problem.names or {}), **look_up(arguments, table)}
    check_indexes(data=table, X=wrap(X), **arguments)
    return arguments["on"]


def _by_row(timeline: Timeline, values: Integers) -> Integers:
    """From a value for each position to one for each input row."""
    if timeline.order is None:
        return values
    arranged = np.empty_like(values)
    arranged[timeline.order] = values
    return arranged


def _add_decay(problem: Problem, timeline: Timeline, halflife: Any) -> None:
    if is_duration(halflife):
        ticks, (halflife,) = timeline.clock(halflife=halflife)
    elif isinstance(halflife, Real) and not isinstance(halflife, bool) and 0 < float(halflife) < math.inf:
        ticks = np.arange(timeline.length)
    else:
        raise ValueError(f"halflife must be a positive number of rows or a timedelta, not {halflife!r}")
    problem.clock, problem.halflife = Block(_by_row(timeline, ticks)[None, :, None]), float(halflife)


def _choose_windows(timeline: Timeline, starts: Integers, stops: Integers, step: int) -> tuple[Any, Integers | None]:
    """The positions whose windows are fitted, and which of those each position takes, unless it is its own."""
    if step > 1:
        steps = timeline.steps()
        is_due, is_new = steps % min(step, 2**62) == 0, timeline.is_new_time()
        return np.flatnonzero(is_due & np.roll(is_new, -1)), np.cumsum(is_due & is_new) - 1
    if timeline.ranks is not None and not (is_new := timeline.is_new_time()).all():
        is_new[1:] |= (starts[1:] != starts[:-1]) | (stops[1:] != stops[:-1])
        return np.flatnonzero(is_new), np.cumsum(is_new) - 1
    return slice(None), None


def _keys(problem: Problem, timeline: Timeline, on: Any, times: Coded | None, rows: Integers) -> Keys:
    """The group and the time of some rows. Without ``on``, a row's number stands for its time."""
    if times is None:
        own = Keys.of("model", rows)
    else:
        name, codes = str(getattr(on, "name", None) or "on"), times.codes[rows].astype(np.int64)
        own = Keys((name,), (times.levels,), codes[None], (on[rows],) if is_series(on) else None)
    if problem.keys is None:
        return own
    assert problem.stops is not None
    groups = problem.keys.take(_by_row(timeline, np.repeat(np.argsort(problem.stops), timeline.sizes))[rows])
    return groups.beside(own)


def _is_warming_up(fit: Fit, windows: Problem, timeline: Timeline) -> Any:
    """Which windows lack rows only because they are short, or reach back to the start of their group."""
    assert windows.starts is not None and windows.stops is not None
    warming_up = fit.status == status.TOO_FEW_ROWS
    starts, stops = windows.starts[warming_up], windows.stops[warming_up]
    warming_up[warming_up] = np.isin(starts, np.append(0, timeline.group_stops)) | (stops - starts < windows.min_rows)
    return warming_up


def rolling(
    X: Any,
    y: Any = None,
    *,
    window: int | Duration | None = None,
    halflife: float | Duration | None = None,
    min_rows: int | None = None,
    on: Any = None,
    lag: int | Duration = 0,
    step: int = 1,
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
    window : int, timedelta or None, default None
        A number of rows, among which missing rows take up slots; a length of time, for the span (t - window, t];
        or None for all the rows so far.
    halflife : float or timedelta, optional
        Within a window, weights fall by half over so many rows, or this much time. ``sigma`` and the errors allow
        for these weights being a choice, and not precisions.
    min_rows : int, optional
        The fewest usable rows for an estimate. The default is a whole window of rows, or else one more than the
        number of terms.
    on : array or column name, optional
        What orders the rows. Lengths of time need it.
    lag : int or timedelta, default 0
        End each window this many rows early, or distinct values of `on`, so that with 1 a model has seen neither
        its row nor any that is tied with it. For a window of time, 1 gives [t - window, t), and a timedelta gives
        (t - lag - window, t - lag].
    step : int, default 1
        Fit only each group's first window and one in `step` after it, counting distinct values of `on`. Other rows
        are predicted from the latest model fitted.
    family : str, optional
        A family with one linear predictor. The default is "ols", but a response of two values must name its family.
    firth, positive
        As for `logit`.
    **options
        Those of `glm`, except ``absorb`` and ``frequencies``. Windows stay within the groups of ``by``.

    Returns
    -------
    Fit
        A model for each input row that `step` leaves, in their order, with ``by`` and `on` as its keys. If those
        name columns, ``predict`` finds each row's model by them, and otherwise by its place. It keeps no ``cov``.
    """
    window, lag = None if window is None else _rows_or_time("window", window, 1), _rows_or_time("lag", lag, 0)
    check_count("step", step)
    if halflife is not None and options.get("test") == "lr":
        raise ValueError("test='lr' trusts the likelihood, which the weights of halflife= do not give: use test='wald'")
    options["data"] = collect(options.get("data"), (X, y, on, *options.values()))
    problem, parsed = prepare(
        "rolling", family, X, y, {**options, "firth": firth, "positive": positive}, ("frequencies",)
    )
    if problem.layout not in ("single", "groups"):
        raise ValueError("rolling() takes one X (n, p) and one y (n,): use by= for several series")
    problem.min_rows_by_terms = min_rows is None and not isinstance(window, int)
    min_rows = _least_rows(min_rows, window, problem.columns)
    on = None if on is None else _look_up_times(on, X, problem, parsed)
    times = None if on is None else code_times(on, problem.length)
    timeline = Timeline(problem.length, problem.order, problem.stops, times)
    starts, stops = timeline.windows(window, lag)
    chosen, taken = _choose_windows(timeline, starts, stops, int(step))
    starts, stops = starts[chosen], stops[chosen]
    windows = replace(problem, layout="rolling", count=len(starts), keys=None, min_rows=min_rows)
    windows.order, windows.starts, windows.stops = timeline.order, starts, stops
    in_words = ""
    if halflife is not None:
        _add_decay(windows, timeline, halflife)
        in_words = str(halflife) if is_duration(halflife) else f"{float(halflife):g} rows"  # type: ignore[arg-type]
        if not (problem.family.linear or parsed.regularised or problem.clusters or parsed.cov != "classical"):
            parsed = parsed._replace(cov="HC3")  # Classical errors would take the decay for precisions.

    spec = spec_for(windows, parsed)._replace(halflife=in_words)
    fit = Fit(spec, solve_problem(windows, parsed))
    if parsed.missing == "raise":
        report(fit, windows, parsed.missing, np.ones(windows.count, bool))
    solution, warming_up = estimates_of(fit).solution, _is_warming_up(fit, windows, timeline)

    # The models leave the order of time for that of the input rows.
    rows = np.arange(problem.length)
    if taken is not None or timeline.order is not None:
        models = _by_row(timeline, rows if taken is None else taken)
        if step > 1:
            rows = np.sort(chosen if timeline.order is None else timeline.order[chosen])
            spec, models = spec._replace(row_models=np.argsort(models[rows])[models]), models[rows]
        else:
            spec = spec._replace(tied=windows.count > int(timeline.is_new_time().sum()))
        solution, warming_up = solution.take(models), warming_up[models]
    if on is not None or problem.keys is not None or step > 1:
        spec = spec._replace(keys=_keys(problem, timeline, on, times, rows))
    fit = Fit(spec, solution)
    report(fit, windows, "drop", warming_up)
    return fit
