"""Arithmetic on unevaluated sums (high, low) of about 32 digits, for designs that float64 cannot factor."""

from ..rows.state import Model, Sums
from ..runtime.jit import inline, inner, kernel
from ..runtime.simd import LANES, Lanes, exact_fma, fma, splat
from ..runtime.views import Floats, load, store
from .products import clear, dot, fill

Pair = tuple[Lanes, Lanes]

ALIAS_TOLERANCE = 1e-14
"""A column is aliased when what the earlier ones leave of it is under this share of the terms that cancel.

Rounding in a derived column leaves about 4e-16; a degree 10 polynomial's genuine last column leaves 3e-10.
"""


@inline
def two_sum(a: Lanes, b: Lanes) -> Pair:
    """a + b and its rounding error, of scalars or vectors."""
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


@inline
def add_product(sums: Pair, a: Pair, b: Lanes) -> Pair:
    """sums + a * b, leaving the low word to grow."""
    product = a[0] * b
    high, error = two_sum(sums[0], product)
    return high, sums[1] + (error + fma(a[1], b, exact_fma(a[0], b, -product)))


@inline
def _multiply_add(sums: Pair, a: Pair, b: Pair) -> Pair:
    high, low = add_product(sums, a, b[0])
    return two_sum(high, fma(a[0], b[1], low))


@inner
def add_exact_gram(sums: Sums, tile: Floats, weights: Floats, n: int, panel: Floats) -> None:
    """(hessian, low)[i, j] += sum over r < n of weights[r] tile[i, r] tile[j, r], for j >= i."""
    zero = splat(0.0)
    for i in range(len(tile)):
        for r in range(0, n, LANES):
            x, w = load(tile, (i, r)), load(weights, r)
            store(panel, (0, r), x * w)
            store(panel, (1, r), exact_fma(x, w, -(x * w)))
        for j in range(i, len(tile)):
            lanes = zero, zero
            for r in range(0, n, LANES):
                lanes = add_product(lanes, (load(panel, (0, r)), load(panel, (1, r))), load(tile, (j, r)))
            store(panel, (2, 0), lanes[0])
            store(panel, (3, 0), lanes[1])
            high, low = sums.hessian[i, j], sums.low[i, j]
            for lane in range(LANES):
                high, error = two_sum(high, panel[2, lane])
                low += error + panel[3, lane]
            sums.hessian[i, j], sums.low[i, j] = two_sum(high, low)


@inner
def _add_row(high: Floats, low: Floats, target: int, factor: Pair, source: int, start: int, stop: int) -> None:
    for j in range(start & -LANES, stop, LANES):
        row = load(high, (source, j)), load(low, (source, j))
        updated = _multiply_add((load(high, (target, j)), load(low, (target, j))), row, factor)
        store(high, (target, j), updated[0])
        store(low, (target, j), updated[1])


@kernel
def factor_exactly(m: Model, sums: Sums, size: int) -> None:
    """The twin of `cholesky.factor` for the double-double Gram matrix in `sums`, which it overwrites.

    Row j of `m.basis` becomes column j less its regression on the earlier ones, and ``sums.hessian[j, j]``
    that residual's sum of squares. Design columns with no residual are marked in `m.aliased`.
    """
    high, low, norms, zero = sums.hessian, sums.low, m.scratch[0], splat(0.0)
    clear(m.basis, size)
    clear(m.basis_low, size)
    fill(norms, size, 0.0)
    for j in range(size):
        m.basis[j, j], norms[j] = 1.0, high[j, j] ** 0.5
    for j in range(size):
        for k in range(0, j + 1, LANES):
            store(m.scratch, (1, k), abs(load(m.basis, (j, k))))
        cancelled = dot(m.scratch[1], norms, j + 1)
        if j == m.columns:  # The response. What is left of an exact fit is the rounding of this arithmetic.
            high[j, j] = high[j, j] if high[j, j] > (1e-15 * cancelled) ** 2 else 0.0
        elif not high[j, j] > (ALIAS_TOLERANCE * cancelled) ** 2:
            m.aliased[j] = True
        else:
            guess = splat(-1.0 / high[j, j])
            error = exact_fma(guess, high[j, j], 1.0) + guess * low[j, j]
            reciprocal = guess, guess * error
            for i in range(j + 1, size):
                factor = _multiply_add((zero, zero), (splat(high[j, i]), splat(low[j, i])), reciprocal)
                _add_row(high, low, i, factor, j, i, size)
                _add_row(m.basis, m.basis_low, i, factor, j, 0, j + 1)
        if j == 0 and size > m.columns:  # The response's sum of squares about the null model.
            null = high[size - 1, size - 1] if m.intercept else norms[size - 1] ** 2
            m.null_loss = 0.5 * null if null > (2e-15 * norms[size - 1]) ** 2 else 0.0


@inner
def change_basis(m: Model, tile: Floats, n: int) -> None:
    """tile = basis (scale * tile), each element rounded once however much cancels. Aliased columns become 0."""
    zero = splat(0.0)
    for i in range(m.columns + m.linear - 1, -1, -1):
        for r in range(0, n, LANES):
            sums = zero, zero
            for j in range(0 if m.aliased[i] else i + 1):
                sums = add_product(sums, (load(tile, (j, r)) * m.scale[j], zero), splat(m.basis[i, j]))
            store(tile, (i, r), sums[0] + sums[1])
