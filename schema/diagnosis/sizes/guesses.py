"""Fixes for a layer that never fitted, so that there are no sizes to derive its numbers from."""

import math

from atrous.schema.diagnosis.sizes.findings import Finding
from atrous.schema.diagnosis.sizes.shapes import in_form_of
from atrous.schema.diagnosis.sizes.site import bound_op
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.queries import Graph, with_parameters
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.indexing import Slice
from atrous.schema.layers.parameters import format_value
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.tensors import Dimensions, format_shape


def guess(graph: Graph, layer: Layer) -> Finding | None:
    """The least change that lets a broken layer take its input."""
    x = graph.info(layer.input(0))
    if x is None:
        return None
    op, given = bound_op(graph, layer), format_shape(x.shape)
    values: dict[str, object]
    if isinstance(op, Reshape) and (shape := _fitting_shape(op, x.shape)):
        written = in_form_of(op, shape, x.shape)
        values, label = {"shape": written}, f"Reshape to [{format_value(written)}]"
        message = f"its shape [{format_value(op.shape)}] does not fit the {x.size} elements"
        message += f" of its input of {given}"
    elif isinstance(op, Slice) and len(op.begin) == len(op.size) == x.rank:
        boxes = zip(op.begin, op.size, x.shape, strict=True)
        size = tuple(min(size, max(length - start, 1)) for start, size, length in boxes)
        values, label = {"size": size}, f"Set size to {format_value(size)}"
        box = f"{format_value(op.size)} at {format_value(op.begin)}"
        message = f"its box of {box} does not fit in {given}"
    elif isinstance(op, Pooling) and x.rank == len(op.size) + 2:
        image = tuple(map(int, op.layout.sizes(x.shape)[1]))
        size = tuple(map(min, op.size, image))
        if size == op.size:
            return None
        values = {"size": size, "padding": NamedPadding.VALID}
        label = f"Cover the whole {format_shape(image)} map"
        message = f"its window of {format_shape(op.size)} exceeds its map of {format_shape(image)}"
    else:
        return None
    caveat = f"its numbers are a guess that fits {given}: the size they were made for is not known"
    return Finding(message, label, (with_parameters(layer, **values),), caveat)


def _fitting_shape(op: Reshape, given: Dimensions) -> Dimensions | None:
    """A shape that fits, with one size changed: if possible, neither the batch nor the last."""
    sizes = [
        given[axis] if op.zero_copies and size == 0 and axis < len(given) else abs(size)
        for axis, size in enumerate(op.shape)
    ]
    total, rank = math.prod(given), len(sizes)
    inner = sorted(range(1, rank - 1), key=lambda axis: -sizes[axis])
    for axis in (*inner, rank - 1, 0) if sizes else ():
        others = math.prod(sizes[:axis] + sizes[axis + 1 :])
        if others and total % others == 0:
            return (*sizes[:axis], total // others, *sizes[axis + 1 :])
    return None
