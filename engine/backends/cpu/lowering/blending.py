"""Pools, resizing and reductions over outer axes: separable weighted sums and maxima."""

import math
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.cpu.kernels import address, blend
from atrous.engine.backends.cpu.kernels.blend import Grid
from atrous.engine.backends.cpu.kernels.elementwise import Code
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.lowering import elementwise, images, rows
from atrous.engine.backends.cpu.lowering.codes import bounds, codec, is_number, zeros
from atrous.engine.backends.cpu.lowering.movement import filling, stage_copies
from atrous.engine.backends.cpu.lowering.views import View, copy_tasks
from atrous.engine.backends.cpu.schedule import Schedule, cuts
from atrous.engine.planner import Node, Value
from atrous.engine.planner.nodes import same_type
from atrous.schema.layers.geometry import NHWC_TO_NCHW
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import Reduction
from atrous.schema.layers.reshaping import Transpose
from atrous.schema.layers.resize import Resize
from atrous.schema.tensors import Array, TensorInfo

OPERATIONS = (Pooling2d, Resize)
_CHUNK = blend.REGISTERS * LANES
_MOST_TAPS = 1 << 24  # in the table of one axis


class Filter(NamedTuple):
    """Along one axis: the inputs [output, tap] behind each output, and their weights."""

    size: int
    indices: Array
    weights: Array

    @classmethod
    def unchanged(cls, size: int) -> "Filter":
        return cls(size, np.arange(size)[:, None], np.ones((size, 1)))

    @classmethod
    def total(cls, size: int, weight: float) -> "Filter":
        return cls(size, np.arange(size)[None], np.full((1, size), weight))


class Blend(NamedTuple):
    """A pool or resize, as a filter down the rows and one across them."""

    batch: int
    down: Filter
    across: Filter
    channels: int
    maximum: bool = False
    factor: float = 1.0

    @property
    def cycles(self) -> float:
        pixels: int = self.batch * len(self.down.indices) * len(self.across.indices)
        taps: int = self.down.indices.shape[1] * (self.across.indices.shape[1] + 1)
        return pixels * math.ceil(self.channels / _CHUNK) * (2.5 * taps + 8)


def supports(node: Node) -> bool:
    op = node.op
    if not (is_number(node.x) and is_number(node.y)):
        return False
    return not isinstance(op, Pooling2d) or (
        max((window := op.window(node.x.shape)).output) * max(window.kernel) <= _MOST_TAPS
    )


def lower(schedule: Schedule, node: Node) -> None:
    op, x, y = node.op, node.x, node.y
    if isinstance(op, Resize):
        _in_passes(schedule, _resize(op, x.shape), x, y, schedule.pitch(y))
        return
    assert isinstance(op, Pooling2d)
    pitch, item = schedule.pitch(y), y.info.dtype.itemsize
    steps = tuple(math.prod(y.shape[axis + 1 : 3]) * pitch for axis in range(3))
    pixels = View(schedule.address(y), y.shape, (*steps, item), item)
    if op.kind is PoolKind.L2:
        squares, means = Value(TensorInfo(x.shape)), Value(TensorInfo(y.shape))
        _apply(schedule, Code.SQUARE, View.of(schedule, squares), squares.info, x)
        _in_passes(schedule, _pool(op, x.shape), squares, means, y.shape[3] * 4)
        _apply(schedule, Code.SQRT, pixels, y.info, means)
    else:
        _in_passes(schedule, _pool(op, x.shape), x, y, pitch)
    window = op.window(x.shape)
    for axis in (0, 1):  # a window that holds only padding gives 0
        if empty := np.flatnonzero(~images.inside(window, axis).any(1)).tolist():
            lines = (pixels.cut(axis + 1, slice(each, each + 1)) for each in empty)
            stage_copies(schedule, (filling(schedule, each, zeros(y.info, 1)) for each in lines))


def _apply(schedule: Schedule, code: Code, target: View, to: TensorInfo, x: Value) -> None:
    views = [target, View.of(schedule, x)]
    schedule.stage(elementwise.tasks(schedule, elementwise.Formula(code), views, [to, x.info]))


def reduce(schedule: Schedule, node: Node, axes: range, kind: Reduction) -> None:
    """The sum, mean or maximum of neighbouring axes."""
    shape, first, last = node.x.shape, axes.start, axes.stop
    count, inner = math.prod(shape[first:last]), math.prod(shape[last:])
    factor = 1 / count if kind is Reduction.MEAN else 1.0
    if inner == 1 and kind is not Reduction.MAX:
        rows.lower_sums(schedule, node, count, factor)
        return
    down, across = Filter.total(shape[first], 1), Filter.total(count // shape[first], 1)
    whole = Blend(math.prod(shape[:first]), down, across, inner, kind is Reduction.MAX, factor)
    _in_passes(schedule, whole, node.x, node.y, inner * node.y.info.dtype.itemsize)


def ends_in_planes(node: Node, reader: Node) -> bool:
    """Whether it enlarges an image that is then made NCHW, as at the end of a segmenter."""
    enlarges = isinstance(node.op, Resize) and node.y.shape[1] >= 2 * node.x.shape[1]
    return enlarges and reader.op == Transpose(NHWC_TO_NCHW) and same_type(node.y, reader.y)


def lower_into_planes(schedule: Schedule, node: Node, planes: Value) -> None:
    """Transpose between the two passes, while the image still has its few rows."""
    assert isinstance(node.op, Resize)
    whole = _resize(node.op, node.x.shape)
    (batch, height, _, channels), width = node.x.shape, node.y.shape[2]
    wide = Value(TensorInfo((batch, height, width, channels)))
    turned = Value(TensorInfo((batch, channels, height, width)))
    _one_pass(schedule, whole._replace(down=Filter.unchanged(height)), node.x, wide, channels * 4)
    views = View.of(schedule, turned), View.of(schedule, wide).transposed(NHWC_TO_NCHW)
    schedule.stage(copy_tasks(schedule, *views))
    down = Blend(batch * channels, whole.down, Filter.unchanged(1), width)
    _one_pass(schedule, down, turned, planes, width * planes.info.dtype.itemsize)


def _resize(op: Resize, shape: tuple[int, ...]) -> Blend:
    down, across = (Filter(shape[axis + 1], *op.taps(axis, shape[axis + 1])) for axis in (0, 1))
    return Blend(shape[0], down, across, shape[3])


def _pool(op: Pooling2d, shape: tuple[int, ...]) -> Blend:
    """A tap in the padding reads another pixel of its window instead, with weight 0."""
    window = op.window(shape)
    filters, factor = [], 1.0
    for axis in (0, 1):
        positions, inside = window.positions(axis), images.inside(window, axis)
        some = np.take_along_axis(positions, inside.argmax(1)[:, None], 1)
        some = some.clip(0, window.image[axis] - 1)
        counted = inside
        if op.count_padding:
            counted = positions < window.image[axis] + window.after[axis]
        counts = np.maximum(counted.sum(1, keepdims=True), 1)
        # Whole windows get weights of exactly 1, so that sums of integers stay exact.
        weights = inside * counts.max() / counts
        filters.append(Filter(window.image[axis], np.where(inside, positions, some), weights))
        factor /= counts.max()
    is_max = op.kind is PoolKind.MAX
    return Blend(shape[0], filters[0], filters[1], shape[3], is_max, 1.0 if is_max else factor)


def _in_passes(schedule: Schedule, whole: Blend, x: Value, y: Value, pitch: int) -> None:
    """Across and then down is often less work, and the second pass sees whole rows as pixels."""
    height, width = whole.down.size, len(whole.across.indices)
    first = whole._replace(down=Filter.unchanged(height), factor=1.0)
    second = whole._replace(across=Filter.unchanged(1), channels=width * whole.channels)
    between = Value(TensorInfo((whole.batch, height, width, whole.channels)))
    is_dense = pitch == whole.channels * y.info.dtype.itemsize
    in_two = first.cycles + second.cycles + between.info.nbytes / 4
    if is_dense and in_two < whole.cycles:
        _one_pass(schedule, first, x, between, whole.channels * 4)
        _one_pass(schedule, second, between, y, width * pitch)
    else:
        _one_pass(schedule, whole, x, y, pitch)


def _one_pass(schedule: Schedule, work: Blend, x: Value, y: Value, pitch: int) -> None:
    source, target = codec(x.info), codec(y.info)
    down, across = work.down, work.across
    x_item, y_item = x.info.dtype.itemsize, y.info.dtype.itemsize
    numbers = np.arange(work.batch)[:, None, None] * down.size + down.indices
    count = work.batch * len(down.indices)
    lowest, highest = bounds(y.info, None)
    grid = Grid(
        first_row=0,
        last_row=count,
        width=len(across.indices),
        channels=work.channels,
        source=schedule.address(x),
        rows=schedule.table(numbers * (across.size * work.channels * x_item)),
        row_weights=schedule.hold(np.tile(down.weights.astype(np.float32), (work.batch, 1))),
        row_taps=down.indices.shape[1],
        columns=schedule.table(across.indices * (work.channels * x_item)),
        column_weights=schedule.hold(across.weights.astype(np.float32)),
        column_taps=across.indices.shape[1],
        start=schedule.hold(np.full(_CHUNK, -np.inf if work.maximum else 0, np.float32)),
        target=schedule.address(y),
        target_row=len(across.indices) * pitch,
        target_pitch=pitch,
        source_quantized=bool(source.scale),
        source_zero=source.zero,
        source_flip=source.flip,
        target_quantized=bool(target.scale),
        target_zero=target.zero_point,
        lowest=lowest,
        highest=highest,
        factor=work.factor * (source.scale or 1) / (target.scale or 1),
    )
    kernel, parts = address(blend.blend, work.maximum), schedule.tasks_for(work.cycles)
    if count < parts:
        grids = [
            [
                grid._replace(
                    channels=high - low,
                    source=grid.source + low * x_item,
                    target=grid.target + low * y_item,
                )
            ]
            for low, high in cuts(0, work.channels, parts, 64)
        ]
    else:
        grids = [
            [grid._replace(first_row=first, last_row=last) for first, last in task]
            for task in schedule.shares(count, work.cycles)
        ]
    schedule.stage([[schedule.call(kernel, each) for each in task] for task in grids])
