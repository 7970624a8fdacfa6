"""The fitted line or curve over the data."""

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from ..inputs.columns import Array, as_numbers, column, is_series, is_sparse, is_table, wrap
from ..inputs.design import Design
from ..inputs.levels import code, is_text
from ..options import check_choice
from ..results.fit import Fit
from ..results.observed import read_response
from ..results.summary import title
from .canvas import check_single, dots, entry, labelled, legend, name_ticks

_POINTS = 200


def _table_columns(design: Design) -> dict[Any, bool]:
    """The columns that a design reads, and whether each is only ever used as categories."""
    if design.formula is None:
        return {name: name in design.levels for name in design.names or ()}
    columns: dict[Any, bool] = {}
    for factor in design.formula.factors:
        for name in factor.expression.columns:
            columns[name] = columns.get(name, False) or factor.levels is not None
    return columns


def _typical_row(values: Any, categorical: bool, used: Array) -> int:
    """A row that holds the commonest level, or the median."""
    codes = code(values, "X").codes
    known = codes[used & (codes >= 0)]
    typical = np.bincount(known).argmax() if categorical else np.quantile(known, 0.5, method="lower")
    return int(np.argmax(codes == typical))


def _span(values: Array, used: Array) -> Array:
    return np.linspace(np.nanmin(values[used]), np.nanmax(values[used]), _POINTS)


def _along_table(design: Design, table: Any, x: Any, used: Array) -> tuple[Any, Any, Array, Array, Array | None]:
    """x's name, rows in which only x varies, x in those, x in the data, and its levels if it has any."""
    import narwhals as nw

    columns = _table_columns(design)
    for name in columns:
        values = column(table, name)
        is_number = values.dtype.is_numeric() or (values.dtype == nw.Object and not is_text(values))
        columns[name] |= not is_number
    if x is None:
        x = min(columns, key=columns.__getitem__)
    if x not in columns:
        raise ValueError(f"x={x!r} is not one of the model's columns, {list(columns)}")
    levels = None
    if columns[x]:
        codes, levels = code(table.get_column(x), "x")
        present, firsts = np.unique(np.where(used, codes, -1), return_index=True)
        levels, varied = levels[present[present >= 0]], table.get_column(x)[firsts[present >= 0]]
        grid, observed = np.arange(len(levels)), np.searchsorted(present[present >= 0], codes)
    else:
        observed = as_numbers(table.get_column(x), "x")
        grid = _span(observed, used)
        varied = nw.new_series(x, grid, backend=table.implementation)
    held = {
        name: table.get_column(name)[[_typical_row(table.get_column(name), categorical, used)] * len(grid)]
        for name, categorical in columns.items()
        if name != x
    }
    rows = {name: nw.maybe_reset_index(values) for name, values in (held | {x: varied}).items()}
    return x, nw.from_dict(rows), grid, observed, levels


def _along_array(model: Fit, X: Any, x: Any, used: Array) -> tuple[Any, Any, Array, Array, None]:
    """Like `_along_table`, for a numeric design."""
    design = model._spec.design
    names = list(design.terms[design.intercept :])
    at = names.index(x) if x in names else 0 if x is None else x
    if at not in range(len(names)):
        raise ValueError(f"x={x!r} is not one of the model's columns, {names[:20]}, or a position among them")
    if is_sparse(X):
        raise TypeError("plot.fit takes dense rows: pass X.toarray(), or some of its rows")
    matrix = np.hstack([block.dense() for block in design.encode(X, strict=True)])
    rows = np.tile(np.nanmedian(matrix[used], axis=0), (_POINTS, 1))
    rows[:, at] = _span(matrix[:, at], used)
    return names[at], rows, rows[:, at], matrix[:, at], None


def fit(
    model: Fit,
    X: Any,
    y: Any = None,
    *,
    x: Any = None,
    band: Literal["confidence", "prediction"] | None = "confidence",
    level: float = 0.95,
    offset: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the data, and the fitted line or curve along one predictor with its band.

    The other predictors and any offset are held at their medians or commonest levels.

    Parameters
    ----------
    model : Fit
        One model. With several classes, each gets a curve.
    X, y, offset
        The rows to show, as for `Fit.evaluate`.
    x : column name or position, optional
        The predictor to vary. The default is the first that is a number.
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
    design, e, rows = model._spec.design, model._estimates, model._rows(X, offset, None)
    if not design.width:
        raise ValueError("the model has no predictor to draw along")
    response, predicted = read_response(rows, y)[0], model.predict(X, offset=offset)
    used = ~np.isnan(response) & ~np.isnan(predicted.reshape(len(response), -1)[:, 0])
    if not used.any():
        raise ValueError("no row has both a response and a prediction")
    X = wrap(X)
    X = X.alias(next(iter(design.levels))).to_frame() if is_series(X) and design.levels else X
    by_name = is_table(X) and (design.formula is not None or design.names is not None)
    x, new, grid, observed, levels = _along_table(design, X, x, used) if by_name else _along_array(model, X, x, used)

    held = None if rows.offset is None else float(np.median(rows.offset[0][used]))
    centres = model.predict(new, offset=held).reshape(len(grid), -1)
    ends = np.full((*centres.shape, 2), np.nan)
    if band and e.root is not None:
        ends = model.predict_interval(new, band, level, weights=1, offset=held).reshape(ends.shape)

    name, several = model._spec.names.get("y", "y"), centres.shape[1] > 1
    quantity = f"P({name} = {model.classes[-1]})" if model.family == "logit" else name
    others = len(_table_columns(design)) > 1 if by_name else design.width > 1
    heading = title(e) + "\nother predictors at typical values" * others
    ax = labelled(ax, heading, x, "Probability" if several else quantity)
    if levels is not None:
        name_ticks(ax.xaxis, levels)
        observed = observed + np.random.default_rng(0).uniform(-0.15, 0.15, len(observed))
    if not several:
        dots(ax, observed[used], response[used], color="0.35")
    for k, name in enumerate(model.classes if several else [label]):
        style = "-" if levels is None else "o"
        [line] = ax.plot(grid, centres[:, k], style, linewidth=2, label=None if name is None else entry(name))
        if levels is None:
            ax.fill_between(grid, *ends[:, k].T, color=line.get_color(), alpha=0.2, linewidth=0)
        else:
            ax.vlines(grid, *ends[:, k].T, color=line.get_color(), linewidth=2, zorder=3)
    legend(ax)
    return ax
