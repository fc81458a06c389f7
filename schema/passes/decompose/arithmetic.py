"""Activations and normalizations, spelled out in element-wise layers and reductions."""

import math
from dataclasses import replace

import numpy as np

from atrous.schema.ir.graph import Port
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


def linear(rewriter: Rewriter, x: Port, factor: float, offset: float = 0.0) -> Port:
    scaled = x if factor == 1 else rewriter.binary(MUL, x, factor)
    return scaled if offset == 0 else rewriter.binary(ADD, scaled, offset)


def clamped(rewriter: Rewriter, x: Port, lowest: float, highest: float) -> Port:
    dtype = rewriter.info().dtype
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    floored = x if lowest <= limits.min else rewriter.binary(Binary.MAXIMUM, x, lowest)
    return floored if highest >= limits.max else rewriter.binary(Binary.MINIMUM, floored, highest)


def activation(rewriter: Rewriter[Activation]) -> Result:
    """Any function that a parameter, or its rarity, keeps from being one operator."""
    return _clamp(rewriter) if rewriter.op.clamp else _function(rewriter)


@computes
def _clamp(rewriter: Rewriter[Activation]) -> Port:
    assert rewriter.op.clamp
    return clamped(rewriter, rewriter.x, *rewriter.op.clamp)


@computes_fractions
def _function(rewriter: Rewriter[Activation]) -> Port:
    x, a, b = rewriter.x, rewriter.op.a, rewriter.op.b
    match rewriter.op.function:
        case Function.LINEAR:
            return linear(rewriter, x, a, b)
        case Function.TANH:
            return linear(
                rewriter, rewriter.add(Activation(Function.TANH), linear(rewriter, x, b)), a
            )
        case Function.HARD_SIGMOID:
            return clamped(rewriter, linear(rewriter, x, a, b), 0, 1)
        case Function.SILU:
            return rewriter.binary(MUL, x, rewriter.add(Activation(Function.SIGMOID), x))
        case Function.ELU:
            below = rewriter.add(Activation(Function.ELU), clamped(rewriter, x, -math.inf, 0))
            return rewriter.binary(ADD, rewriter.add(Activation(), x), linear(rewriter, below, a))
        case Function.SOFT_RELU:  # in the form that cannot overflow
            small = rewriter.unary(
                Unary.EXP, rewriter.unary(Unary.NEG, rewriter.unary(Unary.ABS, x))
            )
            rest = rewriter.unary(Unary.LOG, linear(rewriter, small, 1, 1))
            return rewriter.binary(ADD, rewriter.add(Activation(), x), rest)
        case Function.ABS | Function.SQRT:
            return rewriter.unary(Unary(rewriter.op.function.value), x)
    return rewriter.refuse(f"it has no {rewriter.op.function}")


@computes_fractions
def reciprocal(rewriter: Rewriter) -> Port:
    return rewriter.binary(DIV, 1, rewriter.x)


@computes_fractions
def erf(rewriter: Rewriter) -> Port:
    x = rewriter.x
    t = rewriter.binary(DIV, 1, linear(rewriter, rewriter.unary(Unary.ABS, x), _ERF_P, 1))
    series = linear(rewriter, t, _ERF_TERMS[0])
    for term in _ERF_TERMS[1:]:
        series = rewriter.binary(MUL, linear(rewriter, series, 1, term), t)
    bell = rewriter.unary(Unary.EXP, rewriter.unary(Unary.NEG, rewriter.binary(MUL, x, x)))
    size = rewriter.binary(SUB, 1, rewriter.binary(MUL, series, bell))
    return rewriter.binary(MUL, size, rewriter.unary(Unary.SIGN, x))


@computes_fractions
def unit_beta(rewriter: Rewriter[Softmax | LogSoftmax]) -> Port:
    """A Softmax or LogSoftmax whose beta is a multiplication before it."""
    return rewriter.clone_with(linear(rewriter, rewriter.x, rewriter.op.beta), beta=1.0)


def _per_channel_shape(rewriter: Rewriter[BatchNormalization]) -> Dimensions:
    return (-1, *[1] * (rewriter.info().rank - 2)) if rewriter.op.layout.channels_first else (-1,)


@computes_fractions
def batch_normalization(rewriter: Rewriter[BatchNormalization]) -> Port:
    stored = (rewriter.stored(slot) for slot in range(1, 5))
    values = [
        each.to_real(each.value).astype(np.float64) if each and each.value is not None else None
        for each in stored
    ]
    factor: Operand
    offset: Operand
    if affine := rewriter.op.as_affine([None, *values], rewriter.info().rank):
        factor, offset = affine
    else:
        shape = _per_channel_shape(rewriter)
        ports = [rewriter.reshape(rewriter.port(slot), shape) for slot in range(1, 5)]
        inverse = rewriter.unary(Unary.RSQRT, linear(rewriter, ports[1], 1, rewriter.op.eps))
        factor = rewriter.binary(MUL, ports[3], inverse)
        offset = rewriter.binary(SUB, ports[2], rewriter.binary(MUL, ports[0], factor))
    return rewriter.binary(ADD, rewriter.binary(MUL, rewriter.x, factor), offset)


def standardised(rewriter: Rewriter, x: Port, axes: Dimensions, eps: float) -> Port:
    if not axes:  # which would mean all of them to a Mean
        return rewriter.binary(SUB, x, x)
    centred = rewriter.binary(SUB, x, rewriter.add(Mean(axes, keep_dims=True), x))
    variance = rewriter.add(Mean(axes, keep_dims=True), rewriter.binary(MUL, centred, centred))
    return rewriter.binary(
        MUL, centred, rewriter.unary(Unary.RSQRT, linear(rewriter, variance, 1, eps))
    )


@computes_fractions
def instance_normalization(rewriter: Rewriter[InstanceNormalization]) -> Port:
    op = rewriter.op
    axes = op.layout.sizes(tuple(range(rewriter.info().rank)))[1]
    return linear(rewriter, standardised(rewriter, rewriter.x, axes, op.eps), op.gamma, op.beta)


@computes_fractions
def layer_normalization(rewriter: Rewriter[LayerNormalization]) -> Port:
    axes = tuple(range(rewriter.info().rank))[rewriter.op.axis :]
    scaled = rewriter.binary(
        MUL, standardised(rewriter, rewriter.x, axes, rewriter.op.eps), rewriter.port(1)
    )
    return rewriter.binary(ADD, scaled, rewriter.port(2)) if rewriter.inputs[2] else scaled


@computes_fractions
def l2_normalization(rewriter: Rewriter[L2Normalization]) -> Port:
    total = Reduce((rewriter.op.layout.channel_axis,), keep_dims=True)
    squares = rewriter.add(total, rewriter.binary(MUL, rewriter.x, rewriter.x))
    inverse = rewriter.unary(Unary.RSQRT, rewriter.binary(Binary.MAXIMUM, squares, rewriter.op.eps))
    return rewriter.binary(MUL, rewriter.x, inverse)


@computes_fractions
def normalization_within_channel(rewriter: Rewriter[Normalization]) -> Port:
    op, side = rewriter.op, rewriter.op.size // 2 * 2 + 1
    pool = Pooling2d((1, 1), padding=NamedPadding.CENTRED, layout=op.layout, size=(side, side))
    pool = replace(pool, kind=PoolKind.AVERAGE, count_padding=True)
    mean = rewriter.add(pool, rewriter.binary(MUL, rewriter.x, rewriter.x))
    base = linear(rewriter, mean, op.alpha * side * side, op.k)
    return rewriter.binary(MUL, rewriter.x, rewriter.binary(Binary.POWER, base, -op.beta))
