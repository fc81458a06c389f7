"""Working the window as a user does: by clicks and keys."""

import time
import warnings

from PySide6.QtCore import QCoreApplication, QEvent, QMimeData, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDragMoveEvent, QDropEvent, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QApplication, QDialog, QLineEdit, QMenu
from shiboken6 import isValid

from atrous.schema.ir.selection import find_layer

LEFT = Qt.MouseButton.LeftButton
PLAIN = Qt.KeyboardModifier.NoModifier
CTRL = Qt.KeyboardModifier.ControlModifier


def let_events_pass():
    QCoreApplication.processEvents()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def wait_until(condition, seconds=10):
    """Unlike Qt's own waits, sleeping leaves the interpreter to the workers."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.003)
        let_events_pass()


class Driver:
    def __init__(self, window):
        self.window, self.document = window, window.document

    @property
    def dialog(self):
        """The one in front, or None."""
        shown = [each for each in self.window.findChildren(QDialog) if each.isVisible()]
        return QApplication.activeModalWidget() or next(reversed(shown), None)

    def layer(self, name):
        return find_layer(self.document.network, name)

    def settle(self):
        """Wait for all background work, which may have kernels to compile."""
        let_events_pass()
        wait_until(lambda: not (self.document.jobs.busy or self.window.profiler.busy), 240)
        self.catch_up()

    def catch_up(self):
        """Wait for the panels in sight to draw what is known."""
        panels = self.window.panels.values()
        wait_until(lambda: not any(getattr(each, "is_behind", False) for each in panels), 10)
        let_events_pass()

    def open(self, path):
        self.press("Ctrl+O")
        self.name_file(path)

    def drop(self, *paths, onto=None):
        """Drag files in as the window system does, so that Qt finds the widget that takes them."""
        data, onto = QMimeData(), onto or self.window.graph
        data.setUrls([QUrl.fromLocalFile(path) for path in paths])
        where = onto.mapTo(self.window, onto.rect().center())
        for kind in (QDragEnterEvent, QDragMoveEvent, QDropEvent):
            # Newer versions of Qt would rather have a QPointF.
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                event = kind(where, Qt.DropAction.CopyAction, data, LEFT, PLAIN)
            QApplication.sendEvent(self.window.windowHandle(), event)
        self.settle()

    def press(self, *shortcuts):
        for shortcut in shortcuts:
            keys = QKeySequence(shortcut)[0]
            QTest.keyClick(self._focus(), keys.key(), keys.keyboardModifiers())
            let_events_pass()

    def type(self, text, into=None):
        """Into a field, in place of what it holds; or wherever the focus is."""
        if into:
            self.activate(into.window())
            into.setFocus()
            self.press("Ctrl+A")
        QTest.keyClicks(self._focus(), text)
        let_events_pass()

    def click(self, widget, where=None, modifiers=PLAIN):
        assert widget.isVisible()
        assert widget.isEnabled()
        QTest.mouseClick(widget, LEFT, modifiers, where or widget.rect().center())
        let_events_pass()

    def click_layer(self, name, modifiers=PLAIN):
        graph, layer = self.window.graph, self.layer(name).id
        graph.jump_to(layer)
        graph.setFocus()
        self.click(graph.viewport(), graph.position_of(layer), modifiers)

    def click_cell(self, view, row, column=0):
        index = view.model().index(row, column)
        view.scrollTo(index)
        self.click(view.viewport(), view.visualRect(index).center())

    def choose(self, chooser, text):
        rows = chooser.findText(text) - chooser.currentIndex()
        chooser.showPopup()
        for _ in range(abs(rows)):
            QTest.keyClick(chooser.view(), Qt.Key.Key_Down if rows > 0 else Qt.Key.Key_Up)
        QTest.keyClick(chooser.view(), Qt.Key.Key_Return)
        let_events_pass()

    def menu(self, action_id):
        action = self.window.commands[action_id]
        assert action.isEnabled()
        menu = next(each for each in self.window.findChildren(QMenu) if action in each.actions())
        menu.popup(self.window.pos())
        self.click(menu, menu.actionGeometry(action).center())

    def answer(self, text):
        buttons = self.dialog.findChildren(QAbstractButton)
        self.click(next(each for each in buttons if each.text().replace("&", "") == text))
        self.settle()

    def name_file(self, path):
        """In the file dialog. Its completer would take the keys of a typed path."""
        entry = self.dialog.findChild(QLineEdit, "fileNameEdit")
        entry.setText(str(path))
        QTest.keyClick(entry, Qt.Key.Key_Return)
        self.settle()

    def _focus(self):
        front = self.activate(self.dialog or self.window)
        return front.focusWidget() or front

    def activate(self, wanted):
        """A modal dialog takes the keyboard, and one may open at any time."""

        def is_active():
            if not isValid(wanted):  # a dialog whose work has ended
                return True
            front = QApplication.activeModalWidget() or wanted
            if QApplication.activeWindow() is not front:
                front.activateWindow()
            return QApplication.activeWindow() is front or not wanted.isVisible()

        wait_until(is_active)
        return QApplication.activeWindow() or self.window
