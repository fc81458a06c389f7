"""Transcendental and Atan2, in terms of roots, logarithms and each other."""

import math
from collections.abc import Sequence

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import Binary, Comparison, Relation, Select, Unary
from atrous.schema.layers.transcendental import Atan2, Curve, Transcendental
from atrous.schema.passes.decompose.arithmetic import ADD, DIV, MUL, SUB, linear
from atrous.schema.passes.decompose.types import computes, computes_fractions
from atrous.schema.passes.rewriter import Rewriter

# Abramowitz and Stegun's formula 4.4.49: atan(x) / x in powers of x², within 2e-8 up to 1.
_ATAN_TERMS = (
    *(0.0028662257, -0.0161657367, 0.0429096138, -0.07528964),
    *(0.1065626393, -0.1420889944, 0.1999355085, -0.3333314528, 1),
)
_TINY = float(np.finfo(np.float32).tiny)
_HUGE = 1e9  # beside which 1 vanishes, though its square is finite


@computes
def transcendental(rw: Rewriter[Transcendental]) -> Port:
    """Any function -> Atan2, Log, Exp and Sqrt."""
    x = rw.x

    def root(first: Port, second: Port) -> Port:
        return rw.binary(MUL, rw.unary(Unary.SQRT, first), rw.unary(Unary.SQRT, second))

    above, below = linear(rw, x, 1, 1), rw.binary(SUB, 1, x)
    match rw.op.function:
        case Curve.ATAN:  # LiteRT's operator does not broadcast
            one = rw.add(Activation(Function.BOUNDED_RELU, 1, 1), x)
            return rw.add(Atan2(), x, one)
        case Curve.ASIN:
            return rw.add(Atan2(), x, root(above, below))
        case Curve.ACOS:
            return rw.add(Atan2(), root(above, below), x)
        case Curve.ACOSH:
            return rw.unary(Unary.LOG, rw.binary(ADD, x, root(above, linear(rw, x, 1, -1))))
        case Curve.ATANH:
            return linear(rw, rw.unary(Unary.LOG, rw.binary(DIV, above, below)), 0.5)
        case Curve.ASINH:
            size = rw.unary(Unary.ABS, x)
            capped = rw.binary(Binary.MINIMUM, size, _HUGE)
            side = rw.unary(Unary.SQRT, linear(rw, rw.binary(MUL, capped, capped), 1, 1))
            total = rw.binary(ADD, size, rw.binary(Binary.MAXIMUM, side, size))
            return rw.binary(MUL, rw.unary(Unary.LOG, total), rw.unary(Unary.SIGN, x))
        case Curve.EXPM1:  # exact near 0
            half = rw.add(Activation(Function.TANH, 1, 0.5), x)
            return rw.binary(MUL, half, linear(rw, rw.unary(Unary.EXP, x), 1, 1))
        case Curve.LOG1P:
            return rw.unary(Unary.LOG, above)


@computes_fractions
def atan2_by_series(rw: Rewriter[Atan2]) -> Port:
    """The angle in the first octant by a polynomial, and then mirrored into its own."""
    y, x = rw.x, rw.port(1)
    height, width = rw.unary(Unary.ABS, y), rw.unary(Unary.ABS, x)
    longer = rw.binary(Binary.MAXIMUM, rw.binary(Binary.MAXIMUM, height, width), _TINY)
    slope = rw.binary(DIV, rw.binary(Binary.MINIMUM, height, width), longer)
    angle = rw.binary(MUL, slope, polynomial(rw, rw.binary(MUL, slope, slope), _ATAN_TERMS))
    zero = rw.constant(np.float32(0))
    for less, more, axis in ((width, height, math.pi / 2), (x, zero, math.pi), (y, zero, 0)):
        is_beyond = rw.add(Comparison(Relation.LESS), less, more)
        angle = rw.add(Select(), is_beyond, rw.binary(SUB, axis, angle), angle)
    return angle


def polynomial(rw: Rewriter, x: Port, coefficients: Sequence[float]) -> Port:
    """A polynomial by Horner's rule. The highest power comes first."""
    first, second, *rest = coefficients if len(coefficients) > 1 else (0, *coefficients)
    total = linear(rw, x, first, second)
    for term in rest:
        total = linear(rw, rw.binary(MUL, total, x), 1, term)
    return total
