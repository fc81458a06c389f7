"""An export replaces the old file only if the new one has proved itself."""

import re
import sys

import numpy as np
import psutil
import pytest

from atrous.engine import Cancelled
from atrous.engine.backends.runtimes import sessions
from atrous.engine.export import export
from atrous.schema import ModelError, load, save
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.formats import onnx, tflite
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.elementwise import (
    Binary,
    Comparison,
    ElementwiseBinary,
    ElementwiseUnary,
    Unary,
)
from atrous.schema.layers.reduction import ArgMinMax
from atrous.schema.tensors import INT8, INT32, Quantization, Symbol
from support.editing import edited
from support.networks import SeededBuilder, small_classifier
from support.onnx_models import model_of, stored
from support.tflite_models import Model, normal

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
    script = folder / "runtime.py"
    lines = [
        "import os, pickle, sys, time, numpy as np",
        "default, original = sys.argv[3] == 'default', '.atrous-' not in sys.argv[2]",
        "for (x,) in pickle.load(sys.stdin.buffer):",
        f"    {code}",
        "    pickle.dump(y if isinstance(y, str) else [y], sys.stdout.buffer)",
    ]
    script.write_text("\n".join(lines))
    monkeypatch.setattr(sessions, "__file__", str(script))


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
    assert report.verified
    assert report.file_bytes == report.path.stat().st_size
    assert f"{report.file_bytes:,} bytes, and is verified in Atrous" in report.lines()[1]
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
        ("y = x[:1]", "it is 1×50 float32, not 2×50"),
        ("y = 'no such kernel'", "refuses the written file: no such kernel"),
        ("os._exit(139)", "crashed"),
    ],
)
def test_the_outside_runtime_can_fail_it(code, message, path, tmp_path_factory, monkeypatch):
    child_running(monkeypatch, tmp_path_factory.mktemp("child"), code)
    with pytest.raises(ModelError, match=message):
        export(one_layer(Activation()), path)
    assert_untouched(path)


def test_what_litert_refuses_fails_unless_the_original_had_that_fault(tmp_path):
    model = Model()
    source = model.saved(tmp_path, model.add("SIN", [model.input((4,))], version=99))
    network, out = load(source), tmp_path / "copy.tflite"
    report = export(network, out)
    assert re.search("LiteRT .* refuses .*, as it does the original: .*SIN", report.warnings[0])
    assert report.verdict == "not verified, with 1 warning"
    out.unlink()
    source.unlink()
    with pytest.raises(ModelError, match=r"LiteRT .* refuses the written file: .*SIN"):
        export(network, out)
    assert not out.exists()


@pytest.mark.parametrize(("steps", "warnings"), [(5, 0), (6, 1)])
def test_in_eight_bits_the_outside_runtime_only_warns(steps, warnings, path, monkeypatch):
    child_running(monkeypatch, path.parent, f"y = np.maximum(x, 0) - np.int8({steps})")
    report = export(eight_bit(), path)
    assert (report.checks[1].steps, len(report.warnings)) == (steps, warnings)
    assert report.verified == (not warnings)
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


def test_an_opaque_layer_that_its_runtime_lacks_too_is_checked_for_structure(tmp_path):
    model = Model()
    y = model.add("Sharpen", [model.input((4,))], to=model.tensor((4,), name="sharp"))
    report = export(load(model.saved(tmp_path, y)), tmp_path / "model.tflite")
    assert not report.checks
    assert "structure only: layer 'sharp'" in report.skipped
    assert "as it does the original" in report.warnings[0]
    assert not report.verified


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


def reopened(network, folder):
    save(network, folder / "original.tflite")
    return load(folder / "original.tflite")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("'unsupported node'", "refuses the written file and runs it only without XNNPACK"),
        ("os._exit(139)", "crashed"),
        ("x", "agrees only without XNNPACK"),
    ],
)
def test_a_file_that_needs_other_options_is_not_verified(fault, said, path, monkeypatch):
    child_running(monkeypatch, path.parent, f"y = {fault} if default else x.clip(0)")
    report = export(one_layer(Activation()), path)
    assert [said in each for each in report.warnings] == [True]
    assert not report.verified


def test_another_fault_than_the_originals_fails(path, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("child")
    network = reopened(one_layer(Activation()), folder)
    child_running(monkeypatch, folder, "y = 'no kernel for node 3' if original else 'bad buffer'")
    with pytest.raises(ModelError, match="bad buffer"):
        export(network, path)
    assert_untouched(path)
    child_running(monkeypatch, folder, "y = f'no kernel for node {3 + original}'")
    assert "as it does the original" in export(network, path).warnings[0]


def test_a_difference_that_the_original_shows_too_only_warns(path, monkeypatch):
    network = reopened(one_layer(Activation()), path.parent)
    child_running(monkeypatch, path.parent, "y = x.clip(0) + np.float32(0 if original else 0.1)")
    with pytest.raises(ModelError, match="is off"):
        export(network, path)
    child_running(monkeypatch, path.parent, "y = x.clip(0) + np.float32(0.1)")
    report = export(network, path)
    assert "as they do on the original. There, the two files agree" in report.warnings[0]
    assert report.verified
    child_running(monkeypatch, path.parent, "y = x.clip(0) + np.float32(0.1 + 0.1 * original)")
    assert not export(network, path).verified


def test_the_runtimes_own_spread_is_allowed_and_no_more(path, monkeypatch):
    network = one_layer(Activation())
    child_running(monkeypatch, path.parent, "y = x.clip(0) + np.float32((-1) ** default * 2e-4)")
    report = export(network, path)
    assert (report.verified, report.warnings) == (True, ())
    assert "within what rounding does" in str(report.checks[1])
    child_running(monkeypatch, path.parent, "y = x.clip(0) + np.float32(5e-3 + default * 2e-4)")
    with pytest.raises(ModelError, match="is off"):
        export(network, path)


def sigmoid_tail(offset):
    net = SeededBuilder()
    x = net.add(Activation(Function.LINEAR, 1, offset), net.input((2, 50)))
    return net.returning(net.add(Activation(Function.SIGMOID), x))


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_an_output_near_zero_may_round(suffix, tmp_path):
    assert export(sigmoid_tail(-17), tmp_path / f"model.{suffix}").verified


@pytest.mark.parametrize(
    ("network", "written"),
    [
        (sigmoid_tail(-17), sigmoid_tail(-10)),
        tuple(one_layer(Activation(Function.LINEAR, scale, 0)) for scale in (1e-9, 1.1e-9)),
    ],
)
def test_a_small_output_can_still_be_wrong(network, written, path, monkeypatch):
    writing_instead(monkeypatch, written)
    with pytest.raises(ModelError, match="is off"):
        export(network, path)


def dynamic_model(folder, body, shape="N,2,H,W"):
    return load(stored(folder, model_of(f"(float[{shape}] x) => (float[a,b,c,d] y) {{ {body} }}")))


def test_dynamic_sizes_are_checked_at_two_more(tmp_path):
    network = dynamic_model(tmp_path, "y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(x)")
    report = export(network, tmp_path / "copy.onnx")
    assert [check.runtime == "Atrous" for check in report.checks] == [True, False] * 3
    first, second = (list(map(int, report.checks[at].size.split("×"))) for at in (2, 4))
    assert (first[0], second[0]) == (2, 3)
    for stride in (2, 3, 4):
        assert len({side % stride for side in first[2:] + second[2:]}) == stride
    assert report.verified


def test_padding_that_suits_only_one_size_is_caught(tmp_path, monkeypatch):
    pool = "y = MaxPool<kernel_shape=[3,3], strides=[2,2], {}>(x)"
    network = dynamic_model(tmp_path, pool.format('auto_pad="SAME_UPPER"'))
    wrong, write = dynamic_model(tmp_path, pool.format("pads=[0,0,1,1]")), onnx.write
    monkeypatch.setattr(onnx, "write", lambda _, path, release: write(wrong, path, release))
    with pytest.raises(ModelError, match=r"run in Atrous at 2×2×.* is off"):
        export(network, tmp_path / "copy.onnx", inputs=[normal(1, 2, 8, 8)])


def test_the_other_sizes_are_ones_that_the_network_takes(tmp_path):
    there_and_back = "d = SpaceToDepth<blocksize=8>(x) y = DepthToSpace<blocksize=8>(d)"
    report = export(dynamic_model(tmp_path, there_and_back), tmp_path / "copy.onnx")
    assert len({check.size for check in report.checks}) == 3
    baked = "s = Constant<value_ints=[1,2,3,1]>() y = Reshape(x, s)"
    report = export(dynamic_model(tmp_path, baked, "N,6"), tmp_path / "copy.onnx")
    assert "one size only" in report.skipped


def test_a_batch_is_varied_only_if_the_file_keeps_it_dynamic(tmp_path):
    network = one_layer(Activation(), (Symbol("N"), 5))
    sizes = {
        suffix: {check.size for check in export(network, tmp_path / f"m.{suffix}").checks}
        for suffix in ("armnn", "tflite")
    }
    assert sizes == {"armnn": {""}, "tflite": {"", "2×5", "3×5"}}


def test_what_atrous_cannot_run_is_compared_with_the_original(tmp_path, monkeypatch):
    def opened(name, first):
        (tmp_path / name).mkdir()
        body = f"[first] r = {first}(x) y = Hardmax(r)"
        return dynamic_model(tmp_path / name, body, "1,2,5,5")

    network, out = opened("right", "Relu"), tmp_path / "copy.onnx"
    report = export(network, out)
    assert [str(each) for each in report.checks] == ["no difference, against the original file"]
    assert report.verified
    report = export(edited(network, "set first function=Abs"), out)
    assert "runs in ONNX Runtime" in report.skipped
    assert not report.verified
    wrong, write = opened("wrong", "Neg"), onnx.write
    monkeypatch.setattr(onnx, "write", lambda _, path, release: write(wrong, path, release))
    with pytest.raises(ModelError, match=r"run in ONNX Runtime.*is off"):
        export(network, out)


def test_a_type_change_points_to_quantize(tmp_path):
    network = one_layer(Activation(Function.SIGMOID))
    network = set_parameters(network, network.listed[1].id, dtype="int8")
    report = export(network, tmp_path / "model.armnn")
    assert all("--quantize" in each for each in report.warnings)
    assert "does not depend on the input" in report.warnings[-1]
    assert not report.verified


def test_a_quantized_network_is_not_pointed_to_quantize(tmp_path):
    network = one_layer(Activation(Function.SIGMOID))
    network = set_parameters(network, network.listed[1].id, dtype="int8", output_scale=100.0)
    report = export(network, tmp_path / "model.armnn")
    assert "does not depend on the input" in report.warnings[-1]
    assert not any("--quantize" in each for each in report.warnings)


def test_a_constant_decision_on_varying_scores_is_no_fault(tmp_path):
    net = SeededBuilder()
    scores = net.add(ElementwiseBinary(), net.input((1, 2)), net.constant(np.float32([[0, 999]])))
    report = export(net.returning(net.add(ArgMinMax(), scores)), tmp_path / "model.armnn")
    assert (report.verified, report.warnings) == (True, ())


@pytest.mark.parametrize("verify", [True, False])
def test_untrained_weights_are_named(verify, tmp_path):
    network = edited(small_classifier(), "set depthwise kernel=5")
    report = export(network, tmp_path / "model.armnn", verify=verify)
    assert ["'depthwise'" in each and "untrained" in each for each in report.warnings] == [True]
    assert report.verified == verify


def test_a_broken_runtime_package_is_not_the_files_fault(path, monkeypatch):
    child_running(monkeypatch, path.parent, f"sys.exit({sessions.IMPORT_FAILED})")
    report = export(one_layer(Activation()), path)
    assert "LiteRT, which cannot be loaded" in report.skipped
    assert report.verdict == "verified in Atrous"
