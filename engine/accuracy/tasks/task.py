"""What a task provides: the truth about each sample, a judgement, and metrics over many."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from atrous.engine.accuracy.annotations import path_key
from atrous.engine.accuracy.folders import subfolder, visible_files
from atrous.engine.accuracy.labels import ClassNames
from atrous.engine.accuracy.samples import Samples
from atrous.engine.preprocessing import Placement
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array

PredictionT = TypeVar("PredictionT")
TruthT = TypeVar("TruthT")
TallyT = TypeVar("TallyT")

_NAMED = 3  # classes, in a sample's summary


class UnlabelledError(ModelError):
    """A folder that has samples, but says nothing of what is true of them."""


@dataclass(frozen=True, eq=False)
class SampleScore(Generic[TallyT]):
    """How well one sample was answered."""

    name: str
    score: float  # from 0 to 1: right or wrong, its mean IoU, or the F1 of its confident boxes
    truth: str
    answer: str
    tally: TallyT  # what the metrics need of it


class ClassScore(NamedTuple):
    """The first metric for one class, and how many samples have that class."""

    score: float
    samples: int


class Task(ABC, Generic[PredictionT, TruthT, TallyT]):
    """Scores a network with these class names on a folder."""

    metric_titles: ClassVar[dict[str, str]]  # by their keys; drops are measured in the first

    def __init__(self, samples: Samples, names: ClassNames) -> None:
        self.samples, self.names = samples, names
        self.assumed: list[str] = []
        self.warnings: list[str] = []
        self._is_within_images = False

    @abstractmethod
    def read_folder(self) -> None:
        """Find the folder's labels, and match their classes to the network's."""

    @abstractmethod
    def truth(self, name: str) -> TruthT:
        """What the folder says of a sample; ModelError if that is missing or unfit."""

    @abstractmethod
    def as_truth(self, prediction: PredictionT, placement: Placement) -> TruthT:
        """Another network's prediction, in place of a label."""

    @abstractmethod
    def judge(
        self, name: str, truth: TruthT, prediction: PredictionT | None, placement: Placement
    ) -> SampleScore[TallyT]:
        """Score one sample. No prediction is a wrong one."""

    @staticmethod
    @abstractmethod
    def metrics(tallies: Sequence[TallyT]) -> tuple[dict[str, float], dict[int, ClassScore]]:
        """The metrics over some samples, and the first for each class that they hold."""

    @classmethod
    def replicates(cls, tallies: Sequence[TallyT], kept: Array) -> list[float]:
        """The first metric for each row of ``kept``, which says which samples count."""
        parts = (list(itertools.compress(tallies, row)) for row in kept.tolist())
        return [next(iter(cls.metrics(part)[0].values())) for part in parts]

    @staticmethod
    def doubts(tallies: Sequence[TallyT]) -> list[str]:
        """Signs in the results that the folder was misread."""
        return []

    def summary(self, classes: Sequence[int]) -> str:
        """A few of these classes, by name."""
        distinct = list(dict.fromkeys(classes))
        text = "; ".join(map(self.names.name, distinct[:_NAMED]))
        return text + "; …" * (len(distinct) > _NAMED) or "nothing"

    def companions(self, folder: str, suffixes: tuple[str, ...]) -> dict[str, Path]:
        """The files in a folder beside ``images/``, by the ``stem`` of their pictures.

        If the samples' folder is ``images/val`` itself, they are those in ``FOLDER/val``.
        """
        root = subfolder(self.samples.folder, folder)
        if root is None and (root := _counterpart(self.samples.folder, folder)):
            self._is_within_images = True
        files = visible_files(root, suffixes) if root else []
        return {_stem(each.relative_to(root or "").as_posix()): each for each in files}

    def stem(self, name: str) -> str:
        """A sample's path within ``images/``, without its suffix, in lower case."""
        return _stem(name if self._is_within_images else name.split("/", 1)[-1])


AnyTask = Task[Any, Any, Any]


def _stem(path: str) -> str:
    return PurePosixPath(path_key(path)).with_suffix("").as_posix()


def _counterpart(inner: Path, name: str) -> Path | None:
    """The folder whose path has this name in place of the last ``images``, if there is one."""
    inner = Path(os.path.abspath(inner))  # noqa: PTH100 - links stay as the user sees them
    images = next((x for x in (inner, *inner.parents) if x.name.lower() == "images"), None)
    beside = images and subfolder(images.parent, name)
    if images and beside and (found := beside / inner.relative_to(images)).is_dir():
        return found
    return None
