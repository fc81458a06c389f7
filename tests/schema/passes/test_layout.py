from dataclasses import dataclass

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.planner import make_plan
from atrous.schema import load, save
from atrous.schema.analysis.layout import guess_layout, layout_of
from atrous.schema.edits.parameters import edit_together, set_parameters
from atrous.schema.ir.dynamic_dims import bind
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.activation import Prelu
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.layers.convolution import Convolution2d, Convolution3d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, Comparison, ElementwiseBinary, Relation, Select
from atrous.schema.layers.geometry import Layout, Layout3d
from atrous.schema.layers.indexing import Gather, Slice, StridedSlice
from atrous.schema.layers.joining import Concat, Pad, Splitter
from atrous.schema.layers.normalization import BatchNormalization, L2Normalization, Softmax
from atrous.schema.layers.operation import Elementwise
from atrous.schema.layers.reduction import ArgMinMax, Mean
from atrous.schema.layers.reshaping import (
    ChannelShuffle,
    Flatten,
    Reshape,
    ReverseV2,
    Squeeze,
    Transpose,
)
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import Shape, Tile
from atrous.schema.layers.traits import ScaleRule
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.tensors import INT8, Quantization, Symbol
from support.editing import assert_same_results, id_of, op_of, types
from support.networks import SeededBuilder, small_classifier


def transposes(network):
    return types(network).count("Transpose")


def between_convolutions(middle, channels=4, shape=(2, 6, 5, 3)):
    net = SeededBuilder()
    x = middle(net, net.conv(net.input(shape), 3, 4, name="first"))
    return net.returning(net.conv(x, channels, 2, name="last"))


def split_and_swap(net, x):
    splitter = net.put(Layer("", Splitter(axis=3, sizes=(1, 3)), (x,), (Tensor(), Tensor())))
    return net.add(Concat(-1), splitter.port(1), splitter.port(0))


def per_channel_round_trip(net, x):
    scales = Quantization((0.01, 0.02, 0.03, 0.04), (0,), 3)
    return net.add(Dequantize(), net.add(Quantize(), x, tensor=Tensor("", INT8, scales)))


def per_channel_offset(net, x):
    scales = Quantization((0.1, 0.2, 0.3, 0.4), (0,), 0)
    offset = net.add(Dequantize(), net.constant(np.int8([1, 2, 3, 4]), scales))
    return net.add(ElementwiseBinary(), x, offset)


def squeeze_and_excite(net, x):
    gate = net.add(FullyConnected(), net.add(Mean((1, 2)), x), net.weights(4, 4))
    return net.add(ElementwiseBinary(Binary.MUL), x, net.add(Reshape((2, 1, 1, 4)), gate))


def resize_to_own_shape(net, x):
    size = net.add(Slice((1,), (2,)), net.add(Shape(), x))
    doubled = net.add(ElementwiseBinary(), size, size)
    return net.add(Resize(), x, doubled)


def decomposed_shuffle(net, x):
    groups = net.add(Transpose((0, 1, 2, 4, 3)), net.add(Reshape((2, 6, 5, 2, 2)), x))
    return net.add(Reshape((2, 6, 5, 4)), groups)


MIDDLES = {
    "decomposed shuffle": decomposed_shuffle,
    "vector": lambda net, x: net.add(ElementwiseBinary(), net.weights(4), x),
    "matrix": lambda net, x: net.add(ElementwiseBinary(Binary.SUB), x, net.weights(5, 4)),
    "scalar": lambda net, x: net.add(ElementwiseBinary(), x, net.weights(1)),
    "computed vector": lambda net, x: net.add(ElementwiseBinary(), x, net.add(Mean((0, 1, 2)), x)),
    "prelu": lambda net, x: net.add(Prelu(), x, net.weights(1, 1, 4)),
    "pad": lambda net, x: net.add(Pad((0, 0, 1, 2, 3, 0, 0, 0)), x),
    "dynamic pad": lambda net, x: net.add(Pad(), x, net.constant([0, 0, 1, 2, 3, 0, 0, 0])),
    "softmax": lambda net, x: net.add(Softmax(), x),
    "mean": lambda net, x: net.add(Mean((1,), keep_dims=True), x),
    "slice": lambda net, x: net.add(Slice((0, 1, 2, 0), (-1, 3, 2, 4)), x),
    "strided": lambda net, x: net.add(StridedSlice((0, 4), (0, 0), (1, -2), end_mask=3), x),
    "strided axes": lambda net, x: net.add(StridedSlice((1,), (4,), axes=(-2,)), x),
    "tile": lambda net, x: net.add(Tile((1, 2, 3, 1)), x),
    "reverse": lambda net, x: net.add(ReverseV2((1, 3)), x),
    "shuffle": lambda net, x: net.add(ChannelShuffle(), x),
    "gather": lambda net, x: net.add(Gather(3), x, net.constant([3, 0, 0, 1])),
    "split": split_and_swap,
    "per-axis tensor": per_channel_round_trip,
    "per-axis constant": per_channel_offset,
    "squeeze and excite": squeeze_and_excite,
    "computed shape": resize_to_own_shape,
}


@pytest.mark.parametrize("middle", MIDDLES.values(), ids=MIDDLES)
def test_transposes_remain_only_at_the_ends(middle):
    network = between_convolutions(middle)
    converted = convert_layout(network, Layout.NCHW)
    assert types(converted)[1] == types(converted)[-2] == "Transpose"
    assert transposes(converted) == 2
    assert_same_results(network, converted)
    back = convert_layout(converted, Layout.NHWC)
    assert transposes(back) == 0
    assert "Reshape Reshape" not in " ".join(types(back)).replace("ExpandDims", "Reshape")
    assert_same_results(network, back)


@pytest.mark.parametrize(
    ("op", "left"),
    [
        (ArgMinMax(), 1),
        (Mean((1, 2)), 1),
        (Mean((1,)), 2),
        (StridedSlice((0, 0, 0, 2), (2, 6, 5, 3), shrink_axis_mask=8), 1),
        (StridedSlice((0, 0), (1, 1), new_axis_mask=1), 2),
        (Reshape((2, 30, 4)), 2),
        (Transpose((0, 3, 1, 2)), 1),
        (Transpose((0, 2, 1, 3)), 2),
    ],
    ids=str,
)
def test_layers_that_change_the_rank_or_order(op, left):
    net = SeededBuilder()
    network = net.returning(net.add(op, net.conv(net.input((2, 6, 5, 3)), 3, 4)))
    converted = convert_layout(network, Layout.NCHW)
    assert transposes(converted) == left
    assert_same_results(network, converted)


def test_squeeze_follows():
    net = SeededBuilder()
    network = net.returning(net.add(Squeeze((3,)), net.conv(net.input((1, 6, 5, 3)), 3, 1)))
    converted = convert_layout(network, Layout.NCHW)
    assert transposes(converted) == 1
    assert_same_results(network, converted)


@pytest.mark.parametrize("flatten", [Flatten(), Reshape((2, -1)), None], ids=str)
def test_dense_weights_follow_a_flatten_without_harm_to_their_other_reader(flatten):
    net = SeededBuilder()
    x, weights = net.conv(net.input((2, 3, 5, 3)), 3, 4), net.weights(7, 60)
    dense = net.add(FullyConnected(), net.add(flatten, x) if flatten else x, weights)
    network = net.returning(dense, net.add(FullyConnected(), net.input((1, 60)), weights))
    converted = convert_layout(network, Layout.NCHW)
    assert transposes(converted) == 1
    assert_same_results(network, converted)


def test_a_flatten_that_is_also_an_output_keeps_its_order():
    net = SeededBuilder()
    flat = net.add(Flatten(), net.conv(net.input((2, 3, 5, 3)), 3, 4))
    network = net.returning(flat, net.add(FullyConnected(), flat, net.weights(7, 60)))
    assert_same_results(network, convert_layout(network, Layout.NCHW))


def test_other_ranks_are_converted():
    net = SeededBuilder()
    volume = net.add(Convolution3d(), net.input((1, 4, 5, 6, 2)), net.weights(2, 2, 2, 2, 3))
    variance = net.constant(np.float32([1, 2, 3]))
    statistics = net.weights(3), variance, net.weights(3), net.weights(3)
    rows = [net.add(BatchNormalization(), net.input(s), *statistics) for s in ((2, 3), (2, 5, 3))]
    network = net.returning(volume, *rows)
    converted = convert_layout(network, Layout.NCHW)
    assert {layout_of(layer) for layer in converted.order} == {None, Layout.NCHW, Layout3d.NCDHW}
    assert_same_results(network, converted)


def test_a_vector_has_no_layout_to_change():
    net = SeededBuilder()
    network = net.returning(net.add(L2Normalization(), net.input((5,))))
    assert convert_layout(network, Layout.NCHW) is network


def test_a_size_of_one_that_only_stands_in_is_not_relied_on():
    net = SeededBuilder()
    network = net.returning(net.conv(net.input((1, Symbol("h"), Symbol("w"), 3)), 3, 4))
    sizes = {"h": 4, "w": 5}
    assert_same_results(bind(network, sizes), bind(convert_layout(network, Layout.NCHW), sizes))


def test_nothing_to_do_gives_the_same_network_and_no_weights_are_copied():
    network = small_classifier()
    assert convert_layout(network, Layout.NHWC) is network
    converted = convert_layout(network, Layout.NCHW)
    assert convert_layout(converted, Layout.NCHW) is converted
    assert network.layers.keys() <= converted.layers.keys()
    assert all(converted[layer.id] is layer for layer in network.order if not layer.inputs)


def test_a_layer_on_one_pixel_switches_back_without_a_trace():
    network = between_convolutions(lambda net, x: net.add(Mean((1, 2), keep_dims=True), x))
    switched = set_parameters(network, id_of(network, "last"), layout="NCHW")
    assert transposes(switched) == 2
    assert types(set_parameters(switched, id_of(network, "last"), layout="NHWC")) == types(network)


def test_one_layer_switches_and_switches_back():
    network = small_classifier()
    switched = set_parameters(network, id_of(network, "depthwise"), layout=Layout.NCHW)
    assert op_of(switched, "depthwise").layout is Layout.NCHW
    assert transposes(switched) == 2
    assert_same_results(network, switched)
    back = set_parameters(switched, id_of(network, "depthwise"), layout="NHWC")
    assert [(each.id, each.op, each.inputs) for each in back.order] == [
        (each.id, each.op, each.inputs) for each in network.order
    ]


@pytest.mark.parametrize("names", [("expand", "depthwise"), ("depthwise", "expand")])
def test_neighbouring_transposes_cancel_across_an_activation(names):
    network = edited = small_classifier()
    for name in names:
        edited = set_parameters(edited, id_of(network, name), layout=Layout.NCHW)
    assert transposes(edited) == 2
    assert_same_results(network, edited)
    for name in names:
        edited = set_parameters(edited, id_of(network, name), layout=Layout.NHWC)
    assert types(edited) == types(network)


def test_switching_all_layers_together_leaves_no_transposes_inside():
    network = small_classifier()
    edited = edit_together(network, list(network.positions), ["layout=NCHW"])
    assert transposes(edited) == 2  # after the input, and before the flatten
    assert_same_results(network, edited)


@dataclass(frozen=True)
class Softsign(Elementwise):
    scale_rule = ScaleRule.FREE

    def evaluate(self, x):
        return x / (1 + np.abs(x))


def positive_part(net, x):
    zero = net.constant(np.float32(0))
    return net.add(Select(), net.add(Comparison(Relation.GREATER), x, zero), x, zero)


def float16_offset(widening):
    def middle(net, x):
        stored = net.constant(np.float16([1, 2, 3, 4]))
        offset = net.add(widening, stored, tensor=Tensor("", np.dtype(np.float32)))
        return net.add(ElementwiseBinary(), x, offset)

    return middle


PERMUTABLE = {
    "a new elementwise layer": lambda net, x: net.add(Softsign(), x),
    "tile": lambda net, x: net.add(Tile((1, 2, 3, 1)), x),
    "reverse": lambda net, x: net.add(ReverseV2((1, -1)), x),
    "gather": lambda net, x: net.add(Gather(2), x, net.constant(np.int32([4, 0, 2]))),
    "slice": lambda net, x: net.add(Slice((0, 1, 2, 0), (-1, 4, -1, -1)), x),
    "softmax": lambda net, x: net.add(Softmax(), x),
    "select": positive_part,
    "dequantized offset": float16_offset(Dequantize()),
    "cast offset": float16_offset(Cast()),
}


@pytest.mark.parametrize("middle", PERMUTABLE.values(), ids=PERMUTABLE)
def test_the_pass_and_the_planner_transpose_only_at_the_ends(middle):
    network = between_convolutions(middle)
    converted = convert_layout(network, Layout.NCHW)
    assert transposes(converted) == 2
    assert "ExpandDims" not in types(converted)
    # The plan's images are channels-last, as the network's ends are.
    plan = make_plan(converted, frozenset(), lambda node: False)
    assert not any(isinstance(node.op, Transpose) for node in plan.nodes)
    x = np.random.default_rng(0).standard_normal(network.inputs[0].shape, np.float32)
    (expected,), (result,) = Session(network, "reference").run([x]), Session(converted).run([x])
    np.testing.assert_allclose(result, expected, atol=1e-5 * np.abs(expected).max())


def test_layouts_are_guessed_on_both_sides_of_a_transpose():
    net = SeededBuilder()
    x = net.input((1, 6, 5, 8))
    network = net.returning(net.conv(net.add(Softsign(), x), 8, 8, name="conv"))
    converted = convert_layout(network, Layout.NCHW)
    ports = (x, converted[id_of(converted, "conv")].port(), converted.output_layers[0].input(0))
    assert [guess_layout(converted, port) for port in ports] == ["NHWC", "NCHW", "NHWC"]
    assert guess_layout(converted) is Layout.NCHW


def test_float16_weights_are_not_transposed_at_run_time_in_an_armnn_file(tmp_path):
    net = SeededBuilder()
    stored = net.constant(net.random.standard_normal((32, 3, 3, 4)).astype(np.float16))
    x = net.add(Convolution2d(), net.input((1, 5, 6, 4)), net.add(Dequantize(), stored))
    save(net.returning(x), tmp_path / "nhwc.armnn")
    network = load(tmp_path / "nhwc.armnn")
    assert "Dequantize" in types(network)
    notes = save(convert_layout(network, Layout.NCHW), tmp_path / "nchw.armnn")
    converted = load(tmp_path / "nchw.armnn")
    assert transposes(converted) == 2
    assert any("stored as float32" in note for note in notes)
    assert_same_results(network, converted)


def test_a_transpose_that_moves_the_batch_is_not_taken_for_a_reshape():
    net = SeededBuilder()
    x = net.add(Transpose((3, 0, 1, 2)), net.input((1, 1, 6, 11)))  # one channel, 11 images
    network = net.returning(net.conv(x, 1, 2, layout=Layout.NCHW))
    assert_same_results(network, convert_layout(network, Layout.NHWC))
