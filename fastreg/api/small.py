"""One small model from plain arrays or numeric columns, where describing the problem would take longer than solving it.

What the general path decides depends only on the shapes and options, so it is asked once and remembered.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.families import Family
from ..core.options import parse
from ..core.solution import Solution
from ..core.threads import row_work
from ..engine.fitting.records import STATUS
from ..engine.rows.source import NO_CODE
from ..engine.rows.tiles import OFFSET, WEIGHT
from ..engine.runtime.views import Floats, Integers
from ..inputs.blocks import source_table
from ..inputs.build import build
from ..inputs.columns import CODES, Array, library_of, plain_numbers
from ..inputs.design import Design
from ..results.fields import read_ahead
from ..results.fit import Fit
from ..results.spec import Spec, spec_for
from ..solvers.batch import NO_START, TALL_ALONE, Plan, fit_range, plan_for, request_for, rounded_length

_PER_ROW = {"weights": WEIGHT, "offset": OFFSET}
_SCALARS = frozenset(["intercept", "cov", "test", "max_iter", "tol", "threads", "firth", "power", "theta"])

Prepared = tuple[Spec, Plan, Integers]


@functools.lru_cache(maxsize=256, typed=True)
def _recipe(family: Family, length: int, width: int, y_dtype: Any, **keywords: Any) -> tuple[Spec, Plan]:
    zeros = np.broadcast_to(0.0, length)
    options = parse(family, {name: zeros if name in _PER_ROW else value for name, value in keywords.items()})
    problem = build(family, np.broadcast_to(0.0, (length, width)), zeros.astype(y_dtype), options)
    return spec_for(problem, options), plan_for(family, request_for(problem, options), length)


def _is_small(length: int, width: int) -> bool:
    return (length + width + 1) * row_work(width + 1) < TALL_ALONE


def prepare_small(family: Family, X: Any, y: Any, keywords: Mapping[str, Any]) -> Prepared | None:
    """The spec, plan and source table of a call, or None unless it is small and plain."""
    if type(X) is not np.ndarray or type(y) is not np.ndarray or y.ndim != 1 or X.shape[:1] != y.shape:
        return None
    if X.ndim > 2 or X.dtype not in CODES or y.dtype not in CODES:
        return None
    return _prepare(family, [X[None] if X.ndim > 1 else X[None, :, None]], y, keywords)


def _prepare(family: Family, blocks: list[Array], y: Array, keywords: Mapping[str, Any]) -> Prepared | None:
    """`blocks` (1, rows, columns) are the whole of X, or each one column."""
    if not _is_small(length := len(y), width := len(blocks) * blocks[0].shape[2]):
        return None
    scalars: dict[str, Any] = {}
    per_row = [(0, y)]
    for name, value in keywords.items():
        if name in _SCALARS and isinstance(value, int | float | str):
            scalars[name] = value
        elif name in _PER_ROW and type(value) is np.ndarray and value.shape == y.shape and value.dtype in CODES:
            scalars[name] = True
            per_row.append((_PER_ROW[name], value))
        elif value is not None or name not in _PER_ROW:
            return None
    spec, plan = _recipe(family, rounded_length(length), width, y.dtype, **scalars)
    first = spec.design.intercept
    placed: list[Any] = []
    for block in blocks:
        placed.append((first + len(placed), (block, None, NO_CODE)))
    for row, values in per_row:
        placed.append((first + width + row, (values[None, :, None], None, NO_CODE)))
    return spec, plan, source_table(placed, length)


def solve_small(plan: Plan, source: Integers) -> Floats:
    """The model's record, as the one row of an array."""
    records = np.empty((1, plan.layout.record_length))
    fit_range(plan, source, 0, records, NO_START)
    return records


def _fit(spec: Spec, plan: Plan, source: Integers) -> Fit | None:
    records = solve_small(plan, source)
    records.setflags(write=False)
    if records[0, STATUS]:
        return None
    fit = Fit(spec, Solution(plan.layout, records))
    read_ahead(fit)
    return fit


def _fit_columns(family: Family, X: Any, y: Any, /, data: Any, **keywords: Any) -> Fit | None:
    """Fit the ordinary numbers that `X` and `y` name in a pandas or Polars frame."""
    if not (type(X) is list and X and type(data).__name__ == "DataFrame" and keywords.keys() <= _SCALARS):
        return None
    if (library := library_of(data)) not in ("pandas", "polars") or not _is_small(len(data), len(X)):
        return None
    if "intercept" in keywords or not all(type(name) is str and name in data for name in (*X, y)):
        return None
    columns: list[Any] = [plain_numbers(data[name]) for name in (*X, y)]
    if any(values is None for values in columns):
        return None
    if not (prepared := _prepare(family, [values[None, :, None] for values in columns[:-1]], columns[-1], keywords)):
        return None
    design = Design(len(X), True, tuple(X))
    return _fit(prepared[0]._replace(design=design, backend=library, names={"y": y}), *prepared[1:])


def fit_small(family: Family, X: Any, y: Any, keywords: Mapping[str, Any]) -> Fit | None:
    """Fit a small, plain call. None leaves it to the general path, which also explains any status but OK."""
    if family.several:
        return None
    if "data" in keywords:
        return _fit_columns(family, X, y, **keywords)
    if not (prepared := prepare_small(family, X, y, keywords)):
        return None
    if not prepared[0].design.intercept and len(X) and np.any((X[0] == X[-1]) | (X[0] == 0)):
        return None  # Its columns may span a constant, which changes the null model.
    return _fit(*prepared)
