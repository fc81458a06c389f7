"""Detection: ``images/``, and YOLO's ``labels/`` or a COCO file; pycocotools' mAP."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import numpy as np
from pycocotools import cocoeval

from atrous.engine.accuracy.annotations import CocoFile, Object, read_coco, read_yolo
from atrous.engine.accuracy.class_matching import match_categories
from atrous.engine.accuracy.labels import folder_labels
from atrous.engine.accuracy.postprocess import CONFIDENT, Box, Detections
from atrous.engine.accuracy.samples import visible_files
from atrous.engine.accuracy.tasks.task import ClassScore, SampleScore, Task, UnlabelledError, stem
from atrous.engine.preprocessing import Placement
from atrous.schema.errors import ModelError, naming

Matches = dict[int, dict[str, Any]]  # by class, pycocotools' record of one picture

# It reports to stdout, which holds our JSON and cannot be redirected for one thread.
cocoeval.print = lambda *_: None


class _Evaluator(cocoeval.COCOeval):  # type: ignore[misc]
    """COCO's evaluation for boxes of any size, in two steps, so that any subset can be scored."""

    def __init__(self, pictures: int, classes: Sequence[int]) -> None:
        super().__init__(iouType="bbox")
        params = self.params
        params.imgIds, params.catIds = list(range(pictures)), list(classes)
        params.areaRng, params.maxDets = params.areaRng[:1], params.maxDets[-1:]
        self._paramsEval = params

    def _prepare(self) -> None:
        """The boxes are in place already."""

    @classmethod
    def match(cls, truth: Sequence[Object], boxes: Sequence[Box]) -> Matches:
        evaluator = cls(
            1, sorted({each.category for each in truth} | {each.index for each in boxes})
        )
        evaluator._gts, evaluator._dts = defaultdict(list), defaultdict(list)
        for number, each in enumerate(truth, 1):
            crowd = {"iscrowd": each.is_crowd, "ignore": each.is_crowd}
            evaluator._gts[0, each.category].append(_record(each, number) | crowd)
        for number, box in enumerate(boxes, 1):
            evaluator._dts[0, box.index].append(_record(box, number) | {"score": box.score})
        evaluator.evaluate()
        return {int(each["category_id"]): each for each in evaluator.evalImgs}


def _record(box: Object | Box, number: int) -> dict[str, object]:
    width, height = max(box.right - box.left, 0), max(box.bottom - box.top, 0)
    return {"id": number, "bbox": [box.left, box.top, width, height], "area": width * height}


class DetectionTask(Task[Detections, list[Object], Matches]):
    """Scores a detector. Overlaps do not change with a picture's size, so boxes stay shares."""

    metric_titles: ClassVar = {"map": "mAP", "map50": "mAP50"}

    def read_folder(self) -> None:
        folder = self.samples.folder
        self._texts = self.companions("labels", (".txt",))
        self._coco = None
        categories: Mapping[int, str]
        if any(stem(each) in self._texts for each in self.samples.all_names):
            listed = folder_labels(folder)
            categories = listed.candidates[0] if listed else {}
            missing = sum(stem(each) not in self._texts for each in self.samples.all_names)
            if missing:
                self.assumed.append(f"pictures without a label file ({missing}) hold no objects")
        elif coco := self._find_coco():
            self._coco, categories = coco, coco.categories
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
        names = {_base_name(each) for each in self.samples.all_names}
        # COCO's own folder also has captions and keypoints, and the large training split.
        for path in sorted(files, key=lambda each: ("instances" not in each.name, _size(each))):
            if (coco := read_coco(path)) and not names.isdisjoint(coco.objects):
                if len(files) > 1:
                    self.assumed.append(f"the labels are those of {path.name}")
                return coco
        return None

    def truth(self, name: str) -> list[Object]:
        path = self._texts.get(stem(name))
        if self._coco is None:
            objects = read_yolo(path) if path else []
        elif (listed := self._coco.objects.get(_base_name(name))) is not None:
            objects = listed
        else:
            raise ModelError("the COCO file does not list it")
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
        matches = _Evaluator.match(truth, boxes)
        found = total = 0
        for each in matches.values():
            confident = (np.array(each["dtScores"]) >= CONFIDENT) & ~each["dtIgnore"][0]
            found += int(np.count_nonzero(each["dtMatches"][0][confident]))
            total += int(confident.sum()) + _objects(each)
        return SampleScore(
            name,
            2 * found / total if total else 1.0,
            self.summary([each.category for each in truth]),
            self.summary([each.index for each in boxes if each.score >= CONFIDENT]),
            matches,
        )

    @staticmethod
    def metrics(tallies: Sequence[Matches]) -> tuple[dict[str, float], dict[int, ClassScore]]:
        counts = Counter(
            key for each in tallies for key, record in each.items() if _objects(record)
        )
        if not counts:
            return {"map": 0.0, "map50": 0.0}, {}
        evaluator = _Evaluator(len(tallies), list(counts))
        evaluator.evalImgs = [each.get(key) for key in counts for each in tallies]
        evaluator.accumulate()
        precision = evaluator.eval["precision"].mean((1, 3, 4))  # by overlap and class
        scores = zip(counts, precision.mean(0).tolist(), strict=True)
        return (
            {"map": float(precision.mean()), "map50": float(precision[0].mean())},
            {key: ClassScore(score, counts[key]) for key, score in scores},
        )

    @staticmethod
    def doubts(tallies: Sequence[Matches]) -> list[str]:
        has_objects = any(_objects(record) for each in tallies for record in each.values())
        return [] if has_objects else ["no picture has an object to find, so mAP means nothing"]


def _objects(record: dict[str, Any]) -> int:
    return int(np.count_nonzero(record["gtIgnore"] == 0))


def _base_name(name: str) -> str:
    return PurePosixPath(name).name.lower()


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
