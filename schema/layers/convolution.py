"""Convolutions. Weights have one order, whatever the layout; each docstring gives it."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Annotated, ClassVar, Self

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    Effect,
)
from atrous.schema.layers.geometry import (
    Layout,
    Layout3d,
    NamedPadding,
    Padding,
    Padding3d,
    Sliding,
    Window,
)
from atrous.schema.layers.operation import (
    Infos,
    Shapes,
    require,
    require_numbers,
)
from atrous.schema.layers.parameters import NOT_NEGATIVE, Count, Pair, Triple
from atrous.schema.layers.traits import Category
from atrous.schema.layers.weighted import Weighted, check_bias
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape


@dataclass(frozen=True)
class Convolution(Sliding, Weighted):
    """What all convolutions share."""

    abstract = True
    depth_axis = 3
    kernel_axes: ClassVar[Dimensions] = (1, 2)
    category = Category.CONVOLUTION

    @property
    def channel_axis(self) -> int:
        axis: int = self.layout.channel_axis
        return axis

    def kernel(self, x: Dimensions, weights: Dimensions) -> Dimensions:
        return tuple(weights[axis] for axis in self.kernel_axes)

    def features(self, shape: Dimensions) -> int:
        return int(shape[self.channel_axis]) if len(shape) == len(self.stride) + 2 else 1

    def preset(self) -> Self:
        return replace(self, padding=NamedPadding.SAME)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        maps, axis = super().axis_maps(inputs, outputs), self.channel_axis % len(inputs[0])
        channels, filters, groups = inputs[0][axis], outputs[0][axis], self.group_count(inputs[0])
        if groups == 1 and self.category is not Category.DEPTHWISE:
            maps[axis] = AxisMap(axis, None, Effect.CONTRACTED)
        elif not channels == filters == groups:
            step = Fraction(channels, filters)
            maps[axis] = AxisMap(axis, axis, Effect.GROUPED, channels // groups, step)
        return maps + self._weight_maps(inputs, outputs)

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None) -> TensorInfo:
        require_numbers(x)
        batch, _, channels = self.layout.sizes(x.shape)
        require(channels and weights.size, "it has no channels")
        filters = self._filters(channels, weights.shape)
        check_bias(bias, filters)
        output = self.window(x.shape, weights.shape).output
        return x.with_shape(self.layout.shape(batch, output, filters))

    def evaluate(self, x: Array, weights: Array, bias: Array | None) -> Array:
        image = self.layout.to_channels_last(x)
        window = self.window(x.shape, weights.shape)
        filters = self._filters(image.shape[-1], weights.shape)
        total = np.zeros((len(x), *window.output, filters), np.result_type(x, weights))
        for tap, outputs, inputs in self._taps(window).overlaps():
            self._accumulate(total, image, weights, tap, outputs, inputs)
        result: Array = self.layout.from_channels_last(
            total if bias is None else total + bias.ravel()
        )
        return result

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        assert inputs[1]
        batch, image, _ = self.layout.sizes(outputs[0].shape)
        return int(batch * math.prod(image) * inputs[1].size)

    def _filters(self, channels: int, weights: Dimensions) -> int:
        """The number of output channels, or LayerError if the weights do not fit the input."""
        raise NotImplementedError

    def _taps(self, window: Window) -> Window:
        return window

    def _apply_tap(self, pixels: Array, weights: Array, tap: Dimensions) -> Array:
        raise NotImplementedError

    def _accumulate(
        self,
        total: Array,
        image: Array,
        weights: Array,
        tap: Dimensions,
        outputs: tuple[slice, ...],
        inputs: tuple[slice, ...],
    ) -> None:
        total[outputs] += self._apply_tap(image[inputs], weights, tap)


@dataclass(frozen=True)
class _Planar(Convolution):
    abstract = True
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NamedPadding.VALID
    layout: Layout = Layout.NHWC


class _InGroups(Convolution):
    abstract = True
    groups: int

    def group_count(self, shape: Dimensions) -> int:
        return max(self.groups, 1)

    def _filters(self, channels: int, weights: Dimensions) -> int:
        filters, depth = weights[self.filter_axis], weights[self.depth_axis] * self.groups
        require(
            channels == depth, f"its input has {channels} channels, but its weights take {depth}"
        )
        require(filters % self.groups == 0, f"{filters} filters do not make {self.groups} groups")
        return filters

    def _apply_tap(self, pixels: Array, weights: Array, tap: Dimensions) -> Array:
        filters, depth = (matrix := self._tap_matrix(weights, tap)).shape
        matrices = matrix.reshape(self.groups, -1, depth).transpose(0, 2, 1)
        rows = pixels.reshape(-1, self.groups, depth).transpose(1, 0, 2)
        products: Array = (rows @ np.ascontiguousarray(matrices)).transpose(1, 0, 2)
        return products.reshape(*pixels.shape[:-1], filters)

    def _tap_matrix(self, weights: Array, tap: Dimensions) -> Array:
        """One tap's weights, as [outputs, inputs / groups]."""
        return weights[:, tap[0], tap[1]]


@dataclass(frozen=True)
class _Grouped(_Planar, _InGroups):
    abstract = True
    groups: Count = 1


@dataclass(frozen=True)
class Convolution2d(_Grouped):
    """A 2-D convolution. Weights are [outputs, height, width, inputs / groups]."""

    def evaluate_stored(
        self, arrays: Sequence[Array | None], inputs: Infos, outputs: Sequence[TensorInfo]
    ) -> list[Array]:
        if not (inputs[0] and inputs[0].quantization):
            return super().evaluate_stored(arrays, inputs, outputs)
        x, weights, bias = (
            info.to_real(array) if info and array is not None else None
            for array, info in zip(arrays, inputs, strict=True)
        )
        assert x is not None
        assert weights is not None
        total = self._sum_in_order(x, weights)
        total = total if bias is None else total + bias.ravel()
        return [outputs[0].from_real(self.layout.from_channels_last(total))]

    def _sum_in_order(self, x: Array, weights: Array) -> Array:
        """One product at a time, as Arm NN's reference adds them.

        Rounding after every layer amplifies a last bit, so no BLAS may choose the order.
        """
        window, depth = self.window(x.shape, weights.shape), weights.shape[3]
        image = self.layout.to_channels_last(x).reshape(len(x), *window.image, self.groups, depth)
        filters = weights.reshape(self.groups, -1, *weights.shape[1:])
        total = np.zeros((len(x), *window.output, *filters.shape[:2]), np.float32)
        overlaps = list(window.overlaps())
        for channel in range(depth):
            taps = np.ascontiguousarray(filters[..., channel].transpose(2, 3, 0, 1))
            for tap, outputs, inputs in overlaps:
                total[outputs] += image[inputs][..., channel, None] * taps[tap]
        return total.reshape(*total.shape[:3], len(weights))


@dataclass(frozen=True)
class DepthwiseConvolution2d(_Planar):
    """Filters each channel alone. Weights are [1, height, width, inputs × depth multiplier]."""

    category = Category.DEPTHWISE
    filter_axis = 3
    depth_axis = 0

    def group_count(self, shape: Dimensions) -> int:
        return max(self.features(shape), 1)

    def _filters(self, channels: int, weights: Dimensions) -> int:
        require(
            weights[0] == 1 and weights[3] % channels == 0,
            f"its weights of {format_shape(weights)} do not fit an input of {channels} channels",
        )
        return weights[3]

    def _apply_tap(self, pixels: Array, weights: Array, tap: Dimensions) -> Array:
        products: Array = pixels[..., None] * weights[0][tap].reshape(pixels.shape[-1], -1)
        return products.reshape(*pixels.shape[:-1], weights.shape[3])


class TransposeConvolution(Convolution):
    """What the transposed convolutions share."""

    abstract = True
    reads_windows = False
    output_padding: Dimensions

    def window(self, x: Dimensions, weights: Dimensions = ()) -> Window:
        # Extra rows are a smaller crop at the end, so that crop may be negative.
        pads = list(self.pads(x, weights))
        pads[1::2] = map(operator.sub, pads[1::2], self.output_padding)
        return Sliding.window(replace(self, padding=tuple(pads)), x, weights)

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        assert inputs[0]
        return super().macs(inputs, [inputs[0]])

    def preset(self) -> Self:
        return replace(super().preset(), stride=(2,) * len(self.stride))

    def _axis_map(self, window: Window, index: int, axis: int) -> AxisMap:
        span, stride = window.span[index], window.stride[index]
        return AxisMap(axis, axis, Effect.UPSAMPLED, -(-span // stride), Fraction(1, stride))

    def _named_amounts(self, size: int, span: int, stride: int) -> tuple[int, int]:
        if self.padding in (NamedPadding.SAME, NamedPadding.SAME_LOWER):
            assert isinstance(self.padding, NamedPadding)
            return self.padding.share(span - stride) if span >= stride else (0, span - stride)
        return super()._named_amounts(size, span, stride)

    def _output_size(self, size: int, span: int, stride: int, before: int, after: int) -> int:
        return (size - 1) * stride + span - before - after

    def _taps(self, window: Window) -> Window:
        """The taps of the ordinary convolution that goes the other way."""
        return replace(window, image=window.output, output=window.image)

    def _accumulate(
        self,
        total: Array,
        image: Array,
        weights: Array,
        tap: Dimensions,
        outputs: tuple[slice, ...],
        inputs: tuple[slice, ...],
    ) -> None:
        super()._accumulate(total, image, weights, tap, inputs, outputs)


@dataclass(frozen=True)
class TransposeConvolution2d(_Grouped, TransposeConvolution):
    """Each input adds its kernel to the output, which the padding then crops.

    Weights are [outputs, height, width, inputs / groups].
    """

    output_padding: Annotated[tuple[int, int], NOT_NEGATIVE] = (0, 0)  # more rows and columns


@dataclass(frozen=True)
class _Volumetric(_InGroups):
    abstract = True
    kernel_axes = (0, 1, 2)
    stride: Triple = (1, 1, 1)
    dilation: Triple = (1, 1, 1)
    padding: Padding3d = NamedPadding.VALID
    layout: Layout3d = Layout3d.NDHWC
    groups: Count = 1


@dataclass(frozen=True)
class Convolution3d(_Volumetric):
    """A 3-D convolution. Weights are [depth, height, width, inputs / groups, outputs]."""

    filter_axis = 4

    @property
    def lists_constants(self) -> bool:
        return self.groups > 1

    def _tap_matrix(self, weights: Array, tap: Dimensions) -> Array:
        matrix: Array = weights[tap].T
        return matrix


@dataclass(frozen=True)
class TransposeConvolution3d(_Volumetric, TransposeConvolution):
    """A transposed 3-D convolution.

    Weights are [depth, height, width, outputs, inputs / groups].
    """

    filter_axis = 3
    depth_axis = 4
    lists_constants = True
    output_padding: Annotated[tuple[int, int, int], NOT_NEGATIVE] = (0, 0, 0)

    def _tap_matrix(self, weights: Array, tap: Dimensions) -> Array:
        matrix: Array = weights[tap]
        return matrix
