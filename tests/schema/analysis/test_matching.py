from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from atrous.schema import load
from atrous.schema.analysis.diff import diff_networks
from atrous.schema.analysis.matching import match_layers
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Use
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import Layout
from atrous.schema.passes.layout.convert import convert_layout
from support.networks import SeededBuilder, small_classifier
from support.shared import MODELS, needs_shared


def unnamed(network):
    return network.with_layers(*(replace(layer, name="") for layer in network.layers.values()))


def changes(before, after):
    return [each.text for each in diff_networks(before, after).changes]


def chain(*widths, seed=0, **parameters):
    net = SeededBuilder(seed)
    x = net.input((1, 8, 8, widths[0]))
    for inputs, outputs in pairwise(widths):
        x = net.relu6(net.conv(x, inputs, outputs, **parameters))
    return net.returning(x)


@pytest.mark.parametrize("seed", [0, 1], ids=["same weights", "other weights"])
def test_layers_without_names_are_matched_across_layouts(seed):
    before, twin = small_classifier(), small_classifier(seed=seed)
    matches = match_layers(before, unnamed(convert_layout(twin, Layout.NCHW)))
    assert {twin[new].name: before[old].name for new, old in matches.items()} == {
        layer.name: layer.name for layer in before.listed
    }


def test_parallel_branches_are_told_apart_by_their_weights():
    def branches(order):
        net = SeededBuilder()
        x = net.input((1, 8, 8, 4))
        ports = {}
        for seed in order:
            net.random = SeededBuilder(seed).random
            ports[seed] = net.conv(x, 4, 4)
        return net.returning(net.add(ElementwiseBinary(), *ports.values())), ports

    (before, old), (after, new) = branches([1, 2]), branches([2, 1])
    matches = match_layers(before, after)
    assert [matches[new[seed].layer] for seed in (1, 2)] == [old[1].layer, old[2].layer]


def test_matching_goes_on_past_added_and_removed_layers():
    short, long = chain(3, 4, 5, 6), chain(3, 4, 4, 5, 6, seed=1)
    found = Counter(changes(long, short))
    assert (found["Convolution2d removed"], found["Activation removed"]) == (1, 1)
    assert not any("added" in text for text in found)


def test_only_real_changes_are_listed():
    assert changes(chain(3, 4), chain(3, 4)) == []
    assert changes(chain(3, 4), chain(3, 4, padding=(1, 1, 1, 1))) == []
    assert changes(chain(3, 4), chain(3, 4, dilation=(2, 1))) == ["dilation 1,1 → 2,1"]
    assert changes(chain(3, 4), chain(3, 4, seed=1))[0].startswith("weights changed by 1")
    assert changes(chain(3, 4), chain(3, 6)) == ["weights 4×3×3×3 → 6×3×3×3", "bias 4 → 6"]


def test_a_new_connection_is_a_change():
    network = small_classifier()
    builder = Builder(network)
    builder.connect(Use(find_layer(network, "reduce").id, 0), find_layer(network, "project").port())
    assert changes(network, builder.finish()) == ["reconnected"]


def test_a_long_chain_of_like_layers_is_matched_in_order():
    before, after = chain(*[1] * 1500, kernel=1), chain(*[1] * 1500, kernel=1, seed=1)
    matches = match_layers(before, after)
    assert [matches[layer.id] for layer in after.listed] == [layer.id for layer in before.listed]


@needs_shared
@pytest.mark.parametrize("name", ["tiny_resnet8_f32", "blazeface_fp16", "deeplabv3_257_f32"])
def test_a_model_is_unchanged_by_arm_nns_own_conversion(name):
    assert changes(load(MODELS / f"{name}.tflite"), load(MODELS / f"{name}-armnn.armnn")) == []
