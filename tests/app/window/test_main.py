import configparser
import re
import shlex
import sys
from collections import Counter

import pytest
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QMenu

from atrous.app.dialogs.crash import CrashReporter
from atrous.app.theme import DARK, theme
from atrous.schema import load
from support.workbench import click_tab


def test_every_action_has_a_menu_entry_a_tooltip_and_its_own_keys(window):
    menus = window.findChildren(QMenu)
    actions = [window.commands[each] for each in window.commands.rows]
    assert set(actions) <= {action for menu in menus for action in menu.actions()}
    assert all(action.toolTip() != action.iconText() for action in actions)
    keys = Counter(each.toString() for action in actions for each in action.shortcuts())
    assert max(keys.values()) == 1
    for menu in (window.menuBar(), *(each.menu() for each in window.menuBar().actions())):
        letters = re.findall("&(.)", " ".join(each.text().lower() for each in menu.actions()))
        assert len(set(letters)) == len(letters), letters


def test_it_fits_a_small_screen(window):
    assert window.size().toTuple() == (1280, 720)
    assert window.colourings.isVisible()


def test_each_tab_offers_its_own_views_and_keeps_the_chosen_one(user, window):
    tabs = window.arrangement.tabs

    def offered():
        return [title for title, each in tabs.buttons.items() if each.isVisible()]

    assert (tabs.bar.count(), offered()) == (5, ["Timings", "Roofline", "Memory"])
    user.click(tabs.buttons["Memory"])
    click_tab(tabs.bar, "Variants")
    assert (offered(), window.panels["Fit"].isVisible()) == (["Fit", "Sweep"], True)
    click_tab(tabs.bar, "Changes")
    assert offered() == []
    click_tab(tabs.bar, "Profile")
    assert (window.panels["Memory"].isVisible(), tabs.buttons["Memory"].isChecked()) == (True, True)
    user.activate(window)
    tabs.buttons["Memory"].setFocus()
    user.press("Left")
    assert window.panels["Roofline"].isVisible()


def test_the_views_of_values_share_one_other_side(user, window):
    user.press("Alt+4")
    user.settle()
    panel = window.panels["Outputs"]
    user.choose(panel.reference, "vs reference")
    assert panel.inputs.isVisible()
    user.click(window.arrangement.tabs.buttons["Scores"])
    user.settle()
    assert (panel.view, panel.inputs.isVisible()) == (panel.scores, False)
    assert (panel.reference.isVisible(), panel.reference.currentText()) == (True, "vs reference")


def test_the_theme_and_the_docks_are_remembered(user, window, open_window):
    for action in ("view.theme.dark", "window.show_history", "view.colour.macs"):
        user.menu(action)
    user.menu("window.profile.memory")
    window.close()
    theme().set_mode("light")
    again = open_window()
    assert (theme().colours, again.graph.colouring) == (DARK, "macs")
    assert (again.history.isVisible(), again.panels["Memory"].isVisible()) == (False, True)
    again.commands["window.reset"].trigger()
    assert again.history.isVisible()


def test_after_an_unexpected_exception_the_model_can_be_saved(user, window, monkeypatch, tmp_path):
    reporter = CrashReporter(window)
    monkeypatch.setattr(sys, "excepthook", reporter.report)
    user.document.jobs.new_worker().start("Failing", lambda _: 1 / 0, print)
    user.settle()
    user.answer("Copy Details")
    assert "ZeroDivisionError" in QGuiApplication.clipboard().text()
    user.answer("Close")
    user.press("Ctrl+S")
    user.name_file(tmp_path / "kept.armnn")
    assert len(load(tmp_path / "kept.armnn").listed) == len(user.document.network.listed)


@pytest.mark.skipif(sys.platform != "linux", reason="desktop entries are Linux's")
def test_the_desktop_entry_starts_this_installation(user, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    user.menu("help.desktop")
    entry = configparser.ConfigParser(interpolation=None)
    entry.read(tmp_path / "applications/atrous.desktop")
    assert shlex.split(entry["Desktop Entry"]["Exec"]) == [sys.executable, "-m", "atrous.app", "%f"]
    assert (tmp_path / "icons/hicolor/scalable/apps/atrous.svg").is_file()
