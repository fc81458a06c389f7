"""Legalization of a network's inputs and outputs, which Arm NN calls its bindings."""

from atrous.schema.formats.armnn.origin import origin_of
from atrous.schema.formats.armnn.tensors import MAX_RANK, can_store
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import bind
from atrous.schema.ir.graph import Layer, LayerId, Tensor, Use
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import upstream
from atrous.schema.layers.boundary import Output
from atrous.schema.layers.joining import Pad, Splitter
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.passes.legalization import Legalization
from atrous.schema.tensors import BOOL, INT32, INT64, Symbol, format_shape


def fix_batch(legal: Legalization) -> bool:
    """Make a dynamic batch 1, refuse other dynamic dimensions, and say whether none is left."""
    batches, is_static = {}, True
    for binding in legal.network.inputs:
        shape = binding.shape or ()
        batches.update({size.name: 1 for size in shape[:1] if isinstance(size, Symbol)})
        if any(isinstance(size, Symbol) for size in shape[1:]):
            reason = f"its shape {format_shape(shape)} is dynamic: set it, as with --input-shape"
            legal.refuse(binding.layer, reason)
            is_static = False
    if batches and is_static:
        legal.network = bind(legal.network, batches, fix=True)
        legal.refuse_errors("with a batch of 1")
        legal.notes.append("The dynamic batch size is fixed at 1.")
    return is_static


def unread_inputs(network: Network) -> set[LayerId]:
    """The Input layers that no output depends on."""
    needed = upstream(network, (layer.id for layer in network.output_layers))
    origins = filter(None, map(origin_of, network.layers.values()))
    needed |= {origin.shape_source.layer for origin in origins if origin.shape_source}
    return {layer.id for layer in network.input_layers} - needed


def note_unread_inputs(legal: Legalization) -> None:
    """Tell the user of each input that Arm NN will drop."""
    unread = unread_inputs(legal.network)
    legal.notes += [
        f"Arm NN drops {legal.label(layer.id)}, which no output needs: do not feed it."
        for layer in legal.network.input_layers
        if layer.id in unread
    ]


def refuse_unstorable(legal: Legalization) -> None:
    """Refuse each input and output whose shape or type the format lacks."""
    network = legal.network
    for layer in (*network.input_layers, *network.output_layers):
        info = network.info(layer.input(0) or layer.port())
        if info and (info.rank > MAX_RANK or not info.size or not can_store(info)):
            legal.refuse(layer.id, f"the format cannot hold a tensor of {info}")


def outputs_without_slots(network: Network) -> dict[LayerId, int]:
    """The Output layers on which 20.08 crashes, with their places.

    It looks up the n-th output's type in the n-th output slot of that output's source.
    """
    return {
        layer.id: place
        for place, layer in enumerate(network.output_layers)
        if (port := layer.input(0)) and len(network[port.layer].outputs) <= place
    }


def give_outputs_their_slots(legal: Legalization) -> list[LayerId]:
    """Put a Splitter before each output on which 20.08 would crash, and return the Splitters."""
    crashing = outputs_without_slots(legal.network)
    outputs = legal.network.outputs
    unsplittable = [each.layer for each in outputs if each.dtype in (None, BOOL, INT32, INT64)]
    if crashing and len(unsplittable) > 1:
        for each in outputs:
            if each.layer in unsplittable[1:] and (each.dtype or not legal.refusals):
                reason = "that release can give only one output of integers or Booleans"
                legal.refuse(each.layer, reason)
        return []
    if unsplittable and unsplittable[0] in crashing:
        legal.network = _with_first_output(legal.network, unsplittable[0])
        legal.notes.append(
            f"The output {legal.label(unsplittable[0])} now comes first, the only place where "
            f"{legal.target} takes its type. Binding ids are unchanged."
        )
    if not (crashing := outputs_without_slots(legal.network)):
        return []
    builder = Builder(legal.network)
    splitters = [_split_off(builder, builder[each], place) for each, place in crashing.items()]
    legal.network = builder.finish()
    return splitters


def _with_first_output(network: Network, layer_id: LayerId) -> Network:
    outputs = iter(sorted(network.output_layers, key=lambda layer: layer.id != layer_id))
    stored = network.layers.values()
    layers = (next(outputs) if isinstance(layer.op, Output) else layer for layer in stored)
    return Network.of(layers, network.source)


def _split_off(builder: Builder, output: Layer, place: int) -> LayerId:
    """Pad the tensor with ``place`` thin slices and split them off, so that it is in that slot."""
    port = output.input(0)
    info = builder.info(port)
    assert info
    shape = info.shape or (1,)
    # Unread outputs share memory with the wanted one, so they must be filled before it.
    axis, name = next((axis for axis, size in enumerate(shape) if size > 1), 0), output.name
    if not info.shape:
        port = builder.add(Reshape(shape), port, name=f"{name}/Reshape", before=output.id)
    pads = tuple(place if each == 2 * axis else 0 for each in range(2 * len(shape)))
    padded = builder.add(Pad(pads), port, name=f"{name}/Pad", before=output.id)
    op = Splitter(axis, (*[1] * place, shape[axis]), place + 1)
    splitter = Layer(f"{name}/Splitter", op, (padded,), (Tensor(),) * (place + 1))
    builder.connect(Use(output.id, 0), builder.put(splitter, before=output.id).port(place))
    return splitter.id
