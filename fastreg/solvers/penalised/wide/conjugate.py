"""Newton's equations by conjugate gradients, which need only products with the Hessian."""

import numpy as np

from ....engine.runtime.views import Floats
from .matrix import Matrix
from .preconditioners import Inverse


def inner_product(a: Floats, b: Floats) -> float:
    """sum(a * b). The last bits of BLAS's would depend on its threads."""
    return float(np.einsum("ij,ij->", a, b))


class Equations:
    """(Hessian + ridge) step = pull, and the search for their solution. `eta` is X step."""

    def __init__(self, matrix: Matrix, curvature: Floats, ridge: Floats, pull: Floats) -> None:
        self.matrix, self.curvature, self.ridge, self.residual = matrix, curvature, ridge, pull.copy()
        self.step, self.eta = np.zeros_like(pull), np.zeros_like(curvature)
        self.pull, self.first, self.products = pull, 0.0, 0

    def _product(self, way: Floats) -> tuple[Floats, Floats]:
        eta, change = self.matrix.curve(self.curvature, way)
        change += self.ridge * way
        self.products += 1
        return eta, change

    def _move(self, length: float, way: Floats, eta: Floats, change: Floats) -> None:
        self.step += length * way
        self.eta += length * eta
        self.residual -= length * change

    def shift(self, way: Floats) -> None:
        """Add `way` to the step."""
        self._move(1.0, way, *self._product(way))

    @property
    def gain(self) -> float:
        """How far the step lowers the quadratic model."""
        return 0.5 * inner_product(self.pull + self.residual, self.step)

    def solve(self, inverse: Inverse, share: float, most: int) -> None:
        """Move the step until the residual is `share` of the first, but at most `most` times."""
        way, length = inverse(self.residual), inner_product(self.residual, self.residual)
        size = inner_product(self.residual, way)
        # A first residual along a flat direction looks huge, and says nothing once that direction is blocked.
        self.first = min(self.first, 2.0 * abs(self.gain)) if self.products else size
        goal = share * share * self.first
        for _ in range(most if size > goal else 0):
            eta, change = self._product(way)
            if not (bend := inner_product(way, change)) > 0.0:
                break
            self._move(size / bend, way, eta, change)
            if inner_product(self.residual, self.residual) < 1e-6 * share * share * length:
                break  # An exact inverse is too dear to apply only to confirm this.
            guided = inverse(self.residual)
            previous, size = size, inner_product(self.residual, guided)
            if size <= goal:
                break
            way *= size / previous
            way += guided
