"""Layers that pick elements by position."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any, Self

import numpy as np

from atrous.schema.layers.operation import (
    DataMovement,
    LayerError,
    Operation,
    Slot,
    axis_index,
    axis_indices,
    dynamic,
    require,
)
from atrous.schema.layers.parameters import Bounds, format_value
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape

Mask = Annotated[int, Bounds(-(2**31), 2**31 - 1)]
Subscript = tuple[slice | int | None, ...]


@dataclass(frozen=True)
class Slicing(DataMovement):
    """What Slice and StridedSlice share."""

    abstract = True
    holds_sizes = True

    def subscript(self, shape: Dimensions) -> Subscript:
        """The NumPy subscript that it applies, with a slice or an index for every input axis."""
        raise NotImplementedError

    def infer(self, x: TensorInfo) -> TensorInfo:
        shape, sizes = [], iter(x.shape)
        for part in self.subscript(x.shape):
            size = 1 if part is None else next(sizes)
            if isinstance(part, slice):
                length = len(range(size)[part])
                shape.append(size if length == size else length)
            elif part is None:
                shape.append(1)
            else:
                require(-size <= part < size, f"index {part} is outside an axis of size {size}")
        return x.with_shape(tuple(shape))

    def evaluate(self, x: Array) -> Array:
        return np.asarray(x[self.subscript(x.shape)])


@dataclass(frozen=True)
class Slice(Slicing):
    """A box of the input. A size of -1 reaches the end of its axis."""

    slots = (Slot("x"), dynamic("begin"), dynamic("size"))
    begin: Annotated[tuple[int, ...], Bounds(0)] = (0, 0, 0, 0)
    size: Annotated[tuple[int, ...], Bounds(-1)] = (-1, -1, -1, -1)

    def subscript(self, shape: Dimensions) -> Subscript:
        if not len(self.begin) == len(self.size) == len(shape) or any(
            start + max(size, 0) > length
            for start, size, length in zip(self.begin, self.size, shape, strict=True)
        ):
            raise LayerError(
                f"a box of {format_value(self.size)} at {format_value(self.begin)} "
                f"does not fit in {format_shape(shape)}"
            )
        pairs = zip(self.begin, self.size, strict=True)
        return tuple(slice(start, None if size < 0 else start + size) for start, size in pairs)


@dataclass(frozen=True)
class StridedSlice(Slicing):
    """Python's slices, with TensorFlow's masks (bit i is about entry i).

    The entries apply to ``axes`` if any are given, and else to the leading axes.
    """

    slots = (Slot("x"), dynamic("begin"), dynamic("end"), dynamic("stride"), dynamic("axes"))
    begin: tuple[int, ...] = (0,)
    end: tuple[int, ...] = (1,)
    stride: tuple[int, ...] = ()  # none means steps of 1
    axes: tuple[int, ...] = ()
    begin_mask: Mask = 0
    end_mask: Mask = 0
    shrink_axis_mask: Mask = 0
    ellipsis_mask: Mask = 0
    new_axis_mask: Mask = 0

    def subscript(self, shape: Dimensions) -> Subscript:
        count = len(self.begin)
        require(
            len(self.end) == count and {len(self.stride), len(self.axes)} <= {0, count},
            "its begin, end, stride and axes differ in length",
        )
        require(all(self.stride), "a stride is 0")
        entries = [self._entry(index) for index in range(count)]
        if self.axes:
            require(... not in entries and None not in entries, "its masks do not go with axes")
            by_axis = dict(zip(axis_indices(self.axes, len(shape)), entries, strict=True))
            return tuple(by_axis.get(axis, slice(None)) for axis in range(len(shape)))
        require(entries.count(...) <= 1, "it has more than one ellipsis")
        untouched = len(shape) - sum(entry not in (None, ...) for entry in entries)
        require(untouched >= 0, f"it slices more axes than {format_shape(shape)} has")
        gap = entries.index(...) if ... in entries else count
        return (*entries[:gap], *[slice(None)] * untouched, *entries[gap + 1 :])

    def _entry(self, index: int) -> Any:
        bit = 1 << index
        if self.ellipsis_mask & bit:
            return ...
        if self.new_axis_mask & bit:
            return None
        start = None if self.begin_mask & bit else self.begin[index]
        if self.shrink_axis_mask & bit:
            return start or 0
        stop = None if self.end_mask & bit else self.end[index]
        return slice(start, stop, self.stride[index] if self.stride else 1)


def _require_indices(indices: TensorInfo) -> None:
    require(indices.dtype.kind in "iu", f"its indices are {indices.dtype.name}, not integers")


def _check_within(indices: Array, sizes: Dimensions | int) -> None:
    limit = np.asarray(sizes)
    if ((indices < -limit) | (indices >= limit)).any():
        raise LayerError(f"an index is outside the input's size of {format_value(sizes)}")


@dataclass(frozen=True)
class Indexing(Operation):
    """What Gather, GatherNd and ScatterNd share. A negative index counts from the end."""

    abstract = True
    # Whether computed indices may be negative, as in ONNX. Other runtimes then need them wrapped.
    negative_indices: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Gather(Indexing, DataMovement):
    """Takes the entries of ``axis`` that the indices name. Negative ones count from the end."""

    slots = (Slot("x"), Slot("indices", is_index=True))
    axis: int = 0

    def resolve(self, x: TensorInfo, indices: TensorInfo) -> Self:
        return replace(self, axis=axis_index(self.axis, x.rank))

    def infer(self, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        _require_indices(indices)
        if indices.value is not None:
            _check_within(indices.value, x.shape[self.axis])
        return x.with_shape((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]))

    def evaluate(self, x: Array, indices: Array) -> Array:
        _check_within(indices, x.shape[self.axis])
        return np.asarray(x.take(indices, self.axis))


def _picked_shape(x: Dimensions, indices: TensorInfo) -> Dimensions:
    _require_indices(indices)
    require(
        indices.rank and 1 <= indices.shape[-1] <= len(x),
        f"indices of {format_shape(indices.shape)} do not address {format_shape(x)}",
    )
    return (*indices.shape[:-1], *x[indices.shape[-1] :])


def _coordinates(indices: Array, shape: Dimensions) -> tuple[Array, ...]:
    _check_within(indices, shape[: indices.shape[-1]])
    return tuple(np.moveaxis(indices, -1, 0))


@dataclass(frozen=True)
class GatherNd(Indexing, DataMovement):
    """Takes elements or slices by their coordinates, which run along the indices' last axis."""

    slots = (Slot("x"), Slot("indices", is_index=True))

    def infer(self, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        return x.with_shape(_picked_shape(x.shape, indices))

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.asarray(x[_coordinates(indices, x.shape)])


class Scatter(StrEnum):
    UPDATE = "Update"
    ADD = "Add"
    SUB = "Sub"
    MAX = "Max"
    MIN = "Min"
    MUL = "Mul"


_COMBINE: dict[Scatter, np.ufunc] = {
    Scatter.ADD: np.add,
    Scatter.SUB: np.subtract,
    Scatter.MAX: np.maximum,
    Scatter.MIN: np.minimum,
    Scatter.MUL: np.multiply,
}


@dataclass(frozen=True)
class ScatterNd(Indexing):
    """A copy of the input, with updates written at, or combined into, the given coordinates."""

    category = Category.MOVEMENT
    scale_rule = ScaleRule.FREE
    slots = (Slot("x"), Slot("indices", is_index=True), Slot("updates"))
    function: Scatter = Scatter.UPDATE

    def infer(self, x: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> TensorInfo:
        wanted = _picked_shape(x.shape, indices)
        require(
            updates.shape == wanted,
            f"its updates are {format_shape(updates.shape)}, not {format_shape(wanted)}",
        )
        return x.with_shape(x.shape)

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        result, where = x.copy(), _coordinates(indices, x.shape)
        if self.function is Scatter.UPDATE:
            result[where] = updates
        else:
            _COMBINE[self.function].at(result, where, updates.astype(x.dtype))
        return result
