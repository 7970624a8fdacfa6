"""What the penalised solvers keep beside a `Model`."""

from ..rows.state import Model
from ..runtime.structs import floats, integers
from ..runtime.views import Floats, Integers


class Penalised(Model):
    """A model with the penalty sum(lasso |coef| + ridge coef^2 / 2), on the scale of the total loss."""

    lasso: Floats = floats("order")
    ridge: Floats = floats("order")
    centres: Floats = floats("tile_rows")  # Of the packed columns: their weighted means,
    deviations: Floats = floats("tile_rows")  # and standard deviations.
    objective: float
    spare: Floats = floats(4, "order")


class ActiveSet(Penalised):
    """The state of proximal Newton steps."""

    hessian: Floats = floats("order", "order")  # Both triangles, with the ridge.
    norms: Floats = floats("order")  # The roots of its diagonal, without the ridge.
    signs: Floats = floats("order")
    factored: bool
    members: Integers = integers("order")  # The free parameters, in the order of joining.
    member_count: int
    square_order: int  # Of the leading block of the inverse factor that is not triangular.
    violation: float  # Of the optimality conditions, as a share of alpha.
    contraction: float  # The share of the error that a step on an old Hessian leaves.


class Descent(Penalised):
    """The state of gradient descent."""

    scales: Floats = floats("order")  # What standardises each column.
    rate: float
    momentum_steps: float  # Since Nesterov's method last turned back.
