"""The layers that each operator becomes."""

import math
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.import_context import Reading
from atrous.schema.formats.tflite.operators import (
    DETECTION,
    PLAIN,
    POOLS,
    REDUCTIONS,
    resize_of,
    transposed_crop,
)
from atrous.schema.formats.tflite.records import UnsupportedError
from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.convolution import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.elementwise import Comparison, ElementwiseBinary, Select
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.indexing import Gather, Scatter, ScatterNd, Slice, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.normalization import Normalization, Softmax
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.recurrent import CellActivation, Lstm, UnidirectionalSequenceLstm
from atrous.schema.layers.reduction import ArgMinMax, Extreme, Mean, Reduce, Reduction
from atrous.schema.layers.reshaping import ExpandDims, Reshape, ReverseV2, Squeeze, Transpose
from atrous.schema.layers.resize import Coordinates, Interpolation
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Shape, Tile
from atrous.schema.tensors import INT32

Reader = Callable[[Reading], None]
READERS: dict[str, Reader] = {}
_MAX_DETECTION_OPTIONS = 4096  # bytes
_MAX_ONE_HOT_DEPTH = 2**22
# The operator's inputs, in the order of the layer's slots.
_LSTM_WEIGHTS = (*range(1, 9), *range(12, 16), *range(9, 12), *range(20, 24), 16, 17)
_CELL_ACTIVATIONS = {1: CellActivation.RELU, 3: CellActivation.RELU6, 4: CellActivation.TANH}


def reads(*names: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(names, reader))
        return reader

    return register


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


@reads(*PLAIN)
def _plain(r: Reading) -> None:
    op = PLAIN[r.kind]
    r.result(op, *map(r.port, range(len(op.slots))))


@reads("LEAKY_RELU")
def _leaky_relu(r: Reading) -> None:
    r.result(Activation(Function.LEAKY_RELU, r.options.alpha), r.port(0))


@reads("GELU")
def _gelu(r: Reading) -> None:
    r.result(Activation(Function.GELU_TANH if r.options.approximate else Function.GELU), r.port(0))


@reads("SOFTMAX")
def _softmax(r: Reading) -> None:
    r.result(Softmax(r.options.beta), r.port(0))


@reads("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(r: Reading) -> None:
    o = r.options
    r.result(Normalization(size=2 * o.radius + 1, alpha=o.alpha, beta=o.beta, k=o.bias), r.port(0))


@reads("CAST")
def _cast(r: Reading) -> None:
    ends = [r.index(0), *r.outputs]
    quantized = any(r.tensors.declared(index).quantization for index in ends)
    _require(not quantized, "it casts the stored integers of a quantized tensor")
    r.result(Cast(), r.port(0))


@reads("ADD_N")
def _add_n(r: Reading) -> None:
    total = r.port(0)
    for position in range(1, len(r.inputs) - 1):
        total = r.add(ElementwiseBinary(), total, r.port(position))
    r.result(ElementwiseBinary(), total, r.port(max(len(r.inputs) - 1, 1)))


@reads("SELECT")
def _select(r: Reading) -> None:
    condition, rank = r.port(0), len(r.shape(1))
    if len(r.shape(0)) == 1 < rank:  # one condition for each batch item
        condition = r.add(ExpandDims(tuple(range(1, rank))), condition)
    r.result(Select(), condition, r.port(1), r.port(2))


def _sliding(options: Any) -> dict[str, Any]:
    same = options.padding == schema.Padding.SAME
    padding = NamedPadding.SAME if same else NamedPadding.VALID
    return {"stride": (options.strideH, options.strideW), "padding": padding}


@reads("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(r: Reading) -> None:
    o = r.options
    geometry = {**_sliding(o), "dilation": (o.dilationHFactor, o.dilationWFactor)}
    operands = r.port(0), r.port(1), r.optional(2)
    if r.kind == "DEPTHWISE_CONV_2D":
        r.result(DepthwiseConvolution2d(**geometry), *operands)
        return
    channels, depth = (max((1, *r.shape(position)[3:])) for position in (0, 1))
    groups = channels // depth if channels % depth == 0 else 1
    r.result(Convolution2d(**geometry, groups=groups), *operands)


@reads("CONV_3D")
def _convolution_3d(r: Reading) -> None:
    o = r.options
    stride = (o.strideD, o.strideH, o.strideW)
    dilation = (o.dilationDFactor, o.dilationHFactor, o.dilationWFactor)
    op = Convolution3d(stride, dilation, _sliding(o)["padding"])
    r.result(op, r.port(0), r.port(1), r.optional(2))


@reads("TRANSPOSE_CONV")
def _transposed_convolution(r: Reading) -> None:
    op = TransposeConvolution2d(**_sliding(r.options))
    x, weights, wanted = r.tensors.derived(r.index(2)), r.shape(1), _output_shape(r)
    if x and min(op.stride) > 0 and x.rank == len(weights) == len(wanted) == 4:
        op = _with_output_size(op, x.shape, weights, wanted)
    r.result(op, r.port(2), r.port(1), r.optional(3))


def _output_shape(r: Reading) -> tuple[int, ...]:
    if r.value(0) is not None:
        return r.integers(0, 4)
    computed = r.tensors.derived(r.index(0))
    known = computed and computed.shape == (4,) and computed.dtype == INT32
    return records.numbers(computed.value) if computed and known else ()


def _with_output_size(
    op: TransposeConvolution2d, x: tuple[int, ...], weights: tuple[int, ...], y: tuple[int, ...]
) -> TransposeConvolution2d:
    pads: list[Any] = []
    for size, kernel, stride, wanted in zip(x[1:3], weights[1:3], op.stride, y[1:3], strict=True):
        before = transposed_crop(wanted, kernel, stride, same=op.padding is NamedPadding.SAME)
        pads += before, (size - 1) * stride + kernel - before - wanted
    if tuple(pads) == op.pads(x, weights):
        return op
    top, bottom, left, right = pads
    padding = (top, max(bottom, 0), left, max(right, 0))
    extra = (max(-bottom, 0), max(-right, 0))
    named = padding if any(padding) else NamedPadding.VALID
    return replace(op, padding=named, output_padding=extra)


@reads(*POOLS)
def _pool(r: Reading) -> None:
    o = r.options
    _require(o.strideH or o.strideW, "its stride is 0")
    size = (o.filterHeight, o.filterWidth)
    r.result(Pooling2d(**_sliding(o), kind=POOLS[r.kind], size=size), r.port(0))


@reads("FULLY_CONNECTED")
def _fully_connected(r: Reading) -> None:
    _require(not r.options.weightsFormat, "its weights are shuffled")
    x, depth, keep_dims = r.port(0), r.shape(1)[-1:], bool(r.options.keepNumDims)
    stored = r.tensors.stored_info(r.index(0))
    one_row_each = stored and stored.rank > 1 and (math.prod(stored.shape[1:]),) == depth
    if not keep_dims and not one_row_each:
        x = r.add(Reshape((-1, *depth)), x)
    r.result(FullyConnected(keep_dims), x, r.port(1), r.optional(2))


@reads("BATCH_MATMUL")
def _batch_matmul(r: Reading) -> None:
    r.result(BatchMatMul(bool(r.options.adjX), bool(r.options.adjY)), r.port(0), r.port(1))


@reads("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(r: Reading) -> None:
    corners, centres = r.options.alignCorners, r.options.halfPixelCenters
    _require(not (corners and centres), "it aligns both corners and pixel centres")
    method = Interpolation.BILINEAR if r.kind == "RESIZE_BILINEAR" else Interpolation.NEAREST
    plain = Coordinates.HALF_PIXEL if centres else Coordinates.ASYMMETRIC
    op = resize_of(method, Coordinates.ALIGN_CORNERS if corners else plain)
    r.result(*r.parameters(op, size=1))


@reads("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _depth_move(r: Reading) -> None:
    kind = SpaceToDepth if r.kind == "SPACE_TO_DEPTH" else DepthToSpace
    r.result(kind(block=r.options.blockSize), r.port(0))


@reads("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _batch_move(r: Reading) -> None:
    op, margins = (SpaceToBatchNd(), "pads") if r.kind[0] == "S" else (BatchToSpaceNd(), "crops")
    if len(r.shape(0)) != 3:
        r.result(*r.parameters(op, block=1, **{margins: 2}))
        return
    as_image: dict[str, Any] = {"block": (1, *r.integers(1, 1)), margins: (0, 0, *r.integers(2, 2))}
    r.result(Squeeze((1,)), r.add(replace(op, **as_image), r.add(ExpandDims((1,)), r.port(0))))


@reads("RESHAPE")
def _reshape(r: Reading) -> None:
    if r.has(1) and len(r.shape(1)) == 1 and r.declared(1).dtype == INT32:
        r.result(*r.parameters(Reshape(), shape=1))
    elif r.has(1) and r.options.newShape is None and r.value(1) is None:
        r.result(Reshape(), r.port(0), r.port(1))
    else:
        shape = records.numbers(r.options.newShape)
        r.result(Reshape(() if shape == (0,) else shape), r.port(0))  # [0] once meant a scalar


@reads("SQUEEZE")
def _squeeze(r: Reading) -> None:
    r.result(Squeeze(records.numbers(r.options.squeezeDims)), r.port(0))


_WITH_PARAMETERS = {
    "BROADCAST_TO": (BroadcastTo(), {"shape": 1}),
    "EXPAND_DIMS": (ExpandDims(), {"axes": 1}),
    "PAD": (Pad(), {"pads": 1}),
    "RANGE": (Range(), {"start": 0, "limit": 1, "delta": 2}),
    "REVERSE_V2": (ReverseV2(), {"axes": 1}),
    "SLICE": (Slice(), {"begin": 1, "size": 2}),
    "TILE": (Tile(), {"multiples": 1}),
}


@reads(*_WITH_PARAMETERS)
def _with_parameters(r: Reading) -> None:
    op, positions = _WITH_PARAMETERS[r.kind]
    r.result(*r.parameters(op, **positions))


@reads("TRANSPOSE")
def _transpose(r: Reading) -> None:
    axes = r.integers(1)
    r.result(Transpose(tuple(axis + len(axes) if axis < 0 else axis for axis in axes)), r.port(0))


@reads("PADV2")
def _pad_with_value(r: Reading) -> None:
    r.result(*r.parameters(Pad(value=r.real(2) if r.has(2) else 0.0), pads=1))


@reads("MIRROR_PAD")
def _mirror_pad(r: Reading) -> None:
    reflects = r.options.mode == schema.MirrorPadMode.REFLECT
    r.result(*r.parameters(Pad(mode=PadMode.REFLECT if reflects else PadMode.SYMMETRIC), pads=1))


@reads("STRIDED_SLICE")
def _strided_slice(r: Reading) -> None:
    o = r.options
    _require(not o.offset, "its ends are offsets")
    op = StridedSlice(
        begin_mask=o.beginMask,
        end_mask=o.endMask,
        shrink_axis_mask=o.shrinkAxisMask,
        ellipsis_mask=o.ellipsisMask,
        new_axis_mask=o.newAxisMask,
    )
    r.result(*r.parameters(op, begin=1, end=2, stride=3))


@reads("CONCATENATION")
def _concatenation(r: Reading) -> None:
    r.result(Concat(r.options.axis), *r.ports())


@reads("PACK")
def _pack(r: Reading) -> None:
    r.result(Stack(r.options.axis), *r.ports())


@reads("SPLIT")
def _split(r: Reading) -> None:
    count = len(r.outputs)
    r.result(Splitter(r.integers(0, 1)[0], parts=count), r.port(1), count=count)


@reads("SPLIT_V")
def _split_by_sizes(r: Reading) -> None:
    op = Splitter(r.integers(2, 1)[0], parts=len(r.outputs))
    r.result(*r.parameters(op, sizes=1), count=len(r.outputs))


@reads("UNPACK")
def _unpack(r: Reading) -> None:
    axis, count = r.options.axis, len(r.outputs)
    pieces = r.add_several(Splitter(axis, parts=count), r.port(0), outputs=(Tensor(),) * count)
    for piece in pieces.ports:
        r.result(Squeeze((axis,)), piece)


@reads("GATHER")
def _gather(r: Reading) -> None:
    _require(not r.options.batchDims, "it has batch dimensions")
    r.result(Gather(r.options.axis), r.port(0), r.port(1))


@reads("EMBEDDING_LOOKUP")
def _embedding_lookup(r: Reading) -> None:
    r.result(Gather(0), r.port(1), r.port(0))


@reads("SCATTER_ND")
def _scatter(r: Reading) -> None:
    zeros = r.add(*r.parameters(Fill(), shape=2), tensor=replace(r.declared(1), name=""))
    r.result(ScatterNd(Scatter.ADD), zeros, r.port(0), r.port(1))


@reads("FILL")
def _fill(r: Reading) -> None:
    if r.value(1) is not None:
        r.result(*r.parameters(Fill(value=r.real(1)), shape=0))
    else:
        r.result(BroadcastTo(), r.port(1), r.port(0))


@reads("ZEROS_LIKE")
def _zeros_like(r: Reading) -> None:
    r.result(Fill(), r.add(Shape(), r.port(0)))


@reads("ONE_HOT")
def _one_hot(r: Reading) -> None:
    (depth,), rank, axis = r.integers(1, 1), len(r.shape(0)), r.options.axis
    _require(0 <= depth <= _MAX_ONE_HOT_DEPTH and -1 <= axis <= rank, "its depth or axis is odd")
    axis %= rank + 1
    classes = np.arange(depth, dtype=r.declared(0).dtype).reshape(depth, *[1] * (rank - axis))
    hot = r.add(Comparison(), r.add(ExpandDims((axis,)), r.port(0)), r.constant(classes))
    r.result(Select(), hot, r.port(2), r.port(3))


@reads(*REDUCTIONS, "REDUCE_ANY", "REDUCE_ALL")
def _reduce(r: Reading) -> None:
    if 0 in r.shape(1):  # no axes: here that reduces nothing
        r.result(Transpose(tuple(range(len(r.shape(0))))), r.port(0))
        return
    keep_dims = bool(r.options.keepDims)
    kind = REDUCTIONS.get(r.kind, Reduction.MAX if r.kind == "REDUCE_ANY" else Reduction.MIN)
    op = Mean((), keep_dims) if kind is Reduction.MEAN else Reduce((), keep_dims, kind)
    r.result(*r.parameters(op, axes=1))


@reads("ARG_MAX", "ARG_MIN")
def _arg_extreme(r: Reading) -> None:
    function = Extreme.MAX if r.kind == "ARG_MAX" else Extreme.MIN
    r.result(ArgMinMax(function, r.integers(1, 1)[0]), r.port(0))


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def _lstm(r: Reading) -> None:
    """The states are variables in the file. Here each run starts from zeros, as the first does."""
    o, is_sequence = r.options, r.kind != "LSTM"
    _require(o.fusedActivationFunction in _CELL_ACTIVATIONS, "its activation is unusual")
    _require(
        not (o.diagonalRecurrentTensors if is_sequence else o.kernelType), "its kernel is rare"
    )
    states = []
    for position in (18, 19):
        info = r.tensors.stored_info(r.index(position))
        if info is None or not r.tensors.record(r.index(position)).isVariable:
            raise UnsupportedError("its states are no variables of fixed size")
        tensor = replace(r.declared(position), name="")
        states.append(r.add(Fill(tuple(map(int, info.shape))), tensor=tensor))
    operands = r.port(0), *states, *map(r.optional, _LSTM_WEIGHTS)
    settings = _CELL_ACTIVATIONS[o.fusedActivationFunction], o.cellClip, o.projClip
    if is_sequence:
        op = UnidirectionalSequenceLstm(*settings, time_major=bool(o.timeMajor))
        r.result(op, *operands, skipped=2)
    else:
        r.result(Lstm(*settings), *operands, skipped=3)


@reads("DENSIFY")
def _densify(r: Reading) -> None:
    value = r.value(0)
    if value is None:
        raise UnsupportedError("its input is not a constant")
    r.result(Constant(value))


@reads(DETECTION)
def _detection(r: Reading) -> None:
    encoded = bytes(records.numbers(r.origin.record.customOptions))
    _require(len(encoded) <= _MAX_DETECTION_OPTIONS, "its options are too long")
    try:
        stored = flexbuffers.GetRoot(encoded).AsMap
        y, x, height, width = (stored[f"{axis}_scale"].AsFloat for axis in "yxhw")
        op = DetectionPostProcess(
            max_detections=stored["max_detections"].AsInt,
            max_classes_per_detection=stored["max_classes_per_detection"].AsInt,
            detections_per_class=_integer_or(stored, "detections_per_class", 100),
            score_threshold=stored["nms_score_threshold"].AsFloat,
            iou_threshold=stored["nms_iou_threshold"].AsFloat,
            classes=stored["num_classes"].AsInt,
            regular_nms=bool(_integer_or(stored, "use_regular_nms", 0)),
            scales=(y, x, height, width),
        )
    except (LookupError, ValueError, TypeError, OverflowError, struct.error) as error:
        raise UnsupportedError("its options are incomplete") from error
    r.result(op, r.port(0), r.port(1), r.port(2), count=4)


def _integer_or(options: Any, key: str, default: int) -> int:
    try:
        return int(options[key].AsInt)
    except KeyError:
        return default
