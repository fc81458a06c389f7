"""Folding a scale and shift per channel into the weights and bias of the layer before.

That is batch normalization, whether it is one layer or a Mul and an Add.
"""

from dataclasses import replace

import numpy as np

from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import only_reader, real_values, stored_constant
from atrous.schema.layers.traits import Affine
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.quantization import stored_bias
from atrous.schema.passes.rewriter import Result, Rewriter, rewrite, rule
from atrous.schema.tensors import FLOAT32, INT8, Array


def fold_normalization(network: Network) -> Network:
    """The network with each scale and shift folded into the convolution or dense layer before."""
    return rewrite(network, _fold_affine)


@rule
def _fold_affine(rw: Rewriter[Weighted]) -> Result | None:
    """Weighted(x) * scale + shift -> Weighted(x), with the weights and bias scaled."""
    network, builder, layer = rw.network, rw.builder, rw.layer
    if not all(stored_constant(network, port) for port in layer.inputs[1:] if port):
        return None
    total, last = _affine_chain(rw)
    if last == layer.port():
        return None
    result, tensor = network.analysis.tensors[last], network[last.layer].outputs[0]
    if result.quantization or layer.outputs[0].dtype:
        tensor = replace(tensor, dtype=result.dtype, quantization=result.quantization)
    inputs = rw.x, *_new_weights(rw, total)
    builder.redirect(last, layer.port())
    builder.prune([last])
    return rw.update(inputs=inputs, outputs=(tensor,))


def _affine_chain(rw: Rewriter[Weighted]) -> tuple[Affine, Port]:
    """The affine layers that follow, as one scale and shift, and the tensor where they end."""
    network, axis, last = rw.network, rw.op.channel_axis, rw.layer.port()
    channels = rw.output.shape[axis]
    total = Affine(np.ones(channels), np.zeros(channels))
    while reader := only_reader(rw.builder, last):
        then = channel_affine(network, reader.id, last, axis)
        if then is None or not _may_skip(network, last, reader.port()):
            break
        merged = Affine(total.scale * then.scale, total.shift * then.scale + then.shift)
        if not (np.isfinite(merged).all() and _can_scale(rw, merged.scale)):
            break
        total, last = merged, reader.port()
    return total, last


def channel_affine(network: Network, layer_id: LayerId, x: Port, axis: int) -> Affine | None:
    """A layer as a scale and shift of ``x`` along an axis, in float64, if that is all it does."""
    resolved, image = network.resolved(layer_id), network.info(x)
    if not (resolved and image and resolved.outputs) or resolved.outputs[0].shape != image.shape:
        return None
    ports = network[layer_id].inputs
    if ports.count(x) != 1 or not all(stored_constant(network, p) for p in ports if p != x):
        return None
    constants = [None if p == x else real_values(network, p).astype(np.float64) for p in ports]
    affine = resolved.op.as_affine(constants, image.rank)
    return affine and affine.per_channel(image.shape, axis)


def scale_filters(op: Weighted, weights: Array, scale: Array) -> Array:
    """The weights with each filter multiplied by its own factor."""
    shape = [1] * weights.ndim
    shape[op.filter_axis] = -1
    return np.asarray(weights * scale.reshape(shape))


def _may_skip(network: Network, between: Port, after: Port) -> bool:
    """Whether the tensor between two layers only rounds. A range that ends at 0 is also a ReLU."""
    info, result = network.info(between), network.info(after)
    if not (info and result and info.dtype == result.dtype):
        return False
    if info.quantization is None:
        return info.dtype.kind == "f"
    limits = np.iinfo(info.dtype)
    return info.quantization.axis is None and limits.min < info.quantization.zero_point < limits.max


def _can_scale(rw: Rewriter[Weighted], scale: Array) -> bool:
    """Quantized weights are scaled only through their scales, never rounded again."""
    weights = rw.info(1)
    if weights.quantization is None or (scale == 1).all():
        return True
    assert weights.value is not None
    reversible = (
        weights.dtype == INT8
        and not any(weights.quantization.zero_points)
        and weights.value.min() > -128
    )
    per_filter = weights.quantization.axis == rw.op.filter_axis
    uniform = weights.quantization.axis is None and len(set(np.abs(scale))) == 1
    return bool(scale.all() and (per_filter or uniform) and (reversible or scale.min() > 0))


def _new_weights(rw: Rewriter[Weighted], total: Affine) -> tuple[Port, Port]:
    network, builder, layer = rw.network, rw.builder, rw.layer
    port, weights = rw.port(1), rw.info(1)
    if not (total.scale == 1).all():
        if scales := weights.quantization:
            assert weights.value is not None
            value = scale_filters(rw.op, weights.value, np.sign(total.scale))
            factors = np.abs(total.scale)[: len(scales.scales)]
            new_scales = (factors * scales.scales).astype(FLOAT32).tolist()
            weights = replace(weights, quantization=replace(scales, scales=tuple(new_scales)))
        else:
            value = scale_filters(rw.op, real_values(network, port), total.scale)
        name = (stored_constant(network, port) or layer).name
        stored = value.astype(weights.dtype)
        port = builder.constant(stored, weights.quantization, name=name, before=layer.id)
    old = stored_constant(network, layer.input(2))
    bias = total.shift + (real_values(network, layer.input(2)).ravel() * total.scale if old else 0)
    name = old.name if old else f"{layer.name}_bias"
    return port, builder.constant(
        *stored_bias(bias, rw.info(), weights), name=name, before=layer.id
    )
