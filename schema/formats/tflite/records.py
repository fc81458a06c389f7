"""Decoding of tensor records and operator codes: shapes, types, values and names."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.tflite.container import names_of
from atrous.schema.tensors import Array, Dimensions, DType, Quantization, format_shape

OPERATOR_NAMES = names_of(schema.BuiltinOperator)
TYPE_NAMES = names_of(schema.TensorType)
_PLAIN_TYPES = "bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64"
TYPE_CODES: dict[DType, int] = {
    np.dtype(name): getattr(schema.TensorType, name.upper()) for name in _PLAIN_TYPES.split()
}
_DTYPES = {code: dtype for dtype, code in TYPE_CODES.items()}
_DTYPES[schema.TensorType.INT4] = np.dtype(np.int8)
_MAX_DENSIFIED_ELEMENTS = 2**28


class UnsupportedError(Exception):
    """Why an operator or tensor has no layer type here, and so is imported as an opaque layer."""


def text(raw: bytes | None) -> str:
    """A stored string, decoded."""
    return (raw or b"").decode(errors="replace")


def numbers(vector: Any) -> tuple[Any, ...]:
    """A stored vector as Python numbers; none if it is absent."""
    return () if vector is None else tuple(np.asarray(vector).tolist())


def pick(records: Sequence[Any] | None, index: int, what: str) -> Any:
    """The record at an index that the file gives, or ModelError if there is none."""
    if records is None or not 0 <= index < len(records):
        raise ModelError(f"it is damaged: it refers to {what} {index}, which does not exist")
    return records[index]


def operator_name(code: Any) -> str:
    """The name of a builtin operator, such as CONV_2D, or that of a custom one."""
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number == schema.BuiltinOperator.CUSTOM:
        return text(code.customCode) or "CUSTOM"
    return OPERATOR_NAMES.get(number, f"operator {number}")


def dynamic_axes(record: Any) -> set[int]:
    """The axes that a tensor's signature gives as -1."""
    return {axis for axis, size in enumerate(numbers(record.shapeSignature)) if size < 0}


def shape_of(record: Any) -> Dimensions:
    """A tensor's stored shape."""
    if record.shape is not None and len(record.shape) > limits.MAX_RANK:
        raise ModelError(
            f"tensor '{text(record.name)}' has rank {len(record.shape)}; "
            f"the limit is {limits.MAX_RANK}"
        )
    return numbers(record.shape)


def type_of(record: Any) -> tuple[DType, Quantization | None]:
    """A tensor's type and quantization, or UnsupportedError."""
    if record.type not in _DTYPES:
        name = TYPE_NAMES.get(record.type, f"type {record.type}")
        raise UnsupportedError(f"it has {name.lower()} values")
    dtype, stored = _DTYPES[record.type], record.quantization
    if stored is None or dtype.kind not in "iu":
        return dtype, None
    if stored.detailsType:
        raise UnsupportedError("it has blockwise or custom quantization")
    scales, zero_points = numbers(stored.scale), numbers(stored.zeroPoint) or (0,)
    if not any(scales):
        return dtype, None
    if len(scales) == 1:
        return dtype, Quantization.per_tensor(scales[0], zero_points[0])
    # Older converters gave a depthwise bias the axis of its weights.
    axis = 0 if len(shape_of(record)) == 1 else stored.quantizedDimension
    return dtype, Quantization(scales, zero_points, axis)


def value_of(record: Any, data: Array) -> Array:
    """A constant's values: a view of the file, unless they are packed, sparse or misaligned."""
    dtype, shape = type_of(record)[0], shape_of(record)
    if record.sparsity is not None:
        return _densify(record, data, dtype, shape)
    count = math.prod(shape)
    packed = record.type == schema.TensorType.INT4
    needed = (count + 1) // 2 if packed else count * dtype.itemsize
    if min(shape, default=0) < 0 or data.size < needed:
        raise ModelError(
            f"it is damaged: tensor '{text(record.name)}' is {format_shape(shape)} {dtype.name}, "
            f"but has {data.size} bytes of data"
        )
    if packed:
        signed = data[:needed].view(np.int8)
        return np.stack([signed << 4 >> 4, signed >> 4], -1).ravel()[:count].reshape(shape)
    try:
        return np.require(data[:needed].view(dtype).reshape(shape), requirements="A")
    except ValueError:  # empty, with other sizes whose product overflows
        raise ModelError(f"it is damaged: tensor '{text(record.name)}' is too large") from None


def _densify(record: Any, data: Array, dtype: DType, shape: Dimensions) -> Array:
    if math.prod(shape) > _MAX_DENSIFIED_ELEMENTS or record.type == schema.TensorType.INT4:
        raise UnsupportedError("it is sparse, and too large or of 4 bits")
    try:
        dense = np.zeros(shape, dtype)
        dense[_sparse_coordinates(record.sparsity, shape)] = data.view(dtype)
    except (ValueError, IndexError, TypeError, AttributeError, KeyError) as error:
        message = f"it is damaged: the sparse tensor '{text(record.name)}' is inconsistent"
        raise ModelError(message) from error
    return dense


def _sparse_coordinates(sparsity: Any, shape: Dimensions) -> tuple[Array, ...]:
    """Each level of the traversal is dense or in compressed rows; block axes come last."""
    order = numbers(sparsity.traversalOrder)
    levels: list[Array] = []
    count = 1
    for level in sparsity.dimMetadata:
        if level.format == schema.DimensionType.DENSE:
            if count * level.denseSize > math.prod(shape):
                raise ValueError(level.denseSize)
            repeats, indices = level.denseSize, np.tile(np.arange(level.denseSize), count)
        else:
            repeats = np.diff(level.arraySegments.values.astype(np.int64))
            indices = level.arrayIndices.values.astype(np.int64)
            if repeats.sum() != len(indices):
                raise ValueError(repeats)
        levels = [*(np.repeat(each, repeats) for each in levels), indices]
        count = len(indices)
    by_axis = dict(zip(order, levels, strict=True))
    for block, axis in enumerate(numbers(sparsity.blockMap), len(shape)):
        size = sparsity.dimMetadata[order.index(block)].denseSize
        by_axis[axis] = by_axis[axis] * size + by_axis[block]
    return tuple(by_axis[axis] for axis in range(len(shape)))
