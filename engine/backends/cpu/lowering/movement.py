"""Layers that only move data: each is a few strided copies."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from atrous.engine.backends.cpu.lowering import elementwise
from atrous.engine.backends.cpu.lowering.codes import is_number, zeros
from atrous.engine.backends.cpu.lowering.views import View, copy_tasks, side_by_side
from atrous.engine.backends.cpu.schedule import Schedule, Task
from atrous.engine.planner import Node
from atrous.engine.planner.nodes import same_type
from atrous.schema.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from atrous.schema.layers.indexing import Slicing
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.reshaping import ChannelShuffle, Reordering, ReverseV2
from atrous.schema.layers.shapes import BroadcastTo, Tile
from atrous.schema.tensors import Array, Dimensions

OPERATIONS = (
    *(Reordering, Slicing, Concat, Stack, Splitter, Pad, ChannelShuffle, BroadcastTo, Tile),
    *(SpaceToBatchNd, BatchToSpaceNd, SpaceToDepth, DepthToSpace, ReverseV2),
)
_MOST_PHASES = 1024

Copies = Iterator[tuple[View, View]]  # target, source


def supports(node: Node) -> bool:
    op = node.op
    if isinstance(op, Pad) and (not op.pads or _pieces(op, node.x.shape) > _MOST_PHASES):
        return False
    if isinstance(op, SpaceToBatchNd | BatchToSpaceNd) and math.prod(op.block) > _MOST_PHASES:
        return False
    tensors = (*node.operands, *node.outputs)
    if isinstance(op, Concat) and all(map(is_number, tensors)):
        return True
    quantization = node.x.info.quantization
    per_axis = quantization and quantization.axis is not None
    return not per_axis and all(same_type(node.x, each) for each in tensors)


def lower(schedule: Schedule, node: Node) -> None:
    op = node.op
    if isinstance(op, Concat | Stack):
        schedule.stage(side_by_side(list(_joining(schedule, node, op.axis))))
        return
    if isinstance(op, SpaceToBatchNd) and any(op.pads):
        target = View.of(schedule, node.y)
        schedule.stage(copy_tasks(schedule, *filling(schedule, target, zeros(node.y.info, 1))))
    stage_copies(schedule, _copies(schedule, node))


def stage_copies(schedule: Schedule, copies: Copies) -> None:
    schedule.stage(side_by_side([copy_tasks(schedule, *pair) for pair in copies]))


def _padding(
    schedule: Schedule, target: View, source: View, pads: Dimensions, fill: Array
) -> Copies:
    for axis, (before, size) in enumerate(zip(pads[::2], source.shape, strict=True)):
        start = max(before, 0)
        for border in (slice(start), slice(start + size, None)):
            if (part := target.cut(axis, border)).size:
                yield filling(schedule, part, fill)
        target = target.cut(axis, slice(start, start + size))
    yield target, source


def _cropped(op: Pad, x: View) -> View:
    for axis, (before, after) in enumerate(op.pairs):
        x = x.cut(axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
    return x


def _runs(op: Pad, axis: int, size: int) -> list[tuple[slice, int, int]]:
    """Parts of a padded axis, each with the input that it starts at and its step from there."""
    before, after = op.pairs[axis]
    kept = np.arange(max(-before, 0), size + min(after, 0))
    mode: Any = op.mode.lower()
    sources = np.pad(kept, (max(before, 0), max(after, 0)), mode)
    steps = np.diff(sources)
    changes = [*(np.flatnonzero(np.diff(steps)) + 2).tolist(), len(sources)]
    runs, start = [], 0
    for stop in changes:
        if stop > start + 1 or stop == len(sources):
            step = int(steps[start]) if stop > start + 1 else 0
            runs.append((slice(start, stop), int(sources[start]), step))
            start = stop
    return runs


def _pieces(op: Pad, shape: Dimensions) -> int:
    if op.mode is PadMode.CONSTANT:
        return 1
    return math.prod(len(_runs(op, *each)) for each in enumerate(shape))


def _repeating(op: Pad, y: View, x: View) -> Copies:
    """A border that repeats the tensor: mirrored, wrapped around, or its edge."""
    for runs in itertools.product(*(_runs(op, *each) for each in enumerate(x.shape))):
        target = y
        for axis, (part, _, _) in enumerate(runs):
            target = target.cut(axis, part)
        pairs = list(zip(runs, x.steps, strict=True))
        start = x.address + sum(first * each for (_, first, _), each in pairs)
        steps = tuple(step * each for (_, _, step), each in pairs)
        yield target, View(start, target.shape, steps, x.item_bytes)


def filling(schedule: Schedule, target: View, fill: Array) -> tuple[View, View]:
    """Copy one row of the value to every row, which is quicker than one element at a time."""
    row = View.dense(
        schedule.hold(np.tile(fill, target.shape[-1])), target.shape[-1:], fill.itemsize
    )
    return target, row.broadcast(target.shape)


def _joining(schedule: Schedule, node: Node, axis: int) -> Iterator[list[Task]]:
    whole, start = View.of(schedule, node.y), 0
    for part in node.operands:
        size = part.shape[axis] if isinstance(node.op, Concat) else 1
        target, start = whole.cut(axis, slice(start, start + size)), start + size
        placement = schedule.placements.get(part.storage)
        if placement and placement.whole is node.y:
            continue
        source = View.dense(schedule.address(part), target.shape, part.info.dtype.itemsize)
        if same_type(part, node.y):
            yield copy_tasks(schedule, target, source)
        else:
            yield elementwise.converting(schedule, target, node.y.info, source, part.info)


def _copies(schedule: Schedule, node: Node) -> Copies:
    op, x, y = node.op, View.of(schedule, node.x), View.of(schedule, node.y)

    def regrouped(view: View, *shape: int) -> View:
        return View.dense(view.address, shape, view.item_bytes)

    match op:
        case Reordering():
            yield y, x.transposed(op.order)
        case BroadcastTo():
            yield y, x.broadcast(y.shape)
        case Tile():
            copies = regrouped(y, *itertools.chain(*zip(op.multiples, x.shape, strict=True)))
            once = regrouped(x, *itertools.chain(*((1, size) for size in x.shape)))
            yield copies, once.broadcast(copies.shape)
        case Slicing():
            for axis, part in enumerate(each for each in op.subscript(x.shape) if each is not None):
                x = x.cut(axis, part if isinstance(part, slice) else slice(part, part + 1 or None))
            yield regrouped(y, *x.shape), x
        case Splitter():
            edges = itertools.pairwise([0, *itertools.accumulate(op.sizes)])
            for piece, edge in zip(node.outputs, edges, strict=True):
                yield View.of(schedule, piece), x.cut(op.axis, slice(*edge))
        case ReverseV2():
            for axis in op.axes:
                x = x.cut(axis, slice(None, None, -1))
            yield y, x
        case Pad() if op.mode is not PadMode.CONSTANT:
            yield from _repeating(op, y, x)
        case Pad():
            with np.errstate(all="ignore"):
                fill = node.y.info.from_real(np.array([op.value]).astype(np.float32))
            yield from _padding(schedule, y, _cropped(op, x), op.pads, fill)
        case ChannelShuffle():
            outer, run = math.prod(x.shape[: op.axis]), x.shape[op.axis] // op.groups
            inner = math.prod(x.shape[op.axis + 1 :])
            groups = regrouped(x, outer, op.groups, run, inner).transposed((0, 2, 1, 3))
            yield regrouped(y, *groups.shape), groups
        case SpaceToDepth():
            batch, height, width, _ = y.shape
            cells = regrouped(x, batch, height, op.block, width, op.block, x.shape[3])
            cells = cells.transposed((0, 1, 3, 2, 4, 5))
            yield regrouped(y, *cells.shape), cells
        case DepthToSpace():
            if op.channel_major:
                cells = regrouped(x, *x.shape[:3], y.shape[3], op.block, op.block)
                cells = cells.transposed((0, 1, 4, 2, 5, 3))
            else:
                cells = regrouped(x, *x.shape[:3], op.block, op.block, y.shape[3])
                cells = cells.transposed((0, 1, 3, 2, 4, 5))
            yield regrouped(y, *cells.shape), cells
        case SpaceToBatchNd():
            yield from _phases(y, x, op.block, op.pads)
        case BatchToSpaceNd():
            yield from ((space, batch) for batch, space in _phases(x, y, op.block, op.crops))


def _phases(batched: View, image: View, block: Dimensions, margins: Dimensions) -> Copies:
    """For each position within a block: its batch items, and the same pixels of the image."""
    count = image.shape[0]
    for number, phase in enumerate(itertools.product(*map(range, block))):
        items, pixels = batched.cut(0, slice(number * count, (number + 1) * count)), image
        for axis, offset, step, before in zip((1, 2), phase, block, margins[::2], strict=True):
            first = -((offset - before) // step)
            pixels = pixels.cut(axis, slice(first * step + offset - before, None, step))
            items = items.cut(axis, slice(first, first + pixels.shape[axis]))
        yield items, pixels
