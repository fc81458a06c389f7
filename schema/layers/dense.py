"""Matrix products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from atrous.schema.layers.convolution import check_bias
from atrous.schema.layers.operation import (
    Infos,
    Operation,
    Slot,
    broadcast,
    require,
    require_numbers,
    require_rank,
    weight,
)
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape


@dataclass(frozen=True)
class FullyConnected(Operation):
    """A dense layer on each flattened batch item. Weights are [outputs, inputs].

    With ``keep_dims`` it acts on the last axis alone.
    """

    slots = (Slot("x"), weight("weights"), weight("bias", optional=True))
    keep_dims: bool = False

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None) -> TensorInfo:
        require_numbers(x)
        require_rank(weights, 2, "weights")
        require(x.rank >= 1, "its input is a scalar")
        units, depth = weights.shape
        rows = self._rows(x.shape)
        features = math.prod(x.shape[len(rows) :])
        require(
            features == depth,
            f"its input of {format_shape(x.shape)} has {features} features, "
            f"but its weights take {depth}",
        )
        check_bias(bias, units)
        return x.with_shape((*rows, units))

    def evaluate(self, x: Array, weights: Array, bias: Array | None) -> Array:
        rows = self._rows(x.shape)
        y: Array = x.reshape(math.prod(rows), weights.shape[1]) @ weights.T
        return (y if bias is None else y + bias.ravel()).reshape(*rows, len(weights))

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        assert inputs[1]
        return outputs[0].size * inputs[1].shape[1]

    def _rows(self, shape: Dimensions) -> Dimensions:
        return shape[:-1] if self.keep_dims else shape[:1]


@dataclass(frozen=True)
class BatchMatMul(Operation):
    """The matrix product over the last two axes; the others broadcast."""

    slots = (Slot("x"), Slot("y"))
    transpose_x: bool = False
    transpose_y: bool = False

    def infer(self, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        require_numbers(x)
        require(min(x.rank, y.rank) >= 2, "both inputs need at least two axes")
        rows, depth = _matrix(x.shape, self.transpose_x)
        other_depth, columns = _matrix(y.shape, self.transpose_y)
        require(depth == other_depth, f"it multiplies {rows}×{depth} by {other_depth}×{columns}")
        return x.with_shape((*broadcast(x.shape[:-2], y.shape[:-2]), rows, columns))

    def evaluate(self, x: Array, y: Array) -> Array:
        left = np.swapaxes(x, -1, -2) if self.transpose_x else x
        right = np.swapaxes(y, -1, -2) if self.transpose_y else y
        product: Array = left @ right
        return product

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        assert inputs[0]
        return outputs[0].size * _matrix(inputs[0].shape, self.transpose_x)[1]


def _matrix(shape: Dimensions, transposed: bool) -> tuple[int, int]:
    return (shape[-1], shape[-2]) if transposed else (shape[-2], shape[-1])
