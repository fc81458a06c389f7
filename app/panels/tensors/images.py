"""A widget that shows an array as a picture."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import ImageColor
from PySide6.QtCore import QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QToolTip, QWidget

from atrous.app.graph.picture import font
from atrous.app.theme import theme
from atrous.engine.accuracy.postprocess import Box
from atrous.engine.accuracy.tensors import as_channels, resample
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

_OPACITY = 0.55
# Okabe and Ito's hues, and then lighter and darker ones.
_CLASS_COLOURS = (
    "#e69f00", "#56b4e9", "#009e73", "#f0e442", "#cc79a7", "#0072b2", "#d55e00",
    "#ffd9a0", "#bfe3f7", "#8fe0c4", "#7a5195", "#8c510a", "#01665e",
)  # fmt: skip


def class_colour(index: int) -> str:
    """A class's colour, the same on both sides. Class 0 is usually the background."""
    return _CLASS_COLOURS[(index - 1) % len(_CLASS_COLOURS)] if index else "#20242a"


def input_picture(network: Network, inputs: Sequence[Array]) -> Array:
    """The first input as the network saw it, stretched to the range of a picture."""
    if not inputs:
        return np.zeros((0, 0, 3), np.uint8)
    port = network.input_layers[0].port()
    planes = np.nan_to_num(as_channels(network, port, inputs[0]), posinf=0, neginf=0)
    if not planes.size:
        return np.zeros((0, 0, 3), np.uint8)
    rgb = np.moveaxis(planes[:3] if len(planes) in (3, 4) else planes[[0, 0, 0]], 0, -1)
    stretched: Array = (rgb - rgb.min()) * (255 / (np.ptp(rgb) or 1))
    return stretched.astype(np.uint8)


def overlay(pixels: Array, classes: Array) -> Array:
    """A picture, tinted with each pixel's class."""
    present, places = np.unique(classes, return_inverse=True)
    inks = np.array([ImageColor.getrgb(class_colour(each)) for each in present.tolist()])
    tints: Array = inks[places.reshape(classes.shape)]
    if min(pixels.shape[:2]) < 2:
        return tints.astype(np.uint8)
    tints = resample(tints[None], pixels.shape[:2])[0]
    return np.asarray(pixels * (1 - _OPACITY) + tints * _OPACITY, np.uint8)


class ArrayImage(QWidget):
    """An array, shown as a picture."""

    clicked = Signal(int, int)  # row and column

    def __init__(self) -> None:
        super().__init__()
        self.pixels: Array = np.zeros((0, 0, 3), np.uint8)
        self.boxes: Sequence[Box] = ()
        self._image = QImage()
        self._title = ""
        self._describe: Callable[[int, int], str] | None = None
        self.setMouseTracking(True)

    def show_pixels(
        self,
        title: str,
        pixels: Array,
        describe: Callable[[int, int], str] | None = None,
        boxes: Sequence[Box] = (),
    ) -> None:
        """``pixels`` are bytes, as [height, width, 3]."""
        self.pixels, self.boxes = np.ascontiguousarray(pixels), boxes
        height, width = pixels.shape[:2]
        self._image = QImage(
            self.pixels.data, width, height, 3 * width, QImage.Format.Format_RGB888
        )
        self._title, self._describe = title, describe
        self.setAccessibleName(title)
        self.update()

    def tip_at(self, position: QPoint) -> str:
        cell = self._cell_at(position)
        return self._describe(*cell) if cell and self._describe else ""

    @property
    def area(self) -> QRectF:
        """Where the picture is drawn."""
        room = QRectF(self.rect()).adjusted(4, 16 if self._title else 4, -4, -4)
        size = self._image.size().toSizeF().scaled(room.size(), Qt.AspectRatioMode.KeepAspectRatio)
        size.setHeight(max(size.height(), min(24, room.height())))  # a vector is one row
        area = QRectF(QPointF(), size)
        area.moveCenter(room.center())
        return area

    def paintEvent(self, event: QPaintEvent) -> None:
        colours, area = theme().colours, self.area
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), QColor(colours.base))
            painter.setFont(font(10))
            painter.setPen(QColor(colours.muted))
            middle = Qt.TextElideMode.ElideMiddle
            title = painter.fontMetrics().elidedText(self._title, middle, self.width() - 8)
            above = QRectF(0, area.top() - 15, self.width(), 14)
            painter.drawText(above, Qt.AlignmentFlag.AlignCenter, title)
            if not self._image.isNull():
                shrinks = area.width() < 1.5 * self._image.width()
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, shrinks)
                painter.drawImage(area, self._image)
                painter.setClipRect(area)
                for box in reversed(self.boxes):
                    _paint_box(painter, box, area)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        tip = self.tip_at(event.position().toPoint())
        QToolTip.showText(event.globalPosition().toPoint(), tip, self)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        cell = self._cell_at(event.position().toPoint())
        if cell and event.button() == Qt.MouseButton.LeftButton:
            self.clicked.emit(*cell)

    def _cell_at(self, position: QPoint) -> tuple[int, int] | None:
        area, (height, width) = self.area, self.pixels.shape[:2]
        if not self.pixels.size or area.isEmpty() or not area.contains(position):
            return None
        row = int((position.y() - area.top()) / area.height() * height)
        column = int((position.x() - area.left()) / area.width() * width)
        return min(row, height - 1), min(column, width - 1)


def _paint_box(painter: QPainter, box: Box, area: QRectF) -> None:
    top, left, bottom, right = np.nan_to_num(box[:4]).clip(0, 1).tolist()
    width, height = area.width(), area.height()
    frame = QRectF(left * width, top * height, (right - left) * width, (bottom - top) * height)
    frame.translate(area.topLeft())
    ink, text = QColor(class_colour(box.index + 1)), f" {box.label[:24]} "
    text += f"{box.score:.0%} " * (box.score < 1)  # a label has no score
    painter.setPen(QPen(ink, 2))
    painter.drawRect(frame)
    tag = QRectF(frame.left(), frame.top(), painter.fontMetrics().horizontalAdvance(text), 13)
    painter.fillRect(tag, ink)
    painter.setPen(QColor("black" if ink.lightness() > 100 else "white"))
    painter.drawText(tag, Qt.AlignmentFlag.AlignCenter, text)
