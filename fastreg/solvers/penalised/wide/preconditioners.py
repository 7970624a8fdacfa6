"""Preconditioners for conjugate gradients: approximate inverses of the Hessian plus a ridge.

``inverse(free, ridge)`` gives the function from a residual to a step of the `free` coefficients.
"""

from collections.abc import Callable

import numpy as np

from ....engine.fitting import cholesky
from ....engine.penalised.penalty import CONSTANT
from ....engine.rows.state import Model, Settings
from ....engine.runtime.views import Floats
from .matrix import Matrix, roomy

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


def factor_space(size: int) -> Model:
    """A model with only the room to factor a matrix of this order."""
    settings = Settings.blank()
    settings.order = size + 4
    return Model.new(settings)


class RowSpace:
    """The exact inverse, by Woodbury's identity, from a matrix whose order is rows times predictors.

    With D = 1 / ridge and the rows' curvature B B', it is D - D X' B (I + B' X D X' B)^-1 B' X D.
    """

    def __init__(self, matrix: Matrix, predictors: int, squares: Floats) -> None:
        n = len(matrix.index)
        self.matrix, self.squares, self.size = matrix, squares, predictors * n
        self.least, self.typical = _LEAST_RIDGE, 1.0
        self.products, self.weights = np.zeros((predictors, n, n)), np.zeros((predictors, matrix.width))
        self.m, self.system = factor_space(self.size), roomy(self.size, self.size)
        self.m.parameters, self.level, self.roots = self.size, 1.0, np.empty(0)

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
        self._update(scale[:, 1:] * self.level)
        # The intercepts get a ridge that is slight beside the others', and so costs few digits.
        others = np.einsum("ij,j->i", scale[:, 1:], self.squares[1:])
        scale[:, 0] = (
            free[:, 0]
            * np.minimum(1e3 * (1.0 + others * self.typical), 1.0 / self.least)
            / (self.squares[0] * self.typical)
        )
        (predictors, n, _), roots, size = self.products.shape, self.roots, self.size
        for a in range(predictors):
            left = self.products + self.level * scale[:, :1, None]
            left *= roots[:, a, :, None] / self.level
            for b in range(a, predictors):
                block = self.system[a * n : (a + 1) * n, b * n : (b + 1) * n]
                np.einsum("kij,kj->ij", left, roots[:, b], out=block)
        self.system[np.diag_indices(size)] += 1.0
        cholesky.factor(self.m, self.system, size, np.inf)

        def apply(residual: Floats) -> Floats:
            given, solved = roomy(2, size)
            given[:size] = np.einsum("kai,ki->ai", roots, self.matrix.times(scale * residual)).ravel()
            cholesky.solve(self.m, given, solved)
            absorbed = np.einsum("kai,ai->ki", roots, solved[:size].reshape(predictors, n))
            return scale * (residual - self.matrix.sums(np.ascontiguousarray(absorbed)))

        return apply
