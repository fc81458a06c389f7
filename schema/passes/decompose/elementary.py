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


def _apply(rewriter: Rewriter, x: Port, function: Function, a: float = 1.0, b: float = 1.0) -> Port:
    return rewriter.add(Activation(function, a, b), x)


def _linear(rewriter: Rewriter, x: Port, factor: float, offset: float = 0.0) -> Port:
    return _apply(rewriter, x, Function.LINEAR, factor, offset)


def _sign(rewriter: Rewriter, x: Port) -> Port:
    for _ in range(2):  # together, enough for the smallest float32
        x = _apply(rewriter, _linear(rewriter, x, 2.0**100), Function.BOUNDED_RELU, 1.0, -1.0)
    return x


@computes
def activation(rewriter: Rewriter[Activation]) -> Port:
    """HardSigmoid, SoftReLu, or either Gelu."""
    x = rewriter.x
    match rewriter.op.function:
        case Function.HARD_SIGMOID:
            return _apply(
                rewriter,
                _linear(rewriter, x, rewriter.op.a, rewriter.op.b),
                Function.BOUNDED_RELU,
                1,
                0,
            )
        case Function.SOFT_RELU:  # minus the logarithm of the share that 0 has beside x
            pairs = rewriter.add(Pad((0, 0, 1, 0)), rewriter.reshape(x, (rewriter.output.size, 1)))
            shares = rewriter.slice(rewriter.add(LogSoftmax(), pairs), 1, 0, 1)
            return _linear(rewriter, rewriter.reshape(shares, rewriter.output.shape), -1)
        case Function.GELU:
            odd = rewriter.unary(Unary.ERF, _linear(rewriter, x, math.sqrt(0.5)))
        case _:
            cubic = rewriter.binary(
                MUL, x, _linear(rewriter, rewriter.binary(MUL, x, x), 0.044715, 1)
            )
            odd = _apply(rewriter, cubic, Function.TANH, 1, math.sqrt(2 / math.pi))
    return rewriter.binary(MUL, x, _linear(rewriter, odd, 0.5, 0.5))


@computes
def unary(rewriter: Rewriter[ElementwiseUnary]) -> Port:
    """Sqrt, Neg, Exp, Ceil, Cos, Sign or Round."""
    x = rewriter.x
    if rewriter.info().dtype.kind != "f":
        return _unary_of_integers(rewriter)
    match rewriter.op.operation:
        case Unary.SQRT:
            return _apply(rewriter, x, Function.SQRT)
        case Unary.NEG:
            return _linear(rewriter, x, -1)
        case Unary.EXP:
            rising, falling = (
                _apply(rewriter, y, Function.SIGMOID) for y in (x, _linear(rewriter, x, -1))
            )
            return rewriter.binary(DIV, rising, falling)
        case Unary.CEIL:
            return _linear(rewriter, rewriter.add(Floor(), _linear(rewriter, x, -1)), -1)
        case Unary.COS:
            return rewriter.unary(Unary.SIN, _linear(rewriter, x, 1, math.pi / 2))
        case Unary.SIGN:
            return _sign(rewriter, x)
        case Unary.ROUND:
            up = rewriter.add(Floor(), _linear(rewriter, x, 1, 0.5))
            gap = _sign(rewriter, _linear(rewriter, rewriter.binary(SUB, up, x), 1, -0.5))
            is_tie = _linear(rewriter, _apply(rewriter, gap, Function.ABS), -1, 1)
            is_odd = rewriter.binary(
                SUB, up, _linear(rewriter, rewriter.add(Floor(), _linear(rewriter, up, 0.5)), 2)
            )
            return rewriter.binary(SUB, up, rewriter.binary(MUL, is_tie, is_odd))
    return rewriter.refuse(f"it has no {rewriter.op.operation}")


def _unary_of_integers(rewriter: Rewriter[ElementwiseUnary]) -> Port:
    match rewriter.op.operation:
        case Unary.CEIL | Unary.ROUND:
            return rewriter.x
        case Unary.NEG:
            return rewriter.binary(SUB, 0, rewriter.x)
        case Unary.SIGN:
            lowest = -1 if rewriter.info().dtype.kind == "i" else 0
            at_most_one = rewriter.binary(Binary.MINIMUM, rewriter.x, 1)
            return rewriter.binary(Binary.MAXIMUM, at_most_one, lowest)
    return rewriter.refuse(f"it has no {rewriter.op.operation} of {rewriter.info().dtype} values")


def cast_by_lookup(rewriter: Rewriter) -> Port:
    """A Cast from int32 to floats: each signed digit in base 256 is looked up in a table."""
    table = rewriter.constant(np.arange(1 - _BASE, _BASE, dtype=FLOAT32))
    rest, terms = rewriter.x, []
    for place in (_BASE**3, _BASE**2, _BASE, 1):
        digit = rewriter.binary(DIV, rest, place)
        rest = rewriter.binary(SUB, rest, rewriter.binary(MUL, digit, place))
        real = rewriter.add(Gather(), table, rewriter.binary(ADD, digit, _BASE - 1))
        terms.append(_linear(rewriter, real, place))
    total = functools.reduce(functools.partial(rewriter.binary, ADD), reversed(terms))
    return converted(rewriter, total, _REAL, rewriter.output)


@computes
def binary(rewriter: Rewriter[ElementwiseBinary]) -> Port:
    """SqDiff, FloorDiv, FloorMod, or a Power with a simple exponent."""
    x, y, operation = rewriter.x, rewriter.port(1), rewriter.op.operation
    if operation is Binary.SQUARED_DIFFERENCE:
        difference = rewriter.binary(SUB, x, y)
        return rewriter.binary(MUL, difference, difference)
    if operation is Binary.POWER:
        return _power(rewriter)
    if rewriter.info().dtype.kind == "f":
        quotient = rewriter.add(Floor(), rewriter.binary(DIV, x, y))
        is_mod = operation is Binary.FLOOR_MOD
        return rewriter.binary(SUB, x, rewriter.binary(MUL, quotient, y)) if is_mod else quotient

    def truncated_rest(dividend: Port) -> Port:
        return rewriter.binary(
            SUB, dividend, rewriter.binary(MUL, rewriter.binary(DIV, dividend, y), y)
        )

    rest = truncated_rest(rewriter.binary(ADD, truncated_rest(x), y))
    return (
        rest
        if operation is Binary.FLOOR_MOD
        else rewriter.binary(DIV, rewriter.binary(SUB, x, rest), y)
    )


def _power(rewriter: Rewriter) -> Port:
    exponents = rewriter.info(1).value
    if (
        exponents is None
        or len(np.unique(exponents)) > 1
        or rewriter.info().size != rewriter.output.size
    ):
        rewriter.refuse("it has no Power, and the exponent is not one fixed number")
    exponent = float(exponents.flat[0])
    if not 0 < abs(exponent) <= _MAX_EXPONENT or exponent * 4 % 1:
        rewriter.refuse(
            f"it has no Power, and no products or roots give an exponent of {exponent:g}"
        )
    base, count = rewriter.reshape(rewriter.x, rewriter.output.shape), abs(exponent)
    while count % 1:
        base, count = rewriter.unary(Unary.SQRT, base), 2 * count
    result = base
    for _ in range(int(count) - 1):
        result = rewriter.binary(MUL, result, base)
    return result if exponent > 0 else rewriter.binary(DIV, 1, result)


def _mask(rewriter: Rewriter, port: Port, depth: int = 0) -> Port:
    """A Boolean tensor as ones and zeros, computed anew from the numbers that it came from."""
    layer = rewriter.builder[port.layer]
    op, sources = layer.op, [each for each in layer.inputs if each]
    if isinstance(op, Constant):
        return rewriter.constant(op.value.astype(FLOAT32))
    if isinstance(op, Comparison):
        x, y = (rewriter.add(Cast(), each, like=_REAL) for each in sources)
        side = _sign(rewriter, rewriter.binary(SUB, x, y))
        if op.operation in (Relation.LESS, Relation.GREATER_OR_EQUAL):
            side = _linear(rewriter, side, -1)
        is_equality = op.operation in (Relation.EQUAL, Relation.NOT_EQUAL)
        strict = _apply(rewriter, side, Function.ABS if is_equality else Function.RELU)
        holds = op.operation in (Relation.NOT_EQUAL, Relation.GREATER, Relation.LESS)
        return strict if holds else _linear(rewriter, strict, -1, 1)
    if depth < _MAX_MASK_DEPTH:
        if isinstance(op, LogicalBinary):
            x, y = (_mask(rewriter, each, depth + 1) for each in sources)
            return rewriter.binary(MUL if op.operation is Logic.AND else Binary.MAXIMUM, x, y)
        if op == ElementwiseUnary(Unary.LOGICAL_NOT):
            return _linear(rewriter, _mask(rewriter, sources[0], depth + 1), -1, 1)
        if op.moves_data and len(layer.outputs) == 1:
            moved = len(sources) if op.variadic else 1
            masks = (_mask(rewriter, each, depth + 1) for each in sources[:moved])
            return rewriter.add(op, *masks, *layer.inputs[moved:])
    return rewriter.refuse(
        "it cannot compute with Booleans, and these do not come from a comparison"
    )


def through_masks(rewriter: Rewriter) -> Port:
    """A layer that gives Booleans, as a comparison of the same in ones and zeros."""
    half = rewriter.constant(np.array(0.5, FLOAT32))
    return rewriter.add(Comparison(Relation.GREATER), _mask(rewriter, rewriter.layer.port()), half)


def cast_of_booleans(rewriter: Rewriter) -> Port:
    return rewriter.add(Cast(), _mask(rewriter, rewriter.x), like=rewriter.output)


def select(rewriter: Rewriter) -> Port:
    """As a weighted sum. An infinity would spoil that, so the largest float stands for it."""
    mask, largest = _mask(rewriter, rewriter.x), float(np.finfo(FLOAT32).max)
    terms = []
    for slot, share in ((1, mask), (2, _linear(rewriter, mask, -1, 1))):
        real = rewriter.add(Cast(), rewriter.port(slot), like=_REAL)
        finite = _apply(rewriter, real, Function.BOUNDED_RELU, largest, -largest)
        terms.append(rewriter.binary(MUL, finite, share))
    return rewriter.add(Cast(), rewriter.binary(ADD, *terms), like=rewriter.output)


@computes
def matmul_by_broadcasting(rewriter: Rewriter[BatchMatMul]) -> Port:
    """A plain BatchMatMul, as every product at once and then their sums."""
    op, left, right = rewriter.op, rewriter.info().shape, rewriter.info(1).shape
    if op.macs(rewriter.inputs, rewriter.outputs) > _MAX_PRODUCTS:
        rewriter.refuse(
            "it has no product of two computed matrices, and these are too large to expand"
        )
    x, y = (
        rewriter.add(_swap(len(shape)), port) if swapped else port
        for port, shape, swapped in (
            (rewriter.x, left, op.transpose_x),
            (rewriter.port(1), right, op.transpose_y),
        )
    )
    rows, columns = rewriter.output.shape[-2:]
    x = rewriter.reshape(x, (*left[:-2], rows, -1, 1))
    y = rewriter.reshape(y, (*right[:-2], 1, -1, columns))
    return rewriter.add(Reduce((-2,)), rewriter.binary(MUL, x, y))


def _swap(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


@computes
def dense_as_matmul(rewriter: Rewriter[FullyConnected]) -> Port:
    rows = rewriter.reshape(rewriter.x, (-1, rewriter.info(1).shape[1]))
    product = rewriter.add(BatchMatMul(transpose_y=True), rows, rewriter.port(1))
    return rewriter.binary(ADD, product, rewriter.port(2)) if rewriter.inputs[2] else product
