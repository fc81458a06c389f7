"""Writing a copy in any format, and the report of how the file was checked."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QHBoxLayout,
    QLineEdit,
    QPlainTextEdit,
    QProgressBar,
    QVBoxLayout,
    QWidget,
)

from atrous.app.jobs import Job, Worker
from atrous.app.messages import ask, choose_to_save, last_folder
from atrous.app.profiler import Profiler
from atrous.app.settings import recall, remember
from atrous.app.widgets import Chooser, Finding, button, ticked
from atrous.engine.backends import find_backend
from atrous.engine.export import C_SUFFIXES, ExportReport, export, export_firmware
from atrous.engine.workload import RunConfig
from atrous.schema.diagnosis import require_sound
from atrous.schema.formats import FORMATS, RELEASES


class Destination(NamedTuple):
    """A format to write and, for Arm NN, the release that must load it."""

    suffix: str
    release: str | None = None
    is_compiled: bool = False  # for the chosen Ethos-U

    def fits(self, path: str) -> bool:
        """Whether a path's suffix is this one's. Any of C's will do for an array."""
        return path.lower().endswith(C_SUFFIXES if self.suffix in C_SUFFIXES else self.suffix)


DESTINATIONS = {
    "TFLite, for LiteRT": Destination(".tflite"),
    "ONNX": Destination(".onnx"),
    **{f"Arm NN {release}": Destination(".armnn", release) for release in reversed(RELEASES)},
}
_FOR_ANY_DEVICE = DESTINATIONS | {"C array, for tflite-micro": Destination(".cc")}
_FOR_AN_NPU = {
    "TFLite, compiled for the Ethos-U": Destination(".tflite", is_compiled=True),
    "C array, compiled for the Ethos-U": Destination(".cc", is_compiled=True),
}


def _format_for(config: RunConfig) -> str | None:
    """The format that a device runs, if it has one."""
    backend = find_backend(config.backend)
    if backend.uses_vela:
        return next(iter(_FOR_AN_NPU))
    suffix = f".{backend.exports}" if backend.runs else ".cc"
    return next((name for name, each in _FOR_ANY_DEVICE.items() if each.suffix == suffix), None)


class ExportDialog(QDialog):
    """File ▸ Export: asks for a format and a file, and shows the report."""

    def __init__(self, parent: QWidget, profiler: Profiler, worker: Worker) -> None:
        super().__init__(parent)
        self.setWindowTitle("Export")
        self.resize(620, 320)
        self._profiler, self._document, self._worker = profiler, profiler.document, worker
        self._may_replace: Path | None = None
        self.formats = Chooser("The format, and the runtime that must load the file")
        has_npu = find_backend(profiler.config.backend).uses_vela
        self._destinations = _FOR_ANY_DEVICE | (_FOR_AN_NPU if has_npu else {})
        self.formats.addItems(list(self._destinations))
        self.formats.setCurrentText(_format_for(profiler.config) or recall("export_format", ""))
        folder = self._document.path.parent if self._document.path else last_folder()
        stem = Path(self._document.name).stem + ("-edited" if self._document.commands else "")
        self.path = QLineEdit(str(folder / f"{stem}.tflite"))
        self.verify = ticked("Run the file, and compare it with the network")
        self.verify.setToolTip("In Atrous, and in LiteRT or ONNX Runtime if it is installed")
        self.outcome, self.progress = Finding(), QProgressBar()
        self.progress.hide()
        self.report = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.report.setPlaceholderText(
            "The report appears here: the largest difference, the runtime that found it, and "
            "whatever was changed or dropped. A file that fails replaces nothing."
        )
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        self.export_button = button("&Export", "Write the file, and check it", self._ask_and_export)
        buttons.addButton(self.export_button, QDialogButtonBox.ButtonRole.ActionRole)
        self._close = buttons.button(QDialogButtonBox.StandardButton.Close)
        self._lay_out(buttons)
        self.export_button.setDefault(True)
        self.formats.currentIndexChanged.connect(self._follow_format)
        self.path.textEdited.connect(self._follow_path)
        buttons.rejected.connect(self.reject)
        worker.changed.connect(self._show_progress)
        self._follow_format()

    def done(self, result: int) -> None:
        self._worker.cancel()
        super().done(result)

    def _lay_out(self, buttons: QDialogButtonBox) -> None:
        place = QHBoxLayout()
        place.addWidget(self.path)
        place.addWidget(button("&Browse…", "Choose the file", self._browse))
        form = QFormLayout()
        form.addRow("&Format", self.formats)
        form.addRow("File", place)
        form.addRow("", self.verify)
        column = QVBoxLayout(self)
        column.addLayout(form)
        for widget in (self.progress, self.outcome, self.report, buttons):
            column.addWidget(widget)

    @property
    def _destination(self) -> Destination:
        return self._destinations[self.formats.currentText()]

    def _follow_format(self) -> None:
        text, suffix = self.path.text().strip(), self._destination.suffix
        stem, _, old = text.rpartition(".")
        if not self._destination.fits(text):
            is_known = old.lower() in FORMATS or f".{old.lower()}" in C_SUFFIXES
            self.path.setText((stem if is_known else text) + suffix)

    def _follow_path(self, text: str) -> None:
        fitting = [name for name, each in self._destinations.items() if each.fits(text)]
        if fitting and self.formats.currentText() not in fitting:
            self.formats.setCurrentText(fitting[0])

    def _browse(self) -> None:
        def take(path: Path, _: str) -> None:
            self._may_replace = path
            self.path.setText(str(path))
            self._follow_path(str(path))

        kinds = {self.formats.currentText(): self._destination.suffix}
        choose_to_save(self, "Export", Path(self.path.text()).stem, kinds, take)

    def _ask_and_export(self) -> None:
        self._follow_format()
        path = Path(os.path.expanduser(self.path.text()))  # noqa: PTH111 - Path's can raise
        if os.path.lexists(path) and path != self._may_replace:
            question = f"{path.name} exists already. Replace it?"
            ask(self, "Export", question, {"&Replace": lambda: self._export(path)})
        else:
            self._export(path)

    def _export(self, path: Path) -> None:
        network, inputs_for = self._document.network, self._profiler.inputs_for
        destination, verify = self._destination, self.verify.isChecked()
        write = partial(export, release=destination.release)
        if destination.is_compiled or destination.suffix in C_SUFFIXES:
            config = self._profiler.config if destination.is_compiled else None
            write = partial(export_firmware, config=config)
        has_input = verify and self._profiler.feed.path is not None

        def work(job: Job) -> ExportReport:
            require_sound(network)
            inputs = inputs_for(network) if has_input else None
            return write(network, path, inputs=inputs, verify=verify, progress=job)

        remember(export_format=self.formats.currentText())
        self.outcome.say("")
        self.report.clear()
        self._worker.start(f"Exporting {path.name}", work, self._show_report, self._show_failure)

    def _show_progress(self) -> None:
        job = self._worker.job
        self.progress.setVisible(job is not None)
        self.export_button.setEnabled(job is None)
        self._close.setText("Cancel" if job else "Close")
        if job:
            done, total, doing = job.status
            self.progress.setRange(0, total)
            self.progress.setValue(done)
            self.progress.setFormat(doing)

    def _show_report(self, report: ExportReport) -> None:
        self._profiler.remember_for(report.path)
        is_clean = report.verified and not report.warnings
        joint = "and" if report.verified else "but"
        self.outcome.say(f"Exported, {joint} {report.verdict}.", True if is_clean else None)
        self.report.setPlainText("\n".join(report.lines()))
        self._close.setDefault(True)
        self._close.setFocus()

    def _show_failure(self, reason: str) -> None:
        self.outcome.say("Not exported. No file was changed.", False)
        self.report.setPlainText(reason)
