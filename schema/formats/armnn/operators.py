"""The operator table: each operation's descriptor fields, for import and export alike."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from atrous.schema.formats.armnn.records import descriptor_table
from atrous.schema.formats.armnn.tensors import storable_shape
from atrous.schema.formats.flatbuffer.schema import Scalar, Values
from atrous.schema.ir.inference import Resolved
from atrous.schema.layers import (
    activation,
    blocks,
    conversion,
    convolution,
    dense,
    detection,
    elementwise,
    indexing,
    joining,
    normalization,
    pooling,
    recurrent,
    reduction,
    reshaping,
    resize,
    shapes,
    stored_cast,
)
from atrous.schema.layers.elementwise import Binary, Relation, Unary
from atrous.schema.layers.operation import Operation, with_size
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest
from atrous.schema.tensors import Dimensions


class UnsupportedOperatorError(Exception):
    """A descriptor that no operation expresses, or an operation that no descriptor does."""


@dataclass(frozen=True)
class Choice:
    """A field whose values stand for other values of a parameter."""

    field: str
    meanings: Mapping[Any, Any]


@dataclass(frozen=True)
class Encoding:
    """How one kind of record stores one type of operation."""

    kind: str
    op: type[Operation]
    # By parameter: one field, a field for each of its numbers, or a Choice.
    fields: Mapping[str, str | tuple[str, ...] | Choice] = field(default_factory=dict)
    implied: Mapping[str, Any] = field(default_factory=dict)  # parameters that the kind fixes
    # The rest, in both directions. `custom` names the parameters that these two deal with.
    custom: tuple[str, ...] = ()
    read_custom: Callable[[Values], Values] = lambda descriptor: {}
    write_custom: Callable[[Any, Resolved], Values] = lambda op, resolved: {}

    def read(self, descriptor: Values) -> Operation:
        """The operation that a descriptor stands for."""
        values = dict(self.implied)
        for name, source in self.fields.items():
            if isinstance(source, Choice):
                values[name] = _meaning(source, descriptor[source.field])
            elif isinstance(source, tuple):
                values[name] = tuple([_tidy(descriptor[each]) for each in source])
            else:
                values[name] = self._parameter(name, source, descriptor[source])
        return self.op(**values | self.read_custom(descriptor))

    def write(self, op: Operation, resolved: Resolved) -> Values:
        """The descriptor of an operation, or UnsupportedOperatorError."""
        descriptor: Values = {}
        for name, parameter in parameters_of(self.op).items():
            value, target = getattr(op, name), self.fields.get(name)
            if isinstance(target, Choice):
                descriptor[target.field] = next(k for k, v in target.meanings.items() if v == value)
            elif isinstance(target, tuple):
                descriptor |= zip(target, value, strict=True)
            elif target and self._can_hold(target, value):
                descriptor[target] = value
            elif target or not (
                name in self.custom or value == self.implied.get(name, parameter.default)
            ):
                raise UnsupportedOperatorError(f"the format has no {name}={format_value(value)}")
        return descriptor | self.write_custom(op, resolved)

    def _parameter(self, name: str, source: str, stored: Any) -> Any:
        parameter = parameters_of(self.op)[name]
        if parameter.choices:
            return _meaning(
                Choice(source, {each.value: each for each in parameter.choices}), stored
            )
        if not parameter.is_list:
            return _tidy(stored)
        numbers = tuple(map(_signed, stored or ()))
        if parameter.length not in (None, len(numbers)):
            raise UnsupportedOperatorError(f"its {source} has {len(numbers)} entries")
        return numbers

    def _can_hold(self, target: str, value: Any) -> bool:
        table = descriptor_table(self.kind)
        assert table
        kind = table.fields[target].type
        return not isinstance(value, StrEnum) or (isinstance(kind, Scalar) and value in kind.names)


def view_origins(shapes: Sequence[Dimensions], axis: int) -> list[Dimensions]:
    """The origins of views of these shapes that follow one another along an axis."""
    starts = itertools.accumulate((shape[axis] for shape in shapes[:-1]), initial=0)
    return [with_size((0,) * len(shapes[0]), axis, start) for start in starts]


def _meaning(choice: Choice, stored: Any) -> Any:
    if stored not in choice.meanings:
        raise UnsupportedOperatorError(f"its {choice.field} is {stored}")
    return choice.meanings[stored]


def _tidy(number: Any) -> Any:
    """For a float32, the shortest decimal that is stored as it."""
    return float(str(np.float32(number))) if isinstance(number, float) else number


def _signed(number: int) -> int:
    return number - 2**32 if number >= 2**31 else number


def _write_reshape(op: Any, resolved: Resolved) -> Values:
    shape = resolved.outputs[0].shape
    sizes = op.shape if len(op.shape) == len(storable_shape(shape)) else storable_shape(shape)
    return {"targetShape": [size % 2**32 for size in sizes]}


def _write_axes(op: Any, resolved: Any) -> Values:
    """The axes of a reduction. The field is unsigned, and takes each axis only once."""
    is_plain = min(op.axes, default=0) >= 0 and len(set(op.axes)) == len(op.axes)
    return {"axis": op.axes if is_plain else resolved.op.axes}


def _write_axis(op: Any, resolved: Any) -> Values:
    return {"axis": resolved.op.axis}


def _write_bias(op: Any, resolved: Resolved) -> Values:
    return {"biasEnabled": resolved.inputs[2] is not None}


def _write_stack(op: Any, resolved: Any) -> Values:
    parts = resolved.inputs
    return {"axis": resolved.op.axis, "numInputs": len(parts), "inputShape": parts[0].shape}


def _write_slice(op: Any, resolved: Resolved) -> Values:
    return {"size": resolved.outputs[0].shape}


def _write_pad(op: Any, resolved: Resolved) -> Values:
    output = resolved.outputs[0]
    if output.quantization is None:
        return {}
    return {"padValue": float(output.from_real(np.array(op.value, np.float32)))}


# By method, alignCorners and halfPixelCenters.
RESIZE_MODES = {
    (Interpolation.BILINEAR, False, False): (Coordinates.ASYMMETRIC, Nearest.FLOOR),
    (Interpolation.BILINEAR, True, False): (Coordinates.ALIGN_CORNERS, Nearest.FLOOR),
    (Interpolation.BILINEAR, False, True): (Coordinates.HALF_PIXEL, Nearest.FLOOR),
    (Interpolation.NEAREST, False, False): (Coordinates.ASYMMETRIC, Nearest.FLOOR),
    (Interpolation.NEAREST, True, False): (Coordinates.ALIGN_CORNERS, Nearest.ROUND_PREFER_CEIL),
    (Interpolation.NEAREST, False, True): (Coordinates.TF_HALF_PIXEL_FOR_NN, Nearest.FLOOR),
}


def _read_resize(descriptor: Values) -> Values:
    method = descriptor.get("method", Interpolation.BILINEAR)
    mode = RESIZE_MODES.get((method, descriptor["alignCorners"], descriptor["halfPixelCenters"]))
    if mode is None:
        raise UnsupportedOperatorError("it has both alignCorners and halfPixelCenters")
    return dict(zip(("coordinates", "nearest"), mode, strict=True))


def _write_resize(op: Any, resolved: Resolved) -> Values:
    for (method, aligned, centred), mode in RESIZE_MODES.items():
        if (method, *mode) == (op.method, op.coordinates, op.nearest):
            return {"alignCorners": aligned, "halfPixelCenters": centred}
    raise UnsupportedOperatorError(f"the format has no coordinates={op.coordinates}")


def _read_matmul(descriptor: Values) -> Values:
    last = {descriptor[name] in ("NHWC", "NDHWC") for name in ("dataLayoutX", "dataLayoutY")}
    if len(last) > 1:
        raise UnsupportedOperatorError("its inputs differ in layout")
    return {"channels_last": last.pop()}


def _write_matmul(op: Any, resolved: Any) -> Values:
    x, y = (
        {4: "NHWC", 5: "NDHWC"}[i.rank] if op.channels_last else "NCHW" for i in resolved.inputs
    )
    return {"dataLayoutX": x, "dataLayoutY": y}


def _read_scatter(descriptor: Values) -> Values:
    if descriptor["m_AxisEnabled"]:
        raise UnsupportedOperatorError("it scatters along an axis")
    return {}


def _read_normalization(descriptor: Values) -> Values:
    if descriptor["normMethodType"] != "LocalBrightness":
        raise UnsupportedOperatorError(f"its normMethodType is {descriptor['normMethodType']}")
    return {}


def _write_lstm(op: Any, resolved: Resolved) -> Values:
    given = op.by_slot(resolved.inputs)
    flags = {flag: witness in given for flag, witness in LSTM_FLAGS.items()}
    return flags | {"cifgEnabled": "input_to_input" not in given}


def _same_name(op: type[Operation], **fields: Any) -> Encoding:
    return Encoding(op.__name__, op, fields)


def _with(op: type[Operation], write: Callable[[Any, Resolved], Values], **fields: Any) -> Encoding:
    return Encoding(op.__name__, op, fields, write_custom=write)


def _implying(kind: str, op: type[Operation], operation: StrEnum) -> Encoding:
    return Encoding(kind, op, implied={"operation": operation})


# A flag of an LSTM's descriptor, and a weight that is there exactly when it is set.
LSTM_FLAGS = {
    "peepholeEnabled": "cell_to_forget",
    "projectionEnabled": "projection",
    "layerNormEnabled": "forget_norm",
}
_LAYOUT = {"layout": "dataLayout"}
_PLANE = {
    "stride": ("strideY", "strideX"),
    "padding": ("padTop", "padBottom", "padLeft", "padRight"),
    **_LAYOUT,
}
_VOLUME = {
    "stride": ("strideZ", "strideY", "strideX"),
    "padding": ("padFront", "padBack", "padTop", "padBottom", "padLeft", "padRight"),
    **_LAYOUT,
}
_DILATION = ("dilationY", "dilationX")
_POOL = {
    "kind": "poolType",
    "rounding": "outputShapeRounding",
    "count_padding": Choice("paddingMethod", {"IgnoreValue": True, "Exclude": False}),
}
_RESIZE: dict[str, Any] = {"size": ("targetHeight", "targetWidth"), **_LAYOUT}
_RESIZE_MODE: dict[str, Any] = {
    "custom": ("coordinates", "nearest"),
    "read_custom": _read_resize,
    "write_custom": _write_resize,
}
_INDEX_SIGN = ("negative_indices",)  # legalization wraps such indices
_CELL = recurrent.CellActivation
_LSTM = {
    "activation": Choice(
        "activationFunc",
        {0: _CELL.NONE, 1: _CELL.RELU, 3: _CELL.RELU6, 4: _CELL.TANH, 6: _CELL.SIGMOID},
    ),
    "cell_clip": "clippingThresCell",
    "projection_clip": "clippingThresProj",
}

# Where an operation has several, the older encodings come first.
_ALL = (
    _implying("Addition", elementwise.ElementwiseBinary, Binary.ADD),
    _implying("Subtraction", elementwise.ElementwiseBinary, Binary.SUB),
    _implying("Multiplication", elementwise.ElementwiseBinary, Binary.MUL),
    _implying("Division", elementwise.ElementwiseBinary, Binary.DIV),
    _implying("Maximum", elementwise.ElementwiseBinary, Binary.MAXIMUM),
    _implying("Minimum", elementwise.ElementwiseBinary, Binary.MINIMUM),
    _implying("Abs", elementwise.ElementwiseUnary, Unary.ABS),
    _implying("Rsqrt", elementwise.ElementwiseUnary, Unary.RSQRT),
    _implying("Equal", elementwise.Comparison, Relation.EQUAL),
    _implying("Greater", elementwise.Comparison, Relation.GREATER),
    _same_name(elementwise.ElementwiseBinary, operation="operation"),
    _same_name(elementwise.ElementwiseUnary, operation="operation"),
    _same_name(elementwise.Comparison, operation="operation"),
    _same_name(elementwise.LogicalBinary, operation="operation"),
    _same_name(elementwise.Floor),
    _same_name(activation.Activation, function="activationFunction", a="a", b="b"),
    _same_name(activation.Prelu),
    _same_name(blocks.SpaceToBatchNd, block="blockShape", pads="padList", **_LAYOUT),
    _same_name(blocks.BatchToSpaceNd, block="blockShape", crops="crops", **_LAYOUT),
    _same_name(blocks.SpaceToDepth, block="blockSize", **_LAYOUT),
    _same_name(blocks.DepthToSpace, block="blockSize", **_LAYOUT),
    Encoding("Cast", stored_cast.StoredCast),
    _same_name(conversion.Cast),
    _same_name(conversion.Dequantize),
    Encoding("Quantize", conversion.Quantize, custom=("ties_to_even",)),
    _with(convolution.Convolution2d, _write_bias, dilation=_DILATION, **_PLANE),
    _with(convolution.DepthwiseConvolution2d, _write_bias, dilation=_DILATION, **_PLANE),
    _with(convolution.TransposeConvolution2d, _write_bias, **_PLANE),
    _with(convolution.Convolution3d, _write_bias, dilation=("dilationZ", *_DILATION), **_VOLUME),
    _with(dense.FullyConnected, _write_bias),
    Encoding(
        "BatchMatMul",
        dense.BatchMatMul,
        {
            f"{change}_{side}": f"{change}{side.upper()}"
            for change, side in itertools.product(("transpose", "adjoint"), "xy")
        },
        custom=("channels_last",),
        read_custom=_read_matmul,
        write_custom=_write_matmul,
    ),
    _same_name(
        detection.DetectionPostProcess,
        max_detections="maxDetections",
        max_classes_per_detection="maxClassesPerDetection",
        detections_per_class="detectionsPerClass",
        score_threshold="nmsScoreThreshold",
        iou_threshold="nmsIouThreshold",
        classes="numClasses",
        regular_nms="useRegularNms",
        scales=("scaleY", "scaleX", "scaleH", "scaleW"),
    ),
    _with(indexing.Slice, _write_slice, begin="begin", size="size"),
    _same_name(
        indexing.StridedSlice,
        begin="begin",
        end="end",
        stride="stride",
        begin_mask="beginMask",
        end_mask="endMask",
        shrink_axis_mask="shrinkAxisMask",
        ellipsis_mask="ellipsisMask",
        new_axis_mask="newAxisMask",
    ),
    Encoding("Gather", indexing.Gather, {"axis": "axis"}, custom=_INDEX_SIGN),
    Encoding("GatherNd", indexing.GatherNd, custom=_INDEX_SIGN),
    Encoding(
        "ScatterNd",
        indexing.ScatterNd,
        {"function": "m_Function"},
        custom=_INDEX_SIGN,
        read_custom=_read_scatter,
    ),
    _with(joining.Stack, _write_stack, axis="axis"),
    _with(joining.Pad, _write_pad, pads="padList", value="padValue", mode="paddingMode"),
    _same_name(normalization.BatchNormalization, eps="eps", **_LAYOUT),
    _same_name(
        normalization.InstanceNormalization, gamma="gamma", beta="beta", eps="eps", **_LAYOUT
    ),
    _same_name(normalization.L2Normalization, eps="eps", **_LAYOUT),
    Encoding(
        "Normalization",
        normalization.Normalization,
        {"neighbourhood": "normChannelType", "size": "normSize", **_LAYOUT}
        | {name: name for name in ("alpha", "beta", "k")},
        read_custom=_read_normalization,
    ),
    _same_name(normalization.Softmax, beta="beta", axis="axis"),
    _same_name(normalization.LogSoftmax, beta="beta", axis="axis"),
    _same_name(pooling.Pooling2d, size=("poolHeight", "poolWidth"), **_POOL, **_PLANE),
    _same_name(
        pooling.Pooling3d, size=("poolDepth", "poolHeight", "poolWidth"), **_POOL, **_VOLUME
    ),
    _with(recurrent.Lstm, _write_lstm, **_LSTM),
    _with(recurrent.UnidirectionalSequenceLstm, _write_lstm, time_major="timeMajor", **_LSTM),
    _same_name(recurrent.QuantizedLstm),
    _with(
        recurrent.QLstm,
        _write_lstm,
        cell_clip="cellClip",
        projection_clip="projectionClip",
        gate_scales=tuple(f"{gate}IntermediateScale" for gate in recurrent.GATES),
        hidden_scale="hiddenStateScale",
        hidden_zero_point="hiddenStateZeroPoint",
    ),
    _with(reduction.Mean, _write_axes, axes="axis", keep_dims="keepDims"),
    _with(
        reduction.Reduce,
        _write_axes,
        axes="axis",
        keep_dims="keepDims",
        operation="reduceOperation",
    ),
    _same_name(reduction.ArgMinMax, function="argMinMaxFunction", axis="axis"),
    _with(
        reshaping.Reshape,
        _write_reshape,
        shape="targetShape",
    ),
    _same_name(reshaping.Transpose, axes="dimMappings"),
    _same_name(reshaping.Permute, axes="dimMappings"),
    _with(reshaping.ChannelShuffle, _write_axis, groups="numGroups", axis="axis"),
    Encoding("ReverseV2", reshaping.ReverseV2, custom=("axes",)),  # they are an input
    Encoding("ResizeBilinear", resize.Resize, _RESIZE, **_RESIZE_MODE),
    Encoding("Resize", resize.Resize, _RESIZE | {"method": "method"}, **_RESIZE_MODE),
    _same_name(shapes.Shape),
    _same_name(shapes.Rank),
    Encoding("Fill", shapes.Fill, {"value": "value"}, custom=("shape",)),  # it is an input
    _same_name(shapes.Tile, multiples="m_Multiples"),
)
BY_KIND = {encoding.kind: encoding for encoding in _ALL}
BY_OPERATION = {
    op: [encoding for encoding in _ALL if encoding.op is op] for op in {each.op for each in _ALL}
}
