"""Decoding each form of detection head into boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from atrous.engine.detectors import YOLO_STRIDES, Form, Head, grid_cells
from atrous.schema.errors import ModelError
from atrous.schema.layers.detection import suppress
from atrous.schema.tensors import Array

# As COCO's figures are usually taken.
WEAKEST_SCORE = 0.001
SUPPRESSED_OVERLAP = 0.7
MOST_BOXES = 300

_LARGEST_SHARE = 3  # boxes overshoot the picture, but by less than any would measure in pixels
_SWAP_AXES = [1, 0, 3, 2]

Size = tuple[int, int] | None  # the input's height and width


@dataclass(frozen=True, eq=False)
class Boxes:
    """The detections in a batch's first picture."""

    corners: Array  # rows of top, left, bottom and right, as shares of the input
    scores: Array
    classes: Array
    class_count: int | None
    assumed: tuple[str, ...] = ()

    def take(self, rows: Array | list[int]) -> "Boxes":
        """These boxes only."""
        corners, scores, classes = self.corners[rows], self.scores[rows], self.classes[rows]
        return replace(self, corners=corners, scores=scores, classes=classes)


def decode_boxes(head: Head, tensors: Sequence[Array], size: Size, names: int | None) -> Boxes:
    """The boxes in the real values of a head's outputs. ``names`` is the count of class names."""
    with np.errstate(all="ignore"):
        tensors = [
            x if np.isfinite(x).all() else np.nan_to_num(x, posinf=0, neginf=0) for x in tensors
        ]
        if head.form is Form.SSD:
            corners, classes, scores, count = (each[0] for each in tensors)
            found = Boxes(corners, scores, classes.astype(int), head.classes)
            return found.take(np.arange(len(scores))[: int(count)])
        if head.form is Form.LISTS:
            found = _lists(tensors[0], tensors[1], tensors[2], size)
        elif head.form is Form.BOXES_AND_SCORES:
            found = _boxes_and_scores(tensors[0][0], tensors[1][0], size, names)
        else:
            found = _rows(head, tensors[0][0].T if head.transposed else tensors[0][0], size)
        best = np.argsort(-found.scores, kind="stable")[:MOST_BOXES]
        return found.take(best[found.scores[best] > WEAKEST_SCORE])


def _rows(head: Head, rows: Array, size: Size) -> Boxes:
    if head.form is Form.END_TO_END:
        if _are_whole(rows[:, 5]):
            corners, units = _as_shares(rows[:, :4], size)
            guess = f"{head.form}, {units}"
            return Boxes(corners, rows[:, 4], rows[:, 5].astype(int), None, (guess,))
        head = replace(head, form=Form.YOLO_OBJECTNESS, classes=1)
    assert head.classes
    first = 5 if head.form is Form.YOLO_OBJECTNESS else 4
    scores, centres, guess = rows[:, first : first + head.classes], rows[:, :4], str(head.form)
    # Quantizing leaves a probability a little outside its range.
    if scores.min(initial=0) < -0.5:
        raise ModelError("its head's class scores are no probabilities: it may have been cut short")
    best = scores.max(1) * (rows[:, 4] if first == 5 else 1)
    if first == 5 and size and (placed := _from_grid(centres, size)) is not None:
        centres, guess = placed, f"{guess}, relative to the cells as in YOLOX"
    corners, units = _as_shares(_corners(centres), size)
    strong = np.flatnonzero(best > WEAKEST_SCORE)
    classes = scores[strong].argmax(1)
    found = Boxes(corners[strong], best[strong], classes, head.classes, (f"{guess}, {units}",))
    return _suppressed(found)


def _from_grid(offsets: Array, size: tuple[int, int]) -> Array | None:
    """Centres and sizes in pixels, if these are offsets in cells and logarithms of sizes."""
    strides = next((each for each in YOLO_STRIDES if grid_cells(size, each) == len(offsets)), None)
    if strides is None or offsets[:, 2:].min() >= 0:
        return None
    cells = []
    for stride in strides:
        y, x = np.indices([-(-each // stride) for each in size]).reshape(2, -1)
        cells.append(np.stack([x, y, np.full_like(x, stride)], 1))
    grid = np.concatenate(cells)
    placed: Array = np.hstack([offsets[:, :2] + grid[:, :2], np.exp(offsets[:, 2:])]) * grid[:, 2:]
    return placed


def _boxes_and_scores(boxes: Array, scores: Array, size: Size, names: int | None) -> Boxes:
    if (
        scores.shape == boxes.shape
        and scores.min() >= 0
        and (boxes.min() < 0 or _sum_to_one(boxes))
    ):
        boxes, scores = scores, boxes  # four classes have the shape of boxes
    are_logits = scores.min() < -0.01 or scores.max() > 1.01
    are_corners = bool((boxes[:, 2:] >= boxes[:, :2]).all())
    sum_to_one = _sum_to_one(scores)
    if boxes.min() < 0 and not are_corners:
        raise ModelError("its boxes are offsets from anchors, which the model does not hold")
    if are_logits:
        # A sigmoid's classes are all negative for most queries; a softmax's "no object" is not.
        has_no_object = np.median(scores.max(1)) > 0
        if names and scores.shape[1] - names in (0, 1) and scores.shape[1] != 92:
            has_no_object = scores.shape[1] > names
        if has_no_object:
            raised = np.exp(scores - scores.max(1, keepdims=True))
            scores = (raised / raised.sum(1, keepdims=True))[:, :-1]
        else:
            scores = 1 / (1 + np.exp(-scores))
        last = "the last of which is no object" if has_no_object else "for a sigmoid"
        guess, are_corners = f"DETR's head: centres and sizes, and logits, {last}", False
    else:
        guess = f"{'corners' if are_corners else 'centres and sizes'}, and class probabilities"
        if sum_to_one:
            scores = scores[:, 1:] if are_corners else scores[:, :-1]
            guess += f", the {'first' if are_corners else 'last'} of which is no object"
    corners, units = _as_shares(boxes if are_corners else _corners(boxes), size)
    found = Boxes(corners, scores.max(1), scores.argmax(1), scores.shape[1], (f"{guess}, {units}",))
    is_set_prediction = are_logits or (sum_to_one and not are_corners)
    return found if is_set_prediction else _suppressed(found)


def _lists(boxes: Array, first: Array, second: Array, size: Size) -> Boxes:
    if boxes.ndim == 3:
        boxes, first, second = boxes[0], first[0], second[0]
    # Of two whole lists, scores are the one that is only 0 or 1.
    swapped = _are_whole(first) and (not _are_whole(second) or first.max(initial=0) > 1)
    scores, classes = (second, first) if swapped else (first, second)
    corners, units = _as_shares(boxes, size)
    if boxes.max(initial=0) <= _LARGEST_SHARE:
        corners, units = boxes, f"{units}, y before x as in TensorFlow"
    return Boxes(corners, scores, classes.astype(int), None, (f"{Form.LISTS}, {units}",))


def _sum_to_one(scores: Array) -> bool:
    return scores.shape[1] > 1 and np.allclose(scores.sum(1), 1, atol=0.05)


def _are_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _corners(centres: Array) -> Array:
    return np.hstack([centres[:, :2] - centres[:, 2:] / 2, centres[:, :2] + centres[:, 2:] / 2])


def _as_shares(corners: Array, size: Size) -> tuple[Array, str]:
    """Corners with x first as shares with y first, and the units that they were taken to have."""
    if corners.max(initial=0) <= _LARGEST_SHARE:
        return corners[:, _SWAP_AXES], "normalized"
    if size is None:
        raise ModelError("its boxes are in pixels, but its input is no picture")
    return corners[:, _SWAP_AXES] / np.tile(size, 2), "in pixels"


def _suppressed(found: Boxes) -> Boxes:
    """Suppress within each class, by moving the classes apart."""
    apart = found.corners.astype(np.float64)
    apart += (np.ptp(apart) + 1 if apart.size else 0) * found.classes[:, np.newaxis]
    strong = np.flatnonzero(found.scores > WEAKEST_SCORE)
    return found.take(suppress(apart, found.scores, strong, SUPPRESSED_OVERLAP, MOST_BOXES))
