"""The delta method: inference on functions of the coefficients, from their gradients."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..engine import status
from ..engine.runtime.views import Floats
from ..inputs.columns import Array
from ..inputs.levels import Coded
from . import tails
from .estimates import Estimates
from .tables import model_table

ROUNDING = 1e-12
"""A robust error under this share of those that cancel in it is zero but for rounding."""


class Quantities(NamedTuple):
    """Estimates of k quantities for each model."""

    coef: Floats  # (models, k)
    stderr: Floats  # (models, k)
    root: Floats | None = None  # (models, any, k): R with their covariance R'R.


def _involves(marked: Array, gradients: Floats) -> Array:
    """(models, k): whether each quantity depends on a coefficient that is `marked` (models, size)."""
    if not marked.any():
        return np.zeros((len(marked), gradients.shape[2]), bool)
    return np.asarray(np.matmul(marked[:, None], gradients != 0, dtype=np.float32)[:, 0] > 0)


def without_inference(e: Estimates) -> Array:
    """(models, size): the coefficients that have an estimate but no error. A baseline's 0 is no estimate."""
    marked = np.isnan(e.stderr)
    return np.asarray(marked & np.isfinite(e.coef) & (e.coef != 0) if marked.any() else marked)


def _without_limit(e: Estimates) -> Array:
    """(models, size): the coefficients that no combination can rescue, unlike aliased ones."""
    lost = ~np.isfinite(e.coef) & (e.status & (status.SEPARATED | status.NO_ESTIMATE) > 0)[:, None]
    return np.asarray(lost if e.absent is None else lost | e.absent)


def delta(e: Estimates, values: Floats, gradients: Floats, changes: Floats | None = None) -> Quantities:
    """Standard errors of `values` (models, k) with `gradients` (models or 1, size, k). What is not estimable is NaN.

    A quantity that compares two sets of rows also gives the mean difference of their columns, as `changes`.
    Separated rows have no gradient, so only that shows whether it rests on an infinite coefficient.
    """
    if e.solution.compact and e.count:
        return _part_by_part(e, np.where(e.undetermined(gradients), np.nan, values), gradients, changes)
    unknown = np.isnan(values) | _involves(_without_limit(e), gradients if changes is None else changes)
    if e.count:
        unknown |= e.undetermined(gradients)
    values, root = np.where(unknown, np.nan, values), e.root_times(gradients)
    if root is None:  # The error of a single coefficient needs no covariance.
        stderr = np.matmul(np.nan_to_num(e.stderr)[:, None], abs(gradients))[:, 0]
        unknown |= np.count_nonzero(gradients, axis=1) > 1
    else:
        stderr = np.sqrt(np.einsum("mik,mik->mk", root, root))
    if e.spec.cov != "classical":
        unknown |= stderr < ROUNDING * np.matmul(np.nan_to_num(e.stderr)[:, None], abs(gradients))[:, 0]
    unknown |= (stderr == 0) | _involves(without_inference(e), gradients)
    return Quantities(values, np.where(unknown, np.nan, stderr), root)


def _part_by_part(e: Estimates, values: Floats, gradients: Floats, changes: Floats | None) -> Quantities:
    """`delta` in each model's own coefficients."""
    parts, stderr = list(e.parts()), np.empty_like(values)
    root = np.zeros((e.count, max(own.layout.size for *_, own in parts), values.shape[1]))
    shape = (e.count, *gradients.shape[1:])
    for models, places, own in parts:
        own_changes = None if changes is None else np.broadcast_to(changes, shape)[models[:, None], places]
        found = delta(own, values[models], np.broadcast_to(gradients, shape)[models[:, None], places], own_changes)
        values[models], stderr[models] = found.coef, found.stderr
        root[models, : own.layout.size] = np.nan if found.root is None else found.root
    return Quantities(values, stderr, root if e.keeps_root else None)


def quantity_table(e: Estimates, labels: Mapping[str, Coded], found: Quantities, level: float, null: float = 0) -> Any:
    """A row for each model and quantity, with a Wald test of the value `null`, and an interval."""
    coef, stderr, df = found.coef, found.stderr, e.test_df
    statistic, width = (coef - null) / stderr, tails.critical_value(level, df)[..., None] * stderr
    pvalue = tails.two_sided(statistic, None if df is None else df[:, None])
    numbers = {"coef": coef, "stderr": stderr, "statistic": statistic, "pvalue": pvalue}
    return model_table(e, labels, numbers | {"lower": coef - width, "upper": coef + width})


def require_covariance(e: Estimates, purpose: str) -> None:
    """Refuse a fit that has standard errors but has not kept their covariance."""
    if not (e.spec.regularised or e.keeps_root):
        kind = "one-vs-rest" if e.spec.method == "ovr" else e.spec.layout
        raise ValueError(f"{purpose} needs the coefficients' covariance, which {kind} fits do not keep")
