"""Layers that pick elements or find them: the gathers, TopK, ArgMax and ArgMin."""

import math

import numpy as np

from atrous.engine.backends.cpu.kernels import address, extremes, indexing
from atrous.engine.backends.cpu.kernels.extremes import Axis
from atrous.engine.backends.cpu.kernels.indexing import Picks, Ranking
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.lowering.codes import is_byte, is_float
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node, Value
from atrous.engine.planner.nodes import same_type
from atrous.schema.layers.indexing import BatchGather, Gather, GatherNd, outside_message
from atrous.schema.layers.reduction import ArgMinMax, Extreme
from atrous.schema.layers.sorting import TopK
from atrous.schema.tensors import INT8, INT32, INT64, UINT8

OPERATIONS = (Gather, BatchGather, GatherNd, TopK, ArgMinMax)
_LONGEST_AXIS = 2**24 - LANES  # that float32 can count along


def _is_index(value: Value) -> bool:
    return value.info.dtype in (INT32, INT64) and not value.info.quantization


def _sorts_as_bytes(value: Value) -> bool:
    return is_byte(value) or (value.info.dtype in (INT8, UINT8) and not value.info.quantization)


def supports(node: Node) -> bool:
    op, x = node.op, node.x
    if isinstance(op, ArgMinMax):
        is_countable = x.shape[op.axis] <= _LONGEST_AXIS
        return (is_float(x) or _sorts_as_bytes(x)) and _is_index(node.y) and is_countable
    quantization = x.info.quantization
    if not same_type(x, node.y) or (quantization and quantization.axis is not None):
        return False
    if isinstance(op, TopK):
        is_word = is_float(x) or (x.info.dtype == INT32 and not quantization)
        return (is_word or _sorts_as_bytes(x)) and _is_index(node.outputs[1])
    return _is_index(node.operand(1))


def lower(schedule: Schedule, node: Node) -> None:
    if isinstance(node.op, ArgMinMax):
        sign = 1.0 if node.op.function is Extreme.MAX else -1.0
        axis = node.op.axis % len(node.x.shape)
        along(schedule, address(extremes.locate), node.x, node.y, range(axis, axis + 1), sign)
    elif isinstance(node.op, TopK):
        _rank(schedule, node, node.op)
    else:
        _gather(schedule, node)


def _flip(value: Value) -> int:
    return 0x80 if value.info.dtype == INT8 else 0


def along(schedule: Schedule, kernel: int, x: Value, y: Value, axes: range, sign: float) -> None:
    """A stage of one of the kernels of ``extremes``, which collapses these axes."""
    length, inner = math.prod(x.shape[axes.start : axes.stop]), math.prod(x.shape[axes.stop :])
    planes = math.prod(x.shape[: axes.start])
    schedule.need_scratch(extremes.SCRATCH_BYTES)
    whole = Axis(
        first=0,
        last=planes,
        length=length,
        inner=inner,
        source=schedule.address(x),
        item_bytes=x.info.dtype.itemsize,
        flip=_flip(x),
        sign=sign,
        lanes=schedule.hold(np.arange(LANES, dtype=np.float32)),
        target=schedule.address(y),
        index_bytes=y.info.dtype.itemsize,
    )
    cycles = x.info.size * 4 / LANES + planes * 20
    schedule.spread(kernel, lambda a, b: whole._replace(first=a, last=b), planes, cycles)


def _rank(schedule: Schedule, node: Node, op: TopK) -> None:
    x, (values, indices) = node.x, node.outputs
    axis = op.axis % len(x.shape)
    columns = x.info.size // x.shape[axis]
    schedule.need_scratch(8 * op.k)
    whole = Ranking(
        first=0,
        last=columns,
        length=x.shape[axis],
        inner=math.prod(x.shape[axis + 1 :]),
        k=op.k,
        source=schedule.address(x),
        item_bytes=x.info.dtype.itemsize,
        is_float=is_float(x),
        flip=_flip(x),
        largest=op.function is Extreme.MAX,
        values=schedule.address(values),
        indices=schedule.address(indices),
        index_bytes=indices.info.dtype.itemsize,
    )
    cycles = x.info.size * 4 + values.info.size * 200
    kernel = address(indexing.top_k)
    schedule.spread(kernel, lambda a, b: whole._replace(first=a, last=b), columns, cycles)


def _gather(schedule: Schedule, node: Node) -> None:
    op, x, indices = node.op, node.x, node.operand(1)
    first, axes = (op.axis, 1) if isinstance(op, Gather | BatchGather) else (0, indices.shape[-1])
    sets = math.prod(x.shape[: op.batch_dims]) if isinstance(op, BatchGather) else 1
    planes, sizes = math.prod(x.shape[:first]), x.shape[first : first + axes]
    picks = indices.info.size // axes // sets
    run_bytes = math.prod(x.shape[first + axes :]) * x.info.dtype.itemsize
    message = outside_message(sizes if isinstance(op, GatherNd) else sizes[0])
    whole = Picks(
        first=0,
        last=planes * picks,
        picks=picks,
        target=schedule.address(node.y),
        source=schedule.address(x),
        plane_bytes=x.info.nbytes // planes,
        run_bytes=run_bytes,
        indices=schedule.address(indices),
        index_bytes=indices.info.dtype.itemsize,
        planes_per_set=planes // sets,
        axes=axes,
        sizes=schedule.table(np.array(sizes)),
        fault=schedule.fault.ctypes.data,
        fault_number=schedule.possible_fault(node.layers[0], message),
    )
    cycles = whole.last * (4 * axes + run_bytes / 12)
    kernel = address(indexing.gather)
    schedule.spread(kernel, lambda a, b: whole._replace(first=a, last=b), whole.last, cycles)
