"""The selected layer's problem, or the one elsewhere that its last edit may have caused."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QPalette
from PySide6.QtWidgets import QFrame, QHBoxLayout, QVBoxLayout

from atrous.app.document import Document
from atrous.app.inspector.fixes import accept_fixes, brief, brief_name
from atrous.app.theme import mix, theme
from atrous.app.widgets import Text, button, sentence, tooltip
from atrous.schema.ir.inference import Problem


class ProblemCard(QFrame):
    """One problem in brief, with its buttons. Its tooltip has the whole message."""

    changed = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._problem: Problem | None = None
        self.message = Text()
        self.fix = button("Fix", "Accept this fix", self._fix)
        self.fix_all = button("Fix All", "Accept every fix that is offered", self._fix_all)
        self.go = button("Show", "Select the layer at fault", self._go)
        buttons = QHBoxLayout()
        for each in (self.fix, self.fix_all, self.go):
            buttons.addWidget(each)
        buttons.addStretch(1)
        column = QVBoxLayout(self)
        column.setContentsMargins(8, 6, 8, 6)
        column.addWidget(self.message)
        column.addLayout(buttons)
        self.setAutoFillBackground(True)
        for signal in (document.problems_changed, document.selection_changed, theme().changed):
            signal.connect(self._refresh)
            signal.connect(self.changed)
        self._refresh()

    @property
    def has_problem(self) -> bool:
        return self._problem is not None

    def _refresh(self) -> None:
        document, colours = self._document, theme().colours
        problems, selected = document.problems, set(document.selection)
        own = [each for each in problems if each.layer in selected]
        errors = [each for each in problems if not each.warning]
        ranked = [*(each for each in own if not each.warning), *errors, *own]
        problem = self._problem = next(iter(ranked), None)
        if problem is None:
            return
        is_here = document.selection == (problem.layer,)
        where = "" if is_here else f"{brief_name(document.network, problem.layer)}: "
        remedy = f"\nFix: {problem.fix.label}." if problem.fix else ""
        text = sentence(brief(document.network, problem.message)).rstrip(".")
        self.message.setText(f"{where}{text}{'' if text.endswith('…') else '.'}{remedy}")
        self.setToolTip(tooltip(document.network.describe(problem)))
        self.fix.setVisible(problem.fix is not None)
        others = any(each.fix for each in problems if each is not problem)
        self.fix_all.setVisible(others and document.can_fix_all)
        self.go.setVisible(not is_here)
        tint = mix(colours.window, colours.warning if problem.warning else colours.error, 0.18)
        palette = QPalette()
        palette.setColor(QPalette.ColorRole.Window, tint)
        self.setPalette(palette)

    def _fix(self) -> None:
        assert self._problem
        accept_fixes(self, self._document, [self._problem])

    def _fix_all(self) -> None:
        accept_fixes(self, self._document)

    def _go(self) -> None:
        assert self._problem
        self._document.select([self._problem.layer])
