"""Newton steps from products with X. They keep within the bounds, and keep the sign of each slope under a lasso."""

from typing import NamedTuple

import numpy as np

from ....engine.penalised.active_set import SLACK
from ....engine.runtime.views import Floats
from ..row_terms import RowTerms, Terms
from .conjugate import Equations, inner_product
from .matrix import Matrix
from .preconditioners import Diagonal, RowSpace

_LARGEST_ROW_SPACE = 4096
_MOST_FACES = 10
_LEAST_DAMPING = 1e-10

_CALL = 1e6
"""The work of the Python around one product."""


class Point(NamedTuple):
    """Coefficients (K, 1 + p), their linear predictors (K, n), and the row terms there."""

    coef: Floats
    eta: Floats
    terms: Terms


class Penalty(NamedTuple):
    """sum(lasso |coef| + ridge coef^2 / 2), on the scale of the total loss, and bounds. The arrays are (1 + p,)."""

    alpha: float
    lasso: Floats
    ridge: Floats
    lower: Floats
    upper: Floats
    cornered: np.ndarray  # Whether a coefficient has a lasso or a bound.

    def subgradient(self, coef: Floats, gradient: Floats) -> Floats:
        """What the penalty and the bounds leave of the log-likelihood's gradient. It is 0 at the optimum."""
        gradient = gradient - self.ridge * coef
        if not self.cornered.any():
            return gradient
        lasso = self.lasso * (1 + SLACK * (coef == 0))
        rising, falling = gradient - np.where(coef >= 0, lasso, -lasso), gradient - np.where(coef > 0, lasso, -lasso)
        return np.asarray(
            np.maximum(rising, 0.0) * (coef < self.upper) + np.minimum(falling, 0.0) * (coef > self.lower)
        )

    def at_corner(self, coef: Floats) -> np.ndarray:
        return np.asarray((coef == 0) & (self.lasso > 0) | (coef <= self.lower) | (coef >= self.upper))

    def box(self, coef: Floats, subgradient: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest values that a step may reach without turning a corner."""
        signs = np.sign(np.where(coef == 0, subgradient, coef)) * (self.lasso > 0)
        low = np.where(signs > 0, np.maximum(self.lower, 0.0), self.lower)
        return low, np.where(signs < 0, np.minimum(self.upper, 0.0), self.upper)

    def objective(self, point: Point) -> float:
        coef = point.coef
        return point.terms.loss + inner_product(self.lasso * np.sign(coef) + 0.5 * self.ridge * coef, coef)


class Newton:
    """What carries over between steps. `squares` (1 + p,) are the columns' weighted sums of squares."""

    def __init__(self, matrix: Matrix, row_terms: RowTerms, squares: Floats, intercept: bool) -> None:
        self.matrix, self.row_terms, self.squares, self.intercept = matrix, row_terms, squares, intercept
        self.linear, self.damping, self.products, self.spent = bool(row_terms.m.linear), 1e-2, 0, 0.0
        self.diagonal: Diagonal
        self.loss_at_diagonal = np.inf
        self.row_space: RowSpace | None = None

    def distance(self, point: Point, penalty: Penalty, gradient: Floats) -> float:
        """An estimate of twice the objective's excess over its minimum."""
        first = self.loss_at_diagonal == np.inf
        fallen = 0.98 if penalty.cornered.any() else 0.1 if self.row_space else 0.6 if self.matrix.dense else 0.9
        if first or (not self.linear and point.terms.loss < fallen * self.loss_at_diagonal):
            self.diagonal = Diagonal(self.matrix, point.terms.curvature, self.intercept)
            self.loss_at_diagonal = point.terms.loss
        if first:
            self.first_diagonal = self.diagonal.diagonal
        return inner_product(gradient, self.diagonal.inverse(gradient != 0, penalty.ridge)(gradient))

    def _consider_row_space(self, point: Point, penalty: Penalty) -> None:
        """Turn to the exact inverse once it costs no more than conjugate gradients have, or are likely to."""
        (predictors, n), size, product = point.eta.shape, point.eta.size, self.matrix.work
        if self.row_space is None and size <= _LARGEST_ROW_SPACE and penalty.ridge.any():
            factorings = 1 if self.linear and not penalty.cornered.any() else 6
            work = n * product / 10 + factorings * size * size * (size / 3 + 100 * predictors)
            if work <= 40 * (2 * predictors * product + _CALL) + self.spent * (3 if factorings == 1 else 1):
                self.row_space = RowSpace(self.matrix, predictors, self.squares)

    def _equations(self, point: Point, penalty: Penalty, gradient: Floats, free: np.ndarray) -> Equations:
        """Damping makes up for the Hessian's lack of rank, and keeps a lasso's signs from changing wildly.

        It shortens steps, and so leaves the point that they converge to as it is.
        """
        ridge, curvature, added = penalty.ridge, point.terms.curvature, _LEAST_DAMPING * self.diagonal.diagonal
        if penalty.cornered.any():  # Rows that are certain have no curvature, but their columns need damping too.
            added = self.damping * (self.diagonal.diagonal + 0.01 * self.first_diagonal) * penalty.cornered
        elif self.row_space:  # Its rounding errors grow as the ridge shrinks, but fall with the step.
            added = max(1e-3 * self.damping, _LEAST_DAMPING) * self.diagonal.diagonal
        if self.row_space is None:
            return Equations(self.matrix, curvature, np.maximum(ridge, added), gradient)
        # Ridges that all grow by one factor leave the products of the rows as they are.
        ratios = (added / ridge)[free & (ridge > 0)]
        growth = max(1.0, float(np.median(ratios)) if len(ratios) else 0.0)
        self.row_space.take(curvature, penalty.alpha * growth)
        return Equations(self.matrix, curvature, ridge * growth, gradient)

    def _solve(self, equations: Equations, room: list[Floats], free: np.ndarray, share: float) -> None:
        """Slopes that the step would carry beyond their `room` stop there, and the others are solved for again."""
        step, preconditioner, shifted = equations.step, self.row_space or self.diagonal, False
        for _ in range(_MOST_FACES):
            equations.solve(preconditioner.inverse(free, equations.ridge), share, min(100 + self.products // 2, 2000))
            if not room or not (crossed := free & ((allowed := step.clip(*room)) != step)).any():
                break
            back, free = (allowed - step) * crossed, free & ~crossed
            back[:, 0] = -np.einsum("j,ij->i", self.diagonal.centres, back)
            equations.shift(back)
            step[crossed], shifted = allowed[crossed], True
        if shifted:  # The sum of long moves that cancel is inexact.
            equations.eta = self.matrix.times(step)
        self.products += equations.products
        self.spent += equations.products * (2 * len(step) * self.matrix.work + _CALL)

    def step(self, point: Point, penalty: Penalty, gradient: Floats, free: np.ndarray, share: float) -> Point:
        """Move the `free` coefficients, by equations solved to `share`. `gradient` is the `subgradient`."""
        self._consider_row_space(point, penalty)
        equations, coef = self._equations(point, penalty, gradient, free), point.coef
        box = penalty.box(coef, gradient) if penalty.cornered.any() else ()
        room = [end - coef for end in box]
        self._solve(equations, room, free, share)
        if not (gain := equations.gain) > 0.0:
            self.damping = max(16.0 * self.damping, 1e-8)
            if self.row_space and not box:  # Only rounding errors in the inverse can be to blame.
                self.row_space.least *= 100.0
            return point

        def moved(length: float) -> tuple[float, Point]:
            step, eta = length * equations.step, point.eta + length * equations.eta
            reached = coef + step
            for end, distance in zip(box, room, strict=True):  # The sum may miss a bound by a rounding error.
                reached = np.where(step == distance, end, reached)
            new = Point(reached, eta, self.row_terms.at(eta))
            return penalty.objective(new), new

        before, length = penalty.objective(point), 1.0
        after, new = moved(length)
        # The terms of a likelihood's loss can cancel, and keep rounding errors of about this size.
        cancelled = 0.0 if self.linear else inner_product(point.terms.curvature, 1.0 + np.abs(point.eta))
        while not after <= before * (1.0 + 1e-13) + 1e-15 * (self.loss_at_diagonal + cancelled):
            after, new = moved(length) if (length := length / 2) > 1e-18 else (before, point)
        self.damping = max(self.damping / 4.0, _LEAST_DAMPING) if length == 1.0 else max(4.0 * self.damping, 1e-6)
        # Where the curvature fades, as it does when classes part, the step is too short.
        while not box and length >= 1.0 and before - after > 1.05 * gain > 1e-9 * before:
            further, beyond = moved(length := 1.5 * length)
            if not further < after:
                break
            after, new = further, beyond
        return new
