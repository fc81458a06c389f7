"""Arm NN's general forms of Concat and Splitter, whose pieces do not follow one axis in order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    piece,
)
from atrous.schema.layers.operation import (
    DataMovement,
    Shapes,
    require,
    require_same_kind,
)
from atrous.schema.layers.shapes import Sizes
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape


def _rows(numbers: Dimensions, rank: int) -> list[Dimensions]:
    require(
        rank and numbers and len(numbers) % rank == 0,
        f"it needs {rank} numbers for each view, and has {len(numbers)} in all",
    )
    return [numbers[start : start + rank] for start in range(0, len(numbers), rank)]


def _box(origin: Dimensions, size: Dimensions) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in zip(origin, size, strict=True))


@dataclass(frozen=True)
class ViewConcat(DataMovement):
    """Places each input at its own origin. ``origins`` has one number an axis, for each in turn."""

    permutable = False
    joins_inputs = True
    in_palette = False
    variadic = True
    origins: Sizes = (0, 0, 0, 0)

    def infer(self, *parts: TensorInfo) -> TensorInfo:
        require_same_kind(*parts)
        rank = parts[0].rank
        require(all(part.rank == rank for part in parts), "its inputs differ in rank")
        origins = _rows(self.origins, rank)
        require(len(origins) == len(parts), f"it has {len(origins)} views for {len(parts)} inputs")
        starts = np.array(origins, np.int64)
        stops = starts + [part.shape for part in parts]
        for view in range(1, len(parts)):
            meets = (starts[:view] < stops[view]) & (starts[view] < stops[:view])
            require(not meets.all(1).any(), f"the view of its input {view} overlaps another")
        shape = tuple(stops.max(0).tolist())
        require(
            sum(part.size for part in parts) == math.prod(shape),
            f"its views leave gaps in {format_shape(shape)}",
        )
        return parts[0].with_shape(shape)

    def evaluate(self, *parts: Array) -> Array:
        origins = _rows(self.origins, parts[0].ndim)
        shape = (np.array(origins) + [part.shape for part in parts]).max(0)
        whole = np.empty(shape, parts[0].dtype)
        for origin, part in zip(origins, parts, strict=True):
            whole[_box(origin, part.shape)] = part
        return whole

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        origins = _rows(tuple(-start for start in self.origins), len(outputs[0]))
        return [
            each._replace(slot=slot)
            for slot, origin in enumerate(origins)
            for each in piece(inputs[slot], outputs[0], origin)
        ]


@dataclass(frozen=True)
class ViewSplitter(DataMovement):
    """Each output is any box of the input. Both lists have one number an axis, for each in turn."""

    permutable = False
    in_palette = False
    origins: Sizes = (0, 0, 0, 0)
    sizes: Sizes = (1, 1, 1, 1)

    def infer(self, x: TensorInfo) -> Sequence[TensorInfo]:
        require(len(self.origins) == len(self.sizes), "its origins and sizes differ in length")
        for view, box in enumerate(self._boxes(x.rank)):
            fits = all(part.stop <= size for part, size in zip(box, x.shape, strict=True))
            require(fits, f"its view {view} does not fit in {format_shape(x.shape)}")
        return [x.with_shape(size) for size in _rows(self.sizes, x.rank)]

    def evaluate(self, x: Array) -> Sequence[Array]:
        return [x[box] for box in self._boxes(x.ndim)]

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return [
            each._replace(output=output)
            for output, origin in enumerate(_rows(self.origins, len(inputs[0])))
            for each in piece(outputs[output], inputs[0], origin)
        ]

    def _boxes(self, rank: int) -> list[tuple[slice, ...]]:
        return list(map(_box, _rows(self.origins, rank), _rows(self.sizes, rank)))
