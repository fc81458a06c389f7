"""Each edit, and what it did to the time of a run. A click goes back, or forward, to it."""

from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QKeyEvent
from PySide6.QtWidgets import QHeaderView

from atrous.app.document import Edit
from atrous.app.panels.row_view import RowView
from atrous.app.panels.table_model import Index, Role
from atrous.app.profiler import Profiler
from atrous.app.theme import theme
from atrous.app.widgets import tooltip
from atrous.engine.timings.statistics import Verdict


class History(RowView):
    """The list of edits, with their costs."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(["Edit", "Time"])
        self._profiler, self._stack = profiler, profiler.document.undo_stack
        self.setAccessibleName("History")
        self.setHeaderHidden(True)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.setColumnWidth(1, self.fontMetrics().horizontalAdvance("000.0 ms") + 8)
        self.clicked.connect(self._go_to)
        self._stack.indexChanged.connect(self._refresh)
        profiler.document.opened.connect(self._refresh)
        profiler.cost_measured.connect(self.viewport().update)
        self._refresh()

    def cell(self, row: int, column: int, role: int) -> Any:
        edit, colours = self._stack.command(row - 1) if row else None, theme().colours
        label = edit.text() if edit else "As opened"
        cost = self._profiler.cost_of(edit.after) if isinstance(edit, Edit) else None
        if role == Role.DisplayRole and column == 0:
            return label
        if role == Role.DisplayRole and cost:
            return "noise" if cost.verdict is Verdict.WITHIN_NOISE else cost.text
        if role == Role.ToolTipRole:
            return tooltip(f"{label}\nTime of a run: {cost.text}" if cost else label)
        if role == Role.TextAlignmentRole and column == 1:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role == Role.ForegroundRole and row > self._stack.index():
            return QColor(colours.muted)
        if role == Role.ForegroundRole and column == 1 and cost and cost.verdict:
            inks = {Verdict.FASTER: colours.better, Verdict.SLOWER: colours.worse}
            return QColor(inks.get(cost.verdict, colours.muted))
        return None

    def keyPressEvent(self, event: QKeyEvent) -> None:
        super().keyPressEvent(event)
        self._go_to(self.currentIndex())

    def _go_to(self, index: Index) -> None:
        if index.isValid() and index.row() != self._stack.index():
            self._profiler.document.go_to(index.row())

    def _refresh(self) -> None:
        self.hint = "" if self._stack.count() else "\nEdits and their costs appear here."
        self.show_rows(self._stack.count() + 1)
        self.setCurrentIndex(self.model().index(self._stack.index(), 0))
