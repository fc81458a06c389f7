"""The import of the nodes that run subgraphs: If, Loop, Scan and ONNX Runtime's fused operators."""

from collections.abc import Callable, Mapping, Sequence

from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto

from atrous.schema import limits
from atrous.schema.formats.onnx.fused import FUSED, OPSET, define
from atrous.schema.formats.onnx.import_context import ImportContext
from atrous.schema.formats.onnx.import_scope import Static, UnsupportedError
from atrous.schema.formats.onnx.protos import captured_names, is_native, operator_of
from atrous.schema.ir.graph import Port, Tensor
from atrous.schema.layers.control import Body, Call, ControlFlow, If, Loop, Scan

# From a graph, the outer tensors that follow its own inputs, and its opsets.
MakeBody = Callable[[GraphProto, Sequence[str], Mapping[str, int]], Body]

NESTING = {"If", "Loop", "Scan", *FUSED}


def import_nesting(node: ImportContext, make: MakeBody, *, tries_sizes: bool) -> list[Port]:
    """Add the node's one layer. Its inputs are the node's, then what its subgraphs capture."""
    captured, proto = captured_names(node.proto), node.proto
    if len(proto.output) > limits.MAX_OUTPUTS_PER_LAYER:
        raise node.fault(f"it has over {limits.MAX_OUTPUTS_PER_LAYER} outputs")
    names = [
        *proto.input,
        *[""] * (2 - len(proto.input)) * (operator_of(proto) == "Loop"),
        *captured,
    ]
    for name in filter(None, names):
        value = node.scope.values.get(name)
        known = node.builder.info(value) if isinstance(value, Port) else value
        if known is None or not is_native(known.dtype):
            raise UnsupportedError("the shapes or types of its inputs are not known")
        if not isinstance(known, Static) and known.quantization:
            raise UnsupportedError("it reads a quantized tensor")

    def bodies(*attributes: str) -> tuple[Body, ...]:
        graphs = [node.attribute(name, AttributeProto.GRAPH, None) for name in attributes]
        made = tuple(make(graph, captured, node.scope.opsets) for graph in graphs)
        for body, attribute in zip(made, attributes, strict=True):
            body.name = attribute
        if any(
            len(graph.output) != len(proto.output) + (node.operator == "Loop") for graph in graphs
        ):
            raise UnsupportedError("its subgraph has another number of outputs")
        return made

    op: ControlFlow
    if operator_of(proto) in FUSED:
        op = Call((make(define(node), (), {"": OPSET}),), kind=proto.op_type)
    elif operator_of(proto) not in NESTING:
        op = Call((make(_alone(proto), (), node.scope.opsets),), kind=proto.op_type)
    elif proto.op_type == "If":
        op = If(bodies("then_branch", "else_branch"))
    elif proto.op_type == "Loop":
        carried = max(len(proto.input) - 2, 0)
        op = Loop(bodies("body"), carried=carried, stacked=len(proto.output) - carried)
    else:
        op = _scan(node, bodies("body"))
    if isinstance(op, Loop | Scan) and not 0 <= op.carried <= len(proto.output):
        raise UnsupportedError("it has fewer outputs than states")
    inputs = [node.port(node.scope.values[name]) if name else None for name in names]
    layer = node.add_layer(op, inputs, (Tensor(),) * len(proto.output))
    problem = node.builder.problem(layer.id)
    # An error may only mean that other sizes must stand in for the dynamic dimensions.
    if problem and not problem.runs and (problem.warning or not tries_sizes):
        raise UnsupportedError(problem.message)
    return layer.ports


def _alone(node: NodeProto) -> GraphProto:
    """A graph of this one node, which calls a function."""
    graph = GraphProto(name=node.op_type, node=[node])
    call = graph.node[0]
    call.input[:] = [name and f"input{index}" for index, name in enumerate(node.input)]
    call.output[:] = [f"output{index}" for index in range(len(node.output))]
    graph.input.extend(ValueInfoProto(name=name) for name in call.input if name)
    graph.output.extend(ValueInfoProto(name=name) for name in call.output)
    return graph


def _scan(node: ImportContext, bodies: tuple[Body, ...]) -> Scan:
    if node.opset < 9:
        raise UnsupportedError("it has the batch axis of opset 8")
    sequences = node.integer("num_scan_inputs")
    carried = len(node.proto.input) - sequences

    def along(kind: str, count: int) -> tuple[tuple[int, bool], ...]:
        axes, directions = (
            node.integers(f"scan_{kind}_{each}", ()) or (0,) * count
            for each in ("axes", "directions")
        )
        if not len(axes) == len(directions) == count:
            raise UnsupportedError(f"its {kind}s do not each have an axis and a direction")
        return tuple(zip(axes, map(bool, directions), strict=True))

    if not 0 < sequences <= len(node.proto.input):
        raise UnsupportedError(f"it has {sequences} sequences")
    stacks = along("output", len(node.proto.output) - carried)
    return Scan(bodies, carried=carried, sequences=along("input", sequences), stacks=stacks)
