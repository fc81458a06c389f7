"""What is known about a tensor: its shape, storage type and quantization."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]
Dimensions = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)


class Symbol(int):
    """A size that the model leaves open, with the value that stands in for it meanwhile.

    Being an int, it needs no algebra in the shape rules: a size that a layer passes through keeps
    its name, and one that it computes becomes a plain number.
    """

    name: str

    def __new__(cls, name: str, value: int = 1) -> Self:
        symbol = super().__new__(cls, value)
        symbol.name = name
        return symbol

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name, int(self))

    def __repr__(self) -> str:
        return f"Symbol({self.name!r}, {int(self)})"

    def __str__(self) -> str:
        return str(int(self))


def symbol_names(shape: Dimensions) -> tuple[str | None, ...]:
    """For each axis, the name of its dynamic dimension, or None."""
    return tuple(size.name if isinstance(size, Symbol) else None for size in shape)


def format_shape(shape: Dimensions) -> str:
    """A shape as users read it, such as ``n=1×224×224×3``."""
    sizes = (f"{size.name}={size}" if isinstance(size, Symbol) else str(size) for size in shape)
    return "×".join(sizes) or "scalar"


@dataclass(frozen=True, slots=True)
class Quantization:
    """``real = (stored - zero_point) * scale``, for the whole tensor or per index of ``axis``."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    @classmethod
    def per_tensor(cls, scale: float, zero_point: int = 0) -> Self:
        return cls((float(scale),), (int(zero_point),))

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]

    def transposed(self, order: Dimensions) -> "Quantization":
        """The quantization of ``tensor.transpose(order)``."""
        if self.axis is None:
            return self
        return Quantization(self.scales, self.zero_points, order.index(self.axis))

    def dequantize(self, stored: Array) -> Array:
        scale, zero_point = self._broadcast(stored.ndim)
        return np.asarray((stored.astype(np.float32) - zero_point) * scale)

    def quantize(self, real: Array, dtype: DType, *, ties_to_even: bool = False) -> Array:
        """Round halves away from zero, as Arm NN and LiteRT do, unless ONNX's rule is asked for."""
        scale, zero_point = self._broadcast(real.ndim)
        steps = np.nan_to_num((real / scale).astype(np.float64))
        whole = np.rint(steps) if ties_to_even else np.trunc(steps + np.copysign(0.5, steps))
        limits = np.iinfo(dtype)
        return np.asarray(np.clip(whole + zero_point, limits.min, limits.max)).astype(dtype)

    def _broadcast(self, rank: int) -> tuple[Array, Array]:
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        scales = np.array(self.scales, np.float32).reshape(shape)
        return scales, np.array(self.zero_points, np.float32).reshape(shape)


@dataclass(frozen=True, slots=True, eq=False)
class TensorInfo:
    """A tensor as inference derives it.

    ``value`` holds the stored values of a constant, and of a small tensor computed from constants
    and shapes alone.
    """

    shape: Dimensions
    dtype: DType = FLOAT32
    quantization: Quantization | None = None
    value: Array | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Dimensions) -> "TensorInfo":
        """A tensor of the same type, whose values are not known."""
        return TensorInfo(shape, self.dtype, self.quantization)

    def matches(self, other: "TensorInfo") -> bool:
        return (
            self.shape == other.shape
            and self.dtype == other.dtype
            and self.quantization == other.quantization
            and self.value is other.value
            and symbol_names(self.shape) == symbol_names(other.shape)
        )

    def to_real(self, stored: Array) -> Array:
        """The numbers that layers compute with: float32, for quantized and float16 tensors too."""
        if self.quantization:
            return self.quantization.dequantize(stored)
        return stored.astype(np.float32) if self.dtype == FLOAT16 else stored

    def from_real(self, real: Array, *, ties_to_even: bool = False) -> Array:
        if self.quantization:
            return self.quantization.quantize(real, self.dtype, ties_to_even=ties_to_even)
        return real.astype(self.dtype, copy=False)

    def __str__(self) -> str:
        return f"{format_shape(self.shape)} {self.dtype.name}"
