"""Depthwise convolutions, plain and transposed."""

import math
from collections.abc import Iterator

import numpy as np

from atrous.engine.backends.cpu.kernels import LONE_PIXEL, STRIPS, address, depthwise
from atrous.engine.backends.cpu.kernels.depthwise import Strips
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.lowering import weights
from atrous.engine.backends.cpu.lowering.codes import bounds, codec, is_byte, zeros
from atrous.engine.backends.cpu.lowering.epilogue import Epilogue
from atrous.engine.backends.cpu.lowering.images import (
    Geometry,
    Image,
    by_phase,
    column_offsets,
    extended,
    row_offsets,
    transposed_positions,
)
from atrous.engine.backends.cpu.lowering.views import View, copy_tasks
from atrous.engine.backends.cpu.schedule import Call, Schedule, Task, cuts
from atrous.engine.planner import Node
from atrous.schema.layers.convolution import DepthwiseConvolution2d, TransposeConvolution2d
from atrous.schema.layers.geometry import Window
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import Array


def supports(node: Node) -> bool:
    """Whether each of the layer's filters reads one channel."""
    if isinstance(node.op, TransposeConvolution2d):
        return node.op.groups == node.x.shape[-1] > 1
    return isinstance(node.op, DepthwiseConvolution2d)


def _sequences(window: Window, is_transposed: bool) -> Iterator[tuple[int, int, Array, Array]]:
    """The ways to walk a row: taps and stride of the slide, inputs [pass, position], outputs."""
    taps, stride, width = window.kernel[1], window.stride[1], window.output[1]
    if is_transposed:  # phase by phase, so that a strip's outputs skip the same taps
        outputs = np.argsort(np.arange(width) % stride, kind="stable")
        yield 1, 1, transposed_positions(window, 1)[outputs].T, outputs
        return
    yield 1, 1, window.positions(1).T, np.arange(width)
    if not any(strip[:2] == (taps, stride) for strip in STRIPS):
        return
    if window.dilation[1] == 1:
        inputs = np.arange((width - 1) * stride + taps) - window.before[1]
        yield taps, stride, inputs[None], np.arange(width)
    elif stride == 1:
        inputs, outputs = by_phase(window, 1)
        yield taps, 1, inputs[None], outputs


def _row_cycles(
    strip: tuple[int, int, int], inputs: Array, outputs: int, width: int, rows: float
) -> float:
    """For one register of channels and so many input rows. An input's address costs a load too."""
    taps, stride, length = strip
    run = max(taps * length / 2, ((length - 1) * stride + taps) * 0.8 + taps / 2, taps * 4)
    strips = math.ceil(outputs / length)
    runs = strips
    if taps == 1:  # a run that is all padding is skipped
        run += 1.5  # finding the next one
        inside = (inputs >= 0) & (inputs < width)
        runs = int(np.logical_or.reduceat(inside, range(0, outputs, length), 1).sum())
    return rows * runs * run + strips * (1.5 * length + 6)


class Depthwise:
    """A depthwise convolution with a multiplier of 1, which can be asked for any of its rows."""

    def __init__(
        self,
        schedule: Schedule,
        node: Node,
        geometry: Geometry,
        source: Image,
        target: Image,
        order: Array | None = None,
    ) -> None:
        """With an ``order`` of the output's rows, ``rows`` counts in that."""
        self.order = order
        self.schedule, self.node, self.target = schedule, node, target
        self.step = len(schedule.steps) - 1
        self.epilogue = Epilogue.of(schedule, node)
        window, channels = geometry.window, geometry.outputs
        is_transposed = isinstance(node.op, TransposeConvolution2d)
        if is_transposed:
            rows = geometry.row_numbers(transposed_positions(window, 0), window.image[0])
        else:
            rows = geometry.input_rows()
        rows_read = (rows >= 0).sum() / len(rows)
        row_cycles, strip, inputs, outputs = min(
            (
                (
                    _row_cycles(strip, inputs, len(outputs), source.width, rows_read),
                    strip,
                    inputs,
                    outputs,
                )
                for *slide, inputs, outputs in _sequences(window, is_transposed)
                for strip in ([LONE_PIXEL] if window.output[1] == 1 else STRIPS)
                if list(strip[:2]) == slide
            ),
            key=lambda way: way[0],
        )
        self.cycles = row_cycles * geometry.rows * math.ceil(channels / LANES)
        self.kernel = address(depthwise.depthwise, *strip, is_byte(node.x))
        taps, stride, length = strip
        strips = math.ceil(len(outputs) / length)
        sequences = np.array([extended(each, strips * length * stride + taps) for each in inputs])
        in_turn = slice(None) if order is None else order
        schedule.need_scratch(depthwise.scratch_bytes(rows.shape[1] * len(inputs), channels))
        lowest, highest = bounds(node.result, node.activation)
        self.template = Strips(
            first_row=0,
            last_row=geometry.rows,
            strips=strips,
            channels=channels,
            source=source.address,
            rows=schedule.table(row_offsets(source, rows[in_turn])),
            columns=schedule.table(column_offsets(sequences, source.width, source.pitch)),
            kernel_height=rows.shape[1],
            passes=len(inputs),
            sequence_length=sequences.shape[1],
            padding=schedule.hold(zeros(node.x.info, channels)),
            target=target.address,
            target_rows=schedule.table(target.rows[in_turn]),
            target_columns=schedule.table(
                column_offsets(extended(outputs, strips * length), target.width, target.pitch)
            ),
            weights=schedule.share(_packed(node)),
            lowest=lowest,
            highest=highest,
            source_flip=codec(node.x.info).flip,
            source_zero=codec(node.x.info).zero,
            target_zero=codec(node.result).zero_point,
        )

    def rows(self, first: int, last: int, source: int, target: int) -> Iterator[Call]:
        part = self.template._replace(first_row=first, last_row=last, source=source, target=target)
        yield self.schedule.call(self.kernel, part, self.step)
        if self.epilogue:
            image, order = self.target._replace(address=target), self.order
            for run in (
                [(first, last)] if order is None else ((y, y + 1) for y in order[first:last])
            ):
                yield from self.epilogue.rows(image, *run)

    def tasks(self) -> list[Task]:
        whole, parts = self.template, self.schedule.tasks_for(self.cycles)
        is_uneven = whole.last_row % parts and whole.last_row < 6 * parts
        if is_uneven and whole.channels >= 64 * parts and not self.epilogue:
            return [[self._channels(*each)] for each in cuts(0, whole.channels, parts, 64)]
        return [
            [call for rows in task for call in self.rows(*rows, whole.source, whole.target)]
            for task in self.schedule.shares(whole.last_row, self.cycles)
        ]

    def _channels(self, low: int, high: int) -> Call:
        whole, skipped = self.template, low * self.node.y.info.dtype.itemsize
        taps = math.prod(self.node.operand(1).shape[1:3])
        part = whole._replace(
            channels=high - low,
            source=whole.source + skipped,
            target=whole.target + skipped,
            weights=whole.weights + low * (1 + taps + is_byte(self.node.x)) * 4,
        )
        return self.schedule.call(self.kernel, part, self.step)


def _packed(node: Node) -> Array:
    """8-bit values are summed as floats, which is exact for sums of this size."""
    op, taps = node.op, node.operand(1)
    assert isinstance(op, Weighted)

    def by_tap(values: Array) -> Array:
        return np.moveaxis(values, op.filter_axis, -1).reshape(-1, node.y.shape[-1])

    if is_byte(node.x):
        assert taps.info.quantization
        steps = by_tap(taps.array) - np.array(taps.info.quantization.zero_points)
        scale, bias, rest = weights.requantization(node)
        rows = [bias + rest / scale, steps, scale]
    else:
        rows = [weights.real_bias(node), by_tap(taps.real())]
    return weights.in_panels(np.vstack(rows, dtype=np.float32, casting="unsafe").T, 1, LANES)


def lower(schedule: Schedule, node: Node, geometry: Geometry | None = None) -> None:
    geometry = geometry or Geometry.of(node)
    source = geometry.source(schedule, node.x)
    if geometry.outputs != geometry.inputs:
        source = _repeated(schedule, node, geometry, source)
    target = geometry.target(schedule, node.y)
    schedule.stage(Depthwise(schedule, node, geometry, source, target, _order(geometry)).tasks())


def _order(geometry: Geometry) -> Array | None:
    """Rows that are a dilation apart share their inputs, so they should follow each other."""
    rate, height = geometry.window.dilation[0], geometry.window.output[0]
    if rate == 1 or geometry.window.stride[0] > 1:
        return None
    item, row = np.divmod(np.arange(geometry.rows), height)
    return np.lexsort((row % rate, item))


def _repeated(schedule: Schedule, node: Node, geometry: Geometry, source: Image) -> Image:
    """A copy with each channel as often as the depth multiplier says."""
    item, size = node.x.info.dtype.itemsize, node.x.info.size
    times = geometry.outputs // geometry.inputs
    wider = View.dense(schedule.temporary(size * times * item), (size, times), item)
    plain = View.dense(source.address, (size, 1), item)
    schedule.stage(copy_tasks(schedule, wider, plain.broadcast(wider.shape)))
    return Image.dense(wider.address, len(source.rows), source.width, source.pitch * times)
