"""Non-maximum suppression: of boxes that overlap, only the best is kept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from atrous.schema.layers.axes import AxisMap
from atrous.schema.layers.data_dependent import DataDependent
from atrous.schema.layers.detection import suppress
from atrous.schema.layers.operation import Operation, Shapes, Slot, dynamic, require, require_rank
from atrous.schema.layers.parameters import Bounds
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import FLOAT32, INT32, INT64, Array, TensorInfo, format_shape

Share = Annotated[float, Bounds(0, 1)]
_SLOTS = (
    Slot("boxes"),
    Slot("scores"),
    *map(dynamic, ("max_boxes", "iou_threshold", "score_threshold")),
)


def _with_corners_in_order(boxes: Array) -> Array:
    return np.sort(boxes.reshape(-1, 2, 2), 1).reshape(boxes.shape)


def _require_fit(fits: bool, boxes: TensorInfo, scores: TensorInfo) -> None:
    sizes = format_shape(boxes.shape), format_shape(scores.shape)
    require(fits, "boxes of {} do not go with scores of {}".format(*sizes))


@dataclass(frozen=True)
class NonMaxSuppression(DataDependent):
    """Picks up to ``max_boxes`` of each class, and gives a row of batch, class and box for each.

    Boxes are [batch, boxes, 4], by opposite corners or by centre and size. Scores are [batch,
    classes, boxes]. A box is dropped if it overlaps a better one by more than ``iou_threshold``.
    """

    scale_rule = ScaleRule.DECLARED
    index_outputs = (0,)
    slots = _SLOTS
    max_boxes: int = 100
    iou_threshold: Share = 0.5
    score_threshold: float = -math.inf
    centred: bool = False

    def infer(self, boxes: TensorInfo, scores: TensorInfo) -> TensorInfo:
        require_rank(scores, 3, "scores")
        _require_fit(boxes.shape == (*scores.shape[::2], 4), boxes, scores)
        return TensorInfo((self.found, 3), INT64)

    def evaluate(self, boxes: Array, scores: Array) -> Array:
        if self.centred:
            centres, halves = boxes[..., :2], boxes[..., 2:] / 2
            boxes = np.concatenate([centres - halves, centres + halves], -1)
        else:
            boxes = _with_corners_in_order(boxes)
        rows = [
            (item, label, box)
            for item, corners in enumerate(boxes)
            for label, own in enumerate(scores[item])
            for box in suppress(
                corners,
                own,
                np.flatnonzero(own > self.score_threshold),
                self.iou_threshold,
                self.max_boxes,
            )
        ]
        return np.array(rows, INT64).reshape(-1, 3)


@dataclass(frozen=True)
class PaddedNonMaxSuppression(Operation):
    """Picks up to ``max_boxes`` of [boxes, 4], and gives their indices, then zeros, and the count.

    An overlap of just ``iou_threshold`` drops a box too. ``with_scores`` adds a second output.
    """

    permutable = False
    category = Category.DETECTION
    scale_rule = ScaleRule.DECLARED
    lists_constants = True
    in_palette = False
    output_count = 2
    slots = (*_SLOTS, dynamic("sigma"))
    max_boxes: Annotated[int, Bounds(0)] = 100
    iou_threshold: Share = 0.5
    score_threshold: float = -math.inf
    sigma: Annotated[float, Bounds(0, 0)] = 0.0  # of soft suppression, which is not supported
    with_scores: bool = False

    @property
    def index_outputs(self) -> tuple[int, ...]:  # type: ignore[override]
        return 0, 1 + self.with_scores

    @property
    def largest_overlap(self) -> float:
        """The most that two kept boxes overlap."""
        return float(np.nextafter(np.float32(self.iou_threshold), np.float32(-1)))

    def infer(self, boxes: TensorInfo, scores: TensorInfo) -> Sequence[TensorInfo]:
        _require_fit(scores.rank == 1 and boxes.shape == (scores.size, 4), boxes, scores)
        kinds = (INT32, FLOAT32)[: 1 + self.with_scores]
        return *(TensorInfo((self.max_boxes,), kind) for kind in kinds), TensorInfo((), INT32)

    def evaluate(self, boxes: Array, scores: Array) -> Sequence[Array]:
        corners, eligible = (
            _with_corners_in_order(boxes),
            np.flatnonzero(scores > self.score_threshold),
        )
        kept = suppress(corners, scores, eligible, self.largest_overlap, self.max_boxes)
        found = (np.array(kept, INT32), scores[kept])[: 1 + self.with_scores]
        padded = (np.pad(each, (0, self.max_boxes - len(kept))) for each in found)
        return *padded, np.array(len(kept))

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return []
