"""Layouts, paddings and sliding windows, which convolutions and pools share."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    Effect,
    keeping_others,
)
from atrous.schema.layers.operation import LayerError, Operation, Shapes
from atrous.schema.layers.parameters import NOT_NEGATIVE
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape


class AxisOrder(StrEnum):
    """Where the channels are, in a tensor of any rank whose first axis is the batch."""

    @property
    def channels_first(self) -> bool:
        return self.value[1] == "C"

    @property
    def channel_axis(self) -> int:
        return 1 if self.channels_first else -1

    @property
    def spatial_axes(self) -> Dimensions:
        """The axes of an image that are neither its batch nor its channels."""
        return self.sizes(tuple(range(len(self.value))))[1]

    def sizes(self, shape: Dimensions) -> tuple[int, Dimensions, int]:
        """Batch, spatial sizes and channels."""
        if self.channels_first:
            return shape[0], shape[2:], shape[1]
        return shape[0], shape[1:-1], shape[-1]

    def shape(self, batch: int, spatial: Dimensions, channels: int) -> Dimensions:
        """The shape with these sizes."""
        return (batch, channels, *spatial) if self.channels_first else (batch, *spatial, channels)

    def to_channels_last(self, x: Array) -> Array:
        return np.moveaxis(x, self.channel_axis, -1)

    def from_channels_last(self, x: Array) -> Array:
        return np.moveaxis(x, -1, self.channel_axis)


class Layout(AxisOrder):
    """The order of an image's axes."""

    NHWC = "NHWC"
    NCHW = "NCHW"


class Layout3d(AxisOrder):
    """The order of a volume's axes."""

    NDHWC = "NDHWC"
    NCDHW = "NCDHW"


# Arguments for Transpose.
NHWC_TO_NCHW = (0, 3, 1, 2)
NCHW_TO_NHWC = (0, 2, 3, 1)


class NamedPadding(StrEnum):
    """A rule for the padding, which follows later edits."""

    VALID = "valid"
    SAME = "same"  # TensorFlow's: an odd element goes at the end
    CENTRED = "centred"  # PyTorch's: equal sides, whatever the stride
    SAME_LOWER = "same_lower"  # ONNX's SAME_LOWER: an odd element goes at the start

    def amounts(self, size: int, span: int, stride: int) -> tuple[int, int]:
        """The padding before and after an axis."""
        if self is NamedPadding.VALID:
            return 0, 0
        if self is NamedPadding.CENTRED:
            return (span - 1) // 2, (span - 1) // 2
        total = max((-(-size // stride) - 1) * stride + span - size, 0)
        return self.share(total)

    def share(self, total: int) -> tuple[int, int]:
        """A total padding, divided between start and end."""
        less, more = total // 2, total - total // 2
        return (more, less) if self is NamedPadding.SAME_LOWER else (less, more)


Padding = Annotated[NamedPadding | tuple[int, int, int, int], NOT_NEGATIVE]  # top bottom left right
Padding3d = Annotated[NamedPadding | tuple[int, int, int, int, int, int], NOT_NEGATIVE]


@dataclass(frozen=True)
class Window:
    """How a kernel slides over an image. Every field has one entry per spatial axis."""

    image: Dimensions
    kernel: Dimensions
    stride: Dimensions
    dilation: Dimensions
    before: Dimensions
    after: Dimensions
    output: Dimensions

    @property
    def span(self) -> Dimensions:
        return spans(self.kernel, self.dilation)

    def positions(self, axis: int) -> Array:
        """The image index under each (output, tap) of an axis; padding lies outside the image."""
        starts = np.arange(self.output[axis]) * self.stride[axis] - self.before[axis]
        return starts[:, None] + np.arange(self.kernel[axis]) * self.dilation[axis]

    def overlaps(self) -> Iterator[tuple[Dimensions, tuple[slice, ...], tuple[slice, ...]]]:
        """Each tap that meets the image, with the outputs where it does and the inputs it reads.

        The slices index channels-last tensors. Nothing is padded, so a huge padding costs nothing.
        """
        per_axis = [list(self._axis_overlaps(axis)) for axis in range(len(self.image))]
        for combination in itertools.product(*per_axis):
            tap, outputs, inputs = zip(*combination, strict=True)
            yield tap, (slice(None), *outputs), (slice(None), *inputs)

    def _axis_overlaps(self, axis: int) -> Iterator[tuple[int, slice, slice]]:
        stride = self.stride[axis]
        for tap in range(self.kernel[axis]):
            offset = tap * self.dilation[axis] - self.before[axis]
            first = max(0, -(offset // stride))
            stop = min(self.output[axis], (self.image[axis] - 1 - offset) // stride + 1)
            if first < stop:
                reads = slice(first * stride + offset, (stop - 1) * stride + offset + 1, stride)
                yield tap, slice(first, stop), reads


def spans(kernel: Dimensions, dilation: Dimensions) -> Dimensions:
    """How many positions a dilated kernel covers on each axis."""
    return tuple((size - 1) * rate + 1 for size, rate in zip(kernel, dilation, strict=True))


@dataclass(frozen=True)
class Sliding(Operation):
    """A layer that slides a kernel over an image. Subclasses declare these four as parameters."""

    abstract = True
    permutable = False
    reads_windows: ClassVar[bool] = True  # False if it writes them, as a transposed one does
    stride: Any
    dilation: Any
    padding: Any
    layout: Any

    def kernel(self, x: Dimensions, weights: Dimensions) -> Dimensions:
        """The kernel's size, given the shapes of the input and the weights (empty for a pool)."""
        raise NotImplementedError

    def pads(self, x: Dimensions, weights: Dimensions = ()) -> Dimensions:
        """The padding as numbers: before and after, for each axis in turn."""
        if not isinstance(self.padding, NamedPadding):
            return tuple(self.padding)
        image, span = self.layout.sizes(x)[1], spans(self.kernel(x, weights), self.dilation)
        return tuple(itertools.chain(*map(self._named_amounts, image, span, self.stride)))

    def window(self, x: Dimensions, weights: Dimensions = ()) -> Window:
        """The window, given the shapes of the input and the weights."""
        return _shared_window(self, x, weights)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        window = self.window(*inputs[:2])
        axes = enumerate(self.layout.spatial_axes)
        return keeping_others(len(inputs[0]), *(self._axis_map(window, *each) for each in axes))

    def _axis_map(self, window: Window, index: int, axis: int) -> AxisMap:
        span, offset = window.span[index], -window.before[index]
        return AxisMap(axis, axis, Effect.WINDOW, span, window.stride[index], offset)

    def _window(self, x: Dimensions, weights: Dimensions) -> Window:
        image, kernel, pads = (
            self.layout.sizes(x)[1],
            self.kernel(x, weights),
            self.pads(x, weights),
        )
        before, after, span = pads[::2], pads[1::2], spans(kernel, self.dilation)
        output = tuple(map(self._output_size, image, span, self.stride, before, after))
        if min(*output, *image, *kernel) < 1:
            raise LayerError(
                f"its kernel spans {format_shape(span)}, which leaves no output from an input of "
                f"{format_shape(image)} with padding {','.join(map(str, pads))}"
            )
        return Window(image, kernel, self.stride, self.dilation, before, after, output)

    def resolve(self, x: TensorInfo, weights: TensorInfo | None = None, *_: Any) -> Self:
        rank = len(self.stride) + 2
        for what, info in (("input", x), ("weights", weights)):
            if info and info.rank != rank:
                raise LayerError(
                    f"its {what} must have rank {rank}, not {format_shape(info.shape)}"
                )
        return _with_numeric_padding(self, x.shape, weights.shape if weights else ())  # type: ignore[no-any-return]

    def _named_amounts(self, size: int, span: int, stride: int) -> tuple[int, int]:
        padding: NamedPadding = self.padding
        return padding.amounts(size, span, max(stride, 1))

    def _output_size(self, size: int, span: int, stride: int, before: int, after: int) -> int:
        return (size + before + after - span) // stride + 1


# Networks repeat the same few geometries, and every edit meets them again.
_shared_window = functools.lru_cache(4096)(Sliding._window)


@functools.lru_cache(4096)
def _with_numeric_padding(op: Sliding, x: Dimensions, weights: Dimensions) -> Any:
    return replace(op, padding=op.pads(x, weights))
