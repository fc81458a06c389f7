"""Writing an ONNX model."""

import itertools
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from atrous.schema.errors import ModelError
from atrous.schema.formats.onnx import detection
from atrous.schema.formats.onnx.container import SMALLEST_EXTERNAL, Payload, save_model
from atrous.schema.formats.onnx.decompositions import equivalents
from atrous.schema.formats.onnx.export_graph import ExportGraph, Names, OpsetTooOldError
from atrous.schema.formats.onnx.export_tensors import Tensors
from atrous.schema.formats.onnx.exporter import Exporter
from atrous.schema.formats.onnx.origin import FileRecord
from atrous.schema.formats.onnx.probe import Probe
from atrous.schema.formats.onnx.protos import (
    code_of,
    defined_names,
    domain_of,
    needed_names,
    opsets_of,
    stored_shape,
    subgraphs,
)
from atrous.schema.formats.onnx.stored_shapes import StoredShapes
from atrous.schema.formats.onnx.untouched import name_as_read, untouched_groups
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input, Opaque, Output
from atrous.schema.layers.geometry import Layout
from atrous.schema.passes.layout.convert import convert_layout, layout_of, switch_layers
from atrous.schema.passes.rewriter import NoEquivalentError, lower
from atrous.schema.tensors import Array

DEFAULT_OPSET = 17


def write(network: Network, path: Path, release: str | None) -> list[str]:
    source = network.source
    record = source.origin if source and source.format == "onnx" else None
    opset = first = (
        opsets_of(record.model.opset_import).get("", DEFAULT_OPSET) if record else DEFAULT_OPSET
    )
    while True:
        try:
            prepared, notes = _prepare(network, record, opset)
            model, payloads = _Writer(prepared, network, record, opset).build()
        except OpsetTooOldError as error:
            opset = error.needed
            continue
        if record and opset != first:
            notes.append(f"The opset rose from {first} to {opset}, which an edited layer needs.")
        return notes + save_model(model, payloads, path)


def _prepare(network: Network, record: FileRecord | None, opset: int) -> tuple[Network, list[str]]:
    """The same computation, in layers that each have a form in ONNX."""
    groups = untouched_groups(network, record, opset) if record else []
    keep = {layer_id for each in groups for layer_id in each.group.layers}
    layouts = {layer.id: layout for layer in network.order if (layout := layout_of(layer))}
    switched = [each for each in layouts if each not in keep and not layouts[each].channels_first]
    turned, notes = network, []
    if switched:
        whole = not record or len(switched) == len(layouts)
        turned = convert_layout(network, Layout.NCHW) if whole else switch_layers(network, switched)
        notes.append(
            f"ONNX has its channels first, so {len(switched)} NHWC layers were written as NCHW. "
            "The inputs and outputs keep their shapes."
        )
    rule = equivalents(opset, Probe(turned))
    return lower(turned, rule, "ONNX", keep=keep, named_in=network), notes


class _Writer:
    def __init__(
        self, network: Network, given: Network, record: FileRecord | None, opset: int
    ) -> None:
        self.network, self.given, self.record = network, given, record
        self.old = record.model.graph if record else GraphProto(name="main")
        inner = (graph for node in self.old.node for graph in subgraphs(node))
        self.inner_names = {name for graph in inner for name in defined_names(graph)}
        self.old_names = set(defined_names(self.old))
        self.graph = ExportGraph(opset, self.old_names | self.inner_names)
        self.tensors, self.probe = Tensors(network, record, self.graph), Probe(network)
        self.ends: dict[LayerId, str] = {}  # the names of the inputs and outputs

    def build(self) -> tuple[ModelProto, dict[str, Payload]]:
        self._name_tensors()
        self._emit_layers()
        ends = set(self.ends.values())
        wanted = ends | self._idle_tensors()
        nodes, granted = self.graph.finish(wanted, ends | self.inner_names)
        _make_names_unique(nodes)
        model = self._model(nodes)
        needed = wanted | {name for node in nodes for name in needed_names(node)}
        payloads = self._add_initializers(model.graph, needed, granted)
        self._add_value_records(model, granted)
        return model, payloads

    def _name_tensors(self) -> None:
        """Inputs and outputs choose first, and then each of the file's tensors keeps its name."""
        network, names, bound = self.network, self.tensors.names, self.tensors.bound
        for layer in network.input_layers:
            names[layer.port()] = self.ends[layer.id] = self._claim(layer.name or "input")
        for layer in network.output_layers:
            port = layer.inputs[0]
            assert port
            wanted = layer.name or network[port.layer].outputs[port.output].name or "output"
            constant = self.tensors.holder(port) is not None
            if names.get(port) == wanted or (constant and self.tensors.stored(port) == wanted):
                self.ends[layer.id] = wanted
                continue
            self.ends[layer.id] = name = self._claim(wanted)
            if constant or port in names:
                self.graph.give_name(self.tensors.stored(port), name)
            else:
                names[port] = name
        for layer in network.order:
            for port, tensor in zip(layer.ports, layer.outputs, strict=True):
                if port in names or self.tensors.holder(port):
                    continue
                own = self.record and name_as_read(self.record, port) == tensor.name
                if own and tensor.name and tensor.name not in bound:
                    bound.add(tensor.name)
                    names[port] = tensor.name
                else:
                    names[port] = self.graph.fresh(tensor.name or layer.name or layer.op.type_name)
        self.graph.shaped_like.update((name, port) for port, name in names.items())

    def _claim(self, wanted: str) -> str:
        computed = self.record is not None and wanted in self.record.ports
        if computed and wanted not in self.tensors.bound:
            self.tensors.bound.add(wanted)
            return wanted
        return self.graph.fresh(wanted)

    def _emit_layers(self) -> None:
        record, network = self.record, self.network
        untouched = untouched_groups(network, record, self.graph.opset) if record else []
        emitter = Exporter(self.tensors, self.probe, untouched)
        for index in sorted(record.constant_nodes) if record else ():
            emitter.constant_node(index)
        # Lone nodes first: a DequantizeLinear that is a layer too then serves the other groups.
        for each in sorted(untouched, key=lambda each: len(each.group.nodes)):
            emitter.repeat(each)
        around = filter(None, map(emitter.around_one_dimensional, network.order))
        skipped = emitter.repeated | {layer.id for pair in around for layer in pair}
        for layer in network.order:
            if layer.id in skipped or isinstance(layer.op, Input | Output):
                continue
            try:
                if isinstance(layer.op, Opaque):
                    emitter.opaque(layer)
                elif not self.tensors.holder(layer.port()):
                    emitter.export(layer)
            except NoEquivalentError as error:
                label = (self.given if layer.id in self.given.layers else network).label(layer.id)
                raise ModelError(f"{label} cannot be written as ONNX: {error}") from None

    def _idle_tensors(self) -> set[str]:
        """What no output needs. It is kept in a model's own format, and dropped in a conversion."""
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
        """An edited constant takes the place of the one that it replaces."""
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
        graph, shapes = model.graph, StoredShapes(self.network, self.record, self.probe)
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
            if value is None:
                label = self.network.label(layer.id)
                raise ModelError(f"{label} cannot be written as ONNX: its shape is not known")
            return value

        inputs = [end(layer, layer.port()) for layer in self.network.input_layers]
        graph.input.extend(_with_initializers(inputs, self.old, constants, model.ir_version))
        graph.output.extend(end(layer, layer.input(0)) for layer in self.network.output_layers)
        defined = set(defined_names(graph))
        ports = {granted.get(name, name): port for name, port in self.graph.shaped_like.items()}
        stored = {granted.get(name, name) for name in self.tensors.names.values()}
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
    """Initializers that the file lists as inputs too stay listed. Before IR 4, all must be."""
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
    """ONNX Runtime refuses two nodes of one name."""
    names = Names()
    for node in nodes:
        if node.name and (name := names.take(node.name)) != node.name:
            node.name = name
