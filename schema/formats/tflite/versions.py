"""Operator versions, by which too old a runtime refuses a model instead of misreading it."""

from collections.abc import Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite.records import shape_of

_SECOND_FOR_INT8 = """
    ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION DEPTH_TO_SPACE
    DEQUANTIZE GATHER GELU L2_NORMALIZATION LOG_SOFTMAX LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM
    MIRROR_PAD MUL PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RELU RELU6 RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT_V
    SQUARED_DIFFERENCE STRIDED_SLICE SUB TANH TRANSPOSE TRANSPOSE_CONV
"""
_FOR_INT8 = dict.fromkeys(_SECOND_FOR_INT8.split(), 2) | {
    "BROADCAST_TO": 3,
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 3,
    "FULLY_CONNECTED": 4,
}
_FOR_FIVE_AXES = {"PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "SUB": 3, "TRANSPOSE": 4}


def version_of(name: str, options: Any, inputs: Sequence[Any]) -> int:
    """``inputs`` are the records of the operator's input tensors."""
    first = inputs[2 if name == "TRANSPOSE_CONV" else 0]
    return max(
        _FOR_INT8.get(name, 1) if first.type == schema.TensorType.INT8 else 1,
        _FOR_FIVE_AXES.get(name, 1) if len(shape_of(first)) > 4 else 1,
        _for_features(name, options, inputs),
    )


def _for_features(name: str, options: Any, inputs: Sequence[Any]) -> int:
    match name:
        case "BROADCAST_TO":
            return 2
        case "CONV_2D" if shape_of(inputs[0])[3:] not in ((), shape_of(inputs[1])[3:]):
            return 6
        case "DEPTHWISE_CONV_2D" if (options.dilationHFactor, options.dilationWFactor) != (1, 1):
            return 2
        case "DEQUANTIZE" if inputs[0].type == schema.TensorType.FLOAT16:
            return 3
        case "DEQUANTIZE" if inputs[0].quantization and len(inputs[0].quantization.scale) > 1:
            return 5
        case "FULLY_CONNECTED" if len(inputs) == 2:
            return 6
        case "FULLY_CONNECTED" if options.keepNumDims:
            return 5
        case "RESIZE_BILINEAR" if options.halfPixelCenters:
            return 3
        case "RESIZE_NEAREST_NEIGHBOR" if options.halfPixelCenters or options.alignCorners:
            return 3
        case "TRANSPOSE_CONV" if options.fusedActivationFunction:
            return 4
        case "TRANSPOSE_CONV" if len(inputs) == 4:
            return 3
    return 1
