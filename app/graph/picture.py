"""Painting the graph: in full up close, and as batches of boxes and lines from afar."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPen, QPolygonF

from atrous.app.graph.colourings import Shading
from atrous.app.graph.geometry import Geometry
from atrous.app.graph.sockets import inlets
from atrous.app.theme import Colours, mix, theme
from atrous.schema.drawing.captions import caption, one_line, shape_anchor, shape_text
from atrous.schema.drawing.colours import NEUTRAL
from atrous.schema.drawing.diagram import Link
from atrous.schema.drawing.drawing import ARROW, NODE_HEIGHT, NODE_WIDTH
from atrous.schema.ir.graph import LayerId, Use
from atrous.schema.ir.inference import Problem
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.tensors import Array

DETAIL_ZOOM = 0.38  # below it, no text can be read
_SMALL_PRINT_ZOOM = 0.62  # below it, a node has room for one large line
_MOST_DETAILED_NODES = 250
_MOST_SMOOTH_WIRES = 150
_LINES_ZOOM = 0.04  # below it, only a graph with few wires shows them
_FEW_LINES, _MOST_LINES = 1500, 2500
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
    hovered: LayerId | Link | None = None

    def inks(self, colours: Colours) -> list[tuple[Collection[LayerId], str]]:
        """Each set of nodes with its colour, the most important last."""
        errors = [node for node, each in self.problems.items() if not all(x.warning for x in each)]
        return [
            (self.previewed, colours.preview),
            (errors, colours.error),
            (self.selected, colours.accent),
        ]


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
        self._shades: dict[int, str] = {}
        self._title_font, self._small_font = font(11, bold=True), font(10)
        self._large_font = font(17)

    def paint(self, painter: QPainter, area: QRectF, zoom: float, marks: Marks) -> None:
        if zoom < DETAIL_ZOOM or len(self.geometry.indices_in(area)) > _MOST_DETAILED_NODES:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
            self._paint_lines(painter, area, zoom)
            self.paint_boxes(painter, area, (zoom, zoom))
            self._paint_marks_from_afar(painter, area, zoom, marks)
        else:
            self.paint_in_full(painter, area, marks, small_print=zoom >= _SMALL_PRINT_ZOOM)

    def paint_in_full(
        self, painter: QPainter, area: QRectF, marks: Marks, *, small_print: bool = True
    ) -> None:
        colours, links = theme().colours, self.geometry.links_in(area)
        self._paint_wires(painter, links, marks, colours)
        if small_print:
            self._paint_shapes(painter, links, colours)
        for node in self.geometry.nodes_in(area.adjusted(-10, -10, 10, 10)):
            box = self._paint_node(painter, node, marks, colours)
            (self._paint_words if small_print else self._paint_title)(painter, node, box, colours)

    def paint_boxes(self, painter: QPainter, area: QRectF, scale: tuple[float, float]) -> None:
        """Plain boxes, a pixel large at least. Where they coincide, the largest figure shows."""
        geometry, shown = self.geometry, self.geometry.indices_in(area)
        if self.shading.values:
            shown = shown[np.argsort(-self._figures[shown], kind="stable")]
        shown = shown[_distinct(geometry.places[shown] * scale)]
        width, height = max(NODE_WIDTH, 1 / scale[0]), max(NODE_HEIGHT, 1 / scale[1])
        batches: defaultdict[str, list[QRectF]] = defaultdict(list)
        for index, (x, y) in zip(shown.tolist(), geometry.places[shown].tolist(), strict=True):
            if index not in self._shades:
                self._shades[index] = self._shade_from_afar(geometry.nodes[index])
            batches[self._shades[index]].append(QRectF(x - width / 2, y, width, height))
        painter.setPen(Qt.PenStyle.NoPen)
        for shade, rects in reversed(batches.items()):
            painter.setBrush(QColor(shade))
            painter.drawRects(rects)

    def _shade_from_afar(self, node: LayerId) -> str:
        colours, share = theme().colours, self.shading.share(node)
        if share is not None:  # in few steps, so that the boxes go in few batches
            return mix(colours.baseline, colours.worse, round(12 * share**0.6) / 12).name()
        shade = self.shading.colour(node)
        return (
            shade
            if shade != NEUTRAL
            else colours.border
            if self.shading.values
            else colours.baseline
        )

    @cached_property
    def _figures(self) -> Array:
        return np.array([self.shading.values.get(node, 0.0) for node in self.geometry.nodes])

    def _paint_lines(self, painter: QPainter, area: QRectF, zoom: float) -> None:
        lines, colours = self.geometry.lines_in(area), theme().colours
        if zoom < _LINES_ZOOM and len(lines) > _FEW_LINES:
            return
        lines = lines[_distinct(lines * zoom)]
        lines = lines[:: 1 + len(lines) // _MOST_LINES]  # so many are a blur anyway
        painter.setPen(QPen(mix(colours.muted, colours.canvas, 0.3), 0))
        painter.drawLines([QLineF(*line) for line in lines.tolist()])

    def _paint_marks_from_afar(
        self, painter: QPainter, area: QRectF, zoom: float, marks: Marks
    ) -> None:
        geometry, colours, margin = self.geometry, theme().colours, 2 / zoom
        painter.setBrush(Qt.BrushStyle.NoBrush)
        for marked, ink in marks.inks(colours):
            boxes = geometry.boxes[[geometry.index[node] for node in marked]]
            boxes = boxes[(boxes[:, 3] > area.top()) & (boxes[:, 1] < area.bottom())]
            corners = boxes[_distinct(boxes[:, :2] * zoom / 2), :2] - margin
            size = NODE_WIDTH + 2 * margin, NODE_HEIGHT + 2 * margin
            painter.setPen(cosmetic_pen(ink, 2 if len(corners) < 100 else 0))
            painter.drawRects([QRectF(x, y, *size) for x, y in corners.tolist()])

    def _paint_wires(
        self, painter: QPainter, links: list[Link], marks: Marks, colours: Colours
    ) -> None:
        plain, strong = mix(colours.muted, colours.canvas, 0.25), QColor(colours.accent)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, len(links) < _MOST_SMOOTH_WIRES)
        picked = []
        for link in links:
            if link.use == marks.edge or link == marks.hovered:
                picked.append((link, 3.0 if link.use == marks.edge else 2.0))
            elif link.source in marks.selected or link.target in marks.selected:
                picked.append((link, 1.5))
            else:
                self._paint_wire(painter, link, plain, 1.0)
        for link, width in picked:
            self._paint_wire(painter, link, strong, width)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)

    def _paint_shapes(self, painter: QPainter, links: list[Link], colours: Colours) -> None:
        drawing = self.geometry.drawing
        painter.setFont(self._small_font)
        painter.setPen(QColor(colours.muted))
        for anchor, port in {shape_anchor(drawing, link): link.port for link in links}.items():
            painter.drawText(QPointF(*anchor), shape_text(self.network, port))

    def _paint_wire(self, painter: QPainter, link: Link, colour: QColor, width: float) -> None:
        path = self.geometry.path(link)
        painter.strokePath(path, QPen(colour, width))
        tip, half = path.currentPosition(), 2.8 + 0.7 * width
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour)
        corners = [tip + QPointF(0, 0.5), tip - QPointF(half, ARROW), tip - QPointF(-half, ARROW)]
        painter.drawPolygon(QPolygonF(corners))

    def _paint_node(
        self, painter: QPainter, node: LayerId, marks: Marks, colours: Colours
    ) -> QRectF:
        """Return the room that is left for words."""
        rect = self.geometry.rect(node)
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
        if self.seconds.get(node) and not is_end:
            length = max((NODE_WIDTH - 2 * _PADDING) * self.seconds[node] / self._slowest, 1.0)
            bar = QRectF(rect.left() + _PADDING, rect.bottom() - 5, length, 2.5)
            painter.fillRect(bar, mix(colours.text, fill, 0.35))
        if problems:
            self._paint_problem(painter, node, rect, pen.color(), colours)
        inset = _PADDING + 7 * is_end
        return rect.adjusted(inset, 3, -inset, -5)

    def _paint_title(self, painter: QPainter, node: LayerId, box: QRectF, colours: Colours) -> None:
        painter.setPen(QColor(colours.text))
        painter.setFont(self._large_font)
        painter.drawText(
            box, Qt.AlignmentFlag.AlignCenter, one_line(self.network[node].op.type_name)
        )

    def _fill_and_border(self, node: LayerId, colours: Colours) -> tuple[QColor, QColor]:
        if (share := self.shading.share(node)) is not None:
            fill = colours.heat(share)
            return fill, mix(fill, colours.text, 0.25)
        if (shade := self.shading.colour(node)) == NEUTRAL:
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


def _distinct(pixels: Array) -> Array:
    """The first row of each group that rounds to the same pixels, in the rows' order."""
    keys = np.floor(pixels) @ np.pi ** np.arange(pixels.shape[1]) ** 2
    return np.sort(np.unique(keys, return_index=True)[1])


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
