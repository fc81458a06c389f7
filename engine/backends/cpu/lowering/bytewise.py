"""Element-wise layers that go from bytes to bytes without passing through floats."""

import math

import numpy as np

from atrous.engine.backends.cpu.kernels import address
from atrous.engine.backends.cpu.kernels.bytewise import Lookup, Sum, add_codes, lookup
from atrous.engine.backends.cpu.lowering.codes import bounds, codec, is_byte
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary

_FACTOR_BITS = 21  # of the larger factor, as in XNNPACK, so that both give the same bytes


def look_up(schedule: Schedule, node: Node) -> None:
    assert node.table
    table, target, source = (
        schedule.hold(node.table.entries),
        schedule.address(node.y),
        schedule.address(node.x),
    )

    def part(first: int, last: int) -> Lookup:
        return Lookup(last - first, target + first, source + first, table)

    schedule.spread(address(lookup), part, node.y.info.size, node.y.info.size / 2, 64)


def is_sum(node: Node) -> bool:
    return (
        node.op == ElementwiseBinary(Binary.ADD)
        and all(is_byte(each) and each.shape == node.y.shape for each in (*node.operands, node.y))
        and 2**-10 <= max(_ratios(node)) < 2**8
    )


def _ratios(node: Node) -> list[float]:
    to = np.float32(codec(node.y.info).scale)
    return [float(np.float32(codec(each.info).scale) / to) for each in node.operands]


def add(schedule: Schedule, node: Node) -> None:
    ratios = _ratios(node)
    shift = _FACTOR_BITS - math.frexp(max(ratios))[1]
    x_factor, y_factor = (round(ratio * 2**shift) for ratio in ratios)
    x, y = (codec(each.info) for each in node.operands)
    start = 2 ** (shift - 1) - int(x.zero) * x_factor - int(y.zero) * y_factor
    lowest, highest = map(int, bounds(node.y.info, node.activation))
    ending = lowest, highest, codec(node.y.info).zero_point
    target, left, right = map(schedule.address, (node.y, *node.operands))

    def part(first: int, last: int) -> Sum:
        where = last - first, target + first, left + first, right + first
        return Sum(*where, x.flip, y.flip, x_factor, y_factor, start, shift, *ending)

    schedule.spread(address(add_codes), part, node.y.info.size, node.y.info.size / 2, 64)
