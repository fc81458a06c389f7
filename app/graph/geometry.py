"""A drawing as arrays, so that finding what is in view or under the pointer needs no Qt items."""

from functools import cached_property

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF
from PySide6.QtGui import QPainterPath, QPainterPathStroker

from atrous.schema.drawing.captions import shape_anchors
from atrous.schema.drawing.drawing import NODE_HEIGHT, NODE_WIDTH, Drawing, Point, Wire
from atrous.schema.graph import LayerId, Port
from atrous.schema.tensors import Array

_LABEL_ROOM = 180.0  # a shape's text reaches this far to the right of its wire
_OVERSHOOT = 20.0  # of a curve, past the points that it joins


class Geometry:
    def __init__(self, drawing: Drawing) -> None:
        self.drawing = drawing
        self.nodes = drawing.diagram.nodes
        self.wires = drawing.wires
        self.index = {node: index for index, node in enumerate(self.nodes)}
        flat = (value for node in self.nodes for value in drawing.places[node])
        self.places = np.fromiter(flat, float).reshape(-1, 2)
        self._node_boxes = np.tile(self.places, 2) + np.array(
            [-NODE_WIDTH / 2, 0, NODE_WIDTH / 2, NODE_HEIGHT]
        )
        self._wire_boxes = _boxes_around(self.wires)
        self._paths: dict[int, QPainterPath] = {}
        self._lines: dict[int, list[QLineF]] = {}

    @property
    def bounds(self) -> QRectF:
        left, top, right, bottom = self.drawing.bounds
        return QRectF(left, top, right - left, bottom - top)

    @cached_property
    def rects(self) -> list[QRectF]:
        corners = self._node_boxes[:, :2].tolist()
        return [QRectF(left, top, NODE_WIDTH, NODE_HEIGHT) for left, top in corners]

    @cached_property
    def anchors(self) -> dict[Port, Point]:
        return shape_anchors(self.drawing)

    def node_for(self, layer_id: LayerId) -> LayerId:
        return self.drawing.diagram.node_for(layer_id)

    def rect(self, layer_id: LayerId) -> QRectF:
        """The box of a layer, or of the one that it is folded into."""
        return QRectF(self.rects[self.index[self.node_for(layer_id)]])

    def nodes_in(self, area: QRectF) -> list[int]:
        return _meeting(self._node_boxes, area)

    def wires_in(self, area: QRectF) -> list[int]:
        return _meeting(self._wire_boxes, area.adjusted(-_LABEL_ROOM, -_OVERSHOOT, 0, _OVERSHOOT))

    def node_at(self, point: QPointF, reach: float = 0.0) -> LayerId | None:
        near = self.nodes_in(_around(point, reach))
        centre = min(near, key=lambda each: self._distance(each, point), default=None)
        return None if centre is None else self.nodes[centre]

    def wire_at(self, point: QPointF, reach: float) -> Wire | None:
        """Where wires share a trunk, the one that ends soonest below the point."""
        stroker = QPainterPathStroker()
        stroker.setWidth(2 * reach)
        near = self.wires_in(_around(point, reach))
        near.sort(key=lambda each: self._wire_boxes[each, 3])
        hits = (each for each in near if stroker.createStroke(self.path(each)).contains(point))
        return next((self.wires[each] for each in hits), None)

    def path(self, wire: int) -> QPainterPath:
        if wire not in self._paths:
            self._paths[wire] = path_of(self.wires[wire])
        return self._paths[wire]

    def lines(self, wire: int) -> list[QLineF]:
        """A wire from afar."""
        if wire not in self._lines:
            curves = self.wires[wire].curves()
            self._lines[wire] = [QLineF(*curve.start, *curve.end) for curve in curves]
        return self._lines[wire]

    def _distance(self, index: int, point: QPointF) -> float:
        return (self.rects[index].center() - point).manhattanLength()


def path_of(wire: Wire) -> QPainterPath:
    path = QPainterPath(QPointF(*wire.points[0]))
    for start, first, second, end in wire.curves():
        if start.x == end.x:
            path.lineTo(*end)
        else:
            path.cubicTo(*first, *second, *end)
    return path


def _boxes_around(wires: tuple[Wire, ...]) -> Array:
    if not wires:
        return np.zeros((0, 4))
    flat = (value for wire in wires for point in wire.points for value in point)
    points = np.fromiter(flat, float).reshape(-1, 2)
    starts = np.cumsum([0, *(len(wire.points) for wire in wires[:-1])])
    return np.hstack([np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)])


def _around(point: QPointF, reach: float) -> QRectF:
    return QRectF(point.x() - reach, point.y() - reach, 2 * reach, 2 * reach)


def _meeting(boxes: Array, area: QRectF) -> list[int]:
    left, top, right, bottom = boxes.T
    across = (left <= area.right()) & (right >= area.left())
    found: list[int] = np.flatnonzero(
        across & (top <= area.bottom()) & (bottom >= area.top())
    ).tolist()
    return found
