"""Segmentation: ``images/`` and ``masks/``; mIoU and pixel accuracy."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar, NamedTuple

import numpy as np

from atrous.engine.accuracy.annotations import read_mask
from atrous.engine.accuracy.labels import MAX_CLASSES
from atrous.engine.accuracy.postprocess import Segmentation
from atrous.engine.accuracy.tasks.task import ClassScore, SampleScore, Task, UnlabelledError
from atrous.engine.inputs import PICTURE_SUFFIXES
from atrous.engine.preprocessing import Placement
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array

IGNORED = 255
_PEEKED = 50  # masks, to tell whether they are black and white


class Overlaps(NamedTuple):
    """Counts of pixels for the classes that a mask or its prediction holds."""

    classes: Array
    shared: Array
    true: Array
    predicted: Array


class SegmentationTask(Task[Segmentation, Array, Overlaps]):
    """Scores a segmenter, at the size of each mask."""

    metric_titles: ClassVar = {"miou": "mIoU", "pixel_accuracy": "pixel accuracy"}

    def read_folder(self) -> None:
        masks = self.companions("masks", (*PICTURE_SUFFIXES, ".npy"))
        if not masks:
            reason = "it has no labels: a segmenter's go in masks/, beside images/"
            raise UnlabelledError(reason, path=self.samples.folder)
        plain = {re.sub("[_.-](mask|gt|label|seg)$", "", key): path for key, path in masks.items()}
        self._masks = plain | masks
        values: set[int] = set()
        for path in list(masks.values())[: _PEEKED * (len(self.names) == 2)]:
            with suppress(ModelError):
                values.update(np.unique(read_mask(path)).tolist())
        self._white_is_object = values == {0, IGNORED}
        if self._white_is_object:
            self.assumed.append("255 in the masks is class 1, since they hold only 0 and 255")

    def truth(self, name: str) -> Array:
        if (path := self._masks.get(self.stem(name))) is None:
            raise ModelError("it has no mask")
        mask = self.samples.cached(path, lambda: read_mask(path), lambda each: each.nbytes)
        if self._white_is_object:
            mask = np.where(mask == IGNORED, 1, mask)
        classes = len(self.names) or MAX_CLASSES
        if (largest := mask.max(initial=0, where=mask != IGNORED)) >= classes:
            reason = f"it holds class {largest}, but the network has {classes} classes"
            raise ModelError(reason, path=path)
        return mask

    def as_truth(self, prediction: Segmentation, placement: Placement) -> Array:
        height, width = prediction.classes.shape
        shape = max(round(height * placement.height), 1), max(round(width * placement.width), 1)
        classes, seen = _on_picture(prediction.classes, placement, shape)
        mask = np.full(shape, IGNORED, np.uint16)
        mask[seen] = classes
        return mask

    def judge(
        self, name: str, truth: Array, prediction: Segmentation | None, placement: Placement
    ) -> SampleScore[Overlaps]:
        answer = (prediction.classes if prediction else np.zeros((1, 1))).astype(np.uint16)
        answer, seen = _on_picture(answer, placement, truth.shape)
        true = truth[seen].ravel()
        counted = true != IGNORED
        true, answer = true[counted], answer.ravel()[counted][: None if prediction else 0]
        length = max(int(true.max(initial=0)), int(answer.max(initial=0))) + 1
        shared = true[true == answer] if prediction else answer
        counts = np.array([np.bincount(each, minlength=length) for each in (shared, true, answer)])
        present = np.flatnonzero(counts.any(0))
        tally = Overlaps(present, *counts[:, present])
        texts = (
            self.summary([each for each in np.argsort(-row, kind="stable").tolist() if row[each]])
            for row in counts[1:]
        )
        score = self.metrics([tally])[0]["miou"]
        return SampleScore(name, score, next(texts), next(texts), tally)

    @staticmethod
    def metrics(tallies: Sequence[Overlaps]) -> tuple[dict[str, float], dict[int, ClassScore]]:
        classes, *counts = map(np.concatenate, zip(*tallies, strict=True))
        shared, true, predicted = (np.bincount(classes, each) for each in counts)
        pictures = np.bincount(classes, counts[1] > 0)
        scores = {
            each: ClassScore(
                float(shared[each] / (true[each] + predicted[each] - shared[each])),
                int(pictures[each]),
            )
            for each in np.flatnonzero(true).tolist()
        }
        miou = sum(each.score for each in scores.values()) / max(len(scores), 1)
        return {"miou": miou, "pixel_accuracy": float(shared.sum() / max(true.sum(), 1))}, scores


def _on_picture(
    classes: Array, placement: Placement, shape: tuple[int, ...]
) -> tuple[Array, tuple[slice, ...]]:
    """The nearest class for each pixel of a picture that the network saw, and which those are."""
    seen = []
    for axis, (start, extent) in enumerate((placement[::2], placement[1::2])):
        places = (start + (np.arange(shape[axis]) + 0.5) / shape[axis] * extent) * classes.shape[
            axis
        ]
        first, end = np.searchsorted(places, [0, classes.shape[axis]]).tolist()
        classes = classes.take(places[first:end].astype(int), axis)
        seen.append(slice(first, end))
    return classes, tuple(seen)
