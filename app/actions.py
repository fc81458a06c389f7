"""Actions as data. One row gives the menu entry, toolbar button, shortcut and tooltip."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PySide6.QtCore import QObject
from PySide6.QtGui import QAction, QKeySequence

from atrous.app.theme import icon, theme


@dataclass(frozen=True)
class Action:
    """A command of the window, with its menu text and keys."""

    id: str  # "file.open"
    text: str  # with & before its mnemonic
    tip: str
    run: Callable[[], object]
    icon: str = ""  # a name in Material Design Icons 6
    keys: str = ""  # "Ctrl+Shift+Z; Ctrl+Y"
    enabled: Callable[[], object] | None = None
    checked: Callable[[], object] | None = None  # makes it a toggle; `run` flips the state


class Actions(QObject):
    """The QActions of some rows, by id."""

    def __init__(self, table: Sequence[Action | None], parent: QObject) -> None:
        super().__init__(parent)
        self.table = table  # None is a line between groups
        self.rows = {row.id: row for row in table if row}
        self._actions = {row.id: self._build(row) for row in self.rows.values()}
        theme().changed.connect(self._draw_icons)
        self._draw_icons()

    def __getitem__(self, action_id: str) -> QAction:
        return self._actions[action_id]

    def refresh(self) -> None:
        """Ask each row again whether it is enabled and checked."""
        for row in self.rows.values():
            if row.enabled:
                self[row.id].setEnabled(bool(row.enabled()))
            if row.checked:
                self[row.id].setChecked(bool(row.checked()))

    def _build(self, row: Action) -> QAction:
        action = QAction(row.text, self)
        action.setObjectName(row.id)
        action.setCheckable(row.checked is not None)
        action.setShortcuts(QKeySequence.listFromString(row.keys) if row.keys else [])
        keys = action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
        action.setToolTip(f"{row.tip} ({keys})" if keys else row.tip)
        action.triggered.connect(self._run_sender)
        return action

    def _run_sender(self) -> None:
        self.rows[self.sender().objectName()].run()
        self.refresh()

    def _draw_icons(self) -> None:
        for row in self.rows.values():
            if row.icon:
                self[row.id].setIcon(icon(row.icon))
