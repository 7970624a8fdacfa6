"""What a solution with absorbed effects keeps among its extras.

The first four are `SparseRows` for each factor, in which a level's place is its number.
"""

import numpy as np

from ..engine.runtime.views import Floats, Integers

EFFECTS = "effects_{}"
"""The effect of each level that a model's rows have. It is NaN if all of them are separated."""

SETS = "effect_sets_{}"
"""Whole numbers whose sum over a row's levels is 0 if the fitted rows connect them."""

TIES = "effect_ties_{}"
"""The levels' part in a model's dependencies, mixed by `tie_weights`. A row that keeps them all has a sum of 0."""

DIRECTIONS = "effect_directions_{}"
"""The levels' part in the separating direction, which moves the furthest fitted row by 1."""

DROPPED = "rows_without_information"
"""(models, 2): the rows dropped for being alone in a level, and for a level at one end of the range."""

WITHIN = "within_deviance"
"""(models,): in least squares, the sum of squares that the effects alone leave."""

BEYOND = 1e300
"""The offset of a new row that separation makes certain. An infinite one would count as a bad value."""


def tie_weights(ordinals: Integers) -> Floats:
    """A weight for a model's first, second, ... dependency. They are unrelated, so that no breaches cancel."""
    return np.log(ordinals + 2.5)
