"""A plain table of rows, which says what would fill it while it is empty."""

from collections.abc import Callable, Sequence
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QTreeView

from atrous.app.widgets import paint_hint

Index = QModelIndex | QPersistentModelIndex
Role = Qt.ItemDataRole
Cell = Callable[[int, int, int], Any]  # of a row, a column and a role


class _Model(QAbstractTableModel):
    def __init__(self, headers: Sequence[str], cell: Cell, parent: QTreeView) -> None:
        super().__init__(parent)
        self._headers, self._cell, self._rows = headers, cell, 0

    def resize(self, rows: int) -> None:
        if rows > self._rows:
            self.beginInsertRows(QModelIndex(), self._rows, rows - 1)
            self._rows = rows
            self.endInsertRows()
        elif rows < self._rows:
            self.beginRemoveRows(QModelIndex(), rows, self._rows - 1)
            self._rows = rows
            self.endRemoveRows()

    def rowCount(self, parent: Index | None = None) -> int:
        return 0 if parent and parent.isValid() else self._rows

    def columnCount(self, parent: Index | None = None) -> int:
        return len(self._headers)

    def headerData(self, section: int, _: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        return self._headers[section] if role == Role.DisplayRole else None

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        return self._cell(index.row(), index.column(), role)


class RowView(QTreeView):
    """Subclasses give each ``cell`` on demand, so a long table costs only what is on screen."""

    def __init__(self, headers: Sequence[str]) -> None:
        super().__init__()
        self.hint = ""
        self._model = _Model(headers, self.cell, self)
        self.setModel(self._model)
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setAllColumnsShowFocus(True)
        self.header().setStretchLastSection(False)

    def cell(self, row: int, column: int, role: int) -> Any:
        raise NotImplementedError

    def show_rows(self, count: int) -> None:
        self._model.resize(count)
        self.viewport().update()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if self.hint:
            paint_hint(self, self.hint)
