import numpy as np
import pytest

from atrous.schema import ModelError
from atrous.schema.edits.parameters import apply_settings, set_parameters
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.joining import Splitter
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.resize import Resize
from atrous.schema.tensors import INT8
from support.editing import assert_same_results, edited, id_of, op_of, shape_of, value_of
from support.networks import SeededBuilder, small_classifier
from support.random_networks import quantized


def test_settings_apply_together_and_a_named_padding_follows():
    network = small_classifier()
    changed = apply_settings(network, id_of(network, "depthwise"), ["Dilation = 3,2", "stride=1"])
    op = op_of(changed, "depthwise")
    assert (op.dilation, op.padding) == ((3, 2), NamedPadding.SAME)
    assert changed.analysis.resolved[id_of(network, "depthwise")].op.padding == (3, 3, 2, 2)


def test_only_the_edited_layer_is_new_and_it_keeps_its_identity():
    network = small_classifier()
    changed = set_parameters(network, id_of(network, "stem"), stride=[1, 2], padding=(0, 1, 2, 3))
    assert [each.name for each in changed.order if each is not network[each.id]] == ["stem"]
    assert shape_of(changed, "stem") == (1, 31, 18, 8)


def test_the_present_value_changes_nothing():
    network = small_classifier()
    assert edited(network, "set stem stride=2 layout=NHWC kernel=3 bias=true") is network


def test_a_value_that_breaks_the_network_is_a_problem_and_no_exception():
    network = edited(small_classifier(), "set stem stride=0")
    assert [each.layer for each in network.analysis.problems] == [id_of(network, "stem")]


def test_each_setting_goes_to_the_layers_that_have_it():
    network = edited(small_classifier(), "set depthwise* expand dilation=2 a=4")
    assert op_of(network, "depthwise").dilation == op_of(network, "expand").dilation == (2, 2)
    assert op_of(network, "depthwise_relu").a == 4


def test_a_value_replaces_whatever_overrode_it():
    net = SeededBuilder()
    x = net.input((1, 4, 4, 2))
    network = net.returning(
        net.add(Reshape(), x, net.constant([1, 32]), name="reshape"),
        net.add(Resize(scale=(2.0, 2.0)), x, name="resize"),
        net.add(Pooling2d(whole_map=True), x, name="pool"),
    )
    changed = edited(network, "set reshape shape=2,16", "set resize pool size=2")
    assert [each.shape for each in changed.outputs] == [(2, 16), (1, 2, 2, 2), (1, 2, 2, 2)]
    assert len(changed.layers) == len(network.layers) - 1


def test_a_splitter_gets_an_output_for_each_piece():
    net = SeededBuilder()
    split = net.put(Layer("split", Splitter(sizes=(1, 5)), (net.input((6,)),), (Tensor(),) * 2))
    changed = edited(net.returning(*split.ports), "set split parts=3", "mark-output split#2")
    assert [each.shape for each in changed.outputs] == [(2,)] * 3


@pytest.mark.parametrize("numbers", [None, INT8])
def test_a_larger_kernel_and_a_new_bias_keep_the_results(numbers):
    network = small_classifier()
    network = edited(quantized(network, numbers) if numbers else network, "set project bias=false")
    assert find_layer(network, "project").input(2) is None
    grown = edited(network, "set depthwise kernel=5,7", "set project bias=true")
    assert grown.info(find_layer(grown, "depthwise").inputs[1]).shape == (1, 5, 7, 24)
    assert_same_results(network, grown, steps=0)


def test_more_filters_keep_the_old_ones():
    network = small_classifier()
    wider = edited(network, "set reduce filters=20", "extract input reduce")
    np.testing.assert_allclose(
        value_of(wider, "reduce")[..., :16], value_of(network, "reduce"), atol=1e-5
    )


def test_a_depth_multiplier_keeps_each_filter_with_its_channel():
    network = small_classifier()
    wider = edited(network, "set depthwise depth_multiplier=2", "extract input depthwise")
    np.testing.assert_allclose(
        value_of(wider, "depthwise")[..., ::2], value_of(network, "depthwise"), atol=1e-5
    )


def test_the_type_of_an_output_can_be_set():
    network = edited(
        small_classifier(), "insert Quantize softmax dtype=uint8 output_scale=0.25 zero_point=3"
    )
    output = network.outputs[0]
    assert (output.dtype, output.scale, output.zero_point) == (np.uint8, 0.25, 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("set stem dilaton=2", "'stem'.* has no parameter 'dilaton'; did you mean 'dilation'"),
        ("set stem stride=1,2,3", "'stem'.*stride takes 2 whole numbers"),
        ("set stem layout=CHWN", "layout takes NHWC or NCHW"),
        ("set *_relu stride=2", "group of 4 layers has no parameter 'stride'"),
        ("set stem dtype=int8 zero_point=200", "outside int8"),
    ],
)
def test_a_bad_setting_is_explained(line, message):
    with pytest.raises(ModelError, match=message):
        edited(small_classifier(), line)
