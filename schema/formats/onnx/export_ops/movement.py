"""Layers that move elements about, or deal in shapes."""

import numpy as np
from onnx import numpy_helper

from atrous.schema.formats.onnx.export_context import Place, lowers, unless
from atrous.schema.formats.onnx.export_tensors import real_dtype
from atrous.schema.formats.onnx.operators import PAD_MODES, SCATTERS, spell
from atrous.schema.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from atrous.schema.layers.indexing import Gather, GatherNd, Scatter, ScatterNd, Slice, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.reshaping import (
    ExpandDims,
    Flatten,
    Identity,
    Permute,
    Reshape,
    ReverseV2,
    Squeeze,
    Transpose,
)
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Rank, Shape, Tile
from atrous.schema.layers.views import ViewConcat, ViewSplitter
from atrous.schema.tensors import FLOAT32, INT32, INT64

_FAR = 2**63 - 1


@lowers(Identity)
def _identity(place: Place) -> str:
    return place.node("Identity", place.x())


@lowers(Reshape)
def _reshape(place: Place) -> str:
    literal_zero = not place.op.zero_copies and 0 in place.op.shape
    allow_zero = unless(int(literal_zero), 0)
    return place.node("Reshape", place.x(), place.listed("shape"), allowzero=allow_zero)


@lowers(Flatten)
def _flatten(place: Place) -> str:
    if place.op.axis < 0:
        place.graph.need(11)
    return place.node("Flatten", place.x(), axis=unless(place.op.axis, 1))


@lowers(Squeeze, ExpandDims)
def _squeeze(place: Place) -> str:
    operator = "Squeeze" if isinstance(place.op, Squeeze) else "Unsqueeze"
    if place.opset >= 13 and place.wire("axes"):
        return place.node(operator, place.x(), place.listed("axes"))
    axes = place.settled().axes
    if not axes and operator == "Unsqueeze":
        return place.x()
    return place.over_axes(operator, place.x(), axes)


@lowers(Transpose, Permute)
def _transpose(place: Place) -> str:
    order = place.op.order
    return place.node("Transpose", place.x(), perm=order) if order else place.x()


@lowers(ReverseV2)
def _reverse(place: Place) -> str:
    axes = place.settled().axes
    ends = [[each] * len(axes) for each in (-1, -_FAR)]
    return place.slice(place.x(), *ends, axes, ends[0]) if axes else place.x()


@lowers(Concat)
def _concat(place: Place) -> str:
    axis = place.own.axis if place.opset >= 11 else place.op.axis
    return place.node("Concat", *place.xs(), axis=axis)


@lowers(Stack)
def _stack(place: Place) -> str:
    parts = [place.over_axes("Unsqueeze", x, (place.op.axis,)) for x in place.xs()]
    return place.node("Concat", *parts, axis=place.op.axis)


@lowers(Splitter)
def _split(place: Place) -> list[str]:
    own, count = place.own, len(place.layer.outputs)
    inputs, attributes = [place.x()], {"axis": place.op.axis}
    equal = not own.sizes and not place.layer.input(1)
    if equal and (place.opset >= 18 or len(set(place.op.sizes)) <= 1):
        attributes["num_outputs"] = count if place.opset >= 18 else None
    elif place.opset < 13:
        attributes["split"] = list(map(int, place.settled().sizes))
    else:
        inputs.append(place.wire("sizes") or place.integers(place.settled().sizes))
    return place.several("Split", inputs, count, attributes)


@lowers(ViewSplitter)
def _views(place: Place) -> list[str]:
    rank = place.info().rank
    starts = np.reshape(place.op.origins, (-1, rank))
    stops = starts + np.reshape(place.op.sizes, (-1, rank))
    boxes = zip(starts.tolist(), stops.tolist(), strict=True)
    return [place.slice(place.x(), *box, range(rank)) for box in boxes]


@lowers(ViewConcat)
def _mosaic(place: Place) -> str:
    """The views fill the output exactly once, so it is the sum of the padded inputs."""
    assert place.resolved
    place.in_floats()
    whole, padded = np.array(place.resolved.outputs[0].shape), []
    for slot, before in enumerate(np.reshape(place.op.origins, (-1, len(whole)))):
        pads = np.stack([before, whole - before - place.shape(slot)], 1)
        padded.append(place.pad(place.x(slot), pads.ravel().tolist()))
    return place.node("Sum", *padded)


@lowers(Slice, StridedSlice)
def _slice(place: Place) -> str:
    op = place.op
    if isinstance(op, StridedSlice) and not any(
        value for name, value in vars(op).items() if name.endswith("_mask")
    ):
        return _slice_without_masks(place)
    subscript = place.settled().subscript(place.info().shape)
    entries, dropped = [], []
    for axis, part in enumerate(part for part in subscript if part is not None):
        if not isinstance(part, slice):
            entries.append((part, part + 1 or _FAR, axis, 1))
            dropped.append(axis)
        elif (part.start or 0, part.stop, part.step or 1) != (0, None, 1):
            first, last = (0, _FAR) if (part.step or 1) > 0 else (-1, -_FAR)
            start = first if part.start is None else part.start
            entries.append((start, last if part.stop is None else part.stop, axis, part.step or 1))
    x = place.slice(place.x(), *zip(*entries, strict=True)) if entries else place.x()
    x = place.over_axes("Squeeze", x, tuple(dropped)) if dropped else x
    kept = [part for part in subscript if not isinstance(part, int)]
    added = tuple(axis for axis, part in enumerate(kept) if part is None)
    return place.over_axes("Unsqueeze", x, added) if added else x


def _slice_without_masks(place: Place) -> str:
    op, names = place.op, ("begin", "end", "axes", "stride")
    if any(map(place.wire, names)):
        given = (
            place.listed(each) if place.wire(each) or getattr(op, each) else "" for each in names
        )
        return place.node("Slice", place.x(), *given)
    if not op.begin:
        return place.x()
    axes = op.axes or range(len(op.begin))
    return place.slice(place.x(), op.begin, op.end, axes, *filter(None, [op.stride]))


@lowers(Pad)
def _pad(place: Place) -> str:
    op = place.op
    if op.mode is PadMode.SYMMETRIC:
        place.refuse("the shape of its input is not known")
    if op.mode is PadMode.WRAP:
        place.graph.need(19)
    if place.dtype.kind != "f":
        place.graph.need(13)
    mode = spell(PAD_MODES, op.mode)
    if not (wire := place.wire("pads")):
        return place.pad(place.x(), op.pads, op.value, mode) if op.pads else place.x()
    starts_then_ends = place.node("Transpose", place.reshape(wire, (-1, 2)), perm=(1, 0))
    pads = place.reshape(starts_then_ends, (-1,))
    return place.node("Pad", place.x(), pads, place.constant(op.value), mode=mode)


@lowers(Gather)
def _gather(place: Place) -> str:
    indices = place.typed(1, INT32 if real_dtype(place.known(1)) == INT32 else INT64)
    return place.node("Gather", place.x(), indices, axis=unless(place.op.axis, 0))


@lowers(GatherNd)
def _gather_by_coordinates(place: Place) -> str:
    return place.node("GatherND", place.x(), place.typed(1, INT64))


@lowers(ScatterNd)
def _scatter(place: Place) -> str:
    function, updates = place.op.function, place.x(2)
    if function is Scatter.SUB:
        function, updates = Scatter.ADD, place.node("Neg", updates)
    if function in (Scatter.MAX, Scatter.MIN):
        place.graph.need(18)
    reduction = unless(spell(SCATTERS, function), "none")
    return place.node("ScatterND", place.x(), place.typed(1, INT64), updates, reduction=reduction)


@lowers(SpaceToDepth, DepthToSpace)
def _blocks(place: Place) -> str:
    place.in_floats()
    mode = "CRD" if getattr(place.op, "channel_major", False) else "DCR"
    return place.node(
        place.op.type_name, place.x(), blocksize=place.op.block, mode=unless(mode, "DCR")
    )


@lowers(SpaceToBatchNd)
def _space_to_batch(place: Place) -> str:
    op, (_, channels, height, width) = place.settled(), place.shape()
    rows, columns = (
        (height + sum(op.pads[:2])) // op.block[0],
        (width + sum(op.pads[2:])) // op.block[1],
    )
    x = place.pad(place.x(), (0, 0, 0, 0, *op.pads)) if any(op.pads) else place.x()
    cells = place.reshape(x, (-1, channels, rows, op.block[0], columns, op.block[1]))
    moved = place.node("Transpose", cells, perm=(3, 5, 0, 1, 2, 4))
    return place.reshape(moved, (-1, channels, rows, columns))


@lowers(BatchToSpaceNd)
def _batch_to_space(place: Place) -> str:
    op, (_, channels, rows, columns) = place.settled(), place.shape()
    height, width = rows * op.block[0], columns * op.block[1]
    cells = place.reshape(place.x(), (*op.block, -1, channels, rows, columns))
    moved = place.node("Transpose", cells, perm=(2, 3, 4, 0, 5, 1))
    image = place.reshape(moved, (-1, channels, height, width))
    top, bottom, left, right = op.crops
    ends = (height - bottom, width - right)
    return place.slice(image, (top, left), ends, (2, 3)) if any(op.crops) else image


@lowers(Shape)
def _shape(place: Place) -> str:
    place.dtype = INT64 if place.resolved else place.layer.outputs[0].dtype or INT32
    sizes = place.node("Shape", place.tensors.stored(place.port()))
    return place.tensors.cast(sizes, INT64, place.dtype)


@lowers(Rank)
def _rank(place: Place) -> str:
    place.dtype = INT64
    return place.node("Size", place.node("Shape", place.tensors.stored(place.port())))


@lowers(Fill)
def _fill(place: Place) -> str:
    value = numpy_helper.from_array(np.array([place.op.value]).astype(place.dtype))
    return place.node("ConstantOfShape", place.listed("shape"), value=value)


@lowers(Range)
def _range(place: Place) -> str:
    if place.dtype.itemsize < 4:
        place.dtype = FLOAT32
    bounds = (
        place.reshape(wire, ())
        if (wire := place.wire(name, place.dtype))
        else place.constant(value)
        for name, value in vars(place.op).items()
    )
    return place.node("Range", *bounds)


@lowers(BroadcastTo)
def _broadcast(place: Place) -> str:
    return place.node("Expand", place.x(), place.listed("shape"))


@lowers(Tile)
def _tile(place: Place) -> str:
    return place.node("Tile", place.x(), place.listed("multiples"))
