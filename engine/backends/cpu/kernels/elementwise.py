"""Element-wise kernels, on float32 or 8-bit tensors. Each walks planes of rows of elements."""

import math
from enum import IntEnum, auto
from typing import Any, NamedTuple

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.functions import (
    erf,
    exp,
    gelu,
    gelu_tanh,
    round_away,
    round_to_even,
    sigmoid,
    silu,
    softplus,
    tanh,
)
from atrous.engine.backends.cpu.kernels.machine import helper, read
from atrous.engine.backends.cpu.kernels.memory import load, load_codes, splat, store, store_codes
from atrous.engine.backends.cpu.kernels.simd import clamp, copysign, fma, if_less, sqrt
from atrous.engine.backends.cpu.kernels.target import LANES

_REGISTERS = 2
_STEP = _REGISTERS * LANES


class Code(IntEnum):
    """Of one operand, with the parameters a and b; then of two."""

    IDENTITY = auto()
    NEAREST_EVEN = auto()  # the identity, but quantized with halves to even
    LINEAR = auto()
    LEAKY = auto()
    HARD_SWISH = auto()
    SIGMOID = auto()
    SILU = auto()
    SOFTPLUS = auto()
    GELU = auto()
    GELU_TANH = auto()
    TANH = auto()
    ELU = auto()
    EXP = auto()
    ERF = auto()
    ABS = auto()
    SQUARE = auto()
    SQRT = auto()
    RSQRT = auto()
    RECIPROCAL = auto()

    ADD = auto()
    MUL = auto()
    PRELU = auto()
    SUB = auto()
    DIV = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    SQUARED_DIFFERENCE = auto()


# Only the epilogue and the recurrent kernel have these, which spares a first start.
ACTIVATIONS = range(Code.LEAKY, Code.ELU + 1)


class Operands(NamedTuple):
    """Steps are in bytes. A scale of 0 means float32; else see ``memory.load_codes``."""

    planes: int
    rows: int
    length: int
    target: int
    target_plane: int
    target_row: int
    target_step: int
    x: int
    x_plane: int
    x_row: int
    x_step: int  # 0: one float32 for the whole row
    y: int = 0
    y_plane: int = 0
    y_row: int = 0
    y_step: int = 0
    code: int = 0
    a: float = 0.0
    b: float = 0.0
    lowest: float = -math.inf  # real, or in steps from the target's zero
    highest: float = math.inf
    target_scale: float = 0.0
    target_zero: int = 0
    x_scale: float = 0.0
    x_zero: float = 0.0
    x_flip: int = 0
    y_scale: float = 0.0
    y_zero: float = 0.0
    y_flip: int = 0


@helper(forceinline=True)
def _fetch(row: int, index: int, step: int, scale: float, zero: float, flip: int) -> Any:
    if step == 0:
        return splat(row, 0, _REGISTERS)
    if step == 1:
        return load_codes(row, index, _REGISTERS, flip, zero) * scale
    return load(row, index, _REGISTERS)


@helper(forceinline=True)
def _deliver(a: Operands, row: int, index: int, result: Any) -> None:
    if a.target_scale:
        steps = result / a.target_scale
        whole = round_to_even(steps) if a.code == Code.NEAREST_EVEN else round_away(steps)
        codes = clamp(whole, a.lowest, a.highest)
        store_codes(row, index, codes, a.length - index, a.target_zero)
    else:
        store(row, index, clamp(result, a.lowest, a.highest), a.length - index)


@helper(forceinline=True)
def _of_one(code: int, x: Any, a: float, b: float) -> Any:
    if code == Code.LINEAR:
        return fma(x, a, b)
    if code == Code.EXP:
        return exp(x)
    if code == Code.ERF:
        return erf(x)
    if code == Code.ABS:
        return copysign(x, 1.0)
    if code == Code.SQUARE:
        return x * x
    if code == Code.SQRT:
        return sqrt(x)
    if code == Code.RSQRT:
        return 1.0 / sqrt(x)
    if code == Code.RECIPROCAL:
        return 1.0 / x
    return x


@helper(forceinline=True)
def activated(code: int, x: Any, a: float, b: float) -> Any:
    """Any function of one operand, ``ACTIVATIONS`` included."""
    if code == Code.LEAKY:
        return if_less(x, 0.0, x * a, x)
    if code == Code.HARD_SWISH:
        return x * clamp(fma(x, 1 / 6, 0.5), 0.0, 1.0)
    if code == Code.SIGMOID:
        return sigmoid(x)
    if code == Code.SILU:
        return silu(x)
    if code == Code.SOFTPLUS:
        return softplus(x)
    if code == Code.GELU:
        return gelu(x)
    if code == Code.GELU_TANH:
        return gelu_tanh(x)
    if code == Code.TANH:
        return tanh(x * b) * a
    if code == Code.ELU:
        half = tanh(x * 0.5)  # exp(x) - 1 by way of tanh keeps its precision near zero
        return if_less(x, 0.0, (half + half) / (1.0 - half) * a, x)
    return _of_one(code, x, a, b)


@helper(forceinline=True)
def _of_two(code: int, x: Any, y: Any) -> Any:
    if code == Code.ADD:
        return x + y
    if code == Code.MUL:
        return x * y
    if code == Code.PRELU:
        return if_less(x, 0.0, x * y, x)
    if code == Code.SUB:
        return x - y
    if code == Code.DIV:
        return x / y
    if code == Code.MAXIMUM:
        return if_less(x, y, y, x)
    if code == Code.MINIMUM:
        return if_less(y, x, y, x)
    return (x - y) * (x - y)


def elementwise(operands: int) -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Operands, arguments)
        for plane in range(a.planes):
            for row in range(a.rows):
                target = a.target + plane * a.target_plane + row * a.target_row
                first = a.x + plane * a.x_plane + row * a.x_row
                second = a.y + plane * a.y_plane + row * a.y_row
                for index in range(0, a.length, _STEP):
                    x = _fetch(first, index, a.x_step, a.x_scale, a.x_zero, a.x_flip)
                    if operands == 1:
                        result = _of_one(a.code, x, a.a, a.b)
                    else:
                        y = _fetch(second, index, a.y_step, a.y_scale, a.y_zero, a.y_flip)
                        result = _of_two(a.code, x, y)
                    _deliver(a, target, index, result)

    return body
