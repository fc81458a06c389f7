"""Detection: ``images/``, and YOLO's ``labels/`` or a COCO file; pycocotools' mAP."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from atrous.engine.accuracy.annotations import CocoFile, Object, read_coco, read_yolo
from atrous.engine.accuracy.class_matching import match_categories
from atrous.engine.accuracy.coco_metrics import (
    Matches,
    average_precisions,
    f1_score,
    match_boxes,
    pictures_by_class,
    subset_maps,
)
from atrous.engine.accuracy.folders import visible_files
from atrous.engine.accuracy.labels import folder_labels
from atrous.engine.accuracy.postprocess import CONFIDENT, Box, Detections
from atrous.engine.accuracy.tasks.task import ClassScore, SampleScore, Task, UnlabelledError
from atrous.engine.preprocessing import Placement
from atrous.schema.errors import ModelError, naming
from atrous.schema.tensors import Array


class DetectionTask(Task[Detections, list[Object], Matches]):
    """Scores a detector. Overlaps do not change with a picture's size, so boxes stay shares."""

    metric_titles: ClassVar = {"map": "mAP", "map50": "mAP50"}

    def read_folder(self) -> None:
        folder = self.samples.folder
        names, in_labels = self.samples.all_names, self.companions("labels", (".txt",))
        self._texts = {name: path for name in names if (path := in_labels.get(self.stem(name)))}
        self._coco = None if self._texts else self._find_coco()
        if not (self._texts or self._coco):  # as Darknet and labelImg keep them
            beside = ((name, (folder / name).with_suffix(".txt")) for name in names)
            self._texts = {name: path for name, path in beside if path.is_file()}
        categories: Mapping[int, str]
        if self._texts:
            listed = folder_labels(folder)
            categories = listed.candidates[0] if listed else {}
            if missing := len(names) - len(self._texts):
                self.assumed.append(f"pictures without a label file ({missing}) hold no objects")
        elif self._coco:
            categories = self._coco.categories
        else:
            reason = (
                "it has no labels for its pictures: a detector's go in labels/, beside images/, "
                "as YOLO's text files of the same names or as a COCO file"
            )
            raise UnlabelledError(reason, path=folder)
        with naming(folder):
            self._indices, guesses = match_categories(
                categories, self.names, are_indices=self._coco is None
            )
        self._categories = categories
        self.assumed += guesses

    def _find_coco(self) -> CocoFile | None:
        files = visible_files(self.samples.folder, (".json",))
        # COCO's own folder also has captions and keypoints, and the large training split.
        for path in sorted(files, key=lambda each: ("instances" not in each.name, _size(each))):
            if (coco := read_coco(path)) and (found := coco.entries_of(self.samples.all_names)):
                self._entries = found
                if len(files) > 1:
                    self.assumed.append(f"the labels are those of {path.name}")
                return coco
        return None

    def truth(self, name: str) -> list[Object]:
        path = self._texts.get(name)
        if self._coco is None:
            objects = read_yolo(path) if path else []
        elif name not in self._entries:
            raise ModelError("the COCO file does not list it")
        elif (entry := self._entries[name]) is None:
            raise ModelError("several pictures have its name: give their folders in the COCO file")
        else:
            objects = self._coco.objects[entry]
        indices = self._indices
        for category in {each.category for each in objects} - self._categories.keys():
            if category not in (
                range(len(self.names) or category + 1) if indices is None else indices
            ):
                raise ModelError(f"it has class {category}, which the network lacks", path=path)
        if indices is None:
            return objects
        known = (each for each in objects if each.category in indices)
        return [each._replace(category=indices[each.category]) for each in known]

    def as_truth(self, prediction: Detections, placement: Placement) -> list[Object]:
        boxes = _on_picture(prediction.boxes, placement)
        return [Object(*each[:5], score=each.score) for each in boxes if each.score >= CONFIDENT]

    def judge(
        self, name: str, truth: list[Object], prediction: Detections | None, placement: Placement
    ) -> SampleScore[Matches]:
        boxes = _on_picture(prediction.boxes if prediction else (), placement)
        matches, confident = match_boxes(truth, boxes), [x for x in boxes if x.score >= CONFIDENT]
        return SampleScore(
            name,
            f1_score(matches, CONFIDENT),
            self.summary([each.category for each in truth]),
            self.summary([each.index for each in confident]),
            matches,
        )

    @staticmethod
    def metrics(tallies: Sequence[Matches]) -> tuple[dict[str, float], dict[int, ClassScore]]:
        precisions = average_precisions(tallies)
        if not precisions:
            return {"map": 0.0, "map50": 0.0}, {}
        table, counts = np.array(list(precisions.values())), pictures_by_class(tallies)
        return (
            {"map": float(table.mean()), "map50": float(table[:, 0].mean())},
            {key: ClassScore(float(each.mean()), counts[key]) for key, each in precisions.items()},
        )

    @classmethod
    def replicates(cls, tallies: Sequence[Matches], kept: Array) -> list[float]:
        return subset_maps(tallies, kept)

    @staticmethod
    def doubts(tallies: Sequence[Matches]) -> list[str]:
        if pictures_by_class(tallies):
            return []
        return ["no picture has an object to find, so mAP means nothing"]


def _size(path: Path) -> int:
    return path.stat().st_size


def _on_picture(boxes: Sequence[Box], placement: Placement) -> list[Box]:
    """Boxes in shares of the input, as shares of the picture."""
    corners = np.array([each[:4] for each in boxes]).reshape(-1, 4)
    corners = ((corners - placement[:2] * 2) / (placement[2:] * 2)).clip(0, 1)
    return [
        Box(top, left, bottom, right, *each[4:])
        for (top, left, bottom, right), each in zip(corners.tolist(), boxes, strict=True)
    ]
