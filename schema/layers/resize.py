"""Image resizing, in the coordinate conventions of all three formats."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Self

import numpy as np

from atrous.schema import limits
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
    require_numbers,
    require_rank,
)
from atrous.schema.layers.parameters import NOT_NEGATIVE, Bounds, Hidden
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, TensorInfo, format_shape

_TIE = 1e-6  # how near to a half ONNX Runtime takes a position to be one


class Interpolation(StrEnum):
    """How a Resize blends neighbours."""

    NEAREST = "NearestNeighbor"
    BILINEAR = "Bilinear"
    BICUBIC = "Bicubic"


class Coordinates(StrEnum):
    """Where output i lies in the input, with r the input's size over the output's."""

    ASYMMETRIC = "asymmetric"  # i·r
    HALF_PIXEL = "half_pixel"  # (i + ½)·r - ½
    ALIGN_CORNERS = "align_corners"  # the first and last pixels coincide
    PYTORCH_HALF_PIXEL = "pytorch_half_pixel"  # as half_pixel, but 0 for a single output
    HALF_PIXEL_SYMMETRIC = "half_pixel_symmetric"  # as half_pixel, centred after rounding the size
    TF_HALF_PIXEL_FOR_NN = "tf_half_pixel_for_nn"  # (i + ½)·r


class Nearest(StrEnum):
    """How a position is rounded to its nearest neighbour."""

    FLOOR = "floor"
    CEIL = "ceil"
    ROUND_PREFER_FLOOR = "round_prefer_floor"
    ROUND_PREFER_CEIL = "round_prefer_ceil"


@dataclass(frozen=True)
class Resize(Operation):
    """Resamples an image to ``size`` or, where ``scale`` is not 0, by that factor."""

    permutable = False
    category = Category.POOLING
    scale_rule = ScaleRule.KEPT
    slots = (Slot("x"), dynamic("size"), dynamic("scale"))
    size: Annotated[tuple[int, int], NOT_NEGATIVE] = (0, 0)
    scale: Annotated[tuple[float, float], Bounds(0, limits.MAX_EXTENT)] = (0.0, 0.0)
    method: Interpolation = Interpolation.BILINEAR
    coordinates: Coordinates = Coordinates.ASYMMETRIC
    nearest: Nearest = Nearest.FLOOR
    layout: Layout = Layout.NHWC
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False  # drop taps past the edge, instead of repeating the edge
    antialias: bool = False
    # Round positions as ONNX Runtime does, not as LiteRT and Arm NN: it tips a few ties.
    onnx_ties: Annotated[bool, Hidden] = False

    def resolve(self, x: TensorInfo) -> Self:
        require_rank(x, 4)
        height, width = (
            int(np.float32(length) * np.float32(factor)) if factor else size
            for length, factor, size in zip(
                self.layout.sizes(x.shape)[1], self.scale, self.size, strict=True
            )
        )
        return replace(self, size=(height, width))

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_numbers(x)
        batch, image, channels = self.layout.sizes(x.shape)
        require(
            min(*image, *self.size) > 0,
            f"it resizes {format_shape(image)} to {format_shape(self.size)}",
        )
        return x.with_shape(self.layout.shape(batch, self.size, channels))

    def evaluate(self, x: Array) -> Array:
        image = self.layout.to_channels_last(x)
        for axis in (1, 0):
            lines = np.moveaxis(image, axis + 1, -1)
            indices, weights = self.taps(axis, lines.shape[-1])
            if self.method is Interpolation.NEAREST:
                blended = lines[..., indices[:, 0]]
            else:
                taps = range(indices.shape[1])
                blended = np.asarray(sum(lines[..., indices[:, i]] * weights[:, i] for i in taps))
            image = np.moveaxis(blended, -1, axis + 1)
        return self.layout.from_channels_last(image)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        maps = []
        for axis, new in zip(self.layout.spatial_axes, self.size, strict=True):
            old = inputs[0][axis]
            inset = self.coordinates is Coordinates.ALIGN_CORNERS and min(old, new) > 1
            span = 1 if old == new else self.taps_at(np.zeros(1), old, new / old)[0].size
            step = Fraction(old - inset, new - inset)
            maps.append(AxisMap(axis, axis, Effect.INTERPOLATED, span, step))
        return keeping_others(4, *maps)

    def preset(self) -> Self:
        return replace(self, scale=(2.0, 2.0))

    def taps(self, axis: int, length: int) -> tuple[Array, Array]:
        """For rows (axis 0) or columns: the input indices behind each output, and their weights."""
        factor = self.scale[axis] or self.size[axis] / length
        return self.taps_at(self._positions(axis, length), length, factor)

    def taps_at(self, where: Array, length: int, factor: float) -> tuple[Array, Array]:
        """The same for any positions, on an axis that grows by ``factor``."""
        if self.method is Interpolation.NEAREST:
            indices = np.clip(self._round(where), 0, length - 1).astype(np.int64)[:, None]
            return indices, np.ones(indices.shape, np.float32)
        squeeze = min(factor, 1.0) if self.antialias else 1.0
        reach = math.ceil((1 if self.method is Interpolation.BILINEAR else 2) / squeeze)
        indices = np.floor(where).astype(np.int64)[:, None] + np.arange(1 - reach, 1 + reach)
        weights = self._filter(np.abs(indices - where[:, None]) * squeeze)
        if self.exclude_outside:
            weights *= (indices >= 0) & (indices < length)
        weights /= weights.sum(1, keepdims=True)
        return np.clip(indices, 0, length - 1), weights.astype(np.float32)

    def _positions(self, axis: int, length: int) -> Array:
        # In float32, as the runtimes have it: that decides the ties of nearest-neighbour resizing.
        count, factor = self.size[axis], np.float32(self.scale[axis])
        outputs = np.arange(count, dtype=np.float32)
        mode = self.coordinates
        if count == 1 and mode in (Coordinates.ALIGN_CORNERS, Coordinates.PYTORCH_HALF_PIXEL):
            return outputs
        if mode is Coordinates.ALIGN_CORNERS and self.onnx_ties:
            return outputs * np.float32(length - 1) / np.float32(count - 1)
        if mode is Coordinates.ALIGN_CORNERS:
            return outputs * (np.float32(length - 1) / np.float32(count - 1))
        if self.onnx_ties and not factor:
            factor = np.float32(count) / np.float32(length)
        centres = outputs if mode is Coordinates.ASYMMETRIC else outputs + 0.5
        where = centres / factor if factor else centres * (np.float32(length) / np.float32(count))
        if mode in (Coordinates.ASYMMETRIC, Coordinates.TF_HALF_PIXEL_FOR_NN):
            return where
        if mode is Coordinates.HALF_PIXEL_SYMMETRIC and self.scale[axis]:
            offset = np.float32(length / 2) * (1 - count / (factor * np.float32(length)))
            return (offset + centres.astype(np.float64) / factor - 0.5).astype(np.float32)
        return where - 0.5

    def _round(self, where: Array) -> Array:
        shifts = {Nearest.ROUND_PREFER_FLOOR: -0.5, Nearest.ROUND_PREFER_CEIL: 0.5}
        upwards = self.nearest in (Nearest.CEIL, Nearest.ROUND_PREFER_FLOOR)
        shifted = where.astype(np.float64) + shifts.get(self.nearest, 0)
        if self.onnx_ties and self.nearest in shifts:
            shifted += -_TIE if upwards else _TIE
        return np.asarray(np.ceil(shifted) if upwards else np.floor(shifted))

    def _filter(self, distance: Array) -> Array:
        if self.method is Interpolation.BILINEAR:
            return np.asarray(np.maximum(1 - distance, 0))
        a = self.cubic_coefficient
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        far = a * (((distance - 5) * distance + 8) * distance - 4)
        return np.where(distance <= 1, near, np.where(distance < 2, far, 0))
