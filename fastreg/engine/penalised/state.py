"""What the penalised solver keeps beside a `Model`."""

from ..rows.state import Model
from ..runtime.structs import floats, integers
from ..runtime.views import Floats, Integers


class ActiveSet(Model):
    """A model with the penalty sum(lasso |coef| + ridge coef^2 / 2), on the scale of the total loss, and bounds.

    As everywhere in the engine, a gradient is that of the log-likelihood: it points down the loss.
    """

    centres: Floats = floats("tile_rows")  # Of the packed columns: their weighted means,
    deviations: Floats = floats("tile_rows")  # and standard deviations.
    scales: Floats = floats("order")  # What a parameter is multiplied by before it is penalised.
    penalty_weights: Floats = floats("order")
    lasso: Floats = floats("order")
    ridge: Floats = floats("order")
    lower_bounds: Floats = floats("order")
    upper_bounds: Floats = floats("order")

    hessian: Floats = floats("order", "order")  # Both triangles, with the ridge.
    norms: Floats = floats("order")  # The roots of its diagonal, without the ridge.
    factored: bool
    members: Integers = integers("order")  # The free parameters, in the order of joining.
    member_count: int
    square_order: int  # Of the leading block of the inverse factor that is not triangular.
    signs: Floats = floats("order")  # The side of zero that each member keeps to.

    # Of a move within the quadratic model.
    smooth_gradient: Floats = floats("order")  # With the ridge.
    reduced_gradient: Floats = floats("order")  # With the lasso too, and 0 for frozen parameters.
    search: Floats = floats("order")
    hessian_search: Floats = floats("order")

    # Of the last step.
    hessian_step: Floats = floats("order")
    secant: Floats = floats("order")  # What `hessian_step` turned out to be,
    correction: Floats = floats("order")  # and the change to the factor that follows.
    exact: bool  # Whether it reached the quadratic model's minimum.
    objective: float  # Before it.
    violation: float  # Of the optimality conditions, in `gradient_unit`s.
    contraction: float  # The share of the error that a step on an old Hessian leaves.

    solvable: bool
    lasting_status: int  # The flags that hold at every alpha.
    optimum: Floats = floats("order")  # Kept while `m.coef` probes along the `ray` for separation.
    ray: Floats = floats("order")
