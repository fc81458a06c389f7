"""Weights, reduced to what can be drawn: a histogram, and one picture of their filters."""

import math
from dataclasses import dataclass

import numpy as np

from atrous.app.inspector.facts import quantization_text
from atrous.app.widgets import sentence
from atrous.schema.tensors import Array, TensorInfo

_BINS = 61
_MOST_SAMPLED = 1_000_000
_MOST_TILES = 256
_LARGEST_SIDE = 256


@dataclass(frozen=True)
class WeightSummary:
    """What is drawn and said of an array of weights."""

    counts: Array
    lowest: float
    highest: float
    text: str
    picture: Array  # from -1 to 1; NaN between tiles


def summarise(info: TensorInfo) -> WeightSummary:
    assert info.value is not None
    real = np.asarray(info.to_real(info.value), np.float32)
    finite = real[np.isfinite(real)]
    if not finite.size:
        return WeightSummary(np.zeros(_BINS), 0, 0, "No finite values.", np.zeros((1, 1)))
    lowest, highest = float(finite.min()), float(finite.max())
    sample = finite[:: -(-finite.size // _MOST_SAMPLED) | 1].astype(np.float64)
    counts, _ = np.histogram((sample - lowest) / ((highest - lowest) or 1), _BINS, (0, 1))
    text = (
        f"Mean {sample.mean():.3g}, deviation {sample.std():.3g}, {(sample == 0).mean():.0%} zero"
    )
    if finite.size < real.size:
        text += f", {real.size - finite.size:,} not finite"
    if info.quantization:
        text += f"\n{sentence(quantization_text(info.quantization))}"
    # A few outliers would leave all the rest pale.
    scale = float(np.percentile(np.abs(sample), 99)) or max(-lowest, highest) or 1.0
    with np.errstate(over="ignore"):
        picture = np.clip(_arranged(real) / scale, -1, 1)
    return WeightSummary(counts, lowest, highest, text, picture)


def _arranged(weights: Array) -> Array:
    """The first kernels side by side; weights without a kernel, as a matrix."""
    if weights.ndim != 4 or not 1 < math.prod(weights.shape[1:3]) <= _LARGEST_SIDE:
        rows = len(weights) if weights.ndim > 1 else 1
        return weights.reshape(rows, -1)[:_LARGEST_SIDE, :_LARGEST_SIDE]
    _, height, width, depth = weights.shape
    first = weights[: -(-_MOST_TILES // depth), ..., :_MOST_TILES]
    tiles = first.transpose(0, 3, 1, 2).reshape(-1, height, width)[:_MOST_TILES]
    columns = min(len(tiles), math.ceil(math.sqrt(2.4 * len(tiles))))
    gaps = ((0, -len(tiles) % columns), (0, 1), (0, 1))
    grid = np.pad(tiles, gaps, constant_values=np.nan).reshape(-1, columns, height + 1, width + 1)
    return grid.transpose(0, 2, 1, 3).reshape(-1, columns * (width + 1))[:-1, :-1]
