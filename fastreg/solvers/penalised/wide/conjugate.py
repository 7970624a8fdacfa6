"""Newton's equations by conjugate gradients, which need only products with the Hessian."""

import numpy as np

from ....engine.runtime.views import Floats
from .matrix import Matrix
from .preconditioners import Inverse


def inner_product(a: Floats, b: Floats) -> float:
    """sum(a * b). The last bits of BLAS's would depend on its threads."""
    return float(np.einsum("ij,ij->", a, b))


class Equations:
    """(Hessian + ridge) step = gradient, and the search for their solution. `eta` is X step."""

    def __init__(self, matrix: Matrix, curvature: Floats, ridge: Floats, gradient: Floats) -> None:
        self.matrix, self.curvature, self.ridge, self.residual = matrix, curvature, ridge, gradient.copy()
        self.step, self.eta = np.zeros_like(gradient), np.zeros_like(curvature)
        self.gradient, self.first, self.products = gradient, 0.0, 0

    def _product(self, direction: Floats) -> tuple[Floats, Floats]:
        eta, change = self.matrix.hessian_product(self.curvature, direction)
        change += self.ridge * direction
        self.products += 1
        return eta, change

    def _move(self, length: float, direction: Floats, eta: Floats, change: Floats) -> None:
        self.step += length * direction
        self.eta += length * eta
        self.residual -= length * change

    def shift(self, direction: Floats) -> None:
        """Add `direction` to the step."""
        self._move(1.0, direction, *self._product(direction))

    @property
    def gain(self) -> float:
        """How far the step lowers the quadratic model."""
        return 0.5 * inner_product(self.gradient + self.residual, self.step)

    def solve(self, inverse: Inverse, share: float, most: int) -> None:
        """Move the step until the residual is `share` of the first, but at most `most` times."""
        direction, largest = inverse(self.residual), np.abs(self.residual).max()
        size = inner_product(self.residual, direction)
        # A first residual along a flat direction looks huge, and says nothing once that direction is blocked.
        self.first = min(self.first, 2.0 * abs(self.gain)) if self.products else size
        goal = share * share * self.first
        if not size > goal:
            return
        for _ in range(most):
            eta, change = self._product(direction)
            if not (curvature := inner_product(direction, change)) > 0.0:
                break
            self._move(size / curvature, direction, eta, change)
            if np.abs(self.residual).max() < 1e-3 * share * largest:
                break  # An exact inverse is too dear to apply only to confirm this.
            preconditioned = inverse(self.residual)
            previous, size = size, inner_product(self.residual, preconditioned)
            if size <= goal:
                break
            direction *= size / previous
            direction += preconditioned
