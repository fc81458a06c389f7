"""What a drag of the mouse does: pan, move nodes, sweep out a selection, or draw a connection."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from atrous.app.graph.geometry import path_of
from atrous.app.graph.picture import cosmetic_pen, font
from atrous.app.graph.sockets import Inlet, Outlet, entrances, inlets
from atrous.app.theme import theme
from atrous.schema.drawing.diagram import Link
from atrous.schema.drawing.drawing import Point, Wire
from atrous.schema.ir.graph import LayerId, Use

if TYPE_CHECKING:
    from atrous.app.graph.view import GraphView

_SNAP, _AIM = 8.0, 14.0


class Gesture:
    """From a press to its release. One that never moves far is a click instead."""

    cursor = Qt.CursorShape.CrossCursor
    scrolls_at_the_edge = True

    def __init__(self, view: "GraphView", start: QPoint) -> None:
        self.view, self.start, self.moved = view, start, False
        self.origin = self.point = view.mapToScene(start)

    def move(self, position: QPoint) -> None:
        self.point = self.view.mapToScene(position)

    def finish(self) -> None:
        """The button was released."""

    def paint(self, painter: QPainter) -> None:
        """Draw, in the graph's coordinates, what the gesture would do."""


class Pan(Gesture):
    """Dragging the view."""

    cursor = Qt.CursorShape.ClosedHandCursor
    scrolls_at_the_edge = False

    def move(self, position: QPoint) -> None:
        self.view.scroll_by(self.start - position)
        self.start = position


class Move(Gesture):
    """Dragging nodes."""

    cursor = Qt.CursorShape.SizeAllCursor

    def __init__(self, view: "GraphView", start: QPoint, nodes: Collection[LayerId]) -> None:
        super().__init__(view, start)
        self._nodes = nodes

    @property
    def _offset(self) -> QPointF:
        """A nearly vertical move is vertical, which keeps wires straight."""
        offset = self.point - self.origin
        return offset if abs(offset.x()) > _SNAP else QPointF(0, offset.y())

    def finish(self) -> None:
        self.view.move_nodes(self._nodes, self._offset)

    def paint(self, painter: QPainter) -> None:
        geometry, offset = self.view.picture.geometry, self._offset
        shown = geometry.nodes_in(self.view.in_view.translated(-offset))
        _tint(painter)
        for node in filter(self._nodes.__contains__, shown):
            painter.drawRoundedRect(geometry.rect(node).translated(offset), 5, 5)


class Band(Gesture):
    """Selecting with a rubber band."""

    def finish(self) -> None:
        geometry, document = self.view.picture.geometry, self.view.document
        inside = geometry.nodes_in(QRectF(self.origin, self.point).normalized())
        layers = (layer for node in inside for layer in self.view.picture.layers_of(node))
        document.select([*document.selection, *layers])

    def paint(self, painter: QPainter) -> None:
        _tint(painter)
        painter.drawRect(QRectF(self.origin, self.point).normalized())


class Connection(Gesture):
    """Drawing a wire from an outlet."""

    def __init__(self, view: "GraphView", start: QPoint, outlet: Outlet) -> None:
        super().__init__(view, start)
        self._outlet = outlet
        self._offered: list[Inlet] = []
        self._chosen: Inlet | None = None

    def move(self, position: QPoint) -> None:
        super().move(position)
        picture = self.view.picture
        node = picture.geometry.node_at(self.point, 12)
        self._offered = []
        if node is not None and node != picture.geometry.node_for(self._outlet.port.layer):
            network, geometry, layers = picture.network, picture.geometry, picture.layers_of(node)
            self._offered = inlets(network, geometry, node) or entrances(
                network, geometry, node, layers
            )
        # An input in use is replaced only by aiming at it, or for want of a free one.
        meant = [
            inlet
            for inlet in self._offered
            if not inlet.in_use or (inlet.point - self.point).manhattanLength() <= _AIM
        ]
        self._chosen = min(
            meant or self._offered, key=lambda x: abs(x.point.x() - self.point.x()), default=None
        )

    def finish(self) -> None:
        port, inlet = self._outlet.port, self._chosen
        if inlet and inlet.others:
            self.view.rewiring_drawn.emit(port, (inlet.use, *inlet.others))
        elif inlet:
            self.view.connection_drawn.emit(port, inlet.use)

    def paint(self, painter: QPainter) -> None:
        colours, port = theme().colours, self._outlet.port
        ends = (self._outlet.point, self._chosen.point if self._chosen else self.point)
        link = Link(port, Use(port.layer, 0), port.layer, port.layer)
        wire = Wire(link, tuple(Point(at.x(), at.y()) for at in ends))
        style = Qt.PenStyle.SolidLine if self._chosen else Qt.PenStyle.DashLine
        painter.strokePath(path_of(wire), QPen(QColor(colours.accent), 2, style))
        for inlet in self._offered:
            ink = colours.muted if inlet.in_use and inlet is not self._chosen else colours.accent
            paint_socket(painter, inlet.point, ink, filled=inlet.in_use or inlet is self._chosen)
        if (chosen := self._chosen) and (chosen.in_use or len(self._offered) > 1):
            painter.setFont(font(10, bold=True))
            painter.setPen(QColor(colours.accent))
            text = f"replace {chosen.name}" if chosen.in_use else chosen.name
            painter.drawText(chosen.point + QPointF(-6, -9), text)


def _tint(painter: QPainter) -> None:
    tint = QColor(theme().colours.accent)
    painter.setPen(cosmetic_pen(tint, 1))
    tint.setAlpha(36)
    painter.setBrush(tint)


def paint_socket(painter: QPainter, point: QPointF, ink: str, *, filled: bool = False) -> None:
    painter.setPen(QPen(QColor(ink), 1.5))
    painter.setBrush(QColor(ink if filled else theme().colours.base))
    painter.drawEllipse(point, 4.5, 4.5)
