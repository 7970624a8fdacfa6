"""Preconditioners for conjugate gradients: approximate inverses of the Hessian plus a ridge.

``inverse(free, ridge)`` gives the function from a residual to a step of the `free` coefficients.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy.linalg import lapack

from ....core.blas import serial_blas
from ....engine.penalised.penalty import CONSTANT
from ....engine.runtime.views import Floats
from .matrix import Matrix

Inverse = Callable[[Floats], Floats]

_TINY = 1e-300

_LEAST_RIDGE = 1e-11
"""Woodbury's identity cancels as many digits as the ridge is smaller than the Hessian's diagonal."""


class Diagonal:
    """The Hessian's diagonal, taken as if the columns were centred.

    Centring parts the slopes from the intercept, but would fill a sparse matrix, so it is done to the steps.
    """

    def __init__(self, matrix: Matrix, curvature: Floats, intercept: bool) -> None:
        if (classes := len(curvature)) > 1:
            curvature = curvature * (1.0 - curvature / (curvature.sum(axis=0) + _TINY)) / (1.0 - 1.0 / classes)
        sums, squares = matrix.moments(curvature)
        self.centres = intercept * sums.sum(axis=0) / (sums[:, 0].sum() + _TINY)
        self.centres[0] = 0.0
        centred = squares - self.centres * (2.0 * sums - self.centres * sums[:, :1])
        self.diagonal = np.maximum(centred, CONSTANT * squares) + _TINY

    def inverse(self, free: np.ndarray, ridge: Floats) -> Inverse:
        """A column's softmax block is diag(d) - d d' / sum(d), flat along a change of all classes."""
        scale, share, joint = free / (self.diagonal + ridge), None, np.empty(0)
        if len(free) > 1:
            share = scale * self.diagonal
            left = np.where(free, share * ridge, self.diagonal).sum(axis=0)
            joint = np.where(left > 1e-9 * self.diagonal.sum(axis=0), 1.0 / left, 0.0)

        def apply(residual: Floats) -> Floats:
            step = residual - self.centres * residual[:, :1]
            if share is None:
                step *= scale
            else:
                step = step * scale + share * (joint * np.einsum("ij,ij->j", share, step))
            step[:, 0] -= np.einsum("j,ij->i", self.centres, step)
            return step

        return apply


class RowSpace:
    """The exact inverse, by Woodbury's identity, from a matrix whose order is rows times predictors.

    With D = 1 / ridge and the rows' curvature B B', it is D - D X' B (I + B' X D X' B)^-1 B' X D.
    """

    def __init__(self, matrix: Matrix, predictors: int, squares: Floats) -> None:
        n = len(matrix.index)
        self.matrix, self.squares, self.size = matrix, squares, predictors * n
        self.least, self.typical = _LEAST_RIDGE, 1.0
        self.products, self.weights = np.zeros((predictors, n, n)), np.zeros((predictors, matrix.width))
        self.level, self.roots = 1.0, np.empty(0)

    def take(self, curvature: Floats, level: float) -> None:
        """Move to rows of this curvature, and to ridges that are `level` times those at another alpha."""
        # The rows' mean curvature, roughly, so that the weights of the products seldom change with it.
        self.typical = 16.0 ** np.round(np.log2(curvature.sum() / self.squares[0] + 1e-100) / 4)
        roots = np.sqrt(curvature)
        self.roots, self.level = np.eye(len(roots))[:, :, None] * roots, level
        if len(roots) > 1:
            self.roots -= curvature[:, None] * roots / (curvature.sum(axis=0) + _TINY)

    def _update(self, weights: Floats) -> None:
        """Bring X diag(weights) X' up to date, by the columns whose weights have changed, if few have."""
        for k, (new, old) in enumerate(zip(weights, self.weights, strict=True)):
            change = np.where(np.abs(new - old) > 1e-12 * old, new - old, 0.0)
            if k and np.array_equal(new, weights[0]):
                self.products[k] = self.products[0]
            elif np.count_nonzero(change) >= np.count_nonzero(new):
                self.products[k] = self.matrix.row_products(new)
            elif change.any():
                self.products[k] += self.matrix.row_products(change)
        self.weights = weights

    def inverse(self, free: np.ndarray, ridge: Floats) -> Inverse:
        """The inverse, until the next call."""
        scale = free / np.maximum(ridge, self.least * self.typical * self.squares + _TINY)
        # Unpenalised terms get a ridge that is slight beside the others', and so costs few digits.
        others = np.einsum("ij,j->i", scale, self.squares * (ridge > 0))[:, None]
        slight = np.minimum(1e3 * (1.0 + others * self.typical), 1.0 / self.least) / (self.squares * self.typical)
        scale = np.where(free & (ridge == 0), slight, scale)
        self._update(scale[:, 1:] * self.level)
        (predictors, n, _), roots, system = self.products.shape, self.roots, np.zeros((self.size, self.size))
        for a in range(predictors):
            left = self.products + self.level * scale[:, :1, None]
            left *= roots[:, a, :, None] / self.level
            for b in range(a, predictors):
                np.einsum("kij,kj->ij", left, roots[:, b], out=system[a * n : (a + 1) * n, b * n : (b + 1) * n])
        system[np.diag_indices(self.size)] += 1.0
        with serial_blas():
            factor, failed = lapack.dpotrf(system.T, lower=True, clean=False, overwrite_a=True)
        if failed:
            self.least *= 100.0
            return self.inverse(free, ridge) if self.least < 1.0 else lambda residual: scale * residual

        @serial_blas()
        def apply(residual: Floats) -> Floats:
            given = np.einsum("kai,ki->ai", roots, self.matrix.times(scale * residual)).ravel()
            solved = lapack.dpotrs(factor, given, lower=True)[0]
            absorbed = np.einsum("kai,ai->ki", roots, solved.reshape(predictors, n))
            return scale * (residual - self.matrix.sums(np.ascontiguousarray(absorbed)))

        return apply
