"""Layers whose outputs have a size that depends on the values of their inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from atrous.schema.layers.axes import AxisMap
from atrous.schema.layers.operation import (
    Infos,
    Operation,
    RunTimeSizeError,
    Shapes,
    Slot,
    axis_index,
    require,
    require_rank,
    with_size,
)
from atrous.schema.layers.parameters import Hidden
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import INT64, Array, Symbol, TensorInfo

FOUND = "number found"  # the name of the dynamic dimension that stands for every such size


@dataclass(frozen=True)
class DataDependent(Operation):
    """A layer that finds some number of results.

    Shapes behind it are not known, so no pass can rely on them, and a run infers them as it goes.
    Only an import or an export lets a ``stand_in`` take the number's place for a while.
    """

    abstract = True
    permutable = False
    foldable = False
    quantizable = False
    lists_constants = True
    category = Category.DETECTION
    stand_in: Annotated[int | None, Hidden] = field(default=None, kw_only=True, compare=False)

    @property
    def found(self) -> int:
        """The size, for ``infer``. Without a stand-in, this raises RunTimeSizeError."""
        if self.stand_in is None:
            raise RunTimeSizeError("the size of its output is only known at run time")
        return Symbol(FOUND, self.stand_in)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return []

    def evaluate_stored(
        self, arrays: Sequence[Array | None], inputs: Infos, outputs: Sequence[TensorInfo]
    ) -> list[Array]:
        results = self.evaluate_reals(arrays, inputs)
        return list(map(TensorInfo.from_real, outputs, results))


@dataclass(frozen=True)
class NonZero(DataDependent):
    """The coordinates of the elements that are not zero: [axes, count], or [count, axes]."""

    scale_rule = ScaleRule.DECLARED
    index_outputs = (0,)
    count_first: bool = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        shape = self.found, x.rank
        return TensorInfo(shape if self.count_first else shape[::-1], INT64)

    def evaluate(self, x: Array) -> Array:
        return np.argwhere(x) if self.count_first else np.argwhere(x).T


@dataclass(frozen=True)
class _Filter(DataDependent):
    abstract = True
    scale_rule = ScaleRule.KEPT
    axis: int = 0
    flat: bool = False  # it reads all elements as one vector

    def _kept(self, x: TensorInfo) -> TensorInfo:
        shape = (x.size,) if self.flat else x.shape
        axis = 0 if self.flat else axis_index(self.axis, x.rank)
        return x.with_shape(with_size(shape, axis, self.found))


@dataclass(frozen=True)
class Compress(_Filter):
    """Keeps the entries of ``axis`` where the condition holds."""

    slots = (Slot("x"), Slot("condition", is_index=True))

    def infer(self, x: TensorInfo, condition: TensorInfo) -> TensorInfo:
        require_rank(condition, 1, "condition")
        return self._kept(x)

    def evaluate(self, x: Array, condition: Array) -> Array:
        size = x.size if self.flat else x.shape[self.axis]
        require(not condition[size:].any(), f"its condition holds past the input's size of {size}")
        return np.compress(condition, x, None if self.flat else self.axis)


@dataclass(frozen=True)
class Unique(_Filter):
    """The distinct entries of ``axis``, sorted or in the order of their first occurrence.

    Further outputs are where each first occurs, which of them each entry is, and their counts.
    """

    output_count = 4
    index_outputs = (1, 2, 3)
    sorted: bool = True

    def infer(self, x: TensorInfo) -> Sequence[TensorInfo]:
        kept, each = self._kept(x), TensorInfo((self.found,), INT64)
        entries = math.prod(x.shape) if self.flat else x.shape[self.axis]
        return kept, each, each.with_shape((entries,)), each

    def evaluate(self, x: Array) -> Sequence[Array]:
        x, axis = (x.ravel(), 0) if self.flat else (x, self.axis)
        _, first, inverse, counts = np.unique(x, True, True, True, axis)
        order = np.arange(len(first)) if self.sorted else np.argsort(first)
        first = first[order]
        return x.take(first, axis), first, np.argsort(order)[inverse.ravel()], counts[order]
