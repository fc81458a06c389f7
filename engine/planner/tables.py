"""Functions of one byte as tables of 256 entries.

An 8-bit SiLU is a sigmoid and a product, and a GELU may pass through floats. However many layers
it takes, the table holds what they give for each byte, with all their roundings.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.engine.planner.nodes import Node, Plan, Table, Value
from atrous.engine.planner.substitution import Substitute, substituted
from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.operation import Elementwise
from atrous.schema.layers.reshaping import Identity, Reshaping
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import INT8, UINT8, Array

_MOST_NODES = 64


class _Function(NamedTuple):
    source: Value
    results: Array  # for each of its bytes
    nodes: tuple[Node, ...] = ()


def tabulate(plan: Plan, has_kernel: Callable[[Node], bool]) -> Plan:
    """The plan with a look-up for each function from bytes to bytes, within a product if it can."""
    functions: dict[Value, _Function] = {}
    lookups = {}
    for node in plan.nodes:
        if function := _function(node, functions):
            functions[node.y.storage] = function
            if _holds_bytes(node.y):
                table = Table(function.source.info, function.results)
                lookup = Node(
                    Identity(), (function.source,), node.outputs, node.layers, table=table
                )
                lookups[node] = Substitute([lookup], function.nodes[:-1])
    if not lookups:
        return plan
    plan = substituted(plan, lookups)
    makers = {node.y: node for node in plan.nodes if isinstance(node.op, Weighted)}
    epilogues = {}
    for node in plan.nodes:
        product = makers.get(node.x) if node.table else None
        if product and plan.readers[node.x] == 1 and node.x.shape == node.y.shape:
            layers = product.layers + node.layers
            fused = replace(product, outputs=node.outputs, layers=layers, table=node.table)
            if has_kernel(fused):
                epilogues[node] = Substitute([fused], [product])
    return substituted(plan, epilogues)


def _holds_bytes(value: Value) -> bool:
    return value.info.dtype in (INT8, UINT8)


def _function(node: Node, known: dict[Value, _Function]) -> _Function | None:
    """If each element of the node's result depends on the same byte of one tensor alone."""
    if not isinstance(node.op, Elementwise | Reshaping) or type(node) is not Node:
        return None
    if node.post_op or node.slope is not None:
        return None
    computed = [value for value in node.operands if not value.is_constant]
    if not computed or not all(each.storage in known or _holds_bytes(each) for each in computed):
        return None
    size, tensors = node.y.info.size, (*node.operands, node.y)
    if not size or any(each.info.size != (1 if each.is_constant else size) for each in tensors):
        return None
    if any(each.info.quantization and each.info.quantization.axis is not None for each in tensors):
        return None
    every_byte = np.arange(256, dtype=np.uint8)
    parts = {
        each: known.get(each.storage) or _Function(each, every_byte.view(each.info.dtype))
        for each in computed
    }
    nodes = (*dict.fromkeys(each for part in parts.values() for each in part.nodes), node)
    if len({part.source.storage for part in parts.values()}) > 1 or len(nodes) > _MOST_NODES:
        return None
    arrays = [parts[x].results if x in parts else x.array.reshape(1) for x in node.operands]
    infos = tuple(x.info.with_shape((256 if x in parts else 1,)) for x in node.operands)
    y = node.y.info.with_shape((256,))
    op = Dequantize() if isinstance(node.op, Reshaping) else node.op
    (results,) = Resolved(op, infos, (y,)).evaluate(arrays)
    if node.activation:
        (results,) = Resolved(node.activation, (y,), (y,)).evaluate([results])
    return _Function(parts[computed[0]].source, results, nodes)
