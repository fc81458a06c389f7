"""Casts, comparisons, integer arithmetic, picking, padding and reductions, against NumPy."""

import itertools

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.program import StepKind
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.activation import Activation, Function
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
from atrous.schema.layers.indexing import BatchGather, Gather, GatherNd
from atrous.schema.layers.joining import Pad, PadMode
from atrous.schema.layers.reduction import ArgMinMax, Extreme, Reduce, Reduction
from atrous.schema.layers.reshaping import ReverseV2
from atrous.schema.layers.shapes import Tile
from atrous.schema.layers.sorting import TopK
from atrous.schema.layers.transcendental import Curve, Transcendental
from atrous.schema.tensors import INT8, INT16, INT32, INT64, UINT8, Quantization
from support.networks import SeededBuilder

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64"]
TYPES = ["bool", *INTEGERS, "float16", "float32"]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, 1e-40, 3e38, np.inf, -np.inf, np.nan]


def numbers(kind, *shape, seed=0):
    """Small ones, so that many are equal, with the type's oddest among them."""
    random, kind = np.random.default_rng([seed, *shape]), np.dtype(kind)
    if kind.kind == "b":
        return random.random(shape) < 0.5
    odd = SPECIAL if kind.kind == "f" else [np.iinfo(kind).min, np.iinfo(kind).max]
    with np.errstate(all="ignore"):
        small = random.integers(-30, 30, shape) / (4 if kind.kind == "f" else 1)
        usual = (small if kind.kind == "f" else small.astype(np.int64)).astype(kind)
        return np.where(random.random(shape) < 0.04, random.choice(odd, shape).astype(kind), usual)


def network_of(op, *arrays, outputs=None, quantization=None):
    net = SeededBuilder()
    inputs = [net.input(x.shape, x.dtype, quantization) for x in arrays]
    return net.returning(
        *net.put(Layer("subject", op, tuple(inputs), outputs or (Tensor(),))).ports
    )


def check(op, *arrays, rtol=0.0, atol=0.0, **how):
    network = network_of(op, *arrays, **how)
    expected = Session(network, "reference").run(list(arrays))
    for threads in (1, 3):
        session = Session(network, threads=threads)
        for got, wanted in zip(session.run(list(arrays)), expected, strict=True):
            if rtol:
                np.testing.assert_allclose(got, wanted, rtol, atol, strict=True, err_msg=str(op))
            else:
                np.testing.assert_array_equal(got, wanted, str(op), strict=True)
        assert StepKind.NUMPY not in {step.kind for step in session.program.steps}, op


@pytest.mark.parametrize("source", TYPES)
def test_casts(source):
    for target in map(np.dtype, TYPES):
        x = numbers(source, 3, 411)
        if x.dtype.kind == "f" and target.kind in "iu":  # others have no defined result
            x = np.where(np.abs(x) < 100, np.abs(x) if target.kind == "u" else x, 0).astype(source)
        check(Cast(), x, outputs=(Tensor("", target),))


def test_every_float16_and_every_tie_between_two():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    check(Cast(), halves, outputs=(Tensor("", np.dtype(np.float32)),))
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32([65520, -65520]))
    for x in (ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)):
        check(Cast(), x, outputs=(Tensor("", np.dtype(np.float16)),))


@pytest.mark.parametrize(("kind", "scale"), [(INT16, 0.5), (INT16, 1e-4), (UINT8, 3e-35)])
def test_conversions_of_sixteen_bits_and_of_extreme_scales(kind, scale):
    quantization = Quantization.per_tensor(np.float32(scale), 3)
    for even in (False, True):
        check(Quantize(even), numbers("float32", 700), outputs=(Tensor("", kind, quantization),))
    check(Dequantize(), numbers(kind, 700), quantization=quantization)


@pytest.mark.parametrize("kind", ["float32", *INTEGERS])
def test_arithmetic_and_comparisons(kind):
    operations = set(Binary) - {Binary.POWER, Binary.SQUARED_DIFFERENCE}
    if kind == "float32":  # the others are the float kernels'
        operations = {Binary.FLOOR_DIV, Binary.FLOOR_MOD}
    ops = [*map(ElementwiseBinary, sorted(operations)), *map(Comparison, Relation)]
    shapes = itertools.cycle([(2, 3, 530), (3, 1), (), (2, 1, 530), (530,)])
    for op, shape in zip(ops, shapes, strict=False):
        x, y = numbers(kind, 2, 3, 530), numbers(kind, *shape, seed=1)
        check(op, x, y)
        check(op, y, x)
    for function in (Unary.ABS, Unary.NEG, Unary.SIGN):
        check(ElementwiseUnary(function), numbers(kind, 5, 111))
    check(Select(), numbers("bool", 4, 1, 600), numbers(kind, 3, 1), numbers(kind, 3, 600))


def test_logic():
    x, y = numbers("bool", 7, 90), numbers("bool", 90)
    check(ElementwiseUnary(Unary.LOGICAL_NOT), x)
    for operation in Logic:
        check(LogicalBinary(operation), x, y)


def test_functions_of_floats():
    x = numbers("float32", 1500)
    for op in (Floor(), ElementwiseUnary(Unary.CEIL), ElementwiseUnary(Unary.ROUND)):
        check(op, x)
    everywhere = np.geomspace(1e-44, 3e38, 4000).astype(np.float32)
    near_one = np.linspace(0.5, 2, 4000, dtype=np.float32)
    check(ElementwiseUnary(Unary.LOG), np.concatenate([x, everywhere, near_one]), rtol=5e-7)
    for op in (*map(ElementwiseUnary, (Unary.SIN, Unary.COS)), Activation(Function.SOFT_RELU)):
        check(op, x, rtol=1e-6, atol=1e-7)
    check(Transcendental(Curve.LOG1P), np.concatenate([x, everywhere]), rtol=1e-6)
    check(ElementwiseBinary(Binary.POWER), x, numbers("float32", 1500, seed=1), rtol=1e-6)


SHAPES = [(1,), (21,), (300, 21), (3, 70, 5), (2, 9, 37), (2, 2500)]


@pytest.mark.parametrize("kind", ["float32", "float16", "uint8", "int8"])
def test_arg_max_and_top_k_prefer_the_first_among_equals(kind):
    indices = itertools.cycle([INT32, INT64, INT64])
    for shape, function in itertools.product(SHAPES, Extreme):
        x = numbers(kind, *shape)
        for axis, size in enumerate(shape):
            index = Tensor("", next(indices))
            check(ArgMinMax(function, axis), x, outputs=(index,))
            for k in {1, min(size, 7), size}:
                check(TopK(k, axis, function), x, outputs=(Tensor(), index))


def test_top_k_of_integers():
    for function in Extreme:
        check(TopK(40, 1, function), numbers("int32", 3, 90), outputs=(Tensor(), Tensor()))


def test_arg_max_of_nothing_but_minus_infinity():
    check(ArgMinMax(), np.full((4, 21), -np.inf, np.float32))


@pytest.mark.parametrize("operation", Reduction)
def test_reductions_over_any_axes(operation):
    x = np.random.default_rng(0).uniform(0.9, 1.1, (3, 5, 2, 75)).astype(np.float32)
    for count in range(1, 5):
        for axes in itertools.combinations(range(4), count):
            check(Reduce(axes, count == 2, operation), x, rtol=2e-5)


@pytest.mark.parametrize("operation", [Reduction.MAX, Reduction.MIN])
def test_nan_is_the_extreme_of_a_row(operation):
    check(Reduce((1,), False, operation), np.where(np.eye(75), np.nan, 1).astype(np.float32))


@pytest.mark.parametrize("kind", ["uint8", "int16", "float32", "int64"])
def test_gathers(kind):
    x, random = numbers(kind, 4, 6, 5, 3), np.random.default_rng(0)
    for axis, shape in itertools.product(range(4), [(), (700,), (2, 3)]):
        size, index = x.shape[axis], (INT32, INT64)[axis % 2]
        check(Gather(axis), x, np.asarray(random.integers(-size, size, shape), index))
        if axis:
            check(BatchGather(axis, 1), x, random.integers(-size, size, (4, *shape), index))
        sizes = np.array(x.shape[: axis + 1])
        check(GatherNd(), x, random.integers(-sizes, sizes, (*shape, axis + 1), index))


@pytest.mark.parametrize("index", [4, -5, 2**40, -(2**63)])
@pytest.mark.parametrize("op", [Gather(), GatherNd()])
def test_an_index_outside_its_axis_is_the_error_that_numpy_gives(op, index):
    x, good, bad = numbers("int8", 4, 4), np.array([[1, 3]]), np.array([[1, index]])
    messages = set()
    for backend in ("reference", "cpu"):
        session = Session(network_of(op, x, good), backend)
        with pytest.raises(ModelError, match=r"subject.*an index is outside") as error:
            session.run([x, bad])
        messages.add(str(error.value))
        np.testing.assert_array_equal(session.run([x, good])[0], op.evaluate(x, good))
    assert len(messages) == 1


@pytest.mark.parametrize("mode", PadMode)
def test_padding_and_cropping(mode):
    random = np.random.default_rng(0)
    for seed in range(40):
        shape = random.integers(1, 7, seed % 3 + 1)
        pads = random.integers(-((shape - 1) // 2), (4, 12)[seed % 2], (2, len(shape))).T
        x = numbers((INT8, "float32")[seed % 2], *shape.tolist())
        check(Pad(tuple(pads.ravel().tolist()), 3.0, mode), x)


def test_reversal_and_tiling():
    check(Tile((2, 1, 3)), numbers("float32", 3, 4, 19))
    check(Tile((1, 40)), numbers("uint8", 5, 1))
    check(ReverseV2((0, -1)), numbers("int16", 3, 4, 19))
