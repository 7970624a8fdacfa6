"""Absorbed effects, by giving every level its indicator."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray as Array

from .inference import Model
from .models import fit
from .rows import usable_rows

_ENDS = {"ols": (), "gamma": (), "logit": (0, 1), "probit": (0, 1), "cloglog": (0, 1)}
"""The responses that a mean can approach but never reach. For the other families that is 0."""


def informative_rows(y: Array, factors: list[Array], family: str, kept: Array) -> Array:
    """Those of the `kept` rows that remain once no level has one row, or all its responses at one end."""
    kept, before = kept.copy(), -1
    while kept.sum() != before:
        before = kept.sum()
        for labels in factors:
            for level in np.unique(labels[kept]):
                rows = kept & (labels == level)
                if rows.sum() == 1 or any((y[rows] == end).all() for end in _ENDS.get(family, (0,))):
                    kept &= ~rows
    return kept


def indicators(factors: list[Array], rows: Array) -> Array:
    """A constant, and a column for each level that the marked rows have."""
    return np.column_stack([np.ones(rows.sum()), *(f[rows, None] == np.unique(f[rows]) for f in factors)])


def absorbed(X: Array, y: Array, factors: list[Array], family: str = "ols", **options: Any) -> Model:
    """Fit a model with an effect for each level of some `factors` `(n,)`, and keep only the columns of `X`.

    The options are those of `fastreg.reference.models.fit`, with at most one way of clustering.
    """
    kept = informative_rows(y, factors, family, usable_rows(X, y, options.get("weights"), options.get("offset")).kept)
    options = {name: value[kept] if isinstance(value, np.ndarray) else value for name, value in options.items()}
    effects, p = indicators(factors, kept), X.shape[1]
    model = fit(np.column_stack([effects[:, 1:], X[kept]]), y[kept], family, **options)
    slopes, scale = np.count_nonzero(~np.isnan(model.coef[-p:])), 1.0
    if (cluster := options.get("cluster")) is not None:  # Effects nested in the clusters do not count.
        crossing = [f for f in factors if len(set(zip(f[kept], cluster, strict=True))) > len(set(f[kept]))]
        scale = model.df_resid / (model.nobs - slopes - np.linalg.matrix_rank(indicators(crossing, kept)))
    first = len(model.cov) - slopes
    return replace(
        model, coef=model.coef[-p:], stderr=model.stderr[-p:] * np.sqrt(scale), cov=model.cov[first:, first:] * scale
    )
