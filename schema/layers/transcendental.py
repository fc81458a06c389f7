"""Inverse trigonometric functions, and others that few runtimes have."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from atrous.schema.layers.operation import Elementwise, Slot, require
from atrous.schema.layers.traits import ScaleRule
from atrous.schema.tensors import Array, TensorInfo


class Curve(StrEnum):
    """The functions of a Transcendental."""

    ASIN = "Asin"
    ACOS = "Acos"
    ATAN = "Atan"
    ASINH = "Asinh"
    ACOSH = "Acosh"
    ATANH = "Atanh"
    EXPM1 = "Expm1"
    LOG1P = "Log1p"


_CURVES: dict[Curve, np.ufunc] = {
    Curve.ASIN: np.arcsin,
    Curve.ACOS: np.arccos,
    Curve.ATAN: np.arctan,
    Curve.ASINH: np.arcsinh,
    Curve.ACOSH: np.arccosh,
    Curve.ATANH: np.arctanh,
    Curve.EXPM1: np.expm1,
    Curve.LOG1P: np.log1p,
}


@dataclass(frozen=True)
class Transcendental(Elementwise):
    """An inverse trigonometric or hyperbolic function, ``exp(x) - 1`` or ``log(1 + x)``."""

    scale_rule = ScaleRule.FREE
    quantizable = False
    lists_constants = True
    function: Curve = Curve.ATAN

    def infer(self, x: TensorInfo) -> TensorInfo:
        require(x.dtype.kind == "f" or x.quantization, f"it cannot compute with {x.dtype.name}")
        return x.with_shape(x.shape)

    def evaluate(self, x: Array) -> Array:
        return np.asarray(_CURVES[self.function](x))


@dataclass(frozen=True)
class Atan2(Elementwise):
    """The angle of the point (x, y), from -π to π."""

    scale_rule = ScaleRule.FREE
    quantizable = False
    lists_constants = True
    slots = (Slot("y"), Slot("x"))

    def evaluate(self, y: Array, x: Array) -> Array:
        return np.asarray(np.arctan2(y, x))
