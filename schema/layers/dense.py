"""Matrix products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
    Effect,
    broadcasting,
    keeping_others,
)
from atrous.schema.layers.operation import (
    Infos,
    Operation,
    Shapes,
    Slot,
    broadcast,
    require,
    require_numbers,
    require_rank,
)
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.layers.weighted import Weighted, check_bias
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape


def _product(left: Array, right: Array) -> Array:
    """``left @ right``. NumPy has no fast product of integers, so floats do it where exact."""
    if left.dtype.kind in "iu" and right.dtype.kind in "iu" and left.size and right.size:
        peaks = (max(-int(each.min()), int(each.max())) for each in (left, right))
        largest_sum = left.shape[-1] * math.prod(peaks)
        for real, bits in ((np.float32, 24), (np.float64, 53)):
            if largest_sum <= 2**bits:
                sums = (left.astype(real) @ right.astype(real)).astype(np.int64)
                return np.asarray(sums, np.result_type(left, right))
    return np.asarray(left @ right)


@dataclass(frozen=True)
class FullyConnected(Weighted):
    """A dense layer on each flattened batch item. Weights are [outputs, inputs].

    With ``keep_dims`` it acts on the last axis alone.
    """

    depth_axis = 1
    category = Category.DENSE
    keep_dims: bool = False

    def infer(self, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None) -> TensorInfo:
        require_numbers(x)
        require_rank(weights, 2, "weights")
        require(x.rank >= 1, "its input is a scalar")
        units, depth = weights.shape
        rows, features = self._rows(x.shape), self.features(x.shape)
        require(
            features == depth,
            f"its input of {format_shape(x.shape)} has {features} features, "
            f"but its weights take {depth}",
        )
        check_bias(bias, units)
        return x.with_shape((*rows, units))

    def evaluate(self, x: Array, weights: Array, bias: Array | None) -> Array:
        rows = self._rows(x.shape)
        y: Array = _product(x.reshape(math.prod(rows), weights.shape[1]), weights.T)
        return (y if bias is None else y + bias.ravel()).reshape(*rows, len(weights))

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        assert inputs[1]
        return outputs[0].size * inputs[1].shape[1]

    def features(self, shape: Dimensions) -> int:
        return int(math.prod(shape[len(self._rows(shape)) :]))

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        summed = range(len(self._rows(inputs[0])), len(inputs[0]))
        maps = (AxisMap(axis, None, Effect.CONTRACTED) for axis in summed)
        return keeping_others(len(inputs[0]), *maps) + self._weight_maps(inputs, outputs)

    def _rows(self, shape: Dimensions) -> Dimensions:
        return shape[:-1] if self.keep_dims else shape[:1]


@dataclass(frozen=True)
class BatchMatMul(Operation):
    """The matrix product over the last two axes; the others broadcast.

    An adjoint is Arm NN's: the adjugate of a square matrix. With ``channels_last`` the matrices lie
    in the two axes before the last.
    """

    permutable = False
    category = Category.DENSE
    scale_rule = ScaleRule.FREE
    slots = (Slot("x"), Slot("y"))
    transpose_x: bool = False
    transpose_y: bool = False
    adjoint_x: bool = False
    adjoint_y: bool = False
    channels_last: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether transposes are all that it adds to a matrix product."""
        return not (self.adjoint_x or self.adjoint_y or self.channels_last)

    def infer(self, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        require_numbers(x)
        left, rows, depth = self._parts(x.shape, self.transpose_x, self.adjoint_x)
        right, other_depth, columns = self._parts(y.shape, self.transpose_y, self.adjoint_y)
        require(depth == other_depth, f"it multiplies {rows}×{depth} by {other_depth}×{columns}")
        batch = broadcast(left, right)
        if self.channels_last:
            return x.with_shape((*batch[:-1], rows, columns, batch[-1]))
        return x.with_shape((*batch, rows, columns))

    def evaluate(self, x: Array, y: Array) -> Array:
        left = self._matrices(x, self.transpose_x, self.adjoint_x)
        product: Array = _product(left, self._matrices(y, self.transpose_y, self.adjoint_y))
        return np.moveaxis(product, -3, -1) if self.channels_last else product

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        assert inputs[0]
        return outputs[0].size * self._parts(inputs[0].shape, self.transpose_x, self.adjoint_x)[2]

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        if not self.is_plain:
            return []
        maps, result = [], outputs[0]
        for slot, summed in enumerate((-1 - self.transpose_x, -2 + self.transpose_y)):
            rank, kept = len(inputs[slot]), -3 - summed
            maps += broadcasting(inputs[slot][:-2], result[:-2], slot)
            maps.append(AxisMap(rank + kept, len(result) - 2 + slot, slot=slot))
            maps.append(AxisMap(rank + summed, None, Effect.CONTRACTED, slot=slot))
        return maps

    def _parts(
        self, shape: Dimensions, transpose: bool, adjoint: bool
    ) -> tuple[Dimensions, int, int]:
        """The sizes that broadcast, and the rows and columns of each matrix."""
        if self.channels_last:
            require(len(shape) in (4, 5), "with channels last, both inputs need four or five axes")
            shape = (*shape[:-3], shape[-1], *shape[-3:-1])
        require(len(shape) >= 2, "both inputs need at least two axes")
        require(not (transpose and adjoint), "an input cannot be both transposed and adjoint")
        rows, columns = shape[-2:]
        require(not adjoint or rows == columns, f"a matrix of {rows}×{columns} has no adjoint")
        return (shape[:-2], columns, rows) if transpose else (shape[:-2], rows, columns)

    def _matrices(self, x: Array, transpose: bool, adjoint: bool) -> Array:
        matrices = np.moveaxis(x, -1, -3) if self.channels_last else x
        if adjoint:
            return _adjugate(matrices)
        return np.swapaxes(matrices, -1, -2) if transpose else matrices


def _adjugate(matrices: Array) -> Array:
    """Through the singular values, since a singular matrix has an adjugate but no inverse."""
    size = matrices.shape[-1]
    if size <= 1:  # Arm NN leaves a single number as it is
        return matrices
    finite = np.isfinite(matrices).all((-1, -2), keepdims=True)
    left, values, right = np.linalg.svd(np.where(finite, matrices, 0).astype(np.float64))
    others = np.where(np.eye(size, dtype=bool), 1, values[..., None, :]).prod(-1)
    sign = np.sign(np.linalg.det(left @ right))[..., None, None]
    adjugate = sign * np.swapaxes((left * others[..., None, :]) @ right, -1, -2)
    return np.where(finite, adjugate, np.nan).astype(np.float32)
