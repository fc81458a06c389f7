"""Writing each layer: as the nodes that it came from if it is untouched, and else afresh."""

import math
from collections.abc import Sequence

from onnx import NodeProto

from atrous.schema.formats.onnx.export_context import EXPORTERS, ExportContext
from atrous.schema.formats.onnx.export_graph import ExportGraph
from atrous.schema.formats.onnx.export_tensors import Tensors
from atrous.schema.formats.onnx.probe import Probe
from atrous.schema.formats.onnx.protos import captured_names, dependency_order, name_of, renamed
from atrous.schema.formats.onnx.untouched import Untouched, means_the_same, name_as_read
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.geometry import Layout, Sliding
from atrous.schema.layers.joining import Splitter
from atrous.schema.layers.reshaping import ExpandDims, Reordering, Reshaping, Squeeze
from atrous.schema.passes.rewriter import NoEquivalentError
from atrous.schema.tensors import TensorInfo

_OLDEST_OPSET = 7  # for new nodes: before it, broadcasting had other rules
_GLUE = ("Cast", "Flatten", "Pad", "Reshape", "Shape", "Slice", "Concat", "Transpose", "Unsqueeze")


class Exporter:
    def __init__(self, tensors: Tensors, probe: Probe, untouched: Sequence[Untouched]) -> None:
        self.tensors, self.probe = tensors, probe
        self.network, self.record = tensors.network, tensors.record
        self.graph: ExportGraph = tensors.graph
        self.repeated = {layer_id for each in untouched for layer_id in each.group.layers}

    def constant_node(self, index: int) -> None:
        """A node that computes a constant. It is dropped in the end if nothing reads that."""
        record = self.record
        assert record
        node = record.model.graph.node[index]
        if means_the_same(node, record, self.graph.opset):
            self.graph.append(renamed(node, {}), index)
            return
        for name in node.output:
            self.graph.initializers[name] = record.folded[name].values

    def repeat(self, untouched: Untouched) -> None:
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
            for name in node.input:
                if name not in names and (port := record.ports.get(name)):
                    names[name] = tensors.stored(untouched.reconnected.get(port, port))
            if titles.get(name_of(node), name_of(node)) != name_of(node):
                node = _retitled(node, titles[name_of(node)])
            used = {name: names[name] for name in (*node.input, *node.output) if name in names}
            for name, written in zip(node.output, tensors.repeat(index, used, node), strict=True):
                names[name] = written
                like = node.input[0] if node.op_type == "DequantizeLinear" else name
                if port := record.ports.get(like):
                    self.graph.shaped_like.setdefault(
                        written, untouched.reconnected.get(port, port)
                    )

    def opaque(self, layer: Layer) -> None:
        node, record = layer.origin, self.record
        if not isinstance(node, NodeProto) or record is None:
            raise NoEquivalentError("it is an operator of another format")
        if not means_the_same(node, record, self.graph.opset):
            raise NoEquivalentError(f"other layers need opset {self.graph.opset}, which changed it")
        old = record.as_read.layers.get(layer.id)
        sources = [*node.input, *captured_names(node)]
        sources += [""] * (len(layer.inputs) - len(sources))
        given = []
        for slot, name in enumerate(sources):
            port = layer.input(slot)
            if name and not port and (old is None or old.input(slot)):
                raise NoEquivalentError(f"its input {slot} is not connected")
            given.append(self.tensors.stored(port) if port else name)
        count = len(node.input)
        copy = renamed(node, dict(zip(sources[count:], given[count:], strict=True)))
        copy.input[:] = given[:count]
        pairs = zip(node.output, layer.ports, strict=True)
        copy.output[:] = [name and self.tensors.names[port] for name, port in pairs]
        if layer.name != name_of(node):
            copy.name = layer.name
        self.graph.append(copy, self._position(layer.id))

    def export(self, layer: Layer) -> None:
        function = EXPORTERS.get(type(layer.op))
        if function is None:
            raise NoEquivalentError("it has no equivalent")
        self.graph.need(_OLDEST_OPSET)
        self.graph.position = self._position(layer.id)
        context, ports = ExportContext(layer, self.tensors, self.probe), layer.ports
        if around := self.around_one_dimensional(layer):
            before, after = around
            context.flat, ports = True, after.ports
            context.given[0] = self.tensors.real(before.inputs[0], context.dtype)  # type: ignore[arg-type]
        elif unrounded := self._unrounded_input(context):
            context.given[0] = unrounded
        context.in_storage = self._moves_integers(context)
        if not getattr(layer.op, "layout", Layout.NCHW).channels_first:
            context.refuse("its channels come last, and the shape of its input is not known")
        results = function(context)
        for port, result in zip(
            ports, [results] if isinstance(results, str) else results, strict=True
        ):
            info = self.network.info(port)
            if layer.outputs[port.output].at_least_1d and info and info.shape == (1,):
                result = context.reshape(result, (1,))
            if context.in_storage:
                self.graph.give_name(result, self.tensors.names[port])
            else:
                self.tensors.define(port, result, context.dtype)
        self._title_nodes(context)

    def around_one_dimensional(self, layer: Layer) -> tuple[Layer, Layer] | None:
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
            and not {before.id, layer.id, after.id} & self.repeated
            and (op.kernel((1, 1, 1, 1), weights.shape if weights else ())[0], *op.padding[:2])
            == (1, 0, 0)
            and _same_type(resolved.inputs[0], self.network.info(before.input(0)))
            and _same_type(resolved.outputs[0], self.network.info(after.port()))
            and (weights is None or self.tensors.holder(layer.inputs[1]))  # type: ignore[arg-type]
        )
        return (before, after) if one_row else None

    def _unrounded_input(self, context: ExportContext) -> str | None:
        """A clamp reads its input before that is quantized, which runtimes fuse into one kernel."""
        if not isinstance(context.op, Activation) or not context.op.clamp or not context.resolved:
            return None
        alone = len(self.network.uses[context.port()]) == 1
        alike = _same_type(context.info(), context.resolved.outputs[0])
        return self.tensors.unrounded.get(context.port()) if alone and alike else None

    def _moves_integers(self, context: ExportContext) -> bool:
        """Straight after an input, conversions are kept, since only they state its scale."""
        if not isinstance(context.op, Reshaping | Reordering | Splitter) or not context.resolved:
            return False
        stated = self.record or not isinstance(self.network[context.port().layer].op, Input)
        alike = all(_same_type(context.info(), each) for each in context.resolved.outputs)
        return bool(stated and alike and context.info().quantization)

    def _title_nodes(self, context: ExportContext) -> None:
        """The node that does the layer's work takes its name."""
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


def _same_type(one: TensorInfo | None, other: TensorInfo | None) -> bool:
    return bool(
        one and other and (one.dtype, one.quantization) == (other.dtype, other.quantization)
    )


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
