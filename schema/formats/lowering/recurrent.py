"""LSTMs, as dense and element-wise layers."""

from collections.abc import Mapping

from atrous.schema.formats.lowering.arithmetic import ADD, MUL, SUB, clamped, standardised
from atrous.schema.formats.lowering.site import Site
from atrous.schema.formats.lowering.types import computes_fractions
from atrous.schema.graph import Port
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.joining import Concat, Stack
from atrous.schema.layers.recurrent import CellActivation, Lstm, QuantizedLstm
from atrous.schema.layers.reshaping import Squeeze

_ACTIVATIONS = {
    CellActivation.TANH: Activation(Function.TANH),
    CellActivation.SIGMOID: Activation(Function.SIGMOID),
    CellActivation.RELU: Activation(Function.RELU),
    CellActivation.RELU6: Activation(Function.BOUNDED_RELU, 6.0, 0.0),
}
_LEAST_VARIANCE = 1e-20  # keeps 0 / 0 away, and changes nothing else


@computes_fractions
def unrolled_lstm(site: Site) -> list[Port]:
    """An Lstm, a QuantizedLstm, or each step of a UnidirectionalSequenceLstm."""
    given = site.op.by_slot(site.operands)
    if isinstance(site.op, QuantizedLstm):
        output, cell, _ = _step(site, Lstm(), given)
        return [cell, output]
    if isinstance(site.op, Lstm):
        output, cell, scratch = _step(site, site.op, given)
        return [
            site.reshape(site.add(Concat(0), *scratch), site.output.shape),
            output,
            cell,
            output,
        ]
    axis, sequence = int(not site.op.time_major), []
    for time in range(site.info().shape[axis]):
        given["x"] = site.add(Squeeze((axis,)), site.slice(site.x, axis, time, time + 1))
        given["output_state"], given["cell_state"], _ = _step(site, site.op, given)
        sequence.append(given["output_state"])
    return [given["output_state"], given["cell_state"], site.add(Stack(axis), *sequence)]


def _step(site: Site, op: Lstm, given: Mapping[str, Port]) -> tuple[Port, Port, list[Port]]:
    def gate(name: str, cell: Port, function: CellActivation = CellActivation.SIGMOID) -> Port:
        bias, norm = given[f"{name}_bias"], given.get(f"{name}_norm")
        fed = site.add(
            FullyConnected(), given["x"], given[f"input_to_{name}"], None if norm else bias
        )
        recalled = site.add(FullyConnected(), given["output_state"], given[f"recurrent_to_{name}"])
        total = site.binary(ADD, fed, recalled)
        if peephole := given.get(f"cell_to_{name}"):
            total = site.binary(ADD, total, site.binary(MUL, cell, peephole))
        if norm:
            scaled = site.binary(MUL, standardised(site, total, (1,), _LEAST_VARIANCE), norm)
            total = site.binary(ADD, scaled, bias)
        return activated(total, function)

    def activated(x: Port, function: CellActivation) -> Port:
        return site.add(_ACTIVATIONS[function], x) if function in _ACTIVATIONS else x

    def clipped(x: Port, limit: float) -> Port:
        return clamped(site, x, -limit, limit) if limit else x

    old, coupled = given["cell_state"], "input_to_input" not in given
    keep, candidate = gate("forget", old), gate("cell", old, op.activation)
    admit = site.binary(SUB, 1, keep) if coupled else gate("input", old)
    cell = site.binary(ADD, site.binary(MUL, keep, old), site.binary(MUL, admit, candidate))
    cell = clipped(cell, op.cell_clip)
    exposed = candidate if op.activation is CellActivation.NONE else activated(cell, op.activation)
    output = hidden = site.binary(MUL, gate("output", cell), exposed)
    if "projection" in given:
        output = site.add(
            FullyConnected(), hidden, given["projection"], given.get("projection_bias")
        )
        output = clipped(output, op.projection_clip)
    return output, cell, [exposed, admit, hidden] if coupled else [admit, exposed, keep, hidden]
