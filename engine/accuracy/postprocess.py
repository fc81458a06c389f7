"""Decoding outputs into predictions: top labels, a segmentation map or detection boxes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from atrous.engine.accuracy.boxes import decode_boxes
from atrous.engine.accuracy.labels import MAX_CLASSES, ClassNames, Labels, embedded_labels
from atrous.engine.accuracy.tensors import channels_last, output_ports, resample
from atrous.engine.detectors import find_head, picture_size
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import Array

TASKS = ("classify", "segment", "detect")
CONFIDENT = 0.5  # weaker detections come and go with rounding
_TOP = 5
_SHORTEST_SIGNAL = 32
_SAME_BOX = 0.5  # intersection over union
_UNKNOWN = ClassNames(())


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


@dataclass(frozen=True, eq=False, kw_only=True)
class _Decoded:
    names: ClassNames = _UNKNOWN  # none if the count of classes is unknown
    note: str = ""  # why the labels were not used
    guesses: tuple[str, ...] = ()  # about the outputs' form

    @property
    def assumed(self) -> tuple[str, ...]:
        """Whatever was guessed on the way from the outputs."""
        return self.guesses + self.names.assumed


@dataclass(frozen=True, eq=False)
class TopLabels(_Decoded):
    """A classifier's prediction."""

    task: ClassVar[str] = "classify"
    measure: ClassVar[str] = "top-1"
    entries: tuple[Entry, ...]  # of the batch's first item, with probabilities
    best: Array  # the class of each item

    def agreement(self, other: "TopLabels") -> float:
        """The share of the batch with the same best class."""
        return float(np.mean(self.best == np.resize(other.best, self.best.shape)))


@dataclass(frozen=True, eq=False)
class Segmentation(_Decoded):
    """A class for each pixel."""

    task: ClassVar[str] = "segment"
    measure: ClassVar[str] = "per-pixel"
    entries: tuple[Entry, ...]  # the classes present, with their shares of the pixels
    classes: Array  # [height, width]

    def agreement(self, other: "Segmentation") -> float:
        """The share of pixels with the same class."""
        return float(np.mean(self.classes == resample(other.classes[None], self.classes.shape)))


@dataclass(frozen=True, eq=False)
class Detections(_Decoded):
    """A detector's boxes."""

    task: ClassVar[str] = "detect"
    measure: ClassVar[str] = "detection"
    boxes: tuple[Box, ...]

    def agreement(self, other: "Detections") -> float:
        """The share of confident boxes, on either side, that the other side has too."""
        found = [
            any(box.index == each.index and box.overlap(each) >= _SAME_BOX for each in theirs.boxes)
            for ours, theirs in ((self, other), (other, self))
            for box in ours.boxes
            if box.score >= CONFIDENT
        ]
        return sum(found) / len(found) if found else 1.0


Prediction = TopLabels | Segmentation | Detections


def decode_outputs(
    network: Network,
    outputs: Sequence[Array],
    labels: Labels | None = None,
    task: str | None = None,
) -> Prediction | None:
    """The prediction for this task, or for the one that the outputs suggest; None if there is none.

    Without ``labels``, names come from the network's metadata.
    """
    labels = labels or embedded_labels(network)
    ports = output_ports(network)
    reals = [channels_last(network, *each) for each in zip(ports, outputs, strict=True)]
    if task in (None, "detect"):
        try:
            found = _detections(network, reals, labels, sure=task is not None)
        except ModelError:
            if task:
                raise
            found = None
        if found or task:
            return found
    if task == "classify" and len(reals) == 1 and np.atleast_2d(reals[0])[0].size == 1:
        return _one_score(reals[0].reshape(-1, 1), _ends_in_sigmoid(network, ports[0]), labels)
    if task is None and labels is None:
        reals = [real for real in reals if not _is_signal(network, real)]
    predictions = (_decode_one(real, labels) for real in reals if real.size)
    return next((each for each in predictions if each and task in (None, each.task)), None)


def agreement(before: Prediction | None, after: Prediction | None) -> float | None:
    """How much of their predictions two networks share; None if these are not of one kind."""
    if before is None or type(before) is not type(after):
        return None
    return before.agreement(after)  # type: ignore[arg-type]


def _is_signal(network: Network, real: Array) -> bool:
    """Whether a long row has an input's shape, as a denoiser's does: it holds no class scores."""
    is_row = real.size >= _SHORTEST_SIGNAL and real.size == max(real.shape)
    return is_row and any(each.shape == real.shape for each in network.inputs)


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


@functools.lru_cache(4)
def _unnamed(classes: int) -> ClassNames:
    return ClassNames(("",) * classes)


def _names(labels: Labels | None, classes: int | None) -> tuple[ClassNames, str]:
    unnamed = _unnamed(classes or 0)
    try:
        return labels.fit(classes) if labels else unnamed, ""
    except ModelError as error:
        return unnamed, str(error)


def _largest(scores: Array, names: ClassNames, count: int) -> tuple[Entry, ...]:
    order = np.argsort(-scores, kind="stable")[:count].tolist()
    return tuple(Entry(each, names.name(each), float(scores[each])) for each in order)


def _top_labels(rows: Array, labels: Labels | None) -> TopLabels:
    scores = rows[0].astype(np.float64)
    if not _are_probabilities(scores):
        scores = scores if np.isfinite(scores).all() else np.nan_to_num(rows[0]).astype(np.float64)
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    names, note = _names(labels, len(scores))
    return TopLabels(_largest(scores, names, _TOP), rows.argmax(-1), names=names, note=note)


def _one_score(scores: Array, is_probability: bool, labels: Labels | None) -> TopLabels:
    found = _top_labels(np.hstack([(1 - scores) * is_probability, scores]), labels)
    kind = "probability" if is_probability else "logit"
    return replace(found, guesses=(f"the only output is the {kind} of class 1",))


def _ends_in_sigmoid(network: Network, port: Port | None) -> bool:
    """Whether the last layer before this tensor that computes anything is a sigmoid."""
    while port and not isinstance(op := network[port.layer].op, Activation | Weighted):
        port = next(iter(network[port.layer].inputs), None)
    return bool(port and isinstance(op, Activation) and op.function is Function.SIGMOID)


def _segmentation(found: Array, classes: int | None, labels: Labels | None) -> Segmentation | None:
    found = found.astype(np.int64, copy=False)
    if found.min() < 0 or found.max() >= MAX_CLASSES:
        return None
    shares = np.bincount(found.ravel()) / found.size
    names, note = _names(labels, classes)  # a map of class numbers does not say how many there are
    entries = _largest(shares, names, int(np.count_nonzero(shares)))
    return Segmentation(entries, found, names=names, note=note)


def _detections(
    network: Network, reals: Sequence[Array], labels: Labels | None, sure: bool
) -> Detections | None:
    count = len(labels) if labels else None
    if (head := find_head(network, count, sure=sure)) is None:
        return None
    found = decode_boxes(head, [reals[each] for each in head.outputs], picture_size(network), count)
    names, note = _names(labels, found.class_count)
    rows = zip(found.corners.tolist(), found.classes.tolist(), found.scores.tolist(), strict=True)
    boxes = tuple(
        Box(top, left, bottom, right, index, names.name(index), score)
        for (top, left, bottom, right), index, score in rows
    )
    return Detections(boxes, names=names, note=note, guesses=found.assumed)
