"""Published models: read from .armnn, and converted to it."""

import numpy as np
import pytest

from atrous.engine import Session
from atrous.schema import ModelError, load, save
from atrous.schema.edits.parameters import set_parameters
from support.armnn_files import assert_armnn_loads
from support.compare import assert_outputs_close
from support.shared import MODELS, needs_shared, run_in_armnn, stored_arrays

pytestmark = needs_shared
OWN = sorted(path.name for path in MODELS.glob("*.armnn"))
FOREIGN = sorted(path.name for path in MODELS.glob("*") if path.suffix in (".tflite", ".onnx"))
# Arm NN's reference backend takes seconds over each of these, so they are loaded but not run.
SLOW = ("resnet18", "mobilenet_v2", "deeplab", "ssd", "ultraface")
CONVERSIONS = [(name, "23.08") for name in FOREIGN]
CONVERSIONS += [(name, "20.08") for name in FOREIGN if not name.startswith(SLOW[:3])]


def assert_within_spread(name, actual, expected):
    if "ssd" in name:  # only the best detections are stable
        np.testing.assert_array_equal(actual[1][0, :2], expected[1][0, :2])
        np.testing.assert_allclose(actual[0][0, 0], expected[0][0, 0], atol=0.01)
    else:
        assert_outputs_close(actual, expected, steps=5)


def opened(name):
    network = load(MODELS / name)
    inputs = stored_arrays(MODELS / name, "in", network.inputs)
    return network, inputs, stored_arrays(MODELS / name, "out", network.outputs)


@pytest.mark.parametrize("name", OWN)
def test_model_gives_the_outputs_of_armnn(name):
    network, inputs, expected = opened(name)
    assert_within_spread(name, Session(network).run(inputs), expected)


@pytest.mark.parametrize(("name", "release"), CONVERSIONS)
def test_converted_model_works_in_armnn(name, release, tmp_path):
    network, inputs, expected = opened(name)
    path = tmp_path / "converted.armnn"
    if "ssd" in name and release == "20.08":
        with pytest.raises(ModelError, match=r"DetectionPostProcess.* already suppressed"):
            save(network, path, release)
        return
    save(network, path, release)
    converted = load(path)
    for ours, theirs in zip(
        network.inputs + network.outputs, converted.inputs + converted.outputs, strict=True
    ):
        assert (ours.shape, ours.dtype, ours.binding_id, ours.name) == (
            (theirs.shape, theirs.dtype, theirs.binding_id, theirs.name)
        )
    if any(word in name for word in SLOW):
        assert_armnn_loads(path, release)
        actual = Session(converted).run(inputs)
    else:
        actual = run_in_armnn(path, release, converted, inputs)
    assert_within_spread(name, actual, expected)


def test_edited_dilation_runs_the_same_in_armnn(tmp_path):
    network, inputs, before = opened("deeplabv3_257_f32-armnn.armnn")
    dilated = next(each for each in network.listed if getattr(each.op, "dilation", 0) == (2, 2))
    edited = set_parameters(network, dilated.id, dilation=(3, 5))
    assert save(edited, tmp_path / "edited.armnn") == []
    theirs = run_in_armnn(tmp_path / "edited.armnn", "20.08", edited, inputs)
    assert_outputs_close(Session(edited).run(inputs), theirs, float32=1e-4)
    assert np.abs(theirs[0] - before[0]).max() > 0.1
