"""Convolutions and pools, against their definitions written as plain loops."""

import itertools

import numpy as np
import pytest

from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.convolution import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from atrous.schema.layers.geometry import Layout, NamedPadding
from atrous.schema.layers.pooling import Pooling2d, Pooling3d, PoolKind, Rounding
from atrous.schema.tensors import INT8, Quantization, Symbol, TensorInfo
from support.layer_cases import counting, fault, floats, outcome, result, shape_of

GEOMETRIES = [
    {},
    {"stride": (2, 1), "padding": (1, 0, 2, 1)},
    {"dilation": (2, 3), "padding": (2, 2, 3, 3)},
    {"stride": (3, 2), "dilation": (1, 2), "padding": (4, 0, 0, 5)},
]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def taps(op, kernel, outputs, image):
    """Each output pixel, kernel position and image pixel that meet."""
    top, _, left, _ = op.pads((1, 1, 1, 1), (1, *kernel, 1))
    for y, x, i, j in itertools.product(*map(range, (*outputs, *kernel))):
        row = y * op.stride[0] + i * op.dilation[0] - top
        column = x * op.stride[1] + j * op.dilation[1] - left
        if 0 <= row < image[0] and 0 <= column < image[1]:
            yield (y, x), (i, j), (row, column)


def ungrouped(weights, groups):
    filters, *kernel, depth = weights.shape
    full = np.zeros((filters, *kernel, depth * groups), np.float32)
    for index in range(filters):
        first = index // (filters // groups) * depth
        full[index, ..., first : first + depth] = weights[index]
    return full


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_convolution(geometry, groups):
    op = Convolution2d(**geometry, groups=groups)
    x, weights, bias = normal(2, 8, 7, 4), normal(6, 3, 2, 4 // groups), normal(6)
    got = result(op, x, weights, bias)
    expected, full = np.zeros_like(got) + bias, ungrouped(weights, groups)
    for output, tap, pixel in taps(op, (3, 2), got.shape[1:3], x.shape[1:3]):
        expected[:, *output] += x[:, *pixel] @ full[:, *tap].T
    np.testing.assert_allclose(got, expected, atol=1e-5)
    assert outcome(op, x, weights).resolved.macs == got.size * 3 * 2 * 4 // groups


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_transposed_convolution(geometry, groups):
    op = TransposeConvolution2d(**geometry, groups=groups, output_padding=(1, 0))
    x, weights = normal(2, 5, 6, 4), normal(6, 3, 2, 4 // groups)
    got = result(op, x, weights)
    expected, full = np.zeros_like(got), ungrouped(weights, groups)
    for pixel, tap, output in taps(op, (3, 2), x.shape[1:3], got.shape[1:3]):
        expected[:, *output] += x[:, *pixel] @ full[:, *tap].T
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_depthwise_filters_are_ordered_by_input_channel():
    got = result(DepthwiseConvolution2d(), floats([1, 10], 1, 1, 1, 2), counting(1, 1, 1, 4) + 1)
    assert got.ravel().tolist() == [1, 2, 30, 40]


def test_3d_layers_slide_over_the_depth_too():
    x = counting(1, 3, 1, 1, 1)
    assert result(Convolution3d(), x, floats([1, 10], 2, 1, 1, 1, 1)).ravel().tolist() == [10, 21]
    assert result(Pooling3d(size=(2, 1, 1), stride=(1, 1, 1)), x).ravel().tolist() == [1, 2]


def test_the_layout_only_moves_the_channels():
    x, weights = normal(1, 5, 6, 3), normal(4, 3, 3, 3)
    turned = result(Convolution2d(layout=Layout.NCHW), x.transpose(0, 3, 1, 2), weights)
    np.testing.assert_allclose(
        turned.transpose(0, 2, 3, 1), result(Convolution2d(), x, weights), atol=1e-5
    )


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_a_quantized_convolution_rounds_the_real_one(geometry, groups):
    op = Convolution2d(**geometry, groups=groups)
    given = [
        TensorInfo(shape, INT8, Quantization.per_tensor(0.03, 4))
        for shape in ((1, 8, 7, 4), (6, 3, 2, 4 // groups))
    ]
    stored = [info.from_real(normal(*info.shape)) for info in given]
    tensor = Tensor("", INT8, Quantization.per_tensor(0.2, -7))
    resolved = outcome(op, *given, outputs=(tensor,)).resolved
    real = result(op, *map(TensorInfo.to_real, given, stored))
    (got,) = resolved.evaluate([*stored, None])
    assert abs(got.astype(int) - resolved.outputs[0].from_real(real)).max() <= 1


@pytest.mark.parametrize(
    ("name", "pads"),
    [
        (NamedPadding.VALID, (0, 0, 0, 0)),
        (NamedPadding.SAME, (0, 1, 2, 2)),
        (NamedPadding.SAME_LOWER, (1, 0, 2, 2)),
        (NamedPadding.CENTRED, (1, 1, 2, 2)),
    ],
)
def test_named_paddings(name, pads):
    op = Convolution2d(stride=(2, 2), dilation=(1, 2), padding=name)
    assert outcome(op, (1, 8, 9, 1), (1, 3, 3, 1)).resolved.op.padding == pads


def test_a_symbolic_batch_passes_through():
    assert shape_of(Pooling2d(), (Symbol("N"), 4, 4, 1))[0].name == "N"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [2, 4]),
        ({"rounding": Rounding.CEILING}, [2, 4, 5]),
        ({"dilation": (1, 2)}, [3, 5]),
        ({"padding": (0, 0, 2, 0)}, [0, 2, 4]),
        ({"kind": PoolKind.AVERAGE, "padding": (0, 0, 1, 0)}, [1, 2.5, 4.5]),
        (
            {"kind": PoolKind.AVERAGE, "padding": (0, 0, 1, 0), "count_padding": True},
            [0.5, 2.5, 4.5],
        ),
        (
            {"kind": PoolKind.AVERAGE, "rounding": Rounding.CEILING, "count_padding": True},
            [1.5, 3.5, 5],
        ),
        ({"kind": PoolKind.L2}, [2.5**0.5, 12.5**0.5]),
        ({"kind": PoolKind.AVERAGE, "whole_map": True}, [3]),
        ({"stride": (0, 0)}, [2]),
    ],
    ids=str,
)
def test_pools_of_one_to_five(settings, expected):
    op = Pooling2d(**{"size": (1, 2), "stride": (1, 2), **settings})
    np.testing.assert_allclose(result(op, counting(1, 1, 5, 1) + 1).ravel(), expected, 1e-6)


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        (Convolution2d(), [(1, 5, 5, 3), (2, 3, 3, 4)], "has 3 channels, but its weights take 4"),
        (Convolution2d(groups=2), [(1, 5, 5, 4), (3, 1, 1, 2)], "3 filters do not make 2 groups"),
        (Convolution2d(dilation=(3, 1)), [(1, 5, 5, 1), (1, 3, 3, 1)], "spans 7×3"),
        (Convolution2d(), [(1, 5, 5, 1), (2, 1, 1, 1), (3,)], "its bias is 3"),
        (Convolution2d(), [(5, 5, 1), (2, 1, 1, 1)], "must have rank 4"),
        (DepthwiseConvolution2d(), [(1, 5, 5, 3), (1, 3, 3, 4)], "do not fit an input of 3"),
        (Pooling2d(stride=(0, 2)), [(1, 4, 4, 1)], "only all axes at once may be 0"),
    ],
)
def test_faults_name_their_cause(op, shapes, message):
    assert message in fault(op, *shapes)
