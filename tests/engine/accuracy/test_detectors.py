"""Each form of head, and the metadata that says how to feed and read a model."""

import zipfile

import numpy as np
import onnx
import pytest

from atrous.engine import Preprocessing
from atrous.engine.accuracy.labels import embedded_labels
from atrous.engine.accuracy.postprocess import decode_outputs
from atrous.schema import ModelError, load, save
from support.data_folders import colour_classifier, constant_outputs
from support.shared import MODELS, needs_shared

SIZE = (64, 128)  # 168 cells
CENTRE, CORNERS = np.array([0.5, 0.25, 0.2, 0.3]), np.array([0.4, 0.1, 0.6, 0.4])
PIXELS = np.array([128, 64, 128, 64])


def rows(count, *filled, rest=0):
    array = np.full((1, count, len(filled[0])), rest, np.float32)
    array[0, : len(filled)] = filled
    return array


def yolo(box, count=168, objectness=()):
    """The object of class 1, and a weaker copy that must be suppressed."""
    score = 0.8 / np.prod(objectness)
    return rows(count, [*box, *objectness, 0, score, 0], [*box, *objectness, 0, score / 2, 0])


def yolox():
    head = rows(168, [0] * 8)
    head[0, :, 2:4] = -1
    head[0, 2 * 16 + 7] = 1, 0, np.log(25.6 / 8), np.log(19.2 / 8), 1, 0, 0.8, 0
    return head


FORMS = {
    "YOLOv8": ([yolo(CENTRE).transpose(0, 2, 1)], "class scores, normalized"),
    "YOLOv8 in pixels": ([yolo(CENTRE * PIXELS).transpose(0, 2, 1)], "in pixels"),
    "YOLOv5": ([yolo(CENTRE * PIXELS, 504, [0.9])], "objectness"),
    "YOLOX": ([yolox()], "as in YOLOX"),
    "end to end": ([rows(300, [*CORNERS * PIXELS, 0.8, 1])], "end-to-end"),
    "DETR": (
        [rows(9, np.log([1, 8, 0.5, 0.5]), *[[-9, -9, -9, 9]] * 8), rows(9, CENTRE, rest=0.5)],
        "the last of which is no object",
    ),
    "RT-DETR": ([rows(9, CENTRE, rest=0.5), rows(9, [-9, np.log(4), -9], rest=-9)], "sigmoid"),
    "SSD": (
        [rows(9, [0.2, 0, 0.8], *[[1, 0, 0]] * 8), rows(9, CORNERS)],
        "the first of which is no object",
    ),
    "TensorFlow": ([rows(2, CORNERS[[1, 0, 3, 2]]), [[1, 0]], [[0.8, 0]], [1]], "y before x"),
    "torchvision": ([[CORNERS * PIXELS], [0.8], [1]], "in pixels"),
}


def decode(outputs, task=None):
    arrays = [np.float32(each) for each in outputs]
    return decode_outputs(constant_outputs(*arrays, size=SIZE), arrays, task=task)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_box_and_says_what_was_assumed(form):
    outputs, guess = FORMS[form]
    found = decode(outputs)
    (box,) = found.boxes
    assert (*box[:5], box.score) == pytest.approx((0.1, 0.4, 0.4, 0.6, 1, 0.8), abs=1e-5)
    assert guess in found.assumed[0]


def test_boxes_of_two_classes_do_not_suppress_each_other():
    head = rows(168, [*CENTRE, 0.9, 0], [*CENTRE, 0, 0.8]).transpose(0, 2, 1)
    assert [each.index for each in decode([head]).boxes] == [0, 1]


def test_offsets_without_their_anchors_are_refused():
    outputs = [rows(9, [0.1, -0.2, -1, 0.3]), rows(9, [0.5, 0.5], rest=0.5)]
    assert decode(outputs) is None
    with pytest.raises(ModelError, match="offsets from anchors"):
        decode(outputs, "detect")


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_an_exporters_metadata_names_the_classes_and_the_preprocessing(tmp_path, suffix):
    path = tmp_path / f"model.{suffix}"
    stated = {"task": "classify", "imgsz": [8, 8], "names": {0: "no", 1: "it's", 2: "7"}}
    save(colour_classifier(), path)
    if suffix == "onnx":
        model = onnx.load(path)
        onnx.helper.set_model_props(model, {key: str(each) for key, each in stated.items()})
        onnx.save(model, path)
    else:
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("temp_meta.txt", str(stated))
    network = load(path)
    assert embedded_labels(network).names(3) == ["no", "it's", "7"]
    found = Preprocessing.of(network)
    assert (found.normalization.deviation, found.resizing, found.assumed) == ((255,), "crop", [])


@needs_shared
def test_tensorflows_metadata_gives_the_mean_and_the_labels():
    found = Preprocessing.of(load(MODELS.parent / "zoo" / "mp_selfie_seg.tflite"))
    assert (found.normalization.mean, found.normalization_origin) == ((0,), "metadata")
    assert embedded_labels(load(MODELS / "ssd_mobilenet_v1_uint8.tflite")).names(90)[16] == "cat"
