"""The exporters: the operator that each layer of a legal network becomes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from atrous.schema.formats.tflite import operators
from atrous.schema.formats.tflite.export_context import ExportContext, Op
from atrous.schema.formats.tflite.operators import DETECTION, POOLS, RANDOM, REDUCTIONS
from atrous.schema.formats.tflite.records import TYPE_CODES
from atrous.schema.ir.queries import has_dynamic_dims
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.convolution import (
    Convolution,
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution,
    TransposeConvolution2d,
    TransposeConvolution3d,
)
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.geometry import NamedPadding, Sliding, Window
from atrous.schema.layers.indexing import (
    BatchGather,
    Gather,
    GatherNd,
    ScatterNd,
    Slice,
    StridedSlice,
)
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.normalization import Normalization, Softmax
from atrous.schema.layers.operation import Infos, Operation
from atrous.schema.layers.pooling import Pooling2d, Rounding
from atrous.schema.layers.random import Multinomial, Random
from atrous.schema.layers.reduction import ArgMinMax, Mean, Reduce, Reducing, Reduction
from atrous.schema.layers.reshaping import (
    ExpandDims,
    Permute,
    Reordering,
    Reshape,
    ReverseV2,
    Squeeze,
    Transpose,
)
from atrous.schema.layers.resize import Coordinates, Interpolation, Resize
from atrous.schema.layers.scans import Cumulative, ReverseSequence
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Tile
from atrous.schema.layers.sorting import TopK
from atrous.schema.layers.suppression import PaddedNonMaxSuppression
from atrous.schema.passes.decompose.windows import reach_after
from atrous.schema.tensors import BOOL, FLOAT32, INT32, INT64, TensorInfo

Exporter = Callable[[ExportContext[Op]], None]
EXPORTERS: dict[str, Exporter[Any]] = {}  # ``operator_for`` pairs each with its type of layer

_BY_TYPE: dict[type[Operation], str] = {
    BatchGather: "GATHER",
    BatchMatMul: "BATCH_MATMUL",
    BatchToSpaceNd: "BATCH_TO_SPACE_ND",
    BroadcastTo: "BROADCAST_TO",
    Cast: "CAST",
    Concat: "CONCATENATION",
    Convolution2d: "CONV_2D",
    Convolution3d: "CONV_3D",
    Cumulative: "CUMSUM",
    DepthToSpace: "DEPTH_TO_SPACE",
    DepthwiseConvolution2d: "DEPTHWISE_CONV_2D",
    DetectionPostProcess: DETECTION,
    ExpandDims: "EXPAND_DIMS",
    Fill: "FILL",
    FullyConnected: "FULLY_CONNECTED",
    Gather: "GATHER",
    GatherNd: "GATHER_ND",
    Mean: "MEAN",
    Multinomial: "MULTINOMIAL",
    Normalization: "LOCAL_RESPONSE_NORMALIZATION",
    Permute: "TRANSPOSE",
    Range: "RANGE",
    Reshape: "RESHAPE",
    ReverseSequence: "REVERSE_SEQUENCE",
    ReverseV2: "REVERSE_V2",
    ScatterNd: "SCATTER_ND",
    Slice: "SLICE",
    Softmax: "SOFTMAX",
    SpaceToBatchNd: "SPACE_TO_BATCH_ND",
    SpaceToDepth: "SPACE_TO_DEPTH",
    Squeeze: "SQUEEZE",
    Stack: "PACK",
    StridedSlice: "STRIDED_SLICE",
    Tile: "TILE",
    TopK: "TOPK_V2",
    Transpose: "TRANSPOSE",
    TransposeConvolution2d: "TRANSPOSE_CONV",
    TransposeConvolution3d: "CONV_3D_TRANSPOSE",
}
_ON_BOOLEANS = {Reduction.MAX: "REDUCE_ANY", Reduction.MIN: "REDUCE_ALL"}


def operator_for(op: Operation, inputs: Infos) -> str | None:
    """The name of the operator that a legal layer becomes; None if TFLite has none."""
    dtype = inputs[0].dtype if inputs and inputs[0] else None
    match op:
        case ArgMinMax():
            return f"ARG_{op.function.upper()}"
        case Pad(mode=PadMode.CONSTANT):
            return "PADV2" if op.value else "PAD"
        case Pad():
            return "MIRROR_PAD"
        case PaddedNonMaxSuppression():
            return f"NON_MAX_SUPPRESSION_V{4 + op.with_scores}"
        case Random():
            return next((name for name, kind in RANDOM.items() if kind is op.distribution), None)
        case Pooling2d():
            return next(name for name, kind in POOLS.items() if kind is op.kind)
        case Reduce() if dtype == BOOL and op.operation in _ON_BOOLEANS:
            return _ON_BOOLEANS[op.operation]
        case Reduce():
            return next(name for name, kind in REDUCTIONS.items() if kind is op.operation)
        case Resize(method=Interpolation.NEAREST):
            return "RESIZE_NEAREST_NEIGHBOR"
        case Resize():
            return "RESIZE_BILINEAR"
        case Splitter():
            return "SPLIT" if len(set(op.sizes)) <= 1 and dtype != INT64 else "SPLIT_V"
    return _BY_TYPE.get(type(op)) or operators.plain_name(op)


def exports(*names: str) -> Callable[[Exporter[Op]], Exporter[Op]]:
    """Registers a function as the exporter of these operators."""

    def register(exporter: Exporter[Op]) -> Exporter[Op]:
        EXPORTERS.update(dict.fromkeys(names, exporter))
        return exporter

    return register


@exports(*operators.PLAIN, "CAST", "GATHER_ND")
def _plain(context: ExportContext[Operation]) -> None:
    context.emit(*context.operands())


@exports("BATCH_MATMUL")
def _matmul(context: ExportContext[BatchMatMul]) -> None:
    context.emit(*context.operands(), adjX=context.op.transpose_x, adjY=context.op.transpose_y)


@exports("CONCATENATION")
def _concatenation(context: ExportContext[Concat]) -> None:
    context.emit(*context.operands(), axis=context.edited.axis)


@exports("GATHER")
def _gather(context: ExportContext[Gather | BatchGather]) -> None:
    count = context.op.batch_dims if isinstance(context.op, BatchGather) else 0
    context.emit(*context.operands(), axis=context.edited.axis, batchDims=count)


@exports("PACK")
def _pack(context: ExportContext[Stack]) -> None:
    operands = context.operands()
    context.emit(*operands, axis=context.edited.axis, valuesCount=len(operands))


@exports("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _depth_move(context: ExportContext[DepthToSpace | SpaceToDepth]) -> None:
    context.emit(context.operand(0), blockSize=context.op.block)


@exports("GELU")
def _gelu(context: ExportContext[Activation]) -> None:
    context.emit(context.operand(0), approximate=context.op.function is Function.GELU_TANH)


@exports("LEAKY_RELU")
def _leaky_relu(context: ExportContext[Activation]) -> None:
    context.emit(context.operand(0), alpha=context.op.a)


@exports("SHAPE")
def _shape(context: ExportContext[Operation]) -> None:
    context.emit(context.operand(0), outType=TYPE_CODES[context.layer.outputs[0].dtype or INT32])


@exports("SOFTMAX")
def _softmax(context: ExportContext[Softmax]) -> None:
    context.emit(context.operand(0), beta=context.op.beta)


@exports("SQUEEZE")
def _squeeze(context: ExportContext[Squeeze]) -> None:
    context.emit(*context.operands(), squeezeDims=np.array(context.op.axes, INT32))


@exports("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(context: ExportContext[Normalization]) -> None:
    op = context.op
    context.emit(context.operand(0), radius=op.size // 2, bias=op.k, alpha=op.alpha, beta=op.beta)


# The parameters that follow the first input of each of these, as tensors.
_PARAMETERS = {
    "EXPAND_DIMS": ("axes",),
    "REVERSE_V2": ("axes",),
    "SLICE": ("begin", "size"),
    "TILE": ("multiples",),
    "TOPK_V2": ("k",),
}


@exports(*_PARAMETERS)
def _with_parameters(context: ExportContext[Operation]) -> None:
    context.emit(context.operand(0), *map(context.parameter, _PARAMETERS[context.name]))


def _sliding(context: ExportContext[Sliding]) -> dict[str, Any]:
    if context.edited.padding in (NamedPadding.SAME, NamedPadding.VALID) and not _overrules_padding(
        context.edited
    ):
        same = context.edited.padding is NamedPadding.SAME
    else:
        same = any((window := _window(context)).before) or any(reach_after(window))
    names = ("strideD", "strideH", "strideW")[-len(context.op.stride) :]
    padding = schema.Padding.SAME if same else schema.Padding.VALID
    return {"padding": padding, **dict(zip(names, context.op.stride, strict=True))}


def _overrules_padding(op: Sliding) -> bool:
    """Whether it is a pool with parameters that overrule the name of its padding."""
    if not isinstance(op, Pooling2d):
        return False
    return op.whole_map or not all(op.stride) or op.rounding is not Rounding.FLOOR


def _window(context: ExportContext[Sliding]) -> Window:
    weights = context.info(1).shape if len(context.op.slots) > 1 else ()
    return context.op.window(context.info().shape, weights)


@exports("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def _convolution(context: ExportContext[Convolution]) -> None:
    names = ("dilationDFactor", "dilationHFactor", "dilationWFactor")[-len(context.op.dilation) :]
    options = {**_sliding(context), **dict(zip(names, context.op.dilation, strict=True))}
    if context.name == "DEPTHWISE_CONV_2D" and context.network.info(context.layer.input(0)):
        options["depthMultiplier"] = context.info(1).shape[3] // context.info().shape[3]
    context.emit(*context.operands(), **options)


def _output_shape(context: ExportContext[TransposeConvolution]) -> int:
    x, wanted = np.array(context.info().shape, INT32), np.array(context.output.shape, INT32)
    if has_dynamic_dims(context.network):
        factors, vector = np.array((1, *context.op.stride, 0), INT32), TensorInfo(x.shape, INT32)
        sizes = context.step("SHAPE", context.operand(0), result=vector)
        scaled = context.step("MUL", sizes, context.constant("factors", factors), result=vector)
        return context.step(
            "ADD", scaled, context.constant("rest", wanted - x * factors), result=vector
        )
    return context.constant("output_shape", wanted)


@exports("TRANSPOSE_CONV")
def _transposed_convolution(context: ExportContext[TransposeConvolution2d]) -> None:
    same = (
        operators.is_transposed_same(_window(context))
        and context.edited.padding is not NamedPadding.VALID
    )
    context.emit(
        _output_shape(context),
        context.operand(1),
        context.operand(0),
        *context.operands()[2:],
        padding=schema.Padding.SAME if same else schema.Padding.VALID,
        strideH=context.op.stride[0],
        strideW=context.op.stride[1],
    )


@exports("CONV_3D_TRANSPOSE")
def _transposed_convolution_3d(context: ExportContext[TransposeConvolution3d]) -> None:
    x, weights, *bias = context.operands()
    strides: dict[str, Any] = dict(
        zip(("strideD", "strideH", "strideW"), context.op.stride, strict=True)
    )
    context.emit(_output_shape(context), weights, x, *bias, padding=schema.Padding.VALID, **strides)


@exports(*POOLS)
def _pool(context: ExportContext[Pooling2d]) -> None:
    context.emit(
        context.operand(0),
        **_sliding(context),
        filterHeight=context.op.size[0],
        filterWidth=context.op.size[1],
    )


@exports("FULLY_CONNECTED")
def _fully_connected(context: ExportContext[FullyConnected]) -> None:
    context.emit(*map(context.operand, range(3)), keepNumDims=context.op.keep_dims)


@exports("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(context: ExportContext[Resize]) -> None:
    mode = operators.resize_mode(context.op, context.info().shape[1:3])
    assert mode
    context.emit(
        context.operand(0),
        context.parameter("size"),
        alignCorners=mode is Coordinates.ALIGN_CORNERS,
        halfPixelCenters=mode is Coordinates.HALF_PIXEL,
    )


@exports("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _batch_move(context: ExportContext[SpaceToBatchNd | BatchToSpaceNd]) -> None:
    margins = context.op.slots[2].name
    pairs = np.reshape(getattr(context.op, margins), (2, 2))
    context.emit(context.operand(0), context.parameter("block"), context.parameter(margins, pairs))


@exports("RESHAPE")
def _reshape(context: ExportContext[Reshape]) -> None:
    shape = None if context.is_dynamic("shape") else np.array(context.op.shape, INT32)
    context.emit(context.operand(0), context.parameter("shape"), newShape=shape)


@exports("TRANSPOSE")
def _transpose(context: ExportContext[Reordering]) -> None:
    context.emit(context.operand(0), context.constant("axes", np.array(context.op.order, INT32)))


@exports("PAD", "PADV2", "MIRROR_PAD")
def _pad(context: ExportContext[Pad]) -> None:
    inputs = context.operand(0), context.parameter("pads", context.op.pairs)
    if context.name == "MIRROR_PAD":
        context.emit(*inputs, mode=getattr(schema.MirrorPadMode, context.op.mode.upper()))
    else:
        context.emit(
            *inputs,
            *([context.number("value", context.op.value)] if context.name == "PADV2" else []),
        )


@exports("STRIDED_SLICE")
def _strided_slice(context: ExportContext[StridedSlice]) -> None:
    op = context.op
    context.emit(
        context.operand(0),
        context.parameter("begin"),
        context.parameter("end"),
        context.parameter("stride", op.stride or (1,) * len(op.begin)),
        beginMask=op.begin_mask,
        endMask=op.end_mask,
        shrinkAxisMask=op.shrink_axis_mask,
        ellipsisMask=op.ellipsis_mask,
        newAxisMask=op.new_axis_mask,
    )


@exports("SPLIT", "SPLIT_V")
def _split(context: ExportContext[Splitter]) -> None:
    axis, count = (
        context.constant("axis", np.array(context.edited.axis, INT32)),
        len(context.layer.outputs),
    )
    if context.name == "SPLIT":
        context.emit(axis, context.operand(0), numSplits=count)
    else:
        context.emit(context.operand(0), context.parameter("sizes"), axis, numSplits=count)


@exports(*REDUCTIONS, *_ON_BOOLEANS.values())
def _reduce(context: ExportContext[Reducing]) -> None:
    every_axis = () if context.op.axes or context.is_dynamic("axes") else range(context.info().rank)
    axes = context.op.axes or tuple(every_axis)
    context.emit(context.operand(0), context.parameter("axes", axes), keepDims=context.op.keep_dims)


@exports("ARG_MAX", "ARG_MIN")
def _arg_extreme(context: ExportContext[ArgMinMax]) -> None:
    axis = context.constant("axis", np.array([context.op.axis], INT32))
    context.emit(
        context.operand(0), axis, outputType=TYPE_CODES[context.layer.outputs[0].dtype or INT32]
    )


@exports("CUMSUM")
def _running_sum(context: ExportContext[Cumulative]) -> None:
    op, inputs = context.op, (context.operand(0), context.parameter("axis"))
    context.emit(*inputs, exclusive=op.exclusive, reverse=op.reverse)


@exports("REVERSE_SEQUENCE")
def _reverse_sequence(context: ExportContext[ReverseSequence]) -> None:
    context.emit(*context.operands(), seqDim=context.op.axis, batchDim=context.op.batch_axis)


@exports("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _suppress(context: ExportContext[PaddedNonMaxSuppression]) -> None:
    names = ("iou_threshold", "score_threshold", "sigma")[: 2 + context.op.with_scores]
    numbers = (context.parameter(name, dtype=FLOAT32) for name in names)
    context.emit(context.operand(0), context.operand(1), context.parameter("max_boxes"), *numbers)


@exports(*RANDOM, "MULTINOMIAL")
def _random(context: ExportContext[Random | Multinomial]) -> None:
    data = [context.operand(0)] if isinstance(context.op, Multinomial) else []
    context.emit(*data, context.parameter(context.op.slots[1].name), seed=hash(context.op.seed))


@exports("FILL")
def _fill(context: ExportContext[Fill]) -> None:
    context.emit(context.parameter("shape"), context.number("value", context.op.value))


@exports("RANGE")
def _range(context: ExportContext[Range]) -> None:
    context.emit(
        *(
            context.parameter(name, dtype=context.output.dtype)
            for name in ("start", "limit", "delta")
        )
    )


@exports("BROADCAST_TO")
def _broadcast(context: ExportContext[BroadcastTo]) -> None:
    context.emit(
        context.operand(0),
        context.parameter("shape", None if context.is_dynamic("shape") else context.output.shape),
    )


@exports("SCATTER_ND")
def _scatter(context: ExportContext[ScatterNd]) -> None:
    zeros = context.layer.input(0)
    computed = context.network[zeros.layer].input(0) if zeros else None  # the Fill's shape
    if computed:
        shape = context.tensors.index(computed)
    else:
        shape = context.constant("shape", np.array(context.output.shape, INT32))
    context.emit(context.operand(1), context.operand(2), shape)


@exports(DETECTION)
def _detection(context: ExportContext[DetectionPostProcess]) -> None:
    op = context.op
    options = {
        "max_detections": op.max_detections,
        "max_classes_per_detection": op.max_classes_per_detection,
        "detections_per_class": op.detections_per_class,
        "nms_score_threshold": float(op.score_threshold),
        "nms_iou_threshold": float(op.iou_threshold),
        "num_classes": op.classes,
        "use_regular_nms": bool(op.regular_nms),
        **{f"{axis}_scale": float(scale) for axis, scale in zip("yxhw", op.scales, strict=True)},
    }
    context.emit(*context.operands(), custom=bytes(flexbuffers.Dumps(options)))
