import itertools
import random
from collections import defaultdict

import pytest

from atrous.schema import load
from atrous.schema.drawing.captions import caption
from atrous.schema.drawing.drawing import LANE_GAP, NODE_HEIGHT, NODE_WIDTH
from atrous.schema.drawing.layered import lay_out
from atrous.schema.drawing.outline import Outline
from atrous.schema.edits import commands
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.shapes import Shape
from support.graphs import FAMILIES, staged
from support.networks import SeededBuilder
from support.shared import SHARED, needs_shared


def silu(net, x):
    return net.add(ElementwiseBinary(Binary.MUL), x, net.add(Activation(Function.SIGMOID), x))


def words(network, diagram):
    captions = (caption(network, node, diagram) for node in diagram.nodes)
    return [f"{each.title} {each.tag}".strip() for each in captions]


def detector():
    net = SeededBuilder()
    x = silu(net, net.conv(net.input((1, 8, 8, 3)), 3, 4, name="conv"))
    y = net.conv(x, 4, 4)
    x = silu(net, net.add(ElementwiseBinary(), y, net.relu6(y)))
    return net.returning(net.add(Reshape(()), x, net.add(Shape(), x)))


def test_activations_composites_and_shape_arithmetic_merge():
    network = detector()
    diagram = Outline(network, merged=True).diagram(())
    titles = ["Input", "Conv2d SiLU", "Conv2d", "ReLU6", "Add", "SiLU", "Reshape", "Output"]
    assert words(network, diagram) == titles
    assert {diagram.node_for(layer) for layer in network.layers} == set(diagram.nodes)
    assert len(diagram.links) == len(titles)
    assert len(Outline(network, merged=False).diagram(()).nodes) == len(network.listed)


def test_composites_stay_whole_behind_an_error():
    broken = commands.SetParameters(("conv",), ("stride=0",)).apply(detector())
    assert broken.has_errors
    assert "SiLU" in words(broken, Outline(broken, merged=True).diagram(()))


def assert_frames_hold_only_their_own(drawing):
    for name, (left, top, right, bottom) in drawing.frames.items():
        for node in drawing.diagram.nodes:
            x, y = drawing.places[node]
            meets = left - NODE_WIDTH / 2 < x < right + NODE_WIDTH / 2
            meets = meets and top - NODE_HEIGHT < y < bottom
            assert meets == (name in drawing.diagram.frames.get(node, ()))


@pytest.mark.parametrize(
    "make", [*FAMILIES.values(), lambda _: staged()], ids=[*FAMILIES, "staged"]
)
def test_any_blocks_closed_keep_every_connection_and_read_downwards(make):
    network, chance = make(120), random.Random(0)
    outline = Outline(network, merged=True)
    for share in (0, 0.3, 0.6, 1):
        diagram = outline.diagram({name for name in outline.members if chance.random() < share})
        drawing = lay_out(network, diagram)
        wanted = {
            (diagram.node_for(port.layer), diagram.node_for(use.layer))
            for port, uses in network.uses.items()
            for use in uses
        }
        assert {link[2:] for link in diagram.links} == {(a, b) for a, b in wanted if a != b}
        assert all(wire.points[0].y < wire.points[-1].y for wire in drawing.wires)
        assert_frames_hold_only_their_own(drawing)


@needs_shared
@pytest.mark.parametrize("name", ["yolov8n_int8_224.tflite", "mobilevit_xxs.onnx"])
def test_real_models_open_as_a_few_nodes(name):
    network = load(SHARED / "zoo" / name)
    outline = Outline(network, merged=True)
    assert 8 < len(outline.diagram(outline.closed_at_first()).nodes) <= 40
    assert_frames_hold_only_their_own(lay_out(network, outline.diagram(())))


def test_wires_between_the_same_closed_blocks_run_side_by_side():
    network = FAMILIES["unet"](400)
    outline = Outline(network, merged=True)
    drawing = lay_out(network, outline.diagram(outline.closed_at_first()))
    ribbons = defaultdict(list)
    for link, x in drawing.lanes.items():
        ribbons[link.source, link.target].append(x)
    widest = sorted(max(ribbons.values(), key=len))
    assert len(widest) > 3
    assert {right - left for left, right in itertools.pairwise(widest)} == {LANE_GAP}
    assert min(map(abs, widest)) >= NODE_WIDTH / 2
    runs = [
        (x, drawing.places[a].y, drawing.places[b].y) for (*_, a, b), x in drawing.lanes.items()
    ]
    for (x, top, bottom), (other, above, below) in itertools.combinations(runs, 2):
        assert abs(x - other) >= LANE_GAP or bottom <= above or below <= top
