"""Small int8 networks for microcontrollers, and the marks for the tools that judge them."""

import numpy as np
import pytest

from atrous.engine import BACKENDS
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.tensors import INT8, Quantization

needs_vela, needs_micro = (
    pytest.mark.skipif(not BACKENDS[name].is_installed, reason=f"{name} has no wheel here")
    for name in ("ethos-u", "tflite-micro")
)


def int8_network(activation=Function.RELU, size=16):
    """input, conv, relu, depthwise, activation, flatten, softmax, output."""
    net, random, scale = Builder(), np.random.default_rng(0), Quantization.per_tensor(0.05, 0)

    def add(op, *inputs, name, scale=scale):
        return net.add(op, *inputs, name=name, tensor=Tensor(name, INT8, scale))

    def weighted(kind, x, shape, name):
        weights = net.constant(random.integers(-9, 9, shape, np.int8), scale)
        bias = net.constant(np.zeros(8, np.int32), Quantization.per_tensor(0.05 * 0.05, 0))
        return add(kind(padding=NamedPadding.SAME), x, weights, bias, name=name)

    x = net.input((1, size, size, 4), INT8, scale, name="input")
    x = add(Activation(), weighted(Convolution2d, x, (8, 3, 3, 4), "conv"), name="relu")
    x = weighted(DepthwiseConvolution2d, x, (1, 3, 3, 8), "depthwise")
    x = add(Reshape((-1, 8)), add(Activation(activation), x, name="activation"), name="flatten")
    net.output(add(Softmax(), x, name="softmax", scale=Quantization.per_tensor(1 / 256, -128)))
    return net.finish()
