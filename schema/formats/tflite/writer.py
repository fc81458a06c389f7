"""The writer: exports a network as a file. Unedited operators are written as they were read."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite import metadata, records
from atrous.schema.formats.tflite.container import Container, pack
from atrous.schema.formats.tflite.description import outdated_sizes
from atrous.schema.formats.tflite.export_context import SHAPES_UNKNOWN, ExportContext
from atrous.schema.formats.tflite.export_control import write_control_flow
from atrous.schema.formats.tflite.export_ops import EXPORTERS, operator_for
from atrous.schema.formats.tflite.export_tensors import TensorExporter
from atrous.schema.formats.tflite.legalize import rewrite_layers
from atrous.schema.formats.tflite.operators import FUSED_ACTIVATIONS, plain_name
from atrous.schema.formats.tflite.origin import FileOrigin, Group, OperatorOrigin, file_origin
from atrous.schema.formats.tflite.reader import SCHEMA_VERSION
from atrous.schema.formats.tflite.subgraphs import with_main_first
from atrous.schema.formats.tflite.tables import Tables
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Names, same_type
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.geometry import NamedPadding, Sliding
from atrous.schema.layers.indexing import ScatterNd
from atrous.schema.layers.normalization import LogSoftmax, Softmax
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.variables import ReadVariable, Stateful
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.rewriter import UnsupportedLayerError
from atrous.schema.tensors import INT32

_FUSED_CODES = {name: code for code, name in FUSED_ACTIVATIONS.items()}
_FUSING = {
    *("ADD", "SUB", "MUL", "DIV", "FULLY_CONNECTED", "AVERAGE_POOL_2D", "MAX_POOL_2D"),
    *("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D", "TRANSPOSE_CONV", "L2_POOL_2D"),
}


def legalize(network: Network, release: str | None = None) -> Legalization:
    """The network as TFLite operators, with every refusal and note. No file is written."""
    return _export(network)[0]


def write(network: Network, path: Path, release: str | None = None) -> list[str]:
    """Write a TFLite file, and return the notes for the user."""
    legalization, tables = _export(network)
    legalization.require_legal()
    pack(tables.finish(), path)
    return legalization.notes


class WrittenOperator(NamedTuple):
    """An operator of a written file, by which a tool's findings lead back to the layers."""

    name: str  # such as CONV_2D
    output: str  # its first tensor's name
    layers: tuple[LayerId, ...]  # those of the network that it does the work of


def write_mapped(network: Network, path: Path) -> list[WrittenOperator]:
    """Write a TFLite file, and return the operators of its main subgraph, in their order."""
    legalization, tables = _export(network)
    legalization.require_legal()
    pack(container := with_main_first(tables.finish()), path)
    written = []
    for record, layers in zip(container.subgraph.operators, tables.layers, strict=True):
        code, outputs = (
            tables.model.operatorCodes[record.opcodeIndex],
            records.numbers(record.outputs),
        )
        name = tables.main.tensors[outputs[0]].name if outputs else ""
        working = (
            each for each in layers if not isinstance(legalization.network[each].op, Constant)
        )
        sources = tuple(dict.fromkeys(map(legalization.source_of, working)))
        output = name if isinstance(name, str) else records.text(name)
        written.append(WrittenOperator(records.operator_name(code), output, sources))
    return written


def _export(original: Network, *, is_subgraph: bool = False) -> tuple[Legalization, Tables]:
    """Legalize, and fill the tables. Behind an opaque layer, only that shows what is refused."""
    file, legalization = file_origin(original), rewrite_layers(original, is_subgraph=is_subgraph)
    tables = Tables(file.container if file else _empty_container())
    if legalization.refusals:
        return legalization, tables
    network = legalization.network
    tensors = TensorExporter(network, file, tables)
    inputs = [tensors.index(layer.port()) for layer in network.input_layers]
    _write_operators(tensors, legalization)
    if legalization.refusals:
        return legalization, tables
    outputs = [tensors.index(layer.inputs[0]) for layer in network.output_layers]
    tables.main.inputs, tables.main.outputs = np.array(inputs, INT32), np.array(outputs, INT32)
    tables.model.signatureDefs = tables.model.signatureDefs and [
        _signature(each, tensors) if each.subgraphIndex == tables.main_index else each
        for each in tables.model.signatureDefs
    ]
    if file and not file.is_unedited(original):
        legalization.notes += metadata.drop_memory_plan(tables.model)
        legalization.notes += outdated_sizes(file, original)
    if file and file.container.has_newer_fields:
        legalization.notes.append("Dropped the fields that the installed ai-edge-litert lacks.")
    return legalization, tables


def _empty_container() -> Container:
    model, main, signature = schema.ModelT(), schema.SubGraphT(), schema.SignatureDefT()
    main.name, signature.signatureKey = "main", "serving_default"
    model.version, model.description = SCHEMA_VERSION, "Written by Atrous."
    model.subgraphs, model.signatureDefs = [main], [signature]
    return Container(model)


def _write_operators(tensors: TensorExporter, legalization: Legalization) -> None:
    network, done = tensors.network, set[LayerId]()
    untouched = tensors.file.untouched(network) if tensors.file else {}
    for layer in network.order:
        if layer.id in done or isinstance(layer.op, Input | Output):
            continue
        layers = [layer.id]
        try:
            if isinstance(layer.op, Opaque | Stateful):
                _write_opaque(tensors, layer)
            elif group := untouched.get(layer.id):
                # By the first layer that gives one of its outputs, all its inputs are there.
                if any(port.layer == layer.id for port in group.outputs):
                    _write_as_read(tensors, group)
                    layers = list(group.layers)
            elif isinstance(layer.op, ControlFlow):
                write_control_flow(tensors, layer, partial(_export, is_subgraph=True))
            elif not isinstance(layer.op, Constant) and not _is_scatter_base(network, layer):
                layers += _write_layer(tensors, layer, untouched)
        except UnsupportedLayerError as error:
            legalization.refuse(layer.id, str(error))
        done.update(layers)
        tables = tensors.tables
        tables.layers += [layers] * (len(tables.main.operators) - len(tables.layers))


def _write_as_read(tensors: TensorExporter, group: Group) -> None:
    pairs = zip(group.inputs, records.numbers(group.origin.record.inputs), strict=True)
    inputs = [tensors.index(port) if port else index for port, index in pairs]
    tensors.tables.add_operator(
        group.origin.record, inputs, list(map(tensors.index, group.outputs))
    )


def _write_opaque(tensors: TensorExporter, layer: Layer) -> None:
    if not isinstance(layer.origin, OperatorOrigin):  # a variable or constant: only a tensor
        return
    assert tensors.file
    record, inputs = layer.origin.record, list(map(tensors.index, layer.inputs))
    if isinstance(layer.op, ReadVariable):  # the order of the operators says what was assigned
        del inputs[1:]
    for slot, index in enumerate(records.numbers(record.inputs)[: len(inputs)]):
        if inputs[slot] == -1 and index not in tensors.file.imported_tensors:
            inputs[slot] = index  # scratch memory
    tensors.tables.add_operator(record, inputs, list(map(tensors.index, layer.ports)))


def _is_scatter_base(network: Network, layer: Layer) -> bool:
    """Whether the layer only gives SCATTER_ND its zeros, which that makes itself."""
    uses = network.uses.get(layer.port(), ())
    return bool(uses) and all(
        use.slot == 0 and isinstance(network[use.layer].op, ScatterNd) for use in uses
    )


def _write_layer(
    tensors: TensorExporter, layer: Layer, untouched: Mapping[LayerId, Group]
) -> list[LayerId]:
    """Export a layer. Returns the activation that was fused into its operator, if one was."""
    network = tensors.network
    resolved = network.analysis.resolved.get(layer.id)
    if resolved:
        name = operator_for(resolved.op, resolved.inputs)
    else:
        name = _operator_without_shapes(layer, tensors.file)
    if name is None:
        raise UnsupportedLayerError(SHAPES_UNKNOWN)
    activation = _fusable_activation(network, layer) if name in _FUSING else None
    if activation is None or activation.id in untouched:
        EXPORTERS[name](ExportContext(tensors, layer, name, layer.ports, 0))
        return []
    tensors.fused[activation.port()] = layer
    code = _FUSED_CODES[plain_name(activation.op) or ""]
    EXPORTERS[name](ExportContext(tensors, layer, name, activation.ports, code))
    return [activation.id]


def _operator_without_shapes(layer: Layer, file: FileOrigin | None) -> str | None:
    """The operator that the layer is at any shape. Without shapes it cannot be decomposed."""
    op, name = layer.op, operator_for(layer.op, ())
    was = file.as_read(layer) if file else None
    if was and was.op == op and was.origin.name == name:
        return name
    if isinstance(op, Sliding) and op.padding not in (NamedPadding.SAME, NamedPadding.VALID):
        return None
    if isinstance(op, Pooling2d):
        own = Pooling2d(op.stride, padding=op.padding, kind=op.kind, size=op.size)
        return name if op == own and all(op.stride) else None
    if isinstance(op, Softmax | LogSoftmax):
        return name if op.axis == -1 else None
    return name if isinstance(op, Weighted) or plain_name(op) else None


def _fusable_activation(network: Network, layer: Layer) -> Layer | None:
    uses = network.uses.get(layer.port(), ())
    reader = network[uses[0].layer] if len(uses) == 1 else None
    if reader is None or isinstance(reader.op, Opaque) or plain_name(reader.op) not in _FUSED_CODES:
        return None
    infos = network.info(layer.port()), network.info(reader.port())
    was_fused = isinstance(reader.origin, OperatorOrigin) and reader.origin.fused
    return reader if same_type(*infos) or (was_fused and infos == (None, None)) else None


def _signature(old: Any, tensors: TensorExporter) -> Any:
    network, file, new = tensors.network, tensors.file, copy.copy(old)
    was = file.network if file else Network()
    new.inputs = _entries(old.inputs, was.input_layers, network.input_layers, tensors)
    new.outputs = _entries(old.outputs, was.output_layers, network.output_layers, tensors)
    return new


def _entries(
    old: Sequence[Any] | None, was: Sequence[Layer], now: Sequence[Layer], tensors: TensorExporter
) -> list[Any]:
    """A signature's entries: old names follow their inputs or outputs, and new ones are added."""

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
