"""A drawing as arrays, so that finding what is in view or under the pointer needs no Qt items."""

import itertools
from functools import cached_property
from operator import attrgetter

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPainterPath, QPainterPathStroker

from atrous.schema.drawing.diagram import Link
from atrous.schema.drawing.drawing import (
    FRAME_HEAD,
    NODE_HEIGHT,
    NODE_WIDTH,
    ROW_PITCH,
    Drawing,
    Wire,
)
from atrous.schema.ir.graph import LayerId
from atrous.schema.tensors import Array

_BESIDE = NODE_WIDTH  # a wire's sockets, and its shape's text, lie this far from its line
_OVERSHOOT = 20.0  # of a curve, past the points that it joins


class Geometry:
    """Nodes are known by their places in ``nodes``; boxes are left, top, right and bottom."""

    def __init__(self, drawing: Drawing) -> None:
        self.drawing = drawing
        self.nodes, self.links = drawing.diagram.nodes, drawing.diagram.links
        self.index = {node: index for index, node in enumerate(self.nodes)}
        flat = itertools.chain.from_iterable(map(drawing.places.__getitem__, self.nodes))
        self.places = np.fromiter(flat, float).reshape(-1, 2)
        corners = np.array([-NODE_WIDTH / 2, 0, NODE_WIDTH / 2, NODE_HEIGHT])
        self.boxes: Array = np.tile(self.places, 2) + corners
        self.diagram, self._frames = drawing.diagram, list(drawing.frames)
        self._frame_boxes = np.array(list(drawing.frames.values())).reshape(-1, 4)
        self._paths: dict[Link, QPainterPath] = {}

    @property
    def bounds(self) -> QRectF:
        left, top, right, bottom = self.drawing.bounds
        return QRectF(left, top, right - left, bottom - top)

    def node_for(self, layer_id: LayerId) -> LayerId:
        return self.drawing.diagram.node_for(layer_id)

    def rect(self, layer_id: LayerId) -> QRectF:
        """The box of a layer, or of the one that it is folded into."""
        x, y = self.drawing.places[self.node_for(layer_id)]
        return QRectF(x - NODE_WIDTH / 2, y, NODE_WIDTH, NODE_HEIGHT)

    def frame(self, name: str) -> QRectF:
        """The box of an open block."""
        left, top, right, bottom = self.drawing.frames[name]
        return QRectF(left, top, right - left, bottom - top)

    def heading(self, name: str) -> QRectF:
        """The strip along the top of an open block."""
        frame = self.frame(name)
        return QRectF(frame.left(), frame.top(), frame.width(), FRAME_HEAD - 2)

    def block_rect(self, name: str | None) -> QRectF | None:
        """The box of a block, open or closed, unless a closed one hides it."""
        if name and name in self.drawing.frames:
            return self.frame(name)
        return next((self.rect(x) for x, each in self.diagram.closed.items() if each == name), None)

    def frames_in(self, area: QRectF) -> list[str]:
        return [self._frames[index] for index in _meeting(self._frame_boxes, area).tolist()]

    def heading_at(self, point: QPointF) -> str | None:
        near = self.frames_in(_around(point, 0))
        return next((name for name in near if self.heading(name).contains(point)), None)

    def indices_in(self, area: QRectF) -> Array:
        return _meeting(self.boxes, area)

    def nodes_in(self, area: QRectF) -> list[LayerId]:
        return [self.nodes[index] for index in self.indices_in(area).tolist()]

    def links_in(self, area: QRectF) -> list[Link]:
        _, boxes, owners = self._pieces
        near = _meeting(boxes, area.adjusted(-_BESIDE, -_OVERSHOOT, _BESIDE / 2, _OVERSHOOT))
        return [self.links[index] for index in np.unique(owners[near]).tolist()]

    def lines_in(self, area: QRectF) -> Array:
        """The wires from afar: rows of x and y at the start, and then at the end."""
        lines, boxes, _ = self._pieces
        return np.asarray(lines[_meeting(boxes, area)])

    def node_at(self, point: QPointF, reach: float = 0.0) -> LayerId | None:
        near = self.nodes_in(_around(point, reach))
        return min(
            near, key=lambda x: (self.rect(x).center() - point).manhattanLength(), default=None
        )

    def link_at(self, point: QPointF, reach: float) -> Link | None:
        """Where wires share a trunk, the one that ends soonest."""
        stroker = QPainterPathStroker()
        stroker.setWidth(2 * reach)
        near = self.links_in(_around(point, reach))
        near.sort(key=lambda link: self.drawing.places[link.target].y)
        return next((x for x in near if stroker.createStroke(self.path(x)).contains(point)), None)

    def path(self, link: Link) -> QPainterPath:
        if link not in self._paths:
            self._paths[link] = path_of(self.drawing.wire(link))
        return self._paths[link]

    @cached_property
    def _pieces(self) -> tuple[Array, Array, Array]:
        """Each wire as one straight line, or three by its lane: lines, boxes and their links."""
        starts, ends = (
            self.places[np.fromiter(map(self.index.__getitem__, map(end, self.links)), int)]
            for end in (attrgetter("source"), attrgetter("target"))
        )
        starts += 0, NODE_HEIGHT
        lanes = map(self.drawing.lanes.get, self.links, itertools.repeat(np.nan))
        across = np.fromiter(lanes, float)
        direct, long = np.flatnonzero(np.isnan(across)), np.flatnonzero(~np.isnan(across))
        gap = ROW_PITCH - NODE_HEIGHT
        tops = np.column_stack([across[long], starts[long, 1] + gap])
        bottoms = np.column_stack([across[long], ends[long, 1] - gap])
        first = np.vstack([starts[direct], starts[long], tops, bottoms])
        second = np.vstack([ends[direct], tops, bottoms, ends[long]])
        boxes = np.hstack([np.minimum(first, second), np.maximum(first, second)])
        return np.hstack([first, second]), boxes, np.concatenate([direct, long, long, long])


def path_of(wire: Wire) -> QPainterPath:
    path = QPainterPath(QPointF(*wire.points[0]))
    for start, first, second, end in wire.curves():
        if start.x == end.x:
            path.lineTo(*end)
        else:
            path.cubicTo(*first, *second, *end)
    return path


def _around(point: QPointF, reach: float) -> QRectF:
    return QRectF(point.x() - reach, point.y() - reach, 2 * reach, 2 * reach)


def _meeting(boxes: Array, area: QRectF) -> Array:
    left, top, right, bottom = boxes.T
    level = np.flatnonzero((top <= area.bottom()) & (bottom >= area.top()))
    return np.asarray(level[(left[level] <= area.right()) & (right[level] >= area.left())])
