"""For runtimes that limit ranks and axes: the same work, on tensors reshaped to few axes."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.indexing import Gather, Slice, Slicing, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, Splitter, Stack
from atrous.schema.layers.normalization import LogSoftmax, Softmax
from atrous.schema.layers.operation import with_size
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.reduction import ArgMinMax, Mean, Reduce, Reducing, Reduction
from atrous.schema.layers.reshaping import Reordering, ReverseV2, Transpose
from atrous.schema.layers.shapes import BroadcastTo, Tile
from atrous.schema.passes.decompose.arithmetic import MUL, linear
from atrous.schema.passes.decompose.movement import may_count_from_the_end
from atrous.schema.passes.decompose.types import computes
from atrous.schema.passes.rewriter import Result, Rewriter
from atrous.schema.tensors import INT32, Array, Dimensions

_MAX_FACTORS = 64  # of a product that is written out


def around(shape: Dimensions, axis: int) -> tuple[int, int, int]:
    """The shape of three axes whose middle one is ``axis``."""
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _axis_by_axis(rw: Rewriter, lengths: dict[int, int], step: Callable[[Port, int], Port]) -> Port:
    """``step`` gets each of these axes in the middle of three, and gives it its new length."""
    x, shape = rw.x, rw.info().shape
    for axis, length in lengths.items():
        x = step(rw.reshape(x, around(shape, axis)), axis)
        shape = with_size(shape, axis, length)
    return rw.reshape(x, rw.output.shape)


def on_middle_axis(rw: Rewriter[Concat | Splitter | Softmax | LogSoftmax | ArgMinMax]) -> Result:
    """A layer whose only parameter about shapes is one ``axis``."""
    axis = rw.op.axis
    parts = [
        rw.reshape(rw.port(slot), around(info.shape, axis))
        for slot, info in enumerate(rw.inputs)
        if info
    ]
    results = rw.add_several(replace(rw.op, axis=1), *parts, like=rw.outputs)
    return [rw.reshape(port, info.shape) for port, info in zip(results, rw.outputs, strict=True)]


def same_rank(rw: Rewriter) -> Port:
    """A layer that broadcasts, after leading axes of 1 have made its inputs' ranks equal."""
    shapes = [info.shape for info in rw.inputs if info]
    rank = max(map(len, shapes))
    operands = [
        rw.reshape(rw.port(slot), (1,) * (rank - len(shape)) + shape)
        if len(shape) < rank
        else rw.port(slot)
        for slot, shape in enumerate(shapes)
    ]
    return rw.add(rw.op, *operands, like=rw.output)


def merged_broadcast(rw: Rewriter, most: int) -> Port:
    """An element-wise layer, with neighbouring axes that broadcast alike merged into one."""
    whole = rw.output.shape
    shapes = [(1,) * (len(whole) - info.rank) + info.shape for info in rw.inputs if info]
    columns = (sizes for sizes in zip(*shapes, strict=True) if set(sizes) != {1})
    runs = [
        list(run) for _, run in itertools.groupby(columns, lambda sizes: [n != 1 for n in sizes])
    ]
    if len(runs) > most:
        rw.refuse(f"it broadcasts over more than {most} axes")
    operands = [
        rw.reshape(rw.port(slot), tuple(math.prod(sizes[slot] for sizes in run) for run in runs))
        for slot in range(len(shapes))
    ]
    return rw.reshape(rw.add(rw.op, *operands, like=rw.output), whole)


def matmul_on_three_axes(rw: Rewriter[BatchMatMul]) -> Port:
    """A BatchMatMul, with its batch axes broadcast and merged into one."""
    batch, operands = rw.output.shape[:-2], []
    for slot in (0, 1):
        x, shape = rw.port(slot), rw.info(slot).shape
        count = math.prod(shape[:-2])
        if count not in (1, math.prod(batch)):
            x, count = rw.add(BroadcastTo((*batch, *shape[-2:])), x), math.prod(batch)
        operands.append(rw.reshape(x, (count, *shape[-2:])))
    product = rw.add(rw.op, *operands, like=rw.output)
    return rw.reshape(product, rw.output.shape)


def transpose_in_steps(rw: Rewriter[Reordering]) -> Port:
    """Brings each run of axes that stay together to its place, by a Transpose of four axes."""
    shape, x = rw.info().shape, rw.x
    wanted = [axis for axis in rw.op.order if shape[axis] > 1]
    current = sorted(wanted)
    for place, axis in enumerate(wanted):
        start = stop = current.index(axis)
        if start == place:
            continue
        while stop < len(current) and current[stop] == wanted[place + stop - start]:
            stop += 1
        groups = current[:place], current[place:start], current[start:stop], current[stop:]
        sizes = tuple(math.prod(shape[each] for each in group) for group in groups)
        x = rw.add(Transpose((0, 2, 1, 3)), rw.reshape(x, sizes))
        current = groups[0] + groups[2] + groups[1] + groups[3]
    return rw.reshape(x, rw.output.shape)


def plain_slices(rw: Rewriter[Slicing], most: int) -> Port:
    """Any slicing, with an entry within each of at most ``most`` axes, and a Reshape if needed."""
    shape = rw.info().shape
    parts = (each for each in rw.op.subscript(shape) if each is not None)
    ranges = [
        range(size)[part if isinstance(part, slice) else slice(part, part + 1 or None)]
        for size, part in zip(shape, parts, strict=True)
    ]
    cut = {axis: len(each) for axis, each in enumerate(ranges) if each != range(shape[axis])}
    if cut and len(shape) <= most:
        sliced = _sliced(rw, rw.x, ranges)
        fits = tuple(map(len, ranges)) == rw.output.shape
        return sliced if fits else rw.reshape(sliced, rw.output.shape)

    def step(x: Port, axis: int) -> Port:
        outer = math.prod(map(len, ranges[:axis]))
        return _sliced(rw, x, [range(outer), ranges[axis], range(around(shape, axis)[2])])

    return _axis_by_axis(rw, cut, step)


def _sliced(rw: Rewriter, x: Port, ranges: list[range]) -> Port:
    begin = tuple(each[0] for each in ranges)
    steps = tuple(each.step if len(each) > 1 else 1 for each in ranges)
    if set(steps) == {1}:
        return rw.add(Slice(begin, tuple(map(len, ranges))), x)
    stops = [each[-1] + (1 if step > 0 else -1) for each, step in zip(ranges, steps, strict=True)]
    to_the_start = sum(1 << axis for axis, stop in enumerate(stops) if stop < 0)
    end = tuple(max(stop, 0) for stop in stops)
    return rw.add(StridedSlice(begin, end, steps, end_mask=to_the_start), x)


def reverse_by_slicing(rw: Rewriter[ReverseV2]) -> Port:
    """ReverseV2, as a StridedSlice that steps backwards."""
    count = len(rw.op.axes)
    everything = (1 << count) - 1
    backwards = StridedSlice((0,) * count, (0,) * count, (-1,) * count, rw.op.axes)
    return rw.add(replace(backwards, begin_mask=everything, end_mask=everything), rw.x)


def pad_axis_by_axis(rw: Rewriter[Pad]) -> Port:
    """A Pad, as one of three axes for each padded axis."""
    pairs = rw.op.pairs
    lengths = {axis: rw.output.shape[axis] for axis, pair in enumerate(pairs) if any(pair)}
    return _axis_by_axis(
        rw, lengths, lambda x, axis: rw.clone_with(x, pads=(0, 0, *pairs[axis], 0, 0))
    )


def tile_by_gathering(rw: Rewriter) -> Port:
    """A Tile, as a Gather for each tiled axis."""
    shape, tiled = rw.info().shape, rw.output.shape

    def step(x: Port, axis: int) -> Port:
        return rw.add(Gather(1), x, rw.constant(np.arange(tiled[axis], dtype=INT32) % shape[axis]))

    lengths = {axis: size for axis, size in enumerate(tiled) if size != shape[axis]}
    return _axis_by_axis(rw, lengths, step)


def broadcast_as_tile(rw: Rewriter) -> Port:
    """BroadcastTo(x) -> Tile(Reshape(x))"""
    whole = rw.output.shape
    shape = (1,) * (len(whole) - rw.info().rank) + rw.info().shape
    multiples = tuple(int(size // each) for size, each in zip(whole, shape, strict=True))
    return rw.add(Tile(multiples), rw.reshape(rw.x, shape))


def stack_as_concat(rw: Rewriter[Stack]) -> Port:
    """A Stack, as a Concat of matrices."""
    shape, axis = rw.info().shape, rw.op.axis
    rows = math.prod(shape[:axis]), math.prod(shape[axis:])
    parts = [rw.reshape(rw.port(slot), rows) for slot in range(len(rw.inputs))]
    return rw.reshape(rw.add(Concat(1), *parts, like=rw.output), rw.output.shape)


def gather_flat(rw: Rewriter[Gather], *, first_axis: bool = False) -> Port:
    """A Gather by a vector of indices on the middle axis of three, or else on the first."""
    x = rw.reshape(rw.x, around(rw.info().shape, rw.op.axis))
    indices, swap = (rw.reshape(rw.port(1), (rw.info(1).size,)), Transpose((1, 0, 2)))
    op = Gather(int(not first_axis), negative_indices=may_count_from_the_end(rw))
    if first_axis:
        taken = rw.add(swap, rw.add(op, rw.add(swap, x), indices))
    else:
        taken = rw.add(op, x, indices)
    return rw.reshape(taken, rw.output.shape)


def _flat_positions(rw: Rewriter) -> tuple[int, Array]:
    """For a GatherNd or ScatterNd: how many slices it can address, and which of them it does."""
    indices = rw.info(1).value
    if indices is None:
        rw.refuse("it has no such layer, and the indices are not constant")
    sizes = rw.info().shape[: indices.shape[-1]]
    flat = np.ravel_multi_index(tuple(indices.reshape(-1, len(sizes)).T), sizes, mode="wrap")
    return math.prod(sizes), np.asarray(flat, INT32)


def gather_nd_as_gather(rw: Rewriter) -> Port:
    """A GatherNd by constant indices, as a Gather of rows."""
    count, positions = _flat_positions(rw)
    rows = rw.reshape(rw.x, (count, rw.info().size // count))
    return rw.reshape(rw.add(Gather(0), rows, rw.constant(positions)), rw.output.shape)


def scatter_as_gather(rw: Rewriter) -> Port:
    """A ScatterNd that overwrites, as a choice among the input's and the updates' slices."""
    count, positions = _flat_positions(rw)
    width, sources = rw.info().size // count, np.arange(count, dtype=np.int32)
    sources[positions] = count + np.arange(len(positions))
    parts = (rw.reshape(rw.x, (count, width)), rw.reshape(rw.port(2), (len(positions), width)))
    both = rw.add(Concat(0), *parts, like=rw.output)
    return rw.reshape(rw.add(Gather(0), both, rw.constant(sources)), rw.output.shape)


def reduce_axis_by_axis(rw: Rewriter[Reducing]) -> Result:
    """A Mean or Reduce, each step of which has three axes."""
    return _float_steps(rw) if len(rw.op.axes) > 1 else _steps(rw)


def _steps(rw: Rewriter[Reducing]) -> Port:
    lengths = dict.fromkeys(rw.op.axes, 1)
    return _axis_by_axis(rw, lengths, lambda x, _: rw.clone_with(x, axes=(1,), keep_dims=True))


_float_steps = computes(_steps)


@computes
def reduce_without_reduce(rw: Rewriter[Reduce]) -> Port:
    """A Reduce by means, pools or products."""
    operation, shape = rw.op.operation, rw.info().shape
    if operation in (Reduction.MEAN, Reduction.SUM):
        mean = rw.add(Mean(rw.op.axes, rw.op.keep_dims), rw.x)
        count = rw.info().size // rw.output.size
        return linear(rw, mean, count) if operation is Reduction.SUM else mean

    def step(x: Port, axis: int) -> Port:
        size, sign = shape[axis], -1 if operation is Reduction.MIN else 1
        if operation is not Reduction.PROD:
            image = rw.reshape(linear(rw, x, sign), (-1, size, 1, around(shape, axis)[2]))
            return linear(rw, rw.add(Pooling2d((1, 1), size=(size, 1)), image), sign)
        if size > _MAX_FACTORS:
            rw.refuse(f"it has no product, and this one has more than {_MAX_FACTORS} factors")
        product = rw.slice(x, 1, 0, 1)
        for index in range(1, size):
            product = rw.binary(MUL, product, rw.slice(x, 1, index, index + 1))
        return product

    return _axis_by_axis(rw, dict.fromkeys(rw.op.axes, 1), step)
