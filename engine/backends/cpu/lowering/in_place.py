"""Concatenation without a copy: the parts are computed where the whole needs them."""

import math

from atrous.engine.backends.cpu.lowering import weights
from atrous.engine.backends.cpu.lowering.methods import has_own_kernel
from atrous.engine.backends.cpu.schedule import Placement
from atrous.engine.planner import Node, Plan, Value
from atrous.engine.planner.nodes import same_type
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.resize import Resize

_WRITE_AT_ANY_PITCH = (*weights.OPERATIONS, Pooling2d, Resize)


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
    return placements
