"""Activations, element-wise layers, reductions, normalizations and changes of type."""

import math

import numpy as np
import pytest

from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Floor,
    Logic,
    LogicalBinary,
    Relation,
    Select,
    Unary,
)
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    LogSoftmax,
    Neighbourhood,
    Normalization,
    Softmax,
)
from atrous.schema.layers.reduction import ArgMinMax, Extreme, Mean, Reduce, Reduction
from atrous.schema.tensors import BOOL, INT8, INT32, Quantization, TensorInfo
from support.layer_cases import fault, floats, outcome, result

PAIR, MATRIX = floats([-2, 4]), floats([[1, 2, 6], [4, 4, 1]])
WHOLE = np.int32([-7, 7]), np.int32([2, -2])
TRUTHS = np.array([True, True, False]), np.array([True, False, False])
ROW = floats([3, 4], 1, 1, 2, 1)

CASES = [
    (Activation(), [PAIR], [0, 4]),
    (Activation(Function.BOUNDED_RELU, 3, -1), [PAIR], [-1, 3]),
    (Activation(Function.LEAKY_RELU, 0.25), [PAIR], [-0.5, 4]),
    (Activation(Function.SIGMOID), [floats([0, -200])], [0.5, 0]),
    (Activation(Function.TANH, 2, 0.5), [PAIR], [2 * math.tanh(-1), 2 * math.tanh(2)]),
    (Activation(Function.LINEAR, 2, 1), [PAIR], [-3, 9]),
    (Activation(Function.SOFT_RELU), [floats([0, 200])], [math.log(2), 200]),
    (Activation(Function.ELU, 2), [PAIR], [2 * math.expm1(-2), 4]),
    (Activation(Function.HARD_SWISH), [PAIR], [-1 / 3, 4]),
    (Activation(Function.HARD_SIGMOID, 0.2, 0.5), [PAIR], [0.1, 1]),
    (Activation(Function.GELU), [floats([1, -1])], [0.8413447, -0.1586553]),
    (Activation(Function.SILU), [floats([1, -1])], [0.731059, -0.268941]),
    (Activation(Function.GELU_TANH), [floats([1, -1])], [0.841192, -0.158808]),
    (Prelu(), [floats([[-2], [4]]), floats([0.5, 2])], [[-1, -4], [4, 4]]),
    (ElementwiseUnary(Unary.RSQRT), [floats([4])], [0.5]),
    (ElementwiseUnary(Unary.ROUND), [floats([0.5, 1.5, -2.5])], [0, 2, -2]),
    (ElementwiseUnary(Unary.ERF), [floats(1)], math.erf(1)),
    (ElementwiseUnary(Unary.LOGICAL_NOT), TRUTHS[:1], [False, False, True]),
    (Floor(), [floats([-0.5, 1.5])], [-1, 1]),
    (ElementwiseBinary(Binary.SUB), [PAIR, floats([[1], [2]])], [[-3, 3], [-4, 2]]),
    (ElementwiseBinary(Binary.DIV), WHOLE, [-3, -3]),
    (ElementwiseBinary(Binary.FLOOR_DIV), WHOLE, [-4, -4]),
    (ElementwiseBinary(Binary.FLOOR_MOD), WHOLE, [1, -1]),
    (ElementwiseBinary(Binary.POWER), [PAIR, np.int32([3])], [-8, 64]),
    (ElementwiseBinary(Binary.SQUARED_DIFFERENCE), [PAIR, floats(1)], [9, 9]),
    (Comparison(Relation.GREATER_OR_EQUAL), [PAIR, floats(4)], [False, True]),
    (LogicalBinary(Logic.OR), TRUTHS, [True, True, False]),
    (Select(), [TRUTHS[1], MATRIX, floats(0)], [[1, 0, 0], [4, 0, 0]]),
    (Mean(), [MATRIX], 3),
    (Mean((-1,), keep_dims=True), [MATRIX], [[3], [3]]),
    (Reduce((0,), operation=Reduction.PROD), [MATRIX], [4, 8, 6]),
    (Reduce((1,)), [np.zeros((2, 0), np.float32)], [0, 0]),
    (Reduce(operation=Reduction.MIN), [MATRIX, np.int32([1])], [1, 1]),
    (ArgMinMax(), [MATRIX], [2, 0]),
    (ArgMinMax(Extreme.MIN, 0, keep_dims=True), [MATRIX], [[0, 0, 1]]),
    (BatchNormalization(eps=0), [ROW, *floats([[1], [4], [10], [2]])], [[[[12], [13]]]]),
    (InstanceNormalization(gamma=2, beta=1, eps=0), [ROW], [[[[-1], [3]]]]),
    (InstanceNormalization(Layout.NCHW, eps=0), [ROW], [[[[-1], [1]]]]),
    (L2Normalization(), [floats([[3, 4], [0, 0]])], [[0.6, 0.8], [0, 0]]),
    (LayerNormalization(eps=0), [PAIR, floats([2, 3]), floats([1, 1])], [-1, 4]),
    (Normalization(size=3, alpha=1, beta=1, k=0), [ROW], [[[[1 / 3], [1 / 4]]]]),
    (
        Normalization(neighbourhood=Neighbourhood.WITHIN, size=3, alpha=1, beta=0.5, k=0),
        [ROW],
        [[[[0.6], [0.8]]]],
    ),
    (Softmax(beta=math.log(3)), [floats([1000, 1001])], [0.25, 0.75]),
    (LogSoftmax(axis=0), [floats([[5], [5]])], [[-math.log(2)]] * 2),
]


@pytest.mark.parametrize(("op", "inputs", "expected"), CASES, ids=[str(case[0]) for case in CASES])
def test_values(op, inputs, expected):
    got = result(op, *inputs)
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=2e-4 if isinstance(op, Softmax) else 1e-5)


def test_conversions_round_as_their_formats_do():
    halves, grid = floats([-2.5, 0.5, 1.5, 300]), Quantization.per_tensor(1, 1)
    stored = {"dtype": INT8, "quantization": grid}
    assert result(Quantize(), halves, **stored).tolist() == [-2, 2, 3, 127]
    assert result(Quantize(ties_to_even=True), halves, **stored).tolist() == [-1, 1, 3, 127]
    assert result(Cast(), halves, dtype=INT32).tolist() == [-2, 0, 1, 300]
    resolved = outcome(Dequantize(), TensorInfo((2,), INT8, grid)).resolved
    assert resolved.evaluate([np.int8([-2, 5])])[0].tolist() == [-3, 4]


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (ElementwiseBinary(), [(2, 3), (4,)], "shapes 2×3 and 4 do not broadcast"),
        (ElementwiseBinary(), [(2,), WHOLE[0]], "its inputs mix float32 and int32"),
        (Activation(), [TensorInfo((2,), BOOL)], "cannot compute with Booleans"),
        (Reduce((2,)), [(2, 3)], "axis 2 does not exist"),
        (Reduce(operation=Reduction.MAX), [(0,)], "it reduces an empty axis"),
        (Mean(), [(0,)], "it reduces an empty axis"),
        (
            BatchNormalization(),
            [(1, 3), (3,), (2,), (3,), (3,)],
            "its variance is 2, for 3 channels",
        ),
        (LayerNormalization(), [(3,), (2, 3)], "is larger than 3"),
    ],
)
def test_faults_name_their_cause(op, inputs, message):
    assert message in fault(op, *inputs)


def test_a_quantize_needs_a_scale():
    assert "no scale" in fault(Quantize(), (2,), outputs=(Tensor("", INT8),))
