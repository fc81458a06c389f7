"""Layers that move elements about, or deal in shapes."""

import numpy as np
from onnx import numpy_helper

from atrous.schema.formats.onnx.export_context import ExportContext, exports, unless
from atrous.schema.formats.onnx.export_tensors import real_dtype
from atrous.schema.formats.onnx.operators import PAD_MODES, SCATTERS, onnx_name
from atrous.schema.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from atrous.schema.layers.indexing import Gather, GatherNd, Scatter, ScatterNd, Slice, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.operation import Operation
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
from atrous.schema.tensors import BOOL, FLOAT32, INT32, INT64, Dimensions

_FAR = 2**63 - 1
_Size = int | str  # a number, or the tensor that holds it


@exports
def _identity(context: ExportContext[Identity]) -> str:
    return context.node("Identity", context.x())


@exports
def _reshape(context: ExportContext[Reshape]) -> str:
    literal_zero = not context.op.zero_copies and 0 in context.op.shape
    allow_zero = unless(int(literal_zero), 0)
    return context.node("Reshape", context.x(), context.listed("shape"), allowzero=allow_zero)


@exports
def _flatten(context: ExportContext[Flatten]) -> str:
    if context.op.axis < 0:
        context.graph.need(11)
    return context.node("Flatten", context.x(), axis=unless(context.op.axis, 1))


@exports
def _squeeze(context: ExportContext[Squeeze | ExpandDims]) -> str:
    operator = "Squeeze" if isinstance(context.op, Squeeze) else "Unsqueeze"
    if context.opset >= 13 and context.dynamic("axes"):
        return context.node(operator, context.x(), context.listed("axes"))
    axes = context.settled().axes
    if not axes and operator == "Unsqueeze":
        return context.x()
    return context.over_axes(operator, context.x(), axes)


@exports
def _transpose(context: ExportContext[Transpose | Permute]) -> str:
    order = context.op.order
    return context.node("Transpose", context.x(), perm=order) if order else context.x()


@exports
def _reverse(context: ExportContext[ReverseV2]) -> str:
    axes = context.settled().axes
    ends = [[each] * len(axes) for each in (-1, -_FAR)]
    return context.slice(context.x(), *ends, axes, ends[0]) if axes else context.x()


@exports
def _concat(context: ExportContext[Concat]) -> str:
    axis = context.edited.axis if context.opset >= 11 else context.op.axis
    return context.node("Concat", *context.xs(), axis=axis)


@exports
def _stack(context: ExportContext[Stack]) -> str:
    parts = [context.over_axes("Unsqueeze", x, (context.op.axis,)) for x in context.xs()]
    return context.node("Concat", *parts, axis=context.op.axis)


@exports
def _split(context: ExportContext[Splitter]) -> list[str]:
    own, count = context.edited, len(context.layer.outputs)
    inputs, attributes = [context.x()], dict[str, object](axis=context.op.axis)
    equal = not own.sizes and not context.layer.input(1)
    dynamic_axes = context.probe.dynamic_axes(context.port()) if context.resolved else ()
    if equal and context.op.axis in dynamic_axes and not context.origin.op_type:
        context.graph.need(18)  # the first in which the last part may be smaller
    if equal and (context.opset >= 18 or len(set(context.op.sizes)) <= 1):
        attributes["num_outputs"] = count if context.opset >= 18 else None
    elif context.opset < 13:
        attributes["split"] = list(map(int, context.settled().sizes))
    else:
        inputs.append(context.dynamic("sizes") or context.integers(context.settled().sizes))
    return context.several("Split", inputs, count, attributes)


@exports
def _views(context: ExportContext[ViewSplitter]) -> list[str]:
    rank = context.info().rank
    starts = np.reshape(context.op.origins, (-1, rank))
    stops = starts + np.reshape(context.op.sizes, (-1, rank))
    boxes = zip(starts.tolist(), stops.tolist(), strict=True)
    return [context.slice(context.x(), *box, range(rank)) for box in boxes]


@exports
def _mosaic(context: ExportContext[ViewConcat]) -> str:
    """The views fill the output exactly once, so it is the sum of the padded inputs."""
    assert context.resolved
    context.in_floats()
    whole, padded = np.array(context.resolved.outputs[0].shape), []
    for slot, before in enumerate(np.reshape(context.op.origins, (-1, len(whole)))):
        pads = np.stack([before, whole - before - context.shape(slot)], 1)
        padded.append(context.pad(context.x(slot), pads.ravel().tolist()))
    return context.node("Sum", *padded)


@exports
def _slice(context: ExportContext[Slice | StridedSlice]) -> str:
    op, resolved = context.op, context.resolved
    if isinstance(op, Slice) and (context.dynamic("begin") or context.dynamic("size")):
        begin, size = context.listed("begin"), context.listed("size")
        to_the_end = context.node("Equal", size, context.integers([-1]))
        end = context.node(
            "Where", to_the_end, context.integers([_FAR]), context.node("Add", begin, size)
        )
        return context.node("Slice", context.x(), begin, end)
    # Where a backward slice is empty, ONNX Runtime's need not be.
    empty = resolved and not resolved.outputs[0].size and not context.probe.symbols
    if isinstance(op, StridedSlice) and not (empty and min(op.stride, default=1) < 0):
        masked = op.begin_mask or op.end_mask
        plain = not (op.shrink_axis_mask or op.ellipsis_mask or op.new_axis_mask)
        if plain and (not masked or context.dynamic("begin") or context.dynamic("end")):
            return _strided_slice(context, op)
    subscript = context.settled().subscript(context.info().shape)
    entries, dropped = [], []
    for axis, part in enumerate(part for part in subscript if part is not None):
        if not isinstance(part, slice):
            entries.append((part, part + 1 or _FAR, axis, 1))
            dropped.append(axis)
        elif empty and not range(context.info().shape[axis])[part]:
            entries.append((0, 0, axis, 1))
        elif (part.start or 0, part.stop, part.step or 1) != (0, None, 1):
            first, last = (0, _FAR) if (part.step or 1) > 0 else (-1, -_FAR)
            start = first if part.start is None else part.start
            entries.append((start, last if part.stop is None else part.stop, axis, part.step or 1))
    x = context.slice(context.x(), *zip(*entries, strict=True)) if entries else context.x()
    x = context.over_axes("Squeeze", x, tuple(dropped)) if dropped else x
    kept = [part for part in subscript if not isinstance(part, int)]
    added = tuple(axis for axis, part in enumerate(kept) if part is None)
    return context.over_axes("Unsqueeze", x, added) if added else x


def _strided_slice(context: ExportContext[Operation], op: StridedSlice) -> str:
    """One that adds and drops no axes. It only has masks if its bounds are computed."""
    names = ("begin", "end", "axes", "stride")
    if any(map(context.dynamic, names)):
        given = [
            context.listed(each) if context.dynamic(each) or getattr(op, each) else ""
            for each in names
        ]
        steps = np.sign(op.stride or (1,) * len(op.begin))
        for side, mask in enumerate((op.begin_mask, op.end_mask)):
            if mask:
                masked = context.constant([mask >> at & 1 for at in range(len(steps))], BOOL)
                ends = steps * _FAR if side else np.minimum(steps, 0)
                given[side] = context.node(
                    "Where", masked, context.integers(ends.tolist()), given[side]
                )
        return context.node("Slice", context.x(), *given)
    if not op.begin:
        return context.x()
    axes = op.axes or range(len(op.begin))
    return context.slice(context.x(), op.begin, op.end, axes, *filter(None, [op.stride]))


@exports
def _pad(context: ExportContext[Pad]) -> str:
    op = context.op
    if op.mode is PadMode.SYMMETRIC:
        context.refuse("the shape of its input is not known")
    if op.mode is PadMode.WRAP:
        context.graph.need(19)
    if context.dtype.itemsize == 2:  # ONNX Runtime pads no 16-bit integers
        context.in_floats()
    if context.dtype.kind != "f":
        context.graph.need(13)
    mode = onnx_name(PAD_MODES, op.mode)
    if not (dynamic := context.dynamic("pads")):
        return context.pad(context.x(), op.pads, op.value, mode) if op.pads else context.x()
    return context.pad_by(context.x(), dynamic, op.value, mode)


@exports
def _gather(context: ExportContext[Gather]) -> str:
    indices = context.typed(1, INT32 if real_dtype(context.known(1)) == INT32 else INT64)
    return context.node("Gather", context.x(), indices, axis=unless(context.op.axis, 0))


@exports
def _gather_by_coordinates(context: ExportContext[GatherNd]) -> str:
    return context.node("GatherND", context.x(), context.typed(1, INT64))


@exports
def _scatter(context: ExportContext[ScatterNd]) -> str:
    function, updates = context.op.function, context.x(2)
    if function is Scatter.SUB:
        function, updates = Scatter.ADD, context.node("Neg", updates)
    if function in (Scatter.MAX, Scatter.MIN):
        context.graph.need(18)
    reduction = unless(onnx_name(SCATTERS, function), "none")
    return context.node(
        "ScatterND", context.x(), context.typed(1, INT64), updates, reduction=reduction
    )


@exports
def _blocks(context: ExportContext[SpaceToDepth | DepthToSpace]) -> str:
    context.in_floats()
    mode = "CRD" if isinstance(context.op, DepthToSpace) and context.op.channel_major else "DCR"
    return context.node(
        context.op.type_name, context.x(), blocksize=context.op.block, mode=unless(mode, "DCR")
    )


def _block(context: ExportContext[SpaceToBatchNd | BatchToSpaceNd]) -> tuple[int, int]:
    return (context.settled() if context.dynamic("block") else context.op).block


def _image_size(context: ExportContext[Operation], x: str, pads: Dimensions) -> list[_Size]:
    """The channels, height and width of ``x``, which is the layer's input with these pads."""
    computed = any(context.dynamic(slot.name) for slot in context.op.slots[1:])
    if context.resolved and not computed and not context.probe.dynamic_axes(context.port()) - {0}:
        _, channels, height, width = context.shape()
        return [channels, height + sum(pads[:2]), width + sum(pads[2:])]
    shape = context.node("Shape", x)
    return [context.node("Gather", shape, context.integers([axis])) for axis in (1, 2, 3)]


def _sizes(context: ExportContext[Operation], *sizes: _Size) -> str:
    """A list of sizes as one tensor."""
    numbers = [size for size in sizes if not isinstance(size, str)]
    if len(numbers) == len(sizes):
        return context.integers(numbers)
    parts = (size if isinstance(size, str) else context.integers([size]) for size in sizes)
    return context.node("Concat", *parts, axis=0)


def _times(context: ExportContext[Operation], size: _Size, factor: int, over: int = 1) -> _Size:
    if not isinstance(size, str):
        return size * factor // over
    return context.node("Div" if over > 1 else "Mul", size, context.integers([factor * over]))


@exports
def _space_to_batch(context: ExportContext[SpaceToBatchNd]) -> str:
    if context.dtype.itemsize == 2:
        context.in_floats()
    block, pads, x = _block(context), context.op.pads, context.x()
    if computed := context.dynamic("pads"):
        x = context.pad_by(x, _sizes(context, 0, 0, 0, 0, context.reshape(computed, (-1,))))
    elif any(pads):
        x = context.pad(x, (0, 0, 0, 0, *pads))
    channels, height, width = _image_size(context, x, pads)
    rows, columns = _times(context, height, 1, block[0]), _times(context, width, 1, block[1])
    apart = _sizes(context, -1, channels, rows, block[0], columns, block[1])
    moved = context.node("Transpose", context.node("Reshape", x, apart), perm=(3, 5, 0, 1, 2, 4))
    return context.node("Reshape", moved, _sizes(context, -1, channels, rows, columns))


@exports
def _batch_to_space(context: ExportContext[BatchToSpaceNd]) -> str:
    block, x = _block(context), context.x()
    channels, rows, columns = _image_size(context, x, ())
    height, width = _times(context, rows, block[0]), _times(context, columns, block[1])
    apart = _sizes(context, *block, -1, channels, rows, columns)
    moved = context.node("Transpose", context.node("Reshape", x, apart), perm=(2, 3, 4, 0, 5, 1))
    image = context.node("Reshape", moved, _sizes(context, -1, channels, height, width))
    if computed := context.dynamic("crops"):
        crops = context.reshape(computed, (2, 2))
        starts, after = (
            context.node("Gather", crops, context.constant(side, INT64), axis=1) for side in (0, 1)
        )
        ends = context.node("Sub", _sizes(context, height, width), after)
        return context.node("Slice", image, starts, ends, context.integers((2, 3)))
    top, bottom, left, right = context.op.crops
    if not any(context.op.crops):
        return image
    return context.slice(image, (top, left), (-bottom or _FAR, -right or _FAR), (2, 3))


@exports
def _shape(context: ExportContext[Shape]) -> str:
    context.dtype = INT64 if context.resolved else context.layer.outputs[0].dtype or INT32
    sizes = context.node("Shape", context.tensors.stored(context.port()))
    return context.tensors.cast(sizes, INT64, context.dtype)


@exports
def _rank(context: ExportContext[Rank]) -> str:
    context.dtype = INT64
    return context.node("Size", context.node("Shape", context.tensors.stored(context.port())))


@exports
def _fill(context: ExportContext[Fill]) -> str:
    value = numpy_helper.from_array(np.array([context.op.value]).astype(context.dtype))
    return context.node("ConstantOfShape", context.listed("shape"), value=value)


@exports
def _range(context: ExportContext[Range]) -> str:
    if context.dtype.itemsize < 4:
        context.dtype = FLOAT32
    bounds = (
        context.reshape(dynamic, ())
        if (dynamic := context.dynamic(name, context.dtype))
        else context.constant(value)
        for name, value in vars(context.op).items()
    )
    return context.node("Range", *bounds)


@exports
def _broadcast(context: ExportContext[BroadcastTo]) -> str:
    return context.node("Expand", context.x(), context.listed("shape"))


@exports
def _tile(context: ExportContext[Tile]) -> str:
    return context.node("Tile", context.x(), context.listed("multiples"))
