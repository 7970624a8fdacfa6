"""The exact minimum of a quadratic plus the elastic net, by an active-set method with an updated factor.

Parameters in `m.frozen` rest at zero, and the others keep the signs in `m.signs`. The rows R of `m.inverse` that
belong to the latter satisfy R'R = the inverse of their part of `m.hessian`. A parameter joins or leaves for the
cost of one product with R, so a solution that is near the last one is cheap however correlated the columns are.
"""

import math

from ..engine.cholesky import factor
from ..engine.jit import inline, inner
from ..engine.products import add_multiple, clear, copy, dot, fill
from ..engine.records import take_root
from ..engine.state import Model
from ..engine.views import Floats

DAMPING = 1e-13
"""This share of its diagonal is added to the Hessian, which may be singular. It shortens steps, and so leaves
the point that they converge to as it is."""

SLACK = 1e-10
"""A parameter stays at zero until its gradient exceeds its threshold by this share."""

ROUNDING = 1e-15
"""The error of a sum, as a share of the size of its terms."""


@inline
def is_pinned(m: Model, j: int) -> bool:
    """Whether a parameter must stay at zero: its column is empty, or it is the first of softmax's intercepts."""
    return not m.norms[j] or (j == 0 and m.intercept and m.predictors > 1)


@inline
def gradient_noise(m: Model) -> float:
    """The rounding error of a gradient, for each unit of its column's norm."""
    size = math.sqrt(2.0 * m.null_loss + (0.0 if m.linear else m.weight))
    for j in range(m.parameters):
        size += m.norms[j] * abs(m.coef[j])
    return ROUNDING * size


@inner
def _refactor(m: Model) -> None:
    """Factor afresh, for the parameters that are not zero or have no threshold."""
    for j in range(m.parameters):
        m.frozen[j] = is_pinned(m, j) or (m.lasso[j] > 0.0 and m.coef[j] == 0.0)
        m.signs[j] = math.copysign(1.0, m.coef[j])
    damping = DAMPING
    while damping < 1.0:
        for j in range(m.parameters):
            m.hessian[j, j] = m.norms[j] * m.norms[j] * (1.0 + damping) + m.ridge[j] + (m.norms[j] == 0.0)
        clear(m.inverse, m.parameters)
        factor(m, m.hessian, m.parameters, math.inf)
        damping = 1.0 if m.amplification < math.inf else 100.0 * damping
    take_root(m, 1.0)
    m.factored = True


@inner
def _add_inverse(m: Model, sign: float, vector: Floats, out: Floats) -> None:
    """out += sign R'R vector."""
    for i in range(m.parameters):
        if not m.frozen[i]:
            add_multiple(out, sign * dot(m.inverse[i], vector, m.parameters), m.inverse[i], m.parameters)


@inner
def learn(m: Model, gradient: Floats) -> None:
    """Correct the Hessian and R by the BFGS formula, now that `m.step` has led to `gradient`, not `m.gradient`.

    With s the step, h = hessian s and y its true value, hessian += y y' / y's - h h' / h's and R -= R q s'.
    """
    size, step, believed, true, q = m.parameters, m.step, m.spare[1], m.spare[2], m.spare[3]
    fill(believed, size, 0.0)
    fill(true, size, 0.0)
    for j in range(size):
        if step[j]:
            add_multiple(believed, step[j], m.hessian[j], size)
    for j in range(size):
        if step[j] and m.frozen[j]:
            return
        true[j] = believed[j] + m.gradient[j] - gradient[j]
    old, new = dot(believed, step, size), dot(true, step, size)
    if not (0.5 * old < new < 2.0 * old and old > 1e-20 * m.null_loss):
        return
    fill(q, size, 0.0)
    add_multiple(q, 1.0 / new, true, size)
    add_multiple(q, -1.0 / math.sqrt(old * new), believed, size)
    for i in range(size):
        add_multiple(m.hessian[i], true[i] / new, true, size)
        add_multiple(m.hessian[i], -believed[i] / old, believed, size)
        square = m.norms[i] * m.norms[i]
        grown = square + true[i] * true[i] / new - believed[i] * believed[i] / old
        m.norms[i] = math.sqrt(max(grown, 0.25 * square)) if square else 0.0
        if not m.frozen[i]:
            add_multiple(m.inverse[i], -dot(m.inverse[i], q, size), step, size)


@inner
def _retire(m: Model, j: int) -> None:
    """Freeze parameter j. A reflection of the rows of R gathers column j into row j, which is then dropped."""
    size, root, mixed = m.parameters, m.inverse, m.spare[3]
    fill(mixed, size, 0.0)
    for i in range(size):
        if not m.frozen[i] and root[i, j]:
            add_multiple(mixed, root[i, j], root[i], size)
    norm = math.copysign(math.sqrt(mixed[j]), root[j, j])
    multiple = -1.0 / (norm * (norm + root[j, j]))
    add_multiple(mixed, norm, root[j], size)
    m.frozen[j], m.coef[j] = True, 0.0
    for i in range(size):
        if not m.frozen[i] and root[i, j]:
            add_multiple(root[i], multiple * root[i, j], mixed, size)
            root[i, j] = 0.0


@inner
def _worst_frozen(m: Model, pull: Floats) -> int:
    """The frozen parameter whose gradient most exceeds its threshold, or -1."""
    worst, most = -1, gradient_noise(m)
    for j in range(m.parameters):
        excess = abs(pull[j]) - (1.0 + SLACK) * m.lasso[j]
        if m.frozen[j] and excess > most * m.norms[j] and not is_pinned(m, j):
            worst, most = j, excess / m.norms[j]
    return worst


@inner
def _move(m: Model, pull: Floats, joining: int) -> bool:
    """Head for the minimum under the present signs, and return whether a parameter reached zero on the way.

    `joining`, unless it is -1, is first freed. The others are then at their minimum, so the way is R's new row.
    """
    size, way, change, net = m.parameters, m.spare[1], m.spare[2], m.spare[3]
    fill(way, size, 0.0)
    fill(change, size, 0.0)
    fill(net, size, 0.0)
    if joining >= 0:
        way[joining] = m.signs[joining] = math.copysign(1.0, pull[joining])
        _add_inverse(m, -way[joining], m.hessian[joining], way)
        m.frozen[joining] = False
    for j in range(size):
        net[j] = 0.0 if m.frozen[j] else pull[j] - m.lasso[j] * m.signs[j]
    if joining < 0:
        _add_inverse(m, 1.0, net, way)
    uncancelled = 0.0
    for j in range(size):
        if way[j]:
            add_multiple(change, way[j], m.hessian[j], size)
            uncancelled += way[j] * way[j] * m.hessian[j, j]
    if not uncancelled:
        return False
    curvature = max(dot(way, change, size), DAMPING * uncancelled)
    if joining >= 0:
        m.amplification = max(m.amplification, uncancelled / curvature)
        fill(m.inverse[joining], size, 0.0)
        add_multiple(m.inverse[joining], 1.0 / math.sqrt(curvature), way, size)

    length, leaving = max(dot(way, net, size) / curvature, 0.0), -1
    for j in range(size):
        if m.lasso[j] and way[j] * m.signs[j] < 0.0 and abs(m.coef[j]) <= length * abs(way[j]):
            length, leaving = abs(m.coef[j] / way[j]), j
    add_multiple(m.coef, length, way, size)
    add_multiple(pull, -length, change, size)
    if leaving >= 0:
        _retire(m, leaving)
    return leaving >= 0


@inner
def minimise(m: Model) -> None:
    """Move `m.coef` by `m.step` to the minimum of the penalty plus the loss's quadratic model.

    `m.loss` and `m.gradient` follow that model to the new point, and `m.decrement` gets step' hessian step.
    """
    size, pull = m.parameters, m.spare[0]
    if not m.factored:
        _refactor(m)
    fill(pull, size, 0.0)
    copy(m.step, m.coef, size)
    for j in range(size):
        pull[j] = m.gradient[j] - m.ridge[j] * m.coef[j]
    joining = -1
    # Each move lowers the objective, so only rounding could make them cycle.
    for _ in range(20 * size + 100):
        blocked = _move(m, pull, joining)
        joining = -1 if blocked else _worst_frozen(m, pull)
        if joining < 0 and not blocked:
            break
    m.decrement = 0.0
    for j in range(size):
        step = m.step[j] = m.coef[j] - m.step[j]
        damped = m.hessian[j, j] - m.norms[j] * m.norms[j] - m.ridge[j]
        gradient = pull[j] + m.ridge[j] * m.coef[j] + damped * step
        m.loss -= 0.5 * (m.gradient[j] + gradient) * step
        m.decrement += (m.gradient[j] - gradient + m.ridge[j] * step) * step
        m.gradient[j] = gradient
