"""Adding, removing and connecting layers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from atrous.schema.analysis.layout import guess_layout
from atrous.schema.edits.borders import Borders
from atrous.schema.edits.palette import declared_output, find_entry, suited
from atrous.schema.edits.parameters import configured, split_settings
from atrous.schema.errors import ModelError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor, Use
from atrous.schema.ir.lineage import edit
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import (
    Names,
    constant_layers,
    downstream,
    free_binding_id,
    output_for,
    ports_in,
    upstream,
    with_replacements,
)
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.operation import Role
from atrous.schema.layers.variables import AssignVariable, CallOnce, ReadVariable, Variable
from atrous.schema.passes.initialization import is_untrained, with_new_weights
from atrous.schema.passes.quantization import follow_types


def empty_network() -> Network:
    """A network with no layers."""
    return Network()


@edit
def add_layer(
    network: Network, kind: str, source: Port | None = None, settings: Iterable[str] = ()
) -> Network:
    """Add a layer from the palette, reading ``source``. Nothing reads the new layer yet."""
    return with_replacements(network, _new_layers(network, kind, source, settings))


@edit
def insert_layer(
    network: Network,
    kind: str,
    source: Port,
    readers: Sequence[Use] | None = None,
    settings: Iterable[str] = (),
) -> Network:
    """Put a layer from the palette between a tensor and these of its readers, or all of them."""
    *constants, layer = _new_layers(network, kind, source, settings)
    if not (layer.inputs and layer.outputs):
        raise ModelError(f"{layer.op.type_name} cannot stand between two layers: add it instead")
    uses = network.uses.get(source, ()) if readers is None else readers
    builder = Builder(network)
    for each in (*constants, layer):
        builder.put(each, before=uses[0].layer if uses else None)
    for use in uses:
        builder.connect(use, layer.port())
    return follow_types(network, builder.finish())


@edit
def remove_layers(network: Network, layer_ids: Collection[LayerId]) -> Network:
    """Remove layers and their weights. Their readers get what the layers read."""
    builder, constant, doomed = Builder(network), constant_layers(network), set(layer_ids)
    for layer_id in (layer.id for layer in network.order if layer.id in doomed):
        layer = builder[layer_id]
        data = ports_in(layer, Role.DATA)
        bypass = next((port for port in data if port.layer not in constant), next(iter(data), None))
        for port in layer.ports:
            builder.redirect(port, bypass)
        builder.remove(layer_id)
        helpers = (port for port in layer.inputs if port and port.layer in constant)
        builder.prune([*helpers, *ports_in(layer, Role.DYNAMIC)])
    return follow_types(network, builder.finish())


@edit
def connect(network: Network, source: Port, use: Use) -> Network:
    """Feed an input of a layer. Weights that are still untrained are made anew to fit."""
    layer = network[use.layer]
    if source.layer in downstream(network, [layer.id]):
        raise ModelError(
            f"{network.label(source.layer)} depends on {network.label(layer.id)}, "
            "so connecting them would make a cycle"
        )
    builder = Builder(network)
    builder.connect(use, source)
    _prune_weights(network, builder, [layer.input(use.slot)])
    result = follow_types(network, builder.finish())
    x = result.info(source)
    if use.slot == 0 and x and layer.op.initializable:
        made_up = layer.input(1) is None or is_untrained(network, layer)
        if made_up and (layer.input(0) is None or layer.id not in result.analysis.resolved):
            return with_replacements(result, with_new_weights(result, result[layer.id], x, {}))
    return result


@edit
def disconnect(network: Network, use: Use) -> Network:
    """Leave an input unconnected; a layer that takes any number of inputs has one fewer."""
    layer, builder = network[use.layer], Builder(network)
    if layer.input(use.slot) is None:
        name = layer.op.slot(use.slot).name
        raise network.error(layer.id, f"its input '{name}' is not connected")
    if layer.op.variadic:
        builder.update(layer.id, inputs=layer.inputs[: use.slot] + layer.inputs[use.slot + 1 :])
    else:
        builder.connect(use, None)
    _prune_weights(network, builder, [layer.input(use.slot)])
    return builder.finish()


@edit
def rename(network: Network, layer_id: LayerId, name: str) -> Network:
    """Rename a layer, and its tensor if that had the layer's name."""
    layer = network[layer_id]
    if name == layer.name:
        return network
    if not name.strip():
        raise network.error(layer_id, "it cannot be given an empty name")
    if isinstance(layer.op, Input | Output):
        for other in (*network.input_layers, *network.output_layers):
            if other.name == name:
                raise network.error(other.id, f"it has the name '{name}' already")
    follows = isinstance(layer.op, Input)
    outputs = (
        replace(e, name=name) if follows or e.name == layer.name else e for e in layer.outputs
    )
    return network.with_layers(replace(layer, name=name, outputs=tuple(outputs)))


@edit
def mark_output(network: Network, source: Port) -> Network:
    """Make a tensor an output of the network, after those that it has."""
    if any(layer.input(0) == source for layer in network.output_layers):
        raise network.error(source.layer, "it is an output already")
    return network.with_layers(output_for(network, source))


@edit
def remove_output(network: Network, layer_id: LayerId) -> Network:
    """Remove an output, given as itself or as the layer before it, and all that only it needs."""
    outputs = [
        layer
        for layer in network.output_layers
        if layer.id == layer_id or any(port and port.layer == layer_id for port in layer.inputs)
    ]
    if not outputs:
        raise network.error(layer_id, "it is no output")
    builder = Builder(network)
    others = (layer.port() for layer in network.output_layers if layer not in outputs)
    own = _needed_for(network, map(Layer.port, outputs)) - _needed_for(network, others)
    for layer in (layer for layer in network.order if layer.id in own and not layer.outputs):
        builder.remove(layer.id)
        builder.prune(layer.inputs)
    return builder.finish()


@edit
def extract(network: Network, first: LayerId, last: LayerId) -> Network:
    """The layers from ``first`` to ``last``. Whatever else they read becomes an input.

    A variable stays one if its new values follow from ``first``.
    """
    part = downstream(network, [first]) & upstream(network, [last])
    if not part:
        first, last = last, first
        part = downstream(network, [first]) & upstream(network, [last])
    if not part:
        raise ModelError(f"no path leads from {network.label(last)} to {network.label(first)}")
    part = _with_state(network, part, downstream(network, [first]))
    part |= constant_layers(network) & upstream(network, part)
    builder = Builder()
    builder.source = network.source
    borders = Borders(network, part, builder)
    for layer in (layer for layer in network.order if layer.id in borders.part):
        builder.put(layer)
        for slot, port in enumerate(layer.inputs):
            if port and port.layer not in borders.part:
                builder.connect(Use(layer.id, slot), borders.at(port, layer.id))
    for port in network[last].ports:
        builder.put(output_for(Network(builder.layers), port))
    builder.prune(Port(layer_id) for layer_id in part if network[layer_id].outputs)
    return builder.finish()


@edit
def cut_after(network: Network, sources: Iterable[Port]) -> Network:
    """The network with these tensors as its only outputs, and without all that they do not need."""
    wanted = list(dict.fromkeys(sources))
    existing = {layer.input(0): layer for layer in reversed(network.output_layers)}
    needed, builder = _needed_for(network, wanted), Builder()
    builder.source = network.source
    for layer in network.layers.values():
        if layer.id in needed:
            builder.put(layer)
    for number, port in enumerate(wanted):
        output = existing.get(port) or output_for(Network(builder.layers), port)
        op = Output(number)
        builder.put(output if output.op == op else replace(output, op=op))
    result = builder.finish()
    return network if list(result.layers.items()) == list(network.layers.items()) else result


@edit
def reinitialise(network: Network, layer_ids: Collection[LayerId]) -> Network:
    """Give layers new, untrained weights that fit their inputs."""
    chosen = set(layer_ids)
    for layer in (layer for layer in network.order if layer.id in chosen):
        x = network.info(layer.input(0))
        if not layer.op.initializable:
            raise network.error(layer.id, "it has no weights that can be made anew")
        if x is None:
            raise network.error(layer.id, "the shape of its input is not known")
        network = with_replacements(network, with_new_weights(network, layer, x, {}))
    return network


def _with_state(network: Network, part: set[LayerId], after: set[LayerId]) -> set[LayerId]:
    """The part with the variables that it reads and that only layers of ``after`` assign."""
    keys = {x.port(): x.op.key for x in network.order if isinstance(x.op, Variable)}
    assigns = [x for x in network.order if isinstance(x.op, AssignVariable)]
    targets = {x.id: keys.get(port) for x in assigns if (port := x.input(0))}
    foreign = {key for each, key in targets.items() if each not in after}
    stored = constant_layers(network) | {at.layer for at, key in keys.items() if key not in foreign}
    for layer in network.order:  # what follows from these variables alone
        if layer.inputs and all(port.layer in stored for port in layer.inputs if port):
            stored.add(layer.id)
    found, part = set(part), set(part)
    while found:
        layers = (network[each] for each in found)
        found = {port.layer for layer in layers for port in layer.inputs if port} & (stored | after)
        read = {keys[Port(each)] for each in found | part if Port(each) in keys}
        found |= {each for each, key in targets.items() if key in read and each in after}
        found -= part
        part |= found
    for layer in (x for x in network.order if x.id in part and isinstance(x.op, ReadVariable)):
        if keys.get(layer.input(0) or layer.port()) in foreign:
            raise network.error(layer.id, "its variable is assigned outside the part")
    has_state = any(port.layer in part for port in keys)
    return part | {x.id for x in network.order if has_state and isinstance(x.op, CallOnce)}


def _needed_for(network: Network, ports: Iterable[Port]) -> set[LayerId]:
    """The layers that these tensors depend on, those that update their variables included."""
    needed = upstream(network, (port.layer for port in ports))
    keys = {layer.id: layer.op.key for layer in network.order if isinstance(layer.op, Variable)}
    # Those with no result, opaque ones too, either initialize or assign to their first input.
    effects = [x for x in network.order if not x.outputs and not isinstance(x.op, Output)]
    targets = {x.id: keys.get(port.layer, port.layer) for x in effects if (port := x.input(0))}
    while True:
        read = {keys.get(each, each) for each in needed}
        if not (missing := {each for each, target in targets.items() if target in read} - needed):
            return needed
        needed |= upstream(network, missing) | {x.id for x in effects if not x.inputs}


def _prune_weights(network: Network, builder: Builder, ports: Iterable[Port | None]) -> None:
    """Constants that users never saw as layers go with their last reader."""
    builder.prune(port for port in ports if port and port.layer not in network.positions)


def _new_layers(
    network: Network, kind: str, source: Port | None, settings: Iterable[str]
) -> list[Layer]:
    entry, texts, x = find_entry(kind), split_settings(settings), network.info(source)
    op = suited(entry.op, x, guess_layout(network, source))
    if isinstance(op, Input | Output):
        op = replace(op, binding_id=free_binding_id(network.layers.values(), type(op)))
    name = texts.pop("name", "") or Names(network.order).fresh(entry.name.lower())
    tensor = declared_output(op, x, name)
    if isinstance(op, Constant):
        op, tensor = replace(op, untrained=True), replace(tensor, dtype=op.value.dtype)
    outputs: tuple[Tensor, ...] = () if isinstance(op, Output) else (tensor,)
    outputs += tuple(replace(tensor, name=f"{name}_{n + 1}") for n in range(1, op.output_count))
    reads = op.slots and op.slots[0].role is Role.DATA
    if source and not reads:
        raise ModelError(f"{op.type_name} takes no input")
    return configured(network, Layer(name, op, (source,) if reads else (), outputs), texts)
