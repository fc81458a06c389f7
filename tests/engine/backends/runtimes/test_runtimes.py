import gc
import signal
import sys
import threading
from dataclasses import replace

import psutil
import pytest

from atrous.engine import Session, choose_method, list_devices, profiling
from atrous.engine.accuracy.drift import measure_drift
from atrous.engine.backends import installed_backends
from atrous.engine.inputs import sample_inputs
from atrous.engine.profiling.comparison import compare
from atrous.engine.profiling.sources.source import Budget
from atrous.engine.workload import RunConfig, Workload
from atrous.schema import ModelError, load
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.ir.selection import find_layer
from atrous.schema.tensors import Symbol
from support.compare import assert_outputs_close
from support.foreign_profiles import working_layers
from support.networks import SeededBuilder, small_classifier
from support.shared import MODELS, needs_shared, stored_arrays

NETWORK = small_classifier()
both = pytest.mark.parametrize("backend", ["onnxruntime", "litert"])


@both
def test_an_edit_runs_where_it_will_ship(backend):
    edited = set_parameters(NETWORK, find_layer(NETWORK, "depthwise").id, dilation=(2, 3))
    drift = measure_drift(
        Workload(edited, RunConfig("reference")), Workload(edited, RunConfig(backend))
    )
    assert len(drift.layers) == len(edited.listed) - 1
    assert max(each.deviation.relative for each in drift.layers) < 1e-4
    assert drift.outputs[0].relative < 1e-4


@both
def test_open_sizes_follow_the_arrays(backend):
    net = SeededBuilder()
    network = net.returning(net.conv(net.input((Symbol("batch"), 6, 6, 2)), 2, 3))
    inputs = [sample_inputs(network)[0].repeat(3, 0)]
    expected = Session(network, "reference").run(inputs)
    assert_outputs_close(Session(network, backend).run(inputs), expected)


@pytest.mark.parametrize("name", [None, "", "same"])
@both
def test_the_runtimes_profiler_times_each_layer_whatever_its_name(backend, name):
    network = NETWORK
    if name is not None:
        network = network.with_layers(*(replace(x, name=name) for x in working_layers(network)))
    profile = profiling.profile(Workload(network, RunConfig(backend, 1)), Budget(runs=3))
    work = [profile.macs(step) for step in profile.steps if profile.macs(step)]
    assert work == [x.macs for x in network.analysis.resolved.values() if x.macs]
    assert {each.id for each in working_layers(network)} == {*profile.layer_ms, *profile.removed}
    assert profile.total.runs == profile.steps[0].timing.runs == 3


@both
def test_a_runtime_keeps_the_contract_of_a_program(backend):
    program = Session(NETWORK, backend).program
    assert len(program.steps) == len(program.step_seconds()) > 5


def test_two_runtimes_take_turns_and_leave_no_process():
    children = psutil.Process().children()
    pair = (Workload(NETWORK, RunConfig(each, 1)) for each in ("onnxruntime", "litert"))
    comparison = compare(*pair, Budget(runs=2))
    stem = comparison.row_of[find_layer(NETWORK, "stem").id]
    assert min(stem.before_ms, stem.after_ms) > 0
    assert comparison.difference.verdict is not profiling.Verdict.NONE
    assert comparison.after.whose.startswith("litert, 1 thread")
    assert any(step.guessed for step in comparison.after.steps)  # XNNPACK names no operator
    assert psutil.Process().children() == children


def test_a_crash_of_literts_profiler_leaves_the_total():
    def crash_it(done, total, doing):
        for each in psutil.Process().children(recursive=True):
            if any(word.endswith("probe.zip") for word in each.cmdline()):
                each.send_signal(signal.SIGSTOP)  # so that it dies in the midst of a request
                threading.Timer(0.3, each.kill).start()

    found = profiling.profile(Workload(NETWORK, RunConfig("litert", 1)), Budget(runs=2), crash_it)
    assert (found.steps, found.total.runs) == ((), 2)
    assert "The profiler of LiteRT failed: it was killed" in found.notes[0]


@both
def test_the_export_goes_with_its_session(backend):
    session = Session(NETWORK, backend)
    path = session.program.path
    assert path.exists()
    del session
    gc.collect()
    assert not path.parent.exists()


@both
def test_methods_are_the_runtimes_own(backend):
    assert choose_method(NETWORK, "stem", backend).alternatives == ()
    with pytest.raises(ModelError, match="none can be forced"):
        Session(NETWORK, backend, methods={"stem": "direct"})


def test_a_missing_runtime_is_not_listed_and_says_how_to_get_it(monkeypatch):
    assert "onnxruntime" in installed_backends()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "onnxruntime" not in installed_backends()
    with pytest.raises(ModelError, match="pip install onnxruntime"):
        list_devices("onnxruntime")


@needs_shared
@both
@pytest.mark.parametrize("name", ["tiny_resnet8_f32-armnn.armnn", "tiny_vww_int8_onnx.onnx"])
def test_real_models_give_their_stored_outputs(backend, name):
    network = load(MODELS / name)
    outputs = Session(network, backend).run(stored_arrays(MODELS / name, "in", network.inputs))
    assert_outputs_close(outputs, stored_arrays(MODELS / name, "out", network.outputs), steps=5)


@needs_shared
@pytest.mark.parametrize("name", ["ssd_mobilenet_v1_uint8.tflite", "ultraface_rfb320_f32.tflite"])
def test_onnx_runtime_times_the_layers_that_the_exporter_lowers(name):
    network = load(MODELS / name)
    timed = {each for step in Session(network, "onnxruntime").program.steps for each in step.layers}
    heavy = ("Convolution2d", "DepthwiseConvolution2d", "DetectionPostProcess")
    assert {each.id for each in network.listed if each.op.type_name in heavy} <= timed


@needs_shared
def test_another_runtimes_rounding_is_no_divergence():
    network = load(MODELS / "mobilenet_v2_int8.tflite")
    drift = measure_drift(*(Workload(network, RunConfig(each)) for each in ("reference", "litert")))
    assert max(each.deviation.steps for each in drift.layers) > 1
    assert drift.first_diverging is None
