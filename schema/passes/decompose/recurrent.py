"""LSTMs, as dense and element-wise layers."""

from collections.abc import Mapping

from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.recurrent import (
    CellActivation,
    Lstm,
    QuantizedLstm,
    UnidirectionalSequenceLstm,
)
from atrous.schema.passes.decompose import steps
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
    return _sequence(rw, rw.op, loops=False)


@computes_fractions
def scanned_lstm(rw: Rewriter[UnidirectionalSequenceLstm]) -> list[Port]:
    """A UnidirectionalSequenceLstm as a Scan, which holds for any number of steps."""
    return _sequence(rw, rw.op, loops=True)


def _sequence(rw: Rewriter, op: UnidirectionalSequenceLstm, *, loops: bool) -> list[Port]:
    given, names = op.by_slot(rw.operands), ("output_state", "cell_state")

    def step(x: Port, state: list[Port]) -> list[Port]:
        output, cell, _ = _step(rw, op, given | dict(zip(names, state, strict=True), x=x))
        return [output, output, cell]

    repeat, first = steps.scan if loops else steps.unroll, [given[name] for name in names]
    sequence, *state = repeat(rw, step, rw.x, first, int(not op.time_major))
    return [*state, sequence]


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
