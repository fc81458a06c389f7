"""Activations, element-wise layers, reductions and changes of type."""

import math

import numpy as np

from atrous.schema.formats.onnx.export_context import Place, lowers, unless
from atrous.schema.formats.onnx.export_tensors import real_dtype
from atrous.schema.formats.onnx.operators import BINARY, LOGIC, UNARY, spell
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


def scaled(place: Place, x: str, factor: float, offset: float = 0.0) -> str:
    x = x if factor == 1 else place.node("Mul", x, place.constant(factor))
    return place.node("Add", x, place.constant(offset)) if offset else x


@lowers(Activation)
def _activation(place: Place) -> str:
    function, a, b = place.op.function, float(place.op.a), float(place.op.b)
    if place.op.clamp and place.dtype.kind in "iu" and place.dtype.itemsize >= 4:
        return _clip(place, place.x(), *place.op.clamp)
    place.in_floats()
    x = place.x()
    match function:
        case Function.BOUNDED_RELU:
            return _clip(place, x, b, a)
        case Function.LEAKY_RELU:
            return place.node("LeakyRelu", x, alpha=a)
        case Function.ELU:
            return place.node("Elu", x, alpha=unless(a, 1))
        case Function.HARD_SIGMOID:
            return place.node("HardSigmoid", x, alpha=a, beta=b)
        case Function.TANH:
            return scaled(place, place.node("Tanh", scaled(place, x, b)), a)
        case Function.LINEAR:
            return scaled(place, x, a, b)
        case Function.SQUARE:
            return place.node("Mul", x, x)
        case Function.HARD_SWISH if place.opset >= 14:
            return place.node("HardSwish", x)
        case Function.HARD_SWISH:
            return place.node("Mul", x, place.node("HardSigmoid", x, alpha=1 / 6, beta=0.5))
        case Function.GELU | Function.GELU_TANH:
            return _gelu(place, x, exact=function is Function.GELU)
    return place.node(_PLAIN[function], x)


def _clip(place: Place, x: str, lowest: float, highest: float) -> str:
    bounds = {"min": lowest, "max": highest}
    if place.dtype.kind != "f":
        place.graph.need(12)
        limits = np.iinfo(place.dtype)
        bounds = {name: each for name, each in bounds.items() if limits.min < each < limits.max}
    bounds = {name: each for name, each in bounds.items() if math.isfinite(each)}
    if place.opset < 11:
        return place.node("Clip", x, **bounds)
    given = (place.constant(bounds[name]) if name in bounds else "" for name in ("min", "max"))
    return place.node("Clip", x, *given)


def _gelu(place: Place, x: str, exact: bool) -> str:
    if place.opset >= 20:
        return place.node("Gelu", x, approximate=unless("none" if exact else "tanh", "none"))
    if exact:
        curve = place.node("Erf", place.node("Div", x, place.constant(math.sqrt(2))))
    else:
        cubic = place.node("Mul", x, scaled(place, place.node("Mul", x, x), 0.044715, 1))
        curve = place.node("Tanh", scaled(place, cubic, math.sqrt(2 / math.pi)))
    return scaled(place, place.node("Mul", x, scaled(place, curve, 1, 1)), 0.5)


@lowers(Prelu)
def _prelu(place: Place) -> str:
    place.in_floats()
    x = place.x()
    if place.resolved and place.resolved.outputs[0].shape != place.info().shape:
        x = place.node("Expand", x, place.integers(place.info(1).shape))
    return place.node("PRelu", x, place.x(1))


@lowers(ElementwiseUnary)
def _unary(place: Place) -> str:
    operation = place.op.operation
    if operation is Unary.LOGICAL_NOT:
        place.dtype = BOOL
    elif operation not in (Unary.ABS, Unary.NEG, Unary.SIGN):
        place.in_floats()
    if operation is Unary.RSQRT:
        return place.node("Reciprocal", place.node("Sqrt", place.x()))
    return place.node(spell(UNARY, operation), place.x())


@lowers(Floor)
def _floor(place: Place) -> str:
    place.in_floats()
    return place.node("Floor", place.x())


@lowers(ElementwiseBinary)
def _binary(place: Place) -> str:
    operation, whole = place.op.operation, place.dtype.kind != "f"
    if whole and place.dtype.itemsize < 4:
        place.graph.need(14)
    elif whole and operation in (Binary.MAXIMUM, Binary.MINIMUM, Binary.POWER):
        place.graph.need(12)
    x, y = place.x(0), place.x(1)
    match operation:
        case Binary.SQUARED_DIFFERENCE:
            difference = place.node("Sub", x, y)
            return place.node("Mul", difference, difference)
        case Binary.FLOOR_MOD if whole:
            return place.node("Mod", x, y)
        case Binary.FLOOR_DIV if whole:
            return place.node("Div", place.node("Sub", x, place.node("Mod", x, y)), y)
        case Binary.FLOOR_DIV:
            return place.node("Floor", place.node("Div", x, y))
        case Binary.FLOOR_MOD:
            rest = place.node("Mod", x, y, fmod=1)
            signs = place.node("Mul", place.node("Sign", rest), place.node("Sign", y))
            opposed = place.node("Less", signs, place.constant(0))
            return place.node("Where", opposed, place.node("Add", rest, y), rest)
    return place.node(spell(BINARY, operation), x, y)


@lowers(Comparison)
def _comparison(place: Place) -> str:
    relation = place.op.operation
    common = np.result_type(*(real_dtype(place.known(slot)) for slot in (0, 1)))
    common = FLOAT32 if common.itemsize < 4 else common
    place.graph.need(11)
    x, y, place.dtype = place.typed(0, common), place.typed(1, common), BOOL
    if relation is Relation.NOT_EQUAL:
        return place.node("Not", place.node("Equal", x, y))
    return place.node(relation.value, x, y)


@lowers(LogicalBinary)
def _logic(place: Place) -> str:
    place.dtype = BOOL
    return place.node(spell(LOGIC, place.op.operation), place.x(0), place.x(1))


@lowers(Select)
def _select(place: Place) -> str:
    if place.dtype.kind != "f" and place.dtype.itemsize < 4:  # ONNX Runtime lacks most of these
        place.in_floats()
    return place.node("Where", place.typed(0, BOOL), place.x(1), place.x(2))


@lowers(Mean, Reduce)
def _reduce(place: Place) -> str:
    operation = getattr(place.op, "operation", Reduction.MEAN)
    if operation is Reduction.MEAN or place.dtype.itemsize < 4:
        place.in_floats()
    operator, since = f"Reduce{operation}", 13 if operation is Reduction.SUM else 18
    keep_dims = int(place.op.keep_dims)
    if place.opset >= since and place.wire("axes"):
        return place.node(operator, place.x(), place.listed("axes"), keepdims=keep_dims)
    return place.over_axes(operator, place.x(), place.settled().axes, since, keepdims=keep_dims)


@lowers(ArgMinMax)
def _arg_extreme(place: Place) -> str:
    op, given = place.op, real_dtype(place.known())
    x, place.dtype = place.typed(0, FLOAT32 if given.itemsize < 4 else given), INT64
    axis = op.axis % place.info().rank if place.opset < 11 else op.axis
    return place.node(f"Arg{op.function}", x, axis=axis, keepdims=int(op.keep_dims))


@lowers(Cast, Quantize, Dequantize)
def _convert(place: Place) -> str:
    if not place.resolved:
        place.dtype = place.layer.outputs[0].dtype or FLOAT32
        if not isinstance(place.op, Cast):
            place.refuse("the type of its input is not known")
        return place.node("Cast", place.x(), to=code_of(place.dtype))
    return place.x()


@lowers(StoredCast)
def _stored_cast(place: Place) -> str:
    x = place.tensors.cast(place.tensors.stored(place.port()), place.info().dtype, place.dtype)
    grid = place.layer.outputs[0].quantization
    return scaled(place, x, grid.scale, -grid.zero_point * grid.scale) if grid else x
