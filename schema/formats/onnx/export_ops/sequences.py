"""Rnn, Gru and SequenceLstm."""

from typing import Any

from atrous.schema.formats.onnx.export_context import ExportContext, exports, unless
from atrous.schema.formats.onnx.operators import CELL_FUNCTIONS
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.sequences import (
    DynamicQuantizedLstm,
    Gru,
    Rnn,
    SequenceLayer,
    SequenceLstm,
)
from atrous.schema.tensors import FLOAT32, INT32

_SWAP = (1, 0, 2)


@exports
def _recur(context: ExportContext[Rnn | Gru | SequenceLstm | DynamicQuantizedLstm]) -> list[str]:
    op, context.dtype = context.op, FLOAT32
    is_quantized = isinstance(op, DynamicQuantizedLstm)

    def operand(slot: int) -> str:
        port, name = context.layer.input(slot), op.slots[slot].name
        if port and name == "lengths":
            return context.typed(slot, INT32)
        if port and is_quantized and name.endswith(("weights", "zero_point")):
            return context.tensors.stored(port)
        # ONNX Runtime needs the time first.
        swaps = not op.time_major and name in ("x", "state", "cell")
        return context.x(slot, _SWAP if swaps else None)

    attributes = _activations(context) | {
        "hidden_size": int(context.info(2).shape[1 if is_quantized else 2]),
        "direction": unless(op.direction.value, "forward"),
        "clip": float(op.clip) or None,
    }
    if isinstance(op, Gru):
        attributes["linear_before_reset"] = unless(int(op.reset_after), 0)
    if isinstance(op, SequenceLstm):
        attributes["input_forget"] = unless(int(op.coupled), 0)
    sequence, *states = context.several(
        "DynamicQuantizeLSTM" if is_quantized else op.type_name.removeprefix("Sequence").upper(),
        list(map(operand, range(len(op.slots)))),
        op.output_count,
        attributes,
        "com.microsoft" if is_quantized else None,
    )
    if op.time_major:
        return [sequence, *states]
    sequence = context.node("Transpose", sequence, perm=(2, 0, 1, 3))
    return [sequence, *(context.node("Transpose", each, perm=_SWAP) for each in states)]


def _activations(context: ExportContext[SequenceLayer]) -> dict[str, Any]:
    op = context.op
    if op.activations == type(op)().activations:
        return {}
    names, alphas, betas = [], [], []
    for each in op.activations * len(op.direction.backwards):
        names.append(name := _name_of(context, each))
        count = len(CELL_FUNCTIONS[name][1])
        alphas += [float(each.a)] * (count > 0)
        betas += [float(each.b)] * (count > 1)
    return {
        "activations": names,
        "activation_alpha": alphas or None,
        "activation_beta": betas or None,
    }


def _name_of(context: ExportContext[SequenceLayer], activation: Activation) -> str:
    names = [name for name, each in CELL_FUNCTIONS.items() if each[0] is activation.function]
    if not names:
        context.refuse(f"ONNX's recurrent operators have no {activation.function}")
    return names[0 if (activation.a, activation.b) == (1, 1) else -1]
