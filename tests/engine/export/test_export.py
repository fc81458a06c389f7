"""An export replaces the old file only if the new one has proved itself."""

import sys

import numpy as np
import psutil
import pytest

from atrous.engine import Cancelled
from atrous.engine.accuracy.tolerance import Judge
from atrous.engine.export import export, subprocess_runtime
from atrous.schema import ModelError, load
from atrous.schema.formats import tflite
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Unary,
)
from atrous.schema.layers.reduction import ArgMinMax
from atrous.schema.tensors import INT8, INT32, Quantization, Symbol
from support.networks import SeededBuilder, small_classifier
from support.tflite_models import Model, normal, run

OLD = b"the old file"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.tflite").write_bytes(OLD)
    return tmp_path / "model.tflite"


def assert_untouched(path):
    assert path.read_bytes() == OLD
    assert list(path.parent.iterdir()) == [path]


def one_layer(op, shape=(2, 50), *kind):
    net = SeededBuilder()
    return net.returning(net.add(op, net.input(shape, *kind, name="x")))


def eight_bit():
    return one_layer(Activation(), (2, 50), INT8, Quantization.per_tensor(0.5))


def writing_instead(monkeypatch, other):
    write = tflite.write
    monkeypatch.setattr(tflite, "write", lambda _, path, release: write(other, path, release))


def child_running(monkeypatch, folder, code):
    """A stand-in for the runtime, which gets its input as `x` and leaves its output in `y`."""
    script = folder / "runner.py"
    lines = ["import os, sys, time, numpy as np", "(x,) = np.load(sys.argv[3]).values()", code]
    script.write_text("\n".join([*lines, "np.savez(sys.argv[4], y)"]))
    monkeypatch.setattr(subprocess_runtime.runner, "__file__", str(script))


@pytest.mark.parametrize(
    ("suffix", "runtimes"),
    [("armnn", ["Atrous"]), ("tflite", ["Atrous", "LiteRT"]), ("onnx", ["Atrous", "ONNX Runtime"])],
)
def test_the_report_names_the_runtimes_and_the_difference(suffix, runtimes, tmp_path):
    report = export(small_classifier(), tmp_path / f"model.{suffix}")
    assert [check.runtime.rstrip("0123456789. ") for check in report.checks] == runtimes
    assert all(check.relative < 1e-5 for check in report.checks)
    assert all(check.runtime in "\n".join(report.lines()) for check in report.checks)
    assert not report.warnings
    assert load(report.path).outputs[0].shape == (1, 10)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (one_layer(Activation(Function.LINEAR, 1.0003, 0)), "run in Atrous.*limit is 1e-04"),
        (one_layer(Activation(), (2, 51)), "input 'x' is 2×51 float32, not 2×50"),
        (one_layer(ArgMinMax()), "output 'output' is 2 int32"),
    ],
)
def test_a_faulty_writer_is_caught(written, message, path, monkeypatch):
    writing_instead(monkeypatch, written)
    with pytest.raises(ModelError, match=f"model.tflite: not saved: .*{message}"):
        export(one_layer(Activation(Function.LINEAR, 1, 0)), path)
    assert_untouched(path)


def test_an_unreadable_file_is_caught_even_without_the_runs(path, monkeypatch):
    monkeypatch.setattr(tflite, "write", lambda _, path, release: path.write_bytes(b"litter") * [])
    with pytest.raises(ModelError, match="the written file is faulty: it is not a TFLite model"):
        export(small_classifier(), path, verify=False)
    assert_untouched(path)


def test_in_eight_bits_the_read_back_decides(path, monkeypatch):
    leaky = Activation(Function.LEAKY_RELU, 0.1)
    writing_instead(monkeypatch, one_layer(leaky, (2, 50), INT8, Quantization.per_tensor(0.5)))
    with pytest.raises(ModelError, match=r"run in Atrous.*13 steps"):
        export(eight_bit(), path)
    assert_untouched(path)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("y = np.maximum(x, 0) + np.float32(3e-4)", "run in LiteRT.*is off"),
        ("y = np.full_like(x, np.nan)", "run in LiteRT.*is off"),
        ("y = x[:1]", "output 0 is 1×50 float32, not 2×50"),
        ("sys.exit('no such kernel')", "refuses the written file: no such kernel"),
        ("os._exit(139)", "crashed"),
    ],
)
def test_the_outside_runtime_can_fail_it(code, message, path, tmp_path_factory, monkeypatch):
    child_running(monkeypatch, tmp_path_factory.mktemp("child"), code)
    with pytest.raises(ModelError, match=message):
        export(one_layer(Activation()), path)
    assert_untouched(path)


def test_litert_really_refuses_what_it_cannot_run(tmp_path):
    model = Model()
    y = model.add("SIN", [model.input((4,))], version=99)
    with pytest.raises(ModelError, match=r"LiteRT .* refuses the written file: .*SIN"):
        export(load(model.saved(tmp_path, y)), tmp_path / "model.tflite")
    assert not (tmp_path / "model.tflite").exists()


@pytest.mark.parametrize(("steps", "warnings"), [(5, 0), (6, 1)])
def test_in_eight_bits_the_outside_runtime_only_warns(steps, warnings, path, monkeypatch):
    child_running(monkeypatch, path.parent, f"y = np.maximum(x, 0) - np.int8({steps})")
    report = export(eight_bit(), path)
    assert (report.checks[1].steps, len(report.warnings)) == (steps, warnings)
    assert path.read_bytes() != OLD


@pytest.mark.parametrize(
    "stage", ["Writing", "Running the network", "Running it in LiteRT", "Saving"]
)
def test_cancel_leaves_the_old_file_and_no_child(stage, path, tmp_path_factory, monkeypatch):
    seconds = 60 if "LiteRT" in stage else 0
    child_running(
        monkeypatch, tmp_path_factory.mktemp("child"), f"time.sleep({seconds}); y = x.clip(0)"
    )
    before = set(psutil.Process().children())

    def progress(done, total, doing):
        started = set(psutil.Process().children()) - before
        if doing == stage and (started or not seconds):
            raise Cancelled

    with pytest.raises(Cancelled):
        export(one_layer(Activation()), path, progress=progress)
    assert_untouched(path)
    assert set(psutil.Process().children()) <= before


def test_outputs_that_20_08_needs_reordered_are_matched_by_binding_id(tmp_path):
    net = SeededBuilder()
    x = net.input((2, 5))
    network = net.returning(net.add(Activation(), x), net.add(ArgMinMax(), x))
    assert export(network, tmp_path / "model.armnn", release="20.08").checks[0].difference == 0


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_integers_and_booleans_are_checked_with_no_division_by_zero(suffix, tmp_path):
    net = SeededBuilder()
    x, y = (net.input((40,), INT32) for _ in range(2))
    network = net.returning(
        net.add(ElementwiseBinary(Binary.DIV), x, y), net.add(Comparison(), x, y)
    )
    assert [check.difference for check in export(network, tmp_path / f"m.{suffix}").checks] == [
        0,
        0,
    ]


def test_a_missing_runtime_is_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    report = export(small_classifier(), tmp_path / "model.onnx")
    assert len(report.checks) == 1
    assert "ONNX Runtime, which is not installed" in report.skipped


def test_an_opaque_layer_is_checked_for_structure(tmp_path):
    model = Model()
    y = model.add("Sharpen", [model.input((4,))], to=model.tensor((4,), name="sharp"))
    report = export(load(model.saved(tmp_path, y)), tmp_path / "model.tflite")
    assert not report.checks
    assert "structure only: layer 'sharp'" in report.skipped


@pytest.mark.parametrize("suffix", ["armnn", "tflite", "onnx"])
def test_given_inputs_may_have_any_open_batch(suffix, tmp_path):
    network = one_layer(Activation(), (Symbol("N"), 5))
    assert export(network, tmp_path / f"model.{suffix}", inputs=[normal(3, 5)]).checks


def test_the_sample_input_is_positive_where_it_must_be(path, monkeypatch):
    root = one_layer(ElementwiseUnary(Unary.SQRT))
    child_running(monkeypatch, path.parent, "assert x.min() >= 0; y = np.sqrt(x)")
    assert not export(root, path).warnings
    child_running(monkeypatch, path.parent, "y = np.sqrt(x)")
    assert "no finite output" in export(root, path, inputs=[-np.ones((2, 50), "f")]).warnings[0]


def test_a_float_output_of_an_eight_bit_network_is_measured_in_steps():
    network = one_layer(Dequantize(), (4,), INT8, Quantization.per_tensor(0.25))
    expected = [np.zeros(4, np.float32)]
    assert (
        Judge(network, expected).worst_gap("", [expected[0] + 0.5], in_steps=True).check.steps == 2
    )


def test_near_ties_may_flip_a_few_indices():
    network, expected = one_layer(ArgMinMax(), (5000, 3)), np.zeros(5000, np.int32)
    for flips, fails in ((5, False), (6, True)):
        actual = np.int32(np.arange(5000) < flips)
        assert Judge(network, [expected]).worst_gap("", [actual], in_steps=False).too_large == fails


def test_detections_are_matched_whatever_their_order():
    net = SeededBuilder()
    inputs = net.input((1, 20, 4)), net.input((1, 20, 3)), net.constant(np.abs(normal(20, 4)))
    op = DetectionPostProcess(max_detections=30, classes=2, score_threshold=0.5)
    network = net.returning(*net.put(Layer("detect", op, inputs, (Tensor(),) * 4)).ports)
    expected = run(network, [normal(1, 20, 4), normal(1, 20, 3)])
    count, judge = int(expected[3].item()), Judge(network, expected)

    def fails(change):
        actual = [each.copy() for each in expected]
        for each in actual[:3]:
            each[0, :count], each[0, count:] = each[0, :count][::-1].copy(), 7  # litter
        change(*(each[0] for each in actual[:3]), actual[3])
        return judge.worst_gap("", actual, in_steps=False).too_large

    assert not fails(lambda *_: None)
    assert fails(lambda boxes, classes, scores, found: np.add.at(boxes, count - 2, 0.01))
    assert fails(lambda boxes, classes, scores, found: np.add.at(classes, count - 2, 1))
    assert fails(lambda boxes, classes, scores, found: found.fill(count - 1))
    assert fails(lambda boxes, classes, scores, found: found.fill(0))
