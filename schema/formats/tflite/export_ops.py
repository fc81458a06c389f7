"""The operator that each layer becomes, once ``equivalents`` has left only those that have one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from atrous.schema.formats.tflite import operators
from atrous.schema.formats.tflite.export_context import Writing
from atrous.schema.formats.tflite.operators import DETECTION, POOLS, REDUCTIONS
from atrous.schema.formats.tflite.records import TYPE_CODES
from atrous.schema.ir.queries import has_dynamic_dims
from atrous.schema.layers.activation import Function
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.joining import PadMode
from atrous.schema.layers.operation import Infos
from atrous.schema.layers.reduction import Reduction
from atrous.schema.layers.resize import Interpolation
from atrous.schema.passes.decompose.windows import reach_after
from atrous.schema.tensors import BOOL, INT32, INT64, TensorInfo

Writer = Callable[[Writing], None]
WRITERS: dict[str, Writer] = {}

_BY_TYPE = {
    "BatchMatMul": "BATCH_MATMUL",
    "BatchToSpaceNd": "BATCH_TO_SPACE_ND",
    "BroadcastTo": "BROADCAST_TO",
    "Cast": "CAST",
    "Concat": "CONCATENATION",
    "Convolution2d": "CONV_2D",
    "Convolution3d": "CONV_3D",
    "DepthToSpace": "DEPTH_TO_SPACE",
    "DepthwiseConvolution2d": "DEPTHWISE_CONV_2D",
    "DetectionPostProcess": DETECTION,
    "ExpandDims": "EXPAND_DIMS",
    "Fill": "FILL",
    "FullyConnected": "FULLY_CONNECTED",
    "Gather": "GATHER",
    "GatherNd": "GATHER_ND",
    "Mean": "MEAN",
    "Normalization": "LOCAL_RESPONSE_NORMALIZATION",
    "Permute": "TRANSPOSE",
    "Range": "RANGE",
    "Reshape": "RESHAPE",
    "ReverseV2": "REVERSE_V2",
    "ScatterNd": "SCATTER_ND",
    "Slice": "SLICE",
    "Softmax": "SOFTMAX",
    "SpaceToBatchNd": "SPACE_TO_BATCH_ND",
    "SpaceToDepth": "SPACE_TO_DEPTH",
    "Squeeze": "SQUEEZE",
    "Stack": "PACK",
    "StridedSlice": "STRIDED_SLICE",
    "Tile": "TILE",
    "Transpose": "TRANSPOSE",
    "TransposeConvolution2d": "TRANSPOSE_CONV",
}
_ON_BOOLEANS = {Reduction.MAX: "REDUCE_ANY", Reduction.MIN: "REDUCE_ALL"}


def operator_for(op: Any, inputs: Infos) -> str | None:
    dtype = inputs[0].dtype if inputs and inputs[0] else None
    match op.type_name:
        case "ArgMinMax":
            return f"ARG_{op.function.upper()}"
        case "Pad" if op.mode is not PadMode.CONSTANT:
            return "MIRROR_PAD"
        case "Pad":
            return "PADV2" if op.value else "PAD"
        case "Pooling2d":
            return next(name for name, kind in POOLS.items() if kind is op.kind)
        case "Reduce" if dtype == BOOL and op.operation in _ON_BOOLEANS:
            return _ON_BOOLEANS[op.operation]
        case "Reduce":
            return next(name for name, kind in REDUCTIONS.items() if kind is op.operation)
        case "Resize" if op.method is Interpolation.NEAREST:
            return "RESIZE_NEAREST_NEIGHBOR"
        case "Resize":
            return "RESIZE_BILINEAR"
        case "Splitter":
            return "SPLIT" if len(set(op.sizes)) <= 1 and dtype != INT64 else "SPLIT_V"
    return _BY_TYPE.get(op.type_name) or operators.plain_name(op)


def writes(*names: str) -> Callable[[Writer], Writer]:
    def register(writer: Writer) -> Writer:
        WRITERS.update(dict.fromkeys(names, writer))
        return writer

    return register


# The options of the operators whose inputs are just the layer's.
_OPTIONS: dict[str, Callable[[Writing], dict[str, Any]]] = {
    "BATCH_MATMUL": lambda w: {"adjX": w.op.transpose_x, "adjY": w.op.transpose_y},
    "CONCATENATION": lambda w: {"axis": w.edited.axis},
    "DEPTH_TO_SPACE": lambda w: {"blockSize": w.op.block},
    "GATHER": lambda w: {"axis": w.edited.axis},
    "GELU": lambda w: {"approximate": w.op.function is Function.GELU_TANH},
    "LEAKY_RELU": lambda w: {"alpha": w.op.a},
    "PACK": lambda w: {"axis": w.edited.axis, "valuesCount": len(w.layer.inputs)},
    "SHAPE": lambda w: {"outType": TYPE_CODES[w.layer.outputs[0].dtype or INT32]},
    "SOFTMAX": lambda w: {"beta": w.op.beta},
    "SPACE_TO_DEPTH": lambda w: {"blockSize": w.op.block},
    "SQUEEZE": lambda w: {"squeezeDims": np.array(w.op.axes, INT32)},
    "LOCAL_RESPONSE_NORMALIZATION": lambda w: {
        "radius": w.op.size // 2,
        "bias": w.op.k,
        "alpha": w.op.alpha,
        "beta": w.op.beta,
    },
}


@writes(*operators.PLAIN, *_OPTIONS, "CAST")
def _plain(w: Writing) -> None:
    w.emit(*w.operands(), **(_OPTIONS[w.name](w) if w.name in _OPTIONS else {}))


# The parameters that follow the first input of each of these, as tensors.
_PARAMETERS = {
    "EXPAND_DIMS": ("axes",),
    "REVERSE_V2": ("axes",),
    "SLICE": ("begin", "size"),
    "TILE": ("multiples",),
}


@writes(*_PARAMETERS)
def _with_parameters(w: Writing) -> None:
    w.emit(w.operand(0), *map(w.parameter, _PARAMETERS[w.name]))


def _sliding(w: Writing) -> dict[str, Any]:
    if w.edited.padding in (NamedPadding.SAME, NamedPadding.VALID) and not _is_resolved_pool(w):
        same = w.edited.padding is NamedPadding.SAME
    else:
        same = any(w.window.before) or any(reach_after(w.window))
    names = ("strideD", "strideH", "strideW")[-len(w.op.stride) :]
    padding = schema.Padding.SAME if same else schema.Padding.VALID
    return {"padding": padding, **dict(zip(names, w.op.stride, strict=True))}


def _is_resolved_pool(w: Writing) -> bool:
    """Whether a pool has parameters that overrule the name of its padding."""
    op = w.edited
    return w.name in POOLS and (op.whole_map or not all(op.stride) or op.rounding != "Floor")


@writes("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def _convolution(w: Writing) -> None:
    names = ("dilationDFactor", "dilationHFactor", "dilationWFactor")[-len(w.op.dilation) :]
    options = {**_sliding(w), **dict(zip(names, w.op.dilation, strict=True))}
    if w.name == "DEPTHWISE_CONV_2D" and w.network.info(w.layer.input(0)):
        options["depthMultiplier"] = w.info(1).shape[3] // w.info().shape[3]
    w.emit(*w.operands(), **options)


@writes("TRANSPOSE_CONV")
def _transposed_convolution(w: Writing) -> None:
    x, wanted = np.array(w.info().shape, INT32), np.array(w.output.shape, INT32)
    if has_dynamic_dims(w.network):
        factors, vector = np.array((1, *w.op.stride, 0), INT32), TensorInfo((4,), INT32)
        sizes = w.step("SHAPE", w.operand(0), result=vector)
        scaled = w.step("MUL", sizes, w.constant("factors", factors), result=vector)
        shape = w.step("ADD", scaled, w.constant("rest", wanted - x * factors), result=vector)
    else:
        shape = w.constant("output_shape", wanted)
    same = operators.is_transposed_same(w.window) and w.edited.padding is not NamedPadding.VALID
    w.emit(
        shape,
        w.operand(1),
        w.operand(0),
        *w.operands()[2:],
        padding=schema.Padding.SAME if same else schema.Padding.VALID,
        strideH=w.op.stride[0],
        strideW=w.op.stride[1],
    )


@writes(*POOLS)
def _pool(w: Writing) -> None:
    w.emit(w.operand(0), **_sliding(w), filterHeight=w.op.size[0], filterWidth=w.op.size[1])


@writes("FULLY_CONNECTED")
def _fully_connected(w: Writing) -> None:
    w.emit(*map(w.operand, range(3)), keepNumDims=w.op.keep_dims)


@writes("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(w: Writing) -> None:
    options = operators.resize_options(w.op, w.info().shape[1:3])
    assert options
    w.emit(w.operand(0), w.parameter("size"), **options)


@writes("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _batch_move(w: Writing) -> None:
    margins = w.op.slots[2].name
    pairs = np.reshape(getattr(w.op, margins), (2, 2))
    w.emit(w.operand(0), w.parameter("block"), w.parameter(margins, pairs))


@writes("RESHAPE")
def _reshape(w: Writing) -> None:
    shape = None if w.is_wired("shape") else np.array(w.op.shape, INT32)
    w.emit(w.operand(0), w.parameter("shape"), newShape=shape)


@writes("TRANSPOSE")
def _transpose(w: Writing) -> None:
    w.emit(w.operand(0), w.constant("axes", np.array(w.op.order, INT32)))


@writes("PAD", "PADV2", "MIRROR_PAD")
def _pad(w: Writing) -> None:
    inputs = w.operand(0), w.parameter("pads", w.op.pairs)
    if w.name == "MIRROR_PAD":
        w.emit(*inputs, mode=getattr(schema.MirrorPadMode, w.op.mode.upper()))
    else:
        w.emit(*inputs, *([w.number("value", w.op.value)] if w.name == "PADV2" else []))


@writes("STRIDED_SLICE")
def _strided_slice(w: Writing) -> None:
    op = w.op
    w.emit(
        w.operand(0),
        w.parameter("begin"),
        w.parameter("end"),
        w.parameter("stride", op.stride or (1,) * len(op.begin)),
        beginMask=op.begin_mask,
        endMask=op.end_mask,
        shrinkAxisMask=op.shrink_axis_mask,
        ellipsisMask=op.ellipsis_mask,
        newAxisMask=op.new_axis_mask,
    )


@writes("SPLIT", "SPLIT_V")
def _split(w: Writing) -> None:
    axis, count = w.constant("axis", np.array(w.edited.axis, INT32)), len(w.layer.outputs)
    if w.name == "SPLIT":
        w.emit(axis, w.operand(0), numSplits=count)
    else:
        w.emit(w.operand(0), w.parameter("sizes"), axis, numSplits=count)


@writes(*REDUCTIONS, *_ON_BOOLEANS.values())
def _reduce(w: Writing) -> None:
    axes = w.op.axes or w.is_wired("axes") or range(w.info().rank)
    w.emit(w.operand(0), w.parameter("axes", axes), keepDims=w.op.keep_dims)


@writes("ARG_MAX", "ARG_MIN")
def _arg_extreme(w: Writing) -> None:
    axis = w.constant("axis", np.array([w.op.axis], INT32))
    w.emit(w.operand(0), axis, outputType=TYPE_CODES[w.layer.outputs[0].dtype or INT32])


@writes("FILL")
def _fill(w: Writing) -> None:
    w.emit(w.parameter("shape"), w.number("value", w.op.value))


@writes("RANGE")
def _range(w: Writing) -> None:
    w.emit(*(w.parameter(name, dtype=w.output.dtype) for name in ("start", "limit", "delta")))


@writes("BROADCAST_TO")
def _broadcast(w: Writing) -> None:
    w.emit(w.operand(0), w.parameter("shape", None if w.is_wired("shape") else w.output.shape))


@writes("SCATTER_ND")
def _scatter(w: Writing) -> None:
    w.emit(w.operand(1), w.operand(2), w.constant("shape", np.array(w.output.shape, INT32)))


@writes(DETECTION)
def _detection(w: Writing) -> None:
    op = w.op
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
    w.emit(*w.operands(), custom=bytes(flexbuffers.Dumps(options)))
