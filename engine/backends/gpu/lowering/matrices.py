"""Lowering products of two computed matrices, and attention."""

import math

from atrous.engine.backends.gpu.device import Limits
from atrous.engine.backends.gpu.lowering.launches import (
    Argument,
    Launch,
    Work,
    bits_for,
    ceil_div,
    per_element,
)
from atrous.engine.backends.gpu.lowering.structures import activation, floats, ints
from atrous.engine.planner import Node
from atrous.engine.planner.matrices import MatrixProduct, Strided
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.tensors import FLOAT32

_BATCH_AXES = 4


def refusal(node: Node, limits: Limits) -> str | None:
    """Why a BatchMatMul has no kernel."""
    assert isinstance(node.op, BatchMatMul)
    if not node.op.is_plain:
        return "its kernel takes no adjoint, and no channels last"
    product = MatrixProduct.of(node)
    if sum(size > 1 for size in product.views[-1].shape[:-2]) > _BATCH_AXES:
        return f"its kernel takes at most {_BATCH_AXES} batch axes"
    if product.views[0].shape[-1] > limits.longest_walk:
        return "its sums are longer than the device's loops may be"
    if product.is_attention and not _suits_attention(product, limits):
        return "its heads do not suit the attention kernel"
    return None


def _suits_attention(product: MatrixProduct, limits: Limits) -> bool:
    queries, keys, values = product.views[:3]
    rank = len(keys.shape)
    rows = queries, keys.transposed((*range(rank - 2), rank - 1, rank - 2)), values
    return (
        all(value.info.dtype == FLOAT32 for value in (*product.operands, product.y))
        and all(_has_rows_of_quads(view) and view.shape[-1] <= limits.group_size for view in rows)
        and keys.shape[-1] <= limits.longest_walk
        and len(product.views) <= limits.bindings
    )


def _has_rows_of_quads(view: Strided) -> bool:
    *steps, last = view.broadcast(view.shape).strides
    return last == 1 and all(each % 4 == 0 for each in (*steps, view.offset, view.shape[-1]))


def lower(node: Node, limits: Limits) -> Work:
    """The launch of a matrix product, or of attention."""
    product = MatrixProduct.of(node)
    a, b, *_, y = product.views
    *batch, rows, columns = y.shape
    wide = [axis for axis, size in enumerate(batch) if size > 1][::-1]
    spare = _BATCH_AXES - len(wide)

    def layout(view: Strided) -> bytes:
        steps = (view.strides[axis] for axis in wide)
        return ints(*steps, *[0] * spare, view.offset, *view.strides[-2:], 0)

    sizes = ints(
        *(batch[axis] for axis in wide), *[1] * spare, rows, a.shape[-1], b.shape[-1], columns
    )
    bands, scale = math.prod(batch) * ceil_div(rows, 4), floats(product.scale)
    if not product.is_attention:
        count, after = bands * ceil_div(columns, 4), activation(node.activation)
        arguments: tuple[Argument, ...] = (
            *product.operands,
            product.y,
            *map(layout, product.views),
            sizes,
            after,
            scale,
        )
        return Work("matmul", [per_element("matmul", count, limits, *arguments, ints(count))])
    # The mask comes last, since a device may have no binding for it. The queries stand in.
    masked = len(product.inputs) > 3
    order = 0, 1, 2, -1, 3 * masked
    tensors = [*product.operands, product.y]
    numbers = scale, ints(masked), ints(bits_for(columns // 4))
    layouts = (layout(product.views[index]) for index in order)
    arguments = *(tensors[index] for index in order), *layouts, sizes, *numbers
    return Work("attention", [Launch("attention", bands, arguments)])
