"""Small networks with seeded random weights, for tests that must not need ../shared."""

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.tensors import FLOAT32


class SeededBuilder(Builder):
    def __init__(self, seed=0):
        super().__init__()
        self.random = np.random.default_rng(seed)

    def weights(self, *shape, fan_in=1):
        return self.constant(self.random.standard_normal(shape, np.float32) * fan_in**-0.5)

    def conv(self, x, inputs, outputs, kernel=3, name="", **parameters):
        op = Convolution2d(**{"padding": NamedPadding.SAME, **parameters})
        depth = inputs // op.groups
        weights = self.weights(outputs, kernel, kernel, depth, fan_in=kernel * kernel * depth)
        return self.add(op, x, weights, self.weights(outputs, fan_in=100), name=name)

    def depthwise(self, x, outputs, kernel=3, name="", **parameters):
        op = DepthwiseConvolution2d(**{"padding": NamedPadding.SAME, **parameters})
        weights = self.weights(1, kernel, kernel, outputs, fan_in=kernel * kernel)
        return self.add(op, x, weights, self.weights(outputs, fan_in=100), name=name)

    def relu6(self, x, name=""):
        return self.add(Activation(Function.BOUNDED_RELU, 6.0, 0.0), x, name=name)

    def returning(self, *ports):
        for index, port in enumerate(ports):
            self.output(port, name=f"output{index or ''}")
        return self.finish()


def taking(*shapes, dtype=FLOAT32, quantization=None, names="ab"):
    """A network that returns its inputs."""
    net = SeededBuilder()
    names = names[: len(shapes)]
    ports = [
        net.input(shape, dtype, quantization, name=name)
        for shape, name in zip(shapes, names, strict=True)
    ]
    return net.returning(*ports)


def small_classifier(size=32, seed=0):
    """A stem, an inverted residual block, a strided convolution and a dense head."""
    net = SeededBuilder(seed)
    x = net.input((1, size, size, 3), name="input")
    x = net.relu6(net.conv(x, 3, 8, name="stem", stride=(2, 2)), "stem_relu")
    y = net.relu6(net.conv(x, 8, 24, 1, name="expand"), "expand_relu")
    y = net.relu6(net.depthwise(y, 24, name="depthwise"), "depthwise_relu")
    x = net.add(ElementwiseBinary(), x, net.conv(y, 24, 8, 1, name="project"), name="add")
    x = net.relu6(net.conv(x, 8, 16, name="reduce", stride=(2, 2)), "reduce_relu")
    whole = Pooling2d(kind=PoolKind.AVERAGE, size=(size // 4, size // 4), stride=(1, 1))
    x = net.add(Reshape((1, 16)), net.add(whole, x, name="pool"), name="flatten")
    x = net.add(FullyConnected(), x, net.weights(10, 16, fan_in=16), net.weights(10), name="dense")
    return net.returning(net.add(Softmax(), x, name="softmax"))
