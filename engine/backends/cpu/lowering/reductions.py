"""Mean and Reduce: a pass for each run of neighbouring axes, the innermost first."""

import math
from dataclasses import replace

from atrous.engine.backends.cpu.kernels import address, extremes
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.lowering import blending, indexing
from atrous.engine.backends.cpu.lowering.codes import is_number
from atrous.engine.backends.cpu.lowering.elementwise import float_result, in_floats
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node, Value
from atrous.schema.layers.reduction import Reducing, Reduction
from atrous.schema.tensors import TensorInfo


def supports(node: Node) -> bool:
    return is_number(node.x) and is_number(node.y) and bool(node.x.shape)


def lower(schedule: Schedule, node: Node) -> None:
    assert isinstance(node.op, Reducing)
    kind, x = getattr(node.op, "operation", Reduction.MEAN), node.x
    runs = _runs(node.op.axes)
    while runs:
        axes = runs.pop()
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        y = Value(TensorInfo(shape)) if runs else node.y
        is_wide = math.prod(x.shape[axes.stop :]) > 2 * LANES
        if kind in (Reduction.SUM, Reduction.MEAN) or (kind is Reduction.MAX and is_wide):
            blending.reduce(schedule, replace(node, inputs=(x,), outputs=(y,)), axes, kind)
        else:
            kernel = address(extremes.extreme, kind is Reduction.PROD)
            sign, source = -1.0 if kind is Reduction.MIN else 1.0, in_floats(schedule, x)
            with float_result(schedule, y) as floats:
                indexing.along(schedule, kernel, source, floats, axes, sign)
        x = y


def _runs(axes: tuple[int, ...]) -> list[range]:
    runs: list[range] = []
    for axis in sorted(axes):
        start = runs.pop().start if runs and runs[-1].stop == axis else axis
        runs.append(range(start, axis + 1))
    return runs
