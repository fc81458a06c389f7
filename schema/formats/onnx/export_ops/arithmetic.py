"""Activations, element-wise layers, reductions and changes of type."""

import math

import numpy as np

from atrous.schema.formats.onnx.export_context import ExportContext, exports, unless
from atrous.schema.formats.onnx.export_tensors import real_dtype
from atrous.schema.formats.onnx.operators import BINARY, LOGIC, UNARY, onnx_name
from atrous.schema.formats.onnx.protos import code_of
from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Floor,
    LogicalBinary,
    Relation,
    Select,
    Unary,
)
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reduction import ArgMinMax, Mean, Reduce, Reduction
from atrous.schema.layers.stored_cast import StoredCast
from atrous.schema.tensors import BOOL, FLOAT32, INT64

_PLAIN = {
    Function.RELU: "Relu",
    Function.SIGMOID: "Sigmoid",
    Function.SOFT_RELU: "Softplus",
    Function.ABS: "Abs",
    Function.SQRT: "Sqrt",
}


def scaled(context: ExportContext[Operation], x: str, factor: float, offset: float = 0.0) -> str:
    """``x * factor + offset``, with no node that would change nothing."""
    x = x if factor == 1 else context.node("Mul", x, context.constant(factor))
    return context.node("Add", x, context.constant(offset)) if offset else x


@exports
def _activation(context: ExportContext[Activation]) -> str:
    function, a, b = context.op.function, float(context.op.a), float(context.op.b)
    if context.op.clamp and context.dtype.kind in "iu" and context.dtype.itemsize >= 4:
        return _clip(context, context.x(), *context.op.clamp)
    context.in_floats()
    x = context.x()
    match function:
        case Function.BOUNDED_RELU:
            return _clip(context, x, b, a)
        case Function.LEAKY_RELU:
            return context.node("LeakyRelu", x, alpha=a)
        case Function.ELU:
            return context.node("Elu", x, alpha=unless(a, 1))
        case Function.HARD_SIGMOID:
            return context.node("HardSigmoid", x, alpha=a, beta=b)
        case Function.TANH:
            return scaled(context, context.node("Tanh", scaled(context, x, b)), a)
        case Function.LINEAR:
            return scaled(context, x, a, b)
        case Function.SQUARE:
            return context.node("Mul", x, x)
        case Function.HARD_SWISH if context.opset >= 14:
            return context.node("HardSwish", x)
        case Function.HARD_SWISH:
            return context.node("Mul", x, context.node("HardSigmoid", x, alpha=1 / 6, beta=0.5))
        case Function.SILU:
            return context.node("Mul", x, context.node("Sigmoid", x))
        case Function.GELU | Function.GELU_TANH:
            return _gelu(context, x, exact=function is Function.GELU)
    return context.node(_PLAIN[function], x)


def _clip(context: ExportContext[Operation], x: str, lowest: float, highest: float) -> str:
    bounds = {"min": lowest, "max": highest}
    if context.dtype.kind != "f":
        context.graph.need(12)
        limits = np.iinfo(context.dtype)
        bounds = {name: each for name, each in bounds.items() if limits.min < each < limits.max}
    bounds = {name: each for name, each in bounds.items() if math.isfinite(each)}
    if context.opset < 11:
        return context.node("Clip", x, **bounds)
    given = (context.constant(bounds[name]) if name in bounds else "" for name in ("min", "max"))
    return context.node("Clip", x, *given)


def _gelu(context: ExportContext[Operation], x: str, exact: bool) -> str:
    if context.opset >= 20:
        return context.node("Gelu", x, approximate=unless("none" if exact else "tanh", "none"))
    if exact:
        curve = context.node("Erf", context.node("Div", x, context.constant(math.sqrt(2))))
    else:
        cubic = context.node("Mul", x, scaled(context, context.node("Mul", x, x), 0.044715, 1))
        curve = context.node("Tanh", scaled(context, cubic, math.sqrt(2 / math.pi)))
    return scaled(context, context.node("Mul", x, scaled(context, curve, 1, 1)), 0.5)


@exports
def _prelu(context: ExportContext[Prelu]) -> str:
    context.in_floats()
    x = context.x()
    if context.resolved and context.resolved.outputs[0].shape != context.info().shape:
        x = context.node("Expand", x, context.integers(context.info(1).shape))
    return context.node("PRelu", x, context.x(1))


@exports
def _unary(context: ExportContext[ElementwiseUnary]) -> str:
    operation = context.op.operation
    if operation is Unary.LOGICAL_NOT:
        context.dtype = BOOL
    elif operation not in (Unary.ABS, Unary.NEG, Unary.SIGN):
        context.in_floats()
    if operation is Unary.RSQRT:
        return context.node("Reciprocal", context.node("Sqrt", context.x()))
    return context.node(onnx_name(UNARY, operation), context.x())


@exports
def _floor(context: ExportContext[Floor]) -> str:
    context.in_floats()
    return context.node("Floor", context.x())


@exports
def _binary(context: ExportContext[ElementwiseBinary]) -> str:
    operation, whole = context.op.operation, context.dtype.kind != "f"
    if whole and context.dtype.itemsize < 4:
        context.graph.need(14)
    elif whole and operation in (Binary.MAXIMUM, Binary.MINIMUM, Binary.POWER):
        context.graph.need(12)
    x, y = context.x(0), context.x(1)
    match operation:
        case Binary.SQUARED_DIFFERENCE:
            difference = context.node("Sub", x, y)
            return context.node("Mul", difference, difference)
        case Binary.FLOOR_MOD if whole:
            return context.node("Mod", x, y)
        case Binary.FLOOR_DIV if whole:
            return context.node("Div", context.node("Sub", x, context.node("Mod", x, y)), y)
        case Binary.FLOOR_DIV:
            return context.node("Floor", context.node("Div", x, y))
        case Binary.FLOOR_MOD:
            rest = context.node("Mod", x, y, fmod=1)
            signs = context.node("Mul", context.node("Sign", rest), context.node("Sign", y))
            opposed = context.node("Less", signs, context.constant(0))
            return context.node("Where", opposed, context.node("Add", rest, y), rest)
    return context.node(onnx_name(BINARY, operation), x, y)


@exports
def _comparison(context: ExportContext[Comparison]) -> str:
    relation = context.op.operation
    common = np.result_type(*(real_dtype(context.known(slot)) for slot in (0, 1)))
    common = FLOAT32 if common.itemsize < 4 else common
    context.graph.need(11)
    x, y, context.dtype = context.typed(0, common), context.typed(1, common), BOOL
    if relation is Relation.NOT_EQUAL:
        return context.node("Not", context.node("Equal", x, y))
    return context.node(relation.value, x, y)


@exports
def _logic(context: ExportContext[LogicalBinary]) -> str:
    context.dtype = BOOL
    return context.node(onnx_name(LOGIC, context.op.operation), context.x(0), context.x(1))


@exports
def _select(context: ExportContext[Select]) -> str:
    if context.dtype.kind != "f" and context.dtype.itemsize < 4:  # ONNX Runtime lacks most of these
        context.in_floats()
    return context.node("Where", context.typed(0, BOOL), context.x(1), context.x(2))


@exports
def _reduce(context: ExportContext[Mean | Reduce]) -> str:
    operation = context.op.operation if isinstance(context.op, Reduce) else Reduction.MEAN
    if operation is Reduction.MEAN or context.dtype.itemsize < 4:
        context.in_floats()
    operator, since = f"Reduce{operation}", 13 if operation is Reduction.SUM else 18
    keep_dims = int(context.op.keep_dims)
    if context.opset >= since and context.dynamic("axes"):
        return context.node(operator, context.x(), context.listed("axes"), keepdims=keep_dims)
    return context.over_axes(
        operator, context.x(), context.settled().axes, since, keepdims=keep_dims
    )


@exports
def _arg_extreme(context: ExportContext[ArgMinMax]) -> str:
    op, given = context.op, real_dtype(context.known())
    x, context.dtype = context.typed(0, FLOAT32 if given.itemsize < 4 else given), INT64
    axis = op.axis % context.info().rank if context.opset < 11 else op.axis
    return context.node(f"Arg{op.function}", x, axis=axis, keepdims=int(op.keep_dims))


@exports
def _convert(context: ExportContext[Cast | Quantize | Dequantize]) -> str:
    if not context.resolved:
        context.dtype = context.layer.outputs[0].dtype or FLOAT32
        if not isinstance(context.op, Cast):
            context.refuse("the type of its input is not known")
        return context.node("Cast", context.x(), to=code_of(context.dtype))
    return context.x()


@exports
def _stored_cast(context: ExportContext[StoredCast]) -> str:
    x = context.tensors.cast(
        context.tensors.stored(context.port()), context.info().dtype, context.dtype
    )
    grid = context.layer.outputs[0].quantization
    return scaled(context, x, grid.scale, -grid.zero_point * grid.scale) if grid else x
