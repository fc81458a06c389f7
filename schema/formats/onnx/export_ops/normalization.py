"""Normalizations, softmax among them. Their layout is channels first by now."""

import numpy as np

from atrous.schema.formats.onnx.export_context import ExportContext, exports, unless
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


@exports
def _batch_normalization(context: ExportContext[BatchNormalization]) -> str:
    context.in_floats()
    statistics = map(context.vector, (4, 3, 1, 2))
    return context.node(
        "BatchNormalization", context.x(), *statistics, epsilon=float(context.op.eps)
    )


@exports
def _instance_normalization(context: ExportContext[InstanceNormalization]) -> str:
    context.in_floats()
    op, channels = context.op, context.info().shape[1]
    gamma, beta = (context.constant(np.full(channels, each)) for each in (op.gamma, op.beta))
    return context.node("InstanceNormalization", context.x(), gamma, beta, epsilon=float(op.eps))


@exports
def _local_response(context: ExportContext[Normalization]) -> str:
    context.in_floats()
    op, x, size = context.op, context.x(), context.op.size // 2 * 2 + 1
    across = op.neighbourhood is Neighbourhood.ACROSS
    if across and op.alpha > 0 and op.beta > 0:
        alpha, beta = float(op.alpha * size), float(op.beta)
        return context.node("LRN", x, size=size, alpha=alpha, beta=beta, bias=float(op.k))
    # The sum over a window is a pool, which may take the channels for a depth.
    kernel = [size, 1, 1] if across else [1, size, size]
    squares = context.over_axes("Unsqueeze", context.node("Mul", x, x), (1,))
    pads = [each // 2 for each in kernel] * 2
    means = context.node(
        "AveragePool", squares, kernel_shape=kernel, pads=pads, count_include_pad=1
    )
    base = scaled(
        context, context.over_axes("Squeeze", means, (1,)), op.alpha * np.prod(kernel), op.k
    )
    return context.node("Mul", x, context.node("Pow", base, context.constant(-op.beta)))


@exports
def _layer_normalization(context: ExportContext[LayerNormalization]) -> str:
    context.in_floats()
    axis, eps = unless(context.op.axis, -1), float(context.op.eps)
    return context.node("LayerNormalization", *map(context.x, range(3)), axis=axis, epsilon=eps)


@exports
def _softmax(context: ExportContext[Softmax | LogSoftmax]) -> str:
    context.in_floats()
    op = context.op
    x = scaled(context, context.x(), op.beta)
    if context.opset >= 13 or (op.axis == -1 and context.opset >= 11):
        return context.node(op.type_name, x, axis=op.axis)
    # Before opset 13 it spans the axis and all later ones, so the axis has to be the last.
    order = list(range(context.info().rank))
    order[op.axis], order[-1] = order[-1], order[op.axis]
    if order == sorted(order):
        return context.node(op.type_name, x, axis=order[-1])
    last = context.node(op.type_name, context.node("Transpose", x, perm=order), axis=len(order) - 1)
    return context.node("Transpose", last, perm=order)
