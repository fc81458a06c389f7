"""Where ONNX Runtime departs from the standard, and the ways around it."""

from collections import defaultdict
from collections.abc import Container, Iterator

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


def shield_from_optimizer(graph: GraphProto, original: Container[str]) -> None:
    """Put a Sum of one term before each operand that ONNX Runtime's optimizer would mistreat.

    Nodes on the ``original`` weights are left to its rounding, as their author may have meant.
    """
    types = {each.name: each.data_type for each in graph.initializer}
    producers: defaultdict[str, NodeProto] = defaultdict(NodeProto)
    for node in graph.node:
        source = producers[node.input[0]] if node.op_type == "Identity" else node
        producers.update(dict.fromkeys(node.output, source))
    grids = {
        name: types.get(node.input[-1])
        for name, node in producers.items()
        if node.op_type == "DequantizeLinear"
    }
    has_16_bits = not {TensorProto.INT16, TensorProto.UINT16}.isdisjoint(grids.values())
    dequantized = set(grids)  # at once, or before moves, which it carries conversions through
    for node in graph.node:
        if node.op_type in ("Identity", *_PROPAGATED) and node.input[0] in dequantized:
            dequantized.add(node.output[0])
    quantized = set()  # likewise, or after a clamp
    for node in reversed(graph.node):
        passes = node.op_type in ("Relu", "Clip", "Identity", *_PROPAGATED)
        if (passes and node.output[0] in quantized) or node.op_type == "QuantizeLinear":
            quantized.add(node.input[0])

    def endangered(node: NodeProto) -> Iterator[int]:
        (x, weights), is_matmul = node.input[:2], node.op_type == "MatMul"
        # It rounds float weights between conversions to 8 bits.
        is_float = types.get(weights) == TensorProto.FLOAT and weights not in original
        if is_float and x in dequantized and node.output[0] in quantized and not is_matmul:
            yield 0
        # It rounds the input of a product with 8-bit weights to 8 bits.
        is_new = weights in grids and producers[weights].input[0] not in original
        is_wide = has_16_bits and grids.get(x) not in (TensorProto.INT8, TensorProto.UINT8)
        if is_new and is_wide and node.op_type in ("Gemm", "MatMul"):
            yield 1
        # It crashes on MatMul(Cast(Transpose(integers))).
        for slot, cast in enumerate((producers[x], producers[weights]) if is_matmul else ()):
            to_float = any(
                (each.name, each.i) == ("to", TensorProto.FLOAT) for each in cast.attribute
            )
            if to_float and producers[cast.input[0]].op_type == "Transpose":
                yield slot

    names, nodes = Names(defined_names(graph)), list[NodeProto]()
    for node in graph.node:
        weighted = operator_of(node) in ("Conv", "ConvTranspose", "Gemm", "MatMul")
        for slot in list(endangered(node)) if weighted else ():
            shielded = names.take(f"{node.input[slot]}/float")
            nodes.append(helper.make_node("Sum", [node.input[slot]], [shielded]))
            node.input[slot] = shielded
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def requantize_moved_int8(graph: GraphProto) -> None:
    """Put QuantizeLinear and DequantizeLinear after each node that moves dequantized int8.

    ONNX Runtime's optimizer adds the pair where it is missing. From opset 21 it states the type
    int8 on it, then turns its zero point into uint8, and rejects its own work. It would put such a
    Reshape before a MatMul that it fuses with an Add, so that Add becomes a Sum.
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
    products = set()
    for node in graph.node:
        nodes.append(node)
        if operator_of(node) == "MatMul" and node.input[0] in grids:
            products.add(node.output[0])
        if operator_of(node) == "Add" and products.intersection(node.input):
            node.op_type = "Sum"
        if operator_of(node) == "DequantizeLinear" and signed.intersection(node.input[2:]):
            grids[node.output[0]] = node.input[1:]
        if operator_of(node) == "Identity" and node.input[0] in grids:
            grids[node.output[0]] = grids[node.input[0]]
        if operator_of(node) not in _PROPAGATED or not (grid := grids.get(node.input[0])):
            continue
        if readers[real := node.output[0]] != {"QuantizeLinear"}:
            node.output[0], stored = names.take(f"{real}/moved"), names.take(f"{real}/int8")
            nodes.append(helper.make_node("QuantizeLinear", [node.output[0], *grid], [stored]))
            nodes.append(helper.make_node("DequantizeLinear", [stored, *grid], [real]))
            grids[real] = grid
    del graph.node[:]
    graph.node.extend(nodes)
