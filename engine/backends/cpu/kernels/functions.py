"""Transcendental functions of tiles, good to about one part in a million."""

import math
from typing import Any

from atrous.engine.backends.cpu.kernels.machine import helper
from atrous.engine.backends.cpu.kernels.simd import (
    clamp,
    copysign,
    fma,
    if_less,
    power_of_two,
    truncate,
)

_LOG2_E = math.log2(math.e)
# ln 2 in two parts, so that a whole multiple of the first is exact in float32.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding and subtracting it rounds a float32 to a whole number
_ERF_SLOPE = 2 / math.sqrt(math.pi)


@helper(forceinline=True)
def round_away(x: Any) -> Any:
    """To the nearest whole number, with halves away from zero."""
    return truncate(x + copysign(0.49999997, x))


@helper(forceinline=True)
def round_to_even(x: Any) -> Any:
    """Exact up to 2²²."""
    return (x + _ROUNDER) - _ROUNDER


@helper(forceinline=True)
def exp(x: Any) -> Any:
    bounded = clamp(x, -86.0, 89.0)
    twos = round_to_even(bounded * _LOG2_E)
    rest = fma(twos, -_LN2_LOW, fma(twos, -_LN2_HIGH, bounded))
    series = fma(fma(fma(rest, 1 / 720, 1 / 120), rest, 1 / 24), rest, 1 / 6)
    series = fma(fma(fma(series, rest, 0.5), rest, 1.0), rest, 1.0)
    return if_less(x, -86.0, 0.0, (series + series) * power_of_two(twos - 1.0))


@helper(forceinline=True)
def sigmoid(x: Any) -> Any:
    return 1.0 / (exp(0.0 - x) + 1.0)


@helper(forceinline=True)
def tanh(x: Any) -> Any:
    square = x * x
    near_zero = x * fma(fma(fma(square, -17 / 315, 2 / 15), square, -1 / 3), square, 1.0)
    return if_less(square, 0.04, near_zero, 1.0 - 2.0 / (exp(x + x) + 1.0))


@helper(forceinline=True)
def erf(x: Any) -> Any:
    """Abramowitz and Stegun's 7.1.26, and the Taylor series near zero."""
    square = x * x
    t = 1.0 / fma(copysign(x, 1.0), 0.3275911, 1.0)
    series = fma(fma(t, 1.061405429, -1.453152027), t, 1.421413741)
    series = fma(fma(series, t, -0.284496736), t, 0.254829592) * t
    near_zero = x * _ERF_SLOPE * fma(fma(square, 0.1, -1 / 3), square, 1.0)
    return if_less(square, 0.02, near_zero, copysign(1.0 - series * exp(0.0 - square), x))
