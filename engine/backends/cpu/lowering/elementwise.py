"""Activations, arithmetic and changes of type."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from atrous.engine.backends.cpu.kernels import address
from atrous.engine.backends.cpu.kernels.elementwise import ACTIVATIONS, Code, Operands, elementwise
from atrous.engine.backends.cpu.kernels.scalars import Rule
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.lowering import bytewise, scalars
from atrous.engine.backends.cpu.lowering.codes import as_float32, bounds, codec, is_float, is_number
from atrous.engine.backends.cpu.lowering.views import Axis, View, merged_axes, walk
from atrous.engine.backends.cpu.schedule import Call, Schedule, Task
from atrous.engine.planner import Node, Value
from atrous.engine.planner.nodes import constant
from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.elementwise import (
    Binary,
    ElementwiseBinary,
    ElementwiseUnary,
    Unary,
)
from atrous.schema.layers.operation import Operation
from atrous.schema.tensors import TensorInfo

OPERATIONS = (Activation, ElementwiseUnary, Quantize, Dequantize, ElementwiseBinary, Prelu)


class Formula(NamedTuple):
    """An element-wise function, as the kernel takes it."""

    code: Code
    a: float = 0.0
    b: float = 0.0
    clamp: Activation | None = None


_ACTIVATIONS = {
    Function.LINEAR: Code.LINEAR,
    Function.LEAKY_RELU: Code.LEAKY,
    Function.HARD_SWISH: Code.HARD_SWISH,
    Function.SIGMOID: Code.SIGMOID,
    Function.SILU: Code.SILU,
    Function.SOFT_RELU: Code.SOFTPLUS,
    Function.GELU: Code.GELU,
    Function.GELU_TANH: Code.GELU_TANH,
    Function.TANH: Code.TANH,
    Function.ELU: Code.ELU,
    Function.ABS: Code.ABS,
    Function.SQUARE: Code.SQUARE,
    Function.SQRT: Code.SQRT,
}
_UNARY = {
    Unary.ABS: Formula(Code.ABS),
    Unary.NEG: Formula(Code.LINEAR, -1.0, -0.0),
    Unary.EXP: Formula(Code.EXP),
    Unary.ERF: Formula(Code.ERF),
    Unary.SQRT: Formula(Code.SQRT),
    Unary.RSQRT: Formula(Code.RSQRT),
    Unary.RECIPROCAL: Formula(Code.RECIPROCAL),
}
_BINARY = {
    Binary.ADD: Code.ADD,
    Binary.SUB: Code.SUB,
    Binary.MUL: Code.MUL,
    Binary.DIV: Code.DIV,
    Binary.MAXIMUM: Code.MAXIMUM,
    Binary.MINIMUM: Code.MINIMUM,
    Binary.SQUARED_DIFFERENCE: Code.SQUARED_DIFFERENCE,
}


def formula_of(op: Operation) -> Formula | None:
    """Of an operation with one input."""
    if isinstance(op, ElementwiseUnary):
        return _UNARY.get(op.operation)
    if not isinstance(op, Activation):
        return Formula(Code.IDENTITY) if isinstance(op, Quantize | Dequantize) else None
    a, b = as_float32(op.a), as_float32(op.b)
    if op.clamp:
        return Formula(Code.IDENTITY, clamp=op)
    if op.function is Function.HARD_SIGMOID:
        return Formula(Code.LINEAR, a, b, Activation(Function.BOUNDED_RELU, 1.0, 0.0))
    return Formula(_ACTIVATIONS[op.function], a, b) if op.function in _ACTIVATIONS else None


def _formula(node: Node) -> Formula | None:
    op = node.op
    if isinstance(op, Quantize) and op.ties_to_even:
        return Formula(Code.NEAREST_EVEN)
    if isinstance(op, Prelu):
        return Formula(Code.PRELU)
    if not isinstance(op, ElementwiseBinary):
        return formula_of(op)
    if op.operation is Binary.POWER:
        exponent = node.operand(1)
        is_square = exponent.is_constant and exponent.info.size == 1 and exponent.real().item() == 2
        return Formula(Code.SQUARE, clamp=node.activation) if is_square else None
    code = _BINARY.get(op.operation)
    return None if code is None else Formula(code, clamp=node.activation)


def supports(node: Node) -> bool:
    if node.slope is not None or node.post_op or (node.activation and not node.activation.clamp):
        return False
    numbers = (each for each in (*node.operands, node.y) if not each.is_constant)
    formula = _formula(node)
    return all(map(is_number, numbers)) and formula is not None and formula.code not in ACTIVATIONS


def lower(schedule: Schedule, node: Node) -> None:
    if bytewise.is_sum(node):
        bytewise.add(schedule, node)
    else:
        formula = _formula(node)
        assert formula
        _compute(schedule, node.y, formula, *node.operands[: 2 if formula.code >= Code.ADD else 1])


def converting(
    schedule: Schedule, target: View, to: TensorInfo, source: View, of: TensorInfo
) -> list[Task]:
    return tasks(schedule, Formula(Code.IDENTITY), [target, source], [to, of])


def convert(schedule: Schedule, target: Value, source: Value) -> None:
    if is_number(target) and is_number(source):
        _compute(schedule, target, Formula(Code.IDENTITY), source)
    else:
        schedule.stage(
            scalars.tasks(schedule, Rule.IDENTITY, target, source.reshaped(target.shape))
        )


def scale_in_place(schedule: Schedule, floats: View, factor: float) -> None:
    formula, info = Formula(Code.LINEAR, as_float32(factor), -0.0), TensorInfo(floats.shape)
    schedule.stage(tasks(schedule, formula, [floats, floats], [info, info]))


def in_floats(schedule: Schedule, value: Value) -> Value:
    """The value itself, or a float32 copy of it."""
    if value.is_constant:
        return constant(value.real())
    if is_float(value):
        return value
    floats = Value(TensorInfo(value.shape))
    convert(schedule, floats, value)
    return floats


@contextmanager
def float_result(schedule: Schedule, y: Value) -> Iterator[Value]:
    """Where to compute ``y`` as float32; it is converted afterwards, if it must be."""
    floats = y if is_float(y) else Value(TensorInfo(y.shape))
    yield floats
    if floats is not y:
        convert(schedule, y, floats)


def _compute(schedule: Schedule, y: Value, formula: Formula, *operands: Value) -> None:
    readable = [_readable(schedule, operand, y) for operand in operands]
    views = [View.of(schedule, each).broadcast(y.shape) for each in (y, *readable)]
    schedule.stage(tasks(schedule, formula, views, [each.info for each in (y, *readable)]))


def _readable(schedule: Schedule, operand: Value, y: Value) -> Value:
    """Constants become floats, and so do bytes that are broadcast along the innermost axis."""
    if operand.is_constant:
        real = operand.real()
        # A short row of factors, repeated along the next axis, keeps the vectors full.
        if len(y.shape) > 1 and real.size > 1 and real.size == y.shape[-1] < 8 * LANES:
            is_row = real.shape[-1] == real.size and y.shape[-2] <= 1024
            real = np.broadcast_to(real.ravel(), y.shape[-2:]) if is_row else real
        return constant(real)
    innermost = next((axis for axis in range(-1, -len(y.shape) - 1, -1) if y.shape[axis] > 1), None)
    is_broadcast = innermost is not None and math.prod(operand.shape[innermost:]) == 1
    return in_floats(schedule, operand) if is_broadcast else operand


def tasks(
    schedule: Schedule, formula: Formula, views: Sequence[View], infos: Sequence[TensorInfo]
) -> list[Task]:
    axes = merged_axes(views)
    if axes[-1].steps[0] != views[0].item_bytes:  # one channel of a wider tensor
        axes.append(Axis(1, tuple(view.item_bytes for view in views)))
    lowest, highest = bounds(infos[0], formula.clamp)
    target = codec(infos[0])
    settings: dict[str, Any] = {"lowest": lowest, "highest": highest}
    settings |= {"target_scale": target.scale, "target_zero": target.zero_point}
    for name, info in zip("xy", infos[1:], strict=False):
        settings |= {f"{name}_{key}": each for key, each in codec(info)._asdict().items()}
    kernel = address(elementwise, len(views) - 1)

    def make(numbers: Sequence[int]) -> Call:
        arguments = Operands(*numbers)._replace(
            code=formula.code, a=formula.a, b=formula.b, **settings
        )
        return schedule.call(kernel, arguments)

    vectors = views[0].size / axes[-1].size * math.ceil(axes[-1].size / LANES)
    is_cheap = formula.code <= Code.LINEAR or formula.code >= Code.ADD
    return walk(schedule, views, axes, vectors * (4 if is_cheap else 14), make)
