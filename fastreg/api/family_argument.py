"""The checks that functions with a ``family=`` argument share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.families import FAMILIES, OLS, SINGLE_PREDICTOR
from ..core.options import Options, check_choice, parse
from ..inputs.absorbed import split_formula
from ..inputs.build import build
from ..inputs.columns import is_dask
from ..inputs.problem import Problem

FamilyName = str
"""A key of `FAMILIES`."""


def prepare(
    caller: str,
    family: str | None,
    X: Any,
    y: Any,
    keywords: Mapping[str, Any],
    refused: tuple[str, ...] = (),
    families: tuple[str, ...] = SINGLE_PREDICTOR,
    **unchecked: Any,
) -> tuple[Problem, Options]:
    """Check a call and arrange its data. A response of two values must name its family.

    `unchecked` are options that the caller uses in its own way, so that they clash with no other.
    """
    check_choice("family", family, (None, *families))
    if split_formula(X, keywords)[1].get("absorb") is not None:
        raise ValueError(f"{caller}() does not take absorb=, or effects after a formula's |")
    options = parse(FAMILIES[family or OLS.name], keywords, caller, refused)._replace(**unchecked)
    if is_dask(X) or is_dask(y) or is_dask(options.data):
        raise TypeError(f"{caller}() does not take Dask collections here: compute() them first")
    try:
        problem = build(FAMILIES[family or OLS.name], X, y, options)
    except TypeError as error:
        if family is None and "must hold" in str(error) and str(error).startswith(("y ", "the response")):
            error.add_note("For a response of two classes, pass family='logit'.")
        raise
    if family is None and _has_two_values(problem.response.values):
        raise ValueError(
            f"y has only two values, so {caller}() needs to be told the model: "
            "pass family='logit', or family='ols' for a linear one"
        )
    return problem, options


def _has_two_values(y: np.ndarray) -> bool:
    for part in (y[:, :64], y):  # The first rows nearly always settle it.
        low = np.fmin.reduce(part, None, initial=np.inf, dtype=float)
        high = np.fmax.reduce(part, None, initial=-np.inf, dtype=float)
        if ((part > low) & (part < high)).any():
            return False
    return bool(low < high)
