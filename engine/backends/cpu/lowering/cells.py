"""Each recurrent layer in the one form that the kernel runs."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.cpu.kernels.recurrent import Curve, Kind
from atrous.engine.backends.cpu.lowering.codes import as_float32, bounds
from atrous.engine.backends.cpu.lowering.elementwise import formula_of
from atrous.engine.planner import Node, Value
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.recurrent import GATES, CellActivation, Recurrent
from atrous.schema.layers.sequences import Gru, SequenceLayer, SequenceLstm
from atrous.schema.tensors import Array, TensorInfo

_CELL_ACTIVATIONS = {
    CellActivation.TANH: Activation(Function.TANH),
    CellActivation.SIGMOID: Activation(Function.SIGMOID),
    CellActivation.RELU: Activation(Function.RELU),
    CellActivation.RELU6: Activation(Function.BOUNDED_RELU, 6.0, 0.0),
}

# A matrix or a vector for each of the kernel's gates. None is zeros.
Gates = Sequence[Array | None]


class Cell(NamedTuple):
    """One direction of a layer. Matrices are [units, inputs]."""

    kind: Kind
    units: int
    outputs: int
    weights: Gates
    recurrent: Gates
    bias: Gates
    recurrent_bias: Gates
    curves: Sequence[Curve]
    peepholes: Gates = ()
    projection: Array | None = None
    projection_bias: Array | None = None
    cell_clip: float = math.inf
    projection_clip: float = math.inf
    norms: Gates = ()  # factors for the standardized gates, then their biases


def activations_of(op: object) -> list[Activation] | None:
    """Those of the gates, the candidate and the output; None unless the kernel has them all."""
    if isinstance(op, SequenceLayer):
        listed = op.activations
        found = [listed[0], listed[min(1, len(listed) - 1)], listed[-1]]
        return found if all(map(formula_of, found)) else None
    own = _CELL_ACTIVATIONS.get(getattr(op, "activation", CellActivation.TANH))
    return [Activation(Function.SIGMOID), own, own] if own else None


def _limit(clip: float) -> float:
    return as_float32(clip) or math.inf


def _curves(op: object, clip: float = 0.0) -> list[Curve]:
    curves = []
    for activation, limit in zip(activations_of(op) or (), (clip, clip, 0.0), strict=True):
        formula = formula_of(activation)
        assert formula
        curves.append(Curve(*formula[:3], *bounds(TensorInfo(()), formula.clamp), _limit(limit)))
    return curves


def _reals(node: Node) -> Callable[[str], Array | None]:
    named: dict[str, Value | None] = {
        slot.name: value for slot, value in zip(node.op.slots, node.inputs, strict=False)
    }
    return lambda name: value.real() if (value := named.get(name)) else None


def of_sequence(node: Node, direction: int) -> Cell:
    op, real = node.op, _reals(node)
    assert isinstance(op, SequenceLayer)
    units = node.operand(2).shape[2]
    kind, order = Kind.RNN, list(range(op.gates))
    if isinstance(op, Gru):
        kind = Kind.GRU_RESET_AFTER if op.reset_after else Kind.GRU
    elif isinstance(op, SequenceLstm):
        kind, order = Kind.LSTM_FORGET_FOLLOWS if op.coupled else Kind.LSTM, [0, 2, 3, 1]

    def gates(name: str, first: int = 0) -> Gates:
        stacked = real(name)
        parts = [] if stacked is None else np.split(stacked[direction], stacked.shape[1] // units)
        return [parts[first + each] if first + each < len(parts) else None for each in order]

    matrices, biases = (
        (gates("weights"), gates("recurrent_weights")),
        (gates("bias"), gates("bias", op.gates)),
    )
    peepholes = () if real("peepholes") is None else gates("peepholes")
    return Cell(kind, units, units, *matrices, *biases, _curves(op, op.clip), peepholes)


def of_lstm(node: Node) -> Cell:
    op, real = node.op, _reals(node)
    assert isinstance(op, Recurrent)
    given = op.by_slot(node.inputs)
    weights, recurrent, bias, peepholes, norms = (
        [real(form.format(gate)) for gate in GATES]
        for form in ("input_to_{}", "recurrent_to_{}", "{}_bias", "cell_to_{}", "{}_norm")
    )
    projects, normalizes, none = "projection" in given, "cell_norm" in given, [None] * len(GATES)
    return Cell(
        Kind.LSTM if "input_to_input" in given else Kind.LSTM_INPUT_FOLLOWS,
        given["cell_state"].shape[1],
        given["output_state"].shape[1],
        weights,
        recurrent,
        none if normalizes else bias,
        none,
        _curves(op),
        peepholes if "cell_to_output" in given else (),
        real("projection"),
        real("projection_bias"),
        _limit(getattr(op, "cell_clip", 0.0)),
        _limit(getattr(op, "projection_clip", 0.0) if projects else 0.0),
        [*norms, *bias] if normalizes else (),
    )
