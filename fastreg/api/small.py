"""One small model from plain arrays, where describing the problem would take longer than solving it.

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
from ..inputs.columns import CODES
from ..results.fields import read_ahead
from ..results.fit import Fit
from ..results.spec import Spec, spec_for
from ..solvers.batch import NO_START, TALL_ALONE, Plan, fit_range, plan_for, request_for, rounded_length

_PER_ROW = {"weights": WEIGHT, "offset": OFFSET}
_SCALARS = frozenset(["intercept", "cov", "test", "max_iter", "tol", "threads", "firth", "power", "theta"])


@functools.lru_cache(maxsize=256, typed=True)
def _recipe(family: Family, length: int, width: int, y_dtype: Any, **keywords: Any) -> tuple[Spec, Plan]:
    zeros = np.broadcast_to(0.0, length)
    options = parse(family, {name: zeros if name in _PER_ROW else value for name, value in keywords.items()})
    problem = build(family, np.broadcast_to(0.0, (length, width)), zeros.astype(y_dtype), options)
    return spec_for(problem, options), plan_for(family, request_for(problem, options), length)


def prepare_small(family: Family, X: Any, y: Any, keywords: Mapping[str, Any]) -> tuple[Spec, Plan, Integers] | None:
    """The spec, plan and source table of a call, or None unless it is small and plain."""
    if type(X) is not np.ndarray or type(y) is not np.ndarray or y.ndim != 1 or X.shape[:1] != y.shape:
        return None
    length, columns = len(y), X[None] if X.ndim > 1 else X[None, :, None]
    width = columns.shape[2]
    if X.ndim > 2 or X.dtype not in CODES or y.dtype not in CODES:
        return None
    if (length + width + 1) * row_work(width + 1) >= TALL_ALONE:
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
    placed: list[Any] = [(first, (columns, None, NO_CODE))]
    for row, values in per_row:
        placed.append((first + width + row, (values[None, :, None], None, NO_CODE)))
    return spec, plan, source_table(placed, length)


def solve_small(plan: Plan, source: Integers) -> Floats:
    """The model's record, as the one row of an array."""
    records = np.empty((1, plan.layout.record_length))
    fit_range(plan, source, 0, records, NO_START)
    return records


def fit_small(family: Family, X: Any, y: Any, keywords: Mapping[str, Any]) -> Fit | None:
    """Fit a small, plain call. None leaves it to the general path, which also explains any status but OK."""
    if family.several or not (prepared := prepare_small(family, X, y, keywords)):
        return None
    spec, plan, source = prepared
    if not spec.design.intercept and len(X) and np.any((X[0] == X[-1]) | (X[0] == 0)):
        return None  # Its columns may span a constant, which changes the null model.
    records, layout = solve_small(plan, source), plan.layout
    records.setflags(write=False)
    record = records[0]
    if record[STATUS]:
        return None
    fit = Fit(spec, Solution(layout, records))
    read_ahead(fit)
    return fit
