"""What the mouse and keys do on the graph."""

from PySide6.QtCore import QEvent, QPoint, QRect, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QContextMenuEvent, QHelpEvent, QKeyEvent, QMouseEvent, QPainter
from PySide6.QtWidgets import QApplication, QToolTip, QWidget

from atrous.app.document import Document
from atrous.app.graph import navigation
from atrous.app.graph.canvas import Canvas
from atrous.app.graph.gestures import Band, Connection, Gesture, Move, Pan, paint_socket
from atrous.app.graph.picking import Hit
from atrous.app.graph.sockets import outlets
from atrous.app.graph.tips import block_tip, node_tip, wire_tip
from atrous.app.theme import theme
from atrous.schema.drawing.captions import one_line
from atrous.schema.drawing.diagram import Link

_ADDING = Qt.KeyboardModifier.ShiftModifier | Qt.KeyboardModifier.ControlModifier


class GraphView(Canvas):
    """The document's graph, which the mouse and keys select in and edit."""

    connection_drawn = Signal(object, object)  # from a Port to a Use
    rewiring_drawn = Signal(object, object)  # from a Port to the several Uses behind one inlet
    insert_requested = Signal(object)  # on the edge into this Use
    activated = Signal(object)  # a LayerId
    menu_requested = Signal(QPoint)  # on the screen; what was clicked is selected by then

    _gesture: Gesture | None = None

    def __init__(self, document: Document, parent: QWidget | None = None) -> None:
        super().__init__(document, parent)
        self._pointer = QPoint()
        self._edge_scroll = QTimer(self, interval=16)
        self._edge_scroll.timeout.connect(self._scroll_at_the_edge)
        self.rearranged.connect(self._end_gesture)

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
        return super().viewportEvent(event)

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

    def tip_at(self, position: QPoint) -> str:
        item = self._hit(position).item
        if isinstance(item, Link):
            return wire_tip(self.picture.network, item)
        if item is None:
            return ""
        if isinstance(item, str):
            return block_tip(self.picture, item)
        return node_tip(self.picture, item, self._marks.problems.get(item, ()))

    @property
    def _is_held(self) -> bool:
        return self._gesture is not None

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
