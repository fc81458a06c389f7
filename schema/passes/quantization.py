"""Keeping a quantized network consistent while it is edited."""

from dataclasses import replace

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import real_values, same_type, stored_constant
from atrous.schema.layers.traits import ScaleRule
from atrous.schema.layers.weighted import Weighted, bias_quantization
from atrous.schema.tensors import (
    FLOAT32,
    INT16,
    INT32,
    INT64,
    Array,
    DType,
    Quantization,
    TensorInfo,
)

Stored = tuple[Array, Quantization | None]


def stored_weights(real: Array, dtype: DType, axis: int | None = None) -> Stored:
    """Real weights in this type. Integers span the weights' range, for each index of ``axis``."""
    if dtype.kind == "f":
        return real.astype(dtype), None
    others = tuple(each for each in range(real.ndim) if each != axis)
    largest = np.atleast_1d(np.abs(real).max(others, initial=0))
    limits = np.iinfo(dtype)
    middle = (limits.min + limits.max + 1) // 2
    scales = (np.where(largest > 0, largest, 1) / (limits.max - middle)).astype(FLOAT32)
    quantization = Quantization(tuple(scales.tolist()), (middle,) * len(scales), axis)
    return quantization.quantize(real, dtype), quantization


def stored_bias(real: Array, x: TensorInfo, weights: TensorInfo) -> Stored:
    """A real bias in the type that goes with this input and these weights."""
    if not (x.quantization and weights.quantization):
        return real.astype(x.dtype if x.dtype.kind == "f" else FLOAT32), None
    quantization = bias_quantization(x.quantization, weights.quantization)
    return quantization.quantize(real.ravel(), INT64 if x.dtype == INT16 else INT32), quantization


def real_range(info: TensorInfo) -> tuple[float, float]:
    """The lowest and highest real number that a tensor with one scale can hold."""
    assert info.quantization
    limits, steps = np.iinfo(info.dtype), info.quantization
    low, high = ((int(each) - steps.zero_point) * steps.scale for each in (limits.min, limits.max))
    return low, high


def spanning(low: float, high: float, dtype: DType) -> Quantization:
    """The quantization whose range is this one, which holds 0. 16 bits are symmetric."""
    limits = np.iinfo(dtype)
    if limits.bits > 8:
        return Quantization.per_tensor(float(np.float32(max(-low, high) / limits.max)))
    scale = float(np.float32((high - low) / (limits.max - limits.min)))
    return Quantization.per_tensor(scale, limits.min - round(low / scale))


def follow_types(before: Network, after: Network) -> Network:
    """Where an edit gave a layer an input of another type or scale, let the layer follow."""
    types: dict[Port, TensorInfo] = {}

    def type_of(port: Port | None) -> TensorInfo | None:
        return (types.get(port) or after.info(port) or before.info(port)) if port else None

    builder: Builder | None = None
    then, now = before.analysis.tensors, after.analysis.tensors
    for layer in after.order:
        if (source := layer.input(0)) is None:
            continue
        was = before.layers.get(layer.id)
        if was is layer and now.get(source) is then.get(source) and source not in types:
            continue
        old, new = before.info(was.input(0)) if was else None, type_of(layer.input(0))
        if was is None or new is None or same_type(old, new):
            continue
        builder = builder or Builder(after)
        if old and _passes_type_on(layer, old, before.info(was.port()), new):
            outputs = tuple(replace(each, dtype=None, quantization=None) for each in layer.outputs)
            if outputs != layer.outputs:
                builder.update(layer.id, outputs=outputs)
            types.update(dict.fromkeys(layer.ports, new))
        rescale_bias(builder, builder[layer.id], new, type_of(layer.input(1)))
    return builder.finish() if builder and builder.layers != after.layers else after


def rescale_bias(builder: Builder, layer: Layer, x: TensorInfo, weights: TensorInfo | None) -> None:
    """Store the layer's quantized bias anew, for the scales of this input and these weights."""
    if not (isinstance(layer.op, Weighted) and weights):
        return
    bias = stored_constant(builder, layer.input(2))
    old = bias.outputs[0].quantization if bias else None
    if not (bias and old and x.quantization and weights.quantization):
        return
    real = real_values(builder, layer.input(2))
    if weights.quantization.axis is not None and len(weights.quantization.scales) != real.size:
        return
    value, quantization = stored_bias(real, x, weights)
    if quantization != old:
        port = builder.constant(value, quantization, name=bias.name, before=layer.id)
        builder.update(layer.id, inputs=(*layer.inputs[:2], port))
        builder.prune(layer.inputs[2:])


def _passes_type_on(
    layer: Layer, old: TensorInfo, result: TensorInfo | None, new: TensorInfo
) -> bool:
    if layer.op.scale_rule is ScaleRule.DECLARED or result is None:
        return False
    if not layer.outputs or layer.outputs[0].dtype is None:
        return same_type(old, result)
    if old.dtype != new.dtype:
        return result.dtype == old.dtype
    return layer.op.scale_rule is ScaleRule.KEPT and same_type(old, result)
