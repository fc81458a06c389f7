import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from atrous.schema import Network, load
from atrous.schema.drawing.drawing import NODE_HEIGHT, NODE_WIDTH, ROW_PITCH, Point
from atrous.schema.drawing.incremental import follow_edit
from atrous.schema.drawing.layered import lay_out
from atrous.schema.edits import commands
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Use
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.elementwise import ElementwiseBinary
from support.graphs import FAMILIES, dense, residual
from support.networks import SeededBuilder, small_classifier
from support.shared import MODELS, needs_shared


def assert_tidy(drawing):
    """No two nodes overlap, and no wire runs down through a node."""
    x, y = np.array([drawing.places[node] for node in drawing.diagram.nodes]).T
    overlaps = (abs(x - x[:, None]) < NODE_WIDTH) & (abs(y - y[:, None]) < NODE_HEIGHT)
    assert overlaps.sum() == len(x)
    for wire in drawing.wires:
        for start, end in itertools.pairwise(wire.points):
            if start.x == end.x and start.y < end.y:
                level = (y < end.y) & (y + NODE_HEIGHT > start.y)
                assert not (level & (abs(x - start.x) < NODE_WIDTH / 2)).any()


def place(drawing, network, name):
    return drawing.places[find_layer(network, name).id]


def random_network(seed):
    chance, net = random.Random(seed), SeededBuilder()
    ports = [net.input((1, 4), name=f"in{index}") for index in range(chance.randint(1, 3))]
    for index in range(chance.randint(1, 60)):
        inputs = [chance.choice(ports[-chance.choice((1, 3, 30)) :]) for _ in range(2)]
        if chance.random() < 0.1:
            inputs[1] = net.add(Activation(), net.weights(1, 4))
        op, count = chance.choice([(Activation(), 1), (ElementwiseBinary(), 2)])
        ports.append(net.add(op, *inputs[:count], name=f"n{index}"))
    return net.returning(ports[-1], chance.choice(ports))


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_reads_downwards_without_overlaps(seed):
    drawing = lay_out(random_network(seed))
    assert_tidy(drawing)
    assert all(wire.points[0].y < wire.points[-1].y for wire in drawing.wires)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_main_path_is_one_straight_line(family):
    network = FAMILIES[family](200)
    drawing = lay_out(network)
    assert_tidy(drawing)
    places = [drawing.places[node] for node in drawing.diagram.nodes]
    assert sorted(each.y for each in places if each.x == 0) == sorted({each.y for each in places})


@needs_shared
@pytest.mark.parametrize("name", ["deeplabv3_257_f32", "ssd_mobilenet_v1_uint8"])
def test_real_backbones_lie_on_the_spine(name):
    network = load(MODELS / f"{name}.tflite")
    drawing = lay_out(network)
    assert_tidy(drawing)
    backbone = [each for each in network.listed if isinstance(each.op, DepthwiseConvolution2d)]
    assert {drawing.places[each.id].x for each in backbone} == {0}
    left, _, right, _ = drawing.bounds
    assert right - left < 10 * NODE_WIDTH


def test_the_readers_of_a_tensor_share_one_trunk():
    drawing = lay_out(dense(100))
    lanes = {(link.port, x) for link, x in drawing.lanes.items()}
    assert len(lanes) == len({port for port, _ in lanes}) < len(drawing.lanes) / 4


def test_a_chain_far_longer_than_the_recursion_limit():
    assert lay_out(residual(3000)).bounds[3] > 3000 * ROW_PITCH


def test_weights_fold_into_their_layer_and_computed_constants_sink_to_their_reader():
    net = SeededBuilder()
    stored = net.constant(np.ones((4, 1, 1, 4), np.float16))
    weights = net.add(Dequantize(), stored)
    x = net.add(Convolution2d(), net.input((1, 4, 4, 4)), weights, name="conv")
    x = net.relu6(net.relu6(x))
    table = net.add(Activation(), net.weights(4), name="table")
    network = net.returning(net.add(ElementwiseBinary(), x, table, name="add"))
    drawing = lay_out(network)
    hosts = {drawing.diagram.node_for(port.layer) for port in (stored, weights)}
    assert hosts == {find_layer(network, "conv").id}
    assert place(drawing, network, "table").y == place(drawing, network, "add").y - ROW_PITCH


def test_a_cycle_and_an_empty_network_are_drawn_too():
    network = small_classifier()
    builder = Builder(network)
    builder.connect(Use(find_layer(network, "expand").id, 0), find_layer(network, "add").port())
    assert_tidy(lay_out(builder.finish()))
    assert lay_out(Network()).wires == ()


def test_a_parameter_edit_keeps_the_very_same_drawing():
    network = small_classifier()
    drawing = lay_out(network)
    edited = commands.SetParameters(("depthwise",), ("dilation=2",)).apply(network)
    assert follow_edit(drawing, edited) is drawing


@pytest.mark.parametrize(
    "step",
    [
        commands.SetParameters(("depthwise",), ("layout=NCHW",)),
        commands.Insert("Activation", "expand"),
        commands.Remove(("expand_relu",)),
        commands.Connect("stem_relu", "reduce"),
        commands.MarkOutput("project"),
        commands.Duplicate(("expand", "expand_relu")),
    ],
    ids=lambda step: step.verb,
)
def test_structural_edits_and_their_undoing_move_nothing(step):
    network = small_classifier()
    before = lay_out(network)
    after = follow_edit(before, step.apply(network))
    undone = follow_edit(after, network)
    assert after.diagram != before.diagram
    for drawing in (after, undone):
        assert_tidy(drawing)
        assert all(drawing.places[node] == before.places[node] for node in before.diagram.nodes)


def test_a_loose_layer_goes_where_the_user_is_looking():
    network = small_classifier()
    builder = Builder(network)
    new = builder.add(Activation()).layer
    drawing = follow_edit(lay_out(network), builder.finish(), Point(900, 5 * ROW_PITCH))
    assert drawing.places[new] == (900, 5 * ROW_PITCH)


def test_a_network_with_nothing_in_common_is_laid_out_afresh():
    other = residual(9)
    assert follow_edit(lay_out(small_classifier()), other).places == lay_out(other).places


def test_a_connection_to_a_missing_output_is_still_drawn():
    network = small_classifier()
    reader = find_layer(network, "softmax")
    broken = replace(reader, inputs=(reader.inputs[0]._replace(output=3),))
    assert len(lay_out(network.with_layers(broken)).wires) == len(lay_out(network).wires)
