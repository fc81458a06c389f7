"""Every kernel against the reference backend."""

from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.backends.gpu import tiling
from atrous.engine.inputs import sample_inputs
from atrous.schema.ir.graph import Tensor
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.conversion import Cast, Quantize
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import ArgMinMax, Mean
from atrous.schema.layers.reshaping import Transpose
from atrous.schema.limits import MAX_EXTENT
from atrous.schema.tensors import FLOAT16, FLOAT32, INT8, INT16, INT64, UINT8, Quantization
from support import armnn_cases
from support.compare import assert_outputs_close
from support.networks import SeededBuilder
from support.opencl import in_float16, on_the_host, sessions_by_method
from support.random_networks import KINDS, NUMBERS, random_case

PRODUCTS = ("convolution", "three_by_three", "transposed", "depthwise", "dense")
ALWAYS_ON_THE_DEVICE = (*PRODUCTS, "pool", "resize", "function", "blocks", "joining", "conversion")


def check(network, inputs=None, **tolerances):
    """Return the layer types that ran on the host."""
    inputs = sample_inputs(network) if inputs is None else inputs
    expected = Session(network, "reference").run(inputs)
    for session in sessions_by_method(network):
        assert_outputs_close(session.run(inputs), expected, **tolerances)
    return on_the_host(session)


def case_in(kind, seed, numbers):
    if numbers == "float16":
        return in_float16(*random_case(kind, seed))
    return random_case(kind, seed, numbers)


@pytest.mark.parametrize("numbers", [*NUMBERS, "float16"])
@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"matmul"}))
def test_random_geometries(kind, numbers):
    for seed in range(24 if kind in PRODUCTS else 12):
        hosted = check(*case_in(kind, seed, numbers))
        assert not (hosted and kind in ALWAYS_ON_THE_DEVICE), seed


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int16])
def test_every_layer_type(dtype):
    for case in armnn_cases.CASES:
        if dtype is np.float32 or not any(word in case for word in ("Lstm", "Detection")):
            try:
                check(*armnn_cases.build(case, dtype))
            except AssertionError as error:
                raise AssertionError(case) from error


def convolution(size=(9, 7), depth=40, filters=70, **parameters):
    net = SeededBuilder()
    return net.returning(net.conv(net.input((2, *size, depth)), depth, filters, **parameters))


@pytest.mark.parametrize("shape", [(0, 0), (0, 4), (1, 1), (3, 0), (2, 3), (4, 4), (8, 0), (0, 8)])
def test_direct_work_groups_of_every_shape(shape, monkeypatch):
    """A narrow device never picks the shapes that a wide one does."""
    monkeypatch.setattr(tiling, "direct_tiling", lambda *_: tiling.Direct(*shape))
    assert not check(convolution(groups=2, dilation=(2, 1)))


@pytest.mark.parametrize("parts", [1, 2, 5, 100])
@pytest.mark.parametrize("numbers", ["float32", "int8"])
def test_gemm_in_parts(parts, numbers, monkeypatch):
    monkeypatch.setattr(tiling, "gemm_tiling", lambda extent, _: tiling.Gemm.cut(extent, parts))
    for seed in range(4):
        assert not check(*random_case("convolution", seed, numbers))


def test_a_dilated_kernel_keeps_its_axes_apart():
    net = SeededBuilder()
    op = Convolution2d(dilation=(2, 4), padding=(2, 2, 4, 4))
    ones = net.constant(np.ones((1, 3, 3, 1), np.float32))
    network = net.returning(net.add(op, net.input((1, 11, 11, 1)), ones))
    dot, expected = np.zeros((2, 1, 11, 11, 1), np.float32)
    dot[0, 5, 5] = expected[0, 3:8:2, 1::4] = 1
    for session in sessions_by_method(network):
        np.testing.assert_array_equal(session.run([dot])[0], expected)


def test_the_largest_strides_dilations_and_paddings():
    far = MAX_EXTENT
    geometry = {"stride": (far, 1), "dilation": (far, far), "padding": (far,) * 4}
    net = SeededBuilder()
    x = net.input((2, 3, 5, 4))
    pool = Pooling2d(kind=PoolKind.AVERAGE, size=(3, 3), count_padding=True, **geometry)
    layers = net.conv(x, 4, 4, **geometry), net.depthwise(x, 4, **geometry), net.add(pool, x)
    assert not check(net.returning(*layers))


def grid(scale, zero_point=0):
    return Quantization.per_tensor(scale, zero_point)


@pytest.mark.parametrize(
    ("x", "weights", "y"),
    [
        ((FLOAT32, None), (INT8, grid(0.01)), (FLOAT32, None)),
        ((FLOAT16, None), (FLOAT32, None), (FLOAT16, None)),
        ((UINT8, grid(0.01, 120)), (INT8, grid(0.01, 3)), (FLOAT32, None)),
        ((INT16, grid(1e-4)), (INT8, grid(0.01)), (INT16, grid(2e-3))),
        ((INT8, grid(0.01)), (UINT8, Quantization((0.01, 0.02), (99, 140), 0)), (INT8, grid(0.1))),
    ],
)
def test_convolutions_of_mixed_types_stay_on_the_device(x, weights, y):
    net = SeededBuilder()
    real, (dtype, quantization) = net.random.uniform(-1, 1, (2, 3, 3, 8)), weights
    stored = quantization.quantize(real, dtype) if quantization else real.astype(dtype)
    operands = net.input((1, 6, 5, 8), *x), net.constant(stored, quantization)
    assert not check(net.returning(net.add(Convolution2d(), *operands, tensor=Tensor("", *y))))


@pytest.mark.parametrize("slots", [(1,), (2,), (1, 2)])
@pytest.mark.parametrize("kind", ["convolution", "transposed", "depthwise"])
def test_weights_and_biases_that_arrive_during_the_run(kind, slots):
    for seed in range(6):
        network, _ = random_case(kind, seed)
        ports = filter(None, map(find_layer(network, "subject").input, slots))
        for binding, port in enumerate(ports, 10):
            op = Input(network.info(port).shape, binding)
            network = network.with_layers(replace(network[port.layer], op=op))
        assert not check(network)


def test_a_sum_too_long_for_32_bits():
    net, depth = SeededBuilder(), 40_000
    weights = net.constant(np.full((1, depth), 255, np.uint8), grid(1 / 255))
    x, y = net.input((1, depth), UINT8, grid(1 / 255)), Tensor("", UINT8, grid(200))
    network = net.returning(net.add(FullyConnected(), x, weights, tensor=y))
    assert Session(network, "opencl").run([np.full((1, depth), 255)])[0].item() == 200


@pytest.mark.parametrize(
    ("to_even", "expected"), [(False, [-3, -1, 1, 2, 3]), (True, [-2, 0, 0, 2, 2])]
)
def test_halves_round_as_the_layer_says(to_even, expected):
    net = SeededBuilder()
    network = net.returning(
        net.add(Quantize(to_even), net.input((5,)), tensor=Tensor("", INT8, grid(0.5)))
    )
    (codes,) = Session(network, "opencl").run([np.float32([-1.25, -0.25, 0.25, 0.75, 1.25])])
    assert codes.tolist() == expected


@pytest.mark.parametrize(
    "op", [Activation(Function.RELU), Pooling2d(), Mean((1, 2)), ArgMinMax()], ids=repr
)
def test_values_that_are_not_finite_come_through(op):
    net = SeededBuilder()
    network = net.returning(net.add(op, net.input((1, 4, 4, 3))))
    (x,) = sample_inputs(network)
    x[0, 1, 1] = 5, np.nan, np.inf
    x[0, 3, 2, 0] = -np.inf
    assert not check(network, [x])


def test_the_mean_of_a_large_image_is_accurate():
    net = SeededBuilder()
    network = net.returning(net.add(Mean((1, 2)), net.input((1, 900, 900, 2))))
    assert not check(network, [np.full((1, 900, 900, 2), 0.1, np.float32)], float32=2e-6)


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.int32, np.int64])
def test_any_type_is_moved_exactly(dtype):
    net = SeededBuilder()
    x = net.input((3, 5), np.dtype(dtype))
    network = net.returning(net.add(Transpose((1, 0)), net.add(Concat(1), x, x)))
    values = net.random.integers(-(2**62), 2**62, (3, 5))
    assert not check(
        network, [(values % 2 if dtype is np.bool_ else values).astype(dtype)], steps=0
    )


def test_plain_bytes_in_and_wide_indices_out():
    net = SeededBuilder()
    x = net.add(Cast(), net.input((1, 5, 6, 7), UINT8), tensor=Tensor("", FLOAT32))
    network = net.returning(net.add(ArgMinMax(axis=2), x, tensor=Tensor("", INT64)))
    assert not check(network, [net.random.integers(0, 256, (1, 5, 6, 7), np.uint8)])
