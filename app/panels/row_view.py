"""A plain table of rows, which says what would fill it while it is empty."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QSize
from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QTreeView

from atrous.app.table_model import Role, TableModel
from atrous.app.widgets import paint_hint


class RowView(QTreeView):
    """An unsorted table with fixed columns. Subclasses give each ``cell``."""

    def __init__(self, headers: Sequence[str]) -> None:
        super().__init__()
        self.hint = ""

        def header(column: int, role: int) -> str | QSize | None:
            if role == Role.SizeHintRole and self.isHeaderHidden():
                return QSize(1, 1)  # a title out of sight would still widen its column
            return headers[column] if role == Role.DisplayRole else None

        self._model = TableModel(self.cell, header, len(headers), self)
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
