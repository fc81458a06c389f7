"""The importers of control flow, composites and variables."""

from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.import_context import ImportContext, TensorImporter, imports
from atrous.schema.formats.tflite.records import UnsupportedError
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.ir.inference import infer_layer
from atrous.schema.ir.queries import Graph
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.control import Call, ControlFlow, If, While
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.variables import (
    AssignVariable,
    CallOnce,
    ReadVariable,
    Stateful,
    Variable,
)
from atrous.schema.passes.constants import ConstantEvaluator
from atrous.schema.tensors import Array

_MAX_VARIABLE_BYTES = 2**31


@imports("IF")
def _if(context: ImportContext) -> None:
    options = _options(context.origin.record.builtinOptions, schema.IfOptionsT)
    _control_flow(context, If(), options.thenSubgraphIndex, options.elseSubgraphIndex)


@imports("WHILE")
def _while(context: ImportContext) -> None:
    options = _options(context.origin.record.builtinOptions, schema.WhileOptionsT)
    _control_flow(context, While(), options.condSubgraphIndex, options.bodySubgraphIndex)


@imports("STABLEHLO_COMPOSITE")
def _composite(context: ImportContext) -> None:
    options = _options(context.origin.record.builtinOptions2, schema.StableHLOCompositeOptionsT)
    _control_flow(context, Call(kind=context.kind), options.decompositionSubgraphIndex)


def _control_flow(context: ImportContext, op: ControlFlow, *indices: int) -> None:
    bodies = tuple(map(context.tensors.subgraph, indices))
    if any(isinstance(layer.op, Stateful) for body in bodies for layer in body.network.order):
        raise UnsupportedError("a subgraph of it uses variables")
    if isinstance(op, While) and len(bodies[0].network.output_layers) != 1:
        raise UnsupportedError("its condition is not one tensor")
    outputs = tuple(map(context.tensors.declared, context.outputs))
    _add(context, replace(op, bodies=bodies), context.ports(), outputs)


@imports("CALL_ONCE")
def _call_once(context: ImportContext) -> None:
    _initial_values(context.tensors, context.origin.record)
    _add(context, CallOnce(), [], ())


@imports("VAR_HANDLE")
def _variable(context: ImportContext) -> None:
    tensors, model = context.tensors, context.tensors.container.model
    options = _options(context.origin.record.builtinOptions, schema.VarHandleOptionsT)
    key = f"{records.text(options.container)}/{records.text(options.sharedName)}"
    initial, typed = None, list[int]()
    for record in tensors.container.subgraph.operators:
        name = records.operator_name(model.operatorCodes[record.opcodeIndex])
        if name == "CALL_ONCE":
            initial = _initial_values(tensors, record).get(key, initial)
        elif name in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            operands = records.numbers(record.inputs) + records.numbers(record.outputs)
            typed += operands[1:2] if operands[:1] == context.outputs else ()
    info = next(filter(None, map(tensors.stored_info, typed)), None)
    if info is None or info.nbytes > _MAX_VARIABLE_BYTES:
        raise UnsupportedError("its size is not known, or is over 2 GiB")
    if initial is None:  # as in TFLite Micro; LiteRT wants it assigned before it is read
        initial = np.zeros(info.shape, info.dtype)
    if (initial.shape, initial.dtype) != (info.shape, info.dtype):
        raise UnsupportedError("its size or type changes")
    _add(context, Variable(key, Constant(initial), info.quantization), [], (Tensor(context.name),))


@imports("READ_VARIABLE")
def _read(context: ImportContext) -> None:
    assigned = context.tensors.assigned.get(_key(context.tensors.builder, context.port(0)))
    inputs = [context.port(0), *filter(None, [assigned])]
    _add(context, ReadVariable(), inputs, tuple(map(context.tensors.declared, context.outputs)))


@imports("ASSIGN_VARIABLE")
def _assign(context: ImportContext) -> None:
    key = _key(context.tensors.builder, context.port(0))
    _add(context, AssignVariable(), [context.port(0), context.port(1)], ())
    context.tensors.assigned[key] = context.port(1)


def _key(graph: Graph, handle: Port | None) -> str:
    op = graph[handle.layer].op if handle else None
    if not isinstance(op, Variable):
        raise UnsupportedError("its variable is not known")
    return op.key


def _initial_values(tensors: TensorImporter, call: Any) -> dict[str, Array]:
    """What the subgraph of a CALL_ONCE assigns to each variable."""
    index = _options(call.builtinOptions, schema.CallOnceOptionsT).initSubgraphIndex
    network = tensors.subgraph(index).network
    for problem in network.analysis.problems:
        raise UnsupportedError(f"in the subgraph that initializes variables, {problem.message}")
    constants, values = ConstantEvaluator(network), {}
    for layer in network.order:
        if isinstance(layer.op, AssignVariable):
            if (value := constants.value(layer.input(1))) is None:
                raise UnsupportedError("the initial value of a variable is not a constant")
            values[_key(network, layer.input(0))] = value
    return values


def _options(stored: Any, table: type) -> Any:
    if not isinstance(stored, table):
        raise UnsupportedError("it lacks its options")
    return stored


def _add(
    context: ImportContext, op: Operation, inputs: list[Port], outputs: tuple[Tensor, ...]
) -> None:
    """Add the operator's one layer. If that has a problem, it is better kept as it is: opaque."""
    layer = Layer(context.name, op, tuple(inputs), outputs, context.origin)
    given = tuple(map(context.tensors.builder.info, inputs))
    if None in given:
        raise UnsupportedError("the shapes of its inputs are not known")
    if (problem := infer_layer(layer, given).problem) and not problem.runs:
        raise UnsupportedError(problem.message)
    context.layers.append(layer)
    context.results += layer.ports
