"""The one place where the data and its preprocessing are chosen."""

import os
from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QHBoxLayout,
    QLineEdit,
    QPushButton,
    QWidget,
)

from atrous.app.messages import choose_folder, choose_to_open, file_filter, present
from atrous.app.profiler.data import SHARED_FOLDER, Data, DataChoice
from atrous.app.widgets import Chooser, Text, button, sentence
from atrous.engine.accuracy.labels import embedded_labels
from atrous.engine.accuracy.postprocess import TASKS
from atrous.engine.preprocessing import NORMALIZATIONS, RESIZINGS, Preprocessing
from atrous.schema.errors import ModelError

LABEL_FILES = [file_filter("Labels", [".txt", ".csv", ".json", ".yaml", ".pbtxt", ".names"])]
_TYPED = "typed"


class PathField(QWidget):
    """A path that can be typed, or picked: a file of these ``kinds`` or, with none, a folder."""

    def __init__(
        self, title: str, path: Path | None, hint: str, *, kinds: list[str] | None = None
    ) -> None:
        super().__init__()
        self._title, self._kinds, self._is_folder = title, kinds, kinds is None
        self.text = QLineEdit(str(path or ""), clearButtonEnabled=True, placeholderText=hint)
        self.text.setAccessibleName(title)
        self.browse = button("Browse…", f"Choose the {title.lower()}", self._ask)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self.text, 1)
        row.addWidget(self.browse)

    @property
    def path(self) -> Path | None:
        """What the field holds; ModelError if there is no such folder or file."""
        if not (text := self.text.text().strip()):
            return None
        path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path's may raise
        if not (os.path.isdir if self._is_folder else os.path.isfile)(path):
            kind = "folder" if self._is_folder else "file"
            raise ModelError(f"there is no such {kind}", path=path)
        return path

    def _ask(self) -> None:
        def take(path: Path) -> None:
            self.text.setText(str(path))

        if self._kinds is None:
            choose_folder(self, self._title, take)
        else:
            choose_to_open(self, self._title, self._kinds, take)


class DataDialog(QDialog):
    """The folders, the class names, and how a picture becomes an input."""

    def __init__(self, parent: QWidget, data: Data) -> None:
        super().__init__(parent)
        self.setWindowTitle("Data")
        self.setMinimumWidth(620)
        self._data, choice = data, data.choice
        hint = "A folder for each class, or images/ with masks/ or labels/"
        self.folder = PathField("Test Folder", choice.folder, hint)
        hint = "Other samples, to quantize and prune with; no labels are needed"
        self.calibration = PathField("Calibration Folder", choice.calibration, hint)
        hint = "Those in the model's metadata" if embedded_labels(data.network) else "None"
        self.labels = PathField("Label File", choice.labels, hint, kinds=LABEL_FILES)
        self.task = _chooser("The task", {each: sentence(each) for each in TASKS}, choice.task)
        resizings = {each: sentence(each) for each in RESIZINGS}
        self.resizing = _chooser("How a picture is fitted to the input", resizings, choice.resizing)
        presets = {name: each.description for name, each in NORMALIZATIONS.items()}
        mean, slash, deviation = (choice.normalization or "").partition("/")
        self.normalization = _chooser(
            "How a picture's values are scaled",
            presets | {_TYPED: "Mean and deviation"},
            _TYPED if slash else choice.normalization,
        )
        self.mean = QLineEdit(mean * bool(slash), placeholderText="Mean: 0.485, 0.456, 0.406")
        self.deviation = QLineEdit(deviation, placeholderText="Deviation: 0.229, 0.224, 0.225")
        self.effect = Text(muted=True)
        self.effect.setMinimumHeight(3 * self.fontMetrics().height())
        kinds = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(kinds.Ok | kinds.Cancel)
        self.ok = buttons.button(kinds.Ok)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        scaling, form = QHBoxLayout(), QFormLayout(self)
        scaling.addWidget(self.normalization)
        for name, field in (("Mean", self.mean), ("Deviation", self.deviation)):
            field.setAccessibleName(name)
            scaling.addWidget(field, 1)
        form.addRow("Test folder", self.folder)
        form.addRow("Calibration folder", self.calibration)
        form.addRow("Class names", self.labels)
        form.addRow("Task", self.task)
        form.addRow("Resize", self.resizing)
        form.addRow("Normalize", scaling)
        form.addRow(self.effect)
        form.addRow(buttons)
        paths = (self.folder, self.calibration, self.labels)
        for field in (self.mean, self.deviation, *(each.text for each in paths)):
            field.textChanged.connect(self._preview)
        for chooser in (self.resizing, self.normalization):
            chooser.currentIndexChanged.connect(self._preview)
        self._preview()

    def accept(self) -> None:
        if choice := self._preview():
            self._data.choose(choice)
            super().accept()

    def _preview(self) -> DataChoice | None:
        normalization, resizing = self.normalization.currentData(), self.resizing.currentData()
        for field in (self.mean, self.deviation):
            field.setVisible(normalization == _TYPED)
        if normalization == _TYPED:
            normalization = f"{self.mean.text()}/{self.deviation.text()}"
        choice: DataChoice | None = None
        try:
            effect = f"Pictures: {Preprocessing.of(self._data.network, normalization, resizing)}"
            paths = self.folder.path, self.calibration.path, self.labels.path
            choice = DataChoice(*paths, self.task.currentData(), normalization, resizing)
            effect += f"\n{sentence(SHARED_FOLDER)}." * choice.shares_a_folder
        except ModelError as error:
            effect = f"⚠ {error}"
        self.effect.setText(effect)
        self.ok.setEnabled(choice is not None)
        return choice


def _chooser(tip: str, options: dict[str, str], current: str | None) -> Chooser:
    chooser = Chooser(tip)
    for key, text in [(None, "Automatic"), *options.items()]:
        chooser.addItem(text, key)
    chooser.setCurrentIndex(max(chooser.findData(current), 0))
    return chooser


def choose_data(
    data: Data, parent: QWidget, show_scores: Callable[[], object] = lambda: None
) -> None:
    """Open the dialog. If that gives another test folder, show its scores."""
    dialog, old = DataDialog(parent.window(), data), data.choice.folder
    dialog.accepted.connect(lambda: data.choice.folder in (None, old) or show_scores())
    present(dialog)


def choose_calibration(
    data: Data, parent: QWidget, then: Callable[[], object] = lambda: None
) -> None:
    """Open the dialog at the calibration folder, and go on if it is accepted."""
    dialog = DataDialog(parent.window(), data)
    dialog.setWindowTitle("Data: Choose a Calibration Folder")
    dialog.calibration.text.setFocus()
    dialog.accepted.connect(then)
    present(dialog)


def data_button(data: Data) -> QPushButton:
    """The button by which a dialog that needs data opens this one."""
    tip = "The test and calibration folders, class names, and how a picture becomes an input"
    made: QPushButton = button("Data…", tip, lambda: choose_calibration(data, made))
    return made
