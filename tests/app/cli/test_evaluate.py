"""``evaluate``, and ``--data`` in ``compare`` and ``sweep``."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

from atrous.app.cli import main
from atrous.schema import save
from support.data_folders import class_folders, colour_classifier, picture
from support.shared import SHARED, needs_shared

QUICK = ("--backend", "reference", "--threads", "1")


@pytest.fixture
def atrous(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path, count=10)
    save(colour_classifier(), "a.armnn")
    save(colour_classifier((0, 2, 1)), "b.tflite")

    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        return capsys.readouterr()

    return run


def test_evaluate_prints_metrics_guesses_and_skipped_files(atrous, tmp_path):
    picture(tmp_path / "data" / "mauve" / "x.png", "purple")
    words = "evaluate", "b.tflite", "--data", "data", "--labels", "labels.txt", *QUICK
    said = atrous(*words)
    assert "Over 30 samples: top-1 33.3%, top-5 100.0%" in said.out
    assert "assumed normalization: -1 to 1" in said.err
    assert "the folder 'mauve' matches no class" in said.err
    found = json.loads(atrous(*words, "--json", "--normalise", "0/255", "--resize", "crop").out)
    assert (found["task"], found["count"], found["skipped"]) == ("classify", 30, ["mauve/x.png"])
    assert (found["metrics"], found["assumed"]) == ({"top1": 1 / 3, "top5": 1}, [])


def test_compare_holds_a_drop_to_its_limit_and_reports_it(atrous, tmp_path):
    words = "compare", "a.armnn", "b.tflite", "--data", "data", "--labels", "labels.txt", *QUICK
    words += "--runs", 1
    said = atrous(*words, "--max-drop", 66, "--report", "r.csv", status=1)
    assert "B loses 66.7 points of top-1, and the limit is 66" in said.err
    assert "Lost most: lime: 100.0% to 0.0%" in said.out
    row = next(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    assert (row["baseline_top1"], row["top1"]) == ("1.0", "0.333333")
    found = json.loads(atrous(*words, "--max-drop", 67, "--json", "--report", "r.html").out)
    assert (found["accuracy"]["verdict"], len(found["accuracy"]["changed"])) == ("worse", 20)
    assert "top-1 100.0% to 33.3%, -66.7 points" in (tmp_path / "r.html").read_text()
    with pytest.raises(SystemExit, match="2"):
        main(["compare", "a.armnn", "b.tflite", "--max-drop", "1"])


def test_sweep_scores_each_point(atrous):
    words = "sweep", "a.armnn", "pick", "dilation=2", "--data", "data", "--labels", "labels.txt"
    assert "100.0%: +0.0 points" in atrous(*words, "--runs", 1, *QUICK).out


def test_run_says_what_it_assumed_of_a_picture(atrous):
    Image.fromarray(np.full((4, 4), 0.5, np.float32)).save("float.tif")
    words = "run", "a.armnn", "--input", "float.tif", "-o", "out.npz", *QUICK
    assert atrous(*words).err.splitlines() == [
        "atrous: assumed white is 1 in a picture that does not declare its range",
        "atrous: assumed normalization: -1 to 1",
        "atrous: assumed resizing: stretch",
    ]
    assert len(atrous(*words, "--normalise", "unit", "--resize", "crop").err.splitlines()) == 1


@needs_shared
@pytest.mark.parametrize(
    ("model", "folder", "options", "expected"),
    [
        ("models/tiny_resnet8_f32.tflite", "cifar10-test", ["--normalise", "raw"], {"top1": 0.89}),
        ("models/deeplabv3_257_f32.tflite", "coco-test", [], {"miou": 0.468}),
        ("zoo/yolov8n_int8_224.tflite", "coco-test", [], {"map": 0.318, "map50": 0.434}),
    ],
)
def test_the_known_figures_are_reproduced(atrous, model, folder, options, expected):
    data = "--data", SHARED / "data" / folder, "--backend", "litert", "--threads", 1
    found = json.loads(atrous("evaluate", SHARED / model, *data, "--json", *options).out)
    assert {key: found["metrics"][key] for key in expected} == pytest.approx(expected, abs=0.01)
