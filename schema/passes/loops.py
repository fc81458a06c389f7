"""Control flow that is exported as such: one kind of loop as another, and subgraphs to write."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import Variation, dynamic_dims
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.subgraphs import Instance, NetworkSubgraph, Subgraph
from atrous.schema.layers.control import (
    Body,
    Call,
    ControlFlow,
    Loop,
    Scan,
    While,
    present,
    without_values,
)
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    LogicalBinary,
    Relation,
)
from atrous.schema.layers.indexing import Gather, StridedSlice
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.recurrent import UnidirectionalSequenceLstm
from atrous.schema.layers.reshaping import ExpandDims, Reshape, ReverseV2, Transpose
from atrous.schema.layers.sequences import SequenceLayer
from atrous.schema.passes.decompose import recurrent, sequences
from atrous.schema.passes.decompose.resizable import cast, size_of, zeros
from atrous.schema.passes.decompose.steps import MOST_UNROLLED
from atrous.schema.passes.inlining import OtherSizes
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.rewriter import Result, Rewriter, UnsupportedLayerError, is_a, rule
from atrous.schema.tensors import BOOL, INT64, Dimensions, TensorInfo


@rule
def while_as_loop(rw: Rewriter[While]) -> Result:
    """While(condition, body) -> Loop, with the condition called before it and after each body."""
    (condition, body), state = rw.op.bodies, rw.op.body_inputs(rw.inputs)
    builder, (_, _, *ports) = _with_inputs([TensorInfo((), INT64), TensorInfo((), BOOL), *state])
    following = _call(builder, body, ports, len(state))
    goes_on = builder.add(Reshape(()), *_call(builder, condition, following, 1))
    step = _subgraph(body.name, builder, [goes_on, *following])
    starts = rw.add(Reshape(()), rw.add(Call((condition,)), *rw.operands))
    loop = Loop((step,), carried=len(state))
    return rw.add_several(loop, None, starts, *rw.operands, like=rw.outputs)


@rule
def sequence_as_scan(rw: Rewriter[SequenceLayer | UnidirectionalSequenceLstm]) -> Result | None:
    """A recurrent layer -> Scan, if its length is dynamic or too great to unroll."""
    lengths = Variation(rw.network).courses(rw.network[rw.layer.id].inputs[0] or rw.x)[
        not rw.op.time_major
    ]
    if len(set(lengths)) == 1 and lengths[0] <= MOST_UNROLLED:
        return None
    return (sequences.scanned if is_a(rw, SequenceLayer) else recurrent.scanned_lstm)(rw)


def has_dynamic_length(network: Network) -> bool:
    """Whether a dynamic dimension sets how many steps a layer takes, or how many it stacks."""
    axes: list[tuple[Port | None, int]] = []
    for layer in network.order:
        match op := layer.op:
            case SequenceLayer() | UnidirectionalSequenceLstm():
                axes.append((layer.input(0), int(not op.time_major)))
            case Scan():
                axes.append((layer.input(op.carried), op.sequences[0][0]))
            case Loop() if op.stacked:
                axes.append((layer.port(op.carried), 0))
    if not axes:
        return False
    variation = Variation(network)
    courses = (variation.courses(port)[axis] for port, axis in axes if port and network.info(port))
    return any(len(set(each)) > 1 for each in courses)


@rule
def scan_as_loop(rw: Rewriter[Scan]) -> Result:
    """Scan -> Loop, which gathers its items by the iteration's number."""
    op, ports = rw.op, present(rw.operands)
    axes = {op.carried + at: axis for at, (axis, _) in enumerate(op.sequences)}
    builder, (index, condition, *inner) = _with_inputs(
        [TensorInfo((), INT64), TensorInfo((), BOOL), *without_values(present(rw.inputs))]
    )
    for (slot, axis), (_, backwards) in zip(axes.items(), op.sequences, strict=True):
        inner[slot] = builder.add(Gather(axis), inner[slot], index)
        ports[slot] = rw.add(ReverseV2((axis,)), ports[slot]) if backwards else ports[slot]
    results = _call(builder, op.bodies[0], inner, len(rw.outputs))
    step = _subgraph(op.bodies[0].name, builder, [condition, *results])
    length = size_of(rw, rw.port(op.carried), axes[op.carried] % rw.info(op.carried).rank)
    loop = Loop((step,), rolled=True, carried=op.carried, stacked=len(op.stacks))
    outputs = rw.add_several(loop, cast(rw, length, INT64), None, *ports, like=rw.outputs)
    for at, (axis, backwards) in enumerate(op.stacks, op.carried):
        y = rw.add(ReverseV2((0,)), outputs[at]) if backwards else outputs[at]
        order = list(range(1, rank := rw.outputs[at].rank))
        order.insert(axis % rank, 0)
        outputs[at] = rw.add(Transpose(tuple(order)), y) if order[0] else y
    return outputs


@rule
def loop_as_while(rw: Rewriter[Loop]) -> Result:
    """Loop -> While, whose state also holds the counter, the condition and all computed inputs.

    A stack has its full size from the start, and each iteration shifts its row in at the end.
    """
    body, carried = rw.op.bodies[0], rw.op.carried
    count, condition = rw.operands[:2]
    infos = OtherSizes(rw.network).body_inputs(rw.layer.id)
    given = len(infos)
    outer = [
        rw.constant(np.array(0, INT64)),
        condition or rw.constant(np.array(True)),
        *present(rw.operands[2:]),
        *_empty_stacks(rw),
        rw.add(Reshape(()), count) if count else rw.constant(np.array(np.iinfo(INT64).max)),
    ]
    infos += [*without_values(rw.outputs[carried:]), TensorInfo((), INT64)]
    passed = [slot for slot, info in enumerate(infos) if info.value is None]

    builder, ports = _with_inputs(infos)
    below = builder.add(Comparison(Relation.LESS), ports[0], ports[-1])
    test = _subgraph(
        f"{body.name}/condition", builder, [builder.add(LogicalBinary(), below, ports[1])]
    )

    builder, ports = _with_inputs(infos)
    goes_on, *state = _call(builder, body, ports[:given], 1 + carried + rw.op.stacked)
    index = builder.add(
        ElementwiseBinary(Binary.ADD), ports[0], builder.constant(np.array(1, INT64))
    )
    ports[: 2 + carried] = index, builder.add(Reshape(infos[1].shape), goes_on), *state[:carried]
    for slot, row in enumerate(state[carried:], given):
        longer = builder.add(Concat(0), ports[slot], builder.add(ExpandDims((0,)), row))
        ports[slot] = builder.add(StridedSlice((1,), (0,), (1,), (0,), end_mask=1), longer)
    step = _subgraph(body.name, builder, [ports[slot] for slot in passed])

    like = [infos[slot] for slot in passed]
    results = rw.add_several(
        While((test, step), rolled=True), *(outer[at] for at in passed), like=like
    )
    return [*results[2:][:carried], *results[-1 - rw.op.stacked : -1]]


def _empty_stacks(rw: Rewriter[Loop]) -> list[Port]:
    """Zeros in the shape of each stacked output. Dynamic sizes come from the count or an input."""
    if not rw.op.stacked:
        return []
    variation, count = Variation(rw.network), rw.network[rw.layer.id].input(0)
    counted = variation.courses(count, of_values=True) if count else []
    axes = {
        course: (rw.port(slot), axis)
        for slot, port in enumerate(rw.network[rw.layer.id].inputs)
        for axis, course in enumerate(variation.courses(port) if port else ())
    }

    def size(course: Dimensions) -> Port | int:
        if len(set(course)) == 1:
            return int(course[0])
        if course in counted:
            return cast(rw, rw.add(Reshape((1,)), rw.x))
        if course not in axes:
            rw.refuse(
                "the size of what it stacks is dynamic, and no input has it: "
                "give the input a fixed shape, as with --input-shape"
            )
        return size_of(rw, *axes[course])

    stacks = list(zip(rw.layer.ports, rw.outputs, strict=True))[rw.op.carried :]
    return [zeros(rw, [*map(size, variation.courses(port))], info) for port, info in stacks]


def for_export(network: Network, layer: LayerId) -> list[tuple[str, Instance]]:
    """A layer's subgraphs by name, each as a valid network of no format with outputs of its own."""
    op = network[layer].op
    assert isinstance(op, ControlFlow)
    if isinstance(op, Call) or not network.resolved(layer):
        raise UnsupportedLayerError("its subgraphs cannot be written, since shapes are not known")
    inputs, found = OtherSizes(network).body_inputs(layer), []
    for body in op.bodies:
        assert isinstance(body, Subgraph)
        inner, slots = body.instance(inputs, resizable=bool(dynamic_dims(network)))
        for problem in inner.analysis.problems:
            where = f"in subgraph '{body.name}', {inner.label(problem.layer)}"
            remedy = ". Set the input's shape, as with --input-shape" * bool(dynamic_dims(network))
            raise UnsupportedLayerError(f"{where}: {problem.message}{remedy}")
        named = [
            replace(each, name=f"{each.op.type_name.lower()}{number}")
            for number, each in enumerate((*inner.input_layers, *inner.output_layers))
        ]
        found.append((body.name, Instance(replace(inner.with_layers(*named), source=None), slots)))
    return found


def require_exported(name: str, legalization: Legalization) -> None:
    """Raise UnsupportedLayerError for the first refusal in a subgraph."""
    for layer, reason in legalization.refusals.items():
        where = f"in subgraph '{name}', {legalization.original.label(layer)}"
        raise UnsupportedLayerError(f"{where}: {reason}")


def _with_inputs(infos: Sequence[TensorInfo]) -> tuple[Builder, list[Port]]:
    """A new network with these tensors as inputs or, where their values are known, constants."""
    builder = Builder()
    return builder, [
        builder.input(info.shape, info.dtype, info.quantization)
        if info.value is None
        else builder.constant(info.value, info.quantization)
        for info in infos
    ]


def _call(builder: Builder, body: Body, inputs: Sequence[Port], outputs: int) -> list[Port]:
    return builder.put(Layer(body.name, Call((body,)), tuple(inputs), (Tensor(),) * outputs)).ports


def _subgraph(name: str, builder: Builder, outputs: Sequence[Port]) -> Subgraph:
    for port in outputs:
        builder.output(port)
    return NetworkSubgraph(name, builder.finish())
