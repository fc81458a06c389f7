"""Epilogues, matrix products through strides, and attention."""

import numpy as np
import pytest

from atrous.engine import Session, choose_method
from atrous.engine.planner.matrices import Strided
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.normalization import LayerNormalization, Softmax
from atrous.schema.layers.reshaping import Transpose
from support.composites import attending, gelu, network_of, silu
from support.gpu import check, kernels, with_minimum


def planned(backend, network):
    assert not check(backend, network)
    return kernels(Session(network, backend))


def dense(x, depth, units):
    weights = x.net.weights(units, depth, fan_in=depth)
    return x.then(FullyConnected(keep_dims=True), weights, x.net.weights(units))


@with_minimum
@pytest.mark.parametrize("width", [8, 7])
@pytest.mark.parametrize(
    ("epilogue", "takes_x"),
    [
        (lambda y, x: silu(y), False),
        (lambda y, x: gelu(y), False),
        (lambda y, x: y * y.activation("HardSigmoid", 1 / 6, 0.5), False),
        (lambda y, x: x * y.activation("Sigmoid"), True),
        (lambda y, x: y * x, True),
        (lambda y, x: silu(y) + x, True),
    ],
)
def test_an_epilogue_takes_no_launch(backend, device, epilogue, takes_x, width):
    network = network_of(lambda x: epilogue(dense(x, width, width), x), (2, 5, width))
    lacks_a_buffer = takes_x and device.limits.bindings < 5
    assert len(planned(backend, network)) == 1 + lacks_a_buffer


def test_nothing_joins_an_epilogue_after_its_gate(backend):
    network = network_of(lambda x: (silu(dense(x, 8, 8)) * x + x).activation("ReLu"))
    assert planned(backend, network)[1:] == ["binary"]


@with_minimum
@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("shape", [(5, 3, 4), (33, 2, 20), (301, 1, 16), (2, 2, 128)])
def test_attention_is_one_launch(backend, shape, split):
    assert planned(backend, attending(*shape, split=split)) == ["attention"]


@with_minimum
@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -2])
def test_attention_with_a_mask(backend, device, hidden):
    network = attending(290, 2, 8, mask=np.where(np.tri(290).T, 0, hidden))
    assert (planned(backend, network) == ["attention"]) == (device.limits.bindings > 4)


def test_heads_that_do_not_suit_the_kernel_still_move_no_data(backend):
    assert planned(backend, attending(9, 2, 6)) == ["matmul", "binary", "softmax", "matmul"]


def test_scores_that_are_kept_are_made(backend):
    network = attending(5, 3, 4)
    (softmax,) = (layer for layer in network.order if isinstance(layer.op, Softmax))
    assert choose_method(network, softmax.id, backend).method == "fused"
    assert "softmax" in kernels(Session(network, backend, keep=[softmax.port()]))


def test_every_layer_of_attention_has_a_step_or_is_removed(backend):
    network = attending(5, 3, 4)
    (step,) = (each for each in Session(network, backend).program.steps if each.layers)
    types = [network[each].op.type_name for each in step.layers]
    assert types[0] == "BatchMatMul"
    assert [types.count(each) for each in ("BatchMatMul", "Softmax", "Slice")] == [2, 1, 3]


def test_a_transpose_between_two_products_is_taken_by_one(backend):
    def chained(x):
        swapped = x.then(BatchMatMul(transpose_y=True), x + 1).then(Transpose((1, 0, 2)))
        return gelu(swapped.then(BatchMatMul(), x.net.weights(5, 5, 3)))

    assert planned(backend, network_of(chained)) == ["binary", "matmul", "matmul"]


def test_a_residual_stream_that_starts_transposed_is_moved_once(backend):
    def blocks(x):
        x = x.then(Transpose((0, 2, 1)))
        for _ in range(2):
            x = x + dense(x.then(LayerNormalization(), x.net.weights(5)), 5, 5)
        return x

    assert planned(backend, network_of(blocks)).count("transpose") == 1


def test_strides_agree_with_numpy():
    random, made = np.random.default_rng(0), 0
    for _ in range(300):
        shape, order = tuple(random.choice([1, 2, 3, 4], 4)), random.permutation(4)
        parts = [random.choice([slice(None), slice(None, None, -2), 0]) for _ in shape]
        array = np.arange(np.prod(shape)).reshape(shape).transpose(order)[tuple(parts)]
        first = random.choice([n for n in range(1, array.size + 1) if array.size % n == 0])
        expected = array.reshape(first, -1)
        if view := Strided.dense(shape).transposed(order).sliced(parts).reshaped(expected.shape):
            found = view.offset + np.tensordot(view.strides, np.indices(view.shape), 1)
            np.testing.assert_array_equal(found, expected)
            made += 1
    assert 100 < made < 300
