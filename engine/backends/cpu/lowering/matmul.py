"""The product of two computed matrices, read and written through strides.

The right one is packed into panels on every run.
"""

import math
from dataclasses import replace

import numpy as np

from atrous.engine.backends.cpu.kernels import address, dense
from atrous.engine.backends.cpu.kernels.dense import Product
from atrous.engine.backends.cpu.lowering.codes import bounds, is_number
from atrous.engine.backends.cpu.lowering.dense import best_tile, block_size
from atrous.engine.backends.cpu.lowering.elementwise import (
    float_result,
    formula_of,
    in_floats,
    scale_in_place,
)
from atrous.engine.backends.cpu.lowering.epilogue import Epilogue
from atrous.engine.backends.cpu.lowering.images import Image
from atrous.engine.backends.cpu.lowering.movement import Copies, stage_copies
from atrous.engine.backends.cpu.lowering.views import View
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node
from atrous.engine.planner.matrices import MatrixProduct
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.tensors import Array, Dimensions

_MOST_MATRICES = 4096


def supports(node: Node) -> bool:
    op = node.op
    assert isinstance(op, BatchMatMul)
    few = math.prod(node.y.shape[:-2]) <= _MOST_MATRICES
    if node.activation and formula_of(node.activation) is None:
        return False
    return op.is_plain and few and all(map(is_number, (*node.operands, node.y)))


def matrix_offsets(view: View) -> Array:
    """Where each matrix starts, in the order of the batch axes."""
    offsets = np.zeros(1, np.int64)
    for size, step in zip(view.shape[:-2], view.steps[:-2], strict=True):
        offsets = np.add.outer(offsets, np.arange(size) * step).ravel()
    return offsets


def _distinct(view: View) -> View:
    """Without the matrices that broadcasting repeats."""
    batch = zip(view.shape[:-2], view.steps[:-2], strict=True)
    return view._replace(shape=(*(size if step else 1 for size, step in batch), *view.shape[-2:]))


def _temporary(schedule: Schedule, shape: Dimensions) -> View:
    return View.dense(schedule.temporary(math.prod(shape) * 4), shape, 4)


def _has_dense_rows(view: View) -> bool:
    """Offsets that are negative would stand for padding."""
    return (view.steps[-1] == 4 or view.shape[-1] == 1) and view.steps[-2] >= 0


def _packing(right: View, panels: View) -> Copies:
    whole, rest = divmod(right.shape[-1], panels.shape[-1])
    *batch, row, column = right.steps
    source = View(right.address, panels.shape, (*batch, column * panels.shape[-1], row, column), 4)
    yield panels.cut(-3, slice(whole)), source.cut(-3, slice(whole))
    last_target, last_source = (
        view.cut(-3, slice(whole, None)).cut(-1, slice(rest)) for view in (panels, source)
    )
    yield last_target, last_source


def lower(schedule: Schedule, node: Node) -> None:
    """8-bit matrices pass through floats."""
    product = MatrixProduct.of(node)
    inputs = tuple(in_floats(schedule, each) for each in node.operands)
    with float_result(schedule, node.y) as y:
        product = replace(product, inputs=inputs, outputs=(y,))
        pairs = zip((*inputs, y), product.views, strict=True)
        left, right, target = (View.strided(schedule, *each) for each in pairs)
        result = target if _has_dense_rows(target) else _temporary(schedule, target.shape)
        _multiply(schedule, product, left, right, result)
        if result is not target:
            stage_copies(schedule, iter([(target, result)]))
        if epilogue := Epilogue.of(schedule, product):
            image = Image.dense(target.address, 1, y.info.size // y.shape[-1], y.shape[-1] * 4)
            epilogue.whole(image, image)


def _multiply(
    schedule: Schedule, node: MatrixProduct, left: View, right: View, target: View
) -> None:
    (*batch, height, depth), channels = left.shape, right.shape[-1]
    tile, right = best_tile(height, channels, depth), _distinct(right)
    shape = (math.ceil(channels / tile.width), depth, tile.width)
    panels = _temporary(schedule, (*right.shape[:-2], *shape))
    copies = list(_packing(right, panels))
    if not _has_dense_rows(left):
        upright = _temporary(schedule, _distinct(left).shape)
        copies.append((upright, _distinct(left)))
        left = upright.broadcast(left.shape)
    stage_copies(schedule, iter(copies))
    if node.scale != 1:
        scale_in_place(schedule, panels, node.scale)

    block = block_size(tile, height, (depth + channels) * 4, depth * channels * 4)
    schedule.need_scratch(dense.scratch_bytes(block))
    origin = schedule.table(np.zeros(1))
    lowest, highest = bounds(node.y.info, node.activation)
    template = Product(
        multiply=address(dense.multiply, *tile, False),
        tile_rows=tile.rows,
        block=block,
        width=height,
        rows=origin,
        columns=schedule.table(np.arange(height) * left.steps[-2]),
        target_rows=origin,
        target_pitch=target.steps[-2],
        channels=channels,
        last_channel=channels,
        depth=depth,
        weights=0,
        panels=shape[0],
        bias=schedule.hold(np.zeros(shape[0] * tile.width, np.float32)),
        lowest=lowest,
        highest=highest,
    )
    packed = View.dense(0, (*right.shape[:-2], 1, math.prod(shape)), 4).broadcast((*batch, 1, 1))
    lefts, rights, targets = (matrix_offsets(each).tolist() for each in (left, packed, target))

    def products(first: int, last: int) -> list[Product]:
        """For these rows of all the matrices, counted through."""
        return [
            template._replace(
                first=max(first - index * height, 0),
                last=min(last - index * height, height),
                source=left.address + lefts[index],
                weights=panels.address + rights[index],
                target=target.address + targets[index],
            )
            for index in range(first // height, math.ceil(last / height))
        ]

    shares = schedule.shares(len(lefts) * height, len(lefts) * tile.cycles(height, channels, depth))
    kernel = address(dense.convolve)
    schedule.stage(
        [
            [schedule.call(kernel, each) for rows in task for each in products(*rows)]
            for task in shares
        ]
    )
