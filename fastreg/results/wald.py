"""Joint tests and variance inflation, from roots R (models, any, terms) of covariances R'R."""

from typing import Any, NamedTuple

import numpy as np

from ..engine.runtime.views import Floats, Integers
from ..inputs.columns import Array


class Test(NamedTuple):
    """A test of an assumption. A small `pvalue` is evidence against the assumption."""

    statistic: Any
    df: Any
    pvalue: Any


_FEW_TERMS = 6
"""Up to here a loop over the terms of all models at once is quicker than LAPACK's over the models."""


def _triangle(matrices: Floats) -> Floats:
    """The R of each QR factorisation, by LAPACK or by modified Gram-Schmidt."""
    if (k := matrices.shape[2]) > _FEW_TERMS:
        return np.asarray(np.linalg.qr(matrices, mode="r"))
    columns, upper = np.ascontiguousarray(matrices.T), np.zeros((k, k, len(matrices)))
    for j in range(k):
        upper[j, j] = np.sqrt(np.einsum("im,im->m", columns[j], columns[j]))
        unit = columns[j] / np.maximum(upper[j, j], 1e-300)
        upper[j, j + 1 :] = np.einsum("im,kim->km", unit, columns[j + 1 :])
        columns[j + 1 :] -= upper[j, j + 1 :, None] * unit
    return np.moveaxis(upper, 2, 0)


def _correlation_factor(root: Floats, free: Array) -> tuple[Floats, Array]:
    """Triangular U whose U'U is the correlation of the `free` estimates, or else I; and where it is regular.

    Factoring the root keeps the digits that forming the covariance would lose.
    """
    identity = np.eye(free.shape[1])
    lengths = np.sqrt(np.einsum("mij,mij->mj", root, root))
    usable = free & (lengths > 0) & np.isfinite(lengths)
    scaled = np.divide(root, lengths[:, None], out=np.zeros(root.shape), where=usable[:, None])
    if not free.all() or root.shape[1] < len(identity):
        scaled = np.concatenate([scaled, identity * ~free[:, None]], axis=1)
    upper = _triangle(scaled)
    regular = np.asarray((abs(np.diagonal(upper, axis1=1, axis2=2)) > 1e-12).all(axis=1))
    upper[~regular] = identity
    return upper, regular


def is_free(coef: Floats, stderr: Floats) -> Array:
    """Whether each coefficient was estimated: it is not aliased, absent or a baseline."""
    return np.asarray(~np.isnan(coef) & ~((coef == 0) & ~(stderr > 0)))


def whitened(coef: Floats, stderr: Floats, root: Floats | None) -> tuple[Floats, Floats]:
    """z with z'z = b' (R'R)^-1 b over the free coefficients, or NaN; and the U of U'z = b / stderr.

    One coefficient needs no `root`.
    """
    free = is_free(coef, stderr)
    z, upper = np.where(free, coef / stderr, 0.0), np.ones((len(coef), 1, 1))
    valid = np.asarray(np.isfinite(z).all(axis=1))
    if root is not None and coef.shape[1] > 1:
        upper, regular = _correlation_factor(root, free)
        valid &= regular
        for j in range(coef.shape[1]):
            z[:, j] = (z[:, j] - np.einsum("mi,mi->m", upper[:, :j, j], z[:, :j])) / upper[:, j, j]
    return np.where(valid[:, None], z, np.nan), upper


def wald(coef: Floats, stderr: Floats, root: Floats | None) -> tuple[Floats, Integers]:
    """The joint statistic of the free coefficients, and their number."""
    return np.sum(whitened(coef, stderr, root)[0] ** 2, axis=1), is_free(coef, stderr).sum(axis=1)


def inflation(root: Floats, groups: list[Integers]) -> tuple[Floats, list[Floats]]:
    """Each term's variance inflation factor, and the generalised factor of each group of terms.

    With C the estimates' correlation, these are diag(C^-1) and det(C[g, g]) det(C^-1[g, g]).
    """
    free = np.asarray(np.linalg.norm(root, axis=1) > 0)
    upper, regular = _correlation_factor(root, free)
    inverse = np.linalg.inv(upper).swapaxes(1, 2)
    known = free & regular[:, None]

    def log_volume(factor: Array) -> Any:
        return np.linalg.slogdet(factor.swapaxes(1, 2) @ factor)[1]

    joint = [
        np.where(known[:, own].any(axis=1), np.exp(log_volume(upper[..., own]) + log_volume(inverse[..., own])), np.nan)
        for own in groups
    ]
    return np.where(known, np.sum(inverse**2, axis=1), np.nan), joint
