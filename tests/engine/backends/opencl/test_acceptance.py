"""The Arm NN corpus and the trained models, against the outputs of their own runtimes."""

import numpy as np
import pytest

from atrous.schema import load
from support.compare import assert_outputs_close
from support.opencl import on_the_host, sessions_by_method
from support.shared import CORPUS, MODELS, manifest, needs_shared, stored_arrays

pytestmark = needs_shared

SLIDING = {"Convolution2d", "DepthwiseConvolution2d", "Pooling2d"}
NETWORKS = [each for each in manifest(CORPUS) if each["outputsFrom"]]


def runs(path):
    network = load(path)
    inputs = stored_arrays(path, "in", network.inputs)
    expected = stored_arrays(path, "out", network.outputs)
    for session in sessions_by_method(network):
        yield session, session.run(inputs), expected


@pytest.mark.parametrize("entry", NETWORKS, ids=lambda entry: entry["name"])
def test_corpus(entry):
    for session, outputs, expected in runs(CORPUS / f"{entry['name']}.armnn"):
        assert_outputs_close(outputs, expected)
        assert not on_the_host(session) & SLIDING


def assert_best_detections_match(outputs, expected):
    """Weaker ones change order between any two runtimes."""
    (boxes, classes, scores, _), (wanted_boxes, wanted_classes, wanted_scores, _) = (
        outputs,
        expected,
    )
    assert classes[0, :2].tolist() == wanted_classes[0, :2].tolist()
    np.testing.assert_allclose(boxes[0, 0], wanted_boxes[0, 0], atol=0.01)
    np.testing.assert_allclose(scores[0, :2], wanted_scores[0, :2], atol=5 / 256)


@pytest.mark.parametrize("entry", manifest(MODELS), ids=lambda entry: entry["file"])
def test_trained_models(entry):
    for session, outputs, expected in runs(MODELS / entry["file"]):
        if entry["name"].startswith("ssd"):
            assert_best_detections_match(outputs, expected)
            assert on_the_host(session) == {"DetectionPostProcess"}
            continue
        # Established runtimes differ among themselves by up to 1e-5, and by 5 steps.
        assert_outputs_close(outputs, expected, steps=5)
        assert not on_the_host(session)
        if expected[0].ndim == 2 and "anomaly" not in entry["name"]:
            assert outputs[0].argmax() == expected[0].argmax()
