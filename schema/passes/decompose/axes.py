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

_MAX_FACTORS = 64  # of a product that is spelt out


def around(shape: Dimensions, axis: int) -> tuple[int, int, int]:
    """The shape of three axes whose middle one is ``axis``."""
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _axis_by_axis(
    rewriter: Rewriter, lengths: dict[int, int], step: Callable[[Port, int], Port]
) -> Port:
    """``step`` gets each of these axes in the middle of three, and gives it its new length."""
    x, shape = rewriter.x, rewriter.info().shape
    for axis, length in lengths.items():
        x = step(rewriter.reshape(x, around(shape, axis)), axis)
        shape = with_size(shape, axis, length)
    return rewriter.reshape(x, rewriter.output.shape)


def on_middle_axis(
    rewriter: Rewriter[Concat | Splitter | Softmax | LogSoftmax | ArgMinMax],
) -> Result:
    """A layer whose only parameter about shapes is one ``axis``."""
    axis = rewriter.op.axis
    parts = [
        rewriter.reshape(rewriter.port(slot), around(info.shape, axis))
        for slot, info in enumerate(rewriter.inputs)
        if info
    ]
    results = rewriter.add_several(replace(rewriter.op, axis=1), *parts, like=rewriter.outputs)
    return [
        rewriter.reshape(port, info.shape)
        for port, info in zip(results, rewriter.outputs, strict=True)
    ]


def same_rank(rewriter: Rewriter) -> Port:
    """A layer that broadcasts, after leading axes of 1 have made its inputs' ranks equal."""
    shapes = [info.shape for info in rewriter.inputs if info]
    rank = max(map(len, shapes))
    operands = [
        rewriter.reshape(rewriter.port(slot), (1,) * (rank - len(shape)) + shape)
        if len(shape) < rank
        else rewriter.port(slot)
        for slot, shape in enumerate(shapes)
    ]
    return rewriter.add(rewriter.op, *operands, like=rewriter.output)


def merged_broadcast(rewriter: Rewriter, most: int) -> Port:
    """An element-wise layer, with neighbouring axes that broadcast alike merged into one."""
    whole = rewriter.output.shape
    shapes = [(1,) * (len(whole) - info.rank) + info.shape for info in rewriter.inputs if info]
    columns = (sizes for sizes in zip(*shapes, strict=True) if set(sizes) != {1})
    runs = [
        list(run) for _, run in itertools.groupby(columns, lambda sizes: [n != 1 for n in sizes])
    ]
    if len(runs) > most:
        rewriter.refuse(f"it broadcasts over more than {most} axes")
    operands = [
        rewriter.reshape(
            rewriter.port(slot), tuple(math.prod(sizes[slot] for sizes in run) for run in runs)
        )
        for slot in range(len(shapes))
    ]
    return rewriter.reshape(rewriter.add(rewriter.op, *operands, like=rewriter.output), whole)


def matmul_on_three_axes(rewriter: Rewriter[BatchMatMul]) -> Port:
    """A BatchMatMul, with its batch axes broadcast and merged into one."""
    batch, operands = rewriter.output.shape[:-2], []
    for slot in (0, 1):
        x, shape = rewriter.port(slot), rewriter.info(slot).shape
        count = math.prod(shape[:-2])
        if count not in (1, math.prod(batch)):
            x, count = rewriter.add(BroadcastTo((*batch, *shape[-2:])), x), math.prod(batch)
        operands.append(rewriter.reshape(x, (count, *shape[-2:])))
    product = rewriter.add(rewriter.op, *operands, like=rewriter.output)
    return rewriter.reshape(product, rewriter.output.shape)


def transpose_in_steps(rewriter: Rewriter[Reordering]) -> Port:
    """Brings each run of axes that stay together to its place, by a Transpose of four axes."""
    shape, x = rewriter.info().shape, rewriter.x
    wanted = [axis for axis in rewriter.op.order if shape[axis] > 1]
    current = sorted(wanted)
    for place, axis in enumerate(wanted):
        start = stop = current.index(axis)
        if start == place:
            continue
        while stop < len(current) and current[stop] == wanted[place + stop - start]:
            stop += 1
        groups = current[:place], current[place:start], current[start:stop], current[stop:]
        sizes = tuple(math.prod(shape[each] for each in group) for group in groups)
        x = rewriter.add(Transpose((0, 2, 1, 3)), rewriter.reshape(x, sizes))
        current = groups[0] + groups[2] + groups[1] + groups[3]
    return rewriter.reshape(x, rewriter.output.shape)


def plain_slices(rewriter: Rewriter[Slicing], most: int) -> Port:
    """Any slicing, with an entry within each of at most ``most`` axes, and a Reshape if needed."""
    shape = rewriter.info().shape
    parts = (each for each in rewriter.op.subscript(shape) if each is not None)
    ranges = [
        range(size)[part if isinstance(part, slice) else slice(part, part + 1 or None)]
        for size, part in zip(shape, parts, strict=True)
    ]
    cut = {axis: len(each) for axis, each in enumerate(ranges) if each != range(shape[axis])}
    if cut and len(shape) <= most:
        sliced = _sliced(rewriter, rewriter.x, ranges)
        fits = tuple(map(len, ranges)) == rewriter.output.shape
        return sliced if fits else rewriter.reshape(sliced, rewriter.output.shape)

    def step(x: Port, axis: int) -> Port:
        outer = math.prod(map(len, ranges[:axis]))
        return _sliced(rewriter, x, [range(outer), ranges[axis], range(around(shape, axis)[2])])

    return _axis_by_axis(rewriter, cut, step)


def _sliced(rewriter: Rewriter, x: Port, ranges: list[range]) -> Port:
    begin = tuple(each[0] for each in ranges)
    steps = tuple(each.step if len(each) > 1 else 1 for each in ranges)
    if set(steps) == {1}:
        return rewriter.add(Slice(begin, tuple(map(len, ranges))), x)
    stops = [each[-1] + (1 if step > 0 else -1) for each, step in zip(ranges, steps, strict=True)]
    to_the_start = sum(1 << axis for axis, stop in enumerate(stops) if stop < 0)
    end = tuple(max(stop, 0) for stop in stops)
    return rewriter.add(StridedSlice(begin, end, steps, end_mask=to_the_start), x)


def reverse_by_slicing(rewriter: Rewriter[ReverseV2]) -> Port:
    count = len(rewriter.op.axes)
    everything = (1 << count) - 1
    backwards = StridedSlice((0,) * count, (0,) * count, (-1,) * count, rewriter.op.axes)
    return rewriter.add(replace(backwards, begin_mask=everything, end_mask=everything), rewriter.x)


def pad_axis_by_axis(rewriter: Rewriter[Pad]) -> Port:
    pairs = rewriter.op.pairs
    lengths = {axis: rewriter.output.shape[axis] for axis, pair in enumerate(pairs) if any(pair)}
    return _axis_by_axis(
        rewriter, lengths, lambda x, axis: rewriter.clone_with(x, pads=(0, 0, *pairs[axis], 0, 0))
    )


def tile_by_gathering(rewriter: Rewriter) -> Port:
    shape, tiled = rewriter.info().shape, rewriter.output.shape

    def step(x: Port, axis: int) -> Port:
        return rewriter.add(
            Gather(1), x, rewriter.constant(np.arange(tiled[axis], dtype=INT32) % shape[axis])
        )

    lengths = {axis: size for axis, size in enumerate(tiled) if size != shape[axis]}
    return _axis_by_axis(rewriter, lengths, step)


def broadcast_as_tile(rewriter: Rewriter) -> Port:
    whole = rewriter.output.shape
    shape = (1,) * (len(whole) - rewriter.info().rank) + rewriter.info().shape
    multiples = tuple(int(size // each) for size, each in zip(whole, shape, strict=True))
    return rewriter.add(Tile(multiples), rewriter.reshape(rewriter.x, shape))


def stack_as_concat(rewriter: Rewriter[Stack]) -> Port:
    shape, axis = rewriter.info().shape, rewriter.op.axis
    rows = math.prod(shape[:axis]), math.prod(shape[axis:])
    parts = [rewriter.reshape(rewriter.port(slot), rows) for slot in range(len(rewriter.inputs))]
    return rewriter.reshape(
        rewriter.add(Concat(1), *parts, like=rewriter.output), rewriter.output.shape
    )


def gather_flat(rewriter: Rewriter[Gather], *, first_axis: bool = False) -> Port:
    """A Gather by a vector of indices on the middle axis of three, or else on the first."""
    x = rewriter.reshape(rewriter.x, around(rewriter.info().shape, rewriter.op.axis))
    indices, swap = (
        rewriter.reshape(rewriter.port(1), (rewriter.info(1).size,)),
        Transpose((1, 0, 2)),
    )
    op = Gather(int(not first_axis), negative_indices=may_count_from_the_end(rewriter))
    if first_axis:
        taken = rewriter.add(swap, rewriter.add(op, rewriter.add(swap, x), indices))
    else:
        taken = rewriter.add(op, x, indices)
    return rewriter.reshape(taken, rewriter.output.shape)


def _flat_positions(rewriter: Rewriter) -> tuple[int, Array]:
    """For a GatherNd or ScatterNd: how many slices it can address, and which of them it does."""
    indices = rewriter.info(1).value
    if indices is None:
        rewriter.refuse("it has no such layer, and the indices are not constant")
    sizes = rewriter.info().shape[: indices.shape[-1]]
    flat = np.ravel_multi_index(tuple(indices.reshape(-1, len(sizes)).T), sizes, mode="wrap")
    return math.prod(sizes), np.asarray(flat, INT32)


def gather_nd_as_gather(rewriter: Rewriter) -> Port:
    count, positions = _flat_positions(rewriter)
    rows = rewriter.reshape(rewriter.x, (count, rewriter.info().size // count))
    return rewriter.reshape(
        rewriter.add(Gather(0), rows, rewriter.constant(positions)), rewriter.output.shape
    )


def scatter_as_gather(rewriter: Rewriter) -> Port:
    """A ScatterNd that overwrites, as a choice among the input's and the updates' slices."""
    count, positions = _flat_positions(rewriter)
    width, sources = rewriter.info().size // count, np.arange(count, dtype=np.int32)
    sources[positions] = count + np.arange(len(positions))
    parts = (
        rewriter.reshape(rewriter.x, (count, width)),
        rewriter.reshape(rewriter.port(2), (len(positions), width)),
    )
    both = rewriter.add(Concat(0), *parts, like=rewriter.output)
    return rewriter.reshape(
        rewriter.add(Gather(0), both, rewriter.constant(sources)), rewriter.output.shape
    )


def reduce_axis_by_axis(rewriter: Rewriter[Reducing]) -> Result:
    """A Mean or Reduce, each step of which has three axes."""
    return _float_steps(rewriter) if len(rewriter.op.axes) > 1 else _steps(rewriter)


def _steps(rewriter: Rewriter[Reducing]) -> Port:
    lengths = dict.fromkeys(rewriter.op.axes, 1)
    return _axis_by_axis(
        rewriter, lengths, lambda x, _: rewriter.clone_with(x, axes=(1,), keep_dims=True)
    )


_float_steps = computes(_steps)


@computes
def reduce_without_reduce(rewriter: Rewriter[Reduce]) -> Port:
    """A Reduce by means, pools or products."""
    operation, shape = rewriter.op.operation, rewriter.info().shape
    if operation in (Reduction.MEAN, Reduction.SUM):
        mean = rewriter.add(Mean(rewriter.op.axes, rewriter.op.keep_dims), rewriter.x)
        count = rewriter.info().size // rewriter.output.size
        return linear(rewriter, mean, count) if operation is Reduction.SUM else mean

    def step(x: Port, axis: int) -> Port:
        size, sign = shape[axis], -1 if operation is Reduction.MIN else 1
        if operation is not Reduction.PROD:
            image = rewriter.reshape(
                linear(rewriter, x, sign), (-1, size, 1, around(shape, axis)[2])
            )
            return linear(rewriter, rewriter.add(Pooling2d((1, 1), size=(size, 1)), image), sign)
        if size > _MAX_FACTORS:
            rewriter.refuse(f"it has no product, and this one has more than {_MAX_FACTORS} factors")
        product = rewriter.slice(x, 1, 0, 1)
        for index in range(1, size):
            product = rewriter.binary(MUL, product, rewriter.slice(x, 1, index, index + 1))
        return product

    return _axis_by_axis(rewriter, dict.fromkeys(rewriter.op.axes, 1), step)
