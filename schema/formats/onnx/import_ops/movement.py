"""Operators that move elements about, or deal in shapes."""

import itertools

import numpy as np
from onnx import AttributeProto

from atrous.schema import limits
from atrous.schema.formats.onnx.container import decode
from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.formats.onnx.import_scope import Static, UnsupportedError, Value
from atrous.schema.formats.onnx.operators import PAD_MODES, SCATTERS
from atrous.schema.formats.onnx.protos import is_native
from atrous.schema.ir.graph import Port, Tensor
from atrous.schema.layers.blocks import DepthToSpace, SpaceToDepth
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    Logic,
    LogicalBinary,
    Relation,
    Select,
    Unary,
)
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.indexing import Gather, GatherNd, ScatterNd, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, Splitter
from atrous.schema.layers.reduction import Reduce, Reduction
from atrous.schema.layers.reshaping import (
    ChannelShuffle,
    ExpandDims,
    Flatten,
    Reshape,
    Squeeze,
    Transpose,
)
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Shape, Tile
from atrous.schema.tensors import FLOAT32, INT64, Array, Dimensions

_FAR = 2**31 - 1  # past the end of any axis, and still a number that other formats can store
_LARGEST = (2**31 - 1, 2**63 - 1)


def size_along(node: ImportContext, x: Port, axis: int) -> Port:
    """The size of an axis, at run time."""
    sizes = node.add(Shape(), x, dtype=INT64)
    return node.add(Gather(), sizes, node.constant(axis, INT64))


def positions_along(node: ImportContext, x: Port, axis: int) -> Port:
    """The numbers 0, 1, ... up to the size of an axis."""
    return node.add(Range(), None, size_along(node, x, axis), dtype=INT64)


@imports("Constant")
def _constant(node: ImportContext) -> Static:
    for name, kind, dtype in (
        ("value_float", AttributeProto.FLOAT, FLOAT32),
        ("value_floats", AttributeProto.FLOATS, FLOAT32),
        ("value_int", AttributeProto.INT, INT64),
        ("value_ints", AttributeProto.INTS, INT64),
    ):
        if node.states(name):
            return Static(np.array(node.attribute(name, kind, None), dtype))
    if not node.states("value"):
        raise UnsupportedError("it is sparse, or holds text")
    return Static(_stated_tensor(node))


def _stated_tensor(node: ImportContext) -> Array:
    return decode(node.attribute("value", AttributeProto.TENSOR, None))


@imports("Identity")
def _identity(node: ImportContext) -> Value:
    return node.value(0)


@imports("Dropout")
def _dropout(node: ImportContext) -> Value:
    if node.has(2) and node.known_number(2, "training mode"):
        raise UnsupportedError("it is in training mode")
    return node.value(0)


@imports("Reshape")
def _reshape(node: ImportContext) -> Port:
    shape, dynamic = node.parameter(1, "shape")
    zero_copies = not node.flag("allowzero") and (dynamic is not None or 0 in shape)
    return node.add(Reshape(shape, zero_copies), node.input(), dynamic)


@imports("Flatten")
def _flatten(node: ImportContext) -> Port:
    return node.add(Flatten(node.integer("axis", 1)), node.input())


@imports("Squeeze", "Unsqueeze")
def _squeeze(node: ImportContext) -> Port:
    axes, dynamic = node.parameter(1, "axes")
    op = Squeeze(axes) if node.operator == "Squeeze" else ExpandDims(axes)
    return node.add(op, node.input(), dynamic)


@imports("Transpose")
def _transpose(node: ImportContext) -> Value:
    order = node.integers("perm", ()) or tuple(reversed(range(node.rank())))
    static = node.static(0)
    if static and sorted(order) == list(range(static.stored.ndim)):
        moved = static.transposed(order)
        return Static(moved.stored, moved.quantization, moved.widened_to)
    return node.add(Transpose(order), node.input())


@imports("Concat")
def _concat(node: ImportContext) -> Port:
    return node.add(Concat(node.integer("axis")), *node.inputs())


@imports("Split")
def _split(node: ImportContext) -> list[Port]:
    (sizes, dynamic), parts = node.parameter(1, "split"), len(node.proto.output)
    if not 1 <= parts <= limits.MAX_OUTPUTS_PER_LAYER:
        raise node.fault(f"it has {parts} outputs; the limit is {limits.MAX_OUTPUTS_PER_LAYER}")
    if not sizes and not dynamic and node.opset < 18:  # only equal pieces
        node.holds_sizes()
    op = Splitter(node.integer("axis", 0), sizes, parts)
    return node.add_layer(op, (node.input(), dynamic), (Tensor(),) * parts).ports


def _within_reach(positions: Dimensions) -> Dimensions:
    return tuple(min(max(position, -_FAR), _FAR) for position in positions)


@imports("Slice")
def _slice(node: ImportContext) -> Port:
    stated = map(node.parameter, (1, 2, 4, 3), ("starts", "ends", "steps", "axes"))
    numbers, dynamics = zip(*stated, strict=True)
    begin, end, stride, axes = map(_within_reach, numbers)
    if len(end) == len(stride):  # ONNX Runtime takes the largest integer for "all the way"
        pairs = zip(numbers[1], end, stride, strict=True)
        end = tuple(-_FAR if step < 0 and raw in _LARGEST else at for raw, at, step in pairs)
    # A backward slice that starts before its axis takes the first element; in Python, none.
    starts = _clamped_starts(node)
    if starts != node.numbers(1) and not (dynamics[0] or node.scope.dynamic_image):
        begin = starts
        node.holds_sizes()
    elif starts != node.numbers(1):
        along = node.optional(3) or node.constant(range(len(starts)), INT64)
        shape = node.add(Shape(), node.input(), dtype=INT64)
        least = node.unary(Unary.NEG, node.add(Gather(negative_indices=True), shape, along))
        first = node.binary(Binary.MAXIMUM, node.cast(node.input(1), INT64), least)
        dynamics = (first, *dynamics[1:])
    return node.add(StridedSlice(begin, end, stride, axes), node.input(), *dynamics)


def _clamped_starts(node: ImportContext) -> Dimensions:
    x, starts = node.info(), list(node.numbers(1))
    entries = zip(starts, node.numbers(4), node.numbers(3) or range(len(starts)), strict=False)
    for index, (start, step, axis) in enumerate(entries):
        if x and step < 0 and -x.rank <= axis < x.rank and x.shape[axis]:
            starts[index] = max(start, -x.shape[axis])
    return tuple(starts)


@imports("Pad")
def _pad(node: ImportContext) -> Port:
    pads, dynamic = node.parameter(1, "pads")
    value = node.known_number(2, "value") if node.has(2) else node.number("value", 0.0)
    if dynamic:  # all the starts and then all the ends, which the layer has in pairs
        pairs = node.add(Transpose((1, 0)), node.add(Reshape((2, -1)), dynamic))
        dynamic = node.add(Reshape((-1,)), pairs)
    if len(pads) % 2:
        raise node.fault(f"it has {len(pads)} pads")
    amounts = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    if node.has(3):
        rank, axes = node.rank(), node.known(3, "axes").ravel().tolist()
        if dynamic or len(axes) != len(amounts):
            raise UnsupportedError("its pads are computed, or do not go with its axes")
        by_axis = {node.axis(axis, rank): pair for axis, pair in zip(axes, amounts, strict=True)}
        amounts = [by_axis.get(axis, (0, 0)) for axis in range(rank)]
    op = Pad(tuple(itertools.chain(*amounts)), value, node.choice("mode", "constant", PAD_MODES))
    return node.add(op, node.input(), dynamic)


@imports("Gather")
def _gather(node: ImportContext) -> Port:
    op = Gather(node.integer("axis", 0), negative_indices=True)
    return node.add(op, node.input(0), node.input(1))


def _coordinates(node: ImportContext, last: Port, leading: int) -> list[Port]:
    """For each of the leading axes, the position along it of every element of ``last``."""
    shape, rank = node.add(Shape(), last, dtype=INT64), node.rank(1)
    found = []
    for axis in range(leading):
        steps = positions_along(node, last, axis)
        column = node.add(Reshape((-1, *[1] * (rank - axis - 1))), steps)
        found.append(node.add(BroadcastTo(), column, shape))
    return found


@imports("GatherND")
def _gather_by_coordinates(node: ImportContext) -> Port:
    indices = node.input(1)
    if batch := node.integer("batch_dims", 0):
        first = node.add(StridedSlice((0,), (1,), axes=(-1,)), indices)
        leading = _coordinates(node, first, node.axis(batch, node.rank(1)))
        indices = node.add(Concat(), *leading, node.cast(indices, INT64))
    return node.add(GatherNd(negative_indices=True), node.input(), indices)


@imports("GatherElements")
def _gather_elements(node: ImportContext) -> Port:
    indices, rank = node.cast(node.input(1), INT64), node.rank(1)
    parts = _coordinates(node, indices, rank)
    parts[node.axis(node.integer("axis", 0), rank)] = indices
    stacked = node.add(Concat(), *(node.add(ExpandDims((-1,)), part) for part in parts))
    return node.add(GatherNd(negative_indices=True), node.input(), stacked)


@imports("ScatterND")
def _scatter(node: ImportContext) -> Port:
    op = ScatterNd(node.choice("reduction", "none", SCATTERS), negative_indices=True)
    return node.add(op, node.input(0), node.input(1), node.input(2))


@imports("OneHot")
def _one_hot(node: ImportContext) -> Port:
    depth, axis, rank = int(node.known_number(1, "depth")), node.integer("axis", -1), node.rank()
    if depth < 1:
        raise node.fault(f"its depth is {depth}")
    indices = node.add(ExpandDims((axis,)), node.cast(node.input(), INT64))
    spread = Reshape((-1, *[1] * (rank - node.axis(axis, rank + 1))))
    hits = (  # an index may count from the end
        node.add(
            Comparison(),
            indices,
            node.add(spread, node.add(Range(start, start + depth), dtype=INT64)),
        )
        for start in (0, -depth)
    )
    hot = node.add(LogicalBinary(Logic.OR), *hits)
    return node.add(Gather(), node.input(2), node.cast(hot, INT64))


@imports("DepthToSpace", "SpaceToDepth")
def _blocks(node: ImportContext) -> Port:
    block = node.integer("blocksize")
    channel_major = node.choice("mode", "DCR", {"DCR": False, "CRD": True})
    if node.operator == "DepthToSpace":
        return node.add(DepthToSpace(Layout.NCHW, block, channel_major), node.input())
    moved = node.add(SpaceToDepth(Layout.NCHW, block), node.input())
    return node.add(ChannelShuffle(block**2, 1), moved) if channel_major else moved


@imports("Shape")
def _shape(node: ImportContext) -> Port:
    sizes = node.add(Shape(), node.input(), dtype=INT64)
    start, end = _within_reach((node.integer("start", 0), node.integer("end", _FAR)))
    return sizes if (start, end) == (0, _FAR) else node.add(StridedSlice((start,), (end,)), sizes)


@imports("Size")
def _size(node: ImportContext) -> Port:
    return node.add(Reduce(operation=Reduction.PROD), node.add(Shape(), node.input(), dtype=INT64))


@imports("ConstantOfShape")
def _fill(node: ImportContext) -> Port:
    shape, dynamic = node.parameter(0)
    value = _stated_tensor(node) if node.states("value") else np.zeros(1, FLOAT32)
    if value.size != 1 or not is_native(value.dtype):
        raise UnsupportedError("its value is not a number")
    return node.add(Fill(shape, float(value.item())), dynamic, dtype=value.dtype)


@imports("Range")
def _range(node: ImportContext) -> Port:
    numbers = [
        node.known_number(index, "bound") if node.static(index) else 1.0 for index in range(3)
    ]
    dynamics = [None if node.static(index) else node.input(index) for index in range(3)]
    typed = next((index for index in range(3) if node.info(index)), 0)
    return node.add(Range(*numbers), *dynamics, dtype=node.dtype(typed))


@imports("Expand", "Tile")
def _repeat(node: ImportContext) -> Port:
    sizes, dynamic = node.parameter(1)
    op = Tile(sizes) if node.operator == "Tile" else BroadcastTo(sizes)
    return node.add(op, node.input(), dynamic)


@imports("Trilu")
def _triangle(node: ImportContext) -> Port:
    x = node.input()
    rows, columns = (positions_along(node, x, axis) for axis in (-2, -1))
    diagonals = node.binary(Binary.SUB, columns, node.add(ExpandDims((1,)), rows))
    relation = Relation.GREATER_OR_EQUAL if node.flag("upper", True) else Relation.LESS_OR_EQUAL
    kept = node.add(Comparison(relation), diagonals, node.optional(1) or node.constant(0, INT64))
    return node.add(Select(), kept, x, node.constant(0))
