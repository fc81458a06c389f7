"""Layers that pick elements by their values."""

from atrous.schema.formats.onnx.export_context import ExportContext, exports, unless
from atrous.schema.layers.reduction import Extreme
from atrous.schema.layers.sorting import TopK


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
