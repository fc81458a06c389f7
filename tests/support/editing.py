"""What the tests of edits share."""

import numpy as np

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema import load, save
from atrous.schema.diagnosis import find_problems
from atrous.schema.edits.commands import parse_command
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.resize import Coordinates, Resize
from support.compare import assert_outputs_close
from support.networks import SeededBuilder
from support.onnx_models import run_in_onnxruntime
from support.shared import run_in_armnn
from support.tflite_models import run_in_litert


def edited(network, *lines):
    """The network after steps spelt as in a recipe."""
    for line in lines:
        network = parse_command(line.split()).apply(network)
    return network


def run(network, inputs=None):
    return Session(network, "reference").run(sample_inputs(network) if inputs is None else inputs)


def value_of(network, name):
    port = find_layer(network, name).port()
    session = Session(network, "reference", keep=[port])
    session.run(sample_inputs(network))
    return session.tensor(port)


def assert_same_results(before, after, **tolerances):
    assert_outputs_close(run(after), run(before), **tolerances)


def run_in_own_runtime(path, inputs, release="23.08"):
    if path.suffix == ".armnn":
        return run_in_armnn(path, release, load(path), inputs)
    if path.suffix == ".onnx":
        return run_in_onnxruntime(path, inputs)
    return run_in_litert(path, inputs)


def assert_exports_rightly(network, path, **tolerances):
    save(network, path)
    inputs = sample_inputs(network)
    expected = run(network, inputs)
    actual = run_in_own_runtime(path, inputs)
    assert [each.shape or (1,) for each in actual] == [each.shape or (1,) for each in expected]
    actual = [np.reshape(got, wanted.shape) for got, wanted in zip(actual, expected, strict=True)]
    assert_outputs_close(actual, expected, **{"float32": 1e-4, **tolerances})


def through(network, path):
    """The network as a file of this format gives it back."""
    save(network, path)
    return load(path)


def types(network):
    return [layer.op.type_name for layer in network.listed]


def id_of(network, name):
    return find_layer(network, name).id


def op_of(network, name):
    return find_layer(network, name).op


def shape_of(network, name):
    return network.info(find_layer(network, name).port()).shape


def problems_by_name(network, target=None):
    return {network[each.layer].name: each for each in find_problems(network, target)}


def residual_network(size=16, padding=NamedPadding.SAME):
    """Two strided blocks with shortcuts, a pool of fixed size and a dense head."""
    net = SeededBuilder()
    x = net.conv(net.input((1, size, size, 3), name="input"), 3, 4, name="stem", padding=padding)
    for block in "ab":
        y = net.conv(x, 4, 4, name=f"{block}_down", stride=(2, 2), padding=padding)
        y = net.depthwise(net.relu6(y, f"{block}_relu"), 4, name=f"{block}_mix", padding=padding)
        shortcut = net.conv(x, 4, 4, 1, name=f"{block}_shortcut", stride=(2, 2))
        x = net.add(ElementwiseBinary(), shortcut, y, name=f"{block}_add")
    side = -(-size // 4)
    pool = Pooling2d(kind=PoolKind.AVERAGE, size=(side, side), stride=(side, side))
    x = net.add(Reshape((-1, 4)), net.add(pool, x, name="pool"), name="flatten")
    return net.returning(net.add(FullyConnected(), x, net.weights(3, 4), name="dense"))


def segmenter():
    """DeepLab in small: a dilated backbone, a pooled branch, and a resize to the input's size."""
    net = SeededBuilder()
    x = net.conv(net.input((1, 17, 17, 3), name="input"), 3, 4, name="stem", stride=(2, 2))
    x = net.depthwise(net.relu6(x, "relu"), 4, name="down", stride=(2, 2))
    x = net.depthwise(net.conv(x, 4, 6, name="plain"), 6, name="dilated", dilation=(2, 2))
    pooled = net.add(Pooling2d(kind=PoolKind.AVERAGE, size=(5, 5), stride=(5, 5)), x, name="pool")
    corners = Coordinates.ALIGN_CORNERS
    spread = net.add(Resize((5, 5), coordinates=corners), pooled, name="spread")
    x = net.conv(net.add(Concat(3), spread, x, name="concat"), 12, 2, 1, name="classify")
    return net.returning(net.add(Resize((17, 17), coordinates=corners), x, name="upsample"))
