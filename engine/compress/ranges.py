"""Choosing a scale and zero point from the distributions of the tensors that share them."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from atrous.engine.compress.statistics import Distribution
from atrous.schema.layers.activation import Activation
from atrous.schema.passes.quantize.plan import Read
from atrous.schema.tensors import Array, DType, Quantization

_OUTLIERS = 1e-5  # the share that a percentile range gives up, at each end
_SHRINKINGS = np.geomspace(1, 1 / 16, 48)
_HEADROOM_IN_16_BITS = 2  # one bit of fifteen is cheap insurance against unseen values
_SMALL_TENSOR = 2048  # so few values, as of logits or a global pool, show too little of their tails
_SMALLEST_WIDTH = 1e-6


class RangeMethod(StrEnum):
    """How much of the observed range a scale covers."""

    MIN_MAX = "min-max ranges"
    PERCENTILE = "percentile ranges"
    LEAST_ERROR = "least-error ranges"


def choose_scale(
    reads: Sequence[tuple[Read, Distribution]], dtype: DType, method: RangeMethod
) -> Quantization:
    """The quantization whose range holds what each reader needs."""
    limits = np.iinfo(dtype)
    levels = limits.max - limits.min
    method = method if limits.bits == 8 else RangeMethod.MIN_MAX
    ranges = [_range(*each, levels, method) for each in reads if each[1].counts.any()]
    low, high = float(np.min(ranges, initial=0)), float(np.max(ranges, initial=0))
    if high - low < _SMALLEST_WIDTH:
        high = low + 1
    if limits.bits > 8:
        scale = _HEADROOM_IN_16_BITS * max(-low, high) / limits.max
        return Quantization.per_tensor(float(np.float32(scale)))
    scale = (high - low) / levels
    if abs(low / scale % 1 - 0.5) < 1e-3:
        # Pixels scaled to [-1, 1] would all fall on half steps, where each runtime rounds its way.
        scale *= 1 + 2**-10
    return Quantization.per_tensor(float(np.float32(scale)), limits.min - round(low / scale))


def _range(read: Read, seen: Distribution, levels: int, method: RangeMethod) -> tuple[float, float]:
    low, high = min(seen.low, 0), max(seen.high, 0)
    if is_small := seen.size <= _SMALL_TENSOR:
        low, high = (
            min(seen.low - _spacing(seen.lows), 0),
            max(seen.high + _spacing(seen.highs, -1), 0),
        )
    if read.activation:
        low, high = _without_flat_ends(read.activation, low, high, levels)
    if method is RangeMethod.MIN_MAX or is_small or not read.may_clip:
        return low, high
    values, shares = seen.histogram
    if method is RangeMethod.PERCENTILE:
        first, last = values[np.searchsorted(shares.cumsum()[:-1], [_OUTLIERS, 1 - _OUTLIERS])]
        return max(low, min(first, 0)), min(high, max(last, 0))
    for _ in range(2):
        highs, lows = high * _SHRINKINGS, low * _SHRINKINGS
        high = highs[_errors(read.activation, values, shares, low, highs, levels).argmin()]
        low = lows[_errors(read.activation, values, shares, lows, high, levels).argmin()]
    return low, high


def _spacing(extremes: Sequence[float], direction: int = 1) -> float:
    """How far past the samples' extreme the next one may lie: as far as the runners-up spread."""
    runners_up = sorted(extremes)[::direction][1:6]
    return abs(runners_up[-1] - runners_up[0]) if runners_up else 0


def _through(activation: Activation | None, values: Array) -> Array:
    with np.errstate(over="ignore"):
        return activation.evaluate(values) if activation else values


def _without_flat_ends(op: Activation, low: float, high: float, levels: int) -> tuple[float, float]:
    """The part of a range in which the activation changes. A sigmoid needs no logit of -80."""
    grid = np.linspace(low, high, 4096)
    results = _through(op, grid)
    bounds = op.fixed_range or (results.min(), results.max())
    tolerance = (bounds[1] - bounds[0]) / levels / 8
    left, right = (np.flatnonzero(np.abs(results - results[end]) > tolerance) for end in (0, -1))
    if not left.size or not right.size:
        return low, high
    return min(grid[left[0] - 1], 0), max(grid[right[-1] + 1], 0)


def _errors(
    activation: Activation | None,
    values: Array,
    shares: Array,
    low: Array | float,
    high: Array | float,
    levels: int,
) -> Array:
    """For each range, the mean squared error of clipping and rounding, after the activation."""
    lows, highs = (each[:, None] for each in np.broadcast_arrays(low, high))
    exact, nudge = _through(activation, values), 1e-4
    slopes = (_through(activation, values + nudge) - exact) / nudge
    clipped = np.clip(values, lows, highs)
    clipping = np.square(_through(activation, clipped) - exact)
    rounds = (values > lows) & (values < highs) & (np.abs(values) > 1e-30)  # zero is exact
    rounding = np.square(slopes * (highs - lows) / levels) / 12 * rounds
    return np.asarray((clipping + rounding) @ shares)
