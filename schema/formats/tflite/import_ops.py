"""The importers: the layers that each operator becomes."""

import math
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.import_context import ImportContext
from atrous.schema.formats.tflite.operators import (
    DETECTION,
    PLAIN,
    POOLS,
    RANDOM,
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
    TransposeConvolution,
    TransposeConvolution2d,
    TransposeConvolution3d,
)
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.elementwise import Comparison, ElementwiseBinary, Select
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.indexing import (
    BatchGather,
    Gather,
    Scatter,
    ScatterNd,
    Slice,
    StridedSlice,
)
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.normalization import Normalization, Softmax
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.random import Multinomial, Random
from atrous.schema.layers.reduction import ArgMinMax, Extreme, Mean, Reduce, Reduction
from atrous.schema.layers.reshaping import ExpandDims, Reshape, ReverseV2, Squeeze, Transpose
from atrous.schema.layers.resize import Coordinates, Interpolation
from atrous.schema.layers.scans import Cumulative, ReverseSequence
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Shape, Tile
from atrous.schema.layers.sorting import TopK
from atrous.schema.layers.suppression import PaddedNonMaxSuppression
from atrous.schema.tensors import INT32

Transposed = TypeVar("Transposed", bound=TransposeConvolution)
Importer = Callable[[ImportContext], None]
IMPORTERS: dict[str, Importer] = {}
_MAX_DETECTION_OPTIONS = 4096  # bytes
_MAX_ONE_HOT_DEPTH = 2**22


def imports(*names: str) -> Callable[[Importer], Importer]:
    """Registers a function as the importer of these operators."""

    def register(importer: Importer) -> Importer:
        IMPORTERS.update(dict.fromkeys(names, importer))
        return importer

    return register


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


@imports(*PLAIN)
def _plain(context: ImportContext) -> None:
    op = PLAIN[context.kind]
    context.result(op, *map(context.port, range(len(op.slots))))


@imports("LEAKY_RELU")
def _leaky_relu(context: ImportContext) -> None:
    context.result(Activation(Function.LEAKY_RELU, context.options.alpha), context.port(0))


@imports("GELU")
def _gelu(context: ImportContext) -> None:
    context.result(
        Activation(Function.GELU_TANH if context.options.approximate else Function.GELU),
        context.port(0),
    )


@imports("SOFTMAX")
def _softmax(context: ImportContext) -> None:
    context.result(Softmax(context.options.beta), context.port(0))


@imports("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(context: ImportContext) -> None:
    options = context.options
    context.result(
        Normalization(
            size=2 * options.radius + 1, alpha=options.alpha, beta=options.beta, k=options.bias
        ),
        context.port(0),
    )


@imports("CAST")
def _cast(context: ImportContext) -> None:
    ends = [context.index(0), *context.outputs]
    quantized = any(context.tensors.declared(index).quantization for index in ends)
    _require(not quantized, "it casts the stored integers of a quantized tensor")
    context.result(Cast(), context.port(0))


@imports("ADD_N")
def _add_n(context: ImportContext) -> None:
    total = context.port(0)
    for position in range(1, len(context.inputs) - 1):
        total = context.add(ElementwiseBinary(), total, context.port(position))
    context.result(ElementwiseBinary(), total, context.port(max(len(context.inputs) - 1, 1)))


@imports("SELECT")
def _select(context: ImportContext) -> None:
    condition, rank = context.port(0), len(context.shape(1))
    if len(context.shape(0)) == 1 < rank:  # one condition for each batch item
        condition = context.add(ExpandDims(tuple(range(1, rank))), condition)
    context.result(Select(), condition, context.port(1), context.port(2))


def _sliding(options: Any) -> dict[str, Any]:
    same = options.padding == schema.Padding.SAME
    padding = NamedPadding.SAME if same else NamedPadding.VALID
    return {"stride": (options.strideH, options.strideW), "padding": padding}


@imports("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(context: ImportContext) -> None:
    options = context.options
    geometry = {**_sliding(options), "dilation": (options.dilationHFactor, options.dilationWFactor)}
    operands = context.port(0), context.port(1), context.optional(2)
    if context.kind == "DEPTHWISE_CONV_2D":
        context.result(DepthwiseConvolution2d(**geometry), *operands)
        return
    channels, depth = (max((1, *context.shape(position)[3:])) for position in (0, 1))
    groups = channels // depth if channels % depth == 0 else 1
    context.result(Convolution2d(**geometry, groups=groups), *operands)


@imports("CONV_3D", "CONV_3D_TRANSPOSE")
def _convolution_3d(context: ImportContext) -> None:
    options = context.options
    stride = (options.strideD, options.strideH, options.strideW)
    dilation = (options.dilationDFactor, options.dilationHFactor, options.dilationWFactor)
    geometry = stride, dilation, _sliding(options)["padding"]
    if context.kind == "CONV_3D":
        context.result(
            Convolution3d(*geometry), context.port(0), context.port(1), context.optional(2)
        )
        return
    _require(dilation == (1, 1, 1), "it is dilated")
    _transposed(context, TransposeConvolution3d(*geometry))


@imports("TRANSPOSE_CONV")
def _transposed_convolution(context: ImportContext) -> None:
    _transposed(context, TransposeConvolution2d(**_sliding(context.options)))


def _transposed(context: ImportContext, op: TransposeConvolution) -> None:
    x, weights, wanted = (
        context.tensors.derived(context.index(2)),
        context.shape(1),
        _output_shape(context),
    )
    if x and min(op.stride) > 0 and x.rank == len(weights) == len(wanted) == len(op.stride) + 2:
        op = _with_output_size(op, x.shape, weights, wanted)
    context.result(op, context.port(2), context.port(1), context.optional(3))


@imports("Convolution2DTransposeBias")
def _mediapipe_transposed_convolution(context: ImportContext) -> None:
    """Its options are three integers. LiteRT takes the output's size from the file."""
    encoded = bytes(records.numbers(context.origin.record.customOptions))
    _require(len(encoded) >= 12, "its options are incomplete")
    padding, columns, rows = struct.unpack_from("<3i", encoded)
    _require(padding in (1, 2) and len(context.outputs) == 1, "its options are unusual")
    named = NamedPadding.SAME if padding == 1 else NamedPadding.VALID
    op = TransposeConvolution2d((rows, columns), padding=named)
    x, weights = context.tensors.derived(context.index(0)), context.shape(1)
    y = context.tensors.stored_info(context.outputs[0])
    if x and y and min(op.stride) > 0 and x.rank == len(weights) == y.rank == 4:
        op = _with_output_size(op, x.shape, weights, y.shape)
    context.result(op, context.port(0), context.port(1), context.optional(2))


def _output_shape(context: ImportContext) -> tuple[int, ...]:
    if context.value(0) is not None:
        return context.integers(0)
    computed = context.tensors.derived(context.index(0))
    known = computed and computed.rank == 1 and computed.dtype == INT32
    return records.numbers(computed.value) if computed and known else ()


def _with_output_size(
    op: Transposed, x: tuple[int, ...], weights: tuple[int, ...], y: tuple[int, ...]
) -> Transposed:
    pads: list[Any] = []
    sides = zip(x[1:-1], op.kernel(x, weights), op.stride, y[1:-1], strict=True)
    for size, kernel, stride, wanted in sides:
        before = transposed_crop(wanted, kernel, stride, same=op.padding is NamedPadding.SAME)
        pads += before, (size - 1) * stride + kernel - before - wanted
    if tuple(pads) == op.pads(x, weights):
        return op
    padding = tuple(max(amount, 0) for amount in pads)
    changes: dict[str, Any] = {
        "padding": padding if any(padding) else NamedPadding.VALID,
        "output_padding": tuple(max(-after, 0) for after in pads[1::2]),
    }
    return replace(op, **changes)


@imports(*POOLS)
def _pool(context: ImportContext) -> None:
    options = context.options
    _require(options.strideH or options.strideW, "its stride is 0")
    size = (options.filterHeight, options.filterWidth)
    context.result(
        Pooling2d(**_sliding(options), kind=POOLS[context.kind], size=size), context.port(0)
    )


@imports("FULLY_CONNECTED")
def _fully_connected(context: ImportContext) -> None:
    _require(not context.options.weightsFormat, "its weights are shuffled")
    x, depth, keep_dims = context.port(0), context.shape(1)[-1:], bool(context.options.keepNumDims)
    stored = context.tensors.stored_info(context.index(0))
    one_row_each = stored and stored.rank > 1 and (math.prod(stored.shape[1:]),) == depth
    if not keep_dims and not one_row_each:
        x = context.add(Reshape((-1, *depth)), x)
    context.result(FullyConnected(keep_dims), x, context.port(1), context.optional(2))


@imports("BATCH_MATMUL")
def _batch_matmul(context: ImportContext) -> None:
    context.result(
        BatchMatMul(bool(context.options.adjX), bool(context.options.adjY)),
        context.port(0),
        context.port(1),
    )


@imports("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(context: ImportContext) -> None:
    corners, centres = context.options.alignCorners, context.options.halfPixelCenters
    _require(not (corners and centres), "it aligns both corners and pixel centres")
    method = Interpolation.BILINEAR if context.kind == "RESIZE_BILINEAR" else Interpolation.NEAREST
    plain = Coordinates.HALF_PIXEL if centres else Coordinates.ASYMMETRIC
    op = resize_of(method, Coordinates.ALIGN_CORNERS if corners else plain)
    context.result(*context.parameters(op, size=1))


@imports("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def _depth_move(context: ImportContext) -> None:
    kind = SpaceToDepth if context.kind == "SPACE_TO_DEPTH" else DepthToSpace
    context.result(kind(block=context.options.blockSize), context.port(0))


@imports("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _batch_move(context: ImportContext) -> None:
    op, margins = (
        (SpaceToBatchNd(), "pads") if context.kind[0] == "S" else (BatchToSpaceNd(), "crops")
    )
    if len(context.shape(0)) != 3:
        context.result(*context.parameters(op, block=1, **{margins: 2}))
        return
    as_image: dict[str, Any] = {
        "block": (1, *context.integers(1, 1)),
        margins: (0, 0, *context.integers(2, 2)),
    }
    context.result(
        Squeeze((1,)),
        context.add(replace(op, **as_image), context.add(ExpandDims((1,)), context.port(0))),
    )


@imports("RESHAPE")
def _reshape(context: ImportContext) -> None:
    if context.has(1) and len(context.shape(1)) == 1 and context.declared(1).dtype == INT32:
        context.result(*context.parameters(Reshape(), shape=1))
    elif context.has(1) and context.options.newShape is None and context.value(1) is None:
        context.result(Reshape(), context.port(0), context.port(1))
    else:
        shape = records.numbers(context.options.newShape)
        context.result(
            Reshape(() if shape == (0,) else shape), context.port(0)
        )  # [0] once meant a scalar


@imports("SQUEEZE")
def _squeeze(context: ImportContext) -> None:
    context.result(Squeeze(records.numbers(context.options.squeezeDims)), context.port(0))


_WITH_PARAMETERS = {
    "BROADCAST_TO": (BroadcastTo(), {"shape": 1}),
    "EXPAND_DIMS": (ExpandDims(), {"axes": 1}),
    "PAD": (Pad(), {"pads": 1}),
    "RANGE": (Range(), {"start": 0, "limit": 1, "delta": 2}),
    "REVERSE_V2": (ReverseV2(), {"axes": 1}),
    "SLICE": (Slice(), {"begin": 1, "size": 2}),
    "TILE": (Tile(), {"multiples": 1}),
}


@imports(*_WITH_PARAMETERS)
def _with_parameters(context: ImportContext) -> None:
    op, positions = _WITH_PARAMETERS[context.kind]
    context.result(*context.parameters(op, **positions))


@imports("TRANSPOSE")
def _transpose(context: ImportContext) -> None:
    axes = context.integers(1)
    context.result(
        Transpose(tuple(axis + len(axes) if axis < 0 else axis for axis in axes)), context.port(0)
    )


@imports("PADV2")
def _pad_with_value(context: ImportContext) -> None:
    context.result(
        *context.parameters(Pad(value=context.real(2) if context.has(2) else 0.0), pads=1)
    )


@imports("MIRROR_PAD")
def _mirror_pad(context: ImportContext) -> None:
    reflects = context.options.mode == schema.MirrorPadMode.REFLECT
    context.result(
        *context.parameters(Pad(mode=PadMode.REFLECT if reflects else PadMode.SYMMETRIC), pads=1)
    )


@imports("STRIDED_SLICE")
def _strided_slice(context: ImportContext) -> None:
    options = context.options
    _require(not options.offset, "its ends are offsets")
    op = StridedSlice(
        begin_mask=options.beginMask,
        end_mask=options.endMask,
        shrink_axis_mask=options.shrinkAxisMask,
        ellipsis_mask=options.ellipsisMask,
        new_axis_mask=options.newAxisMask,
    )
    context.result(*context.parameters(op, begin=1, end=2, stride=3))


@imports("CONCATENATION")
def _concatenation(context: ImportContext) -> None:
    context.result(Concat(context.options.axis), *context.ports())


@imports("PACK")
def _pack(context: ImportContext) -> None:
    context.result(Stack(context.options.axis), *context.ports())


@imports("SPLIT")
def _split(context: ImportContext) -> None:
    count = len(context.outputs)
    context.result(Splitter(context.integers(0, 1)[0], parts=count), context.port(1), count=count)


@imports("SPLIT_V")
def _split_by_sizes(context: ImportContext) -> None:
    op = Splitter(context.integers(2, 1)[0], parts=len(context.outputs))
    context.result(*context.parameters(op, sizes=1), count=len(context.outputs))


@imports("UNPACK")
def _unpack(context: ImportContext) -> None:
    axis, count = context.options.axis, len(context.outputs)
    pieces = context.add_several(
        Splitter(axis, parts=count), context.port(0), outputs=(Tensor(),) * count
    )
    for piece in pieces.ports:
        context.result(Squeeze((axis,)), piece)


@imports("GATHER")
def _gather(context: ImportContext) -> None:
    axis, batch_dims = context.options.axis, context.options.batchDims
    op = BatchGather(axis, batch_dims) if batch_dims else Gather(axis)
    context.result(op, context.port(0), context.port(1))


@imports("EMBEDDING_LOOKUP")
def _embedding_lookup(context: ImportContext) -> None:
    context.result(Gather(0), context.port(1), context.port(0))


@imports("SCATTER_ND")
def _scatter(context: ImportContext) -> None:
    zeros = context.add(
        *context.parameters(Fill(), shape=2), tensor=replace(context.declared(1), name="")
    )
    context.result(ScatterNd(Scatter.ADD), zeros, context.port(0), context.port(1))


@imports("FILL")
def _fill(context: ImportContext) -> None:
    if context.value(1) is not None:
        context.result(*context.parameters(Fill(value=context.real(1)), shape=0))
    else:
        context.result(BroadcastTo(), context.port(1), context.port(0))


@imports("ZEROS_LIKE")
def _zeros_like(context: ImportContext) -> None:
    context.result(Fill(), context.add(Shape(), context.port(0)))


@imports("ONE_HOT")
def _one_hot(context: ImportContext) -> None:
    (depth,), rank, axis = context.integers(1, 1), len(context.shape(0)), context.options.axis
    _require(0 <= depth <= _MAX_ONE_HOT_DEPTH and -1 <= axis <= rank, "its depth or axis is odd")
    axis %= rank + 1
    classes = np.arange(depth, dtype=context.declared(0).dtype).reshape(depth, *[1] * (rank - axis))
    hot = context.add(
        Comparison(), context.add(ExpandDims((axis,)), context.port(0)), context.constant(classes)
    )
    context.result(Select(), hot, context.port(2), context.port(3))


@imports(*REDUCTIONS, "REDUCE_ANY", "REDUCE_ALL")
def _reduce(context: ImportContext) -> None:
    if 0 in context.shape(1):  # no axes: here that reduces nothing
        context.result(Transpose(tuple(range(len(context.shape(0))))), context.port(0))
        return
    keep_dims = bool(context.options.keepDims)
    kind = REDUCTIONS.get(
        context.kind, Reduction.MAX if context.kind == "REDUCE_ANY" else Reduction.MIN
    )
    op = Mean((), keep_dims) if kind is Reduction.MEAN else Reduce((), keep_dims, kind)
    context.result(*context.parameters(op, axes=1))


@imports("ARG_MAX", "ARG_MIN")
def _arg_extreme(context: ImportContext) -> None:
    function = Extreme.MAX if context.kind == "ARG_MAX" else Extreme.MIN
    context.result(ArgMinMax(function, context.integers(1, 1)[0]), context.port(0))


@imports("CUMSUM")
def _running_sum(context: ImportContext) -> None:
    op = Cumulative(
        exclusive=bool(context.options.exclusive), reverse=bool(context.options.reverse)
    )
    context.result(op, context.port(0), context.port(1))


@imports("REVERSE_SEQUENCE")
def _reverse_sequence(context: ImportContext) -> None:
    op = ReverseSequence(context.options.seqDim, context.options.batchDim)
    context.result(op, context.port(0), context.port(1))


@imports("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _suppress(context: ImportContext) -> None:
    with_scores = context.kind.endswith("V5")
    _require(not (with_scores and context.real(5)), "its suppression is soft")
    op = PaddedNonMaxSuppression(with_scores=with_scores)
    context.result(op, *map(context.port, range(5 + with_scores)), count=2 + with_scores)


@imports(*RANDOM, "MULTINOMIAL")
def _random(context: ImportContext) -> None:
    seed = float(context.options.seed or context.options.seed2)
    if context.kind in RANDOM:
        context.result(Random(seed, RANDOM[context.kind]), None, context.port(0))
    else:
        context.result(Multinomial(seed), context.port(0), context.port(1))


@imports("TOPK_V2")
def _top_k(context: ImportContext) -> None:
    k = 1 if context.value(1) is None else context.integers(1, 1)[0]
    context.result(TopK(k), context.port(0), context.port(1), count=2)


@imports("DENSIFY")
def _densify(context: ImportContext) -> None:
    value = context.value(0)
    if value is None:
        raise UnsupportedError("its input is not a constant")
    context.result(Constant(value))


@imports(DETECTION)
def _detection(context: ImportContext) -> None:
    encoded = bytes(records.numbers(context.origin.record.customOptions))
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
    context.result(op, context.port(0), context.port(1), context.port(2), count=4)


def _integer_or(options: Any, key: str, default: int) -> int:
    try:
        return int(options[key].AsInt)
    except KeyError:
        return default
