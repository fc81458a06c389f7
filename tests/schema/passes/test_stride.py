import numpy as np
import pytest

from atrous.engine.accuracy.rewrite_check import check_rewrite
from atrous.schema import ModelError
from atrous.schema.diagnosis import find_problems
from atrous.schema.edits.stride import set_output_stride, stride_to_dilation
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.convolution import Convolution2d, TransposeConvolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.geometry import Layout, NamedPadding
from atrous.schema.layers.indexing import Slice
from atrous.schema.layers.joining import Concat, Pad
from atrous.schema.layers.pooling import Pooling2d, PoolKind, Rounding
from atrous.schema.layers.reduction import Mean
from atrous.schema.layers.reshaping import ExpandDims, Squeeze
from atrous.schema.layers.resize import Interpolation, Resize
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.passes.stride import output_stride
from atrous.schema.tensors import INT8
from support.compare import assert_outputs_close
from support.editing import (
    assert_exports_rightly,
    edited,
    id_of,
    op_of,
    problems_by_name,
    residual_network,
    run,
    segmenter,
    shape_of,
    value_of,
)
from support.networks import SeededBuilder
from support.random_networks import quantized

VALID, SAME, CENTRED = NamedPadding.VALID, NamedPadding.SAME, NamedPadding.CENTRED


def assert_samples(coarse, fine, name, step):
    sampled = value_of(fine, name)[:, ::step, ::step]
    assert_outputs_close([sampled], [value_of(coarse, name)], steps=0)


@pytest.mark.parametrize("padding", [SAME, CENTRED])
@pytest.mark.parametrize("size", [16, 17, 18, 19])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_old_map_is_every_nth_row_and_column_of_the_new(stride, size, padding):
    network = residual_network(size, padding)
    finer = set_output_stride(network, stride)
    assert (output_stride(network), output_stride(finer)) == (4, stride)
    assert shape_of(finer, "b_add")[1] == -(-size // stride)
    assert_samples(network, finer, "b_add", 4 // stride)
    assert op_of(finer, "pool").size == shape_of(finer, "b_add")[1:3]
    assert not find_problems(finer)


def test_same_padding_becomes_explicit_only_where_it_would_shift_the_grid():
    finer = set_output_stride(residual_network(16), 2)
    assert (op_of(finer, "b_down").stride, op_of(finer, "b_down").padding) == ((1, 1), (0, 2, 0, 2))
    assert (op_of(finer, "b_mix").dilation, op_of(finer, "b_mix").padding) == ((2, 2), SAME)
    assert op_of(finer, "b_shortcut").stride == (1, 1)


def test_one_layer_takes_its_shortcut_along_and_leaves_later_strides():
    network = residual_network()
    finer = stride_to_dilation(network, id_of(network, "a_down"))
    strides = [op_of(finer, name).stride for name in ("a_down", "a_shortcut", "b_down")]
    assert strides == [(1, 1), (1, 1), (2, 2)]
    assert_samples(network, finer, "b_add", 2)


def test_an_unrelated_branch_keeps_its_stride():
    net = SeededBuilder()
    x = net.input((1, 8, 8, 3))
    network = net.returning(*(net.conv(x, 3, 2, name=name, stride=(2, 2)) for name in "ab"))
    finer = stride_to_dilation(network, id_of(network, "a"))
    assert [each.shape[1] for each in finer.outputs] == [8, 4]


def pool(**parameters):
    return lambda net, x: net.add(Pooling2d(**parameters), x)


def keras_style(net, x):
    padded = net.add(Pad((0, 0, 0, 1, 0, 1, 0, 0)), x)
    return net.depthwise(padded, 3, stride=(2, 2), padding=VALID)


def space_to_batch(net, x):
    x = net.add(SpaceToBatchNd(pads=(2, 2, 2, 2)), net.depthwise(x, 3, stride=(2, 2)))
    return net.add(BatchToSpaceNd(), net.depthwise(x, 3, padding=VALID))


def cropping(net, x):
    return net.add(Slice((0, 1, 2, 0), (1, 8, -1, 3)), net.depthwise(x, 3, stride=(2, 2)))


STRIDED = {
    "max pool": pool(),
    "valid 3×3 pool": pool(size=(3, 3)),
    "rounding up": pool(size=(3, 3), rounding=Rounding.CEILING),
    "overhang": pool(
        size=(3, 3), rounding=Rounding.CEILING, kind=PoolKind.AVERAGE, count_padding=True
    ),
    "counted padding": pool(
        size=(3, 3), padding=CENTRED, kind=PoolKind.AVERAGE, count_padding=True
    ),
    "valid convolution": lambda net, x: net.conv(x, 3, 3, 4, stride=(2, 2), padding=VALID),
    "explicit Pad": keras_style,
    "space to batch": space_to_batch,
    "crop": cropping,
}


@pytest.mark.parametrize("first", STRIDED.values(), ids=STRIDED)
@pytest.mark.parametrize("second", list(STRIDED.values())[:7], ids=list(STRIDED)[:7])
def test_every_kind_of_window_keeps_its_grid(first, second):
    net = SeededBuilder()
    x = second(net, first(net, net.input((1, 24, 28, 3))))
    network = net.returning(net.conv(x, 3, 2, name="last"))
    assert_samples(network, set_output_stride(network, 1), "last", 4)


def test_a_stride_can_shrink_without_going_and_axes_may_differ():
    net = SeededBuilder()
    x = net.conv(net.input((1, 16, 16, 3)), 3, 3, 4, name="patches", stride=(4, 2))
    network = net.returning(net.conv(x, 3, 2, name="last"))
    finer = set_output_stride(network, 2)
    assert (op_of(finer, "patches").stride, op_of(finer, "last").dilation) == ((2, 2), (2, 1))
    assert check_rewrite(network, finer).agrees


@pytest.mark.parametrize("resize", [{"size": (8, 8)}, {"scale": (2.0, 2.0)}], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_a_feature_pyramid_still_joins(resize, stride):
    net = SeededBuilder()
    fine = net.conv(net.input((1, 16, 16, 3)), 3, 4, stride=(2, 2))
    coarse = net.conv(net.conv(fine, 4, 4, stride=(2, 2)), 4, 4, name="top")
    up = net.add(Resize(method=Interpolation.NEAREST, **resize), coarse)
    network = net.returning(net.add(ElementwiseBinary(), up, fine))
    finer = set_output_stride(network, stride)
    assert finer.outputs[0].shape == (1, 16 // stride, 16 // stride, 4)
    assert_samples(network, finer, "top", 4 // stride)


def test_a_gate_from_a_global_mean_is_no_shortcut():
    net = SeededBuilder()
    x = net.conv(net.input((1, 8, 8, 3)), 3, 4, stride=(2, 2), name="down")
    gate = net.conv(net.add(Mean((1, 2), keep_dims=True), x), 4, 4, name="gate")
    network = net.returning(net.add(ElementwiseBinary(Binary.MUL), x, gate))
    finer = set_output_stride(network, 1)
    assert (finer.outputs[0].shape, op_of(finer, "gate").dilation) == ((1, 8, 8, 4), (1, 1))


@pytest.mark.parametrize("layout", Layout)
def test_a_segmenter_keeps_its_output_in_both_directions(layout):
    network = convert_layout(segmenter(), layout)
    for stride in (1, 2, 8):
        changed = set_output_stride(network, stride)
        assert output_stride(changed) == stride
        assert changed.outputs[0].shape == (1, 17, 17, 2)
        assert not find_problems(changed)
        assert check_rewrite(network, changed).agrees


def test_dilation_turns_back_into_stride():
    network = residual_network(17)
    back = set_output_stride(set_output_stride(network, 1), 4)
    assert_samples(network, back, "b_add", 1)
    assert all(op_of(back, name) == op_of(network, name) for name in ("a_down", "b_down", "b_mix"))


def test_a_bare_shortcut_is_subsampled_when_a_stride_comes_back():
    net = SeededBuilder()
    x = net.conv(net.input((1, 9, 9, 3)), 3, 4)
    x = net.add(ElementwiseBinary(), x, net.conv(x, 4, 4))
    network = net.returning(net.conv(x, 4, 2, name="last", dilation=(2, 2)))
    assert_samples(set_output_stride(network, 2), network, "last", 2)


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_a_quantized_network_is_exact_and_exports(suffix, tmp_path):
    network = quantized(residual_network(), INT8)
    finer = set_output_stride(network, 1)
    assert_samples(network, finer, "b_add", 4)
    assert_exports_rightly(finer, tmp_path / f"finer.{suffix}", steps=3)


def test_a_dense_layer_on_the_whole_map_is_called_out():
    net = SeededBuilder()
    x = net.conv(net.input((1, 8, 8, 3)), 3, 2, stride=(2, 2))
    network = net.returning(net.add(FullyConnected(), x, net.weights(3, 32), name="dense"))
    assert "retraining" in problems_by_name(set_output_stride(network, 1))["dense"].message


def test_the_present_stride_changes_nothing():
    network = residual_network()
    assert set_output_stride(network, 4) is network


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("output-stride 3", "'b_down'.* takes it from 2 to 4"),
        ("output-stride 0", "at least 1"),
        ("output-stride 6", "no multiple"),
        ("output-stride 8", "cannot rise to 8"),
        ("stride-to-dilation stem", "'stem'.* has no stride"),
        ("stride-to-dilation pool", "'pool'.* has no stride"),
    ],
)
def test_what_cannot_be_done_is_explained(line, message):
    with pytest.raises(ModelError, match=message):
        edited(residual_network(), line)


def test_an_average_that_cannot_be_repeated_is_refused_by_name():
    net = SeededBuilder()
    op = Pooling2d(
        size=(3, 3),
        padding=CENTRED,
        rounding=Rounding.CEILING,
        kind=PoolKind.AVERAGE,
        count_padding=True,
    )
    network = net.returning(net.add(op, net.input((1, 8, 8, 1)), name="pool"))
    with pytest.raises(ModelError, match=r"'pool'.*overhang"):
        set_output_stride(network, 1)


def test_learnt_upsampling_is_refused_by_name():
    net = SeededBuilder()
    x = net.conv(net.input((1, 8, 8, 3)), 3, 2, stride=(2, 2))
    weights = net.constant(np.ones((2, 2, 2, 2), np.float32))
    network = net.returning(net.add(TransposeConvolution2d(stride=(2, 2)), x, weights, name="up"))
    with pytest.raises(ModelError, match=r"'up'.*retraining"):
        set_output_stride(network, 1)


def test_the_shortcuts_of_a_sequence_follow_a_coarser_stride():
    net = SeededBuilder()
    x = net.input((1, 32, 3))
    for dilation in (1, 2, 4):
        row = net.add(ExpandDims((1,)), x)
        settings = {"dilation": (1, dilation), "padding": (0, 0, dilation, dilation)}
        row = net.add(Convolution2d(**settings), row, net.weights(3, 1, 3, 3))
        x = net.add(ElementwiseBinary(), x, net.add(Squeeze((1,)), row), name=f"add{dilation}")
    network = net.returning(net.add(Mean((1,)), x))
    for stride in (2, 4):
        coarser = set_output_stride(network, stride)
        assert not find_problems(coarser)
        sampled = value_of(network, "add4")[:, ::stride]
        assert_outputs_close([sampled], [value_of(coarser, "add4")], steps=0)


def test_a_crop_after_a_roll_follows_a_finer_stride():
    net = SeededBuilder()
    x = net.conv(net.input((1, 16, 16, 3)), 3, 4, stride=(2, 2))
    padded = net.add(Pad((0, 0, 0, 2, 0, 0, 0, 0)), x)
    last = net.add(Slice((0, 7, 0, 0), (1, 3, 8, 4)), padded)
    rolled = net.add(Concat(1), last, net.add(Slice((0, 0, 0, 0), (1, 7, 8, 4)), padded))
    cropped = net.add(Slice((0, 0, 0, 0), (1, 8, 8, 4)), rolled)
    network = net.returning(net.add(ElementwiseBinary(), x, cropped))
    finer = edited(network, "output-stride 1")
    np.testing.assert_allclose(run(finer)[0][:, ::2, ::2], run(network)[0], atol=1e-5)
