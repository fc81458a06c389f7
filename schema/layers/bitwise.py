"""Functions of the bits of integers."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from atrous.schema.layers.operation import Elementwise, Slot, require
from atrous.schema.layers.traits import ScaleRule
from atrous.schema.tensors import Array, TensorInfo


class Bits(StrEnum):
    """The functions of a Bitwise."""

    AND = "And"
    OR = "Or"
    XOR = "Xor"
    SHIFT_LEFT = "ShiftLeft"
    SHIFT_RIGHT = "ShiftRight"  # keeps the sign


_FUNCTIONS: dict[Bits, np.ufunc] = {
    Bits.AND: np.bitwise_and,
    Bits.OR: np.bitwise_or,
    Bits.XOR: np.bitwise_xor,
    Bits.SHIFT_LEFT: np.left_shift,
    Bits.SHIFT_RIGHT: np.right_shift,
}


@dataclass(frozen=True)
class _OnBits(Elementwise):
    abstract = True
    scale_rule = ScaleRule.DECLARED
    lists_constants = True

    def infer(self, *inputs: TensorInfo) -> TensorInfo:
        for each in inputs:
            is_plain = each.dtype.kind in "iu" and not each.quantization
            require(is_plain, "it takes only integers that are not quantized")
        require(len({each.dtype for each in inputs}) == 1, "its inputs differ in type")
        return super().infer(*inputs)


@dataclass(frozen=True)
class Bitwise(_OnBits):
    """Combines two integer tensors bit by bit, or shifts the first by the second."""

    slots = (Slot("x"), Slot("y"))
    function: Bits = Bits.AND

    def evaluate(self, x: Array, y: Array) -> Array:
        return np.asarray(_FUNCTIONS[self.function](x, y))


@dataclass(frozen=True)
class BitwiseNot(_OnBits):
    """Flips every bit of an integer tensor."""

    def evaluate(self, x: Array) -> Array:
        return ~x
