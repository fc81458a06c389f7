"""Layers that move or pick elements, in terms of the commonest such layers."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.blocks import DepthToSpace
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import Binary, Comparison, Select
from atrous.schema.layers.indexing import (
    Gather,
    Indexing,
    Scatter,
    ScatterNd,
    Slice,
    Slicing,
    StridedSlice,
)
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter
from atrous.schema.layers.operation import AlongAxis, with_size
from atrous.schema.layers.reduction import ArgMinMax
from atrous.schema.layers.reshaping import (
    ChannelShuffle,
    Reshaping,
    ReverseV2,
    Transpose,
    inverse_order,
)
from atrous.schema.layers.resize import Interpolation, Resize
from atrous.schema.layers.shapes import Fill, Shape
from atrous.schema.layers.views import ViewConcat, ViewSplitter
from atrous.schema.passes.decompose.types import computes, computes_fractions, converted
from atrous.schema.passes.rewriter import Result, Rewriter
from atrous.schema.tensors import INT32, Array, Dimensions, TensorInfo


def plain_reshape(rw: Rewriter) -> Port:
    """Any Reshaping, as a Reshape to numbers."""
    return rw.reshape(rw.x, rw.output.shape)


def with_static_parameters(rw: Rewriter) -> Result:
    """The layer with its computed parameters as numbers."""
    if isinstance(rw.op, Reshaping):
        return plain_reshape(rw)
    ports = rw.add_several(rw.static_op, *rw.operands, like=rw.outputs)
    return ports[0] if len(ports) == 1 else ports


def then_reshape(rw: Rewriter, **changes: Any) -> Port:
    """The layer with parameters that give its elements another shape, which a Reshape restores."""
    return rw.reshape(rw.clone_with(**changes), rw.output.shape)


def on_last_axis(rw: Rewriter[AlongAxis]) -> Port:
    """A layer along any axis, as the same along the last, between two Transposes."""
    order = list(range(rw.info().rank))
    order[rw.op.axis], order[-1] = order[-1], order[rw.op.axis]
    swap = Transpose(tuple(order))
    return rw.add(swap, rw.clone_with(rw.add(swap, rw.x), axis=-1))


def channel_shuffle(rw: Rewriter[ChannelShuffle]) -> Port:
    """ChannelShuffle(x) -> Reshape(Transpose(Reshape(x)))"""
    shape, axis, groups = rw.info().shape, rw.op.axis, rw.op.groups
    runs = (math.prod(shape[:axis]), groups, shape[axis] // groups, math.prod(shape[axis + 1 :]))
    return rw.reshape(rw.add(Transpose((0, 2, 1, 3)), rw.reshape(rw.x, runs)), shape)


def shuffle_by_gathering(rw: Rewriter[ChannelShuffle]) -> Port:
    """A ChannelShuffle that leaves the other dimensions dynamic."""
    runs = np.arange(rw.info().shape[rw.op.axis]).reshape(rw.op.groups, -1)
    return _gather(rw, rw.x, rw.op.axis, runs.T.ravel())


def block_major(rw: Rewriter[DepthToSpace]) -> Port:
    """A DepthToSpace of the channel-major kind, after a shuffle into the usual order."""
    axis = rw.op.layout.channel_axis
    shuffled = rw.add(ChannelShuffle(rw.output.shape[axis], axis), rw.x)
    return rw.clone_with(shuffled, channel_major=False)


def reverse_each_axis(rw: Rewriter[ReverseV2]) -> Port:
    """A ReverseV2, as one for each of its axes."""
    return functools.reduce(lambda x, axis: rw.add(ReverseV2((axis,)), x), rw.op.axes, rw.x)


def slice_every_axis(rw: Rewriter[Slicing]) -> Port:
    """A StridedSlice with one entry for each axis, all within it, and a Reshape for new axes."""
    shape = rw.info().shape
    subscript = rw.op.subscript(shape)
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
    sliced = rw.add(StridedSlice(begin, end, stride, (), **masks), rw.x) if entries else rw.x
    return rw.reshape(sliced, rw.output.shape) if None in subscript else sliced


def split_by_slicing(rw: Rewriter[Splitter | ViewSplitter]) -> list[Port]:
    """A Splitter or ViewSplitter, as a Slice for each output."""
    origins = part_origins(rw.op, [info.shape for info in rw.outputs])
    return [
        rw.add(Slice(origin, info.shape), rw.x, like=info)
        for origin, info in zip(origins, rw.outputs, strict=True)
    ]


def part_origins(
    op: Concat | ViewConcat | Splitter | ViewSplitter, parts: Sequence[Dimensions]
) -> list[Dimensions]:
    """Where parts of these shapes begin in the tensor that a layer joins or splits."""
    rank = len(parts[0])
    if isinstance(op, ViewConcat | ViewSplitter):
        return [op.origins[start : start + rank] for start in range(0, len(op.origins), rank)]
    starts = itertools.accumulate((shape[op.axis] for shape in parts[:-1]), initial=0)
    return [with_size((0,) * rank, op.axis, start) for start in starts]


def concat_by_gathering(rw: Rewriter[ViewConcat]) -> Port:
    """A ViewConcat: all elements in a row, and then each in its place."""
    infos = [info for info in rw.inputs if info]
    starts = np.cumsum([0, *(info.size for info in infos)])
    numbered = (
        start + np.arange(info.size).reshape(info.shape)
        for start, info in zip(starts, infos, strict=False)
    )
    rows = (rw.reshape(rw.port(slot), (info.size,)) for slot, info in enumerate(infos))
    return _gather(rw, rw.add(Concat(0), *rows, like=rw.output), 0, rw.op.evaluate(*numbered))


def _gather(rw: Rewriter, x: Port, axis: int, indices: Array) -> Port:
    return rw.add(Gather(axis), x, rw.constant(indices.astype(INT32)))


def crop_then_pad(rw: Rewriter[Pad]) -> Port:
    """A Pad with negative amounts."""
    x = rw.x
    for axis, (size, (before, after)) in enumerate(zip(rw.info().shape, rw.op.pairs, strict=True)):
        if min(before, after) < 0:
            x = rw.slice(x, axis, max(-before, 0), size + min(after, 0))
    pads = tuple(max(amount, 0) for amount in rw.op.pads)
    return rw.clone_with(x, pads=pads) if any(pads) else x


def pad_by_gathering(rw: Rewriter[Pad]) -> Port:
    """A Pad in any mode that repeats elements."""
    op: Pad = rw.op
    assert op.mode is not PadMode.CONSTANT
    x = rw.x
    for axis, (size, pair) in enumerate(zip(rw.info().shape, op.pairs, strict=True)):
        if any(pair):
            x = _gather(rw, x, axis, replace(op, pads=pair).evaluate(np.arange(size)))
    return x


def resize_by_gathering(rw: Rewriter[Resize]) -> Result:
    """A Resize by any method, as a weighted sum of gathered rows, and then of columns."""
    if rw.op.method is not Interpolation.NEAREST:
        return _blend_taps(rw)
    x = rw.x
    for side, axis in enumerate(rw.op.layout.sizes((0, 1, 2, 3))[1]):
        x = _gather(rw, x, axis, rw.op.taps(side, rw.info().shape[axis])[0][:, 0])
    return x


@computes_fractions
def _blend_taps(rw: Rewriter[Resize]) -> Port:
    x = rw.x
    for side, axis in enumerate(rw.op.layout.sizes((0, 1, 2, 3))[1]):
        indices, weights = rw.op.taps(side, rw.info().shape[axis])
        terms = [
            rw.binary(Binary.MUL, _gather(rw, x, axis, at), share.reshape(-1, *[1] * (3 - axis)))
            for at, share in zip(indices.T, weights.T, strict=True)
            if share.any()
        ]
        x = functools.reduce(functools.partial(rw.binary, Binary.ADD), terms)
    return x


def may_count_from_the_end(rw: Rewriter[Indexing]) -> bool:
    """Whether an index of a gather or scatter is negative, or may be so at run time."""
    if (indices := rw.info(1).value) is not None:
        return bool((indices < 0).any())
    producer = rw.builder[rw.port(1).layer].op
    return bool(rw.op.negative_indices) and not isinstance(producer, ArgMinMax)


def with_int32_indices(rw: Rewriter[Indexing]) -> Port:
    """A gather or scatter, with its indices converted to int32."""
    indices = converted(rw, rw.port(1), rw.info(1), TensorInfo((), INT32))
    op = replace(rw.op, negative_indices=may_count_from_the_end(rw))
    return rw.add(op, rw.x, indices, *rw.operands[2:])


def indices_from_start(rw: Rewriter[Indexing]) -> Port:
    """A gather or scatter, for runtimes to which a negative index is an error."""
    shape, indices = rw.info().shape, rw.info(1)
    sizes = shape[rw.op.axis] if isinstance(rw.op, Gather) else shape[: indices.shape[-1]]
    limit = np.array(sizes, indices.dtype)
    if indices.value is not None:
        wrapped = rw.constant(indices.value % limit)
    else:
        wrapped = rw.binary(Binary.FLOOR_MOD, rw.port(1), rw.constant(limit))
    op = replace(rw.op, negative_indices=False)
    return rw.add(op, rw.x, wrapped, *rw.operands[2:])


def scatter_onto_zeros(rw: Rewriter[ScatterNd], *, computed_shapes: bool = False) -> Result:
    """A ScatterNd, for formats in which it can only add updates to a tensor of zeros."""
    return computes(functools.partial(_scatter, computed_shapes=computed_shapes))(rw)


def _scatter(rw: Rewriter[ScatterNd], computed_shapes: bool) -> Port:
    def filled(slot: int, value: float) -> Port:
        if computed_shapes:
            shape = rw.add(Shape(), rw.port(slot))
            return rw.add(Fill((), value), shape, like=rw.output)
        return rw.add(Fill(rw.info(slot).shape, value), like=rw.output)

    def scattered(updates: Port) -> Port:
        zeros = filled(0, 0)
        op = ScatterNd(Scatter.ADD, negative_indices=may_count_from_the_end(rw))
        return rw.add(op, zeros, rw.port(1), updates)

    function = rw.op.function
    if function in (Scatter.ADD, Scatter.SUB):
        return rw.binary(Binary(function.value), rw.x, scattered(rw.port(2)))
    if function is not Scatter.UPDATE:
        rw.refuse(f"it cannot scatter by {function}")
    hits = scattered(filled(2, 1))
    untouched = rw.add(Comparison(), hits, rw.constant(np.zeros((), rw.output.dtype)))
    return rw.add(Select(), untouched, rw.x, scattered(rw.port(2)))


def matrices_last(rw: Rewriter[BatchMatMul]) -> Port:
    """A BatchMatMul whose channels come after its matrices."""

    def order(info: TensorInfo) -> tuple[int, ...]:
        return (*range(info.rank - 3), info.rank - 1, info.rank - 3, info.rank - 2)

    x, y = (rw.add(Transpose(order(rw.info(slot))), rw.port(slot)) for slot in (0, 1))
    product = rw.add(replace(rw.op, channels_last=False), x, y, like=rw.output)
    return rw.add(Transpose(inverse_order(order(rw.output))), product)


def matmul_as_dense(rw: Rewriter[BatchMatMul]) -> Port:
    """A BatchMatMul by a constant matrix."""
    matrix = rw.info(1)
    assert matrix.value is not None
    order = (0, 1) if rw.op.transpose_y else (1, 0)
    scales = matrix.quantization and matrix.quantization.transposed(order)
    weights = rw.constant(matrix.value.transpose(order), scales)
    return rw.add(FullyConnected(keep_dims=True), rw.x, weights)
