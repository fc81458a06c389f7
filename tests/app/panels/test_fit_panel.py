import threading

import pytest
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from atrous.app.profiler.data import DataChoice
from atrous.app.profiler.device_dialog import choose_budget
from atrous.engine.profiling import Limits
from atrous.engine.search.variants import Variants
from atrous.schema import total_macs
from atrous.schema.edits import Rename
from support import estimator
from support.stripes import stripe_classifier, write_stripes
from support.workbench import LEFT, PATIENCE, click, click_row, column_texts, settle


@pytest.fixture
def panel(bench, qtbot, tmp_path, monkeypatch):
    estimator.install(monkeypatch)
    bench.profiler.set_live(False)
    bench.document.open(stripe_classifier(), tmp_path / "model.tflite")
    bench.profiler.set_backend("abacus")
    calibration = write_stripes(tmp_path / "calibration", 16, labelled=False, seed=1)
    bench.profiler.data.choose(DataChoice(write_stripes(tmp_path / "data", 20), calibration))
    made = bench.open_panel("Fit")
    settle(qtbot, bench.profiler)
    return made


@pytest.fixture
def press(bench, qtbot):
    def press(button):
        QTest.mouseClick(button, LEFT)
        settle(qtbot, bench.profiler)

    return press


def test_it_asks_for_what_it_lacks(panel, press):
    panel.profiler.data.choose(DataChoice())
    press(panel.start_button)
    budget = QApplication.activeModalWidget()
    QTest.keyClicks(budget.drop, "one")
    assert "not 'one'" in budget.effect.text()
    budget.drop.setText("1")
    press(budget.ok)
    assert "Budget: 1 point of accuracy" in panel.summary.text()
    press(QApplication.activeModalWidget().ok)
    assert panel.hint.text().startswith("Choose a calibration folder")


def test_the_budget_is_in_the_units_of_the_candidates(panel, press):
    choose_budget(panel.profiler, panel)
    budget = QApplication.activeModalWidget()
    QTest.keyClicks(budget.memory, "40 KiB")
    QTest.keyClicks(budget.flash, "222790")
    press(budget.ok)
    assert "Budget: 40 KiB (41.0 kB) of RAM, 223 kB of flash" in panel.summary.text()


def test_candidates_apply_as_one_step_beside_pinned_variants(panel, press, qtbot):
    document, notices = panel.document, []
    document.notice.connect(notices.append)
    document.apply(Rename("mix", "blend"))
    searched, limit = document.network, 0.5 * total_macs(document.network) / 1e6
    panel.profiler.set_limits(Limits(time_ms=limit))
    press(panel.start_button)
    best = column_texts(panel.table, "Fits").index("best")
    assert panel.rows[best].cost.time_ms <= limit
    assert panel.summary.text().startswith(f"Best that fits: {panel.rows[best].label} · Budget: ")

    def apply(row):
        settle(qtbot, panel.profiler)
        click_row(panel.table, row)
        settle(qtbot, panel.profiler)

    click(panel.plot, panel.plot.pixel_of(*panel.plot.points[-1]))
    assert document.network.inputs == panel.rows[-1].network.inputs
    assert document.network is not searched
    press(panel.best_button)
    assert document.network is panel.found.chosen.network
    assert (len(document.edits), document.commands[1:]) == (2, list(panel.rows[best].commands))
    assert not panel.pin_button.isEnabled()

    assert document.apply(Rename("dense", "head"))
    mine = document.network
    apply(0)
    assert (document.network, notices[-1]) == (mine, "Pin or undo your later edits first")
    press(panel.pin_button)
    assert column_texts(panel.table, "Candidate")[-1].startswith("pinned")
    apply(0)
    assert document.network is searched
    apply(len(panel.rows) - 1)
    assert (document.network, len(document.edits)) == (mine, 2)


def test_stop_keeps_the_best_so_far(panel, press, qtbot, monkeypatch):
    pruning, stopped, prune = threading.Event(), threading.Event(), Variants._pruned

    def held(*arguments):
        pruning.set()
        stopped.wait(PATIENCE / 1000)
        return prune(*arguments)

    monkeypatch.setattr(Variants, "_pruned", held)
    panel.profiler.set_limits(Limits(macs=total_macs(panel.document.network) // 2))
    QTest.mouseClick(panel.start_button, LEFT)
    qtbot.waitUntil(lambda: pruning.is_set() and "Best" in panel.summary.text(), timeout=PATIENCE)
    assert panel.start_button.text() == "Stop"
    press(panel.start_button)
    stopped.set()
    assert panel.summary.text().startswith("Stopped · Best that fits: input")
    assert panel.start_button.text() == "Fit"
    panel.document.open(stripe_classifier())
    settle(qtbot, panel.profiler)
    assert panel.is_empty
