"""Panning and zooming."""

from PySide6.QtCore import QEvent, QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QNativeGestureEvent, QResizeEvent, QTransform, QWheelEvent
from PySide6.QtWidgets import QFrame, QGraphicsScene, QGraphicsView, QWidget

_LARGEST_ZOOM = 4.0
_ZOOM_STEP = 1.25
_MARGIN = 24  # pixels


class Viewport(QGraphicsView):
    """A view of an empty scene: subclasses paint whatever lies within ``content``."""

    moved = Signal()

    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.content = QRectF(0, 0, 1, 1)
        self.setScene(QGraphicsScene(self))
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setViewportUpdateMode(QGraphicsView.ViewportUpdateMode.FullViewportUpdate)
        self.setTransformationAnchor(QGraphicsView.ViewportAnchor.NoAnchor)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setAcceptDrops(False)  # files dropped here are the window's to open
        self.setMouseTracking(True)

    @property
    def zoom(self) -> float:
        return self.transform().m11()

    @property
    def in_view(self) -> QRectF:
        return self.mapToScene(self.viewport().rect()).boundingRect()

    @property
    def fitting_zoom(self) -> float:
        width, height = (max(each - 2 * _MARGIN, 1) for each in self._size())
        return min(width / self.content.width(), height / self.content.height())

    def fit(self) -> None:
        self.look_at(self.content.center(), min(self.fitting_zoom, 1.25))

    def zoom_in(self) -> None:
        self.zoom_to(self.zoom * _ZOOM_STEP)

    def zoom_out(self) -> None:
        self.zoom_to(self.zoom / _ZOOM_STEP)

    def actual_size(self) -> None:
        self.zoom_to(1.0)

    def zoom_to(self, zoom: float, about: QPoint | None = None) -> None:
        """Whatever is at the pixel ``about``, by default the middle, stays there."""
        about = self.viewport().rect().center() if about is None else about
        least = min(self.fitting_zoom, 0.25, self.zoom)
        self._place(self.mapToScene(about), about, min(max(zoom, least), _LARGEST_ZOOM))

    def look_at(self, point: QPointF, zoom: float | None = None) -> None:
        self._place(point, self.viewport().rect().center(), zoom or self.zoom)

    def set_content(self, content: QRectF) -> None:
        self.content = content
        self._place(self.mapToScene(0, 0), QPoint(0, 0), self.zoom)

    def scroll_by(self, pixels: QPoint) -> None:
        across, down = self.horizontalScrollBar(), self.verticalScrollBar()
        across.setValue(across.value() + pixels.x())
        down.setValue(down.value() + pixels.y())

    def wheelEvent(self, event: QWheelEvent) -> None:
        turned = event.angleDelta()
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom_to(self.zoom * _ZOOM_STEP ** (turned.y() / 120), event.position().toPoint())
            return
        pixels = turned if event.pixelDelta().isNull() else event.pixelDelta()
        sideways = event.modifiers() & Qt.KeyboardModifier.ShiftModifier and not pixels.x()
        self.scroll_by(-(pixels.transposed() if sideways else pixels))

    def viewportEvent(self, event: QEvent) -> bool:
        if (
            isinstance(event, QNativeGestureEvent)
            and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture
        ):
            self.zoom_to(self.zoom * (1 + event.value()), event.position().toPoint())
            return True
        return super().viewportEvent(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """The middle of the upper edge stays put."""
        before = event.oldSize().width() if event.oldSize().isValid() else event.size().width()
        top = self.mapToScene(before // 2, 0)
        super().resizeEvent(event)
        self._place(top, QPoint(event.size().width() // 2, 0), self.zoom)

    def scrollContentsBy(self, dx: int, dy: int) -> None:
        super().scrollContentsBy(dx, dy)
        self.moved.emit()

    def _place(self, point: QPointF, pixel: QPoint, zoom: float) -> None:
        # The content can be pushed almost out of sight, but never lost.
        across, down = (max(each - 3 * _MARGIN, each / 2) / zoom for each in self._size())
        self.setTransform(QTransform.fromScale(zoom, zoom))
        self.setSceneRect(self.content.adjusted(-across, -down, across, down))
        self.scroll_by(self.mapFromScene(point) - pixel)
        self.moved.emit()

    def _size(self) -> tuple[int, int]:
        return self.viewport().width(), self.viewport().height()
