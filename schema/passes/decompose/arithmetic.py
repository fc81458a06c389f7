"""Activations and normalizations, as element-wise layers and reductions."""

import math
from dataclasses import replace

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.ir.queries import same_type
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import Binary, Unary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    LogSoftmax,
    Normalization,
    Softmax,
)
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import Mean, Reduce
from atrous.schema.passes.decompose.types import computes, computes_fractions
from atrous.schema.passes.rewriter import Operand, Result, Rewriter
from atrous.schema.tensors import Dimensions

ADD, SUB, MUL, DIV = Binary.ADD, Binary.SUB, Binary.MUL, Binary.DIV

# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of erf.
_ERF_P = 0.3275911
_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def linear(rw: Rewriter, x: Port, factor: float, offset: float = 0.0) -> Port:
    """``x * factor + offset``, with no layer that would change nothing."""
    scaled = x if factor == 1 else rw.binary(MUL, x, factor)
    return scaled if offset == 0 else rw.binary(ADD, scaled, offset)


def clamped(rw: Rewriter, x: Port, lowest: float, highest: float) -> Port:
    """``x`` between two bounds, with no layer for one that its type cannot pass."""
    dtype = rw.info().dtype
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    floored = x if lowest <= limits.min else rw.binary(Binary.MAXIMUM, x, lowest)
    return floored if highest >= limits.max else rw.binary(Binary.MINIMUM, floored, highest)


def activation(rw: Rewriter[Activation]) -> Result:
    """Any function that a parameter, or its rarity, keeps from being one operator."""
    if not rw.op.clamp:
        return _function(rw)
    keeps_scale = rw.output.quantization and same_type(rw.info(), rw.output)
    return _clamp_of_steps(rw) if keeps_scale else _clamp(rw)


def _clamp_of_steps(rw: Rewriter[Activation]) -> Port:
    """A quantized clamp -> Minimum(Maximum(x, low), high), in the same integers."""
    assert rw.op.clamp
    x, info = rw.x, rw.output
    for operation, bound in zip((Binary.MAXIMUM, Binary.MINIMUM), rw.op.clamp, strict=True):
        stored = info.from_real(np.array(bound, np.float32))
        x = rw.binary(operation, x, rw.constant(stored, info.quantization))
    return x


@computes
def _clamp(rw: Rewriter[Activation]) -> Port:
    assert rw.op.clamp
    return clamped(rw, rw.x, *rw.op.clamp)


@computes_fractions
def _function(rw: Rewriter[Activation]) -> Port:
    x, a, b = rw.x, rw.op.a, rw.op.b
    match rw.op.function:
        case Function.LINEAR:
            return linear(rw, x, a, b)
        case Function.TANH:
            return linear(rw, rw.add(Activation(Function.TANH), linear(rw, x, b)), a)
        case Function.HARD_SIGMOID:
            return clamped(rw, linear(rw, x, a, b), 0, 1)
        case Function.SILU:
            return rw.binary(MUL, x, rw.add(Activation(Function.SIGMOID), x))
        case Function.ELU:
            below = rw.add(Activation(Function.ELU), clamped(rw, x, -math.inf, 0))
            return rw.binary(ADD, rw.add(Activation(), x), linear(rw, below, a))
        case Function.SOFT_RELU:  # in the form that cannot overflow
            small = rw.unary(Unary.EXP, rw.unary(Unary.NEG, rw.unary(Unary.ABS, x)))
            rest = rw.unary(Unary.LOG, linear(rw, small, 1, 1))
            return rw.binary(ADD, rw.add(Activation(), x), rest)
        case Function.ABS | Function.SQRT:
            return rw.unary(Unary(rw.op.function.value), x)
    return rw.refuse(f"it has no {rw.op.function}")


@computes_fractions
def reciprocal(rw: Rewriter) -> Port:
    """Reciprocal(x) -> 1 / x"""
    return rw.binary(DIV, 1, rw.x)


@computes_fractions
def erf(rw: Rewriter) -> Port:
    """Erf, as a polynomial times a bell curve."""
    x = rw.x
    t = rw.binary(DIV, 1, linear(rw, rw.unary(Unary.ABS, x), _ERF_P, 1))
    series = linear(rw, t, _ERF_TERMS[0])
    for term in _ERF_TERMS[1:]:
        series = rw.binary(MUL, linear(rw, series, 1, term), t)
    bell = rw.unary(Unary.EXP, rw.unary(Unary.NEG, rw.binary(MUL, x, x)))
    size = rw.binary(SUB, 1, rw.binary(MUL, series, bell))
    return rw.binary(MUL, size, rw.unary(Unary.SIGN, x))


@computes_fractions
def unit_beta(rw: Rewriter[Softmax | LogSoftmax]) -> Port:
    """A Softmax or LogSoftmax whose beta is a multiplication before it."""
    return rw.clone_with(linear(rw, rw.x, rw.op.beta), beta=1.0)


def _per_channel_shape(rw: Rewriter[BatchNormalization]) -> Dimensions:
    return (-1, *[1] * (rw.info().rank - 2)) if rw.op.layout.channels_first else (-1,)


@computes_fractions
def batch_normalization(rw: Rewriter[BatchNormalization]) -> Port:
    """BatchNormalization(x) -> x * scale + shift"""
    stored = (rw.stored(slot) for slot in range(1, 5))
    values = [
        each.to_real(each.value).astype(np.float64) if each and each.value is not None else None
        for each in stored
    ]
    factor: Operand
    offset: Operand
    if affine := rw.op.as_affine([None, *values], rw.info().rank):
        factor, offset = affine
    else:
        shape = _per_channel_shape(rw)
        ports = [rw.reshape(rw.port(slot), shape) for slot in range(1, 5)]
        inverse = rw.unary(Unary.RSQRT, linear(rw, ports[1], 1, rw.op.eps))
        factor = rw.binary(MUL, ports[3], inverse)
        offset = rw.binary(SUB, ports[2], rw.binary(MUL, ports[0], factor))
    return rw.binary(ADD, rw.binary(MUL, rw.x, factor), offset)


def standardized(rw: Rewriter, x: Port, axes: Dimensions, eps: float) -> Port:
    """``x`` with mean 0 and variance 1 over these axes."""
    if not axes:  # which would mean all of them to a Mean
        return rw.binary(SUB, x, x)
    centred = rw.binary(SUB, x, rw.add(Mean(axes, keep_dims=True), x))
    variance = rw.add(Mean(axes, keep_dims=True), rw.binary(MUL, centred, centred))
    return rw.binary(MUL, centred, rw.unary(Unary.RSQRT, linear(rw, variance, 1, eps)))


@computes_fractions
def instance_normalization(rw: Rewriter[InstanceNormalization]) -> Port:
    """InstanceNormalization, as means and arithmetic."""
    op = rw.op
    axes = op.layout.sizes(tuple(range(rw.info().rank)))[1]
    return linear(rw, standardized(rw, rw.x, axes, op.eps), op.gamma, op.beta)


@computes_fractions
def layer_normalization(rw: Rewriter[LayerNormalization]) -> Port:
    """LayerNormalization, as means and arithmetic."""
    axes = tuple(range(rw.info().rank))[rw.op.axis :]
    scaled = rw.binary(MUL, standardized(rw, rw.x, axes, rw.op.eps), rw.port(1))
    return rw.binary(ADD, scaled, rw.port(2)) if rw.inputs[2] else scaled


@computes_fractions
def l2_normalization(rw: Rewriter[L2Normalization]) -> Port:
    """L2Normalization(x) -> x * rsqrt(max(sum(x²), eps))"""
    total = Reduce((rw.op.layout.channel_axis,), keep_dims=True)
    squares = rw.add(total, rw.binary(MUL, rw.x, rw.x))
    inverse = rw.unary(Unary.RSQRT, rw.binary(Binary.MAXIMUM, squares, rw.op.eps))
    return rw.binary(MUL, rw.x, inverse)


@computes_fractions
def normalization_within_channel(rw: Rewriter[Normalization]) -> Port:
    """Local response normalization over an image, as an average pool of squares."""
    op, side = rw.op, rw.op.size // 2 * 2 + 1
    pool = Pooling2d((1, 1), padding=NamedPadding.CENTRED, layout=op.layout, size=(side, side))
    pool = replace(pool, kind=PoolKind.AVERAGE, count_padding=True)
    mean = rw.add(pool, rw.binary(MUL, rw.x, rw.x))
    base = linear(rw, mean, op.alpha * side * side, op.k)
    return rw.binary(MUL, rw.x, rw.binary(Binary.POWER, base, -op.beta))
