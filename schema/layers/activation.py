"""Activations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from atrous.schema.layers.operation import (
    Elementwise,
    Slot,
    weight,
)
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, Dimensions


class Function(StrEnum):
    """The activation functions, by Arm NN's names."""

    RELU = "ReLu"
    BOUNDED_RELU = "BoundedReLu"
    LEAKY_RELU = "LeakyReLu"
    SIGMOID = "Sigmoid"
    TANH = "TanH"
    LINEAR = "Linear"
    SOFT_RELU = "SoftReLu"
    ABS = "Abs"
    SQRT = "Sqrt"
    SQUARE = "Square"
    ELU = "Elu"
    HARD_SWISH = "HardSwish"
    HARD_SIGMOID = "HardSigmoid"
    GELU = "Gelu"
    GELU_TANH = "GeluTanh"
    SILU = "SiLU"


def sigmoid(x: Array) -> Array:
    """The logistic function."""
    return np.asarray(1 / (1 + np.exp(-x)))


def erf(x: Array) -> Array:
    """The error function, which NumPy lacks."""
    exact = np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size)
    return exact.reshape(x.shape).astype(np.result_type(x, np.float32))


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


_FORMULAS: dict[Function, Callable[[Array, float, float], Array]] = {
    Function.RELU: lambda x, a, b: np.maximum(x, 0),
    Function.BOUNDED_RELU: lambda x, a, b: np.minimum(a, np.maximum(b, x)),
    Function.LEAKY_RELU: lambda x, a, b: np.where(x > 0, x, a * x),
    Function.SIGMOID: lambda x, a, b: sigmoid(x),
    Function.TANH: lambda x, a, b: a * np.tanh(b * x),
    Function.LINEAR: lambda x, a, b: a * x + b,
    Function.SOFT_RELU: lambda x, a, b: np.logaddexp(x, 0),
    Function.ABS: lambda x, a, b: np.abs(x),
    Function.SQRT: lambda x, a, b: np.sqrt(x),
    Function.SQUARE: lambda x, a, b: x * x,
    Function.ELU: lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    Function.HARD_SWISH: lambda x, a, b: x * np.clip(x + 3, 0, 6) / 6,
    Function.HARD_SIGMOID: lambda x, a, b: np.clip(a * x + b, 0, 1),
    Function.GELU: lambda x, a, b: x / 2 * (1 + erf(x / math.sqrt(2))),
    Function.GELU_TANH: lambda x, a, b: _gelu_tanh(x),
    Function.SILU: lambda x, a, b: x * sigmoid(x),
}


@dataclass(frozen=True)
class Activation(Elementwise):
    """A function of each element.

    BoundedReLu clamps to [b, a]. TanH is a·tanh(b·x). Linear is a·x + b, and HardSigmoid the same
    clamped to [0, 1]. LeakyReLu and Elu scale their negative side by a.
    """

    category = Category.ACTIVATION
    function: Function = Function.RELU
    a: float = 1.0
    b: float = 1.0

    @property
    def clamp(self) -> tuple[float, float] | None:
        """The lower and upper bound, if clamping is all that it does."""
        if self.function is Function.RELU:
            return 0.0, math.inf
        return (self.b, self.a) if self.function is Function.BOUNDED_RELU else None

    @property
    def scale_rule(self) -> ScaleRule:
        return ScaleRule.FIXED if self.fixed_range else ScaleRule.FREE

    @property
    def fixed_range(self) -> tuple[float, float] | None:
        if self.function is Function.TANH and self.a:
            return -abs(self.a), abs(self.a)
        return (0, 1) if self.function is Function.SIGMOID else None

    @property
    def quantizable(self) -> bool:
        return self.function not in (Function.SOFT_RELU, Function.SQRT)

    def evaluate(self, x: Array) -> Array:
        return _FORMULAS[self.function](x, self.a, self.b)


@dataclass(frozen=True)
class Prelu(Elementwise):
    """Multiplies negative elements by a learnt slope, which broadcasts."""

    category = Category.ACTIVATION
    scale_rule = ScaleRule.FREE
    initializable = True
    slots = (Slot("x"), weight("alpha"))

    def evaluate(self, x: Array, alpha: Array) -> Array:
        return np.where(x < 0, x * alpha, x)

    def neutral_weights(self, shape: Dimensions) -> list[Array]:
        return [np.full(1, 0.25)]  # one slope suits either layout
