"""Pools."""

import functools
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated, Any, Self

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
    LayerError,
    require_numbers,
    require_rank,
)
from atrous.schema.layers.parameters import NOT_NEGATIVE, Pair, Triple, format_value
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, Dimensions, TensorInfo


class PoolKind(StrEnum):
    """What a pool makes of a window."""

    MAX = "Max"
    AVERAGE = "Average"
    L2 = "L2"  # the root of the mean square


class Rounding(StrEnum):
    """Whether a last window that overhangs counts (Ceiling) or not."""

    FLOOR = "Floor"
    CEILING = "Ceiling"


@dataclass(frozen=True)
class Pooling(Sliding):
    """What both pools share. A window that holds only padding gives 0."""

    abstract = True
    category = Category.POOLING
    scale_rule = ScaleRule.KEPT
    kind: PoolKind = PoolKind.MAX
    size: Any = None
    rounding: Rounding = Rounding.FLOOR
    count_padding: bool = False  # in an average; Arm NN calls this IgnoreValue, and else Exclude
    whole_map: bool = False  # one window as large as the input, whatever the other parameters say

    def kernel(self, x: Dimensions, weights: Dimensions) -> Dimensions:
        size: Dimensions = self.layout.sizes(x)[1] if self.whole_map else self.size
        return size

    def resolve(self, x: TensorInfo, *_: Any) -> Self:
        axes = len(self.stride)
        require_rank(x, axes + 2)
        image, ones = self.layout.sizes(x.shape)[1], (1,) * axes
        if self.whole_map:
            size, none = tuple(map(int, image)), (0, 0) * axes
            return replace(
                self, size=size, stride=ones, dilation=ones, padding=none, whole_map=False
            )
        if not any(self.stride):  # Arm NN's way to ask for a single window
            padding = replace(self, stride=ones).pads(x.shape)
            past_the_end = tuple(size + sum(padding) for size in image)
            return replace(self, stride=past_the_end, padding=padding, rounding=Rounding.CEILING)
        if not all(self.stride):
            stride = tuple(max(step, 1) for step in self.stride)
            message = f"stride is {format_value(self.stride)}, but only all axes at once may be 0"
            remedy = f"Set stride to {format_value(stride)}"
            raise LayerError(message, replace(self, stride=stride), remedy)
        return super().resolve(x)

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_numbers(x)
        batch, _, channels = self.layout.sizes(x.shape)
        return x.with_shape(self.layout.shape(batch, self.window(x.shape).output, channels))

    def evaluate(self, x: Array) -> Array:
        image, window = self.layout.to_channels_last(x), self.window(x.shape)
        shape = (len(x), *window.output, image.shape[-1])
        real_type = np.result_type(x, np.float32)
        if self.kind is PoolKind.MAX:
            pooled = np.full(shape, -np.inf, real_type)
            for _, outputs, inputs in window.overlaps():
                np.maximum(pooled[outputs], image[inputs], out=pooled[outputs])
            pooled[:, self.counts(window) == 0] = 0
        else:
            pooled = np.zeros(shape, np.float64)
            terms = image * image if self.kind is PoolKind.L2 else image
            for _, outputs, inputs in window.overlaps():
                pooled[outputs] += terms[inputs]
            pooled /= np.maximum(self.counts(window), 1)[..., None]
            pooled = (np.sqrt(pooled) if self.kind is PoolKind.L2 else pooled).astype(real_type)
        result: Array = self.layout.from_channels_last(pooled)
        return result

    def counts(self, window: Window) -> Array:
        """How many elements count in each output's window. Overhang past the padding never does."""
        padded = self.count_padding and self.kind is not PoolKind.MAX
        per_axis = []
        for axis, size in enumerate(window.image):
            start, stop = (-window.before[axis], size + window.after[axis]) if padded else (0, size)
            origins = np.arange(window.output[axis]) * window.stride[axis] - window.before[axis]
            first, last = (
                np.clip(-((origins - edge) // window.dilation[axis]), 0, window.kernel[axis])
                for edge in (start, stop)
            )
            per_axis.append(last - first)
        counts: Array = functools.reduce(np.multiply.outer, per_axis)
        return counts

    def _axis_map(self, window: Window, index: int, axis: int) -> AxisMap:
        covers = window.output[index] == 1 and window.span[index] >= window.image[index] > 1
        if covers or set(window.output) == {1}:
            return AxisMap(axis, axis, Effect.REDUCED, window.span[index], 0)
        return super()._axis_map(window, index, axis)

    def _output_size(self, size: int, span: int, stride: int, before: int, after: int) -> int:
        room = size + before + after - span
        steps = -(-room // stride) if self.rounding is Rounding.CEILING else room // stride
        starts_past_image = steps * stride >= size + before
        return steps if starts_past_image else steps + 1


@dataclass(frozen=True)
class Pooling2d(Pooling):
    """The maximum, average or root mean square of each window of an image."""

    stride: Annotated[tuple[int, int], NOT_NEGATIVE] = (2, 2)
    dilation: Pair = (1, 1)
    padding: Padding = NamedPadding.VALID
    layout: Layout = Layout.NHWC
    size: Pair = (2, 2)


@dataclass(frozen=True)
class Pooling3d(Pooling):
    """The maximum, average or root mean square of each window of a volume."""

    stride: Annotated[tuple[int, int, int], NOT_NEGATIVE] = (2, 2, 2)
    dilation: Triple = (1, 1, 1)
    padding: Padding3d = NamedPadding.VALID
    layout: Layout3d = Layout3d.NDHWC
    size: Triple = (2, 2, 2)
