"""Every shared model converts to both other formats."""

import numpy as np
import onnx
import pytest

from atrous.engine.accuracy.tolerance import Tolerance, beyond
from atrous.schema import load, save
from atrous.schema.formats import FORMATS
from atrous.schema.layers.reshaping import Reordering
from support.onnx_models import run_in_onnxruntime
from support.shared import MODELS, needs_shared, run_in_armnn, stored_arrays
from support.tflite_models import run, run_in_litert

pytestmark = needs_shared

CONVERSIONS = [
    pytest.param(path, target, id=f"{path.name}-{target}")
    for source in FORMATS
    for path in sorted(MODELS.glob(f"*.{source}"))
    for target in FORMATS
    if target != source
]
# Arm NN's reference backend needs many seconds for the others.
SMALL_MACS = 3e7


def run_outside(path, network, inputs):
    if path.suffix == ".tflite":
        return run_in_litert(path, inputs)
    if path.suffix == ".onnx":
        onnx.checker.check_model(path, full_check=True)
        return run_in_onnxruntime(path, inputs)
    if sum(each.macs for each in network.analysis.resolved.values()) < SMALL_MACS:
        return run_in_armnn(path, "23.08", network, inputs)
    return run(network, inputs)


def transposes(network):
    return sum(isinstance(layer.op, Reordering) for layer in network.order)


@pytest.mark.parametrize(("path", "target"), CONVERSIONS)
def test_conversion(path, target, tmp_path):
    network = load(path)
    save(network, saved := tmp_path / f"model.{target}")
    written = load(saved)
    for ours, theirs in ((network.inputs, written.inputs), (network.outputs, written.outputs)):
        assert [(e.shape, e.dtype) for e in theirs] == [(e.shape, e.dtype) for e in ours]
    heads = sum(layer.op.type_name == "Reshape" for layer in network.order)
    ends = len(network.inputs) + len(network.outputs)
    assert transposes(written) <= transposes(network) + ends + heads

    expected = stored_arrays(path, "out", network.outputs)
    actual = run_outside(saved, written, stored_arrays(path, "in", network.inputs))
    if "ssd" in path.name:  # weaker detections change order and membership
        np.testing.assert_array_equal(actual[1][0, :2], expected[1][0, :2])
        np.testing.assert_allclose(actual[0][0, 0], expected[0][0, 0], atol=0.01)
    else:
        assert not beyond(Tolerance(network).compare(expected, actual))
