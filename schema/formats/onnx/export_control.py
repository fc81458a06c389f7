"""The export of If, Loop and Scan, whose subgraphs are exported as networks of their own."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from onnx import GraphProto, ValueInfoProto, helper, numpy_helper

from atrous.schema.formats.onnx.export_graph import ExportGraph
from atrous.schema.formats.onnx.export_tensors import Tensors
from atrous.schema.formats.onnx.protos import code_of, needed_names, subgraphs
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.control import If, Loop, Scan, present
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.loops import for_export, require_exported

_OLDEST_OPSET = 11  # in which the branches of an If may differ, and axes count from the end


class Exported(NamedTuple):
    """The nodes of a subgraph's network, and the names of its inputs and outputs."""

    legalization: Legalization
    graph: ExportGraph
    ends: Mapping[LayerId, str]


Export = Callable[[Network, int], Exported]  # at this opset, or OpsetTooOldError


def export_control_flow(layer: Layer, tensors: Tensors, export: Export) -> None:
    """Add the node of an If, a Loop or a Scan."""
    op, graph = layer.op, tensors.graph
    graph.need(_OLDEST_OPSET)
    given = [tensors.stored(port) if port else "" for port in layer.inputs]
    attributes: dict[str, Any] = {}
    names: tuple[str, ...]
    if isinstance(op, If):
        names, own, formal, captured = (
            ("then_branch", "else_branch"),
            1,
            0,
            present(layer.inputs[1:]),
        )
    else:
        assert isinstance(op, Loop | Scan)
        own = op.carried + (2 if isinstance(op, Loop) else len(op.sequences))
        names, formal, captured = ("body",), own, present(layer.inputs[own:])
    if isinstance(op, Scan):
        attributes["num_scan_inputs"] = len(op.sequences)
        for kind, each in (("input", op.sequences), ("output", op.stacks)):
            attributes[f"scan_{kind}_axes"] = [axis for axis, _ in each] or None
            attributes[f"scan_{kind}_directions"] = [int(back) for _, back in each] or None
    for attribute, (name, (network, slots)) in zip(
        names, for_export(tensors.network, layer.id), strict=True
    ):
        exported = export(network, graph.opset)
        require_exported(name, exported.legalization)
        graph.functions.update(exported.graph.functions)
        outer = {
            exported.ends[each.id]: tensors.stored(captured[slot - formal])
            for each, slot in zip(network.input_layers, slots, strict=True)
            if slot >= formal
        }
        attributes[attribute] = _graph(exported, graph.fresh(f"{layer.name}/{attribute}"), outer)
    outputs = [tensors.names[port] for port in layer.ports]
    graph.append(helper.make_node(op.type_name, given[:own], outputs, layer.name, **attributes))


def _graph(exported: Exported, name: str, outer: Mapping[str, str]) -> GraphProto:
    """The subgraph, which reads the ``outer`` tensors in place of those inputs."""
    network, ends = exported.legalization.network, exported.ends
    wanted = {ends[each.id] for each in network.output_layers}
    nodes, granted = exported.graph.finish(wanted, set(ends.values()))
    needed = wanted | {each for node in nodes for each in needed_names(node)}
    arrays = {granted.get(key, key): array for key, array in exported.graph.initializers.items()}

    def described(layer: Layer) -> ValueInfoProto:
        info = network.analysis.tensors[layer.input(0) or layer.port()]
        return helper.make_tensor_value_info(
            ends[layer.id], code_of(info.dtype), [None] * info.rank
        )

    graph = helper.make_graph(
        nodes,
        name,
        [described(each) for each in network.input_layers if ends[each.id] not in outer],
        [described(each) for each in network.output_layers],
        [numpy_helper.from_array(array, key) for key, array in arrays.items() if key in needed],
    )

    def unique(tensor: str) -> str:
        return outer.get(tensor, tensor and f"{name}/{tensor}")

    for inner in [graph, *(each for node in graph.node for each in subgraphs(node))]:
        for value in (*inner.input, *inner.output, *inner.initializer):
            value.name = unique(value.name)
        for node in inner.node:
            node.name = ""
            node.input[:] = map(unique, list(node.input))
            node.output[:] = map(unique, list(node.output))
    return graph
