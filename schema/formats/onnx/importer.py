"""The importer: it turns a node into a constant, or into layers."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnx import FunctionProto, ModelProto, NodeProto, TypeProto, helper

from atrous.schema import limits
from atrous.schema.analysis.layout import layout_of
from atrous.schema.errors import ModelError
from atrous.schema.formats.onnx.import_context import IMPORTERS, ImportContext
from atrous.schema.formats.onnx.import_control import NESTING, MakeBody, import_nesting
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
)
from atrous.schema.formats.onnx.protos import (
    code_of,
    is_native,
    name_of,
    operator_of,
    opsets_of,
)
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.conversion import Conversion
from atrous.schema.layers.operation import Role
from atrous.schema.layers.reshaping import Identity
from atrous.schema.layers.shapes import Shape
from atrous.schema.passes.constants import ConstantEvaluator

_MAX_CALL_DEPTH = 16
_ALWAYS_FOLDED = 4096  # elements; a larger constant is only computed from one as large
_TAKES_ANY_TYPE = ("DequantizeLinear", "Identity")


class _NestingInFunctionError(UnsupportedError):
    """A function of the main graph has control flow. Its call is then one layer, not many."""


class Importer:
    """Imports a model's nodes one by one, within a budget of work."""

    def __init__(
        self,
        model: ModelProto,
        weight_elements: int,
        make_body: MakeBody | None,
        *,
        is_main: bool,
        tries_sizes: bool,
    ) -> None:
        self._make_body, self._tries_sizes = make_body, tries_sizes
        self._is_main = is_main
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

    def layers_of(
        self, node: NodeProto, scope: Scope, needed: set[str]
    ) -> tuple[list[LayerId], bool]:
        """Add the node's layers, and say whether they hold sizes. None is left after an error."""
        before, self._sized = len(scope.builder.layers), False
        try:
            try:
                self._bind(node, scope, 0)
            except _NestingInFunctionError:
                _remove_since(scope, before)
                results = self._nesting(ImportContext(node, scope))
                scope.values.update(zip(node.output, results, strict=True))
            if any(name in needed and name not in scope.values for name in node.output):
                raise UnsupportedError("an optional output is in use")
        except UnsupportedError:
            _remove_since(scope, before)
            raise
        own = {layer.id for layer in _added_since(scope, before)}
        for name in filter(scope.values.__contains__, filter(None, node.output)):
            scope.values[name] = _named_port(ImportContext(node, scope), name, own)
        used = [scope.values[name] for name in node.output if name in needed]
        _mark_spare(_added_since(scope, before), used, scope)
        return _name_layers(_added_since(scope, before), name_of(node), scope), self._sized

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
        if operator_of(proto) in NESTING:
            if depth and self._is_main:
                raise _NestingInFunctionError
            return self._nesting(node)
        if function := IMPORTERS.get(operator_of(proto)):
            results = function(node)
            self._sized |= node.sized
            return [results] if isinstance(results, Port | Static) else results
        return self._call(self._function(node), node, depth)

    def _nesting(self, node: ImportContext) -> list[Port]:
        if self._make_body is None:
            raise UnsupportedError("no size of the dynamic dimensions was found to suit it")
        return import_nesting(node, self._make_body, tries_sizes=self._tries_sizes)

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
        opsets = {**node.scope.opsets, **opsets_of(function.opset_import)}
        inner = replace(node.scope, opsets=opsets, values={}, quantizations={})
        for index, name in enumerate(function.input):
            if node.has(index):
                inner.values[name] = node.value(index)
        for step in called_nodes(function, node.proto):
            try:
                self._bind(step, inner, depth + 1)
            except UnsupportedError as error:
                raise type(error)(str(error) or f"it needs {step.op_type}") from None
        present = itertools.takewhile(inner.values.__contains__, function.output)
        return [inner.values[name] for name in present]

    def _folded(self, node: NodeProto, scope: Scope, depth: int) -> list[Static] | None:
        inputs = [scope.values.get(name) for name in node.input if name]
        statics = [each for each in inputs if isinstance(each, Static)]
        if len(statics) < len(inputs) or operator_of(node) not in IMPORTERS:
            return None
        scratch = Scope(scope.opsets, scope.values, scope.quantizations)
        results = self._results(node, scratch, depth)
        if any(node.output[len(results) :]):
            return None
        limit = max([_ALWAYS_FOLDED, *(each.stored.size for each in statics)])
        evaluator = ConstantEvaluator(scratch.builder, partial(self._affords, limit))
        folded = []
        for each in results:
            if isinstance(each, Static):
                folded.append(each)
            elif (values := evaluator.value(each)) is not None:
                folded.append(Static(values))
        return folded if len(folded) == len(results) else None

    def _affords(self, limit: int, resolved: Resolved) -> bool:
        """Whether a layer is small enough to fold. If so, its cost is taken from the budget."""
        if resolved.op.lists_constants:  # folding would take layers from the list
            return False
        sizes = [info.size for info in resolved.outputs]
        if max(sizes) > limit or sum(sizes) + resolved.macs > self._elements_left:
            return False
        self._elements_left -= sum(sizes) + resolved.macs
        return True


def _type_of(node: ImportContext, index: int) -> TypeProto | None:
    if not node.has(index):
        return TypeProto()
    if (info := node.info(index)) is None:
        return None
    return helper.make_tensor_type_proto(code_of(info.dtype), list(map(int, info.shape)))


def _added_since(scope: Scope, count: int) -> list[Layer]:
    layers = scope.builder.layers
    added = itertools.islice(reversed(layers.values()), len(layers) - count)
    return [layer for layer in added if layer.id not in scope.constants.ids][::-1]


def _remove_since(scope: Scope, count: int) -> None:
    for layer in reversed(_added_since(scope, count)):
        scope.builder.remove(layer.id)


def _named_port(node: ImportContext, name: str, own: set[LayerId]) -> Port:
    """A port of its own for one of the file's tensors, which carries its name."""
    port = node.port(node.scope.values[name])
    if port.layer not in own or node.builder[port.layer].outputs[port.output].name:
        port = node.add(Identity(), port)
    outputs = list(node.builder[port.layer].outputs)
    outputs[port.output] = replace(outputs[port.output], name=name)
    node.builder.update(port.layer, outputs=tuple(outputs))
    return port


def _mark_spare(layers: list[Layer], results: Sequence[Value], scope: Scope) -> None:
    """Mark the layers of a node in use that lead nowhere. They stay, since recipes count them."""
    ports = (*results, *(port for layer in layers for port in layer.inputs))
    read = {port.layer for port in ports if isinstance(port, Port)}
    for layer in layers if results else ():
        if layer.id not in read:
            scope.builder.update(layer.id, is_spare=True)


def _name_layers(layers: list[Layer], name: str, scope: Scope) -> list[LayerId]:
    """Give the node's name to the layer that does its main work, and derive the others' from it."""
    main = max(reversed(layers), key=_importance, default=None)
    for index, layer in enumerate(layers):
        suffix = "" if layer is main else f"/{index}_{layer.op.type_name}"
        scope.builder.update(layer.id, name=name + suffix)
    return [layer.id for layer in layers]


def _importance(layer: Layer) -> tuple[bool, ...]:
    op = layer.op
    return (
        bool(layout_of(layer)) or any(slot.role is Role.WEIGHT for slot in op.slots),
        not isinstance(op, Conversion | Shape) and not op.moves_data,
    )
