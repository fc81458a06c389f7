"""The exporter: it repeats the nodes of untouched layers, and makes new ones for the others."""

import math

import numpy as np
from onnx import GraphProto, NodeProto

from atrous.schema.analysis.layout import layout_of
from atrous.schema.formats.onnx.export_context import EXPORTERS, ExportContext
from atrous.schema.formats.onnx.export_control import Export, export_control_flow
from atrous.schema.formats.onnx.export_graph import ExportGraph
from atrous.schema.formats.onnx.export_tensors import Tensors
from atrous.schema.formats.onnx.origin import FileRecord
from atrous.schema.formats.onnx.probe import Probe
from atrous.schema.formats.onnx.protos import (
    captured_names,
    defined_names,
    dependency_order,
    is_native,
    name_of,
    needed_names,
    renamed,
    subgraphs,
)
from atrous.schema.formats.onnx.type_rules import lacks_float64, moves_any_type
from atrous.schema.formats.onnx.untouched import (
    Untouched,
    means_the_same,
    name_as_read,
    untouched_groups,
)
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.queries import same_type
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Input, Opaque, Output
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.geometry import Layout, Sliding
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reshaping import ExpandDims, Squeeze
from atrous.schema.layers.variables import Stateful
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.rewriter import UnsupportedLayerError
from atrous.schema.tensors import FLOAT32, INT64

_OLDEST_OPSET = 7  # for new nodes: before it, broadcasting had other rules
_GLUE = ("Cast", "Flatten", "Pad", "Reshape", "Shape", "Slice", "Concat", "Transpose", "Unsqueeze")


class Exporter:
    """Makes the nodes of a legalized network, and records there the layers that it cannot write."""

    def __init__(
        self, legalization: Legalization, record: FileRecord | None, opset: int, nested: Export
    ) -> None:
        self._nested = nested
        self.legalization, self.network, self.record = legalization, legalization.network, record
        self.old = record.model.graph if record else GraphProto(name="main")
        inner = (graph for node in self.old.node for graph in subgraphs(node))
        self.inner_names = {name for graph in inner for name in defined_names(graph)}
        self.old_names = set(defined_names(self.old))
        self.graph = ExportGraph(opset, self.old_names | self.inner_names)
        self.tensors, self.probe = Tensors(self.network, record, self.graph), Probe(self.network)
        self.ends: dict[LayerId, str] = {}  # the names of the inputs and outputs
        self.in_floats: list[LayerId] = []  # layers that lose precision in float32
        self._untouched = untouched_groups(self.network, record, opset) if record else []
        self._repeated = {layer_id for each in self._untouched for layer_id in each.group.layers}

    def run(self) -> None:
        """Make all nodes, or raise OpsetTooOldError."""
        self._name_tensors()
        for index in sorted(self.record.constant_nodes) if self.record else ():
            self._constant_node(index)
        # Lone nodes first: a DequantizeLinear that is a layer too then serves the other groups.
        for each in sorted(self._untouched, key=lambda each: len(each.group.nodes)):
            self._repeat(each)
        around = filter(None, map(self._around_one_dimensional, self.network.order))
        skipped = self._repeated | {layer.id for pair in around for layer in pair}
        for layer in self.network.order:
            try:
                if isinstance(layer.op, Input | Output):
                    self._require_shape(layer)
                elif isinstance(layer.op, Opaque):
                    self._opaque(layer)
                elif layer.id not in skipped and not self.tensors.holder(layer.port()):
                    self._export(layer)
            except UnsupportedLayerError as error:
                self.legalization.refuse(layer.id, str(error))

    def _name_tensors(self) -> None:
        """Name every tensor. Inputs and outputs choose first; the file's tensors keep theirs."""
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

    def _require_shape(self, end: Layer) -> None:
        """Refuse an input or output whose type neither inference nor the file knows."""
        info = self.network.info(end.input(0) or end.port())
        stated = self.record and (
            end.id in self.record.as_read.layers
            or any(each.name == self.ends[end.id] for each in self.old.value_info)
        )
        if not stated and not (info and is_native(info.dtype)):
            raise UnsupportedLayerError("its shape is not known")

    def _constant_node(self, index: int) -> None:
        """Add a node that computes a constant. It is dropped in the end if nothing reads that."""
        record = self.record
        assert record
        node = record.model.graph.node[index]
        if means_the_same(node, record, self.graph.opset):
            self.graph.append(renamed(node, {}), index)
            return
        for name in node.output:
            self.graph.initializers[name] = record.folded[name].values

    def _repeat(self, untouched: Untouched) -> None:
        record, tensors = self.record, self.tensors
        assert record
        nodes = {index: record.model.graph.node[index] for index in sorted(untouched.group.nodes)}
        own = {
            name_as_read(record, port): port
            for layer_id in untouched.group.layers
            for port in self.network[layer_id].ports
        }
        names = {name: tensors.names[port] for name, port in own.items() if name}
        titles = {
            record.as_read[each].name: self.network[each].name for each in untouched.group.layers
        }
        listed = list(nodes.items())
        for step in dependency_order(list(nodes.values()), range(len(nodes))):
            index, node = listed[step]
            for name in needed_names(node):
                if name not in names and (port := record.ports.get(name)):
                    names[name] = tensors.stored(untouched.reconnected.get(port, port))
            if titles.get(name_of(node), name_of(node)) != name_of(node):
                node = _retitled(node, titles[name_of(node)])
            used = {
                name: names[name] for name in (*needed_names(node), *node.output) if name in names
            }
            for name, written in zip(node.output, tensors.repeat(index, used, node), strict=True):
                names[name] = written
                like = node.input[0] if node.op_type == "DequantizeLinear" else name
                if port := record.ports.get(like):
                    self.graph.shaped_like.setdefault(
                        written, untouched.reconnected.get(port, port)
                    )

    def _opaque(self, layer: Layer) -> None:
        node, record = layer.origin, self.record
        if not isinstance(node, NodeProto) or record is None:
            raise UnsupportedLayerError("it is an operator of another format")
        if not means_the_same(node, record, self.graph.opset):
            raise UnsupportedLayerError(
                f"other layers need opset {self.graph.opset}, which changed it"
            )
        old = record.as_read.layers.get(layer.id)
        sources = [*node.input, *captured_names(node)]
        sources += [""] * (len(layer.inputs) - len(sources))
        given = []
        for slot, name in enumerate(sources):
            port = layer.input(slot)
            if name and not port and (old is None or old.input(slot)):
                raise UnsupportedLayerError(f"its input {slot} is not connected")
            given.append(self.tensors.stored(port) if port else name)
        count = len(node.input)
        copy = renamed(node, dict(zip(sources[count:], given[count:], strict=True)))
        copy.input[:] = given[:count]
        pairs = zip(node.output, layer.ports, strict=True)
        copy.output[:] = [name and self.tensors.names[port] for name, port in pairs]
        if layer.name != name_of(node):
            copy.name = layer.name
        self.graph.append(copy, self._position(layer.id))

    def _export(self, layer: Layer) -> None:
        if isinstance(layer.op, ControlFlow):
            self.graph.position = self._position(layer.id)
            export_control_flow(layer, self.tensors, self._nested)
            return
        if isinstance(layer.op, Stateful):
            raise UnsupportedLayerError("ONNX has no state that lasts between runs")
        function = EXPORTERS.get(type(layer.op))
        if function is None:
            raise UnsupportedLayerError("ONNX has no operator for it")
        self.graph.need(_OLDEST_OPSET)
        self.graph.position = self._position(layer.id)
        context, ports = ExportContext[Operation](layer, self.tensors, self.probe), layer.ports
        if around := self._around_one_dimensional(layer):
            before, after = around
            context.flat, context.source, ports = True, before.input(0), after.ports
        elif unrounded := self._unrounded_input(context):
            context.unrounded = unrounded
        context.in_storage = self._moves_integers(context)
        if not (layout_of(layer) or Layout.NCHW).channels_first:
            context.refuse("its channels come last, and the shape of its input is not known")
        declared = context.dtype
        if declared == np.float64 and lacks_float64(layer.op):
            context.dtype = FLOAT32
        results = function(context)
        if declared != context.dtype == FLOAT32 and declared.itemsize >= 4:
            self.in_floats.append(layer.id)
        for port, result in zip(
            ports, [results] if isinstance(results, str) else results, strict=True
        ):
            info = self.network.info(port)
            if layer.outputs[port.output].at_least_1d and info and info.shape == (1,):
                result = context.reshape(result, (1,))
            if context.in_storage:
                self.graph.give_name(result, self.tensors.names[port])
            else:
                is_index = len(ports) > 1 and port.output in layer.op.index_outputs
                self.tensors.define(port, result, INT64 if is_index else context.dtype)
        self._title_nodes(context)

    def _around_one_dimensional(self, layer: Layer) -> tuple[Layer, Layer] | None:
        """The ExpandDims and Squeeze that make a window 1-D, which ONNX needs no nodes for."""
        source, uses = layer.input(0), self.network.uses.get(layer.port(), ())
        resolved = self.network.analysis.resolved.get(layer.id)
        if (
            not resolved
            or not isinstance(op := resolved.op, Sliding)
            or not source
            or len(uses) != 1
        ):
            return None
        before, after = self.network[source.layer], self.network[uses[0].layer]
        weights = resolved.inputs[1] if isinstance(op, Convolution) else None
        one_row = (
            (before.op, after.op, op.layout) == (ExpandDims((2,)), Squeeze((2,)), Layout.NCHW)
            and len(before.inputs) == len(after.inputs) == len(self.network.uses[source]) == 1
            and not {before.id, layer.id, after.id} & self._repeated
            and (op.kernel((1, 1, 1, 1), weights.shape if weights else ())[0], *op.padding[:2])
            == (1, 0, 0)
            and same_type(resolved.inputs[0], self.network.info(before.input(0)))
            and same_type(resolved.outputs[0], self.network.info(after.port()))
            and (weights is None or self.tensors.holder(layer.inputs[1]))  # type: ignore[arg-type]
        )
        return (before, after) if one_row else None

    def _unrounded_input(self, context: ExportContext[Operation]) -> str | None:
        """A clamp's input before it is quantized. Runtimes fuse that form into one kernel."""
        if not isinstance(context.op, Activation) or not context.op.clamp or not context.resolved:
            return None
        alone = len(self.network.uses[context.port()]) == 1
        alike = same_type(context.info(), context.resolved.outputs[0])
        return self.tensors.unrounded.get(context.port()) if alone and alike else None

    def _moves_integers(self, context: ExportContext[Operation]) -> bool:
        """Whether it needs no conversions. After an input it does: only they state its scale."""
        if not moves_any_type(context.op) or not context.resolved:
            return False
        stated = self.record or not isinstance(self.network[context.port().layer].op, Input)
        alike = all(same_type(context.info(), each) for each in context.resolved.outputs)
        return bool(stated and alike and context.info().quantization)

    def _title_nodes(self, context: ExportContext[Operation]) -> None:
        """Give the layer's name to the node that does its work."""
        origin, name = context.origin, context.layer.name
        originals = {each.op_type: each for _, each in self._originals(context.layer.id)}
        originals[origin.op_type] = origin
        for node in context.nodes:
            if original := originals.pop(node.op_type, None):
                _inherit(node, original, self.graph)
        main = max(
            context.nodes,
            key=lambda node: (node.op_type == origin.op_type, node.op_type not in _GLUE),
            default=None,
        )
        if main and (name != name_of(origin) or origin.name):
            main.name = name

    def _originals(self, layer_id: LayerId) -> list[tuple[int, NodeProto]]:
        group = self.record.groups.get(layer_id) if self.record else None
        if not self.record or not group:
            return []
        return [(index, self.record.model.graph.node[index]) for index in sorted(group.nodes)]

    def _position(self, layer_id: LayerId) -> float:
        originals, origin = self._originals(layer_id), self.network[layer_id].origin
        last = originals[-1][0] if originals else math.inf
        return next((index for index, node in originals if node == origin), last)


def _retitled(node: NodeProto, name: str) -> NodeProto:
    copy = renamed(node, {})
    copy.name = name
    return copy


def _inherit(node: NodeProto, original: NodeProto, graph: ExportGraph) -> None:
    """Give a node all that the one it replaces had besides its parameters."""
    patched = renamed(original, {})
    order = {each.name: index for index, each in enumerate(original.attribute)}
    for field in ("input", "output", "attribute"):
        patched.ClearField(field)
    node.MergeFrom(patched)
    node.attribute.sort(key=lambda each: order.get(each.name, len(order)))
    for name, wanted in zip(node.input, original.input, strict=False):
        if name in graph.initializers and wanted:
            graph.wish(name, wanted)
    for name, wanted in zip(node.output, filter(None, original.output), strict=False):
        graph.wish(name, wanted)
