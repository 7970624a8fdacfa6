"""The exact minimum of a quadratic plus the elastic net, within bounds, by an active-set method.

Parameters in `m.frozen` rest at zero or at a bound, and the others keep the signs in `m.signs`. One joins or leaves
for the cost of a product with the factor, so a solution near the last one is cheap even for correlated columns.
"""

import math

from ..fitting.cholesky import TRUSTED
from ..linalg.products import add_multiple, copy, dot, fill
from ..runtime.jit import inline, inner
from ..runtime.views import Floats
from .inverse_factor import DAMPING, add_inverse, admit, refactor, retire
from .penalty import has_no_baseline, subgradient, within_bounds
from .state import ActiveSet

SLACK = 1e-10
"""A parameter stays at zero until its gradient exceeds its threshold by this share."""

ROUNDING = 1e-15
"""The error of a sum, as a share of the size of its terms."""


@inline
def is_pinned(m: ActiveSet, j: int) -> bool:
    """Whether a parameter must stay put: its column is empty, or it is unpenalised and softmax's baseline."""
    return not m.norms[j] or (j < m.columns and has_no_baseline(m, j) and not m.penalty_weights[j])


@inline
def gradient_noise(m: ActiveSet) -> float:
    """The rounding error of a gradient, for each unit of its column's norm."""
    size = math.sqrt(2.0 * m.null_loss + (0.0 if m.linear else m.loss_scale))
    for j in range(m.parameters):
        size += m.norms[j] * abs(m.coef[j])
    return ROUNDING * size


@inner
def _worst_frozen(m: ActiveSet) -> int:
    """The frozen parameter that is furthest from its optimality condition, or -1."""
    worst, most, frozen, lasso, norms = -1, gradient_noise(m), m.frozen, m.lasso, m.norms
    gradient, coef = m.smooth_gradient, m.coef
    for j in range(m.parameters):
        # The first test is a quick bound on the excess.
        if abs(gradient[j]) - (-lasso[j] if coef[j] else lasso[j]) > most * norms[j] and frozen[j]:
            excess = abs(subgradient(m, j, gradient[j], lasso[j])) - SLACK * lasso[j]
            if excess > most * norms[j] and not is_pinned(m, j):
                worst, most = j, excess / norms[j]
    return worst


@inner
def _add_product(m: ActiveSet, sign: float, vector: Floats, out: Floats) -> None:
    """out += sign hessian vector."""
    hessian, size = m.hessian, m.parameters
    for j in range(size):
        if vector[j]:
            add_multiple(out, sign * vector[j], hessian[j], size)


@inline
def _first_barrier(m: ActiveSet, length: float) -> tuple[float, int, float]:
    """How much of a move's `length` is free, which member then stops or -1, and where: at a bound, or at zero."""
    search, coef, lasso, signs, lower, upper = m.search, m.coef, m.lasso, m.signs, m.lower_bounds, m.upper_bounds
    leaving, place = -1, 0.0
    for j in range(m.parameters):
        bound = upper[j] if search[j] > 0.0 else lower[j]
        barrier = 0.0 if (lasso[j] > 0.0) & (bound * signs[j] < 0.0) else bound
        if abs(barrier - coef[j]) <= length * abs(search[j]) and search[j]:
            length, leaving, place = abs((barrier - coef[j]) / search[j]), j, barrier
    return length, leaving, place


@inner
def _move(m: ActiveSet, joining: int, approximate: bool) -> bool:
    """Head for the minimum over the members, and return whether one of them met its barrier on the way.

    `joining`, unless it is -1, is first freed. The others are then at their minimum, so the direction is the factor's
    new row. An `approximate` move trusts a well-conditioned factor for what becomes of the members' gradient.
    """
    size, search, change, reduced = m.parameters, m.search, m.hessian_search, m.reduced_gradient
    hessian, frozen, lasso, signs, coef, gradient = m.hessian, m.frozen, m.lasso, m.signs, m.coef, m.smooth_gradient
    fill(search, size, 0.0)
    fill(change, size, 0.0)
    fill(reduced, size, 0.0)
    if joining >= 0:
        search[joining] = math.copysign(1.0, subgradient(m, joining, gradient[joining], lasso[joining]))
        signs[joining] = math.copysign(1.0, coef[joining]) if coef[joining] else search[joining]
        add_inverse(m, -search[joining], hessian[joining], search)
    for j in range(size):
        reduced[j] = 0.0 if frozen[j] and j != joining else gradient[j] - lasso[j] * signs[j]
    if joining < 0:
        add_inverse(m, 1.0, reduced, search)
    uncancelled = 0.0
    for j in range(size):
        uncancelled += search[j] * search[j] * (m.norms[j] * m.norms[j] + m.ridge[j]) if search[j] else 0.0
    if not uncancelled:
        return False
    approximate &= m.amplification < TRUSTED and 2 * m.member_count > size
    if approximate and (joining < 0 or uncancelled < TRUSTED * search[joining] * dot(search, hessian[joining], size)):
        for j in range(size):
            change[j] = dot(search, hessian[j], size) if frozen[j] else reduced[j] * (joining < 0)
    else:
        _add_product(m, 1.0, search, change)
    curvature = max(dot(search, change, size), DAMPING * uncancelled)
    if joining >= 0:
        m.amplification = max(m.amplification, uncancelled / curvature)
        admit(m, joining, search, curvature)

    length, leaving, place = _first_barrier(m, max(dot(search, reduced, size) / curvature, 0.0))
    add_multiple(coef, length, search, size)
    add_multiple(gradient, -length, change, size)
    if leaving >= 0:
        coef[leaving] = place
        retire(m, leaving)
    return leaving >= 0


@inline
def _reset_gradient(m: ActiveSet) -> None:
    """Take `m.smooth_gradient` back to `m.step`, which holds the point where the moves start."""
    fill(m.smooth_gradient, m.parameters, 0.0)
    for j in range(m.parameters):
        m.smooth_gradient[j] = m.gradient[j] - m.ridge[j] * m.step[j]


@inner
def minimise(m: ActiveSet, scratch: Floats) -> None:
    """Move `m.coef` by `m.step` to the minimum of the penalty plus the loss's quadratic model.

    `m.loss` and `m.gradient` follow that model to the new point, and `m.decrement` gets step' hessian step.
    `scratch` is like `m.hessian`.
    """
    size, joining, moves = m.parameters, -1, 0
    if not m.factored:
        for j in range(size):
            inside = m.lower_bounds[j] < m.coef[j] < m.upper_bounds[j]
            m.frozen[j] = is_pinned(m, j) or not inside or (m.lasso[j] > 0.0 and m.coef[j] == 0.0)
            m.signs[j] = math.copysign(1.0, m.coef[j])
        refactor(m, scratch)
    copy(m.step, m.coef, size)
    _reset_gradient(m)
    m.exact = False
    while not m.exact and moves < 20 * size + 100:  # Each lowers the objective, so only rounding could make a cycle.
        blocked = _move(m, joining, moves > 0)
        joining, moves = -1 if blocked else _worst_frozen(m), moves + 1
        m.exact = joining < 0 and not blocked
    if moves > 1:  # Approximate moves leave their errors out of the gradient.
        _reset_gradient(m)
    for j in range(size):
        m.coef[j] = within_bounds(m, j, m.coef[j])
        m.step[j] = m.coef[j] - m.step[j]
    if moves > 1:
        _add_product(m, -1.0, m.step, m.smooth_gradient)
    m.decrement = 0.0
    for j in range(size):
        step, damped = m.step[j], m.hessian[j, j] - m.norms[j] * m.norms[j] - m.ridge[j]
        gradient = m.smooth_gradient[j] + m.ridge[j] * m.coef[j] + damped * step
        m.loss -= 0.5 * (m.gradient[j] + gradient) * step
        m.hessian_step[j] = m.gradient[j] - gradient + m.ridge[j] * step
        m.decrement += m.hessian_step[j] * step
        m.gradient[j] = gradient
