"""Random work in the window: menu commands, clicks, keys, dropped files and answers to dialogs."""

import os
import random
from collections import Counter
from contextlib import chdir, contextmanager
from functools import partial
from unittest import mock

from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractScrollArea,
    QAbstractSlider,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QDialog,
    QFileDialog,
    QLineEdit,
    QMenu,
    QMessageBox,
    QPushButton,
    QTabBar,
    QToolBar,
)
from shiboken6 import isValid

from atrous.app.dialogs.crash import CrashReporter
from atrous.app.dialogs.export import ExportDialog
from atrous.app.dialogs.palette import PaletteDialog
from atrous.app.profiler.data import DataChoice
from atrous.app.widgets import descendants
from atrous.app.window.recovery import Journal
from atrous.schema import diff_networks
from atrous.schema.edits import SetParameters
from atrous.schema.progress import no_progress
from support.driving import CTRL, LEFT, PLAIN, let_events_pass
from support.playground import furnish

_LEFT_OUT = {"file.quit"}  # it would end the run
_KEYS = ("Up", "Down", "Left", "Right", "Shift+Down", "Home", "End", "E", "Return", "Esc", "Space")
_TEXTS = ("1", "2", "-1", "0,2,1", "0.5", "50%", "1 2", "2ms", "1e9", "nan", "<b>&x", " ")
_FIELDS = (QAbstractSpinBox, QComboBox, QLineEdit)
_CONTROLS = (*_FIELDS, QAbstractButton, QAbstractScrollArea, QAbstractSlider, QTabBar)


@contextmanager
def monkey_in(user, folder, seed):
    """A monkey that writes only in this folder. What it types as a board's name reaches no host."""
    with (
        mock.patch.dict(os.environ, ATROUS_SSH="false", XDG_DATA_HOME=str(folder / ".share")),
        chdir(folder),
    ):
        yield Monkey(user, folder, seed)


class Monkey:
    """`act` makes one random move, and `tour` visits everything once."""

    def __init__(self, user, folder, seed):
        self.user, self.window, self.document = user, user.window, user.document
        self.folder, self.models = folder, furnish(folder)
        self.random = random.Random(seed)
        self.done = Counter()  # the ids of commands, and the names of panels and dialogs

    @property
    def uncovered(self):
        """The commands, panels and dialogs that it has not used yet."""
        everything = {*self.window.commands.rows, *self.window.panels, *_dialog_names(QDialog)}
        return everything - _LEFT_OUT - {CrashReporter.__name__} - set(self.done)

    def act(self):
        moves = {self._command: 8, self._select: 4, self._inspect: 5, self._work_panel: 7}
        moves |= {self._key: 2, self._work_graph: 1, self._work_docks: 2, self._work_toolbar: 1}
        moves |= {self._drop: 0.7, self._reopen: 0.5}
        if self.user.dialog and (self.user.dialog.isModal() or self.random.random() < 0.7):
            self._answer(self.user.dialog)
        else:
            self.random.choices(list(moves), list(moves.values()))[0]()
        let_events_pass()
        self._close_menus()

    def tour(self):
        """Run each command in the first situation that enables it, and press every button."""
        commands, first = self.window.commands, next(iter(self.models))
        for model in self.models:
            for arrange in self._situations(model):
                if self.uncovered.isdisjoint(commands.rows):
                    break
                arrange()
                for name in [each for each in commands.rows if each in self.uncovered]:
                    if commands[name].isEnabled():
                        self._trigger(name)
                        self._leave_dialogs()
                        arrange()
        self._trigger("window.reset")
        for holder in (self.window.inspector, *self.window.panels):
            self._arrange(first, [1], self.window.profiler.profile)
            self.user.settle()
            holder = self._reveal(holder) if isinstance(holder, str) else holder
            # From the last, since a section's heading hides what follows it.
            for place in reversed(range(len(_usable(holder, QAbstractButton)))):
                for button in _usable(holder, QAbstractButton)[place : place + 1]:
                    button.click()
                    self._leave_dialogs()

    def check(self):
        """Once all is quiet, the views are current, and the journal leads to what they show."""
        self.user.settle()
        network, store = self.document.network, self.window.files.recovery._store
        assert self.window.graph.picture.network is network
        if self.document.modified:
            recovered = store.replay(Journal.read(store.folder), no_progress)[-1]
            changes = diff_networks(network, recovered).changes
            changes = [each for each in changes if "not compared" not in each.text]
            assert not changes, (changes, [each.words() for each in self.document.commands])

    def _situations(self, model):
        self._arrange(model, [])
        count = len(self.document.network.listed)
        for positions in ([1, 2], *([each] for each in range(count))):
            yield partial(self._arrange, model, positions)
        for then in (self._narrow, self._narrow_and_undo, self._profile, self._start_profiling):
            yield partial(self._arrange, model, [1], then)
        yield partial(self._arrange, model, [1], partial(self._trigger, "edit.duplicate"))

    def _arrange(self, model, positions, then=lambda: None):
        if self.document.path != model or self.document.edits:
            self.document.undo_stack.setClean()
            self.window.files.open(model, partial(self._choose_data, model))
        self.user.settle()
        self.document.select([self.document.network.listed[each].id for each in positions])
        let_events_pass()
        then()
        self.window.commands.refresh()

    def _narrow(self):
        if self.document.current.op.type_name == "Convolution2d":
            self.document.apply(SetParameters("@1", {"filters": 4}))
            self.user.settle()

    def _narrow_and_undo(self):
        self._narrow()
        self.document.undo_stack.undo()

    def _start_profiling(self):
        self.window.profiler.profile()

    def _profile(self):
        if self.window.profiler.result is None:
            self._start_profiling()
            self.user.settle()

    def _leave_dialogs(self):
        """Work in each for a moment, and then get out."""
        for number in range(100):
            self.user.settle()
            if (dialog := self.user.dialog) is None:
                return
            self._note(dialog)
            if number < 3:
                self._answer(dialog)
            else:
                dialog.close()
        raise AssertionError(f"{dialog.windowTitle()} does not close")

    def _note(self, dialog):
        self.done.update(each.__name__ for each in type(dialog).__mro__)

    def _command(self):
        commands = self.window.commands
        allowed = [x for x in commands.rows if x not in _LEFT_OUT and commands[x].isEnabled()]
        if self.window.profiler.live:
            allowed.remove("profile.live")
        weights = [1 / (1 + self.done[each]) for each in allowed]  # some are seldom enabled
        self._trigger(self.random.choices(allowed, weights)[0])

    def _trigger(self, name):
        self.done[name] += 1
        self.window.commands[name].trigger()

    def _select(self):
        if listed := self.document.network.listed:
            position = self.random.randrange(len(listed))
            self.user.click_layer(f"@{position}", self.random.choice([PLAIN, PLAIN, CTRL]))

    def _inspect(self):
        self._work(self.window.inspector, self.random.choice([_FIELDS, _FIELDS, _CONTROLS]))

    def _reveal(self, title):
        self.done[title] += 1
        self.window.arrangement.reveal(title)
        self.user.catch_up()
        return self.window.panels[title]

    def _work_panel(self):
        shown = [title for title, each in self.window.panels.items() if each.isVisible()]
        stays = shown and self.random.random() < 0.8
        self._work(self._reveal(self.random.choice(shown if stays else list(self.window.panels))))

    def _work_graph(self):
        self._point_at(self.window.graph.viewport())

    def _work_docks(self):
        window = self.window
        self._work(self.random.choice([window.layers, window.history, window.arrangement.tabs]))

    def _work_toolbar(self):
        self._work(self.random.choice([*self.window.findChildren(QToolBar), self.window.status]))

    def _work(self, holder, kinds=_CONTROLS):
        self.user.activate(holder.window())  # first, since it lets events rebuild the controls
        usable = _usable(holder, kinds) if isValid(holder) else []  # or a dialog may have ended
        match self.random.choice(usable) if usable else None:
            case QComboBox() as chooser if chooser.count():
                self.user.choose(chooser, chooser.itemText(self.random.randrange(chooser.count())))
            case QAbstractButton() as button:
                button.click()
            case QAbstractSpinBox() as spin:
                self.user.type(f"{self.random.choice([0, 1, 2, 2, 3, 5, 17])}\t", into=spin)
            case QLineEdit() as entry:
                self.user.type(self.random.choice(_TEXTS) + self.random.choice("\t\r"), into=entry)
            case QAbstractScrollArea() as view:
                self._point_at(view.viewport())
            case QAbstractSlider() | QTabBar() as bar:
                self._point_at(bar)

    def _point_at(self, widget):
        def somewhere():
            return QPoint(*(self.random.randint(1, max(x, 1)) for x in widget.size().toTuple()))

        where = somewhere()
        match self.random.choice(["click", "click", "double", "drag", "hover", "wheel", "key"]):
            case "click":
                QTest.mouseClick(widget, LEFT, self.random.choice([PLAIN, PLAIN, CTRL]), where)
            case "double":
                QTest.mouseDClick(widget, LEFT, PLAIN, where)
                QTest.mouseRelease(widget, LEFT, PLAIN, where)
            case "drag":
                QTest.mousePress(widget, LEFT, PLAIN, where)
                QTest.mouseMove(widget, end := somewhere())
                QTest.mouseRelease(widget, LEFT, PLAIN, end)
            case "hover":
                QTest.mouseMove(widget, where)
            case "wheel":
                places = QPointF(where), QPointF(widget.mapToGlobal(where)), QPoint()
                turn = QPoint(0, self.random.choice([-360, 120]))
                held = Qt.MouseButton.NoButton, self.random.choice([PLAIN, CTRL])
                event = QWheelEvent(*places, turn, *held, Qt.ScrollPhase.NoScrollPhase, False)
                QApplication.sendEvent(widget, event)
            case "key":
                widget.setFocus()
                self.user.press(self.random.choice(_KEYS))

    def _close_menus(self):
        while isinstance(menu := QApplication.activePopupWidget(), QMenu):
            menu.close()

    def _key(self):
        self.window.graph.setFocus()
        self.user.press(self.random.choice(_KEYS))

    def _drop(self):
        self.window.open_files([self.random.choice(self._entries("*"))])

    def _reopen(self):
        model = self.random.choice(list(self.models))
        self.window.files.open(model, partial(self._choose_data, model))

    def _choose_data(self, model):
        self.window.profiler.data.choose(DataChoice(self.models[model], self.models[model]))

    def _answer(self, dialog):
        self._note(dialog)
        if isinstance(dialog, QFileDialog):
            self._choose_file(dialog)
            return
        if isinstance(dialog, PaletteDialog):
            dialog.kinds.setCurrentRow(self.random.randrange(dialog.kinds.count()))
        elif not isinstance(dialog, QMessageBox) and self.random.random() < 0.6:
            self._work(dialog)
            return
        elif isinstance(dialog, ExportDialog):
            dialog.path.setText(str(self.folder / "exported"))
        if buttons := _usable(dialog, QPushButton):
            self.random.choice(buttons).click()
        else:
            dialog.close()

    def _choose_file(self, dialog):
        if dialog.acceptMode() == QFileDialog.AcceptMode.AcceptSave:
            path = self.folder / f"written{self.random.randrange(10**9)}"
        elif dialog.fileMode() == QFileDialog.FileMode.Directory:
            path = self.random.choice([each for each in self._entries("*") if each.is_dir()])
        else:
            patterns = dialog.selectedNameFilter().rpartition("(")[2].rstrip(")").split()
            wanted = self._entries(*patterns) if self.random.random() < 0.8 else []
            path = self.random.choice([x for x in wanted or self._entries("*") if x.is_file()])
        dialog.selectFile(str(path))  # or a row that is selected would win over the name
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
        dialog.accept()

    def _entries(self, *patterns):
        found = (each for pattern in patterns for each in self.folder.glob(pattern))
        return sorted(each for each in found if not each.name.startswith("."))


def _usable(holder, kinds):
    found = (each for each in (holder, *descendants(holder)) if isinstance(each, kinds))
    return [each for each in found if each.isVisible() and each.isEnabled() and not _is_part(each)]


def _is_part(widget):
    return isinstance(widget.parent(), _FIELDS)


def _dialog_names(kind):
    for each in kind.__subclasses__():
        if each.__module__.startswith("atrous."):
            yield each.__name__
        yield from _dialog_names(each)
