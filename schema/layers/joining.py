"""Layers that join tensors, part them, or add a border."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated, Any, Self

import numpy as np

from atrous.schema import limits
from atrous.schema.layers.axes import (
    AxisMap,
    Effect,
    piece,
)
from atrous.schema.layers.operation import (
    AlongAxis,
    DataMovement,
    LayerError,
    Operation,
    Shapes,
    Slot,
    axis_index,
    dynamic,
    require,
    require_same_kind,
    with_size,
)
from atrous.schema.layers.parameters import Bounds, format_value
from atrous.schema.layers.permutation import Order, Permuted, permuted
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape


def _mismatch(parts: Sequence[TensorInfo], how: str) -> LayerError:
    shapes = " and ".join(dict.fromkeys(format_shape(part.shape) for part in parts))
    return LayerError(f"shapes {shapes} cannot be {how}")


@dataclass(frozen=True)
class Concat(AlongAxis, DataMovement):
    """Joins tensors end to end along ``axis``."""

    joins_inputs = True
    variadic = True
    axis: int = -1

    def resolve(self, *parts: TensorInfo) -> Self:
        return replace(self, axis=axis_index(self.axis, parts[0].rank))

    def infer(self, *parts: TensorInfo) -> TensorInfo:
        require_same_kind(*parts)
        if len({(part.rank, with_size(part.shape, self.axis, 0)) for part in parts}) > 1:
            raise _mismatch(parts, f"joined on axis {self.axis}")
        total = sum(part.shape[self.axis] for part in parts)
        return parts[0].with_shape(with_size(parts[0].shape, self.axis, total))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        maps: list[AxisMap] = []
        origin = [0] * len(outputs[0])
        for slot, shape in enumerate(inputs):
            maps += (each._replace(slot=slot) for each in piece(shape, outputs[0], tuple(origin)))
            origin[self.axis] -= shape[self.axis]
        return maps


@dataclass(frozen=True)
class Stack(DataMovement):
    """Joins tensors of one shape along a new axis."""

    permutable = False
    joins_inputs = True
    variadic = True
    axis: int = 0

    def resolve(self, *parts: TensorInfo) -> Self:
        return replace(self, axis=axis_index(self.axis, parts[0].rank + 1))

    def infer(self, *parts: TensorInfo) -> TensorInfo:
        require_same_kind(*parts)
        shape = parts[0].shape
        if any(part.shape != shape for part in parts):
            raise _mismatch(parts, "stacked")
        return parts[0].with_shape((*shape[: self.axis], len(parts), *shape[self.axis :]))

    def evaluate(self, *parts: Array) -> Array:
        return np.stack(parts, self.axis)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return [
            AxisMap(axis, axis + (axis >= self.axis), slot=slot)
            for slot, shape in enumerate(inputs)
            for axis in range(len(shape))
        ]


@dataclass(frozen=True)
class Splitter(AlongAxis, DataMovement):
    """Cuts ``axis`` into pieces of the given ``sizes``, of which one may be -1.

    With no sizes it makes ``parts`` equal pieces, of which the last may be smaller.
    """

    output_count = 2
    slots = (Slot("x"), dynamic("sizes"))
    axis: int = -1
    sizes: Annotated[tuple[int, ...], Bounds(-1)] = ()
    parts: Annotated[int, Bounds(1, limits.MAX_OUTPUTS_PER_LAYER)] = 2

    def resolve(self, x: TensorInfo) -> Self:
        axis = axis_index(self.axis, x.rank)
        length = x.shape[axis]
        sizes = self.sizes or (*[-(-length // self.parts)] * (self.parts - 1), -1)
        rest = length - sum(size for size in sizes if size != -1)
        filled = tuple(rest if size == -1 else size for size in sizes)
        require(
            sum(filled) == length and min(filled) >= 0,
            f"pieces of {format_value(sizes)} do not fill axis {axis} of {format_shape(x.shape)}",
        )
        return replace(self, axis=axis, sizes=filled, parts=len(filled))

    def infer(self, x: TensorInfo) -> Sequence[TensorInfo]:
        return [x.with_shape(with_size(x.shape, self.axis, size)) for size in self.sizes]

    def evaluate(self, x: Array) -> Sequence[Array]:
        return np.split(x, np.cumsum(self.sizes[:-1], dtype=np.int64), self.axis)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        maps: list[AxisMap] = []
        origin = [0] * len(inputs[0])
        for output, shape in enumerate(outputs):
            maps += (
                each._replace(output=output) for each in piece(shape, inputs[0], tuple(origin))
            )
            origin[self.axis] += shape[self.axis]
        return maps


class PadMode(StrEnum):
    """What fills a border."""

    CONSTANT = "Constant"
    REFLECT = "Reflect"
    SYMMETRIC = "Symmetric"
    EDGE = "Edge"
    WRAP = "Wrap"


@dataclass(frozen=True)
class Pad(Operation):
    """Adds a border: ``pads`` has before and after for each axis, and a negative one crops.

    ``value`` is a real number, on a quantized tensor too.
    """

    permutable = True
    category = Category.MOVEMENT
    scale_rule = ScaleRule.KEPT
    slots = (Slot("x"), dynamic("pads"))
    pads: tuple[int, ...] = (0, 0, 1, 1, 1, 1, 0, 0)
    value: float = 0.0
    mode: PadMode = PadMode.CONSTANT

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The padding before and after each axis."""
        return list(zip(self.pads[::2], self.pads[1::2], strict=True))

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(
            len(self.pads) == 2 * x.rank,
            f"it has {len(self.pads)} pads, but {format_shape(x.shape)} takes {2 * x.rank}",
        )
        shape = []
        for size, (before, after) in zip(x.shape, self.pairs, strict=True):
            kept = size + min(before, 0) + min(after, 0)
            require(
                kept >= (self.mode is not PadMode.CONSTANT),
                f"pads {format_value(self.pads)} leave nothing of {format_shape(x.shape)}",
            )
            shape.append(size + before + after if before or after else size)
        return x.with_shape(tuple(shape))

    def evaluate(self, x: Array) -> Array:
        if not self.pads:
            return x
        pairs = zip(x.shape, self.pairs, strict=True)
        kept = x[tuple(slice(max(-start, 0), size + min(end, 0)) for size, (start, end) in pairs)]
        widths = np.maximum(self.pairs, 0)
        if self.mode is PadMode.CONSTANT:
            return np.pad(kept, widths, constant_values=np.array(self.value).astype(x.dtype))
        mode: Any = self.mode.lower()
        return np.asarray(np.pad(kept, widths, mode))

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return [
            AxisMap(axis, axis, Effect.SHIFTED if before or after else Effect.KEPT, offset=-before)
            for axis, (before, after) in enumerate(self.pairs)
        ]

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        return Permuted({"pads": sum(permuted(self.pairs, order), ())}, order)

    def suited_to(self, shape: Dimensions, spatial: Dimensions, channels: int) -> dict[str, object]:
        return {"pads": tuple(int(side // 2 in spatial) for side in range(2 * len(shape)))}
