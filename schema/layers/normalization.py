"""Normalizations, softmax among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    broadcasting,
    keeping_others,
    mixing,
    per_channel,
)
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.operation import (
    AlongAxis,
    Operation,
    Shapes,
    Slot,
    axis_index,
    broadcast,
    require,
    require_numbers,
    require_rank,
    weight,
)
from atrous.schema.layers.parameters import Count
from atrous.schema.layers.traits import Affine, Category, ScaleRule
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape


@dataclass(frozen=True)
class _OverChannels(Operation):
    abstract = True
    permutable = False
    category = Category.NORMALIZATION
    layout: Layout = Layout.NHWC

    def infer(self, x: TensorInfo, *statistics: TensorInfo) -> TensorInfo:
        require_numbers(x)
        require(x.rank > self.layout.channels_first, "its input has no channel axis")
        channels = x.shape[self.layout.channel_axis]
        for slot, info in zip(self.slots[1:], statistics, strict=True):
            require(
                info.size == channels,
                f"its {slot.name} is {format_shape(info.shape)}, for {channels} channels",
            )
        return x.with_shape(x.shape)


@dataclass(frozen=True)
class BatchNormalization(_OverChannels):
    """``(x - mean) / sqrt(variance + eps) * gamma + beta``, with stored statistics per channel."""

    scale_rule = ScaleRule.FREE
    quantizable = False
    initializable = True
    slots = (Slot("x"), weight("mean"), weight("variance"), weight("beta"), weight("gamma"))
    eps: float = 1e-5

    def evaluate(self, x: Array, *statistics: Array) -> Array:
        mean, variance, beta, gamma = (each.ravel() for each in statistics)
        centred = self.layout.to_channels_last(x) - mean
        return self.layout.from_channels_last(centred / np.sqrt(variance + self.eps) * gamma + beta)

    def as_affine(self, constants: Sequence[Array | None], rank: int) -> Affine | None:
        shape = (-1, *[1] * (rank - 2)) if self.layout.channels_first else (-1,)
        statistics = [each.reshape(shape) for each in constants[1:] if each is not None]
        if len(statistics) < 4:
            return None
        mean, variance, beta, gamma = statistics
        with np.errstate(all="ignore"):
            scale = gamma / np.sqrt(variance + self.eps)
            return Affine(scale, beta - mean * scale)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        rank = len(inputs[0])
        axis = self.layout.channel_axis % rank
        statistics = (per_channel(inputs[slot], axis, slot) for slot in range(1, 5))
        return keeping_others(rank) + [each for maps in statistics for each in maps]

    def neutral_weights(self, shape: Dimensions) -> list[Array]:
        channels = shape[min(self.layout.channel_axis, len(shape) - 1)]
        return [np.full(channels, value) for value in (0.0, 1.0, 0.0, 1.0)]


@dataclass(frozen=True)
class InstanceNormalization(_OverChannels):
    """Gives each channel of each image mean ``beta`` and deviation ``gamma``."""

    scale_rule = ScaleRule.FREE
    quantizable = False
    gamma: float = 1.0
    beta: float = 0.0
    eps: float = 1e-5

    def evaluate(self, x: Array) -> Array:
        return _standardize(x, self._spatial_axes(x.ndim), self.eps) * self.gamma + self.beta

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return mixing(len(inputs[0]), self._spatial_axes(len(inputs[0])))

    def _spatial_axes(self, rank: int) -> Dimensions:
        return self.layout.sizes(tuple(range(rank)))[1]


@dataclass(frozen=True)
class L2Normalization(_OverChannels):
    """Scales the channels of each pixel to unit length."""

    scale_rule = ScaleRule.FIXED
    fixed_range = (-1, 1)
    eps: float = 1e-12

    def evaluate(self, x: Array) -> Array:
        squares = np.square(x).sum(self.layout.channel_axis, keepdims=True)
        return np.asarray(x / np.sqrt(np.maximum(squares, self.eps)))

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return mixing(len(inputs[0]), [self.layout.channel_axis])


class Neighbourhood(StrEnum):
    """Where a local response normalization sums."""

    ACROSS = "Across"  # channels
    WITHIN = "Within"  # one channel's image


@dataclass(frozen=True)
class Normalization(_OverChannels):
    """Local response: ``x * (k + alpha * sum(x²)) ** -beta``, ``size // 2`` neighbours each way."""

    scale_rule = ScaleRule.FREE
    quantizable = False
    neighbourhood: Neighbourhood = Neighbourhood.ACROSS
    size: Count = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def infer(self, x: TensorInfo, *_: TensorInfo) -> TensorInfo:
        require_rank(x, 4)
        return super().infer(x)

    def evaluate(self, x: Array) -> Array:
        squares = np.square(self.layout.to_channels_last(x))
        for axis in (3,) if self.neighbourhood is Neighbourhood.ACROSS else (1, 2):
            lines = np.moveaxis(squares, axis, 0)
            sums = lines.copy()
            for distance in range(1, min(self.size // 2 + 1, len(lines))):
                sums[distance:] += lines[:-distance]
                sums[:-distance] += lines[distance:]
            squares = np.moveaxis(sums, 0, axis)
        return x * self.layout.from_channels_last((self.k + self.alpha * squares) ** -self.beta)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        across = self.neighbourhood is Neighbourhood.ACROSS
        return mixing(4, [self.layout.channel_axis] if across else self.layout.spatial_axes)


@dataclass(frozen=True)
class LayerNormalization(Operation):
    """Standardizes over ``axis`` and all later axes, then scales by gamma and adds beta."""

    permutable = False
    scale_rule = ScaleRule.FREE
    quantizable = False
    initializable = True
    category = Category.NORMALIZATION
    slots = (Slot("x"), weight("gamma"), weight("beta", optional=True))
    axis: int = -1
    eps: float = 1e-5

    def infer(self, x: TensorInfo, gamma: TensorInfo, beta: TensorInfo | None) -> TensorInfo:
        require_numbers(x)
        axis_index(self.axis, x.rank)
        shape = broadcast(x.shape, gamma.shape, beta.shape if beta else ())
        require(shape == x.shape, f"its gamma or beta is larger than {format_shape(x.shape)}")
        return x.with_shape(x.shape)

    def evaluate(self, x: Array, gamma: Array, beta: Array | None) -> Array:
        scaled: Array = _standardize(x, tuple(range(x.ndim))[self.axis :], self.eps) * gamma
        return scaled if beta is None else scaled + beta

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        x, gamma, beta = inputs
        weights = broadcasting(gamma, x, 1) + broadcasting(beta, x, 2)
        return mixing(len(x), range(len(x))[self.axis :]) + weights

    def neutral_weights(self, shape: Dimensions) -> list[Array]:
        return [np.ones(shape[self.axis :]), np.zeros(shape[self.axis :])]


def _standardize(x: Array, axes: tuple[int, ...], eps: float) -> Array:
    centred = x - x.mean(axes, keepdims=True)
    return np.asarray(centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + eps))


@dataclass(frozen=True)
class _Exponential(AlongAxis):
    abstract = True
    scale_rule = ScaleRule.FIXED
    category = Category.NORMALIZATION
    beta: float = 1.0
    axis: int = -1

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_numbers(x)
        axis_index(self.axis, x.rank)
        return x.with_shape(x.shape)

    def _shifted(self, x: Array) -> Array:
        scaled = x * np.float32(self.beta)
        return np.asarray(scaled - scaled.max(self.axis, keepdims=True, initial=-np.inf))


@dataclass(frozen=True)
class Softmax(_Exponential):
    """Exponentials of ``beta * x``, scaled to sum to one along ``axis``."""

    fixed_range = (0, 1)

    def evaluate(self, x: Array) -> Array:
        powers = np.exp(self._shifted(x))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True))


@dataclass(frozen=True)
class LogSoftmax(_Exponential):
    """The logarithm of a softmax."""

    fixed_range = (-16, 0)

    def evaluate(self, x: Array) -> Array:
        shifted = self._shifted(x)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True)))
