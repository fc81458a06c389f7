"""Queries and small changes of a graph, which passes, edits and formats share."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.operation import Role
from atrous.schema.tensors import Array, Quantization, Symbol, TensorInfo

Graph = Network | Builder
Reworking = Callable[[Array, Quantization | None], tuple[Array, Quantization | None]]


class Names:
    """Hands out names that no layer or tensor has yet."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self._taken: set[str] = set()
        for layer in layers:
            self._taken.add(layer.name)
            for tensor in layer.outputs:
                self._taken.add(tensor.name)
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def with_parameters(layer: Layer, **values: Any) -> Layer:
    """The layer with these parameters, and without the wires that would override them."""
    slots = map(layer.op.slot, range(len(layer.inputs)))
    inputs = [
        None if slot.role is Role.DYNAMIC and slot.name in values else port
        for slot, port in zip(slots, layer.inputs, strict=True)
    ]
    while inputs and inputs[-1] is None and layer.op.slot(len(inputs) - 1).role is Role.DYNAMIC:
        inputs.pop()
    return replace(layer, op=replace(layer.op, **values), inputs=tuple(inputs))


def with_replacements(network: Network, layers: Iterable[Layer]) -> Network:
    """Replace or add layers, and drop whatever only the replaced ones read."""
    layers = list(layers)
    old = [network.layers.get(layer.id) for layer in layers]
    if all(was and was.inputs == now.inputs for was, now in zip(old, layers, strict=True)):
        return network.with_layers(*layers) if layers else network
    builder = Builder(network)
    readers = {port.layer: layer.id for layer in layers for port in layer.inputs if port}
    for layer in layers:
        builder.put(layer, before=readers.get(layer.id))
    builder.prune(port for was in old if was for port in was.inputs)
    return builder.finish()


def ports_in(layer: Layer, role: Role) -> list[Port]:
    """The tensors that a layer reads in slots of this role."""
    slot = layer.op.slot
    return [port for index, port in enumerate(layer.inputs) if port and slot(index).role is role]


def only_reader(graph: Graph, port: Port) -> Layer | None:
    """The layer that reads a tensor, if it is read just once."""
    uses = graph.readers(port)
    return graph[uses[0].layer] if len(uses) == 1 else None


def stored_constant(graph: Graph, port: Port | None) -> Layer | None:
    """The Constant behind a tensor, which compressed models reach through a Dequantize."""
    layer = graph.layers.get(port.layer) if port else None
    if layer and isinstance(layer.op, Dequantize) and (source := layer.input(0)):
        layer = graph.layers.get(source.layer)
    return layer if layer and isinstance(layer.op, Constant) else None


def constant_info(layer: Layer) -> TensorInfo:
    """The tensor of a Constant layer, with its values."""
    assert isinstance(layer.op, Constant)
    value = layer.op.value
    return TensorInfo(value.shape, value.dtype, layer.outputs[0].quantization, value)


def reworked_constant(builder: Builder, port: Port, rework: Reworking, before: LayerId) -> Port:
    """A changed copy of a stored constant. The original stays, since others may share it."""
    constant = stored_constant(builder, port)
    assert constant
    assert isinstance(constant.op, Constant)
    tensor = constant.outputs[0]
    value, quantization = rework(constant.op.value, tensor.quantization)
    tensor = replace(tensor, dtype=value.dtype, quantization=quantization, stale_shape=None)
    op = replace(constant.op, value=value)
    copy = builder.add(op, name=constant.name, tensor=tensor, before=before)
    if constant.id == port.layer:
        return copy
    widening = builder[port.layer]
    tensor = replace(widening.outputs[0], stale_shape=None)
    return builder.add(widening.op, copy, name=widening.name, tensor=tensor, before=before)


def same_type(first: TensorInfo | None, second: TensorInfo | None) -> bool:
    """Whether two tensors are known, and have the same type and quantization."""
    if first is None or second is None:
        return False
    return (first.dtype, first.quantization) == (second.dtype, second.quantization)


def has_dynamic_dims(network: Network, *, first_axis: int = 0) -> bool:
    """Whether derived sizes may be mere stand-ins. From axis 1, a dynamic batch does not count."""
    shapes = (layer.op.shape for layer in network.input_layers if isinstance(layer.op, Input))
    return network.has_stand_ins or any(
        isinstance(size, Symbol) for shape in shapes for size in shape[first_axis:]
    )


def real_values(graph: Graph, port: Port | None) -> Array:
    """The numbers that a stored constant stands for."""
    constant = stored_constant(graph, port)
    assert constant
    info = constant_info(constant)
    assert info.value is not None
    return info.to_real(info.value)


def free_binding_id(layers: Iterable[Layer], kind: type[Input] | type[Output]) -> int:
    """A binding id that no Input, or no Output, has yet."""
    ops = (layer.op for layer in layers)
    return 1 + max((op.binding_id for op in ops if isinstance(op, kind)), default=-1)


def output_for(network: Network, source: Port) -> Layer:
    """A new Output layer that reads this tensor, with a free name and binding id."""
    producer = network[source.layer]
    name = producer.outputs[source.output].name or producer.name
    if not name or any(each.name == name for each in (producer, *network.output_layers)):
        name = Names(network.layers.values()).fresh(f"{name}_output" if name else "output")
    return Layer(name, Output(free_binding_id(network.layers.values(), Output)), (source,), ())


def constant_layers(network: Network) -> set[LayerId]:
    """The layers that depend on constants alone."""
    found: set[LayerId] = set()
    for layer in network.order:
        for port, _ in layer.reads:
            if port.layer not in found:
                break
        else:
            if (layer.reads and layer.outputs) or isinstance(layer.op, Constant):
                found.add(layer.id)
    return found


def downstream(network: Network, layer_ids: Iterable[LayerId]) -> set[LayerId]:
    """These layers, and all that depend on them."""
    found = set(layer_ids)
    for layer in network.order:
        for port in layer.inputs:
            if port and port.layer in found:
                found.add(layer.id)
                break
    return found


def upstream(network: Network, layer_ids: Iterable[LayerId]) -> set[LayerId]:
    """These layers, and all that they depend on."""
    found = set(layer_ids)
    for layer in reversed(network.order):
        if layer.id in found:
            found.update(port.layer for port in layer.inputs if port)
    return found
