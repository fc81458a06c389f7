"""Data folders and label files, as the usual tools and people save them."""

import json
import unicodedata

import pytest

from atrous.engine import RunConfig, Workload
from atrous.engine.accuracy import evaluate
from atrous.engine.accuracy.annotations import CocoFile, read_coco
from atrous.engine.accuracy.labels import read_labels
from atrous.schema import ModelError
from support.data_folders import (
    class_folders,
    colour_classifier,
    colour_segmenter,
    constant_outputs,
    flags,
    picture,
)

# It always finds class 0 in the top left quarter.
DETECTOR = constant_outputs([[[0, 0, 0.5, 0.5, 0.9, 0]] + [[0, 0, 0.1, 0.1, 0.01, 1]] * 99])
RIGHT, WRONG = "0 0.25 0.25 0.5 0.5", "0 0.75 0.75 0.5 0.5"


def scored(network, folder):
    task = "detect" if network is DETECTOR else None
    return evaluate(Workload(network, RunConfig("reference")), folder, task=task)


def write_coco(path, boxes, **annotation):
    images = [{"id": at, "file_name": x, "width": 8, "height": 8} for at, x in enumerate(boxes)]
    annotations = [
        {"image_id": at, "category_id": 0, "bbox": box, **annotation}
        for at, box in enumerate(boxes.values())
    ]
    data = {"images": images, "annotations": annotations, "categories": [{"id": 0}]}
    path.write_text(json.dumps(data))
    return path


@pytest.mark.parametrize(
    "text",
    [
        "{0: 'cat', 1: \"dog's bowl\"}",
        "['cat', \"dog's bowl\"]",
        '{"0": "cat", "1": "dog\'s bowl",}',
        '```json\n["cat", "dog\'s bowl"]\n```',
        '// exported\n["cat", "dog\'s bowl"]',
    ],
)
def test_names_as_python_prints_them_or_as_json_is_pasted(tmp_path, text):
    (tmp_path / "names.txt").write_text(text)
    assert read_labels(tmp_path / "names.txt").names(2) == ["cat", "dog's bowl"]


def test_json_that_is_cut_off_is_not_read_as_lines(tmp_path):
    (path := tmp_path / "names.json").write_text('["cat", "dog", "bi')
    with pytest.raises(ModelError, match="no valid JSON"):
        read_labels(path)
    path.write_text("[PAD]\n[UNK]")
    assert read_labels(path).names(2) == ["[PAD]", "[UNK]"]


def test_splits_are_not_taken_for_classes(tmp_path):
    with pytest.raises(ModelError, match="train and val, not classes"):
        scored(colour_classifier((0, 1)), class_folders(tmp_path, ["train", "val"]))


def test_yolo_labels_may_lie_beside_their_pictures(tmp_path):
    for camera, row in (("a", RIGHT), ("b", WRONG)):
        picture(tmp_path / camera / "1.png", "red")
        (tmp_path / camera / "1.txt").write_text(row)
    assert [each.score for each in scored(DETECTOR, tmp_path).samples] == [1, 0]


def test_one_split_of_images_finds_its_labels(tmp_path):
    for split, row in (("train", WRONG), ("val", RIGHT)):
        picture(tmp_path / "images" / split / "day" / "1.png", "red")
        (tmp_path / "labels" / split / "day").mkdir(parents=True)
        (tmp_path / "labels" / split / "day" / "1.txt").write_text(row)
    scores = [scored(DETECTOR, tmp_path / "images" / x).score for x in ("train", "val")]
    assert scores == pytest.approx([0, 1])
    found = scored(colour_segmenter(), flags(tmp_path / "flags") / "images")
    assert (found.title, found.score) == ("mIoU", 1)


def test_coco_tells_pictures_of_one_name_apart_by_their_folders(tmp_path):
    for name in ("a/1.png", "b/1.png", unicodedata.normalize("NFD", "café.png")):
        picture(tmp_path / "images" / name, "red")
    boxes = {"C:\\data\\a\\1.png": [0, 0, 4, 4], "b/1.png": [4, 4, 4, 4], "café.png": [0, 0, 4, 4]}
    write_coco(tmp_path / "coco.json", boxes)
    assert [each.score for each in scored(DETECTOR, tmp_path).samples] == [1, 0, 1]
    ambiguous = CocoFile({}, {"1.png": []}).entries_of(["a/1.png", "b/1.png", "2.png"])
    assert ambiguous == {"a/1.png": None, "b/1.png": None}


def test_cocos_numbers_may_be_text_but_must_be_numbers(tmp_path):
    path = write_coco(tmp_path / "coco.json", {"1.png": ["0", 0, 4, 4]}, iscrowd="0", image_id="0")
    assert [each[:6] for each in read_coco(path).objects["1.png"]] == [(0, 0, 0.5, 0.5, 0, False)]
    with pytest.raises(ModelError, match=r"a box in 1\.png"):
        read_coco(write_coco(path, {"1.png": [float("nan"), 0, 4, 4]}))
