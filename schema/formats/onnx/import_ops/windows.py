"""Convolutions and pools. The 1-D forms become 2-D ones on an image of height 1."""

import itertools
import math
from dataclasses import replace
from typing import Any

from atrous.schema.formats.onnx.import_context import ImportContext, imports, unnamed
from atrous.schema.formats.onnx.import_ops.expansions import COUNTS_OVERHANG
from atrous.schema.formats.onnx.import_scope import Static, UnsupportedError
from atrous.schema.formats.onnx.operators import AUTO_PADS, WEIGHT_ORDERS
from atrous.schema.ir.graph import Port
from atrous.schema.layers.convolution import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
    TransposeConvolution3d,
)
from atrous.schema.layers.elementwise import Binary, Unary
from atrous.schema.layers.geometry import Layout, Layout3d, NamedPadding, spans
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.pooling import Pooling, Pooling2d, Pooling3d, PoolKind, Rounding
from atrous.schema.layers.reduction import Reduce, Reduction
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Squeeze, Transpose
from atrous.schema.tensors import Dimensions, Quantization


def _per_axis(node: ImportContext, name: str, axes: int, default: int) -> Dimensions:
    values = node.integers(name, ()) or (default,) * axes
    if len(values) != axes:
        raise node.fault(f"its {name} has {len(values)} entries, not {axes}")
    return (default, *values) if axes == 1 else values


def _geometry(node: ImportContext, axes: int) -> dict[str, Any]:
    if not 1 <= axes <= 3:
        raise UnsupportedError(f"it has {axes} spatial axes")
    pads = _per_axis(node, "pads", 2 * axes, 0)
    numbers = tuple(itertools.chain(*zip(pads[:axes], pads[axes:], strict=True)))
    named = node.choice("auto_pad", "", {**AUTO_PADS, "NOTSET": None, "": None})
    last = not _layout(node).channels_first
    return {
        "stride": _per_axis(node, "strides", axes, 1),
        "dilation": _per_axis(node, "dilations", axes, 1),
        "padding": named or ((0, 0, *numbers) if axes == 1 else numbers),
        "layout": (Layout3d.NCDHW, Layout3d.NDHWC)[last] if axes == 3 else _layout(node),
    }


def _layout(node: ImportContext) -> Layout:
    """Only ONNX Runtime's QLinear pools may have their channels last."""
    return Layout.NHWC if node.flag("channels_last") else Layout.NCHW


def _slide(node: ImportContext, op: Operation, axes: int, x: Port, *weights: Port | None) -> Port:
    if axes > 1:
        return node.add(op, x, *weights)
    height = (2 if _layout(node).channels_first else 1,)
    return node.add(Squeeze(height), node.add(op, node.add(ExpandDims(height), x), *weights))


def _weights(node: ImportContext, op: Operation, axes: int) -> Port:
    order = WEIGHT_ORDERS[op.type_name]
    if static := node.static(1):
        return node.scope.constants.port(static, order, flat=axes == 1)
    weights = node.add(ExpandDims((2,)), node.input(1)) if axes == 1 else node.input(1)
    return node.add(Transpose(order), weights)


def _spatial_axes(node: ImportContext) -> int:
    stated = len(node.integers("kernel_shape", ()))
    return node.rank(1, usual=stated + 2 if stated else node.rank(0, usual=4)) - 2


@imports("Conv")
def _convolution(node: ImportContext) -> Port:
    axes, groups, weights = _spatial_axes(node), node.integer("group", 1), node.info(1)
    geometry = _geometry(node, axes)
    op: Operation
    if axes == 3:
        op = Convolution3d(**geometry, groups=groups)
    elif groups > 1 and weights and weights.shape[1] == 1:
        node.holds_sizes()  # the number of groups
        op = DepthwiseConvolution2d(**geometry)
    else:
        op = Convolution2d(**geometry, groups=groups)
    return _slide(node, op, axes, node.input(), _weights(node, op, axes), node.optional(2))


@imports("ConvTranspose")
def _transposed_convolution(node: ImportContext) -> Port:
    axes, groups = _spatial_axes(node), node.integer("group", 1)
    geometry = _geometry(node, axes)
    geometry["output_padding"] = _per_axis(node, "output_padding", axes, 0)
    if node.integers("output_shape", ()) or geometry["padding"] in (
        NamedPadding.SAME,
        NamedPadding.SAME_LOWER,
    ):
        geometry |= _implied_crop(node, axes, geometry)
    op = (TransposeConvolution3d if axes == 3 else TransposeConvolution2d)(
        **geometry, groups=groups
    )
    weights = _weights(node, op, axes) if groups == 1 else _regrouped_weights(node, groups)
    return _slide(node, op, axes, node.input(), weights, node.optional(2))


def _implied_crop(node: ImportContext, axes: int, geometry: dict[str, Any]) -> dict[str, Any]:
    """The padding behind a transposed convolution's ``output_shape`` or ``auto_pad``."""
    height, sides = (1,) * (2 - axes), range(max(axes, 2))
    span = spans((*height, *node.shape(1)[2:]), geometry["dilation"])
    stride, extra = geometry["stride"], geometry["output_padding"]
    totals = [max(span[axis] + extra[axis] - stride[axis], 0) for axis in sides]
    if wanted := node.integers("output_shape", ())[-axes:]:
        image, output = (*height, *node.shape()[2:]), (*height, *wanted)
        if not len(image) == len(output) == len(sides):
            raise node.fault("its output_shape does not go with its input")
        totals = [(image[i] - 1) * stride[i] + span[i] + extra[i] - output[i] for i in sides]
    elif not any(extra) and all(map(int.__ge__, span, stride)):
        return {}
    rule = (
        NamedPadding.SAME if geometry["padding"] is NamedPadding.SAME else NamedPadding.SAME_LOWER
    )
    return {
        "padding": tuple(itertools.chain(*(rule.share(max(total, 0)) for total in totals))),
        "output_padding": tuple(extra[axis] - min(totals[axis], 0) for axis in sides),
    }


def _regrouped_weights(node: ImportContext, groups: int) -> Port:
    """[inputs, outputs / groups, ...] as the layer's weights, which have inputs / groups last."""
    inputs, filters, *kernel = node.shape(1)
    if groups < 1 or inputs % groups:
        raise node.fault(f"{inputs} channels do not make {groups} groups")
    kernel = [1, *kernel] if len(kernel) == 1 else kernel
    apart, filter_axis = (groups, inputs // groups, filters, *kernel), 0 if len(kernel) == 2 else 3
    order = (3, 4, 5, 0, 2, 1) if filter_axis else (0, 2, 3, 4, 1)
    joined = (*kernel[:filter_axis], groups * filters, *kernel[filter_axis:], inputs // groups)
    static = node.static(1)
    if static is None:
        moved = node.add(Transpose(order), node.add(Reshape(apart), node.input(1)))
        return node.add(Reshape(joined), moved)
    quantization = static.quantization
    if quantization and quantization.axis == 1:
        quantization = Quantization(
            quantization.scales * groups, quantization.zero_points * groups, filter_axis
        )
    elif quantization and quantization.axis is not None:
        static, quantization = Static(static.values), None
    stored = static.stored.reshape(apart).transpose(order).reshape(joined)
    port = node.port(unnamed(static, stored=stored, quantization=quantization))
    if filter_axis:  # these weights are listed, and so need their name
        node.builder.update(port.layer, name=node.proto.input[1])
    return port


def _pool(node: ImportContext, x: Port, kind: PoolKind, count_padding: bool = False) -> Port:
    axes = len(node.integers("kernel_shape"))
    if node.flag("ceil_mode"):  # ONNX's shape rule may then keep a window that no runtime does
        node.holds_sizes()
    op: Pooling = (Pooling3d if axes == 3 else Pooling2d)(
        **_geometry(node, axes),
        kind=kind,
        size=_per_axis(node, "kernel_shape", axes, 1),  # type: ignore[arg-type]
        rounding=Rounding.CEILING if node.flag("ceil_mode") else Rounding.FLOOR,
        count_padding=count_padding,
    )
    if count_padding and op.rounding is Rounding.CEILING and node.flag(COUNTS_OVERHANG):
        op = _overhang_as_padding(op)
    return _slide(node, op, axes, x)


def _overhang_as_padding(op: Pooling) -> Pooling:
    """A pool that rounds up, as one that rounds down and has the same windows at every size."""
    if op.padding in (NamedPadding.SAME, NamedPadding.SAME_LOWER):
        return op
    pads = [0, 0] * len(op.size) if op.padding is NamedPadding.VALID else list(op.padding)
    ends = zip(pads[1::2], op.stride, op.size, strict=True)
    pads[1::2] = (max(after, min(after + step, size) - 1) for after, step, size in ends)
    return replace(op, padding=tuple(pads), rounding=Rounding.FLOOR)


@imports("MaxPool")
def _max_pool(node: ImportContext) -> Port:
    return _pool(node, node.input(), PoolKind.MAX)


@imports("AveragePool")
def _average_pool(node: ImportContext) -> Port:
    return _pool(node, node.input(), PoolKind.AVERAGE, node.flag("count_include_pad"))


def _exponent(node: ImportContext) -> int:
    if (exponent := node.integer("p", 2)) < 1:
        raise node.fault(f"p is {exponent}")
    return exponent


def _powers(node: ImportContext) -> Port:
    return node.binary(Binary.POWER, node.unary(Unary.ABS, node.input()), _exponent(node))


@imports("LpPool")
def _norm_pool(node: ImportContext) -> Port:
    if node.flag("ceil_mode"):
        raise UnsupportedError("it rounds its size up")
    area, exponent = math.prod(map(abs, node.integers("kernel_shape"))), _exponent(node)
    if exponent == 2:
        return node.scaled(_pool(node, node.input(), PoolKind.L2, True), math.sqrt(area))
    sums = node.scaled(_pool(node, _powers(node), PoolKind.AVERAGE, True), area)
    return node.binary(Binary.POWER, sums, 1 / exponent)


@imports("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: ImportContext) -> Port:
    axes, largest = node.rank(usual=4) - 2, node.operator == "GlobalMaxPool"
    if axes == 2:
        kind = PoolKind.MAX if largest else PoolKind.AVERAGE
        op = Pooling2d(stride=(1, 1), layout=_layout(node), kind=kind, whole_map=True)
        return node.add(op, node.input())
    return _over_image(node, node.input(), Reduction.MAX if largest else Reduction.MEAN)


@imports("GlobalLpPool")
def _global_norm_pool(node: ImportContext) -> Port:
    sums = _over_image(node, _powers(node), Reduction.SUM)
    return node.binary(Binary.POWER, sums, 1 / _exponent(node))


def _over_image(node: ImportContext, x: Port, operation: Reduction) -> Port:
    axes = _layout(node).sizes(tuple(range(max(node.rank(), 2))))[1]
    return node.add(Reduce(axes, True, operation), x) if axes else x
