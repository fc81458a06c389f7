"""Lowering the layers that only move elements, all to the one kernel ``move``."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from atrous.engine.backends.gpu.device import Limits
from atrous.engine.backends.gpu.lowering import structures
from atrous.engine.backends.gpu.lowering.launches import Launch, Work, per_element
from atrous.engine.backends.gpu.lowering.structures import floats, ints
from atrous.engine.planner import Node, Value
from atrous.engine.planner.matrices import Strided
from atrous.engine.planner.nodes import same_type
from atrous.schema.layers import blocks, joining, reshaping, shapes
from atrous.schema.layers.indexing import Gather, Slicing
from atrous.schema.layers.operation import Operation
from atrous.schema.tensors import Array, Dimensions

# For each axis of the box that is moved: what each position on it adds to an element's index.
Offsets = list[Array]
Move = tuple[Value, Offsets, Value, Offsets]  # from where, and to where

PADDING = -1


def _strides(shape: Dimensions) -> Dimensions:
    return Strided.dense(shape).strides


def _picking(shape: Dimensions, indices: Sequence[Array]) -> Offsets:
    """Negative indices stay marks of padding."""
    pairs = zip(indices, _strides(shape), strict=True)
    return [np.maximum(each * stride, PADDING) for each, stride in pairs]


def whole(shape: Dimensions) -> Offsets:
    """The offsets of all of a tensor's elements."""
    return _picking(shape, [np.arange(size) for size in shape])


def _selected(node: Node, indices: Sequence[Array]) -> list[Move]:
    """The output is the input at these indices of each axis."""
    box = tuple(map(len, indices))
    return [(node.x, _picking(node.x.shape, indices), node.y, whole(box))]


def _pieces(shape: Dimensions, axis: int, sizes: Sequence[int]) -> list[Offsets]:
    axes = whole(shape)
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [[*axes[:axis], axes[axis][start:stop], *axes[axis + 1 :]] for start, stop in edges]


def _reshape(op: reshaping.Reshaping, node: Node) -> list[Move]:
    return [(node.x, whole(node.x.shape), node.y, whole(node.x.shape))]


def _transpose(op: reshaping.Reordering, node: Node) -> list[Move]:
    source = whole(node.x.shape)
    return [(node.x, [source[axis] for axis in op.order], node.y, whole(node.y.shape))]


def _slice(op: Slicing, node: Node) -> list[Move]:
    parts = [part for part in op.subscript(node.x.shape) if part is not None]
    pairs = zip(node.x.shape, parts, strict=True)
    return _selected(node, [np.atleast_1d(np.arange(size)[part]) for size, part in pairs])


def _reverse(op: reshaping.ReverseV2, node: Node) -> list[Move]:
    steps = [-1 if axis in op.axes else 1 for axis in range(len(node.x.shape))]
    pairs = zip(node.x.shape, steps, strict=True)
    return _selected(node, [np.arange(size)[::step] for size, step in pairs])


def _shuffle(op: reshaping.ChannelShuffle, node: Node) -> list[Move]:
    indices = [np.arange(size) for size in node.x.shape]
    indices[op.axis] = indices[op.axis].reshape(op.groups, -1).T.ravel()
    return _selected(node, indices)


def _gather(op: Gather, node: Node) -> list[Move]:
    indices = [np.arange(size) for size in node.x.shape]
    indices[op.axis] = indices[op.axis][node.operand(1).array.ravel()]
    return _selected(node, indices)


def _repeat(op: shapes.Tile | shapes.BroadcastTo, node: Node) -> list[Move]:
    shape = (1,) * (len(node.y.shape) - len(node.x.shape)) + node.x.shape
    indices = [np.arange(size) % own for size, own in zip(node.y.shape, shape, strict=True)]
    return [(node.x, _picking(shape, indices), node.y, whole(node.y.shape))]


def _pad(op: joining.Pad, node: Node) -> list[Move]:
    lines = (joining.Pad(pair, PADDING, op.mode) for pair in op.pairs)
    pairs = zip(lines, node.x.shape, strict=True)
    return _selected(node, [line.evaluate(np.arange(size)) for line, size in pairs])


def _join(op: joining.Concat | joining.Stack, node: Node) -> list[Move]:
    parts = node.operands
    sizes = [1 if isinstance(op, joining.Stack) else part.shape[op.axis] for part in parts]
    targets = _pieces(node.y.shape, op.axis, sizes)
    return [
        (part, whole(tuple(map(len, target))), node.y, target)
        for part, target in zip(parts, targets, strict=True)
    ]


def _split(op: joining.Splitter, node: Node) -> list[Move]:
    sources = _pieces(node.x.shape, op.axis, op.sizes)
    pairs = zip(sources, node.outputs, strict=True)
    return [(node.x, source, part, whole(part.shape)) for source, part in pairs]


def _in_blocks(
    shape: Dimensions, block: tuple[int, int], within: tuple[int, int], sizes: Dimensions
) -> Offsets:
    """Where a tensor of ``shape`` keeps each position of an image of ``sizes``, cut into blocks.

    ``within`` has the strides of a block's own rows and columns.
    """
    image, row, column, _ = _strides(shape)
    batch, rows, columns, channels = map(np.arange, sizes)
    return [
        batch * image,
        rows // block[0] * row + rows % block[0] * within[0],
        columns // block[1] * column + columns % block[1] * within[1],
        channels,
    ]


def _in_batch(shape: Dimensions, block: tuple[int, int]) -> Offsets:
    batch, height, width, channels = shape
    area = math.prod(block)
    phase = math.prod(shape) // area
    sizes = batch // area, height * block[0], width * block[1], channels
    return _in_blocks(shape, block, (phase * block[1], phase), sizes)


def _space_to_batch(op: blocks.SpaceToBatchNd, node: Node) -> list[Move]:
    pairs = (0, 0), op.pads[:2], op.pads[2:], (0, 0)
    padded = [
        np.pad(np.arange(size), pair, constant_values=PADDING)
        for size, pair in zip(node.x.shape, pairs, strict=True)
    ]
    return [(node.x, _picking(node.x.shape, padded), node.y, _in_batch(node.y.shape, op.block))]


def _batch_to_space(op: blocks.BatchToSpaceNd, node: Node) -> list[Move]:
    starts = 0, op.crops[0], op.crops[2], 0
    axes = zip(_in_batch(node.x.shape, op.block), starts, node.y.shape, strict=True)
    source = [offsets[start : start + size] for offsets, start, size in axes]
    return [(node.x, source, node.y, whole(node.y.shape))]


def _in_depth(deep: Dimensions, wide: Dimensions, block: int, *, channel_major: bool) -> Offsets:
    cell, channel = (1, block * block) if channel_major else (wide[-1], 1)
    *image, channels = _in_blocks(deep, (block, block), (cell * block, cell), wide)
    return [*image, channels * channel]


def _space_to_depth(op: blocks.SpaceToDepth, node: Node) -> list[Move]:
    target = _in_depth(node.y.shape, node.x.shape, op.block, channel_major=False)
    return [(node.x, whole(node.x.shape), node.y, target)]


def _depth_to_space(op: blocks.DepthToSpace, node: Node) -> list[Move]:
    source = _in_depth(node.x.shape, node.y.shape, op.block, channel_major=op.channel_major)
    return [(node.x, source, node.y, whole(node.y.shape))]


_MOVES: dict[type[Operation], tuple[str, Callable[[Any, Node], list[Move]]]] = {
    reshaping.Reshaping: ("copy", _reshape),
    reshaping.Reordering: ("transpose", _transpose),
    reshaping.ReverseV2: ("reverse", _reverse),
    reshaping.ChannelShuffle: ("shuffle", _shuffle),
    Slicing: ("slice", _slice),
    Gather: ("gather", _gather),
    shapes.Tile: ("repeat", _repeat),
    shapes.BroadcastTo: ("repeat", _repeat),
    joining.Pad: ("pad", _pad),
    joining.Concat: ("join", _join),
    joining.Stack: ("join", _join),
    joining.Splitter: ("split", _split),
    blocks.SpaceToBatchNd: ("space to batch", _space_to_batch),
    blocks.BatchToSpaceNd: ("batch to space", _batch_to_space),
    blocks.SpaceToDepth: ("space to depth", _space_to_depth),
    blocks.DepthToSpace: ("depth to space", _depth_to_space),
}
MOVEMENTS = tuple(_MOVES)


def lower(node: Node, limits: Limits) -> Work:
    """The launches of a layer that only moves elements."""
    name, moves = next(entry for kind, entry in _MOVES.items() if isinstance(node.op, kind))
    padding = node.op.value if isinstance(node.op, joining.Pad) else 0
    return Work(name, [launch(move, padding, limits) for move in moves(node.op, node)])


def launch(move: Move, padding: float, limits: Limits) -> Launch:
    """The launch of one move."""
    x, source, y, target = move
    axes = [np.stack(pair, 1) for pair in zip(source, target, strict=True)]
    # Each axis costs a division. One that always adds nothing can go.
    axes = [axis for axis in reversed(axes) if axis.any()] or [np.zeros((1, 2))]
    sizes = list(map(len, axes))
    count, width = math.prod(sizes), x.info.dtype.itemsize if same_type(x, y) else 0
    box = structures.axes([[size] for size in sizes])
    table = np.concatenate(axes).astype(np.int32)
    arguments = x, y, ints(count), box, table, ints(width), floats(padding)
    return per_element("move", count, limits, *arguments)
