"""Moving a scale and offset per channel into the weights and bias of the layer before.

That is batch normalization, whether it is one layer or has been spelt as Mul and Add.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_info, only_reader, real_values, stored_constant
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.geometry import AxisOrder, Layout
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.passes.quantization import filter_axis, stored_bias
from atrous.schema.tensors import FLOAT32, INT8, Array, TensorInfo


class _Affine(NamedTuple):
    scale: Array
    offset: Array


def fold_normalization(network: Network) -> Network:
    builder, folded = Builder(network), False
    for layer_id, resolved in network.analysis.resolved.items():
        layer = network[layer_id]
        if isinstance(layer.op, Convolution | FullyConnected) and all(
            stored_constant(network, port) for port in layer.inputs[1:] if port
        ):
            folded |= _fold_into(network, builder, layer, resolved.outputs[0])
    return builder.finish() if folded else network


def per_channel_operand(network: Network, layer: Layer, x: Port, layout: AxisOrder) -> Port | None:
    """The constant that an arithmetic layer applies to ``x``, if it is alike for all pixels."""
    others = [port for port in layer.inputs if port != x]
    if not (isinstance(layer.op, ElementwiseBinary) and len(others) == 1):
        return None
    image, operand, result = map(network.info, (x, others[0], layer.port()))
    if not (image and operand and result and stored_constant(network, others[0])):
        return None
    sizes = (1,) * (image.rank - operand.rank) + operand.shape
    alike = result.shape == image.shape and operand.size == sizes[layout.channel_axis]
    return others[0] if alike else None


def _fold_into(network: Network, builder: Builder, layer: Layer, output: TensorInfo) -> bool:
    layout = layer.op.layout if isinstance(layer.op, Convolution) else Layout.NHWC
    channels = output.shape[layout.channel_axis]
    total, last = _Affine(np.ones(channels), np.zeros(channels)), layer
    while (reader := only_reader(builder, last.port())) and reader.id in network.analysis.resolved:
        step = _affine(network, network[reader.id], last.port(), layout)
        if step is None or not _may_skip(network, last.port(), reader.port()):
            break
        merged = _Affine(total.scale * step.scale, total.offset * step.scale + step.offset)
        if not (np.isfinite(merged).all() and _can_scale(network, layer, merged.scale)):
            break
        total, last = merged, network[reader.id]
    if last is layer:
        return False
    result, tensor = network.info(last.port()), last.outputs[0]
    assert result
    if result.quantization or layer.outputs[0].dtype:
        tensor = replace(tensor, dtype=result.dtype, quantization=result.quantization)
    inputs = builder[layer.id].inputs[0], *_new_weights(network, builder, layer, total)
    builder.update(layer.id, inputs=inputs, outputs=(tensor,))
    builder.redirect(last.port(), layer.port())
    builder.prune([last.port(), *layer.inputs[1:]])
    return True


def _affine(network: Network, layer: Layer, x: Port, layout: AxisOrder) -> _Affine | None:
    op, image = layer.op, network.info(x)
    assert image
    if isinstance(op, BatchNormalization):
        same_axis = op.layout.channel_axis % image.rank == layout.channel_axis % image.rank
        if not (same_axis and all(stored_constant(network, port) for port in layer.inputs[1:])):
            return None
        mean, variance, beta, gamma = (_vector(network, port) for port in layer.inputs[1:])
        with np.errstate(all="ignore"):
            scale = gamma / np.sqrt(variance + op.eps)
            return _Affine(scale, beta - mean * scale)
    operand = per_channel_operand(network, layer, x, layout)
    if operand is None or not isinstance(op, ElementwiseBinary):
        return None
    value, one, zero, x_first = (
        _vector(network, operand),
        np.ones(1),
        np.zeros(1),
        layer.inputs[0] == x,
    )
    match op.operation:
        case Binary.ADD:
            return _Affine(one, value)
        case Binary.SUB:
            return _Affine(one, -value) if x_first else _Affine(-one, value)
        case Binary.MUL:
            return _Affine(value, zero)
        case Binary.DIV if x_first and value.all():
            return _Affine(1 / value, zero)
    return None


def _vector(network: Network, port: Port | None) -> Array:
    return real_values(network, port).astype(np.float64).ravel()


def _may_skip(network: Network, between: Port, after: Port) -> bool:
    """Whether the tensor between two layers only rounds. A range that ends at 0 is also a ReLU."""
    info, result = network.info(between), network.info(after)
    if not (info and result and info.dtype == result.dtype):
        return False
    if info.quantization is None:
        return info.dtype.kind == "f"
    limits = np.iinfo(info.dtype)
    return info.quantization.axis is None and limits.min < info.quantization.zero_point < limits.max


def _can_scale(network: Network, layer: Layer, scale: Array) -> bool:
    """Quantized weights are scaled only through their scales, never rounded again."""
    weights = network.info(layer.inputs[1])
    assert weights
    if weights.quantization is None or (scale == 1).all():
        return True
    assert weights.value is not None
    reversible = (
        weights.dtype == INT8
        and not any(weights.quantization.zero_points)
        and weights.value.min() > -128
    )
    per_filter = weights.quantization.axis == filter_axis(layer.op)
    uniform = weights.quantization.axis is None and len(set(np.abs(scale))) == 1
    return bool(scale.all() and (per_filter or uniform) and (reversible or scale.min() > 0))


def _new_weights(
    network: Network, builder: Builder, layer: Layer, total: _Affine
) -> tuple[Port, Port]:
    x, weights = network.info(layer.inputs[0]), network.info(layer.inputs[1])
    constant, port = stored_constant(network, layer.inputs[1]), layer.inputs[1]
    assert x and weights and constant and port  # noqa: PT018
    if not (total.scale == 1).all():
        shape = [-1 if axis == filter_axis(layer.op) else 1 for axis in range(weights.rank)]
        if scales := weights.quantization:
            stored = constant_info(constant).value
            assert stored is not None
            value = (stored * np.sign(total.scale).reshape(shape)).astype(weights.dtype)
            factors = np.abs(total.scale)[: len(scales.scales)]
            new_scales = (factors * scales.scales).astype(FLOAT32).tolist()
            weights = replace(weights, quantization=replace(scales, scales=tuple(new_scales)))
        else:
            value = (real_values(network, port) * total.scale.reshape(shape)).astype(weights.dtype)
        port = builder.constant(value, weights.quantization, name=constant.name, before=layer.id)
    old = stored_constant(network, layer.input(2))
    bias = total.offset + (_vector(network, layer.input(2)) * total.scale if old else 0)
    name = old.name if old else f"{layer.name}_bias"
    return port, builder.constant(*stored_bias(bias, x, weights), name=name, before=layer.id)
