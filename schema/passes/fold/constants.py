"""Constant folding: computing ahead of time whatever does not depend on the inputs' values."""

from dataclasses import replace
from functools import partial

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import bind, dynamic_dims
from atrous.schema.ir.graph import Layer, Port, Use
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import (
    has_dynamic_dims,
    stored_constant,
    with_parameters,
    with_replacements,
)
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.operation import Role
from atrous.schema.layers.parameters import with_dynamic_value
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.shapes import Rank
from atrous.schema.passes.constants import ConstantEvaluator, growing_by
from atrous.schema.tensors import Array

_MAX_GROWTH_BYTES = 2**20  # a Fill or Tile that makes more is smaller as a layer


def fold_constants(network: Network) -> Network:
    """The network with constants in place of the layers that compute them.

    Compressed weights stay compressed, and shapes that follow a dynamic image stay computed.
    """
    network = _with_constant_reshapes(network)
    policy, is_settled = (
        growing_by(_MAX_GROWTH_BYTES),
        partial(_is_settled, network, _at_other_batch(network)),
    )
    constants = ConstantEvaluator(network, policy, is_settled)
    computed = {
        layer.id: results
        for layer in network.order
        if not isinstance(layer.op, Constant | Dequantize)
        and (results := constants.results(layer.id))
    }
    if not computed:
        return network
    builder = Builder(network)
    stored: dict[Port, Port] = {}
    for layer in network.order:
        if layer.id in computed:
            continue
        for slot, port in enumerate(layer.inputs):
            if port is None or port.layer not in computed:
                continue
            (name, role, *_), array = layer.op.slot(slot), computed[port.layer][port.output]
            if role is Role.DYNAMIC and layer.id in network.analysis.resolved:
                value = getattr(with_dynamic_value(layer.op, name, array), name)
                builder.put(with_parameters(builder[layer.id], **{name: value}))
                continue
            if port not in stored:
                stored[port] = _store(network, builder, port, array)
            builder.connect(Use(layer.id, slot), stored[port])
    builder.prune(Port(layer_id) for layer_id in computed)
    return builder.finish()


def _at_other_batch(network: Network) -> Network | None:
    """Sizes are multiples of the batch or independent of it, so one more value tells which."""
    if has_dynamic_dims(network, first_axis=1):
        return None
    return bind(network, {name: size + 1 for name, size in dynamic_dims(network).items()})


def _with_constant_reshapes(network: Network) -> Network:
    """A computed shape in which only one size follows the batch is a constant with a -1."""
    other, changed = _at_other_batch(network), []
    if other is None or other is network:
        return network
    for layer in network.order:
        if not isinstance(layer.op, Reshape) or stored_constant(network, layer.input(1)):
            continue
        first, second = network.info(layer.port()), other.info(layer.port())
        if layer.input(1) and first and second and first.rank == second.rank and first.size:
            sizes = zip(first.shape, second.shape, strict=True)
            shape = tuple(int(one) if one == two else -1 for one, two in sizes)
            if shape.count(-1) <= 1:
                changed.append(with_parameters(layer, shape=shape))
    return with_replacements(network, changed)


def _is_settled(network: Network, other: Network | None, layer: Layer) -> bool:
    """Whether shape inference has the layer's values, and the same ones for every batch."""
    if isinstance(layer.op, Rank):
        return True
    for port in layer.ports:
        first, second = network.info(port), other.info(port) if other else None
        if not (first and second) or first.value is None or second.value is None:
            return False
        if not np.array_equal(first.value, second.value):
            return False
    return True


def _store(network: Network, builder: Builder, port: Port, value: Array) -> Port:
    layer, info = network[port.layer], network.info(port)
    assert info
    tensor = replace(layer.outputs[port.output], dtype=info.dtype, quantization=info.quantization)
    op = Constant(np.array(value, order="C"))
    return builder.add(op, name=layer.name, tensor=tensor, before=layer.id)
