"""Activations, element-wise operators and reductions."""

import functools
import math

import numpy as np

from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.formats.onnx.import_ops.movement import positions_along, size_along
from atrous.schema.formats.onnx.operators import BINARY, LOGIC, REDUCTIONS, RELATIONS, UNARY
from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Function, Prelu
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    Floor,
    LogicalBinary,
    Relation,
    Select,
    Unary,
)
from atrous.schema.layers.reduction import ArgMinMax, Extreme, Mean, Reduce, Reduction
from atrous.schema.layers.reshaping import ExpandDims, ReverseV2, Squeeze, Transpose
from atrous.schema.layers.scans import Cumulative
from atrous.schema.tensors import FLOAT32, INT64

# The function, and the attributes behind its a and b with their defaults.
_ACTIVATIONS: dict[str, tuple[Function, dict[str, float]]] = {
    "Relu": (Function.RELU, {}),
    "Sigmoid": (Function.SIGMOID, {}),
    "Tanh": (Function.TANH, {}),
    "Softplus": (Function.SOFT_RELU, {}),
    "HardSwish": (Function.HARD_SWISH, {}),
    "LeakyRelu": (Function.LEAKY_RELU, {"alpha": 0.01}),
    "Elu": (Function.ELU, {"alpha": 1.0}),
    "HardSigmoid": (Function.HARD_SIGMOID, {"alpha": 0.2, "beta": 0.5}),
    "Gelu": (Function.GELU, {}),
}


@imports(*_ACTIVATIONS, "com.microsoft.Gelu")
def _activation(node: ImportContext) -> Port:
    function, attributes = _ACTIVATIONS[node.operator]
    function = node.choice("approximate", "none", {"none": function, "tanh": Function.GELU_TANH})
    return node.activation(
        function, node.input(), *map(node.number, attributes, attributes.values())
    )


@imports("Selu")
def _selu(node: ImportContext) -> Port:
    curve = node.activation(Function.ELU, node.input(), node.number("alpha", 1.6732632))
    return node.scaled(curve, node.number("gamma", 1.050701))


@imports("Celu")
def _celu(node: ImportContext) -> Port:
    if not (alpha := node.number("alpha", 1.0)):
        raise node.fault("alpha is 0")
    return node.scaled(node.activation(Function.ELU, node.scaled(node.input(), 1 / alpha)), alpha)


@imports("Mish")
def _mish(node: ImportContext) -> Port:
    gate = node.activation(Function.TANH, node.activation(Function.SOFT_RELU, node.input()))
    return node.binary(Binary.MUL, node.input(), gate)


@imports("Sinh", "Cosh")
def _hyperbolic(node: ImportContext) -> Port:
    x = node.input()
    rising, falling = (node.unary(Unary.EXP, each) for each in (x, node.unary(Unary.NEG, x)))
    cosh = node.scaled(node.binary(Binary.ADD, rising, falling), 0.5)
    if node.operator == "Cosh":
        return cosh
    return node.binary(Binary.MUL, cosh, node.activation(Function.TANH, x))  # exact near 0


@imports("Clip")
def _clip(node: ImportContext) -> Port:
    x = node.input()
    bounds = [node.number("min", -math.inf), node.number("max", math.inf)]
    if all(node.static(index) for index in (1, 2) if node.has(index)):
        lowest, highest = (
            node.known_number(index, "bound") if node.has(index) else bound
            for index, bound in enumerate(bounds, 1)
        )
        return node.activation(Function.BOUNDED_RELU, x, highest, lowest)
    for index, operation in enumerate((Binary.MAXIMUM, Binary.MINIMUM), 1):
        x = node.binary(operation, x, node.input(index)) if node.has(index) else x
    return x


@imports("PRelu")
def _prelu(node: ImportContext) -> Port:
    return node.add(Prelu(), node.input(), node.input(1))


@imports(*UNARY)
def _unary(node: ImportContext) -> Port:
    return node.unary(UNARY[node.operator], node.input())


@imports("Floor")
def _floor(node: ImportContext) -> Port:
    return node.add(Floor(), node.input())


@imports("Tan")
def _tangent(node: ImportContext) -> Port:
    sine, cosine = (node.unary(each, node.input()) for each in (Unary.SIN, Unary.COS))
    return node.binary(Binary.DIV, sine, cosine)


@imports(*BINARY, "Sum", "Mean")
def _binary(node: ImportContext) -> Port:
    operation = BINARY.get(node.operator, Binary.ADD)
    if node.operator not in ("Sum", "Mean", "Max", "Min"):
        return node.binary(operation, node.input(0), node.input(1))
    operands = node.inputs()
    result = functools.reduce(functools.partial(node.binary, operation), operands)
    return node.binary(Binary.DIV, result, len(operands)) if node.operator == "Mean" else result


@imports("Mod")
def _remainder(node: ImportContext) -> Port:
    x, y = node.input(0), node.input(1)
    if not node.flag("fmod") or node.dtype().kind == "u":
        return node.binary(Binary.FLOOR_MOD, x, y)
    size = node.binary(Binary.FLOOR_MOD, node.unary(Unary.ABS, x), node.unary(Unary.ABS, y))
    return node.binary(Binary.MUL, size, node.unary(Unary.SIGN, x))


@imports(*RELATIONS, "Xor")
def _comparison(node: ImportContext) -> Port:
    relation = RELATIONS.get(node.operator, Relation.NOT_EQUAL)
    return node.add(Comparison(relation), node.input(0), node.input(1))


@imports(*LOGIC)
def _logic(node: ImportContext) -> Port:
    return node.add(LogicalBinary(LOGIC[node.operator]), node.input(0), node.input(1))


@imports("IsNaN")
def _is_nan(node: ImportContext) -> Port:
    return node.add(Comparison(Relation.NOT_EQUAL), node.input(), node.input())


@imports("IsInf")
def _is_infinite(node: ImportContext) -> Port:
    positive, negative = node.flag("detect_positive", True), node.flag("detect_negative", True)
    x = node.unary(Unary.ABS, node.input()) if positive and negative else node.input()
    sought = math.inf if positive else -math.inf if negative else math.nan
    return node.add(Comparison(Relation.EQUAL), x, node.constant(sought))


@imports("Where")
def _where(node: ImportContext) -> Port:
    return node.add(Select(), node.input(0), node.input(1), node.input(2))


def _reduce(
    node: ImportContext, x: Port, operation: Reduction, keep_dims: bool | None = None
) -> Port:
    axes, dynamic = node.parameter(1, "axes")
    stated = node.info(1) if dynamic else None
    if (
        node.flag("noop_with_empty_axes")
        and not axes
        and not (dynamic and (not stated or stated.size))
    ):
        return x
    keep_dims = keep_dims or node.flag("keepdims", True)
    op = (
        Mean(axes, keep_dims) if operation is Reduction.MEAN else Reduce(axes, keep_dims, operation)
    )
    return node.add(op, x, dynamic)


@imports(*REDUCTIONS)
def _reduction(node: ImportContext) -> Port:
    return _reduce(node, node.input(), REDUCTIONS[node.operator])


@imports("ReduceL1")
def _absolute_sum(node: ImportContext) -> Port:
    return _reduce(node, node.unary(Unary.ABS, node.input()), Reduction.SUM)


@imports("ReduceSumSquare", "ReduceL2")
def _square_sum(node: ImportContext) -> Port:
    total = _reduce(node, node.binary(Binary.MUL, node.input(), node.input()), Reduction.SUM)
    return node.unary(Unary.SQRT, total) if node.operator == "ReduceL2" else total


@imports("ReduceLogSum")
def _log_sum(node: ImportContext) -> Port:
    return node.unary(Unary.LOG, _reduce(node, node.input(), Reduction.SUM))


@imports("ReduceLogSumExp")
def _log_sum_exp(node: ImportContext) -> Port:
    x = node.cast(node.input(), np.result_type(node.dtype(), FLOAT32))
    shifted = node.binary(Binary.SUB, x, _reduce(node, x, Reduction.MAX, keep_dims=True))
    total = node.unary(Unary.LOG, _reduce(node, node.unary(Unary.EXP, shifted), Reduction.SUM))
    return node.cast(node.binary(Binary.ADD, total, _reduce(node, x, Reduction.MAX)), node.dtype())


@imports("CumSum", "CumProd")
def _cumulative(node: ImportContext) -> Port:
    is_product = node.operator == "CumProd"
    if not is_product and node.static(1) and node.info() and not node.scope.behind_data:
        return _running_sum(node)
    op = Cumulative(
        int(node.scalar(1, 0)), is_product, node.flag("exclusive"), node.flag("reverse")
    )
    return node.add(op, node.input(0), node.input(1))


def _running_sum(node: ImportContext) -> Port:
    """A product with a triangular matrix of ones. Recipes count these layers."""
    x, rank = node.input(), node.rank()
    axis = node.axis(int(node.known_number(1, "axis")), rank)
    steps = positions_along(node, x, axis)
    relation = {
        (False, False): Relation.LESS_OR_EQUAL,
        (False, True): Relation.LESS,
        (True, False): Relation.GREATER_OR_EQUAL,
        (True, True): Relation.GREATER,
    }[node.flag("reverse"), node.flag("exclusive")]
    counted = node.add(Comparison(relation), node.add(ExpandDims((1,)), steps), steps)
    order = list(range(rank + 1))  # with one more axis, so that a vector is a matrix
    order[axis + 1], order[-1] = order[-1], order[axis + 1]
    rows = node.add(Transpose(tuple(order)), node.add(ExpandDims((0,)), x))
    sums = node.add(BatchMatMul(), rows, node.cast(counted, node.dtype()))
    return node.add(Squeeze((0,)), node.add(Transpose(tuple(order)), sums))


@imports("ArgMax", "ArgMin")
def _arg_extreme(node: ImportContext) -> Port:
    axis, extreme = node.integer("axis", 0), Extreme(node.operator.removeprefix("Arg"))
    op = ArgMinMax(extreme, axis, node.flag("keepdims", True))
    if not node.flag("select_last_index"):
        return node.add(op, node.input(), dtype=INT64)
    from_end = node.add(op, node.add(ReverseV2((axis,)), node.input()), dtype=INT64)
    last = node.binary(Binary.SUB, size_along(node, node.input(), axis), 1)
    return node.binary(Binary.SUB, last, from_end)
