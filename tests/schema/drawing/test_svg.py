from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from atrous.schema.drawing.captions import caption
from atrous.schema.drawing.colours import heat
from atrous.schema.drawing.svg import to_svg
from atrous.schema.edits.commands import SetParameters
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from support.networks import SeededBuilder, small_classifier


@pytest.mark.parametrize(
    ("layer", "settings", "detail"),
    [
        ("stem", ["stride=2"], "3×3  stride 2"),
        ("depthwise", ["dilation=2,4"], "3×3  dilation 2×4"),
        ("pool", ["stride=1"], "8×8"),
        ("stem_relu", ["b=-1"], "-1 to 6"),
        ("softmax", ["axis=1"], "axis 1"),
    ],
)
def test_a_caption_gives_what_matters_about_a_layer(layer, settings, detail):
    network = SetParameters((layer,), tuple(settings)).apply(small_classifier())
    assert caption(network, find_layer(network, layer).id).detail == detail


def test_a_node_is_titled_by_what_it_does():
    network = small_classifier()
    names = ("stem", "stem_relu", "add", "pool", "softmax")
    titles = [caption(network, find_layer(network, name).id).title for name in names]
    assert titles == ["Conv2d", "ReLU6", "Add", "AveragePool", "Softmax"]


def test_a_constant_operand_shows_in_its_reader():
    net = SeededBuilder()
    half = net.constant(np.float32([0.5]))
    port = net.add(ElementwiseBinary(Binary.MUL), net.input((1, 4)), half)
    assert caption(net.returning(port), port.layer)[:2] == ("Mul", "0.5")


def test_the_svg_has_every_layer_its_shapes_and_its_times():
    network = small_classifier()
    stem = find_layer(network, "stem")
    root = ElementTree.fromstring(to_svg(network, {stem.id: 0.002}))
    nodes = root.findall("{*}g")
    assert [int(node.get("data-position")) for node in nodes] == list(range(len(network.listed)))
    assert {"1×16×16×8", "2.000 ms", "3×3  stride 2"} <= set(root.itertext())
    assert nodes[network.positions[stem.id]].find("{*}rect").get("stroke") == heat(1)


def test_names_stay_text():
    network = small_classifier()
    name = '</text><script>alert("x")</script>&'
    renamed = replace(find_layer(network, "stem"), name=name + "\0\udc80")
    root = ElementTree.fromstring(to_svg(network.with_layers(renamed)).encode())
    assert not root.findall(".//{*}script")
    assert name + "��" in set(root.itertext())


def test_of_names_that_tflite_joined_the_first_is_shown():
    network = small_classifier()
    stem = replace(find_layer(network, "stem"), name="block/depthwise;other/conv")
    assert caption(network.with_layers(stem), stem.id).name == "block/depthwise"


def test_weights_of_the_wrong_rank_give_no_kernel():
    net = SeededBuilder()
    x, flat = net.input((1, 8, 8, 3)), net.input((1, 3))
    convolution = net.add(Convolution2d(stride=(2, 2)), x, flat)
    assert caption(net.returning(convolution), convolution.layer).detail == "stride 2"
