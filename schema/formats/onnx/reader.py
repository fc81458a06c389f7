"""Reading an ONNX model."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, defs

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.onnx.container import Payload, decode, load_model
from atrous.schema.formats.onnx.dynamic_dims import DynamicDims
from atrous.schema.formats.onnx.fusion import Fusion
from atrous.schema.formats.onnx.import_ops.expansions import as_qdq
from atrous.schema.formats.onnx.import_quantization import find_quantizations
from atrous.schema.formats.onnx.import_scope import (
    Scope,
    Static,
    UnsupportedError,
    Value,
    Workbench,
)
from atrous.schema.formats.onnx.importer import Importer
from atrous.schema.formats.onnx.opaque import opaque_layer
from atrous.schema.formats.onnx.origin import FileRecord, Group
from atrous.schema.formats.onnx.protos import (
    FOREIGN,
    dependency_order,
    describe,
    dtype_of,
    needed_names,
    opsets_of,
    stored_shape,
    subgraphs,
)
from atrous.schema.formats.padding_names import name_paddings
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.network import Network, Source
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.tensors import Symbol


def read(path: Path) -> Network:
    model, payloads = load_model(path)
    reader = _Reader(model, payloads)
    sizes = reader.sizes
    attempts = []
    for values in sizes.candidates():
        lifted = _Lifted(reader, values)
        if lifted.lift(give_up=sizes.beyond_batch) or not sizes.beyond_batch:
            return lifted.finish()
        attempts.append((len(lifted.bench.layers), values))
    # No sizes suit the network, so show its problems at those that came furthest.
    lifted = _Lifted(reader, max(attempts, key=lambda attempt: attempt[0])[1])
    lifted.lift(give_up=False)
    return lifted.finish()


class _Reader:
    """What holds whatever the open sizes are: the order of the nodes, constants and scales."""

    def __init__(self, model: ModelProto, payloads: dict[str, Payload]) -> None:
        self.model, self.payloads, graph = model, payloads, model.graph
        self.nodes, self.opsets = list(graph.node), opsets_of(model.opset_import)
        _check_structure(model, self.opsets)
        self.constants: dict[str, Value] = {
            each.name: Static(decode(each, payloads.get(each.name)), name=each.name)
            for each in graph.initializer
        }
        for sparse in graph.sparse_initializer:
            self.constants[sparse.values.name] = Static(np.empty((), FOREIGN))
        self.inputs = [each for each in graph.input if each.name not in self.constants]
        self.sizes = DynamicDims(self.inputs)
        self.stored = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        self.weight_elements = sum(len(each.data) for each in payloads.values())

        scope, lifter = Scope(Workbench(), self.opsets, self.constants), self.lifter()
        order = dependency_order(self.nodes, range(len(self.nodes)))
        self.computed = [index for index in order if not lifter.fold(self.nodes[index], scope)]
        steps = (step for index in self.computed for step in as_qdq(self.nodes[index]))
        self.quantizations = find_quantizations(steps, scope)
        for name, quantization in self.quantizations.items():
            if isinstance(static := self.constants.get(name), Static):
                self.constants[name] = replace(static, quantization=quantization)
        self.needed = {name for node in self.nodes for name in needed_names(node)}
        self.needed |= {each.name for each in graph.output}

    def lifter(self) -> Importer:
        return Importer(self.model, self.weight_elements)


class _Lifted:
    """The layers, at given values of the open sizes."""

    def __init__(self, reader: _Reader, symbols: Mapping[str, int]) -> None:
        self.reader, self.symbols = reader, symbols
        self.bench = Workbench(reader.sizes.beyond_batch)
        self.scope = Scope(self.bench, reader.opsets, {**reader.constants}, reader.quantizations)
        self.groups: dict[LayerId, Group] = {}

    def lift(self, give_up: bool) -> bool:
        """Whether no layer has a problem. With ``give_up``, it stops at the first."""
        self._add_inputs()
        lifter = self.reader.lifter()
        for index in self.reader.computed:
            layers, sized = self._lift_node(self.reader.nodes[index], lifter)
            group = Group({index}, [layer.id for layer in layers], sized)
            self.groups.update(dict.fromkeys(group.layers, group))
            if give_up and self.bench.problems:
                return False
            if len(self.bench.layers) > limits.MAX_LAYERS:
                raise ModelError(f"it has more than the limit of {limits.MAX_LAYERS} layers")
        for position, output in enumerate(self.reader.model.graph.output):
            value = self.scope.values[output.name]
            port = self.bench.constant(value) if isinstance(value, Static) else value
            self.bench.put(Layer(output.name, Output(position), (port,), ()))
        return not self.bench.problems

    def _add_inputs(self) -> None:
        for position, value in enumerate(self.reader.inputs):
            shape = tuple(
                Symbol(size, self.symbols[size]) if isinstance(size, str) else size
                for size in self.reader.sizes.shapes[value.name]
            )
            dtype = dtype_of(value.type.tensor_type.elem_type)
            quantization = self.reader.quantizations.get(value.name) if dtype.kind in "iu" else None
            tensor = Tensor(value.name, dtype, quantization)
            layer = self.bench.put(Layer(value.name, Input(shape, position), (), (tensor,)))
            self.scope.values[value.name] = layer.port()

    def _lift_node(self, node: NodeProto, lifter: Importer) -> tuple[list[Layer], bool]:
        try:
            return lifter.lift(node, self.scope, self.reader.needed)
        except UnsupportedError as error:
            layer = opaque_layer(node, self.scope, str(error), self.reader.stored, self.symbols)
            return [layer], False

    def finish(self) -> Network:
        reader, builder = self.reader, Builder(Network(self.bench.layers))
        fusion = Fusion(builder, self.bench.infos, self.groups)
        fusion.run()
        shared = [layer for layer in builder.layers.values() if self.bench.is_shared(layer.id)]
        builder.prune(layer.port() for layer in shared)
        ports = {}
        for name, port in self.scope.values.items():
            while (
                isinstance(port, Port) and port.layer not in builder.layers and port in fusion.moved
            ):
                port = fusion.moved[port]
            if isinstance(port, Port):
                ports[name] = port
        self._mark_stale_shapes(builder, ports)
        network = name_paddings(builder.finish(), NamedPadding.CENTRED)
        groups = {each: group for each, group in self.groups.items() if each in network.layers}
        for group in set(groups.values()):
            group.layers = [each for each in group.layers if each in network.layers]
        record = FileRecord(
            model=reader.model,
            payloads=reader.payloads,
            as_read=network,
            groups=groups,
            ports=ports,
            constants=self.bench.views,
            constant_nodes=frozenset(range(len(reader.nodes))).difference(reader.computed),
            folded={
                name: each for name, each in reader.constants.items() if isinstance(each, Static)
            },
            unnamed_sizes=reader.sizes.unnamed,
        )
        generation = f"ONNX opset {reader.opsets['']}" if "" in reader.opsets else "ONNX"
        extras = tuple(_extras(reader.model))
        return replace(
            network, source=Source("onnx", generation, (*self._notes(),), record, extras)
        )

    def _mark_stale_shapes(self, builder: Builder, ports: Mapping[str, Port]) -> None:
        for name, kind in () if self.symbols else self.reader.stored.items():
            port, shape = ports.get(name), stored_shape(kind)
            info = self.bench.infos.get(port) if port else None
            if not port or not info or not shape or not info.shape or shape == info.shape:
                continue
            if all(isinstance(size, int) for size in shape):
                outputs = list(builder[port.layer].outputs)
                outputs[port.output] = replace(outputs[port.output], stale_shape=shape)  # type: ignore[arg-type]
                builder.update(port.layer, outputs=tuple(outputs))

    def _notes(self) -> Iterator[str]:
        if self.reader.opsets.get("", 0) > defs.onnx_opset_version():
            yield f"Its opset is newer than {defs.onnx_opset_version()}, and was read as that."
        for value in self.reader.inputs:
            if value.type.HasField("tensor_type") and stored_shape(value.type) is None:
                yield f"Input '{value.name}' has no shape, and was taken for a batch of images."


def _extras(model: ModelProto) -> Iterator[str]:
    if model.metadata_props:
        yield f"the ONNX metadata ({', '.join(str(each.key) for each in model.metadata_props)})"
    if model.doc_string or model.graph.doc_string:
        yield "the ONNX model's description"
    if model.training_info:
        yield "the ONNX model's training graphs"


def _check_structure(model: ModelProto, opsets: Mapping[str, int]) -> None:
    graph = model.graph
    if len(graph.node) > limits.MAX_LAYERS:
        raise ModelError(f"it has more than the limit of {limits.MAX_LAYERS} nodes")
    if not all(isinstance(name, str) for name in _names(model)):
        raise ModelError("it is damaged: a name is not valid text")
    if not opsets:
        raise ModelError("it names no opset: it is cut short, or older than ONNX 1.0")
    if not 1 <= opsets.get("", 1) < 2**16:
        raise ModelError(f"it has opset {opsets['']}, which does not exist")
    defined = {each.name for each in (*graph.input, *graph.initializer)}
    defined |= {each.values.name for each in graph.sparse_initializer}
    for node in graph.node:
        for name in filter(None, node.output):
            if name in defined:
                raise ModelError(f"{describe(node)} writes tensor '{name}', which already exists")
            defined.add(name)
    for node in graph.node:
        for name in needed_names(node):
            if name not in defined:
                raise ModelError(f"{describe(node)} reads tensor '{name}', which does not exist")
    for output in graph.output:
        if output.name not in defined:
            raise ModelError(f"nothing produces its output '{output.name}'")
    if len({"", *(each.name for each in graph.input)}) <= len(graph.input):
        raise ModelError("an input has no name, or the same as another")


def _names(model: ModelProto) -> Iterator[object]:
    """Protobuf hands over a name as bytes if it is not UTF-8."""
    outer = [*model.graph.node, *(node for each in model.functions for node in each.node)]
    graphs: list[GraphProto] = [model.graph, *(each for node in outer for each in subgraphs(node))]
    for node in itertools.chain(outer, *(graph.node for graph in graphs[1:])):
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)
    for graph in graphs:
        values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
        yield from (each.name for each in values)
    yield from (each.domain for each in model.opset_import)
