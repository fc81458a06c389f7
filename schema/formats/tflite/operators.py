"""The operators that are one layer with fixed parameters, for reading and writing alike."""

from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.conversion import Dequantize, Quantize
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
from atrous.schema.layers.indexing import GatherNd
from atrous.schema.layers.normalization import L2Normalization, LogSoftmax
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.pooling import PoolKind
from atrous.schema.layers.reduction import Reduction
from atrous.schema.layers.shapes import Rank, Shape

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

# The table of options of each operator that has any fields.
OPTIONS = {
    **dict.fromkeys(POOLS, "Pool2DOptions"),
    **dict.fromkeys((*REDUCTIONS, "REDUCE_ALL", "REDUCE_ANY"), "ReducerOptions"),
    "ADD": "AddOptions",
    "ARG_MAX": "ArgMaxOptions",
    "ARG_MIN": "ArgMinOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "CONV_3D": "Conv3DOptions",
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
    "UNPACK": "UnpackOptions",
}


def transposed_crop(size: int, kernel: int, stride: int, *, same: bool) -> int:
    """What TRANSPOSE_CONV crops from the start of an axis whose output has this size."""
    return max((-(-size // stride) - 1) * stride + kernel - size, 0) // 2 if same else 0
