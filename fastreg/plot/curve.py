"""The fitted line or curve over the data."""

import textwrap
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
lazy import narwhals as nw

from ..core.options import check_choice
from ..inputs.columns import Array, as_numbers, column, is_series, is_sparse, is_table
from ..inputs.design import Design
from ..inputs.levels import code, is_text
from ..results.effect_notes import refuse_absorbed
from ..results.fields import estimates_of
from ..results.fit import Fit
from ..results.new_rows import read_rows
from ..results.notes import listed
from ..results.observed import read_response
from ..results.summary import title
from .canvas import check_single, date_ticks, dodges, dots, entry, labelled, legend, name_ticks

_POINTS = 200

_SMOOTH, _AS_SEEN, _LEVELS = range(3)
"""How a column is varied: evenly over its range, through the values that it has, or level by level."""


def _table_columns(design: Design, table: Any) -> dict[Any, int]:
    """The columns that a design reads, and how each can be varied."""
    uses = {name: _LEVELS if name in design.levels else _SMOOTH for name in design.names or ()}
    for factor in design.formula.factors if design.formula else ():
        use = _SMOOTH if factor.levels is None else _AS_SEEN if factor.expression.column is None else _LEVELS
        uses |= {name: max(use, uses.get(name, use)) for name in factor.expression.columns}
    for name, use in uses.items():
        values = column(table, name)
        if is_text(values) or values.dtype == nw.Boolean:
            uses[name] = _LEVELS
        elif values.dtype.is_temporal():
            uses[name] = max(use, _AS_SEEN)
    return uses


def _typical_row(values: Any, categorical: bool, used: Array) -> int:
    """A row that holds the commonest level, or the median."""
    codes = code(values, "X").codes
    known = codes[used & (codes >= 0)]
    typical = np.bincount(known).argmax() if categorical else np.quantile(known, 0.5, method="lower")
    return int(np.argmax(codes == typical))


class _Slice(NamedTuple):
    """Rows in which only `name` varies. `grid` holds it in those, and `observed` in the data's `placed` rows."""

    name: Any
    rows: Any
    grid: Array
    observed: Array
    placed: Array
    held: dict[Any, Any]
    levels: Array | None = None


def _span(values: Array, used: Array) -> Array:
    return np.linspace(np.nanmin(values[used]), np.nanmax(values[used]), _POINTS)


def _check_names(x: Any, at: Mapping[Any, Any], names: list[Any]) -> None:
    for name in (x, *at):
        if name not in names:
            raise ValueError(f"{name!r} is not one of the model's columns, which are {listed(names)}")
    if x in at:
        raise ValueError(f"at= holds {x!r} fixed, so choose another column to vary with x=")


def _along_table(design: Design, table: Any, x: Any, at: Mapping[Any, Any], used: Array) -> _Slice:
    columns = _table_columns(design, table)
    x = min(columns, key=lambda name: (name in at, columns[name] == _LEVELS)) if x is None else x
    _check_names(x, at, list(columns))
    values, levels, placed = table.get_column(x), None, used
    if columns[x] != _SMOOTH:
        codes, labels = code(values, "x")
        placed = used & (codes >= 0)  # An imputed label has no place on the axis.
        present, firsts = np.unique(np.where(placed, codes, -1), return_index=True)
        known, varied = present[present >= 0], values[firsts[present >= 0]]
        if columns[x] == _LEVELS:
            levels, grid, observed = labels[known], np.arange(len(known)), np.searchsorted(known, codes)
        else:
            grid, observed = labels[known], labels[codes]
    else:
        observed = as_numbers(values, "x")
        grid = _span(observed, used)
        varied = nw.new_series(x, grid, backend=table.implementation)
    held = {
        name: nw.new_series(name, [at[name]], backend=table.implementation)
        if name in at
        else table.get_column(name)[[_typical_row(table.get_column(name), use == _LEVELS, used)]]
        for name, use in columns.items()
        if name != x
    }
    rows = {name: value[[0] * len(grid)] for name, value in held.items()} | {x: varied}
    frame = nw.from_dict({name: nw.maybe_reset_index(values) for name, values in rows.items()})
    return _Slice(
        x, frame, grid, observed[placed], placed, {name: own.to_list()[0] for name, own in held.items()}, levels
    )


def _along_array(design: Design, X: Any, x: Any, at: Mapping[Any, Any], used: Array) -> _Slice:
    if is_sparse(X):
        raise TypeError("plot.fit takes dense rows: pass X.toarray(), or some of its rows")
    names = list(design.terms[design.intercept :])
    by_position = dict(enumerate(names))
    at = {by_position.get(name, name): value for name, value in at.items()}
    x = min(names, key=at.__contains__) if x is None else by_position.get(x, x)
    _check_names(x, at, names)
    matrix = np.hstack([block.dense() for block in design.encode(X, strict=True)])
    held, varied = dict(zip(names, np.nanmedian(matrix[used], axis=0), strict=True)) | at, names.index(x)
    rows = np.tile(np.array(list(held.values()), np.float64), (_POINTS, 1))
    rows[:, varied] = _span(matrix[:, varied], used)
    del held[x]
    return _Slice(x, rows, rows[:, varied], matrix[used, varied], used, held)


def _subtitle(held: dict[Any, Any]) -> str:
    parts = [
        f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}" for name, value in held.items()
    ]
    return "\n" + textwrap.shorten(f"at {', '.join(parts)}", 60, placeholder=" …") if held else ""


def fit(
    model: Fit,
    X: Any,
    y: Any = None,
    *,
    x: Any = None,
    at: Mapping[Any, Any] | None = None,
    band: Literal["confidence", "prediction"] | None = "confidence",
    level: float = 0.95,
    offset: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the data, and the fitted line or curve along one predictor with its band.

    The other predictors and any offset are held at their medians or commonest levels, unless `at` says
    otherwise.

    Parameters
    ----------
    model : Fit
        One model. With several classes, each gets a curve.
    X, y, offset
        The rows to show, as for `Fit.evaluate`.
    x : column name or position, optional
        The predictor to vary. The default is the first that is a number.
    at : mapping, optional
        Values at which to hold other predictors.
    band : {"confidence", "prediction", None}, default "confidence"
        The kind of interval. A prediction band is for a new row of weight 1.
    level : float
        Its coverage.
    label : str, optional
        The curve's entry in a legend.
    ax : matplotlib.axes.Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_single(model, "fit")
    check_choice("band", band, ("confidence", "prediction", None))
    e = estimates_of(model)
    refuse_absorbed(e, "plot.fit", "a single curve for all rows")
    design, rows = e.spec.design, read_rows(e, X, offset, None, y)
    if not design.width:
        raise ValueError("the model has no predictor to draw along")
    response, predicted = read_response(rows, y)[0], model.predict(X, offset=offset)
    used = ~np.isnan(response) & ~np.isnan(predicted.reshape(len(response), -1)[:, 0])
    if not used.any():
        raise ValueError("no row has both a response and a prediction")
    X = rows.X
    X = X.alias(next(iter(design.levels))).to_frame() if is_series(X) and design.levels else X
    by_name = is_table(X) and (design.formula is not None or design.names is not None)
    along = (_along_table if by_name else _along_array)(design, X, x, at or {}, used)

    held = None if rows.offset is None else float(np.median(rows.offset[0][used]))
    centres = model.predict(along.rows, offset=held).reshape(len(along.grid), -1)
    ends = np.full((*centres.shape, 2), np.nan)
    if band and e.keeps_root:
        ends = model.predict_interval(along.rows, band, level, weights=1, offset=held).reshape(ends.shape)

    name = e.spec.names.get("y", "y")
    quantity = f"P({name} = {model.classes[-1]})" if e.spec.family.binary else name
    ax = labelled(ax, title(e) + _subtitle(along.held), along.name, "Probability" if e.several else quantity)
    observed, labels = along.observed, model.classes if e.several else [label]
    if along.levels is not None:
        name_ticks(ax.xaxis, along.levels)
        ax.set_xlim(-0.5, len(along.levels) - 0.5)
        observed = observed + np.random.default_rng(0).uniform(-0.15, 0.15, len(observed))
    if not e.several:
        dots(ax, observed, response[along.placed], color="0.35")
    for k, (text, shift) in enumerate(zip(labels, dodges(len(labels)), strict=True)):
        style: dict[str, Any] = {"linewidth": 2, "label": None if text is None else entry(text)}
        if along.levels is None:
            [line] = ax.plot(along.grid, centres[:, k], **style)
            ax.fill_between(along.grid, *ends[:, k].T, color=line.get_color(), alpha=0.2, linewidth=0)
        else:
            [line] = ax.plot(along.grid + shift, centres[:, k], "o", **style)
            ax.vlines(along.grid + shift, *ends[:, k].T, color=line.get_color(), linewidth=2, zorder=3)
    date_ticks(ax, along.grid)
    legend(ax)
    return ax
