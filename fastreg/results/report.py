"""Telling the caller, by an error or a warning, about models that have no full estimate."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from ..core.status import FitWarning, Status
from ..engine.fitting import records
from ..engine.runtime.views import Floats, Integers
from ..inputs.absorbed import factor_names
from ..inputs.blocks import Block
from ..inputs.problem import Problem
from .effect_notes import n_missing, uninformative_rows
from .fit import Fit
from .notes import count_flags, explain

_CELLS_AT_ONCE = 1 << 20

Cell = tuple[str, int, float]
Finder = Callable[[int, Callable[[Floats], np.ndarray]], Cell]


def warn(message: str) -> None:
    """Give a `FitWarning` that points at the first line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastreg."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


def _named_blocks(problem: Problem) -> Iterator[tuple[list[str], Block]]:
    names = [f"column {name!r}" for name, terms in problem.design.variables for _ in terms]
    at = 0
    for block in problem.predictors:
        yield names[at : at + block.width], block
        at += block.width
    label = (problem.names or {}).get("y", "y")
    yield ["y" if label == "y" else f"the response {label!r}"], problem.response
    weights = "weights" if problem.frequencies is None else "weights or frequencies"
    for role, other in (
        (weights, problem.weights),
        ("offset", problem.offset),
        (problem.cluster_role, problem.cluster),
    ):
        if other is not None:
            yield [role] * other.width, other
    for name, block in zip(factor_names(problem.design.absorbed), problem.factors, strict=True):
        yield [f"the absorbed factor {name!r}"], block


def _suspects(problem: Problem, model: int) -> Integers:
    """A model's rows, or for sparse predictors, which are dear to expand, those with an odd value."""
    rows, blocks = problem.rows_of(model), [block for _, block in _named_blocks(problem)]
    if isinstance(matrix := blocks[0].values, np.ndarray):
        return rows
    low, high = problem.family.range
    others = np.hstack([block.dense(model, rows) for block in blocks[1:]])
    odd = ~np.isfinite(others).all(axis=1) | (others[:, 0] < low) | (others[:, 0] > high)
    if problem.weights is not None:
        odd |= others[:, 1] < 0
    broken = np.searchsorted(matrix.indptr, np.flatnonzero(~np.isfinite(matrix.data)), "right") - 1
    return rows[odd | np.isin(rows, broken)]


def first_cell(problem: Problem, model: int, is_wrong: Callable[[Floats], np.ndarray]) -> Cell:
    """The column, row and value of the first cell that `is_wrong` marks, in rows whose weight is not 0."""
    names = [name for block_names, _ in _named_blocks(problem) for name in block_names]
    all_rows, step = _suspects(problem, model), 1 + _CELLS_AT_ONCE // len(names)
    for start in range(0, len(all_rows), step):
        rows = all_rows[start : start + step]
        table = np.hstack([block.dense(model, rows) for _, block in _named_blocks(problem)])
        wrong = is_wrong(table)
        if problem.weights is not None:
            wrong &= problem.weights.dense(model, rows) != 0
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            return names[column], int(rows[row]), float(table[row, column])
    return "", -1, np.nan


def _bad_value(problem: Problem, imputed: bool, find: Finder) -> str:
    p = problem.design.width
    low, high = problem.family.range

    def is_bad(table: Floats) -> np.ndarray:
        wrong = np.isinf(table)
        wrong[:, p] |= (table[:, p] < low) | (table[:, p] > high)
        if problem.weights is not None:
            wrong[:, p + 1] |= table[:, p + 1] < 0
        return np.asarray(wrong & ~np.isnan(table[:, p * imputed :]).any(axis=1, keepdims=True))

    name, row, value = find(0, is_bad)
    if not name:
        return "a column, the response or the weights lie beyond 1e-125 to 1e125 in magnitude: rescale them"
    if np.isinf(value):
        return f"{name} is infinite in row {row}"
    if name.startswith("weights"):
        return f"weights must not be negative, but row {row} has {value:g}"
    return f"{name} must {problem.family.requirement} for {problem.family}, but row {row} has {value:g}"


def report(
    fit: Fit, problem: Problem, missing: str, expected: np.ndarray | None = None, find: Finder | None = None
) -> None:
    """Raise or warn about a new fit. `expected` marks models whose lack of rows is no news.

    `find` stands in for `first_cell` where `problem` holds only a sample of the rows.
    """
    table, find = fit._solution.records, find or functools.partial(first_cell, problem)
    if missing == "raise" and (dropped := np.flatnonzero(n_missing(fit._estimates))).size:
        name, row, _ = find(int(dropped[0]), np.isnan)
        where = f"row {row}" + (f" of model {dropped[0]}" if problem.layout in ("stack", "responses") else "")
        raise ValueError(f"{name} has a missing value in {where}, and missing='raise'")
    if not fit._single:
        flagged = np.flatnonzero(fit.status != 0)
        flags = fit.status[flagged if expected is None else flagged[~expected[flagged]]]
        if len(flags):
            warn(
                f"{len(flags):,} of {len(table):,} models are not OK: {count_flags(flags)}. "
                "See .status, and .ok for the others."
            )
    elif table[0, records.STATUS]:
        if fit.status & Status.BAD_VALUE:
            raise ValueError(_bad_value(problem, missing == "mean", find))
        if fit.status & Status.TOO_FEW_ROWS:
            causes = uninformative_rows(fit._estimates)
            if missing_rows := n_missing(fit._estimates)[0]:
                name, row, _ = find(0, np.isnan)
                causes.append(f"{missing_rows:,} have missing values, first {name} in row {row}")
            cause = f" ({'; '.join(causes)})" if causes else ""
            raise ValueError(f"too few rows: {fit.nobs} are usable{cause}, and the model has {problem.columns} terms")
        if fit.status & Status.ONE_CLASS:
            label = fit.classes[np.argmax(fit._estimates.present[0])]
            name = (problem.names or {}).get("y", "y")
            raise ValueError(f"the response {name!r} has only one class, {label}, in its {fit.nobs:,} usable rows")
        warn(" ".join(explain(fit._estimates)))
