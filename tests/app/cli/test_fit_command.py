"""``atrous fit``."""

import json
from pathlib import Path

import pytest

from atrous.app.cli import main
from atrous.schema import load, save, total_macs
from support import estimator
from support.stripes import stripe_classifier, write_stripes

KEYS = {"recipe", "median_ms", "file_bytes", "memory_bytes", "macs", "accuracy", "drop", "fits"}


@pytest.fixture
def fit(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    estimator.install(monkeypatch)
    write_stripes(tmp_path / "pictures", 16, labelled=False, seed=1)
    write_stripes(tmp_path / "data", 20)
    save(stripe_classifier(), "model.tflite")

    def run(words, status=0):
        line = f"fit model.tflite -o out.onnx --calibration pictures --backend abacus {words}"
        try:
            assert main(line.split()) == status
        except SystemExit as usage:
            assert usage.code == status  # noqa: PT017
        return capsys.readouterr()

    return run


def test_it_saves_the_chosen_model_and_a_recipe_that_makes_it(fit):
    found = json.loads(fit("--data data --max-time 30% --json --save-recipe out.recipe").out)
    baseline, chosen = found["baseline"], found["chosen"]
    assert all(each.keys() >= KEYS for each in (baseline, *found["candidates"]))
    assert chosen in found["candidates"]
    assert (baseline["fits"], chosen["fits"]) == (False, True)
    assert chosen["median_ms"] <= 0.3 * baseline["median_ms"]
    assert chosen["interval"][0] < chosen["accuracy"]
    assert chosen["macs"] == total_macs(load("out.onnx"))
    assert chosen["file_bytes"] == Path("out.onnx").stat().st_size
    assert Path("out.recipe").read_text() == chosen["recipe"]
    assert main(["edit", "model.tflite", "-o", "again.onnx", "--recipe", "out.recipe"]) == 0
    assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()


def test_it_prints_a_table_and_says_what_accuracy_means(fit):
    said = fit("--max-macs 80%")
    assert sum(line.endswith("chosen") for line in said.out.splitlines()) == 1
    assert "top-1 agreement" in said.out
    assert "with no labels" in said.err
    assert "is too small" in said.err


def test_if_nothing_fits_it_writes_nothing(fit):
    said = fit("--data data --max-macs 10 --save-recipe out.recipe --json", status=1)
    found = json.loads(said.out)
    assert (found["chosen"], found["nearest"]["unmet"]) == (None, ["MACs"])
    assert "Nothing fits. The nearest is" in said.err
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "give a limit"),
        ("--max-size 4ms", 2, "the limit '4ms' is not"),
        ("--max-drop -1", 2, "0 points or more"),
        ("--max-drop 1 --data absent", 1, "absent: there is no such folder"),
        ("--max-drop 1 -o absent/out.onnx", 1, "its folder does not exist"),
        ("--max-drop 1 -o out.txt", 1, "its suffix is none of"),
    ],
)
def test_bad_input_is_refused_before_the_search(fit, words, status, message):
    said = fit(words, status)
    assert message in said.err
    assert "points, " not in said.err
