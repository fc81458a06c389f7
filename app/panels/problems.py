"""What is wrong with the network, each with its layer and, if there is one, its fix."""

from typing import Any

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QHeaderView, QVBoxLayout, QWidget

from atrous.app.document import Document, EditFix
from atrous.app.inspector.fixes import accept_fixes, brief, by_cause
from atrous.app.panels.row_view import RowView
from atrous.app.settings import recall, remember
from atrous.app.table_model import Index, Role
from atrous.app.theme import problem_icon, theme
from atrous.app.widgets import Chooser, Line, Text, button, counted, sentence, short_name, tooltip
from atrous.schema.diagnosis import TARGETS
from atrous.schema.diagnosis.advice import Removal
from atrous.schema.ir.inference import Problem

_LAYER, _MESSAGE, _FIX = range(3)
_MOST_IN_TIP = 8


def problem_count(problems: tuple[Problem, ...]) -> str:
    """The numbers of errors and warnings, in words."""
    warnings = sum(problem.warning for problem in problems)
    counts = {"error": len(problems) - warnings, "warning": warnings}
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)


class ProblemRows(RowView):
    """The table of problems: a row for each cause or, in detail, for each problem."""

    def __init__(self, document: Document) -> None:
        super().__init__(["Layer", "Problem", "Fix"])
        self._document = document
        self.groups: list[list[Problem]] = []
        self._is_detailed = False
        self.setAccessibleName("Problems")
        self.setWordWrap(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.header().setSectionResizeMode(_MESSAGE, QHeaderView.ResizeMode.Stretch)
        self.setColumnWidth(_LAYER, 200)
        self.setColumnWidth(_FIX, 220)

    def show_problems(self, *, detailed: bool) -> None:
        problems, self._is_detailed = self._document.problems, detailed
        self.groups = [[each] for each in problems] if detailed else by_cause(problems)
        self.show_rows(len(self.groups))

    def problem(self, row: int) -> Problem | None:
        """The first of a row's problems."""
        found = self.groups[row][0] if 0 <= row < len(self.groups) else None
        return found if found and found.layer in self._document.network.layers else None

    def cell(self, row: int, column: int, role: int) -> Any:
        if (problem := self.problem(row)) is None:
            return None
        network, group = self._document.network, self.groups[row]
        if role == Role.ToolTipRole and column != _FIX:
            lines = (network.describe(x) for x in group[:_MOST_IN_TIP])
            return tooltip("\n".join(map(sentence, lines)))
        if role in (Role.DisplayRole, Role.ToolTipRole):
            name, remedy = short_name(network[problem.layer]), problem.fix and problem.fix.label
            message = problem.message if self._is_detailed else brief(network, problem.message)
            if others := len({each.layer for each in group}) - 1:
                name = f"{name} and {counted(others, 'other')}"
                verb = "Remove" if isinstance(problem.fix, Removal) else "Fix"
                if remedy and not isinstance(problem.fix, EditFix):  # which mends them all
                    remedy = f"{verb} all {others + 1:,}"
            elif len(group) > 1:
                message += f" (and {len(group) - 1:,} more)"
            text = (name, sentence(message), remedy or "")[column]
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
        self.summary, self.details = Line(), QCheckBox("Details")
        self.details.setToolTip("List each problem on its own, in full")
        self.fix_all = button("Fix All", "Accept every fix that is offered", self._fix_all)
        controls = QHBoxLayout()
        controls.setContentsMargins(6, 3, 4, 3)
        controls.setSpacing(8)
        controls.addWidget(Text("Target"))
        controls.addWidget(self.targets)
        controls.addWidget(self.summary, 1)
        controls.addWidget(self.details)
        controls.addWidget(self.fix_all)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addLayout(controls)
        column.addWidget(self.rows)
        self.setFocusProxy(self.rows)

        self.targets.activated.connect(self._choose_target)
        self.details.toggled.connect(self._refresh)
        self.rows.clicked.connect(self._click)
        self.rows.activated.connect(self._show_layer)
        document.problems_changed.connect(self._refresh)
        target = recall("target", "")
        document.set_target(target if target in TARGETS else None)
        self._refresh()

    def go_to_next(self) -> None:
        row = (self.rows.currentIndex().row() + 1) % len(self.rows.groups)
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
        self.rows.show_problems(detailed=self.details.isChecked())

    def _choose_target(self) -> None:
        remember(target=self.targets.currentData() or "")
        self._document.set_target(self.targets.currentData())

    def _click(self, index: Index) -> None:
        problem = self.rows.problem(index.row())
        self._show_layer(index)
        if problem and problem.fix and index.column() == _FIX:
            accept_fixes(self, self._document, self.rows.groups[index.row()])

    def _show_layer(self, index: Index) -> None:
        if problem := self.rows.problem(index.row()):
            self._document.select([problem.layer])
            self.chosen.emit(problem.layer)

    def _fix_all(self) -> None:
        accept_fixes(self, self._document)
