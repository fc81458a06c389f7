import numpy as np
import pytest

from atrous.app.cli import main
from atrous.schema import load, save
from atrous.schema.edits.command import COMMANDS
from atrous.schema.passes.stride import output_stride
from support.editing import assert_same_results, op_of, residual_network, segmenter, types
from support.networks import small_classifier


@pytest.fixture
def edit(tmp_path, monkeypatch, capsys):
    """Runs the command on `in.armnn`, and returns its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    save(residual_network(), "in.armnn")

    def run(words, model="in.armnn", out="out.armnn"):
        status = main(["edit", model, "-o", out, *words.split()])
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("suffix", ["armnn", "tflite", "onnx"])
def test_stride_becomes_dilation_in_every_format(suffix, edit):
    save(residual_network(), f"in.{suffix}")
    status, said = edit("--output-stride 2", f"in.{suffix}", f"out.{suffix}")
    assert status == 0
    assert "one row and column in 2" in said
    assert "Read back and run" in said
    assert output_stride(load(f"out.{suffix}")) == 2


def test_settings_apply_before_validation(edit):
    status, _ = edit("--set b_down stride=1 --set b_mix dilation=2 --set b_shortcut stride=1 --fix")
    assert status == 0
    assert op_of(load("out.armnn"), "pool").size == (8, 8)


def test_an_invalid_model_is_never_written_and_the_layer_at_fault_is_named(edit, tmp_path):
    save(segmenter(), "in.armnn")
    (tmp_path / "out.armnn").write_text("old")
    status, said = edit("--input-shape 1,33,33,3 --save-recipe r.txt")
    assert status == 1
    assert "atrous: in.armnn: layer 'pool'" in said
    assert "--fix" in said
    assert "concat" not in said
    assert (tmp_path / "out.armnn").read_text() == "old"
    assert not (tmp_path / "r.txt").exists()


@pytest.mark.parametrize(
    "words", ["--fix --input-shape 1,33,33,3", "--input-shape 1,33,33,3 --output-stride 2 --fix"]
)
def test_fix_mends_whatever_its_place(words, edit):
    save(segmenter(), "in.armnn")
    status, said = edit(words)
    assert (status, load("out.armnn").outputs[0].shape) == (0, (1, 33, 33, 2))
    assert "Resize to 33×33" in said


def test_a_warning_is_told_and_does_not_stop_the_save(edit):
    status, said = edit("--input-shape 1,20,20,3 --set a_mix dilation=2 --target gles --no-verify")
    assert status == 0
    assert "warning: layer 'pool'" in said
    assert "GLES would refuse it" in said
    assert "structure only" in said


def test_positions_are_those_of_the_model_as_opened(edit):
    names = [each.name for each in load("in.armnn").listed]
    assert edit("--remove @3 --remove @4 --set @1 layout=NCHW --set @9 dilation=2")[0] == 0
    written = load("out.armnn")
    assert {names[3], names[4]}.isdisjoint(each.name for each in written.listed)
    assert op_of(written, names[9]).dilation == (2, 2)
    assert "an earlier edit has removed" in edit("--remove @3 --set @3 a=1")[1]


def test_a_saved_recipe_replays_on_a_retrained_model(edit, tmp_path):
    for seed, name in enumerate(("in", "retrained")):
        save(small_classifier(seed=seed), f"{name}.armnn")
    words = "--set @5 dilation=2 --set @5 padding=same --input-shape 1,64,64,3 --fix"
    assert edit(f"{words} --save-recipe r.txt")[0] == 0
    assert (tmp_path / "r.txt").read_text().splitlines() == [
        "atrous recipe 1",
        "set depthwise dilation=2 padding=same",
        "input-shape 1,64,64,3",
        "fix",
    ]
    assert edit("--recipe r.txt", "retrained.armnn", "replayed.armnn")[0] == 0
    assert edit(words, "retrained.armnn")[0] == 0
    assert (tmp_path / "replayed.armnn").read_bytes() == (tmp_path / "out.armnn").read_bytes()

    save(residual_network(), "in.armnn")
    status, said = edit("--recipe r.txt")
    assert status == 1
    assert "edit 1 (Set dilation=2 padding=same on depthwise) does not apply" in said


def test_a_network_is_built_from_nothing_and_from_another(edit):
    words = "--add Input name=x shape=1,6,6,3 --paste in.armnn stem x --add Add stem name=sum"
    words += " --duplicate stem --connect stem_2 sum y --insert ReLu sum --mark-output relu"
    assert edit(words, "--new")[0] == 0
    assert types(load("out.armnn")).count("Convolution2d") == 2
    assert load("out.armnn").outputs[0].shape == (1, 6, 6, 4)


def test_weights_go_out_and_come_back(edit):
    assert main(["edit", "in.armnn", "--export-weights", "stem", "weights", "w.npy"]) == 0
    assert np.load("w.npy").shape == (4, 3, 3, 3)
    assert (
        edit("--reinitialise stem --import-weights stem weights w.npy --fold-only padding")[0] == 0
    )
    assert edit("--export-weights stem weights again.npy", "out.armnn", "out.onnx")[0] == 0
    np.testing.assert_array_equal(np.load("again.npy"), np.load("w.npy"))


def test_a_layout_and_a_release(edit):
    assert edit("--layout nchw --fold --release 20.08")[0] == 0
    written = load("out.armnn")
    assert (op_of(written, "stem").layout, written.source.generation) == ("NCHW", "Arm NN 20.08")
    assert_same_results(load("in.armnn"), written)


def test_every_edit_has_an_option(capsys):
    with pytest.raises(SystemExit):
        main(["edit", "--help"])
    options = capsys.readouterr().out.split()
    spelt = {"follow-channels": "fix"}  # with --calibration, that makes this edit
    assert [verb for verb in COMMANDS if f"--{spelt.get(verb, verb)}" not in options] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--set stem_ stride=1", "did you mean 'stem'"),
        ("--set stem stride=wide", "stride takes 2 whole numbers"),
        ("--set stem stride=0", "must be at least 1"),
        ("--remove @99", "there is no layer @99"),
        ("--remove-output output", "no output"),
        ("--recipe missing.txt", "missing.txt: cannot read it"),
        ("--output-stride 3", "cannot be 3"),
    ],
)
def test_a_fault_gives_one_message_and_no_file(words, message, edit, tmp_path):
    status, said = edit(words)
    assert (status, said.count("atrous: ")) == (1, 1)
    assert message in said
    assert not (tmp_path / "out.armnn").exists()


@pytest.mark.parametrize(
    "words",
    [
        "--set stem",
        "--set stem stride",
        "--output-stride x",
        "--layout CHW",
        "--new",
        "--connect a",
    ],
)
def test_wrong_usage_is_status_2(words, edit):
    with pytest.raises(SystemExit) as raised:
        edit(words)
    assert raised.value.code == 2
