"""Each edit, and what it did to time and accuracy. A click goes back, or forward, to it."""

from typing import Any, NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QKeyEvent, QUndoCommand
from PySide6.QtWidgets import QHeaderView

from atrous.app import units
from atrous.app.document import Edit
from atrous.app.panels.accuracy.scores import verdict_ink
from atrous.app.panels.row_view import RowView
from atrous.app.profiler import Profiler
from atrous.app.table_model import Index, Role
from atrous.app.theme import theme
from atrous.app.widgets import counted, tooltip
from atrous.engine.timings.statistics import Verdict
from atrous.schema import Network

_EDIT, _TIME, _CHANGE, _ACCURACY = range(4)


class _Figure(NamedTuple):
    text: str = ""
    tip: str = ""
    ink: str | None = None


class History(RowView):
    """The list of edits, with their costs."""

    def __init__(self, profiler: Profiler) -> None:
        super().__init__(["Edit", "Time", "Change", "Accuracy"])
        self._profiler, self._stack = profiler, profiler.document.undo_stack
        self.setAccessibleName("History")
        self.setHeaderHidden(True)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for column in (_TIME, _CHANGE, _ACCURACY):
            self.header().setSectionResizeMode(column, QHeaderView.ResizeMode.ResizeToContents)
        self.header().setResizeContentsPrecision(0)  # the rows in sight
        self.header().setMinimumSectionSize(1)
        self.clicked.connect(self._go_to)
        self._stack.indexChanged.connect(self._refresh)
        profiler.document.opened.connect(self._refresh)
        profiler.cost_measured.connect(self._repaint)
        profiler.scores.changed.connect(self._follow_scores)
        self._refresh()
        self._follow_scores()

    def cell(self, row: int, column: int, role: int) -> Any:
        edit, colours = self._stack.command(row - 1) if row else None, theme().colours
        label = edit.text() if edit else "As opened"
        cost = self._profiler.cost_of(edit.after) if isinstance(edit, Edit) else None
        if role == Role.DisplayRole and column == _EDIT:
            return label
        if role == Role.DisplayRole and column == _TIME:
            return self._profiler.figure_of(self._after(edit))
        if role == Role.DisplayRole and column == _ACCURACY:
            return self._accuracy(edit).text
        if role == Role.DisplayRole and cost and cost.verdict is not None:
            return cost.text
        if role == Role.ToolTipRole:
            noise = ", within noise" if cost and cost.verdict is Verdict.WITHIN_NOISE else ""
            lines = label, cost and f"Cost of a run: {cost.text}{noise}", self._accuracy(edit).tip
            return tooltip("\n".join(filter(None, lines)))
        if role == Role.TextAlignmentRole and column:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role == Role.ForegroundRole and row > self._stack.index():
            return QColor(colours.muted)
        if role == Role.ForegroundRole and column == _CHANGE and cost and cost.verdict:
            inks = {Verdict.FASTER: colours.better, Verdict.SLOWER: colours.worse}
            return QColor(inks.get(cost.verdict, colours.muted))
        if (
            role == Role.ForegroundRole
            and column == _ACCURACY
            and (ink := self._accuracy(edit).ink)
        ):
            return QColor(ink)
        return None

    def _after(self, edit: QUndoCommand | None) -> Network:
        return edit.after if isinstance(edit, Edit) else self._profiler.document.original

    def _repaint(self) -> None:
        self.header().resizeSections()
        self.viewport().update()

    def _accuracy(self, edit: QUndoCommand | None) -> _Figure:
        profiler = self._profiler
        after = profiler.subject(self._after(edit))
        if (found := profiler.scores.of(after).evaluation) is None:
            return _Figure()
        over = f"Accuracy over {counted(found.count, 'sample')}"
        change = isinstance(edit, Edit) and profiler.scores.change(
            profiler.subject(edit.before), after
        )
        if not change:
            return _Figure(units.percent(found.score), f"{over}: {found}")
        return _Figure(units.percent(found.score), f"{over}: {change}", verdict_ink(change))

    def _follow_scores(self) -> None:
        self.setColumnHidden(_ACCURACY, not self._profiler.scores.total)
        self._repaint()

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
