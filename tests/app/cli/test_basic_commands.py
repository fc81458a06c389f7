import json

import numpy as np
import pytest

from atrous.app.cli import COMMANDS, main
from atrous.engine import Session, list_devices
from atrous.engine.inputs import sample_inputs
from atrous.schema import save
from support.compare import assert_outputs_close
from support.networks import SeededBuilder, small_classifier
from support.shared import ARMNN, needs_shared


@pytest.fixture
def model(tmp_path):
    save(small_classifier(), tmp_path / "model.armnn")
    return str(tmp_path / "model.armnn")


def test_info_as_json(model, capsys):
    assert main(["info", model, "--json"]) == 0
    info = json.loads(capsys.readouterr().out)
    stem = info["layers"][1]
    assert (stem["name"], stem["type"]) == ("stem", "Convolution2d")
    assert (stem["shape"], stem["macs"]) == ([1, 16, 16, 8], 16 * 16 * 8 * 27)
    wanted = {"stride": [2, 2], "dilation": [1, 1], "padding": [0, 1, 0, 1], "layout": "NHWC"}
    assert stem["params"].items() >= wanted.items()
    assert "23.08" in info["generation"]


def test_names_reach_the_terminal_as_text(tmp_path, capsys):
    net = SeededBuilder()
    save(net.returning(net.relu6(net.input((1, 2)), "[bold]a\x1b[2J\nb")), tmp_path / "a.armnn")
    assert main(["info", str(tmp_path / "a.armnn")]) == 0
    assert r"[bold]a\x1b[2J\nb" in capsys.readouterr().out


def test_check_passes_a_sound_model(model, capsys):
    assert main(["check", model]) == 0
    assert "no problems" in capsys.readouterr().out


@needs_shared
def test_check_names_the_problem_and_its_fix(capsys):
    assert main(["check", str(ARMNN / "variants" / "v2308_zero_stride.armnn")]) == 1
    printed = capsys.readouterr()
    assert "Set stride" in printed.out
    assert "stride" in printed.err


def test_run_writes_outputs_by_binding_id(model, tmp_path):
    inputs = sample_inputs(small_classifier())
    np.save(tmp_path / "in.npy", inputs[0])
    assert (
        main(["run", model, "--input", str(tmp_path / "in.npy"), "-o", str(tmp_path / "o.npz")])
        == 0
    )
    with np.load(tmp_path / "o.npz") as arrays:
        assert_outputs_close([arrays["0"]], Session(small_classifier(), "reference").run(inputs))


@pytest.mark.parametrize("command", ["info", "check", "profile"])
@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "empty"), (b"PK\3\4", "zip")]
)
def test_a_bad_file_gets_one_message_and_status_1(tmp_path, capsys, command, content, cause):
    if content is not None:
        (tmp_path / "bad.armnn").write_bytes(content)
    assert main([command, str(tmp_path / "bad.armnn")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "bad.armnn" in line
    assert cause in line


@pytest.mark.parametrize(
    "words", [["info"], ["inof"], ["run", "a.onnx"], ["profile", "a.onnx", "--threads", "0"]]
)
def test_wrong_usage_is_status_2(words):
    with pytest.raises(SystemExit, match="2"):
        main(words)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"  atrous {command} " in capsys.readouterr().out


def test_devices_can_be_listed(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["profile", "--device", "list"])
    assert capsys.readouterr().out.startswith(f"0: {list_devices('opencl')[0]}")
