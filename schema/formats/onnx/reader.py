"""Reading an ONNX model."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, defs

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.onnx.container import Payload, decode, load_model
from atrous.schema.formats.onnx.dynamic_dims import DynamicDims
from atrous.schema.formats.onnx.fusion import Fusion
from atrous.schema.formats.onnx.import_control import NESTING
from atrous.schema.formats.onnx.import_ops.expansions import as_qdq
from atrous.schema.formats.onnx.import_quantization import find_quantizations
from atrous.schema.formats.onnx.import_scope import (
    Scope,
    Static,
    UnsupportedError,
    Value,
)
from atrous.schema.formats.onnx.importer import Importer
from atrous.schema.formats.onnx.opaque import opaque_layer, standard_inference
from atrous.schema.formats.onnx.origin import FileRecord, Group
from atrous.schema.formats.onnx.protos import (
    FOREIGN,
    dependency_order,
    describe,
    dtype_of,
    needed_names,
    operator_of,
    opsets_of,
    stored_shape,
    subgraphs,
)
from atrous.schema.formats.onnx.quirks import SAME_PADDINGS, breaks_auto_pad
from atrous.schema.formats.onnx.subgraph import OnnxSubgraph, Surroundings
from atrous.schema.formats.padding_names import name_paddings
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.network import Network, Source
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.layers.convolution import TransposeConvolution
from atrous.schema.layers.data_dependent import DataDependent
from atrous.schema.layers.geometry import NamedPadding, Sliding
from atrous.schema.tensors import Dimensions, Symbol, TensorInfo


def read(path: Path) -> Network:
    """The network in an ONNX file."""
    reader = _Reader(*load_model(path))
    sizes, attempts = reader.sizes, []
    # Control flow that no sizes suit stays opaque, and so cannot stand in the way of a save.
    has_nesting = any(operator_of(node) in NESTING for node in reader.nodes) or bool(
        reader.model.functions
    )
    for nests in (True, False)[: 1 + has_nesting]:
        for values in sizes.candidates():
            attempt = _Import(reader, values, nests=nests)
            if attempt.run(give_up=sizes.beyond_batch):
                return attempt.finish()
            attempts.append((len(attempt.builder.layers), values))
    # No sizes suit the network, so show its problems at those that came furthest.
    attempt = _Import(reader, max(attempts, key=lambda each: each[0])[1])
    attempt.run(give_up=False)
    return attempt.finish()


def _read_subgraph(model: ModelProto, around: Surroundings) -> Network:
    attempt = _Import(_Reader(model, {}, around), around.symbols)
    attempt.run(give_up=False)
    return replace(attempt.finish(), source=None)


class _Reader:
    """A model's node order, constants and scales, which no dynamic dimension changes."""

    def __init__(
        self, model: ModelProto, payloads: dict[str, Payload], around: Surroundings | None = None
    ) -> None:
        self.around = around = around or Surroundings()
        self.model, self.payloads, graph = model, payloads, model.graph
        self.nodes, self.opsets = list(graph.node), opsets_of(model.opset_import)
        _check_structure(model, self.opsets, around.constants)
        self.constants: dict[str, Value] = {
            each.name: Static(decode(each, payloads.get(each.name)), name=each.name)
            for each in graph.initializer
        }
        self.constants.update(around.constants)
        for sparse in graph.sparse_initializer:
            self.constants[sparse.values.name] = Static(np.empty((), FOREIGN))
        self.inputs = [each for each in graph.input if each.name not in self.constants]
        self.sizes = DynamicDims(self.inputs)
        self.stored = {each.name: each.type for each in (*graph.value_info, *graph.output)}
        self.weight_elements = sum(len(each.data) for each in payloads.values())
        self.weight_elements += sum(each.stored.size for each in around.constants.values())

        scope, importer = Scope(self.opsets, self.constants), self.importer()
        order = dependency_order(self.nodes, range(len(self.nodes)))
        self.computed = [index for index in order if not importer.fold(self.nodes[index], scope)]
        steps = (step for index in self.computed for step in as_qdq(self.nodes[index]))
        self.quantizations = find_quantizations(steps, scope)
        for name, quantization in self.quantizations.items():
            if isinstance(static := self.constants.get(name), Static):
                self.constants[name] = replace(static, quantization=quantization)
        self.needed = {name for node in self.nodes for name in needed_names(node)}
        self.needed |= {each.name for each in graph.output}

    def importer(self, *, nests: bool = True, tries_sizes: bool = False) -> Importer:
        functions, depth = self.model.functions, self.around.depth + 1
        make = partial(OnnxSubgraph, functions=functions, depth=depth, read=_read_subgraph)
        return Importer(
            self.model,
            self.weight_elements,
            make if nests else None,
            is_main=depth == 1,
            tries_sizes=tries_sizes,
        )


class _Import:
    """The import of a model at given values of its dynamic dimensions."""

    def __init__(self, reader: _Reader, symbols: Mapping[str, int], *, nests: bool = True) -> None:
        self.reader, self.symbols, self.nests = reader, symbols, nests
        is_dynamic = reader.sizes.beyond_batch or reader.around.resizable
        self.scope = Scope(reader.opsets, {**reader.constants}, reader.quantizations, is_dynamic)
        self.builder = self.scope.builder
        self.groups: dict[LayerId, Group] = {}

    def run(self, give_up: bool) -> bool:
        """Add the layers. With ``give_up``, stop at the first that has an error, and say False."""
        self._add_inputs()
        problems = filter(None, map(self.builder.problem, list(self.builder.layers)))
        if give_up and not all(problem.warning for problem in problems):  # too large to exist
            return False
        importer = self.reader.importer(nests=self.nests, tries_sizes=give_up)
        late: set[str] = set()  # the tensors whose sizes may depend on data
        late_scope = replace(self.scope, dynamic_image=True, behind_data=True)
        for index in self.reader.computed:
            node = self.reader.nodes[index]
            scope = self.scope if late.isdisjoint(needed_names(node)) else late_scope
            group = Group({index}, *self._import_node(node, scope, importer))
            self.groups.update(dict.fromkeys(group.layers, group))
            ops = (self.builder[each].op for each in group.layers)
            if scope.behind_data or any(isinstance(op, DataDependent) for op in ops):
                late.update(filter(None, node.output))
                continue
            problems = filter(None, map(self.builder.problem, group.layers))
            if give_up and not all(problem.warning for problem in problems):
                return False
        for layer in list(self.builder.layers.values()) if late else ():
            if isinstance(layer.op, DataDependent):  # the ranks and types behind it have been used
                self.builder.update(layer.id, op=replace(layer.op, stand_in=None))
        for position, output in enumerate(self.reader.model.graph.output):
            value = self.scope.values[output.name]
            port = self.scope.constants.port(value) if isinstance(value, Static) else value
            self.builder.put(Layer(output.name, Output(position), (port,), ()))
        return True

    def _add_inputs(self) -> None:
        for position, value in enumerate(self.reader.inputs):
            shape = tuple(
                Symbol(size, self.symbols[size]) if isinstance(size, str) else size
                for size in self.reader.sizes.shapes[value.name]
            )
            dtype = dtype_of(value.type.tensor_type.elem_type)
            quantization = self.reader.quantizations.get(value.name) if dtype.kind in "iu" else None
            tensor = Tensor(value.name, dtype, quantization)
            layer = self.builder.put(Layer(value.name, Input(shape, position), (), (tensor,)))
            self.scope.values[value.name] = layer.port()

    def _import_node(
        self, node: NodeProto, scope: Scope, importer: Importer
    ) -> tuple[list[LayerId], bool]:
        try:
            return importer.layers_of(node, scope, self.reader.needed)
        except UnsupportedError as error:
            layer = opaque_layer(node, scope, str(error), self.reader.stored, self.symbols)
            return [layer.id], False

    def finish(self) -> Network:
        reader, builder = self.reader, self.builder
        stale = self._stale_shapes()
        misinferred = self._misinferred_nodes() if stale else frozenset()
        fusion = Fusion(builder, self.groups)
        fusion.run()
        builder.prune(map(Port, self.scope.constants.ids))
        ports = {}
        for name, port in self.scope.values.items():
            while (
                isinstance(port, Port) and port.layer not in builder.layers and port in fusion.moved
            ):
                port = fusion.moved[port]
            if isinstance(port, Port):
                ports[name] = port
        self._mark_stale_shapes(stale, misinferred, ports)
        notes = (*self._notes(builder.finish()),)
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
            constants=self.scope.constants.views,
            constant_nodes=frozenset(range(len(reader.nodes))).difference(reader.computed),
            folded={
                name: each for name, each in reader.constants.items() if isinstance(each, Static)
            },
            unnamed_sizes=reader.sizes.unnamed,
            misinferred=misinferred,
        )
        generation = f"ONNX opset {reader.opsets['']}" if "" in reader.opsets else "ONNX"
        extras = tuple(_extras(reader.model))
        return replace(network, source=Source("onnx", generation, notes, record, extras))

    def _info(self, name: str) -> TensorInfo | None:
        value = self.scope.values.get(name)
        if not isinstance(value, Static):
            return self.builder.info(value)
        small = value.stored.size <= 2 * limits.MAX_RANK
        return TensorInfo(value.stored.shape, value.dtype, value=value.values if small else None)

    def _stale_shapes(self) -> dict[str, Dimensions]:
        """The stored shapes that contradict the derived ones, by tensor."""
        stale = {}
        for name, kind in () if self.symbols else self.reader.stored.items():
            info, stored = self._info(name), stored_shape(kind) or ()
            shape = tuple(size for size in stored if isinstance(size, int))
            if info and info.shape and shape and stored == shape != info.shape:
                stale[name] = shape
        return stale

    def _misinferred_nodes(self) -> frozenset[int]:
        """The nodes to which ONNX's shape inference gives another shape than runtimes do."""
        found = set()
        for index in self.reader.computed:
            node, opset = self.reader.nodes[index], self.reader.opsets.get("", 0)
            inferred = standard_inference(node, opset, list(map(self._info, node.input)))
            pairs = zip(inferred, map(self._info, node.output), strict=True)
            if any(theirs and ours and theirs.shape != ours.shape for theirs, ours in pairs):
                found.add(index)
        return frozenset(found)

    def _mark_stale_shapes(
        self, stale: dict[str, Dimensions], misinferred: frozenset[int], ports: dict[str, Port]
    ) -> None:
        """Make a problem of each stale shape, unless ONNX's own inference is its cause."""
        excused: set[str] = set()
        for index in self.reader.computed if misinferred else ():
            node = self.reader.nodes[index]
            if index in misinferred or not excused.isdisjoint(needed_names(node)):
                excused.update(node.output)
        for name, shape in stale.items():
            if name not in excused and (port := ports.get(name)):
                outputs = list(self.builder[port.layer].outputs)
                outputs[port.output] = replace(outputs[port.output], stale_shape=shape)
                self.builder.update(port.layer, outputs=tuple(outputs))

    def _notes(self, network: Network) -> Iterator[str]:
        for layer_id, resolved in network.analysis.resolved.items():
            op, shapes = network[layer_id].op, (info.shape for info in resolved.inputs[:2] if info)
            if not isinstance(op, Sliding) or isinstance(op, TransposeConvolution):
                continue
            if op.padding in SAME_PADDINGS and breaks_auto_pad(op, op.window(*shapes).span):
                yield (
                    f"ONNX Runtime may misread the auto_pad of {network.label(layer_id)}, which is "
                    "dilated or has a stride above its window. Atrous follows the standard."
                )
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


def _check_structure(model: ModelProto, opsets: Mapping[str, int], outer: Iterable[str]) -> None:
    graph = model.graph
    if len(graph.node) > limits.MAX_LAYERS:
        raise ModelError(f"it has more than the limit of {limits.MAX_LAYERS} nodes")
    if not all(isinstance(name, str) for name in _names(model)):
        raise ModelError("it is damaged: a name is not valid text")
    if not opsets:
        raise ModelError("it names no opset: it is cut short, or older than ONNX 1.0")
    if not 1 <= opsets.get("", 1) < 2**16:
        raise ModelError(f"it has opset {opsets['']}, which does not exist")
    defined = {*outer, *(each.name for each in (*graph.input, *graph.initializer))}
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
    """Every name in a model. Protobuf hands one over as bytes if it is not UTF-8."""
    outer = [*model.graph.node, *(node for each in model.functions for node in each.node)]
    graphs: list[GraphProto] = [model.graph, *(each for node in outer for each in subgraphs(node))]
    for node in itertools.chain(outer, *(graph.node for graph in graphs[1:])):
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)
    for graph in graphs:
        values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
        yield from (each.name for each in values)
    yield from (each.domain for each in model.opset_import)
