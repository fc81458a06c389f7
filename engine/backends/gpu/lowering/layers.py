"""Lowering element-wise layers, pools, resizing, reductions and normalizations."""

import math
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from atrous.engine.backends.gpu.device import Limits
from atrous.engine.backends.gpu.lowering import structures
from atrous.engine.backends.gpu.lowering.definitions import Extra, code
from atrous.engine.backends.gpu.lowering.launches import (
    Argument,
    Launch,
    Work,
    bits_for,
    ceil_div,
    per_element,
)
from atrous.engine.backends.gpu.lowering.structures import floats, ints
from atrous.engine.planner import Node
from atrous.schema.layers.activation import Activation, Prelu
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.layers.elementwise import ElementwiseBinary, ElementwiseUnary, Floor
from atrous.schema.layers.geometry import Window
from atrous.schema.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    LogSoftmax,
    Softmax,
)
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import ArgMinMax, Extreme, Mean, Reduce, Reduction
from atrous.schema.layers.resize import Resize
from atrous.schema.tensors import INT64, Array, Dimensions

_TAP = np.dtype([("index", np.int32), ("weight", np.float32)])
_MOST_SLICE_BITS = 6  # each work-item of a line reads what all the others found


def _each_output(kernel: str, node: Node, limits: Limits, *arguments: Argument) -> Work:
    return Work(kernel, [per_element(kernel, node.y.info.size, limits, *arguments)])


def _unary(op: Operation, node: Node, limits: Limits) -> Work:
    operation: Enum = Extra.IDENTITY
    if isinstance(op, ElementwiseUnary):
        operation = op.operation
    elif isinstance(op, Floor):
        operation = Extra.FLOOR
    elif isinstance(op, Quantize) and op.ties_to_even:
        operation = Extra.NEAREST_EVEN_STEP
    after = structures.activation(op if isinstance(op, Activation) else None)
    arguments = node.x, node.y, ints(node.y.info.size), ints(code(operation)), after
    return _each_output("unary", node, limits, *arguments)


def _broadcast(output: Dimensions, first: Dimensions, second: Dimensions) -> bytes:
    """Neighbouring axes that both operands treat alike become one."""
    axes: list[list[int]] = []
    strides, last = [1, 1], None
    for back in range(1, len(output) + 1):
        if (size := output[-back]) == 1:
            continue
        present = [len(shape) >= back and shape[-back] > 1 for shape in (first, second)]
        if present == last:
            axes[-1][0] *= size
        else:
            axes.append([size, strides[0] * present[0], strides[1] * present[1]])
        strides = [each * size if has else each for each, has in zip(strides, present, strict=True)]
        last = present
    return structures.axes(axes)


def _binary(op: ElementwiseBinary | Prelu, node: Node, limits: Limits) -> Work:
    first, second, y = node.x, node.operand(1), node.y
    operation = ints(code(Extra.PRELU if isinstance(op, Prelu) else op.operation))
    axes, after = _broadcast(y.shape, first.shape, second.shape), node.activation
    arguments = first, second, y, ints(y.info.size), axes, operation, structures.activation(after)
    return _each_output("binary", node, limits, *arguments)


def _batch_norm(op: BatchNormalization, node: Node, limits: Limits) -> Work:
    mean, variance, beta, gamma = (value.real().ravel() for value in node.operands[1:])
    with np.errstate(all="ignore"):
        statistics = np.stack([mean, gamma / np.sqrt(variance + np.float32(op.eps)), beta], 1)
    count, after = ints(node.y.info.size), structures.activation(node.activation)
    arguments = node.x, node.y, count, statistics, ints(len(mean)), after
    return _each_output("batch_norm", node, limits, *arguments)


def _is_global(op: Pooling2d, shape: Dimensions) -> bool:
    window = op.window(shape)
    whole_image = window.kernel == window.image == window.span and not any(op.pads(shape))
    return whole_image and op.kind is not PoolKind.L2


def _pool(op: Pooling2d, node: Node, limits: Limits) -> Work:
    window = op.window(node.x.shape)
    if _is_global(op, node.x.shape):
        operation = Reduction.MAX if op.kind is PoolKind.MAX else Reduction.MEAN
        return _along("reduce", node, limits, ints(code(operation)))
    batch, _, _, channels = node.x.shape
    numbers = map(ints, (code(op.kind), op.count_padding, *window.after))
    geometry = structures.window(window, batch, channels)
    return _each_output("pool", node, limits, node.x, node.y, geometry, *numbers)


def _taps(op: Resize, axis: int, length: int) -> Array:
    indices, weights = op.taps(axis, length)
    taps = np.empty(indices.shape, _TAP)
    taps["index"], taps["weight"] = indices, weights
    return taps


def _resize(op: Resize, node: Node, limits: Limits) -> Work:
    batch, height, width, channels = node.x.shape
    rows, columns = _taps(op, 0, height), _taps(op, 1, width)
    kernel, one, none = (rows.shape[1], columns.shape[1]), (1, 1), (0, 0)
    window = Window((height, width), kernel, one, one, none, none, op.size)
    geometry = structures.window(window, batch, channels)
    return _each_output("resize", node, limits, node.x, node.y, geometry, rows, columns)


def are_neighbours(shape: Dimensions, axes: Dimensions) -> bool:
    """Whether these axes lie together in memory."""
    wide = [axis for axis in axes if shape[axis] > 1]
    return not wide or all(shape[axis] == 1 or axis in wide for axis in range(wide[0], wide[-1]))


def _line_axes(node: Node) -> Dimensions:
    """The axes that a layer works along; none if it has a work-item for each output."""
    op, every = node.op, tuple(range(node.x.info.rank))
    match op:
        case Mean() | Reduce():
            return op.axes
        case Softmax() | LogSoftmax() | ArgMinMax():
            return (op.axis,)
        case LayerNormalization():
            return every[op.axis :]
        case L2Normalization():
            return every[-1:]
        case InstanceNormalization():
            return every[1:-1]
    return (1, 2) if isinstance(op, Pooling2d) and _is_global(op, node.x.shape) else ()


def shortest_walk(node: Node, limits: Limits) -> int:
    """The terms that a work-item loops over, when as many as possible share the work."""
    op, shape = node.op, node.x.shape
    if axes := _line_axes(node):
        sharers = 1 if isinstance(op, ArgMinMax) else limits.group_size
        return ceil_div(math.prod(shape[axis] for axis in axes), sharers)
    if isinstance(op, Pooling2d):
        return math.prod(map(min, op.window(shape).kernel, shape[1:3]))
    if isinstance(op, Resize):
        return math.prod(op.taps(axis, shape[1 + axis])[0].shape[1] for axis in (0, 1))
    return 1


def _along(
    kernel: str,
    node: Node,
    limits: Limits,
    *more: Argument,
    shared: bool = True,
) -> Work:
    shape, axes = node.x.shape, _line_axes(node)
    length = math.prod(shape[axis] for axis in axes)
    last = max((axis % len(shape) for axis in axes if shape[axis] > 1), default=len(shape))
    lines, bits = node.x.info.size // length, bits_for(limits.group_size)
    # Share a line only as far as it takes to fill the device.
    spare = ceil_div(4 * limits.compute_units * limits.group_size, lines)
    slice_bits = min(bits_for(spare), bits_for(ceil_div(length, 4)), _MOST_SLICE_BITS, bits)
    slice_bits = max(slice_bits, bits_for(ceil_div(length, limits.longest_walk)))
    line_bits = bits - slice_bits if shared else bits
    arguments = node.x, node.y, ints(lines, length, math.prod(shape[last + 1 :]), line_bits), *more
    return Work(kernel, [Launch(kernel, ceil_div(lines, 1 << line_bits), arguments)])


def _reduce(op: Mean | Reduce, node: Node, limits: Limits) -> Work:
    operation = op.operation if isinstance(op, Reduce) else Reduction.MEAN
    return _along("reduce", node, limits, ints(code(operation)))


def _softmax(op: Softmax | LogSoftmax, node: Node, limits: Limits) -> Work:
    logarithm = ints(isinstance(op, LogSoftmax))
    return _along("softmax", node, limits, floats(op.beta), logarithm)


def _find_extreme(op: ArgMinMax, node: Node, limits: Limits) -> Work:
    sign, wide = floats(1 if op.function is Extreme.MAX else -1), ints(node.y.info.dtype == INT64)
    return _along("find_extreme", node, limits, sign, wide, shared=False)


def has_factors_per_line(op: LayerNormalization, node: Node) -> bool:
    """Whether gamma and beta are the same for each line that is normalized."""
    count = len(_line_axes(node))
    return all(math.prod(value.shape[:-count]) == 1 for value in node.operands[1:])


def _normalize(op: Operation, node: Node, limits: Limits) -> Work:
    assert isinstance(op, LayerNormalization | InstanceNormalization | L2Normalization)
    factors = np.array([[1, 0]], np.float32)  # gamma and beta, for all positions or for each
    if isinstance(op, InstanceNormalization):
        factors[0] = op.gamma, op.beta
    elif isinstance(op, LayerNormalization):
        line = node.x.shape[op.axis :]
        factors = np.zeros((math.prod(line), 2), np.float32)
        for column, value in zip(factors.T, node.operands[1:], strict=False):
            real = value.real().reshape(value.shape[-len(line) :])
            column[:] = np.broadcast_to(real, line).ravel()
    flags = map(ints, (len(factors) > 1, not isinstance(op, L2Normalization)))
    return _along("normalize_lines", node, limits, factors, *flags, floats(op.eps))


LOWERINGS: dict[type[Operation], Callable[[Any, Node, Limits], Work]] = {
    **dict.fromkeys((Activation, ElementwiseUnary, Floor, Cast, Quantize, Dequantize), _unary),
    **dict.fromkeys((ElementwiseBinary, Prelu), _binary),
    **dict.fromkeys((Mean, Reduce), _reduce),
    **dict.fromkeys((Softmax, LogSoftmax), _softmax),
    **dict.fromkeys((LayerNormalization, InstanceNormalization, L2Normalization), _normalize),
    BatchNormalization: _batch_norm,
    Pooling2d: _pool,
    Resize: _resize,
    ArgMinMax: _find_extreme,
}
