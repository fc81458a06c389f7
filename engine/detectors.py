"""Recognizing a detector's head from the shapes of a network's outputs."""

import math
from dataclasses import dataclass
from enum import StrEnum

from atrous.engine.pictures import picture_layout
from atrous.schema.ir.network import Network
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.tensors import Dimensions

YOLO_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_ANCHORS_PER_CELL = 3  # up to YOLOv7
_COCO_CLASSES = 80
_RESULT_WIDTH = 6  # corners, score and class
_FEWEST_RESULTS = 100  # fewer rows of that width are more likely keypoints


class Form(StrEnum):
    """How a detector lays out its boxes."""

    SSD = "SSD's post-processed boxes"
    YOLO = "a YOLO head: centre, size and class scores"
    YOLO_OBJECTNESS = "a YOLO head: centre, size, objectness and class scores"
    END_TO_END = "end-to-end rows: corners, score and class"
    BOXES_AND_SCORES = "a tensor of boxes and one of class scores"
    LISTS = "lists of boxes, scores and classes"


@dataclass(frozen=True)
class Head:
    """A detector's form, and where its parts are."""

    form: Form
    outputs: tuple[int, ...]  # positions; the boxes come first
    classes: int | None  # None if no shape tells
    transposed: bool = False  # a box is a column

    @property
    def is_yolo(self) -> bool:
        """Whether it is of the family that is trained on letterboxed pictures from 0 to 1."""
        return self.form in (Form.YOLO, Form.YOLO_OBJECTNESS, Form.END_TO_END)


def find_head(network: Network, classes: int | None = None, *, sure: bool = False) -> Head | None:
    """The network's detection head, if it has one. ``classes`` is the count of its class names.

    Unless the caller is ``sure`` that it detects, a lone output must have a YOLO's count of boxes.
    """
    ports = [layer.input(0) for layer in network.output_layers]
    for layer in (network[port.layer] for port in ports if port):
        if isinstance(layer.op, DetectionPostProcess) and set(ports) >= set(layer.ports):
            return Head(Form.SSD, tuple(map(ports.index, layer.ports)), layer.op.classes)
    size = picture_size(network)
    if size is None and not sure:
        return None
    shapes = [each.shape or () for each in network.outputs]
    if head := _several_tensors(shapes):
        return head
    for position, (shape, output) in enumerate(zip(shapes, network.outputs, strict=True)):
        is_real = output.scale or (output.dtype is not None and output.dtype.kind == "f")
        if len(shape) == 3 and is_real:
            cells = [grid_cells(size, strides) for strides in YOLO_STRIDES] if size else []
            # A segmenting YOLO appends a coefficient for each of its prototype masks.
            masks = next((min(each[1:]) for each in shapes if len(each) == 4), 0)
            return _one_tensor(position, shape, cells, classes, masks, sure)
    return None


def picture_size(network: Network) -> tuple[int, int] | None:
    """The height and width of the first input, if that holds pictures."""
    shape = network.inputs[0].shape if network.inputs else None
    if shape is None or (layout := picture_layout(shape)) is None:
        return None
    height, width = layout.sizes(shape)[1]
    return height, width


def grid_cells(size: tuple[int, int], strides: tuple[int, ...]) -> int:
    """The cells in the grids of these strides together."""
    return sum(math.ceil(size[0] / each) * math.ceil(size[1] / each) for each in strides)


def _several_tensors(shapes: list[Dimensions]) -> Head | None:
    candidates = (each for each, shape in enumerate(shapes) if len(shape) > 1 and shape[-1] == 4)
    for boxes in candidates:
        count = shapes[boxes][:-1]
        others = [each for each in range(len(shapes)) if each != boxes]
        if len(lists := [each for each in others if shapes[each] == count]) >= 2:
            return Head(Form.LISTS, (boxes, *lists[:2]), None)
        for scores in others:
            if len(count) == 2 and shapes[scores][:-1] == count:
                return Head(Form.BOXES_AND_SCORES, (boxes, scores), shapes[scores][-1])
    return None


def _one_tensor(
    position: int, shape: Dimensions, cells: list[int], classes: int | None, masks: int, sure: bool
) -> Head | None:
    _, rows, columns = shape
    anchors = [_ANCHORS_PER_CELL * each for each in cells]
    on_grid = [size in cells + anchors for size in (rows, columns)]
    if columns == _RESULT_WIDTH + masks and not any(on_grid) and (sure or rows >= _FEWEST_RESULTS):
        return Head(Form.END_TO_END, (position,), None)
    if not any(on_grid) and not sure:
        return None
    transposed = on_grid[1] if on_grid[0] != on_grid[1] else rows < columns
    if classes and not any(on_grid) and columns - classes in (4, 5):
        transposed = False
    count, width = (columns, rows) if transposed else (rows, columns)
    scores = width - 4 - (masks if width - masks > 4 else 0)
    if scores < 1:
        return None
    if classes and classes <= scores:
        objectness = scores == classes + 1
    else:
        classes = None
        objectness = scores > 1 and scores != _COCO_CLASSES and (count in anchors or not transposed)
    form = Form.YOLO_OBJECTNESS if objectness else Form.YOLO
    return Head(form, (position,), classes or scores - objectness, transposed)
