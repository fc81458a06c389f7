"""The one Qt model behind every table."""

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QObject, QPersistentModelIndex, Qt

Index = QModelIndex | QPersistentModelIndex
Role = Qt.ItemDataRole
Cell = Callable[[int, int, int], Any]  # of a row, a column and a role
Header = Callable[[int, int], Any]  # of a column and a role


class TableModel(QAbstractTableModel):
    """A table that asks for each cell on demand, so a long one costs only what is on screen."""

    def __init__(self, cell: Cell, header: Header, columns: int, parent: QObject) -> None:
        super().__init__(parent)
        self._cell, self._header = cell, header
        self._rows, self._columns = 0, columns

    def resize(self, rows: int) -> None:
        """Add or remove rows at the end. The selection stays."""
        if rows > self._rows:
            self.beginInsertRows(QModelIndex(), self._rows, rows - 1)
            self._rows = rows
            self.endInsertRows()
        elif rows < self._rows:
            self.beginRemoveRows(QModelIndex(), rows, self._rows - 1)
            self._rows = rows
            self.endRemoveRows()

    def reset(self, rows: int, columns: int) -> None:
        """Start again with other contents. The selection goes."""
        self.beginResetModel()
        self._rows, self._columns = rows, columns
        self.endResetModel()

    def rowCount(self, parent: Index | None = None) -> int:
        return 0 if parent and parent.isValid() else self._rows

    def columnCount(self, parent: Index | None = None) -> int:
        return self._columns

    def headerData(self, section: int, side: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        return self._header(section, role) if side == Qt.Orientation.Horizontal else None

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        return self._cell(index.row(), index.column(), role)
