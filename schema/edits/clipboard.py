"""Copying layers: within a network, or as text to another window or process."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from atrous.schema.edits.weights import decode_array, encode_array
from atrous.schema.errors import ModelError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor, new_layer_id
from atrous.schema.ir.lineage import edit
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Names, constant_layers, free_binding_id, upstream
from atrous.schema.layers import catalogue
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.layers.variables import Stateful
from atrous.schema.tensors import Quantization

_VERSION = 1
_OPENING = '{"atrous_layers":'


def copy_layers(network: Network, layer_ids: Collection[LayerId]) -> str:
    """These layers, their weights and the connections among them, as text for ``paste``."""
    chosen = set(layer_ids)
    constant = constant_layers(network)
    read = (port.layer for each in chosen for port in network[each].inputs if port)
    chosen |= upstream(network, [each for each in read if each in constant])
    layers = [layer for layer in network.order if layer.id in chosen]
    _refuse_opaque(network, layers)
    places = {layer.id: place for place, layer in enumerate(layers)}
    records = [layer_record(layer, places) for layer in layers]
    return json.dumps({"atrous_layers": _VERSION, "layers": records}, separators=(",", ":"))


def holds_layers(text: str) -> bool:
    return text.startswith(_OPENING)


@edit
def paste(network: Network, text: str, source: Port | None = None) -> Network:
    """Add copied layers. The inputs that were cut off read ``source``, if one is given."""
    if not holds_layers(text):
        raise ModelError("what was pasted is no copy of layers")
    layers: list[Layer] = []
    try:
        copied = json.loads(text)
        if copied["atrous_layers"] != _VERSION:
            raise ModelError("the layers were copied in another version of Atrous")
        for record in copied["layers"]:
            layers.append(_layer(record, layers, source))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ModelError("the copied layers are damaged") from None
    return _with_copies(network, layers)


@edit
def duplicate(network: Network, layer_ids: Collection[LayerId]) -> Network:
    """Add copies of layers, which share their weights and read what the originals read."""
    chosen = set(layer_ids)
    layers = [layer for layer in network.order if layer.id in chosen]
    _refuse_opaque(network, layers)
    return _with_copies(network, layers)


def _with_copies(network: Network, layers: Sequence[Layer]) -> Network:
    builder, names = Builder(network), Names(network.order)
    identities = {layer.id: new_layer_id() for layer in layers}
    for layer in layers:
        op, name = layer.op, layer.name and names.fresh(layer.name)
        if isinstance(op, Input | Output):
            op = replace(op, binding_id=free_binding_id(builder.layers.values(), type(op)))
        inputs = (p and p._replace(layer=identities.get(p.layer, p.layer)) for p in layer.inputs)
        outputs = (
            replace(each, name=name if each.name == layer.name else names.fresh(each.name))
            if each.name
            else each
            for each in layer.outputs
        )
        builder.put(Layer(name, op, tuple(inputs), tuple(outputs), id=identities[layer.id]))
    return builder.finish()


def _refuse_opaque(network: Network, layers: Sequence[Layer]) -> None:
    for layer in layers:
        if isinstance(layer.op, Opaque):
            raise network.error(layer.id, "it is unsupported, so it cannot be copied")
        if isinstance(layer.op, ControlFlow | Stateful):
            raise network.error(layer.id, "subgraphs and variables cannot be copied")


def layer_record(
    layer: Layer, places: Mapping[LayerId, int], *, with_operation: bool = True
) -> dict[str, Any]:
    """A layer as JSON's values. It knows the layers that it reads by their ``places``."""
    outputs = [
        {
            "name": tensor.name,
            "dtype": None if tensor.dtype is None else tensor.dtype.name,
            "quantization": (q := tensor.quantization) and [q.scales, q.zero_points, q.axis],
            "at_least_1d": tensor.at_least_1d,
        }
        for tensor in layer.outputs
    ]
    inputs = [port and [places.get(port.layer), port.output] for port in layer.inputs]
    values = {"values": _values(layer.op)} if with_operation else {}
    record = {"type": layer.op.type_name, "name": layer.name, **values}
    return record | {"inputs": inputs, "outputs": outputs}


def _values(op: Operation) -> dict[str, Any]:
    if isinstance(op, Constant):
        return {"value": encode_array(op.value), "untrained": op.untrained}
    return {name: format_value(getattr(op, name)) for name in parameters_of(type(op))}


def read_operation(record: dict[str, Any]) -> Operation:
    """The operation in a layer's record."""
    kind, values = catalogue()[record["type"]], record["values"]
    if kind is Constant:
        return Constant(decode_array(values["value"]), bool(values["untrained"]))
    return kind(**{name: parameters_of(kind)[name].parse(text) for name, text in values.items()})


def _layer(record: dict[str, Any], earlier: Sequence[Layer], source: Port | None) -> Layer:
    inputs = tuple(
        place and (source if place[0] is None else earlier[place[0]].port(int(place[1])))
        for place in record["inputs"]
    )
    outputs = tuple(map(read_tensor, record["outputs"]))
    return Layer(str(record["name"]), read_operation(record), inputs, outputs)


def read_tensor(record: dict[str, Any]) -> Tensor:
    """One of the outputs in a layer's record."""
    quantization = None
    if record["quantization"]:
        scales, zero_points, axis = record["quantization"]
        axis = None if axis is None else int(axis)
        quantization = Quantization(tuple(map(float, scales)), tuple(map(int, zero_points)), axis)
    dtype = None if record["dtype"] is None else np.dtype(record["dtype"])
    if dtype is not None and dtype.kind not in "biuf":
        raise ValueError(dtype)
    return Tensor(str(record["name"]), dtype, quantization, None, bool(record["at_least_1d"]))
