"""The device in the toolbar, its budget in the status bar, and its fallbacks as problems."""

import json
from dataclasses import replace

import pytest

from atrous.app.dialogs.quantize import QuantizeDialog
from atrous.app.profiler.choosers import DeviceChooser
from atrous.app.profiler.devices import known_boards, recall_device
from atrous.app.settings import recall, remember
from atrous.engine import BACKENDS, Board, RunConfig, VelaOptions, footprint
from atrous.engine.profiling import Budget, Limits
from atrous.schema import save, total_macs
from atrous.schema.edits import SetParameters
from atrous.schema.layers.activation import Function
from support.devices import int8_network, needs_micro, needs_vela
from support.driving import Driver
from support.sshd import ssh_board  # noqa: F401


@pytest.fixture
def devices(user, monkeypatch):
    """The toolbar's list, with Live on and the reference backend chosen."""
    monkeypatch.setattr("atrous.app.profiler.profiler.LIVE", Budget(runs=8))
    chooser = user.window.findChild(DeviceChooser)
    pick(user, chooser, "reference")
    user.press("Ctrl+L")
    user.settle()
    return chooser


def pick(user, chooser, text):
    user.choose(chooser, text)
    user.settle()


def edit(user, layer, **settings):
    user.document.apply(SetParameters(layer, settings))
    user.settle()


def set_budget(user, **texts):
    user.menu("profile.device")
    for name, text in texts.items():
        user.type(text, into=getattr(user.dialog, name))
    user.answer("OK")


@needs_vela
def test_a_fallback_is_marked_and_its_fix_brings_it_onto_the_npu(user, devices):
    window, document = user.window, user.document
    document.open(int8_network(Function.SQRT))
    pick(user, devices, "ethos-u")
    assert devices.currentText() == "ethos-u: u55-128"
    (problem,) = document.problems
    assert "falls back to the CPU: Unsupported opType" in problem.message
    assert window.status.figures.text().startswith("≥")
    assert not window.commands["edit.fix_all"].isEnabled()
    layers = [user.layer(name).id for name in ("conv", "activation")]
    host = window.graph.picture.geometry.node_for(layers[1])
    assert window.graph.picture.shading.figure(host).endswith(" ms + CPU")
    window.commands["view.every_layer"].trigger()
    assert window.graph.picture.shading.figure(layers[1]) == "CPU"
    user.choose(window.colourings, "Colour: NPU or CPU")
    assert list(map(window.graph.picture.shading.figure, layers)) == ["NPU", "CPU"]
    set_budget(user, time="5ms")
    assert window.status.budget.text() == "May not fit"
    user.click(window.status.problems)
    user.click_cell(window.problems.rows, 0, 2)
    user.settle()
    assert (document.problems, window.status.budget.text()) == ((), "Fits")
    assert "no verdict" in window.status.figures.text()
    assert window.profiler.cost_of(document.network).text.endswith(" ms")
    assert window.graph.picture.shading.figure(layers[1]) == "NPU"


@needs_vela
def test_a_float_layers_fix_opens_the_quantizer(user, devices):
    pick(user, devices, "ethos-u")
    assert user.window.status.figures.text().startswith("all on CPU")
    assert len(user.document.problems) > len(user.window.problems.rows.groups) == 1
    user.click_layer("stem")
    user.click(user.window.inspector.problem.fix)
    assert isinstance(user.dialog, QuantizeDialog)
    assert user.dialog.ends.isChecked()


@needs_vela
def test_the_device_and_its_budget_come_back_with_their_model(user, devices, open_window, tmp_path):
    path = tmp_path / "a.tflite"
    save(int8_network(), path)
    user.open(path)
    pick(user, devices, "ethos-u")
    pick(user, devices, "ethos-u: u55-64")
    edit(user, "depthwise", dilation=3)
    assert user.window.profiler.cost_of(user.document.network).text.startswith("+")
    user.menu("profile.device")
    user.choose(user.dialog.mode, "Sram_Only")
    user.type("2 kilos", into=user.dialog.memory)
    assert not user.dialog.ok.isEnabled()
    user.type("2 KiB", into=user.dialog.memory)
    user.answer("OK")
    assert user.window.status.budget.text() == "Over budget: RAM"
    assert "Sram_Only" in user.window.status.figures.text()
    user.menu("file.export")
    assert user.dialog.formats.currentText() == "TFLite, compiled for the Ethos-U"
    user.choose(user.dialog.formats, "C array, compiled for the Ethos-U")
    user.answer("Export")
    assert "for u55-64, Ethos_U55_High_End_Embedded, Sram_Only" in user.dialog.report.toPlainText()
    assert "a_edited_tflite[]" in (tmp_path / "a-edited.cc").read_text()
    user.answer("Close")
    later = Driver(open_window())
    later.window.files.open(path)
    later.settle()
    profiler, vela = later.window.profiler, VelaOptions(memory_mode="Sram_Only")
    assert profiler.config == RunConfig("ethos-u", device="u55-64", vela=vela)
    assert profiler.limits == Limits(memory_bytes=2048)
    assert later.window.findChild(DeviceChooser).currentText() == "ethos-u: u55-64"
    later.document.open(int8_network())
    assert (profiler.config.device, profiler.limits) == ("u55-64", Limits())


@needs_micro
def test_every_panel_takes_a_device_that_gives_no_time(user, devices):
    window = user.window
    user.document.open(int8_network())
    pick(user, devices, "tflite-micro")
    edit(user, "depthwise", dilation=2)
    assert window.profiler.cost_of(user.document.network).text.startswith("RAM ")
    user.click_layer("depthwise")
    for title in window.panels:
        window.arrangement.reveal(title)
        user.settle()
    window.arrangement.reveal("Sweep")
    sweep = window.panels["Sweep"]
    user.type("1 2\r", into=sweep.values)
    user.settle()
    assert [row.point.comparison.after.memory_bytes > 0 for row in sweep.run.entries] == [True] * 2
    assert "nan" not in window.status.figures.text()
    edit(user, "activation", function="Gelu")
    assert window.status.budget.text() == "Does not run"


def test_a_missing_extra_says_what_to_install(user, devices, monkeypatch):
    monkeypatch.setitem(BACKENDS, "ethos-u", replace(BACKENDS["ethos-u"], package="absent"))
    pick(user, devices, "ethos-u")
    assert "pip install ethos-u-vela" in user.window.toast.text()
    assert devices.currentText() == "cpu"


def test_the_limits_on_macs_and_accuracy_are_part_of_the_budget(user):
    verdict, whole = user.window.status.budget, total_macs(user.document.network)
    user.press("F5")
    user.settle()
    assert not verdict.isVisible()
    set_budget(user, macs="50%", drop="0,5")
    assert user.window.profiler.limits == Limits(macs=whole // 2, drop=0.5)
    assert verdict.text() == "Over budget: MACs"
    set_budget(user, macs="1G")
    assert verdict.text() == "Fits"
    edit(user, "depthwise", dilation=2)
    user.press("F5")
    user.settle()
    assert verdict.text() == "May not fit"  # no data tells what was lost


def test_an_export_opens_with_the_budget_of_its_source(user, tmp_path):
    set_budget(user, memory="2 KiB")
    user.menu("file.export")
    user.type(str(tmp_path / "copy.onnx"), into=user.dialog.path)
    user.answer("Export")
    user.answer("Close")
    user.open(tmp_path / "copy.onnx")
    assert user.window.profiler.limits == Limits(memory_bytes=2048)


def test_a_share_is_of_the_baseline_and_the_peaks_layers_are_marked(user, devices):
    memory = footprint(user.document.network)
    set_budget(user, memory="75%")
    assert user.window.profiler.limits.memory_bytes == 0.75 * memory.peak_bytes
    assert user.window.status.budget.text() == "Over budget: RAM"
    user.window.arrangement.reveal("Memory")
    user.settle()
    marked = {row.title for row in user.window.panels["Memory"].rows if row.held}
    assert marked == {"stem", "expand", "depthwise"}


def test_a_board_is_tested_added_lost_and_forgotten(user, devices, ssh_board):  # noqa: F811
    window, profiler = user.window, user.window.profiler
    user.choose(devices, "Add a board…")
    dialog = user.dialog
    user.type("-oProxyCommand=x", into=dialog.host)
    assert (dialog.ok.isEnabled(), dialog.test.isEnabled()) == (False, False)
    for host, outcome in (("stranger", "Host key verification failed"), ("board", "and LiteRT")):
        user.type(host, into=dialog.host)
        user.answer("Test")
        assert outcome in dialog.outcome.words.text()
    user.answer("OK")
    assert known_boards() == [RunConfig("litert", board=Board("board"))]
    assert devices.currentText() == "board: litert"
    assert "on board" in window.status.figures.text()
    baseline = profiler.baseline.network
    ssh_board.script("python3", "exit 127")
    ssh_board.processes()[0].terminate()
    edit(user, "depthwise", dilation=2)
    assert "board" in window.toast.text()
    assert window.status.figures.text().startswith("Not profiled")
    ssh_board.script("python3", "")
    edit(user, "depthwise", dilation=3)
    assert profiler.result.comparison.before.network is baseline
    assert profiler.result.profile.place == "on board"
    user.choose(devices, "Change this board…")
    user.answer("Forget")
    assert (known_boards(), devices.currentText()) == ([], "cpu")


@pytest.mark.parametrize(
    "damage",
    [
        {"backend": "gone"},
        {"threads": "2"},
        {"board": {"host": "-x"}},
        {"limits": {"time_ms": "1"}},
    ],
)
def test_a_damaged_choice_is_none(user, tmp_path, damage):
    user.document.mark_saved(user.document.network, path := tmp_path / "a.onnx")
    assert recall_device(path) == (RunConfig(), Limits())
    key, _, stored = recall("device", [""])[0].partition(" {")
    remember(device=[f"{key} {json.dumps(json.loads('{' + stored) | damage)}"])
    assert recall_device(path) is None
