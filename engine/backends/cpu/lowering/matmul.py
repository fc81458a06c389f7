"""The product of two computed matrices. The right one is packed into panels on every run."""

import math
from dataclasses import replace

import numpy as np

from atrous.engine.backends.cpu.kernels import address, dense
from atrous.engine.backends.cpu.kernels.dense import Product
from atrous.engine.backends.cpu.lowering.codes import is_number
from atrous.engine.backends.cpu.lowering.dense import best_tile, block_size
from atrous.engine.backends.cpu.lowering.elementwise import float_result, in_floats
from atrous.engine.backends.cpu.lowering.movement import Copies, stage_copies
from atrous.engine.backends.cpu.lowering.views import View
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node, Value
from atrous.schema.layers.dense import BatchMatMul

_MOST_MATRICES = 4096


def supports(node: Node) -> bool:
    op = node.op
    assert isinstance(op, BatchMatMul)
    few = math.prod(node.y.shape[:-2]) <= _MOST_MATRICES
    is_plain = op.is_plain and not node.has_epilogue
    return is_plain and few and all(map(is_number, (*node.operands, node.y)))


def _matrices(schedule: Schedule, value: Value, transposed: bool) -> View:
    shape = (math.prod(value.shape[:-2]), *value.shape[-2:])
    view = View.dense(schedule.address(value), shape, 4)
    return view.transposed((0, 2, 1)) if transposed else view


def _packing(right: View, panels: View) -> Copies:
    width = panels.shape[3]
    whole, rest = divmod(right.shape[2], width)
    matrix_step, row_step, column_step = right.steps
    steps = (matrix_step, column_step * width, row_step, column_step)
    source = View(right.address, panels.shape, steps, 4)
    yield panels.cut(1, slice(whole)), source.cut(1, slice(whole))
    last_target, last_source = (
        view.cut(1, slice(whole, None)).cut(3, slice(rest)) for view in (panels, source)
    )
    yield last_target, last_source


def lower(schedule: Schedule, node: Node) -> None:
    """8-bit matrices pass through floats."""
    inputs = tuple(in_floats(schedule, each) for each in node.operands)
    with float_result(schedule, node.y) as y:
        _multiply(schedule, replace(node, inputs=inputs, outputs=(y,)))


def _multiply(schedule: Schedule, node: Node) -> None:
    op = node.op
    assert isinstance(op, BatchMatMul)
    left = _matrices(schedule, node.x, op.transpose_x)
    right = _matrices(schedule, node.operand(1), op.transpose_y)
    (_, height, depth), channels = left.shape, right.shape[2]
    tile = best_tile(height, channels, depth)
    shape = (right.shape[0], math.ceil(channels / tile.width), depth, tile.width)
    panels = View.dense(schedule.temporary(math.prod(shape) * 4), shape, 4)
    copies = list(_packing(right, panels))
    if op.transpose_x:
        upright = View.dense(schedule.temporary(left.size * 4), left.shape, 4)
        copies.append((upright, left))
        left = upright
    stage_copies(schedule, iter(copies))

    block = block_size(tile, height, (depth + channels) * 4, depth * channels * 4)
    schedule.need_scratch(dense.scratch_bytes(block))
    origin = schedule.table(np.zeros(1))
    template = Product(
        multiply=address(dense.multiply, *tile, False),
        tile_rows=tile.rows,
        block=block,
        width=height,
        rows=origin,
        columns=schedule.table(np.arange(height) * depth * 4),
        target_rows=origin,
        target_pitch=channels * 4,
        channels=channels,
        last_channel=channels,
        depth=depth,
        weights=0,
        panels=shape[1],
        bias=schedule.hold(np.zeros(shape[1] * tile.width, np.float32)),
    )
    batch = node.y.shape[:-2]
    lefts, rights = (
        np.broadcast_to(
            np.arange(math.prod(each.shape[:-2])).reshape(each.shape[:-2]), batch
        ).ravel()
        for each in node.operands
    )

    def products(first: int, last: int) -> list[Product]:
        """For these rows of all the matrices, counted through."""
        return [
            template._replace(
                first=max(first - index * height, 0),
                last=min(last - index * height, height),
                source=left.address + int(lefts[index]) * left.steps[0],
                weights=panels.address + int(rights[index]) * panels.steps[0],
                target=schedule.address(node.y) + index * height * channels * 4,
            )
            for index in range(first // height, math.ceil(last / height))
        ]

    shares = schedule.shares(len(lefts) * height, len(lefts) * tile.cycles(height, channels, depth))
    kernel = address(dense.convolve)
    schedule.stage(
        [
            [schedule.call(kernel, each) for rows in task for each in products(*rows)]
            for task in shares
        ]
    )
