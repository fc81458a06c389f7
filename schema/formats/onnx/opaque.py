"""Opaque layers, for the nodes that no layers express."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from onnx import NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper
from onnx.shape_inference import infer_node_outputs

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.onnx.import_scope import Scope, Static
from atrous.schema.formats.onnx.protos import (
    REJECTIONS,
    captured_names,
    code_of,
    describe,
    domain_of,
    dtype_of,
    is_native,
    name_of,
    stored_shape,
    subgraphs,
)
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.layers.boundary import Opaque, input_shapes
from atrous.schema.layers.operation import Infos
from atrous.schema.layers.parameters import Hidden
from atrous.schema.tensors import Symbol, TensorInfo

Results = tuple[TensorInfo | None, ...]


@dataclass(frozen=True)
class OpaqueNode(Opaque):
    """An ONNX operator that Atrous can show and write back, but cannot run."""

    node: Annotated[NodeProto, Hidden] = field(default_factory=NodeProto, compare=False)
    opset: Annotated[int, Hidden] = 0

    def results_for(self, given: Infos) -> Results:
        """The outputs by ONNX's inference, or as stored while the inputs are unchanged."""
        inferred = standard_inference(self.node, self.opset, given)
        return tuple(a or b for a, b in zip(inferred, super().results_for(given), strict=True))


def opaque_layer(
    node: NodeProto,
    scope: Scope,
    reason: str,
    stored: Mapping[str, TypeProto],
    symbols: Mapping[str, int],
) -> Layer:
    """Add the layer for a node. Its inputs are the node's, then what its subgraphs capture."""
    if len(node.output) > limits.MAX_OUTPUTS_PER_LAYER:
        raise ModelError(f"{describe(node)} has over {limits.MAX_OUTPUTS_PER_LAYER} outputs")
    inputs = tuple(_port(scope, name) for name in (*node.input, *captured_names(node)))
    given = list(map(scope.builder.info, inputs))
    if scope.behind_data:  # computed shapes hold stand-ins, which the finished network lacks
        given = [info if info and info.value is not None else None for info in given]
    opset = scope.opsets.get("", 0)
    results = tuple(_as_info(stored.get(name), symbols) for name in node.output)
    op = OpaqueNode(node.op_type, results, True, reason, node, opset, read_with=input_shapes(given))
    layer = scope.builder.put(
        Layer(name_of(node), op, inputs, tuple(map(Tensor, node.output)), node)
    )
    scope.values.update(zip(node.output, layer.ports, strict=True))
    return layer


def _port(scope: Scope, name: str) -> Port | None:
    value = scope.values.get(name) if name else None
    if isinstance(value, Static):
        return scope.constants.port(value) if is_native(value.dtype) else None
    return value


def _as_info(kind: TypeProto | None, symbols: Mapping[str, int]) -> TensorInfo | None:
    shape = stored_shape(kind) if kind else None
    if kind is None or shape is None or len(shape) > limits.MAX_RANK:
        return None
    if any(not isinstance(size, int) and size not in symbols for size in shape):
        return None  # it depends on the data
    sizes = (Symbol(size, symbols[size]) if isinstance(size, str) else size for size in shape)
    return TensorInfo(tuple(sizes), dtype_of(kind.tensor_type.elem_type))


def standard_inference(node: NodeProto, opset: int, given: Infos) -> Results:
    """A node's outputs by ONNX's own shape inference, where that knows them."""
    unknown = (None,) * len(node.output)
    if domain_of(node) or not defs.has(node.op_type, opset) or any(subgraphs(node)):
        return unknown
    types: dict[str, TypeProto] = {}
    values: dict[str, TensorProto] = {}
    for name, info in zip(node.input, given, strict=False):
        if info and is_native(info.dtype):
            types[name] = helper.make_tensor_type_proto(
                code_of(info.dtype), [*map(int, info.shape)]
            )
            if info.value is not None and info.size <= limits.MAX_RANK * 2:
                values[name] = numpy_helper.from_array(info.value)
    if any(name and name not in types for name in node.input):
        return unknown
    try:
        found = infer_node_outputs(defs.get_schema(node.op_type, opset), node, types, values)
    except REJECTIONS:
        return unknown
    return tuple(_as_info(found.get(name), {}) for name in node.output)
