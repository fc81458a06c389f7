"""The rarer normalizations, on random shapes and layouts."""

import numpy as np
import pytest

from atrous.engine import Session
from atrous.schema.layers.normalization import (
    InstanceNormalization,
    L2Normalization,
    LogSoftmax,
    Normalization,
)
from support.composites import network_of
from support.cpu import checked_kernels
from support.random_networks import Dice

LAYERS = {
    "instance": lambda net: InstanceNormalization(net.layout, 1.5, -0.3, net.pick(1e-5, 0.1)),
    "L2": lambda net: L2Normalization(net.layout, net.pick(1e-12, 2.0)),
    "log softmax": lambda net: LogSoftmax(net.pick(1, 30, -2), net.number(-4, 3)),
    "local response": lambda net: Normalization(
        net.layout, size=net.number(1, 9), alpha=0.3, beta=net.pick(0.5, 0.75, 1.0), k=2.0
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_normalizations_run_in_kernels(name):
    for seed in range(30):
        net = Dice(seed, exact=True)
        network = net.returning(net.add(LAYERS[name](net), net.image(net.channels())))
        assert set(checked_kernels(network, 1 + seed % 3)) - {"transpose"} == {"row-wise"}, seed


def test_an_instance_far_from_zero_keeps_its_precision():
    x = np.random.default_rng(0).normal(100, 1, (1, 500, 500, 3)).astype(np.float32)
    (y,) = Session(network_of(lambda x: x.then(InstanceNormalization()), x.shape)).run([x])
    np.testing.assert_allclose(y, InstanceNormalization().evaluate(x.astype(float)), atol=3e-4)


def test_another_exponent_runs_in_numpy():
    network = network_of(lambda x: x.then(Normalization(beta=0.6)), (1, 2, 2, 9))
    assert checked_kernels(network) == ["NumPy"]
