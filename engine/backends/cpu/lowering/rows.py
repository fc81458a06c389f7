"""Softmax, layer normalization and sums along the last axes. 8-bit tensors pass through floats."""

import math
from collections.abc import Callable

import numpy as np

from atrous.engine.backends.cpu.kernels import address, attention, rows
from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.normalization import Response
from atrous.engine.backends.cpu.kernels.rows import Rows
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.lowering.codes import as_float32, is_number
from atrous.engine.backends.cpu.lowering.elementwise import float_result, in_floats
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node
from atrous.schema.layers.normalization import LayerNormalization, Softmax

OPERATIONS = (Softmax, LayerNormalization)
_SHORT = 512  # elements of a row
_WORTH_TURNING = 4096  # elements of a tensor


def supports(node: Node) -> bool:
    if not (is_number(node.x) and is_number(node.y)):
        return False
    if isinstance(node.op, LayerNormalization):
        length = math.prod(node.x.shape[node.op.axis :])
        axes = len(node.x.shape[node.op.axis :])
        return all(
            each.is_constant and each.info.size == math.prod(each.shape[-axes:]) in (1, length)
            for each in node.operands[1:]
        )
    return isinstance(node.op, Softmax) and node.op.axis in (-1, len(node.x.shape) - 1)


def lower(schedule: Schedule, node: Node) -> None:
    op = node.op
    if isinstance(op, Softmax):
        length, kernel = node.x.shape[-1], rows.softmax
        if length <= _SHORT and node.x.info.size >= max(_WORTH_TURNING, attention.WIDTH * length):
            schedule.need_scratch(attention.scratch_bytes(length))
            kernel = attention.short_softmax
        by_rows(schedule, node, kernel, Rows(0, length, 0, 0, as_float32(op.beta)))
        return
    assert isinstance(op, LayerNormalization)
    length = math.prod(node.x.shape[op.axis :])
    gamma, beta = (
        schedule.hold(np.resize(each.real() if each else np.float32(0), length))
        for each in node.inputs[1:]
    )
    by_rows(schedule, node, rows.layer_norm, Rows(0, length, 0, 0, as_float32(op.eps), gamma, beta))


def lower_sums(schedule: Schedule, node: Node, length: int, factor: float) -> None:
    by_rows(schedule, node, rows.row_sums, Rows(0, length, 0, 0, factor))


def by_rows(
    schedule: Schedule, node: Node, kernel: Callable[[], Body], settings: Rows | Response
) -> None:
    """A stage of a kernel that takes each row alone."""
    schedule.need_scratch(LANES * 4)
    x = in_floats(schedule, node.x)
    count = x.info.size // settings.length
    with float_result(schedule, node.y) as y:

        def part(first: int, last: int) -> Rows | Response:
            source, target = (
                schedule.address(each) + first * each.info.nbytes // count for each in (x, y)
            )
            return settings._replace(rows=last - first, source=source, target=target)

        schedule.spread(address(kernel), part, count, x.info.size * 3 + count * 20)
