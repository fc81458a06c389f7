"""Weights in the order and number format that the kernels read."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.cpu.kernels.target import DOT, DOT_DEPTH, LANES, Dot
from atrous.engine.backends.cpu.lowering.codes import codec, is_byte, is_float
from atrous.engine.backends.cpu.schedule import aligned
from atrous.engine.planner import Node, Value
from atrous.engine.planner.weight_cache import derived
from atrous.schema.layers.convolution import (
    Convolution2d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.tensors import INT8, UINT8, Array

OPERATIONS = (Convolution2d, DepthwiseConvolution2d, TransposeConvolution2d, FullyConnected)
_LARGEST_SUM = 2**31

# Picks the taps that one product uses, from weights of [filters, height, width, channels].
Selection = tuple[Hashable, Callable[[Array], Array]]
ALL_TAPS: Selection = (None, lambda weights: weights)


def has_usable_types(node: Node) -> bool:
    """Constant weights, and either floats or 8-bit integers throughout."""
    weights = node.operand(1)
    if not all(value.is_constant for value in node.inputs[1:] if value):
        return False
    if is_float(node.x) and is_float(node.y):
        return True
    if not (is_byte(node.x) and is_byte(Value(node.result))):
        return False
    quantization = weights.info.quantization
    if weights.info.dtype not in (INT8, UINT8) or not quantization:
        return False
    if not all(0 < scale < 1e9 for scale in (min(quantization.scales), max(quantization.scales))):
        return False
    if isinstance(node.op, DepthwiseConvolution2d):
        return quantization.axis in (None, 3)
    limits = np.iinfo(weights.info.dtype)
    return (
        quantization.axis in (None, 0)
        and len(set(quantization.zero_points)) == 1
        and limits.min <= quantization.zero_point <= limits.max
        and _largest_sum(node) < _LARGEST_SUM
    )


def _largest_sum(node: Node) -> int:
    weights, bias = node.operand(1), node.inputs[2]
    is_whole = bias and bias.info.quantization
    start = min(int(np.abs(bias.array.astype(np.int64)).max()), 2**30) if bias and is_whole else 0
    return weights.info.size // weights.shape[0] * 255**2 + start


def real_bias(node: Node) -> Array:
    bias = node.inputs[2]
    return bias.real().ravel() if bias else np.zeros(node.y.shape[-1], np.float32)


def requantization(node: Node) -> tuple[Array, Array, Array]:
    """Per filter, ``output steps = (integer sum + bias) * scale + rest``.

    The float32 arithmetic is XNNPACK's and ONNX Runtime's, to the bit: a deep 8-bit network
    amplifies any other rounding. ``rest`` is 0 unless the bias is not in steps of the sum.
    """
    filters, bias = node.y.shape[-1], node.inputs[2]
    x, y, quantization = codec(node.x.info), codec(node.result), node.operand(1).info.quantization
    assert quantization
    step = np.float32(x.scale) * np.broadcast_to(np.array(quantization.scales, np.float32), filters)
    scale = np.maximum(step / np.float32(y.scale), np.finfo(np.float32).tiny)
    stored = bias.info.quantization if bias else None
    if (
        bias
        and stored
        and not any(stored.zero_points)
        and np.allclose(stored.scales, step, 1e-6, 0)
    ):
        whole = bias.array.ravel().astype(np.int64)
        if np.abs(whole).max() < 2**30:
            return scale, whole, np.zeros(filters, np.float32)
    return scale, np.zeros(filters, np.int64), real_bias(node) / np.float32(y.scale)


def in_panels(matrix: Array, groups: int, width: int, depth: int = 1) -> Array:
    """[filters, taps] as [group, panel, step, filter in the panel, ``depth`` taps], zero-filled."""
    filters, taps = len(matrix) // groups, matrix.shape[1]
    panels, steps = -(-filters // width), -(-taps // depth)
    grouped = matrix.reshape(groups, filters, taps)
    if (panels * width, steps * depth) != (filters, taps):
        grouped = np.pad(grouped, ((0, 0), (0, -filters % width), (0, -taps % depth)))
    return aligned(grouped.reshape(groups, panels, width, steps, depth).transpose(0, 1, 3, 2, 4))


def per_filter(values: Array, groups: int, width: int) -> Array:
    """One number per filter, padded as ``in_panels`` pads them."""
    filters = len(values) // groups
    padded = np.zeros((groups, filters + -filters % width), values.dtype)
    padded[:, :filters] = values.reshape(groups, filters)
    return padded


def _matrix(weights: Array, selection: Selection) -> Array:
    chosen = selection[1](weights)
    return chosen.reshape(len(chosen), chosen.size // len(chosen))


def float_panels(node: Node, groups: int, width: int, selection: Selection) -> Array:
    real = node.operand(1).real()
    how = ("float panels", groups, width, selection[0])
    return derived(how, [real], lambda: in_panels(_matrix(real, selection), groups, width))


def in_vectors(node: Node, selection: Selection, depth: int) -> Array:
    """A row for each filter and tap of ``depth`` channels, zero-filled to whole vectors."""
    rows = _matrix(node.operand(1).real(), selection).reshape(-1, depth)
    return np.pad(rows, ((0, 0), (0, -depth % LANES)))


class IntegerWeights(NamedTuple):
    """The exact sum of products, in steps of both scales, is ``start + dot + offset * inputs``."""

    panels: Array
    start: Array
    totals: Array  # of each filter's weights, which the input's zero point multiplies
    offset: int
    scale: Array  # from that sum to the output's codes
    shift: Array


def integer_panels(node: Node, groups: int, width: int, selection: Selection) -> IntegerWeights:
    weights, x = node.operand(1), codec(node.x.info)
    stored, quantization = weights.array, weights.info.quantization
    assert quantization
    zero = quantization.zero_point
    if DOT is Dot.WIDENED:
        centre, kind = zero, np.dtype(np.int16)
    else:
        centre, kind = (128 if stored.dtype == UINT8 else 0), INT8

    def pack() -> Array:
        centred = (_matrix(stored, selection).astype(np.int16) - centre).astype(kind)
        return in_panels(centred, groups, width, DOT_DEPTH)

    def totals() -> Array:
        matrix = _matrix(stored, selection)
        return np.stack(
            [matrix.sum(1, np.int64) - each * matrix.shape[1] for each in (zero, centre)]
        )

    how = (groups, width, zero, selection[0])
    real_totals, packed_totals = derived(("totals", how), [stored], totals)
    # sdot sees each input less 128, so that share of the packed weights is added back.
    start = -int(x.zero) * real_totals + (128 * packed_totals if DOT is Dot.SDOT else 0)
    scale, bias, rest = requantization(node)
    return IntegerWeights(
        derived(("integer panels", how), [stored], pack),
        per_filter((start + bias).astype(np.int32), groups, width),
        per_filter(real_totals.astype(np.int32), groups, width),
        centre - zero,
        per_filter(scale, groups, width),
        per_filter(rest, groups, width),
    )
