"""Layers that move elements about, or deal in shapes."""

import numpy as np
from onnx import numpy_helper

from atrous.schema.formats.onnx.export_context import ExportContext, exports, unless
from atrous.schema.formats.onnx.export_tensors import real_dtype
from atrous.schema.formats.onnx.operators import PAD_MODES, SCATTERS, onnx_name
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


@exports(Identity)
def _identity(context: ExportContext) -> str:
    return context.node("Identity", context.x())


@exports(Reshape)
def _reshape(context: ExportContext) -> str:
    literal_zero = not context.op.zero_copies and 0 in context.op.shape
    allow_zero = unless(int(literal_zero), 0)
    return context.node("Reshape", context.x(), context.listed("shape"), allowzero=allow_zero)


@exports(Flatten)
def _flatten(context: ExportContext) -> str:
    if context.op.axis < 0:
        context.graph.need(11)
    return context.node("Flatten", context.x(), axis=unless(context.op.axis, 1))


@exports(Squeeze, ExpandDims)
def _squeeze(context: ExportContext) -> str:
    operator = "Squeeze" if isinstance(context.op, Squeeze) else "Unsqueeze"
    if context.opset >= 13 and context.dynamic("axes"):
        return context.node(operator, context.x(), context.listed("axes"))
    axes = context.settled().axes
    if not axes and operator == "Unsqueeze":
        return context.x()
    return context.over_axes(operator, context.x(), axes)


@exports(Transpose, Permute)
def _transpose(context: ExportContext) -> str:
    order = context.op.order
    return context.node("Transpose", context.x(), perm=order) if order else context.x()


@exports(ReverseV2)
def _reverse(context: ExportContext) -> str:
    axes = context.settled().axes
    ends = [[each] * len(axes) for each in (-1, -_FAR)]
    return context.slice(context.x(), *ends, axes, ends[0]) if axes else context.x()


@exports(Concat)
def _concat(context: ExportContext) -> str:
    axis = context.own.axis if context.opset >= 11 else context.op.axis
    return context.node("Concat", *context.xs(), axis=axis)


@exports(Stack)
def _stack(context: ExportContext) -> str:
    parts = [context.over_axes("Unsqueeze", x, (context.op.axis,)) for x in context.xs()]
    return context.node("Concat", *parts, axis=context.op.axis)


@exports(Splitter)
def _split(context: ExportContext) -> list[str]:
    own, count = context.own, len(context.layer.outputs)
    inputs, attributes = [context.x()], {"axis": context.op.axis}
    equal = not own.sizes and not context.layer.input(1)
    if equal and (context.opset >= 18 or len(set(context.op.sizes)) <= 1):
        attributes["num_outputs"] = count if context.opset >= 18 else None
    elif context.opset < 13:
        attributes["split"] = list(map(int, context.settled().sizes))
    else:
        inputs.append(context.dynamic("sizes") or context.integers(context.settled().sizes))
    return context.several("Split", inputs, count, attributes)


@exports(ViewSplitter)
def _views(context: ExportContext) -> list[str]:
    rank = context.info().rank
    starts = np.reshape(context.op.origins, (-1, rank))
    stops = starts + np.reshape(context.op.sizes, (-1, rank))
    boxes = zip(starts.tolist(), stops.tolist(), strict=True)
    return [context.slice(context.x(), *box, range(rank)) for box in boxes]


@exports(ViewConcat)
def _mosaic(context: ExportContext) -> str:
    """The views fill the output exactly once, so it is the sum of the padded inputs."""
    assert context.resolved
    context.in_floats()
    whole, padded = np.array(context.resolved.outputs[0].shape), []
    for slot, before in enumerate(np.reshape(context.op.origins, (-1, len(whole)))):
        pads = np.stack([before, whole - before - context.shape(slot)], 1)
        padded.append(context.pad(context.x(slot), pads.ravel().tolist()))
    return context.node("Sum", *padded)


@exports(Slice, StridedSlice)
def _slice(context: ExportContext) -> str:
    op = context.op
    if isinstance(op, StridedSlice) and not any(
        value for name, value in vars(op).items() if name.endswith("_mask")
    ):
        return _slice_without_masks(context)
    subscript = context.settled().subscript(context.info().shape)
    entries, dropped = [], []
    for axis, part in enumerate(part for part in subscript if part is not None):
        if not isinstance(part, slice):
            entries.append((part, part + 1 or _FAR, axis, 1))
            dropped.append(axis)
        elif (part.start or 0, part.stop, part.step or 1) != (0, None, 1):
            first, last = (0, _FAR) if (part.step or 1) > 0 else (-1, -_FAR)
            start = first if part.start is None else part.start
            entries.append((start, last if part.stop is None else part.stop, axis, part.step or 1))
    x = context.slice(context.x(), *zip(*entries, strict=True)) if entries else context.x()
    x = context.over_axes("Squeeze", x, tuple(dropped)) if dropped else x
    kept = [part for part in subscript if not isinstance(part, int)]
    added = tuple(axis for axis, part in enumerate(kept) if part is None)
    return context.over_axes("Unsqueeze", x, added) if added else x


def _slice_without_masks(context: ExportContext) -> str:
    op, names = context.op, ("begin", "end", "axes", "stride")
    if any(map(context.dynamic, names)):
        given = (
            context.listed(each) if context.dynamic(each) or getattr(op, each) else ""
            for each in names
        )
        return context.node("Slice", context.x(), *given)
    if not op.begin:
        return context.x()
    axes = op.axes or range(len(op.begin))
    return context.slice(context.x(), op.begin, op.end, axes, *filter(None, [op.stride]))


@exports(Pad)
def _pad(context: ExportContext) -> str:
    op = context.op
    if op.mode is PadMode.SYMMETRIC:
        context.refuse("the shape of its input is not known")
    if op.mode is PadMode.WRAP:
        context.graph.need(19)
    if context.dtype.kind != "f":
        context.graph.need(13)
    mode = onnx_name(PAD_MODES, op.mode)
    if not (dynamic := context.dynamic("pads")):
        return context.pad(context.x(), op.pads, op.value, mode) if op.pads else context.x()
    starts_then_ends = context.node("Transpose", context.reshape(dynamic, (-1, 2)), perm=(1, 0))
    pads = context.reshape(starts_then_ends, (-1,))
    return context.node("Pad", context.x(), pads, context.constant(op.value), mode=mode)


@exports(Gather)
def _gather(context: ExportContext) -> str:
    indices = context.typed(1, INT32 if real_dtype(context.known(1)) == INT32 else INT64)
    return context.node("Gather", context.x(), indices, axis=unless(context.op.axis, 0))


@exports(GatherNd)
def _gather_by_coordinates(context: ExportContext) -> str:
    return context.node("GatherND", context.x(), context.typed(1, INT64))


@exports(ScatterNd)
def _scatter(context: ExportContext) -> str:
    function, updates = context.op.function, context.x(2)
    if function is Scatter.SUB:
        function, updates = Scatter.ADD, context.node("Neg", updates)
    if function in (Scatter.MAX, Scatter.MIN):
        context.graph.need(18)
    reduction = unless(onnx_name(SCATTERS, function), "none")
    return context.node(
        "ScatterND", context.x(), context.typed(1, INT64), updates, reduction=reduction
    )


@exports(SpaceToDepth, DepthToSpace)
def _blocks(context: ExportContext) -> str:
    context.in_floats()
    mode = "CRD" if getattr(context.op, "channel_major", False) else "DCR"
    return context.node(
        context.op.type_name, context.x(), blocksize=context.op.block, mode=unless(mode, "DCR")
    )


@exports(SpaceToBatchNd)
def _space_to_batch(context: ExportContext) -> str:
    op, (_, channels, height, width) = context.settled(), context.shape()
    rows, columns = (
        (height + sum(op.pads[:2])) // op.block[0],
        (width + sum(op.pads[2:])) // op.block[1],
    )
    x = context.pad(context.x(), (0, 0, 0, 0, *op.pads)) if any(op.pads) else context.x()
    cells = context.reshape(x, (-1, channels, rows, op.block[0], columns, op.block[1]))
    moved = context.node("Transpose", cells, perm=(3, 5, 0, 1, 2, 4))
    return context.reshape(moved, (-1, channels, rows, columns))


@exports(BatchToSpaceNd)
def _batch_to_space(context: ExportContext) -> str:
    op, (_, channels, rows, columns) = context.settled(), context.shape()
    height, width = rows * op.block[0], columns * op.block[1]
    cells = context.reshape(context.x(), (*op.block, -1, channels, rows, columns))
    moved = context.node("Transpose", cells, perm=(2, 3, 4, 0, 5, 1))
    image = context.reshape(moved, (-1, channels, height, width))
    top, bottom, left, right = op.crops
    ends = (height - bottom, width - right)
    return context.slice(image, (top, left), ends, (2, 3)) if any(op.crops) else image


@exports(Shape)
def _shape(context: ExportContext) -> str:
    context.dtype = INT64 if context.resolved else context.layer.outputs[0].dtype or INT32
    sizes = context.node("Shape", context.tensors.stored(context.port()))
    return context.tensors.cast(sizes, INT64, context.dtype)


@exports(Rank)
def _rank(context: ExportContext) -> str:
    context.dtype = INT64
    return context.node("Size", context.node("Shape", context.tensors.stored(context.port())))


@exports(Fill)
def _fill(context: ExportContext) -> str:
    value = numpy_helper.from_array(np.array([context.op.value]).astype(context.dtype))
    return context.node("ConstantOfShape", context.listed("shape"), value=value)


@exports(Range)
def _range(context: ExportContext) -> str:
    if context.dtype.itemsize < 4:
        context.dtype = FLOAT32
    bounds = (
        context.reshape(dynamic, ())
        if (dynamic := context.dynamic(name, context.dtype))
        else context.constant(value)
        for name, value in vars(context.op).items()
    )
    return context.node("Range", *bounds)


@exports(BroadcastTo)
def _broadcast(context: ExportContext) -> str:
    return context.node("Expand", context.x(), context.listed("shape"))


@exports(Tile)
def _tile(context: ExportContext) -> str:
    return context.node("Tile", context.x(), context.listed("multiples"))
