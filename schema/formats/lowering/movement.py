"""Layers that move or pick elements, in terms of the commonest such layers."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from atrous.schema.formats.lowering.site import Result, Site
from atrous.schema.formats.lowering.types import computes, computes_fractions
from atrous.schema.graph import Port
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, Comparison, Select
from atrous.schema.layers.indexing import Gather, Scatter, ScatterNd, Slice, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, PadMode
from atrous.schema.layers.reshaping import (
    ChannelShuffle,
    Reshaping,
    ReverseV2,
    Transpose,
    inverse_order,
)
from atrous.schema.layers.resize import Interpolation
from atrous.schema.layers.shapes import Fill
from atrous.schema.tensors import INT32, Array, TensorInfo


def plain_reshape(site: Site) -> Port:
    """Any Reshaping, as a Reshape to numbers."""
    return site.reshape(site.x, site.output.shape)


def without_wires(site: Site) -> Result:
    """The layer with its computed parameters as numbers."""
    if isinstance(site.op, Reshaping):
        return plain_reshape(site)
    ports = site.add_several(site.unwired, *site.operands, like=site.outputs)
    return ports[0] if len(ports) == 1 else ports


def then_reshape(site: Site, **changes: Any) -> Port:
    """The layer with parameters that give its elements another shape, which a Reshape restores."""
    return site.reshape(site.again(**changes), site.output.shape)


def on_last_axis(site: Site) -> Port:
    order = list(range(site.info().rank))
    order[site.op.axis], order[-1] = order[-1], order[site.op.axis]
    swap = Transpose(tuple(order))
    return site.add(swap, site.again(site.add(swap, site.x), axis=-1))


def channel_shuffle(site: Site) -> Port:
    shape, axis, groups = site.info().shape, site.op.axis, site.op.groups
    runs = (math.prod(shape[:axis]), groups, shape[axis] // groups, math.prod(shape[axis + 1 :]))
    return site.reshape(site.add(Transpose((0, 2, 1, 3)), site.reshape(site.x, runs)), shape)


def shuffle_by_gathering(site: Site) -> Port:
    """A ChannelShuffle that leaves the other sizes open."""
    runs = np.arange(site.info().shape[site.op.axis]).reshape(site.op.groups, -1)
    return _gather(site, site.x, site.op.axis, runs.T.ravel())


def block_major(site: Site) -> Port:
    """A DepthToSpace of the channel-major kind, after a shuffle into the usual order."""
    axis = site.op.layout.channel_axis
    shuffled = site.add(ChannelShuffle(site.output.shape[axis], axis), site.x)
    return site.again(shuffled, channel_major=False)


def reverse_each_axis(site: Site) -> Port:
    return functools.reduce(lambda x, axis: site.add(ReverseV2((axis,)), x), site.op.axes, site.x)


def slice_every_axis(site: Site) -> Port:
    """A StridedSlice with one entry for each axis, all within it, and a Reshape for new axes."""
    shape = site.info().shape
    subscript = site.op.subscript(shape)
    entries, masks = [], dict.fromkeys(("begin_mask", "end_mask", "shrink_axis_mask"), 0)
    for axis, part in enumerate(each for each in subscript if each is not None):
        if not isinstance(part, slice):
            entries.append((part % shape[axis], part % shape[axis] + 1, 1))
            masks["shrink_axis_mask"] |= 1 << axis
            continue
        taken = range(shape[axis])[part]
        step = taken.step if len(taken) > 1 else 1
        start, stop = (taken[0], taken[-1] + (1 if step > 0 else -1)) if taken else (0, 0)
        entries.append((start, max(stop, 0), step))
        masks["end_mask"] |= (stop in (-1, shape[axis])) << axis
    begin, end, stride = zip(*entries, strict=True) if entries else ((), (), ())
    sliced = site.add(StridedSlice(begin, end, stride, (), **masks), site.x) if entries else site.x
    return site.reshape(sliced, site.output.shape) if None in subscript else sliced


def split_by_slicing(site: Site) -> list[Port]:
    """A ViewSplitter."""
    rank = site.info().rank
    origins = np.reshape(site.op.origins, (-1, rank)).tolist()
    boxes = (Slice(tuple(at), info.shape) for at, info in zip(origins, site.outputs, strict=True))
    return [site.add(box, site.x, like=info) for box, info in zip(boxes, site.outputs, strict=True)]


def concat_by_gathering(site: Site) -> Port:
    """A ViewConcat: all elements in a row, and then each in its place."""
    infos = [info for info in site.inputs if info]
    starts = np.cumsum([0, *(info.size for info in infos)])
    numbered = (
        start + np.arange(info.size).reshape(info.shape)
        for start, info in zip(starts, infos, strict=False)
    )
    rows = (site.reshape(site.port(slot), (info.size,)) for slot, info in enumerate(infos))
    return _gather(
        site, site.add(Concat(0), *rows, like=site.output), 0, site.op.evaluate(*numbered)
    )


def _gather(site: Site, x: Port, axis: int, indices: Array) -> Port:
    return site.add(Gather(axis), x, site.constant(indices.astype(INT32)))


def crop_then_pad(site: Site) -> Port:
    """A Pad with negative amounts."""
    x = site.x
    for axis, (size, (before, after)) in enumerate(
        zip(site.info().shape, site.op.pairs, strict=True)
    ):
        if min(before, after) < 0:
            x = site.slice(x, axis, max(-before, 0), size + min(after, 0))
    pads = tuple(max(amount, 0) for amount in site.op.pads)
    return site.again(x, pads=pads) if any(pads) else x


def pad_by_gathering(site: Site) -> Port:
    """A Pad in any mode that repeats elements."""
    op: Pad = site.op
    assert op.mode is not PadMode.CONSTANT
    x = site.x
    for axis, (size, pair) in enumerate(zip(site.info().shape, op.pairs, strict=True)):
        if any(pair):
            x = _gather(site, x, axis, replace(op, pads=pair).evaluate(np.arange(size)))
    return x


def resize_by_gathering(site: Site) -> Result:
    """A Resize by any method, as a weighted sum of gathered rows, and then of columns."""
    if site.op.method is not Interpolation.NEAREST:
        return _blend_taps(site)
    x = site.x
    for side, axis in enumerate(site.op.layout.sizes((0, 1, 2, 3))[1]):
        x = _gather(site, x, axis, site.op.taps(side, site.info().shape[axis])[0][:, 0])
    return x


@computes_fractions
def _blend_taps(site: Site) -> Port:
    x = site.x
    for side, axis in enumerate(site.op.layout.sizes((0, 1, 2, 3))[1]):
        indices, weights = site.op.taps(side, site.info().shape[axis])
        terms = [
            site.binary(
                Binary.MUL, _gather(site, x, axis, at), share.reshape(-1, *[1] * (3 - axis))
            )
            for at, share in zip(indices.T, weights.T, strict=True)
            if share.any()
        ]
        x = functools.reduce(functools.partial(site.binary, Binary.ADD), terms)
    return x


def indices_from_start(site: Site) -> Port:
    """A gather or scatter, for runtimes to which a negative index is an error."""
    shape, indices = site.info().shape, site.info(1)
    sizes = shape[site.op.axis] if isinstance(site.op, Gather) else shape[: indices.shape[-1]]
    limit = np.array(sizes, indices.dtype)
    if indices.value is not None:
        wrapped = site.constant(indices.value % limit)
    else:
        wrapped = site.binary(Binary.FLOOR_MOD, site.port(1), site.constant(limit))
    return site.add(site.op, site.x, wrapped, *site.operands[2:])


@computes
def scatter_onto_zeros(site: Site) -> Port:
    """A ScatterNd, for formats in which it can only add updates to a tensor of zeros."""

    def scattered(updates: Port) -> Port:
        zeros = site.add(Fill(site.output.shape), like=site.output)
        return site.add(ScatterNd(Scatter.ADD), zeros, site.port(1), updates)

    function = site.op.function
    if function in (Scatter.ADD, Scatter.SUB):
        return site.binary(Binary(function.value), site.x, scattered(site.port(2)))
    if function is not Scatter.UPDATE:
        site.refuse(f"it cannot scatter by {function}")
    hits = scattered(site.add(Fill(site.info(2).shape, 1), like=site.output))
    untouched = site.add(Comparison(), hits, site.constant(np.zeros((), site.output.dtype)))
    return site.add(Select(), untouched, site.x, scattered(site.port(2)))


def matrices_last(site: Site) -> Port:
    """A BatchMatMul whose channels come after its matrices."""

    def order(info: TensorInfo) -> tuple[int, ...]:
        return (*range(info.rank - 3), info.rank - 1, info.rank - 3, info.rank - 2)

    x, y = (site.add(Transpose(order(site.info(slot))), site.port(slot)) for slot in (0, 1))
    product = site.add(replace(site.op, channels_last=False), x, y, like=site.output)
    return site.add(Transpose(inverse_order(order(site.output))), product)


def matmul_as_dense(site: Site) -> Port:
    """A BatchMatMul by a constant matrix."""
    matrix = site.info(1)
    assert matrix.value is not None
    order = (0, 1) if site.op.transpose_y else (1, 0)
    scales = matrix.quantization and matrix.quantization.transposed(order)
    weights = site.constant(matrix.value.transpose(order), scales)
    return site.add(FullyConnected(keep_dims=True), site.x, weights)
