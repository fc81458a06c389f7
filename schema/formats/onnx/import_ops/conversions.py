"""Casts, and conversions to and from quantized integers."""

import numpy as np

from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.formats.onnx.import_scope import Static, UnsupportedError, Value
from atrous.schema.formats.onnx.protos import FOREIGN, dtype_of, is_native
from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Function
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.elementwise import Binary, Unary
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.tensors import FLOAT16, FLOAT32, INT8, UINT8, DType, Quantization


@imports("Cast", "CastLike")
def _cast(node: ImportContext) -> Value:
    if node.operator == "CastLike" and not node.info(1):
        raise UnsupportedError("the type of its input is not known")
    dtype = dtype_of(node.integer("to")) if node.operator == "Cast" else node.dtype(1)
    if not is_native(dtype):
        raise UnsupportedError("no layer computes with its type")
    static = node.static(0)
    if static is None:
        return node.cast(node.input(), dtype)
    if static.dtype == dtype:
        return static
    if (static.dtype, dtype) == (FLOAT16, FLOAT32):
        return Static(static.values, widened_to=dtype, stored_name=static.name)
    with np.errstate(all="ignore"):
        return Static(static.values.astype(dtype))


def stated_quantization(node: ImportContext) -> Quantization | None:
    """The quantization of a QuantizeLinear or DequantizeLinear, if a tensor can carry it.

    Its axis may still count from the end.
    """
    scale, zero_point = node.static(1), node.static(2)
    if not scale or (node.has(2) and not zero_point) or node.integer("block_size", 0):
        return None
    if scale.dtype.kind != "f" or (zero_point and not _is_integer(zero_point.dtype)):
        return None
    scales = scale.values.ravel()
    offsets = zero_point.values.ravel().astype(int) if zero_point else np.zeros(scales.size, int)
    if offsets.size != scales.size or not scales.size or not (np.isfinite(scales).all()):
        return None
    if scales.min() < 0 or (scales.size == 1 and not scales[0]):
        return None
    axis = node.integer("axis", 1) if scales.size > 1 else None
    return Quantization(tuple(scales.tolist()), tuple(offsets.tolist()), axis)


def _is_integer(dtype: DType) -> bool:
    return dtype != FOREIGN and "int" in str(dtype).lower()  # the 4-bit types too


def _fitted(node: ImportContext, quantization: Quantization | None) -> Quantization | None:
    if quantization is None or quantization.axis is None:
        return quantization
    axis, info = node.axis(quantization.axis, node.rank()), node.info()
    if info and info.shape[axis] != len(quantization.scales):
        raise node.fault(f"it has {len(quantization.scales)} scales for {info.shape[axis]} entries")
    return Quantization(quantization.scales, quantization.zero_points, axis)


@imports("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize(node: ImportContext) -> Value:
    stated = node.integer("output_dtype", 0)
    dtype = node.dtype(2) if node.has(2) else dtype_of(stated) if stated else UINT8
    if dtype.kind not in "iu" or not all(map(is_native, (node.dtype(0), node.dtype(1)))):
        raise UnsupportedError("no layer computes with its type")
    quantization, static = _fitted(node, stated_quantization(node)), node.static(0)
    carried = quantization if node.scope.quantizations.get(node.proto.output[0]) else None
    if static and quantization:
        with np.errstate(all="ignore"):
            return Static(quantization.quantize(static.values, dtype, ties_to_even=True), carried)
    if carried:
        op = Quantize(ties_to_even=True)
        return node.add(op, node.input(), dtype=dtype, quantization=quantization)
    # Something reads these integers as they are, so they carry no scale.
    steps = node.binary(Binary.DIV, node.cast(node.input(), FLOAT32), _spread(node, 1))
    steps = node.unary(Unary.ROUND, steps)
    steps = node.binary(Binary.ADD, steps, _spread(node, 2)) if node.has(2) else steps
    limits = np.iinfo(dtype)
    clamped = node.activation(Function.BOUNDED_RELU, steps, float(limits.max), float(limits.min))
    return node.cast(clamped, dtype)


@imports("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize(node: ImportContext) -> Value:
    stated = node.integer("output_dtype", 0)
    dtype, static = dtype_of(stated) if stated else node.dtype(1), node.static(0)
    if dtype.kind != "f" or (node.info() and not _is_integer(node.dtype())):
        raise UnsupportedError("no layer computes with its type")
    quantization = _fitted(node, stated_quantization(node))
    if static and quantization:
        if is_native(static.dtype):
            return Static(static.stored, quantization, dtype, stored_name=static.name)
        return Static(static.stored.astype(INT8), quantization, dtype)
    if quantization and node.scope.quantizations.get(node.proto.input[0]):
        return node.add(Dequantize(), node.input(), dtype=dtype)
    if static and all(node.static(index) for index in (1, 2) if node.has(index)):
        return _dequantized_in_blocks(node, static, dtype)
    steps = node.cast(node.input(), FLOAT32)
    steps = node.binary(Binary.SUB, steps, _spread(node, 2)) if node.has(2) else steps
    return node.cast(node.binary(Binary.MUL, steps, _spread(node, 1)), dtype)


def _spread(node: ImportContext, index: int) -> Port:
    """The scales or zero points, as floats that broadcast against the input."""
    if node.integer("block_size", 0) or not is_native(node.dtype(index)):
        raise UnsupportedError("it is quantized in blocks, or to 4 bits")
    values, info = node.cast(node.input(index), FLOAT32), node.info(index)
    if not info or info.size == 1:
        return node.add(Reshape(()), values) if info and info.rank else values
    later = node.rank() - 1 - node.axis(node.integer("axis", 1), node.rank())
    return node.add(Reshape((-1, *[1] * later)), values)


def _dequantized_in_blocks(node: ImportContext, static: Static, dtype: DType) -> Static:
    stored, block = static.stored, node.integer("block_size", 0)
    factors = [node.known(index, "scale") for index in (1, 2) if node.has(index)]
    if block < 1 or any(each.ndim != stored.ndim or each.dtype == FOREIGN for each in factors):
        raise UnsupportedError("its scales are not usable")
    axis = node.axis(node.integer("axis", 1), stored.ndim)
    blocks = np.arange(stored.shape[axis]) // block
    try:
        scale, *offset = (each.astype(FLOAT32).take(blocks, axis) for each in factors)
        return Static(((stored.astype(FLOAT32) - sum(offset)) * scale).astype(dtype))
    except (IndexError, ValueError):
        raise node.fault("its scales do not go with its blocks") from None
