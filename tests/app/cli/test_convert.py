import numpy as np
import pytest

from atrous.app.cli import main
from atrous.schema import load, save
from support.networks import small_classifier
from support.onnx_models import model_of, stored


@pytest.fixture
def model(tmp_path):
    save(small_classifier(), tmp_path / "model.armnn")
    return tmp_path / "model.armnn"


def convert(*words):
    return main(["convert", *map(str, words)])


def test_it_reports_the_runtime_and_the_difference(model, capsys):
    assert convert(model, model.with_suffix(".TFLITE")) == 0
    assert "Run in LiteRT" in capsys.readouterr().out
    assert load(model.with_suffix(".TFLITE")).outputs[0].shape == (1, 10)


def test_no_verify_skips_the_runs(model, capsys):
    assert convert(model, model.with_suffix(".onnx"), "--no-verify") == 0
    out = capsys.readouterr().out
    assert "structure only" in out
    assert "is not verified" in out


def test_release_rewrites_a_file_in_place(model):
    assert convert(model, model, "--release", "20.08") == 0
    assert "20.08" in load(model).source.generation


def test_dynamic_dimensions_need_a_shape_only_for_arm_nn(tmp_path, capsys):
    graph = "(float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Relu(x) }"
    source = stored(tmp_path, model_of(graph))
    assert convert(source, source.with_suffix(".tflite")) == 0
    assert "LiteRT can resize" in capsys.readouterr().out
    out = source.with_suffix(".armnn")
    assert convert(source, out) == 1
    assert "--input-shape" in capsys.readouterr().err
    assert not out.exists()
    assert convert(source, out, "--input-shape", "x=1,3,5,7") == 0
    assert load(out).inputs[0].shape == (1, 3, 5, 7)


@pytest.mark.parametrize(("side", "status"), [(32, 0), (31, 1)])
def test_it_verifies_on_the_given_input(side, status, model):
    np.save(given := model.with_suffix(".npy"), np.ones((1, side, side, 3), np.float32))
    assert convert(model, model.with_name("copy.armnn"), "--input", given) == status


@pytest.mark.parametrize(
    ("out", "words", "message"),
    [
        ("model.pb", [], "suffix is none of"),
        ("model.onnx", ["--release", "20.08"], "only an .armnn file"),
        ("missing/model.onnx", [], "cannot write it"),
        ("model.onnx", ["--input-shape", "1,32,32,4"], "channels"),
    ],
)
def test_a_fault_is_one_line(out, words, message, model, capsys):
    assert convert(model, model.parent / out, *words) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert list(model.parent.iterdir()) == [model]


def test_a_new_size_blames_the_layer_with_the_old_one(tmp_path, capsys):
    graph = """(float[1,2,7,7] x) => (float[1,2,1,1] y) {
        [pool] y = AveragePool<kernel_shape=[7,7]>(x)
    }"""
    source, out = stored(tmp_path, model_of(graph)), tmp_path / "out.tflite"
    assert convert(source, out, "--input-shape", "1,2,9,9") == 1
    message = capsys.readouterr().err
    assert "'pool'" in message
    assert "--fix" in message
    assert not out.exists()
