"""The rarer layers that index or scan an axis, in terms of Gather, ScatterNd and Pad."""

import math

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.elementwise import Binary
from atrous.schema.layers.indexing import BatchGather, Gather, ScatterElements, ScatterNd
from atrous.schema.layers.joining import Pad
from atrous.schema.layers.permutation import permuted
from atrous.schema.layers.reshaping import Transpose, inverse_order
from atrous.schema.layers.scans import Cumulative, ReverseSequence
from atrous.schema.passes.decompose.arithmetic import ADD, MUL, SUB
from atrous.schema.passes.decompose.types import computes, converted
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import INT32, Dimensions, TensorInfo


def _int32(rw: Rewriter, slot: int) -> Port:
    return converted(rw, rw.port(slot), rw.info(slot), TensorInfo((), INT32))


def _transposed(rw: Rewriter, x: Port, order: Dimensions) -> Port:
    return x if list(order) == sorted(order) else rw.add(Transpose(order), x)


@computes
def scan_by_doubling(rw: Rewriter[Cumulative]) -> Port:
    """A Cumulative -> rounds that each combine the result with itself, shifted twice as far."""
    op, x, shape = rw.op, rw.x, rw.info().shape

    def shifted(port: Port, distance: int) -> Port:
        pads = [0] * 2 * len(shape)
        pads[2 * op.axis + op.reverse] = distance
        start = distance * op.reverse
        padded = rw.add(Pad(tuple(pads), float(op.product)), port)
        return rw.slice(padded, op.axis, start, start + shape[op.axis])

    x = shifted(x, 1) if op.exclusive else x
    for power in range(max(shape[op.axis] - 1, 0).bit_length()):
        x = rw.binary(MUL if op.product else ADD, x, shifted(x, 2**power))
    return x


def gather_without_batch(rw: Rewriter[BatchGather]) -> Port:
    """A BatchGather -> one Gather from all items, laid end to end."""
    x, indices = rw.info().shape, rw.info(1).shape
    batch, size = x[: rw.op.batch_dims], x[rw.op.axis]
    before, after = rw.op.orders(len(x), len(indices))
    rest = permuted(x, before)[len(batch) + 1 :]
    rows = rw.reshape(_transposed(rw, rw.x, before), (math.prod(batch) * size, *rest))
    starts = np.arange(math.prod(batch), dtype=INT32) * size
    starts = starts.reshape(*batch, *[1] * (len(indices) - len(batch)))
    picked = rw.add(Gather(), rows, rw.binary(ADD, _int32(rw, 1), rw.constant(starts)))
    return _transposed(rw, picked, after)


def reverse_by_gathering(rw: Rewriter[ReverseSequence]) -> Port:
    """A ReverseSequence -> a BatchGather."""
    op, shape = rw.op, rw.info().shape
    first = op.batch_axis, op.axis
    order = (*first, *(axis for axis in range(len(shape)) if axis not in first))
    steps = np.arange(shape[op.axis], dtype=INT32)[None]
    mirrored = rw.binary(SUB, rw.reshape(_int32(rw, 1), (-1, 1)), rw.constant(steps + 1))
    zero, below = (rw.constant(np.array(each, INT32)) for each in (0, -1))
    past = rw.binary(Binary.MAXIMUM, rw.binary(Binary.MINIMUM, mirrored, zero), below)  # -1 or 0
    kept = rw.binary(MUL, past, rw.constant(steps))
    indices = rw.binary(SUB, rw.binary(Binary.MAXIMUM, mirrored, zero), kept)
    picked = rw.add(BatchGather(1, 1), _transposed(rw, rw.x, order), indices)
    return _transposed(rw, picked, inverse_order(order))


def scatter_by_coordinates(rw: Rewriter[ScatterElements]) -> Port:
    """A ScatterElements -> a ScatterNd into the flattened input."""
    x, indices, axis = rw.info().shape, rw.info(1).shape, rw.op.axis
    places = np.indices(indices, INT32)
    places[axis] = 0
    starts = rw.constant(np.asarray(np.ravel_multi_index(tuple(places), x), INT32))
    size, stride = (rw.constant(np.array(n, INT32)) for n in (x[axis], math.prod(x[axis + 1 :])))
    offsets = rw.binary(MUL, rw.binary(Binary.FLOOR_MOD, _int32(rw, 1), size), stride)
    where = rw.reshape(rw.binary(ADD, starts, offsets), (math.prod(indices), 1))
    flat = rw.reshape(rw.x, (math.prod(x),)), where, rw.reshape(rw.port(2), (math.prod(indices),))
    return rw.reshape(rw.add(ScatterNd(rw.op.function), *flat, like=rw.output), x)
