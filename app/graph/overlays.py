"""What stands in the strip beside the canvas: the minimap and the key to the colours."""

from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QLinearGradient,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPixmap,
    QTransform,
)
from PySide6.QtWidgets import QWidget

from atrous.app.graph.colourings import Shading
from atrous.app.graph.picture import Marks, Picture, cosmetic_pen, font
from atrous.app.theme import theme

_INSET = 6
_WIDTH = 76
STRIP_WIDTH = _WIDTH + 8
_KEY_HEIGHT = 52
_MOST_MARKS = 300


class Minimap(QWidget):
    """The whole graph, squeezed to fit, with the part in view. Press or drag to go somewhere."""

    pointed_at = Signal(QPointF)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setToolTip("The whole graph: click or drag to move the view")
        self.setAccessibleName("Minimap")
        self._picture: Picture | None = None
        self._marks = Marks()
        self._in_view = QRectF()
        self._backdrop: QPixmap | None = None

    def show_picture(self, picture: Picture, marks: Marks) -> None:
        self._picture, self._marks, self._backdrop = picture, marks, None
        self.update()

    def follow(self, in_view: QRectF) -> None:
        self._in_view = in_view
        self.update()

    def dock_in(self, area: QRectF) -> None:
        """Take the foot of this strip of the parent, below the key."""
        rows = self._picture.geometry.bounds.height() / 8 if self._picture else 0
        height = int(min(area.height() - _KEY_HEIGHT - 8, 420, max(rows, 90)))
        left, top = int(area.left()) + 4, int(area.bottom()) - height - 4
        self.setGeometry(left, top, _WIDTH, max(height, 4 * _INSET))

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._picture is None:
            return
        if self._backdrop is None or self._backdrop.size() != self.size() * self.devicePixelRatio():
            self._backdrop = self._draw_backdrop(self._picture)
        colours, squeeze = theme().colours, self._squeeze(self._picture)
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._backdrop)
            for marked, ink in self._marks.inks(colours):
                for node in list(marked)[:: 1 + len(marked) // _MOST_MARKS]:
                    y = squeeze.map(self._picture.geometry.rect(node).center()).y()
                    painter.fillRect(QRectF(1, y - 1.5, _INSET + 1, 3), QColor(ink))
            frame = squeeze.mapRect(self._in_view).adjusted(0, -1, 0, 1)
            tint = QColor(colours.accent)
            tint.setAlpha(40)
            painter.setPen(cosmetic_pen(colours.accent, 1))
            painter.setBrush(tint)
            painter.drawRect(frame.intersected(QRectF(self.rect()).adjusted(1, 1, -2, -2)))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._picture and event.buttons() & Qt.MouseButton.LeftButton:
            self.pointed_at.emit(self._squeeze(self._picture).inverted()[0].map(event.position()))

    def _squeeze(self, picture: Picture) -> QTransform:
        bounds = picture.geometry.bounds
        across = min((self.width() - 2 * _INSET) / bounds.width(), 0.11)
        down = (self.height() - 2 * _INSET) / bounds.height()
        squeeze = QTransform().translate(self.width() / 2, _INSET).scale(across, down)
        return squeeze.translate(-bounds.center().x(), -bounds.top())

    def _draw_backdrop(self, picture: Picture) -> QPixmap:
        colours, ratio = theme().colours, self.devicePixelRatio()
        backdrop = QPixmap(self.size() * ratio)
        backdrop.setDevicePixelRatio(ratio)
        backdrop.fill(QColor(colours.base))
        squeeze = self._squeeze(picture)
        with QPainter(backdrop) as painter:
            painter.setTransform(squeeze)
            scale = squeeze.m11() * ratio, squeeze.m22() * ratio
            picture.paint_boxes(painter, picture.geometry.bounds, scale)
            painter.resetTransform()
            painter.setBrush(Qt.BrushStyle.NoBrush)
            painter.setPen(QColor(colours.border))
            painter.drawRect(self.rect().adjusted(0, 0, -1, -1))
        return backdrop


class Key(QWidget):
    """The strip's background, with the scale of a colouring by figures at its top."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.shading: Shading | None = None

    def paintEvent(self, event: QPaintEvent) -> None:
        shading, colours = self.shading, theme().colours
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(colours.canvas))
            if not shading or not shading.largest:
                return
            bar = QRectF(4, 22, _WIDTH, 6)
            ramp = QLinearGradient(bar.topLeft(), bar.topRight())
            for step in range(5):
                ramp.setColorAt(step / 4, colours.heat(step / 4))
            painter.fillRect(bar, ramp)
            painter.setFont(font(10))
            painter.setPen(QColor(colours.muted))
            painter.drawText(QPointF(4, 17), shading.title)
            largest = f"to {shading.describe(shading.largest)}"
            painter.drawText(QRectF(0, 31, _WIDTH + 4, 14), Qt.AlignmentFlag.AlignRight, largest)
