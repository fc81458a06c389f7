"""Large rates on small maps, and pixels that would crowd one set of the cache."""

import numpy as np
import pytest

from atrous.engine import Session, choose_method
from atrous.engine.backends.cpu.lowering import dense
from atrous.engine.inputs import sample_inputs
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.geometry import NamedPadding
from support.composites import Term, network_of, silu
from support.cpu import checked_kernels
from support.networks import SeededBuilder
from support.random_networks import quantized


def convolution(shape, rate, **parameters):
    net = SeededBuilder()
    y = net.conv(net.input(shape), shape[-1], 24, name="subject", dilation=rate, **parameters)
    return net.returning(y)


@pytest.mark.parametrize("rate", [(6, 6), (12, 2), (1, 18), (18, 18), (40, 40)])
def test_large_rates_match_reference(rate):
    network = convolution((2, 17, 21, 19), rate)
    assert checked_kernels(network, 2, methods={"subject": "direct"}) == ["direct"]

    def formula(x):
        return silu(Term(x.net, x.net.depthwise(x.port, 19, dilation=rate))) + x

    assert checked_kernels(network_of(formula, (2, 17, 33, 19)), 3) == ["depthwise"]


def test_a_tap_that_is_all_padding_is_not_multiplied():
    """Zero times an infinite weight would show as NaN."""
    net = SeededBuilder()
    weights = np.full((8, 3, 3, 8), np.inf, np.float32)
    weights[:, 1, 1] = 1
    op = Convolution2d(dilation=(9, 9), padding=NamedPadding.SAME)
    network = net.returning(net.add(op, net.input((1, 9, 9, 8)), net.constant(weights)))
    (y,) = Session(network).run([np.ones((1, 9, 9, 8), np.float32)])
    assert (y == 8).all()


def test_the_direct_method_wins_once_most_taps_are_skipped():
    choices = (choose_method(convolution((1, 33, 33, 96), (r, r)), "subject") for r in (2, 24))
    assert [each.method for each in choices] == ["winograd", "direct"]


@pytest.mark.parametrize(
    ("rate", "parameters", "regions"),
    [((6, 6), {}, 9), ((18, 1), {}, 3), ((30, 30), {}, 1), ((7, 7), {"stride": (2, 2)}, 9)],
)
def test_each_region_of_an_8_bit_output_takes_its_own_taps(rate, parameters, regions, monkeypatch):
    made, make = [], dense.Convolution
    monkeypatch.setattr(dense, "Convolution", lambda *given: made.append(given[2]) or make(*given))
    network = quantized(convolution((2, 17, 21, 19), rate, **parameters), np.dtype("uint8"))
    checked_kernels(network, 2)
    assert len(made) == regions
    assert all((taps.rows >= 0).all() and (taps.columns >= 0).all() for taps in made)


@pytest.mark.parametrize("numbers", ["float32", "int8"])
def test_wide_pixels_are_spaced_out_around_a_depthwise_layer(numbers):
    def sized(channels):
        net = SeededBuilder()
        y = net.relu6(net.conv(net.input((2, 5, 6, 3)), 3, channels, 1))
        network = net.returning(net.conv(net.depthwise(y, channels), channels, 4))
        network = network if numbers == "float32" else quantized(network, np.dtype(numbers))
        assert "NumPy" not in checked_kernels(network, 2)
        return Session(network).program.activation_bytes

    assert sized(1024) > sized(1025)


def test_a_large_result_starts_on_a_cache_line():
    network = convolution((1, 60, 60, 3), (1, 1))
    session, inputs = Session(network), sample_inputs(network)
    results = [session.run(inputs)[0] for _ in range(8)]
    assert {each.ctypes.data % 64 for each in results} == {0}
