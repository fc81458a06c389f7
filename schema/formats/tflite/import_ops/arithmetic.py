"""Element-wise operators, products and reductions."""

import math

from atrous.schema.formats.tflite.import_context import ImportContext, imports, require
from atrous.schema.formats.tflite.operators import (
    PLAIN,
    REDUCTIONS,
)
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import ElementwiseBinary, Select
from atrous.schema.layers.normalization import Normalization, Softmax
from atrous.schema.layers.reduction import ArgMinMax, Extreme, Mean, Reduce, Reduction
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Transpose
from atrous.schema.layers.scans import Cumulative


@imports(*PLAIN)
def _plain(context: ImportContext) -> None:
    op = PLAIN[context.kind]
    context.result(op, *map(context.port, range(len(op.slots))))


@imports("LEAKY_RELU")
def _leaky_relu(context: ImportContext) -> None:
    context.result(Activation(Function.LEAKY_RELU, context.options.alpha), context.port(0))


@imports("GELU")
def _gelu(context: ImportContext) -> None:
    context.result(
        Activation(Function.GELU_TANH if context.options.approximate else Function.GELU),
        context.port(0),
    )


@imports("SOFTMAX")
def _softmax(context: ImportContext) -> None:
    context.result(Softmax(context.options.beta), context.port(0))


@imports("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(context: ImportContext) -> None:
    options = context.options
    context.result(
        Normalization(
            size=2 * options.radius + 1, alpha=options.alpha, beta=options.beta, k=options.bias
        ),
        context.port(0),
    )


@imports("CAST")
def _cast(context: ImportContext) -> None:
    ends = [context.index(0), *context.outputs]
    quantized = any(context.tensors.declared(index).quantization for index in ends)
    require(not quantized, "it casts the stored integers of a quantized tensor")
    context.result(Cast(), context.port(0))


@imports("ADD_N")
def _add_n(context: ImportContext) -> None:
    total = context.port(0)
    for position in range(1, len(context.inputs) - 1):
        total = context.add(ElementwiseBinary(), total, context.port(position))
    context.result(ElementwiseBinary(), total, context.port(max(len(context.inputs) - 1, 1)))


@imports("SELECT")
def _select(context: ImportContext) -> None:
    condition, rank = context.port(0), len(context.shape(1))
    if len(context.shape(0)) == 1 < rank:  # one condition for each batch item
        condition = context.add(ExpandDims(tuple(range(1, rank))), condition)
    context.result(Select(), condition, context.port(1), context.port(2))


@imports("FULLY_CONNECTED")
def _fully_connected(context: ImportContext) -> None:
    require(not context.options.weightsFormat, "its weights are shuffled")
    x, depth, keep_dims = context.port(0), context.shape(1)[-1:], bool(context.options.keepNumDims)
    stored = context.tensors.stored_info(context.index(0))
    one_row_each = stored and stored.rank > 1 and (math.prod(stored.shape[1:]),) == depth
    if not keep_dims and not one_row_each:
        x = context.add(Reshape((-1, *depth)), x)
    context.result(FullyConnected(keep_dims), x, context.port(1), context.optional(2))


@imports("BATCH_MATMUL")
def _batch_matmul(context: ImportContext) -> None:
    context.result(
        BatchMatMul(bool(context.options.adjX), bool(context.options.adjY)),
        context.port(0),
        context.port(1),
    )


@imports(*REDUCTIONS, "REDUCE_ANY", "REDUCE_ALL")
def _reduce(context: ImportContext) -> None:
    if 0 in context.shape(1):  # no axes: here that reduces nothing
        context.result(Transpose(tuple(range(len(context.shape(0))))), context.port(0))
        return
    keep_dims = bool(context.options.keepDims)
    kind = REDUCTIONS.get(
        context.kind, Reduction.MAX if context.kind == "REDUCE_ANY" else Reduction.MIN
    )
    op = Mean((), keep_dims) if kind is Reduction.MEAN else Reduce((), keep_dims, kind)
    context.result(*context.parameters(op, axes=1))


@imports("ARG_MAX", "ARG_MIN")
def _arg_extreme(context: ImportContext) -> None:
    function = Extreme.MAX if context.kind == "ARG_MAX" else Extreme.MIN
    context.result(ArgMinMax(function, context.integers(1, 1)[0]), context.port(0))


@imports("CUMSUM")
def _running_sum(context: ImportContext) -> None:
    op = Cumulative(
        exclusive=bool(context.options.exclusive), reverse=bool(context.options.reverse)
    )
    context.result(op, context.port(0), context.port(1))
