"""The sequence LSTM, where it needs nothing that ONNX's lacks. Others have been unrolled."""

from collections.abc import Sequence

import numpy as np

from atrous.schema.formats.onnx.export_context import ExportContext, exports
from atrous.schema.formats.onnx.operators import LSTM_GATES
from atrous.schema.ir.graph import Port
from atrous.schema.ir.queries import constant_info
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.recurrent import CellActivation, UnidirectionalSequenceLstm
from atrous.schema.tensors import FLOAT16, FLOAT32, INT8, Array, Quantization


def has_native_form(op: UnidirectionalSequenceLstm, inputs: Sequence[Port | None]) -> bool:
    """Whether ONNX's LSTM computes the same."""
    given = op.by_slot(inputs).keys()
    plain = op.activation is CellActivation.TANH and not op.cell_clip
    return plain and "input_to_input" in given and not given & {"projection", "cell_norm"}


def _compressed(
    context: ExportContext[Operation], slots: list[int]
) -> tuple[Array, Quantization | None] | None:
    """The gates' weights as one stack, if they are all stored alike in 8 or 16 bits."""
    holders = (context.tensors.holder(context.port(slot)) for slot in slots)
    infos = [constant_info(holder) for holder in holders if holder]
    if len(infos) < len(slots) or {each.dtype for each in infos} not in ({INT8}, {FLOAT16}):
        return None
    stack = np.concatenate([each.value for each in infos])[None]
    grids = [(each.quantization, each.shape[0]) for each in infos if each.quantization]
    if not grids:
        return stack, None
    if len(grids) < len(infos) or any(grid.axis for grid, _ in grids):
        return None
    scales = np.concatenate([np.resize(grid.scales, rows) for grid, rows in grids])
    offsets = np.concatenate([np.resize(grid.zero_points, rows) for grid, rows in grids])
    return stack, Quantization(tuple(scales.tolist()), tuple(offsets.tolist()), 1)


@exports
def _lstm(context: ExportContext[UnidirectionalSequenceLstm]) -> list[str]:
    op, context.dtype = context.op, FLOAT32
    if not has_native_form(op, context.layer.inputs):
        context.refuse("the shape of its input is not known")
    slots = op.by_slot([slot if port else None for slot, port in enumerate(context.layer.inputs)])
    units = context.info(slots["cell_bias"]).size

    def stacked(form: str, zeros: int = 0) -> str:
        """The weights of the gates that have them, for one direction."""
        parts = [slots[form.format(gate)] for gate in LSTM_GATES if form.format(gate) in slots]
        name = f"{context.name}/{form.format('gates')}"
        if not zeros and (compressed := _compressed(context, parts)):
            return context.tensors.widened(*compressed, name)
        infos = list(map(context.info, parts))
        values = [info.to_real(info.value) for info in infos if info.value is not None]
        if len(values) < len(parts):
            tail = [context.constant(np.zeros(zeros))] if zeros else []
            joined = context.node("Concat", *map(context.x, parts), *tail, axis=0)
            return context.over_axes("Unsqueeze", joined, (0,))
        tail_values = [np.zeros(zeros)] if zeros else []
        array = np.concatenate(values + tail_values, dtype=FLOAT32, casting="unsafe")[None]
        return context.graph.initializer(array, name)

    swap = None if op.time_major else (1, 0, 2)  # ONNX Runtime needs the time first
    inputs = [context.x(0, swap), stacked("input_to_{}"), stacked("recurrent_to_{}")]
    inputs += stacked("{}_bias", zeros=4 * units), ""
    inputs += (context.over_axes("Unsqueeze", context.x(slot), (0,)) for slot in (1, 2))
    inputs.append(stacked("cell_to_{}") if "cell_to_forget" in slots else "")
    sequence, *states = context.several("LSTM", inputs, 3, {"hidden_size": int(units)})
    sequence = context.over_axes("Squeeze", sequence, (1,))
    sequence = context.node("Transpose", sequence, perm=swap) if swap else sequence
    return [*(context.over_axes("Squeeze", state, (0,)) for state in states), sequence]
