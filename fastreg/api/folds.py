"""Cross-validation: which rows each fold holds out, and their loss along a path."""

from numbers import Integral
from typing import Any

import numpy as np

from ..core.options import check_count
from ..engine.rows.state import Model
from ..engine.runtime.views import Floats, Integers
from ..inputs.problem import Problem
from ..results.apply import IDENTITY, Rule, apply_rule
from ..results.estimates import Estimates
from ..results.new_rows import NewRows
from ..results.predict import rule_of
from ..solvers.batch import Request
from ..solvers.penalised.row_terms import RowTerms, responses_of
from ..solvers.penalised.wide.matrix import entries_per_row

Split = tuple[Integers, Integers]

_CELLS_AT_ONCE = 1 << 21


def _own_splits(problem: Problem, count: int, seed: Any) -> list[Split]:
    """Deal the shuffled rows out in turn, class by class, so that each fold has its share of every class."""
    check_count("cv", count, 2)
    if problem.frequencies:
        raise ValueError("a number of folds cannot share out rows that have frequencies=: pass cv= your own splits")
    y = problem.response.dense()[:, 0]
    rows = np.flatnonzero(~np.isnan(y) & (problem.weights.dense()[:, 0] > 0 if problem.weights else True))
    if count > len(rows):
        raise ValueError(f"cv={count} needs as many usable rows, and there are {len(rows)}")
    rows = np.random.default_rng(seed).permutation(rows)
    if problem.classes is not None:
        rows = rows[np.argsort(y[rows], kind="stable")]
    folds = np.full(len(y), -1)
    folds[rows] = np.arange(len(rows)) % count
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(count)]


def _row_numbers(rows: Any, length: int) -> Integers:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (length,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or not len(rows) or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= length:
        raise ValueError(f"each split of cv must be two lists of row numbers from 0 to {length - 1}, not empty")
    return np.array(rows, np.int64)


def splits_of(problem: Problem, cv: Any, seed: Any) -> list[Split]:
    """The (training, held-out) rows of a fold count, a scikit-learn splitter or an iterable of such pairs."""
    if isinstance(cv, Integral):
        return _own_splits(problem, cv, seed)  # type: ignore[arg-type]
    if isinstance(cv, str | bytes) or not (hasattr(cv, "split") or np.iterable(cv)):
        raise TypeError(f"cv must be a number of folds, a splitter, or (train, test) pairs, not {cv!r}")
    if hasattr(cv, "split"):
        cv = cv.split(np.zeros((problem.length, 1)), np.nan_to_num(problem.response.dense()[:, 0], nan=-1.0))
    pairs = [tuple(pair) if np.iterable(pair) else () for pair in cv]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise ValueError("cv must give (train, test) pairs of row numbers")
    return [(_row_numbers(train, problem.length), _row_numbers(test, problem.length)) for train, test in pairs]


def held_out_loss(
    problem: Problem, request: Request, whole: Model, fits: Estimates, rows: Integers, threads: int | None
) -> tuple[Floats, float]:
    """The total loss of `rows` under each of `fits`, and their weight. Class weights are those of `whole`."""
    rule = rule_of(fits)
    count, predictors, columns = rule.coef.shape
    joint = Rule(rule.coef.reshape(1, -1, columns), rule.means[:1])  # One model with every fit's predictors.
    step = 1 + _CELLS_AT_ONCE // (count * predictors + int(entries_per_row(problem.predictors)))
    losses, weight = np.zeros(count), 0.0
    for first in range(0, len(rows), step):
        part = rows[first : first + step]
        blocks = [block.take(part) for block in problem.predictors]
        eta = apply_rule(joint, NewRows(fits.spec, None, blocks, len(part)), IDENTITY, None, threads)[0]
        missing = np.where(np.isnan(eta[:, 0]), np.nan, 0.0)
        own, terms = RowTerms(responses_of(problem, 0, part, missing), request, whole).at_each(eta)
        losses += own
        weight += terms.weights.sum()
    return losses, weight
