"""Where ONNX Runtime departs from the standard, and the ways around it."""

from collections import defaultdict
from collections.abc import Container

from onnx import GraphProto, NodeProto, TensorProto, helper

from atrous.schema.formats.onnx.export_graph import Names
from atrous.schema.formats.onnx.protos import defined_names, operator_of
from atrous.schema.layers.geometry import NamedPadding, Sliding
from atrous.schema.tensors import Dimensions

SAME_PADDINGS = (NamedPadding.SAME, NamedPadding.SAME_LOWER)
_PROPAGATED = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def pads_follow_size(op: Sliding, span: Dimensions) -> bool:
    """Whether a named padding stands for other numbers on an image of another size."""
    return op.padding in SAME_PADDINGS and any(
        min(pair) > 1 for pair in zip(op.stride, span, strict=True)
    )


def breaks_auto_pad(op: Sliding, span: Dimensions) -> bool:
    """Whether ONNX Runtime would get this layer wrong if its padding were given by name.

    It refuses or ignores a dilation, and lets SAME go negative under a stride above the window.
    """
    skips = op.padding in SAME_PADDINGS and any(map(int.__gt__, op.stride, span))
    return skips or max(op.dilation) > 1


def shield_float_weights(graph: GraphProto, original: Container[str]) -> None:
    """Put a Sum of one term between DequantizeLinear and a node with new float weights.

    Before a QuantizeLinear, ONNX Runtime's optimizer would round those weights to 8 bits.
    """
    floats = {each.name for each in graph.initializer if each.data_type == TensorProto.FLOAT}
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    quantized = set()  # at once, or after a clamp
    for node in reversed(graph.node):
        clamps = node.op_type in ("Relu", "Clip") and node.output[0] in quantized
        if clamps or node.op_type == "QuantizeLinear":
            quantized.add(node.input[0])
    names, nodes = Names(defined_names(graph)), list[NodeProto]()
    for node in graph.node:
        if operator_of(node) in ("Conv", "ConvTranspose", "Gemm") and node.output[0] in quantized:
            x, weights = node.input[:2]
            if x in dequantized and weights in floats and weights not in original:
                node.input[0] = names.take(f"{x}/float")
                nodes.append(helper.make_node("Sum", [x], node.input[:1]))
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def requantize_moved_int8(graph: GraphProto) -> None:
    """Put QuantizeLinear and DequantizeLinear after each node that moves dequantized int8.

    ONNX Runtime's optimizer adds the pair where it is missing. From opset 21 it states the type
    int8 on it, then turns its zero point into uint8, and rejects its own work.
    """
    signed = {
        each.name
        for each in graph.initializer
        if each.data_type == TensorProto.INT8 and list(each.dims) in ([], [1])
    }
    readers = defaultdict(set, {each.name: {""} for each in graph.output})
    for node in graph.node:
        for name in node.input:
            readers[name].add(node.op_type)
    names, nodes = Names(defined_names(graph)), list[NodeProto]()
    grids: dict[str, list[str]] = {}  # the scale and zero point of each dequantized tensor
    for node in graph.node:
        nodes.append(node)
        if operator_of(node) == "DequantizeLinear" and signed.intersection(node.input[2:]):
            grids[node.output[0]] = node.input[1:]
        if operator_of(node) not in _PROPAGATED or not (grid := grids.get(node.input[0])):
            continue
        if readers[real := node.output[0]] != {"QuantizeLinear"}:
            node.output[0], stored = names.take(f"{real}/moved"), names.take(f"{real}/int8")
            nodes.append(helper.make_node("QuantizeLinear", [node.output[0], *grid], [stored]))
            nodes.append(helper.make_node("DequantizeLinear", [stored, *grid], [real]))
            grids[real] = grid
    del graph.node[:]
    graph.node.extend(nodes)
