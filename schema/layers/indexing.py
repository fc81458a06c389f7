"""Layers that pick elements by position."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any, Self

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    Effect,
    keeping_others,
)
from atrous.schema.layers.operation import (
    DataMovement,
    LayerError,
    Operation,
    Shapes,
    Slot,
    axis_index,
    axis_indices,
    dynamic,
    require,
)
from atrous.schema.layers.parameters import Bounds, format_value
from atrous.schema.layers.permutation import Order, Permuted, permuted, without
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape

Mask = Annotated[int, Bounds(-(2**31), 2**31 - 1)]
Subscript = tuple[slice | int | None, ...]


@dataclass(frozen=True)
class Slicing(DataMovement):
    """What Slice and StridedSlice share."""

    abstract = True
    permutable = True

    def subscript(self, shape: Dimensions) -> Subscript:
        """The NumPy subscript that it applies, with a slice or an index for every input axis."""
        raise NotImplementedError

    def parts(self, shape: Dimensions) -> list[slice | int] | None:
        """The subscript with one part to an axis; None if the layer adds axes."""
        parts = self.subscript(shape)
        return None if None in parts else [part for part in parts if part is not None]

    def parameters_for(self, parts: Sequence[slice | int]) -> dict[str, object]:
        """The parameters that apply this subscript, which has one part to an axis."""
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

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        maps: list[AxisMap] = []
        target = 0
        for part in self.subscript(inputs[0]):
            axis = len(maps)
            if isinstance(part, slice):
                taken, size = range(inputs[0][axis])[part], inputs[0][axis]
                effect = Effect.KEPT if (len(taken), taken.step) == (size, 1) else Effect.SHIFTED
                maps.append(AxisMap(axis, target, effect, 1, taken.step, taken.start))
            elif part is not None:
                maps.append(AxisMap(axis, None, Effect.SHIFTED, offset=part % inputs[0][axis]))
            target += not isinstance(part, int)
        return maps

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        parts = self.parts(inputs[0])
        if parts is None:
            return None
        dropped = [axis for axis, part in enumerate(parts) if isinstance(part, int)]
        return Permuted(self.parameters_for(permuted(parts, order)), without(order, dropped))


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

    def parameters_for(self, parts: Sequence[slice | int]) -> dict[str, object]:
        slices = [part for part in parts if isinstance(part, slice)]
        size = tuple(-1 if part.stop is None else part.stop - part.start for part in slices)
        return {"begin": tuple(part.start for part in slices), "size": size}

    def suited_to(self, shape: Dimensions, spatial: Dimensions, channels: int) -> dict[str, object]:
        return {"begin": (0,) * len(shape), "size": (-1,) * len(shape)}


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

    def parameters_for(self, parts: Sequence[slice | int]) -> dict[str, object]:
        slices = [part if isinstance(part, slice) else slice(part, part + 1) for part in parts]

        def mask(bits: Sequence[bool]) -> int:
            return sum(bit << axis for axis, bit in enumerate(bits))

        return {
            "begin": tuple(each.start or 0 for each in slices),
            "end": tuple(each.stop or 0 for each in slices),
            "stride": tuple(each.step or 1 for each in slices),
            "axes": (),
            "begin_mask": mask([each.start is None for each in slices]),
            "end_mask": mask([each.stop is None for each in slices]),
            "shrink_axis_mask": mask([isinstance(part, int) for part in parts]),
            "ellipsis_mask": 0,
            "new_axis_mask": 0,
        }

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        found = super().permute(order, inputs)
        if not (found and self.axes):
            return found
        axes = tuple(order.index(axis % len(order)) for axis in self.axes)
        return Permuted({"axes": axes}, found.order)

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


def outside_message(sizes: Dimensions | int) -> str:
    """What a run says of an index that these axes do not have."""
    return f"an index is outside the input's size of {format_value(sizes)}"


def _check_within(indices: Array, sizes: Dimensions | int) -> None:
    limit = np.asarray(sizes)
    if ((indices < -limit) | (indices >= limit)).any():
        raise LayerError(outside_message(sizes))


@dataclass(frozen=True)
class Indexing(Operation):
    """What Gather, GatherNd and ScatterNd share. A negative index counts from the end."""

    abstract = True
    # Whether computed indices may be negative, as in ONNX. Other runtimes then need them wrapped.
    negative_indices: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Gather(Indexing, DataMovement):
    """Takes the entries of ``axis`` that the indices name. Negative ones count from the end."""

    permutable = True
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

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        rank, added = len(inputs[0]), len(inputs[1])
        return [
            *(AxisMap(axis, axis) for axis in range(self.axis)),
            AxisMap(self.axis, self.axis if added == 1 else None, Effect.MIXED),
            *(AxisMap(axis, axis + added - 1) for axis in range(self.axis + 1, rank)),
            *(AxisMap(axis, self.axis + axis, slot=1) for axis in range(added)),
        ]

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        after = order if inputs[1] else without(order, [self.axis])
        return Permuted({"axis": order.index(self.axis)}, after) if len(inputs[1]) <= 1 else None


@dataclass(frozen=True)
class BatchGather(DataMovement):
    """A Gather in which each item, along the first ``batch_dims`` axes, has its own indices."""

    permutable = False
    lists_constants = True
    slots = (Slot("x"), Slot("indices", is_index=True))
    axis: int = 1
    batch_dims: int = 1

    def resolve(self, x: TensorInfo, indices: TensorInfo) -> Self:
        _require_indices(indices)
        axis = axis_index(self.axis, x.rank)
        count = self.batch_dims + indices.rank * (self.batch_dims < 0)
        require(
            0 <= count <= min(axis, indices.rank) and x.shape[:count] == indices.shape[:count],
            f"indices of {format_shape(indices.shape)} do not share the batch of the input",
        )
        return replace(self, axis=axis, batch_dims=count)

    def infer(self, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        added = indices.shape[self.batch_dims :]
        return x.with_shape((*x.shape[: self.axis], *added, *x.shape[self.axis + 1 :]))

    def orders(self, rank: int, indices_rank: int) -> tuple[Order, Order]:
        """The orders that put ``axis`` right after the batch, and then its picks back."""
        count, axis, added = self.batch_dims, self.axis, indices_rank - self.batch_dims
        before = (*range(count), axis, *range(count, axis), *range(axis + 1, rank))
        between, picks = range(indices_rank, axis + added), range(count, indices_rank)
        return before, (*range(count), *between, *picks, *range(axis + added, rank + added - 1))

    def evaluate(self, x: Array, indices: Array) -> Array:
        _check_within(indices, x.shape[self.axis])
        before, after = self.orders(x.ndim, indices.ndim)
        items = np.indices(indices.shape, sparse=True)[: self.batch_dims]
        return np.asarray(x.transpose(before)[*items, indices].transpose(after))

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        rank, count = len(inputs[0]), self.batch_dims
        added = len(inputs[1]) - count
        return [
            *(AxisMap(axis, axis) for axis in range(self.axis)),
            AxisMap(self.axis, self.axis if added == 1 else None, Effect.MIXED),
            *(AxisMap(axis, axis + added - 1) for axis in range(self.axis + 1, rank)),
            *(AxisMap(axis, axis, slot=1) for axis in range(count)),
            *(AxisMap(count + axis, self.axis + axis, slot=1) for axis in range(added)),
        ]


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

    permutable = False
    slots = (Slot("x"), Slot("indices", is_index=True))

    def infer(self, x: TensorInfo, indices: TensorInfo) -> TensorInfo:
        return x.with_shape(_picked_shape(x.shape, indices))

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.asarray(x[_coordinates(indices, x.shape)])

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        rank, (*leading, addressed) = len(inputs[0]), inputs[1]
        return [
            *(AxisMap(axis, None, Effect.MIXED) for axis in range(addressed)),
            *(AxisMap(axis, axis - addressed + len(leading)) for axis in range(addressed, rank)),
            *(AxisMap(axis, axis, slot=1) for axis in range(len(leading))),
        ]


class Scatter(StrEnum):
    """How an update combines with the old value."""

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


def _scattered(x: Array, where: tuple[Array, ...], updates: Array, function: Scatter) -> Array:
    result = x.copy()
    if function is Scatter.UPDATE:
        result[where] = updates
    else:
        _COMBINE[function].at(result, where, updates.astype(x.dtype))
    return result


@dataclass(frozen=True)
class ScatterNd(Indexing):
    """A copy of the input, with updates written at, or combined into, the given coordinates."""

    permutable = False
    category = Category.MOVEMENT
    scale_rule = ScaleRule.FREE
    quantizable = False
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
        return _scattered(x, _coordinates(indices, x.shape), updates, self.function)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return keeping_others(len(inputs[0]))


@dataclass(frozen=True)
class ScatterElements(Operation):
    """A copy of the input, with each update put at its own place but for its index on ``axis``."""

    permutable = False
    category = Category.MOVEMENT
    scale_rule = ScaleRule.FREE
    quantizable = False
    lists_constants = True
    slots = ScatterNd.slots
    axis: int = 0
    function: Scatter = Scatter.UPDATE

    def resolve(self, x: TensorInfo, indices: TensorInfo, updates: TensorInfo) -> Self:
        _require_indices(indices)
        axis, pairs = axis_index(self.axis, x.rank), zip(indices.shape, x.shape, strict=False)
        fits = all(count <= size or at == axis for at, (count, size) in enumerate(pairs))
        require(
            fits and indices.rank == x.rank and updates.shape == indices.shape,
            f"its indices or updates do not fit an input of {format_shape(x.shape)}",
        )
        return replace(self, axis=axis)

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        _check_within(indices, x.shape[self.axis])
        where: list[Array] = list(np.indices(indices.shape, sparse=True))
        where[self.axis] = indices
        return _scattered(x, tuple(where), updates, self.function)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return keeping_others(len(inputs[0]))
