"""Arithmetic, comparisons and logic, element by element. Inputs broadcast as in NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from atrous.schema.layers.activation import erf
from atrous.schema.layers.operation import (
    Elementwise,
    Slot,
    broadcast,
    require_numbers,
    require_same_kind,
)
from atrous.schema.layers.traits import Affine, ScaleRule
from atrous.schema.tensors import BOOL, Array, TensorInfo


class Unary(StrEnum):
    """The functions of one number."""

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
class ElementwiseUnary(Elementwise):
    """A mathematical function of each element."""

    scale_rule = ScaleRule.FREE
    operation: Unary = Unary.ABS

    @property
    def quantizable(self) -> bool:
        return self.operation is Unary.ABS

    def infer(self, x: TensorInfo) -> TensorInfo:
        if self.operation is not Unary.LOGICAL_NOT:
            require_numbers(x)
        return x.with_shape(x.shape)

    def evaluate(self, x: Array) -> Array:
        return _UNARY[self.operation](x)


@dataclass(frozen=True)
class Floor(Elementwise):
    """Rounds each element down."""

    scale_rule = ScaleRule.FREE
    quantizable = False

    def infer(self, x: TensorInfo) -> TensorInfo:
        return x.with_shape(x.shape)

    def evaluate(self, x: Array) -> Array:
        return np.asarray(np.floor(x))


class Binary(StrEnum):
    """The arithmetic on two numbers."""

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
class ElementwiseBinary(Elementwise):
    """Arithmetic on two tensors."""

    scale_rule = ScaleRule.FREE
    slots = (Slot("x"), Slot("y"))
    operation: Binary = Binary.ADD

    @property
    def quantizable(self) -> bool:
        return self.operation not in (Binary.DIV, Binary.POWER, Binary.FLOOR_DIV, Binary.FLOOR_MOD)

    def infer(self, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        require_numbers(x)
        if self.operation is not Binary.POWER:
            require_same_kind(x, y)
        return x.with_shape(broadcast(x.shape, y.shape))

    def evaluate(self, x: Array, y: Array) -> Array:
        return _BINARY[self.operation](x, y)

    def as_affine(self, constants: Sequence[Array | None], rank: int) -> Affine | None:
        x, y = constants
        value = y if x is None else x
        if value is None or (x is not None and y is not None):
            return None
        one, zero = np.ones((), value.dtype), np.zeros((), value.dtype)
        match self.operation:
            case Binary.ADD:
                return Affine(one, value)
            case Binary.SUB:
                return Affine(one, -value) if x is None else Affine(-one, value)
            case Binary.MUL:
                return Affine(value, zero)
            case Binary.DIV if x is None and value.dtype.kind == "f" and value.all():
                return Affine(1 / value, zero)
        return None


class Relation(StrEnum):
    """The comparisons of two numbers."""

    EQUAL = "Equal"
    GREATER = "Greater"
    GREATER_OR_EQUAL = "GreaterOrEqual"
    LESS = "Less"
    LESS_OR_EQUAL = "LessOrEqual"
    NOT_EQUAL = "NotEqual"


class Logic(StrEnum):
    """The functions of two truth values."""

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
class _Predicate(Elementwise):
    abstract = True
    scale_rule = ScaleRule.FREE
    quantizable = False
    slots = (Slot("x"), Slot("y"))
    operation: Relation | Logic

    def infer(self, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        return TensorInfo(broadcast(x.shape, y.shape), BOOL)

    def evaluate(self, x: Array, y: Array) -> Array:
        return _PREDICATES[self.operation](x, y)


@dataclass(frozen=True)
class Comparison(_Predicate):
    """Compares two tensors, giving Booleans."""

    index_outputs = (0,)
    operation: Relation = Relation.EQUAL


@dataclass(frozen=True)
class LogicalBinary(_Predicate):
    """And or or, of two Boolean tensors."""

    operation: Logic = Logic.AND


@dataclass(frozen=True)
class Select(Elementwise):
    """Takes x where the condition holds, and y elsewhere."""

    scale_rule = ScaleRule.FREE
    quantizable = False
    slots = (Slot("condition", is_index=True), Slot("x"), Slot("y"))

    def infer(self, condition: TensorInfo, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        require_same_kind(x, y)
        return x.with_shape(broadcast(condition.shape, x.shape, y.shape))

    def evaluate(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)
