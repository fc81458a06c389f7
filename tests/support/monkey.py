"""Random work in the window: menu commands, clicks, keys and answers to dialogs."""

import os
import random

from PySide6.QtCore import QPoint
from PySide6.QtWidgets import (
    QAbstractButton,
    QCheckBox,
    QComboBox,
    QFileDialog,
    QLineEdit,
    QPushButton,
    QSpinBox,
)

from atrous.app.dialogs.export import ExportDialog
from atrous.app.dialogs.palette import PaletteDialog
from atrous.app.widgets import descendants
from support.driving import CTRL, PLAIN, let_events_pass

# These would end the run, or write outside its folder.
_LEFT_OUT = ("file.quit", "help.desktop")
_KEYS = ("Up", "Down", "Left", "Right", "Shift+Down", "Home", "End", "E", "Return", "Esc")


class Monkey:
    def __init__(self, user, model, seed):
        """It opens `model` now and then, and writes only beside it."""
        self.user, self.window, self.model = user, user.window, model
        self.random = random.Random(seed)
        self.done = set()
        os.environ["ATROUS_SSH"] = "false"  # what it types as a board's name must reach no host

    def act(self):
        moves = {self._command: 8, self._select: 5, self._edit: 6, self._key: 2, self._click: 1}
        moves |= {self._travel: 1, self._reopen: 0.4}
        if self.user.dialog and (self.user.dialog.isModal() or self.random.random() < 0.6):
            self._answer(self.user.dialog)
        else:
            self.random.choices(list(moves), list(moves.values()))[0]()
        let_events_pass()

    def _command(self):
        commands = self.window.commands
        allowed = [each for each in commands.rows if each not in _LEFT_OUT]
        if self.window.profiler.live:
            allowed.remove("profile.live")
        chosen = self.random.choice([each for each in allowed if commands[each].isEnabled()])
        self.done.add(chosen)
        commands[chosen].trigger()

    def _select(self):
        if listed := self.window.document.network.listed:
            position = self.random.randrange(len(listed))
            self.user.click_layer(f"@{position}", self.random.choice([PLAIN, PLAIN, CTRL]))

    def _edit(self):
        self._change(self.window.inspector)

    def _change(self, holder):
        kinds = (QSpinBox, QComboBox, QCheckBox, QLineEdit)
        found = [each for each in descendants(holder) if isinstance(each, kinds)]
        usable = [x for x in found if x.isVisible() and x.isEnabled() and not x.focusProxy()]
        match self.random.choice(usable) if usable else None:
            case QComboBox() as chooser if chooser.count():
                self.user.choose(chooser, chooser.itemText(self.random.randrange(chooser.count())))
            case QCheckBox() as box:
                box.click()
            case QSpinBox() as spin:
                self.user.type(f"{self.random.choice([0, 1, 2, 2, 3, 5, 17])}\t", into=spin)
            case QLineEdit() as entry:
                text = self.random.choice(["1", "-1", "0,2,1", "0.5", "nan", "<b>&x", " "])
                self.user.type(f"{text}\t", into=entry)

    def _key(self):
        self.window.graph.setFocus()
        self.user.press(self.random.choice(_KEYS))

    def _click(self):
        view = self.window.graph.viewport()
        where = QPoint(self.random.randrange(view.width()), self.random.randrange(view.height()))
        self.user.click(view, where)

    def _travel(self):
        if self.window.history.isVisible():
            rows = self.window.history.model().rowCount()
            self.user.click_cell(self.window.history, self.random.randrange(rows))

    def _reopen(self):
        self.window.files.open(self.model)

    def _answer(self, dialog):
        if isinstance(dialog, QFileDialog):
            self._choose_file(dialog)
            return
        if isinstance(dialog, PaletteDialog):
            dialog.kinds.setCurrentRow(self.random.randrange(dialog.kinds.count()))
        elif isinstance(dialog, ExportDialog):
            dialog.formats.setCurrentIndex(self.random.randrange(dialog.formats.count()))
            dialog.path.setText(str(self.model.with_name("exported")))
        elif self.random.random() < 0.5:
            self._change(dialog)
        buttons = [x for x in dialog.findChildren(QPushButton) if x.isVisible() and x.isEnabled()]
        if buttons:
            QAbstractButton.click(self.random.choice(buttons))

    def _choose_file(self, dialog):
        folder = self.model.parent
        if dialog.acceptMode() == QFileDialog.AcceptMode.AcceptSave:
            path = folder / f"written{self.random.randrange(10**9)}"
        elif dialog.fileMode() == QFileDialog.FileMode.Directory:
            path = folder
        else:
            path = self.random.choice(sorted(each for each in folder.iterdir() if each.is_file()))
        dialog.selectFile(str(path))  # or a row that is selected would win over the name
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
        dialog.accept()
