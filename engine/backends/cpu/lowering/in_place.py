"""Tensors that lie within others: the parts of a concatenation, and pixels that are spaced out."""

import math
from collections.abc import Mapping

from atrous.engine.backends.cpu.kernels.runner import CACHE_LINE
from atrous.engine.backends.cpu.lowering import weights
from atrous.engine.backends.cpu.lowering.methods import has_own_kernel
from atrous.engine.backends.cpu.schedule import Placement
from atrous.engine.planner import Node, Plan, Value
from atrous.engine.planner.nodes import same_type
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.resize import Resize
from atrous.schema.tensors import UINT8, TensorInfo

_WRITE_AT_ANY_PITCH = (*weights.OPERATIONS, Pooling2d, Resize)
_CROWDED_PITCH = 1024  # bytes


def place_parts(plan: Plan) -> dict[Value, Placement]:
    producers = {value: node for node in plan.nodes for value in node.outputs}
    results = {value.storage for value in plan.results}
    placements: dict[Value, Placement] = {}
    for node in plan.nodes:
        if not isinstance(node.op, Concat) or not has_own_kernel(node):
            continue
        whole, axis, offset = node.y, node.op.axis, 0
        item = whole.info.dtype.itemsize
        storages = [part.storage for part in node.operands]
        for part, storage in zip(node.operands, storages, strict=True):
            producer = producers.get(storage)
            is_free = storage not in results and storage not in placements
            if producer and is_free and storages.count(storage) == 1 and same_type(part, whole):
                if math.prod(whole.shape[:axis]) == 1:
                    placements[storage] = Placement(whole, offset, None)
                elif (
                    axis == len(whole.shape) - 1
                    and part is storage
                    and plan.readers[part] == 1
                    and isinstance(producer.op, _WRITE_AT_ANY_PITCH)
                    and type(producer) is Node
                    and has_own_kernel(producer)
                ):
                    placements[storage] = Placement(whole, offset, whole.shape[-1] * item)
            offset += math.prod(part.shape[axis:]) * item
    return _spaced_out(plan, producers) | placements


def _spaced_out(plan: Plan, producers: Mapping[Value, Node]) -> dict[Value, Placement]:
    """A cache line between the pixels that a depthwise convolution reads or writes.

    It works on the same few channels of some thirty pixels. Were those a large power of two apart,
    they would evict each other from one set of the cache, and its stores would stall its loads.
    """
    placements = {}
    for node in plan.nodes:
        x = node.inputs[0] if node.inputs else None
        maker = producers.get(x) if x else None
        if not x or not maker or plan.readers[x] > 1 or not x.shape:
            continue
        pitch = x.shape[-1] * x.info.dtype.itemsize
        if pitch % _CROWDED_PITCH or not (_takes_any_pitch(node) and _takes_any_pitch(maker)):
            continue
        if any(isinstance(each.op, DepthwiseConvolution2d) for each in (node, maker)):
            room = Value(TensorInfo((*x.shape[:-1], pitch + CACHE_LINE), UINT8))
            placements[x] = Placement(room, 0, pitch + CACHE_LINE)
    return placements


def _takes_any_pitch(node: Node) -> bool:
    is_depthwise = isinstance(node.op, DepthwiseConvolution2d)
    if type(node) is not Node or not (is_depthwise or isinstance(node.op, Convolution2d)):
        return False
    return has_own_kernel(node) and (not is_depthwise or node.x.shape[-1] == node.y.shape[-1])
