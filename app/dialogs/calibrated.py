"""The base of the dialogs whose edits learn from the window's calibration folder."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtWidgets import QHBoxLayout, QWidget

from atrous.app.dialogs.rewrite import Preview, RewriteDialog
from atrous.app.document import Document
from atrous.app.jobs import Job, Worker
from atrous.app.profiler.data import Data
from atrous.app.profiler.data_dialog import data_button
from atrous.app.widgets import Line, sentence
from atrous.engine.accuracy.change import AccuracyChange, compare_accuracy
from atrous.engine.accuracy.scorer import Scorer
from atrous.schema import ModelError
from atrous.schema.edits import DataCommand

_SAMPLES_SCORED = 300  # in the preview; the Accuracy panel takes all


class CalibratedDialog(RewriteDialog):
    """Previews an edit with its report and what it does to the accuracy.

    Subclasses call ``add_folder`` where its row belongs among their options.
    """

    doing = "Working…"

    def __init__(
        self,
        data: Data,
        parent: QWidget,
        document: Document,
        workers: Sequence[Worker],
        title: str,
        purpose: str,
    ) -> None:
        super().__init__(parent, document, workers, title, purpose)
        self.setMinimumWidth(500)
        self._data, self._choice, self.folder = data, data.choice, Line()
        data.changed.connect(self._follow_data)

    def add_folder(self) -> None:
        """Add the row that shows the calibration folder."""
        self.options.addRow("Calibration", row(self.folder, data_button(self._data)))

    def calibrated(self, command: DataCommand, *, required: bool = True) -> DataCommand:
        """The edit with the window's folder and preprocessing."""
        choice = self._choice
        if required and choice.calibration is None:
            raise ModelError("choose a calibration folder of typical inputs, with Data…")
        return command.with_settings(
            calibration=choice.calibration, normalise=choice.normalization, resize=choice.resizing
        )

    def preview(self) -> None:
        self.folder.setText(str(self._choice.calibration or "No folder"))
        self._say(self.doing)
        super().preview()

    def describe(self, preview: Preview) -> None:
        """The report, and then the accuracy."""
        reported = [line for report in preview.reports for line in report.lines()]
        self._say("\n".join(reported or preview.lines))
        self.document.set_highlight((*preview.changes.modified, *preview.changes.removed))
        self.measure_accuracy(preview)

    def measure_accuracy(self, preview: Preview, then: Callable[[], None] = lambda: None) -> None:
        """Say what the edit does to the accuracy, if there is a test folder."""

        def show(change: AccuracyChange | str) -> None:
            self.check.say(sentence(str(change)))
            self._make_room()
            then()

        scorer = self._data.scorer
        if scorer and not preview.before.has_errors:
            self.check.say("Measuring the accuracy…")
            self._checking.start("Evaluating", partial(_change, scorer, preview), show, show)
        else:
            self.check.say("" if scorer else "For its accuracy, choose a test folder with Data….")
            then()

    def _follow_data(self) -> None:
        if self._choice != self._data.choice:
            self._choice = self._data.choice
            self.preview()


def row(first: QWidget, *others: QWidget) -> QHBoxLayout:
    """Widgets side by side, of which the first stretches."""
    layout = QHBoxLayout()
    layout.addWidget(first, 1)
    for each in others:
        layout.addWidget(each)
    return layout


def _change(scorer: Scorer, preview: Preview, job: Job) -> AccuracyChange:
    part = scorer.on(scorer.samples.split(_SAMPLES_SCORED)[0])
    return compare_accuracy(part(preview.before, job), part(preview.after, job))
