"""Nodes that no layers express."""

from collections.abc import Mapping

from onnx import NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper
from onnx.shape_inference import infer_node_outputs

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.onnx.lift.scope import Scope, Static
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
from atrous.schema.graph import Layer, Port, Tensor
from atrous.schema.layers.boundary import Opaque
from atrous.schema.tensors import Symbol, TensorInfo


def opaque_layer(
    node: NodeProto,
    scope: Scope,
    reason: str,
    stored: Mapping[str, TypeProto],
    symbols: Mapping[str, int],
) -> Layer:
    """Its inputs are the node's, followed by whatever the node's subgraphs capture."""
    if len(node.output) > limits.MAX_OUTPUTS_PER_LAYER:
        raise ModelError(f"{describe(node)} has over {limits.MAX_OUTPUTS_PER_LAYER} outputs")
    inputs = tuple(_port(scope, name) for name in (*node.input, *captured_names(node)))
    inferred = _inferred_types(node, scope)
    results = tuple(
        _as_info(stored.get(name), symbols) or _as_info(inferred.get(name), symbols)
        for name in node.output
    )
    op = Opaque(node.op_type, results, reason=reason)
    layer = scope.bench.put(Layer(name_of(node), op, inputs, tuple(map(Tensor, node.output)), node))
    scope.values.update(zip(node.output, layer.ports, strict=True))
    return layer


def _port(scope: Scope, name: str) -> Port | None:
    value = scope.values.get(name) if name else None
    if isinstance(value, Static):
        return scope.bench.constant(value) if is_native(value.dtype) else None
    return value


def _as_info(kind: TypeProto | None, symbols: Mapping[str, int]) -> TensorInfo | None:
    shape = stored_shape(kind) if kind else None
    if kind is None or shape is None or len(shape) > limits.MAX_RANK:
        return None
    if any(isinstance(size, str) and size not in symbols for size in shape):
        return None  # it depends on the data
    sizes = (Symbol(size, symbols[size]) if isinstance(size, str) else size for size in shape)
    return TensorInfo(tuple(sizes), dtype_of(kind.tensor_type.elem_type))


def _inferred_types(node: NodeProto, scope: Scope) -> dict[str, TypeProto]:
    opset = scope.opsets.get("", 0)
    if domain_of(node) or not defs.has(node.op_type, opset) or any(subgraphs(node)):
        return {}
    types: dict[str, TypeProto] = {}
    values: dict[str, TensorProto] = {}
    for name in filter(None, node.input):
        port = _port(scope, name)
        info = scope.bench.infos.get(port) if port else None
        if info is None or not is_native(info.dtype):
            return {}
        shape = [size.name if isinstance(size, Symbol) else size for size in info.shape]
        types[name] = helper.make_tensor_type_proto(code_of(info.dtype), shape)
        if info.value is not None and info.size <= limits.MAX_RANK * 2:
            values[name] = numpy_helper.from_array(info.value)
    try:
        return infer_node_outputs(defs.get_schema(node.op_type, opset), node, types, values)
    except REJECTIONS:
        return {}
