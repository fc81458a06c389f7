"""What a drag of the mouse does: pan, sweep out a selection, or draw a connection."""

from typing import TYPE_CHECKING

from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from atrous.app.graph.geometry import path_of
from atrous.app.graph.picture import cosmetic_pen, font
from atrous.app.graph.sockets import Inlet, Outlet, inlets
from atrous.app.theme import theme
from atrous.schema.drawing.diagram import Link
from atrous.schema.drawing.drawing import Point, Wire
from atrous.schema.ir.graph import Use

if TYPE_CHECKING:
    from atrous.app.graph.view import GraphView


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
    cursor = Qt.CursorShape.ClosedHandCursor
    scrolls_at_the_edge = False

    def move(self, position: QPoint) -> None:
        self.view.scroll_by(self.start - position)
        self.start = position


class Band(Gesture):
    def finish(self) -> None:
        geometry, document = self.view.picture.geometry, self.view.document
        inside = geometry.nodes_in(QRectF(self.origin, self.point).normalized())
        document.select([*document.selection, *inside])

    def paint(self, painter: QPainter) -> None:
        tint = QColor(theme().colours.accent)
        painter.setPen(cosmetic_pen(tint, 1))
        tint.setAlpha(36)
        painter.setBrush(tint)
        painter.drawRect(QRectF(self.origin, self.point).normalized())


class Connection(Gesture):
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
        if node is not None and node != self._outlet.port.layer:
            self._offered = inlets(picture.network, picture.geometry, node)
        self._chosen = min(
            self._offered, key=lambda inlet: abs(inlet.point.x() - self.point.x()), default=None
        )

    def finish(self) -> None:
        if self._chosen:
            self.view.connection_drawn.emit(self._outlet.port, self._chosen.use)

    def paint(self, painter: QPainter) -> None:
        colours, port = theme().colours, self._outlet.port
        ends = (self._outlet.point, self._chosen.point if self._chosen else self.point)
        wire = Wire(Link(port, Use(port.layer, 0)), tuple(Point(at.x(), at.y()) for at in ends))
        style = Qt.PenStyle.SolidLine if self._chosen else Qt.PenStyle.DashLine
        painter.strokePath(path_of(wire), QPen(QColor(colours.accent), 2, style))
        for inlet in self._offered:
            paint_socket(painter, inlet.point, filled=inlet is self._chosen)
        if self._chosen and len(self._offered) > 1:
            painter.setFont(font(10, bold=True))
            painter.drawText(self._chosen.point + QPointF(-6, -9), self._chosen.name)


def paint_socket(painter: QPainter, point: QPointF, *, filled: bool = False) -> None:
    colours = theme().colours
    painter.setPen(QPen(QColor(colours.accent), 1.5))
    painter.setBrush(QColor(colours.accent if filled else colours.base))
    painter.drawEllipse(point, 4.5, 4.5)
