"""exp, log and the logistic function on vectors. Numba's own versions take one value at a time."""

import math

from ..runtime.jit import inline
from ..runtime.simd import Lanes, fma, join_bits, larger, shift_bits, where

# ln 2 in two parts. The first has 32 significant bits, so its product with an exponent is exact.
_LN2_HIGH = float.fromhex("0x1.62e42feep-1")
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")

# Adding this rounds to an integer, which lands in the low bits together with the exponent bias.
_ROUNDER = 1.5 * 2.0**52 + 1023

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(14))
_ATANH_SERIES = tuple(2 / (2 * power + 3) for power in range(10))


@inline
def exp(x: Lanes) -> Lanes:
    """e^x within 1 ulp, as 2^k e^r with |r| <= ln(2) / 2. It is 0 below -708.7 and infinite above 709.4."""
    x = larger(-709.0, where(x > 710.0, 710.0, x))
    rounded = fma(x, 1 / _LN2_HIGH, _ROUNDER)
    k = rounded - _ROUNDER
    r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))
    c, square = _EXP_SERIES, r * r
    # Two interleaved Horner chains take half as long as one.
    even = fma(fma(fma(fma(fma(square, c[12], c[10]), square, c[8]), square, c[6]), square, c[4]), square, c[2])
    odd = fma(fma(fma(fma(fma(square, c[13], c[11]), square, c[9]), square, c[7]), square, c[5]), square, c[3])
    return (1.0 + fma(fma(odd, r, even), square, r)) * shift_bits(rounded, 52)


@inline
def _log_near_one(f: Lanes) -> Lanes:
    """log(1 + f) = 2 atanh(s) with s = f / (2 + f), for 1 + f within a factor sqrt(2) of 1."""
    s = f / (2.0 + f)
    c, z = _ATANH_SERIES, s * s
    w = z * z
    even = fma(fma(fma(fma(w, c[8], c[6]), w, c[4]), w, c[2]), w, c[0])
    odd = fma(fma(fma(fma(w, c[9], c[7]), w, c[5]), w, c[3]), w, c[1])
    return fma(s, fma(fma(odd, z, even), z, -f), f)


@inline
def log(x: Lanes) -> Lanes:
    """The natural logarithm of positive, finite, normal numbers."""
    exponent = join_bits(shift_bits(x, -52), 2.0**52) - (2.0**52 + 1023)
    fraction = join_bits(shift_bits(shift_bits(x, 12), -12), 1.0)
    high = fraction > math.sqrt(2.0)
    k = where(high, exponent + 1.0, exponent)
    return fma(k, _LN2_HIGH, fma(k, _LN2_LOW, _log_near_one(where(high, 0.5 * fraction, fraction) - 1.0)))


@inline
def log1p_unit(x: Lanes) -> Lanes:
    """log(1 + x) for x in [0, 1]."""
    high = x > math.sqrt(2.0) - 1.0
    return where(high, math.log(2.0), 0.0) + _log_near_one(where(high, fma(x, 0.5, -0.5), x))


@inline
def logistic(z: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """sigmoid(z), sigmoid(-z) and e^-|z|, from one exponential that cannot overflow."""
    tail = exp(-abs(z))
    greater = 1.0 / (1.0 + tail)
    lesser = tail * greater
    positive = z > 0.0
    return where(positive, greater, lesser), where(positive, lesser, greater), tail
