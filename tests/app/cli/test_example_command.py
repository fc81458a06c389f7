"""``atrous example``."""

import json

import pytest

from atrous.app.cli import main
from atrous.app.example import write_example
from atrous.schema.progress import no_progress


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.slow
def test_the_example_scores_well_on_its_samples(tmp_path, capsys):
    assert main(["example", str(tmp_path)]) == 0
    capsys.readouterr()
    words = ["evaluate", str(tmp_path / "model.armnn"), "--data", str(tmp_path / "val"), "--json"]
    assert main(words) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["count"], found["classes"][1]["name"]) == (100, "disc")
    assert found["metrics"]["miou"] > 0.9
    whole = contents(tmp_path)
    assert len(set(whole.values())) == len(whole) == 302  # no picture both calibrates and judges
    (tmp_path / "val/masks/150.png").unlink()
    write_example(tmp_path, no_progress)
    assert contents(tmp_path) == whole


def test_a_folder_in_use_is_left_alone(tmp_path, capsys):
    (tmp_path / "mine.txt").write_text("mine")
    assert main(["example", str(tmp_path)]) == 1
    assert "not empty" in capsys.readouterr().err
    assert main(["example", str(tmp_path / "mine.txt")]) == 1
    assert "cannot make it" in capsys.readouterr().err
    assert list(contents(tmp_path).values()) == [b"mine"]
