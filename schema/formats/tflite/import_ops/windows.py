"""Convolutions, pools and the other operators on images."""

import struct
from dataclasses import replace
from typing import Any, TypeVar

from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.import_context import ImportContext, imports, require
from atrous.schema.formats.tflite.operators import (
    POOLS,
    resize_of,
    transposed_crop,
)
from atrous.schema.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from atrous.schema.layers.convolution import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution,
    TransposeConvolution2d,
    TransposeConvolution3d,
)
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.reshaping import ExpandDims, Squeeze
from atrous.schema.layers.resize import Coordinates, Interpolation
from atrous.schema.tensors import INT32

Transposed = TypeVar("Transposed", bound=TransposeConvolution)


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
    require(dilation == (1, 1, 1), "it is dilated")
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
    require(len(encoded) >= 12, "its options are incomplete")
    padding, columns, rows = struct.unpack_from("<3i", encoded)
    require(padding in (1, 2) and len(context.outputs) == 1, "its options are unusual")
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
    require(options.strideH or options.strideW, "its stride is 0")
    size = (options.filterHeight, options.filterWidth)
    context.result(
        Pooling2d(**_sliding(options), kind=POOLS[context.kind], size=size), context.port(0)
    )


@imports("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(context: ImportContext) -> None:
    corners, centres = context.options.alignCorners, context.options.halfPixelCenters
    require(not (corners and centres), "it aligns both corners and pixel centres")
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
