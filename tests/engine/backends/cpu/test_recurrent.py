"""Every form of recurrent layer, on random sizes."""

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.backends.cpu import schedule
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.activation import Function
from atrous.schema.layers.recurrent import CellActivation, Lstm, UnidirectionalSequenceLstm
from atrous.schema.layers.sequences import Direction, Gru, Rnn, SequenceLstm
from atrous.schema.tensors import INT8, INT16, Quantization
from support.cpu import checked_kernels
from support.random_networks import Dice


def finished(net, op, inputs, tensors=None):
    tensors = tensors or (Tensor(),) * op.output_count
    return net.returning(*net.put(Layer("", op, tuple(inputs), tensors)).ports)


def sizes(net):
    """Steps, batch, inputs and units."""
    return net.pick(1, 2, 7), net.pick(1, 1, 3, 4, 9), net.channels(), net.channels()


def sequence_layer(kind, seed, excess=0):
    net = Dice(seed, exact=True)
    functions = Function.RELU, Function.HARD_SIGMOID, Function.SIGMOID, Function.LEAKY_RELU
    settings = {
        "direction": net.pick(*Direction),
        "time_major": net.pick(False, True),
        "clip": net.pick(0.0, 0.7),
        "activation": net.pick(Function.TANH, net.pick(*functions)),
        **net.pick({}, {"a": (0.3, 0.6, 0.8), "b": (0.5, 0.4, 0.9)}),
    }
    if kind is not Rnn:
        settings["gate_activation"] = net.pick(Function.SIGMOID, Function.HARD_SIGMOID)
        settings["reset_after" if kind is Gru else "coupled"] = net.pick(False, True)
    if kind is SequenceLstm:
        settings["output_activation"] = net.pick(Function.TANH, Function.SIGMOID)
    op, (steps, batch, depth, units) = kind(**settings), sizes(net)
    passes, rows = len(op.direction.backwards), op.gates * units
    order = 1 if op.time_major else -1

    def maybe(make, *shape):
        return make(*shape) if net.number(0, 2) else None

    inputs = [
        net.input((*(steps, batch)[::order], depth)),
        net.weights(passes, rows, depth, fan_in=depth),
        net.weights(passes, rows, units, fan_in=units),
        maybe(net.weights, passes, 2 * rows),
        None
        if seed % 2
        else net.constant(np.array(net.numbers(0, steps, batch), np.int32) + excess),
        *(maybe(net.input, (*(passes, batch)[::order], units)) for _ in range(op.states)),
    ]
    if kind is SequenceLstm:
        inputs.append(maybe(net.weights, passes, 3 * units))
    return finished(net, op, inputs)


@pytest.mark.parametrize("kind", [Rnn, Gru, SequenceLstm])
def test_layers_over_sequences(kind, monkeypatch):
    monkeypatch.setattr(schedule, "_LONGEST_CALL", 20_000)  # the states carry over between calls
    for seed in range(40):
        network = sequence_layer(kind, seed)
        assert checked_kernels(network, 1 + seed % 3) == ["recurrent"], seed


@pytest.mark.parametrize("excess", [8, -8])
def test_a_length_beyond_the_sequence_is_an_error(excess):
    network = sequence_layer(Gru, 0, excess)
    session = Session(network)
    assert session.program.steps[0].kernel == "recurrent"
    with pytest.raises(ModelError, match="a length is not within 0 to"):
        session.run(sample_inputs(network))


def lstm(kind, seed, types=None):
    net = Dice(seed, exact=True)
    steps, batch, depth, units = sizes(net)
    activation = net.pick(*sorted(set(CellActivation) - {CellActivation.NONE}))
    settings = {"cell_clip": net.pick(0.0, 0.6), "projection_clip": net.pick(0.0, 0.4)}
    leading = (batch,)
    if kind is UnidirectionalSequenceLstm:
        settings["time_major"] = net.pick(False, True)
        leading = (steps, batch) if settings["time_major"] else (batch, steps)
    op, coupled, projects = kind(activation, **settings), net.pick(0, 1), net.pick(0, 1)
    normalized = units > 3 and not net.number(0, 2)
    outputs, peeps = net.channels() if projects else units, net.pick(0, 1)

    def weights(name):
        if name.startswith("projection"):
            shape = (outputs,) if name.endswith("bias") else (outputs, units)
            return net.weights(*shape, fan_in=units) if projects else None
        is_absent = (
            (coupled and (name.endswith("to_input") or name in ("input_bias", "input_norm")))
            or (name.startswith("cell_to") and not peeps)
            or (name.endswith("norm") and not normalized)
        )
        rest = {"input": (depth,), "recurrent": (outputs,)}.get(name.partition("_to_")[0], ())
        return None if is_absent else net.weights(units, *rest, fan_in=sum(rest) or 1)

    shapes = (*leading, depth), (batch, outputs), (batch, units)
    given = [net.input(shape, *each) for shape, each in zip(shapes, types or [()] * 3, strict=True)]
    return finished(net, op, [*given, *(weights(slot.name) for slot in op.slots[3:])])


@pytest.mark.parametrize("kind", [Lstm, UnidirectionalSequenceLstm])
def test_lstms_with_a_slot_for_each_gate(kind):
    for seed in range(40):
        assert checked_kernels(lstm(kind, seed), 1 + seed % 3) == ["recurrent"], seed


def test_an_lstm_of_bytes_with_a_wider_cell():
    codes, cell = (
        (INT8, Quantization.per_tensor(1 / 64, -3)),
        (INT16, Quantization.per_tensor(2**-12)),
    )
    for seed in range(10):
        network = lstm(UnidirectionalSequenceLstm, seed, types=[codes, codes, cell])
        assert checked_kernels(network) == ["recurrent, through float32"]
