import numpy as np
import pytest

from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.reshaping import Reshape, Transpose
from atrous.schema.passes.layout.sinking import count_transposes, sink_transposes
from support.editing import assert_exports_rightly, assert_same_results, edited, through
from support.networks import SeededBuilder


def random_shape(random, factors):
    """The factors, shared out over two to four axes. Some axes get none."""
    axes = random.integers(rank := random.integers(2, 5), size=len(factors))
    return tuple(int(np.prod(factors[axes == axis])) for axis in range(rank))


def test_sinking_keeps_the_results_of_random_chains():
    random, saved = np.random.default_rng(0), 0
    for _ in range(300):
        net, factors = SeededBuilder(), random.choice([2, 2, 3], 4)
        x = net.input(random_shape(random, factors))
        for step in range(3):
            order = tuple(random.permutation(net.info(x).rank).tolist())
            x = net.add(Reshape(random_shape(random, factors)) if step % 2 else Transpose(order), x)
        network = net.returning(x)
        sunk = sink_transposes(network)
        assert_same_results(network, sunk, float32=0)
        saved += count_transposes(network) - count_transposes(sunk)
    assert saved > 200  # so the rules did apply


def tokens(net, x):
    return net.add(Transpose((0, 2, 1)), net.add(Reshape((1, 4, 36)), x))


def head(net, x):
    coarse = net.conv(x, 4, 4, stride=(2, 2), layout=Layout.NCHW)
    return net.add(Concat(2), *(net.add(Reshape((1, 4, -1)), each) for each in (x, coarse)))


@pytest.mark.parametrize(("end", "transposes"), [(tokens, 0), (head, 1)])
def test_a_tflite_file_flattens_images_as_they_are(end, transposes, tmp_path):
    net = SeededBuilder()
    x = net.conv(net.input((1, 3, 6, 6), name="x"), 3, 4, layout=Layout.NCHW)
    network = edited(net.returning(end(net, x)), "io-layout NHWC")
    assert count_transposes(through(network, tmp_path / "m.tflite")) == transposes
    assert_exports_rightly(network, tmp_path / "m.tflite")
