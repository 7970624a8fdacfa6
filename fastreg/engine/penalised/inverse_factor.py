"""A factor R, with R'R the inverse Hessian of the free parameters, which follows as they join and leave.

R lies in `m.inverse`, with a row and a column for each member, in the order of joining. It is lower
triangular but for a leading square block.
"""

import math

from ..fitting.cholesky import factor
from ..linalg.products import add_multiple, clear, copy, dot, fill
from ..runtime.jit import inner
from ..runtime.simd import LANES, fma
from ..runtime.views import Floats, load, store
from .state import ActiveSet

DAMPING = 1e-13
"""This share of its diagonal is added to the Hessian, which may be singular. It shortens steps, and so
leaves the point that they converge to as it is."""


@inner
def _gather(m: ActiveSet, vector: Floats, out: Floats) -> None:
    """out = the members' elements of `vector`, then zeros."""
    count, listed = m.member_count, m.members
    fill(out, count + 1, 0.0)
    for slot in range(count):
        out[slot] = vector[listed[slot]]


@inner
def refactor(m: ActiveSet, scratch: Floats) -> None:
    """Factor afresh, for the parameters that are not `m.frozen`. `scratch` is like `m.hessian`."""
    size, listed, count, damping = m.parameters, m.members, 0, DAMPING
    for j in range(size):
        listed[count] = j
        count += not m.frozen[j]
        m.frozen[j] = False  # The factorisation would take these for the members'.
    for a in range(count):
        row, target = m.hessian[listed[a]], scratch[a]
        for b in range(a, count):
            target[b] = row[listed[b]]
    while damping < 1.0:
        for j in range(size):
            m.hessian[j, j] = m.norms[j] * m.norms[j] * (1.0 + damping) + m.ridge[j] + (m.norms[j] == 0.0)
        for a in range(count):
            scratch[a, a] = m.hessian[listed[a], listed[a]]
        clear(m.inverse, count)
        factor(m, scratch, count, math.inf)
        damping = 1.0 if m.amplification < math.inf else 100.0 * damping
    for j in range(size):
        m.frozen[j] = True
    for a in range(count):
        multiple = math.sqrt(m.precision[a])
        for k in range(0, a + 1, LANES):
            store(m.inverse, (a, k), load(m.inverse, (a, k)) * multiple)
        m.frozen[listed[a]] = False
    m.member_count, m.square_order = count, 0
    m.factored = True


@inner
def add_inverse(m: ActiveSet, sign: float, vector: Floats, out: Floats) -> None:
    """out += sign R'R vector, over the members."""
    count, block, given, solved = m.member_count, m.square_order, m.scratch[0], m.scratch[1]
    _gather(m, vector, given)
    fill(solved, count, 0.0)
    for i in range(count):
        row, length = m.inverse[i], max(i + 1, block)
        add_multiple(solved, sign * dot(row, given, length), row, length)
    for slot in range(count):
        out[m.members[slot]] += solved[slot]


@inner
def admit(m: ActiveSet, j: int, search: Floats, curvature: float) -> None:
    """Free parameter j. `search` moves it and keeps the members at their minimum, and has this curvature."""
    count = m.member_count
    m.members[count], m.frozen[j] = j, False
    m.member_count += 1
    _gather(m, search, m.scratch[0])
    fill(m.inverse[count], m.parameters + 1, 0.0)
    add_multiple(m.inverse[count], 1.0 / math.sqrt(curvature), m.scratch[0], count + 1)


@inner
def retire(m: ActiveSet, j: int) -> None:
    """Freeze parameter j. Rotations gather its column into one row of R, and both are dropped."""
    count, block, rows, carried, slot = m.member_count, m.square_order, m.inverse, m.scratch[0], 0
    while m.members[slot] != j:
        slot += 1
    first = 0 if slot < block else slot
    copy(carried, rows[first], count)
    for i in range(first + 1, count):
        length, norm = max(i + 1, block), math.sqrt(carried[slot] ** 2 + rows[i, slot] ** 2)
        cosine, sine = (carried[slot] / norm, rows[i, slot] / norm) if norm else (1.0, 0.0)
        source, target = rows[i], rows[i - 1]
        for k in range(0, length, LANES):
            own, other = load(source, k), load(carried, k)
            store(target, k, fma(own, cosine, other * -sine))
            store(carried, k, fma(other, cosine, own * sine))
        for k in range(slot, length - 1):
            target[k] = target[k + 1]
        target[length - 1] = 0.0
    for k in range(slot, count - 1):
        m.members[k] = m.members[k + 1]
    m.frozen[j] = True
    m.member_count, m.square_order = count - 1, block - (slot < block)


@inner
def update_by_bfgs(m: ActiveSet, gradient: Floats) -> None:
    """Correct the Hessian and R by the BFGS formula: `m.step` has led to `gradient`, not to `m.gradient`.

    With s the step, h = hessian s and y its true value, hessian += y y' / y's - h h' / h's and R -= R q s'.
    """
    size, step, modelled, secant, q = m.parameters, m.step, m.hessian_step, m.secant, m.correction
    fill(secant, size, 0.0)
    for j in range(size):
        if step[j] and m.frozen[j]:
            return
        secant[j] = modelled[j] + m.gradient[j] - gradient[j]
    old, new = dot(modelled, step, size), dot(secant, step, size)
    if not (0.5 * old < new < 2.0 * old and old > 1e-20 * m.null_loss):
        return
    for i in range(size):
        row, gained, lost = m.hessian[i], secant[i] / new, -modelled[i] / old
        for k in range(0, size, LANES):
            store(row, k, fma(gained, load(secant, k), fma(lost, load(modelled, k), load(row, k))))
        square = m.norms[i] * m.norms[i]
        grown = square + gained * secant[i] + lost * modelled[i]
        m.norms[i] = math.sqrt(max(grown, 0.25 * square)) if square else 0.0
        q[i] = gained - modelled[i] / (old * math.sqrt(new / old))
    count, own_q, own_step = m.member_count, m.scratch[0], m.scratch[1]
    _gather(m, q, own_q)
    _gather(m, step, own_step)
    for i in range(count):
        add_multiple(m.inverse[i], -dot(m.inverse[i], own_q, count), own_step, count)
    m.square_order = count
