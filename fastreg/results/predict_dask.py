"""Lazy predictions."""

import functools
import uuid
from typing import Any

import numpy as np
lazy from dask.array import Array

from ..inputs.absorbed import listed_factors
from ..inputs.columns import is_dask
from ..solvers.dask.partitions import Arguments, Partitions, as_rows, is_frame, take
from ..solvers.dask.reader import names_in


def _predict(fit: Any, fixed: dict[str, Any], starts: Any, number: int, arguments: Arguments) -> Any:
    """`starts` holds the first model of each partition of a stack."""
    models = fit if starts is None else fit[starts[number] : starts[number + 1]]
    return models.predict(**arguments, **fixed, threads=1)


def _no_rows(values: Any) -> Any:
    if not is_dask(values):
        return take(values, slice(0))
    return values._meta if is_frame(values) else np.empty((0, *values.shape[1:]), values.dtype)


def predict_collection(fit: Any, X: Any, *, offset: Any, by: Any, absorb: Any, kind: str) -> Any:
    """`Fit.predict` as a Dask array with a chunk for each partition of `X`."""
    X = as_rows(X, "X")
    layout, stacked = fit._spec.layout, X.ndim == 3
    if layout == "rolling":
        raise TypeError("a rolling fit does not predict Dask input: compute() it first")
    if stacked and (layout != "stack" or X.shape[0] != len(fit)):
        raise ValueError(f"X has the shape {X.shape}, which needs a fit of a stack of {X.shape[0]} models")
    arguments: Arguments = {"X": X}
    fixed: dict[str, Any] = {"kind": kind, "absorb": absorb}
    if absorb is not None and not all(
        isinstance(name, str) for cross in listed_factors(absorb, getattr(X, "_meta", X)) for name in cross
    ):
        raise TypeError("for Dask input, absorb= must name columns of X")
    for role, value in {"offset": offset, "by": by}.items():
        named = is_frame(X) and all(isinstance(name, str) for name in names_in(value))
        if value is None or np.isscalar(value) or (named and names_in(value)[0] in getattr(X, "columns", ())):
            fixed[role] = value
        elif stacked and np.ndim(value) == 1:
            fixed[role] = np.asarray(value)
        else:
            arguments[role] = as_rows(value, role)

    # No rows are enough to check the arguments, and to learn the shape.
    empty = _predict(fit, fixed, [0, 0] if stacked else None, 0, {k: _no_rows(v) for k, v in arguments.items()})
    partitions = Partitions(arguments)
    starts = np.cumsum([0, *partitions.lengths]).tolist() if stacked else None
    graph, keys = partitions.delayed(functools.partial(_predict, fit, fixed, starts))
    axis = int(layout in ("stack", "draws") and not stacked)
    chunks = [partitions.lengths if at == axis else (size,) for at, size in enumerate(empty.shape)]
    name = f"fastreg-predict-{uuid.uuid4().hex}"
    for number, key in enumerate(keys):
        graph[(name, *(number * (at == axis) for at in range(empty.ndim)))] = graph.pop(key)
    return Array(graph, name, tuple(chunks), np.float64)
