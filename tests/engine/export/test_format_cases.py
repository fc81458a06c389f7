"""Faults that other converters have had."""

import numpy as np
import onnx
import pytest

from atrous.engine import Session
from atrous.engine.export import export
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, load, save
from atrous.schema.edits.parameters import apply_settings
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.blocks import BatchToSpaceNd
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.resize import Coordinates, Resize
from support.compare import assert_outputs_close
from support.networks import SeededBuilder
from support.onnx_models import attributes, model_of, run_in_onnxruntime, stored
from support.tflite_models import Model, normal, operators, record, run_in_litert, tree, unpacked

SUFFIXES = ("armnn", "tflite", "onnx")
OUTSIDE = {".tflite": run_in_litert, ".onnx": run_in_onnxruntime}


def assert_gives(path, given, expected):
    expected = [np.asarray(expected, np.float32)]
    assert_outputs_close(Session(load(path)).run([given]), expected)
    if path.suffix in OUTSIDE:
        assert_outputs_close(OUTSIDE[path.suffix](path, [given]), expected)


def convolution_of(network):
    (layer,) = (each for each in network.order if isinstance(each.op, Convolution2d))
    return layer


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_both_dilations_survive_unswapped(suffix, tmp_path):
    net, path = SeededBuilder(), tmp_path / f"model.{suffix}"
    op = Convolution2d(dilation=(2, 4), padding=(2, 2, 4, 4))
    ones = net.constant(np.ones((1, 3, 3, 1), np.float32))
    save(net.returning(net.add(op, net.input((1, 11, 11, 1)), ones)), path)
    given, expected = np.zeros((2, 1, 11, 11, 1), np.float32)
    given[0, 5, 5] = expected[0, 3:8:2, 1:10:4] = 1
    assert convolution_of(load(path)).op.dilation == (2, 4)
    assert_gives(path, given, expected)


def test_a_dilated_same_convolution_has_explicit_pads_in_onnx(tmp_path):
    net, path = SeededBuilder(), tmp_path / "model.onnx"
    network = net.returning(net.conv(net.input((1, 19, 14, 1)), 1, 1, name="conv"))
    export(apply_settings(network, find_layer(network, "conv").id, ["dilation=3,2"]), path)
    (node,) = (each for each in onnx.load(path).graph.node if each.op_type == "Conv")
    assert list(attributes(node)["pads"]) == [3, 2, 3, 2]
    assert run_in_onnxruntime(path, [normal(1, 19, 14, 1)])[0].shape == (1, 19, 14, 1)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_batch_to_space_expands_and_then_crops(suffix, tmp_path):
    net, path, given = SeededBuilder(), tmp_path / f"model.{suffix}", normal(4, 5, 5, 3)
    save(net.returning(net.add(BatchToSpaceNd(crops=(0, 1, 0, 1)), net.input(given.shape))), path)
    whole = given.reshape(2, 2, 5, 5, 3).transpose(2, 0, 3, 1, 4).reshape(1, 10, 10, 3)
    assert_gives(path, given, whole[:, :9, :9])


def int8_convolution(scales):
    model, scales = Model(), np.float32(scales)
    x, y = model.input((1, 5, 5, 3), "int8", 0.02, -3), model.tensor(None, "int8", 0.04, 5)
    weights = model.constant((normal(2, 3, 3, 3) * 40).astype(np.int8), scale=scales)
    bias = model.constant(np.int32([900, -4000]), scale=scales * np.float32(0.02))
    options = record("Conv2DOptions", strideH=1, strideW=1)
    return model, model.add("CONV_2D", [x, weights, bias], options, to=y, version=3)


def test_an_unedited_int8_tflite_keeps_every_bit(tmp_path):
    model, x = int8_convolution([3.1e-8, 0.004])
    y = model.add("LOGISTIC", [x], to=model.tensor(None, "int8", 1 / 256, -128), version=2)
    given = model.saved(tmp_path, y)
    report = export(load(given), tmp_path / "saved.tflite")
    assert report.checks[1].steps <= 1
    assert tree(unpacked(report.path)) == tree(unpacked(given))


def test_nothing_is_added_to_an_unedited_quantized_onnx(tmp_path):
    model = model_of(
        """(uint8[1,3,4,4] x) => (uint8[1,2,4,4] y) {
            xd = DequantizeLinear(x, s, z)  w = DequantizeLinear(wq, s, z)
            c = Conv(xd, w)  y = QuantizeLinear(c, s, z) }""",
        s=0.0213,
        z=np.uint8(121),
        wq=np.arange(100, 142, 7, dtype=np.uint8).reshape(2, 3, 1, 1),
    )
    report = export(load(stored(tmp_path, model)), tmp_path / "saved.onnx")
    assert report.checks[1].steps <= 1
    assert onnx.load(report.path) == model


def test_even_pads_with_a_stride_are_not_taken_for_same(tmp_path):
    graph = (
        "(float[1,1,1,6] x) => (float[1,1,1,3] y) { y = Conv<strides=[1,2], pads=[0,1,0,1]>(x, w) }"
    )
    network = load(stored(tmp_path, model_of(graph, w=np.ones((1, 1, 1, 3), np.float32))))
    save(network, path := tmp_path / "model.tflite")
    assert "PAD" in operators(path)
    assert convolution_of(load(path)).op.padding is NamedPadding.VALID
    assert_gives(path, np.arange(1, 7, dtype=np.float32).reshape(1, 1, 1, 6), [[[[3, 9, 15]]]])


def test_per_channel_weights_reach_armnn_as_they_are(tmp_path):
    model, y = int8_convolution([0.003, 0.007])
    network = load(given := model.saved(tmp_path, y))
    save(network, tmp_path / "model.armnn")
    written = load(tmp_path / "model.armnn")
    for slot in (1, 2):
        old, new = (each.info(convolution_of(each).input(slot)) for each in (network, written))
        assert (new.dtype, new.quantization.axis) == (old.dtype, 0)
        assert new.quantization.scales == old.quantization.scales
        np.testing.assert_array_equal(new.value, old.value)
    inputs = sample_inputs(network)
    assert_outputs_close(Session(written).run(inputs), run_in_litert(given, inputs), steps=1)


def test_a_type_that_armnn_lacks_is_refused_by_name(tmp_path):
    net = SeededBuilder()
    x = net.input((2, 2), np.dtype("uint32"), name="wide")
    network = net.returning(net.add(Reshape(), x, name="wide too"))
    with pytest.raises(ModelError, match=r"layer 'wide.*uint32"):
        export(network, tmp_path / "model.armnn")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (Coordinates.ASYMMETRIC, [0, 2, 4, 4]),
        (Coordinates.HALF_PIXEL, [0, 1, 3, 4]),
        (Coordinates.ALIGN_CORNERS, [0, 4 / 3, 8 / 3, 4]),
    ],
)
def test_a_resize_keeps_its_mode_in_all_six_directions(mode, expected, tmp_path):
    net = SeededBuilder()
    network = net.returning(net.add(Resize((1, 4), coordinates=mode), net.input((1, 1, 2, 1))))
    for suffix in ("armnn", "tflite", "onnx", "armnn", "onnx", "tflite", "armnn"):
        save(network, path := tmp_path / f"model.{suffix}")
        network = load(path)
        assert [each.op.coordinates for each in network.order if isinstance(each.op, Resize)] == [
            mode
        ]
        assert_gives(
            path, np.float32([0, 4]).reshape(1, 1, 2, 1), np.reshape(expected, (1, 1, 4, 1))
        )
