"""Layers that trade image size for batch size or channels."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    Effect,
    keeping_others,
)
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.operation import (
    Operation,
    Shapes,
    Slot,
    dynamic,
    require,
    require_rank,
)
from atrous.schema.layers.parameters import NOT_NEGATIVE, Count, Pair, format_value
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, Dimensions, TensorInfo

Margins = Annotated[tuple[int, int, int, int], NOT_NEGATIVE]  # top, bottom, left, right


@dataclass(frozen=True)
class _Blockwise(Operation):
    """Subclasses work on NHWC alone."""

    abstract = True
    permutable = False
    category = Category.MOVEMENT
    scale_rule = ScaleRule.KEPT
    layout: Layout = Layout.NHWC

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_rank(x, 4)
        batch, image, channels = self.layout.sizes(x.shape)
        batch, height, width, channels = self._moved_shape(batch, *image, channels)
        return x.with_shape(self.layout.shape(batch, (height, width), channels))

    def evaluate(self, x: Array) -> Array:
        image = self.layout.to_channels_last(x)
        return self.layout.from_channels_last(self._move(image, self._moved_shape(*image.shape)))

    def _batch_maps(self, steps: Sequence[Fraction | int]) -> list[AxisMap]:
        axes = zip(self.layout.spatial_axes, steps, strict=True)
        maps = (AxisMap(axis, axis, Effect.INTERLEAVED, step=step) for axis, step in axes)
        return keeping_others(4, AxisMap(0, 0, Effect.RESHAPED), *maps)

    def _depth_maps(self, effect: Effect, span: int, step: Fraction | int) -> list[AxisMap]:
        channels = self.layout.channel_axis % 4
        maps = (AxisMap(axis, axis, effect, span, step) for axis in self.layout.spatial_axes)
        return keeping_others(4, AxisMap(channels, channels, Effect.RESHAPED), *maps)

    def _moved_shape(self, *nhwc: int) -> Dimensions:
        raise NotImplementedError

    def _move(self, x: Array, shape: Dimensions) -> Array:
        raise NotImplementedError


def _blocks_in(height: int, width: int, block: tuple[int, int]) -> tuple[int, int]:
    require(
        height % block[0] == 0 and width % block[1] == 0,
        f"an image of {height}×{width} does not divide into blocks of {block[0]}×{block[1]}",
    )
    return height // block[0], width // block[1]


@dataclass(frozen=True)
class SpaceToBatchNd(_Blockwise):
    """Pads the image, then makes a batch item of each position within a block."""

    slots = (Slot("x"), dynamic("block"), dynamic("pads"))
    block: Pair = (2, 2)
    pads: Margins = (0, 0, 0, 0)

    def _moved_shape(self, *nhwc: int) -> Dimensions:
        batch, height, width, channels = nhwc
        image = _blocks_in(height + sum(self.pads[:2]), width + sum(self.pads[2:]), self.block)
        return batch * self.block[0] * self.block[1], *image, channels

    def _move(self, x: Array, shape: Dimensions) -> Array:
        padded = np.pad(x, ((0, 0), self.pads[:2], self.pads[2:], (0, 0)))
        cells = padded.reshape(len(x), shape[1], self.block[0], shape[2], self.block[1], shape[3])
        return cells.transpose(2, 4, 0, 1, 3, 5).reshape(shape)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return self._batch_maps(self.block)


@dataclass(frozen=True)
class BatchToSpaceNd(_Blockwise):
    """Interleaves batch items into blocks of a larger image, then crops it."""

    slots = (Slot("x"), dynamic("block"), dynamic("crops"))
    moves_data = True
    block: Pair = (2, 2)
    crops: Margins = (0, 0, 0, 0)

    def _moved_shape(self, *nhwc: int) -> Dimensions:
        batch, height, width, channels = nhwc
        area = self.block[0] * self.block[1]
        require(batch % area == 0, f"a batch of {batch} does not fill blocks of {area}")
        height, width = height * self.block[0], width * self.block[1]
        kept = height - sum(self.crops[:2]), width - sum(self.crops[2:])
        require(min(kept) > 0, f"crops {format_value(self.crops)} leave none of {height}×{width}")
        return batch // area, *kept, channels

    def _move(self, x: Array, shape: Dimensions) -> Array:
        cells = x.reshape(*self.block, shape[0], *x.shape[1:]).transpose(2, 3, 0, 4, 1, 5)
        height, width = x.shape[1] * self.block[0], x.shape[2] * self.block[1]
        image = cells.reshape(shape[0], height, width, shape[3])
        top, _, left, _ = self.crops
        return image[:, top : top + shape[1], left : left + shape[2]]

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return self._batch_maps([Fraction(1, size) for size in self.block])


@dataclass(frozen=True)
class SpaceToDepth(_Blockwise):
    """Turns each square block into channels, ordered by block row, block column and channel."""

    moves_data = True
    block: Count = 2

    def _moved_shape(self, *nhwc: int) -> Dimensions:
        batch, height, width, channels = nhwc
        return batch, *_blocks_in(height, width, (self.block, self.block)), channels * self.block**2

    def _move(self, x: Array, shape: Dimensions) -> Array:
        cells = x.reshape(len(x), shape[1], self.block, shape[2], self.block, x.shape[3])
        return cells.transpose(0, 1, 3, 2, 4, 5).reshape(shape)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return self._depth_maps(Effect.WINDOW, self.block, self.block)


@dataclass(frozen=True)
class DepthToSpace(_Blockwise):
    """Spreads channels, ordered by block row, block column and channel, over square blocks."""

    moves_data = True
    block: Count = 2
    channel_major: bool = False  # ordered by channel first: PixelShuffle, or ONNX's CRD

    def _moved_shape(self, *nhwc: int) -> Dimensions:
        batch, height, width, channels = nhwc
        area = self.block**2
        require(channels % area == 0, f"{channels} channels do not fill blocks of {area}")
        return batch, height * self.block, width * self.block, channels // area

    def _move(self, x: Array, shape: Dimensions) -> Array:
        if self.channel_major:
            cells = np.moveaxis(x.reshape(*x.shape[:3], shape[3], self.block, self.block), 3, 5)
        else:
            cells = x.reshape(*x.shape[:3], self.block, self.block, shape[3])
        return cells.transpose(0, 1, 3, 2, 4, 5).reshape(shape)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return self._depth_maps(Effect.UPSAMPLED, 1, Fraction(1, self.block))
