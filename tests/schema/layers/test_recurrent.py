from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session
from atrous.schema import load, save
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.recurrent import Lstm, QLstm, QuantizedLstm
from atrous.schema.tensors import INT8, INT16, INT32, Quantization
from support.armnn_cases import build, lstm_weights
from support.armnn_files import assert_armnn_agrees
from support.compare import assert_outputs_close
from support.networks import SeededBuilder
from support.shared import needs_shared


def run(network, inputs):
    return Session(network, "reference").run(inputs)


def test_step_follows_the_textbook():
    network, (x, state, cell) = build("Lstm cell_clip=0.5")
    layer = find_layer(network, "subject")
    given = {
        name: network.info(port).value for name, port in layer.op.by_slot(layer.inputs).items()
    }
    i, f, g, o = (
        x @ given[f"input_to_{gate}"].T
        + state @ given[f"recurrent_to_{gate}"].T
        + given[f"{gate}_bias"]
        for gate in ("input", "forget", "cell", "output")
    )
    new_cell = np.clip(cell / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i)), -0.5, 0.5)
    output = np.tanh(new_cell) / (1 + np.exp(-o))
    assert_outputs_close(run(network, [x, state, cell])[1:], [output, new_cell, output])
    assert network.analysis.resolved[layer.id].macs == 2 * 4 * 4 * (3 + 4)


@pytest.mark.parametrize(
    ("slot", "source", "message"),
    [
        ("input_bias", None, "all or none of input_to_input"),
        ("cell_to_output", "cell_bias", "all or none of cell_to_input"),
        ("cell_bias", "input_to_cell", "its cell_bias is 4×3, not 4"),
    ],
)
def test_weights_that_do_not_go_together(slot, source, message):
    network, _ = build("Lstm cell_clip=0.5")
    layer = find_layer(network, "subject")
    ports = dict(zip((each.name for each in Lstm.slots), layer.inputs, strict=True))
    ports[slot] = ports.get(source)
    [problem] = network.with_layers(replace(layer, inputs=tuple(ports.values()))).analysis.problems
    assert message in problem.message


def quantized_lstm(op, outputs=4, **variant):
    net = SeededBuilder()
    grids = {INT8: Quantization.per_tensor(2**-7), INT16: Quantization.per_tensor(2**-12)}
    grids[INT32] = Quantization.per_tensor(2**-14)

    def values(shape, dtype):
        return net.random.integers(-100, 100, shape).astype(dtype) * (1 if dtype == INT8 else 30)

    given = {
        "x": ((2, 3), INT8),
        "output_state": ((2, outputs), INT8),
        "cell_state": ((2, 4), INT16),
    }
    specs = dict(zip(Lstm.slots[3:], lstm_weights(3, 4, outputs, **variant), strict=True))
    shapes = {slot.name: spec.shape for slot, spec in specs.items() if spec}
    ports, inputs = [], []
    for name in (slot.name for slot in op.slots):
        if name in given:
            ports.append(net.input(*given[name], grids[given[name][1]]))
            inputs.append(values(*given[name]))
        elif name in shapes:
            dtype = INT32 if "bias" in name else INT8 if len(shapes[name]) == 2 else INT16
            ports.append(net.constant(values(shapes[name], dtype), grids[dtype]))
        else:
            ports.append(None)
    count = 3 if isinstance(op, QLstm) else 2
    layer = net.put(Layer("lstm", op, tuple(ports), (Tensor(),) * count))
    return net.returning(*layer.ports), inputs


@pytest.mark.parametrize("op", [QLstm(cell_clip=0.5), QuantizedLstm()], ids=["QLstm", "Quantized"])
def test_quantized_forms_survive_a_file(op, tmp_path):
    network, inputs = quantized_lstm(op)
    save(network, tmp_path / "net.armnn")
    again = load(tmp_path / "net.armnn")
    assert find_layer(again, "lstm").op.type_name == op.type_name
    assert_outputs_close(run(again, inputs), run(network, inputs), steps=0)


@needs_shared
def test_qlstm_rounds_as_armnn_does(tmp_path):
    variants = [
        {},
        {"cifg": True, "peephole": True},
        {"outputs": 2, "norm": True, "peephole": True},
    ]
    op = QLstm(cell_clip=0.6, projection_clip=0.5, hidden_zero_point=5)
    jobs = [(str(each), *quantized_lstm(op, **each)) for each in variants]
    assert_armnn_agrees([(*job, run(*job[1:])) for job in jobs], "23.08", tmp_path)
