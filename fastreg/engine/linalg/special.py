"""Special functions on vectors, in forms that keep their relative accuracy where the plain ones cancel."""

import math

import numpy as np

from ..runtime.jit import inline
from ..runtime.simd import Lanes, any_lane, fma, splat, where
from ..runtime.views import Floats, view
from .elementary import log

SERIES_RADIUS = 0.35
"""The largest |x| that `exp_remainder` takes."""

_EXP_REMAINDER = np.array([1 / math.factorial(power) for power in range(2, 15)])

# A rational function that is within 4e-17 of `normal_hazard_excess` for all x >= 0. Powers rise.
_EXCESS_ABOVE = np.array([
    4346812.775536412, 6257811.926039469, 4547778.957688202, 2153474.874039954, 728130.1798801883,
    182688.5907962051, 34380.34270630183, 4797.5220555636015, 477.20896408939274, 30.831537127254613, 1.0,
])  # fmt: skip
_EXCESS_BELOW = np.array([
    5447921.903843413, 10324148.921108145, 9657424.581670016, 5817382.639943219, 2491361.988462212,
    794069.6072083715, 192098.64577726772, 35328.760633162856, 4859.18512982928, 479.20896408934516,
    30.83153712725468, 1.0,
])  # fmt: skip

# B_2, B_4, ..., and from them Stirling's series in 1 / z^2 and those of its derivatives. They serve from z = 8.
_BERNOULLI = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798])
_STIRLING_SLOPE = -_BERNOULLI / np.arange(2, 20, 2)
_STIRLING = -_STIRLING_SLOPE / np.arange(1, 19, 2)


@inline
def _polynomial(coefficients: Floats, x: Lanes) -> Lanes:
    value = splat(coefficients[len(coefficients) - 1])
    for power in range(len(coefficients) - 2, -1, -1):
        value = fma(value, x, coefficients[power])
    return value


@inline
def exp_remainder(x: Lanes) -> Lanes:
    """(e^x - 1 - x) / x^2, for |x| <= SERIES_RADIUS."""
    return _polynomial(view(_EXP_REMAINDER), x)


@inline
def log_ratio(ratio: Lanes, excess: Lanes) -> Lanes:
    """log(ratio), given also excess = ratio - 1, which has the digits that a ratio near 1 lacks."""
    return log(ratio) + where(ratio > 0.5, (excess - (ratio - 1.0)) / ratio, 0.0)


@inline
def normal_hazard_excess(x: Lanes) -> Lanes:
    """density(x) / P(Z > x) - x for a standard normal Z and x >= 0. It falls like 1 / x."""
    x = where(x > 1e20, 1e20, x)
    above = _polynomial(view(_EXCESS_ABOVE), x)
    return above / _polynomial(view(_EXCESS_BELOW), x)


@inline
def stirling_error(z: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """log Gamma(z) - (z - 1/2) log z + z - log(2 pi) / 2, and its first two derivatives, for z > 0."""
    small = z < 8.0
    far = where(small, z + 8.0, z)
    inverse = 1.0 / far
    square = inverse * inverse
    value = inverse * _polynomial(view(_STIRLING), square)
    slope = square * _polynomial(view(_STIRLING_SLOPE), square)
    second = inverse * square * _polynomial(view(_BERNOULLI), square)
    if any_lane(small):  # Gamma(z + 8) is Gamma(z) times the product z (z + 1) ... (z + 7).
        product, product_slope, half_second = z, splat(1.0), splat(0.0)
        for k in range(1, 8):
            half_second = fma(half_second, z + k, product_slope)
            product_slope = fma(product_slope, z + k, product)
            product *= z + k
        near, reciprocal = 1.0 / z, 1.0 / product
        growth, harmonic, fourth = log(far * near), product_slope * reciprocal, square * square
        value += where(small, (z - 0.5) * growth - 8.0 - log(product * fourth * fourth), 0.0)
        slope += where(small, growth + 0.5 * (near - inverse) - harmonic, 0.0)
        squares = harmonic * harmonic - 2.0 * half_second * reciprocal
        second += where(small, inverse - near + 0.5 * (square - near * near) + squares, 0.0)
    return value, slope, second
