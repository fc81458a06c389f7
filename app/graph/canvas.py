"""The picture of a document's layers, kept up to date."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from weakref import WeakKeyDictionary

from PySide6.QtCore import QPoint, QPointF, QRect, QRectF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QPainter,
    QResizeEvent,
)
from PySide6.QtWidgets import QWidget

from atrous.app.document import Document
from atrous.app.graph import navigation
from atrous.app.graph.colourings import shade, totals, with_processors
from atrous.app.graph.folding import Folding
from atrous.app.graph.geometry import Geometry
from atrous.app.graph.images import export_graph
from atrous.app.graph.overlays import STRIP_WIDTH, Key, Minimap
from atrous.app.graph.picture import TITLE_ZOOM, Marks, Picture
from atrous.app.graph.placing import Dragged, Opening, opening_of
from atrous.app.graph.viewport import Viewport
from atrous.app.theme import theme
from atrous.schema.analysis.scopes import shared_path
from atrous.schema.drawing.diagram import connected_alike
from atrous.schema.drawing.drawing import Point
from atrous.schema.drawing.incremental import follow_edit
from atrous.schema.drawing.layered import lay_out
from atrous.schema.drawing.outline import Outline
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_READABLE_ZOOM = 0.75

_prepared: WeakKeyDictionary[Network, Opening] = WeakKeyDictionary()


class Canvas(Viewport):
    """The document's graph, which follows its edits, selection and times, and its blocks."""

    rearranged = Signal()  # another network, or other places

    def __init__(self, document: Document, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.document = document
        self.colouring = "time"
        self.is_merged = True
        self.folding = Folding(self)
        self.key = Key(self)
        self.minimap = Minimap(self)
        self.setAccessibleName("Layer graph")
        self._marks = Marks()
        self._seconds: Mapping[LayerId, float | None] = {}
        self._left_to_cpu: Mapping[LayerId, bool] = {}
        self._minimap_wanted = True
        self._untouched = True  # the user has not moved the view since the model was opened
        self._dragged = Dragged()
        self.minimap.pointed_at.connect(self.look_at)
        self.moved.connect(self._place_minimap)
        self.folding.changed.connect(self._follow_folding)
        document.opened.connect(self._open)
        document.changed.connect(self._follow_edit)
        document.selection_changed.connect(self._follow_selection)
        document.highlight_changed.connect(self._mark)
        document.problems_changed.connect(self._mark)
        theme().changed.connect(self._recolour)
        self._open()

    @staticmethod
    def prepare(network: Network) -> None:
        """Lay a network out ahead of its opening. Any thread may call this."""
        _prepared[network] = opening_of(network)

    def lay_out_again(self) -> None:
        self._dragged = Dragged()
        self._lay_out_and_look()

    def _lay_out_and_look(self) -> None:
        self._lay_out()
        if self.document.selection:
            self._look_at_layer(self.document.selection[-1])
        else:
            self._go_to_start()

    def set_merged(self, merged: bool) -> None:
        """Whether composites, activations and shape arithmetic go without nodes of their own."""
        self.is_merged = merged
        self.folding.outline = Outline(
            self.document.network, self.folding.outline.tree, merged=merged
        )
        self.folding.changed.emit(None)

    def open_blocks(self) -> None:
        """Open the selected blocks."""
        closed = self.picture.geometry.diagram.closed
        self.folding.open([closed[node] for node in self._marks.selected if node in closed])

    def close_block(self) -> None:
        """Close the innermost open block around the selection."""
        frames = self.picture.geometry.diagram.frames
        if around := shared_path([frames.get(node, ()) for node in self._marks.selected]):
            self.folding.toggle(around[-1])

    def move_nodes(self, nodes: Collection[LayerId], by: QPointF) -> None:
        drawing = self.picture.geometry.drawing
        self._show(Geometry(self._dragged.move(drawing, nodes, Point(by.x(), by.y()))))

    def jump_to(self, layer_id: LayerId) -> None:
        """Bring a layer to the middle, large enough to read. One of many selected stays hidden."""
        selection = self.document.selection
        self.folding.reveal(selection if layer_id in selection else [layer_id])
        self._look_at_layer(layer_id)

    def _look_at_layer(self, layer_id: LayerId) -> None:
        self._untouched = False
        centre = self.picture.geometry.rect(layer_id).center()
        self.look_at(centre, self.zoom if self.zoom >= _READABLE_ZOOM else 1.0)

    def set_colouring(self, key: str) -> None:
        self.colouring = key
        self._recolour()

    def set_times(self, seconds: Mapping[LayerId, float | None]) -> None:
        """0 is for a layer that is fused into another, and None for one that the plan removed."""
        self._seconds = seconds
        self._recolour()

    def set_processors(self, left_to_cpu: Mapping[LayerId, bool]) -> None:
        """Whether an NPU leaves each layer to the CPU; nothing, for any other device."""
        if left_to_cpu != self._left_to_cpu:
            self._left_to_cpu = left_to_cpu
            self._recolour()

    def set_minimap_visible(self, visible: bool) -> None:
        self._minimap_wanted = visible
        self._reserve_strip()

    def export_image(self, path: Path) -> None:
        """Write the whole graph as .png or .svg, or raise ModelError."""
        export_graph(self.picture, path)

    def position_of(self, layer_id: LayerId) -> QPoint:
        """The pixel of the viewport at the middle of a layer's node, or of its tag."""
        geometry = self.picture.geometry
        node = geometry.node_for(layer_id)
        tag, rect = geometry.diagram.tags.get(node), geometry.rect(node)
        if tag and layer_id in tag.layers and node not in geometry.diagram.closed:
            rect = self.picture.tag_rect(node)
        return self.mapFromScene(rect.center())

    @property
    def _is_held(self) -> bool:
        """Whether the mouse is at work, so that the view must not move under it."""
        return False

    def _open(self) -> None:
        self._seconds, self._dragged, self._untouched = {}, Dragged(), True
        network = self.document.network
        opening = _prepared.pop(network, None) if self.is_merged else None
        opening = opening or opening_of(network, merged=self.is_merged)
        self.folding.outline, self.folding.closed, geometry = opening
        self._show(geometry)
        self._go_to_start()

    def _follow_edit(self) -> None:
        network, geometry = self.document.network, self.picture.geometry
        if connected_alike(self.picture.network, network):
            self._show(geometry)
            return
        centre = self.in_view.center()
        folding, near = self.folding, Point(centre.x(), centre.y())
        tree = folding.outline.tree.after_edit(network)
        folding.outline = Outline(network, tree, merged=self.is_merged)
        diagram = folding.outline.diagram(folding.closed)
        self._show(geometry := Geometry(follow_edit(geometry.drawing, network, near, diagram)))
        if geometry.nodes and not geometry.nodes_in(self.in_view):
            nearest = abs(geometry.places - near).sum(axis=1).argmin()
            self.look_at(geometry.rect(geometry.nodes[nearest]).center())

    def _follow_folding(self, anchor: str | None) -> None:
        """The block that opened or closed keeps its upper edge where it was."""
        before = self.picture.geometry.block_rect(anchor)
        if before is None:
            self._lay_out_and_look()
            return
        self._untouched = False
        top = QPointF(before.center().x(), max(before.top(), self.in_view.top() + 16))
        offset = self.mapToScene(self.viewport().rect().center()) - top
        self._lay_out()
        if after := self.picture.geometry.block_rect(anchor):
            self.look_at(QPointF(after.center().x(), after.top()) + offset)

    def _lay_out(self) -> None:
        diagram = self.folding.outline.diagram(self.folding.closed)
        self._show(Geometry(self._dragged.replay(lay_out(self.document.network, diagram))))

    def _show(self, geometry: Geometry) -> None:
        self.rearranged.emit()
        self._marks.hovered = None
        self._compose(self.document.network, geometry)
        self._mark()
        self.set_content(self.picture.geometry.bounds)

    def _recolour(self) -> None:
        self._compose(self.picture.network, self.picture.geometry)

    def _compose(self, network: Network, geometry: Geometry) -> None:
        diagram = geometry.diagram
        shading = shade(network, diagram, self.colouring, self._seconds)
        shading = with_processors(shading, diagram, self.colouring, self._left_to_cpu)
        seconds = totals(network, diagram, self._seconds)
        self.picture: Picture = Picture(network, self.folding.outline, geometry, shading, seconds)
        self.minimap.show_picture(self.picture, self._marks)
        self.key.shading = shading
        self.key.update()
        self._reserve_strip()
        self.viewport().update()

    def _mark(self) -> None:
        document, geometry, marks = self.document, self.picture.geometry, self._marks
        marks.selected, marks.previewed = (
            frozenset(map(geometry.node_for, layers)).intersection(geometry.index)
            for layers in (document.selection, document.highlight)
        )
        marks.layers, marks.edge = frozenset(document.selection), document.selected_edge
        problems = defaultdict(list)
        for problem in document.problems:
            problems[geometry.node_for(problem.layer)].append(problem)
        marks.problems = dict(problems)
        self.viewport().update()
        self.minimap.update()

    def _follow_selection(self) -> None:
        before = self._marks.selected
        self.folding.reveal(self.document.selection)
        self._mark()
        geometry, added = self.picture.geometry, self._marks.selected - before
        if added and not self._is_held:
            rect = geometry.rect(self.document.selection[-1])
            if not any(self.in_view.contains(geometry.rect(node)) for node in added):
                self._untouched = False
                if self.in_view.adjusted(-80, -80, 80, 80).intersects(rect):
                    self.ensureVisible(rect, 24, 40)
                else:
                    self.look_at(rect.center())

    def _go_to_start(self) -> None:
        geometry = self.picture.geometry
        if not geometry.nodes:
            self.look_at(self.content.center(), 1.0)
        elif self.fitting_zoom >= (TITLE_ZOOM if geometry.diagram.closed else _READABLE_ZOOM):
            self.look_at(self.content.center(), min(self.fitting_zoom, 1.0))
        else:
            first = navigation.destination(geometry, geometry.nodes[0], Qt.Key.Key_Home)
            zoom = _READABLE_ZOOM if geometry.diagram.closed else 1.0
            top = geometry.rect(first).top() + (self.viewport().height() / 2 - 16) / zoom
            self.look_at(QPointF(geometry.rect(first).center().x(), top), zoom)

    def _reserve_strip(self) -> None:
        """The minimap and the key stand beside the canvas, so that they cover no node."""
        width = STRIP_WIDTH if self._minimap_wanted or self.picture.shading.largest else 0
        if width != self.viewportMargins().right():
            self.setViewportMargins(0, 0, width, 0)
        self._place_minimap()

    def _place_minimap(self) -> None:
        self.key.setGeometry(self.rect().adjusted(self.viewport().width(), 0, 0, 0))
        self.minimap.dock_in(QRectF(self.key.geometry()))
        self.minimap.follow(self.in_view)
        helps = bool(self.picture.geometry.nodes) and not self.in_view.contains(self.content)
        self.minimap.setVisible(self._minimap_wanted and helps)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if self._untouched and self.zoom >= TITLE_ZOOM:
            self._go_to_start()

    def drawBackground(self, painter: QPainter, rect: QRectF | QRect) -> None:
        painter.fillRect(rect, QColor(theme().colours.canvas))
        self.picture.paint(painter, QRectF(rect), self.zoom, self._marks)
