"""Control flow that is exported as such: one kind of loop as another, and subgraphs to write."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import dynamic_dims
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.subgraphs import Instance, NetworkSubgraph, Subgraph
from atrous.schema.layers.control import Body, Call, ControlFlow, Loop, Scan, While, present
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    LogicalBinary,
    Relation,
)
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.passes.inlining import WHY_NOT_INLINED, OtherSizes
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.rewriter import Result, Rewriter, UnsupportedLayerError, is_a, rule
from atrous.schema.tensors import BOOL, INT64, TensorInfo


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
def loop_as_while(rw: Rewriter[Loop | Scan]) -> Result:
    """Loop -> While, whose state also holds the counter, the condition and all computed inputs."""
    if not is_a(rw, Loop) or rw.op.stacked:
        rw.refuse(f"WHILE cannot stack its results, and {WHY_NOT_INLINED}")
    body, carried = rw.op.bodies[0], rw.op.carried
    count, condition = rw.operands[:2]
    infos = OtherSizes(rw.network).body_inputs(rw.layer.id)
    outer = [
        rw.constant(np.array(0, INT64)),
        condition or rw.constant(np.array(True)),
        *present(rw.operands[2:]),
        rw.add(Reshape(()), count) if count else rw.constant(np.array(np.iinfo(INT64).max)),
    ]
    infos.append(TensorInfo((), INT64))
    passed = [slot for slot, info in enumerate(infos) if info.value is None]

    builder, ports = _with_inputs(infos)
    below = builder.add(Comparison(Relation.LESS), ports[0], ports[-1])
    test = _subgraph(
        f"{body.name}/condition", builder, [builder.add(LogicalBinary(), below, ports[1])]
    )

    builder, ports = _with_inputs(infos)
    goes_on, *state = _call(builder, body, ports[:-1], 1 + carried + rw.op.stacked)
    index = builder.add(
        ElementwiseBinary(Binary.ADD), ports[0], builder.constant(np.array(1, INT64))
    )
    ports[: 2 + carried] = index, builder.add(Reshape(infos[1].shape), goes_on), *state
    step = _subgraph(body.name, builder, [ports[slot] for slot in passed])

    like = [infos[slot] for slot in passed]
    return rw.add_several(While((test, step)), *(outer[at] for at in passed), like=like)[2:][
        :carried
    ]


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
