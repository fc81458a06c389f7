"""The panels in a window of 1280x720, or less."""

import pytest
from PySide6.QtCore import Qt

from atrous.app import units
from atrous.app.panels.table import Column, Table
from atrous.schema.edits.commands import SetParameters
from support.data_folders import colour_segmenter, picture
from support.devices import int8_network
from support.workbench import click_view, column_texts


@pytest.fixture
def show(user, window):
    def show(view):
        click_view(window.arrangement.tabs, view)
        user.settle()
        user.settle()
        return window.panels[view]

    return show


def titles_in_sight(table):
    model = table.model()
    shown = (each for each in range(model.columnCount()) if not table.isColumnHidden(each))
    return [model.headerData(each, Qt.Orientation.Horizontal) for each in shown]


def test_the_table_of_memory_needs_no_scrolling_sideways(show):
    table = show("Memory").table
    assert table.horizontalScrollBar().maximum() == 0
    assert {"Layer", "Live", "Weights"} <= set(titles_in_sight(table))


def test_a_tiny_share_keeps_its_digits(qtbot):
    qtbot.addWidget(table := Table("Shares"))
    table.show_rows([Column("%", lambda row: row, "100.0%", units.percent)], [0, 5.2e-7, 1], str)
    tiny = column_texts(table, "%")[1]
    assert table.columnWidth(0) >= table.fontMetrics().horizontalAdvance(tiny) + 12


def test_agreement_leaves_out_a_drift_that_cannot_be_measured(user, show, tmp_path):
    picture(tmp_path / "red.png", "red")
    user.document.open(colour_segmenter())
    user.drop(tmp_path)
    user.document.apply(SetParameters(("pick",), ("filters=2",)))
    panel = show("Agreement")
    assert "the outputs' shapes differ" in panel.summary.text()
    assert "Drift" not in titles_in_sight(panel.folder.files)
    assert not panel.folder.plot.isVisible()


def test_the_first_mosaic_has_the_shape_of_its_room(user, show):
    user.click_layer("depthwise")
    mosaic = show("Layer").channels.pictures[1]
    assert mosaic.area.width() > 1.3 * mosaic.area.height()


def test_every_tab_is_in_reach_on_full_hd_at_200_percent(show, window):
    window.resize(952, 500)
    show("Scores")
    tabs = window.arrangement.tabs
    assert window.width() == 952
    assert tabs.bar.tabRect(4).right() <= tabs.bar.width()
    assert tabs.buttons["Drift"].width() >= tabs.buttons["Drift"].sizeHint().width()


def test_a_fact_that_grows_gets_the_room_for_its_lines(user, window):
    user.click_layer("stem")
    user.press("Esc")
    user.document.open(colour_segmenter())
    user.settle()
    user.document.open(int8_network())
    user.settle()
    for text in window.inspector.facts.values.values():
        assert text.height() >= text.heightForWidth(text.width()), text.text()
