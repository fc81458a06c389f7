"""The weights of convolutions and dense layers: as matrices, rounded, and stored in few bits."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Graph, real_values, stored_constant
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.operation import Role
from atrous.schema.layers.traits import Category
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.quantization import stored_bias, stored_weights
from atrous.schema.tensors import (
    FLOAT16,
    FLOAT32,
    INT8,
    Array,
    Dimensions,
    DType,
    Quantization,
    TensorInfo,
)

LARGEST_WEIGHT = 127  # -128 is left out, as integer kernels require
_LARGEST_BIAS = 2**28  # leaves an int32 accumulator room for the products
_FINEST_SCALE = 2**-14  # of the coarsest: finer is lost in the output's step, and kernels refuse it
_SMALLEST_TABLE = 1024  # elements of a constant that is worth compressing, weights apart


class Filters(NamedTuple):
    """A weighted layer's real weights as [groups, filters of a group, taps × depth], and its bias.

    With ``scales``, one for each filter, the weights are whole multiples of them.
    """

    weights: Array
    bias: Array  # [groups, filters of a group], as the scales are
    scales: Array | None = None

    def rounded(self, x: Quantization | None) -> "Filters":
        """The nearest int8 weights, at scales with which the bias fits for this input."""
        scales = np.abs(self.weights).max(-1) / LARGEST_WEIGHT
        scales = np.maximum(scales, (scales.max() or 1) * _FINEST_SCALE)
        if x:
            scales = np.maximum(scales, np.abs(self.bias) / (x.scale * _LARGEST_BIAS))
        steps = scales[..., None]
        return Filters(np.rint(self.weights / steps) * steps, self.bias, scales)


def has_filters(graph: Graph, layer_id: LayerId) -> bool:
    """Whether a layer is a float convolution or dense layer with stored weights."""
    layer, info = graph[layer_id], graph.info(Port(layer_id))
    if not (isinstance(layer.op, Weighted) and info and info.dtype == FLOAT32 and info.size):
        return False
    return all(stored_constant(graph, port) for port in layer.inputs[1:] if port)


def read_filters(graph: Graph, layer_id: LayerId) -> Filters:
    """The real weights and bias of a weighted layer."""
    layer, resolved = graph[layer_id], graph.resolved(layer_id)
    assert resolved
    assert resolved.inputs[0]
    op = layer.op
    assert isinstance(op, Weighted)
    by_filter = real_values(graph, layer.input(1)).transpose(_filter_order(op))
    groups = op.group_count(resolved.inputs[0].shape)
    weights = by_filter.reshape(groups, len(by_filter) // groups, -1)
    bias = real_values(graph, layer.input(2)) if layer.input(2) else np.zeros(len(by_filter))
    return Filters(weights, bias.astype(FLOAT32).reshape(groups, -1))


def write_filters(builder: Builder, layer_id: LayerId, filters: Filters) -> None:
    """Give a layer these weights, in its old shape: as int8 if they have scales, else as floats.

    A float layer reads int8 weights through a Dequantize.
    """
    layer = builder[layer_id]
    x, old = builder.info(layer.input(0)), builder.info(layer.input(1))
    assert x
    assert old
    op = layer.op
    assert isinstance(op, Weighted)
    value = _unflattened(op, filters.weights, old.shape).astype(FLOAT32, copy=False)
    quantization = None
    if filters.scales is not None:
        scales = tuple(filters.scales.astype(FLOAT32).ravel().tolist())
        quantization = Quantization(scales, (0,) * len(scales), op.filter_axis)
        whole = np.rint(filters.weights / filters.scales[..., None])
        value = _unflattened(op, whole, old.shape).astype(INT8)

    def name(slot: int, role: str) -> str:
        constant = stored_constant(builder, layer.input(slot))
        return constant.name if constant else f"{layer.name}_{role}"

    weights = builder.constant(value, quantization, name=name(1, "weights"), before=layer_id)
    if quantization and not x.quantization:
        weights = _widened(builder, weights, layer_id)
    inputs = [layer.inputs[0], weights]
    if layer.input(2) or filters.bias.any():
        stored = stored_bias(filters.bias.ravel(), x, TensorInfo((), value.dtype, quantization))
        inputs.append(builder.constant(*stored, name=name(2, "bias"), before=layer_id))
    builder.update(layer_id, inputs=tuple(inputs))
    builder.prune(layer.inputs[1:])


def with_filters(network: Network, filters: Mapping[LayerId, Filters]) -> Network:
    """The network in which these layers have these weights."""
    builder = Builder(network)
    for layer in network.order:
        if layer.id in filters:
            write_filters(builder, layer.id, filters[layer.id])
    return builder.finish()


def compress_constants(network: Network, dtype: DType, keep: Collection[LayerId] = ()) -> Network:
    """The float network with its weights and tables stored as int8 or float16, behind a Dequantize.

    Those that a layer to ``keep`` reads stay, as do biases in int8, and what float16 cannot hold.
    """
    builder = Builder(network)
    for layer in network.order:
        uses = network.readers(layer.port())
        if not (isinstance(layer.op, Constant) and layer.op.value.dtype == FLOAT32 and uses):
            continue
        value, readers = layer.op.value, [(network[use.layer].op, use.slot) for use in uses]
        if layer.id in keep or any(use.layer in keep for use in uses):
            continue
        if not np.abs(value).max(initial=0) <= np.finfo(FLOAT16).max:
            continue
        axes = {op.filter_axis if isinstance(op, Weighted) else None for op, _ in readers}
        is_table = value.size >= _SMALLEST_TABLE and all(
            op.category is Category.DENSE or (op.moves_data and len(op.slots) > 1)
            for op, _ in readers
        )
        are_weights = all(isinstance(op, Weighted) and slot == 1 for op, slot in readers)
        is_bias = any(isinstance(op, Weighted) and slot == 2 for op, slot in readers)
        is_trained = all(op.slot(slot).role is Role.WEIGHT for op, slot in readers)
        if dtype == FLOAT16:
            wanted = are_weights or is_table or (is_trained and value.ndim > 1)
        else:
            wanted = (are_weights or is_table) and not is_bias
        if not wanted:
            continue
        axis = axes.pop() if are_weights and len(axes) == 1 else None
        stored = builder.constant(*stored_weights(value, dtype, axis), name=layer.name)
        builder.redirect(layer.port(), _widened(builder, stored, uses[0].layer))
        builder.remove(layer.id)
    return builder.finish()


def _widened(builder: Builder, constant: Port, before: LayerId) -> Port:
    name = f"{builder[constant.layer].name}/dequantize"
    return builder.add(Dequantize(), constant, name=name, tensor=Tensor(name), before=before)


def _filter_order(op: Weighted) -> Dimensions:
    return (op.filter_axis, *op.kernel_axes, op.depth_axis)


def _unflattened(op: Weighted, matrices: Array, shape: Dimensions) -> Array:
    order = _filter_order(op)
    by_filter = matrices.reshape([shape[axis] for axis in order])
    return np.ascontiguousarray(by_filter.transpose(np.argsort(order)))
