"""Settings and a journal as the first release wrote them, but for their paths, now relative."""

import json
import shutil
from pathlib import Path

import pytest
from PySide6.QtCore import Qt

from atrous.app.settings import recall, remember, starts_afresh
from atrous.app.theme import theme
from atrous.app.window.recovery import Journal, JournalEntry
from atrous.schema import diff_networks, load
from support.driving import Driver

STORED = Path(__file__).parents[2] / "released" / "stored"


def test_settings_keep_their_meaning(open_window, home):
    shutil.copy(STORED / "settings-1.json", home / "settings.json")
    user = Driver(window := open_window())
    docks = window.arrangement.docks
    assert window.dockWidgetArea(docks["Layers"]) == Qt.DockWidgetArea.RightDockWidgetArea
    assert [title for title, each in docks.items() if not each.isVisible()] == ["History"]
    assert window.problems.isVisible()
    assert (theme().mode, window.graph.colouring, window.has_minimap) == ("dark", "macs", False)
    assert (window.problems.targets.currentData(), recall("linked_axes", False)) == ("neon", True)
    assert window.files.recent == [Path("model.armnn")]
    user.document.open(load(STORED / "models" / "model.onnx"))
    user.menu("file.export")
    assert user.dialog.formats.currentText() == "Arm NN 20.08"


@pytest.mark.parametrize(
    ("number", "view"),
    list(enumerate(["Timings", "Roofline", "Memory", "Outputs", "Sweep", "Problems"])),
)
def test_a_panels_number_leads_where_it_did(open_window, number, view):
    remember(panel=number)
    user = Driver(window := open_window())
    assert (window.arrangement.tabs.view, window.panels[view].isVisible()) == (view, True)
    user.press("Alt+9", f"Alt+{number + 1}")
    assert window.arrangement.tabs.view == view


def test_the_view_in_front_is_remembered(open_window):
    window = open_window()
    window.arrangement.reveal("Drift")
    window.close()
    Driver(window := open_window()).settle()
    panel = window.panels["Drift"]
    assert (panel.isVisible(), panel.view) == (True, panel.drift)


def test_a_journal_is_recovered_with_its_history(user, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "journal-1", home / "recovery" / "killed")
    user.menu("file.recover")
    user.answer("Recover")
    assert len(user.document.edits) == 5
    changes = diff_networks(load(STORED / "journal-1-result.armnn"), user.document.network)
    assert changes.changes == ()


@pytest.mark.parametrize(
    ("journal", "version"),
    [
        (Journal("a", None, None, [JournalEntry("Fix", [])]), 1),
        (Journal("a", None, None, [JournalEntry("Prune", [], "1.patch")]), 2),
        (Journal("a", None, None, [], "decode"), 2),
    ],
)
def test_a_journal_that_the_first_release_would_misread_has_a_new_version(
    tmp_path, journal, version
):
    (tmp_path / "journal.json").write_text(journal.as_text())
    assert (json.loads(journal.as_text())["version"], Journal.read(tmp_path)) == (version, journal)


def test_a_newer_journal_is_named_and_left(user, home):
    (home / "recovery" / "killed").mkdir(parents=True)
    (journal := home / "recovery" / "killed" / "journal.json").write_text('{"version": 99}')
    user.menu("file.recover")
    assert "newer version" in user.dialog.text()
    assert journal.exists()


def test_newer_settings_are_left_alone(home):
    (home / "settings.json").write_text(text := '{"version": 99, "theme": "sepia"}')
    assert (starts_afresh(), recall("theme", "")) == (True, "")
    remember(theme="dark")
    assert (starts_afresh(), recall("theme", "")) == (False, "dark")
    assert (home / "settings.json").read_text() == text
