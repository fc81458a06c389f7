"""A rewrite, previewed in the graph and checked numerically before it is applied."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFormLayout, QVBoxLayout, QWidget

from atrous.app import units
from atrous.app.document import Document
from atrous.app.jobs import Job, Worker
from atrous.app.messages import drop_stock_icons
from atrous.app.widgets import Finding, Text, sentence
from atrous.engine.accuracy.rewrite_check import RewriteCheck, check_rewrite
from atrous.schema import ModelError, Network
from atrous.schema.analysis.diff import Diff, diff_networks
from atrous.schema.analysis.summary import total_macs
from atrous.schema.diagnosis import find_problems
from atrous.schema.edits.command import Command, EditContext, Report
from atrous.schema.tensors import format_shape

_MOST_PROBLEMS = 3


@dataclass(frozen=True)
class Preview:
    """What a rewrite would do, before it is applied."""

    commands: Sequence[Command]
    before: Network
    after: Network
    changes: Diff
    lines: list[str]
    reports: list[Report]


class RewriteDialog(QDialog):
    """It leaves the window usable, so that the marked layers can be looked at.

    Subclasses fill ``options``, give the ``commands`` that they stand for, and call ``preview``.
    """

    compares = True  # False if the results are meant to change, or to be read in another way

    def __init__(
        self,
        parent: QWidget,
        document: Document,
        workers: Sequence[Worker],
        title: str,
        purpose: str,
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(400)
        self.document = document
        self._rewriting, self._checking = workers
        self._preview: Preview | None = None
        self._accept_when_ready = False
        self.options = QFormLayout()
        self.effect, self.check = Text(), Finding()
        self.effect.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.effect.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self.check.setMinimumHeight(3 * self.fontMetrics().lineSpacing() * self.compares)
        standard = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(standard.Ok | standard.Cancel)
        self.apply_button = buttons.button(standard.Ok)
        self.apply_button.setText("Apply")
        self.column = column = QVBoxLayout(self)
        column.setSpacing(10)
        column.addWidget(Text(purpose, muted=True))
        column.addLayout(self.options)
        column.addWidget(self.effect, 1)
        column.addWidget(self.check)
        column.addWidget(buttons)
        drop_stock_icons(self)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self._rewriting.cancelled.connect(self._note_cancelled)
        document.opened.connect(self.reject)
        document.changed.connect(self.preview)

    def commands(self) -> Sequence[Command]:
        raise NotImplementedError

    def preview(self) -> None:
        if not self.isVisible():
            return
        self._preview, self._accept_when_ready = None, False
        self._checking.cancel()
        self.check.say("")
        self.apply_button.setEnabled(True)
        try:
            work = partial(_rewrite, self.commands(), self.document.network, self.document.original)
        except ModelError as error:
            self._rewriting.cancel()
            self._refuse(error.reason)
            return
        self._rewriting.start("Previewing", work, self._show_preview, self._refuse)

    def accept(self) -> None:
        if preview := self._preview:
            super().accept()
            self.document.commit(preview.commands, preview.after)
        else:
            self._accept_when_ready = True

    def done(self, result: int) -> None:
        self._rewriting.cancel()
        self._checking.cancel()
        self.document.set_highlight(())
        super().done(result)

    def _show_preview(self, preview: Preview) -> None:
        if preview.after is preview.before:
            self._refuse("This would change nothing")
            return
        self._preview = preview
        if self._accept_when_ready:
            self.accept()
        else:
            self.describe(preview)

    def describe(self, preview: Preview) -> None:
        """Say what the edit would do, mark its layers, and start to check it."""
        before, after = preview.before, preview.after
        self._say("\n".join(preview.lines))
        self.document.set_highlight((*preview.changes.modified, *preview.changes.removed))
        if not self.compares:
            return
        self.check.say("Running both networks, to check the numbers…")
        self._checking.start(
            "Checking", lambda job: check_rewrite(before, after, progress=job), self._show_check
        )

    def _show_check(self, check: RewriteCheck) -> None:
        self.check.say(check.summary, check.agrees)
        self._make_room()

    def _note_cancelled(self) -> None:
        self._refuse("It was cancelled. Change an option to start again")

    def _refuse(self, reason: str) -> None:
        self._say(sentence(reason.rstrip(".")) + ".")
        self.apply_button.setEnabled(False)
        self.document.set_highlight(())

    def _say(self, effect: str) -> None:
        self.effect.setText(effect)
        self._make_room()

    def _make_room(self) -> None:
        self.resize(self.width(), max(self.height(), self.heightForWidth(self.width())))
        # It grows downwards, which would take its buttons off a small screen.
        frame, screen = self.frameGeometry(), self.screen().availableGeometry()
        if frame.bottom() > screen.bottom():
            self.move(self.x(), max(screen.top(), screen.bottom() - frame.height()))


def _rewrite(commands: Sequence[Command], before: Network, original: Network, job: Job) -> Preview:
    after, reports = before, []
    for command in commands:
        after, report = command.run(after, EditContext(original, job))
        reports += [report] if report else []
    notes = [line for report in reports for line in report.lines()]
    changes = diff_networks(before, after)
    errors = [problem for problem in find_problems(after) if not problem.warning]
    lines = [f"{sentence(str(changes))}; marked in the graph.", *notes]
    if errors:
        shown = errors[:_MOST_PROBLEMS]
        lines += [f"It leaves a problem at {after.describe(x)}." for x in shown]
    else:
        lines += [_change("Work", units.macs(total_macs(before)), units.macs(total_macs(after)))]
        lines += [_change("Output", _shapes(before), _shapes(after))]
    return Preview(commands, before, after, changes, lines, reports)


def _change(what: str, old: str, new: str) -> str:
    return f"{what}: {old}, as before" if old == new else f"{what}: {old} → {new}"


def _shapes(network: Network) -> str:
    shapes = (each.shape for each in network.outputs[:4])
    return ", ".join("?" if shape is None else format_shape(shape) for shape in shapes) or "none"
