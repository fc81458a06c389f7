"""TensorInfo tables, to and from shapes, types and quantizations."""

import math
from typing import NamedTuple

import numpy as np

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.flatbuffer.schema import Values
from atrous.schema.layers.normalization import Softmax
from atrous.schema.tensors import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    Dimensions,
    DType,
    Quantization,
    TensorInfo,
)

MAX_RANK = 5
UNKNOWN, SHAPED, SCALAR = range(3)  # TensorInfo.dimensionality
SOFTMAX_QUANTIZATION = Softmax().fixed_quantization(UINT8)  # Arm NN forces it on every such one

# Where a type has several names, the first is the one to write.
_DTYPES = {
    "Float32": FLOAT32,
    "Float16": FLOAT16,
    "QAsymmU8": UINT8,
    "QAsymmS8": INT8,
    "QSymmS16": INT16,
    "Signed32": INT32,
    "Signed64": INT64,
    "Boolean": BOOL,
    "QSymmS8": INT8,
    "QuantisedAsymm8": UINT8,
    "QuantisedSymm16": INT16,
}
_NAMES = {dtype: name for name, dtype in reversed(_DTYPES.items())}


class StoredType(NamedTuple):
    """A tensor's TensorInfo table, and the type and quantization that it was read as."""

    info: Values
    dtype: DType
    quantization: Quantization | None


def can_store(tensor: TensorInfo) -> bool:
    """Whether the format has the tensor's type. Its per-axis quantization has no zero points."""
    grid = tensor.quantization
    return tensor.dtype in _NAMES and not (grid and grid.axis is not None and any(grid.zero_points))


def is_plain_narrow(tensor: TensorInfo) -> bool:
    """Whether it holds plain 8- or 16-bit integers, which a file has as quantized by 1."""
    return tensor.dtype in (INT8, UINT8, INT16) and tensor.quantization is None


def storable_shape(shape: Dimensions) -> Dimensions:
    """The shape that a file holds: one axis for a scalar, or for a rank past the limit."""
    return shape if 1 <= len(shape) <= MAX_RANK else (math.prod(shape),)


def stored_dtype(info: Values) -> DType:
    """The element type of a TensorInfo table."""
    if info["dataType"] not in _DTYPES:
        raise ModelError(f"its data type {info['dataType']} is unknown")
    return _DTYPES[info["dataType"]]


def stored_shape(info: Values) -> Dimensions | None:
    """The shape of a TensorInfo table; None if its rank or any size is unknown."""
    if info["dimensionality"] == SCALAR:
        return ()
    if info["dimensionality"] == UNKNOWN or not all(info["dimensionSpecificity"] or ()):
        return None
    shape: Dimensions = info["dimensions"] or ()
    if len(shape) > limits.MAX_RANK:
        raise ModelError(f"a tensor has rank {len(shape)}; the limit is {limits.MAX_RANK}")
    return shape


def read_type(info: Values, *, is_bias: bool = False) -> StoredType:
    """The type of a TensorInfo table. Outside a bias, Signed32 of scale 1 is plain integers."""
    dtype, scale, offset = stored_dtype(info), info["quantizationScale"], info["quantizationOffset"]
    quantization = None
    if dtype.kind in "iu" and dtype != INT64:
        if scales := info["quantizationScales"]:
            quantization = Quantization(scales, (0,) * len(scales), info["quantizationDim"])
        elif dtype != INT32 or (scale != 0 and (is_bias or (scale, offset) != (1, 0))):
            quantization = Quantization.per_tensor(scale, offset)
    return StoredType(info, dtype, quantization)


def write_info(
    tensor: TensorInfo, stored_type: StoredType | None = None, *, symmetric: bool = False
) -> Values:
    """The table for a tensor, with its type as it was stored, if that still means the same.

    ``symmetric`` asks for QSymmS8, which Arm NN wants for some weights, where it can be had.
    """
    # Nearly every layer of Arm NN infers [1] for a scalar, and refuses another stored shape.
    was_scalar = stored_type and stored_type.info["dimensionality"] == SCALAR
    sizes = storable_shape(tensor.shape)
    shape: Values = {
        "dimensions": sizes,
        "dimensionality": SCALAR if was_scalar and sizes == (1,) else SHAPED,
    }
    if stored_type and stored_type.info["dimensionSpecificity"]:
        shape["dimensionSpecificity"] = (True,) * len(sizes)
    quantization = tensor.quantization
    per_axis = {}
    if quantization and quantization.axis is not None:
        per_axis = {"quantizationScales": quantization.scales, "quantizationDim": quantization.axis}
    if (
        stored_type
        and stored_type.dtype == tensor.dtype
        and _same_numbers(stored_type.quantization, quantization)
    ):
        return stored_type.info | shape | per_axis
    name = _NAMES[tensor.dtype]
    if quantization is None:
        # Arm NN has no plain narrow integers: they become quantized with a scale of 1.
        return {"dataType": name, "quantizationScale": float(name.startswith("Q"))} | shape
    if tensor.dtype == INT8 and (per_axis or symmetric) and not any(quantization.zero_points):
        name = "QSymmS8"
    numbers = {
        "quantizationScale": float(np.float32(quantization.scale)),
        "quantizationOffset": quantization.zero_point,
    }
    return {"dataType": name} | numbers | shape | per_axis


def _same_numbers(one: Quantization | None, other: Quantization | None) -> bool:
    """Whether they are equal but for the axis, which moves when weights are reordered."""
    if one is None or other is None:
        return one is other
    return (one.scales, one.zero_points, one.axis is None) == (
        other.scales,
        other.zero_points,
        other.axis is None,
    )
