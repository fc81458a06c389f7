"""The operator table: each operation's descriptor fields, for import and export alike."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, TypeVar, cast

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
from atrous.schema.layers.operation import Infos, Operation
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest
from atrous.schema.passes.rewriter import UnsupportedLayerError
from atrous.schema.tensors import TensorInfo

Op = TypeVar("Op", bound=Operation, covariant=True)


class UnsupportedOperatorError(UnsupportedLayerError):
    """A descriptor that no operation expresses, or an operation that no descriptor does."""


@dataclass(frozen=True)
class Choice:
    """A field whose values stand for other values of a parameter."""

    field: str
    meanings: Mapping[Any, object]


# Where a parameter is stored: in one field, in a field for each of its numbers, or as a Choice.
_Fields = str | tuple[str, ...] | Choice


@dataclass(frozen=True)
class Exported(Generic[Op]):
    """A layer whose descriptor is being written, with its own operation and the resolved one."""

    op: Op
    resolved: Op
    inputs: Infos
    output: TensorInfo


@dataclass(frozen=True)
class Encoding(Generic[Op]):
    """How one kind of record stores one type of operation."""

    kind: str
    op: type[Op]
    fields: Mapping[str, _Fields] = field(default_factory=dict)
    implied: Mapping[str, Any] = field(default_factory=dict)  # parameters that the kind fixes
    # The rest, in both directions. `custom` names the parameters that these two deal with.
    custom: tuple[str, ...] = ()
    read_custom: Callable[[Values], Values] = lambda descriptor: {}
    write_custom: Callable[[Exported[Op]], Values] = lambda layer: {}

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
        return descriptor | self.write_custom(
            Exported(cast(Op, op), cast(Op, resolved.op), resolved.inputs, resolved.outputs[0])
        )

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


def _meaning(choice: Choice, stored: Any) -> Any:
    if stored not in choice.meanings:
        raise UnsupportedOperatorError(f"its {choice.field} is {stored}")
    return choice.meanings[stored]


def _tidy(number: Any) -> Any:
    """For a float32, the shortest decimal that is stored as it."""
    return float(str(np.float32(number))) if isinstance(number, float) else number


def _signed(number: int) -> int:
    return number - 2**32 if number >= 2**31 else number


def _write_reshape(layer: Exported[reshaping.Reshape]) -> Values:
    shape = layer.output.shape
    sizes = (
        layer.op.shape
        if len(layer.op.shape) == len(storable_shape(shape))
        else storable_shape(shape)
    )
    return {"targetShape": [size % 2**32 for size in sizes]}


def _write_axes(layer: Exported[reduction.Reducing]) -> Values:
    """The axes of a reduction. The field is unsigned, and takes each axis only once."""
    is_plain = min(layer.op.axes, default=0) >= 0 and len(set(layer.op.axes)) == len(layer.op.axes)
    return {"axis": layer.op.axes if is_plain else layer.resolved.axes}


def _write_axis(layer: Exported[reshaping.ChannelShuffle]) -> Values:
    return {"axis": layer.resolved.axis}


def _write_bias(layer: Exported[Operation]) -> Values:
    return {"biasEnabled": layer.inputs[2] is not None}


def _write_stack(layer: Exported[joining.Stack]) -> Values:
    parts = [each for each in layer.inputs if each]
    return {"axis": layer.resolved.axis, "numInputs": len(parts), "inputShape": parts[0].shape}


def _write_slice(layer: Exported[indexing.Slice]) -> Values:
    return {"size": layer.output.shape}


def _write_pad(layer: Exported[joining.Pad]) -> Values:
    output = layer.output
    if output.quantization is None:
        return {}
    return {"padValue": float(output.from_real(np.array(layer.op.value, np.float32)))}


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


def _write_resize(layer: Exported[resize.Resize]) -> Values:
    for (method, aligned, centred), mode in RESIZE_MODES.items():
        if (method, *mode) == (layer.op.method, layer.op.coordinates, layer.op.nearest):
            return {"alignCorners": aligned, "halfPixelCenters": centred}
    raise UnsupportedOperatorError(f"the format has no coordinates={layer.op.coordinates}")


def _read_matmul(descriptor: Values) -> Values:
    last = {descriptor[name] in ("NHWC", "NDHWC") for name in ("dataLayoutX", "dataLayoutY")}
    if len(last) > 1:
        raise UnsupportedOperatorError("its inputs differ in layout")
    return {"channels_last": last.pop()}


def _write_matmul(layer: Exported[dense.BatchMatMul]) -> Values:
    x, y = (
        {4: "NHWC", 5: "NDHWC"}[i.rank] if layer.op.channels_last else "NCHW"
        for i in layer.inputs
        if i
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


def _write_lstm(layer: Exported[recurrent.Recurrent]) -> Values:
    given = layer.op.by_slot(layer.inputs)
    flags = {flag: witness in given for flag, witness in LSTM_FLAGS.items()}
    return flags | {"cifgEnabled": "input_to_input" not in given}


def _same_name(op: type[Op], **fields: _Fields) -> Encoding[Op]:
    return Encoding(op.__name__, op, fields)


def _with(op: type[Op], write: Callable[[Exported[Op]], Values], **fields: _Fields) -> Encoding[Op]:
    return Encoding(op.__name__, op, fields, write_custom=write)


def _implying(kind: str, op: type[Op], operation: StrEnum) -> Encoding[Op]:
    return Encoding(kind, op, implied={"operation": operation})


# A flag of an LSTM's descriptor, and a weight that is there exactly when it is set.
LSTM_FLAGS = {
    "peepholeEnabled": "cell_to_forget",
    "projectionEnabled": "projection",
    "layerNormEnabled": "forget_norm",
}
_LAYOUT = {"layout": "dataLayout"}
_PLANE: dict[str, _Fields] = {
    "stride": ("strideY", "strideX"),
    "padding": ("padTop", "padBottom", "padLeft", "padRight"),
    **_LAYOUT,
}
_VOLUME: dict[str, _Fields] = {
    "stride": ("strideZ", "strideY", "strideX"),
    "padding": ("padFront", "padBack", "padTop", "padBottom", "padLeft", "padRight"),
    **_LAYOUT,
}
_DILATION = ("dilationY", "dilationX")
_POOL: dict[str, _Fields] = {
    "kind": "poolType",
    "rounding": "outputShapeRounding",
    "count_padding": Choice("paddingMethod", {"IgnoreValue": True, "Exclude": False}),
}
_RESIZE: dict[str, _Fields] = {"size": ("targetHeight", "targetWidth"), **_LAYOUT}
_RESIZE_MODE: dict[str, Any] = {
    "custom": ("coordinates", "nearest"),
    "read_custom": _read_resize,
    "write_custom": _write_resize,
}
_INDEX_SIGN = ("negative_indices",)  # legalization wraps such indices
_CELL = recurrent.CellActivation
_LSTM: dict[str, _Fields] = {
    "activation": Choice(
        "activationFunc",
        {0: _CELL.NONE, 1: _CELL.RELU, 3: _CELL.RELU6, 4: _CELL.TANH, 6: _CELL.SIGMOID},
    ),
    "cell_clip": "clippingThresCell",
    "projection_clip": "clippingThresProj",
}

# Where an operation has several, the older encodings come first.
_ALL: tuple[Encoding[Any], ...] = (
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
