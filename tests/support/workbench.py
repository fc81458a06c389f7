"""The graph, the profiler and its panels around a document, without the rest of the window."""

import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import (
    QApplication,
    QFileDialog,
    QHBoxLayout,
    QLineEdit,
    QVBoxLayout,
    QWidget,
)
from shiboken6 import isValid

from atrous.app.graph import GraphView
from atrous.app.panels import create_panels
from atrous.app.panels.panel import Panel
from atrous.app.panels.tabs import TABS, PanelTabs
from atrous.app.profiler import Profiler
from atrous.app.profiler.choosers import InputChooser, toolbar_widgets
from atrous.engine.profiling.sources.source import Budget
from atrous.schema.edits.commands import SetParameters
from atrous.schema.ir.selection import find_layer

LEFT = Qt.MouseButton.LeftButton
PLAIN = Qt.KeyboardModifier.NoModifier
PATIENCE = 120_000  # milliseconds; the first use of a kernel compiles it


class Workbench(QWidget):
    def __init__(self, document, backend="reference"):
        super().__init__()
        self.document = document
        self.profiler = Profiler(document)
        self.profiler.set_backend(backend)
        self.graph = GraphView(document)
        self.panels = create_panels(self.profiler)
        self.backends, self.threads = toolbar_widgets(self.profiler)
        self.inputs = InputChooser(self.profiler)
        self.messages = []
        self.profiler.message.connect(self.messages.append)
        document.jobs.failed.connect(self.messages.append)
        self.profiler.times_changed.connect(self.graph.set_times)
        self.tabs = PanelTabs(self.panels)
        toolbar, column = QHBoxLayout(), QVBoxLayout(self)
        for chooser in (self.backends, self.threads, self.inputs):
            toolbar.addWidget(chooser)
        toolbar.addStretch()
        column.addLayout(toolbar)
        column.addWidget(self.graph, 3)
        column.addWidget(self.tabs, 2)
        self.resize(1280, 720)

    def closeEvent(self, event):  # noqa: N802
        self.profiler.close()
        self.panels["Changes"].other.close()

    def open_panel(self, title):
        click_view(self.tabs, title)
        return self.panels[title]


def layer_id(document, name):
    return find_layer(document.network, name).id


def set_layer(document, name, *settings):
    assert document.apply(SetParameters((name,), settings))


def settle(qtbot, profiler):
    """Wait until no job runs, and the panels have drawn what the jobs found."""
    panels = [each for each in QApplication.allWidgets() if isinstance(each, Panel)]

    def is_idle():
        return not (
            profiler.busy
            or profiler.document.jobs.busy
            or any(isValid(x) and x.is_behind for x in panels)
        )

    QApplication.processEvents()
    qtbot.waitUntil(is_idle, timeout=PATIENCE)
    QApplication.processEvents()


def click(view, pixel, modifiers=PLAIN):
    QTest.mouseClick(view.viewport(), LEFT, modifiers, pixel)
    QApplication.processEvents()


def drag(widget, start, end, modifiers=PLAIN):
    QTest.mousePress(widget, LEFT, modifiers, start)
    QTest.mouseMove(widget, (start + end) / 2)
    QTest.mouseMove(widget, end)
    QTest.mouseRelease(widget, LEFT, modifiers, end)


def click_tab(bar, title):
    index = [bar.tabText(each) for each in range(bar.count())].index(title)
    QTest.mouseClick(bar, LEFT, PLAIN, bar.tabRect(index).center())
    QApplication.processEvents()


def click_view(tabs, title):
    """Click the tab that has this view, and then the view's button."""
    index = [title in views for views in TABS.values()].index(True)
    click_tab(tabs.bar, tabs.bar.tabText(index))
    if button := tabs.buttons.get(title):
        assert button.isVisible()
        QTest.mouseClick(button, LEFT)
        QApplication.processEvents()


def choose(chooser, text):
    """Pick an entry from the open list."""
    index, view = chooser.findText(text), chooser.view()
    assert index >= 0, f"{text} is not among {list(map(chooser.itemText, range(chooser.count())))}"
    chooser.showPopup()
    view.setCurrentIndex(view.model().index(index, 0))
    QTest.keyClick(view, Qt.Key.Key_Return)
    QApplication.processEvents()


def answer_file_dialog(window, path):
    (dialog,) = [each for each in window.findChildren(QFileDialog) if each.isVisible()]
    field = dialog.findChild(QLineEdit, "fileNameEdit")
    field.setText(str(path))
    QTest.keyClick(field, Qt.Key.Key_Return)
    assert not dialog.isVisible()


def column_texts(table, title):
    model = table.model()
    column = _column(table, title)
    return [model.index(row, column).data() for row in range(model.rowCount())]


def click_header(table, title):
    header, column = table.horizontalHeader(), _column(table, title)
    table.scrollTo(table.model().index(0, column))
    click(header, QPoint(header.sectionViewportPosition(column) + 12, header.height() // 2))


def click_row(table, row, modifiers=PLAIN):
    index = table.model().index(row, 1)
    table.scrollTo(index)
    click(table, table.visualRect(index).center(), modifiers)


def click_column(plot, column):
    click(plot, plot.pixel_of(column, plot.plotItem.vb.viewRange()[1][1] / 2))


def _column(table, title):
    model, across = table.model(), Qt.Orientation.Horizontal
    return [model.headerData(each, across) for each in range(model.columnCount())].index(title)


@pytest.fixture
def bench(qtbot, document, monkeypatch):
    """A workbench that has profiled its document once, briefly, on the reference backend."""
    for module in ("profiler.profiler", "panels.sweep"):
        monkeypatch.setattr(f"atrous.app.{module}.LIVE", Budget(runs=24))
    made = Workbench(document)
    qtbot.addWidget(made)
    made.show()
    settle(qtbot, made.profiler)
    return made
