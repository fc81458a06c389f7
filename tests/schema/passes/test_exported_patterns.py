"""Edits of the forms in which exporters spell 1-D layers, shuffles and per-pixel dense layers."""

import numpy as np
import pytest

from atrous.schema import load
from atrous.schema.analysis.receptive_field import receptive_fields
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.reshaping import Reshape, Transpose
from atrous.schema.passes.stride import output_stride
from support.editing import (
    assert_exports_rightly,
    assert_same_results,
    edited,
    id_of,
    op_of,
    shape_of,
    through,
    types,
)
from support.networks import SeededBuilder
from support.onnx_models import assert_written_rightly, model_of, normal, run, stored


def causal_network(folder, length):
    graph = f"""(float[1,4,{length}] x) => (float[1,4,?] y) {{
        a = Conv<strides=[2], pads=[1,1]>(x, w)
        b = Conv<pads=[2,2]>(a, w)
        c = Slice(b, zero, end, two)
        d = Conv<pads=[2,2]>(c, w)
        e = Slice(d, two, far, two)
        y = Add(a, e)
    }}"""
    bounds = {"zero": [0], "end": [-2], "two": [2], "far": [2**63 - 1]}
    return load(stored(folder, model_of(graph, w=normal(4, 4, 3), **bounds)))


@pytest.mark.parametrize("source", [".onnx", ".armnn"])
def test_1d_layers_change_layout_only_at_the_ends(source, tmp_path):
    network = through(causal_network(tmp_path, 16), tmp_path / f"source{source}")
    converted = edited(network, "layout NHWC")
    assert types(converted).count("Transpose") == 2
    assert_same_results(network, converted)
    assert "Transpose" not in types(edited(converted, "layout NCHW"))
    assert_exports_rightly(network, tmp_path / "out.tflite")
    assert types(load(tmp_path / "out.tflite")).count("Transpose") == 2


@pytest.mark.parametrize("length", [20, 300])
def test_crops_still_follow_an_open_length_at_a_finer_stride(length, tmp_path):
    network = causal_network(tmp_path, "T")
    finer, inputs = edited(network, "output-stride 1"), [normal(1, 4, length)]
    assert_written_rightly(finer, tmp_path / "finer.onnx", inputs)
    assert run(finer, inputs)[0][..., ::2] == pytest.approx(run(network, inputs)[0], abs=1e-3)


def test_a_shuffle_keeps_its_open_sizes_through_a_change_of_layout(tmp_path):
    graph = """(float[N,6,H,W] x) => (float[N,6,H,W] y) {
        a = Conv(x, w)
        whole = Shape(a)
        image = Shape<start=2>(a)
        parted = Concat<axis=0>(groups, image)
        b = Reshape(a, parted)
        c = Transpose<perm=[0,2,1,3,4]>(b)
        y = Reshape(c, whole)
    }"""
    network = load(stored(tmp_path, model_of(graph, w=normal(6, 6, 1, 1), groups=[0, 2, 3])))
    converted, inputs = edited(network, "layout NHWC"), [normal(2, 6, 5, 7)]
    assert "ChannelShuffle" in types(converted)
    assert_written_rightly(converted, tmp_path / "out.onnx", inputs, run(network, inputs))


def per_pixel_dense(net, x):
    rows = net.add(FullyConnected(), net.add(Reshape((16, 4)), x), net.weights(8, 4))
    return net.add(Reshape((1, 4, 4, 8)), rows, name="restored")


def tokens(net, x):
    mixed = net.add(
        FullyConnected(keep_dims=True), net.add(Reshape((1, 16, 4)), x), net.weights(8, 4)
    )
    return net.add(Reshape((1, 4, 4, 8)), mixed, name="restored")


def groups(net, x):
    grouped = net.add(Reshape((1, 2, -1)), net.add(Transpose((0, 3, 1, 2)), x))
    return net.add(Reshape((1, 4, 4, 4)), net.add(Softmax(), grouped), name="restored")


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    ("middle", "image"), [(per_pixel_dense, (6, 10, 8)), (tokens, (6, 10, 8)), (groups, (4, 6, 10))]
)
def test_a_reshape_that_undoes_another_takes_its_new_sizes(middle, image, batch):
    net = SeededBuilder()
    network = net.returning(middle(net, net.input((1, 4, 4, 4))))
    resized = edited(network, f"input-shape {batch},6,10,4", "fix")
    assert shape_of(resized, "restored") == (batch, *image)


@pytest.fixture
def group_normalized(tmp_path):
    graph = """(float[1,4,16,16] x) => (float[1,4,4,4] y) {
        a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w)
        b = Reshape(a, grouped)
        c = InstanceNormalization(b, one, zero)
        d = Reshape(c, image)
        [last] y = Conv<strides=[2,2], pads=[1,1,1,1]>(d, w)
    }"""
    shapes = {"grouped": [0, 2, -1], "image": [1, 4, 8, 8]}
    affine = {"one": np.float32([1, 1]), "zero": np.float32([0, 0])}
    return load(stored(tmp_path, model_of(graph, w=normal(4, 4, 3, 3), **shapes, **affine)))


def test_strides_are_traced_through_a_group_normalization(group_normalized):
    field = receptive_fields(group_normalized)[id_of(group_normalized, "last")]
    assert (output_stride(group_normalized), field.size, field.stride) == (4, (7, 7), (4, 4))
    finer = edited(group_normalized, "output-stride 1")
    assert (op_of(finer, "last").dilation, shape_of(finer, "last")) == ((2, 2), (1, 4, 16, 16))


def test_strides_are_traced_through_a_dense_layer_on_pixels():
    net = SeededBuilder()
    x = per_pixel_dense(net, net.conv(net.input((1, 8, 8, 3)), 3, 4, stride=(2, 2)))
    network = net.returning(net.conv(x, 8, 2, stride=(2, 2), name="last"))
    finer = edited(network, "output-stride 1")
    assert output_stride(network) == 4
    assert run_on_sample(finer)[:, ::4, ::4] == pytest.approx(run_on_sample(network), abs=1e-5)


def run_on_sample(network):
    return run(network, [normal(*network.inputs[0].shape)])[0]


def test_a_group_normalization_is_transposed_only_for_its_reshapes(group_normalized, tmp_path):
    assert_exports_rightly(group_normalized, tmp_path / "out.tflite")
    assert types(load(tmp_path / "out.tflite")).count("Transpose") == 2 + 2
