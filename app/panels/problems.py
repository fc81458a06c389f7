"""What is wrong with the network, each with its layer and, if there is one, its fix."""

from typing import Any

from PySide6.QtCore import QSize, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHBoxLayout, QHeaderView, QVBoxLayout, QWidget

from atrous.app.document import Document
from atrous.app.panels.row_view import RowView
from atrous.app.panels.table_model import Index, Role
from atrous.app.settings import recall, remember
from atrous.app.theme import problem_icon, theme
from atrous.app.widgets import Chooser, Line, Text, button, counted, sentence, short_name, tooltip
from atrous.schema.diagnosis import TARGETS
from atrous.schema.edits.commands import AcceptFixes
from atrous.schema.ir.inference import Problem

_LAYER, _MESSAGE, _FIX = range(3)


def problem_count(problems: tuple[Problem, ...]) -> str:
    """The numbers of errors and warnings, in words."""
    warnings = sum(problem.warning for problem in problems)
    counts = {"error": len(problems) - warnings, "warning": warnings}
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


class ProblemRows(RowView):
    """The table of problems."""

    def __init__(self, document: Document) -> None:
        super().__init__(["Layer", "Problem", "Fix"])
        self._document = document
        self.setAccessibleName("Problems")
        self.setWordWrap(True)
        self.header().setSectionResizeMode(_MESSAGE, QHeaderView.ResizeMode.Stretch)
        self.setColumnWidth(_LAYER, 200)
        self.setColumnWidth(_FIX, 220)

    def problem(self, row: int) -> Problem | None:
        problems = self._document.problems
        return problems[row] if 0 <= row < len(problems) else None

    def cell(self, row: int, column: int, role: int) -> Any:
        if (problem := self.problem(row)) is None:
            return None
        if role in (Role.DisplayRole, Role.ToolTipRole):
            layer = self._document.network[problem.layer]
            name, remedy = (
                short_name(layer),
                problem.fix.label if problem.fix else "",
            )
            text = (name, sentence(problem.message), remedy)[column]
            return text if role == Role.DisplayRole else tooltip(text)
        if role == Role.DecorationRole and column == _LAYER:
            return problem_icon(problem.warning)
        if role == Role.SizeHintRole:
            return QSize(0, 2 * self.fontMetrics().height() + 6)
        if role == Role.ForegroundRole and column == _FIX:
            return QColor(theme().colours.accent)
        if role == Role.FontRole and column == _FIX:
            font = self.font()
            font.setUnderline(True)
            return font
        return None


class Problems(QWidget):
    """The table of problems, with the choice of a target and Fix All."""

    chosen = Signal(object)  # a LayerId

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.rows = ProblemRows(document)
        self.targets = Chooser("Also warn of what this runtime would refuse, or run slowly")
        self.targets.addItem("None")
        for name, title in TARGETS.items():
            self.targets.addItem(title, name)
        self.summary = Line()
        self.fix_all = button("Fix All", "Accept every fix that is offered", self._fix_all)
        controls = QHBoxLayout()
        controls.setContentsMargins(6, 3, 4, 3)
        controls.setSpacing(8)
        controls.addWidget(Text("Target"))
        controls.addWidget(self.targets)
        controls.addWidget(self.summary, 1)
        controls.addWidget(self.fix_all)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addLayout(controls)
        column.addWidget(self.rows)
        self.setFocusProxy(self.rows)

        self.targets.activated.connect(self._choose_target)
        self.rows.clicked.connect(self._click)
        self.rows.activated.connect(self._show_layer)
        document.problems_changed.connect(self._refresh)
        target = recall("target", "")
        document.set_target(target if target in TARGETS else None)
        self._refresh()

    def go_to_next(self) -> None:
        row = (self.rows.currentIndex().row() + 1) % len(self._document.problems)
        self.rows.setCurrentIndex(self.rows.model().index(row, _LAYER))
        self._show_layer(self.rows.currentIndex())

    def _refresh(self) -> None:
        document, problems = self._document, self._document.problems
        target = TARGETS.get(document.target or "")
        self.targets.setCurrentIndex(max(self.targets.findData(document.target), 0))
        self.summary.setText(
            "Checking…" if document.is_checking_target else problem_count(problems)
        )
        self.fix_all.setEnabled(document.can_fix_all)
        if problems or document.is_checking_target:
            self.rows.hint = ""
        elif target:
            self.rows.hint = f"No problems, and no warnings for {target}."
        else:
            self.rows.hint = "No problems. Choose a target to see what its runtime would refuse."
        self.rows.show_rows(len(problems))

    def _choose_target(self) -> None:
        remember(target=self.targets.currentData() or "")
        self._document.set_target(self.targets.currentData())

    def _click(self, index: Index) -> None:
        problem = self.rows.problem(index.row())
        self._show_layer(index)
        if problem and problem.fix and index.column() == _FIX:
            self._document.accept_fix(problem)

    def _show_layer(self, index: Index) -> None:
        if problem := self.rows.problem(index.row()):
            self._document.select([problem.layer])
            self.chosen.emit(problem.layer)

    def _fix_all(self) -> None:
        self._document.apply(AcceptFixes())
