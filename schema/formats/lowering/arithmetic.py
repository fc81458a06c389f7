"""Activations and normalisations, spelled out in element-wise layers and reductions."""

import math
from dataclasses import replace

import numpy as np

from atrous.schema.formats.lowering.site import NoEquivalentError, Operand, Result, Site
from atrous.schema.formats.lowering.types import computes, computes_fractions
from atrous.schema.graph import Port
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import Binary, Unary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import Mean, Reduce
from atrous.schema.tensors import Dimensions

ADD, SUB, MUL, DIV = Binary.ADD, Binary.SUB, Binary.MUL, Binary.DIV

# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of erf.
_ERF_P = 0.3275911
_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def linear(site: Site, x: Port, factor: float, offset: float = 0.0) -> Port:
    scaled = x if factor == 1 else site.binary(MUL, x, factor)
    return scaled if offset == 0 else site.binary(ADD, scaled, offset)


def clamped(site: Site, x: Port, lowest: float, highest: float) -> Port:
    dtype = site.info().dtype
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    floored = x if lowest <= limits.min else site.binary(Binary.MAXIMUM, x, lowest)
    return floored if highest >= limits.max else site.binary(Binary.MINIMUM, floored, highest)


def activation(site: Site) -> Result:
    """Any function that a parameter, or its rarity, keeps from being one operator."""
    return _clamp(site) if site.op.clamp else _function(site)


@computes
def _clamp(site: Site) -> Port:
    return clamped(site, site.x, *site.op.clamp)


@computes_fractions
def _function(site: Site) -> Port:
    x, a, b = site.x, site.op.a, site.op.b
    match site.op.function:
        case Function.LINEAR:
            return linear(site, x, a, b)
        case Function.TANH:
            return linear(site, site.add(Activation(Function.TANH), linear(site, x, b)), a)
        case Function.HARD_SIGMOID:
            return clamped(site, linear(site, x, a, b), 0, 1)
        case Function.ELU:
            below = site.add(Activation(Function.ELU), clamped(site, x, -math.inf, 0))
            return site.binary(ADD, site.add(Activation(), x), linear(site, below, a))
        case Function.SOFT_RELU:  # in the form that cannot overflow
            small = site.unary(Unary.EXP, site.unary(Unary.NEG, site.unary(Unary.ABS, x)))
            rest = site.unary(Unary.LOG, linear(site, small, 1, 1))
            return site.binary(ADD, site.add(Activation(), x), rest)
        case Function.ABS | Function.SQRT:
            return site.unary(Unary(site.op.function.value), x)
    raise NoEquivalentError(f"it has no {site.op.function}")


@computes_fractions
def reciprocal(site: Site) -> Port:
    return site.binary(DIV, 1, site.x)


@computes_fractions
def erf(site: Site) -> Port:
    x = site.x
    t = site.binary(DIV, 1, linear(site, site.unary(Unary.ABS, x), _ERF_P, 1))
    series = linear(site, t, _ERF_TERMS[0])
    for term in _ERF_TERMS[1:]:
        series = site.binary(MUL, linear(site, series, 1, term), t)
    bell = site.unary(Unary.EXP, site.unary(Unary.NEG, site.binary(MUL, x, x)))
    size = site.binary(SUB, 1, site.binary(MUL, series, bell))
    return site.binary(MUL, size, site.unary(Unary.SIGN, x))


@computes_fractions
def unit_beta(site: Site) -> Port:
    """A Softmax or LogSoftmax whose beta is a multiplication before it."""
    return site.again(linear(site, site.x, site.op.beta), beta=1.0)


def _per_channel_shape(site: Site) -> Dimensions:
    return (-1, *[1] * (site.info().rank - 2)) if site.op.layout.channels_first else (-1,)


@computes_fractions
def batch_normalization(site: Site) -> Port:
    shape = _per_channel_shape(site)
    stored = [site.stored(slot) for slot in range(1, 5)]
    values = [each.to_real(each.value) for each in stored if each and each.value is not None]
    factor: Operand
    offset: Operand
    if len(values) == len(stored):
        mean, variance, beta, gamma = (each.astype(np.float64).reshape(shape) for each in values)
        with np.errstate(all="ignore"):
            scale = gamma / np.sqrt(variance + site.op.eps)
            factor, offset = scale, beta - mean * scale
    else:
        ports = [site.reshape(site.port(slot), shape) for slot in range(1, 5)]
        inverse = site.unary(Unary.RSQRT, linear(site, ports[1], 1, site.op.eps))
        factor = site.binary(MUL, ports[3], inverse)
        offset = site.binary(SUB, ports[2], site.binary(MUL, ports[0], factor))
    return site.binary(ADD, site.binary(MUL, site.x, factor), offset)


def standardised(site: Site, x: Port, axes: Dimensions, eps: float) -> Port:
    if not axes:  # which would mean all of them to a Mean
        return site.binary(SUB, x, x)
    centred = site.binary(SUB, x, site.add(Mean(axes, keep_dims=True), x))
    variance = site.add(Mean(axes, keep_dims=True), site.binary(MUL, centred, centred))
    return site.binary(MUL, centred, site.unary(Unary.RSQRT, linear(site, variance, 1, eps)))


@computes_fractions
def instance_normalization(site: Site) -> Port:
    op = site.op
    axes = op.layout.sizes(tuple(range(site.info().rank)))[1]
    return linear(site, standardised(site, site.x, axes, op.eps), op.gamma, op.beta)


@computes_fractions
def layer_normalization(site: Site) -> Port:
    axes = tuple(range(site.info().rank))[site.op.axis :]
    scaled = site.binary(MUL, standardised(site, site.x, axes, site.op.eps), site.port(1))
    return site.binary(ADD, scaled, site.port(2)) if site.inputs[2] else scaled


@computes_fractions
def l2_normalization(site: Site) -> Port:
    total = Reduce((site.op.layout.channel_axis,), keep_dims=True)
    squares = site.add(total, site.binary(MUL, site.x, site.x))
    inverse = site.unary(Unary.RSQRT, site.binary(Binary.MAXIMUM, squares, site.op.eps))
    return site.binary(MUL, site.x, inverse)


@computes_fractions
def normalization_within_channel(site: Site) -> Port:
    op, side = site.op, site.op.size // 2 * 2 + 1
    pool = Pooling2d((1, 1), padding=NamedPadding.CENTRED, layout=op.layout, size=(side, side))
    pool = replace(pool, kind=PoolKind.AVERAGE, count_padding=True)
    mean = site.add(pool, site.binary(MUL, site.x, site.x))
    base = linear(site, mean, op.alpha * side * side, op.k)
    return site.binary(MUL, site.x, site.binary(Binary.POWER, base, -op.beta))
