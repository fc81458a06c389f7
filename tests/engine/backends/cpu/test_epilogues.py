"""Activations and gates run within the step of the product before them."""

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.backends.cpu.lowering import chains, dense
from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.convolution import TransposeConvolution2d
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.layers.reshaping import Reshape
from support.composites import Term, gelu, network_of, silu
from support.cpu import checked_kernels

ENDINGS = {
    "SiLU": lambda y, x: silu(y),
    "GELU": lambda y, x: gelu(y),
    "hard swish": lambda y, x: y * y.activation("HardSigmoid", 1 / 6, 0.5),
    "gate": lambda y, x: x * y.activation("Sigmoid"),
    "skip": lambda y, x: silu(y) + x,
    "clamped skip": lambda y, x: y.activation("ReLu") + x,
    "PReLU": lambda y, x: y.then(Prelu(), y.net.weights(y.net.channels)) * x,
}


def product(x, method, channels, **parameters):
    net = x.net
    net.channels = channels
    if method == "depthwise":
        return Term(net, net.depthwise(x.port, channels, name="subject", **parameters))
    return Term(net, net.conv(x.port, channels, channels, name="subject", **parameters))


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("method", ["direct", "gemm", "winograd", "depthwise"])
def test_an_ending_takes_no_step(method, ending, monkeypatch):
    monkeypatch.setattr(dense, "_SECOND_LEVEL", 8 << 10)  # several pieces
    for threads, rate, shape in (
        (1, 1, (2, 19, 23, 13)),
        (3, 3, (1, 30, 26, 16)),
        (2, 1, (1, 2, 2, 150)),
    ):

        def formula(x, shape=shape, rate=rate):
            return ENDINGS[ending](product(x, method, shape[-1], dilation=(rate, rate)), x)

        network = network_of(formula, shape)
        assert checked_kernels(network, threads, methods={"subject": method}) == [method]


@pytest.mark.parametrize("method", ["direct", "winograd", "depthwise"])
def test_a_gated_part_of_a_concatenation_is_written_in_place(method):
    def formula(x):
        gated = silu(product(x, method, 12)) * x
        return Term(x.net, x.net.conv(x.port, 12, 5, 1)).then(Concat(), gated)

    network = network_of(formula, (1, 9, 11, 12))
    assert sorted(checked_kernels(network, methods={"subject": method})) == sorted([method, "gemm"])


def test_a_transposed_convolution_has_an_ending():
    def formula(x):
        op = TransposeConvolution2d(stride=(2, 2), padding=NamedPadding.SAME)
        y = x.then(op, x.net.weights(5, 3, 3, 4), x.net.weights(5))
        return silu(y) + x.net.input((2, 12, 14, 5))

    assert checked_kernels(network_of(formula, (2, 6, 7, 4)), 2) == ["direct"]


def test_a_transposed_depthwise_has_an_ending_and_never_runs_by_rows(monkeypatch):
    monkeypatch.setattr(chains, "pays", lambda *_: True)

    def formula(x):
        op = TransposeConvolution2d(stride=(2, 2), padding=NamedPadding.SAME, groups=4)
        y = silu(x.then(op, x.net.weights(4, 4, 4, 1), x.net.weights(4)))
        return Term(x.net, x.net.conv(y.port, 4, 8, 1))

    assert checked_kernels(network_of(formula, (1, 6, 7, 4)), 2) == ["depthwise", "gemm"]


@pytest.mark.parametrize("last", ["depthwise", "gemm"])
def test_layers_that_run_by_rows_keep_their_endings(last, monkeypatch):
    monkeypatch.setattr(chains, "pays", lambda *_: True)
    monkeypatch.setattr(chains, "_BAND", 2000)

    def formula(x):
        y = silu(Term(x.net, x.net.conv(x.port, 10, 10, 1))) * x
        y = silu(product(y, "depthwise", 10)) + x
        return y if last == "depthwise" else gelu(Term(x.net, x.net.conv(y.port, 10, 10, 1))) * x

    found = checked_kernels(network_of(formula, (1, 37, 9, 10)), 2)
    assert found[-1] == f"{last}, by rows"
    assert len(found) == 2 + (last == "gemm")


def test_a_one_dimensional_convolution_fuses_through_its_reshapes():
    def formula(x):
        y = product(x.then(Reshape((2, 1, 30, 8))), "direct", 8).then(Reshape((2, 30, 8)))
        return silu(y * np.arange(8) + x)

    assert checked_kernels(network_of(formula, (2, 30, 8))) == ["direct"]


@pytest.mark.parametrize("shape", [(1, 6, 8, 3), (1, 5, 7, 20), (2, 40, 40, 16)])
def test_batch_normalization_and_prelu_are_one_pass(shape):
    def formula(x):
        mean, beta, gamma, slope = (x.net.weights(shape[-1]) for _ in range(4))
        variance = np.linspace(1, 2, shape[-1])
        return x.then(BatchNormalization(), mean, variance, beta, gamma).then(Prelu(), slope)

    assert checked_kernels(network_of(formula, shape), 2) == ["element-wise"]


@pytest.mark.parametrize("name", ["Sigmoid", "SiLU", "Gelu", "GeluTanh", "TanH"])
def test_functions_are_good_to_a_millionth_at_any_size(name):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 4000), np.linspace(0, 12, 4000)])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)
    (y,) = Session(network_of(lambda x: x.activation(name), x.shape)).run([x])
    with np.errstate(all="ignore"):
        exact = Activation(Function(name)).evaluate(x.astype(float))
    np.testing.assert_allclose(y, exact, rtol=1e-6, atol=0 if name == "TanH" else 2e-7)


def test_a_gate_on_two_tensors_is_one_pass():
    network = network_of(lambda x: x.activation("Sigmoid") * x.net.input((2, 5, 8)))
    assert checked_kernels(network) == ["element-wise"]


def test_an_activation_of_a_scalar():
    assert checked_kernels(network_of(lambda x: x.activation("Gelu"), ())) == ["element-wise"]
