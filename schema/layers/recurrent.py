"""Long short-term memory, in Arm NN's four forms.

Which weights are connected decides the variant. Without the input gate's, that gate is one minus
the forget gate (CIFG). Peepholes, projection and layer normalization are each on if theirs are.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, TypeVar

import numpy as np

from atrous.schema.layers.activation import sigmoid
from atrous.schema.layers.axes import (
    AxisMap,
    Effect,
)
from atrous.schema.layers.operation import (
    Infos,
    Operation,
    Shapes,
    Slot,
    require,
    require_numbers,
    require_rank,
    weight,
)
from atrous.schema.layers.parameters import Bounds
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import (
    INT8,
    INT16,
    Array,
    DType,
    Quantization,
    TensorInfo,
    format_shape,
)

T = TypeVar("T")
Clip = Annotated[float, Bounds(0)]  # 0 is off
Scale = Annotated[float, Bounds(0)]

GATES = ("input", "forget", "cell", "output")
_GATE_WEIGHTS = tuple(
    form.format(gate) for form in ("input_to_{}", "recurrent_to_{}", "{}_bias") for gate in GATES
)
_INPUT_GATE = _GATE_WEIGHTS[::4]
_PEEPHOLES = ("cell_to_input", "cell_to_forget", "cell_to_output")
_NORMS = tuple(f"{gate}_norm" for gate in GATES)
_WEIGHT_SLOTS = (
    *(weight(name, optional=name in _INPUT_GATE) for name in _GATE_WEIGHTS),
    *(weight(name, optional=True) for name in (*_PEEPHOLES, *_NORMS)),
    weight("projection", optional=True),
    weight("projection_bias", optional=True),
)


class CellActivation(StrEnum):
    """The functions that a recurrent cell can apply."""

    TANH = "TanH"
    SIGMOID = "Sigmoid"
    RELU = "ReLu"
    RELU6 = "ReLu6"
    NONE = "None"


_ACTIVATIONS: dict[CellActivation, Callable[[Array], Array]] = {
    CellActivation.TANH: np.tanh,
    CellActivation.SIGMOID: sigmoid,
    CellActivation.RELU: lambda x: np.maximum(x, 0),
    CellActivation.RELU6: lambda x: np.clip(x, 0, 6),
    CellActivation.NONE: lambda x: x,
}


def _clipped(x: Array, limit: float) -> Array:
    return np.clip(x, -limit, limit) if limit else x


def _standardized(x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    variance = np.square(centred).mean(-1, keepdims=True)
    return np.asarray(centred / np.sqrt(np.where(variance == 0, 1e-8, variance)))


@dataclass(frozen=True)
class Recurrent(Operation):
    """What all LSTMs share. Matrices are [units, inputs]."""

    abstract = True
    permutable = False
    category = Category.RECURRENT
    scale_rule = ScaleRule.FREE
    quantizable = False
    slots = (Slot("x"), Slot("output_state"), Slot("cell_state"), *_WEIGHT_SLOTS)

    def by_slot(self, inputs: Sequence[T | None]) -> dict[str, T]:
        """The inputs that are connected, by name."""
        pairs = zip(self.slots, inputs, strict=False)
        return {slot.name: each for slot, each in pairs if each is not None}

    def macs(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> int:
        x, _, _, *weights = filter(None, inputs)
        return x.size // x.shape[-1] * sum(each.size for each in weights if each.rank == 2)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return []

    def _states(self, inputs: Infos, rank: int = 2, batch_axis: int = 0) -> list[TensorInfo]:
        """Check every input, and return the new output state and cell state."""
        given = self.by_slot(inputs)
        x, states = given.pop("x"), [given["output_state"], given["cell_state"]]
        require_numbers(x)
        require_rank(x, rank)
        require_rank(states[0], 2, "output_state")
        require_rank(states[1], 2, "cell_state")
        require(all(each.size for each in (x, *states)), "an input is empty")
        batch, outputs, units = x.shape[batch_axis], states[0].shape[1], states[1].shape[1]
        shapes = {
            "output_state": (batch, outputs),
            "cell_state": (batch, units),
            "projection": (outputs, units),
            "projection_bias": (outputs,),
            **{f"input_to_{gate}": (units, x.shape[-1]) for gate in GATES},
            **{f"recurrent_to_{gate}": (units, outputs) for gate in GATES},
        }
        for name, info in given.items():
            wanted = shapes.get(name, (units,))
            message = f"its {name} is {format_shape(info.shape)}, not {format_shape(wanted)}"
            require(info.shape == wanted, message)
        require(
            "projection" in given or (outputs == units and "projection_bias" not in given),
            f"it has no projection from its {units} units to its {outputs} outputs",
        )
        _require_whole_groups(given)
        return [state.with_shape(state.shape) for state in states]


def _require_whole_groups(given: Mapping[str, TensorInfo]) -> None:
    coupled = "input_to_input" not in given
    for group in (_INPUT_GATE, _PEEPHOLES, _NORMS):
        needed = set(group[1:] if coupled and group is not _INPUT_GATE else group)
        present = given.keys() & set(group)
        names = ", ".join(name for name in group if name in needed)
        require(present in (set(), needed), f"it takes all or none of {names}, and no others")


def _step(
    given: Mapping[str, Array],
    activation: CellActivation = CellActivation.TANH,
    cell_clip: float = 0.0,
    projection_clip: float = 0.0,
) -> tuple[Array, Array, list[Array]]:
    """The new output and cell states, and what Arm NN leaves in its scratch buffer."""

    def gate(name: str, cell: Array) -> Array:
        total: Array = given["x"] @ given[f"input_to_{name}"].T
        total = total + given["output_state"] @ given[f"recurrent_to_{name}"].T
        if f"cell_to_{name}" in given:
            total = total + cell * given[f"cell_to_{name}"]
        if f"{name}_norm" in given:
            total = _standardized(total) * given[f"{name}_norm"]
        return np.asarray(total + given[f"{name}_bias"])

    activate, old, coupled = (
        _ACTIVATIONS[activation],
        given["cell_state"],
        "input_to_input" not in given,
    )
    keep, candidate = sigmoid(gate("forget", old)), activate(gate("cell", old))
    admit = 1 - keep if coupled else sigmoid(gate("input", old))
    cell = _clipped(keep * old + admit * candidate, cell_clip)
    # With no activation, Arm NN gates the candidate instead of the cell.
    exposed = candidate if activation is CellActivation.NONE else activate(cell)
    output = hidden = sigmoid(gate("output", cell)) * exposed
    if "projection" in given:
        output = hidden @ given["projection"].T + given.get("projection_bias", 0)
        output = _clipped(output, projection_clip)
    return output, cell, [exposed, admit, hidden] if coupled else [admit, exposed, keep, hidden]


@dataclass(frozen=True)
class _RealLstm(Recurrent):
    abstract = True
    activation: CellActivation = CellActivation.TANH
    cell_clip: Clip = 0.0
    projection_clip: Clip = 0.0


@dataclass(frozen=True)
class Lstm(_RealLstm):
    """One step of an LSTM. The outputs are scratch space, both states, and the output."""

    output_count = 4

    def infer(self, *inputs: Any) -> Sequence[TensorInfo]:
        output, cell = self._states(inputs)
        gates = 4 if "input_to_input" in self.by_slot(inputs) else 3
        return cell.with_shape((cell.shape[0], gates * cell.shape[1])), output, cell, output

    def evaluate(self, *inputs: Any) -> Sequence[Array]:
        settings = self.activation, self.cell_clip, self.projection_clip
        output, cell, scratch = _step(self.by_slot(inputs), *settings)
        return np.stack(scratch).reshape(len(cell), -1), output, cell, output


@dataclass(frozen=True)
class UnidirectionalSequenceLstm(_RealLstm):
    """An LSTM over [batch, time, inputs]. The outputs are both last states, and the sequence."""

    output_count = 3
    time_major: bool = False  # the time axis comes first

    def infer(self, *inputs: Any) -> Sequence[TensorInfo]:
        output, cell = self._states(inputs, 3, batch_axis=int(self.time_major))
        return output, cell, output.with_shape((*inputs[0].shape[:2], output.shape[1]))

    def evaluate(self, *inputs: Any) -> Sequence[Array]:
        given, time_axis = self.by_slot(inputs), int(not self.time_major)
        sequence = []
        for x in np.moveaxis(inputs[0], time_axis, 0):
            given["x"] = x
            output, cell, _ = _step(given, self.activation, self.cell_clip, self.projection_clip)
            given |= {"output_state": output, "cell_state": cell}
            sequence.append(output)
        return given["output_state"], given["cell_state"], np.stack(sequence, time_axis)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        time = int(not self.time_major)
        return [
            AxisMap(1 - time, 1 - time, output=2),
            AxisMap(time, time, Effect.MIXED, output=2),
            AxisMap(2, None, Effect.CONTRACTED, output=2),
            *(AxisMap(1 - time, 0, output=state) for state in (0, 1)),
            *(AxisMap(0, 1 - time, slot=state, output=2) for state in (1, 2)),
        ]


@dataclass(frozen=True)
class QuantizedLstm(Recurrent):
    """One step of a plain LSTM with 8-bit weights. The outputs are the cell state and the output.

    It is computed in real numbers, where devices use 16-bit fixed point.
    """

    output_count = 2
    slots = (Slot("x"), Slot("cell_state"), Slot("output_state"), *map(weight, _GATE_WEIGHTS))

    def infer(self, *inputs: Any) -> Sequence[TensorInfo]:
        return self._states(inputs)[::-1]

    def evaluate(self, *inputs: Any) -> Sequence[Array]:
        output, cell, _ = _step(self.by_slot(inputs))
        return cell, output


def _rounding(scale: float, zero_point: int = 0, dtype: DType = INT16) -> Callable[[Array], Array]:
    """A function that gives the nearest numbers that such a tensor can hold."""
    steps = Quantization.per_tensor(np.float32(scale).item(), zero_point)
    return lambda x: steps.dequantize(steps.quantize(x, dtype))


def _accumulated(total: Array, x: Array, matrix: Array, rounded: Callable[[Array], Array]) -> Array:
    for column in range(matrix.shape[1]):
        total = rounded(total + x[:, column, None] * matrix[:, column])
    return total


@dataclass(frozen=True)
class QLstm(Recurrent):
    """One step of an 8-bit LSTM with a 16-bit cell. The outputs are both states, and the output.

    As in Arm NN's reference, every partial sum is rounded to its gate's scale, and the biases
    count only with layer normalization.
    """

    output_count = 3
    cell_clip: Clip = 0.0
    projection_clip: Clip = 0.0
    gate_scales: Annotated[tuple[float, float, float, float], Bounds(0)] = (2**-12,) * 4  # GATES
    hidden_scale: Scale = 2**-7
    hidden_zero_point: Annotated[int, Bounds(-128, 127)] = 0

    def infer(self, *inputs: Any) -> Sequence[TensorInfo]:
        output, cell = self._states(inputs)
        return output, cell, output

    def check_types(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> None:
        given = self.by_slot(inputs)
        tensors = (*(info for name, info in given.items() if "bias" not in name), *outputs)
        require(all(info.quantization for info in tensors), "all its tensors must be quantized")
        scales = (*self.gate_scales["input_to_input" not in given :], self.hidden_scale)
        require(all(scales), "the scale of a gate or of its hidden state is 0")

    def evaluate_stored(
        self, arrays: Sequence[Array | None], inputs: Infos, outputs: Sequence[TensorInfo]
    ) -> list[Array]:
        stored, infos = self.by_slot(arrays), self.by_slot(inputs)
        real = {name: infos[name].to_real(array) for name, array in stored.items()}
        scales = {
            name: each.quantization.scale for name, each in infos.items() if each.quantization
        }
        _, cell_type, output_type = outputs
        assert cell_type.quantization
        assert output_type.quantization
        as_cell = _rounding(cell_type.quantization.scale)

        def gate(name: str, cell: Array, activate: Callable[[Array], Array] = sigmoid) -> Array:
            rounded = _rounding(self.gate_scales[GATES.index(name)])
            total = np.zeros_like(cell)
            total = _accumulated(total, real["x"], real[f"input_to_{name}"], rounded)
            total = _accumulated(total, real["output_state"], real[f"recurrent_to_{name}"], rounded)
            if f"cell_to_{name}" in real:
                total = rounded(total + cell * real[f"cell_to_{name}"])
            if norm_scale := scales.get(f"{name}_norm"):
                rounded = _rounding(scales["x"] * norm_scale * 1024)
                total = rounded(rounded(_standardized(total)) * real[f"{name}_norm"])
                bias = stored[f"{name}_bias"].astype(np.float32) * np.float32(norm_scale / 1024)
                total = _rounding(2**-12)(total + bias)
            return as_cell(activate(total))

        old = real["cell_state"]
        keep, candidate = gate("forget", old), gate("cell", old, np.tanh)
        admit = gate("input", old) if "input_to_input" in real else as_cell(1 - keep)
        cell = as_cell(_clipped(as_cell(as_cell(keep * old) + candidate * admit), self.cell_clip))
        as_hidden = _rounding(self.hidden_scale, self.hidden_zero_point, INT8)
        output = as_hidden(gate("output", cell) * as_cell(np.tanh(cell)))
        if "projection" in real:
            rounded = _rounding(output_type.quantization.scale, output_type.quantization.zero_point)
            bias = rounded(np.zeros_like(real["output_state"]) + real.get("projection_bias", 0))
            output = _accumulated(bias, output, real["projection"], rounded)
            output = _clipped(output, self.projection_clip)
        output = output_type.to_real(output_type.from_real(output))
        return list(map(TensorInfo.from_real, outputs, (output, cell, output)))
