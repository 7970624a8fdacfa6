"""What the fallback solvers keep beside a `Model`."""

from ..rows.state import Model
from ..runtime.structs import floats
from ..runtime.views import Floats

HISTORY = 6
"""Steps that Firth's quasi-Newton method remembers."""


class Fallback(Model):
    """A model that may be ill-conditioned, aliased or separated, or have the rarer options."""

    origin: Floats = floats("tile_rows")  # The first shift and extents, kept when the basis changes.
    spread: Floats = floats("tile_rows")
    basis_low: Floats = floats("order", "order")

    accepted: Floats = floats("order")  # The separating direction that has been proved,
    released: float  # and the number of margins that it raises.
    null_vectors: Floats = floats("order", "order")

    objective: float  # The loss with Firth's penalty.
    first_minimum: Floats = floats("order")
    second_start: Floats = floats("order")
    past_steps: Floats = floats(HISTORY, "order")
    past_changes: Floats = floats(HISTORY, "order")
    past_weights: Floats = floats(2, HISTORY)
