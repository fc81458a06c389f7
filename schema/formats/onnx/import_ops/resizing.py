"""Resize and Upsample, on any axes."""

import functools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import AttributeProto

from atrous.schema import limits
from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.formats.onnx.import_scope import UnsupportedError
from atrous.schema.formats.onnx.operators import INTERPOLATIONS
from atrous.schema.ir.graph import Port
from atrous.schema.layers.elementwise import Binary, Select
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.indexing import Gather, StridedSlice
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Squeeze
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest, Resize
from atrous.schema.tensors import BOOL, FLOAT32, INT64, Dimensions

Amounts = dict[int, Any]  # scales or sizes, by axis

# For each rank: the axes that make it an image, and where that image's height and width are.
_IMAGES: dict[int, list[tuple[Dimensions, Layout, Dimensions]]] = {
    1: [((0, 1, 2), Layout.NCHW, (-1, 0))],
    2: [((0, 1), Layout.NCHW, (0, 1))],
    3: [((2,), Layout.NCHW, (-1, 2)), ((1,), Layout.NCHW, (1, 2)), ((0,), Layout.NHWC, (0, 1))],
    4: [((), Layout.NCHW, (2, 3)), ((), Layout.NHWC, (1, 2))],
}


@imports("Resize", "Upsample")
def _resize(node: ImportContext) -> Port:
    op, source = _method(node), _source(node)
    by = "size" if source == 3 else "scale"
    if by == "size":  # of the batch and the channels too
        node.holds_sizes()
    crops = node.text("coordinate_transformation_mode", "") == "tf_crop_and_resize"
    if node.has(source) and not node.static(source) and not crops:
        return _computed(node, op, by, node.input(source))
    amounts, rank = _amounts(node, source)
    if crops:
        return _cropped(node, op, by, amounts)
    if by == "size" and node.text("keep_aspect_ratio_policy", "stretch") != "stretch":
        by, amounts = "scale", _keeping_aspect(node, amounts)
    info = node.info()
    if by == "scale":
        moving = {axis for axis, scale in amounts.items() if scale != 1}
    elif info:
        moving = {axis for axis, size in amounts.items() if size != info.shape[axis]}
    else:
        moving = {axis for axis in amounts if axis >= 2}
    for added, layout, image in _IMAGES.get(rank, ()):
        if moving <= set(image):
            x = node.add(ExpandDims(added), node.input()) if added else node.input()
            x = _resized(node, replace(op, layout=layout), by, x, *map(amounts.get, image))
            return node.add(Squeeze(added), x) if added else x
    return _axis_by_axis(node, op, by, {axis: amounts[axis] for axis in sorted(moving)})


def _method(node: ImportContext) -> Resize:
    methods = {**INTERPOLATIONS, "bilinear": Interpolation.BILINEAR}
    op = Resize(method=node.choice("mode", "nearest", methods), layout=Layout.NCHW)
    op = replace(op, onnx_ties=op.method is Interpolation.NEAREST)
    if node.opset < 11 or node.operator == "Upsample":
        return op
    modes = {each.value: each for each in Coordinates}
    modes["tf_crop_and_resize"] = Coordinates.ALIGN_CORNERS  # of a region
    return replace(
        op,
        coordinates=node.choice("coordinate_transformation_mode", "half_pixel", modes),
        nearest=node.choice("nearest_mode", "round_prefer_floor", {each: each for each in Nearest}),
        cubic_coefficient=node.number("cubic_coeff_a", -0.75),
        exclude_outside=node.flag("exclude_outside"),
        antialias=node.flag("antialias"),
    )


def _source(node: ImportContext) -> int:
    """The input that holds the scales, or 3 for the sizes. An empty tensor counts as absent."""
    if node.opset < 11 or node.operator == "Upsample":
        return 1
    sizes = node.info(3) if node.has(3) else None
    return 3 if node.has(3) and (not sizes or sizes.size) else 2


def _amounts(node: ImportContext, source: int) -> tuple[Amounts, int]:
    if node.states("scales"):
        values = node.attribute("scales", AttributeProto.FLOATS, None)
    elif source == 3:
        values = node.known(source, "sizes").ravel().astype(np.int64).tolist()
    else:
        values = node.known(source, "scales").ravel().astype(float).tolist()
    stated = node.integers("axes", ())
    rank = node.rank(usual=None if stated else len(values))
    axes = [node.axis(axis, rank) for axis in stated] or range(rank)
    if len(values) != len(axes) or not all(0 < value <= limits.MAX_EXTENT for value in values):
        raise node.fault(f"it cannot resize {len(axes)} axes by {list(values)}")
    return dict(zip(axes, values, strict=True)), rank


def _roundings(node: ImportContext, op: Resize, scales: Iterable[Any]) -> list[Resize]:
    """The operation for each axis that moves. Opset 10 rounds up where it shrinks, else down."""
    if node.opset >= 11 or op.method is not Interpolation.NEAREST:
        return [op]
    shrinks = [scale < 1 for scale in scales if scale and scale != 1]
    ops = (replace(op, nearest=Nearest.CEIL if each else Nearest.FLOOR) for each in shrinks)
    return list(dict.fromkeys(ops)) or [op]


def _resized(node: ImportContext, op: Resize, by: str, x: Port, *amounts: Any) -> Port:
    """An image resized by these amounts. An axis with no amount keeps its size."""
    op, *for_columns = _roundings(node, op, amounts)
    if for_columns:
        rows = _resized(node, op, by, x, amounts[0], None)
        return _resized(node, op, by, rows, None, amounts[1])
    pairs: dict[str, Any] = {
        "size": tuple(amount or 0 if by == "size" else 0 for amount in amounts),
        "scale": tuple(1.0 if not amount else amount * (by == "scale") + 0.0 for amount in amounts),
    }
    return node.add(replace(op, **pairs), x)


def _keeping_aspect(node: ImportContext, sizes: Amounts) -> Amounts:
    shape = node.shape()
    pick = node.choice("keep_aspect_ratio_policy", "", {"not_larger": min, "not_smaller": max})
    scale = np.float32(pick(size / max(shape[axis], 1) for axis, size in sizes.items()))
    if any(int(scale * shape[axis]) != int(scale * shape[axis] + 0.5) for axis in sizes):
        raise UnsupportedError("keeping the aspect ratio rounds a size up")
    return dict.fromkeys(sizes, float(scale))


def _computed(node: ImportContext, op: Resize, by: str, amounts: Port) -> Port:
    rank = node.rank(usual=4)
    if rank not in (3, 4) or node.integers("axes", ()) or node.states("keep_aspect_ratio_policy"):
        raise UnsupportedError(f"its {by} is computed, and not that of an image")
    first, x, info, known = rank - 2, node.input(), node.info(), node.builder.info(amounts)
    if info and known and known.value is not None and known.shape == (rank,):
        moving = known.value != (info.shape if by == "size" else 1)
        if rank == 4 and moving[1]:
            op, first = replace(op, layout=Layout.NHWC), 1
        if moving[:first].any() or moving[first + 2 :].any():
            raise UnsupportedError("it resizes the batch or the channels")
        op, *others = _roundings(node, op, known.value.tolist())
        if others:
            raise UnsupportedError("its computed scales shrink one axis and enlarge the other")
    pair = node.add(StridedSlice((first,), (first + 2,)), amounts)
    dynamics = (pair, None) if by == "size" else (None, pair)
    if rank == 4:
        return node.add(op, x, *dynamics)
    return node.add(Squeeze((1,)), node.add(op, node.add(ExpandDims((1,)), x), *dynamics))


def _axis_by_axis(node: ImportContext, op: Resize, by: str, amounts: Amounts) -> Port:
    """A resize of each axis in turn, as the height of an image: interpolation is separable."""
    x, shape = node.input(), [*map(int, node.shape())]
    for axis, amount in amounts.items():
        column = node.add(Reshape((-1, 1, shape[axis], math.prod(shape[axis + 1 :]))), x)
        resized = _resized(node, op, by, column, amount, None)
        shape[axis] = amount if by == "size" else int(np.float32(shape[axis]) * np.float32(amount))
        x = node.add(Reshape((-1, *shape[1:])), resized)
    return x


def _cropped(node: ImportContext, op: Resize, by: str, amounts: Amounts) -> Port:
    """TensorFlow's crop_and_resize, as a weighted sum of gathered elements along each axis."""
    x, shape, region = node.input(), node.shape(), node.known(1, "region").astype(FLOAT32)
    if region.size != 2 * len(amounts) or not np.isfinite(region).all():
        raise node.fault("its region does not go with its axes")
    masks = []
    for (axis, amount), (start, end) in zip(amounts.items(), region.reshape(2, -1).T, strict=True):
        length, spread = shape[axis], (-1, *[1] * (len(shape) - axis - 1))
        count = amount if by == "size" else int(length * amount)
        if (start, end, count) == (0, 1, length):
            continue
        if not 0 < count <= limits.MAX_EXTENT or not length:
            raise node.fault(f"it resizes {length} to {count}")
        shares = np.linspace(start, end, count) if count > 1 else np.array([(start + end) / 2])
        where = np.clip(shares, -1, 2) * (length - 1)
        indices, weights = op.taps_at(where, length, 1.0)
        terms = [
            node.binary(
                Binary.MUL,
                node.add(Gather(axis), x, node.constant(at, INT64)),
                node.constant(share.reshape(spread)),
            )
            for at, share in zip(indices.T, weights.T, strict=True)
        ]
        x = functools.reduce(functools.partial(node.binary, Binary.ADD), terms)
        masks.append(((where >= 0) & (where <= length - 1)).reshape(spread))
    for inside in (mask for mask in masks if not mask.all()):
        outside = node.constant(node.number("extrapolation_value", 0.0))
        x = node.add(Select(), node.constant(inside, BOOL), x, outside)
    return x
