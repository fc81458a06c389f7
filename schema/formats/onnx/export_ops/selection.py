"""Layers that pick elements by their values, or by computed positions."""

from atrous.schema.formats.onnx.export_context import ExportContext, exports, unless
from atrous.schema.formats.onnx.export_tensors import real_dtype
from atrous.schema.formats.onnx.operators import GRID_MODES, SCATTERS, onnx_name
from atrous.schema.layers.data_dependent import Compress, NonZero, Unique
from atrous.schema.layers.indexing import BatchGather, Scatter, ScatterElements
from atrous.schema.layers.reduction import Extreme
from atrous.schema.layers.reshaping import inverse_order
from atrous.schema.layers.sampling import GridSample, RoiAlign
from atrous.schema.layers.scans import ReverseSequence
from atrous.schema.layers.sorting import TopK
from atrous.schema.layers.suppression import NonMaxSuppression, PaddedNonMaxSuppression
from atrous.schema.tensors import BOOL, FLOAT32, INT64, DType


@exports
def _top_k(context: ExportContext[TopK]) -> list[str]:
    op = context.op
    if context.dtype.kind != "i" or context.dtype.itemsize < 4:
        context.in_floats()
    context.graph.need(11)
    k = context.dynamic("k")
    inputs = context.x(), context.reshape(k, (1,)) if k else context.integers([op.k])
    largest = unless(int(op.function is Extreme.MAX), 1)
    return context.several("TopK", inputs, 2, {"axis": op.axis, "largest": largest})


@exports
def _suppress(context: ExportContext[NonMaxSuppression]) -> str:
    context.dtype = INT64
    return context.node(
        "NonMaxSuppression",
        context.typed(0, FLOAT32),
        context.typed(1, FLOAT32),
        context.scalar("max_boxes"),
        context.scalar("iou_threshold", FLOAT32),
        context.scalar("score_threshold", FLOAT32),
        center_point_box=unless(int(context.op.centred), 0),
    )


@exports
def _suppress_and_pad(context: ExportContext[PaddedNonMaxSuppression]) -> list[str]:
    op, context.dtype = context.settled(), FLOAT32
    boxes, scores = (
        context.reshape(context.x(0), (1, -1, 4)),
        context.reshape(context.x(1), (1, 1, -1)),
    )
    thresholds = map(context.constant, (max(op.largest_overlap, 0), op.score_threshold))
    rows = context.node(
        "NonMaxSuppression", boxes, scores, context.scalar("max_boxes"), *thresholds
    )
    kept = context.node("Gather", rows, context.constant(2, INT64), axis=1)

    def padded(found: str, dtype: DType) -> str:
        longer = context.node("Concat", found, context.constant([0] * op.max_boxes, dtype), axis=0)
        return context.slice(longer, [0], [op.max_boxes], [0])

    best = [padded(context.node("Gather", context.x(1), kept), FLOAT32)] if op.with_scores else []
    return [padded(kept, INT64), *best, context.node("Size", kept)]


@exports
def _non_zero(context: ExportContext[NonZero]) -> str:
    given, context.dtype = real_dtype(context.known()), INT64
    found = context.node("NonZero", context.typed(0, given if given in (INT64, FLOAT32) else BOOL))
    return context.node("Transpose", found, perm=(1, 0)) if context.op.count_first else found


@exports
def _compress(context: ExportContext[Compress]) -> str:
    context.graph.need(11)
    axis = None if context.op.flat else context.op.axis
    return context.node("Compress", context.x(), context.typed(1, BOOL), axis=axis)


@exports
def _unique(context: ExportContext[Unique]) -> list[str]:
    op = context.op
    context.dtype = context.dtype if context.dtype.kind == "f" else INT64
    attributes = {"axis": None if op.flat else op.axis, "sorted": unless(int(op.sorted), 1)}
    return context.several("Unique", [context.x()], op.output_count, attributes)


@exports
def _gather_by_item(context: ExportContext[BatchGather]) -> str:
    before, after = context.op.orders(context.info().rank, context.info(1).rank)
    coordinates = context.over_axes("Unsqueeze", context.typed(1, INT64), (-1,))
    x, count = context.x(0, before), context.op.batch_dims
    picked = context.node("GatherND", x, coordinates, batch_dims=count)
    return context.node("Transpose", picked, perm=after)


@exports
def _scatter(context: ExportContext[ScatterElements]) -> str:
    op, updates = context.op, context.x(2)
    function = op.function
    if function is Scatter.SUB:
        function, updates = Scatter.ADD, context.node("Neg", updates)
    context.graph.need(18 if function in (Scatter.MAX, Scatter.MIN) else 11)
    inputs = context.x(), context.typed(1, INT64), updates
    reduction = unless(onnx_name(SCATTERS, function), "none")
    return context.node("ScatterElements", *inputs, axis=op.axis, reduction=reduction)


@exports
def _reverse(context: ExportContext[ReverseSequence]) -> str:
    first = context.op.batch_axis, context.op.axis
    order = (*first, *(axis for axis in range(context.info().rank) if axis not in first))
    inputs = context.x(0, order), context.typed(1, INT64)
    result = context.node("ReverseSequence", *inputs, batch_axis=0, time_axis=1)
    return context.node("Transpose", result, perm=inverse_order(order))


@exports
def _grid_sample(context: ExportContext[GridSample]) -> str:
    op, context.dtype = context.op, FLOAT32
    context.graph.need(16 if context.info().rank == 4 else 20)
    names = [name for name, method in GRID_MODES.items() if method is op.method]
    return context.node(
        "GridSample",
        *context.xs(),
        mode=names[0 if context.opset >= 20 else -1],
        padding_mode=unless(op.outside.value, "zeros"),
        align_corners=unless(int(op.align_corners), 0),
    )


@exports
def _roi_align(context: ExportContext[RoiAlign]) -> str:
    op, context.dtype = context.op, FLOAT32
    context.graph.need(16 if op.half_pixel else 10)
    shifts = None if context.opset < 16 else "half_pixel" if op.half_pixel else "output_half_pixel"
    return context.node(
        "RoiAlign",
        context.x(0),
        context.x(1),
        context.typed(2, INT64),
        output_height=op.size[0],
        output_width=op.size[1],
        sampling_ratio=op.samples,
        spatial_scale=float(op.scale),
        mode="max" if op.largest else "avg",
        coordinate_transformation_mode=shifts,
    )
