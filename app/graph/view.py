"""The graph of a document's layers."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakKeyDictionary

from PySide6.QtCore import QEvent, QPoint, QPointF, QRect, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QContextMenuEvent, QHelpEvent, QKeyEvent, QMouseEvent, QPainter
from PySide6.QtWidgets import QApplication, QToolTip, QWidget

from atrous.app.document import Document
from atrous.app.graph import navigation
from atrous.app.graph.colourings import shade, with_processors
from atrous.app.graph.geometry import Geometry
from atrous.app.graph.gestures import Band, Connection, Gesture, Pan, paint_socket
from atrous.app.graph.images import export_graph
from atrous.app.graph.overlays import Minimap, paint_key
from atrous.app.graph.picture import DETAIL_ZOOM, Marks, Picture
from atrous.app.graph.sockets import Outlet, outlets
from atrous.app.graph.tips import node_tip, wire_tip
from atrous.app.graph.viewport import Viewport
from atrous.app.theme import theme
from atrous.schema.drawing.diagram import Link, connected_alike
from atrous.schema.drawing.drawing import Point
from atrous.schema.drawing.incremental import follow_edit
from atrous.schema.drawing.layered import lay_out
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_READABLE_ZOOM = 0.75
_REACH = 6  # pixels around a wire or socket
_ADDING = Qt.KeyboardModifier.ShiftModifier | Qt.KeyboardModifier.ControlModifier

_prepared: WeakKeyDictionary[Network, Geometry] = WeakKeyDictionary()


class GraphView(Viewport):
    connection_drawn = Signal(object, object)  # from a Port to a Use
    insert_requested = Signal(object)  # on the edge into this Use
    activated = Signal(object)  # a LayerId
    menu_requested = Signal(QPoint)  # on the screen; what was clicked is selected by then

    def __init__(self, document: Document, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.document = document
        self.colouring = "time"
        self.minimap = Minimap(self)
        self.setAccessibleName("Layer graph")
        self._marks = Marks()
        self._seconds: Mapping[LayerId, float | None] = {}
        self._left_to_cpu: Mapping[LayerId, bool] = {}
        self._minimap_wanted = True
        self._untouched = True  # the user has not moved the view since the model was opened
        self._gesture: Gesture | None = None
        self._pointer = QPoint()
        self._edge_scroll = QTimer(self, interval=16)
        self._edge_scroll.timeout.connect(self._scroll_at_the_edge)
        self.minimap.pointed_at.connect(self.look_at)
        self.moved.connect(self._place_minimap)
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
        _prepared[network] = Geometry(lay_out(network))

    def lay_out_again(self) -> None:
        self._show(Geometry(lay_out(self.document.network)))
        if self.document.selection:
            self.jump_to(self.document.selection[-1])
        else:
            self._go_to_start()

    def jump_to(self, layer_id: LayerId) -> None:
        """Bring a layer to the middle, large enough to read."""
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
        self._place_minimap()

    def export_image(self, path: Path) -> None:
        """Write the whole graph as .png or .svg, or raise ModelError."""
        export_graph(self.picture, path)

    def position_of(self, layer_id: LayerId) -> QPoint:
        """The pixel of the viewport at the middle of a layer."""
        return self.mapFromScene(self.picture.geometry.rect(layer_id).center())

    def _open(self) -> None:
        self._seconds, self._untouched = {}, True
        network = self.document.network
        self._show(_prepared.pop(network) if network in _prepared else Geometry(lay_out(network)))
        self._go_to_start()

    def _follow_edit(self) -> None:
        network, geometry = self.document.network, self.picture.geometry
        if connected_alike(self.picture.network, network):
            self._show(geometry)
            return
        centre = self.in_view.center()
        self._show(Geometry(follow_edit(geometry.drawing, network, Point(centre.x(), centre.y()))))
        if not self.in_view.intersects(self.content):
            self._go_to_start()

    def _show(self, geometry: Geometry) -> None:
        self._end_gesture()
        self._marks.hovered = None
        self._compose(self.document.network, geometry)
        self._mark()
        self.set_content(self.picture.geometry.bounds)

    def _recolour(self) -> None:
        self._compose(self.picture.network, self.picture.geometry)

    def _compose(self, network: Network, geometry: Geometry) -> None:
        seconds: defaultdict[LayerId, float] = defaultdict(float)
        for layer_id, time in self._seconds.items():
            if time is not None and layer_id in network.layers:
                seconds[geometry.node_for(layer_id)] += time
        removed = (layer_id for layer_id, time in self._seconds.items() if time is None)
        shading = shade(network, self.colouring, dict(seconds), removed)
        shading = with_processors(shading, self.colouring, self._left_to_cpu)
        self.picture: Picture = Picture(network, geometry, shading, dict(seconds))
        self.minimap.show_picture(self.picture, self._marks)
        self.viewport().update()

    def _mark(self) -> None:
        document, geometry, marks = self.document, self.picture.geometry, self._marks
        marks.selected, marks.previewed = (
            frozenset(map(geometry.node_for, layers)).intersection(geometry.index)
            for layers in (document.selection, document.highlight)
        )
        marks.edge = document.selected_edge
        problems = defaultdict(list)
        for problem in document.problems:
            problems[geometry.node_for(problem.layer)].append(problem)
        marks.problems = dict(problems)
        self.viewport().update()
        self.minimap.update()

    def _follow_selection(self) -> None:
        before = self._marks.selected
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
        elif self.fitting_zoom >= _READABLE_ZOOM:
            self.look_at(self.content.center(), min(self.fitting_zoom, 1.0))
        else:
            first = navigation.destination(geometry, geometry.nodes[0], Qt.Key.Key_Home)
            top = geometry.rect(first).top() + self.viewport().height() / 2 - 16
            self.look_at(QPointF(geometry.rect(first).center().x(), top), 1.0)

    def _place_minimap(self) -> None:
        self.minimap.dock_in(QRectF(self.viewport().geometry()))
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
        elif isinstance(hovered, int) and self.zoom >= DETAIL_ZOOM:
            for outlet in outlets(picture.network, picture.geometry, hovered):
                paint_socket(painter, outlet.point)
        painter.resetTransform()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        paint_key(painter, picture, QPointF(10, self.viewport().height() - 11))
        if not picture.geometry.nodes:
            painter.setPen(QColor(theme().colours.muted))
            text = "This network is empty.\nRight-click to add its first layer, or open a model."
            painter.drawText(self.viewport().rect(), Qt.AlignmentFlag.AlignCenter, text)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        position = event.position().toPoint()
        self._untouched = False
        if event.button() == Qt.MouseButton.MiddleButton:
            self._gesture = Pan(self, position)
        elif event.button() != Qt.MouseButton.LeftButton:
            return
        elif outlet := self._outlet_at(position):
            self._gesture = Connection(self, position, outlet)
        else:
            self._gesture = (Band if event.modifiers() & _ADDING else Pan)(self, position)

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
            self._click(self._item_at(event.position().toPoint()), event.modifiers())
        self._end_gesture()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        position = event.position().toPoint()
        item = self._item_at(position)
        if event.button() != Qt.MouseButton.LeftButton or event.modifiers() & _ADDING:
            self.mousePressEvent(event)
        elif self.zoom < DETAIL_ZOOM:
            self.zoom_to(1.0, position)
        elif isinstance(item, Link):
            self.document.select_edge(item.use)
            self.insert_requested.emit(item.use)
        elif item is not None:
            self.document.select([item])
            self.activated.emit(item)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        where = event.globalPos()
        if event.reason() == QContextMenuEvent.Reason.Mouse:
            item = self._item_at(event.pos())
            if item not in self._marks.selected:
                self._click(item, Qt.KeyboardModifier.NoModifier)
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
        if event.type() == QEvent.Type.Resize and self._untouched and self.zoom >= _READABLE_ZOOM:
            self._go_to_start()
        return handled

    def tip_at(self, position: QPoint) -> str:
        item = self._item_at(position)
        if isinstance(item, Link):
            return wire_tip(self.picture.network, item)
        if item is None:
            return ""
        return node_tip(self.picture, item, self._marks.problems.get(item, ()))

    def _item_at(self, position: QPoint) -> LayerId | Link | None:
        geometry, point = self.picture.geometry, self.mapToScene(position)
        if self.zoom < DETAIL_ZOOM:
            return geometry.node_at(point, 3 / self.zoom)
        return geometry.node_at(point) or geometry.link_at(point, _REACH / self.zoom)

    def _outlet_at(self, position: QPoint) -> Outlet | None:
        picture, point = self.picture, self.mapToScene(position)
        node = picture.geometry.node_at(point, _REACH) if self.zoom >= DETAIL_ZOOM else None
        offered = [] if node is None else outlets(picture.network, picture.geometry, node)
        near = (each for each in offered if (each.point - point).manhattanLength() <= 2 * _REACH)
        return next(near, None)

    def _hover(self, position: QPoint | None) -> None:
        outlet = None if position is None else self._outlet_at(position)
        item = None if position is None else self._item_at(position)
        item = outlet.port.layer if outlet else item
        self.viewport().setCursor(Connection.cursor if outlet else Qt.CursorShape.ArrowCursor)
        if item != self._marks.hovered:
            self._marks.hovered = item
            self.viewport().update()

    def _click(self, item: LayerId | Link | None, modifiers: Qt.KeyboardModifier) -> None:
        selection = self.document.selection
        if isinstance(item, Link):
            self.document.select_edge(item.use)
        elif not modifiers & _ADDING:
            self.document.select([] if item is None else [item])
        elif item in selection:
            self.document.select(each for each in selection if each != item)
        elif item is not None:
            self.document.select([*selection, item])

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
        document.select([*(each for each in kept if each != node), node])
        self.ensureVisible(geometry.rect(node), 24, 40)

    def _select_next_edge(self) -> None:
        """Go round the edges into the current layer."""
        edge, current = self.document.selected_edge, self.document.current
        node = edge.layer if edge else current.id if current else None
        arriving = self.picture.geometry.drawing.diagram.arriving
        if node and (uses := [link.use for link in arriving.get(node, ())]):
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
