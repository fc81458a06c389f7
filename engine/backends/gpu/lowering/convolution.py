"""Lowering convolutions of every kind, and dense layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from atrous.engine.backends.gpu.device import Library, Limits
from atrous.engine.backends.gpu.lowering import movement, structures, tiling
from atrous.engine.backends.gpu.lowering.definitions import Second, code
from atrous.engine.backends.gpu.lowering.launches import Argument, Beside, Launch, Work, ceil_div
from atrous.engine.backends.gpu.lowering.structures import ints
from atrous.engine.planner import Node, Value
from atrous.engine.planner.nodes import constant
from atrous.engine.planner.weight_cache import derived
from atrous.engine.program import MethodChoice
from atrous.schema.layers.convolution import (
    Convolution,
    Convolution2d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary
from atrous.schema.layers.geometry import Window
from atrous.schema.tensors import FLOAT16, FLOAT32, Array, TensorInfo

PRODUCTS = (Convolution2d, DepthwiseConvolution2d, TransposeConvolution2d, FullyConnected)
_POST_OPS = {Binary.ADD: Second.POST_ADD, Binary.MUL: Second.POST_MUL}
_MOST_BYTE_PRODUCTS = 2**31 // 255**2  # more could overflow a sum


def choice(node: Node, limits: Limits) -> MethodChoice:
    """The method for a convolution or dense layer, and the reason."""
    if _is_depthwise(node):
        reason = "each filter reads one channel, so a work-item takes four channels of a pixel"
        return MethodChoice(True, "depthwise", reason, ("depthwise", "direct"))
    method, reason = tiling.best_method(_Product(node, channelwise=False).extent, limits)
    return MethodChoice(True, method, reason, ("direct", "gemm"))


def lower(node: Node, method: str, limits: Limits) -> Work:
    """The launches of a convolution or dense layer, by this method."""
    product = _Product(node, channelwise=method == "depthwise")
    lowering = {"depthwise": _depthwise, "direct": _direct, "gemm": _gemm}[method]
    packing = [movement.launch(move, 0, limits) for move in product.packing_moves()]
    return Work(f"{method} {node.x.info.dtype.name}", packing + lowering(product, limits))


def is_too_long(node: Node, limits: Limits) -> bool:
    """Whether its sums would take a work-item's loops past the device's limit."""
    return tiling.is_too_long(_Product(node, channelwise=False).extent, limits)


def _is_depthwise(node: Node) -> bool:
    grouped = isinstance(node.op, Convolution2d) and node.op.groups == node.x.shape[-1] > 1
    return grouped or isinstance(node.op, DepthwiseConvolution2d)


def _depthwise(product: "_Product", limits: Limits) -> list[Launch]:
    return [
        product.launch(
            product.kernel("depthwise"), ceil_div(product.extent.output_quads, limits.group_size)
        )
    ]


def _direct(product: "_Product", limits: Limits) -> list[Launch]:
    shape = tiling.direct_tiling(product.extent, limits)
    return [
        product.launch(
            product.kernel("direct"), shape.work_groups(product.extent, limits), *map(ints, shape)
        )
    ]


def _gemm(product: "_Product", limits: Limits) -> list[Launch]:
    cut = tiling.gemm_tiling(product.extent, limits)
    groups = cut.work_groups(product.extent, limits)
    if cut.parts == 1:
        return [product.launch(product.kernel("gemm"), groups, *map(ints, cut))]
    partial = Value(TensorInfo((cut.parts, product.extent.output_quads, 4)))
    finishers = ceil_div(product.extent.output_quads, limits.group_size)
    return [
        product.launch(product.kernel("gemm"), groups, *map(ints, cut), y=partial),
        product.launch("gemm_finish", finishers, ints(cut.parts), x=partial),
    ]


@dataclass(frozen=True)
class _Product:
    """A node in the kernels' terms. A dense layer is a 1×1 convolution of single pixels."""

    node: Node
    channelwise: bool  # for the depthwise kernel, to which all filters are one group

    def launch(
        self,
        kernel: str,
        groups: int,
        *more: Argument,
        x: Value | None = None,
        y: Value | None = None,
    ) -> Launch:
        """``x`` and ``y`` take the places of the node's own."""
        x, y, weights = x or self.node.x, y or self.node.y, self._packed_weights
        tensors = x, weights, Beside(self._factors, weights), Beside(y, x)
        arguments = *tensors, Beside(self._second or x, x), *self._structures, *more
        return Launch(kernel, groups, arguments, self._library)

    def kernel(self, method: str) -> str:
        if self.channelwise:
            in_quads = self._outputs == self._channels and self._channels % 4 == 0
        else:
            in_quads = self._depth % 4 == 0 and self._spread == (1, 1)
        return f"{method}_plain" if in_quads and self._library is not Library.MIXED else method

    def packing_moves(self) -> list[movement.Move]:
        """Weights and biases that the network computes are packed on the device, in every run."""
        moves = []
        filters, taps, depth = self._outputs // self._groups, self.extent.taps, self._depth
        if not self._weights.is_constant:
            tap, each = (self._outputs, 1) if self._filter_axis else (depth, taps * depth)
            real = (self._groups, filters * each), (taps, tap), (depth, 1), (filters, each)
            moves.append(_padded_copy(self._weights, real, self._packed_weights))
        if self._bias and not self._bias.is_constant:
            real_bias = (1, 0), (self._groups, filters), (filters, 1)
            moves.append(_padded_copy(self._bias, real_bias, self._factors))
        return moves

    @cached_property
    def extent(self) -> tiling.Extent:
        return tiling.Extent(
            pixels=self.node.y.info.size // self._outputs,
            groups=self._groups,
            filter_quads=ceil_div(self._outputs // self._groups, 4),
            depth_quads=ceil_div(self._depth, 4),
            taps=math.prod(self._window.kernel),
        )

    @property
    def _weights(self) -> Value:
        return self.node.operand(1)

    @property
    def _bias(self) -> Value | None:
        return self.node.inputs[2]

    @property
    def _filter_axis(self) -> int:
        return 3 if isinstance(self.node.op, DepthwiseConvolution2d) else 0

    @property
    def _outputs(self) -> int:
        return self._weights.shape[self._filter_axis]

    @property
    def _depth(self) -> int:
        return 1 if self._filter_axis else self._weights.shape[-1]

    @property
    def _channels(self) -> int:
        return self._depth if isinstance(self.node.op, FullyConnected) else self.node.x.shape[-1]

    @property
    def _groups(self) -> int:
        return 1 if self.channelwise else self._channels // self._depth

    @property
    def _spread(self) -> tuple[int, int]:
        return self.node.op.stride if isinstance(self.node.op, TransposeConvolution2d) else (1, 1)

    @cached_property
    def _window(self) -> Window:
        one, none = (1, 1), (0, 0)
        if not isinstance(self.node.op, Convolution):
            return Window(one, one, one, one, none, none, one)
        window = self.node.op.window(self.node.x.shape, self._weights.shape)
        if not isinstance(self.node.op, TransposeConvolution2d):
            return window
        # The taps run backwards from the output's place in the uncropped image.
        dilation, before = (tuple(-n for n in each) for each in (window.dilation, window.before))
        return replace(window, stride=one, dilation=dilation, before=before)

    @cached_property
    def _library(self) -> Library:
        x, weights = self.node.x.info, self._weights.info
        if x.dtype == FLOAT32:
            return Library.FLOAT32
        if not all(value.is_constant for value in self.node.inputs[1:] if value):
            return Library.MIXED
        if x.dtype == weights.dtype == FLOAT16:
            return Library.FLOAT16
        quantization = weights.quantization
        exact = (
            quantization is not None
            and x.dtype.itemsize == weights.dtype.itemsize == 1
            and quantization.axis in (None, self._filter_axis)
            and len(set(quantization.zero_points)) == 1
            and weights.size // self._outputs <= _MOST_BYTE_PRODUCTS
        )
        return Library.BYTES if exact else Library.MIXED

    @property
    def _second(self) -> Value | None:
        return self.node.post_op.operand if self.node.post_op else self.node.residual

    @cached_property
    def _structures(self) -> tuple[bytes, ...]:
        node, extent = self.node, self.extent
        role = _POST_OPS[node.post_op.operation] if node.post_op else Second.RESIDUAL
        batch = extent.pixels // math.prod(self._window.output)
        product = ints(
            extent.groups,
            self._depth,
            extent.depth_quads,
            self._outputs // extent.groups,
            extent.filter_quads,
            self._second.shape[-1] if self._second else 0,
            code(role),
            node.slope is not None,
            *self._spread,
        )
        return (
            structures.window(self._window, batch, self._channels),
            product,
            structures.activation(node.activation),
        )

    @cached_property
    def _packed_weights(self) -> Value:
        groups, depth, taps = self._groups, self._depth, self.extent.taps
        padded_depth = 1 if self.channelwise else 4 * self.extent.depth_quads
        shape = groups, taps, padded_depth, 4 * self.extent.filter_quads
        if not self._weights.is_constant:
            return Value(TensorInfo(shape))
        as_stored = self._library in (Library.BYTES, Library.FLOAT16)
        source = self._weights.array if as_stored else self._weights.real()

        def pack() -> Array:
            filters = np.moveaxis(source, self._filter_axis, 0).reshape(groups, -1, taps, depth)
            packed = np.zeros(shape, source.dtype)
            packed[:, :, :depth, : filters.shape[1]] = filters.transpose(0, 2, 3, 1)
            return packed

        how = "gpu", self._filter_axis, groups, self.channelwise
        return constant(derived(how, [source], pack), self._weights.info if as_stored else None)

    @cached_property
    def _factors(self) -> Value:
        bias, slope = self._bias, self.node.slope
        row_shape = self._groups, 4 * self.extent.filter_quads
        if bias and not bias.is_constant:
            return Value(TensorInfo((1, *row_shape)))
        rows = [bias.real().ravel() if bias else np.zeros(1)]
        if self._library is Library.BYTES:
            of_input, of_weights = self.node.x.info.quantization, self._weights.info.quantization
            assert of_input
            assert of_weights
            rows.append(of_input.scale * np.array(of_weights.scales))
        if slope is not None:
            rows.append(slope)
        filters = self._outputs // self._groups
        factors = np.zeros((len(rows), *row_shape), np.float32)
        for padded, row in zip(factors, rows, strict=True):
            padded[:, :filters] = np.broadcast_to(row, self._outputs).reshape(-1, filters)
        return constant(factors)


def _padded_copy(source: Value, axes: Sequence[tuple[int, int]], target: Value) -> movement.Move:
    """``axes`` gives the source's size and stride along each of the target's axes."""
    offsets = [
        np.pad(np.arange(size) * stride, (0, padded - size), constant_values=movement.PADDING)
        for (size, stride), padded in zip(axes, target.shape, strict=True)
    ]
    return source, offsets, target, movement.whole(target.shape)
