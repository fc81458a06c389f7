"""The search for the integer tensors that carry a scale.

ONNX states a scale at each conversion, where the network has it on the tensor. So a tensor gets
one if all conversions of it, and of its rearranged copies, agree and nothing else reads it.
"""

from collections import defaultdict
from collections.abc import Iterable

from onnx import NodeProto

from atrous.schema.formats.onnx.import_context import ImportContext
from atrous.schema.formats.onnx.import_ops.conversions import stated_quantization
from atrous.schema.formats.onnx.import_scope import Scope, Static
from atrous.schema.formats.onnx.protos import dtype_of, operator_of
from atrous.schema.tensors import DType, Quantization

# Their outputs are elements of their first input, or of all of them for Concat.
_MOVERS = {
    "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GatherND",
    "GlobalMaxPool", "Identity", "MaxPool", "Reshape", "Slice", "SpaceToDepth", "Split",
    "Squeeze", "Tile", "Transpose", "Unsqueeze",
}  # fmt: skip
_INDIFFERENT = {"ArgMax", "ArgMin", "Shape", "Size"}


def find_quantizations(nodes: Iterable[NodeProto], scope: Scope) -> dict[str, Quantization]:
    """The quantization of each tensor that has one. ``nodes`` are those that did not fold."""
    neighbours: defaultdict[str, list[str]] = defaultdict(list)
    claims: defaultdict[str, set[Quantization | None]] = defaultdict(set)
    types: dict[str, DType] = {}
    for node in nodes:
        plain = [*node.input, *node.output]
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.input and node.output:
            integers = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
            if not isinstance(scope.values.get(integers), Static):
                claims[integers].add(_claim(node, scope))
            if isinstance(zero_point := scope.values.get("".join(node.input[2:3])), Static):
                types[integers] = zero_point.dtype
            plain = [name for name in plain if name != integers]
        elif _moves(node, scope, types):
            moved = node.input if node.op_type == "Concat" else node.input[:1]
            results = node.output if node.op_type == "Split" else node.output[:1]
            first, copies = moved[0], {*moved[1:], *results}
            for name in copies:
                neighbours[first].append(name)
                neighbours[name].append(first)
            plain = [name for name in plain if name != first and name not in copies]
        elif node.op_type in _INDIFFERENT:
            plain = list(node.output)
        for name in plain:
            claims[name].add(None)
    return _agreed(neighbours, claims)


def _claim(node: NodeProto, scope: Scope) -> Quantization | None:
    constant = all(isinstance(scope.values.get(name), Static) for name in node.input[1:] if name)
    return stated_quantization(ImportContext(node, scope)) if constant else None


def _moves(node: NodeProto, scope: Scope, types: dict[str, DType]) -> bool:
    operator = operator_of(node)
    if not node.input or not node.output:
        return False
    if operator == "Resize":
        return ImportContext(node, scope).text("mode", "nearest") == "nearest"
    if operator == "Cast" and node.input[0] in types:  # PyTorch casts to the type that it has
        return dtype_of(ImportContext(node, scope).integer("to")) == types[node.input[0]]
    return operator in _MOVERS


def _agreed(
    neighbours: dict[str, list[str]], claims: dict[str, set[Quantization | None]]
) -> dict[str, Quantization]:
    found: dict[str, Quantization] = {}
    seen: set[str] = set()
    for start in claims:
        if start in seen:
            continue
        seen.add(start)
        family = [start]
        for name in family:
            fresh = set(neighbours.get(name, ())) - seen
            seen |= fresh
            family += fresh
        quantization, *others = set().union(*(claims.get(name, ()) for name in family))
        if quantization and not others and (quantization.axis is None or len(family) == 1):
            found |= dict.fromkeys(family, quantization)
    return found
