"""Operator versions, by which too old a runtime refuses a model instead of misreading it.

The numbers are those of TensorFlow Lite's ``op_version.cc`` and ``runtime_version.cc``.
"""

from collections.abc import Collection, Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite.records import numbers, shape_of

Release = tuple[int, ...]

_Type = schema.TensorType


def _by_operator(names_by_version: dict[int, str]) -> dict[str, int]:
    return {name: version for version, names in names_by_version.items() for name in names.split()}


# The version that first took data of each type.
_FOR_TYPE = {
    _Type.INT8: _by_operator({
        2: """ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION
            DEPTH_TO_SPACE DEQUANTIZE EQUAL EXP FLOOR_MOD GATHER GELU GREATER GREATER_EQUAL
            L2_NORMALIZATION LESS LESS_EQUAL LOG LOG_SOFTMAX LOGISTIC MAX_POOL_2D MAXIMUM MEAN
            MINIMUM MIRROR_PAD MUL NOT_EQUAL PACK PAD PADV2 REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU
            RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX SPACE_TO_BATCH_ND
            SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH
            TOPK_V2 TRANSPOSE TRANSPOSE_CONV""",
        3: "BROADCAST_TO CAST CONV_2D DEPTHWISE_CONV_2D FILL FLOOR_DIV REVERSE_V2 TILE",
        4: "FULLY_CONNECTED",
    }),
    _Type.INT16: _by_operator({
        2: "EXP FLOOR_MOD LEAKY_RELU LOG REDUCE_PROD SQRT TRANSPOSE_CONV",
        3: """ABS ADD AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CONCATENATION DEQUANTIZE FILL
            FLOOR_DIV GATHER_ND GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK PAD
            PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT SOFTMAX TANH TOPK_V2""",
        4: """BATCH_TO_SPACE_ND CONV_2D GATHER MAXIMUM MINIMUM MUL NOT_EQUAL RESIZE_BILINEAR
            RESIZE_NEAREST_NEIGHBOR SLICE SPACE_TO_BATCH_ND SPLIT""",
        5: "DEPTHWISE_CONV_2D EQUAL SUB TRANSPOSE",
        7: "FULLY_CONNECTED",
    }),
    _Type.UINT8: _by_operator({2: "ABS GELU RELU"}),
    _Type.INT32: _by_operator({2: "SIGN", 3: "SPLIT", 5: "ABS"}),
    _Type.INT64: _by_operator({2: "RANGE", 4: "ADD SUB", 5: "MUL"}),
    _Type.BOOL: _by_operator({
        2: "FILL REVERSE_V2",
        3: "ARG_MAX ARG_MIN GATHER STRIDED_SLICE TRANSPOSE",
        5: "GATHER_ND PAD PADV2",
    }),
    _Type.FLOAT16: _by_operator({3: "DEQUANTIZE", 4: "FILL", 5: "CAST"}),
    _Type.FLOAT32: _by_operator({2: "FLOOR_DIV WHERE"}),
    _Type.FLOAT64: _by_operator({5: "CAST"}),
    _Type.UINT16: _by_operator({4: "CAST"}),
    _Type.UINT32: _by_operator({2: "CAST"}),
}  # fmt: skip
_FOR_FIVE_AXES = _by_operator(
    {2: "DIV", 3: "MAXIMUM MINIMUM SUB", 4: "PAD PADV2 STRIDED_SLICE TRANSPOSE", 5: "SLICE"}
)
# For float data and int8 weights: with one scale, and with one for each channel.
_FOR_DYNAMIC_RANGE = {"CONV_2D": (2, 5), "DEPTHWISE_CONV_2D": (4, 6), "FULLY_CONNECTED": (3, 12)}
# For int16 data with the option that names the type of the bias.
_FOR_BIAS_TYPE = {"CONV_2D": 8, "FULLY_CONNECTED": 11, "TRANSPOSE_CONV": 5}
_DATA_POSITION = {"FILL": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}

# For the operators that we write: the first release of the runtime with each version, from 1 on.
_RELEASE_TABLE = """
    ABS 1.13 2.4 2.5 2.6 2.12; ADD 1.5 1.14 2.4 2.6 2.13; ARG_MAX 1.9 1.14 2.9;
    ARG_MIN 1.9 1.14 2.9; AVERAGE_POOL_2D 1.5 1.14 2.3; BATCH_MATMUL 2.3 2.3 2.4 2.5;
    BATCH_TO_SPACE_ND 1.6 1.14 2.3 2.12; BROADCAST_TO 2.5 2.5 2.5; CAST 1.5 2.7 2.8 2.9 2.12;
    CEIL 1.14; CONCATENATION 1.5 1.14 2.3; CONV_2D 1.5 1.14 1.14 2.3 2.4 2.9 2.11 2.15;
    CONV_3D 2.5; COS 1.14; DEPTH_TO_SPACE 2.1 2.5; DEPTHWISE_CONV_2D 1.5 1.12 1.14 2.2 2.3 2.3 2.11;
    DEQUANTIZE 1.13.1 1.14 1.15 2.2 2.7; DIV 1.6 2.3; ELU 1.14; EQUAL 1.14 1.14 2.3 2.13 2.21;
    EXP 1.7 2.12; EXPAND_DIMS 1.10; FILL 1.13 2.3 2.5 2.12; FLOOR 1.9; FLOOR_DIV 1.14 1.14 2.13;
    FLOOR_MOD 1.13 2.13; FULLY_CONNECTED 1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.11 2.15 2.17;
    GATHER 1.6 1.14 1.15 2.4 2.5;
    GATHER_ND 1.14 2.3 2.5 2.13 2.16; GELU 2.9 2.9; GREATER 1.14 1.14;
    GREATER_EQUAL 1.14 1.14 2.13; HARD_SWISH 1.15; L2_NORMALIZATION 1.5 1.14; L2_POOL_2D 1.5;
    LEAKY_RELU 1.13.1 2.3; LESS 1.14 1.14 2.13; LESS_EQUAL 1.14 1.14;
    LOCAL_RESPONSE_NORMALIZATION 1.5; LOG 1.14 2.15; LOG_SOFTMAX 1.14 1.14; LOGICAL_AND 1.11;
    LOGICAL_NOT 1.11; LOGICAL_OR 1.11; LOGISTIC 1.14 1.14 2.3; MAX_POOL_2D 1.5 1.14 2.3;
    MAXIMUM 1.14 1.14 2.3 2.3; MEAN 1.6 1.14 2.4; MINIMUM 1.14 1.14 2.3 2.3;
    MIRROR_PAD 1.13.1 2.3 2.12; MUL 1.5 1.14 1.15 2.3 2.6; NEG 1.9; NOT_EQUAL 1.14 1.14 2.3 2.21;
    PACK 1.11 1.14 2.3; PAD 1.5 1.14 2.4 2.6 2.20; PADV2 1.9 1.14 2.4 2.6 2.20; POW 1.10;
    PRELU 1.8; QUANTIZE 1.14 1.15 2.7; RANGE 1.13 2.14; RANK 1.14; REDUCE_ALL 2.6; REDUCE_ANY 1.11;
    REDUCE_MAX 1.11 1.14 2.5; REDUCE_MIN 1.11 1.14 2.5; REDUCE_PROD 1.11 2.6; RELU 1.5 2.1 2.5;
    RELU6 1.5 1.14 2.5; RELU_0_TO_1 2.10; RELU_N1_TO_1 1.5; RESHAPE 1.5;
    RESIZE_BILINEAR 1.7 1.14 2.2 2.5; RESIZE_NEAREST_NEIGHBOR 1.13.1 1.14 2.3 2.4;
    REVERSE_V2 1.14 2.2 2.5; ROUND 1.14; RSQRT 1.10 2.5 2.15; SCATTER_ND 2.1; SELECT_V2 2.2;
    SHAPE 1.10; SIGN 2.11 2.12; SIN 1.9; SLICE 1.14 1.14 1.14 2.4 2.5; SOFTMAX 1.5 1.14 2.3;
    SPACE_TO_BATCH_ND 1.6 1.14 2.3 2.12; SPACE_TO_DEPTH 1.5 1.14; SPLIT 1.5 1.14 1.14 2.3;
    SPLIT_V 1.13.1 2.3; SQRT 1.10 2.21; SQUARE 1.12; SQUARED_DIFFERENCE 1.13.1 2.5; SQUEEZE 1.6;
    STRIDED_SLICE 1.6 1.14 2.1 2.2 2.5 2.6; SUB 1.6 1.14 2.3 2.4 2.4; SUM 1.10 1.15;
    TANH 1.14 1.14 2.3; TILE 1.10.1 2.2 2.8; TRANSPOSE 1.6 1.14 1.15 2.3 2.4 2.12;
    ATAN2 2.11; BITWISE_XOR 2.13; CONV_3D_TRANSPOSE 2.6; CUMSUM 2.4; MULTINOMIAL 2.8;
    NON_MAX_SUPPRESSION_V4 2.1; NON_MAX_SUPPRESSION_V5 2.1; RANDOM_STANDARD_NORMAL 2.8;
    RANDOM_UNIFORM 2.8; REVERSE_SEQUENCE 1.14; RIGHT_SHIFT 2.13; WHERE 1.14 2.8;
    TOPK_V2 1.7 1.14 2.13; TRANSPOSE_CONV 1.9 2.2 2.3 2.13 2.15
"""


def parse_release(text: str) -> Release:
    """The three numbers of a release such as 2.4 or 1.13.1; zeros for what is no release."""
    parts = [int(part) if part.isdecimal() else 0 for part in text.split(".")]
    return (*parts, 0, 0)[:3]


_RELEASES = {
    (name, version): parse_release(release)
    for name, *releases in map(str.split, _RELEASE_TABLE.split(";"))
    for version, release in enumerate(releases, 1)
}


def oldest_runtime(codes: Collection[tuple[str, int]], stated: Release) -> Release:
    """The first release that has all these operators' versions.

    ``stated`` is what the file claimed before an edit, and stands for the operators not listed.
    """
    return max((_RELEASES.get(code, stated) for code in codes), default=stated)


def version_of(name: str, options: Any, inputs: Sequence[Any], output: Any) -> int:
    """The lowest version of an operator that takes these options and tensor records."""
    data = inputs[_DATA_POSITION.get(name, 0)]
    typed = (data, output) if name == "CAST" else (data,)
    rank = max(len(shape_of(each)) for each in inputs)
    return max(
        *(_FOR_TYPE.get(each.type, {}).get(name, 1) for each in typed),
        _FOR_FIVE_AXES.get(name, 1) if rank > 4 else 1,
        _for_weights(name, options, data, inputs[1]) if len(inputs) > 1 else 1,
        _for_features(name, options, inputs, output),
    )


def _scales(record: Any) -> tuple[float, ...]:
    return numbers(record.quantization.scale) if record.quantization else ()


def _for_weights(name: str, options: Any, data: Any, weights: Any) -> int:
    if data.type == _Type.INT16 and name in _FOR_BIAS_TYPE and options.quantizedBiasType:
        return _FOR_BIAS_TYPE[name]
    if (data.type, weights.type) == (_Type.FLOAT32, _Type.INT8) and name in _FOR_DYNAMIC_RANGE:
        return _FOR_DYNAMIC_RANGE[name][len(_scales(weights)) > 1]
    return 1


def _for_features(name: str, options: Any, inputs: Sequence[Any], output: Any) -> int:
    match name:
        case "BROADCAST_TO":
            return 2
        case "CONV_2D" if shape_of(inputs[0])[3:] not in ((), shape_of(inputs[1])[3:]):
            return 6
        case "DEPTHWISE_CONV_2D" if (options.dilationHFactor, options.dilationWFactor) != (1, 1):
            return 2
        case "DEQUANTIZE" if len(_scales(inputs[0])) > 1:
            return 5
        case "FULLY_CONNECTED" if len(inputs) == 2:
            return 6
        case "FULLY_CONNECTED" if options.keepNumDims:
            return 5
        case "GATHER" if options.batchDims:
            return 5
        case "MUL" if all(map(_scales, (*inputs, output))):
            magnifies = _scales(inputs[0])[0] * _scales(inputs[1])[0] >= _scales(output)[0]
            return 3 if magnifies else 1
        case "QUANTIZE" if len(_scales(output)) > 1:
            return 3
        case "QUANTIZE" if output.type == _Type.INT16:
            return 2
        case "RESIZE_BILINEAR" if options.halfPixelCenters:
            return 3
        case "RESIZE_NEAREST_NEIGHBOR" if options.halfPixelCenters or options.alignCorners:
            return 3
        case "STRIDED_SLICE" if options.ellipsisMask or options.newAxisMask:
            return 6
        case "TRANSPOSE" if len(shape_of(inputs[0])) > 5:
            return 6
        case "TRANSPOSE_CONV" if options.fusedActivationFunction:
            return 4
        case "TRANSPOSE_CONV" if len(inputs) == 4:
            return 3
    return 1
