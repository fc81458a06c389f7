"""Cutting a network, and the layout, type and normalization of its inputs and outputs."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from atrous.app.cli import main
from atrous.engine import Normalization, read_inputs
from atrous.engine.accuracy.input_adaptation import adapt_inputs
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, load, save
from atrous.schema.edits import CutAfter, FoldPreprocessing, MarkOutput
from atrous.schema.edits.command import EditContext
from atrous.schema.edits.references import reference
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.joining import Pad, PadMode
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import INT8, UINT8
from support.compare import assert_outputs_close
from support.editing import (
    assert_exports_rightly,
    edited,
    run,
    run_in_own_runtime,
    segmenter,
    through,
    types,
    value_of,
)
from support.networks import SeededBuilder, small_classifier
from support.random_networks import quantized
from support.shared import SHARED, needs_shared

FORMATS = ["tflite", "onnx"]
VALID = {"padding": NamedPadding.VALID}


def test_cutting_leaves_those_outputs_in_that_order(tmp_path):
    network = small_classifier()
    cut = edited(network, "cut-after add stem")
    assert [layer.name for layer in cut.listed if layer.outputs][-1] == "add"
    assert [each.binding_id for each in cut.outputs] == [0, 1]
    assert_outputs_close(run(cut), [value_of(network, "add"), value_of(network, "stem")], float32=0)
    assert_exports_rightly(cut, tmp_path / "cut.tflite")
    assert edited(network, "cut-after softmax") is network


def test_an_onnx_model_becomes_a_tflite_file_without_transposes(tmp_path):
    nhwc = segmenter()
    nchw = through(edited(nhwc, "io-layout nchw"), tmp_path / "m.onnx")
    assert (nchw.inputs[0].shape, nchw.outputs[0].shape) == ((1, 3, 17, 17), (1, 2, 17, 17))
    assert "Transpose" not in types(nchw)

    back = through(edited(nchw, "io-layout NHWC"), tmp_path / "m.tflite")

    assert "Transpose" not in types(back)
    assert [each.name for each in (*back.inputs, *back.outputs)] == ["input", "output"]
    results = run_in_own_runtime(tmp_path / "m.tflite", sample_inputs(nhwc))
    assert_outputs_close(results, run(nhwc), float32=1e-4)


def test_a_layout_can_be_taken_back_and_is_not_applied_twice():
    network = segmenter()
    there = edited(network, "io-layout NCHW")
    assert edited(there, "io-layout NCHW") is there
    assert types(edited(there, "io-layout NHWC")) == types(network)


def test_an_output_that_is_no_image_keeps_its_shape():
    net = SeededBuilder()
    x = net.conv(net.input((1, 6, 6, 3)), 3, 4)
    network = edited(net.returning(net.add(Reshape((1, 36, 1, 4)), x)), "io-layout NCHW")
    assert (network.inputs[0].shape, network.outputs[0].shape) == ((1, 3, 6, 6), (1, 36, 1, 4))


def real_results(network, x):
    given = network.info(network.input_layers[0].port())
    [y] = run(network, [given.from_real(x)])
    return network.info(network.output_layers[0].input(0)).to_real(y)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("stored", [INT8, UINT8])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_a_type_keeps_the_real_values(stored, dtype, suffix, tmp_path):
    network = quantized(small_classifier(8), stored)
    x = network.info(network.input_layers[0].port()).to_real(sample_inputs(network)[0])

    changed = edited(network, "io-type FLOAT32", f"io-type {dtype}")

    assert {each.dtype.name for each in (*changed.inputs, *changed.outputs)} == {dtype}
    assert len(changed.listed) == len(network.listed) + 2 * (stored != dtype)
    np.testing.assert_array_equal(real_results(changed, x), real_results(network, x))
    assert_exports_rightly(changed, tmp_path / f"m.{suffix}", float32=0.02)


def test_a_type_is_found_behind_transposes():
    network = quantized(segmenter(), INT8)
    changed = edited(network, "io-type float32", "io-layout NCHW", "io-type int8", "io-layout NHWC")
    assert types(changed) == types(network)
    assert_outputs_close(run(changed), run(network))


def test_a_float_network_has_no_scale_to_give():
    with pytest.raises(ModelError, match=r"input.*no scale is known.*quantize the network first"):
        edited(small_classifier(), "io-type uint8")


def padded(net, x, mode):
    return net.conv(net.add(Pad(mode=mode), x), 3, 4, **VALID)


def dense(net, x):
    return net.add(FullyConnected(), net.add(Reshape((1, 192)), x), net.weights(4, 192, fan_in=192))


# The first layers, and how many layers "signed" and "imagenet" add to them.
FIRST_LAYERS = {
    "valid": (lambda net, x: net.conv(x, 3, 4, **VALID), 0, 0),
    "same": (lambda net, x: net.conv(x, 3, 4), 1, 1),
    "grouped": (lambda net, x: net.conv(x, 3, 6, groups=3, **VALID), 0, 0),
    "depthwise": (lambda net, x: net.depthwise(x, 6, **VALID), 0, 0),
    "zeros": (lambda net, x: padded(net, x, PadMode.CONSTANT), 1, 1),
    "reflected": (lambda net, x: padded(net, x, PadMode.REFLECT), 0, 0),
    "dense": (dense, 0, 2),
    "activation": (lambda net, x: net.conv(net.relu6(x), 3, 4), 2, 2),
}


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("name", ["unit", "signed", "imagenet"])
@pytest.mark.parametrize("first", FIRST_LAYERS)
def test_a_folded_normalization_is_exact_up_to_the_border(first, name, layout):
    net, (build, signed, imagenet) = SeededBuilder(), FIRST_LAYERS[first]
    network = edited(net.returning(build(net, net.input((1, 8, 8, 3)))), f"io-layout {layout}")
    pixels = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3))
    normalization = Normalization.parse(name)
    order = (0, 3, 1, 2) if layout == "NCHW" else (0, 1, 2, 3)
    normalized = (pixels - np.array(normalization.mean)) / normalization.deviation

    folded, report = FoldPreprocessing(name).run(network, EditContext(network))

    inputs = ([each.transpose(order).astype(np.float32)] for each in (pixels, normalized))
    assert_outputs_close(run(folded, next(inputs)), run(network, next(inputs)), float32=1e-5)
    added = {"unit": int(first == "activation"), "signed": signed, "imagenet": imagenet}[name]
    assert sum(kind == "ElementwiseBinary" for kind in types(folded)) == added
    assert any("stays" in line for line in report.lines()) == bool(added)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_float_network_takes_a_cameras_bytes(suffix, tmp_path):
    network, path = segmenter(), tmp_path / f"m.{suffix}"
    save(edited(network, "fold-preprocessing signed", "io-type uint8"), path)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 17, 17, 3), np.uint8)
    assert load(path).inputs[0].dtype == UINT8
    expected = run(network, [np.float32(pixels / 127.5 - 1)])
    assert_outputs_close(run_in_own_runtime(path, [pixels]), expected, float32=1e-4)


def test_the_folded_network_gets_the_same_picture_as_its_baseline(tmp_path):
    network, path = segmenter(), tmp_path / "picture.png"
    folded = edited(network, "fold-preprocessing imagenet")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (17, 17, 3), np.uint8)).save(path)
    inputs = read_inputs(network, path, "imagenet")
    for same in (read_inputs(folded, path, "imagenet"), adapt_inputs(inputs, network, folded)):
        assert_outputs_close(run(folded, same), run(network, inputs), float32=1e-4)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["fold-preprocessing unit"] * 2, "takes pixels already"),
        (["fold-preprocessing 1,2,3,4/5"], "3 channels, but the normalization is for 4"),
        (["fold-preprocessing bright"], "no normalization"),
        (["extract dense softmax", "fold-preprocessing unit"], "no image input"),
        (["extract dense softmax", "io-layout NCHW"], "no input or output is known to be an image"),
        (["io-type int4"], "float32, int8, uint8"),
    ],
)
def test_refusals(lines, message):
    with pytest.raises(ModelError, match=message):
        edited(small_classifier(), *lines)


@pytest.mark.parametrize("type_first", [True, False])
def test_a_type_and_quantization_combine_in_either_order(type_first, tmp_path):
    model, result, folder = tmp_path / "m.tflite", tmp_path / "out.tflite", tmp_path / "pictures"
    save(network := segmenter(), model)
    folder.mkdir()
    pictures = np.random.default_rng(0).integers(0, 256, (4, 17, 17, 3), np.uint8)
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    edits = [["--fold-preprocessing", "imagenet", "--quantize", "int8"], ["--io-type", "uint8"]]
    words = [word for edit in edits[:: -1 if type_first else 1] for word in edit]

    assert main(["edit", str(model), "-o", str(result), "--calibration", str(folder), *words]) == 0

    [given], [taken] = load(result).inputs, load(result).outputs
    assert (given.dtype, given.scale, given.zero_point, taken.dtype) == (UINT8, 1, 0, UINT8)
    [stored] = run_in_own_runtime(result, [pictures[:1]])
    [expected] = run(network, read_inputs(network, folder / "0.png", "imagenet"))
    real = (stored.astype(int) - taken.zero_point) * taken.scale
    np.testing.assert_allclose(real, expected, atol=0.1 * np.ptp(expected))


@needs_shared
def test_a_cut_streaming_model_still_updates_its_state(tmp_path):
    network = load(SHARED / "zoo" / "mww_okay_nabu_v2.tflite")
    second = [layer for layer in network.listed if isinstance(layer.op, Weighted)][1]
    cut = CutAfter(reference(network, second.id)).apply(network)
    whole = MarkOutput(reference(network, second.id)).apply(network)
    steps = np.random.default_rng(0).integers(-128, 128, (4, *network.inputs[0].shape), np.int8)

    def last_result(edited_network):
        save(edited_network, tmp_path / "m.tflite")
        interpreter = Interpreter(model_content=(tmp_path / "m.tflite").read_bytes())
        interpreter.allocate_tensors()
        for step in steps:
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], step)
            interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[-1]["index"])

    assert len(cut.listed) < len(network.listed) / 2
    np.testing.assert_array_equal(last_result(cut), last_result(whole))
