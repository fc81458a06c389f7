"""Painting the graph: in full up close, and as batches of boxes and lines from afar."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPen, QPolygonF

from atrous.app.graph.colourings import Shading
from atrous.app.graph.geometry import Geometry
from atrous.app.graph.sockets import inlets
from atrous.app.theme import Colours, mix, theme
from atrous.schema.analysis import Problem
from atrous.schema.drawing.captions import caption, shape_text
from atrous.schema.drawing.colours import NEUTRAL
from atrous.schema.drawing.drawing import ARROW, NODE_HEIGHT, NODE_WIDTH, Wire
from atrous.schema.graph import LayerId, Use
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.network import Network

DETAIL_ZOOM = 0.4  # below it, text cannot be read
_MOST_DETAILED_NODES = 250
_MOST_WIRES_FROM_AFAR = 3000
_PADDING = 9.0
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


@dataclass
class Marks:
    """What is picked out on the graph, by node."""

    selected: frozenset[LayerId] = frozenset()
    edge: Use | None = None
    previewed: frozenset[LayerId] = frozenset()
    problems: Mapping[LayerId, Sequence[Problem]] = field(default_factory=dict)
    hovered: LayerId | Wire | None = None


class Picture:
    """One network with its places and colours. What it costs to paint follows what is in view."""

    def __init__(
        self,
        network: Network,
        geometry: Geometry,
        shading: Shading,
        seconds: Mapping[LayerId, float],
    ) -> None:
        self.network, self.geometry, self.shading = network, geometry, shading
        self.seconds = seconds
        self._slowest = max(seconds.values(), default=0.0)
        self._shades: list[str] = []
        self._title_font, self._small_font = font(11, bold=True), font(10)

    @property
    def shades(self) -> list[str]:
        """Each node's colour."""
        if not self._shades:
            self._shades = list(map(self.shading.colour, self.geometry.nodes))
        return self._shades

    def paint(self, painter: QPainter, area: QRectF, zoom: float, marks: Marks) -> None:
        nodes = self.geometry.nodes_in(area.adjusted(-10, -10, 10, 10))
        if zoom < DETAIL_ZOOM or len(nodes) > _MOST_DETAILED_NODES:
            self._paint_from_afar(painter, area, nodes, zoom, marks)
        else:
            self.paint_in_full(painter, area, marks)

    def paint_in_full(self, painter: QPainter, area: QRectF, marks: Marks) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        colours = theme().colours
        self._paint_wires(painter, area, marks, colours)
        for index in self.geometry.nodes_in(area.adjusted(-10, -10, 10, 10)):
            self._paint_node(painter, index, marks, colours)

    def _paint_from_afar(
        self, painter: QPainter, area: QRectF, nodes: list[int], zoom: float, marks: Marks
    ) -> None:
        geometry, colours = self.geometry, theme().colours
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        if len(wires := geometry.wires_in(area)) <= _MOST_WIRES_FROM_AFAR:
            painter.setPen(QPen(mix(colours.muted, colours.canvas, 0.3), 0))
            painter.drawLines([line for wire in wires for line in geometry.lines(wire)])
        batches: defaultdict[str, list[QRectF]] = defaultdict(list)
        shades, rects = self.shades, geometry.rects
        for index in nodes:
            batches[shades[index]].append(rects[index])
        # The most telling colours go last, since many nodes may share a pixel.
        for shade in sorted(batches, key=lambda each: (each != NEUTRAL, -len(batches[each]))):
            colour = mix(shade, colours.canvas, 0.5) if shade == NEUTRAL else QColor(shade)
            painter.setPen(QPen(colour, 0) if zoom * NODE_HEIGHT < 1.5 else Qt.PenStyle.NoPen)
            painter.setBrush(colour)
            painter.drawRects(batches[shade])
        painter.setBrush(Qt.BrushStyle.NoBrush)
        margin = 2 / zoom
        for marked, ink in (
            (marks.previewed, colours.preview),
            (marks.problems, colours.error),
            (marks.selected, colours.accent),
        ):
            painter.setPen(cosmetic_pen(ink, 2 if len(marked) < 500 else 0))
            shown = (rects[index] for index in nodes if geometry.nodes[index] in marked)
            if marked:
                painter.drawRects(
                    [each.adjusted(-margin, -margin, margin, margin) for each in shown]
                )

    def _paint_wires(self, painter: QPainter, area: QRectF, marks: Marks, colours: Colours) -> None:
        geometry = self.geometry
        shown = geometry.wires_in(area)
        plain, strong = mix(colours.muted, colours.canvas, 0.25), QColor(colours.accent)
        picked = []
        for index in shown:
            wire = geometry.wires[index]
            if wire.link.use == marks.edge or wire is marks.hovered:
                picked.append((index, 3.0 if wire.link.use == marks.edge else 2.0))
            elif wire.link.source in marks.selected or wire.link.target in marks.selected:
                picked.append((index, 1.5))
            else:
                self._paint_wire(painter, index, plain, 1.0)
        for index, width in picked:
            self._paint_wire(painter, index, strong, width)
        painter.setFont(self._small_font)
        painter.setPen(QColor(colours.muted))
        for port in {geometry.wires[index].link.port for index in shown}:
            painter.drawText(QPointF(*geometry.anchors[port]), shape_text(self.network, port))

    def _paint_wire(self, painter: QPainter, index: int, colour: QColor, width: float) -> None:
        painter.strokePath(self.geometry.path(index), QPen(colour, width))
        x, y = self.geometry.wires[index].points[-1]
        half = 2.8 + 0.7 * width
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour)
        corners = [QPointF(x, y + 0.5), QPointF(x - half, y - ARROW), QPointF(x + half, y - ARROW)]
        painter.drawPolygon(QPolygonF(corners))

    def _paint_node(self, painter: QPainter, index: int, marks: Marks, colours: Colours) -> None:
        node, rect = self.geometry.nodes[index], self.geometry.rects[index]
        is_end = isinstance(self.network[node].op, Input | Output)
        radius = NODE_HEIGHT / 2 if is_end else 5.0
        fill, border = self._fill_and_border(node, colours)
        pen = QPen(mix(border, colours.text, 0.5) if node == marks.hovered else border, 1)
        if problems := marks.problems.get(node):
            serious = not all(problem.warning for problem in problems)
            pen = QPen(QColor(colours.error if serious else colours.warning), 2 if serious else 1.4)
        painter.setBrush(Qt.BrushStyle.NoBrush)
        for marked, ink, style, margin in (
            (marks.selected, colours.accent, Qt.PenStyle.SolidLine, 2.0),
            (marks.previewed, colours.preview, Qt.PenStyle.DashLine, 5.0),
        ):
            if node in marked:
                painter.setPen(QPen(QColor(ink), 2.5, style))
                around = rect.adjusted(-margin, -margin, margin, margin)
                painter.drawRoundedRect(around, radius + margin, radius + margin)
        painter.setPen(pen)
        painter.setBrush(mix(fill, colours.preview, 0.2) if node in marks.previewed else fill)
        painter.drawRoundedRect(rect, radius, radius)
        inset = _PADDING + 7 * is_end
        self._paint_words(painter, node, rect.adjusted(inset, 3, -inset, -5), colours)
        if self.seconds.get(node) and not is_end:
            length = max((NODE_WIDTH - 2 * _PADDING) * self.seconds[node] / self._slowest, 1.0)
            bar = QRectF(rect.left() + _PADDING, rect.bottom() - 5, length, 2.5)
            painter.fillRect(bar, mix(colours.text, fill, 0.35))
        if problems:
            self._paint_problem(painter, node, rect, pen.color(), colours)

    def _fill_and_border(self, node: LayerId, colours: Colours) -> tuple[QColor, QColor]:
        shade, share = self.shading.colour(node), self.shading.share(node)
        if share is not None:
            fill = colours.heat(share)
            return fill, mix(fill, colours.text, 0.25)
        if shade == NEUTRAL:
            return QColor(colours.raised), mix(colours.border, colours.muted, 0.3)
        return mix(colours.raised, shade, 0.2), mix(colours.raised, shade, 0.8)

    def _paint_words(self, painter: QPainter, node: LayerId, box: QRectF, colours: Colours) -> None:
        title, detail, name = caption(self.network, node)
        upper = box.adjusted(0, 0, 0, -box.height() / 2)
        lower = upper.translated(0, upper.height())
        small, bold = QFontMetricsF(self._small_font), QFontMetricsF(self._title_font)
        figure = self.shading.figure(node)
        end, start = Qt.TextElideMode.ElideRight, Qt.TextElideMode.ElideLeft
        painter.setPen(QColor(colours.text))
        painter.setFont(self._title_font)
        room = box.width() - small.horizontalAdvance(figure) - 4
        painter.drawText(upper, _LEFT, bold.elidedText(title, end, room))
        painter.setFont(self._small_font)
        painter.drawText(upper, _RIGHT, figure)
        painter.drawText(lower, _LEFT, small.elidedText(detail, end, box.width()))
        room = box.width() - small.horizontalAdvance(detail) - 12 * bool(detail)
        if room > 40:
            is_hot = (self.shading.share(node) or 0) > 0.3
            painter.setPen(mix(colours.muted, colours.text, 0.8 if is_hot else 0.1))
            painter.drawText(
                lower, _RIGHT if detail else _LEFT, small.elidedText(name, start, room)
            )

    def _paint_problem(
        self, painter: QPainter, node: LayerId, rect: QRectF, ink: QColor, colours: Colours
    ) -> None:
        badge = QRectF(rect.right() - 7, rect.top() - 9, 16, 16)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(ink)
        painter.drawEllipse(badge)
        painter.setPen(QColor(colours.base))
        painter.setFont(self._title_font)
        painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, "!")
        painter.setPen(QPen(ink, 1.5))
        painter.setBrush(QColor(colours.canvas))
        for inlet in inlets(self.network, self.geometry, node):
            if inlet.missing:
                painter.drawEllipse(inlet.point, 4, 4)


def font(pixels: int, *, bold: bool = False) -> QFont:
    """Unhinted, so that text keeps its width at any zoom."""
    made = QFont()
    made.setPixelSize(pixels)
    made.setBold(bold)
    made.setHintingPreference(QFont.HintingPreference.PreferVerticalHinting)
    return made


def cosmetic_pen(colour: str | QColor, width: float) -> QPen:
    pen = QPen(QColor(colour), width)
    pen.setCosmetic(True)
    return pen
