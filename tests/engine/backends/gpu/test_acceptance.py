"""The Arm NN corpus and the trained models, against the outputs of their own runtimes."""

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import StepKind
from atrous.schema import load
from support.compare import assert_outputs_close
from support.gpu import on_the_host, sessions_by_method
from support.shared import CORPUS, MODELS, SHARED, manifest, needs_shared, stored_arrays

pytestmark = needs_shared

SLIDING = {"Convolution2d", "DepthwiseConvolution2d", "Pooling2d"}
NETWORKS = [each for each in manifest(CORPUS) if each["outputsFrom"]]


def takes(backend, info):
    return backend == "opencl" or info.dtype.kind == "f"


def sliding_on_the_host(session):
    """The convolutions and pools that ran in NumPy although the backend takes their types."""
    network = session.network
    steps = (step for step in session.program.steps if step.kind is StepKind.NUMPY)
    layers = (network[each] for step in steps for each in step.layers)
    sliding = (layer for layer in layers if layer.op.type_name in SLIDING)
    return [each for each in sliding if takes(session.backend, network.info(each.input(0)))]


def runs(backend, path):
    network = load(path)
    inputs = stored_arrays(path, "in", network.inputs)
    expected = stored_arrays(path, "out", network.outputs)
    for session in sessions_by_method(backend, network):
        yield session, session.run(inputs), expected


@pytest.mark.parametrize("entry", NETWORKS, ids=lambda entry: entry["name"])
def test_corpus(backend, entry):
    for session, outputs, expected in runs(backend, CORPUS / f"{entry['name']}.armnn"):
        assert_outputs_close(outputs, expected)
        assert not sliding_on_the_host(session)


def assert_best_detections_match(outputs, expected):
    """Weaker ones change order between any two runtimes."""
    (boxes, classes, scores, _), (wanted_boxes, wanted_classes, wanted_scores, _) = (
        outputs,
        expected,
    )
    assert classes[0, :2].tolist() == wanted_classes[0, :2].tolist()
    np.testing.assert_allclose(boxes[0, 0], wanted_boxes[0, 0], atol=0.01)
    np.testing.assert_allclose(scores[0, :2], wanted_scores[0, :2], atol=5 / 256)


TRAINED = [
    pytest.param(backend, entry, id=f"{backend}-{entry['file']}")
    for entry in manifest(MODELS)
    for backend in ("opencl", "gles")
    if backend == "opencl" or "int8" not in entry["file"]
]


@pytest.mark.parametrize(("backend", "entry"), TRAINED, indirect=["backend"])
def test_trained_models(backend, entry):
    for session, outputs, expected in runs(backend, MODELS / entry["file"]):
        if entry["name"].startswith("ssd"):
            assert_best_detections_match(outputs, expected)
            assert on_the_host(session) == {"DetectionPostProcess"}
            continue
        # Established runtimes differ among themselves by up to 1e-5, and by 5 steps.
        assert_outputs_close(outputs, expected, steps=5)
        assert not on_the_host(session)
        if expected[0].ndim == 2 and "anomaly" not in entry["name"]:
            assert outputs[0].argmax() == expected[0].argmax()


@pytest.mark.parametrize(
    ("name", "most_steps"), [("yolov8n", 115), ("mobilevit_xxs", 128), ("deit_tiny", 97)]
)
def test_detectors_and_transformers_never_leave_the_device(backend, name, most_steps):
    network = load(SHARED / "zoo" / f"{name}.onnx")
    session, inputs = Session(network, backend), sample_inputs(network)
    assert not on_the_host(session)
    assert len(session.program.steps) <= most_steps
    assert_outputs_close(session.run(inputs), Session(network, "onnxruntime").run(inputs))
