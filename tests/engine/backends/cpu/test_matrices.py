"""Attention, products through strides, transposes and softmax."""

import itertools

import numpy as np
import pytest

from atrous.engine import Session, choose_method
from atrous.engine.backends.cpu.kernels import attention, dense, transposing
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.schema.layers.convolution import TransposeConvolution2d
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.indexing import StridedSlice
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.reshaping import Transpose
from support.composites import Term, attending, gelu, network_of, silu
from support.cpu import checked_kernels, uses


@pytest.mark.parametrize("split", [False, True])
def test_attention_is_one_step(split):
    shapes = [(4, 3, 1), (5, 3, 4), (16, 1, 7), (33, 2, 20), (71, 2, 9), (130, 1, 64), (8, 2, 11)]
    for threads, shape in zip(itertools.cycle((1, 3)), shapes):
        assert checked_kernels(attending(*shape, split=split), threads) == ["attention"]


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -2])
@pytest.mark.parametrize("seen", [np.tri(37), np.arange(37) % 3, np.ones((2, 2, 37, 1))])
def test_attention_with_a_mask(seen, hidden):
    network = attending(37, 2, 8, mask=np.where(seen, 0.5, hidden))
    assert checked_kernels(network) == ["attention"]


def test_attention_over_channels_first_with_other_keys_than_queries():
    def formula(queries):
        keys, values = (Term(queries.net, queries.net.input((3, n, 45))) for n in (10, 13))
        shares = queries.then(BatchMatMul(transpose_x=True), keys).then(Softmax(0.4))
        return shares.then(BatchMatMul(transpose_y=True), values).then(Transpose((0, 2, 1)))

    assert checked_kernels(network_of(formula, (3, 10, 21))) == ["attention"]


def test_a_few_queries_take_products_that_move_no_data():
    assert checked_kernels(attending(3, 2, 6)) == ["gemm", "element-wise", "row-wise", "gemm"]


def test_scores_that_are_kept_are_made():
    network = attending(5, 3, 4)
    (softmax,) = (layer for layer in network.order if isinstance(layer.op, Softmax))
    assert choose_method(network, softmax.id).method == "fused"
    assert "row-wise" in checked_kernels(network, keep=[softmax.port()])


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_product_reads_and_writes_through_transposes(order):
    def formula(x):
        y = Term(x.net, x.net.input((9, 9, 9)))
        product = (x * 0.3).then(Transpose(order)).then(BatchMatMul(), y.then(Transpose(order)))
        return product.then(Transpose(order))

    assert checked_kernels(network_of(formula, (9, 9, 9)), 2) == ["gemm"]


def test_a_product_reads_backwards_and_has_an_activation():
    def formula(x):
        backwards = StridedSlice((-1, -1, -1), (-99, -99, -99), (-1, -2, -1))
        y = Term(x.net, x.net.input((2, 21, 70)))
        return gelu(x.then(backwards).then(BatchMatMul(transpose_y=True), y.then(backwards)))

    assert checked_kernels(network_of(formula, (2, 30, 70))) == ["gemm"]


@pytest.mark.parametrize("shape", [(2, 5, 17, 33), (1, 70, 4, 19), (3, 16, 8, 16), (2, 3, 29, 37)])
def test_transposes_in_registers(shape):
    networks = [
        network_of(lambda x, order=order: x.then(Transpose(order)), shape)
        for order in itertools.permutations(range(4))
    ]
    for threads, network in zip(itertools.cycle((1, 3)), networks):
        checked_kernels(network, threads, tolerance=0)
    assert sum(uses(each, transposing.transpose) for each in networks) >= 6


@pytest.mark.parametrize("shape", [(2500, 2), (301, 21), (33, 130)])
@pytest.mark.parametrize("beta", [1, 60, -2])
def test_softmax_of_many_short_rows(shape, beta):
    network = network_of(lambda x: x.then(Softmax(beta)), shape)
    assert checked_kernels(network, 2, tolerance=1e-5) == ["row-wise"]
    assert uses(network, attention.short_softmax)


def test_a_nan_spoils_only_its_own_row_of_a_softmax():
    x = np.zeros((999, 5), np.float32)
    x[3, 1], x[4, 2] = np.nan, -np.inf
    (y,) = Session(network_of(lambda x: x.then(Softmax()), x.shape)).run([x])
    assert np.flatnonzero(np.isnan(y).any(1)).tolist() == [3]
    assert y[4].tolist() == [0.25, 0.25, 0, 0.25, 0.25]


@pytest.mark.parametrize(
    ("depth", "filters", "kernel"),
    [(16, 1, 1), (16, 1, 3), (37, min(2, LANES // 4), 2), (150, 1, 5)],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_convolution_with_few_filters(depth, filters, kernel, transposed):
    def formula(x):
        if not transposed:
            y = x.net.conv(x.port, depth, filters, kernel, name="c", dilation=(1, 2))
            return Term(x.net, y).activation("BoundedReLu", 0.5, -0.2)
        weights = x.net.weights(filters, kernel, kernel, depth, fan_in=depth)
        return silu(x.then(TransposeConvolution2d(stride=(2, 2)), weights, x.net.weights(filters)))

    network = network_of(formula, (2, 13, 15, depth))
    assert set(checked_kernels(network, 2)) <= {"direct", "gemm"}
    assert uses(network, dense.multiply_few)
