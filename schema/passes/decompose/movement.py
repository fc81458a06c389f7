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


def plain_reshape(rewriter: Rewriter) -> Port:
    """Any Reshaping, as a Reshape to numbers."""
    return rewriter.reshape(rewriter.x, rewriter.output.shape)


def with_static_parameters(rewriter: Rewriter) -> Result:
    """The layer with its computed parameters as numbers."""
    if isinstance(rewriter.op, Reshaping):
        return plain_reshape(rewriter)
    ports = rewriter.add_several(rewriter.static_op, *rewriter.operands, like=rewriter.outputs)
    return ports[0] if len(ports) == 1 else ports


def then_reshape(rewriter: Rewriter, **changes: Any) -> Port:
    """The layer with parameters that give its elements another shape, which a Reshape restores."""
    return rewriter.reshape(rewriter.clone_with(**changes), rewriter.output.shape)


def on_last_axis(rewriter: Rewriter[AlongAxis]) -> Port:
    order = list(range(rewriter.info().rank))
    order[rewriter.op.axis], order[-1] = order[-1], order[rewriter.op.axis]
    swap = Transpose(tuple(order))
    return rewriter.add(swap, rewriter.clone_with(rewriter.add(swap, rewriter.x), axis=-1))


def channel_shuffle(rewriter: Rewriter[ChannelShuffle]) -> Port:
    shape, axis, groups = rewriter.info().shape, rewriter.op.axis, rewriter.op.groups
    runs = (math.prod(shape[:axis]), groups, shape[axis] // groups, math.prod(shape[axis + 1 :]))
    return rewriter.reshape(
        rewriter.add(Transpose((0, 2, 1, 3)), rewriter.reshape(rewriter.x, runs)), shape
    )


def shuffle_by_gathering(rewriter: Rewriter[ChannelShuffle]) -> Port:
    """A ChannelShuffle that leaves the other sizes open."""
    runs = np.arange(rewriter.info().shape[rewriter.op.axis]).reshape(rewriter.op.groups, -1)
    return _gather(rewriter, rewriter.x, rewriter.op.axis, runs.T.ravel())


def block_major(rewriter: Rewriter[DepthToSpace]) -> Port:
    """A DepthToSpace of the channel-major kind, after a shuffle into the usual order."""
    axis = rewriter.op.layout.channel_axis
    shuffled = rewriter.add(ChannelShuffle(rewriter.output.shape[axis], axis), rewriter.x)
    return rewriter.clone_with(shuffled, channel_major=False)


def reverse_each_axis(rewriter: Rewriter[ReverseV2]) -> Port:
    return functools.reduce(
        lambda x, axis: rewriter.add(ReverseV2((axis,)), x), rewriter.op.axes, rewriter.x
    )


def slice_every_axis(rewriter: Rewriter[Slicing]) -> Port:
    """A StridedSlice with one entry for each axis, all within it, and a Reshape for new axes."""
    shape = rewriter.info().shape
    subscript = rewriter.op.subscript(shape)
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
    sliced = (
        rewriter.add(StridedSlice(begin, end, stride, (), **masks), rewriter.x)
        if entries
        else rewriter.x
    )
    return rewriter.reshape(sliced, rewriter.output.shape) if None in subscript else sliced


def split_by_slicing(rewriter: Rewriter[Splitter | ViewSplitter]) -> list[Port]:
    """A Splitter or ViewSplitter, as a Slice for each output."""
    origins = part_origins(rewriter.op, [info.shape for info in rewriter.outputs])
    return [
        rewriter.add(Slice(origin, info.shape), rewriter.x, like=info)
        for origin, info in zip(origins, rewriter.outputs, strict=True)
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


def concat_by_gathering(rewriter: Rewriter[ViewConcat]) -> Port:
    """A ViewConcat: all elements in a row, and then each in its place."""
    infos = [info for info in rewriter.inputs if info]
    starts = np.cumsum([0, *(info.size for info in infos)])
    numbered = (
        start + np.arange(info.size).reshape(info.shape)
        for start, info in zip(starts, infos, strict=False)
    )
    rows = (rewriter.reshape(rewriter.port(slot), (info.size,)) for slot, info in enumerate(infos))
    return _gather(
        rewriter,
        rewriter.add(Concat(0), *rows, like=rewriter.output),
        0,
        rewriter.op.evaluate(*numbered),
    )


def _gather(rewriter: Rewriter, x: Port, axis: int, indices: Array) -> Port:
    return rewriter.add(Gather(axis), x, rewriter.constant(indices.astype(INT32)))


def crop_then_pad(rewriter: Rewriter[Pad]) -> Port:
    """A Pad with negative amounts."""
    x = rewriter.x
    for axis, (size, (before, after)) in enumerate(
        zip(rewriter.info().shape, rewriter.op.pairs, strict=True)
    ):
        if min(before, after) < 0:
            x = rewriter.slice(x, axis, max(-before, 0), size + min(after, 0))
    pads = tuple(max(amount, 0) for amount in rewriter.op.pads)
    return rewriter.clone_with(x, pads=pads) if any(pads) else x


def pad_by_gathering(rewriter: Rewriter[Pad]) -> Port:
    """A Pad in any mode that repeats elements."""
    op: Pad = rewriter.op
    assert op.mode is not PadMode.CONSTANT
    x = rewriter.x
    for axis, (size, pair) in enumerate(zip(rewriter.info().shape, op.pairs, strict=True)):
        if any(pair):
            x = _gather(rewriter, x, axis, replace(op, pads=pair).evaluate(np.arange(size)))
    return x


def resize_by_gathering(rewriter: Rewriter[Resize]) -> Result:
    """A Resize by any method, as a weighted sum of gathered rows, and then of columns."""
    if rewriter.op.method is not Interpolation.NEAREST:
        return _blend_taps(rewriter)
    x = rewriter.x
    for side, axis in enumerate(rewriter.op.layout.sizes((0, 1, 2, 3))[1]):
        x = _gather(rewriter, x, axis, rewriter.op.taps(side, rewriter.info().shape[axis])[0][:, 0])
    return x


@computes_fractions
def _blend_taps(rewriter: Rewriter[Resize]) -> Port:
    x = rewriter.x
    for side, axis in enumerate(rewriter.op.layout.sizes((0, 1, 2, 3))[1]):
        indices, weights = rewriter.op.taps(side, rewriter.info().shape[axis])
        terms = [
            rewriter.binary(
                Binary.MUL, _gather(rewriter, x, axis, at), share.reshape(-1, *[1] * (3 - axis))
            )
            for at, share in zip(indices.T, weights.T, strict=True)
            if share.any()
        ]
        x = functools.reduce(functools.partial(rewriter.binary, Binary.ADD), terms)
    return x


def may_count_from_the_end(rewriter: Rewriter[Indexing]) -> bool:
    """Whether an index of a gather or scatter is negative, or may be so at run time."""
    if (indices := rewriter.info(1).value) is not None:
        return bool((indices < 0).any())
    producer = rewriter.builder[rewriter.port(1).layer].op
    return bool(rewriter.op.negative_indices) and not isinstance(producer, ArgMinMax)


def with_int32_indices(rewriter: Rewriter[Indexing]) -> Port:
    """A gather or scatter, with its indices converted to int32."""
    indices = converted(rewriter, rewriter.port(1), rewriter.info(1), TensorInfo((), INT32))
    op = replace(rewriter.op, negative_indices=may_count_from_the_end(rewriter))
    return rewriter.add(op, rewriter.x, indices, *rewriter.operands[2:])


def indices_from_start(rewriter: Rewriter[Indexing]) -> Port:
    """A gather or scatter, for runtimes to which a negative index is an error."""
    shape, indices = rewriter.info().shape, rewriter.info(1)
    sizes = (
        shape[rewriter.op.axis] if isinstance(rewriter.op, Gather) else shape[: indices.shape[-1]]
    )
    limit = np.array(sizes, indices.dtype)
    if indices.value is not None:
        wrapped = rewriter.constant(indices.value % limit)
    else:
        wrapped = rewriter.binary(Binary.FLOOR_MOD, rewriter.port(1), rewriter.constant(limit))
    op = replace(rewriter.op, negative_indices=False)
    return rewriter.add(op, rewriter.x, wrapped, *rewriter.operands[2:])


def scatter_onto_zeros(rewriter: Rewriter[ScatterNd], *, computed_shapes: bool = False) -> Result:
    """A ScatterNd, for formats in which it can only add updates to a tensor of zeros."""
    return computes(functools.partial(_scatter, computed_shapes=computed_shapes))(rewriter)


def _scatter(rewriter: Rewriter[ScatterNd], computed_shapes: bool) -> Port:
    def filled(slot: int, value: float) -> Port:
        if computed_shapes:
            shape = rewriter.add(Shape(), rewriter.port(slot))
            return rewriter.add(Fill((), value), shape, like=rewriter.output)
        return rewriter.add(Fill(rewriter.info(slot).shape, value), like=rewriter.output)

    def scattered(updates: Port) -> Port:
        zeros = filled(0, 0)
        op = ScatterNd(Scatter.ADD, negative_indices=may_count_from_the_end(rewriter))
        return rewriter.add(op, zeros, rewriter.port(1), updates)

    function = rewriter.op.function
    if function in (Scatter.ADD, Scatter.SUB):
        return rewriter.binary(Binary(function.value), rewriter.x, scattered(rewriter.port(2)))
    if function is not Scatter.UPDATE:
        rewriter.refuse(f"it cannot scatter by {function}")
    hits = scattered(filled(2, 1))
    untouched = rewriter.add(
        Comparison(), hits, rewriter.constant(np.zeros((), rewriter.output.dtype))
    )
    return rewriter.add(Select(), untouched, rewriter.x, scattered(rewriter.port(2)))


def matrices_last(rewriter: Rewriter[BatchMatMul]) -> Port:
    """A BatchMatMul whose channels come after its matrices."""

    def order(info: TensorInfo) -> tuple[int, ...]:
        return (*range(info.rank - 3), info.rank - 1, info.rank - 3, info.rank - 2)

    x, y = (
        rewriter.add(Transpose(order(rewriter.info(slot))), rewriter.port(slot)) for slot in (0, 1)
    )
    product = rewriter.add(replace(rewriter.op, channels_last=False), x, y, like=rewriter.output)
    return rewriter.add(Transpose(inverse_order(order(rewriter.output))), product)


def matmul_as_dense(rewriter: Rewriter[BatchMatMul]) -> Port:
    """A BatchMatMul by a constant matrix."""
    matrix = rewriter.info(1)
    assert matrix.value is not None
    order = (0, 1) if rewriter.op.transpose_y else (1, 0)
    scales = matrix.quantization and matrix.quantization.transposed(order)
    weights = rewriter.constant(matrix.value.transpose(order), scales)
    return rewriter.add(FullyConnected(keep_dims=True), rewriter.x, weights)
