"""Lifting one node after another: as a constant, as layers, or failing that as an opaque layer."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import FunctionProto, ModelProto, NodeProto, TypeProto, helper

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.onnx.import_context import IMPORTERS, ImportContext
from atrous.schema.formats.onnx.import_ops.expansions import (
    as_qdq,
    called_nodes,
    integer_convolution,
    standard_function,
)
from atrous.schema.formats.onnx.import_scope import (
    Scope,
    Static,
    UnsupportedError,
    Value,
    Workbench,
)
from atrous.schema.formats.onnx.protos import (
    code_of,
    describe,
    is_native,
    name_of,
    operator_of,
    opsets_of,
)
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.layers.operation import LayerError, Role
from atrous.schema.layers.reshaping import Identity
from atrous.schema.layers.shapes import Shape
from atrous.schema.tensors import Array

_MAX_CALL_DEPTH = 16
_ALWAYS_FOLDED = 4096  # elements; a larger constant is only computed from one as large
_TAKES_ANY_TYPE = ("DequantizeLinear", "Identity")


class Importer:
    def __init__(self, model: ModelProto, weight_elements: int) -> None:
        self._functions = {
            (function.domain, function.name, function.overload): function
            for function in model.functions
        }
        # A small file must not be able to ask for much work.
        self._nodes_left = 4 * limits.MAX_LAYERS
        self._elements_left = 4 * weight_elements + 2**24
        self._sized = False

    def fold(self, node: NodeProto, scope: Scope) -> bool:
        """Compute the node's outputs now, if they depend on constants alone."""
        try:
            results = self._folded(node, scope, 0)
        except UnsupportedError:
            return False
        for name, static in zip(node.output, results or (), strict=False):
            scope.values[name] = replace(static, name=name)
        return results is not None

    def lift(self, node: NodeProto, scope: Scope, needed: set[str]) -> tuple[list[Layer], bool]:
        """The node's own layers, and whether they hold sizes. None is left after an error."""
        bench, self._sized = scope.bench, False
        before = len(bench.layers)
        try:
            self._bind(node, scope, 0)
            if any(name in needed and name not in scope.values for name in node.output):
                raise UnsupportedError("an optional output is in use")
        except UnsupportedError:
            for layer in _added_since(bench, before):
                bench.discard(layer.id)
            raise
        own = {layer.id for layer in _added_since(bench, before)}
        for name in filter(scope.values.__contains__, filter(None, node.output)):
            scope.values[name] = _named_port(
                ImportContext(node, scope), scope.values[name], name, own
            )
        return _named_layers(_added_since(bench, before), name_of(node), bench), self._sized

    def _bind(self, node: NodeProto, scope: Scope, depth: int) -> None:
        for step in as_qdq(node):
            self._nodes_left -= 1
            if self._nodes_left < 0:
                raise ModelError("its functions expand to too many nodes")
            if any(name and name not in scope.values for name in step.input):
                raise UnsupportedError("it reads an optional output")
            results = self._folded(step, scope, depth) or self._results(step, scope, depth)
            scope.values.update(zip(step.output, results, strict=False))

    def _results(self, proto: NodeProto, scope: Scope, depth: int) -> Sequence[Value]:
        node = ImportContext(proto, scope)
        types = (node.dtype(index) for index in range(len(proto.input)) if node.has(index))
        if proto.op_type not in _TAKES_ANY_TYPE and not all(map(is_native, types)):
            raise UnsupportedError("no layer computes with its type")
        if node.states("broadcast") and node.states("axis"):
            raise UnsupportedError("it broadcasts as opsets before 7 did")
        if lifter := IMPORTERS.get(operator_of(proto)):
            results = lifter(node)
            self._sized |= node.sized
            return [results] if isinstance(results, Port | Static) else results
        return self._call(self._function(node), node, depth)

    def _function(self, node: ImportContext) -> FunctionProto:
        proto = node.proto
        if operator_of(proto) == "ConvInteger":
            return integer_convolution(proto, node.rank(1))
        local = self._functions.get((proto.domain, proto.op_type, proto.overload))
        types = [_type_of(node, index) for index in range(len(proto.input))]
        if function := local or standard_function(proto, node.opset, types):
            return function
        raise UnsupportedError("")

    def _call(self, function: FunctionProto, node: ImportContext, depth: int) -> list[Value]:
        if depth >= _MAX_CALL_DEPTH:
            raise UnsupportedError(f"functions are nested more than {_MAX_CALL_DEPTH} deep")
        inner = Scope(node.bench, {**node.scope.opsets, **opsets_of(function.opset_import)})
        for index, name in enumerate(function.input):
            if node.has(index):
                inner.values[name] = node.value(index)
        for step in called_nodes(function, node.proto):
            try:
                self._bind(step, inner, depth + 1)
            except UnsupportedError as error:
                raise UnsupportedError(str(error) or f"it needs {step.op_type}") from None
        present = itertools.takewhile(inner.values.__contains__, function.output)
        return [inner.values[name] for name in present]

    def _folded(self, node: NodeProto, scope: Scope, depth: int) -> list[Static] | None:
        inputs = [scope.values.get(name) for name in node.input if name]
        statics = [each for each in inputs if isinstance(each, Static)]
        if len(statics) < len(inputs) or operator_of(node) not in IMPORTERS:
            return None
        bench = Workbench()
        results = self._results(node, Scope(bench, scope.opsets, scope.values), depth)
        if any(node.output[len(results) :]):
            return None
        largest = max((each.stored.size for each in statics), default=0)
        arrays = self._evaluate(bench, max(largest, _ALWAYS_FOLDED), node) if bench.layers else {}
        if arrays is None:
            return None
        return [each if isinstance(each, Static) else Static(arrays[each]) for each in results]

    def _evaluate(self, bench: Workbench, limit: int, node: NodeProto) -> dict[Port, Array] | None:
        resolved = Network(bench.layers).analysis.resolved
        sizes = [info.size for info in bench.infos.values()]
        cost = sum(sizes) + sum(each.macs for each in resolved.values())
        if len(resolved) < len(bench.layers) or max(sizes) > limit or cost > self._elements_left:
            return None
        self._elements_left -= cost
        arrays: dict[Port, Array] = {}
        for layer in bench.layers.values():
            ports = map(layer.input, range(len(resolved[layer.id].inputs)))
            try:
                results = resolved[layer.id].evaluate([port and arrays[port] for port in ports])
            except LayerError as error:
                raise ModelError(f"{describe(node)}: {error}") from error
            arrays.update(zip(layer.ports, map(np.asarray, results), strict=True))
        return arrays


def _type_of(node: ImportContext, index: int) -> TypeProto | None:
    if not node.has(index):
        return TypeProto()
    if (info := node.info(index)) is None:
        return None
    return helper.make_tensor_type_proto(code_of(info.dtype), list(map(int, info.shape)))


def _added_since(bench: Workbench, count: int) -> list[Layer]:
    added = itertools.islice(reversed(bench.layers.values()), len(bench.layers) - count)
    return [layer for layer in added if not bench.is_shared(layer.id)][::-1]


def _named_port(node: ImportContext, value: Value, name: str, own: set[LayerId]) -> Port:
    """Each of the file's tensors gets a port of its own, which carries its name."""
    port, layers = node.port(value), node.bench.layers
    if port.layer not in own or layers[port.layer].outputs[port.output].name:
        port = node.add(Identity(), port)
    outputs = list(layers[port.layer].outputs)
    outputs[port.output] = replace(outputs[port.output], name=name)
    layers[port.layer] = replace(layers[port.layer], outputs=tuple(outputs))
    return port


def _named_layers(layers: list[Layer], name: str, bench: Workbench) -> list[Layer]:
    """The layer that does the node's main work takes its name, and the others derive theirs."""
    main = max(reversed(layers), key=_weight, default=None)
    named = [
        replace(layer, name=name if layer is main else f"{name}/{index}_{layer.op.type_name}")
        for index, layer in enumerate(layers)
    ]
    bench.layers.update((layer.id, layer) for layer in named)
    return named


def _weight(layer: Layer) -> tuple[bool, ...]:
    op = layer.op
    return (
        hasattr(op, "layout") or any(slot.role is Role.WEIGHT for slot in op.slots),
        not isinstance(op, Cast | Quantize | Dequantize | Shape) and not op.moves_data,
    )
