"""Layers whose sizes depend on data, for a format in which only NonZero's does."""

import itertools

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.data_dependent import Compress, NonZero, Unique
from atrous.schema.layers.elementwise import Comparison, Relation, Select, Unary
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.reduction import ArgMinMax, Reduce, Reduction
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Squeeze, Transpose
from atrous.schema.layers.scans import Cumulative
from atrous.schema.layers.suppression import NonMaxSuppression, PaddedNonMaxSuppression
from atrous.schema.passes.decompose.arithmetic import ADD, MUL, SUB
from atrous.schema.passes.decompose.types import converted, in_float
from atrous.schema.passes.rewriter import Result, Rewriter
from atrous.schema.tensors import FLOAT32, INT32, TensorInfo

_MOST_CLASSES = 4096  # times the batch
_MOST_COMPARED = 2048
_FAR = 2**22  # beyond any image, and float32 still holds the whole numbers past it
_INDEX = TensorInfo((), INT32)


def with_count_first(rw: Rewriter[NonZero]) -> Port:
    """NonZero -> one that gives a row for each element, transposed."""
    return rw.add(Transpose((1, 0)), rw.clone_with(count_first=True))


def compress(rw: Rewriter[Compress]) -> Port:
    """Compress -> NonZero and Gather."""
    op = rw.op
    where = rw.add(NonZero(count_first=True, stand_in=op.stand_in), rw.port(1))
    x = rw.add(Reshape((-1,)), rw.x) if op.flat else rw.x
    return rw.add(Gather(0 if op.flat else op.axis), x, rw.add(Squeeze((1,)), where))


def suppression_by_class(rw: Rewriter[NonMaxSuppression]) -> Result:
    """NonMaxSuppression -> a padded one for each item and class, and a Compress of their rows."""
    op, (batch, classes, count) = rw.op, rw.info(1).shape
    if {rw.info(0).dtype, rw.info(1).dtype} != {FLOAT32}:
        return in_float(rw)
    if batch * classes > _MOST_CLASSES:
        rw.refuse(f"it suppresses one class at a time, and over {_MOST_CLASSES} are too many")
    if op.iou_threshold == 1:
        rw.refuse("its suppression drops identical boxes even at an iou_threshold of 1")
    boxes = _corners(rw)
    just_over = max(
        np.nextafter(np.float32(op.iou_threshold), np.float32(1)), np.finfo(FLOAT32).tiny
    )
    # A limit below the number of boxes holds at every size of the image.
    limit = max(min(op.max_boxes, max(count, _MOST_CLASSES // classes // batch)), 1)
    padded = PaddedNonMaxSuppression(limit, float(just_over), op.score_threshold)
    places = rw.constant(np.arange(limit, dtype=INT32) + (op.max_boxes < 1))
    scores, picked, valid = rw.add(Reshape((batch * classes, -1)), rw.port(1)), [], []
    items = [_row(rw, boxes, item) for item in range(batch)]
    for row in range(batch * classes):
        own = items[row // classes], _row(rw, scores, row)
        indices, found = rw.add_several(padded, *own, like=(_INDEX, _INDEX))
        picked.append(indices)
        valid.append(rw.binary(SUB, found, places))
    labels = np.array(list(itertools.product(range(batch), range(classes))), INT32)
    column = rw.add(ExpandDims((1,)), rw.add(Concat(0), *picked))
    rows = rw.add(Concat(1), rw.constant(labels.repeat(limit, 0)), column)
    zero = rw.constant(np.zeros((), INT32))
    is_valid = rw.add(Comparison(Relation.GREATER), rw.add(Concat(0), *valid), zero)
    return rw.add(Cast(), rw.add(Compress(stand_in=op.stand_in), rows, is_valid), like=rw.output)


def _corners(rw: Rewriter[NonMaxSuppression]) -> Port:
    """The boxes by their corners. LiteRT would pick one without an area again and again.

    Such a box overlaps nothing, so a square of its own, far from all others, takes its place.
    """
    first, second = rw.slice(rw.x, 2, 0, 2), rw.slice(rw.x, 2, 2, 4)
    if rw.op.centred:
        sides = rw.binary(MUL, second, 0.5)
        boxes = rw.add(Concat(2), rw.binary(SUB, first, sides), rw.binary(ADD, first, sides))
    else:
        boxes, sides = rw.x, rw.unary(Unary.ABS, rw.binary(SUB, second, first))
    shorter = rw.add(Reduce((2,), True, Reduction.MIN), sides)
    is_flat = rw.add(Comparison(Relation.LESS_OR_EQUAL), shorter, rw.constant(np.float32(0)))
    number = rw.add(Cumulative(1), rw.add(Cast(), is_flat, like=rw.info()))
    square = rw.binary(SUB, np.array([0, 0, 1, 1]) - _FAR, rw.binary(MUL, number, 2))
    return rw.add(Select(), is_flat, square, boxes)


def _row(rw: Rewriter, x: Port, index: int) -> Port:
    return rw.add(Squeeze((0,)), rw.slice(x, 0, index, index + 1))


def unique_by_comparing(rw: Rewriter[Unique]) -> Result:
    """The Unique of a vector, from a comparison of each element with every other."""
    op, size = rw.op, rw.info().size
    if size > _MOST_COMPARED or not (op.flat or rw.info().rank == 1):
        rw.refuse(f"it has such a Unique only for a vector of up to {_MOST_COMPARED} elements")

    def table(relation: Relation, rows: Port, columns: Port) -> Port:
        holds = rw.add(Comparison(relation), rw.add(ExpandDims((1,)), rows), columns)
        return rw.add(Cast(), holds, like=_INDEX)

    x, places = rw.add(Reshape((-1,)), rw.x), rw.constant(np.arange(size, dtype=INT32))
    equal = table(Relation.EQUAL, x, x)
    first = rw.add(ArgMinMax(), equal)
    is_first = rw.add(Cast(), rw.add(Comparison(), first, places), like=_INDEX)
    keys = x if op.sorted else first
    inverse = rw.add(Reduce((1,)), rw.binary(MUL, table(Relation.GREATER, keys, keys), is_first))
    last = rw.add(Reduce(operation=Reduction.MAX), inverse)
    is_taken = rw.add(Comparison(Relation.LESS_OR_EQUAL), places, last)
    sources = rw.add(ArgMinMax(), table(Relation.EQUAL, places, inverse))
    kept = rw.add(Compress(stand_in=op.stand_in), sources, is_taken)
    counts = rw.add(Gather(), rw.add(Reduce((1,)), equal), kept)
    pairs = zip((kept, inverse, counts), rw.outputs[1:], strict=True)
    indices = (converted(rw, each, _INDEX, TensorInfo((), info.dtype)) for each, info in pairs)
    return [rw.add(Gather(), x, kept), *indices]
