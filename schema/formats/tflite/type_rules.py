"""Type rules: which types LiteRT's kernels take, and conversions for a layer that has others."""

import numpy as np

from atrous.schema.formats.tflite.origin import FileOrigin
from atrous.schema.formats.tflite.records import TYPE_CODES
from atrous.schema.ir.graph import Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.bitwise import Bitwise
from atrous.schema.layers.conversion import Cast, Conversion, Dequantize, Quantize
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.weighted import Weighted, bias_quantization
from atrous.schema.passes.decompose import types
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.rewriter import Result, Rewriter, is_a
from atrous.schema.tensors import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    DType,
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
    "REDUCE_MIN SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT_V TOPK_V2"
)
_WIDE_INTEGERS = _COMPARISONS | _NUMBER_MOVERS | _MOVERS
_WIDE_INTEGERS |= _names(
    "ADD CUMSUM REVERSE_SEQUENCE FILL FLOOR_MOD MUL NEG RANGE REDUCE_PROD SCATTER_ND SUB SUM"
)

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
# These take any scales.
_RESCALING = _names("ADD GELU LEAKY_RELU MEAN MUL RELU RELU6 SUB")
_RESCALING_8_BIT = _RESCALING | _names("ARG_MAX ARG_MIN HARD_SWISH PRELU RELU_0_TO_1 RELU_N1_TO_1")
_ANY_SCALES = {
    UINT8: _RESCALING_8_BIT,
    INT8: _RESCALING_8_BIT | _names("ABS BATCH_MATMUL ELU SQUARED_DIFFERENCE SUM"),
    INT16: _RESCALING | _names("ABS BATCH_MATMUL SUM"),
}
# No int16 kernel or, for RESIZE_BILINEAR, one that is dozens of steps off.
_NOT_INT16 = _names("DEPTH_TO_SPACE L2_NORMALIZATION LOG_SOFTMAX RESIZE_BILINEAR SPACE_TO_DEPTH")
_DYNAMIC_RANGE = _names("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED")
_BIAS_SCALE_TOLERANCE = 1e-5
# The type of the bias for each type of input, and the largest that leaves the sums some room.
_BIAS = {INT8: (INT32, 2**30), UINT8: (INT32, 2**30), INT16: (INT64, 2**46)}
_MOST_GAIN = 128  # of the products' scale over the output's; XNNPACK fails from twice this
_NAMED_IN_A_NOTE = 3


def with_kernel_types(rw: Rewriter[Operation], name: str, was: Resolved | None) -> Result | None:
    """The layer in types that LiteRT's operator ``name`` has a kernel for; None if it has them.

    ``was`` is the layer as a file had it, which shows kernels that are not listed here.
    """
    if was and _types(was) == _types(rw.resolved):
        return None
    if isinstance(rw.op, Bitwise):
        return None
    if name == "WHERE":
        return (
            None
            if rw.info().dtype in (BOOL, FLOAT32) and not rw.info().quantization
            else types.in_float(rw)
        )
    if is_a(rw, DetectionPostProcess):
        return _detection(rw)
    infos = [*types.numeric_inputs(rw).values(), *types.numeric_outputs(rw)]
    for info in (*filter(None, rw.inputs), *rw.outputs):
        if info.dtype not in TYPE_CODES or info.dtype == np.uint64:
            rw.refuse(f"LiteRT cannot compute with {info.dtype.name} values")
    if name in ("CAST", "QUANTIZE", "DEQUANTIZE"):
        return _conversion(rw)
    if is_a(rw, Weighted) and not name.startswith("CONV_3D"):
        return _weighted(rw, name, was)
    if name in ("SHAPE", "RANK", "ARG_MAX", "ARG_MIN") and not _is_index_type(rw, name):
        index = rw.add(rw.op, rw.x, like=TensorInfo((), INT32))
        return types.converted(rw, index, TensorInfo((), INT32), rw.output)
    is_copy = name in _ANY_TYPE and _uniform(infos) and not has_16_bit_offset(infos[0])
    if name in ("SHAPE", "RANK") or is_copy:
        return None
    if any(info.quantization for info in infos):
        return _quantized(rw, name, infos)
    return _plain(rw, name, infos)


def _uniform(infos: list[TensorInfo]) -> bool:
    return len({(info.dtype, info.quantization) for info in infos}) == 1


def _is_index_type(rw: Rewriter[Operation], name: str) -> bool:
    allowed = (INT32,) if name == "RANK" else (INT32, INT64)
    return rw.output.dtype in allowed and not rw.output.quantization


def _types(layer: Resolved) -> list[object]:
    return [info and (info.dtype, info.quantization) for info in (*layer.inputs, *layer.outputs)]


def has_16_bit_offset(info: TensorInfo) -> bool:
    """Whether a tensor is quantized to 16 bits, but not as int16 with zero point 0."""
    if info.quantization is None or info.dtype.itemsize != 2:
        return False
    return info.dtype != INT16 or any(info.quantization.zero_points)


def _has_kernels(info: TensorInfo) -> bool:
    """Whether a tensor is quantized as LiteRT's integer kernels take their data."""
    per_tensor = info.quantization and info.quantization.axis is None
    return bool(per_tensor) and info.dtype in _ANY_SCALES and not has_16_bit_offset(info)


def _is_dynamic_range(layer: Resolved) -> bool:
    """Whether it is a float layer with quantized weights."""
    x, weights, *_ = (*layer.inputs, None, None)
    multiplies = isinstance(layer.op, Weighted | BatchMatMul)
    return bool(multiplies and x and weights and x.dtype == FLOAT32 and weights.quantization)


def _plain(rw: Rewriter[Operation], name: str, infos: list[TensorInfo]) -> Result | None:
    dtype = np.result_type(*(info.dtype for info in infos))
    takes_floats = not name.startswith(("LOGICAL", "REDUCE_A"))
    if name in _PLAIN.get(dtype, ()) or name in _ANY_TYPE or (dtype == FLOAT32 and takes_floats):
        return None if _uniform(infos) else types.in_float(rw, dtype)
    if not takes_floats:
        return types.in_float(rw, BOOL)
    narrow = dtype.kind in "biu" and (dtype.itemsize < 4 or dtype == INT64)
    return types.in_float(rw, INT32 if narrow and name in _PLAIN[INT32] else FLOAT32)


def _quantized(rw: Rewriter[Operation], name: str, infos: list[TensorInfo]) -> Result | None:
    # A split cannot take on the scales of all its pieces beforehand.
    output = infos[0] if len(rw.outputs) > 1 else infos[-1]
    if not _has_kernels(output) or (output.dtype == INT16 and name in _NOT_INT16):
        return types.in_float(rw)
    if name in _SELECTING | _ANY_TYPE:
        joins_bytes = name == "CONCATENATION" and all(
            _has_kernels(info) and info.dtype == UINT8 for info in infos
        )
        return None if _uniform(infos) or joins_bytes else types.in_type(rw, output)
    native = all(_has_kernels(info) and info.dtype == output.dtype for info in infos) and (
        (name in _ANY_SCALES[output.dtype] and _can_rescale(name, infos))
        or (name in _BLENDING and _uniform(infos))
        or output.quantization == rw.op.fixed_quantization(output.dtype)
    )
    return None if native else types.in_float(rw)


def _can_rescale(name: str, infos: list[TensorInfo]) -> bool:
    """Whether the scales are within the kernel's reach. Past it, ADD and SUB abort the process."""
    *given, result = (info.quantization.scale for info in infos if info.quantization)
    most = 2**14 if infos[-1].dtype == INT16 else 2**19
    return name not in ("ADD", "SUB") or max(given) < most * result


def _conversion(rw: Rewriter[Operation]) -> Result | None:
    source, target = rw.info(), rw.output
    if target.quantization:
        if target.dtype.itemsize > 2:
            rw.refuse(f"LiteRT cannot quantize to {target.dtype.name}")
        mixed = {source.dtype, target.dtype} == {UINT8, INT16}
        requantizes = _has_kernels(source) and _has_kernels(target) and not mixed
        direct = source.dtype == FLOAT32 or requantizes
        wanted: type = Quantize
    elif source.quantization:
        if source.value is not None and source.dtype not in (INT8, UINT8):
            return rw.constant(target.from_real(source.to_real(source.value)))
        if source.dtype.itemsize > 2:
            rw.refuse(f"LiteRT cannot dequantize {source.dtype.name}")
        direct, wanted = target.dtype == FLOAT32, Dequantize
    else:
        widens = (source.dtype, target.dtype) == (FLOAT16, FLOAT32)
        direct, wanted = True, Dequantize if widens else Cast
    if not direct:
        real = TensorInfo((), FLOAT32)
        return types.converted(rw, types.converted(rw, rw.x, source, real), real, target)
    return None if isinstance(rw.op, wanted) else rw.add(wanted(), rw.x)


def _weighted(rw: Rewriter[Weighted], name: str, was: Resolved | None) -> Result | None:
    x, weights, bias, y = rw.info(0), rw.info(1), rw.inputs[2], rw.output
    axis = rw.op.filter_axis
    channels, needs_bias = weights.shape[axis], name.endswith("CONV_2D")
    # Such a kernel quantizes its input as it runs, so only a layer that had one gets one.
    stays_dynamic_range = (
        was and _is_dynamic_range(was) and name in _DYNAMIC_RANGE and _is_symmetric(weights, axis)
    )
    floats = (x, y, bias or y, y if stays_dynamic_range else weights)
    if all(info.dtype == FLOAT32 for info in floats):
        if bias and bias.rank != 1:
            return _with_bias(rw, rw.reshape(rw.port(2), (channels,)))
        if bias is None and needs_bias:
            return _with_bias(rw, rw.constant(np.zeros(channels, FLOAT32)))
        return None
    if not _has_integer_kernel(x, weights, y, axis):
        return types.in_float(rw)
    assert x.quantization
    assert weights.quantization
    assert y.quantization
    wanted, (dtype, largest) = (
        bias_quantization(x.quantization, weights.quantization),
        _BIAS[x.dtype],
    )
    if max(wanted.scales) >= _MOST_GAIN * y.quantization.scale:
        return types.in_float(rw)
    # Without an int64 bias, the int16 kernels may sum in 32 bits.
    if _fits_accumulator(bias, dtype, wanted) if bias else not (needs_bias or x.dtype == INT16):
        return None
    if bias and bias.value is None:
        return types.in_float(rw)
    real = (
        bias.to_real(bias.value).ravel() if bias and bias.value is not None else np.zeros(channels)
    )
    if not (np.abs(real) < np.array(wanted.scales) * largest).all():
        return types.in_float(rw)
    return _with_bias(rw, rw.constant(wanted.quantize(real, dtype), wanted))


def _is_symmetric(weights: TensorInfo, axis: int) -> bool:
    """Whether weights are int8 about 0, with one scale or one for each filter."""
    scales = weights.quantization
    if scales is None or weights.dtype != INT8:
        return False
    return scales.axis in (None, axis) and not any(scales.zero_points)


def _has_integer_kernel(x: TensorInfo, weights: TensorInfo, y: TensorInfo, axis: int) -> bool:
    if not (_has_kernels(x) and _has_kernels(y) and x.dtype == y.dtype):
        return False
    if x.dtype == UINT8:
        return weights.dtype == UINT8 and _has_kernels(weights)
    return _is_symmetric(weights, axis)


def _fits_accumulator(bias: TensorInfo, dtype: DType, wanted: Quantization) -> bool:
    stored = bias.quantization
    if stored is None or bias.dtype != dtype or bias.rank != 1 or any(stored.zero_points):
        return False
    return len(stored.scales) == len(wanted.scales) and bool(
        np.allclose(stored.scales, wanted.scales, rtol=_BIAS_SCALE_TOLERANCE, atol=0)
    )


def _with_bias(rw: Rewriter[Weighted], bias: Port) -> Port:
    return rw.add(rw.edited, rw.x, rw.port(1), bias)


def _detection(rw: Rewriter[DetectionPostProcess]) -> Result | None:
    """The layer in floats throughout, or uint8 throughout, and with a matrix of anchors."""
    if any(info.dtype != FLOAT32 for info in rw.outputs):
        return types.in_float(rw)
    dtypes = {info.dtype for info in rw.inputs if info}
    quantized = dtypes == {UINT8} and all(info and info.quantization for info in rw.inputs)
    if not quantized and dtypes != {FLOAT32}:
        return types.in_float(rw)
    if rw.info(2).rank == 2:
        return None
    anchors = rw.add(Reshape((-1, 4)), rw.port(2))
    return rw.add_several(rw.op, rw.x, rw.port(1), anchors, like=rw.outputs)


def note_lost_types(legalization: Legalization, file: FileOrigin | None) -> None:
    """Say which quantized layers are written in floats, and which lose their 4-bit weights."""
    original, network = legalization.original, legalization.network
    dequantized = {
        legalization.source_of(layer.id)
        for layer in network.order
        if isinstance(layer.op, Dequantize) and layer.id not in original.layers
    }
    floated, widened = [], []
    for layer in original.listed:
        now, was = original.resolved(layer.id), file and file.resolved_as_read(layer)
        if now is None or isinstance(layer.op, Conversion):
            continue
        if was and _is_dynamic_range(was) and _is_dynamic_range(now):
            written = network.resolved(layer.id) if layer.id in network.layers else None
            is_lost = layer.id in dequantized or bool(written and _has_float_weights(written))
        else:
            is_lost = layer.id in dequantized and any(info.quantization for info in now.outputs)
        if is_lost:
            floated.append(layer.id)
        if file and file.lost_4_bit_weights(layer):
            widened.append(layer.id)
    for layer_ids, text in (
        (floated, "Computed in float32, as LiteRT has no kernel for the types and scales"),
        (widened, "Edited 4-bit weights are stored in 8 bits"),
    ):
        if layer_ids:
            names = ", ".join(map(original.label, layer_ids[:_NAMED_IN_A_NOTE]))
            more = len(layer_ids[_NAMED_IN_A_NOTE:])
            legalization.notes.append(f"{text}: {names}{f' and {more} more' if more else ''}.")


def _has_float_weights(layer: Resolved) -> bool:
    weights = layer.inputs[1] if isinstance(layer.op, Weighted | BatchMatMul) else None
    return bool(weights and weights.dtype == FLOAT32)
