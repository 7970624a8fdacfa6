"""The usable rows of one model."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike


class Rows(NamedTuple):
    """A float64 design `X (n, q)` and its per-row values. `kept` marks them among the input rows."""

    X: Array
    y: Array
    weights: Array
    offset: Array
    kept: Array


def usable_rows(
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = False,
) -> Rows:
    """Fill in defaults, prepend the intercept, and drop rows with a NaN or a zero weight."""
    y = np.asarray(y, dtype=float)
    X = np.column_stack([np.ones((len(y), int(intercept))), np.asarray(X, dtype=float)])
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=float)
    offset = np.zeros(len(y)) if offset is None else np.asarray(offset, dtype=float)
    kept = ~np.isnan(np.column_stack([X, y, weights, offset])).any(axis=1) & (weights != 0)
    return Rows(X[kept], y[kept], weights[kept], offset[kept], kept)


def independent_columns(X: Array) -> Array:
    """Mark the columns that are not combinations of earlier ones."""
    independent = np.ones(X.shape[1], dtype=bool)
    while independent.any():
        columns = np.flatnonzero(independent)
        pivots = np.zeros(len(columns))
        pivots[: len(X)] = np.abs(np.diag(np.linalg.qr(X[:, columns], mode="r")))
        dependent = columns[pivots <= 1e-11 * np.linalg.norm(X[:, columns], axis=0)]
        if len(dependent) == 0:
            break
        # Pivots after the first small one mean nothing, so factor again without it.
        independent[dependent[0]] = False
    return independent
