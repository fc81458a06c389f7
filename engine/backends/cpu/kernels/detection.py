"""SSD post-processing with one class per box. Only the boxes that get a turn are decoded."""

import math
from typing import NamedTuple

from numba import float32, int32

from atrous.engine.backends.cpu.kernels.cache import Body
from atrous.engine.backends.cpu.kernels.machine import helper, peek, poke, read, view

_LOW_HALF = 0xFFFFFFFF


class Detector(NamedTuple):
    boxes: int
    encodings: int
    encoding_length: int
    anchors: int
    scores: int  # of the first box's first class, after the background
    score_length: int
    classes: int
    heap: int  # room for an int64 a box
    capacity: int
    found_boxes: int
    found_classes: int
    found_scores: int
    found_count: int
    score_threshold: float
    iou_threshold: float
    scale_y: float
    scale_x: float
    scale_height: float
    scale_width: float


@helper()
def rank_of(bits: int) -> int:
    """An integer that sorts as the float with these bits does. It is its own inverse."""
    return int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))  # type: ignore[no-any-return]


@helper()
def sift_down(heap: int, size: int, parent: int) -> None:
    key = peek(heap, parent)
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        if child + 1 < size and peek(heap, child + 1) > peek(heap, child):
            child += 1
        if peek(heap, child) <= key:
            break
        poke(heap, parent, peek(heap, child))
        parent = child
    poke(heap, parent, key)


@helper()
def _candidates(a: Detector, scratch: int) -> int:
    """Fill the heap: by best score and, among equals, the earlier box first."""
    size = 0
    for box in range(a.boxes):
        row = view(a.scores + box * a.score_length * 4, int32)
        best = int32(-(2**31))
        for label in range(a.classes):
            best = max(best, rank_of(row[label]))
        view(scratch, int32)[0] = rank_of(best)
        if view(scratch, float32)[0] >= a.score_threshold:
            poke(a.heap, size, (best << 32) + _LOW_HALF - box)
            size += 1
    for parent in range(size // 2 - 1, -1, -1):
        sift_down(a.heap, size, parent)
    return size


@helper()
def _decode(a: Detector, box: int, slot: int) -> None:
    encoding = view(a.encodings + box * a.encoding_length * 4, float32)
    anchor, corners = view(a.anchors + box * 16, float32), view(a.found_boxes + slot * 16, float32)
    for axis in range(2):
        shift, size = (a.scale_x, a.scale_width) if axis else (a.scale_y, a.scale_height)
        centre = encoding[axis] / shift * anchor[axis + 2] + anchor[axis]
        half = math.exp(encoding[axis + 2] / size) * anchor[axis + 2] / float32(2)
        corners[axis], corners[axis + 2] = centre - half, centre + half


@helper()
def _overlaps_earlier(a: Detector, slot: int) -> bool:
    new, zero = view(a.found_boxes + slot * 16, float32), float32(0)
    for earlier in range(slot):
        old = view(a.found_boxes + earlier * 16, float32)
        height = max(min(new[2], old[2]) - max(new[0], old[0]), zero)
        width = max(min(new[3], old[3]) - max(new[1], old[1]), zero)
        areas = (new[2] - new[0]) * (new[3] - new[1]) + (old[2] - old[0]) * (old[3] - old[1])
        if height * width / (areas - height * width) > a.iou_threshold:
            return True
    return False


def detect() -> Body:
    def body(arguments: int, scratch: int) -> None:
        a = read(Detector, arguments)
        classes, scores = view(a.found_classes, float32), view(a.found_scores, float32)
        size, found = _candidates(a, scratch), 0
        while size and found < a.capacity:
            box = _LOW_HALF - (peek(a.heap, 0) & _LOW_HALF)
            size -= 1
            poke(a.heap, 0, peek(a.heap, size))
            sift_down(a.heap, size, 0)
            _decode(a, box, found)
            if not _overlaps_earlier(a, found):
                row, best = view(a.scores + box * a.score_length * 4, float32), 0
                for label in range(a.classes):
                    best = label if row[label] > row[best] else best
                classes[found], scores[found] = best, row[best]
                found += 1
        view(a.found_count, float32)[0] = found
        for slot in range(found, a.capacity):
            classes[slot] = scores[slot] = 0
            for corner in range(4):
                view(a.found_boxes, float32)[slot * 4 + corner] = 0

    return body
