"""A network as a file. Operators that were not edited are written as they were read."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from atrous.schema.edits.rewiring import Names, same_type
from atrous.schema.errors import ModelError
from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.container import Container, pack
from atrous.schema.formats.tflite.operators import FUSED_ACTIVATIONS, plain_name
from atrous.schema.formats.tflite.origin import FileOrigin, Group, OperatorOrigin
from atrous.schema.formats.tflite.preparing import prepare
from atrous.schema.formats.tflite.reader import SCHEMA_VERSION
from atrous.schema.formats.tflite.tables import Tables
from atrous.schema.formats.tflite.write_operators import WRITERS, operator_for
from atrous.schema.formats.tflite.write_tensors import TensorWriter
from atrous.schema.formats.tflite.writing import Writing
from atrous.schema.graph import Layer, LayerId
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.network import Network
from atrous.schema.tensors import INT32

_FUSED_CODES = {name: code for code, name in FUSED_ACTIVATIONS.items()}
_FUSING = {
    *("ADD", "SUB", "MUL", "DIV", "FULLY_CONNECTED", "AVERAGE_POOL_2D", "MAX_POOL_2D"),
    *("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "TRANSPOSE_CONV", "L2_POOL_2D"),
}
_MEMORY_PLAN = "OfflineMemoryAllocation"  # TFLite Micro's: an offset for each tensor


def write_network(network: Network, path: Path) -> list[str]:
    origin = network.source.origin if network.source else None
    file = origin if isinstance(origin, FileOrigin) else None
    notes: list[str] = []
    prepared = prepare(network, file, notes)
    tables = Tables(file.container if file else _empty_container())
    tensors = TensorWriter(prepared, file, tables)
    untouched = file.untouched(prepared) if file else {}
    tables.main.inputs = np.array(
        [tensors.index(each.port()) for each in prepared.input_layers], INT32
    )
    _write_operators(tensors, untouched)
    outputs = [tensors.index(layer.inputs[0]) for layer in prepared.output_layers]
    tables.main.outputs = np.array(outputs, INT32)
    tables.model.signatureDefs = tables.model.signatureDefs and [
        _signature(each, tensors) if each.subgraphIndex == 0 else each
        for each in tables.model.signatureDefs
    ]
    if file and dict(network.layers) != dict(file.network.layers):
        notes += _drop_memory_plan(tables.model)
    if file and file.container.has_newer_fields:
        notes.append("Dropped the fields that the installed ai-edge-litert lacks.")
    pack(tables.finish(), path)
    return notes


def _empty_container() -> Container:
    model, main, signature = schema.ModelT(), schema.SubGraphT(), schema.SignatureDefT()
    main.name, signature.signatureKey = "main", "serving_default"
    model.version, model.description = SCHEMA_VERSION, "Written by Atrous."
    model.subgraphs, model.signatureDefs = [main], [signature]
    return Container(model)


def _write_operators(tensors: TensorWriter, untouched: Mapping[LayerId, Group]) -> None:
    network, done = tensors.network, set[LayerId]()
    for layer in network.order:
        if layer.id in done or isinstance(layer.op, Input | Output):
            continue
        if isinstance(layer.op, Opaque):
            _write_opaque(tensors, layer)
        elif group := untouched.get(layer.id):
            # By the first layer that gives one of its outputs, all its inputs are there.
            if any(port.layer == layer.id for port in group.outputs):
                _write_as_read(tensors, group)
                done.update(group.layers)
        elif not isinstance(layer.op, Constant) and not _is_scatter_base(network, layer):
            done.update(_write_layer(tensors, layer, untouched))


def _write_as_read(tensors: TensorWriter, group: Group) -> None:
    pairs = zip(group.inputs, records.numbers(group.origin.record.inputs), strict=True)
    inputs = [tensors.index(port) if port else index for port, index in pairs]
    tensors.tables.add_operator(
        group.origin.record, inputs, list(map(tensors.index, group.outputs))
    )


def _write_opaque(tensors: TensorWriter, layer: Layer) -> None:
    if isinstance(layer.origin, OperatorOrigin):  # else a variable or constant: only a tensor
        inputs, outputs = (list(map(tensors.index, each)) for each in (layer.inputs, layer.ports))
        tensors.tables.add_operator(layer.origin.record, inputs, outputs)


def _is_scatter_base(network: Network, layer: Layer) -> bool:
    """SCATTER_ND makes its own zeros."""
    uses = network.uses.get(layer.port(), ())
    return bool(uses) and all(
        use.slot == 0 and network[use.layer].op.type_name == "ScatterNd" for use in uses
    )


def _write_layer(
    tensors: TensorWriter, layer: Layer, untouched: Mapping[LayerId, Group]
) -> list[LayerId]:
    """Returns the activation that went into its operator, if one did."""
    network = tensors.network
    resolved = network.analysis.resolved.get(layer.id)
    name = (
        operator_for(resolved.op, resolved.inputs) if resolved else _name_unresolved(network, layer)
    )
    activation = _fusable_activation(network, layer) if name in _FUSING else None
    assert name
    if activation is None or activation.id in untouched:
        WRITERS[name](Writing(tensors, layer, name, layer.ports, 0))
        return []
    tensors.fused[activation.port()] = layer
    code = _FUSED_CODES[plain_name(activation.op) or ""]
    WRITERS[name](Writing(tensors, layer, name, activation.ports, code))
    return [activation.id]


def _name_unresolved(network: Network, layer: Layer) -> str:
    """Without shapes no equivalent can be made, so only an operator's own parameters will do."""
    op: Any = layer.op
    name = operator_for(op, ())
    own_padding = getattr(op, "padding", NamedPadding.SAME) in (
        NamedPadding.SAME,
        NamedPadding.VALID,
    )
    is_pool = op.type_name == "Pooling2d"
    if name is None or not own_padding or (is_pool and max(op.dilation) > 1):
        label = network.label(layer.id)
        raise ModelError(f"{label} cannot be written as edited: its shapes are not known")
    return name


def _fusable_activation(network: Network, layer: Layer) -> Layer | None:
    uses = network.uses.get(layer.port(), ())
    reader = network[uses[0].layer] if len(uses) == 1 else None
    if reader is None or isinstance(reader.op, Opaque) or plain_name(reader.op) not in _FUSED_CODES:
        return None
    infos = network.info(layer.port()), network.info(reader.port())
    was_fused = isinstance(reader.origin, OperatorOrigin) and reader.origin.fused
    return reader if same_type(*infos) or (was_fused and infos == (None, None)) else None


def _signature(old: Any, tensors: TensorWriter) -> Any:
    network, file, new = tensors.network, tensors.file, copy.copy(old)
    was = file.network if file else Network()
    new.inputs = _entries(old.inputs, was.input_layers, network.input_layers, tensors)
    new.outputs = _entries(old.outputs, was.output_layers, network.output_layers, tensors)
    return new


def _entries(
    old: Sequence[Any] | None, was: Sequence[Layer], now: Sequence[Layer], tensors: TensorWriter
) -> list[Any]:
    """A signature's names follow their inputs or outputs, and new ones are added."""

    def entry(name: str | bytes, layer: Layer) -> Any:
        record = schema.TensorMapT()
        record.name = name
        record.tensorIndex = tensors.index(layer.inputs[0] if layer.inputs else layer.port())
        return record

    known = tensors.file.tensors if tensors.file else {}
    by_tensor = {known[(each.inputs or each.ports)[0] or each.port()]: each.id for each in was}
    current = {layer.id: layer for layer in now}
    named = ((each.name, by_tensor.get(each.tensorIndex)) for each in old or ())
    entries = [entry(name, current[layer_id]) for name, layer_id in named if layer_id in current]
    names = Names(Layer(records.text(each.name), Input()) for each in entries)
    old_ids = {layer.id for layer in was}
    for layer in now:
        if layer.id not in old_ids:
            entries.append(entry(names.fresh(layer.name or layer.op.type_name.lower()), layer))
    return entries


def _drop_memory_plan(model: Any) -> list[str]:
    kept = [each for each in model.metadata or () if records.text(each.name) != _MEMORY_PLAN]
    if len(kept) == len(model.metadata or ()):
        return []
    model.metadata = kept
    return [f"Dropped the metadata '{_MEMORY_PLAN}', which was planned for the unedited model."]
