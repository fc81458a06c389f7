"""LSTMs, as dense and element-wise layers."""

from collections.abc import Mapping

from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.joining import Concat, Stack
from atrous.schema.layers.recurrent import (
    CellActivation,
    Lstm,
    QuantizedLstm,
    UnidirectionalSequenceLstm,
)
from atrous.schema.layers.reshaping import Squeeze
from atrous.schema.passes.decompose.arithmetic import ADD, MUL, SUB, clamped, standardized
from atrous.schema.passes.decompose.types import computes_fractions
from atrous.schema.passes.rewriter import Rewriter

_ACTIVATIONS = {
    CellActivation.TANH: Activation(Function.TANH),
    CellActivation.SIGMOID: Activation(Function.SIGMOID),
    CellActivation.RELU: Activation(Function.RELU),
    CellActivation.RELU6: Activation(Function.BOUNDED_RELU, 6.0, 0.0),
}
_LEAST_VARIANCE = 1e-20  # keeps 0 / 0 away, and changes nothing else


@computes_fractions
def unrolled_lstm(rw: Rewriter[Lstm | QuantizedLstm | UnidirectionalSequenceLstm]) -> list[Port]:
    """An Lstm, a QuantizedLstm, or each step of a UnidirectionalSequenceLstm."""
    given = rw.op.by_slot(rw.operands)
    if isinstance(rw.op, QuantizedLstm):
        output, cell, _ = _step(rw, Lstm(), given)
        return [cell, output]
    if isinstance(rw.op, Lstm):
        output, cell, scratch = _step(rw, rw.op, given)
        return [rw.reshape(rw.add(Concat(0), *scratch), rw.output.shape), output, cell, output]
    axis, sequence = int(not rw.op.time_major), []
    for time in range(rw.info().shape[axis]):
        given["x"] = rw.add(Squeeze((axis,)), rw.slice(rw.x, axis, time, time + 1))
        given["output_state"], given["cell_state"], _ = _step(rw, rw.op, given)
        sequence.append(given["output_state"])
    return [given["output_state"], given["cell_state"], rw.add(Stack(axis), *sequence)]


def _step(
    rw: Rewriter, op: Lstm | UnidirectionalSequenceLstm, given: Mapping[str, Port]
) -> tuple[Port, Port, list[Port]]:
    def gate(name: str, cell: Port, function: CellActivation = CellActivation.SIGMOID) -> Port:
        bias, norm = given[f"{name}_bias"], given.get(f"{name}_norm")
        fed = rw.add(
            FullyConnected(), given["x"], given[f"input_to_{name}"], None if norm else bias
        )
        recalled = rw.add(FullyConnected(), given["output_state"], given[f"recurrent_to_{name}"])
        total = rw.binary(ADD, fed, recalled)
        if peephole := given.get(f"cell_to_{name}"):
            total = rw.binary(ADD, total, rw.binary(MUL, cell, peephole))
        if norm:
            scaled = rw.binary(MUL, standardized(rw, total, (1,), _LEAST_VARIANCE), norm)
            total = rw.binary(ADD, scaled, bias)
        return activated(total, function)

    def activated(x: Port, function: CellActivation) -> Port:
        return rw.add(_ACTIVATIONS[function], x) if function in _ACTIVATIONS else x

    def clipped(x: Port, limit: float) -> Port:
        return clamped(rw, x, -limit, limit) if limit else x

    old, coupled = given["cell_state"], "input_to_input" not in given
    keep, candidate = gate("forget", old), gate("cell", old, op.activation)
    admit = rw.binary(SUB, 1, keep) if coupled else gate("input", old)
    cell = rw.binary(ADD, rw.binary(MUL, keep, old), rw.binary(MUL, admit, candidate))
    cell = clipped(cell, op.cell_clip)
    exposed = candidate if op.activation is CellActivation.NONE else activated(cell, op.activation)
    output = hidden = rw.binary(MUL, gate("output", cell), exposed)
    if "projection" in given:
        output = rw.add(FullyConnected(), hidden, given["projection"], given.get("projection_bias"))
        output = clipped(output, op.projection_clip)
    return output, cell, [exposed, admit, hidden] if coupled else [admit, exposed, keep, hidden]
