"""Layers that turn a shape into values, or values into a shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    broadcasting,
)
from atrous.schema.layers.operation import (
    DataMovement,
    Infos,
    Operation,
    Shapes,
    Slot,
    broadcast,
    dynamic,
    require,
)
from atrous.schema.layers.parameters import Bounds
from atrous.schema.layers.permutation import Order, Permuted, permuted
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import INT32, Array, Dimensions, TensorInfo, format_shape

Sizes = Annotated[Dimensions, Bounds(0)]


@dataclass(frozen=True)
class _OfShapes(Operation):
    abstract = True
    permutable = False
    category = Category.SHAPE
    scale_rule = ScaleRule.DECLARED

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return []


@dataclass(frozen=True)
class Shape(_OfShapes):
    """The input's sizes, as a vector."""

    index_outputs = (0,)

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo((x.rank,), INT32, value=np.array(x.shape, np.int64).astype(INT32))

    def evaluate(self, x: Array) -> Array:
        return np.array(x.shape, np.int64)

    def bytes_moved(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        return outputs[0].nbytes


@dataclass(frozen=True)
class Rank(_OfShapes):
    """The number of the input's axes."""

    index_outputs = (0,)

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo((), INT32, value=np.array(x.rank, INT32))

    def evaluate(self, x: Array) -> Array:
        return np.array(x.ndim)


@dataclass(frozen=True)
class Fill(_OfShapes):
    """A tensor that holds one value throughout."""

    slots = (dynamic("shape"),)
    shape: Sizes = (1,)
    value: float = 0.0

    def infer(self) -> TensorInfo:
        return TensorInfo(self.shape)

    def evaluate(self) -> Array:
        return np.full(self.shape, self.value)


@dataclass(frozen=True)
class Range(_OfShapes):
    """The numbers from ``start`` up to, but without, ``limit``, in steps of ``delta``."""

    slots = (dynamic("start"), dynamic("limit"), dynamic("delta"))
    start: float = 0.0
    limit: float = 1.0
    delta: float = 1.0

    @property
    def _count(self) -> int:
        steps = (self.limit - self.start) / self.delta if self.delta else math.inf
        require(math.isfinite(steps), "its range never ends")
        return max(math.ceil(steps), 0)

    def infer(self) -> TensorInfo:
        return TensorInfo((self._count,))

    def evaluate(self) -> Array:
        return self.start + np.arange(self._count) * self.delta


@dataclass(frozen=True)
class BroadcastTo(DataMovement):
    """Broadcasts the input against a shape."""

    permutable = False
    slots = (Slot("x"), dynamic("shape"))
    shape: Sizes = (1,)

    def infer(self, x: TensorInfo) -> TensorInfo:
        return x.with_shape(broadcast(x.shape, self.shape))

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, broadcast(x.shape, self.shape))

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return broadcasting(inputs[0], outputs[0])

    def suited_to(self, shape: Dimensions, spatial: Dimensions, channels: int) -> dict[str, object]:
        return {"shape": tuple(map(int, shape))}


@dataclass(frozen=True)
class Tile(DataMovement):
    """Repeats the whole tensor along each axis."""

    permutable = True
    slots = (Slot("x"), dynamic("multiples"))
    multiples: Sizes = (1, 1, 1, 1)

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(
            len(self.multiples) == x.rank,
            f"it has {len(self.multiples)} multiples for an input of {format_shape(x.shape)}",
        )
        pairs = zip(x.shape, self.multiples, strict=True)
        return x.with_shape(tuple(size if times == 1 else size * times for size, times in pairs))

    def evaluate(self, x: Array) -> Array:
        return np.tile(x, self.multiples)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return broadcasting(inputs[0], outputs[0])

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        return Permuted({"multiples": permuted(self.multiples, order)}, order)

    def suited_to(self, shape: Dimensions, spatial: Dimensions, channels: int) -> dict[str, object]:
        return {"multiples": (1,) * len(shape)}
