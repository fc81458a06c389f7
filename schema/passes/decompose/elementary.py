"""Functions, masks and products, for runtimes that have little beyond common activations."""

import functools
import math

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Floor,
    Logic,
    LogicalBinary,
    Relation,
    Unary,
)
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Pad
from atrous.schema.layers.normalization import LogSoftmax
from atrous.schema.layers.reduction import Reduce
from atrous.schema.layers.reshaping import Transpose
from atrous.schema.passes.decompose.arithmetic import ADD, DIV, MUL, SUB
from atrous.schema.passes.decompose.types import computes, converted
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import FLOAT32, TensorInfo

_MAX_MASK_DEPTH = 8
_MAX_EXPONENT = 8
_BASE = 256
_MAX_PRODUCTS = 2**26  # that a matrix product may hold at once
_REAL = TensorInfo((), FLOAT32)


def _apply(rw: Rewriter, x: Port, function: Function, a: float = 1.0, b: float = 1.0) -> Port:
    return rw.add(Activation(function, a, b), x)


def _linear(rw: Rewriter, x: Port, factor: float, offset: float = 0.0) -> Port:
    return _apply(rw, x, Function.LINEAR, factor, offset)


def _sign(rw: Rewriter, x: Port) -> Port:
    for _ in range(2):  # together, enough for the smallest float32
        x = _apply(rw, _linear(rw, x, 2.0**100), Function.BOUNDED_RELU, 1.0, -1.0)
    return x


@computes
def activation(rw: Rewriter[Activation]) -> Port:
    """HardSigmoid, SoftReLu, or either Gelu."""
    x = rw.x
    match rw.op.function:
        case Function.HARD_SIGMOID:
            return _apply(rw, _linear(rw, x, rw.op.a, rw.op.b), Function.BOUNDED_RELU, 1, 0)
        case Function.SOFT_RELU:  # minus the logarithm of the share that 0 has beside x
            pairs = rw.add(Pad((0, 0, 1, 0)), rw.reshape(x, (rw.output.size, 1)))
            shares = rw.slice(rw.add(LogSoftmax(), pairs), 1, 0, 1)
            return _linear(rw, rw.reshape(shares, rw.output.shape), -1)
        case Function.GELU:
            odd = rw.unary(Unary.ERF, _linear(rw, x, math.sqrt(0.5)))
        case _:
            cubic = rw.binary(MUL, x, _linear(rw, rw.binary(MUL, x, x), 0.044715, 1))
            odd = _apply(rw, cubic, Function.TANH, 1, math.sqrt(2 / math.pi))
    return rw.binary(MUL, x, _linear(rw, odd, 0.5, 0.5))


@computes
def unary(rw: Rewriter[ElementwiseUnary]) -> Port:
    """Sqrt, Neg, Exp, Ceil, Cos, Sign or Round."""
    x = rw.x
    if rw.info().dtype.kind != "f":
        return _unary_of_integers(rw)
    match rw.op.operation:
        case Unary.SQRT:
            return _apply(rw, x, Function.SQRT)
        case Unary.NEG:
            return _linear(rw, x, -1)
        case Unary.EXP:
            rising, falling = (_apply(rw, y, Function.SIGMOID) for y in (x, _linear(rw, x, -1)))
            return rw.binary(DIV, rising, falling)
        case Unary.CEIL:
            return _linear(rw, rw.add(Floor(), _linear(rw, x, -1)), -1)
        case Unary.COS:
            return rw.unary(Unary.SIN, _linear(rw, x, 1, math.pi / 2))
        case Unary.SIGN:
            return _sign(rw, x)
        case Unary.ROUND:
            up = rw.add(Floor(), _linear(rw, x, 1, 0.5))
            gap = _sign(rw, _linear(rw, rw.binary(SUB, up, x), 1, -0.5))
            is_tie = _linear(rw, _apply(rw, gap, Function.ABS), -1, 1)
            is_odd = rw.binary(SUB, up, _linear(rw, rw.add(Floor(), _linear(rw, up, 0.5)), 2))
            return rw.binary(SUB, up, rw.binary(MUL, is_tie, is_odd))
    return rw.refuse(f"it has no {rw.op.operation}")


def _unary_of_integers(rw: Rewriter[ElementwiseUnary]) -> Port:
    match rw.op.operation:
        case Unary.CEIL | Unary.ROUND:
            return rw.x
        case Unary.NEG:
            return rw.binary(SUB, 0, rw.x)
        case Unary.SIGN:
            lowest = -1 if rw.info().dtype.kind == "i" else 0
            at_most_one = rw.binary(Binary.MINIMUM, rw.x, 1)
            return rw.binary(Binary.MAXIMUM, at_most_one, lowest)
    return rw.refuse(f"it has no {rw.op.operation} of {rw.info().dtype} values")


def cast_by_lookup(rw: Rewriter) -> Port:
    """A Cast from int32 to floats: each signed digit in base 256 is looked up in a table."""
    table = rw.constant(np.arange(1 - _BASE, _BASE, dtype=FLOAT32))
    rest, terms = rw.x, []
    for place in (_BASE**3, _BASE**2, _BASE, 1):
        digit = rw.binary(DIV, rest, place)
        rest = rw.binary(SUB, rest, rw.binary(MUL, digit, place))
        real = rw.add(Gather(), table, rw.binary(ADD, digit, _BASE - 1))
        terms.append(_linear(rw, real, place))
    total = functools.reduce(functools.partial(rw.binary, ADD), reversed(terms))
    return converted(rw, total, _REAL, rw.output)


@computes
def binary(rw: Rewriter[ElementwiseBinary]) -> Port:
    """SqDiff, FloorDiv, FloorMod, or a Power with a simple exponent."""
    x, y, operation = rw.x, rw.port(1), rw.op.operation
    if operation is Binary.SQUARED_DIFFERENCE:
        difference = rw.binary(SUB, x, y)
        return rw.binary(MUL, difference, difference)
    if operation is Binary.POWER:
        return _power(rw)
    if rw.info().dtype.kind == "f":
        quotient = rw.add(Floor(), rw.binary(DIV, x, y))
        is_mod = operation is Binary.FLOOR_MOD
        return rw.binary(SUB, x, rw.binary(MUL, quotient, y)) if is_mod else quotient

    def truncated_rest(dividend: Port) -> Port:
        return rw.binary(SUB, dividend, rw.binary(MUL, rw.binary(DIV, dividend, y), y))

    rest = truncated_rest(rw.binary(ADD, truncated_rest(x), y))
    return rest if operation is Binary.FLOOR_MOD else rw.binary(DIV, rw.binary(SUB, x, rest), y)


def _power(rw: Rewriter) -> Port:
    exponents = rw.info(1).value
    if exponents is None or len(np.unique(exponents)) > 1 or rw.info().size != rw.output.size:
        rw.refuse("it has no Power, and the exponent is not one fixed number")
    exponent = float(exponents.flat[0])
    if not 0 < abs(exponent) <= _MAX_EXPONENT or exponent * 4 % 1:
        rw.refuse(f"it has no Power, and no products or roots give an exponent of {exponent:g}")
    base, count = rw.reshape(rw.x, rw.output.shape), abs(exponent)
    while count % 1:
        base, count = rw.unary(Unary.SQRT, base), 2 * count
    result = base
    for _ in range(int(count) - 1):
        result = rw.binary(MUL, result, base)
    return result if exponent > 0 else rw.binary(DIV, 1, result)


def _mask(rw: Rewriter, port: Port, depth: int = 0) -> Port:
    """A Boolean tensor as ones and zeros, computed anew from the numbers that it came from."""
    layer = rw.builder[port.layer]
    op, sources = layer.op, [each for each in layer.inputs if each]
    if isinstance(op, Constant):
        return rw.constant(op.value.astype(FLOAT32))
    if isinstance(op, Comparison):
        x, y = (rw.add(Cast(), each, like=_REAL) for each in sources)
        side = _sign(rw, rw.binary(SUB, x, y))
        if op.operation in (Relation.LESS, Relation.GREATER_OR_EQUAL):
            side = _linear(rw, side, -1)
        is_equality = op.operation in (Relation.EQUAL, Relation.NOT_EQUAL)
        strict = _apply(rw, side, Function.ABS if is_equality else Function.RELU)
        holds = op.operation in (Relation.NOT_EQUAL, Relation.GREATER, Relation.LESS)
        return strict if holds else _linear(rw, strict, -1, 1)
    if depth < _MAX_MASK_DEPTH:
        if isinstance(op, LogicalBinary):
            x, y = (_mask(rw, each, depth + 1) for each in sources)
            return rw.binary(MUL if op.operation is Logic.AND else Binary.MAXIMUM, x, y)
        if op == ElementwiseUnary(Unary.LOGICAL_NOT):
            return _linear(rw, _mask(rw, sources[0], depth + 1), -1, 1)
        if op.moves_data and len(layer.outputs) == 1:
            moved = len(sources) if op.variadic else 1
            masks = (_mask(rw, each, depth + 1) for each in sources[:moved])
            return rw.add(op, *masks, *layer.inputs[moved:])
    return rw.refuse("it cannot compute with Booleans, and these do not come from a comparison")


def through_masks(rw: Rewriter) -> Port:
    """A layer that gives Booleans, as a comparison of the same in ones and zeros."""
    half = rw.constant(np.array(0.5, FLOAT32))
    return rw.add(Comparison(Relation.GREATER), _mask(rw, rw.layer.port()), half)


def cast_of_booleans(rw: Rewriter) -> Port:
    """A Cast from Booleans, as one from their mask of ones and zeros."""
    return rw.add(Cast(), _mask(rw, rw.x), like=rw.output)


def select(rw: Rewriter) -> Port:
    """As a weighted sum. An infinity would spoil that, so the largest float stands for it."""
    mask, largest = _mask(rw, rw.x), float(np.finfo(FLOAT32).max)
    terms = []
    for slot, share in ((1, mask), (2, _linear(rw, mask, -1, 1))):
        real = rw.add(Cast(), rw.port(slot), like=_REAL)
        finite = _apply(rw, real, Function.BOUNDED_RELU, largest, -largest)
        terms.append(rw.binary(MUL, finite, share))
    return rw.add(Cast(), rw.binary(ADD, *terms), like=rw.output)


@computes
def matmul_by_broadcasting(rw: Rewriter[BatchMatMul]) -> Port:
    """A plain BatchMatMul, as every product at once and then their sums."""
    op, left, right = rw.op, rw.info().shape, rw.info(1).shape
    if op.macs(rw.inputs, rw.outputs) > _MAX_PRODUCTS:
        rw.refuse("it has no product of two computed matrices, and these are too large to expand")
    x, y = (
        rw.add(_swap(len(shape)), port) if swapped else port
        for port, shape, swapped in (
            (rw.x, left, op.transpose_x),
            (rw.port(1), right, op.transpose_y),
        )
    )
    rows, columns = rw.output.shape[-2:]
    x = rw.reshape(x, (*left[:-2], rows, -1, 1))
    y = rw.reshape(y, (*right[:-2], 1, -1, columns))
    return rw.add(Reduce((-2,)), rw.binary(MUL, x, y))


def _swap(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


@computes
def dense_as_matmul(rw: Rewriter[FullyConnected]) -> Port:
    """FullyConnected(x) -> BatchMatMul(x, weights) + bias"""
    rows = rw.reshape(rw.x, (-1, rw.info(1).shape[1]))
    product = rw.add(BatchMatMul(transpose_y=True), rows, rw.port(1))
    return rw.binary(ADD, product, rw.port(2)) if rw.inputs[2] else product
