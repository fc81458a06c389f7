"""TopK, for formats that have it in one form or not at all."""

from dataclasses import replace

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.reduction import ArgMinMax, Extreme
from atrous.schema.layers.reshaping import Transpose
from atrous.schema.layers.sorting import TopK
from atrous.schema.passes.decompose.arithmetic import ADD, MUL, SUB
from atrous.schema.passes.decompose.types import converted, in_float, is_encoded
from atrous.schema.passes.rewriter import Result, Rewriter
from atrous.schema.tensors import FLOAT32, INT32, TensorInfo

_MOST_ROUNDS = 1024
_FAR = float(np.finfo(FLOAT32).max) / 4
_INDEX, _REAL = TensorInfo((), INT32), TensorInfo((), FLOAT32)


def _swapped(rw: Rewriter[TopK], x: Port) -> Port:
    """A tensor with the layer's axis and the last one exchanged."""
    order = list(range(rw.info().rank))
    order[rw.op.axis], order[-1] = order[-1], order[rw.op.axis]
    return x if order == sorted(order) else rw.add(Transpose(tuple(order)), x)


def largest_on_last_axis(rw: Rewriter[TopK]) -> Result:
    """A TopK, as one of the largest elements along the last axis, with int32 indices."""
    x, is_largest = rw.info(), rw.op.function is Extreme.MAX
    if not is_largest and (is_encoded(x) or x.dtype.kind == "u"):
        return in_float(rw)

    def mirrored(port: Port) -> Port:
        return port if is_largest else rw.binary(SUB, 0 if x.dtype.kind == "f" else -1, port)

    op = replace(rw.op, axis=-1, function=Extreme.MAX)
    values, indices = rw.add_several(
        op, mirrored(_swapped(rw, rw.x)), rw.layer.input(1), like=(rw.output, _INDEX)
    )
    indices = converted(rw, _swapped(rw, indices), _INDEX, rw.outputs[1])
    return [_swapped(rw, mirrored(values)), indices]


def top_k_by_elimination(rw: Rewriter[TopK]) -> Result:
    """A TopK as ``k`` rounds, each of which finds the best element left and strikes it out."""
    op, shape = rw.op, list(rw.info().shape)
    if op.k > _MOST_ROUNDS:
        rw.refuse(f"it has no TopK, and finding over {_MOST_ROUNDS} elements in turn is too slow")
    size, shape[op.axis] = shape[op.axis], shape[-1]
    rows = rw.reshape(_swapped(rw, rw.x), (-1, size))
    real = converted(rw, rows, rw.info(), _REAL)
    if op.function is Extreme.MIN:
        real = rw.binary(MUL, real, rw.constant(np.float32(-1)))
    left = rw.add(Activation(Function.BOUNDED_RELU, _FAR, -_FAR), real)
    positions, found = rw.constant(np.arange(size, dtype=FLOAT32)[None]), list[Port]()
    for _ in range(op.k):
        if found:
            distance = rw.binary(SUB, positions, rw.add(Cast(), found[-1], like=_REAL))
            missed = rw.add(Activation(Function.ABS), distance)
            missed = rw.add(Activation(Function.BOUNDED_RELU, 1, 0), missed)
            left = rw.binary(
                ADD, left, rw.add(Activation(Function.LINEAR, 3 * _FAR, -3 * _FAR), missed)
            )
        found.append(rw.add(ArgMinMax(keep_dims=True), left, like=_INDEX))
    indices = rw.add(Concat(1), *found) if op.k > 1 else found[0]
    starts = rw.constant(np.arange(0, rw.info().size, size, dtype=INT32)[:, None])
    values = rw.add(Gather(), rw.reshape(rows, (-1,)), rw.binary(ADD, indices, starts))
    results = (_swapped(rw, rw.reshape(each, (*shape[:-1], op.k))) for each in (values, indices))
    return list(map(converted, (rw, rw), results, (rw.info().with_shape(()), _INDEX), rw.outputs))
