from dataclasses import replace

import numpy as np
import pytest

from atrous.schema import ModelError, Network
from atrous.schema.formats.padding_names import name_paddings
from atrous.schema.ir.dynamic_dims import bind
from atrous.schema.ir.graph import Port
from atrous.schema.ir.selection import find_layer, find_layers
from atrous.schema.layers import catalogue
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.geometry import Layout, NamedPadding
from atrous.schema.layers.indexing import StridedSlice
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.shapes import Shape
from atrous.schema.tensors import INT8, Quantization, Symbol, symbol_names
from support.networks import SeededBuilder, small_classifier


def changed(network, name, **parameters):
    layer = find_layer(network, name)
    return network.with_layers(replace(layer, op=replace(layer.op, **parameters)))


def test_an_edit_leaves_the_old_network_alone_and_shares_the_rest():
    before = small_classifier()
    after = changed(before, "reduce", stride=(1, 1))
    port = find_layer(before, "reduce").port()
    assert (before.info(port).shape, after.info(port).shape) == ((1, 8, 8, 16), (1, 16, 16, 16))
    assert sum(before[each] is not after[each] for each in before.layers) == 1


def test_a_fault_is_one_problem_and_hides_the_shapes_behind_it():
    network = changed(small_classifier(), "depthwise", dilation=(0, 1))
    (problem,) = network.analysis.problems
    assert network[problem.layer].name == "depthwise"
    assert network.outputs[0].shape is None
    assert network.with_layers(*problem.fix.layers).outputs[0].shape == (1, 10)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda network: None, "not connected"),
        (lambda network: Port(-1), "does not exist"),
        (lambda network: find_layer(network, "softmax").port(), "cycle"),
    ],
)
def test_broken_connections_are_problems(source, message):
    network = small_classifier()
    broken = replace(find_layer(network, "stem_relu"), inputs=(source(network),))
    with pytest.raises(ModelError, match=message):
        network.with_layers(broken).require_valid()


def test_a_long_chain_stored_backwards_is_ordered_without_recursion():
    net = SeededBuilder()
    x = net.input((1, 4))
    for _ in range(5000):
        x = net.add(Activation(), x)
    forwards = net.returning(x)
    backwards = Network.of(reversed(forwards.layers.values()))
    assert backwards.order == forwards.order
    assert backwards.outputs[0].shape == (1, 4)


def test_a_computed_shape_follows_a_symbolic_size():
    net = SeededBuilder()
    x = net.input((Symbol("N", 2), 3, 4))
    batch = net.add(StridedSlice((0,), (1,)), net.add(Shape(), x))
    shape = net.add(Concat(), batch, net.constant(np.array([-1], np.int32)))
    network = net.returning(net.add(Reshape(), x, shape), net.add(Activation(), x))
    flat, same = bind(network, {"N": 5}).outputs
    assert flat.shape == (5, 12)
    assert symbol_names(same.shape) == ("N", None, None)
    assert not any(symbol_names(bind(network, {"N": 2}, fix=True).outputs[1].shape))


def test_layers_are_found_by_name_position_or_glob():
    network = small_classifier()
    assert find_layer(network, "@1").name == "stem"  # its weights are not counted
    assert len(find_layers(network, "*_relu")) == 4
    for pattern, message in (
        ("stme", "did you mean 'stem'"),
        ("@99", "last is @15"),
        ("s*", "matches 3"),
    ):
        with pytest.raises(ModelError, match=message):
            find_layer(network, pattern)


@pytest.mark.parametrize("kind", catalogue().values(), ids=catalogue())
def test_every_declaration_describes_itself(kind):
    assert not kind.__doc__.startswith(f"{kind.__name__}(")
    for name, parameter in parameters_of(kind).items():
        assert parameter.parse(format_value(getattr(kind(), name))) == getattr(kind(), name)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("stride", "2", (2, 2)),
        ("stride", " 2, 1 ", (2, 1)),
        ("dilation", "3x2", (3, 2)),
        ("padding", "[1;2;3;4]", (1, 2, 3, 4)),
        ("padding", "SAME", NamedPadding.SAME),
        ("padding", "centered", NamedPadding.CENTRED),
        ("layout", "nchw", Layout.NCHW),
    ],
)
def test_values_are_read_as_people_type_them(name, text, value):
    assert parameters_of(Convolution2d)[name].parse(text) == value


@pytest.mark.parametrize(
    ("name", "text"), [("stride", "1,2,3"), ("stride", "1.5"), ("padding", "1,2"), ("layout", "1")]
)
def test_other_values_are_refused_with_what_is_expected(name, text):
    with pytest.raises(ModelError, match=f"{name} takes .*, not '{text}'"):
        parameters_of(Convolution2d)[name].parse(text)


@pytest.mark.parametrize(
    ("kernel", "stride", "numbers", "preferred", "name"),
    [
        (1, 1, (0, 0, 0, 0), "same", "valid"),
        (3, 1, (1, 1, 1, 1), "same", "same"),
        (3, 1, (1, 1, 1, 1), "centred", "centred"),
        (3, 2, (1, 1, 1, 1), "same", "centred"),
        (3, 2, (0, 1, 0, 1), "centred", "same"),
        (3, 1, (2, 0, 0, 0), "same", (2, 0, 0, 0)),
    ],
)
def test_stored_paddings_get_their_names(kernel, stride, numbers, preferred, name):
    net = SeededBuilder()
    x = net.conv(net.input((1, 8, 8, 2)), 2, 2, kernel, "c", stride=(stride,) * 2, padding=numbers)
    named = name_paddings(net.returning(x), NamedPadding(preferred))
    assert find_layer(named, "c").op.padding == name


def test_quantizing_rounds_halves_away_from_zero_and_saturates():
    real, halves = np.array([-1000, -1.25, 0.25, 1.25, 1000], "f"), Quantization.per_tensor(0.5, 1)
    assert halves.quantize(real, INT8).tolist() == [-128, -2, 2, 4, 127]
    assert halves.quantize(real, INT8, ties_to_even=True).tolist() == [-128, -1, 1, 3, 127]
