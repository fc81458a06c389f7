"""Float32 kernels for layers of other types, such as float16 and 16-bit integers.

Each layer's result is still rounded to its own type, so the network is as accurate as on a device.
"""

from collections.abc import Callable
from dataclasses import replace

from atrous.engine.backends.cpu.lowering import elementwise, scalars
from atrous.engine.backends.cpu.lowering.codes import is_float, is_real
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node, Value
from atrous.engine.planner.integers import ProductOfBytes
from atrous.engine.planner.nodes import constant
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import TensorInfo


def widened(node: Node) -> Node | None:
    """The node with float32 stand-ins for its narrow tensors; None if that would change nothing."""
    on_reals = type(node.op).evaluate_stored is Operation.evaluate_stored
    if type(node) not in (Node, ProductOfBytes) or node.table:
        return None
    if not (on_reals or isinstance(node.op, Weighted)):
        return None
    narrow = [
        each
        for each in (*node.inputs, *node.outputs)
        if each and not is_float(each) and (is_real(each) or isinstance(node, ProductOfBytes))
    ]
    computed = [each for each in narrow if not each.is_constant]
    if not narrow or not all(map(scalars.can_write, computed)):
        return None
    wide = {
        each: constant(each.real()) if each.is_constant else Value(TensorInfo(each.shape))
        for each in narrow
    }
    inputs = tuple(each and wide.get(each, each) for each in node.inputs)
    return replace(node, inputs=inputs, outputs=tuple(wide.get(y, y) for y in node.outputs))


def lower(schedule: Schedule, node: Node, lower_wide: Callable[[Node], None]) -> None:
    wide = widened(node)
    assert wide
    for floats, given in dict(zip(wide.inputs, node.inputs, strict=True)).items():
        if floats and given and floats is not given and not given.is_constant:
            elementwise.convert(schedule, floats, given)
    lower_wide(wide)
    for floats, result in zip(wide.outputs, node.outputs, strict=True):
        if floats is not result:
            elementwise.convert(schedule, result, floats)
