"""Decoding outputs into predictions: top labels, a segmentation map or detection boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from atrous.engine.accuracy.drift import output_port
from atrous.engine.accuracy.labels import Labels
from atrous.engine.accuracy.tensors import channels_last, resample
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.tensors import Array

_TOP = 5
_CONFIDENT = 0.5  # weaker detections come and go with rounding
_SAME_BOX = 0.5  # intersection over union
_MOST_CLASSES = 2**16


class Entry(NamedTuple):
    """A class, with its probability or its share of the pixels."""

    index: int  # type: ignore[assignment]  # hides tuple.index
    label: str
    score: float


class Box(NamedTuple):
    """A detection. Its corners are shares of the picture's height and width."""

    top: float
    left: float
    bottom: float
    right: float
    index: int  # type: ignore[assignment]
    label: str
    score: float

    def overlap(self, other: "Box") -> float:
        """The intersection over the union."""
        height = max(0, min(self.bottom, other.bottom) - max(self.top, other.top))
        width = max(0, min(self.right, other.right) - max(self.left, other.left))
        areas = sum((box.bottom - box.top) * (box.right - box.left) for box in (self, other))
        return height * width and height * width / (areas - height * width)


@dataclass(frozen=True, eq=False)
class TopLabels:
    """A classifier's prediction."""

    measure: ClassVar[str] = "top-1"
    entries: tuple[Entry, ...]  # of the batch's first item, with probabilities
    best: Array  # the class of each item
    note: str = ""  # why the labels were not used

    def agreement(self, other: "TopLabels") -> float:
        """The share of the batch with the same best class."""
        return float(np.mean(self.best == np.resize(other.best, self.best.shape)))


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A class for each pixel."""

    measure: ClassVar[str] = "per-pixel"
    entries: tuple[Entry, ...]  # the classes present, with their shares of the pixels
    classes: Array  # [height, width]
    note: str = ""

    def agreement(self, other: "Segmentation") -> float:
        """The share of pixels with the same class."""
        return float(np.mean(self.classes == resample(other.classes[None], self.classes.shape)))


@dataclass(frozen=True, eq=False)
class Detections:
    """A detector's boxes."""

    measure: ClassVar[str] = "detection"
    boxes: tuple[Box, ...]
    note: str = ""

    def agreement(self, other: "Detections") -> float:
        """The share of confident boxes, on either side, that the other side has too."""
        found = [
            any(box.index == each.index and box.overlap(each) >= _SAME_BOX for each in theirs.boxes)
            for ours, theirs in ((self, other), (other, self))
            for box in ours.boxes
            if box.score >= _CONFIDENT
        ]
        return sum(found) / len(found) if found else 1.0


Prediction = TopLabels | Segmentation | Detections


def decode_outputs(
    network: Network, outputs: Sequence[Array], labels: Labels | None = None
) -> Prediction | None:
    """The prediction, of the kind that the outputs' shapes suggest; None if they suggest none."""
    ports = [output_port(network, position) for position in range(len(outputs))]
    reals = {
        port: channels_last(network, port, each) for port, each in zip(ports, outputs, strict=True)
    }
    for layer in (network[port.layer] for port in ports):
        if isinstance(layer.op, DetectionPostProcess) and reals.keys() >= set(layer.ports):
            return _detections([reals[port] for port in layer.ports], layer.op.classes, labels)
    predictions = (_decode_one(real, labels) for real in reals.values() if real.size)
    return next(filter(None, predictions), None)


def agreement(before: Prediction | None, after: Prediction | None) -> float | None:
    """How much of their predictions two networks share; None if these are not of one kind."""
    if before is None or type(before) is not type(after):
        return None
    return before.agreement(after)  # type: ignore[arg-type]


def _decode_one(real: Array, labels: Labels | None) -> Prediction | None:
    whole = real.dtype.kind in "iub"
    if real.ndim == 4 and min(real.shape[1:3]) > 1:
        if real.shape[3] > 1:
            return _segmentation(real[0].argmax(-1), real.shape[3], labels)
        mask = real[0, :, :, 0]
        if whole:
            return _segmentation(mask, None, labels)
        return _segmentation(mask > (0.5 if _are_probabilities(mask) else 0), 2, labels)
    if real.ndim == 3 and whole and min(real.shape[1:]) > 1:
        return _segmentation(real[0], None, labels)
    rows = np.atleast_2d(real)
    if (
        not whole
        and 1 < rows[0].size == max(rows.shape[1:])
        and (real.ndim != 3 or real.shape[2] > 1)
    ):
        return _top_labels(rows.reshape(len(rows), -1), labels)
    return None


def _are_probabilities(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


def _names(labels: Labels | None, classes: int) -> tuple[dict[int, str], str]:
    try:
        return dict(enumerate(labels.names(classes))) if labels else {}, ""
    except ModelError as error:
        return {}, str(error)


def _largest(scores: Array, names: dict[int, str], count: int) -> tuple[Entry, ...]:
    order = np.argsort(-scores, kind="stable")[:count].tolist()
    return tuple(Entry(each, names.get(each, str(each)), float(scores[each])) for each in order)


def _top_labels(rows: Array, labels: Labels | None) -> TopLabels:
    scores = np.nan_to_num(rows[0]).astype(np.float64)
    if not _are_probabilities(scores):
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    names, note = _names(labels, len(scores))
    return TopLabels(_largest(scores, names, _TOP), rows.argmax(-1), note)


def _segmentation(found: Array, classes: int | None, labels: Labels | None) -> Segmentation | None:
    found = found.astype(np.int64)
    if found.min() < 0 or found.max() >= _MOST_CLASSES:
        return None
    shares = np.bincount(found.ravel()) / found.size
    # A map of class numbers does not say how many there are.
    names, note = _names(labels, classes or (max(labels.candidates[0]) + 1 if labels else 0))
    return Segmentation(_largest(shares, names, int(np.count_nonzero(shares))), found, note)


def _detections(outputs: Sequence[Array], classes: int, labels: Labels | None) -> Detections:
    corners, indices, scores, count = outputs
    names, note = _names(labels, classes)
    rows = zip(corners[0].tolist(), map(int, indices[0]), scores[0].tolist(), strict=True)
    boxes = [
        Box(top, left, bottom, right, index, names.get(index, str(index)), score)
        for (top, left, bottom, right), index, score in rows
    ]
    return Detections(tuple(boxes[: int(count[0])]), note)
