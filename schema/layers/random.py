"""Layers that draw random numbers. No two runtimes draw the same ones."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np

from atrous.schema.layers.axes import AxisMap, Effect, keeping_others
from atrous.schema.layers.operation import Operation, Shapes, Slot, dynamic, require, require_rank
from atrous.schema.layers.parameters import Count
from atrous.schema.layers.shapes import Sizes
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import FLOAT32, INT32, Array, TensorInfo


class Distribution(StrEnum):
    """What a Random draws from."""

    UNIFORM = "Uniform"  # from 0 to 1
    NORMAL = "Normal"
    BERNOULLI = "Bernoulli"  # 1 with the probability that the input holds, and else 0


@dataclass(frozen=True)
class RandomOperation(Operation):
    """What Random and Multinomial share. With a ``seed`` other than 0, every run draws alike."""

    abstract = True
    permutable = False
    foldable = False
    lists_constants = True
    category = Category.SHAPE
    scale_rule = ScaleRule.DECLARED
    seed: float = 0.0

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(abs(hash(self.seed)) or None)


@dataclass(frozen=True)
class Random(RandomOperation):
    """Random numbers, times ``scale`` plus ``offset``, in the input's shape or else in ``shape``.

    With a ``seed`` other than 0, every run draws the same ones.
    """

    slots = (Slot("x", optional=True), dynamic("shape"))
    distribution: Distribution = Distribution.UNIFORM
    shape: Sizes = ()
    scale: float = 1.0
    offset: float = 0.0

    def resolve(self, x: TensorInfo | None) -> Self:
        require(x or self.distribution is not Distribution.BERNOULLI, "it has no probabilities")
        return replace(self, shape=()) if x else self

    def infer(self, x: TensorInfo | None) -> TensorInfo:
        dtype = x.dtype if x and x.dtype.kind == "f" else FLOAT32
        return TensorInfo(x.shape if x else self.shape, dtype)

    def evaluate(self, x: Array | None) -> Array:
        generator, shape = self._generator(), self.shape if x is None else x.shape
        is_normal = self.distribution is Distribution.NORMAL
        drawn = (generator.standard_normal if is_normal else generator.random)(shape, np.float32)
        if x is not None and self.distribution is Distribution.BERNOULLI:
            return np.asarray((drawn < x) * self.scale + self.offset)
        return np.asarray(drawn * self.scale + self.offset)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return keeping_others(len(inputs[0]))


@dataclass(frozen=True)
class Multinomial(RandomOperation):
    """Draws ``samples`` classes for each row of [batch, classes], which holds log-probabilities."""

    index_outputs = (0,)
    slots = (Slot("x"), dynamic("samples"))
    samples: Count = 1

    def infer(self, x: TensorInfo) -> TensorInfo:
        require_rank(x, 2)
        require(x.shape[1], "it has no classes")
        return TensorInfo((x.shape[0], self.samples), INT32)

    def evaluate(self, x: Array) -> Array:
        bounds = np.exp(x - x.max(1, keepdims=True)).cumsum(1, np.float64)
        drawn = self._generator().random((len(x), self.samples)) * bounds[:, -1:]
        return np.array(
            [row.searchsorted(at, "right") for row, at in zip(bounds, drawn, strict=True)]
        )

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return [AxisMap(0, 0), AxisMap(1, None, Effect.MIXED)]
