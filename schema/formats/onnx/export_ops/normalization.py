"""Normalizations, softmax among them. Their layout is channels first by now."""

import numpy as np

from atrous.schema.formats.onnx.export_context import Place, lowers, unless
from atrous.schema.formats.onnx.export_ops.arithmetic import scaled
from atrous.schema.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    LayerNormalization,
    LogSoftmax,
    Neighbourhood,
    Normalization,
    Softmax,
)


@lowers(BatchNormalization)
def _batch_normalization(place: Place) -> str:
    place.in_floats()
    statistics = map(place.vector, (4, 3, 1, 2))
    return place.node("BatchNormalization", place.x(), *statistics, epsilon=float(place.op.eps))


@lowers(InstanceNormalization)
def _instance_normalization(place: Place) -> str:
    place.in_floats()
    op, channels = place.op, place.info().shape[1]
    gamma, beta = (place.constant(np.full(channels, each)) for each in (op.gamma, op.beta))
    return place.node("InstanceNormalization", place.x(), gamma, beta, epsilon=float(op.eps))


@lowers(Normalization)
def _local_response(place: Place) -> str:
    place.in_floats()
    op, x, size = place.op, place.x(), place.op.size // 2 * 2 + 1
    across = op.neighbourhood is Neighbourhood.ACROSS
    if across and op.alpha > 0 and op.beta > 0:
        alpha, beta = float(op.alpha * size), float(op.beta)
        return place.node("LRN", x, size=size, alpha=alpha, beta=beta, bias=float(op.k))
    # The sum over a window is a pool, which may take the channels for a depth.
    kernel = [size, 1, 1] if across else [1, size, size]
    squares = place.over_axes("Unsqueeze", place.node("Mul", x, x), (1,))
    pads = [each // 2 for each in kernel] * 2
    means = place.node("AveragePool", squares, kernel_shape=kernel, pads=pads, count_include_pad=1)
    base = scaled(place, place.over_axes("Squeeze", means, (1,)), op.alpha * np.prod(kernel), op.k)
    return place.node("Mul", x, place.node("Pow", base, place.constant(-op.beta)))


@lowers(LayerNormalization)
def _layer_normalization(place: Place) -> str:
    place.in_floats()
    axis, eps = unless(place.op.axis, -1), float(place.op.eps)
    return place.node("LayerNormalization", *map(place.x, range(3)), axis=axis, epsilon=eps)


@lowers(Softmax, LogSoftmax)
def _softmax(place: Place) -> str:
    place.in_floats()
    op = place.op
    x = scaled(place, place.x(), op.beta)
    if place.opset >= 13 or (op.axis == -1 and place.opset >= 11):
        return place.node(op.type_name, x, axis=op.axis)
    # Before opset 13 it spans the axis and all later ones, so the axis has to be the last.
    order = list(range(place.info().rank))
    order[op.axis], order[-1] = order[-1], order[op.axis]
    if order == sorted(order):
        return place.node(op.type_name, x, axis=order[-1])
    last = place.node(op.type_name, place.node("Transpose", x, perm=order), axis=len(order) - 1)
    return place.node("Transpose", last, perm=order)
