"""What the first release documented keeps working.

That release wrote `stored/interface.json`, from its own parsers, output and palette.
"""

import argparse
import json
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from atrous.app.cli import main
from atrous.engine import Cancelled, Session, choose_method, list_devices
from atrous.engine.export import Check, ExportReport, export
from atrous.schema import ModelError, Network, list_layers, load, save
from atrous.schema.edits.palette import find_entry
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.parameters import format_value

STORED = Path(__file__).parent / "stored"
PROMISED = json.loads((STORED / "interface.json").read_bytes())


@pytest.fixture
def atrous(tmp_path, monkeypatch, capsys):
    """Runs a command line beside a.armnn, b.armnn and a folder of inputs, and returns stdout."""

    def atrous(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / "recipe-1" / "classifier.armnn", "a.armnn")
    Path("inputs").mkdir()
    np.save("inputs/0.npy", np.ones(load("a.armnn").inputs[0].shape, np.float32))
    atrous("edit a.armnn -o b.armnn --no-verify --set depthwise dilation=2")
    return atrous


def keys_in(value, prefix=""):
    if isinstance(value, dict):
        for key, each in value.items():
            yield prefix + key
            yield from keys_in(each, f"{prefix}{key}.")
    elif isinstance(value, list):
        for each in value:
            yield from keys_in(each, prefix)


@pytest.mark.parametrize("command", PROMISED["options"])
def test_options_and_their_choices_remain(command):
    import_module(f"atrous.app.cli.{command}").add_arguments(parser := argparse.ArgumentParser())
    for flag, choices in PROMISED["options"][command].items():
        action = parser._option_string_actions[flag]
        for choice in choices.split():
            assert (action.type or str)(choice) in (action.choices or [choice]), flag


@pytest.mark.parametrize("line", PROMISED["json"])
def test_json_keys_remain(atrous, line):
    assert set(PROMISED["json"][line].split()) - set(keys_in(json.loads(atrous(line)))) == set()


def test_the_palette_keeps_its_names_parameters_and_defaults():
    """A recipe's `add` and `insert` leave out what is the default."""
    for name, described in PROMISED["palette"].items():
        op, (kind, *settings) = find_entry(name).op, described.split(" ")
        now = [
            f"{key}={format_value(getattr(op, key))}" for key in (x.split("=")[0] for x in settings)
        ]
        assert (op.type_name, now) == (kind, settings), name


@pytest.mark.parametrize("name", PROMISED["layers"])
def test_a_saved_model_keeps_its_results_positions_and_names(name):
    network, layers = load(STORED / "models" / name), PROMISED["layers"][name]
    assert [f"{each.type} {each.name}" for each in list_layers(network)] == layers
    for position, described in enumerate(layers):
        layer = find_layer(network, f"@{position}")
        assert f"{layer.op.type_name} {layer.name}" == described
    (found,) = Session(network, "reference").run([np.load(STORED / "models" / "input.npy")])
    with np.load(STORED / "models" / "output.npz") as expected:
        np.testing.assert_allclose(found, expected["0"], rtol=1e-5, atol=1e-6)


def test_layers_are_selected_as_they_were(atrous):
    def dilated(edits):
        atrous(f"edit a.armnn -o c.armnn --no-verify {edits}")
        layers = json.loads(atrous("info c.armnn --json"))["layers"]
        return [each["name"] for each in layers if each["params"].get("dilation") == [2, 2]]

    assert dilated("--set @5 dilation=2") == dilated("--set depth* dilation=2") == ["depthwise"]
    assert dilated("--remove @2 --set @5 dilation=2") == ["depthwise"]  # as it was opened
    assert dilated("--rename stem depth* --set depth* dilation=2") == ["depth*"]  # a name first


def test_files_and_exit_statuses_are_as_they_were(atrous):
    atrous("run a.armnn --backend reference --input inputs/0.npy -o out.npz")
    with np.load("out.npz") as outputs:
        assert list(outputs) == [str(load("a.armnn").outputs[0].binding_id)]
    atrous("edit a.armnn --export-weights stem weights stem.npy")
    assert np.load("stem.npy").shape == (8, 3, 3, 3)
    atrous("edit a.armnn -o c.armnn --no-verify --import-weights stem weights stem.npy")
    atrous("convert a.armnn c.armnn --release 20.08 --no-verify")
    atrous("check c.armnn --target neon")
    for suffix in ("csv", "json", "trace", "html", "htm"):
        atrous(f"profile a.armnn --backend reference --runs 3 --report report.{suffix}")
        assert Path(f"report.{suffix}").stat().st_size
    atrous("compare a.armnn b.armnn --backend reference --runs 3 --max-drift 0.0001", status=1)
    atrous("info missing.armnn", status=1)
    with pytest.raises(SystemExit, match="2"):
        atrous("info")


def test_the_python_api_takes_its_arguments_by_their_names(tmp_path):
    network = load(path=STORED / "models" / "23.08.armnn")
    assert isinstance(network, Network)
    for end in (*network.inputs, *network.outputs):
        assert (end.binding_id, end.dtype, end.scale, end.zero_point) == (0, np.float32, None, None)
        assert end.name
    image = np.zeros(network.inputs[0].shape, network.inputs[0].dtype)
    choice = choose_method(network=network, layer="@1", backend="reference", device=None)
    assert choice.supported
    assert choice.reason
    session = Session(
        network=network, backend="reference", threads=1, device=None, methods={"@1": choice.method}
    )
    assert session.run([image])[0].shape == network.outputs[0].shape
    session.cancel()
    assert issubclass(Cancelled, Exception)
    assert list_devices(backend="reference")
    assert isinstance(save(network=network, path=tmp_path / "a.armnn", release="20.08"), list)
    with pytest.raises(ModelError, match=r"missing\.onnx"):
        load(tmp_path / "missing.onnx")

    def stop(done, total, doing):
        raise Cancelled

    with pytest.raises(Cancelled):
        export(network, tmp_path / "b.armnn", progress=stop)
    report = export(network, tmp_path / "b.armnn", release="23.08", inputs=[image], verify=True)
    assert isinstance(report, ExportReport)
    assert report.lines()
    assert not [*report.skipped, *report.warnings, *report.notes]
    (check,) = report.checks
    assert isinstance(check, Check)
    assert (check.runtime, check.difference, check.relative, check.steps) == ("Atrous", 0, 0, None)
    assert "output" in check.output
