"""``profile``, ``compare`` and ``sweep``."""

import json

import numpy as np
import pytest

from atrous.app.cli import compare as compare_command
from atrous.app.cli import main
from atrous.engine.profiling.comparison import compare
from atrous.engine.profiling.sources.local import LocalSource
from atrous.schema import save
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.geometry import Layout
from support.foreign_profiles import armnn_profile
from support.networks import SeededBuilder, small_classifier
from support.timing import ScriptedMachine, ScriptedWorkload


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, network = tmp_path_factory.mktemp("models"), small_classifier()
    save(network, folder / "a.armnn")
    edited = set_parameters(network, find_layer(network, "depthwise").id, dilation=(2, 2))
    save(edited, folder / "b.tflite")
    for name, shape, layout in (
        ("last", (1, 8, 6, 3), Layout.NHWC),
        ("first", (1, 3, 8, 6), Layout.NCHW),
    ):
        net = SeededBuilder()

        conv = net.conv(net.input(shape), 3, 2, name="conv", layout=layout)
        save(net.returning(conv), folder / f"{name}.armnn")
    (folder / "inputs").mkdir()
    np.save(folder / "inputs" / "zeros.npy", np.zeros((1, 32, 32, 3), np.float32))
    return folder


@pytest.fixture
def atrous(models, monkeypatch, capsys):
    monkeypatch.chdir(models)

    def run(command, status=0):
        try:
            found = main([*command.split(), "--runs", "2", "--backend", "reference"])
        except SystemExit as usage:
            found = usage.code
        out, err = capsys.readouterr()
        assert found == status, err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in command else out + err

    return run


def test_profile(atrous):
    found = atrous("profile a.armnn --json --threads 1")
    assert 0 < found["min_ms"] <= found["median_ms"]
    assert (found["runs"], found["threads"], found["backend"]) == (2, 1, "reference")
    assert (found["steps"][0]["layers"], found["steps"][0]["positions"]) == (["stem"], [1])
    text = atrous("profile a.armnn")
    assert all(each in text for each in ("depthwise", "Convolution2d", "spread", "on this machine"))


def test_profile_imports_and_reports(atrous, tmp_path):
    (tmp_path / "board.json").write_text(
        armnn_profile([("RefConvolution2dWorkload_Execute", [250], ())])
    )
    text = atrous(f"profile last.armnn --import {tmp_path}/board.json --report {tmp_path}/r.csv")
    assert all(each in text for each in ("conv ?", "0.250", "Arm NN, imported from board.json"))
    assert (tmp_path / "r.csv").read_text().splitlines()[1].endswith(",yes")
    assert "another model" in atrous(f"profile a.armnn --import {tmp_path}/board.json", 1)


def test_compare_across_formats(atrous):
    found = atrous("compare a.armnn b.tflite --json --inputs inputs")
    assert found["ratio"] > 0
    assert found["verdict"] in ("faster", "slower", "within noise")
    assert [each["change"] for each in found["changes"]] == ["dilation 1,1 → 2,2"]
    assert found["drift"]["first_diverging"]["type"] == "DepthwiseConvolution2d"
    assert (found["agreement"]["measure"], found["agreement"]["worst_file"]) == (
        "top-1",
        "zeros.npy",
    )
    text = atrous("compare a.armnn b.tflite --inputs inputs")
    assert all(each in text for each in ("dilation 1,1", "First to diverge", "top-1", "Verdict:"))


def test_compare_gives_one_input_shape_to_both_layouts(atrous):
    found = atrous("compare last.armnn first.armnn --input-shape 1,20,10,3 --json")
    assert found["a"]["macs"] == found["b"]["macs"] == 20 * 10 * 2 * 27
    assert found["drift"]["outputs"]["relative"] < 1e-5


def test_baked_sizes_follow_an_input_shape(atrous):
    text = atrous("compare a.armnn b.tflite --input-shape 1,64,64,3")
    assert "a.armnn: fitted to the new size: pool" in text
    assert "b.tflite: fitted to the new size" in text


def test_compare_across_backends(atrous):
    found = atrous("compare a.armnn a.armnn --backend-b cpu --threads-b 1 --max-drift 0.01 --json")
    assert (found["a"]["backend"], found["b"]["backend"], found["b"]["threads"]) == (
        "reference",
        "cpu",
        1,
    )


def test_limits_on_drift_and_agreement(atrous):
    assert "limit is 0.01%" in atrous("compare a.armnn b.tflite --max-drift 0.01%", 1)
    atrous("compare a.armnn b.tflite --max-drift 100")
    atrous("compare a.armnn a.armnn --max-drift 0 --inputs inputs --min-agreement 100")
    assert "shapes differ" in atrous("compare a.armnn last.armnn --max-drift 100", 1)
    assert "not met" in atrous("compare a.armnn last.armnn --inputs inputs --min-agreement 1", 1)


@pytest.mark.parametrize(("limit", "status"), [(15, 1), (25, 0)])
def test_the_limit_on_slowdown(atrous, monkeypatch, limit, status):
    def scripted(before, after, budget, progress):
        machine = ScriptedMachine()
        sides = ((before, 1.0), (after, 1.2))
        pair = (ScriptedWorkload(machine, each.network, {"stem": ms}) for each, ms in sides)
        return compare(*pair, source=LocalSource(machine))

    monkeypatch.setattr(compare_command, "compare", scripted)
    text = atrous(f"compare a.armnn a.armnn --max-slowdown {limit}", status)
    assert "Verdict: slower. B takes 1.200 times" in text
    assert ("20.0% slower, and the limit" in text) == bool(status)


def test_sweep(atrous):
    fine, broken = atrous("sweep a.armnn depthwise dilation=2 stride=2 --json")["points"]
    assert (fine["value"], fine["problem"], fine["output_shapes"]) == (
        "dilation=2",
        None,
        [[1, 10]],
    )
    assert min(fine["median_ms"], fine["macs"], fine["drift"]["relative"]) > 0
    assert (broken["median_ms"], "layer" in broken["problem"]) == (None, True)
    assert "stride=2 breaks the network" in atrous("sweep a.armnn @5 dilation=2 stride=2")
    assert len(atrous("sweep a.armnn threads=1 threads=2 --json")["points"]) == 2


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("profile absent.onnx", 1, "absent.onnx"),
        ("profile a.armnn --report r.pdf", 2, "suffix"),
        ("profile a.armnn --budget nan", 2, "--budget"),
        ("profile a.armnn --import absent.json", 1, "absent.json: cannot read"),
        ("profile last.armnn --input inputs/zeros.npy", 1, "takes shape 1×8×6×3"),
        ("compare a.armnn b.tflite --inputs absent", 1, "no such folder"),
        ("compare a.armnn b.tflite --min-agreement 90", 2, "needs --inputs"),
        ("compare a.armnn b.tflite --max-drift=-1", 2, "--max-drift"),
        ("sweep a.armnn depthwise", 2, "PARAM=VALUE"),
        ("sweep a.armnn dilation=2", 2, "give a layer"),
        ("sweep a.armnn nothing dilation=2", 1, "no layer matches"),
    ],
)
def test_bad_input(atrous, command, status, message):
    assert message in atrous(command, status)
