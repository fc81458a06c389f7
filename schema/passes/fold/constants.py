"""Computing ahead of time whatever does not depend on the inputs' values."""

from dataclasses import replace

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import bind, dynamic_dims
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import (
    has_dynamic_dims,
    stored_constant,
    with_parameters,
    with_replacements,
)
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.operation import LayerError, Role
from atrous.schema.layers.parameters import with_dynamic_value
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.shapes import Rank
from atrous.schema.tensors import Array

_MAX_GROWTH_BYTES = 2**20  # a Fill or Tile that makes more is smaller as a layer


def fold_constants(network: Network) -> Network:
    """Compressed weights stay compressed, and shapes that follow an open image stay computed."""
    network = _with_constant_reshapes(network)
    values, computed = _evaluate(network)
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
            name, role, *_ = layer.op.slot(slot)
            if role is Role.DYNAMIC and layer.id in network.analysis.resolved:
                value = getattr(with_dynamic_value(layer.op, name, values[port]), name)
                builder.put(with_parameters(builder[layer.id], **{name: value}))
                continue
            if port not in stored:
                stored[port] = _store(network, builder, port, values[port])
            inputs = builder[layer.id].inputs
            builder.update(layer.id, inputs=(*inputs[:slot], stored[port], *inputs[slot + 1 :]))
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


def _evaluate(network: Network) -> tuple[dict[Port, Array], dict[LayerId, None]]:
    """The values that are known ahead, and the layers that they make needless."""
    values: dict[Port, Array] = {}
    computed: dict[LayerId, None] = {}
    other = _at_other_batch(network)
    for layer in network.order:
        resolved = network.analysis.resolved.get(layer.id)
        if resolved is None or isinstance(layer.op, Input | Output):
            continue
        known = all(port in values for port in layer.inputs if port)
        if isinstance(layer.op, Rank) or (not known and _is_settled(layer, network, other)):
            results = [info.value for info in resolved.outputs if info.value is not None]
        elif known and not _grows(network, layer):
            ports = map(layer.input, range(len(resolved.inputs)))
            try:
                results = resolved.evaluate([values[port] if port else None for port in ports])
            except LayerError:  # such as an index out of range, which a run reports
                continue
        else:
            continue
        values.update(zip(layer.ports, results, strict=True))
        if not isinstance(layer.op, Constant | Dequantize):
            computed[layer.id] = None
    return values, computed


def _is_settled(layer: Layer, network: Network, other: Network | None) -> bool:
    """Whether shape inference has the layer's values, and the same ones for every batch."""
    for port in layer.ports:
        first, second = network.info(port), other.info(port) if other else None
        if not (first and second) or first.value is None or second.value is None:
            return False
        if not np.array_equal(first.value, second.value):
            return False
    return True


def _grows(network: Network, layer: Layer) -> bool:
    if isinstance(layer.op, Constant | Dequantize):
        return False
    resolved = network.analysis.resolved[layer.id]
    given = sum(info.nbytes for info in resolved.inputs if info)
    return sum(info.nbytes for info in resolved.outputs) > given + _MAX_GROWTH_BYTES


def _store(network: Network, builder: Builder, port: Port, value: Array) -> Port:
    layer, info = network[port.layer], network.info(port)
    assert info
    tensor = replace(layer.outputs[port.output], dtype=info.dtype, quantization=info.quantization)
    op = Constant(np.array(value, order="C"))
    return builder.add(op, name=layer.name, tensor=tensor, before=layer.id)
