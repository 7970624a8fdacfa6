"""The public kernels as Numba code calls them.

Each wrapper only describes its arrays by address. The work is in functions of one signature, which are cached.
"""

import math
from typing import Any

import numpy as np
from numba.core import errors, types
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype

from ..engine import status
from ..engine.families import binomial, gaussian
from ..engine.fitting import derivatives, fallback_least_squares, fallback_newton
from ..engine.fitting.batch import fit_models
from ..engine.fitting.records import N_ITER, STATUS
from ..engine.fitting.settings import DEFAULT_MAX_ITER, DEFAULT_TOL, derive
from ..engine.linalg.elementary import logistic
from ..engine.rows.source import BLOCKS, LENGTH, NO_CODE, WIDTH
from ..engine.rows.state import Settings, as_settings
from ..engine.rows.tiles import OFFSET, WEIGHT
from ..engine.runtime.jit import Likelihood, allocating_inner
from ..engine.runtime.memory import keep_alive
from ..engine.runtime.simd import largest, splat
from ..engine.runtime.views import Floats, Integers, view
from ..inputs.columns import CODES
from . import interpreted
from .interpreted import read_estimate, write_sigmoid

Description = tuple[int, int, int, int, int, int]
"""An array's address, row stride, column stride, dtype code, rows and columns. None has the address 0."""

_SETTINGS_WORDS = int(Settings.layout[-1, 0])

register_jitable(read_estimate)


def _describe(array: Any, ndim: int) -> Description:
    raise NotImplementedError("for compiled code only")


@overload(_describe, strict=False)
def _describe_compiled(array: Any, ndim: Any) -> Any:
    if isinstance(array, types.NoneType):
        return lambda array, ndim: (0, 0, 0, 0, 0, 0)
    if not isinstance(array, types.Array) or not array.ndim or as_dtype(array.dtype) not in CODES:
        raise errors.TypingError(f"fastreg's kernels take arrays of real numbers, not {array}")
    code = CODES[as_dtype(array.dtype)]

    def describe(array: Any, ndim: Any) -> Description:
        rows = len(array) if array.ndim in (1, ndim) else -1
        columns = array.shape[-1] if array.ndim > 1 else 1
        return int(np.int64(array.ctypes.data)), array.strides[0], array.strides[-1], code, rows, columns

    return describe


@allocating_inner
def _run(
    solver: Any, family: Likelihood, arrays: Integers, start: Floats, length: int, max_iter: int, tol: float
) -> Floats:
    """Apply a solver to (X, y, weights, offset), and return its record; or one of NaN if the shapes disagree.

    A `length` overrides that of the usual record.
    """
    n, q = arrays[0][4], arrays[0][5]
    words, source = np.zeros(_SETTINGS_WORDS, np.int64), np.zeros(5 * WIDTH, np.int64)
    s = as_settings(view(words))
    s.columns, s.classes, s.max_iter, s.tol = q, 2, max_iter, tol
    s.weighted, s.has_offset = arrays[2][0] != 0, arrays[3][0] != 0
    derive(family, s, max(n, 0), True)
    records = np.full((1, length or s.record_length), math.nan)

    fits, targets = n >= 0 and q > 0 and (len(start) == q or not len(start)), (0, q, q + WEIGHT, q + OFFSET)
    source[LENGTH] = n
    for number in range(4):
        address, down, across, code, length, count = arrays[number]
        if address:
            fits &= length == n
            source[BLOCKS] += 1
            for at, value in enumerate((address, 0, down, across, code, count, targets[number], 0, NO_CODE)):
                source[source[BLOCKS] * WIDTH + at] = value
    if fits:
        records[0, STATUS] = status.NEEDS_FALLBACK
        fit_models(solver, family, words, source, 0, start, records, np.zeros((1, 2 * q + q * q)))
    return records[0]


@allocating_inner
def _with_status(record: Floats) -> Floats:
    if math.isnan(record[STATUS]):
        record[STATUS], record[N_ITER] = status.BAD_VALUE, 0.0
    return record


@allocating_inner
def _evaluate(arrays: Integers, beta: Floats, hessian: bool) -> Floats:
    q = arrays[0][5]
    start = beta if len(beta) else np.zeros(q + 1)
    return _run(derivatives, binomial, arrays, start, 1 + q + hessian * q * q, 0, 0.0)


@allocating_inner
def _least_squares(arrays: Integers) -> Floats:
    return _with_status(_run(fallback_least_squares, gaussian, arrays, np.zeros(0), 0, 0, 0.0))


@allocating_inner
def _logistic(arrays: Integers, start: Floats, max_iter: int, tol: float) -> Floats:
    return _with_status(_run(fallback_newton, binomial, arrays, start, 0, max_iter, tol))


@register_jitable
def _describe_all(X: Any, y: Any, weights: Any, offset: Any) -> Integers:
    """A description in each row. A tuple's type would vary with its constants, and each would compile anew."""
    return np.array((_describe(X, 2), _describe(y, 1), _describe(weights, 1), _describe(offset, 1)), np.int64)


@register_jitable
def _vector(values: Any) -> Floats:
    """A float64 copy, which is empty for None."""
    return np.zeros(0) if values is None else np.asarray(values.ravel().astype(np.float64))


@register_jitable
def _derivatives(X: Any, y: Any, beta: Any, weights: Any, offset: Any, hessian: bool) -> tuple[Floats, int]:
    arrays = _describe_all(X, y, weights, offset)
    record = _evaluate(arrays, _vector(beta), bool(hessian))
    keep_alive((X, y, weights, offset))
    return record, arrays[0][5]


def _stands_for(public: Any) -> Any:
    """Register a function as the compiled version of a public kernel."""
    return lambda function: overload(public, strict=False)(lambda *args, **kwargs: function)


@_stands_for(interpreted.log_loss)
def _log_loss(X: Any, y: Any, beta: Any, weights: Any = None, offset: Any = None) -> Any:
    return _derivatives(X, y, beta, weights, offset, False)[0][0]


@_stands_for(interpreted.log_loss_gradient)
def _log_loss_gradient(X: Any, y: Any, beta: Any, weights: Any = None, offset: Any = None) -> Any:
    record, q = _derivatives(X, y, beta, weights, offset, False)
    return record[1 : 1 + q]


@_stands_for(interpreted.log_loss_hessian)
def _log_loss_hessian(X: Any, y: Any, beta: Any, weights: Any = None, offset: Any = None) -> Any:
    record, q = _derivatives(X, y, beta, weights, offset, True)
    return record[1 + q : 1 + q + q * q].reshape(q, q)


@_stands_for(interpreted.cholesky_ols)
def _cholesky_ols(X: Any, y: Any, weights: Any = None, offset: Any = None) -> Any:
    arrays = _describe_all(X, y, weights, offset)
    record = _least_squares(arrays)
    keep_alive((X, y, weights, offset))
    return read_estimate(record, arrays[0][5])


@_stands_for(interpreted.irls)
def _irls(
    X: Any,
    y: Any,
    weights: Any = None,
    offset: Any = None,
    start: Any = None,
    max_iter: Any = DEFAULT_MAX_ITER,
    tol: Any = DEFAULT_TOL,
) -> Any:
    arrays = _describe_all(X, y, weights, offset)
    record = _logistic(arrays, _vector(start), np.int64(max_iter), np.float64(tol))
    keep_alive((X, y, weights, offset))
    return read_estimate(record, arrays[0][5])


@overload(interpreted.sigmoid, strict=False)
def _sigmoid(z: Any) -> Any:
    def of_array(z: Any) -> Any:
        values = np.ascontiguousarray(np.asarray(z, np.float64))
        result = np.empty(values.size)
        write_sigmoid(np.int64(values.ctypes.data), result)
        keep_alive(values)
        return result.reshape(z.shape)

    return of_array if isinstance(z, types.Array) else lambda z: largest(logistic(splat(z))[0])
