"""Products take denormal floats for zero, and plain arithmetic keeps them."""

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.backends.cpu.kernels.target import IS_X86
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.geometry import NamedPadding
from support.composites import Term, network_of

SHAPE = (1, 9, 9, 16)
DENORMAL = np.full(SHAPE, 1e-40, np.float32)


def without_bias(x, kind, filters):
    op, weights = kind(padding=NamedPadding.SAME), x.net.weights(filters, 3, 3, 16, fan_in=144)
    return Term(x.net, x.net.add(op, x.port, weights, name="subject"))


def convolve(x):
    return without_bias(x, Convolution2d, 16)


def filter_depthwise(x):
    return without_bias(x, DepthwiseConvolution2d, 1)


@pytest.mark.skipif(not IS_X86, reason="only x86 is slow on denormals")
@pytest.mark.parametrize(
    ("product", "method"),
    [(convolve, "direct"), (convolve, "winograd"), (filter_depthwise, "depthwise")],
)
def test_a_product_flushes_them_and_leaves_the_thread_as_it_was(product, method):
    network = network_of(product, SHAPE)
    assert Session(network, "reference").run([DENORMAL])[0].any()
    assert not Session(network, threads=1, methods={"subject": method}).run([DENORMAL])[0].any()
    assert (DENORMAL * 2).view(np.uint32).all()


def test_a_layer_after_a_product_keeps_them():
    network = network_of(lambda x: convolve(x) * x + x, SHAPE)
    np.testing.assert_array_equal(Session(network, threads=1).run([DENORMAL])[0], DENORMAL)
