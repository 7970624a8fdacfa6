"""Arithmetic on unevaluated sums (high, low) of about 32 digits, for designs that float64 cannot factor."""

from ..runtime.jit import inline
from ..runtime.simd import Lanes, exact_fma, fma

Pair = tuple[Lanes, Lanes]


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
def multiply_add(sums: Pair, a: Pair, b: Pair) -> Pair:
    """sums + a * b."""
    high, low = add_product(sums, a, b[0])
    return two_sum(high, fma(a[0], b[1], low))
