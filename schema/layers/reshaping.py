"""Layers that give the same elements another shape or order."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    Effect,
    mixing,
)
from atrous.schema.layers.operation import (
    AlongAxis,
    DataMovement,
    Infos,
    LayerError,
    Shapes,
    Slot,
    axis_index,
    axis_indices,
    dynamic,
    require,
)
from atrous.schema.layers.parameters import Bounds, Count, format_value
from atrous.schema.layers.permutation import Order, Permuted, moved, without
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape


def extents(shape: Dimensions) -> list[tuple[int, int]]:
    """For each axis, the products of the sizes before it and up to it.

    Axes of two shapes of the same elements hold the same ones where these ranges overlap.
    """
    return list(itertools.pairwise(itertools.accumulate(shape, operator.mul, initial=1)))


@dataclass(frozen=True)
class Reshaping(DataMovement):
    """A layer that changes the shape and leaves the elements where they are."""

    abstract = True
    permutable = False

    def reshaped(self, shape: Dimensions) -> Dimensions:
        """The shape of the output, or LayerError."""
        raise NotImplementedError

    def infer(self, x: TensorInfo) -> TensorInfo:
        return x.with_shape(self.reshaped(x.shape))

    def evaluate(self, x: Array) -> Array:
        return x.reshape(self.reshaped(x.shape))

    def bytes_moved(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        return 0

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        """Axes of size 1 have none: the shapes do not say which of them is which."""
        pairs = itertools.product(enumerate(extents(inputs[0])), enumerate(extents(outputs[0])))
        return [
            AxisMap(source, target, Effect.KEPT if old == new else Effect.RESHAPED)
            for (source, old), (target, new) in pairs
            if max(old[0], new[0]) < min(old[1], new[1])
        ]


@dataclass(frozen=True)
class Identity(Reshaping):
    """Passes its input on."""

    def reshaped(self, shape: Dimensions) -> Dimensions:
        return shape


@dataclass(frozen=True)
class Reshape(Reshaping):
    """Gives the tensor another shape. One size may be -1, for whatever remains."""

    slots = (Slot("x"), dynamic("shape"))
    shape: Annotated[Dimensions, Bounds(-1)] = (-1,)
    zero_copies: bool = False  # as in ONNX: a 0 stands for the input's size on that axis

    def reshaped(self, shape: Dimensions) -> Dimensions:
        target = [
            shape[axis] if self.zero_copies and size == 0 and axis < len(shape) else size
            for axis, size in enumerate(self.shape)
        ]
        require(target.count(-1) <= 1, f"its shape {format_value(self.shape)} has -1 twice")
        total, fixed = math.prod(shape), math.prod(size for size in target if size != -1)
        if -1 in target and fixed and total % fixed == 0:
            target[target.index(-1)] = total // fixed
        elif -1 in target or fixed != total:
            raise LayerError(
                f"its input of {format_shape(shape)} has {total} elements, "
                f"which do not fit the shape {format_value(self.shape)}"
            )
        return tuple(target)

    def suited_to(self, shape: Dimensions, spatial: Dimensions, channels: int) -> dict[str, object]:
        return {"shape": tuple(map(int, shape))}


@dataclass(frozen=True)
class Flatten(Reshaping):
    """Makes a matrix: the axes before ``axis`` become its rows, the others its columns."""

    axis: int = 1

    def reshaped(self, shape: Dimensions) -> Dimensions:
        require(abs(self.axis) <= len(shape), f"its input has no axis {self.axis}")
        rows = shape[: self.axis]
        return rows[0] if len(rows) == 1 else math.prod(rows), math.prod(shape[self.axis :])


@dataclass(frozen=True)
class Squeeze(Reshaping):
    """Drops the given axes, which must have size 1, or all such axes if none is given."""

    permutable = True
    slots = (Slot("x"), dynamic("axes"))
    axes: tuple[int, ...] = ()

    def reshaped(self, shape: Dimensions) -> Dimensions:
        ones = {axis for axis, size in enumerate(shape) if size == 1}
        axes = set(axis_indices(self.axes, len(shape))) or ones
        require(
            axes <= ones,
            f"it drops axes {format_value(self.axes)} of {format_shape(shape)}, which must be 1",
        )
        return tuple(size for axis, size in enumerate(shape) if axis not in axes)

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        ones = [axis for axis, size in enumerate(inputs[0]) if size == 1]
        return Permuted({"axes": moved(self.axes, order)}, without(order, self.axes or ones))


@dataclass(frozen=True)
class ExpandDims(Reshaping):
    """Inserts axes of size 1, at these positions of the output."""

    slots = (Slot("x"), dynamic("axes"))
    axes: tuple[int, ...] = (0,)

    def reshaped(self, shape: Dimensions) -> Dimensions:
        rank, sizes = len(shape) + len(self.axes), iter(shape)
        axes = axis_indices(self.axes, rank)
        return tuple(1 if axis in axes else next(sizes) for axis in range(rank))

    def permute_output(self, order: Order) -> Permuted:
        """What makes the layer give its output in ``order``, and the order that it then reads."""
        return Permuted({"axes": moved(self.axes, order)}, without(order, self.axes))


def inverse_order(order: Sequence[int]) -> Dimensions:
    """The order that undoes a transposition by this one."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@dataclass(frozen=True)
class Reordering(DataMovement):
    """What Transpose and Permute share."""

    abstract = True
    permutable = False
    axes: tuple[int, ...] = (0, 3, 1, 2)

    @property
    def order(self) -> Dimensions:
        """The argument for ``numpy.transpose``."""
        return self.axes

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(
            sorted(self.axes) == list(range(x.rank)),
            f"{format_value(self.axes)} is no order of the axes of {format_shape(x.shape)}",
        )
        quantization = x.quantization.transposed(self.order) if x.quantization else None
        return TensorInfo(tuple(x.shape[axis] for axis in self.order), x.dtype, quantization)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.order)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return [AxisMap(source, target) for target, source in enumerate(self.order)]

    def suited_to(self, shape: Dimensions, spatial: Dimensions, channels: int) -> dict[str, object]:
        return {} if spatial else {"axes": tuple(range(len(shape)))}


@dataclass(frozen=True)
class Transpose(Reordering):
    """Reorders axes: output axis i is input axis ``axes[i]``."""


@dataclass(frozen=True)
class Permute(Reordering):
    """Reorders axes: input axis i goes to output axis ``axes[i]``."""

    @property
    def order(self) -> Dimensions:
        return inverse_order(self.axes)


@dataclass(frozen=True)
class ChannelShuffle(AlongAxis, DataMovement):
    """Interleaves ``groups`` equal runs of an axis."""

    groups: Count = 2
    axis: int = -1

    def resolve(self, x: TensorInfo) -> Self:
        return replace(self, axis=axis_index(self.axis, x.rank))

    def infer(self, x: TensorInfo) -> TensorInfo:
        size = x.shape[self.axis]
        require(size % self.groups == 0, f"{size} channels do not make {self.groups} groups")
        return x.with_shape(x.shape)

    def evaluate(self, x: Array) -> Array:
        size = x.shape[self.axis]
        order = np.arange(size).reshape(self.groups, size // self.groups).T.ravel()
        return x.take(order, self.axis)


@dataclass(frozen=True)
class ReverseV2(DataMovement):
    """Reverses the elements along ``axes``."""

    permutable = True
    slots = (Slot("x"), dynamic("axes"))
    axes: tuple[int, ...] = (-1,)

    def resolve(self, x: TensorInfo) -> Self:
        return replace(self, axes=axis_indices(self.axes, x.rank))

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.axes)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return mixing(len(inputs[0]), self.axes)

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        return Permuted({"axes": moved(self.axes, order)}, order)
