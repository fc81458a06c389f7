"""Convolutions and pools, for formats that offer them with fewer parameters."""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from atrous.schema.formats.lowering.site import Result, Site
from atrous.schema.formats.lowering.types import computes_fractions, converted, is_encoded
from atrous.schema.graph import Port
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.convolution import DepthwiseConvolution2d
from atrous.schema.layers.elementwise import Binary, Unary
from atrous.schema.layers.geometry import NamedPadding, Window, spans
from atrous.schema.layers.joining import Concat, Pad
from atrous.schema.layers.pooling import PoolKind, Rounding
from atrous.schema.layers.reduction import Reduce, Reduction
from atrous.schema.tensors import Array, Dimensions, Quantization, TensorInfo


def window_of(site: Site) -> Window:
    weights = site.info(1).shape if len(site.inputs) > 1 else ()
    window: Window = site.op.window(site.info().shape, weights)
    return window


def reach_after(window: Window) -> Dimensions:
    """How far the last window reaches past the image: all that matters of the padding there."""
    fields = zip(
        window.output, window.stride, window.span, window.image, window.before, strict=True
    )
    return tuple(
        max((out - 1) * step + span - size - before, 0) for out, step, span, size, before in fields
    )


def _image_axes(site: Site) -> Dimensions:
    axes: Dimensions = site.op.layout.sizes(tuple(range(site.info().rank)))[1]
    return axes


def _padded(site: Site, x: Port, before: Dimensions, after: Dimensions, value: float = 0.0) -> Port:
    pairs = site.op.layout.shape((0, 0), tuple(zip(before, after, strict=True)), (0, 0))
    pads = tuple(itertools.chain(*pairs))
    return site.add(Pad(pads, value), x) if any(pads) else x


def explicit_pad(site: Site) -> Port:
    """A convolution without padding, after a Pad."""
    window = window_of(site)
    padded = _padded(site, site.x, window.before, window.after)
    return site.again(padded, padding=NamedPadding.VALID)


def _constant_weights(site: Site, why: str) -> tuple[TensorInfo, Array]:
    stored = site.stored(1)
    if stored is None or stored.value is None:
        site.refuse(f"it is {why}, and its weights are not constant")
    return stored, stored.value


def _weights(site: Site, value: Array, quantization: Quantization | None) -> Port:
    """New stored weights, widened again if the old ones were."""
    port, info = site.constant(value, quantization), site.info(1)
    if is_encoded(info):
        return port
    return converted(site, port, TensorInfo(value.shape, value.dtype, quantization, value), info)


def as_depthwise(site: Site) -> Port:
    """A Convolution2d with a group for each input channel."""
    stored, value = _constant_weights(site, "grouped")
    order, op = (3, 1, 2, 0), site.layer.op
    scales = stored.quantization and stored.quantization.transposed(order)
    weights = _weights(site, value.transpose(order), scales)
    names = ("stride", "dilation", "padding", "layout")
    depthwise = DepthwiseConvolution2d(*(getattr(op, name) for name in names))
    return site.add(depthwise, site.x, weights, site.operands[2])


def _share(quantization: Quantization | None, part: slice) -> Quantization | None:
    if quantization is None or quantization.axis is None:
        return quantization
    zero_points = quantization.zero_points
    shared = zero_points[part] if len(zero_points) > 1 else zero_points
    return Quantization(quantization.scales[part], shared, 0)


def one_per_group(site: Site) -> Port:
    """A grouped convolution, ordinary or transposed, as one for each group."""
    stored, value = _constant_weights(site, "grouped")
    if stored.quantization and stored.quantization.axis:
        site.refuse("it is grouped, and its weights' scales are not by output channel")
    groups, axis = site.op.groups, site.op.layout.channel_axis
    depth, filters = value.shape[3], len(value) // groups
    results = []
    for group in range(groups):
        part = slice(group * filters, (group + 1) * filters)
        x = site.slice(site.x, axis, group * depth, (group + 1) * depth)
        weights = _weights(site, value[part], _share(stored.quantization, part))
        bias = site.operands[2]
        if (info := site.inputs[2]) and info.value is not None:
            bias = site.constant(info.value.ravel()[part], _share(info.quantization, part))
        elif info:
            bias = site.slice(site.reshape(site.port(2), (info.size,)), 0, part.start, part.stop)
        results.append(
            site.add(replace(site.unwired, groups=1), x, weights, bias, like=site.output)
        )
    return site.add(Concat(axis), *results)


def spread_kernel(site: Site) -> Port:
    """A dilated convolution, as one whose kernel has zeros between the taps."""
    stored, value = _constant_weights(site, "dilated")
    rows, columns = site.op.dilation
    shape = (len(value), *spans(value.shape[1:3], (rows, columns)), value.shape[3])
    if stored.quantization and stored.quantization.axis in (1, 2):
        site.refuse("it is dilated, and its weights' scales are by kernel position")
    spread = stored.from_real(np.zeros(shape, np.float32))
    spread[:, ::rows, ::columns] = value
    weights = _weights(site, spread, stored.quantization)
    return site.add(replace(site.unwired, dilation=(1, 1)), site.x, weights, site.operands[2])


def explicit_crop(site: Site) -> Port:
    """A transposed convolution without padding, and then a crop.

    More rows than the stride can add come from rows of zeros after the input.
    """
    window = window_of(site)
    more = [
        divmod(max(-after, 0), step)
        for after, step in zip(window.after, window.stride, strict=True)
    ]
    zeros, extra = zip(*more, strict=True)
    x = _padded(site, site.x, (0, 0), zeros)
    y = site.again(x, padding=NamedPadding.VALID, output_padding=extra)
    crops = [
        (-before, -max(after, 0)) for before, after in zip(window.before, window.after, strict=True)
    ]
    starts, ends = zip(*crops, strict=True)
    return _padded(site, y, starts, ends)


def pool_as_reduction(site: Site) -> Port:
    """A maximum or average over the whole image."""
    operation = Reduction.MAX if site.op.kind is PoolKind.MAX else Reduction.MEAN
    return site.add(Reduce(_image_axes(site), True, operation), site.x)


def plain_pool(site: Site) -> Result:
    """Any pool, as a 2-D one without padding or dilation if it is that otherwise, or as slices."""
    if site.op.kind is PoolKind.L2:
        return _root_mean_square(site)
    window = window_of(site)
    counts = site.op.counts(window)
    if site.op.kind is PoolKind.MAX:
        return _pool_padded(site) if counts.all() else _rescaled_pool(site)
    exact = (counts == math.prod(window.kernel)).all() and _is_contiguous(window)
    return _pool_padded(site) if exact else _rescaled_pool(site)


def _is_contiguous(window: Window) -> bool:
    return len(window.image) == 2 and window.span == window.kernel


@computes_fractions
def _root_mean_square(site: Site) -> Port:
    squares = site.binary(Binary.MUL, site.x, site.x)
    return site.unary(Unary.SQRT, site.again(squares, kind=PoolKind.AVERAGE))


@computes_fractions
def _rescaled_pool(site: Site) -> Port:
    """For windows that hold different numbers of elements, or none."""
    window = window_of(site)
    counts = site.op.counts(window)
    if site.op.kind is PoolKind.MAX:
        factors = counts > 0
    else:  # slices give the sum
        factors = (math.prod(window.kernel) if _is_contiguous(window) else 1) / np.maximum(
            counts, 1
        )
    shaped = factors.reshape(site.op.layout.shape(1, factors.shape, 1))
    return site.binary(Binary.MUL, _pool_padded(site), shaped)


def _pool_padded(site: Site) -> Port:
    window, is_max = window_of(site), site.op.kind is PoolKind.MAX
    x = _padded(site, site.x, window.before, reach_after(window), _lowest(site) if is_max else 0.0)
    if _is_contiguous(window):
        plain = {"padding": NamedPadding.VALID, "rounding": Rounding.FLOOR, "dilation": (1, 1)}
        return site.again(x, count_padding=False, **plain)
    combine = functools.partial(site.binary, Binary.MAXIMUM if is_max else Binary.ADD)
    for side, axis in enumerate(_image_axes(site)):
        step, length = window.stride[side], (window.output[side] - 1) * window.stride[side] + 1
        starts = range(0, window.span[side], window.dilation[side])
        x = functools.reduce(combine, [site.slice(x, axis, at, at + length, step) for at in starts])
    return x


def _lowest(site: Site) -> float:
    """A padding that never wins a maximum. Zero, where it will do, is the cheapest to add."""
    info, producer = site.info(), site.draft[site.x.layer].op
    if isinstance(producer, Activation) and producer.clamp and min(producer.clamp) >= 0:
        return 0.0
    if info.dtype.kind == "f":
        return float(np.finfo(info.dtype).min)
    return float(info.to_real(np.array(np.iinfo(info.dtype).min, info.dtype)).min())
