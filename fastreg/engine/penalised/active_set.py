"""The exact minimum of a quadratic plus the elastic net, by an active-set method with an updated factor.

Parameters in `m.frozen` rest at zero, and the others keep the signs in `m.signs`. One joins or leaves for the
cost of a product with the `root`, so a solution near the last one is cheap even for correlated columns.
"""

import math

from ..fitting.cholesky import TRUSTED
from ..linalg.products import add_multiple, copy, dot, fill
from ..runtime.jit import inline, inner
from ..runtime.views import Floats
from .inverse_factor import DAMPING, add_inverse, admit, refactor, retire
from .state import ActiveSet, Penalised

SLACK = 1e-10
"""A parameter stays at zero until its gradient exceeds its threshold by this share."""

ROUNDING = 1e-15
"""The error of a sum, as a share of the size of its terms."""


@inline
def is_pinned(m: ActiveSet, j: int) -> bool:
    """Whether a parameter must stay at zero: its column is empty, or it is softmax's first intercept."""
    return not m.norms[j] or (j == 0 and m.intercept and m.predictors > 1)


@inline
def gradient_noise(m: ActiveSet) -> float:
    """The rounding error of a gradient, for each unit of its column's norm."""
    size = math.sqrt(2.0 * m.null_loss + (0.0 if m.linear else m.weight))
    for j in range(m.parameters):
        size += m.norms[j] * abs(m.coef[j])
    return ROUNDING * size


@inner
def _worst_frozen(m: ActiveSet, pull: Floats, noise: float) -> int:
    """The frozen parameter whose gradient most exceeds its threshold, or -1."""
    worst, most, frozen, lasso, norms = -1, noise, m.frozen, m.lasso, m.norms
    for j in range(m.parameters):
        excess = abs(pull[j]) - (1.0 + SLACK) * lasso[j]
        if excess > most * norms[j] and frozen[j] and not is_pinned(m, j):
            worst, most = j, excess / norms[j]
    return worst


@inner
def _add_product(m: ActiveSet, sign: float, vector: Floats, out: Floats) -> None:
    """out += sign hessian vector."""
    hessian, size = m.hessian, m.parameters
    for j in range(size):
        if vector[j]:
            add_multiple(out, sign * vector[j], hessian[j], size)


@inner
def _move(m: ActiveSet, pull: Floats, joining: int, hasty: bool) -> bool:
    """Head for the minimum under the present signs, and return whether a parameter reached zero on the way.

    `joining`, unless it is -1, is first freed. The others are then at their minimum, so the way is the root's
    new row. A `hasty` move trusts a well-conditioned root for what becomes of the free parameters' `pull`.
    """
    size, way, change, net = m.parameters, m.spare[1], m.spare[2], m.spare[3]
    hessian, frozen, lasso, signs, coef = m.hessian, m.frozen, m.lasso, m.signs, m.coef
    fill(way, size, 0.0)
    fill(change, size, 0.0)
    fill(net, size, 0.0)
    if joining >= 0:
        way[joining] = signs[joining] = math.copysign(1.0, pull[joining])
        add_inverse(m, -way[joining], hessian[joining], way)
    for j in range(size):
        net[j] = 0.0 if frozen[j] and j != joining else pull[j] - lasso[j] * signs[j]
    if joining < 0:
        add_inverse(m, 1.0, net, way)
    uncancelled = 0.0
    for j in range(size):
        uncancelled += way[j] * way[j] * (m.norms[j] * m.norms[j] + m.ridge[j]) if way[j] else 0.0
    if not uncancelled:
        return False
    hasty &= m.amplification < TRUSTED and 2 * m.member_count > size
    if hasty and (joining < 0 or uncancelled < TRUSTED * way[joining] * dot(way, hessian[joining], size)):
        for j in range(size):
            change[j] = dot(way, hessian[j], size) if frozen[j] else net[j] * (joining < 0)
    else:
        _add_product(m, 1.0, way, change)
    curvature = max(dot(way, change, size), DAMPING * uncancelled)
    if joining >= 0:
        m.amplification = max(m.amplification, uncancelled / curvature)
        admit(m, joining, way, curvature)

    length, leaving = max(dot(way, net, size) / curvature, 0.0), -1
    for j in range(size):
        if abs(coef[j]) <= -length * way[j] * signs[j] and lasso[j] and way[j] * signs[j] < 0.0:
            length, leaving = abs(coef[j] / way[j]), j
    add_multiple(coef, length, way, size)
    add_multiple(pull, -length, change, size)
    if leaving >= 0:
        coef[leaving] = 0.0
        retire(m, leaving)
    return leaving >= 0


@inline
def _reset_pull(m: Penalised, pull: Floats) -> None:
    """Minus the smooth part's gradient at `m.step`, where the moves start."""
    fill(pull, m.parameters, 0.0)
    for j in range(m.parameters):
        pull[j] = m.gradient[j] - m.ridge[j] * m.step[j]


@inner
def minimise(m: ActiveSet, scratch: Floats) -> None:
    """Move `m.coef` by `m.step` to the minimum of the penalty plus the loss's quadratic model.

    `m.loss` and `m.gradient` follow that model to the new point, and `m.decrement` gets step' hessian step.
    `m.spare[0]` is left with hessian step, for `root.learn`. `scratch` is like `m.hessian`.
    """
    size, pull, joining, moves = m.parameters, m.spare[0], -1, 0
    if not m.factored:
        for j in range(size):
            m.frozen[j] = is_pinned(m, j) or (m.lasso[j] > 0.0 and m.coef[j] == 0.0)
            m.signs[j] = math.copysign(1.0, m.coef[j])
        refactor(m, scratch)
    copy(m.step, m.coef, size)
    _reset_pull(m, pull)
    while moves < 20 * size + 100:  # Each move lowers the objective, so only rounding could make them cycle.
        blocked = _move(m, pull, joining, moves > 0)
        joining, moves = -1 if blocked else _worst_frozen(m, pull, gradient_noise(m)), moves + 1
        if joining < 0 and not blocked:
            break
    if moves > 1:  # Hasty moves leave their errors out of `pull`.
        _reset_pull(m, pull)
    for j in range(size):
        m.step[j] = m.coef[j] - m.step[j]
    if moves > 1:
        _add_product(m, -1.0, m.step, pull)
    m.decrement = 0.0
    for j in range(size):
        step, damped = m.step[j], m.hessian[j, j] - m.norms[j] * m.norms[j] - m.ridge[j]
        gradient = pull[j] + m.ridge[j] * m.coef[j] + damped * step
        m.loss -= 0.5 * (m.gradient[j] + gradient) * step
        pull[j] = m.gradient[j] - gradient + m.ridge[j] * step
        m.decrement += pull[j] * step
        m.gradient[j] = gradient
