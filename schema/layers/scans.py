"""Layers that walk along an axis."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from atrous.schema.layers.axes import AxisMap, mixing
from atrous.schema.layers.operation import (
    AlongAxis,
    DataMovement,
    Shapes,
    Slot,
    axis_index,
    axis_indices,
    dynamic,
    require,
    require_numbers,
)
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, TensorInfo


@dataclass(frozen=True)
class Cumulative(AlongAxis):
    """The running sum or product along ``axis``. An ``exclusive`` one omits the element itself."""

    category = Category.POOLING
    scale_rule = ScaleRule.FREE
    quantizable = False
    lists_constants = True
    slots = (Slot("x"), dynamic("axis"))
    axis: int = -1
    product: bool = False
    exclusive: bool = False
    reverse: bool = False

    def resolve(self, x: TensorInfo) -> Self:
        require_numbers(x)
        return replace(self, axis=axis_index(self.axis, x.rank))

    def evaluate(self, x: Array) -> Array:
        step = -1 if self.reverse else 1
        lines = np.moveaxis(x, self.axis, 0)[::step]
        if self.exclusive:
            lines = np.concatenate([np.full_like(lines[:1], self.product), lines[:-1]])
        totals = (np.multiply if self.product else np.add).accumulate(lines, 0, x.dtype)
        return np.moveaxis(totals[::step], 0, self.axis)


@dataclass(frozen=True)
class ReverseSequence(DataMovement):
    """Reverses the start of each item along ``axis``. ``lengths`` says how much of each."""

    permutable = False
    lists_constants = True
    slots = (Slot("x"), Slot("lengths", is_index=True))
    axis: int = 1
    batch_axis: int = 0

    def resolve(self, x: TensorInfo, lengths: TensorInfo) -> Self:
        axis, batch_axis = axis_indices((self.axis, self.batch_axis), x.rank)
        fits = lengths.shape == (x.shape[batch_axis],) and lengths.dtype.kind in "iu"
        require(fits, f"it needs {x.shape[batch_axis]} whole lengths")
        return replace(self, axis=axis, batch_axis=batch_axis)

    def evaluate(self, x: Array, lengths: Array) -> Array:
        result, size = x.copy(), x.shape[self.axis]
        require(((lengths >= 0) & (lengths <= size)).all(), f"a length is not within 0 to {size}")
        items = np.moveaxis(result, (self.batch_axis, self.axis), (0, 1))
        for item, length in zip(items, lengths, strict=True):
            item[:length] = item[:length][::-1]
        return result

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return mixing(len(inputs[0]), [self.axis])
