"""Newton's step in the slopes, and which columns the effects and the earlier columns explain."""

from typing import NamedTuple

import numpy as np

from ...engine.runtime.views import Floats
from ...inputs.columns import Array

_SINGULAR = 1e-13
"""A column is aliased if what is left of it has under this share of the squares that cancel; or 1e-14 of its norm."""


class Elimination(NamedTuple):
    """Row j of `basis` (models, q + 1, q + 1) is column j less its regression on the earlier `trusted` ones.

    The last column is the working residual. A column that is neither `trusted` nor `aliased` needs a better
    projection to tell. `errors` bounds what the projection adds to each pivot, as a share of it.
    """

    basis: Floats
    trusted: Array
    aliased: Array
    errors: Floats
    margins: Floats  # Each pivot over the largest that counts as aliased.
    sizes: Floats  # The norm of each column, without the effects.


def eliminate(before: Floats, removed: Floats, errors: Floats, given: Floats) -> Elimination:
    """Factor the Gram matrices ``before - removed`` (models, q + 1, q + 1), of which `before` has the upper triangle.

    `errors` (models, q + 1) are the squared errors of the projection, and `given` the columns' original norms.
    """
    count, size = given.shape
    gram = np.triu(before - removed)
    gram += np.triu(gram, 1).swapaxes(1, 2)
    basis, left = np.tile(np.eye(size), (count, 1, 1)), np.einsum("bjj->bj", gram)
    sizes, lost = np.sqrt(abs(left)), np.sqrt(abs(np.einsum("bjj->bj", removed)))
    norms = np.stack([sizes, given, lost, np.sqrt(errors) + 1e-14 * lost], axis=-1)
    limits, doubts, shares = np.empty((3, count, size))
    for j in range(size):
        cancelled, original, taken, noise = np.einsum("bk,bkn->nb", abs(basis[:, j]), norms) ** 2
        limits[:, j], doubts[:, j] = _SINGULAR * (cancelled + 1e-15 * original), 100 * noise + _SINGULAR * taken
        shares[:, j] = np.where(noise <= 1e-22 * cancelled, 0.0, noise / left[:, j])  # No projection does better.
        trusted = left[:, j] > limits[:, j] + doubts[:, j]
        multipliers = np.where(trusted[:, None], gram[:, j, j + 1 :] / left[:, j, None], 0.0)[:, :, None]
        gram[:, j + 1 :, j + 1 :] -= multipliers * gram[:, j, None, j + 1 :]
        basis[:, j + 1 :, : j + 1] -= multipliers * basis[:, j, None, : j + 1]
    trusted = left > limits + doubts
    return Elimination(basis, trusted, ~trusted & (doubts <= limits), shares, left / limits, sizes)
