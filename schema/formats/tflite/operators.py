"""The operator table: what each operator means, for import and export alike."""

import math
from dataclasses import replace

import numpy as np

from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.bitwise import Bits, Bitwise
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.data_dependent import NonZero
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Floor,
    Logic,
    LogicalBinary,
    Relation,
    Select,
    Unary,
)
from atrous.schema.layers.geometry import NamedPadding, Window
from atrous.schema.layers.indexing import GatherNd
from atrous.schema.layers.normalization import L2Normalization, LogSoftmax
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.pooling import PoolKind
from atrous.schema.layers.random import Distribution
from atrous.schema.layers.reduction import Reduction
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest, Resize
from atrous.schema.layers.shapes import Rank, Shape
from atrous.schema.layers.transcendental import Atan2
from atrous.schema.tensors import Dimensions

DETECTION = "TFLite_Detection_PostProcess"

CLAMPS = {
    "RELU": Activation(Function.RELU),
    "RELU6": Activation(Function.BOUNDED_RELU, 6.0, 0.0),
    "RELU_N1_TO_1": Activation(Function.BOUNDED_RELU, 1.0, -1.0),
    "RELU_0_TO_1": Activation(Function.BOUNDED_RELU, 1.0, 0.0),
}
FUSED_ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}

PLAIN: dict[str, Operation] = {
    **CLAMPS,
    "ABS": ElementwiseUnary(Unary.ABS),
    "ADD": ElementwiseBinary(Binary.ADD),
    "ATAN2": Atan2(),
    "BITWISE_XOR": Bitwise(Bits.XOR),
    "CEIL": ElementwiseUnary(Unary.CEIL),
    "COS": ElementwiseUnary(Unary.COS),
    "DEQUANTIZE": Dequantize(),
    "DIV": ElementwiseBinary(Binary.DIV),
    "ELU": Activation(Function.ELU),
    "EQUAL": Comparison(Relation.EQUAL),
    "EXP": ElementwiseUnary(Unary.EXP),
    "FLOOR": Floor(),
    "FLOOR_DIV": ElementwiseBinary(Binary.FLOOR_DIV),
    "FLOOR_MOD": ElementwiseBinary(Binary.FLOOR_MOD),
    "GATHER_ND": GatherNd(),
    "GREATER": Comparison(Relation.GREATER),
    "GREATER_EQUAL": Comparison(Relation.GREATER_OR_EQUAL),
    "HARD_SWISH": Activation(Function.HARD_SWISH),
    "L2_NORMALIZATION": L2Normalization(),
    "LESS": Comparison(Relation.LESS),
    "LESS_EQUAL": Comparison(Relation.LESS_OR_EQUAL),
    "LOG": ElementwiseUnary(Unary.LOG),
    "LOG_SOFTMAX": LogSoftmax(),
    "LOGICAL_AND": LogicalBinary(Logic.AND),
    "LOGICAL_NOT": ElementwiseUnary(Unary.LOGICAL_NOT),
    "LOGICAL_OR": LogicalBinary(Logic.OR),
    "LOGISTIC": Activation(Function.SIGMOID),
    "MAXIMUM": ElementwiseBinary(Binary.MAXIMUM),
    "MINIMUM": ElementwiseBinary(Binary.MINIMUM),
    "MUL": ElementwiseBinary(Binary.MUL),
    "NEG": ElementwiseUnary(Unary.NEG),
    "NOT_EQUAL": Comparison(Relation.NOT_EQUAL),
    "POW": ElementwiseBinary(Binary.POWER),
    "PRELU": Prelu(),
    "QUANTIZE": Quantize(),
    "RANK": Rank(),
    "RIGHT_SHIFT": Bitwise(Bits.SHIFT_RIGHT),
    "ROUND": ElementwiseUnary(Unary.ROUND),
    "RSQRT": ElementwiseUnary(Unary.RSQRT),
    "SELECT_V2": Select(),
    "SHAPE": Shape(),
    "SIGN": ElementwiseUnary(Unary.SIGN),
    "SIN": ElementwiseUnary(Unary.SIN),
    "SQRT": ElementwiseUnary(Unary.SQRT),
    "SQUARE": Activation(Function.SQUARE),
    "SQUARED_DIFFERENCE": ElementwiseBinary(Binary.SQUARED_DIFFERENCE),
    "SUB": ElementwiseBinary(Binary.SUB),
    "TANH": Activation(Function.TANH),
    "WHERE": NonZero(count_first=True),
}

POOLS = {
    "AVERAGE_POOL_2D": PoolKind.AVERAGE,
    "L2_POOL_2D": PoolKind.L2,
    "MAX_POOL_2D": PoolKind.MAX,
}
REDUCTIONS = {
    "MEAN": Reduction.MEAN,
    "REDUCE_MAX": Reduction.MAX,
    "REDUCE_MIN": Reduction.MIN,
    "REDUCE_PROD": Reduction.PROD,
    "SUM": Reduction.SUM,
}

RANDOM = {"RANDOM_STANDARD_NORMAL": Distribution.NORMAL, "RANDOM_UNIFORM": Distribution.UNIFORM}

# The table of options of each operator that has any fields.
OPTIONS = {
    **dict.fromkeys(POOLS, "Pool2DOptions"),
    **dict.fromkeys((*REDUCTIONS, "REDUCE_ALL", "REDUCE_ANY"), "ReducerOptions"),
    **dict.fromkeys((*RANDOM, "MULTINOMIAL"), "RandomOptions"),
    "ADD": "AddOptions",
    "ARG_MAX": "ArgMaxOptions",
    "ARG_MIN": "ArgMinOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "BidirectionalSequenceLSTMOptions",
    "BIDIRECTIONAL_SEQUENCE_RNN": "BidirectionalSequenceRNNOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "CONV_3D": "Conv3DOptions",
    "CONV_3D_TRANSPOSE": "Conv3DOptions",
    "CUMSUM": "CumsumOptions",
    "DEPTH_TO_SPACE": "DepthToSpaceOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "GATHER": "GatherOptions",
    "GELU": "GeluOptions",
    "L2_NORMALIZATION": "L2NormOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "LOCAL_RESPONSE_NORMALIZATION": "LocalResponseNormalizationOptions",
    "LSTM": "LSTMOptions",
    "MIRROR_PAD": "MirrorPadOptions",
    "MUL": "MulOptions",
    "ONE_HOT": "OneHotOptions",
    "PACK": "PackOptions",
    "RESHAPE": "ReshapeOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "REVERSE_SEQUENCE": "ReverseSequenceOptions",
    "RNN": "RNNOptions",
    "SHAPE": "ShapeOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPACE_TO_DEPTH": "SpaceToDepthOptions",
    "SPLIT": "SplitOptions",
    "SPLIT_V": "SplitVOptions",
    "SQUEEZE": "SqueezeOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNNOptions",
    "UNPACK": "UnpackOptions",
}


def transposed_crop(size: int, kernel: int, stride: int, *, same: bool) -> int:
    """What TRANSPOSE_CONV crops from the start of an axis whose output has this size."""
    return max((-(-size // stride) - 1) * stride + kernel - size, 0) // 2 if same else 0


_PLAIN_NAMES = {op: name for name, op in PLAIN.items()}
_WITHOUT_PARAMETERS = {Function.RELU, Function.SIGMOID, Function.HARD_SWISH, Function.SQUARE}
_BY_FUNCTION = {
    Function.GELU: "GELU",
    Function.GELU_TANH: "GELU",
    Function.LEAKY_RELU: "LEAKY_RELU",
}


def plain_name(op: Operation) -> str | None:
    """The operator for an activation or element-wise layer, if one does all of its work."""
    if isinstance(op, Activation):
        if op.function in _BY_FUNCTION:
            return _BY_FUNCTION[op.function]
        if op.clamp == (0, math.inf):
            return "RELU"
        if op.function in _WITHOUT_PARAMETERS:
            op = Activation(op.function)
        elif op.function is Function.ELU:
            op = Activation(op.function, op.a)
    elif isinstance(op, NonZero):
        op = NonZero(op.count_first)
    elif isinstance(op, Quantize):
        op = Quantize()  # at most a step off, and only on exact halves
    elif isinstance(op, LogSoftmax):
        op = LogSoftmax(op.beta)
    elif isinstance(op, L2Normalization) and math.isclose(op.eps, 1e-12, rel_tol=1e-6):
        op = L2Normalization(op.layout)
    return _PLAIN_NAMES.get(op)


def is_same_padding(window: Window) -> bool:
    """Whether SAME puts the windows where these are."""
    fields = zip(
        window.image, window.span, window.stride, window.before, window.output, strict=True
    )
    return all(
        before == NamedPadding.SAME.amounts(size, span, stride)[0] and output == -(-size // stride)
        for size, span, stride, before, output in fields
    )


def is_transposed_same(window: Window) -> bool:
    """Whether SAME crops a transposed convolution as this window does."""
    fields = zip(
        window.image, window.span, window.stride, window.before, window.output, strict=True
    )
    return all(
        before == transposed_crop(output, span, stride, same=True) and size == -(-output // stride)
        for size, span, stride, before, output in fields
    )


def resize_mode(op: Resize, image: Dimensions) -> Coordinates | None:
    """The mode in which an operator samples where this layer does, if there is one."""
    if op.method is Interpolation.BICUBIC:
        return None
    modes = (Coordinates.ASYMMETRIC, Coordinates.HALF_PIXEL, Coordinates.ALIGN_CORNERS)
    for mode in sorted(modes, key=lambda mode: mode is not op.coordinates):
        native = replace(resize_of(op.method, mode), size=op.size)
        if all(_samples_alike(op, native, axis, size) for axis, size in enumerate(image)):
            return mode
    return None


def resize_of(method: Interpolation, mode: Coordinates) -> Resize:
    """The layer that samples as TFLite's operator does in this mode."""
    rounds = method is Interpolation.NEAREST and mode is not Coordinates.ASYMMETRIC
    nearest = Nearest.ROUND_PREFER_CEIL if rounds else Nearest.FLOOR
    return Resize(method=method, coordinates=mode, nearest=nearest)


def _samples_alike(first: Resize, second: Resize, axis: int, size: int) -> bool:
    taps = first.taps(axis, size), second.taps(axis, size)
    if taps[0][0].shape != taps[1][0].shape:
        return False
    positions = [(indices * weights.astype(np.float64)).sum(1) for indices, weights in taps]
    return bool(np.allclose(positions[0], positions[1], rtol=1e-6, atol=1e-5))
