"""Convolutions and pools, for formats that offer them with fewer parameters."""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.convolution import (
    Convolution,
    Convolution2d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from atrous.schema.layers.elementwise import Binary, Unary
from atrous.schema.layers.geometry import NamedPadding, Sliding, Window, spans
from atrous.schema.layers.joining import Concat, Pad
from atrous.schema.layers.pooling import Pooling, PoolKind, Rounding
from atrous.schema.layers.reduction import Reduce, Reduction
from atrous.schema.passes.decompose.types import computes_fractions, converted, is_encoded
from atrous.schema.passes.rewriter import Result, Rewriter
from atrous.schema.tensors import Array, Dimensions, Quantization, TensorInfo


def window_of(rw: Rewriter[Sliding]) -> Window:
    """The sliding window of a convolution or pool."""
    weights = rw.info(1).shape if len(rw.inputs) > 1 else ()
    window: Window = rw.op.window(rw.info().shape, weights)
    return window


def reach_after(window: Window) -> Dimensions:
    """How far the last window reaches past the image: all that matters of the padding there."""
    fields = zip(
        window.output, window.stride, window.span, window.image, window.before, strict=True
    )
    return tuple(
        max((out - 1) * step + span - size - before, 0) for out, step, span, size, before in fields
    )


def _image_axes(rw: Rewriter[Sliding]) -> Dimensions:
    axes: Dimensions = rw.op.layout.sizes(tuple(range(rw.info().rank)))[1]
    return axes


def _padded(
    rw: Rewriter[Sliding], x: Port, before: Dimensions, after: Dimensions, value: float = 0.0
) -> Port:
    """An image with these margins, in the layout of the layer."""
    pairs = rw.op.layout.shape((0, 0), tuple(zip(before, after, strict=True)), (0, 0))
    pads = tuple(itertools.chain(*pairs))
    return rw.add(Pad(pads, value), x) if any(pads) else x


def explicit_pad(rw: Rewriter[Convolution]) -> Port:
    """A convolution without padding, after a Pad."""
    window = window_of(rw)
    x = _padded(rw, rw.x, window.before, window.after)
    return rw.clone_with(x, padding=NamedPadding.VALID)


def _constant_weights(rw: Rewriter, why: str) -> tuple[TensorInfo, Array]:
    stored = rw.stored(1)
    if stored is None or stored.value is None:
        rw.refuse(f"it is {why}, and its weights are not constant")
    return stored, stored.value


def _weights(rw: Rewriter, value: Array, quantization: Quantization | None) -> Port:
    """New stored weights, widened again if the old ones were."""
    port, info = rw.constant(value, quantization), rw.info(1)
    if is_encoded(info):
        return port
    return converted(rw, port, TensorInfo(value.shape, value.dtype, quantization, value), info)


def as_depthwise(rw: Rewriter[Convolution2d]) -> Port:
    """A Convolution2d with a group for each input channel."""
    stored, value = _constant_weights(rw, "grouped")
    order, op = (3, 1, 2, 0), rw.layer.op
    scales = stored.quantization and stored.quantization.transposed(order)
    weights = _weights(rw, value.transpose(order), scales)
    names = ("stride", "dilation", "padding", "layout")
    depthwise = DepthwiseConvolution2d(*(getattr(op, name) for name in names))
    return rw.add(depthwise, rw.x, weights, rw.operands[2])


def _share(quantization: Quantization | None, part: slice) -> Quantization | None:
    if quantization is None or quantization.axis is None:
        return quantization
    zero_points = quantization.zero_points
    shared = zero_points[part] if len(zero_points) > 1 else zero_points
    return Quantization(quantization.scales[part], shared, 0)


def one_per_group(rw: Rewriter[Convolution2d | TransposeConvolution2d]) -> Port:
    """A grouped convolution, ordinary or transposed, as one for each group."""
    stored, value = _constant_weights(rw, "grouped")
    if stored.quantization and stored.quantization.axis:
        rw.refuse("it is grouped, and its weights' scales are not by output channel")
    groups, axis = rw.op.groups, rw.op.layout.channel_axis
    depth, filters = value.shape[3], len(value) // groups
    results = []
    for group in range(groups):
        part = slice(group * filters, (group + 1) * filters)
        x = rw.slice(rw.x, axis, group * depth, (group + 1) * depth)
        weights = _weights(rw, value[part], _share(stored.quantization, part))
        bias = rw.operands[2]
        if (info := rw.inputs[2]) and info.value is not None:
            bias = rw.constant(info.value.ravel()[part], _share(info.quantization, part))
        elif info:
            bias = rw.slice(rw.reshape(rw.port(2), (info.size,)), 0, part.start, part.stop)
        results.append(rw.add(replace(rw.static_op, groups=1), x, weights, bias, like=rw.output))
    return rw.add(Concat(axis), *results)


def spread_kernel(rw: Rewriter[Convolution]) -> Port:
    """A dilated convolution, as one whose kernel has zeros between the taps."""
    stored, value = _constant_weights(rw, "dilated")
    rows, columns = rw.op.dilation
    shape = (len(value), *spans(value.shape[1:3], (rows, columns)), value.shape[3])
    if stored.quantization and stored.quantization.axis in (1, 2):
        rw.refuse("it is dilated, and its weights' scales are by kernel position")
    spread = stored.from_real(np.zeros(shape, np.float32))
    spread[:, ::rows, ::columns] = value
    weights = _weights(rw, spread, stored.quantization)
    return rw.add(replace(rw.static_op, dilation=(1, 1)), rw.x, weights, rw.operands[2])


def explicit_crop(rw: Rewriter[TransposeConvolution2d]) -> Port:
    """A transposed convolution without padding, and then a crop.

    More rows than the stride can add come from rows of zeros after the input.
    """
    window = window_of(rw)
    more = [
        divmod(max(-after, 0), step)
        for after, step in zip(window.after, window.stride, strict=True)
    ]
    zeros, extra = zip(*more, strict=True)
    x = _padded(rw, rw.x, (0, 0), zeros)
    y = rw.clone_with(x, padding=NamedPadding.VALID, output_padding=extra)
    crops = [
        (-before, -max(after, 0)) for before, after in zip(window.before, window.after, strict=True)
    ]
    starts, ends = zip(*crops, strict=True)
    return _padded(rw, y, starts, ends)


def pool_as_reduction(rw: Rewriter[Pooling]) -> Port:
    """A maximum or average over the whole image."""
    operation = Reduction.MAX if rw.op.kind is PoolKind.MAX else Reduction.MEAN
    return rw.add(Reduce(_image_axes(rw), True, operation), rw.x)


def plain_pool(rw: Rewriter[Pooling]) -> Result:
    """Any pool, as a 2-D one without padding or dilation if it is that otherwise, or as slices."""
    if rw.op.kind is PoolKind.L2:
        return _root_mean_square(rw)
    window = window_of(rw)
    counts = rw.op.counts(window)
    if rw.op.kind is PoolKind.MAX:
        return _pool_padded(rw) if counts.all() else _rescaled_pool(rw)
    exact = (counts == math.prod(window.kernel)).all() and is_contiguous(window)
    return _pool_padded(rw) if exact else _rescaled_pool(rw)


def is_contiguous(window: Window) -> bool:
    """Whether it is 2-D and not dilated, as every runtime's pools are."""
    return len(window.image) == 2 and window.span == window.kernel


@computes_fractions
def _root_mean_square(rw: Rewriter[Pooling]) -> Port:
    squares = rw.binary(Binary.MUL, rw.x, rw.x)
    return rw.unary(Unary.SQRT, rw.clone_with(squares, kind=PoolKind.AVERAGE))


@computes_fractions
def _rescaled_pool(rw: Rewriter[Pooling]) -> Port:
    """For windows that hold different numbers of elements, or none."""
    window = window_of(rw)
    counts = rw.op.counts(window)
    if rw.op.kind is PoolKind.MAX:
        factors: Array = counts > 0
    else:  # slices give the sum
        factors = (math.prod(window.kernel) if is_contiguous(window) else 1) / np.maximum(counts, 1)
    shaped = factors.reshape(rw.op.layout.shape(1, factors.shape, 1))
    return rw.binary(Binary.MUL, _pool_padded(rw), shaped)


def _pool_padded(rw: Rewriter[Pooling]) -> Port:
    window, is_max = window_of(rw), rw.op.kind is PoolKind.MAX
    x = _padded(rw, rw.x, window.before, reach_after(window), lowest(rw) if is_max else 0.0)
    if is_contiguous(window):
        plain = {"padding": NamedPadding.VALID, "rounding": Rounding.FLOOR, "dilation": (1, 1)}
        return rw.clone_with(x, count_padding=False, **plain)
    combine = functools.partial(rw.binary, Binary.MAXIMUM if is_max else Binary.ADD)
    for side, axis in enumerate(_image_axes(rw)):
        step, length = window.stride[side], (window.output[side] - 1) * window.stride[side] + 1
        starts = range(0, window.span[side], window.dilation[side])
        x = functools.reduce(combine, [rw.slice(x, axis, at, at + length, step) for at in starts])
    return x


def lowest(rw: Rewriter) -> float:
    """A padding that never wins a maximum. Zero, where it will do, is the cheapest to add."""
    info, producer = rw.info(), rw.builder[rw.x.layer].op
    if isinstance(producer, Activation) and producer.clamp and min(producer.clamp) >= 0:
        return 0.0
    if info.dtype.kind == "f":
        return float(np.finfo(info.dtype).min)
    return float(info.to_real(np.array(np.iinfo(info.dtype).min, info.dtype)).min())
