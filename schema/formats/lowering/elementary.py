"""Functions, masks and products, for runtimes that have little beyond common activations."""

import math

import numpy as np

from atrous.schema.formats.lowering.arithmetic import ADD, DIV, MUL, SUB
from atrous.schema.formats.lowering.site import Site
from atrous.schema.formats.lowering.types import computes
from atrous.schema.graph import Port
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseUnary,
    Floor,
    Logic,
    LogicalBinary,
    Relation,
    Unary,
)
from atrous.schema.layers.joining import Pad
from atrous.schema.layers.normalization import LogSoftmax
from atrous.schema.layers.reduction import Reduce
from atrous.schema.layers.reshaping import Transpose
from atrous.schema.tensors import FLOAT32, TensorInfo

_MAX_MASK_DEPTH = 8
_MAX_EXPONENT = 8
_MAX_PRODUCTS = 2**26  # that a matrix product may hold at once
_REAL = TensorInfo((), FLOAT32)


def _apply(site: Site, x: Port, function: Function, a: float = 1.0, b: float = 1.0) -> Port:
    return site.add(Activation(function, a, b), x)


def _linear(site: Site, x: Port, factor: float, offset: float = 0.0) -> Port:
    return _apply(site, x, Function.LINEAR, factor, offset)


def _sign(site: Site, x: Port) -> Port:
    for _ in range(2):  # together, enough for the smallest float32
        x = _apply(site, _linear(site, x, 2.0**100), Function.BOUNDED_RELU, 1.0, -1.0)
    return x


@computes
def activation(site: Site) -> Port:
    """HardSigmoid, SoftReLu, or either Gelu."""
    x = site.x
    match site.op.function:
        case Function.HARD_SIGMOID:
            return _apply(site, _linear(site, x, site.op.a, site.op.b), Function.BOUNDED_RELU, 1, 0)
        case Function.SOFT_RELU:  # minus the logarithm of the share that 0 has beside x
            pairs = site.add(Pad((0, 0, 1, 0)), site.reshape(x, (site.output.size, 1)))
            shares = site.slice(site.add(LogSoftmax(), pairs), 1, 0, 1)
            return _linear(site, site.reshape(shares, site.output.shape), -1)
        case Function.GELU:
            odd = site.unary(Unary.ERF, _linear(site, x, math.sqrt(0.5)))
        case _:
            cubic = site.binary(MUL, x, _linear(site, site.binary(MUL, x, x), 0.044715, 1))
            odd = _apply(site, cubic, Function.TANH, 1, math.sqrt(2 / math.pi))
    return site.binary(MUL, x, _linear(site, odd, 0.5, 0.5))


@computes
def unary(site: Site) -> Port:
    x = site.x
    if site.info().dtype.kind != "f":
        site.refuse(f"it has no {site.op.operation} of {site.info().dtype} values")
    match site.op.operation:
        case Unary.SQRT:
            return _apply(site, x, Function.SQRT)
        case Unary.NEG:
            return _linear(site, x, -1)
        case Unary.EXP:
            rising, falling = (_apply(site, y, Function.SIGMOID) for y in (x, _linear(site, x, -1)))
            return site.binary(DIV, rising, falling)
        case Unary.CEIL:
            return _linear(site, site.add(Floor(), _linear(site, x, -1)), -1)
        case Unary.COS:
            return site.unary(Unary.SIN, _linear(site, x, 1, math.pi / 2))
        case Unary.SIGN:
            return _sign(site, x)
        case Unary.ROUND:
            up = site.add(Floor(), _linear(site, x, 1, 0.5))
            gap = _sign(site, _linear(site, site.binary(SUB, up, x), 1, -0.5))
            is_tie = _linear(site, _apply(site, gap, Function.ABS), -1, 1)
            is_odd = site.binary(
                SUB, up, _linear(site, site.add(Floor(), _linear(site, up, 0.5)), 2)
            )
            return site.binary(SUB, up, site.binary(MUL, is_tie, is_odd))
    return site.refuse(f"it has no {site.op.operation}")


@computes
def binary(site: Site) -> Port:
    """SqDiff, FloorDiv, FloorMod, or a Power with a simple exponent."""
    x, y, operation = site.x, site.port(1), site.op.operation
    if operation is Binary.SQUARED_DIFFERENCE:
        difference = site.binary(SUB, x, y)
        return site.binary(MUL, difference, difference)
    if operation is Binary.POWER:
        return _power(site)
    if site.info().dtype.kind == "f":
        quotient = site.add(Floor(), site.binary(DIV, x, y))
        is_mod = operation is Binary.FLOOR_MOD
        return site.binary(SUB, x, site.binary(MUL, quotient, y)) if is_mod else quotient

    def truncated_rest(dividend: Port) -> Port:
        return site.binary(SUB, dividend, site.binary(MUL, site.binary(DIV, dividend, y), y))

    rest = truncated_rest(site.binary(ADD, truncated_rest(x), y))
    return rest if operation is Binary.FLOOR_MOD else site.binary(DIV, site.binary(SUB, x, rest), y)


def _power(site: Site) -> Port:
    exponents = site.info(1).value
    if exponents is None or len(np.unique(exponents)) > 1 or site.info().size != site.output.size:
        site.refuse("it has no Power, and the exponent is not one fixed number")
    exponent = float(exponents.flat[0])
    if not 0 < abs(exponent) <= _MAX_EXPONENT or exponent * 4 % 1:
        site.refuse(f"it has no Power, and no products or roots give an exponent of {exponent:g}")
    base, count = site.reshape(site.x, site.output.shape), abs(exponent)
    while count % 1:
        base, count = site.unary(Unary.SQRT, base), 2 * count
    result = base
    for _ in range(int(count) - 1):
        result = site.binary(MUL, result, base)
    return result if exponent > 0 else site.binary(DIV, 1, result)


def _mask(site: Site, port: Port, depth: int = 0) -> Port:
    """A Boolean tensor as ones and zeros, computed anew from the numbers that it came from."""
    layer = site.draft[port.layer]
    op, sources = layer.op, [each for each in layer.inputs if each]
    if isinstance(op, Constant):
        return site.constant(op.value.astype(FLOAT32))
    if isinstance(op, Comparison):
        x, y = (site.add(Cast(), each, like=_REAL) for each in sources)
        side = _sign(site, site.binary(SUB, x, y))
        if op.operation in (Relation.LESS, Relation.GREATER_OR_EQUAL):
            side = _linear(site, side, -1)
        is_equality = op.operation in (Relation.EQUAL, Relation.NOT_EQUAL)
        strict = _apply(site, side, Function.ABS if is_equality else Function.RELU)
        holds = op.operation in (Relation.NOT_EQUAL, Relation.GREATER, Relation.LESS)
        return strict if holds else _linear(site, strict, -1, 1)
    if depth < _MAX_MASK_DEPTH:
        if isinstance(op, LogicalBinary):
            x, y = (_mask(site, each, depth + 1) for each in sources)
            return site.binary(MUL if op.operation is Logic.AND else Binary.MAXIMUM, x, y)
        if op == ElementwiseUnary(Unary.LOGICAL_NOT):
            return _linear(site, _mask(site, sources[0], depth + 1), -1, 1)
        if op.moves_data and len(layer.outputs) == 1:
            moved = len(sources) if op.variadic else 1
            masks = (_mask(site, each, depth + 1) for each in sources[:moved])
            return site.add(op, *masks, *layer.inputs[moved:])
    return site.refuse("it cannot compute with Booleans, and these do not come from a comparison")


def through_masks(site: Site) -> Port:
    """A layer that gives Booleans, as a comparison of the same in ones and zeros."""
    half = site.constant(np.array(0.5, FLOAT32))
    return site.add(Comparison(Relation.GREATER), _mask(site, site.layer.port()), half)


def cast_of_booleans(site: Site) -> Port:
    return site.add(Cast(), _mask(site, site.x), like=site.output)


def select(site: Site) -> Port:
    """As a weighted sum. An infinity would spoil that, so the largest float stands for it."""
    mask, largest = _mask(site, site.x), float(np.finfo(FLOAT32).max)
    terms = []
    for slot, share in ((1, mask), (2, _linear(site, mask, -1, 1))):
        real = site.add(Cast(), site.port(slot), like=_REAL)
        finite = _apply(site, real, Function.BOUNDED_RELU, largest, -largest)
        terms.append(site.binary(MUL, finite, share))
    return site.add(Cast(), site.binary(ADD, *terms), like=site.output)


@computes
def matmul_by_broadcasting(site: Site) -> Port:
    """A plain BatchMatMul, as every product at once and then their sums."""
    op, left, right = site.op, site.info().shape, site.info(1).shape
    if op.macs(site.inputs, site.outputs) > _MAX_PRODUCTS:
        site.refuse("it has no product of two computed matrices, and these are too large to expand")
    x, y = (
        site.add(_swap(len(shape)), port) if swapped else port
        for port, shape, swapped in (
            (site.x, left, op.transpose_x),
            (site.port(1), right, op.transpose_y),
        )
    )
    rows, columns = site.output.shape[-2:]
    x = site.reshape(x, (*left[:-2], rows, -1, 1))
    y = site.reshape(y, (*right[:-2], 1, -1, columns))
    return site.add(Reduce((-2,)), site.binary(MUL, x, y))


def _swap(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


@computes
def dense_as_matmul(site: Site) -> Port:
    rows = site.reshape(site.x, (-1, site.info(1).shape[1]))
    product = site.add(BatchMatMul(transpose_y=True), rows, site.port(1))
    return site.binary(ADD, product, site.port(2)) if site.inputs[2] else product
