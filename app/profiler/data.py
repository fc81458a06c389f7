"""The data that every panel uses: chosen once, and remembered for each model."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal

from atrous.app.document import Document
from atrous.app.jobs import Job
from atrous.app.settings import recall_for, remember_for
from atrous.engine.accuracy.labels import Labels, read_labels
from atrous.engine.accuracy.samples import Samples
from atrous.engine.accuracy.scorer import Scorer
from atrous.engine.inputs import ARRAY_SUFFIXES, PICTURE_SUFFIXES
from atrous.engine.preprocessing import Preprocessing
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network

_MOST_LISTED = 20_000  # of a dropped folder's files, since the window waits for that
_PATHS = ("folder", "calibration", "labels")
WHAT_SAMPLES_ARE = (
    "Samples are pictures, or the model's inputs as .npy or .npz files; audio is not decoded"
)
SHARED_FOLDER = "the test folder also calibrates, which flatters a quantized or pruned network"


@dataclass(frozen=True)
class DataChoice:
    """What the user chose. None is nothing, or automatic."""

    folder: Path | None = None  # the samples that accuracy is measured on
    calibration: Path | None = None
    labels: Path | None = None
    task: str | None = None
    normalization: str | None = None
    resizing: str | None = None

    @property
    def shares_a_folder(self) -> bool:
        """Whether accuracy is measured on the samples that calibrate."""
        return self.folder is not None and self.folder == self.calibration

    def with_folder(self, folder: Path) -> "DataChoice":
        """With a dropped folder. One without labels calibrates, and never displaces one with.

        ModelError if it plainly holds no samples.
        """
        if _may_hold_labels(folder):
            return replace(self, folder=folder)
        if not _may_hold(folder, ARRAY_SUFFIXES + PICTURE_SUFFIXES):
            raise ModelError(f"it holds no samples. {WHAT_SAMPLES_ARE}", path=folder)
        kept = self.folder if self.folder and _may_hold_labels(self.folder) else folder
        return replace(self, folder=kept, calibration=folder)


def _may_hold_labels(folder: Path) -> bool:
    return _may_hold(folder, (".json",))


def _may_hold(folder: Path, suffixes: tuple[str, ...]) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        shown = (each for each in islice(entries, _MOST_LISTED) if not each.name.startswith("."))
        return any(each.is_dir() or each.name.lower().endswith(suffixes) for each in shown)
    return True  # reading it will say what is wrong


class Data(QObject):
    """The choice, and what has been read for it."""

    changed = Signal()  # the choice, and again once it has been read

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
        self._worker = document.jobs.new_worker()
        self.choice = DataChoice()
        self.labels: Labels | None = None
        self.scorer: Scorer | None = None
        self.failure = ""  # why the folder or the labels cannot be used
        self._read_for: Network | None = None
        self._worker.cancelled.connect(self._note_cancelled)
        document.saved.connect(self._remember)

    @property
    def network(self) -> Network:
        """The network that settles what is automatic: as it was opened, unless that was empty."""
        original = self._document.original
        return original if original.input_layers else self._document.network

    @property
    def preprocessing(self) -> Preprocessing:
        """What is done to a picture, with the automatic parts filled in."""
        return Preprocessing.of(self.network, self.choice.normalization, self.choice.resizing)

    def choose(self, choice: DataChoice) -> None:
        """Take this choice, remember it for the model, and read its files in the background."""
        self._read(choice)
        self._remember()

    def start_afresh(self) -> None:
        """Take what was last chosen for the document's model."""
        self._read(self._recalled())

    def _read(self, choice: DataChoice) -> None:
        is_same = replace(self.choice, calibration=choice.calibration) == choice
        if choice != self.choice and is_same and self._read_for is self.network:
            self.choice = choice
            self.changed.emit()
            return
        self._worker.cancel()
        self.choice, self.labels, self.scorer, self.failure = choice, None, None, ""
        network = self._read_for = self.network

        def read(job: Job) -> tuple[Labels | None, Scorer | None, str]:
            labels = scorer = None
            try:
                labels = read_labels(choice.labels) if choice.labels else None
                if choice.folder:
                    samples = Samples(choice.folder, network, choice.normalization, choice.resizing)
                    scorer = Scorer(samples, choice.task, labels)
            except ModelError as error:
                return labels, None, str(error)
            return labels, scorer, ""

        if choice.labels or choice.folder:
            self._worker.start("Reading the data", read, self._take)
        self.changed.emit()

    def _take(self, found: tuple[Labels | None, Scorer | None, str]) -> None:
        self.labels, self.scorer, self.failure = found
        self.changed.emit()

    def _note_cancelled(self) -> None:
        self._take((None, None, "reading the data was cancelled"))

    def _remember(self) -> None:
        self.remember_for(self._document.path)

    def remember_for(self, model: Path | None) -> None:
        """Keep the choice for the next time that this file is opened."""
        chosen = {name: str(each) for name, each in asdict(self.choice).items() if each}
        remember_for(model, "data", chosen)

    def _recalled(self) -> DataChoice:
        stored = recall_for(self._document.path, "data")
        with suppress(ValueError, TypeError, AttributeError, ModelError):  # a damaged entry
            paths: dict[str, Any] = {name: Path(stored[name]) for name in _PATHS if name in stored}
            choice = DataChoice(**stored | paths)
            Preprocessing.of(Network(), choice.normalization, choice.resizing)
            if all(isinstance(each, str) for each in stored.values()):
                return choice
        return DataChoice()
