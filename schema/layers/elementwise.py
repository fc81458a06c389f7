"""Arithmetic, comparisons and logic, element by element. Inputs broadcast as in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from atrous.schema.layers.activation import erf
from atrous.schema.layers.operation import (
    Operation,
    Slot,
    broadcast,
    require_numbers,
    require_same_kind,
)
from atrous.schema.tensors import BOOL, Array, TensorInfo


class Unary(StrEnum):
    ABS = "Abs"
    RSQRT = "Rsqrt"
    SQRT = "Sqrt"
    EXP = "Exp"
    NEG = "Neg"
    LOGICAL_NOT = "LogicalNot"
    LOG = "Log"
    SIN = "Sin"
    CEIL = "Ceil"
    COS = "Cos"
    ERF = "Erf"
    RECIPROCAL = "Reciprocal"
    ROUND = "Round"  # halves to even
    SIGN = "Sign"


_UNARY: dict[Unary, Callable[[Array], Array]] = {
    Unary.ABS: np.abs,
    Unary.RSQRT: lambda x: 1 / np.sqrt(x),
    Unary.SQRT: np.sqrt,
    Unary.EXP: np.exp,
    Unary.NEG: np.negative,
    Unary.LOGICAL_NOT: np.logical_not,
    Unary.LOG: np.log,
    Unary.SIN: np.sin,
    Unary.CEIL: np.ceil,
    Unary.COS: np.cos,
    Unary.ERF: erf,
    Unary.RECIPROCAL: lambda x: 1 / x,
    Unary.ROUND: np.rint,
    Unary.SIGN: np.sign,
}


@dataclass(frozen=True)
class ElementwiseUnary(Operation):
    """A mathematical function of each element."""

    operation: Unary = Unary.ABS

    def infer(self, x: TensorInfo) -> TensorInfo:
        if self.operation is not Unary.LOGICAL_NOT:
            require_numbers(x)
        return x.with_shape(x.shape)

    def evaluate(self, x: Array) -> Array:
        return _UNARY[self.operation](x)


@dataclass(frozen=True)
class Floor(Operation):
    """Rounds each element down."""

    def evaluate(self, x: Array) -> Array:
        return np.asarray(np.floor(x))


class Binary(StrEnum):
    ADD = "Add"
    SUB = "Sub"
    MUL = "Mul"
    DIV = "Div"  # of integers: towards zero
    MAXIMUM = "Maximum"
    MINIMUM = "Minimum"
    SQUARED_DIFFERENCE = "SqDiff"
    POWER = "Power"
    FLOOR_DIV = "FloorDiv"
    FLOOR_MOD = "FloorMod"  # has the sign of the divisor


def _divide(x: Array, y: Array) -> Array:
    return np.asarray((x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y)


_BINARY: dict[Binary, Callable[[Array, Array], Array]] = {
    Binary.ADD: np.add,
    Binary.SUB: np.subtract,
    Binary.MUL: np.multiply,
    Binary.DIV: _divide,
    Binary.MAXIMUM: np.maximum,
    Binary.MINIMUM: np.minimum,
    Binary.SQUARED_DIFFERENCE: lambda x, y: np.square(x - y),
    Binary.POWER: lambda x, y: np.power(x, y) if x.dtype.kind == "f" else np.float_power(x, y),
    Binary.FLOOR_DIV: np.floor_divide,
    Binary.FLOOR_MOD: np.mod,
}


@dataclass(frozen=True)
class ElementwiseBinary(Operation):
    """Arithmetic on two tensors."""

    slots = (Slot("x"), Slot("y"))
    operation: Binary = Binary.ADD

    def infer(self, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        require_numbers(x)
        if self.operation is not Binary.POWER:
            require_same_kind(x, y)
        return x.with_shape(broadcast(x.shape, y.shape))

    def evaluate(self, x: Array, y: Array) -> Array:
        return _BINARY[self.operation](x, y)


class Relation(StrEnum):
    EQUAL = "Equal"
    GREATER = "Greater"
    GREATER_OR_EQUAL = "GreaterOrEqual"
    LESS = "Less"
    LESS_OR_EQUAL = "LessOrEqual"
    NOT_EQUAL = "NotEqual"


class Logic(StrEnum):
    AND = "LogicalAnd"
    OR = "LogicalOr"


_PREDICATES: dict[Relation | Logic, Callable[[Array, Array], Array]] = {
    Relation.EQUAL: np.equal,
    Relation.GREATER: np.greater,
    Relation.GREATER_OR_EQUAL: np.greater_equal,
    Relation.LESS: np.less,
    Relation.LESS_OR_EQUAL: np.less_equal,
    Relation.NOT_EQUAL: np.not_equal,
    Logic.AND: np.logical_and,
    Logic.OR: np.logical_or,
}


@dataclass(frozen=True)
class _Predicate(Operation):
    abstract = True
    slots = (Slot("x"), Slot("y"))
    operation: Relation | Logic

    def infer(self, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        return TensorInfo(broadcast(x.shape, y.shape), BOOL)

    def evaluate(self, x: Array, y: Array) -> Array:
        return _PREDICATES[self.operation](x, y)


@dataclass(frozen=True)
class Comparison(_Predicate):
    """Compares two tensors, giving Booleans."""

    operation: Relation = Relation.EQUAL


@dataclass(frozen=True)
class LogicalBinary(_Predicate):
    """And or or, of two Boolean tensors."""

    operation: Logic = Logic.AND


@dataclass(frozen=True)
class Select(Operation):
    """Takes x where the condition holds, and y elsewhere."""

    slots = (Slot("condition"), Slot("x"), Slot("y"))

    def infer(self, condition: TensorInfo, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        require_same_kind(x, y)
        return x.with_shape(broadcast(condition.shape, x.shape, y.shape))

    def evaluate(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)
