"""The mean response, or each class's probability, and its derivatives in the linear predictors.

The predictors are those of `fastreg.results.predict.rule_of`. Arrays of cells have a last axis of predictors.
"""

import functools
from collections.abc import Callable

import numpy as np

from ..engine.runtime.views import Floats
from .elementwise import elementwise
from .estimates import Estimates
from .new_rows import NewRows
from .predict import predict_cells

_LINK_WORK = 150.0


class Mean:
    """The mean of a family with one linear predictor, which counts as one class."""

    def __init__(self, e: Estimates, rows: NewRows) -> None:
        self.link, self.eta = e.spec.family.link, predict_cells(e, rows, link=True)[..., None]
        self.missing = np.isnan(self.eta[..., 0])

    @functools.cached_property
    def values(self) -> Floats:
        """(copies, length, classes)."""
        return elementwise(self.link.mean, self.eta, work=_LINK_WORK)

    def _derivative(self, function: Callable[[Floats], Floats]) -> Floats:
        """It is 0 in a separated row."""
        return elementwise(lambda eta: np.where(np.isinf(eta), 0.0, function(eta)), self.eta, work=_LINK_WORK)

    @functools.cached_property
    def _first(self) -> Floats:
        return self._derivative(self.link.slope)

    @functools.cached_property
    def _second(self) -> Floats:
        return self._derivative(self.link.second_slope)

    def slopes(self, label: int) -> Floats:
        """d value / d predictors, for one class."""
        return self._first

    def changes(self, move: Floats) -> Floats:
        """The derivative of `values` as the predictors change by `move`."""
        return self.slopes(0) * move

    def second_slopes(self, label: int, move: Floats | None) -> Floats:
        """The derivative of `slopes` as the predictors change by `move`, or one predictor by 1."""
        return self._second if move is None else self._second * move


class SoftmaxMean(Mean):
    """p = softmax(predictors)."""

    def __init__(self, e: Estimates, rows: NewRows) -> None:
        self.values = predict_cells(e, rows)
        self.missing = np.isnan(self.values[..., 0])

    def _others(self, label: int) -> Floats:
        """The class's indicator less p. Summing the other classes loses nothing when p is near 1."""
        others = -self.values
        others[..., label] = 0.0
        others[..., label] = -np.einsum("...k->...", others)  # `sum` is slow along a short axis.
        return others

    def slopes(self, label: int) -> Floats:
        return self.values[..., [label]] * self._others(label)

    def changes(self, move: Floats) -> Floats:
        p = self.values
        move = move - np.take_along_axis(move, p.argmax(axis=-1)[..., None], -1)  # So that p near 1 loses nothing.
        return np.asarray(p * (move - np.sum(p * move, axis=-1, keepdims=True)))

    def second_slopes(self, label: int, move: Floats | None) -> Floats:
        p, change = self.values, self.changes(np.asarray(move))
        return np.asarray(change[..., [label]] * self._others(label) - p[..., [label]] * change)


class CumulativeMean(Mean):
    """p = differences of logistic(predictors)."""

    def __init__(self, e: Estimates, rows: NewRows) -> None:
        self.values = p = predict_cells(e, rows)
        self.missing = np.isnan(p[..., 0])
        self.lower, self.upper = np.cumsum(p, axis=-1)[..., :-1], np.cumsum(p[..., ::-1], axis=-1)[..., -2::-1]

    def slopes(self, label: int) -> Floats:
        cuts = np.arange(self.lower.shape[-1])
        return np.asarray(self.lower * self.upper * (1.0 * (cuts == label) - (cuts == label - 1)))

    def changes(self, move: Floats) -> Floats:
        return np.diff(self.lower * self.upper * move, prepend=0.0, append=0.0)

    def second_slopes(self, label: int, move: Floats | None) -> Floats:
        return self.slopes(label) * (self.upper - self.lower) * np.asarray(move)


def mean_of(e: Estimates, rows: NewRows) -> Mean:
    """The mean of each cell."""
    family = e.spec.family
    return (SoftmaxMean if family.nominal else CumulativeMean if family.ordered else Mean)(e, rows)
