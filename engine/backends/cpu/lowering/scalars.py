"""Element-wise layers on any storage type: what the quicker kernels of floats and bytes leave."""

import math
from collections.abc import Sequence

import numpy as np

from atrous.engine.backends.cpu.kernels import address, scalars
from atrous.engine.backends.cpu.kernels.scalars import Format, Rule, Storage, Walk
from atrous.engine.backends.cpu.lowering.codes import bounds, is_real
from atrous.engine.backends.cpu.lowering.views import View, merged_axes, walk
from atrous.engine.backends.cpu.schedule import Call, Schedule, Task, encode
from atrous.engine.planner import Node, Value
from atrous.engine.planner.nodes import constant
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Floor,
    Logic,
    LogicalBinary,
    Relation,
    Select,
    Unary,
)
from atrous.schema.layers.operation import Elementwise
from atrous.schema.layers.reshaping import Reshaping
from atrous.schema.layers.transcendental import Curve, Transcendental
from atrous.schema.tensors import BOOL, Array, TensorInfo

OPERATIONS = (Elementwise, Reshaping)
_STORAGES = {np.dtype(each.name.lower()): each for each in Storage}
_RULES = {
    Binary.ADD: Rule.ADD,
    Binary.SUB: Rule.SUB,
    Binary.MUL: Rule.MUL,
    Binary.DIV: Rule.DIV,
    Binary.FLOOR_DIV: Rule.FLOOR_DIV,
    Binary.FLOOR_MOD: Rule.FLOOR_MOD,
    Binary.MAXIMUM: Rule.MAXIMUM,
    Binary.MINIMUM: Rule.MINIMUM,
    Binary.POWER: Rule.POWER,
    Relation.EQUAL: Rule.EQUAL,
    Relation.NOT_EQUAL: Rule.NOT_EQUAL,
    Relation.LESS: Rule.LESS,
    Relation.LESS_OR_EQUAL: Rule.LESS_OR_EQUAL,
    Relation.GREATER: Rule.LESS,
    Relation.GREATER_OR_EQUAL: Rule.LESS_OR_EQUAL,
    Logic.AND: Rule.MINIMUM,
    Logic.OR: Rule.MAXIMUM,
    Unary.ABS: Rule.ABS,
    Unary.SIGN: Rule.SIGN,
    Unary.ROUND: Rule.ROUND,
    Unary.CEIL: Rule.CEIL,
    Unary.LOG: Rule.LOG,
    Unary.SIN: Rule.SIN,
    Unary.COS: Rule.COS,
}


def can_read(value: Value) -> bool:
    info, quantization = value.info, value.info.quantization
    is_usable = not quantization or (quantization.axis is None and 0 < quantization.scale < 1e30)
    return info.dtype in _STORAGES and is_usable


def can_write(value: Value) -> bool:
    info = value.info
    if not (info.quantization and can_read(value)):
        return can_read(value)
    is_narrow = info.dtype.kind in "iu" and info.dtype.itemsize <= 2
    return is_narrow and abs(info.quantization.zero_point) < 2**16


def _formula(node: Node) -> tuple[Rule | None, list[Value]]:
    """The rule, and the operands in the order in which it takes them."""
    op, operands = node.op, node.operands
    if isinstance(op, Cast | Quantize | Dequantize | Reshaping):
        return Rule.IDENTITY, [node.x.reshaped(node.y.shape)]
    if isinstance(op, Select | Floor):
        return Rule.SELECT if isinstance(op, Select) else Rule.FLOOR, operands
    if op == Transcendental(Curve.LOG1P):
        return Rule.LOG1P, operands
    if not isinstance(op, ElementwiseUnary | ElementwiseBinary | Comparison | LogicalBinary):
        return None, operands
    if op.operation is Unary.LOGICAL_NOT:
        return Rule.EQUAL, [node.x, constant(np.zeros((), node.x.info.dtype))]
    if op.operation is Unary.NEG:
        return Rule.MUL, [node.x, constant(np.array(-1, "f" if is_real(node.x) else "q"))]
    is_mirrored = op.operation in (Relation.GREATER, Relation.GREATER_OR_EQUAL)
    return _RULES.get(op.operation), operands[::-1] if is_mirrored else operands


def _terms(rule: Rule, operands: Sequence[Value]) -> Sequence[Value]:
    """The operands whose type is that of the arithmetic."""
    return operands[1:] if rule is Rule.SELECT else operands[:1] if rule is Rule.POWER else operands


def supports(node: Node) -> bool:
    rule, operands = _formula(node)
    if rule is None or node.has_epilogue or not can_write(node.y):
        return False
    if not all(can_read(_readable(each)) for each in operands):
        return False
    if isinstance(node.op, LogicalBinary | Select) and node.x.info.dtype != BOOL:
        return False
    if rule is Rule.IDENTITY:
        return True
    kinds = set(map(is_real, _terms(rule, operands)))
    # Integers wrap around in their own type, before any other can see them.
    keeps_type = node.y.info.dtype in (BOOL, _terms(rule, operands)[0].info.dtype)
    return kinds == {True} or (
        kinds == {False} and rule <= Rule.FLOOR_MOD and keeps_type and not is_real(node.y)
    )


def lower(schedule: Schedule, node: Node) -> None:
    rule, operands = _formula(node)
    assert rule
    ties_to_even = isinstance(node.op, Quantize) and node.op.ties_to_even
    schedule.stage(tasks(schedule, rule, node.y, *operands, ties_to_even=ties_to_even))


def tasks(
    schedule: Schedule, rule: Rule, y: Value, *operands: Value, ties_to_even: bool = False
) -> list[Task]:
    tensors = (y, *map(_readable, operands))
    views = [View.of(schedule, each).broadcast(y.shape) for each in tensors]
    on_floats = is_real(_terms(rule, operands)[0]) or (rule is Rule.IDENTITY and is_real(y))
    kernel = address(scalars.compute, on_floats)
    formats = schedule.hold(_formats([each.info for each in tensors], ties_to_even))
    schedule.need_scratch(scalars.SCRATCH_BYTES)

    def make(numbers: Sequence[int]) -> Call:
        return schedule.call(kernel, Walk(rule, len(operands), formats, *numbers))

    axes = merged_axes(views)
    cycles = y.info.size * (10 if rule > Rule.LOG else 1) + 60 * y.info.size / axes[-1].size
    return walk(schedule, views, axes, cycles, make)


def _readable(value: Value) -> Value:
    return constant(value.real()) if value.is_constant and is_real(value) else value


def _formats(infos: Sequence[TensorInfo], ties_to_even: bool) -> Array:
    formats = []
    for position, info in enumerate(infos):
        form = Format(_STORAGES[info.dtype])
        if quantization := info.quantization:
            lowest, highest = (-math.inf, math.inf) if position else bounds(info, None)
            numbers = quantization.scale, quantization.zero_point, lowest, highest
            form = Format(form.storage, 1, *numbers, ties_to_even)
        formats.append(encode(form))
    return np.frombuffer(b"".join(formats), np.int64)
