"""Convolutions, pools, resizing and dense layers. Their layout is channels first by now."""

from typing import Any

from atrous.schema.formats.onnx.export_context import NEEDS_NUMBERS, Default, Place, lowers, unless
from atrous.schema.formats.onnx.operators import AUTO_PADS, INTERPOLATIONS, WEIGHT_ORDERS, spell
from atrous.schema.layers.convolution import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.pooling import Pooling2d, Pooling3d, PoolKind, Rounding
from atrous.schema.layers.reshaping import inverse_order
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest, Resize
from atrous.schema.tensors import FLOAT32, Dimensions


def _per_axis(place: Place, values: Dimensions, default: int | None = None) -> Any:
    listed = list(map(int, values[place.flat :]))
    return unless(listed, [default] * len(listed))


def _kernel_shape(place: Place, kernel: Dimensions) -> Any:
    """The weights imply it, so a node that went without stays without."""
    listed = _per_axis(place, kernel)
    return Default(listed) if place.origin.op_type.startswith("Conv") else listed


def _pads(place: Place, pads: Dimensions) -> Any:
    kept = pads[2 * place.flat :]
    return unless([*map(int, kept[::2] + kept[1::2])], [0] * len(kept))


def _geometry(place: Place, weights: Dimensions = ()) -> dict[str, Any]:
    op, named = place.op, place.own.padding
    dilated = any(rate > 1 for rate in op.dilation)
    attributes = {
        "strides": _per_axis(place, op.stride, 1),
        "dilations": _per_axis(place, op.dilation, 1),
    }
    follows_size = named in (NamedPadding.SAME, NamedPadding.SAME_LOWER) and max(op.stride) > 1
    open_size = not place.resolved or place.probe.open_axes(place.port()) - {0, 1}
    spelling = named in AUTO_PADS.values() and spell(AUTO_PADS, named)
    as_stated = spelling and place.stated("auto_pad", b"").decode() == spelling
    # ONNX Runtime refuses auto_pad with dilation.
    if not dilated and (as_stated or (follows_size and open_size)):
        return attributes | {"auto_pad": spelling}
    if follows_size and open_size:
        place.refuse(NEEDS_NUMBERS)
    any_image = (1,) * (len(op.stride) + 2)
    return attributes | {"pads": _pads(place, op.pads(any_image, weights))}


@lowers(Convolution2d, DepthwiseConvolution2d, Convolution3d)
def _convolution(place: Place) -> str:
    place.in_floats()
    op, weights = place.op, place.info(1).shape
    groups = getattr(op, "groups", 1)
    if isinstance(op, DepthwiseConvolution2d):
        groups = int(place.info().shape[1]) if place.known() else place.stated("group")
    return place.node(
        "Conv",
        place.x(),
        place.x(1, inverse_order(WEIGHT_ORDERS[op.type_name])),
        place.vector(2),
        kernel_shape=_kernel_shape(place, op.kernel((), weights)),
        group=unless(groups or place.refuse("its number of channels is not known"), 1),
        **_geometry(place, weights),
    )


@lowers(TransposeConvolution2d)
def _transposed_convolution(place: Place) -> str:
    place.in_floats()
    op, weights = place.op, place.info(1).shape
    pads, extra = list(op.pads((1, 1, 1, 1), weights)), list(op.output_padding)
    for axis, stride in enumerate(op.stride):
        if pads[2 * axis + 1] < 0 or extra[axis] >= stride:  # more rows are a smaller crop
            crop = pads[2 * axis + 1] - extra[axis]
            pads[2 * axis + 1], extra[axis] = max(crop, 0), max(-crop, 0)
    return place.node(
        "ConvTranspose",
        place.x(),
        _transposed_weights(place),
        place.vector(2),
        kernel_shape=_kernel_shape(place, weights[1:3]),
        group=unless(op.groups, 1),
        strides=_per_axis(place, op.stride, 1),
        dilations=_per_axis(place, op.dilation, 1),
        pads=_pads(place, tuple(pads)),
        output_padding=_per_axis(place, tuple(extra), 0),
    )


def _transposed_weights(place: Place) -> str:
    groups, (filters, height, width, depth) = place.op.groups, place.info(1).shape
    if groups == 1:
        return place.x(1, inverse_order(WEIGHT_ORDERS[place.op.type_name]))
    apart, order = (groups, filters // groups, height, width, depth), (0, 4, 1, 2, 3)
    joined = (groups * depth, filters // groups, *(height, width)[place.flat :])
    info = place.info(1)
    if info.value is None or info.quantization:
        moved = place.node("Transpose", place.reshape(place.x(1), apart), perm=order)
        return place.reshape(moved, joined)
    values = info.value.reshape(apart).transpose(order).reshape(joined).astype(place.dtype)
    name = place.origin.input[1] if place.origin.op_type == "ConvTranspose" else "weights"
    return place.graph.initializer(values, name)


@lowers(Pooling2d, Pooling3d)
def _pool(place: Place) -> str:
    place.in_floats()
    op = place.op
    if place.own.whole_map:
        return place.node(f"Global{op.kind}Pool", place.x())
    attributes = _geometry(place) | {
        "kernel_shape": _per_axis(place, op.size),
        "ceil_mode": unless(int(op.rounding is Rounding.CEILING), 0),
    }
    if op.kind is PoolKind.L2:
        place.refuse("the shape of its input is not known")
    if op.kind is PoolKind.AVERAGE:
        attributes["count_include_pad"] = unless(int(op.count_padding), 0)
    return place.node(f"{op.kind}Pool", place.x(), **attributes)


@lowers(Resize)
def _resize(place: Place) -> str:
    place.in_floats()
    op, mode = place.op, spell(INTERPOLATIONS, place.op.method)
    scales, sizes = _amounts(place)
    plain = op.coordinates is Coordinates.ASYMMETRIC and op.nearest is Nearest.FLOOR
    if place.opset < 11 and plain and min(op.scale) >= 1 and mode != "cubic" and not op.antialias:
        place.graph.need(9)
        return place.node(
            "Upsample" if place.opset < 10 else "Resize", place.x(), scales, mode=mode
        )
    place.graph.need(19 if op.coordinates is Coordinates.HALF_PIXEL_SYMMETRIC else 11)
    absent = place.constant([], FLOAT32) if place.opset < 13 else ""
    nearest, cubic = op.method is Interpolation.NEAREST, op.method is Interpolation.BICUBIC
    antialias = op.antialias and not nearest
    return place.node(
        "Resize",
        place.x(),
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


def _amounts(place: Place) -> tuple[str, str]:
    """Either the scales or the sizes, of all four axes."""
    if wire := place.wire("scale", FLOAT32):
        return place.node("Concat", place.constant([1, 1], FLOAT32), wire, axis=0), ""
    if all(place.op.scale):
        return place.constant([1, 1, *place.op.scale], FLOAT32), ""
    wire = place.wire("size")
    size = () if wire else (place.settled() if any(place.op.scale) else place.op).size
    if not wire and place.known() and not place.probe.open_axes(place.port()) & {0, 1}:
        return "", place.integers((*place.info().shape[:2], *size))
    leading = place.slice(place.node("Shape", place.x()), [0], [2], [0])
    return "", place.node("Concat", leading, wire or place.integers(size), axis=0)


@lowers(FullyConnected)
def _dense(place: Place) -> str:
    x, bias, info = place.x(), place.vector(2), place.known()
    is_matrix = info.rank == 2 if info else place.origin.op_type == "Gemm"
    if not is_matrix and not place.op.keep_dims:
        x, is_matrix = place.node("Flatten", x), True
    as_gemm = place.origin.op_type != "MatMul" and (bias or place.opset >= 11)
    if is_matrix and as_gemm and place.dtype.kind == "f":
        flipped = place.stated("transB", 0) if place.origin.op_type == "Gemm" else 1
        weights = place.x(1, None if flipped else (1, 0))
        return place.node("Gemm", x, weights, bias, transB=unless(flipped, 0))
    product = place.node("MatMul", x, place.x(1, (1, 0)))
    return place.node("Add", product, bias) if bias else product


@lowers(BatchMatMul)
def _product(place: Place) -> str:
    if not place.op.is_plain:
        place.refuse("ONNX has no adjugate")

    def operand(slot: int, flipped: bool) -> str:
        if not flipped:
            return place.x(slot)
        rank = place.info(slot).rank
        return place.x(slot, (*range(rank - 2), rank - 1, rank - 2))

    return place.node("MatMul", operand(0, place.op.transpose_x), operand(1, place.op.transpose_y))
