"""How a design's columns follow from the levels of its categoricals, and so which columns a model has.

A model has the columns that a call on its rows alone would make. They are always some of the design's: those of
the levels that it meets, less those of its own baselines.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.runtime.views import Integers

Levels = tuple[Any, ...]
"""For each categorical, an array (models, any) of the levels that each model meets, in rising order."""


class Axis(NamedTuple):
    """One factor of a product: indicators of categorical number `factor`, or if that is negative other columns."""

    width: int
    factor: int = -1
    reduced: bool = False  # Whether the baseline has no indicator.


class Crossing(NamedTuple):
    """After the intercept come the columns of each product, with its first axis changing fastest."""

    intercept: bool
    products: tuple[tuple[Axis, ...], ...]
    counts: tuple[int, ...]  # Of each categorical: the number of its levels,
    baselines: tuple[int, ...]  # and the design's baseline.

    @property
    def columns(self) -> int:
        """The number of the design's columns."""
        return self.intercept + sum(math.prod(axis.width for axis in product) for product in self.products)

    def followed_by(self, columns: int) -> Crossing:
        """That of a design with so many more columns of numbers."""
        return self._replace(products=self.products + ((Axis(columns),),) * bool(columns))

    def every_level(self, count: int) -> Levels:
        """The levels of models that lack none."""
        return tuple(np.broadcast_to(np.arange(levels, dtype=np.int32), (count, levels)) for levels in self.counts)

    def own_baselines(self, levels: Levels) -> list[Integers]:
        """For each categorical and model: the design's baseline if the model meets it, or else its first level."""
        pairs = zip(levels, self.baselines, strict=True)
        return [np.where((met == baseline).any(axis=1), baseline, met[:, 0]) for met, baseline in pairs]

    def own_columns(self, levels: Levels) -> Integers:
        """(models, any): the columns that each model estimates, in rising order."""
        others = [
            met[met != baseline[:, None]].reshape(len(met), met.shape[1] - 1)
            for met, baseline in zip(levels, self.own_baselines(levels), strict=True)
        ]
        return self._cross(levels, others)

    def met_columns(self, levels: Levels) -> Integers:
        """Like `own_columns` with those of the models' own baselines, and a negative number for what has no column."""
        return self._cross(levels, levels)

    def _cross(self, levels: Levels, reduced_levels: Sequence[Any]) -> Integers:
        count, first, beyond = len(levels[0]), int(self.intercept), -self.columns
        found = [np.zeros((count, first), np.int64)]
        for product in self.products:
            columns, stride = np.full((count, 1), first), 1
            for width, factor, reduced in product:
                along = np.arange(width)[None] if factor < 0 else (reduced_levels if reduced else levels)[factor]
                if reduced:
                    baseline = self.baselines[factor]
                    along = np.where(along == baseline, beyond, along - (along > baseline))
                columns = stride * along[:, :, None].astype(np.int64) + columns[:, None]
                columns, stride = columns.reshape(count, columns.shape[1] * columns.shape[2]), stride * width
            found.append(columns)
            first += stride
        return np.hstack(found)

    def measured_from(self, factor: int) -> Any:
        """(columns,): whether a column's coefficient changes its meaning with a categorical's baseline.

        That is so for the products in which it is reduced, and for those that take up their baseline's effect.
        """

        def names(product: Sequence[Axis], first: bool) -> set[Any]:
            return {axis.factor for axis in product if axis.factor < 0 or axis.reduced or not first}

        products = [()] * self.intercept + list(self.products)
        reduced = [product for product in products if Axis(self.counts[factor] - 1, factor, True) in product]
        margins = [names(product, False) - {factor} for product in reduced]
        changes = [
            product in reduced or any(names(product, True) <= margin <= names(product, False) for margin in margins)
            for product in products
        ]
        return np.repeat(changes, [math.prod(axis.width for axis in product) for product in products])
