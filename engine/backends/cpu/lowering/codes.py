"""How kernels see numbers: as float32, or as unsigned bytes with a scale and a zero."""

import math
from typing import NamedTuple

import numpy as np

from atrous.engine.planner import Value
from atrous.schema.layers.activation import Activation
from atrous.schema.tensors import FLOAT32, INT8, UINT8, TensorInfo

_LARGEST = float(np.finfo(np.float32).max)
_USABLE_SCALES = 1e-18, 1e18  # so that the ratio of two fits a float32


class Codec(NamedTuple):
    """``real = ((byte ^ flip) - zero) * scale``. A scale of 0 stands for float32."""

    scale: float = 0.0
    zero: float = 0.0
    flip: int = 0

    @property
    def zero_point(self) -> int:
        return int(self.zero) - self.flip


def codec(info: TensorInfo) -> Codec:
    if not info.quantization:
        return Codec()
    flip = 0x80 if info.dtype == INT8 else 0
    return Codec(info.quantization.scale, info.quantization.zero_point + flip, flip)


def is_float(value: Value) -> bool:
    return value.info.dtype == FLOAT32


def is_real(value: Value) -> bool:
    """Whether layers compute with it as floats."""
    return value.info.dtype.kind == "f" or value.info.quantization is not None


def is_byte(value: Value) -> bool:
    """Eight bits, with one scale for the whole tensor."""
    info = value.info
    if (
        info.dtype not in (INT8, UINT8)
        or not info.quantization
        or info.quantization.axis is not None
    ):
        return False
    scale, zero, _ = codec(info)
    return _USABLE_SCALES[0] < scale < _USABLE_SCALES[1] and 0 <= zero <= 255


def is_number(value: Value) -> bool:
    """Whether kernels can read or write the tensor: float32, or quantized to 8 bits."""
    return is_float(value) or is_byte(value)


def as_float32(number: float) -> float:
    return math.copysign(math.inf, number) if abs(number) > _LARGEST else number


def bounds(info: TensorInfo, activation: Activation | None) -> tuple[float, float]:
    """The clamp for a result, as real numbers or in steps from its zero point."""
    lowest, highest = (activation and activation.clamp) or (-math.inf, math.inf)
    lowest, highest = as_float32(lowest), as_float32(highest)
    if not info.quantization:
        return lowest, highest
    with np.errstate(over="ignore"):
        stored = info.from_real(np.array([lowest, highest], np.float32))
    zero_point = info.quantization.zero_point
    return float(stored[0]) - zero_point, float(stored[1]) - zero_point


def zeros(info: TensorInfo, count: int) -> np.ndarray:
    """Real zeros, as stored."""
    return np.full(count, info.quantization.zero_point if info.quantization else 0, info.dtype)
