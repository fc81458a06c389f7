"""Each edit, and what it did to time and accuracy. A click goes back, or forward, to it."""

from typing import Any, NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QKeyEvent, QUndoCommand
from PySide6.QtWidgets import QHeaderView

from atrous.app import units
from atrous.app.document import Edit
from atrous.app.panels.accuracy.scores import verdict_ink
from atrous.app.panels.row_view import RowView
from atrous.app.panels.table_model import Index, Role
from atrous.app.profiler import Profiler
from atrous.app.theme import theme
from atrous.app.widgets import counted, tooltip
from atrous.engine.timings.statistics import Verdict


class _Figure(NamedTuple):
    text: str = ""
    tip: str = ""
    ink: str | None = None


class History(RowView):
    """The list of edits, with their costs."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(["Edit", "Time", "Accuracy"])
        self._profiler, self._stack = profiler, profiler.document.undo_stack
        self.setAccessibleName("History")
        self.setHeaderHidden(True)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.setColumnWidth(1, self.fontMetrics().horizontalAdvance("RAM 000 kB") + 8)
        self.setColumnWidth(2, self.fontMetrics().horizontalAdvance("−00.0 pt") + 8)
        self.clicked.connect(self._go_to)
        self._stack.indexChanged.connect(self._refresh)
        profiler.document.opened.connect(self._refresh)
        profiler.cost_measured.connect(self.viewport().update)
        profiler.scores.changed.connect(self._follow_scores)
        self._refresh()
        self._follow_scores()

    def cell(self, row: int, column: int, role: int) -> Any:
        edit, colours = self._stack.command(row - 1) if row else None, theme().colours
        label = edit.text() if edit else "As opened"
        cost = self._profiler.cost_of(edit.after) if isinstance(edit, Edit) else None
        if role == Role.DisplayRole and column == 0:
            return label
        if role == Role.DisplayRole and column == 2:
            return self._accuracy(edit).text
        if role == Role.DisplayRole and cost:
            return "noise" if cost.verdict is Verdict.WITHIN_NOISE else cost.text
        if role == Role.ToolTipRole:
            lines = label, cost and f"Cost of a run: {cost.text}", self._accuracy(edit).tip
            return tooltip("\n".join(filter(None, lines)))
        if role == Role.TextAlignmentRole and column:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role == Role.ForegroundRole and row > self._stack.index():
            return QColor(colours.muted)
        if role == Role.ForegroundRole and column == 1 and cost and cost.verdict:
            inks = {Verdict.FASTER: colours.better, Verdict.SLOWER: colours.worse}
            return QColor(inks.get(cost.verdict, colours.muted))
        if role == Role.ForegroundRole and column == 2 and (ink := self._accuracy(edit).ink):
            return QColor(ink)
        return None

    def _accuracy(self, edit: QUndoCommand | None) -> _Figure:
        profiler = self._profiler
        after = profiler.subject(
            edit.after if isinstance(edit, Edit) else profiler.document.original
        )
        if (found := profiler.scores.of(after).evaluation) is None:
            return _Figure()
        over = f"Accuracy over {counted(found.count, 'sample')}"
        change = isinstance(edit, Edit) and profiler.scores.change(
            profiler.subject(edit.before), after
        )
        if not change:
            return _Figure(units.percent(found.score), f"{over}: {found}")
        text = "noise" if change.verdict == "within noise" else f"{-change.drop:+.1f} pt"
        return _Figure(text, f"{over}: {change}", verdict_ink(change))

    def _follow_scores(self) -> None:
        self.setColumnHidden(2, not self._profiler.scores.total)
        self.viewport().update()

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
