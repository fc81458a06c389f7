"""The graph of a document's layers."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from PySide6.QtCore import QEvent, QPoint, QPointF, QRect, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QContextMenuEvent, QHelpEvent, QKeyEvent, QMouseEvent, QPainter
from PySide6.QtWidgets import QApplication, QToolTip, QWidget

from atrous.app.document import Document
from atrous.app.graph import navigation
from atrous.app.graph.colourings import shade, totals, with_processors
from atrous.app.graph.folding import Folding
from atrous.app.graph.geometry import Geometry
from atrous.app.graph.gestures import Band, Connection, Gesture, Move, Pan, paint_socket
from atrous.app.graph.images import export_graph
from atrous.app.graph.overlays import STRIP_WIDTH, Key, Minimap
from atrous.app.graph.picking import Hit
from atrous.app.graph.picture import TITLE_ZOOM, Marks, Picture
from atrous.app.graph.sockets import outlets
from atrous.app.graph.tips import block_tip, node_tip, wire_tip
from atrous.app.graph.viewport import Viewport
from atrous.app.theme import theme
from atrous.schema.analysis.scopes import shared_path
from atrous.schema.drawing.captions import one_line
from atrous.schema.drawing.diagram import Diagram, Link, connected_alike
from atrous.schema.drawing.drawing import Point
from atrous.schema.drawing.incremental import follow_edit, move_nodes
from atrous.schema.drawing.layered import lay_out
from atrous.schema.drawing.outline import Outline
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_READABLE_ZOOM = 0.75
_ADDING = Qt.KeyboardModifier.ShiftModifier | Qt.KeyboardModifier.ControlModifier


class _Opening(NamedTuple):
    outline: Outline
    closed: frozenset[str]
    geometry: Geometry


def _opening(network: Network, *, merged: bool = True) -> _Opening:
    outline = Outline(network, merged=merged)
    closed = outline.closed_at_first()
    _ = outline.members, outline.tree.kinds  # derived here, which may be on a worker
    return _Opening(outline, closed, Geometry(lay_out(network, outline.diagram(closed))))


def _holders(diagram: Diagram, node: LayerId) -> list[LayerId | str]:
    """The open blocks around a node, from the outermost; then the node, or the block that it is."""
    return [*diagram.frames.get(node, ()), diagram.closed.get(node, node)]


_prepared: WeakKeyDictionary[Network, _Opening] = WeakKeyDictionary()


class GraphView(Viewport):
    """The document's graph, which the mouse and keys select in and edit."""

    connection_drawn = Signal(object, object)  # from a Port to a Use
    rewiring_drawn = Signal(object, object)  # from a Port to the several Uses behind one inlet
    insert_requested = Signal(object)  # on the edge into this Use
    activated = Signal(object)  # a LayerId
    menu_requested = Signal(QPoint)  # on the screen; what was clicked is selected by then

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
        self._gesture: Gesture | None = None
        self._dragged: dict[LayerId | str, QPointF] = {}  # how far, by node or block
        self._pointer = QPoint()
        self._edge_scroll = QTimer(self, interval=16)
        self._edge_scroll.timeout.connect(self._scroll_at_the_edge)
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
        _prepared[network] = _opening(network)

    def lay_out_again(self) -> None:
        self._dragged.clear()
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

    def select_counterparts(self) -> None:
        """Extend the selection to the same layers of every block of its block's kind."""
        document, outline = self.document, self.folding.outline
        around = outline.tree.repeated_around(document.selection)
        if not (blocks := [block for block in around if block.name in outline.members] or around):
            document.refused.emit("the selection is not within one block that has others like it")
            return
        block = blocks[-1]
        document.select(
            [*outline.tree.counterparts(document.selection, block), *document.selection]
        )
        count = len(outline.tree.kinds[block.kind])
        document.notice.emit(f"Selected in all {count:,} blocks like {one_line(block.name)}")

    def move_nodes(self, nodes: Collection[LayerId], by: QPointF) -> None:
        diagram = self.picture.geometry.diagram
        broken = {
            name for node, path in diagram.frames.items() if node not in nodes for name in path
        }
        # A block that moves as a whole stays moved, open or closed.
        for key in {next(x for x in _holders(diagram, node) if x not in broken) for node in nodes}:
            self._dragged[key] = self._dragged.get(key, QPointF()) + by
        drawing = move_nodes(self.picture.geometry.drawing, nodes, Point(by.x(), by.y()))
        self._show(Geometry(drawing))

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

    def _open(self) -> None:
        self._seconds, self._dragged, self._untouched = {}, {}, True
        network = self.document.network
        opening = _prepared.pop(network, None) if self.is_merged else None
        opening = opening or _opening(network, merged=self.is_merged)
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
        drawing = lay_out(self.document.network, diagram)
        moves = defaultdict[Point, set[LayerId]](set)
        for node in diagram.nodes if self._dragged else ():
            held = (self._dragged[x] for x in _holders(diagram, node) if x in self._dragged)
            if not (by := sum(held, QPointF())).isNull():
                moves[Point(by.x(), by.y())].add(node)
        for offset, nodes in moves.items():
            drawing = move_nodes(drawing, nodes, offset)
        self._show(Geometry(drawing))

    def _show(self, geometry: Geometry) -> None:
        self._end_gesture()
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
        if added and self._gesture is None:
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

    def drawBackground(self, painter: QPainter, rect: QRectF | QRect) -> None:
        painter.fillRect(rect, QColor(theme().colours.canvas))
        self.picture.paint(painter, QRectF(rect), self.zoom, self._marks)

    def drawForeground(self, painter: QPainter, rect: QRectF | QRect) -> None:
        picture, hovered = self.picture, self._marks.hovered
        if self._gesture and self._gesture.moved:
            self._gesture.paint(painter)
        elif isinstance(hovered, int) and self.zoom >= self.picture.detail_zoom:
            for outlet in outlets(picture.network, picture.geometry, hovered):
                paint_socket(painter, outlet.point, theme().colours.accent)
        painter.resetTransform()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        if not picture.geometry.nodes:
            painter.setPen(QColor(theme().colours.muted))
            text = "This network is empty.\nRight-click to add its first layer, or open a model."
            painter.drawText(self.viewport().rect(), Qt.AlignmentFlag.AlignCenter, text)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        hit = self._hit(position := event.position().toPoint())
        self._untouched = False
        if event.button() == Qt.MouseButton.MiddleButton:
            self._gesture = Pan(self, position)
        elif event.button() != Qt.MouseButton.LeftButton:
            return
        elif outlet := hit.outlet:
            self._gesture = Connection(self, position, outlet)
        elif event.modifiers() & _ADDING:
            self._gesture = Band(self, position)
        elif nodes := hit.nodes_to_move(self._marks.selected):
            self._gesture = Move(self, position, nodes)
        else:
            self._gesture = Pan(self, position)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._pointer, gesture = event.position().toPoint(), self._gesture
        if gesture is None:
            self._hover(self._pointer)
        elif gesture.moved or (
            (self._pointer - gesture.start).manhattanLength() >= QApplication.startDragDistance()
        ):
            gesture.moved = True
            gesture.move(self._pointer)
            self.viewport().setCursor(gesture.cursor)
            self.viewport().update()
            if gesture.scrolls_at_the_edge and not self._edge_scroll.isActive():
                self._edge_scroll.start()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._gesture and self._gesture.moved:
            self._gesture.finish()
        elif self._gesture and event.button() == Qt.MouseButton.LeftButton:
            hit = self._hit(event.position().toPoint())
            if hit.block and hit.is_on_arrow:
                self.folding.toggle(hit.block)
            else:
                self._click(hit, adding=bool(event.modifiers() & _ADDING))
        self._end_gesture()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        hit = self._hit(position := event.position().toPoint())
        if event.button() != Qt.MouseButton.LeftButton or event.modifiers() & _ADDING:
            self.mousePressEvent(event)
        elif not hit.is_near:
            self.zoom_to(1.0, position)
        elif hit.block:
            if not hit.is_on_arrow:  # there, the first click did it
                self.folding.toggle(hit.block)
        elif hit.item is not None:
            self._click(hit)
            if isinstance(hit.item, Link):
                self.insert_requested.emit(hit.item.use)
            else:
                self.activated.emit(self.document.selection[-1])

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        where = event.globalPos()
        if event.reason() == QContextMenuEvent.Reason.Mouse:
            hit = self._hit(event.pos())
            if isinstance(hit.item, Link) or self._marks.layers.isdisjoint(hit.layers):
                self._click(hit)
        elif self.document.selection:
            where = self.viewport().mapToGlobal(self.position_of(self.document.selection[-1]))
        self.menu_requested.emit(where)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        document, key = self.document, event.key()
        if key in navigation.KEYS and self.picture.geometry.nodes:
            self._step(Qt.Key(key), event.modifiers())
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and document.selected_edge:
            self.insert_requested.emit(document.selected_edge)
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and document.selection:
            if not self._marks.selected.isdisjoint(self.picture.geometry.diagram.closed):
                self.open_blocks()
            else:
                self.activated.emit(document.selection[-1])
        elif key == Qt.Key.Key_Escape and self._gesture:
            self._end_gesture()
        elif key == Qt.Key.Key_Escape:
            document.select([])
        elif key == Qt.Key.Key_E and not event.modifiers():
            self._select_next_edge()
        else:
            event.ignore()

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.Type.ToolTip:
            QToolTip.showText(event.globalPos(), self.tip_at(event.pos()), self.viewport())
            return True
        if event.type() == QEvent.Type.Leave:
            self._hover(None)
        elif event.type() == QEvent.Type.Wheel:
            self._untouched = False
        handled = super().viewportEvent(event)
        if event.type() == QEvent.Type.Resize and self._untouched and self.zoom >= TITLE_ZOOM:
            self._go_to_start()
        return handled

    def tip_at(self, position: QPoint) -> str:
        item = self._hit(position).item
        if isinstance(item, Link):
            return wire_tip(self.picture.network, item)
        if item is None:
            return ""
        if isinstance(item, str):
            return block_tip(self.picture, item)
        return node_tip(self.picture, item, self._marks.problems.get(item, ()))

    def _hit(self, position: QPoint) -> Hit:
        return Hit(self.picture, self.mapToScene(position), self.zoom)

    def _hover(self, position: QPoint | None) -> None:
        hit = None if position is None else self._hit(position)
        item, outlet = (hit.item, hit.outlet) if hit else (None, None)
        item = self.picture.geometry.node_for(outlet.port.layer) if outlet else item
        self.viewport().setCursor(Connection.cursor if outlet else Qt.CursorShape.ArrowCursor)
        if item != self._marks.hovered:
            self._marks.hovered = item
            self.viewport().update()

    def _click(self, hit: Hit, *, adding: bool = False) -> None:
        """A wire that stands for several edges selects the layer that it comes from."""
        item, layers, selection = hit.item, hit.layers, self.document.selection
        if isinstance(item, Link) and item not in self.picture.geometry.diagram.bundles:
            self.document.select_edge(item.use)
        elif not adding:
            self.document.select(layers)
        elif self._marks.layers.issuperset(layers):
            dropped = set(layers)
            self.document.select(each for each in selection if each not in dropped)
        else:
            self.document.select([*selection, *layers])

    def _step(self, key: Qt.Key, modifiers: Qt.KeyboardModifier) -> None:
        document, geometry = self.document, self.picture.geometry
        if document.selection:
            node = geometry.node_for(document.selection[-1])
        elif document.selected_edge:
            node = geometry.node_for(document.selected_edge.layer)
        else:
            node = (geometry.nodes_in(self.in_view) or geometry.nodes)[0]
        if document.selection or key in (Qt.Key.Key_Home, Qt.Key.Key_End):
            node = navigation.destination(geometry, node, key)
        kept = document.selection if modifiers & Qt.KeyboardModifier.ShiftModifier else ()
        layers = self.picture.layers_of(node)
        document.select([*(each for each in kept if geometry.node_for(each) != node), *layers])
        self.ensureVisible(geometry.rect(node), 24, 40)

    def _select_next_edge(self) -> None:
        """Go round the edges into the current layer."""
        edge, current = self.document.selected_edge, self.document.current
        node = edge.layer if edge else current.id if current else None
        diagram = self.picture.geometry.diagram
        links = diagram.arriving.get(diagram.node_for(node), ()) if node else ()
        if uses := [link.use for link in links if link not in diagram.bundles]:
            following = uses.index(edge) + 1 if edge in uses else 0
            self.document.select_edge(uses[following % len(uses)])

    def _scroll_at_the_edge(self) -> None:
        inner, pointer = self.viewport().rect().adjusted(20, 20, -20, -20), self._pointer
        x = pointer.x() - min(max(pointer.x(), inner.left()), inner.right())
        y = pointer.y() - min(max(pointer.y(), inner.top()), inner.bottom())
        if self._gesture and (x or y):
            self.scroll_by(QPoint(x // 2, y // 2))
            self._gesture.move(pointer)

    def _end_gesture(self) -> None:
        self._gesture = None
        self._edge_scroll.stop()
        self.viewport().unsetCursor()
        self.viewport().update()
