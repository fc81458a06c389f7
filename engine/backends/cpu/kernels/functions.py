"""Transcendental functions of tiles, good to about one part in a million."""

import math
from typing import Any

from atrous.engine.backends.cpu.kernels.machine import helper
from atrous.engine.backends.cpu.kernels.simd import (
    as_exponent,
    clamp,
    copysign,
    fma,
    if_less,
    truncate,
)

_LOG2_E, _LN2 = math.log2(math.e), math.log(2)
# ln 2 in two parts, so that a whole multiple of the first is exact in float32.
_LN2_HIGH = 0.693359375
_LN2_LOW = _LN2 - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding and subtracting it rounds a float32 to a whole number
_BIASED_ROUNDER = _ROUNDER + 127  # the sum's low bits are then the exponent field of that power
_GELU_SLOPE = -2 * math.sqrt(2 / math.pi) * _LOG2_E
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
    return if_less(x, -86.0, 0.0, (series + series) * as_exponent(twos + (_BIASED_ROUNDER - 1)))


@helper(forceinline=True)
def _over_one_plus_power(x: Any, exponent: Any) -> Any:
    """``x / (1 + 2^exponent)``. The power is Padé's ratio of cubics: one division does both."""
    bounded = clamp(exponent, -126.0, 126.0)
    shifted = bounded + _BIASED_ROUNDER
    rest = bounded - (shifted - _BIASED_ROUNDER)
    square = rest * rest
    even, odd = fma(square, 12 * _LN2**2, 120.0), fma(square, _LN2**3, 60 * _LN2)
    below = even - rest * odd
    # At the upper bound the divisor overflows, so the result is 0 and never a denormal.
    return x * (below / fma(fma(rest, odd, even), as_exponent(shifted), below))


@helper(forceinline=True)
def sigmoid(x: Any) -> Any:
    return _over_one_plus_power(1.0, x * -_LOG2_E)


@helper(forceinline=True)
def silu(x: Any) -> Any:
    return _over_one_plus_power(x, x * -_LOG2_E)


@helper(forceinline=True)
def softplus(x: Any) -> Any:
    """``max(x, 0) + log(1 + e)``, where that logarithm is twice the artanh of ``e / (2 + e)``."""
    power = exp(copysign(x, -1.0))
    ratio = power / (power + 2.0)
    s = ratio * ratio
    series = fma(fma(fma(fma(s, 2 / 13, 2 / 11), s, 2 / 9), s, 2 / 7), s, 2 / 5)
    return fma(fma(fma(series, s, 2 / 3), s, 2.0), ratio, if_less(x, 0.0, 0.0, x))


@helper(forceinline=True)
def gelu(x: Any) -> Any:
    """The normal distribution is a sigmoid of an odd polynomial, to 7e-8."""
    s = x * x
    series = fma(fma(fma(s, -5.22071977e-9, 3.85623388e-7), s, -1.14639821e-5), s, 1.5949843e-4)
    series = fma(fma(fma(series, s, 9.50873205e-5), s, -0.104837507), s, -2.302208)
    return _over_one_plus_power(x, x * series)


@helper(forceinline=True)
def gelu_tanh(x: Any) -> Any:
    return _over_one_plus_power(x, x * fma(x * x, 0.044715 * _GELU_SLOPE, _GELU_SLOPE))


@helper(forceinline=True)
def tanh(x: Any) -> Any:
    """With ``e^2x = power * (even + odd) / (even - odd)`` by Padé, nothing cancels near zero."""
    bounded = clamp(x, -10.0, 10.0)
    shifted = fma(bounded, 2 * _LOG2_E, _BIASED_ROUNDER)
    rest = fma(shifted - _BIASED_ROUNDER, -0.5 / _LOG2_E, bounded)
    square, power = rest * rest, as_exponent(shifted)
    even, odd = fma(square, 0.4, 1.0), rest * fma(square, 1 / 15, 1.0)
    less, more = power - 1.0, power + 1.0
    return fma(less, even, more * odd) / fma(more, even, less * odd)


@helper(forceinline=True)
def power_of_half(exponent: Any) -> Any:
    """``2^-exponent`` for a softmax: the exponent is not negative, and under 2^-100 gives 0."""
    bounded = if_less(100.0, exponent, 127.0, exponent)
    shifted = _BIASED_ROUNDER - bounded
    rest = (_BIASED_ROUNDER - shifted) - bounded
    series = fma(fma(fma(rest, 0.00132647, 0.00967152), rest, 0.05550734), rest, 0.24022242)
    return fma(fma(series, rest, 0.69314698), rest, 1.0) * as_exponent(shifted)


@helper(forceinline=True)
def erf(x: Any) -> Any:
    """Abramowitz and Stegun's 7.1.26, and the Taylor series near zero."""
    square = x * x
    t = 1.0 / fma(copysign(x, 1.0), 0.3275911, 1.0)
    series = fma(fma(t, 1.061405429, -1.453152027), t, 1.421413741)
    series = fma(fma(series, t, -0.284496736), t, 0.254829592) * t
    near_zero = x * _ERF_SLOPE * fma(fma(square, 0.1, -1 / 3), square, 1.0)
    return if_less(square, 0.02, near_zero, copysign(1.0 - series * exp(0.0 - square), x))
