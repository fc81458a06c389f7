"""The time steps of a recurrent layer: one after another, or as the subgraph of a Scan."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Port
from atrous.schema.ir.subgraphs import NetworkSubgraph
from atrous.schema.layers.control import Scan
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Stack
from atrous.schema.layers.reshaping import Identity, Squeeze
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import INT32, TensorInfo

MOST_UNROLLED = 2048
# From one item of the sequence and the states, it makes a result and the next states.
Step = Callable[[Port, list[Port]], list[Port]]


def unroll(
    rw: Rewriter, step: Step, sequence: Port, state: list[Port], axis: int, backwards: bool = False
) -> list[Port]:
    """The stacked results and the last states, by a copy of the step for each item."""
    results, order = [], -1 if backwards else 1
    for time in range(rw.info().shape[axis])[::order]:
        item = rw.add(Squeeze((axis,)), rw.slice(sequence, axis, time, time + 1))
        result, *state = step(item, state)
        results.append(result)
    return [rw.add(Stack(axis), *results[::order]), *state]


def scan(
    rw: Rewriter, step: Step, sequence: Port, state: list[Port], axis: int, backwards: bool = False
) -> list[Port]:
    """As ``unroll``, by a Scan. The step is built once, on stand-ins, and moved into that."""
    held = [rw.add(Identity(), each) for each in state]
    item = rw.add(Gather(axis), sequence, rw.constant(np.array(0, INT32)))
    start = len(rw.added)
    result, *following = step(item, held)
    layers = [rw.builder[each] for each in rw.added[start:]]
    own = {*held, item, *(port for layer in layers for port in layer.ports)}
    read = (port for layer in layers for port in layer.inputs if port and port not in own)
    outer, body = list(dict.fromkeys(read)), Builder()
    inputs = {}
    for port in (*held, item, *outer):
        info = rw.builder.info(port)
        assert info
        inputs[port] = body.input(info.shape, info.dtype, info.quantization)
    for layer in layers:
        ports = tuple(port and inputs.get(port, port) for port in layer.inputs)
        body.put(replace(layer, inputs=ports))
    for port in (*following, result):
        body.output(port)
    bodies, along = (NetworkSubgraph("step", body.finish()),), ((axis, backwards),)
    op = Scan(bodies, rolled=True, carried=len(state), sequences=along, stacks=along)
    like: Sequence[TensorInfo | None] = [None] * (len(state) + 1)
    *state, stacked = rw.add_several(op, *state, sequence, *outer, like=like)
    return [stacked, *state]
