import numpy as np
import pytest

from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError
from atrous.schema.ir.dynamic_dims import bind
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.convolution import Convolution2d, TransposeConvolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.geometry import Layout, NamedPadding
from atrous.schema.layers.indexing import Slice
from atrous.schema.layers.joining import Concat, Pad, PadMode
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.layers.reshaping import Reshape, Transpose
from atrous.schema.layers.shapes import Fill, Shape
from atrous.schema.passes.fold import fold, fold_constants, fold_dilation, fold_padding
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.tensors import INT8, UINT8, Symbol
from support.compare import assert_outputs_close
from support.editing import (
    assert_exports_rightly,
    assert_same_results,
    edited,
    op_of,
    run,
    through,
    types,
)
from support.networks import SeededBuilder, small_classifier
from support.random_networks import quantized

VALID = NamedPadding.VALID
ONE_CONVOLUTION = ["Input", "Convolution2d", "Output"]


def network_of(body, shape=(2, 9, 10, 3)):
    net = SeededBuilder()
    return net.returning(body(net, net.input(shape)))


def assert_folds_to(network, expected, rewrite=fold, **tolerances):
    folded = rewrite(network)
    assert types(folded) == expected
    assert_same_results(network, folded, **tolerances)
    return folded


def normalized(net, x, channels=4):
    variance = net.constant(net.random.uniform(0.5, 2, channels).astype(np.float32))
    mean, beta, gamma = (net.weights(channels) for _ in range(3))
    return net.add(BatchNormalization(), x, mean, variance, beta, gamma)


def atrous(net, x, crops=(0, 1, 0, 2), between=lambda net, x: x, **parameters):
    x = net.add(SpaceToBatchNd(block=(2, 3), pads=(2, 3, 3, 5)), x)
    x = between(net, net.conv(x, 3, 4, name="conv", **{"padding": VALID, **parameters}))
    return net.add(BatchToSpaceNd(block=(2, 3), crops=crops), x)


@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize("own", [{}, {"dilation": (2, 1)}, {"padding": (1, 0, 0, 1)}], ids=str)
def test_uneven_blocks_fold(own, layout):
    network = convert_layout(network_of(lambda net, x: atrous(net, x, **own)), layout)
    folded = fold_dilation(network)
    assert [each for each in types(folded) if each != "Transpose"] == ONE_CONVOLUTION
    assert_same_results(network, folded)


def test_layers_that_treat_pixels_alike_may_stand_before_batch_to_space():
    def between(net, x):
        return net.add(Activation(), normalized(net, x))

    network = network_of(lambda net, x: atrous(net, x, between=between))
    folded = assert_folds_to(network, ["Input", "Convolution2d", "Activation", "Output"])
    assert op_of(folded, "conv").padding is NamedPadding.SAME


def test_the_blocks_that_onnx_spells_out_fold_too(tmp_path):
    network = through(network_of(atrous), tmp_path / "spelt.onnx")
    assert "SpaceToBatchNd" not in types(network)
    folded = fold(network)
    assert [each for each in types(folded) if each != "Transpose"] == ONE_CONVOLUTION
    assert_same_results(network, folded)
    assert_exports_rightly(folded, tmp_path / "folded.onnx")


@pytest.mark.parametrize(("back", "undone"), [((1, 2, 3, 0), True), ((1, 3, 2, 0), False)])
def test_blocks_spelt_with_the_batch_as_depth_fold_only_if_they_are_undone(back, undone):
    def body(net, x):
        x = net.add(Transpose((3, 0, 1, 2)), net.add(Pad((0, 0, 2, 2, 2, 2, 0, 0)), x))
        x = net.add(Transpose((1, 0, 2, 3)), net.add(SpaceToDepth(Layout.NCHW), x))
        x = net.add(Transpose((1, 0, 2, 3)), net.conv(x, 3, 4, padding=VALID, layout=Layout.NCHW))
        return net.add(Transpose(back), net.add(DepthToSpace(Layout.NCHW), x))

    network = network_of(body, (2, 8, 8, 3))
    folded = fold(network)
    assert_same_results(network, folded)
    assert ("SpaceToDepth" not in types(folded)) == undone


def per_pixel(net, x):
    return net.add(ElementwiseBinary(), x, net.weights(5, 4, 1))


NOT_DILATION = {
    "stride": lambda net, x: atrous(net, x, stride=(2, 2)),
    "crop past the pad": lambda net, x: atrous(net, x, crops=(3, 0, 0, 0)),
    "constant per pixel": lambda net, x: atrous(net, x, between=per_pixel),
}


@pytest.mark.parametrize("body", NOT_DILATION.values(), ids=NOT_DILATION)
def test_what_is_no_dilation_stays(body):
    network = network_of(body)
    assert not network.analysis.problems
    assert fold(network) is network


def padded(pad):
    return network_of(lambda net, x: net.conv(net.add(pad, x), 3, 4, name="conv", stride=(2, 2)))


def test_a_pad_adds_to_the_padding():
    folded = assert_folds_to(padded(Pad((0, 0, 1, 2, 0, 1, 0, 0))), ONE_CONVOLUTION, fold_padding)
    assert op_of(folded, "conv").padding == (1, 3, 1, 2)


@pytest.mark.parametrize(
    "pad",
    [
        Pad(value=1.0),
        Pad(mode=PadMode.REFLECT),
        Pad((1, 0, 1, 1, 1, 1, 0, 0)),
        Pad((0, 0, -1, 1, 1, 1, 0, 0)),
    ],
    ids=str,
)
def test_other_borders_stay(pad):
    network = padded(pad)
    assert fold(network) is network


def test_a_pad_folds_across_a_transpose():
    def body(net, x):
        x = net.add(Transpose(), net.add(Pad((0, 0, 1, 2, 3, 0, 0, 0)), x))
        return net.conv(x, 3, 4, name="conv", padding=VALID, layout=Layout.NCHW)

    folded = assert_folds_to(network_of(body), ["Input", "Transpose", "Convolution2d", "Output"])
    assert op_of(folded, "conv").padding == (1, 2, 3, 0)


def test_a_pad_stays_for_its_other_reader():
    net = SeededBuilder()
    x = net.add(Pad(), net.input((1, 5, 5, 3)))
    network = net.returning(net.conv(x, 3, 4, name="conv", padding=VALID), x)
    folded = assert_folds_to(network, types(network))
    assert op_of(folded, "conv").padding is NamedPadding.SAME


PRODUCERS = {
    "Convolution2d": lambda net, x: net.add(Convolution2d(), x, net.weights(4, 3, 3, 3)),
    "DepthwiseConvolution2d": lambda net, x: net.depthwise(net.add(Concat(), x, x), 6),
    "TransposeConvolution2d": lambda net, x: net.add(
        TransposeConvolution2d(), x, net.weights(4, 2, 2, 3)
    ),
    "FullyConnected": lambda net, x: net.add(
        FullyConnected(), x, net.weights(4, 270), net.weights(4)
    ),
}


@pytest.mark.parametrize("kind", PRODUCERS)
def test_normalization_and_arithmetic_fold_into_weights(kind):
    def body(net, x):
        channels = 6 if kind.startswith("Depthwise") else 4
        x = normalized(net, PRODUCERS[kind](net, x), channels)
        x = net.add(ElementwiseBinary(Binary.SUB), net.weights(channels), x)
        return net.add(ElementwiseBinary(Binary.DIV), x, net.constant(np.float32(3)))

    network = network_of(body)
    folded = fold(network, ["normalization"])
    assert types(folded)[-2:] == [kind, "Output"]
    assert_same_results(network, folded)


def test_shared_weights_and_a_second_reader_are_left_alone():
    net = SeededBuilder()
    x, weights = net.input((1, 5, 5, 3)), net.weights(4, 3, 3, 3)
    first, second = (net.add(Convolution2d(), x, weights) for _ in range(2))
    network = net.returning(normalized(net, first), normalized(net, second), second)
    folded = fold(network)
    assert types(folded).count("BatchNormalization") == 1
    assert_same_results(network, folded)


def test_an_offset_along_the_width_is_no_bias():
    def body(net, x):
        return net.add(ElementwiseBinary(), net.conv(x, 3, 4), net.weights(4, 1))

    network = network_of(body, (1, 4, 4, 3))
    assert fold(network) is network


def test_half_precision_weights_are_not_rounded_again():
    def body(net, x):
        weights = net.constant(net.random.standard_normal((4, 3, 3, 3)).astype(np.float16))
        return normalized(net, net.add(Convolution2d(), x, net.add(Dequantize(), weights)))

    assert_folds_to(network_of(body), ONE_CONVOLUTION)


@pytest.mark.parametrize(("numbers", "left"), [(INT8, 0), (UINT8, 2)])
def test_quantized_weights_are_scaled_only_through_their_scales(numbers, left, tmp_path):
    def body(net, x):
        x = net.add(ElementwiseBinary(Binary.MUL), net.conv(x, 3, 4), net.weights(4))
        return net.add(ElementwiseBinary(), x, net.weights(4))

    network = quantized(network_of(body), numbers)
    folded = fold(network)
    assert types(folded).count("ElementwiseBinary") == left
    inputs = [sample_inputs(network)[0] // 2]  # so that the tensors that go do not saturate
    assert_outputs_close(run(folded, inputs), run(network, inputs), steps=2)
    assert_exports_rightly(folded, tmp_path / "folded.tflite", steps=2)


def test_a_quantized_range_that_acts_as_a_relu_is_kept():
    def body(net, x):
        return net.add(ElementwiseBinary(), net.conv(x, 3, 4, name="conv"), net.weights(4))

    network = edited(quantized(network_of(body), INT8), "set conv zero_point=-128")
    assert fold(network) is network


def flatten_by_computed_shape(net, x):
    batch = net.add(Slice((0,), (1,)), net.add(Shape(), x))
    shape = net.add(Concat(0), batch, net.constant(np.int32([-1])))
    return net.add(Reshape(), x, shape, name="flatten")


def test_computed_shapes_become_numbers():
    folded = assert_folds_to(network_of(flatten_by_computed_shape), ["Input", "Reshape", "Output"])
    assert op_of(folded, "flatten").shape == (2, -1)


def test_an_open_batch_becomes_minus_one():
    network = network_of(flatten_by_computed_shape, (Symbol("batch"), 4, 4, 3))
    folded = assert_folds_to(network, ["Input", "Reshape", "Output"])
    assert bind(folded, {"batch": 5}).outputs[0].shape == (5, 48)


def test_a_shape_that_follows_an_open_image_stays_computed():
    network = network_of(flatten_by_computed_shape, (1, Symbol("height", 4), 4, 3))
    assert fold(network) is network


def test_computed_weights_become_a_constant():
    def body(net, x):
        return net.add(
            Convolution2d(), x, net.add(Transpose((0, 2, 3, 1)), net.weights(4, 3, 2, 2))
        )

    assert_folds_to(network_of(body), ONE_CONVOLUTION, fold_constants)


def test_what_would_grow_the_file_stays():
    net = SeededBuilder()
    big = net.add(ElementwiseBinary(), net.input((1, 1)), net.add(Fill((1024, 1024))))
    network = net.returning(big, net.add(Dequantize(), net.constant(np.float16([1, 2]))))
    assert fold(network) is network


def test_an_unknown_fold_is_named():
    with pytest.raises(ModelError, match="no fold 'all'"):
        fold(small_classifier(), ["all"])
