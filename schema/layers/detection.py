"""The post-processing of SSD detectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from atrous.schema.layers.axes import (
    AxisMap,
)
from atrous.schema.layers.operation import (
    Operation,
    Shapes,
    Slot,
    require,
    require_rank,
    weight,
)
from atrous.schema.layers.parameters import Bounds, Count
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, TensorInfo, format_shape


@dataclass(frozen=True)
class DetectionPostProcess(Operation):
    """Decodes boxes against anchors and suppresses overlapping ones.

    The outputs are boxes (top, left, bottom, right), classes, scores and their count, best first.
    """

    permutable = False
    category = Category.DETECTION
    scale_rule = ScaleRule.DECLARED
    output_count = 4
    slots = (Slot("encodings"), Slot("scores"), weight("anchors"))
    max_detections: Count = 10
    max_classes_per_detection: Count = 1
    detections_per_class: Annotated[int, Bounds(0)] = 100
    score_threshold: float = 0.0
    iou_threshold: float = 0.6
    classes: Count = 90
    regular_nms: bool = False  # suppress per class, instead of once on each box's best class
    scales: tuple[float, float, float, float] = (10.0, 10.0, 5.0, 5.0)  # y, x, height, width

    @property
    def capacity(self) -> int:
        return self.max_detections * self.max_classes_per_detection

    def infer(
        self, encodings: TensorInfo, scores: TensorInfo, anchors: TensorInfo
    ) -> Sequence[TensorInfo]:
        require_rank(encodings, 3, "encodings")
        require_rank(scores, 3, "scores")
        batch, boxes, coordinates = encodings.shape
        require(
            batch == 1 and coordinates >= 4 and scores.shape[:2] == (1, boxes),
            f"encodings of {format_shape(encodings.shape)} do not go with "
            f"scores of {format_shape(scores.shape)}",
        )
        require(
            anchors.size == 4 * boxes,
            f"it gets {boxes} boxes, but its anchor table has {anchors.size // 4}",
        )
        require(
            scores.shape[2] - self.classes in (0, 1),
            f"it gets {scores.shape[2]} scores a box, for {self.classes} classes",
        )
        row = TensorInfo((1, self.capacity))
        return TensorInfo((1, self.capacity, 4)), row, row, TensorInfo((1,))

    def evaluate(self, encodings: Array, scores: Array, anchors: Array) -> Sequence[Array]:
        boxes = self._decode(encodings[0, :, :4], anchors.reshape(-1, 4))
        by_class = scores[0, :, -self.classes :]  # without the background
        select = self._select_per_class if self.regular_nms else self._select_by_best_class
        found = select(boxes, by_class)
        results = np.zeros((self.capacity, 6), np.float32)
        for row, (box, label) in zip(results, found, strict=False):
            row[:] = *boxes[box], label, by_class[box, label]
        return results[:, :4], results[:, 4], results[:, 5], np.array([len(found)], np.float32)

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return []

    def _decode(self, encodings: Array, anchors: Array) -> Array:
        scaled = encodings / np.array(self.scales, np.float32)
        centres = scaled[:, :2] * anchors[:, 2:] + anchors[:, :2]
        halves = np.exp(scaled[:, 2:]) * anchors[:, 2:] / 2
        return np.hstack([centres - halves, centres + halves])

    def _select_per_class(self, boxes: Array, scores: Array) -> list[tuple[int, int]]:
        found = [
            (box, label)
            for label in range(self.classes)
            for box in self._suppress(boxes, scores[:, label], self.detections_per_class)
        ]
        return sorted(found, key=lambda each: -scores[each])[: self.max_detections]

    def _select_by_best_class(self, boxes: Array, scores: Array) -> list[tuple[int, int]]:
        return [
            (box, int(label))
            for box in self._suppress(boxes, scores.max(1), self.max_detections)
            for label in np.argsort(-scores[box], kind="stable")[: self.max_classes_per_detection]
        ]

    def _suppress(self, boxes: Array, scores: Array, limit: int) -> list[int]:
        candidates = np.flatnonzero(scores >= self.score_threshold)
        return suppress(boxes, scores, candidates, self.iou_threshold, limit)


def suppress(
    boxes: Array, scores: Array, candidates: Array, overlap: float, limit: int
) -> list[int]:
    """Non-maximum suppression: the best candidates that overlap no better one, best first."""
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")]
    top, left, bottom, right = np.ascontiguousarray(boxes[candidates].T)
    areas = (bottom - top) * (right - left)
    alive = np.ones(len(candidates), bool)
    kept: list[int] = []
    while len(kept) < limit and alive.any():
        best = alive.argmax()
        kept.append(int(candidates[best]))
        height = np.minimum(bottom, bottom[best]) - np.maximum(top, top[best])
        width = np.minimum(right, right[best]) - np.maximum(left, left[best])
        shared = np.maximum(height, 0) * np.maximum(width, 0)
        alive &= ~(shared / (areas + areas[best] - shared) > overlap)
        alive[best] = False
    return kept
