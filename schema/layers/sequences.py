"""Recurrent layers over whole sequences, in one or both directions, with their gates stacked."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.axes import AxisMap, Effect
from atrous.schema.layers.operation import (
    Infos,
    Operation,
    Shapes,
    Slot,
    require,
    require_rank,
    weight,
)
from atrous.schema.layers.recurrent import Clip
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, Dimensions, TensorInfo, format_shape

LEVELS = 255  # the steps of a tensor that is quantized at run time


class Direction(StrEnum):
    """The order in which a recurrent layer reads its sequence."""

    FORWARD = "forward"
    REVERSE = "reverse"
    BIDIRECTIONAL = "bidirectional"

    @property
    def backwards(self) -> tuple[bool, ...]:
        """For each pass over the sequence, whether it starts at the end."""
        return (False, True) if self is Direction.BIDIRECTIONAL else (self is Direction.REVERSE,)


class _Cell(NamedTuple):
    """One direction's weights for the state."""

    matrix: Array
    bias: Array
    peepholes: Array | None


@dataclass(frozen=True)
class SequenceLayer(Operation):
    """What Rnn, Gru and SequenceLstm share.

    Weights are [directions, gates × units, inputs or units], and the bias is [directions, 2 ×
    gates × units]: that of the input, then that of the state.
    """

    abstract = True
    permutable = False
    category = Category.RECURRENT
    scale_rule = ScaleRule.FREE
    quantizable = False
    lists_constants = True
    gates: ClassVar[int]
    output_count = 2
    slots: ClassVar[tuple[Slot, ...]] = (
        Slot("x"),
        weight("weights"),
        weight("recurrent_weights"),
        weight("bias", optional=True),
        Slot("lengths", optional=True, is_index=True),
        Slot("state", optional=True),
    )
    direction: Direction = Direction.FORWARD
    time_major: bool = True  # if not, the batch comes first in the input, states and outputs
    clip: Clip = 0.0  # of each activation's input
    activation: Function = Function.TANH
    a: tuple[float, ...] = ()  # as in Activation, for each of ``functions``; 1 where it is missing
    b: tuple[float, ...] = ()

    @property
    def states(self) -> int:
        """How many tensors it carries from step to step."""
        return self.output_count - 1

    @property
    def functions(self) -> tuple[Function, ...]:
        """The activation functions: the gates' if it has gates, the candidate's, the output's."""
        return (self.activation,)

    @property
    def activations(self) -> list[Activation]:
        """The ``functions`` with their constants."""
        ones = (1.0,) * len(self.functions)
        return list(map(Activation, self.functions, self.a + ones, self.b + ones))

    def matrices(self, inputs: Sequence[Any]) -> tuple[Array, Array]:
        """The weights and recurrent weights as real numbers, given every input's values."""
        return inputs[1], inputs[2]

    def infer(self, *inputs: Any) -> Sequence[TensorInfo]:
        x: TensorInfo = inputs[0]
        require_rank(x, 3)
        require_rank(inputs[2], 3, "recurrent_weights")
        require(x.dtype.kind == "f" or x.quantization, f"it cannot compute with {x.dtype.name}")
        require(x.size and inputs[2].size, "an input is empty")
        units, passes = self._units(inputs[2].shape), len(self.direction.backwards)
        batch = x.shape[self.time_major]
        state = (passes, batch, units) if self.time_major else (batch, passes, units)
        shapes = self._weight_shapes(passes, units, x.shape[2])
        shapes |= {"lengths": (batch,), "state": state, "cell": state}
        for slot, info in zip(self.slots, inputs, strict=True):
            if info and (wanted := shapes.get(slot.name, info.shape)) != info.shape:
                message = f"is {format_shape(info.shape)}, not {format_shape(wanted)}"
                require(False, f"its {slot.name} {message}")
        sequence = (x.shape[0], *state) if self.time_major else (*x.shape[:2], passes, units)
        return x.with_shape(sequence), *[x.with_shape(state)] * self.states

    def evaluate(self, *inputs: Any) -> Sequence[Array]:
        x, _, _, bias, lengths, *rest = inputs
        given, peepholes = rest[: self.states], rest[2] if self.states > 1 else None
        if not self.time_major:
            x, *given = (each if each is None else each.swapaxes(0, 1) for each in (x, *given))
        (steps, batch, _), (weights, recurrent) = x.shape, self.matrices(inputs)
        passes, rows, units = recurrent.shape
        bias = np.zeros((passes, 2 * rows), x.dtype) if bias is None else bias
        lengths = np.full(batch, steps) if lengths is None else lengths
        require(((lengths >= 0) & (lengths <= steps)).all(), f"a length is not within 0 to {steps}")
        sequence = np.zeros((steps, passes, batch, units), x.dtype)
        last = np.zeros((self.states, passes, batch, units), x.dtype)
        for at, backwards in enumerate(self.direction.backwards):
            fed = self._operand(x) @ weights[at].T + bias[at, :rows]
            eyes = None if peepholes is None else peepholes[at].reshape(3, units)
            cell = _Cell(recurrent[at].T, bias[at, rows:], eyes)
            state = np.stack([last[0, at] if each is None else each[at] for each in given])
            for time in range(steps)[:: -1 if backwards else 1]:
                live = (time < lengths)[:, None]
                state = np.where(live, self._step(fed[time], state, cell), state)
                sequence[time, at] = np.where(live, state[0], 0)
            last[:, at] = np.where(lengths[:, None] > 0, state, 0)
        if self.time_major:
            return sequence, *last
        return sequence.transpose(2, 0, 1, 3), *last.swapaxes(1, 2)

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        x, weights, recurrent = filter(None, inputs[:3])
        return x.shape[0] * x.shape[1] * (weights.size + recurrent.size)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        time, batch = (0, 1) if self.time_major else (1, 0)
        return [
            AxisMap(batch, 2 * batch),
            AxisMap(time, time, Effect.MIXED),
            AxisMap(2, None, Effect.CONTRACTED),
            *(AxisMap(batch, batch, output=1 + state) for state in range(self.states)),
            *(
                AxisMap(0 if slot.name == "lengths" else batch, 2 * batch, slot=at)
                for at, (slot, shape) in enumerate(zip(self.slots, inputs, strict=False))
                if shape and slot.name in ("lengths", "state", "cell")
            ),
        ]

    def _units(self, recurrent: Dimensions) -> int:
        return recurrent[2]

    def _weight_shapes(self, passes: int, units: int, depth: int) -> dict[str, Dimensions]:
        rows = self.gates * units
        return {
            "weights": (passes, rows, depth),
            "recurrent_weights": (passes, rows, units),
            "bias": (passes, 2 * rows),
            "peepholes": (passes, 3 * units),
        }

    def _operand(self, x: Array) -> Array:
        """An input or a state, as the matrix products read it."""
        return x

    def _activated(self, index: int, total: Array) -> Array:
        bounded = np.clip(total, -self.clip, self.clip) if self.clip else total
        return self.activations[index].evaluate(bounded)

    def _step(self, fed: Array, state: Array, cell: _Cell) -> Sequence[Array]:
        """The next states. ``fed`` is what the input adds to the gates."""
        raise NotImplementedError


@dataclass(frozen=True)
class Rnn(SequenceLayer):
    """A plain recurrent layer over [time, batch, inputs].

    The outputs are the sequence, [time, directions, batch, units], and the last state.
    """

    gates = 1

    def _step(self, fed: Array, state: Array, cell: _Cell) -> Sequence[Array]:
        return [self._activated(0, fed + state[0] @ cell.matrix + cell.bias)]


@dataclass(frozen=True)
class Gru(SequenceLayer):
    """A gated recurrent unit, with outputs as Rnn. Its gates are update, reset and candidate."""

    gates = 3
    gate_activation: Function = Function.SIGMOID
    reset_after: bool = False  # the reset gate scales the state's product, as in PyTorch and Keras

    @property
    def functions(self) -> tuple[Function, ...]:
        return self.gate_activation, self.activation

    def _step(self, fed: Array, state: Array, cell: _Cell) -> Sequence[Array]:
        old, edge = state[0], 2 * state.shape[-1]
        recalled = old @ cell.matrix + cell.bias
        update, reset = np.split(self._activated(0, (fed + recalled)[:, :edge]), 2, 1)
        if self.reset_after:
            kept = reset * recalled[:, edge:]
        else:
            kept = (reset * old) @ cell.matrix[:, edge:] + cell.bias[edge:]
        return [(1 - update) * self._activated(1, fed[:, edge:] + kept) + update * old]


@dataclass(frozen=True)
class SequenceLstm(SequenceLayer):
    """An LSTM with outputs as Rnn, and the last cell. Its gates are input, output, forget, cell."""

    gates = 4
    output_count = 3
    slots: ClassVar[tuple[Slot, ...]] = (
        *SequenceLayer.slots,
        Slot("cell", optional=True),
        weight("peepholes", optional=True),
    )
    gate_activation: Function = Function.SIGMOID
    output_activation: Function = Function.TANH
    coupled: bool = False  # the forget gate is one minus the input gate

    @property
    def functions(self) -> tuple[Function, ...]:
        return self.gate_activation, self.activation, self.output_activation

    def _step(self, fed: Array, state: Array, cell: _Cell) -> Sequence[Array]:
        totals = np.split(fed + self._operand(state[0]) @ cell.matrix + cell.bias, 4, 1)

        def gate(index: int, memory: Array) -> Array:
            seen = 0 if cell.peepholes is None else cell.peepholes[index] * memory
            return self._activated(0, totals[index] + seen)

        admit = gate(0, state[1])
        keep = 1 - admit if self.coupled else gate(2, state[1])
        memory = keep * state[1] + admit * self._activated(1, totals[3])
        return gate(1, memory) * self.activations[2].evaluate(memory), memory


@dataclass(frozen=True)
class DynamicQuantizedLstm(SequenceLstm):
    """A SequenceLstm with 8-bit weights, [directions, inputs or units, 4 × units].

    Its input, and its state at each step, are rounded to 8 bits of their own range.
    """

    slots = (
        *SequenceLstm.slots,
        *map(weight, ("scale", "zero_point", "recurrent_scale", "recurrent_zero_point")),
    )

    def infer(self, *inputs: Any) -> Sequence[TensorInfo]:
        outputs = super().infer(*inputs)
        passes, _, rows = inputs[1].shape
        sizes = {info.size for info in inputs[8:]}
        require(sizes <= {passes, passes * rows}, "its scales do not go with its weights")
        return outputs

    def matrices(self, inputs: Sequence[Any]) -> tuple[Array, Array]:
        def real(stored: Array, scale: Array, zero_point: Array) -> Array:
            shape = len(stored), -1, 1
            steps = stored.swapaxes(1, 2).astype(scale.dtype) - zero_point.reshape(shape)
            return np.asarray(steps * scale.reshape(shape))

        return real(inputs[1], *inputs[8:10]), real(inputs[2], *inputs[10:12])

    def _units(self, recurrent: Dimensions) -> int:
        return recurrent[1]

    def _weight_shapes(self, passes: int, units: int, depth: int) -> dict[str, Dimensions]:
        return super()._weight_shapes(passes, units, depth) | {
            "weights": (passes, depth, 4 * units),
            "recurrent_weights": (passes, units, 4 * units),
        }

    def _operand(self, x: Array) -> Array:
        low, high = x.min(initial=0), x.max(initial=0)
        scale = (high - low) / LEVELS or 1
        first = np.rint(low / scale)
        return np.asarray(np.clip(np.rint(x / scale), first, first + LEVELS) * scale)
