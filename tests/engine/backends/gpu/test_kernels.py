"""Every kernel against the reference backend."""

from dataclasses import replace

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.backends.gpu.lowering import tiling
from atrous.engine.inputs import sample_inputs
from atrous.schema.ir.graph import Tensor
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.conversion import Cast, Quantize
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.normalization import InstanceNormalization, L2Normalization
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import ArgMinMax, Mean
from atrous.schema.layers.reshaping import Transpose
from atrous.schema.layers.shapes import BroadcastTo, Tile
from atrous.schema.limits import MAX_EXTENT
from atrous.schema.tensors import FLOAT16, FLOAT32, INT8, INT16, INT64, UINT8, Quantization
from support import armnn_cases
from support.gpu import (
    check,
    convolution,
    in_float16,
    on_backends,
    sessions_by_method,
    with_minimum,
)
from support.networks import SeededBuilder
from support.random_networks import KINDS, NUMBERS, random_case

PRODUCTS = ("convolution", "three_by_three", "transposed", "depthwise", "dense")
ALWAYS_ON_THE_DEVICE = (
    *PRODUCTS,
    "pool",
    "resize",
    "function",
    "blocks",
    "joining",
    "matmul",
    "normalization",
)

only_opencl = on_backends("opencl")  # gles leaves integers to the CPU


def case_in(kind, seed, numbers):
    if numbers == "float16":
        return in_float16(*random_case(kind, seed))
    return random_case(kind, seed, numbers)


@pytest.mark.parametrize(
    ("backend", "numbers"),
    [
        *(("opencl", numbers) for numbers in (*NUMBERS, "float16")),
        *(("gles", numbers) for numbers in ("float32", "float16")),
        ("gles at its minimum", "float32"),
    ],
    indirect=["backend"],
)
@pytest.mark.parametrize("kind", sorted(KINDS))
def test_random_geometries(backend, kind, numbers):
    for seed in range(24 if kind in PRODUCTS else 12):
        hosted = check(backend, *case_in(kind, seed, numbers))
        assert not (hosted and kind in ALWAYS_ON_THE_DEVICE), seed
        assert not (hosted and kind == "conversion" and backend == "opencl"), seed


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int16])
def test_every_layer_type(backend, dtype):
    for case in armnn_cases.CASES:
        if dtype is np.float32 or not any(word in case for word in ("Lstm", "Detection")):
            try:
                check(backend, *armnn_cases.build(case, dtype))
            except AssertionError as error:
                raise AssertionError(case) from error


@pytest.mark.parametrize("shape", [(0, 0), (0, 4), (1, 1), (3, 0), (2, 3), (4, 4), (8, 0), (0, 8)])
def test_direct_work_groups_of_every_shape(backend, shape, monkeypatch):
    """A narrow device never picks the shapes that a wide one does."""
    monkeypatch.setattr(tiling, "direct_tiling", lambda *_: tiling.Direct(*shape))
    assert not check(backend, convolution(groups=2, dilation=(2, 1)))


@pytest.mark.parametrize("parts", [1, 2, 5, 100])
@pytest.mark.parametrize(
    ("backend", "numbers"),
    [
        ("opencl", "float32"),
        ("opencl", "int8"),
        ("gles", "float16"),
        ("gles at its minimum", "float32"),
    ],
    indirect=["backend"],
)
def test_gemm_in_parts(backend, parts, numbers, monkeypatch):
    monkeypatch.setattr(tiling, "gemm_tiling", lambda extent, _: tiling.Gemm.cut(extent, parts))
    for seed in range(4):
        assert not check(backend, *case_in("convolution", seed, numbers))


def test_a_dilated_kernel_keeps_its_axes_apart(backend):
    net = SeededBuilder()
    op = Convolution2d(dilation=(2, 4), padding=(2, 2, 4, 4))
    ones = net.constant(np.ones((1, 3, 3, 1), np.float32))
    network = net.returning(net.add(op, net.input((1, 11, 11, 1)), ones))
    dot, expected = np.zeros((2, 1, 11, 11, 1), np.float32)
    dot[0, 5, 5] = expected[0, 3:8:2, 1::4] = 1
    for session in sessions_by_method(backend, network):
        np.testing.assert_array_equal(session.run([dot])[0], expected)


def test_the_largest_strides_dilations_and_paddings(backend):
    far = MAX_EXTENT
    geometry = {"stride": (far, 1), "dilation": (far, far), "padding": (far,) * 4}
    net = SeededBuilder()
    x = net.input((2, 3, 5, 4))
    pool = Pooling2d(kind=PoolKind.AVERAGE, size=(3, 3), count_padding=True, **geometry)
    layers = net.conv(x, 4, 4, **geometry), net.depthwise(x, 4, **geometry), net.add(pool, x)
    assert not check(backend, net.returning(*layers))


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
def test_convolutions_of_mixed_types(backend, x, weights, y):
    net = SeededBuilder()
    real, (dtype, quantization) = net.random.uniform(-1, 1, (2, 3, 3, 8)), weights
    stored = quantization.quantize(real, dtype) if quantization else real.astype(dtype)
    operands = net.input((1, 6, 5, 8), *x), net.constant(stored, quantization)
    hosted = check(
        backend, net.returning(net.add(Convolution2d(), *operands, tensor=Tensor("", *y)))
    )
    assert bool(hosted) == (backend == "gles" and x[0].kind != "f")


@pytest.mark.parametrize("slots", [(1,), (2,), (1, 2)])
@pytest.mark.parametrize("kind", ["convolution", "transposed", "depthwise"])
def test_weights_and_biases_that_arrive_during_the_run(backend, kind, slots):
    for seed in range(6):
        network, _ = random_case(kind, seed)
        ports = filter(None, map(find_layer(network, "subject").input, slots))
        for binding, port in enumerate(ports, 10):
            op = Input(network.info(port).shape, binding)
            network = network.with_layers(replace(network[port.layer], op=op))
        assert not check(backend, network)


@only_opencl
def test_a_sum_too_long_for_32_bits(backend):
    net, depth = SeededBuilder(), 40_000
    weights = net.constant(np.full((1, depth), 255, np.uint8), grid(1 / 255))
    x, y = net.input((1, depth), UINT8, grid(1 / 255)), Tensor("", UINT8, grid(200))
    network = net.returning(net.add(FullyConnected(), x, weights, tensor=y))
    assert Session(network, backend).run([np.full((1, depth), 255)])[0].item() == 200


@pytest.mark.parametrize(
    ("to_even", "expected"), [(False, [-3, -1, 1, 2, 3]), (True, [-2, 0, 0, 2, 2])]
)
@only_opencl
def test_halves_round_as_the_layer_says(backend, to_even, expected):
    net = SeededBuilder()
    network = net.returning(
        net.add(Quantize(to_even), net.input((5,)), tensor=Tensor("", INT8, grid(0.5)))
    )
    (codes,) = Session(network, backend).run([np.float32([-1.25, -0.25, 0.25, 0.75, 1.25])])
    assert codes.tolist() == expected


@pytest.mark.parametrize(
    "op", [Activation(Function.RELU), Pooling2d(), Mean((1, 2)), ArgMinMax()], ids=repr
)
def test_values_that_are_not_finite_come_through(backend, op):
    net = SeededBuilder()
    network = net.returning(net.add(op, net.input((1, 4, 4, 3))))
    (x,) = sample_inputs(network)
    x[0, 1, 1] = 5, np.nan, np.inf
    x[0, 3, 2, 0] = -np.inf
    assert not check(backend, network, [x])


@with_minimum
def test_the_mean_of_a_large_image_is_accurate(backend):
    net = SeededBuilder()
    network = net.returning(net.add(Mean((1, 2)), net.input((1, 900, 900, 2))))
    assert not check(backend, network, [np.full((1, 900, 900, 2), 0.1, np.float32)], float32=2e-6)


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.int32, np.int64])
@only_opencl
def test_any_type_is_moved_exactly(backend, dtype):
    net = SeededBuilder()
    x = net.input((3, 5), np.dtype(dtype))
    network = net.returning(net.add(Transpose((1, 0)), net.add(Concat(1), x, x)))
    values = net.random.integers(-(2**62), 2**62, (3, 5))
    assert not check(
        backend, network, [(values % 2 if dtype is np.bool_ else values).astype(dtype)], steps=0
    )


def test_plain_bytes_in_and_wide_indices_out(backend):
    net = SeededBuilder()
    x = net.add(Cast(), net.input((1, 5, 6, 7), UINT8), tensor=Tensor("", FLOAT32))
    network = net.returning(net.add(ArgMinMax(axis=2), x, tensor=Tensor("", INT64)))
    hosted = check(backend, network, [net.random.integers(0, 256, (1, 5, 6, 7), np.uint8)])
    assert hosted == ({"Cast"} if backend == "gles" else set())


@pytest.mark.parametrize(
    "op",
    [
        *map(Activation, Function),
        *(ElementwiseUnary(each) for each in Unary if each != "LogicalNot"),
    ],
    ids=lambda op: getattr(op, "function", None) or op.operation,
)
@pytest.mark.parametrize("size", [1e-4, 1, 60])
def test_functions_keep_their_digits_at_any_scale(backend, op, size):
    net = SeededBuilder()
    network = net.returning(net.add(op, net.input((201,))))
    assert not check(backend, network, [np.linspace(-size, size, 201, dtype=np.float32)])


def test_powers_of_bases_that_are_not_positive(backend):
    net = SeededBuilder()
    op = ElementwiseBinary(Binary.POWER)
    network = net.returning(net.add(op, net.input((5, 1)), net.input((7,))))
    bases, exponents = np.float32([[-3], [-1], [0], [1], [2.5]]), [-2, -1, 0, 0.5, 1, 2, 3]
    assert not check(backend, network, [bases, np.float32(exponents)])


def test_float16_is_rounded_to_the_nearest_even(backend):
    net = SeededBuilder()
    values = np.float32([2049, 2051, -2049.5, 65519, 65520, -1e9, 3e-8, 6.1e-5, 1e-5, np.nan, 0])
    network = net.returning(net.add(Cast(), net.input(values.shape), tensor=Tensor("", FLOAT16)))
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    np.testing.assert_array_equal(Session(network, backend).run([values])[0], expected)


@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize("kind", [InstanceNormalization, L2Normalization])
def test_normalizations_of_images(backend, kind, layout):
    net = SeededBuilder()
    network = net.returning(net.add(kind(layout), net.input((2, 9, 7, 5))))
    assert not check(backend, network, [sample_inputs(network)[0] + 3])


def test_constant_indices_and_repeats_stay_on_the_device(backend):
    net = SeededBuilder()
    x, indices = net.input((3, 5, 1)), net.constant(np.int64([[4, -1], [0, 2]]))
    moved = net.add(Gather(axis=1), x, indices), net.add(Tile((2, 1, 3)), x)
    assert not check(backend, net.returning(*moved, net.add(BroadcastTo((2, 3, 5, 4)), x)))
