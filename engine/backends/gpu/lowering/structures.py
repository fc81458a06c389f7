"""Arguments packed as the structures that the kernels take."""

import array
import math
import struct
from collections.abc import Sequence

import numpy as np

from atrous.engine.backends.gpu.device import LINE
from atrous.engine.backends.gpu.lowering.definitions import StorageType, code
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.geometry import Window
from atrous.schema.limits import MAX_RANK
from atrous.schema.tensors import TensorInfo

_STORAGE_TYPES = {np.dtype(each.value): code(each) for each in StorageType}


def is_real(info: TensorInfo) -> bool:
    """Whether the kernels can load and store the tensor as real numbers."""
    if info.quantization:
        return is_loadable(info) and info.dtype.kind in "iu"
    return is_loadable(info) and info.dtype.kind == "f"


def is_loadable(info: TensorInfo) -> bool:
    """Whether the kernels can load the tensor's type."""
    per_axis = info.quantization is not None and len(info.quantization.scales) > 1
    return info.dtype in _STORAGE_TYPES and not per_axis


def ints(*numbers: int) -> bytes:
    """Numbers as 32-bit integers."""
    return struct.pack(f"{len(numbers)}i", *numbers)


def floats(*numbers: float) -> bytes:
    """Numbers as 32-bit floats."""
    return array.array("f", numbers).tobytes()  # unlike struct, it lets a huge bound overflow


def axes(rows: Sequence[Sequence[int]]) -> bytes:
    """Up to four numbers for each axis, the first its size. Axes past the rank have size 0."""
    table = np.zeros((MAX_RANK, 4), np.int32)
    for padded, row in zip(table, rows, strict=False):
        padded[: len(row)] = row
    return table.tobytes()


def storage(info: TensorInfo, offset: int) -> bytes:
    """A tensor's offset, type and quantization."""
    quantization = info.quantization
    scale, zero_point = (quantization.scale, quantization.zero_point) if quantization else (1, 0)
    return ints(offset // LINE, _STORAGE_TYPES.get(info.dtype, -1)) + floats(scale, zero_point)


def activation(op: Activation | None) -> bytes:
    """A fused activation. None is a clamp without bounds: the kernels' quickest case."""
    if op and not op.clamp:
        return ints(code(op.function)) + floats(op.a, op.b)
    low, high = op.clamp if op and op.clamp else (-math.inf, math.inf)
    return ints(code(Function.BOUNDED_RELU)) + floats(high, low)


def window(geometry: Window, batch: int, channels: int) -> bytes:
    """The geometry of a sliding window."""
    return ints(
        *geometry.image,
        channels,
        *geometry.output,
        batch * math.prod(geometry.output),
        *geometry.kernel,
        *geometry.stride,
        *geometry.dilation,
        *geometry.before,
    )
