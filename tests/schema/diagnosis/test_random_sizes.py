"""One random network is built at two sizes. The first, resized, must be the second or warn."""

import random

import numpy as np
import pytest

from atrous.engine.inputs import sample_inputs
from atrous.schema import find_problems
from atrous.schema.diagnosis.sizes import RULES
from atrous.schema.layers import catalogue
from atrous.schema.layers.blocks import BatchToSpaceNd
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.indexing import Slice
from atrous.schema.layers.joining import Concat, Pad, Splitter
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.operation import Role
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reshaping import Reshape, Transpose
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import BroadcastTo, Tile
from support.editing import edited, run
from support.networks import SeededBuilder

ADD, MUL = ElementwiseBinary(), ElementwiseBinary(Binary.MUL)
C = 4


def tokens(net, x, n, h, w):
    y = net.add(Transpose((0, 2, 1)), net.add(Reshape((n, h * w, C)), x))
    y = net.add(Reshape((n, C, h, w)), net.add(Softmax(), y))
    return net.add(Transpose((0, 2, 3, 1)), y)


def columns_first(net, x, n, h, w):
    y = net.add(Reshape((n, w * h, C)), net.add(Transpose((0, 2, 1, 3)), x))
    return net.add(Transpose((0, 2, 1, 3)), net.add(Reshape((n, w, h, C)), y))


def rows_in_batch(net, x, n, h, w):
    y = net.add(FullyConnected(), net.add(Reshape((n * h * w, C)), x), net.weights(C, C))
    return net.add(Reshape((n, h, w, C)), y)


def attention(net, x, n, h, w):
    y = net.add(Transpose((0, 2, 1, 3)), net.add(Reshape((n, h * w, 2, C // 2)), x))
    y = net.add(Reshape((n * 2, h * w, C // 2)), y)
    y = net.add(BatchMatMul(), net.add(Softmax(), net.add(BatchMatMul(transpose_y=True), y, y)), y)
    y = net.add(Transpose((0, 2, 1, 3)), net.add(Reshape((n, 2, h * w, C // 2)), y))
    return net.add(Reshape((n, h, w, C)), y)


def class_token(net, x, n, h, w):
    token = net.add(BroadcastTo((n, 1, C)), net.weights(1, 1, C))
    y = net.add(Softmax(axis=1), net.add(Concat(1), token, net.add(Reshape((n, h * w, C)), x)))
    return net.add(Reshape((n, h, w, C)), net.add(Slice((0, 1, 0), (n, h * w, C)), y))


def windows(net, x, n, h, w):
    rows, columns = -(-h // 5), -(-w // 5)
    y = net.add(Pad((0, 0, 0, rows * 5 - h, 0, columns * 5 - w, 0, 0)), x)
    y = net.add(Transpose((0, 1, 3, 2, 4, 5)), net.add(Reshape((n, rows, 5, columns, 5, C)), y))
    y = net.add(ADD, net.add(Reshape((n * rows * columns, 25, C)), y), net.weights(25, 1))
    y = net.add(Reshape((n, rows, columns, 5, 5, C)), net.add(Softmax(axis=1), y))
    y = net.add(Reshape((n, rows * 5, columns * 5, C)), net.add(Transpose((0, 1, 3, 2, 4, 5)), y))
    return net.add(Slice((0, 0, 0, 0), (n, h, w, C)), y)


def excitation(net, x, n, h, w):
    y = net.conv(net.add(Pooling2d((h, w), size=(h, w), kind=PoolKind.AVERAGE), x), C, C, 1)
    return net.add(MUL, net.add(Tile((1, h, w, 1)), y), x)


def hourglass(net, x, n, h, w):
    return net.add(ADD, net.add(Resize((h, w)), net.conv(x, C, C, stride=(2, 2))), x)


def two_levels(net, x, n, h, w):
    small = -(-h // 2) * -(-w // 2)
    parts = (
        net.add(Reshape((n, small, C)), net.conv(x, C, C, stride=(2, 2))),
        net.add(Reshape((n, h * w, C)), x),
    )
    y = net.add(Softmax(axis=1), net.add(Concat(1), *parts))
    split = net.add(Splitter(1, (small, h * w)), y)
    net.update(split.layer, outputs=net[split.layer].outputs * 2)
    return net.add(Reshape((n, h, w, C)), split._replace(output=1))


def shuffle(net, x, n, h, w):
    y = net.add(Transpose((0, 1, 2, 4, 3)), net.add(Reshape((n, h, w, 2, C // 2)), x))
    return net.add(Reshape((n, h, w, C)), y)


def grid(net, x, n, h, w):
    table = np.mgrid[:h, :w].transpose(1, 2, 0) / [h - 1, w - 1]
    places = net.constant(np.float32(np.broadcast_to(table, (n, h, w, 2))))
    return net.conv(net.add(Concat(3), x, places), C + 2, C, 1)


def margins(net, x, n, h, w):
    return net.add(Slice((0, 1, 0, 0), (n, h - 2, w - 1, C)), x)


def upper_half(net, x, n, h, w):
    return net.add(Concat(1), x, net.add(Slice((0, 0, 0, 0), (n, h // 2, w, C)), x))


def fixed_rows(net, x, n, h, w):
    return net.add(Concat(1), x, net.add(Slice((0, 0, 0, 0), (n, 4, w, C)), x))


def doubled(net, x, n, h, w):
    return net.conv(net.add(Resize((2 * h, 2 * w)), x), C, C, stride=(2, 2))


# Those that only the second size tells from another reading may warn.
CERTAIN = [tokens, columns_first, rows_in_batch, attention, class_token, windows, excitation]
CERTAIN += [hourglass, two_levels, shuffle, grid, margins]
UNCERTAIN = [upper_half, fixed_rows, doubled]


def built(blocks, shape):
    net = SeededBuilder()
    x = net.conv(net.input((*shape, 3)), 3, C, stride=(2, 2))
    for block in blocks:
        x = block(net, x, *net.info(x).shape[:3])
    return net.returning(x)


def sizes(chance):
    """Two sizes: unrelated, swapped, of equal area, or with another batch alone."""
    first = n, h, w = 1, 4 * chance.randint(4, 7), 2 * chance.randint(8, 13)
    other = chance.choice((1, 2)), chance.randint(17, 30), chance.randint(17, 30)
    return first, chance.choice([other, other, (n, w, h), (n, h // 2 + 4, w * 2), (3, h, w)])


def check(blocks, first, second, text):
    network = edited(built(blocks, first), f"input-shape {text},3", "fix")
    wanted = built(blocks, second)
    problems = find_problems(network)
    assert all(each.warning for each in problems), [each.message for each in problems]
    inputs = sample_inputs(wanted)
    if problems:
        assert set(blocks) & {*UNCERTAIN, windows}, problems
        return
    np.testing.assert_allclose(run(network, inputs)[0], run(wanted, inputs)[0], atol=1e-4)


@pytest.mark.parametrize("seed", range(75))
def test_a_resized_network_is_the_one_built_at_that_size(seed):
    chance = random.Random(seed)
    blocks = chance.choices(CERTAIN + UNCERTAIN * (seed % 3 == 0), k=4)
    first, second = sizes(chance)
    check(blocks, first, second, ",".join(map(str, second)))


@pytest.mark.parametrize("seed", range(40))
def test_a_network_made_dynamic_runs_as_the_one_built_at_another_size(seed):
    chance = random.Random(seed)
    blocks = chance.choices(CERTAIN, k=3)
    first, second = sizes(chance)
    if windows in blocks:  # a padding of zero is not known to be one to whole windows
        first = (1, 24, 26)
    network, wanted = (
        edited(built(blocks, first), "input-shape n,h,w,3", "fix"),
        built(blocks, second),
    )
    problems, inputs = find_problems(network), sample_inputs(wanted)
    assert all(each.warning for each in problems), [each.message for each in problems]
    assert windows in blocks or not problems
    np.testing.assert_allclose(run(network, inputs)[0], run(wanted, inputs)[0], atol=1e-4)


def test_every_layer_type_with_sizes_among_its_parameters_has_a_rule():
    sizes = {"shape", "size", "sizes", "multiples", "pads", "crops", "begin", "k"}
    holding = {
        kind
        for kind, slot in ((kind, slot) for kind in catalogue().values() for slot in kind.slots)
        if slot.role is Role.DYNAMIC and slot.name in sizes
    }
    # The rule for SpaceToBatch repairs its BatchToSpace.
    assert {kind for kind in holding if not issubclass(kind, tuple(RULES))} == {BatchToSpaceNd}
