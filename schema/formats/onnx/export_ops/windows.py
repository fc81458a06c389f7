"""Convolutions, pools, resizing and dense layers. Their layout is channels first by now."""

from typing import Any

import numpy as np

from atrous.schema.formats.onnx.export_context import (
    Default,
    ExportContext,
    exports,
    unless,
)
from atrous.schema.formats.onnx.export_tensors import real_dtype
from atrous.schema.formats.onnx.operators import AUTO_PADS, INTERPOLATIONS, WEIGHT_ORDERS, onnx_name
from atrous.schema.formats.onnx.quirks import breaks_auto_pad, pads_follow_size
from atrous.schema.formats.onnx.type_rules import as_8_bit
from atrous.schema.layers.convolution import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
    TransposeConvolution3d,
)
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.geometry import Sliding, spans
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.pooling import Pooling2d, Pooling3d, PoolKind, Rounding
from atrous.schema.layers.reshaping import inverse_order
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest, Resize
from atrous.schema.tensors import FLOAT32, INT32, Dimensions


def _per_axis(
    context: ExportContext[Operation], values: Dimensions, default: int | None = None
) -> Any:
    listed = list(map(int, values[context.flat :]))
    return unless(listed, [default] * len(listed))


def _kernel_shape(context: ExportContext[Operation], kernel: Dimensions) -> Any:
    """The weights imply it, so a node that went without stays without."""
    listed = _per_axis(context, kernel)
    return Default(listed) if context.origin.op_type.startswith("Conv") else listed


def _pads(context: ExportContext[Operation], pads: Dimensions) -> Any:
    kept = pads[2 * context.flat :]
    return unless([*map(int, kept[::2] + kept[1::2])], [0] * len(kept))


def _geometry(context: ExportContext[Sliding], weights: Dimensions = ()) -> dict[str, Any]:
    op, named = context.op, context.edited.padding
    attributes = {
        "strides": _per_axis(context, op.stride, 1),
        "dilations": _per_axis(context, op.dilation, 1),
    }
    any_image = (1,) * (len(op.stride) + 2)
    span = spans(op.kernel(any_image, weights), op.dilation)
    is_dynamic = not context.resolved or context.probe.dynamic_axes(context.port()) - {0, 1}
    needs_name = is_dynamic and pads_follow_size(context.edited, span)
    name = named in AUTO_PADS.values() and onnx_name(AUTO_PADS, named)
    as_stated = name and context.stated("auto_pad", b"").decode() == name
    if (as_stated or needs_name) and not breaks_auto_pad(context.edited, span):
        return attributes | {"auto_pad": name}
    if needs_name:
        context.refuse("the shape of its input is not known")
    return attributes | {"pads": _pads(context, op.pads(any_image, weights))}


def _integer_operands(context: ExportContext[Operation], order: Dimensions = ()) -> list[str]:
    """The inputs of ConvInteger or MatMulInteger, if the layer's int32 ones came from 8 bits."""
    known = context.known(1)
    if context.dtype != INT32 or not known or known.value is None or context.layer.input(2):
        return []
    if not (found := as_8_bit(context.network, context.source)):
        return []
    (x, zero_point), info = found, context.network.analysis.tensors[found[0]]
    limits, weights = np.iinfo(info.dtype), known.value
    offset = limits.min - int(weights.min(initial=0))
    if weights.max(initial=0) + offset > limits.max:
        return []
    stored = (weights + offset).astype(info.dtype).transpose(order or range(weights.ndim))
    return [
        context.tensors.stored(x),
        context.graph.initializer(stored[:, :, 0] if context.flat else stored, f"{context.name}/w"),
        context.tensors.real(zero_point, info.dtype) if zero_point else "",
        context.graph.initializer(np.array(offset, info.dtype), f"{context.name}/w_zero_point"),
    ]


@exports
def _convolution(
    context: ExportContext[Convolution2d | DepthwiseConvolution2d | Convolution3d],
) -> str:
    op, weights = context.op, context.info(1).shape
    groups = 1 if isinstance(op, DepthwiseConvolution2d) else op.groups
    if isinstance(op, DepthwiseConvolution2d):
        groups = int(context.info().shape[1]) if context.known() else context.stated("group")
    if not context.resolved and real_dtype(context.info(1)).kind != "f":
        context.refuse("it convolves integers, and the type of its input is not known")
    order = inverse_order(WEIGHT_ORDERS[op.type_name])
    if not (integers := _integer_operands(context, order)):
        context.in_floats()
    return context.node(
        "ConvInteger" if integers else "Conv",
        *(integers or (context.x(), context.x(1, order), context.vector(2))),
        kernel_shape=_kernel_shape(context, op.kernel((), weights)),
        group=unless(groups or context.refuse("its number of channels is not known"), 1),
        **_geometry(context, weights),
    )


@exports
def _transposed_convolution(
    context: ExportContext[TransposeConvolution2d | TransposeConvolution3d],
) -> str:
    context.in_floats()
    op, weights = context.op, context.info(1).shape
    pads, extra = list(op.pads((1,) * len(weights), weights)), list(op.output_padding)
    for axis, stride in enumerate(op.stride):
        if pads[2 * axis + 1] < 0 or extra[axis] >= stride:  # more rows are a smaller crop
            crop = pads[2 * axis + 1] - extra[axis]
            pads[2 * axis + 1], extra[axis] = max(crop, 0), max(-crop, 0)
    return context.node(
        "ConvTranspose",
        context.x(),
        _transposed_weights(context),
        context.vector(2),
        kernel_shape=_kernel_shape(context, op.kernel((), weights)),
        group=unless(op.groups, 1),
        strides=_per_axis(context, op.stride, 1),
        dilations=_per_axis(context, op.dilation, 1),
        pads=_pads(context, tuple(pads)),
        output_padding=_per_axis(context, tuple(extra), 0),
    )


def _transposed_weights(
    context: ExportContext[TransposeConvolution2d | TransposeConvolution3d],
) -> str:
    groups, shape, axis = context.op.groups, context.info(1).shape, context.op.filter_axis
    if groups == 1:
        return context.x(1, inverse_order(WEIGHT_ORDERS[context.op.type_name]))
    apart = (*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])
    order = (3, 5, 4, 0, 1, 2) if axis else (0, 4, 1, 2, 3)
    joined = (
        groups * shape[-1],
        shape[axis] // groups,
        *context.op.kernel((), shape)[context.flat :],
    )
    info = context.info(1)
    if info.value is None or info.quantization:
        moved = context.node("Transpose", context.reshape(context.x(1), apart), perm=order)
        return context.reshape(moved, joined)
    values = info.value.reshape(apart).transpose(order).reshape(joined).astype(context.dtype)
    name = context.origin.input[1] if context.origin.op_type == "ConvTranspose" else "weights"
    return context.graph.initializer(values, name)


@exports
def _pool(context: ExportContext[Pooling2d | Pooling3d]) -> str:
    context.in_floats()
    op = context.op
    if context.edited.whole_map:
        return context.node(f"Global{op.kind}Pool", context.x())
    attributes = _geometry(context) | {
        "kernel_shape": _per_axis(context, op.size),
        "ceil_mode": unless(int(op.rounding is Rounding.CEILING), 0),
    }
    if op.kind is PoolKind.L2:
        context.refuse("the shape of its input is not known")
    if op.kind is PoolKind.AVERAGE:
        attributes["count_include_pad"] = unless(int(op.count_padding), 0)
    return context.node(f"{op.kind}Pool", context.x(), **attributes)


@exports
def _resize(context: ExportContext[Resize]) -> str:
    context.in_floats()
    op, mode = context.op, onnx_name(INTERPOLATIONS, context.op.method)
    scales, sizes = _amounts(context)
    plain = op.coordinates is Coordinates.ASYMMETRIC and op.nearest is Nearest.FLOOR
    if context.opset < 11 and plain and min(op.scale) >= 1 and mode != "cubic" and not op.antialias:
        context.graph.need(9)
        return context.node(
            "Upsample" if context.opset < 10 else "Resize", context.x(), scales, mode=mode
        )
    context.graph.need(19 if op.coordinates is Coordinates.HALF_PIXEL_SYMMETRIC else 11)
    absent = context.constant([], FLOAT32) if context.opset < 13 else ""
    nearest, cubic = op.method is Interpolation.NEAREST, op.method is Interpolation.BICUBIC
    antialias = op.antialias and not nearest
    return context.node(
        "Resize",
        context.x(),
        absent,
        scales or absent,
        sizes,
        mode=mode,
        coordinate_transformation_mode=op.coordinates.value,
        nearest_mode=op.nearest.value if nearest else Default(op.nearest.value),
        cubic_coeff_a=unless(op.cubic_coefficient, -0.75),
        exclude_outside=unless(int(op.exclude_outside and (cubic or antialias)), 0),
        antialias=unless(int(antialias), 0),
    )


def _amounts(context: ExportContext[Resize]) -> tuple[str, str]:
    """Either the scales or the sizes, of all four axes."""
    if dynamic := context.dynamic("scale", FLOAT32):
        return context.node("Concat", context.constant([1, 1], FLOAT32), dynamic, axis=0), ""
    if all(context.op.scale):
        return context.constant([1, 1, *context.op.scale], FLOAT32), ""
    dynamic = context.dynamic("size")
    size = () if dynamic else (context.settled() if any(context.op.scale) else context.op).size
    if not dynamic and context.known() and not context.probe.dynamic_axes(context.port()) & {0, 1}:
        return "", context.integers((*context.info().shape[:2], *size))
    leading = context.slice(context.node("Shape", context.x()), [0], [2], [0])
    return "", context.node("Concat", leading, dynamic or context.integers(size), axis=0)


def _choose_product_type(context: ExportContext[Operation]) -> None:
    """MatMul takes no narrow integers, and fractions must not be cut before they are used."""
    operands = filter(None, map(context.known, range(3)))
    if context.dtype.itemsize < 4 or any(real_dtype(each).kind == "f" for each in operands):
        context.in_floats()


@exports
def _dense(context: ExportContext[FullyConnected]) -> str:
    _choose_product_type(context)
    x, bias, info = context.x(), context.vector(2), context.known()
    is_matrix = info.rank == 2 if info else context.origin.op_type == "Gemm"
    if not is_matrix and not context.op.keep_dims:
        x, is_matrix = context.node("Flatten", x), True
    as_gemm = context.origin.op_type != "MatMul" and (bias or context.opset >= 11)
    if is_matrix and as_gemm and context.dtype.kind == "f":
        flipped = context.stated("transB", 0) if context.origin.op_type == "Gemm" else 1
        weights = context.x(1, None if flipped else (1, 0))
        return context.node("Gemm", x, weights, bias, transB=unless(flipped, 0))
    product = context.node("MatMul", x, context.x(1, (1, 0)))
    return context.node("Add", product, bias) if bias else product


@exports
def _product(context: ExportContext[BatchMatMul]) -> str:
    if not context.op.is_plain:
        context.refuse("ONNX has no adjugate")
    flipped = context.op.transpose_x or context.op.transpose_y
    if not flipped and (integers := _integer_operands(context)):
        return context.node("MatMulInteger", *integers)
    _choose_product_type(context)

    def operand(slot: int, flipped: bool) -> str:
        if not flipped:
            return context.x(slot)
        rank = context.info(slot).rank
        return context.x(slot, (*range(rank - 2), rank - 1, rank - 2))

    return context.node(
        "MatMul", operand(0, context.op.transpose_x), operand(1, context.op.transpose_y)
    )
