"""Layers that put elements in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from atrous.schema.layers.operation import (
    AlongAxis,
    Slot,
    axis_index,
    dynamic,
    require,
    require_numbers,
    with_size,
)
from atrous.schema.layers.parameters import Bounds
from atrous.schema.layers.reduction import Extreme
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import INT32, Array, TensorInfo


@dataclass(frozen=True)
class TopK(AlongAxis):
    """The ``k`` largest or smallest elements along ``axis``, best first, and their indices.

    Among equals, the lower index comes first.
    """

    category = Category.POOLING
    scale_rule = ScaleRule.KEPT
    output_count = 2
    index_outputs = (1,)
    lists_constants = True
    slots = (Slot("x"), dynamic("k"))
    k: Annotated[int, Bounds(0)] = 1
    axis: int = -1
    function: Extreme = Extreme.MAX

    def resolve(self, x: TensorInfo) -> Self:
        return replace(self, axis=axis_index(self.axis, x.rank))

    def infer(self, x: TensorInfo) -> Sequence[TensorInfo]:
        require_numbers(x)
        size = x.shape[self.axis]
        require(self.k <= size, f"it takes the best {self.k} of only {size} elements")
        shape = with_size(x.shape, self.axis, self.k)
        return x.with_shape(shape), TensorInfo(shape, INT32)

    def evaluate(self, x: Array) -> Sequence[Array]:
        keys = x
        if self.function is Extreme.MAX:
            keys = -x if x.dtype.kind == "f" else ~x  # negating an integer can overflow
        indices = np.argsort(keys, self.axis, kind="stable").take(np.arange(self.k), self.axis)
        return np.take_along_axis(x, indices, self.axis), indices
