"""Instance, L2 and local response normalization, and log softmax, on float32."""

import math

from atrous.engine.backends.cpu.kernels import address, normalization
from atrous.engine.backends.cpu.kernels.normalization import Instance, Response
from atrous.engine.backends.cpu.kernels.rows import Rows
from atrous.engine.backends.cpu.lowering.codes import as_float32, is_float
from atrous.engine.backends.cpu.lowering.rows import by_rows
from atrous.engine.backends.cpu.schedule import ALIGNMENT, Schedule, Task, cuts
from atrous.engine.planner import Node
from atrous.schema.layers.normalization import (
    InstanceNormalization,
    L2Normalization,
    LogSoftmax,
    Neighbourhood,
    Normalization,
)

OPERATIONS = (InstanceNormalization, L2Normalization, Normalization, LogSoftmax)
_EXPONENTS = (0.25, 0.5, 0.75, 1.0)  # what square roots can give


def supports(node: Node) -> bool:
    op = node.op
    if not (is_float(node.x) and is_float(node.y)):
        return False
    if isinstance(op, LogSoftmax):
        return op.axis in (-1, node.x.info.rank - 1)
    if isinstance(op, Normalization):
        return (
            op.neighbourhood is Neighbourhood.ACROSS
            and op.beta in _EXPONENTS
            and op.k > 0 <= op.alpha
        )
    return node.x.info.rank > 2 or isinstance(op, L2Normalization)


def lower(schedule: Schedule, node: Node) -> None:
    op, length = node.op, node.x.shape[-1]
    if isinstance(op, InstanceNormalization):
        _lower_instances(schedule, node, op)
    elif isinstance(op, Normalization):
        reach = min(op.size // 2, length - 1)
        schedule.need_scratch(normalization.response_scratch_bytes(length, reach))
        numbers = as_float32(op.alpha), as_float32(op.k), int(op.beta * 4)
        by_rows(
            schedule, node, normalization.local_response, Response(0, length, 0, 0, reach, *numbers)
        )
    elif isinstance(op, L2Normalization):
        by_rows(schedule, node, normalization.l2_norm, Rows(0, length, 0, 0, as_float32(op.eps)))
    else:
        assert isinstance(op, LogSoftmax)
        by_rows(
            schedule, node, normalization.log_softmax, Rows(0, length, 0, 0, as_float32(op.beta))
        )


def _lower_instances(schedule: Schedule, node: Node, op: InstanceNormalization) -> None:
    """Threads share the images and, if there are too few, their channels."""
    (batch, *sizes, channels), kernel = node.x.shape, address(normalization.instance_norm)
    pixels, parts = math.prod(sizes), schedule.tasks_for(node.x.info.size)
    schedule.need_scratch(normalization.instance_scratch_bytes(channels))
    numbers = as_float32(op.eps), as_float32(op.gamma), as_float32(op.beta)
    calls: Task = []
    for image in range(batch):
        for low, high in cuts(0, channels, math.ceil(parts / batch), ALIGNMENT // 4):
            skipped = (image * pixels * channels + low) * 4
            target, source = (schedule.address(each) + skipped for each in (node.y, node.x))
            part = Instance(pixels, high - low, channels * 4, target, source, *numbers)
            calls.append(schedule.call(kernel, part))
    schedule.stage([calls[first:last] for first, last in cuts(0, len(calls), parts)])
