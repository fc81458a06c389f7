"""Export of one layer: the kind and descriptor of its record."""

from collections.abc import Sequence
from dataclasses import replace

from atrous.schema.formats.armnn.operators import (
    BY_OPERATION,
    UnsupportedOperatorError,
)
from atrous.schema.formats.armnn.origin import stored_record
from atrous.schema.formats.armnn.records import OLD, Target
from atrous.schema.formats.flatbuffer.schema import Values
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.elementwise import ElementwiseBinary, ElementwiseUnary
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.joining import Concat, Splitter
from atrous.schema.layers.views import ViewConcat, ViewSplitter
from atrous.schema.passes.decompose.movement import part_origins
from atrous.schema.tensors import TensorInfo


def export_op(layer: Layer, resolved: Resolved, target: Target) -> tuple[str, Values]:
    """The kind and descriptor of a computing layer, or UnsupportedOperatorError."""
    op, stored = layer.op, stored_record(layer)
    if isinstance(resolved.op, Concat | ViewConcat):
        views = _views(resolved.op, [each for each in resolved.inputs if each])
        return "Merger" if stored.kind == "Merger" else "Concat", views
    if isinstance(resolved.op, Splitter | ViewSplitter):
        sizes = [{"data": part.shape} for part in resolved.outputs]
        return "Splitter", {"origins": _views(resolved.op, resolved.outputs), "viewSizes": sizes}
    if isinstance(op, Sliding) and isinstance(resolved.op, Sliding):
        op = replace(op, padding=resolved.op.padding)
    # 20.08 reads only the older encodings of these two.
    oldest_first = target.release == OLD and isinstance(op, ElementwiseBinary | ElementwiseUnary)
    encodings = BY_OPERATION.get(type(op), [])[:: 1 if oldest_first else -1]
    if not (oldest_first and target.strict):
        encodings.sort(key=lambda each: each.kind != stored.kind)
    failure = UnsupportedOperatorError(f"the format has no {op.type_name}")
    for encoding in encodings:
        try:
            descriptor = encoding.write(op, resolved)
        except UnsupportedOperatorError as error:
            failure = error
            continue
        kept = stored.descriptor if stored.kind == encoding.kind else {}
        return encoding.kind, kept | descriptor
    raise failure


def _views(
    op: Concat | ViewConcat | Splitter | ViewSplitter, parts: Sequence[TensorInfo]
) -> Values:
    origins = part_origins(op, [part.shape for part in parts])
    return {
        "concatAxis": op.axis if isinstance(op, Concat | Splitter) else 0,
        "numViews": len(parts),
        "numDimensions": parts[0].rank,
        "viewOrigins": [{"data": origin} for origin in origins],
    }
