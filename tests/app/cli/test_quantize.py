"""`atrous edit --quantize`, and the settings that go with it."""

import pytest

from atrous.app.cli import main
from atrous.schema import load, save
from atrous.schema.ir.selection import find_layer
from support.calibration import write_pictures
from support.networks import small_classifier


@pytest.fixture
def edit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(small_classifier(16), "float.tflite")
    write_pictures(tmp_path / "photos", 6, 16)

    def run(words):
        status = main(["edit", "float.tflite", "--no-verify", *words.split()])
        return status, "".join(capsys.readouterr())

    return run


def test_a_recipe_keeps_the_settings_and_takes_another_folder(edit, tmp_path):
    options = "--calibration photos --normalise 0.5/0.25 --keep-float @1 --save-recipe r.txt"
    status, said = edit(f"-o q.onnx --quantize int8 {options}")
    assert status == 0
    assert "12 of 14 layers compute in integers" in said
    network = load("q.onnx")
    assert network.info(find_layer(network, "stem").port()).dtype.name == "float32"
    assert network.info(find_layer(network, "depthwise").port()).quantization
    (tmp_path / "photos").rename(tmp_path / "moved")
    status, said = edit("-o again.onnx --recipe r.txt")
    assert (status, "photos: " in said, "no such folder" in said) == (1, True, True)
    assert edit("-o again.onnx --recipe r.txt --calibration moved")[0] == 0
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "q.onnx").read_bytes()


def test_a_missing_folder_is_asked_for(edit):
    status, said = edit("-o q.tflite --quantize int8")
    assert (status, "needs a calibration folder" in said) == (1, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [("--quantize int4", "takes int8, uint8"), ("--keep-float stem", "goes with --quantize")],
)
def test_a_wrong_option_is_named(edit, words, message, capsys):
    with pytest.raises(SystemExit):
        edit(f"-o q.tflite {words}")
    assert message in capsys.readouterr().err
