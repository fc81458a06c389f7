"""Queries on ONNX's protobuf messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from onnx import GraphProto, NodeProto, OperatorSetIdProto, TensorProto, TypeProto, helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from atrous.schema.errors import ModelError
from atrous.schema.tensors import DType

# Stands for whatever no layer computes with: strings, sequences, 8-bit floats and the like.
FOREIGN: DType = np.dtype(object)

_NATIVE = (
    "FLOAT", "FLOAT16", "DOUBLE", "BOOL",
    "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64",
)  # fmt: skip
_DTYPES = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code))
    for code in map(TensorProto.DataType.Value, _NATIVE)
}

# What the onnx package raises for a node that breaks its operator's rules.
REJECTIONS = (InferenceError, ValidationError, ValueError, IndexError, RuntimeError)

Stored = tuple[int | str, ...]  # a shape in a file; a dynamic dimension is its name, perhaps empty


def dtype_of(code: int) -> DType:
    """The NumPy type for one of ONNX's type codes, or FOREIGN."""
    return _DTYPES.get(code, FOREIGN)


def code_of(dtype: DType) -> int:
    """ONNX's code for a NumPy type."""
    return helper.np_dtype_to_tensor_dtype(dtype)


def is_native(dtype: DType) -> bool:
    """Whether layers compute with this type."""
    return dtype in _DTYPES.values()


def stored_shape(kind: TypeProto) -> Stored | None:
    """The shape in a type record, if it has one."""
    if not kind.tensor_type.HasField("shape"):
        return None
    return tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param
        for size in kind.tensor_type.shape.dim
    )


def domain_of(node: NodeProto | OperatorSetIdProto) -> str:
    """The domain, with "" for ONNX's own."""
    return "" if node.domain == "ai.onnx" else node.domain


def operator_of(node: NodeProto) -> str:
    """The operator's name, after its domain unless that is ONNX's own."""
    return f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The opset of each domain."""
    return {domain_of(each): each.version for each in imports}


def name_of(node: NodeProto) -> str:
    """The node's name or, failing that, its first output's."""
    return node.name or next(filter(None, node.output), "")


def describe(node: NodeProto) -> str:
    """How messages name a node."""
    return f"node '{name_of(node)}' ({node.op_type})"


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """The graphs inside a node, at any depth. Protobuf's parser limits that depth."""
    for attribute in node.attribute:
        for graph in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
            yield graph
            for inner in graph.node:
                yield from subgraphs(inner)


def defined_names(graph: GraphProto) -> Iterator[str]:
    """The tensors that a graph itself defines."""
    yield from (each.name for each in graph.input)
    yield from (each.name for each in graph.initializer)
    yield from (each.values.name for each in graph.sparse_initializer)
    yield from (name for node in graph.node for name in node.output if name)


def captured_names(node: NodeProto) -> list[str]:
    """The tensors that a node's subgraphs read from outside it."""
    graphs = list(subgraphs(node))
    local = {"", *(name for graph in graphs for name in defined_names(graph))}
    read = [name for graph in graphs for inner in graph.node for name in inner.input]
    read += [each.name for graph in graphs for each in graph.output]
    return [name for name in dict.fromkeys(read) if name not in local]


def needed_names(node: NodeProto) -> list[str]:
    """The tensors that a node reads, from within its subgraphs too."""
    return [*filter(None, node.input), *captured_names(node)]


def renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    """A copy that reads and writes other tensors, from within its subgraphs too."""
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = [names.get(name, name) for name in node.input]
    copy.output[:] = [names.get(name, name) for name in node.output]
    outer = {name: names[name] for name in captured_names(node) if name in names}
    for graph in subgraphs(copy) if outer else ():
        for inner in graph.node:
            inner.input[:] = [outer.get(name, name) for name in inner.input]
        for each in graph.output:
            each.name = outer.get(each.name, each.name)
    return copy


def dependency_order(nodes: Sequence[NodeProto], roots: Iterable[int]) -> list[int]:
    """The roots in turn, each after whatever it needs. No recursion: chains can be long."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    order: list[int] = []
    finished: dict[int, bool] = {}
    for root in roots:
        if root in finished:
            continue
        finished[root] = False
        path = [(root, iter(needed_names(nodes[root])))]
        while path:
            index, remaining = path[-1]
            for producer in map(producers.get, remaining):
                if producer is None or finished.get(producer):
                    continue
                if producer in finished:
                    raise ModelError(f"{describe(nodes[index])} depends on its own output")
                finished[producer] = False
                path.append((producer, iter(needed_names(nodes[producer]))))
                break
            else:
                finished[index] = True
                order.append(index)
                path.pop()
    return order
