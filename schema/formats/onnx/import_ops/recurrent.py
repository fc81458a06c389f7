"""The LSTM, in one or both directions."""

import numpy as np
from onnx import AttributeProto

from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.formats.onnx.import_ops.movement import size_along
from atrous.schema.formats.onnx.import_ops.sequences import general_lstm
from atrous.schema.formats.onnx.operators import LSTM_GATES
from atrous.schema.ir.graph import Port, Tensor
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Stack
from atrous.schema.layers.recurrent import UnidirectionalSequenceLstm
from atrous.schema.layers.reshaping import ReverseV2
from atrous.schema.layers.shapes import Fill
from atrous.schema.tensors import INT64, Array

_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@imports("LSTM")
def _lstm(node: ImportContext) -> list[Port]:
    directions = node.choice("direction", "forward", _BACKWARDS)
    usual = [b"Sigmoid", b"Tanh", b"Tanh"] * len(directions)
    if (
        node.attribute("activations", AttributeProto.STRINGS, usual) != usual
        or node.states("clip")
        or node.flag("input_forget")
        or not all(node.static(index) for index in (1, 2, 3, 4, 7) if node.has(index))
        or _has_lengths(node)
    ):
        return general_lstm(node)
    time_axis = int(node.flag("layout"))
    op = UnidirectionalSequenceLstm(time_major=not time_axis)
    runs = []
    for direction, backwards in enumerate(directions):
        weights = _weights(node, direction, len(directions))
        given = {name: node.constant(values) for name, values in weights.items()}
        given["x"] = node.add(ReverseV2((time_axis,)), node.input()) if backwards else node.input()
        for name, index in (("output_state", 5), ("cell_state", 6)):
            given[name] = _state(node, index, direction, len(weights["cell_bias"]))
        inputs = [given.get(slot.name) for slot in op.slots]
        output, cell, sequence = node.add_layer(op, inputs, (Tensor(),) * 3).ports
        sequence = node.add(ReverseV2((time_axis,)), sequence) if backwards else sequence
        runs.append((sequence, output, cell))
    axes = (time_axis + 1, time_axis, time_axis)[: len(node.proto.output)]
    return [node.add(Stack(axis), *(run[i] for run in runs)) for i, axis in enumerate(axes)]


def _has_lengths(node: ImportContext) -> bool:
    """Whether any sequence may be shorter than the input."""
    if not node.has(4) or node.scope.dynamic_image or not node.info() or node.rank() != 3:
        return node.has(4)
    return bool((node.known(4, "sequence length") != node.shape()[node.flag("layout")]).any())


def _weights(node: ImportContext, direction: int, directions: int) -> dict[str, Array]:
    fed, recalled = node.known(1, "weight"), node.known(2, "weight")
    try:
        units = recalled.shape[-1]
        biases = node.known(3, "bias") if node.has(3) else np.zeros((directions, 8 * units))
        stacks = {
            "input_to_{}": fed.reshape(directions, 4, units, -1),
            "recurrent_to_{}": recalled.reshape(directions, 4, units, units),
            "{}_bias": biases.reshape(directions, 2, 4, units).sum(1),
        }
        if node.has(7):
            stacks["cell_to_{}"] = node.known(7, "peephole").reshape(directions, 3, units)
    except (ValueError, IndexError):
        raise node.fault("its weights do not go together") from None
    return {
        form.format(gate): values
        for form, stack in stacks.items()
        for gate, values in zip(LSTM_GATES, stack[direction], strict=False)
    }


def _state(node: ImportContext, index: int, direction: int, units: int) -> Port:
    batch_first = node.flag("layout")
    if node.has(index):
        return node.add(
            Gather(int(batch_first)), node.input(index), node.constant(direction, INT64)
        )
    batch = size_along(node, node.input(), int(not batch_first))
    shape = node.add(Stack(), batch, node.constant(units, INT64))
    return node.add(Fill(), shape, dtype=node.dtype())
