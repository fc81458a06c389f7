import json

import numpy as np
import pytest

from atrous.app.cli import COMMANDS, main
from atrous.schema import load
from support import control_flow as models
from support.onnx_models import layer_types

OTHER_WORDS = {
    "run": ["--input", "in.npy", "-o", "out.npz"],
    "edit": ["-o", "out.tflite"],
    "convert": ["out.onnx"],
    "evaluate": ["--data", "."],
    "compare": ["given.tflite"],
    "diff": ["given.tflite"],
    "sweep": ["threads=1"],
    "fit": ["-o", "out.tflite", "--calibration", ".", "--max-size", "50%"],
}


@pytest.mark.parametrize("command", [each for each in COMMANDS if each != "example"])
def test_every_command_heeds_the_signature(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", np.zeros(models.ROW, np.float32))
    words = [command, str(models.two_signatures(tmp_path)), *OTHER_WORDS.get(command, [])]
    assert main([*words, "--signature", "other"]) == 1
    assert "no signature 'other': choose from encode, decode" in capsys.readouterr().err


def test_info_shows_the_chosen_signature(tmp_path, capsys):
    assert (
        main(["info", str(models.two_signatures(tmp_path)), "--signature", "decode", "--json"]) == 0
    )
    shown = json.loads(capsys.readouterr().out)
    assert (shown["signatures"], shown["outputs"][0]["shape"]) == (["encode", "decode"], [2, 2])


def test_a_fixed_loop_is_inlined_and_another_is_refused(tmp_path, capsys):
    words = ["-o", str(tmp_path / "out.tflite"), "--inline"]
    assert main(["edit", str(models.counting_loop(tmp_path, start=0)), *words]) == 0
    assert layer_types(load(tmp_path / "out.tflite")).count("FullyConnected") == 3
    assert main(["edit", str(models.counting_loop(tmp_path)), *words]) == 1
    assert "depends on the data" in capsys.readouterr().err
