"""Rewriting a float network into the layers that integer kernels exist for."""

from collections.abc import Collection

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.convolution import DepthwiseConvolution2d
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.layers.operation import Operation
from atrous.schema.passes.decompose import arithmetic
from atrous.schema.passes.fold import fold
from atrous.schema.passes.fold.affine import channel_affine
from atrous.schema.passes.recognize import Kind, composites
from atrous.schema.passes.rewriter import Result, Rewriter, is_a, sweep
from atrous.schema.tensors import FLOAT32


def prepare(network: Network, keep: Collection[LayerId] = ()) -> Network:
    """The same function, folded, and in forms that runtimes have integer kernels for.

    The layers to ``keep`` will stay in float, and so are not decomposed.
    """
    network = _with_whole_activations(fold(network), keep)
    layers = [layer.id for layer in network.order if layer.id not in keep]
    return sweep(network, _integer_form, layers).network


def _with_whole_activations(network: Network, keep: Collection[LayerId]) -> Network:
    """One layer for each decomposed GELU and hard swish, which then round once."""
    builder = Builder(network)
    for each in composites(network):
        if each.op and each.kind in (Kind.GELU, Kind.HARD_SWISH) and not {*each.layers} & {*keep}:
            old = builder[each.result.layer].inputs
            builder.update(each.result.layer, op=each.op, inputs=each.inputs)
            builder.prune(old)
    return builder.finish()


def _integer_form(rw: Rewriter[Operation]) -> Result | None:
    if rw.output.dtype != FLOAT32:
        return None
    if is_a(rw, Activation):
        return _activation(rw)
    if is_a(rw, BatchNormalization):
        return _batch_normalization(rw)
    if rw.op == ElementwiseUnary(Unary.NEG):
        return rw.binary(Binary.MUL, rw.x, -1)
    if rw.op == ElementwiseBinary(Binary.DIV):
        affine = rw.op.as_affine([None, rw.constant_value(1)], rw.info().rank)
        return affine and rw.binary(Binary.MUL, rw.x, affine.scale)
    return None


def _activation(rw: Rewriter[Activation]) -> Result | None:
    op, x = rw.op, rw.x
    match op.function:
        case Function.HARD_SIGMOID:  # through the one bounded clamp that every runtime fuses
            sixfold = arithmetic.linear(rw, x, 6 * op.a, 6 * op.b)
            clamped = rw.add(Activation(Function.BOUNDED_RELU, 6, 0), sixfold)
            return arithmetic.linear(rw, clamped, 1 / 6)
        case Function.SQUARE:
            return rw.binary(Binary.MUL, x, x)
        case Function.SILU | Function.LINEAR:
            return arithmetic.activation(rw)
        case Function.TANH if (op.a, op.b) != (1, 1):
            return arithmetic.activation(rw)
    return None


def _batch_normalization(rw: Rewriter[BatchNormalization]) -> Result | None:
    """BatchNormalization(image) -> a 1×1 depthwise convolution, which has a scale per channel."""
    layout = rw.op.layout
    x = rw.network[rw.layer.id].inputs[0]
    affine = x and channel_affine(rw.network, rw.layer.id, x, layout.channel_axis)
    if not affine or rw.info().rank != 4:
        return arithmetic.batch_normalization(rw)
    weights = rw.constant(affine.scale.reshape(1, 1, 1, -1).astype(FLOAT32))
    bias = rw.constant(affine.shift.astype(FLOAT32))
    return rw.add(DepthwiseConvolution2d(layout=layout), rw.x, weights, bias)
