"""Weights that the editor makes up: for a new layer, or a new size of kernel or output."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_info, ports_in, real_values, stored_constant
from atrous.schema.layers.activation import Prelu
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.convolution import Convolution, Convolution3d, DepthwiseConvolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.normalization import BatchNormalization, LayerNormalization
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.parameters import POSITIVE, Bounds, Parameter
from atrous.schema.passes.quantization import Stored, filter_axis, stored_bias, stored_weights
from atrous.schema.tensors import FLOAT32, INT8, UINT8, Array, Dimensions, TensorInfo, format_shape

WEIGHTED = (Convolution, FullyConnected, BatchNormalization, LayerNormalization, Prelu)

_BIAS = Parameter("bias", True, bool, False, None, (), Bounds())
_FILTERS = Parameter("filters", 1, int, False, None, (), POSITIVE)


def weight_settings(op: Operation) -> dict[str, Parameter]:
    """Settings that are no parameters of the layer, but sizes of its weights."""
    if isinstance(op, FullyConnected):
        return {"filters": _FILTERS, "bias": _BIAS}
    if not isinstance(op, Convolution):
        return {}
    axes = len(op.stride)
    kernel = Parameter("kernel", (3,) * axes, int, True, axes, (), POSITIVE)
    count = "depth_multiplier" if isinstance(op, DepthwiseConvolution2d) else "filters"
    return {"kernel": kernel, count: replace(_FILTERS, name=count), "bias": _BIAS}


def is_untrained(network: Network, layer: Layer) -> bool:
    constants = (stored_constant(network, port) for port in ports_in(layer, Role.WEIGHT))
    return any(isinstance(each.op, Constant) and each.op.untrained for each in constants if each)


def with_new_weights(
    network: Network, layer: Layer, x: TensorInfo, sizes: Mapping[str, Any], *, keep: bool = False
) -> list[Layer]:
    """New constants that fit ``x``, then the layer that reads them.

    ``sizes`` holds any of ``weight_settings``. With ``keep``, old values stay where they still fit.
    """
    for name, value in sizes.items():
        if name != "bias" and not all(1 <= each <= limits.MAX_EXTENT for each in np.ravel(value)):
            raise ModelError(f"{name} must be between 1 and {limits.MAX_EXTENT}")
    if isinstance(layer.op, Convolution | FullyConnected):
        return _with_filters(network, layer, x, sizes, keep)
    constants = [
        _constant(f"{layer.name}_{slot.name}", _stored_like(value, x), untrained=True)
        for slot, value in zip(layer.op.slots[1:], _neutral_values(layer.op, x), strict=True)
    ]
    inputs = (layer.input(0), *(each.port() for each in constants))
    return [*constants, replace(layer, inputs=inputs)]


def _neutral_values(op: Operation, x: TensorInfo) -> list[Array]:
    shape = x.shape or (1,)
    if isinstance(op, BatchNormalization):
        channels = shape[min(op.layout.channel_axis, len(shape) - 1)]
        return [np.full(channels, value) for value in (0.0, 1.0, 0.0, 1.0)]
    if isinstance(op, LayerNormalization):
        return [np.ones(shape[op.axis :]), np.zeros(shape[op.axis :])]
    return [np.full(1, 0.25)]  # one slope suits either layout


def _with_filters(
    network: Network, layer: Layer, x: TensorInfo, sizes: Mapping[str, Any], keep: bool
) -> list[Layer]:
    old, axis = network.info(layer.input(1)), filter_axis(layer.op)
    shape = _filter_shape(layer.op, x, old, sizes)
    if math.prod(shape) * FLOAT32.itemsize > limits.MAX_FLATBUFFER_BYTES:
        raise ModelError(f"weights of {format_shape(shape)} would not fit in a model file")
    groups = _groups(layer.op, x)
    made: list[Layer] = []
    port, weights = layer.input(1), old
    if not (keep and old and old.shape == shape):
        # He's rule, which keeps the size of activations through a ReLU.
        deviation = math.sqrt(2 * shape[axis] / max(math.prod(shape), 1))
        random = np.random.default_rng(zlib.crc32(layer.name.encode(errors="replace")))
        real = random.standard_normal(shape, np.float32) * deviation
        if keep and stored_constant(network, port):
            _carry_over(real_values(network, port), real, layer.op, groups)
        value, scales = _stored_as_before(real, x, network, port, axis)
        made.append(_constant(f"{layer.name}_weights", (value, scales), untrained=True))
        port, weights = made[0].port(), TensorInfo(shape, value.dtype, scales)
    assert weights
    had_bias, bias = layer.input(2) is not None, layer.input(2)
    if not sizes.get("bias", had_bias or old is None):
        bias = None
    elif made or not had_bias:
        real = np.zeros(shape[axis], FLOAT32)
        if keep and stored_constant(network, bias):
            _carry_over(real_values(network, bias).ravel(), real, None, groups)
        made.append(_constant(f"{layer.name}_bias", stored_bias(real, x, weights), untrained=False))
        bias = made[-1].port()
    inputs = (layer.input(0), port, bias) if bias else (layer.input(0), port)
    return [*made, replace(layer, inputs=inputs)]


def _filter_shape(
    op: Operation, x: TensorInfo, old: TensorInfo | None, sizes: Mapping[str, Any]
) -> Dimensions:
    if isinstance(op, FullyConnected):
        features = math.prod(x.shape[-1:] if op.keep_dims else x.shape[1:])
        usual = old.shape[0] if old and old.rank == 2 else min(features, 256)
        return sizes.get("filters", usual), int(features)
    assert isinstance(op, Convolution)
    rank = len(op.stride) + 2
    channels = int(x.shape[op.layout.channel_axis]) if x.rank == rank else 1
    known = old.shape if old and old.rank == rank else None
    kernel = sizes.get("kernel", op.kernel((), known) if known else (3,) * (rank - 2))
    if isinstance(op, DepthwiseConvolution2d):
        multiplier = known[3] // channels if known and channels and known[3] % channels == 0 else 1
        return 1, *kernel, channels * sizes.get("depth_multiplier", multiplier)
    filters = sizes.get("filters", known[filter_axis(op)] if known else channels)
    if isinstance(op, Convolution3d):
        return *kernel, channels, filters
    return filters, *kernel, max(channels // max(getattr(op, "groups", 1), 1), 1)


def _groups(op: Operation, x: TensorInfo) -> int:
    """Into how many equal runs the filters fall, each of which reads its own channels."""
    if isinstance(op, DepthwiseConvolution2d) and x.rank == 4:
        return max(x.shape[op.layout.channel_axis], 1)
    return max(getattr(op, "groups", 1), 1)


def _carry_over(old: Array, new: Array, op: Operation | None, groups: int) -> None:
    """Old filters keep their values: the kernel grows by zeros, or is cut, about its centre.

    With no ``op``, the arrays are biases.
    """
    axis = filter_axis(op) if op else 0
    if old.ndim != new.ndim or old.shape[axis] % groups or new.shape[axis] % groups:
        return
    kernel_axes = op.kernel((), tuple(range(new.ndim))) if isinstance(op, Convolution) else ()
    source, target = [], []
    for each, (was, now) in enumerate(zip(old.shape, new.shape, strict=True)):
        shared = min(was, now)
        starts = ((was - shared) // 2, (now - shared) // 2) if each in kernel_axes else (0, 0)
        source.append(slice(starts[0], starts[0] + shared))
        target.append(slice(starts[1], starts[1] + shared))
    kept = slice(min(old.shape[axis], new.shape[axis]) // groups)
    source[axis] = target[axis] = kept
    for run, into in zip(np.split(old, groups, axis), np.split(new, groups, axis), strict=True):
        np.moveaxis(into, axis, 0)[kept] = 0
        into[tuple(target)] = run[tuple(source)]


def _stored_as_before(
    real: Array, x: TensorInfo, network: Network, old: Port | None, axis: int
) -> Stored:
    """New weights in the type of the old ones, as far as that still suits the input ``x``."""
    constant = stored_constant(network, old)
    was = constant_info(constant) if constant else network.info(old)
    per_filter = was and was.quantization and was.quantization.axis is not None
    scale_axis = axis if per_filter else None
    compressed = was and was.dtype.itemsize <= 2 and (was.quantization or was.dtype.kind == "f")
    if was and compressed and x.dtype == FLOAT32:  # float16, dynamic-range or weight-only
        return stored_weights(real, was.dtype, scale_axis)
    return _stored_like(real, x, scale_axis)


def _stored_like(real: Array, x: TensorInfo, axis: int | None = None) -> Stored:
    if x.quantization:
        return stored_weights(real, UINT8 if x.dtype == UINT8 and axis is None else INT8, axis)
    return stored_weights(real, x.dtype if x.dtype.kind == "f" else FLOAT32)


def _constant(name: str, stored: Stored, *, untrained: bool) -> Layer:
    value, quantization = stored
    return Layer(name, Constant(value, untrained), (), (Tensor(name, value.dtype, quantization),))
