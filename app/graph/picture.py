"""Painting the graph: in full up close, and as batches of boxes and lines from afar."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFont, QFontMetricsF, QPainter, QPen, QPolygonF

from atrous.app import units
from atrous.app.graph.colourings import Shading
from atrous.app.graph.geometry import Geometry
from atrous.app.graph.sockets import inlets
from atrous.app.theme import Colours, mix, theme
from atrous.schema.drawing.captions import Caption, caption, one_line, shape_anchor, shape_text
from atrous.schema.drawing.colours import NEUTRAL, family
from atrous.schema.drawing.diagram import Link
from atrous.schema.drawing.drawing import ARROW, NODE_GAP, NODE_HEIGHT, NODE_WIDTH
from atrous.schema.drawing.outline import Outline
from atrous.schema.ir.graph import LayerId, Use
from atrous.schema.ir.inference import Problem
from atrous.schema.ir.network import Network
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Input, Output
from atrous.schema.tensors import Array

DETAIL_ZOOM = 0.38  # below it, a large graph has no text
TITLE_ZOOM = 0.28  # below it, not even the largest title that fits a node can be read
_FEW_NODES = 60
_TITLE_PIXELS, _LARGEST_TITLE = 11, 32
SMALL_PRINT_ZOOM = 0.62  # below it, a node has room for one large line
_MOST_DETAILED_NODES = 250
_MOST_SMOOTH_WIRES, _MOST_DETAILED_WIRES = 150, 400
_LINES_ZOOM = 0.04  # below it, only a graph with few wires shows them
_FEW_LINES, _MOST_LINES = 1500, 2500
_PADDING = 9.0
_FIGURE_ROOM = 58.0
_TAG_COLOUR = family(Activation())[1]
ARROW_ROOM = 20.0  # at the left of a block's title, for the arrow that opens and closes it
_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


@dataclass
class Marks:
    """What is picked out on the graph, by node."""

    selected: frozenset[LayerId] = frozenset()
    layers: frozenset[LayerId] = frozenset()  # the selection itself
    edge: Use | None = None
    previewed: frozenset[LayerId] = frozenset()
    problems: Mapping[LayerId, Sequence[Problem]] = field(default_factory=dict)
    hovered: LayerId | Link | str | None = None  # or the heading of an open block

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
        outline: Outline,
        geometry: Geometry,
        shading: Shading,
        seconds: Mapping[LayerId, float],
    ) -> None:
        self.network, self.geometry, self.shading = network, geometry, shading
        self.outline, self.seconds = outline, seconds
        self._captions: dict[LayerId, Caption] = {}
        self._slowest = max(seconds.values(), default=0.0)
        self._shades: dict[int, str] = {}
        self._title_font, self._small_font = font(11, bold=True), font(10)
        self.detail_zoom = TITLE_ZOOM if len(geometry.nodes) <= _FEW_NODES else DETAIL_ZOOM

    def layers_of(self, node: LayerId) -> Sequence[LayerId]:
        """What a click on a node selects."""
        diagram = self.geometry.diagram
        if node in diagram.closed:
            return self.outline.members[diagram.closed[node]]
        return diagram.composites[node].layers if node in diagram.composites else [node]

    def caption(self, node: LayerId) -> Caption:
        if node not in self._captions:
            diagram = self.geometry.diagram
            block = diagram.closed.get(node)
            self._captions[node] = (
                block_caption(self.network, self.outline, block)
                if block
                else caption(self.network, node, diagram)
            )
        return self._captions[node]

    def tag_rect(self, node: LayerId) -> QRectF:
        """Where a node's activation is written; empty if it has none."""
        words, rect = self.caption(node), self.geometry.rect(node)
        if not words.tag:
            return QRectF()
        width = QFontMetricsF(self._small_font).horizontalAdvance(words.tag) + 10
        after = QFontMetricsF(self._title_font).horizontalAdvance(words.title) + 6
        left = min(_PADDING + after, NODE_WIDTH - _FIGURE_ROOM - width)
        return QRectF(rect.left() + left, rect.top() + 4, width, 14)

    def paint(self, painter: QPainter, area: QRectF, zoom: float, marks: Marks) -> None:
        if zoom < self.detail_zoom or len(self.geometry.indices_in(area)) > _MOST_DETAILED_NODES:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
            self._paint_lines(painter, area, zoom)
            self.paint_boxes(painter, area, (zoom, zoom))
            self._paint_marks_from_afar(painter, area, zoom, marks)
        else:
            self.paint_in_full(painter, area, marks, zoom, _MOST_DETAILED_WIRES)

    def paint_in_full(
        self,
        painter: QPainter,
        area: QRectF,
        marks: Marks,
        zoom: float = 1,
        most_wires: float = math.inf,
    ) -> None:
        """Past ``most_wires``, they are plain lines, without their shapes."""
        colours, links = theme().colours, self.geometry.links_in(area)
        small_print = zoom >= SMALL_PRINT_ZOOM
        large = font(min(round(_TITLE_PIXELS / zoom), _LARGEST_TITLE))
        for name in self.geometry.frames_in(area):
            self._paint_frame(painter, name, marks, self._title_font if small_print else font(19))
        if len(links) > most_wires:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
            self._paint_lines(painter, area, zoom)
            links = [each for each in links if each.use == marks.edge or each == marks.hovered]
        self._paint_wires(painter, links, marks, colours)
        if small_print:
            self._paint_shapes(painter, links, colours)
        for node in self.geometry.nodes_in(area.adjusted(-10, -10, 10, 10)):
            box = self._paint_node(painter, node, marks, colours)
            if not small_print:
                self._paint_title(painter, node, box, large)
                continue
            if self.caption(node).tag:
                self._paint_tag(painter, node, marks, colours)
            self._paint_words(painter, node, box, colours)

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

    def _paint_frame(self, painter: QPainter, name: str, marks: Marks, bold: QFont) -> None:
        colours = theme().colours
        heading, block = self.geometry.heading(name), self.outline.tree.blocks[name]
        tint = mix(colours.canvas, colours.muted, 0.04 * min(block.depth + 1, 4))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.setPen(QColor(colours.accent if name == marks.hovered else colours.border))
        painter.setBrush(tint)
        painter.drawRect(self.geometry.frame(name))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        paint_arrow(painter, QPointF(heading.left() + 11, heading.center().y()), is_open=True)
        words = heading.adjusted(ARROW_ROOM, 0, -_PADDING, 0)
        title = one_line(block.title)
        painter.setPen(QColor(colours.text))
        painter.setFont(bold)
        metrics = QFontMetricsF(bold)
        painter.drawText(
            words, _LEFT, metrics.elidedText(title, Qt.TextElideMode.ElideLeft, words.width() - 60)
        )
        if seconds := self.block_seconds.get(name):
            painter.setPen(QColor(colours.muted))
            painter.setFont(self._small_font)
            painter.drawText(words, _RIGHT, units.milliseconds(seconds * 1e3))

    @cached_property
    def block_seconds(self) -> Mapping[str, float]:
        """The time of each block on show."""
        diagram, times = self.geometry.diagram, defaultdict[str, float](float)
        for node, seconds in self.seconds.items():
            for name in filter(None, (*diagram.frames.get(node, ()), diagram.closed.get(node))):
                times[name] += seconds
        return dict(times)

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
        ends: dict[float, float] = {}  # of the last text on each line, which the next must clear
        shapes = {shape_anchor(drawing, link): link.port for link in links}
        for (x, y), port in sorted(shapes.items()):
            if x >= ends.get(y, x):
                text = shape_text(self.network, port)
                painter.drawText(QPointF(x, y), text)
                ends[y] = x + painter.fontMetrics().horizontalAdvance(text)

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
        if is_block := node in self.geometry.diagram.closed:  # drawn as a stack of cards
            painter.drawRoundedRect(rect.translated(3, 3), radius, radius)
        painter.drawRoundedRect(rect, radius, radius)
        if is_block:
            paint_arrow(painter, rect.topLeft() + QPointF(11, NODE_HEIGHT / 2), is_open=False)
        if self.seconds.get(node) and not is_end:
            length = max((NODE_WIDTH - 2 * _PADDING) * self.seconds[node] / self._slowest, 1.0)
            bar = QRectF(rect.left() + _PADDING, rect.bottom() - 5, length, 2.5)
            painter.fillRect(bar, mix(colours.text, fill, 0.35))
        if problems:
            self._paint_problem(painter, node, rect, pen.color(), colours)
        inset = _PADDING + 7 * is_end
        return rect.adjusted(ARROW_ROOM if is_block else inset, 3, -inset, -5)

    def _paint_tag(self, painter: QPainter, node: LayerId, marks: Marks, colours: Colours) -> None:
        is_selected = self.geometry.diagram.tags[node].layers[-1] in marks.layers
        painter.setPen(QPen(QColor(colours.accent), 2) if is_selected else Qt.PenStyle.NoPen)
        painter.setBrush(mix(colours.raised, _TAG_COLOUR, 0.35))
        painter.drawRoundedRect(self.tag_rect(node), 7, 7)

    def _paint_title(self, painter: QPainter, node: LayerId, box: QRectF, large: QFont) -> None:
        """One line: the title, and the tag where there is room. A block's figures go beside it."""
        words, metrics, geometry = self.caption(node), QFontMetricsF(large), self.geometry
        is_block = node in geometry.diagram.closed
        text = f"{words.title} + {words.tag}" if words.tag else words.title
        painter.setFont(large)
        if is_block:
            left = geometry.bounds.right() + NODE_GAP
            beside = QRectF(box.right() + NODE_GAP, box.top(), left - box.right(), box.height())
            if not geometry.nodes_in(beside):
                figures = filter(None, [self.shading.figure(node), words.detail, words.name])
                painter.setPen(QColor(theme().colours.muted))
                painter.drawText(QPointF(left, box.bottom() - 4), "   ".join(figures))
        if metrics.horizontalAdvance(text) > box.width():
            elision = Qt.TextElideMode.ElideLeft if is_block else Qt.TextElideMode.ElideRight
            text = metrics.elidedText(words.title, elision, box.width())
        painter.setPen(QColor(theme().colours.text))
        painter.drawText(box.adjusted(0, -3, 0, 5), Qt.AlignmentFlag.AlignCenter, text)

    def _fill_and_border(self, node: LayerId, colours: Colours) -> tuple[QColor, QColor]:
        if (share := self.shading.share(node)) is not None:
            fill = colours.heat(share)
            return fill, mix(fill, colours.text, 0.25)
        if (shade := self.shading.colour(node)) == NEUTRAL:
            return QColor(colours.raised), mix(colours.border, colours.muted, 0.3)
        return mix(colours.raised, shade, 0.2), mix(colours.raised, shade, 0.8)

    def _paint_words(self, painter: QPainter, node: LayerId, box: QRectF, colours: Colours) -> None:
        title, detail, name, tag = self.caption(node)
        upper = box.adjusted(0, 0, 0, -box.height() / 2)
        lower = upper.translated(0, upper.height())
        small, bold = QFontMetricsF(self._small_font), QFontMetricsF(self._title_font)
        figure = self.shading.figure(node)
        end, start = Qt.TextElideMode.ElideRight, Qt.TextElideMode.ElideLeft
        painter.setPen(QColor(colours.text))
        painter.setFont(self._title_font)
        room = box.width() - small.horizontalAdvance(figure) - 4
        room = self.tag_rect(node).left() - box.left() if tag else room
        elision = start if node in self.geometry.diagram.closed else end
        painter.drawText(upper, _LEFT, bold.elidedText(title, elision, room))
        painter.setFont(self._small_font)
        if tag:
            painter.drawText(self.tag_rect(node), Qt.AlignmentFlag.AlignCenter, tag)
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


def block_caption(network: Network, outline: Outline, name: str) -> Caption:
    """The texts of a closed block: its size and work, and its kind if it has others of it."""
    block, layers, resolved = (
        outline.tree.blocks[name],
        outline.members[name],
        network.analysis.resolved,
    )
    macs = sum(resolved[layer].macs for layer in layers if layer in resolved)
    detail = f"{len(layers):,} layers" + (f"  {units.macs(macs)}" if macs else "")
    alike = len(outline.tree.kinds[block.kind])
    return Caption(one_line(block.title), detail, f"{block.kind} ×{alike}" if alike > 1 else "")


def paint_arrow(painter: QPainter, centre: QPointF, *, is_open: bool) -> None:
    """The triangle that opens and closes a block."""
    corners = [QPointF(-2.5, -4.5), QPointF(-2.5, 4.5), QPointF(3.5, 0)]
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(QColor(theme().colours.muted))
    painter.drawPolygon(
        QPolygonF([centre + (QPointF(x.y(), x.x()) if is_open else x) for x in corners])
    )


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
