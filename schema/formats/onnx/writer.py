"""Writing an ONNX model."""

import itertools
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from atrous.schema.formats.onnx import detection
from atrous.schema.formats.onnx.container import SMALLEST_EXTERNAL, Payload, save_model
from atrous.schema.formats.onnx.export_graph import Names
from atrous.schema.formats.onnx.exporter import Exporter
from atrous.schema.formats.onnx.legalize import export_nodes
from atrous.schema.formats.onnx.protos import (
    code_of,
    defined_names,
    domain_of,
    needed_names,
    opsets_of,
    stored_shape,
)
from atrous.schema.formats.onnx.quirks import requantize_moved_int8, shield_from_optimizer
from atrous.schema.formats.onnx.stored_shapes import StoredShapes
from atrous.schema.formats.size_metadata import resized_entry
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

_CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's own operators


def write(network: Network, path: Path, release: str | None) -> list[str]:
    """Write a network as an ONNX file, and return the notes for the user."""
    exporter = export_nodes(network)
    exporter.legalization.require_legal()
    model, payloads = _Writer(exporter).build()
    notes = _update_sizes(model, exporter.old, network)
    return exporter.legalization.notes + notes + save_model(model, payloads, path)


def _update_sizes(model: ModelProto, old: GraphProto, network: Network) -> list[str]:
    """Keep the metadata that records an input's size true, and return the notes on that."""
    was = {each.name: each.type.tensor_type.shape.dim for each in old.input}
    notes: list[str] = []
    for each in network.inputs:
        if each.name not in was or each.shape is None:
            continue
        before = tuple(size.dim_value for size in was[each.name])
        for entry in model.metadata_props:
            text, note = resized_entry(entry.key, entry.value, before, each.shape)
            entry.value = text
            notes += filter(None, [note])
    return notes


class _Writer:
    """Puts an exporter's nodes into a model, with the initializers and shapes that they need."""

    def __init__(self, exporter: Exporter) -> None:
        self.exporter, self.network, self.record = exporter, exporter.network, exporter.record
        self.old, self.old_names = exporter.old, exporter.old_names
        self.graph, self.tensors, self.ends = exporter.graph, exporter.tensors, exporter.ends

    def build(self) -> tuple[ModelProto, dict[str, Payload]]:
        ends = set(self.ends.values())
        wanted = ends | self._idle_tensors()
        nodes, granted = self.graph.finish(wanted, ends | self.exporter.inner_names)
        _make_names_unique(nodes)
        model = self._model(nodes)
        needed = wanted | {name for node in nodes for name in needed_names(node)}
        payloads = self._add_initializers(model.graph, needed, granted)
        self._add_value_records(model, granted)
        if not (self.record and self.record.is_unedited(self.network)):
            shield_from_optimizer(model.graph, self.old_names)
            if self.graph.opset >= 21:
                requantize_moved_int8(model.graph)
        return model, payloads

    def _idle_tensors(self) -> set[str]:
        """The tensors that no output needs. Only a save in the model's own format keeps them."""
        if not self.record:
            return set()
        read = {name for node in self.old.node for name in needed_names(node)}
        read |= {each.name for each in self.old.output}
        constants = self.old_names - read - self.record.ports.keys()
        computed = {
            name
            for each in self.record.groups.values()
            for index in each.nodes
            for name in self.old.node[index].output
        }
        unread = (
            name for port, name in self.tensors.names.items() if port not in self.network.uses
        )
        return {*unread, *(constants - computed)}

    def _model(self, nodes: list[NodeProto]) -> ModelProto:
        model, opset = ModelProto(producer_name="Atrous"), self.graph.opset
        if self.record:
            model.CopyFrom(self.record.model)
        else:
            model.graph.name = self.old.name
        for field in ("node", "initializer", "sparse_initializer", "input", "output", "value_info"):
            model.graph.ClearField(field)
        model.graph.node.extend(nodes)
        before = opsets_of(model.opset_import).get("")
        if before and before != opset:
            model.ClearField("functions")  # they are of the old opset, and nothing calls them now
        standard = before or not self.record or not all(map(domain_of, nodes))
        if standard and before != opset:
            _import(model, "", opset)
            needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
            model.ir_version = max(model.ir_version, needed)
        if any(node.domain == _CONTRIB for node in nodes) and not self.record:
            _import(model, _CONTRIB, 1)
        if functions := self.graph.functions:
            _import(model, detection.DOMAIN, 1)
            model.ir_version = max(model.ir_version, 8)  # the first with functions
            others = [
                each
                for each in model.functions
                if each.domain != detection.DOMAIN or each.name not in functions
            ]
            model.ClearField("functions")
            model.functions.extend([*others, *functions.values()])
        return model

    def _add_initializers(
        self, graph: GraphProto, needed: set[str], granted: dict[str, str]
    ) -> dict[str, Payload]:
        """Add the needed initializers. An edited one takes the place of the one it replaces."""
        old_payloads = self.record.payloads if self.record else {}
        external = any(each.external for each in old_payloads.values())
        arrays = {granted.get(name, name): array for name, array in self.graph.initializers.items()}
        replaced = set(granted.values())
        kept = {each.name: each for each in self.old.initializer}
        payloads = {}
        for name in dict.fromkeys([*kept, *arrays]):
            if name in needed and name in arrays:
                array = arrays[name]
                graph.initializer.append(
                    TensorProto(name=name, dims=array.shape, data_type=code_of(array.dtype))
                )
                payloads[name] = Payload(
                    _raw(array), external and array.nbytes >= SMALLEST_EXTERNAL
                )
            elif name in needed and name not in replaced:
                graph.initializer.append(kept[name])
                if name in old_payloads:
                    payloads[name] = old_payloads[name]
        sparse = self.old.sparse_initializer
        graph.sparse_initializer.extend(each for each in sparse if each.values.name in needed)
        return payloads

    def _add_value_records(self, model: ModelProto, granted: dict[str, str]) -> None:
        graph, shapes = model.graph, StoredShapes(self.network, self.record, self.exporter.probe)
        old_ends = {each.name: each for each in (*self.old.input, *self.old.output)}
        old_inner = {each.name: each for each in self.old.value_info}
        constants = {each.name: each for each in graph.initializer}

        def end(layer: Layer, port: Port | None) -> ValueInfoProto:
            assert port
            name, before = (
                self.ends[layer.id],
                self.record and self.record.as_read.layers.get(layer.id),
            )
            old = old_ends.get(before.name) if before else old_inner.get(name)
            value = shapes.describe(name, port, old)
            assert value
            return value

        inputs = [end(layer, layer.port()) for layer in self.network.input_layers]
        graph.input.extend(_with_initializers(inputs, self.old, constants, model.ir_version))
        graph.output.extend(end(layer, layer.input(0)) for layer in self.network.output_layers)
        defined = set(defined_names(graph))
        ports = {granted.get(name, name): port for name, port in self.graph.shaped_like.items()}
        own = set(self.tensors.names.values())
        # Integers that are never written, as before a clamp, leave their name to the floats.
        ceded = {name for old_name, name in granted.items() if old_name not in own}
        stored = {granted.get(name, name) for name in own} - ceded
        for old in self.old.value_info:
            value: ValueInfoProto | None = old
            if old.name in constants:
                value = _constant_record(constants[old.name], old)
            elif old.name in ports and old.name in defined:
                value = shapes.describe(old.name, ports[old.name], old, typed=old.name in stored)
            elif old.name in granted.values() or (
                old.name in self.old_names and old.name not in defined
            ):
                value = None
            if value:
                graph.value_info.append(value)


def _import(model: ModelProto, domain: str, version: int) -> None:
    entry = next((each for each in model.opset_import if domain_of(each) == domain), None)
    (entry or model.opset_import.add(domain=domain)).version = version


def _raw(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _constant_record(tensor: TensorProto, old: ValueInfoProto | None) -> ValueInfoProto:
    value = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
    if old is None:
        return value
    stored = stored_shape(old.type)
    fits = stored is None or (
        len(stored) == len(tensor.dims)
        and all(isinstance(a, str) or a == b for a, b in zip(stored, tensor.dims, strict=True))
    )
    return old if fits and old.type.tensor_type.elem_type == tensor.data_type else value


def _with_initializers(
    inputs: list[ValueInfoProto],
    old: GraphProto,
    constants: dict[str, TensorProto],
    ir_version: int,
) -> list[ValueInfoProto]:
    """The inputs, with the initializers that the file lists among them (before IR 4, all)."""
    remaining, old_constants = iter(inputs), {each.name for each in old.initializer}
    merged = []
    for value in old.input:
        if value.name in constants:
            merged.append(_constant_record(constants[value.name], value))
        elif value.name not in old_constants:
            merged += itertools.islice(remaining, 1)
    listed = {each.name for each in old.input}
    unlisted = [each for name, each in constants.items() if name not in listed and ir_version < 4]
    return [*merged, *remaining, *(_constant_record(each, None) for each in unlisted)]


def _make_names_unique(nodes: list[NodeProto]) -> None:
    """Rename the nodes that share a name, which ONNX Runtime refuses."""
    names = Names()
    for node in nodes:
        if node.name and (name := names.take(node.name)) != node.name:
            node.name = name
