"""Grouped and transposed 3-D convolutions, in terms of plainer ones."""

import itertools
from dataclasses import replace

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.convolution import Convolution3d, TransposeConvolution3d
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Concat, Pad
from atrous.schema.passes.decompose.arithmetic import ADD
from atrous.schema.passes.decompose.types import computes_fractions
from atrous.schema.passes.decompose.windows import window_of
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import FLOAT32, INT32, Array


def _weights(rw: Rewriter) -> Array:
    stored = rw.stored(1)
    if stored is None or stored.value is None:
        rw.refuse("it has no such 3-D convolution, and its weights are not constant")
    return stored.to_real(stored.value).astype(FLOAT32)


def _with_bias(rw: Rewriter[Convolution3d | TransposeConvolution3d], y: Port) -> Port:
    if not rw.inputs[2]:
        return y
    return rw.binary(
        ADD, y, rw.reshape(rw.port(2), rw.op.layout.shape(1, (1, 1, 1), rw.info(2).size))
    )


@computes_fractions
def one_per_group(rw: Rewriter[Convolution3d]) -> Port:
    """A grouped Convolution3d -> one for each group."""
    op, axis, depth = replace(rw.static_op, groups=1), rw.op.channel_axis, rw.info(1).shape[3]
    results = [
        rw.add(op, rw.slice(rw.x, axis, at * depth, (at + 1) * depth), rw.constant(weights.copy()))
        for at, weights in enumerate(np.split(_weights(rw), rw.op.groups, 4))
    ]
    return _with_bias(rw, rw.add(Concat(axis), *results))


@computes_fractions
def uncropped_then_padded(rw: Rewriter[TransposeConvolution3d]) -> Port:
    """A TransposeConvolution3d -> one without padding or bias, a Pad that may crop, and an Add."""
    window = window_of(rw)
    op = replace(rw.op, padding=NamedPadding.VALID, output_padding=(0, 0, 0))
    margins = tuple(
        (-before, -after) for before, after in zip(window.before, window.after, strict=True)
    )
    pairs = ((0, 0), *margins) if op.layout.channels_first else (*margins, (0, 0))
    pads = (0, 0, *itertools.chain(*pairs))
    return _with_bias(rw, rw.add(Pad(pads), rw.add(op, rw.x, rw.port(1))))


@computes_fractions
def on_spread_input(rw: Rewriter[TransposeConvolution3d]) -> Port:
    """A TransposeConvolution3d -> a Convolution3d of the input with zeros between its elements."""
    op, window = rw.op, window_of(rw)
    x = rw.add(
        Pad(tuple(itertools.chain(*((0, int(a in op.layout.spatial_axes)) for a in range(5))))),
        rw.x,
    )
    for side, axis in enumerate(op.layout.spatial_axes):
        size, span = window.image[side], window.span[side]
        places = np.arange(window.output[side] + span - 1) + window.before[side] - (span - 1)
        source, between = np.divmod(places, op.stride[side])
        indices = np.where((between == 0) & (source >= 0) & (source < size), source, size)
        x = rw.add(Gather(axis), x, rw.constant(indices.astype(INT32)))
    mirrored = np.ascontiguousarray(_weights(rw)[::-1, ::-1, ::-1].swapaxes(3, 4))
    plain = Convolution3d(dilation=op.dilation, layout=op.layout, groups=op.groups)
    return rw.add(plain, x, rw.constant(mirrored), rw.operands[2])
