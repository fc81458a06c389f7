"""Attention as one kernel, which never holds more than a few rows of scores."""

import math

import numpy as np

from atrous.engine.backends.cpu.kernels import address, attention
from atrous.engine.backends.cpu.kernels.attention import WIDTH, Heads
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.lowering.codes import as_float32, is_float
from atrous.engine.backends.cpu.lowering.matmul import matrix_offsets
from atrous.engine.backends.cpu.lowering.views import View
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node
from atrous.engine.planner.matrices import MatrixProduct


def is_attention(node: Node) -> bool:
    return isinstance(node, MatrixProduct) and node.is_attention


def supports(node: Node) -> bool:
    """With a query in each lane, too few of them would leave the vectors empty."""
    assert isinstance(node, MatrixProduct)
    return all(map(is_float, (*node.operands, node.y))) and node.views[0].shape[-2] >= 4


def lower(schedule: Schedule, node: Node) -> None:
    assert isinstance(node, MatrixProduct)
    pairs = zip((*node.operands, node.y), node.views, strict=True)
    queries, keys, values, *masks, target = (View.strided(schedule, *each) for each in pairs)
    mask = masks[0] if masks else View(0, queries.shape, (0,) * len(queries.shape), 4)
    views = queries, keys, values, mask, target
    offsets = np.column_stack(list(map(matrix_offsets, views)))
    (count, depth), (length, value_depth) = queries.shape[-2:], values.shape[-2:]
    schedule.need_scratch(attention.scratch_bytes(length, max(depth, value_depth), bool(masks)))
    places = (number for view in views for number in (view.address, *view.steps[-2:]))
    sizes = count, depth, length, value_depth
    whole = Heads._make((0, 0, schedule.table(offsets), *sizes, as_float32(node.scale), *places))
    blocks = len(offsets) * math.ceil(count / WIDTH)
    schedule.spread(
        address(attention.attention),
        lambda first, last: whole._replace(first=first, last=last),
        blocks,
        blocks * length * (depth + value_depth + 16) * WIDTH / LANES / 2,
    )
