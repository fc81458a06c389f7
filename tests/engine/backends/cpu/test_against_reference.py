"""The kernels check no bounds, so they meet random geometries, layouts, types and threads."""

from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session, choose_method
from atrous.engine.backends.cpu.lowering import chains
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import StepKind
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import Reducing
from atrous.schema.layers.reshaping import Transpose
from support.compare import assert_outputs_close
from support.networks import SeededBuilder
from support.random_networks import KINDS, NUMBERS, SPECIAL_KINDS, quantized, random_case

CASES = 24


def has_no_kernel(network, layer):
    """Whether the layer is of a form that the backend may leave to NumPy."""
    op, x = layer.op, network.info(layer.input(0))
    if isinstance(op, Pooling2d):
        return op.kind is PoolKind.L2 or has_window_in_the_padding(op, x.shape)
    if isinstance(op, Reducing):  # the axes must be neighbours in memory
        transposed = isinstance(network[layer.input(0).layer].op, Transpose)
        return len(op.axes) > 1 and (transposed or max(op.axes) - min(op.axes) >= len(op.axes))
    if isinstance(op, BatchNormalization):
        return x.quantization is not None
    if isinstance(op, Activation):
        return op.function is Function.SOFT_RELU
    return op.moves_data and any(
        network.info(y).quantization != x.quantization for y in layer.ports
    )


def has_window_in_the_padding(op, shape):
    net = SeededBuilder()
    average = net.add(replace(op, kind=PoolKind.AVERAGE, count_padding=True), net.input(shape))
    (shares,) = Session(net.returning(average), "reference").run([np.ones(shape, np.float32)])
    return not (shares > 0).all()


def left_to_numpy(session):
    steps = (step for step in session.program.steps if step.kind is StepKind.NUMPY)
    return [session.network[each] for step in steps for each in step.layers]


@pytest.mark.parametrize("numbers", NUMBERS)
@pytest.mark.parametrize("kind", KINDS | SPECIAL_KINDS)
def test_every_method_matches_reference(kind, numbers):
    """NumPy is the reference, so only a case that runs wholly in kernels counts."""
    in_kernels = 0
    for seed in range(5 * CASES):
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
            for layer in left_to_numpy(session):
                assert has_no_kernel(network, layer), f"seed {seed}: {layer.op} ran in NumPy"
        in_kernels += not left_to_numpy(session)
        if in_kernels == CASES:
            break
    assert in_kernels == CASES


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
