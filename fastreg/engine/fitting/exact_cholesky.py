"""The Gram matrix and its factorisation in double-double arithmetic."""

from ..linalg.double_double import Pair, add_product, multiply_add, two_sum
from ..linalg.products import clear, dot, fill
from ..rows.state import Sums
from ..runtime.jit import inner, kernel
from ..runtime.simd import LANES, exact_fma, splat
from ..runtime.views import Floats, load, store
from .fallback_state import Fallback

ALIAS_TOLERANCE = 1e-14
"""A column is aliased when what the earlier ones leave of it is under this share of the terms that cancel.

Rounding in a derived column leaves about 4e-16; a degree 10 polynomial's genuine last column leaves 3e-10.
"""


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
        updated = multiply_add((load(high, (target, j)), load(low, (target, j))), row, factor)
        store(high, (target, j), updated[0])
        store(low, (target, j), updated[1])


@kernel
def factor_exactly(m: Fallback, sums: Sums, size: int) -> None:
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
                factor = multiply_add((zero, zero), (splat(high[j, i]), splat(low[j, i])), reciprocal)
                _add_row(high, low, i, factor, j, i, size)
                _add_row(m.basis, m.basis_low, i, factor, j, 0, j + 1)
        if j == 0 and size > m.columns:  # The response's sum of squares about the null model.
            null = high[size - 1, size - 1] if m.intercept else norms[size - 1] ** 2
            m.null_loss = 0.5 * null if null > (2e-15 * norms[size - 1]) ** 2 else 0.0
