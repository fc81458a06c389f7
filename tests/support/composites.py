"""Well-known operations, as various exporters write them in several layers."""

import numpy as np

from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.indexing import Slice
from atrous.schema.layers.joining import Splitter
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.reduction import Mean
from atrous.schema.layers.reshaping import Reshape, Transpose
from support.networks import SeededBuilder


class Term:
    """A tensor in a builder, with Python's operators."""

    def __init__(self, net, port):
        self.net, self.port = net, port

    def then(self, op, *others):
        return Term(self.net, self.net.add(op, self.port, *map(self._port_of, others)))

    def unary(self, name):
        return self.then(ElementwiseUnary(Unary(name)))

    def activation(self, name, a=1.0, b=1.0):
        return self.then(Activation(Function(name), a, b))

    def mean(self, axis=-1):
        return self.then(Mean((axis,), keep_dims=True))

    def _port_of(self, other):
        if isinstance(other, Term | Port):
            return getattr(other, "port", other)
        return self.net.constant(np.asarray(other, np.float32))

    def _binary(operation, swapped=False):  # noqa: N805
        def apply(self, other):
            ports = [self.port, self._port_of(other)][:: -1 if swapped else 1]
            return Term(self.net, self.net.add(ElementwiseBinary(operation), *ports))

        return apply

    __add__, __sub__, __mul__ = _binary(Binary.ADD), _binary(Binary.SUB), _binary(Binary.MUL)
    __truediv__, __pow__ = _binary(Binary.DIV), _binary(Binary.POWER)
    __rsub__ = _binary(Binary.SUB, swapped=True)


def network_of(formula, shape=(2, 5, 8)):
    net = SeededBuilder()
    results = formula(Term(net, net.input(shape, name="x")))
    return net.returning(*(each.port for each in np.atleast_1d(results)))


GAMMA, BETA = np.random.default_rng(0).normal(size=(2, 8))


def silu(x):
    return x * x.activation("Sigmoid")


def gelu(x):
    return x * ((x / 2**0.5).unary("Erf") + 1) * 0.5


def torch_layer_norm(x, axis=-1, gamma=GAMMA, beta=BETA):
    centred = x - x.mean(axis)
    return centred / ((centred**2).mean(axis) + 1e-5).unary("Sqrt") * gamma + beta


def keras_layer_norm(x):
    mean = x.mean()
    variance = x.then(ElementwiseBinary(Binary.SQUARED_DIFFERENCE), mean).mean()
    factor = (variance + 1e-3).unary("Rsqrt") * GAMMA
    return x * factor + (mean * factor).__rsub__(BETA)


def flax_layer_norm(x):
    mean = x.mean()
    return (x - mean) * ((x * x).mean() - mean * mean + 1e-6).unary("Rsqrt")


def attention(x):
    scores = x.then(BatchMatMul(), x.then(Transpose((0, 2, 1)))) / 8**0.5 + np.tri(5)
    return scores.then(Softmax()).then(BatchMatMul(), x)


def multi_head(x, tokens, heads, depth, mask=None, split=False):
    """As timm writes it or, with `split`, as GPT-2 does."""
    qkv = x.then(Reshape((2, tokens, 3, heads, depth)))
    if split:
        ports = x.net.put(Layer("", Splitter(2, parts=3), (qkv.port,), (Tensor(),) * 3)).ports
        parts = [Term(x.net, port) for port in ports]
    else:
        size = 2, tokens, 1, heads, depth
        parts = [qkv.then(Slice((0, 0, index, 0, 0), size)) for index in range(3)]
    q, k, v = (each.then(Reshape((2, tokens, heads, depth))) for each in parts)
    q, v = (each.then(Transpose((0, 2, 1, 3))) for each in (q * 3, v))
    scores = q.then(BatchMatMul(), k.then(Transpose((0, 2, 3, 1)))) / depth**0.5
    shares = (scores if mask is None else scores + mask).then(Softmax())
    return shares.then(BatchMatMul(), v).then(Transpose((0, 2, 1, 3)))


def attending(tokens, heads, depth, **options):
    shape = 2, tokens, 3 * heads * depth
    return network_of(lambda x: multi_head(x, tokens, heads, depth, **options), shape)
