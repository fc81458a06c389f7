"""The kernels check no bounds, so they meet random geometries, layouts, types and threads."""

import numpy as np
import pytest

from atrous.engine import Session, choose_method
from atrous.engine.backends.cpu.lowering import chains
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import StepKind
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import NamedPadding
from support.compare import assert_outputs_close
from support.networks import SeededBuilder
from support.random_networks import KINDS, NUMBERS, SPECIAL_KINDS, quantized, random_case

CASES = 24


def left_to_numpy(session):
    steps = (step for step in session.program.steps if step.kind is StepKind.NUMPY)
    return [session.network[each] for step in steps for each in step.layers]


@pytest.mark.parametrize("numbers", NUMBERS)
@pytest.mark.parametrize("kind", KINDS | SPECIAL_KINDS)
def test_every_method_matches_reference(kind, numbers):
    """NumPy is the reference, so all of each case must run in kernels."""
    for seed in range(CASES):
        network, inputs = random_case(kind, seed, numbers)
        expected = Session(network, "reference").run(inputs)
        subjects = [layer.id for layer in network.order if layer.name == "subject"]
        forced = [
            {each: name} for each in subjects for name in choose_method(network, each).alternatives
        ]
        for methods in forced or [None]:
            session = Session(network, threads=(1, 2, 3, 16)[seed % 4], methods=methods)
            session.run(sample_inputs(network, seed + 1))  # leaves other values in reused buffers
            assert_outputs_close(session.run(inputs), expected, float32=1e-4)
            assert not left_to_numpy(session), f"seed {seed}"


@pytest.mark.parametrize("numbers", ["float16", "int16"])
@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"conversion"}))
def test_sixteen_bit_layers_run_on_the_float_kernels(kind, numbers):
    for seed in range(6):
        network, inputs = random_case(kind, seed, numbers)
        session = Session(network, threads=1 + seed % 3)
        assert_outputs_close(session.run(inputs), Session(network, "reference").run(inputs))
        assert not left_to_numpy(session), f"seed {seed}"


def bottleneck(seed, activation):
    random = np.random.default_rng(seed)
    height, width, narrow, wide = map(int, random.integers((30, 5, 1, 9), (70, 30, 20, 50)))
    stride, dilation, kernel = map(int, random.integers(1, (4, 4, 6)))
    padding = (NamedPadding.SAME, (0, 3, 2, 1 + 3 * kernel), (9, 0, 3 * kernel, 0))[seed % 3]
    net = SeededBuilder(seed)
    x = y = net.input((1, height, width, narrow if seed % 4 else wide))
    if seed % 4:
        y = net.add(activation, net.conv(y, narrow, wide, (1, 2)[seed % 2]))
    geometry = {"stride": (stride,) * 2, "dilation": (dilation,) * 2, "padding": padding}
    y = net.add(activation, net.depthwise(y, wide, kernel, **geometry))
    if seed % 4 != 1:
        y = net.conv(y, wide, narrow, 1)
        if seed % 4 and seed % 3 == 0 and stride == 1 and not activation.clamp:
            y = net.add(ElementwiseBinary(), x, y)
    return net.returning(y)


@pytest.mark.parametrize("numbers", NUMBERS)
def test_layers_run_by_rows_match_and_keep_a_step_each(numbers, monkeypatch):
    monkeypatch.setattr(chains, "pays", lambda *_: True)
    for seed in range(40):
        monkeypatch.setattr(chains, "_BAND", 1 << (8 + seed % 8))
        is_float = numbers == "float32"
        network = bottleneck(seed, Activation(Function.HARD_SWISH if is_float else Function.RELU))
        network = network if is_float else quantized(network, np.dtype(numbers))
        inputs, session = sample_inputs(network), Session(network, threads=1 + seed % 3)
        expected = Session(network, "reference").run(inputs)
        assert_outputs_close(session.run(inputs), expected, float32=1e-4, steps=3)
        by_rows = [step for step in session.program.steps if "by rows" in step.kernel]
        assert len(by_rows) == (2 if seed % 4 < 2 else 3)
        assert all(session.program.step_seconds()[: len(by_rows)] > 0)


@pytest.mark.parametrize("dilation", [1, 2, 5, 7, 12, 18])
def test_winograd_in_batches_of_tiles(dilation):
    net = SeededBuilder()
    x = net.conv(net.input((2, 41, 38, 20)), 20, 27, name="subject", dilation=(dilation, dilation))
    network = net.returning(x)
    inputs = sample_inputs(network)
    session = Session(network, threads=2, methods={"subject": "winograd"})
    assert "winograd" in session.program.steps[0].kernel
    expected = Session(network, "reference").run(inputs)
    assert_outputs_close(session.run(inputs), expected, float32=1e-4)


def test_nan_survives_a_fused_clamp():
    net = SeededBuilder()
    network = net.returning(net.relu6(net.conv(net.input((1, 2, 2, 4)), 4, 4, 1)))
    x = np.zeros((1, 2, 2, 4), np.float32)
    x[0, 0, 0, 0] = np.nan
    session = Session(network)
    (y,) = session.run([x])
    assert [len(step.layers) for step in session.program.steps if step.layers] == [2]
    assert not left_to_numpy(session)
    assert np.isnan(y).all(-1).ravel().tolist() == [True, False, False, False]
