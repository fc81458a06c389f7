"""TFLite's RNNs and bidirectional LSTM, against LiteRT."""

from dataclasses import replace

import pytest

from atrous.engine.export import export
from atrous.schema import apply_recipe, load, save
from support import onnx_models
from support.compare import assert_outputs_close
from support.tflite_models import (
    Model,
    assert_written_rightly,
    normal,
    operators,
    record,
    run,
    run_in_litert,
    tree,
    unpacked,
)


def state(model, units):
    return model.tensor((2, units), isVariable=True)


def rnn_cell(model, units, seed=0):
    weights = normal(units, 6, seed=seed) * 2, normal(units, units, seed=seed) / 2, normal(units)
    return [*weights, state(model, units)]


def lstm_cell(seed, rich):
    size = 3 if rich else 4
    matrices = [normal(4, n, seed=seed + gate) / 2 for n in (6, size) for gate in range(4)]
    biases = [normal(4, seed=seed + gate) for gate in range(4)]
    if not rich:
        return [*matrices, -1, -1, -1, *biases, -1, -1]
    matrices[0] = matrices[4] = biases[0] = -1
    return [*matrices, -1, normal(4, seed=8), normal(4, seed=9), *biases, normal(3, 4), normal(3)]


def recurrent(folder, name, activation, second=None, rich=False, **options):
    """`second` is how a second input is read: with "weights" of its own, or "backwards"."""
    model = Model()
    shape = (2, 6) if name == "RNN" else (3, 2, 6) if options["timeMajor"] else (2, 3, 6)
    x, other = model.input(shape), model.input(shape) if second else -1
    count = 8 if "LSTM" in name else 2
    extra = [normal(4, 6, seed=40 + at) if second == "weights" else -1 for at in range(count)]
    if "LSTM" in name:
        states = [state(model, units) for units in (3 if rich else 4, 4) * 2]
        inputs = [*lstm_cell(0, rich), *lstm_cell(20, rich), *states, other, *extra]
        table = "BidirectionalSequenceLSTMOptions"
    elif name.startswith("BI"):
        inputs = [*rnn_cell(model, 4), *rnn_cell(model, 4 if second else 5, 1), other, *extra]
        table = "BidirectionalSequenceRNNOptions"
    else:
        inputs, table = rnn_cell(model, 4), "RNNOptions" if name == "RNN" else "SequenceRNNOptions"
    outputs = [model.tensor() for _ in range(1 if options.get("mergeOutputs", True) else 2)]
    settings = record(table, fusedActivationFunction=activation, **options)
    model.add(name, [x, *inputs], settings, to=outputs)
    return model.saved(folder, *outputs)


ONE, BOTH, LSTM = (
    "UNIDIRECTIONAL_SEQUENCE_RNN",
    "BIDIRECTIONAL_SEQUENCE_RNN",
    "BIDIRECTIONAL_SEQUENCE_LSTM",
)


@pytest.mark.parametrize(
    ("name", "activation", "options"),
    [
        ("RNN", 1, {}),
        (ONE, 3, {"timeMajor": False}),
        (ONE, 2, {"timeMajor": True}),
        (BOTH, 0, {"timeMajor": False, "mergeOutputs": True}),
        (BOTH, 4, {"timeMajor": True, "mergeOutputs": False, "second": "weights"}),
        (BOTH, 4, {"timeMajor": False, "mergeOutputs": False, "second": "backwards"}),
        (
            LSTM,
            4,
            {
                "timeMajor": False,
                "mergeOutputs": False,
                "rich": True,
                "cellClip": 0.5,
                "projClip": 0.4,
            },
        ),
        (BOTH, 4, {"timeMajor": True, "mergeOutputs": True, "second": "backwards"}),
        (LSTM, 4, {"timeMajor": False, "mergeOutputs": False, "second": "backwards"}),
        (LSTM, 4, {"timeMajor": False, "mergeOutputs": False, "second": "weights"}),
        (LSTM, 4, {"timeMajor": True, "mergeOutputs": False, "second": "weights"}),
        # Only time-major LSTMs merge: LiteRT reads past a batch-major one's state if it does.
        (LSTM, 1, {"timeMajor": True, "mergeOutputs": True, "second": "backwards"}),
    ],
)
def test_an_operator_runs_and_converts(tmp_path, name, activation, options):
    path = recurrent(tmp_path, name, activation, **options)
    network = load(path)
    inputs = [normal(*each.op.shape, seed=at) for at, each in enumerate(network.input_layers)]
    expected = run_in_litert(path, inputs)
    assert_outputs_close(run(network, inputs), expected)
    save(network, tmp_path / "again.tflite")
    assert tree(unpacked(tmp_path / "again.tflite")) == tree(unpacked(path))
    assert_written_rightly(replace(network, source=None), tmp_path, inputs, expected)
    onnx_models.assert_written_rightly(network, tmp_path / "a.onnx", inputs, expected)
    assert export(network, tmp_path / "a.armnn", inputs=inputs).verified


def test_an_operator_keeps_its_place_and_its_record_at_another_length(tmp_path):
    network = load(recurrent(tmp_path, ONE, 4, timeMajor=False))
    assert [(each.name, each.op.type_name) for each in network.listed] == [
        ("t0", "Input"),
        *((f"t{index}", "Constant") for index in (3, 4, 5)),
        ("t1", "Fill"),
        ("t2", ONE),
        ("t2", "Output"),
    ]
    assert "RNN's state" in network.source.notes[0]
    longer = apply_recipe(network, "atrous recipe 1\ninput-shape 2,7,6\n")
    assert operators(assert_written_rightly(longer, tmp_path)) == [ONE]
