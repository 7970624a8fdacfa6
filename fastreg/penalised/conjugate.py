"""Newton's equations by conjugate gradients, which need only products with the Hessian."""

import numpy as np

from ..engine.views import Floats
from .matrix import Matrix
from .penalty import CONSTANT

_MOST_STEPS = 500


def inner_product(a: Floats, b: Floats) -> float:
    """sum(a * b). The last bits of BLAS's would depend on its threads."""
    return float(np.einsum("ij,ij->", a, b))


class Preconditioner:
    """The inverse of the Hessian's diagonal, taken as if the columns were centred.

    Centring parts the slopes from the intercept, but would fill a sparse matrix, so it is done to the steps.
    """

    def __init__(self, matrix: Matrix, curvature: Floats, intercept: bool) -> None:
        if len(curvature) > 1:
            curvature = curvature * (1.0 - curvature / (curvature.sum(axis=0) + 1e-300))
        sums, squares = matrix.moments(curvature)
        self.norms = np.sqrt(squares)
        self.centres = intercept * sums / (sums[:, :1] + 1e-300)
        self.centres[:, 0] = 0.0
        self.diagonal = np.maximum(squares - self.centres * sums, CONSTANT * squares) + 1e-300

    def apply(self, inverse: Floats, residual: Floats) -> Floats:
        """The step for `residual`, where `inverse` is 1 / (diagonal + ridge) for free coefficients, or 0."""
        step = residual - self.centres * residual[:, :1]
        step *= inverse
        step[:, 0] -= np.einsum("ij,ij->i", self.centres, step)
        return step


def solve(
    matrix: Matrix, curvature: Floats, ridge: Floats, guide: Preconditioner, free: np.ndarray, pull: Floats, share: float
) -> tuple[Floats, int]:
    """Solve (Hessian + ridge) step = pull over the `free` coefficients, and count the products.

    It stops when the residual has fallen to `share` of `pull`.
    """
    inverse, residual = free / (guide.diagonal + ridge), pull.copy()
    step, way = np.zeros_like(pull), guide.apply(inverse, residual)
    size = inner_product(residual, way)
    goal, products = share * share * size, 0
    while size > goal and products < _MOST_STEPS:
        change = matrix.curve(curvature, way)
        change += ridge * way
        products += 1
        if not (bend := inner_product(way, change)) > 0.0:
            break
        step += size / bend * way
        residual -= size / bend * change
        guided = guide.apply(inverse, residual)
        previous, size = size, inner_product(residual, guided)
        way *= size / previous
        way += guided
    return step, products
