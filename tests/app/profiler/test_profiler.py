import json
import sys
import threading
from dataclasses import replace

import numpy as np
import psutil
import pytest
from PIL import Image

from atrous.app.profiler import Profiler
from atrous.app.profiler import profiler as profiler_module
from atrous.app.profiler.results import NO_DIFFERENCE, cost_between
from atrous.engine import Session, backends
from atrous.engine.timings.statistics import Difference, Verdict
from atrous.schema import ModelError
from atrous.schema.edits import commands
from atrous.schema.layers.indexing import Gather
from support import estimator
from support.networks import SeededBuilder, small_classifier
from support.workbench import PATIENCE, choose, layer_id, set_layer, settle


def fully_convolutional(size=96):
    net = SeededBuilder()
    x = net.conv(net.input((1, size, size, 8), name="input"), 8, 32, name="first", stride=(4, 4))
    return net.returning(net.conv(net.relu6(x, "relu"), 32, 32, name="second"))


def test_an_opened_model_is_profiled_and_the_status_says_whose_timings_they_are(bench):
    profiler = bench.profiler
    assert profiler.is_current
    assert profiler.result.comparison is None
    assert " ms · " in profiler.status_text
    assert "reference, " in profiler.status_text
    assert "on this machine" in profiler.status_text
    assert bench.graph.picture.seconds[layer_id(bench.document, "stem")] > 0


def test_an_edit_gets_a_verdict_against_the_baseline_and_a_cost(bench, qtbot):
    document, profiler = bench.document, bench.profiler
    document.open(fully_convolutional(256))  # a run outlasts a busy machine's time slice
    set_layer(document, "first", "stride=1")
    assert not profiler.is_current
    settle(qtbot, profiler)
    assert profiler.result.comparison.before.network is document.original
    assert ", slower)" in profiler.status_text
    assert profiler.cost_of(document.network).verdict is Verdict.SLOWER
    set_layer(document, "first", "stride=4")
    settle(qtbot, profiler)
    assert profiler.cost_of(document.network).verdict is Verdict.FASTER


def test_a_verdict_is_shown_from_the_first_runs_and_then_replaced(bench, qtbot):
    bench.document.open(fully_convolutional())
    settle(qtbot, bench.profiler)
    shown = []
    bench.profiler.status_changed.connect(shown.append)
    set_layer(bench.document, "first", "stride=1")
    settle(qtbot, bench.profiler)
    assert any("baseline" in each and "first runs" in each for each in shown)
    assert "baseline" in shown[-1]
    assert "first runs" not in shown[-1]


def test_costs_that_overlap_are_noise():
    slower = Difference(1.5, 1.4, 1.6, Verdict.SLOWER)
    assert cost_between(NO_DIFFERENCE, slower) == ("+50%", Verdict.SLOWER)
    assert cost_between(slower, replace(slower, ratio=1.58, high=1.7)) == (
        "+5%",
        Verdict.WITHIN_NOISE,
    )
    assert cost_between(slower, Difference(3, 2.9, 3.1, Verdict.SLOWER)).text == "+100%"


def test_a_pinned_baseline_keeps_its_network_its_plan_and_its_threads(bench, qtbot):
    document, profiler = bench.document, bench.profiler
    set_layer(document, "depthwise", "dilation=2")
    profiler.set_threads(3)
    profiler.pin_baseline()
    settle(qtbot, profiler)
    pinned, session = document.network, profiler.baseline.workload.session
    choose(bench.threads, "1 thread")
    document.undo_stack.undo()
    settle(qtbot, profiler)
    comparison = profiler.result.comparison
    assert (comparison.before.network, comparison.before.threads) == (pinned, 3)
    assert (comparison.after.network, comparison.after.threads) == (document.original, 1)
    assert profiler.baseline.workload.session is session
    assert "on reference, 3 threads" in profiler.status_text


def test_a_late_result_never_replaces_a_newer_one(bench, qtbot, monkeypatch):
    document, profiler, compare = bench.document, bench.profiler, profiler_module.compare
    finished, release, shown = threading.Event(), threading.Event(), []

    def dawdle(*arguments, on_early):
        result = compare(*arguments)
        finished.set()
        release.wait(30)
        on_early(result)
        return result

    monkeypatch.setattr(profiler_module, "compare", dawdle)
    set_layer(document, "depthwise", "dilation=2")
    qtbot.waitUntil(finished.is_set, timeout=PATIENCE)
    overtaken = document.network
    profiler.result_changed.connect(lambda: shown.append(profiler.result.network))
    set_layer(document, "depthwise", "dilation=3")
    release.set()
    settle(qtbot, profiler)
    assert overtaken not in shown
    assert shown[-1] is document.network


def test_without_live_an_edit_drops_only_the_times_that_it_spoils(bench, qtbot):
    document, profiler = bench.document, bench.profiler
    profiler.set_live(False)
    set_layer(document, "depthwise", "dilation=2")
    assert not profiler.busy
    assert profiler.status_text.startswith("Out of date")
    assert layer_id(document, "stem") in bench.graph.picture.seconds
    assert layer_id(document, "depthwise") not in bench.graph.picture.seconds
    assert not Profiler(document).live


def test_a_broken_network_says_why_it_is_not_profiled(bench, qtbot):
    set_layer(bench.document, "depthwise", "dilation=0")
    assert "Not profiled: layer 'depthwise'" in bench.profiler.status_text
    bench.profiler.pin_baseline()
    assert "cannot be the baseline" in bench.messages[0]
    bench.document.undo_stack.undo()
    settle(qtbot, bench.profiler)
    assert bench.profiler.is_current


def test_a_model_that_opens_broken_gets_its_baseline_once_mended(bench, qtbot):
    document = bench.document
    document.open(commands.SetParameters(("stem",), ("dilation=0",)).apply(small_classifier()))
    assert bench.profiler.baseline is None
    set_layer(document, "stem", "dilation=1")
    settle(qtbot, bench.profiler)
    assert bench.profiler.baseline.network is document.network


def test_a_missing_backend_gives_a_message_and_cpu_takes_over(bench, qtbot, monkeypatch):
    def missing(*_):
        raise ModelError("install pyopencl")

    module = type(sys)("absent")
    module.devices = module.build = missing
    monkeypatch.setitem(sys.modules, "absent", module)
    monkeypatch.setitem(backends.BACKENDS, "opencl", backends.Backend("absent", has_devices=True))
    choose(bench.backends, "opencl")
    settle(qtbot, bench.profiler)
    assert bench.messages == ["Carrying on with cpu, since opencl failed: install pyopencl"]
    assert bench.backends.currentText() == bench.profiler.result.profile.backend == "cpu"


def test_an_estimator_answers_for_the_window_and_runs_nothing(bench, qtbot, monkeypatch):
    document, profiler = bench.document, bench.profiler
    estimator.install(monkeypatch)
    monkeypatch.setattr(Session, "__init__", lambda *_, **__: pytest.fail("it planned a network"))
    profiler.set_backend("abacus")
    document.open(fully_convolutional())
    settle(qtbot, profiler)
    set_layer(document, "first", "stride=2")
    settle(qtbot, profiler)
    assert "+300.0%)" in profiler.status_text
    assert "abacus, estimated" in profiler.status_text
    assert profiler.cost_of(document.network) == ("+300%", Verdict.NONE)
    assert bench.backends.currentText() == "abacus: small"
    assert bench.messages == []


@pytest.mark.parametrize("gpu", ["opencl", "gles"])
def test_a_gpu_backend_lists_its_devices_and_compares_with_cpu(bench, qtbot, gpu):
    profiler = bench.profiler
    bench.document.open(fully_convolutional(16))
    choose(bench.backends, "cpu")
    profiler.pin_baseline()
    choose(bench.backends, gpu)
    settle(qtbot, profiler)
    comparison = profiler.result.comparison
    assert bench.backends.currentText() == f"{gpu}: {comparison.after.device}"
    assert (comparison.before.backend, comparison.after.backend) == ("cpu", gpu)
    second = layer_id(bench.document, "second")
    for method in ("direct", "gemm"):
        profiler.force_method(second, method)
        settle(qtbot, profiler)
        assert method in profiler.result.profile.step_of[second].kernel.lower()
    bench.document.apply(commands.Remove(("second",)))
    settle(qtbot, profiler)
    assert profiler.is_current
    assert bench.messages == []


@pytest.fixture
def slow_compiler(bench, qtbot, monkeypatch):
    """A child that reports one kernel of four, and then compiles for ever."""
    script = "import time\nwhile True: print('1 4', flush=True); time.sleep(0.02)"
    command = [sys.executable, "-c", script]
    monkeypatch.setattr("atrous.engine.backends.cpu.warmup.warmup_command", lambda *_: command)

    def is_followed():
        return [job.status for job in bench.document.jobs.shown] == [(1, 4, "Compiling kernels")]

    def child():
        qtbot.waitUntil(is_followed, timeout=PATIENCE)
        (found,) = [each for each in psutil.Process().children() if each.cmdline() == command]
        return found

    bench.profiler.set_backend("cpu")
    return child


def test_the_compiler_outlives_an_edit_but_not_cancel(bench, slow_compiler):
    child = slow_compiler()
    set_layer(bench.document, "depthwise", "dilation=2")
    assert slow_compiler() == child
    bench.document.jobs.cancel()
    assert not child.is_running()
    assert not bench.profiler.busy


def test_closing_stops_the_compiler(bench, slow_compiler):
    child = slow_compiler()
    bench.close()
    assert not child.is_running()


def test_a_picture_or_arrays_become_the_input_and_follow_a_new_size(bench, qtbot, tmp_path):
    document, profiler = bench.document, bench.profiler
    Image.new("RGB", (50, 40), "white").save(tmp_path / "white.png")
    np.save(tmp_path / "halves.npy", np.full((1, 32, 32, 3), 0.5, np.float32))
    resized = commands.SetInputShapes(("1,64,64,3",)).apply(document.network)
    for name, value in (("white.png", 1.0), ("halves.npy", 0.5)):
        profiler.open_file(tmp_path / name)
        settle(qtbot, profiler)
        assert bench.inputs.currentText() == name
        np.testing.assert_array_equal(
            profiler.inputs_for(resized), np.full((1, 1, 64, 64, 3), value)
        )
    choose(bench.inputs, "Random input")
    assert profiler.feed.path is None


def test_an_input_that_does_not_fit_is_refused_and_the_old_one_stays(bench, qtbot, tmp_path):
    np.save(tmp_path / "wrong.npy", np.zeros((2, 5), np.float32))
    bench.profiler.open_file(tmp_path / "wrong.npy")
    settle(qtbot, bench.profiler)
    assert "wrong.npy" in bench.messages[0]
    assert bench.profiler.feed.path is None


def test_an_imported_profile_shows_until_an_edit_and_comes_back_with_undo(bench, qtbot, tmp_path):
    document, profiler = bench.document, bench.profiler
    kernels = [("stem", "Conv", 900), ("expand", "Conv", 200), ("depthwise", "Conv", 300)]
    kernels += [("project", "Conv", 100), ("reduce", "Conv", 100), ("dense", "Gemm", 50)]
    kernels.insert(-1, ("pool", "AveragePool", 20))
    kernels.insert(4, ("add", "Add", 10))
    kernels.append(("softmax", "Softmax", 5))
    events = [
        {
            "cat": "Node",
            "name": f"{name}_kernel_time",
            "ts": 1000 * at,
            "dur": time,
            "args": {"op_name": op},
        }
        for at, (name, op, time) in enumerate(kernels)
    ]
    (tmp_path / "board.json").write_text(json.dumps(events))
    profiler.open_file(tmp_path / "board.json")
    settle(qtbot, profiler)
    assert bench.messages == []
    assert "imported from board.json" in profiler.status_text
    assert bench.graph.picture.seconds[layer_id(document, "stem")] == pytest.approx(900e-6)
    set_layer(document, "depthwise", "dilation=2")
    settle(qtbot, profiler)
    assert "on this machine" in profiler.status_text
    document.undo_stack.undo()
    assert "imported from board.json" in profiler.status_text


def test_a_report_is_written_or_its_failure_told(bench, qtbot, tmp_path):
    for name in ("report.csv", "report.doc"):
        bench.profiler.save_report(tmp_path / name)
        settle(qtbot, bench.profiler)
    assert "depthwise" in (tmp_path / "report.csv").read_text()
    assert ["report.doc" in each for each in bench.messages] == [True]


def test_a_baseline_that_fails_only_when_run_gives_way_to_the_mended_network(bench, qtbot):
    net, document = SeededBuilder(), bench.document
    x = net.relu6(net.input((1, 4)))
    picked = net.add(Gather(axis=1), x, net.constant(np.int32([99] * 100)), name="pick")
    document.open(net.returning(x, picked))
    settle(qtbot, bench.profiler)
    assert "Not profiled: layer 'pick'" in bench.profiler.status_text
    assert document.apply(commands.RemoveOutput("output1"))
    settle(qtbot, bench.profiler)
    assert bench.profiler.is_current


def test_other_kernels_compile_between_runs_and_never_during_one(bench, qtbot, monkeypatch):
    command = [sys.executable, "-c", "import time; time.sleep(600)  # compiling"]
    monkeypatch.setattr("atrous.engine.backends.cpu.warmup.background_command", lambda: command)
    monkeypatch.setattr("atrous.app.profiler.run_queue._IDLE_SECONDS", 0.05)

    def children():
        return [each for each in psutil.Process().children() if each.cmdline() == command]

    bench.profiler.set_backend("cpu")
    bench.document.open(fully_convolutional(16))
    settle(qtbot, bench.profiler)
    qtbot.waitUntil(lambda: len(children()) == 1, timeout=PATIENCE)
    (first,) = children()
    bench.document.apply(commands.Remove(("second",)))
    settle(qtbot, bench.profiler)
    assert not first.is_running()
    qtbot.waitUntil(lambda: len(children()) == 1, timeout=PATIENCE)
