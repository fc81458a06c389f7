"""The difference between two arrays, as drift, rewrite checks and export checks all measure it."""

import math
from dataclasses import dataclass

import numpy as np

from atrous.schema.tensors import Array


@dataclass(frozen=True, slots=True)
class Deviation:
    """How a tensor differs from its baseline."""

    largest: float  # the largest absolute difference
    relative: float  # `largest` over the baseline's largest magnitude: "the drift"
    rms: float  # of the differences, over that of the baseline
    steps: float | None  # `largest` in quantization steps, if either side has any
    resampled: bool = False  # the two are images of different sizes
    rescaled: bool = False  # each channel's gain was taken out first

    def __str__(self) -> str:
        steps = (
            "" if self.steps is None else f", {_plain(self.steps)} step{'s' * (self.steps != 1)}"
        )
        how = " after resizing" * self.resampled + " after rescaling channels" * self.rescaled
        return f"{_plain(100 * self.relative)}%{steps}{how}"


def _plain(value: float) -> str:
    """Three digits, or a whole number where those would need an exponent."""
    return f"{value:,.0f}" if 999 < value < 1e12 else f"{value:.3g}"


def compare_values(baseline: Array, other: Array, step: float = 0) -> Deviation:
    """The deviation of an array from a baseline of the same shape.

    ``step`` is the size of a quantization step, or 0. An infinity or NaN that only one side has is
    an infinite deviation.
    """
    first, second = baseline.astype(np.float64), other.astype(np.float64)
    finite = np.isfinite(first) & np.isfinite(second)
    if not finite.all():
        if not np.array_equal(first[~finite], second[~finite], equal_nan=True):
            return Deviation(math.inf, math.inf, math.inf, math.inf if step else None)
        first, second = first[finite], second[finite]
    differences = np.abs(first - second)
    largest = float(differences.max(initial=0))
    # A baseline of zeros has no magnitude to relate to, so the other side's stands in.
    scale = first if first.any() else second
    relative = largest and largest / float(np.abs(scale).max())
    rms = largest and math.sqrt(np.square(differences).sum() / np.square(scale).sum())
    return Deviation(largest, relative, rms, round(largest / step, 2) if step else None)
