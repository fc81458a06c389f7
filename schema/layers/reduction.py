"""Layers that collapse axes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    reducing,
)
from atrous.schema.layers.operation import (
    AlongAxis,
    Operation,
    Shapes,
    Slot,
    axis_index,
    dynamic,
    require,
)
from atrous.schema.layers.permutation import Order, Permuted, moved, without
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import INT32, Array, Dimensions, TensorInfo


def _require_elements(shape: Dimensions, axes: tuple[int, ...]) -> None:
    require(all(shape[axis] for axis in axes), "it reduces an empty axis")


def _collapsed(shape: Dimensions, axes: tuple[int, ...], keep_dims: bool) -> Dimensions:
    if keep_dims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


@dataclass(frozen=True)
class Reducing(Operation):
    """What Mean and Reduce share. Once resolved, ``axes`` are sorted and count from the start."""

    abstract = True
    permutable = True
    category = Category.POOLING
    slots = (Slot("x"), dynamic("axes"))
    axes: tuple[int, ...] = ()
    keep_dims: bool = False

    def resolve(self, x: TensorInfo) -> Self:
        axes = {axis_index(axis, x.rank) for axis in self.axes} or range(x.rank)
        return replace(self, axes=tuple(sorted(axes)))

    def infer(self, x: TensorInfo) -> TensorInfo:
        return x.with_shape(_collapsed(x.shape, self.axes, self.keep_dims))

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return reducing(inputs[0], self.axes, self.keep_dims)

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        after = order if self.keep_dims else without(order, self.axes)
        return Permuted({"axes": moved(self.axes, order)}, after)

    def suited_to(self, shape: Dimensions, spatial: Dimensions, channels: int) -> dict[str, object]:
        return {"axes": spatial or tuple(range(len(shape)))[-1:], "keep_dims": True}


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(x.mean(axes, np.float64)).astype(np.result_type(x, np.float32))


@dataclass(frozen=True)
class Mean(Reducing):
    """The average over ``axes``, or over everything if there are none."""

    scale_rule = ScaleRule.FREE

    def infer(self, x: TensorInfo) -> TensorInfo:
        _require_elements(x.shape, self.axes)
        return super().infer(x)

    def evaluate(self, x: Array) -> Array:
        return _mean(x, self.axes)


class Reduction(StrEnum):
    """What a Reduce makes of its axes."""

    SUM = "Sum"
    MAX = "Max"
    MEAN = "Mean"
    MIN = "Min"
    PROD = "Prod"


_REDUCTIONS: dict[Reduction, Callable[[Array, tuple[int, ...]], Array]] = {
    Reduction.SUM: np.sum,
    Reduction.MAX: np.max,
    Reduction.MEAN: _mean,
    Reduction.MIN: np.min,
    Reduction.PROD: np.prod,
}


@dataclass(frozen=True)
class Reduce(Reducing):
    """A sum, product, average or extreme over ``axes``, or over everything if there are none."""

    operation: Reduction = Reduction.SUM

    @property
    def scale_rule(self) -> ScaleRule:
        selects = self.operation in (Reduction.MAX, Reduction.MIN)
        return ScaleRule.KEPT if selects else ScaleRule.FREE

    def infer(self, x: TensorInfo) -> TensorInfo:
        if self.operation not in (Reduction.SUM, Reduction.PROD):
            _require_elements(x.shape, self.axes)
        return super().infer(x)

    def evaluate(self, x: Array) -> Array:
        return _REDUCTIONS[self.operation](x, self.axes)


class Extreme(StrEnum):
    """Which end of the order an ArgMinMax finds."""

    MAX = "Max"
    MIN = "Min"


@dataclass(frozen=True)
class ArgMinMax(AlongAxis):
    """The index of the largest or smallest element along ``axis``; the first, among equals."""

    category = Category.POOLING
    scale_rule = ScaleRule.FREE
    index_outputs = (0,)
    function: Extreme = Extreme.MAX
    axis: int = -1
    keep_dims: bool = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        axes = (axis_index(self.axis, x.rank),)
        _require_elements(x.shape, axes)
        return TensorInfo(_collapsed(x.shape, axes, self.keep_dims), INT32)

    def evaluate(self, x: Array) -> Array:
        find = np.argmax if self.function is Extreme.MAX else np.argmin
        return np.asarray(find(x, self.axis))

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return reducing(inputs[0], [self.axis % len(inputs[0])], self.keep_dims)

    def permute(self, order: Order, inputs: Shapes) -> Permuted | None:
        after = order if self.keep_dims else without(order, [self.axis])
        return Permuted({"axis": order.index(self.axis % len(order))}, after)
