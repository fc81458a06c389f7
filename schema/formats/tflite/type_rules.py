"""Which types LiteRT's kernels take, and the conversions around a layer that has others."""

import numpy as np

from atrous.schema.formats.tflite.records import TYPE_CODES
from atrous.schema.ir.graph import Port
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.passes.decompose import types
from atrous.schema.passes.rewriter import Result, Rewriter
from atrous.schema.tensors import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    Quantization,
    TensorInfo,
)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COMPARISONS = _names("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL")
_ANY_TYPE = _names("RESHAPE SQUEEZE EXPAND_DIMS SHAPE RANK")
_MOVERS = _names(
    "BROADCAST_TO CONCATENATION GATHER GATHER_ND REVERSE_V2 SELECT_V2 SLICE STRIDED_SLICE TILE "
    "TRANSPOSE"
)
_NUMBER_MOVERS = _names(
    "BATCH_TO_SPACE_ND DEPTH_TO_SPACE MAXIMUM MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX "
    "REDUCE_MIN SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT_V"
)
_WIDE_INTEGERS = _COMPARISONS | _NUMBER_MOVERS | _MOVERS
_WIDE_INTEGERS |= _names("ADD FILL FLOOR_MOD MUL NEG RANGE REDUCE_PROD SCATTER_ND SUB SUM")

# Besides float32: the operators for each type of plain numbers.
_PLAIN = {
    BOOL: _MOVERS
    | _names("EQUAL NOT_EQUAL FILL LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY"),
    INT32: _WIDE_INTEGERS
    | _names("ABS ARG_MAX ARG_MIN DIV FLOOR_DIV SIGN SPLIT SQUARED_DIFFERENCE"),
    INT64: _WIDE_INTEGERS,
}
# On quantized tensors, these need one scale throughout, and requantizing first changes nothing.
_SELECTING = (_MOVERS | _NUMBER_MOVERS | _names("MAX_POOL_2D RESIZE_NEAREST_NEIGHBOR SPLIT")) - {
    "SELECT_V2"
}
# These need one scale too, but would then round twice.
_BLENDING = _names("AVERAGE_POOL_2D RESIZE_BILINEAR")
_RESCALING = _names(
    "ADD ARG_MAX ARG_MIN GELU HARD_SWISH LEAKY_RELU MEAN MUL PRELU RELU RELU6 RELU_0_TO_1 "
    "RELU_N1_TO_1 SUB"
)
_RESCALING_INT8 = _names("BATCH_MATMUL ELU SQUARED_DIFFERENCE")
# The one scale and uint8 zero point that each of these writes.
_FIXED_OUTPUT = {
    "L2_NORMALIZATION": (1 / 128, 128),
    "LOG_SOFTMAX": (1 / 16, 255),
    "LOGISTIC": (1 / 256, 0),
    "SOFTMAX": (1 / 256, 0),
    "TANH": (1 / 128, 128),
}
# The axis of the weights along which their scales may differ.
_CHANNEL_AXIS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
_BIAS_SCALE_TOLERANCE = 1e-5


def with_kernel_types(rewriter: Rewriter, name: str) -> Result | None:
    """None if LiteRT has a kernel for operator ``name`` on these tensors; else an equivalent."""
    infos = [*types.numeric_inputs(rewriter).values(), *types.numeric_outputs(rewriter)]
    for info in (*filter(None, rewriter.inputs), *rewriter.outputs):
        if info.dtype not in TYPE_CODES or info.dtype == np.uint64:
            rewriter.refuse(f"LiteRT cannot compute with {info.dtype.name} values")
    if name in ("CAST", "QUANTIZE", "DEQUANTIZE"):
        return _conversion(rewriter)
    if name in _CHANNEL_AXIS:
        return _weighted(rewriter, name)
    if name in ("SHAPE", "RANK", "ARG_MAX", "ARG_MIN") and not _is_index_type(rewriter, name):
        index = rewriter.add(rewriter.op, rewriter.x, like=TensorInfo((), INT32))
        return types.converted(rewriter, index, TensorInfo((), INT32), rewriter.output)
    if name in ("SHAPE", "RANK") or (name in _ANY_TYPE and _uniform(infos)):
        return None
    if any(info.quantization for info in infos):
        return _quantized(rewriter, name, infos)
    return _plain(rewriter, name, infos)


def _uniform(infos: list[TensorInfo]) -> bool:
    return len({(info.dtype, info.quantization) for info in infos}) == 1


def _is_index_type(rewriter: Rewriter, name: str) -> bool:
    allowed = (INT32,) if name == "RANK" else (INT32, INT64)
    return rewriter.output.dtype in allowed and not rewriter.output.quantization


def _is_8_bit(info: TensorInfo) -> bool:
    per_tensor = info.quantization and info.quantization.axis is None
    return bool(per_tensor) and info.dtype in (INT8, UINT8)


def _plain(rewriter: Rewriter, name: str, infos: list[TensorInfo]) -> Result | None:
    dtype = np.result_type(*(info.dtype for info in infos))
    takes_floats = not name.startswith(("LOGICAL", "REDUCE_A"))
    if name in _PLAIN.get(dtype, ()) or name in _ANY_TYPE or (dtype == FLOAT32 and takes_floats):
        return None if _uniform(infos) else types.in_float(rewriter, dtype)
    if not takes_floats:
        return types.in_float(rewriter, BOOL)
    narrow = dtype.kind in "biu" and (dtype.itemsize < 4 or dtype == INT64)
    return types.in_float(rewriter, INT32 if narrow and name in _PLAIN[INT32] else FLOAT32)


def _quantized(rewriter: Rewriter, name: str, infos: list[TensorInfo]) -> Result | None:
    # A split cannot take on the scales of all its pieces beforehand.
    output = infos[0] if len(rewriter.outputs) > 1 else infos[-1]
    if name in _SELECTING | _ANY_TYPE and _is_8_bit(output):
        joins_bytes = name == "CONCATENATION" and all(
            _is_8_bit(info) and info.dtype == UINT8 for info in infos
        )
        return None if _uniform(infos) or joins_bytes else types.in_type(rewriter, output)
    if not all(_is_8_bit(info) and info.dtype == output.dtype for info in infos):
        return types.in_float(rewriter)
    scale, zero_point = _FIXED_OUTPUT.get(name, (0, 0))
    fixed = Quantization.per_tensor(scale, zero_point - 128 * (output.dtype == INT8))
    native = (
        name in _RESCALING
        or (name in _RESCALING_INT8 and output.dtype == INT8)
        or (name in _BLENDING and _uniform(infos))
        or output.quantization == fixed
    )
    return None if native else types.in_float(rewriter)


def _conversion(rewriter: Rewriter) -> Result | None:
    source, target = rewriter.info(), rewriter.output
    if target.quantization:
        if target.dtype not in (INT8, UINT8, INT16):
            rewriter.refuse(f"LiteRT cannot quantize to {target.dtype.name}")
        direct = source.dtype == FLOAT32 or (_is_8_bit(source) and _is_8_bit(target))
        wanted: type = Quantize
    elif source.quantization:
        if source.value is not None and source.dtype not in (INT8, UINT8):
            return rewriter.constant(target.from_real(source.to_real(source.value)))
        if source.dtype not in (INT8, UINT8, INT16):
            rewriter.refuse(f"LiteRT cannot dequantize {source.dtype.name}")
        direct, wanted = target.dtype == FLOAT32, Dequantize
    else:
        widens = (source.dtype, target.dtype) == (FLOAT16, FLOAT32)
        direct, wanted = True, Dequantize if widens else Cast
    if not direct:
        real = TensorInfo((), FLOAT32)
        return types.converted(
            rewriter, types.converted(rewriter, rewriter.x, source, real), real, target
        )
    return None if isinstance(rewriter.op, wanted) else rewriter.add(wanted(), rewriter.x)


def _weighted(rewriter: Rewriter, name: str) -> Result | None:
    x, weights, bias, y = rewriter.info(0), rewriter.info(1), rewriter.inputs[2], rewriter.output
    channels = weights.shape[_CHANNEL_AXIS[name]]
    if all(info.dtype == FLOAT32 for info in (x, weights, bias or y, y)):
        if bias and bias.rank != 1:
            return _with_bias(rewriter, rewriter.reshape(rewriter.port(2), (channels,)))
        needs_bias = bias is None and name.endswith("CONV_2D")
        return (
            _with_bias(rewriter, rewriter.constant(np.zeros(channels, FLOAT32)))
            if needs_bias
            else None
        )
    if not _has_integer_kernel(x, weights, y, _CHANNEL_AXIS[name]):
        return types.in_float(rewriter)
    assert x.quantization
    assert weights.quantization
    scales = np.float32(x.quantization.scale) * np.array(weights.quantization.scales, FLOAT32)
    if _fits_accumulator(bias, scales) if bias else not name.endswith("CONV_2D"):
        return None
    if bias and bias.value is None:
        return types.in_float(rewriter)
    real = (
        bias.to_real(bias.value).ravel() if bias and bias.value is not None else np.zeros(channels)
    )
    if not (np.abs(real) < scales.astype(np.float64) * 2**30).all():
        return types.in_float(rewriter)
    axis = None if weights.quantization.axis is None else 0
    quantization = Quantization(tuple(scales.tolist()), (0,) * len(scales), axis)
    return _with_bias(rewriter, rewriter.constant(quantization.quantize(real, INT32), quantization))


def _has_integer_kernel(x: TensorInfo, weights: TensorInfo, y: TensorInfo, axis: int) -> bool:
    scales = weights.quantization
    if not (scales and _is_8_bit(x) and _is_8_bit(y) and x.dtype == weights.dtype == y.dtype):
        return False
    if x.dtype == UINT8:
        return scales.axis is None
    return scales.axis in (None, axis) and not any(scales.zero_points)


def _fits_accumulator(bias: TensorInfo, scales: np.ndarray) -> bool:
    stored = bias.quantization
    if stored is None or bias.dtype != INT32 or bias.rank != 1 or any(stored.zero_points):
        return False
    return len(stored.scales) == len(scales) and bool(
        np.allclose(stored.scales, scales, rtol=_BIAS_SCALE_TOLERANCE, atol=0)
    )


def _with_bias(rewriter: Rewriter, bias: Port) -> Port:
    return rewriter.add(rewriter.layer.op, rewriter.x, rewriter.port(1), bias)
