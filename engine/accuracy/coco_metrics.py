"""COCO's mAP by pycocotools, a picture at a time, so that any subset can be scored."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import cocoeval

from atrous.engine.accuracy.annotations import Object
from atrous.engine.accuracy.postprocess import Box
from atrous.schema.tensors import Array

Record = dict[str, Any]  # pycocotools' own, of one class in one picture
Matches = dict[int, Record]  # by class

# It reports to stdout, which holds our JSON and cannot be redirected for one thread.
cocoeval.print = lambda *_: None


def _evaluator() -> Any:
    """An evaluator for boxes of any size, and up to 100 of a class in a picture."""
    evaluator = cocoeval.COCOeval(iouType="bbox")
    params = evaluator._paramsEval = evaluator.params
    params.areaRng, params.maxDets = params.areaRng[:1], params.maxDets[-1:]
    return evaluator


def match_boxes(truth: Sequence[Object], boxes: Sequence[Box]) -> Matches:
    """Which of a picture's boxes find an object, at each overlap."""
    evaluator, found = _evaluator(), defaultdict(list)
    (most,), (area,) = evaluator.params.maxDets, evaluator.params.areaRng
    for number, each in enumerate(truth, 1):
        crowd = {"iscrowd": each.is_crowd, "ignore": each.is_crowd}
        evaluator._gts[0, each.category].append(_annotation(each, number) | crowd)
    for box in boxes:
        found[box.index].append(box)
    matches = {}
    for key in list(evaluator._gts):
        numbered = enumerate(found.pop(key[1], ()), 1)
        evaluator._dts[key] = [
            _annotation(x, number) | {"score": x.score} for number, x in numbered
        ]
        evaluator.ious = {key: evaluator.computeIoU(*key)}
        matches[key[1]] = evaluator.evaluateImg(*key, area, most)
    for index, wrong in found.items():  # most classes: there is nothing to match
        scores = sorted((each.score for each in wrong), reverse=True)[:most]
        never = _never(len(evaluator.params.iouThrs), len(scores))
        matches[index] = {"dtScores": scores, "dtMatches": never, "dtIgnore": never, "gtIgnore": ()}
    return matches


@functools.cache
def _never(*shape: int) -> Array:
    return np.zeros(shape, bool)


def _annotation(box: Object | Box, number: int) -> dict[str, object]:
    width, height = max(box.right - box.left, 0), max(box.bottom - box.top, 0)
    return {"id": number, "bbox": [box.left, box.top, width, height], "area": width * height}


def _objects(record: Record) -> int:
    """How many objects are to be found: a crowd is none."""
    return len(record["gtIgnore"]) - int(sum(record["gtIgnore"]))


def f1_score(matches: Matches, least: float) -> float:
    """One picture's F1 at an overlap of 0.5, for the boxes with at least this score."""
    found = total = 0
    for each in matches.values():
        total += _objects(each)
        for at, score in enumerate(each["dtScores"]):
            if score >= least and not each["dtIgnore"][0, at]:
                found, total = found + bool(each["dtMatches"][0, at]), total + 1
    return 2 * found / total if total else 1.0


def pictures_by_class(pictures: Sequence[Matches]) -> Counter[int]:
    """How many pictures have an object of each class."""
    return Counter(key for each in pictures for key, record in each.items() if _objects(record))


def average_precisions(pictures: Sequence[Matches]) -> dict[int, Array]:
    """For each class that has objects, its average precision at each overlap."""
    if not (classes := list(pictures_by_class(pictures))):
        return {}
    evaluator = _evaluator()
    evaluator.params.imgIds, evaluator.params.catIds = list(range(len(pictures))), classes
    evaluator.evalImgs = [each.get(key) for key in classes for each in pictures]
    evaluator.accumulate()
    return dict(zip(classes, evaluator.eval["precision"].mean((1, 3, 4)).T, strict=True))


def subset_maps(pictures: Sequence[Matches], kept: Array) -> list[float]:
    """The mAP for each row of ``kept``, which says which pictures count.

    It equals pycocotools', which would take longer than the network for an interval's 20 rows.
    """
    recalls = _evaluator().params.recThrs
    totals, classes = np.zeros(len(kept)), np.zeros(len(kept))
    for key in pictures_by_class(pictures):
        places = [at for at, each in enumerate(pictures) if key in each]
        records = [pictures[at][key] for at in places]
        objects = kept[:, places] @ np.array(list(map(_objects, records)))
        order = np.argsort(-np.concatenate([x["dtScores"] for x in records]), kind="stable")
        owners = np.repeat(places, [len(each["dtScores"]) for each in records])[order]
        matched, ignored = (
            np.hstack([each[name] for each in records])[:, order] > 0
            for name in ("dtMatches", "dtIgnore")
        )
        counted = kept[:, np.newaxis, owners] & ~ignored  # by subset, overlap and box
        hits = matched.any(0)  # recall rises only at these
        found = (counted & matched)[..., hits].cumsum(-1)
        precision = found / counted.cumsum(-1, np.int32)[..., hits].clip(1)
        best_beyond = np.maximum.accumulate(precision[..., ::-1], -1)[..., ::-1]
        reached = np.searchsorted(recalls, found / objects.clip(1)[:, None, None], "right")
        totals += (best_beyond * np.diff(reached, prepend=0)).sum(-1).mean(-1) / len(recalls)
        classes += objects > 0
    return [float(each) for each in totals / classes.clip(1)]
