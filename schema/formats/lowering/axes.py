"""For runtimes that limit ranks and axes: the same work, on tensors reshaped to few axes."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from atrous.schema.formats.lowering.arithmetic import MUL, linear
from atrous.schema.formats.lowering.site import Result, Site
from atrous.schema.formats.lowering.types import computes
from atrous.schema.graph import Port
from atrous.schema.layers.indexing import Gather, Slice, StridedSlice
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.operation import with_size
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.reduction import Mean, Reduction
from atrous.schema.layers.reshaping import Transpose
from atrous.schema.layers.shapes import Tile
from atrous.schema.tensors import INT32, Array, Dimensions

_MAX_FACTORS = 64  # of a product that is spelt out


def around(shape: Dimensions, axis: int) -> tuple[int, int, int]:
    """The shape of three axes whose middle one is ``axis``."""
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _axis_by_axis(site: Site, lengths: dict[int, int], step: Callable[[Port, int], Port]) -> Port:
    """``step`` gets each of these axes in the middle of three, and gives it its new length."""
    x, shape = site.x, site.info().shape
    for axis, length in lengths.items():
        x = step(site.reshape(x, around(shape, axis)), axis)
        shape = with_size(shape, axis, length)
    return site.reshape(x, site.output.shape)


def on_middle_axis(site: Site) -> Result:
    """A layer whose only parameter about shapes is one ``axis``."""
    axis = site.op.axis
    parts = [
        site.reshape(site.port(slot), around(info.shape, axis))
        for slot, info in enumerate(site.inputs)
        if info
    ]
    results = site.add_several(replace(site.op, axis=1), *parts, like=site.outputs)
    return [
        site.reshape(port, info.shape) for port, info in zip(results, site.outputs, strict=True)
    ]


def same_rank(site: Site) -> Port:
    """A layer that broadcasts, after leading axes of 1 have made its inputs' ranks equal."""
    shapes = [info.shape for info in site.inputs if info]
    rank = max(map(len, shapes))
    operands = [
        site.reshape(site.port(slot), (1,) * (rank - len(shape)) + shape)
        if len(shape) < rank
        else site.port(slot)
        for slot, shape in enumerate(shapes)
    ]
    return site.add(site.op, *operands, like=site.output)


def merged_broadcast(site: Site, most: int) -> Port:
    """An element-wise layer, with neighbouring axes that broadcast alike merged into one."""
    whole = site.output.shape
    shapes = [(1,) * (len(whole) - info.rank) + info.shape for info in site.inputs if info]
    columns = (sizes for sizes in zip(*shapes, strict=True) if max(sizes) > 1)
    runs = [
        list(run) for _, run in itertools.groupby(columns, lambda sizes: [n > 1 for n in sizes])
    ]
    if len(runs) > most:
        site.refuse(f"it broadcasts over more than {most} axes")
    operands = [
        site.reshape(
            site.port(slot), tuple(math.prod(sizes[slot] for sizes in run) for run in runs)
        )
        for slot in range(len(shapes))
    ]
    return site.reshape(site.add(site.op, *operands, like=site.output), whole)


def transpose_in_steps(site: Site) -> Port:
    """Brings each run of axes that stay together to its place, by a Transpose of four axes."""
    shape, x = site.info().shape, site.x
    wanted = [axis for axis in site.op.order if shape[axis] > 1]
    current = sorted(wanted)
    for place, axis in enumerate(wanted):
        start = stop = current.index(axis)
        if start == place:
            continue
        while stop < len(current) and current[stop] == wanted[place + stop - start]:
            stop += 1
        groups = current[:place], current[place:start], current[start:stop], current[stop:]
        sizes = tuple(math.prod(shape[each] for each in group) for group in groups)
        x = site.add(Transpose((0, 2, 1, 3)), site.reshape(x, sizes))
        current = groups[0] + groups[2] + groups[1] + groups[3]
    return site.reshape(x, site.output.shape)


def plain_slices(site: Site, most: int) -> Port:
    """Any slicing, with an entry within each of at most ``most`` axes, and a Reshape if needed."""
    shape = site.info().shape
    parts = (each for each in site.op.subscript(shape) if each is not None)
    ranges = [
        range(size)[part if isinstance(part, slice) else slice(part, part + 1 or None)]
        for size, part in zip(shape, parts, strict=True)
    ]
    cut = {axis: len(each) for axis, each in enumerate(ranges) if each != range(shape[axis])}
    if cut and len(shape) <= most:
        sliced = _sliced(site, site.x, ranges)
        fits = tuple(map(len, ranges)) == site.output.shape
        return sliced if fits else site.reshape(sliced, site.output.shape)

    def step(x: Port, axis: int) -> Port:
        outer = math.prod(map(len, ranges[:axis]))
        return _sliced(site, x, [range(outer), ranges[axis], range(around(shape, axis)[2])])

    return _axis_by_axis(site, cut, step)


def _sliced(site: Site, x: Port, ranges: list[range]) -> Port:
    begin = tuple(each[0] for each in ranges)
    steps = tuple(each.step if len(each) > 1 else 1 for each in ranges)
    if set(steps) == {1}:
        return site.add(Slice(begin, tuple(map(len, ranges))), x)
    stops = [each[-1] + (1 if step > 0 else -1) for each, step in zip(ranges, steps, strict=True)]
    to_the_start = sum(1 << axis for axis, stop in enumerate(stops) if stop < 0)
    end = tuple(max(stop, 0) for stop in stops)
    return site.add(StridedSlice(begin, end, steps, end_mask=to_the_start), x)


def reverse_by_slicing(site: Site) -> Port:
    count = len(site.op.axes)
    everything = (1 << count) - 1
    backwards = StridedSlice((0,) * count, (0,) * count, (-1,) * count, site.op.axes)
    return site.add(replace(backwards, begin_mask=everything, end_mask=everything), site.x)


def pad_axis_by_axis(site: Site) -> Port:
    pairs = site.op.pairs
    lengths = {axis: site.output.shape[axis] for axis, pair in enumerate(pairs) if any(pair)}
    return _axis_by_axis(
        site, lengths, lambda x, axis: site.again(x, pads=(0, 0, *pairs[axis], 0, 0))
    )


def tile_by_gathering(site: Site) -> Port:
    shape, tiled = site.info().shape, site.output.shape

    def step(x: Port, axis: int) -> Port:
        return site.add(
            Gather(1), x, site.constant(np.arange(tiled[axis], dtype=INT32) % shape[axis])
        )

    lengths = {axis: size for axis, size in enumerate(tiled) if size != shape[axis]}
    return _axis_by_axis(site, lengths, step)


def broadcast_as_tile(site: Site) -> Port:
    whole = site.output.shape
    shape = (1,) * (len(whole) - site.info().rank) + site.info().shape
    multiples = tuple(int(size // each) for size, each in zip(whole, shape, strict=True))
    return site.add(Tile(multiples), site.reshape(site.x, shape))


def stack_as_concat(site: Site) -> Port:
    shape, axis = site.info().shape, site.op.axis
    rows = math.prod(shape[:axis]), math.prod(shape[axis:])
    parts = [site.reshape(site.port(slot), rows) for slot in range(len(site.inputs))]
    return site.reshape(site.add(Concat(1), *parts, like=site.output), site.output.shape)


def gather_flat(site: Site, *, first_axis: bool = False) -> Port:
    """A Gather by a vector of indices on the middle axis of three, or else on the first."""
    x = site.reshape(site.x, around(site.info().shape, site.op.axis))
    indices, swap = site.reshape(site.port(1), (site.info(1).size,)), Transpose((1, 0, 2))
    if first_axis:
        taken = site.add(swap, site.add(Gather(0), site.add(swap, x), indices))
    else:
        taken = site.add(Gather(1), x, indices)
    return site.reshape(taken, site.output.shape)


def _flat_positions(site: Site) -> tuple[int, Array]:
    """For a GatherNd or ScatterNd: how many slices it can address, and which of them it does."""
    indices = site.info(1).value
    if indices is None:
        site.refuse("it has no such layer, and the indices are not constant")
    sizes = site.info().shape[: indices.shape[-1]]
    flat = np.ravel_multi_index(tuple(indices.reshape(-1, len(sizes)).T), sizes, mode="wrap")
    return math.prod(sizes), np.asarray(flat, INT32)


def gather_nd_as_gather(site: Site) -> Port:
    count, positions = _flat_positions(site)
    rows = site.reshape(site.x, (count, site.info().size // count))
    return site.reshape(site.add(Gather(0), rows, site.constant(positions)), site.output.shape)


def scatter_as_gather(site: Site) -> Port:
    """A ScatterNd that overwrites, as a choice among the input's and the updates' slices."""
    count, positions = _flat_positions(site)
    width, sources = site.info().size // count, np.arange(count, dtype=np.int32)
    sources[positions] = count + np.arange(len(positions))
    parts = (
        site.reshape(site.x, (count, width)),
        site.reshape(site.port(2), (len(positions), width)),
    )
    both = site.add(Concat(0), *parts, like=site.output)
    return site.reshape(site.add(Gather(0), both, site.constant(sources)), site.output.shape)


def reduce_axis_by_axis(site: Site) -> Result:
    """A Mean or Reduce, each step of which has three axes."""
    return _float_steps(site) if len(site.op.axes) > 1 else _steps(site)


def _steps(site: Site) -> Port:
    lengths = dict.fromkeys(site.op.axes, 1)
    return _axis_by_axis(site, lengths, lambda x, _: site.again(x, axes=(1,), keep_dims=True))


_float_steps = computes(_steps)


@computes
def reduce_without_reduce(site: Site) -> Port:
    """A Reduce by means, pools or products."""
    operation, shape = site.op.operation, site.info().shape
    if operation in (Reduction.MEAN, Reduction.SUM):
        mean = site.add(Mean(site.op.axes, site.op.keep_dims), site.x)
        count = site.info().size // site.output.size
        return linear(site, mean, count) if operation is Reduction.SUM else mean

    def step(x: Port, axis: int) -> Port:
        size, sign = shape[axis], -1 if operation is Reduction.MIN else 1
        if operation is not Reduction.PROD:
            image = site.reshape(linear(site, x, sign), (-1, size, 1, around(shape, axis)[2]))
            return linear(site, site.add(Pooling2d((1, 1), size=(size, 1)), image), sign)
        if size > _MAX_FACTORS:
            site.refuse(f"it has no product, and this one has more than {_MAX_FACTORS} factors")
        product = site.slice(x, 1, 0, 1)
        for index in range(1, size):
            product = site.binary(MUL, product, site.slice(x, 1, index, index + 1))
        return product

    return _axis_by_axis(site, dict.fromkeys(site.op.axes, 1), step)
