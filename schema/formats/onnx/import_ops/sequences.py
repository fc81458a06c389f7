"""RNN, GRU, and the forms of LSTM that UnidirectionalSequenceLstm cannot express."""

from typing import Any

from onnx import AttributeProto

from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.formats.onnx.import_scope import UnsupportedError
from atrous.schema.formats.onnx.operators import CELL_FUNCTIONS
from atrous.schema.ir.graph import Port, Tensor
from atrous.schema.layers.sequences import (
    Direction,
    DynamicQuantizedLstm,
    Gru,
    Rnn,
    SequenceLayer,
    SequenceLstm,
)


@imports("RNN")
def _rnn(node: ImportContext) -> list[Port]:
    return _add(node, Rnn(**_settings(node, activation="tanh")))


@imports("GRU")
def _gru(node: ImportContext) -> list[Port]:
    settings = _settings(node, gate_activation="sigmoid", activation="tanh")
    return _add(node, Gru(**settings, reset_after=node.flag("linear_before_reset")))


@imports("com.microsoft.DynamicQuantizeLSTM")
def _dynamic_quantized_lstm(node: ImportContext) -> list[Port]:
    return general_lstm(node)


def general_lstm(node: ImportContext) -> list[Port]:
    """An LSTM of any form, as one layer."""
    kind = SequenceLstm if node.operator == "LSTM" else DynamicQuantizedLstm
    usual = {"gate_activation": "sigmoid", "activation": "tanh", "output_activation": "tanh"}
    return _add(node, kind(**_settings(node, **usual), coupled=node.flag("input_forget")))


def _add(node: ImportContext, op: SequenceLayer) -> list[Port]:
    inputs = list(map(node.optional, range(len(op.slots))))
    return node.add_layer(op, inputs, (Tensor(),) * op.output_count).ports


def _settings(node: ImportContext, **usual: str) -> dict[str, Any]:
    """The parameters that all share. ``usual`` has those for activations, with their defaults."""
    direction = node.choice("direction", "forward", {each.value: each for each in Direction})
    stated = node.attribute("activations", AttributeProto.STRINGS, [])
    names = [each.decode(errors="replace").lower() for each in stated] or list(usual.values())
    known = {name.lower(): each for name, each in CELL_FUNCTIONS.items()}
    if len(names) % len(usual) or not known.keys() >= set(names):
        raise UnsupportedError(f"its activations are {', '.join(names)}")
    # Each function takes as many of the listed constants as it has.
    lists = [
        iter(node.attribute(f"activation_{name}", AttributeProto.FLOATS, []))
        for name in ("alpha", "beta")
    ]
    found = []
    for function, defaults in map(known.__getitem__, names):
        constants = (next(given, default) for given, default in zip(lists, defaults, strict=False))
        found.append((function, *constants, 1.0, 1.0)[:3])
    own = found[: len(usual)]
    if found[len(usual) :] not in ([], own):
        raise UnsupportedError("its two directions have different activations")
    functions, a, b = zip(*own, strict=True)
    return {
        **dict(zip(usual, functions, strict=True)),
        **{name: each for name, each in (("a", a), ("b", b)) if set(each) != {1}},
        "direction": direction,
        "time_major": not node.flag("layout"),
        "clip": node.number("clip", 0.0),
    }
