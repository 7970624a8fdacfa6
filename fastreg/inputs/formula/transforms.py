"""The functions that every formula may call, and the check that an expression calls nothing else."""

import ast
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import TRANSFORMS

from ..columns import Array

MAX_BASIS = 1_000
"""The most columns of one polynomial or spline."""

BASES = ("poly", "bs", "cr", "cs", "cc")
_STATEFUL = ("center", "scale", "standardize", *BASES)
_CONTRASTS = ("contr", "Treatment", "Sum", "Helmert", "Diff", "Poly")
_ELEMENTWISE = """abs sqrt cbrt square exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan
    sinh cosh tanh arcsinh arccosh arctanh floor ceil sign"""

NAMESPACE: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in ("np", "I", *_STATEFUL, *_CONTRASTS)},
    **{name: getattr(np, name) for name in _ELEMENTWISE.split()},
    "exp10": lambda x: 10.0**x,  # formulaic 1.2 has x**10 under this name.
}

_FUNCTIONS = frozenset(NAMESPACE) - {"np", *_CONTRASTS} | {"Q"}
SUMMARIES = "mean median std var min max sum quantile"
_NUMPY = f"""{_ELEMENTWISE} {SUMMARIES} absolute power reciprocal minimum maximum clip where round isin
    isnan isfinite nan_to_num logical_and logical_or logical_not hypot arctan2 nanmean nanmedian nanstd
    pi e inf nan"""
_ATTRIBUTES = f"""{SUMMARIES} abs round clip between isin fillna isna notna isnull notnull
    dt year quarter month day hour minute dayofweek weekday dayofyear days"""
_SYNTAX = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.Tuple, ast.Call, ast.Load)
_OPERATORS = (ast.operator, ast.unaryop, ast.cmpop)


def first_unlisted(node: ast.AST, constants: Collection[str]) -> str | None:
    """The first part of an expression that is not a column, a constant, arithmetic or a listed transform."""
    if isinstance(node, ast.Name):
        return None if node.id in _FUNCTIONS or node.id in constants else node.id
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "np":
        return None if node.attr in _NUMPY.split() else ast.unparse(node)
    if isinstance(node, ast.Attribute):
        is_listed = node.attr in _ATTRIBUTES.split()
    elif isinstance(node, ast.keyword):
        is_listed = node.arg is not None and not node.arg.startswith("_")
    else:
        is_listed = isinstance(node, _SYNTAX + _OPERATORS)
    if not is_listed:
        return ast.unparse(node)
    return next(filter(None, (first_unlisted(child, constants) for child in ast.iter_child_nodes(node))), None)


def is_stateful(function: Any) -> bool:
    """Whether a function learns from the rows that it first sees, by formulaic's protocol."""
    return bool(getattr(function, "__is_stateful_transform__", False))


def apply_stateful(function: Any, state: dict[Any, Any], x: Any, /, *args: Any, **keywords: Any) -> Any:
    """Apply a stateful transform to the finite values of x, since one NaN or infinity would spoil every row.

    A row that is missing stays missing and one that is infinite stays infinite.
    """
    if any(function is NAMESPACE[name] for name in BASES):
        size = max(value or 0 for value in (0, *args[:1], keywords.get("df"), keywords.get("degree")))
        if size > MAX_BASIS:
            raise ValueError(f"it asks for {size:,} columns, and the limit is {MAX_BASIS:,}")
    if function is NAMESPACE["bs"] and state and keywords.get("extrapolation", "na") == "na":
        # One new row beyond the knots must not stop the others, nor pass for a row of the baseline.
        x = np.where((x < state["lower_bound"]) | (x > state["upper_bound"]), np.nan, x)
        keywords["extrapolation"] = "na"
    if isinstance(x, dict) or np.ndim(x) != 1:
        return function(x, *args, _state=state, **keywords)
    values = np.asarray(x, np.float64)
    finite = np.isfinite(values)
    if len(values) and finite.all():
        return function(values, *args, _state=state, **keywords)
    if not finite.any() and not state and not keywords.get("raw"):
        raise ValueError("it has no finite value to learn from")
    result = function(values[finite] if finite.any() else np.zeros(1), *args, _state=state, **keywords)

    def spread(part: Any) -> Array:
        full = np.empty((len(values), *np.shape(part)[1:]))
        full.T[...] = values
        full[finite] = np.asarray(part)
        return full

    if isinstance(result, dict):
        whole: Any = {name: spread(part) for name, part in result.items()}
    else:
        whole = spread(result)
    metadata = getattr(result, "__formulaic_metadata__", None)
    return whole if metadata is None else FactorValues(whole, metadata=metadata)


def without_gaps(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call a function. If it sums a column up as missing, call it again without that column's missing values."""
    result = function(*args, **keywords)
    if args and isinstance(args[0], pd.Series) and pd.api.types.is_scalar(result) and pd.isna(result):
        return function(args[0].dropna(), *args[1:], **keywords)
    return result
