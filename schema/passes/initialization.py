"""Weight initialization: for a new layer, or for a new size of kernel or output."""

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
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.parameters import POSITIVE, Bounds, Parameter
from atrous.schema.layers.traits import Category
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.quantization import Stored, stored_bias, stored_weights
from atrous.schema.tensors import FLOAT32, INT8, UINT8, Array, Dimensions, TensorInfo, format_shape

_BIAS = Parameter("bias", True, bool, False, None, (), Bounds())
_FILTERS = Parameter("filters", 1, int, False, None, (), POSITIVE)


def weight_settings(op: Operation) -> dict[str, Parameter]:
    """Settings that are no parameters of the layer, but sizes of its weights."""
    if not isinstance(op, Weighted):
        return {}
    if not (axes := len(op.kernel_axes)):
        return {"filters": _FILTERS, "bias": _BIAS}
    kernel = Parameter("kernel", (3,) * axes, int, True, axes, (), POSITIVE)
    count = "depth_multiplier" if op.category is Category.DEPTHWISE else "filters"
    return {"kernel": kernel, count: replace(_FILTERS, name=count), "bias": _BIAS}


def is_untrained(network: Network, layer: Layer) -> bool:
    """Whether the editor made up any of a layer's weights."""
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
    if isinstance(layer.op, Weighted):
        return _with_filters(network, layer, x, sizes, keep)
    values = layer.op.neutral_weights(x.shape or (1,))
    constants = [
        _constant(f"{layer.name}_{slot.name}", _stored_like(value, x), untrained=True)
        for slot, value in zip(layer.op.slots[1:], values, strict=True)
    ]
    inputs = (layer.input(0), *(each.port() for each in constants))
    return [*constants, replace(layer, inputs=inputs)]


def _with_filters(
    network: Network, layer: Layer, x: TensorInfo, sizes: Mapping[str, Any], keep: bool
) -> list[Layer]:
    assert isinstance(layer.op, Weighted)
    old, axis = network.info(layer.input(1)), layer.op.filter_axis
    shape = _filter_shape(layer.op, x, old, sizes)
    if math.prod(shape) * FLOAT32.itemsize > limits.MAX_FLATBUFFER_BYTES:
        raise ModelError(f"weights of {format_shape(shape)} would not fit in a model file")
    groups = layer.op.group_count(x.shape)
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
    op: Weighted, x: TensorInfo, old: TensorInfo | None, sizes: Mapping[str, Any]
) -> Dimensions:
    rank, features = len(op.kernel_axes) + 2, op.features(x.shape)
    known = old is not None and old.rank == rank
    shape = list(old.shape) if old and known else [3] * rank
    filters = shape[op.filter_axis] if known else features if op.kernel_axes else min(features, 256)
    if op.category is Category.DEPTHWISE:
        multiplier = filters // features if features and filters % features == 0 else 1
        filters = features * sizes.get("depth_multiplier", multiplier)
    shape[op.filter_axis] = sizes.get("filters", filters)
    shape[op.depth_axis] = max(features // op.group_count(x.shape), 1)
    for axis, size in zip(op.kernel_axes, sizes.get("kernel", ()), strict=False):
        shape[axis] = size
    return tuple(shape)


def _carry_over(old: Array, new: Array, op: Weighted | None, groups: int) -> None:
    """Copy old filters into new ones. A kernel grows by zeros, or is cut, about its centre.

    With no ``op``, the arrays are biases.
    """
    axis, kernel_axes = (op.filter_axis, op.kernel_axes) if op else (0, ())
    if old.ndim != new.ndim or old.shape[axis] % groups or new.shape[axis] % groups:
        return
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
