"""Plots that follow the theme, give figures on hover and take clicks."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import ArrayLike
from PySide6.QtCore import QEvent, QPoint, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QFontMetrics, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QApplication, QToolTip

from atrous.app.document import Document
from atrous.app.graph.picture import font
from atrous.app.theme import theme
from atrous.schema.ir.graph import LayerId
from atrous.schema.tensors import Array

_REACH = 12  # pixels from a point
_MOST_BARS = 600  # more are merged, since they would share pixels anyway
_THINNEST = 3  # pixels; such bars overlap, and the tall ones stand out


class _Bars(pg.GraphicsObject):
    """Bars without outlines, which spares the sums that pyqtgraph's own do at every paint."""

    def __init__(
        self, columns: Array, heights: Array, inks: Iterable[str | QColor], width: float
    ) -> None:
        super().__init__()
        self._bars = [
            (QRectF(x - width / 2, 0, width, height), QColor(ink))
            for x, height, ink in zip(columns.tolist(), heights.tolist(), inks, strict=True)
        ]
        self._bounds = QRectF(-width, 0, columns.max(initial=0) + 2 * width, heights.max(initial=0))

    def boundingRect(self) -> QRectF:
        return self._bounds

    def paint(self, painter: QPainter, *_: object) -> None:
        least = _THINNEST / (abs(painter.transform().m11()) or 1)
        for rect, ink in self._bars:
            more = max(least - rect.width(), 0) / 2
            painter.fillRect(rect.adjusted(-more, 0, more, 0), ink)


class Plot(pg.PlotWidget):
    """A plot with numbered marks. By default, mark ``n`` is the column around ``x = n``."""

    clicked = Signal(int)

    def __init__(self, name: str) -> None:
        super().__init__(enableMenu=False)
        self.setAccessibleName(name)
        self.setAcceptDrops(False)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # a table beside it takes the keys
        self.marks = 0
        self.describe: Callable[[int], str] = str
        self._pressed_at = QPoint()
        self._bands: Any = None
        self._highlighted: list[int] = []
        self._styled: tuple[object, ...] = ()
        self._key: Mapping[str, str] = {}
        self.plotItem.layout.setContentsMargins(2, 8, 8, 0)
        self.plotItem.hideButtons()
        self.plotItem.disableAutoRange()
        self.plotItem.setMouseEnabled(x=True, y=False)
        self.plotItem.vb.sigResized.connect(self.viewport().update)  # the key follows its edge

    def start(
        self, marks: int, describe: Callable[[int], str], left: str, bottom: str = ""
    ) -> None:
        """Empty the plot, for new marks."""
        self.marks, self.describe, self._bands = marks, describe, None
        self._highlighted = []
        self.plotItem.clear()
        if self._styled != (styled := (theme().colours, left, bottom)):
            self._styled = styled
            self._style(left, bottom)

    def _style(self, left: str, bottom: str) -> None:
        colours, small = theme().colours, font(10)
        self.setBackground(colours.base)
        for side, title in (("left", left), ("bottom", bottom)):
            axis = self.plotItem.getAxis(side)
            axis.setPen(colours.border)
            axis.setTextPen(colours.muted)
            axis.setStyle(tickFont=small, maxTickLevel=1, tickLength=3, hideOverlappingLabels=False)
            axis.enableAutoSIPrefix(False)
            axis.setLabel(escape(title), **{"color": colours.muted, "font-size": "10px"})
            axis.showLabel(bool(title))

    def frame(self, top: float, *, keep_zoom: bool = False) -> None:
        """Show every column, from 0 up to a little over ``top``."""
        box, right = self.plotItem.vb, max(self.marks, 1) - 0.4
        same = keep_zoom and box.state["limits"]["xLimits"] == [-0.6, right]
        box.setLimits(xMin=-0.6, xMax=right, minXRange=min(4, right + 0.6))
        box.setRange(None, None if same else (-0.6, right), (0, 1.12 * top or 1), padding=0)

    def name_columns(self, names: Sequence[tuple[int, str]]) -> None:
        self.plotItem.getAxis("bottom").setTicks([list(names), []])

    def title_columns(self, titles: Sequence[str]) -> None:
        """Give each column its whole title: under it if all fit there, or else up along it."""
        metrics, room = QFontMetrics(font(10)), (self.width() - 50) / max(len(titles), 1)
        fit = all(metrics.horizontalAdvance(title) + 6 <= room for title in titles)
        self.name_columns(list(enumerate(titles)) if fit else [])
        for at, title in enumerate(titles if not fit and room >= metrics.height() - 2 else ()):
            item = pg.TextItem(title, theme().colours.text, anchor=(0, 0.5), angle=90)
            item.setFont(font(10))
            item.setPos(at, 0)
            self.addItem(item, ignoreBounds=True)

    def number_columns(self, numbers: Sequence[int | None]) -> None:
        """Label a few columns with their layers' positions."""
        labels = min(max((self.width() - 50) // 36, 2), 8)
        every = range(0, len(numbers), max(1, round(len(numbers) / labels)))
        self.name_columns([(at, f"@{numbers[at]}") for at in every if numbers[at] is not None])

    def add_bars(self, heights: ArrayLike, colours: Sequence[str] | str, width: float) -> None:
        tall = np.asarray(heights, float)
        inks = np.broadcast_to(colours, tall.shape)
        shown = np.arange(len(tall))
        if len(tall) > _MOST_BARS:  # the tallest of each run of neighbours stands for it
            run = -(-len(tall) // _MOST_BARS)
            padded = np.pad(tall, (0, -len(tall) % run)).reshape(-1, run)
            shown, width = padded.argmax(1) + run * np.arange(len(padded)), width * run
        self.addItem(_Bars(shown, tall[shown], inks[shown].tolist(), width), ignoreBounds=True)

    def add_points(
        self, x: ArrayLike, y: ArrayLike, colour: str, symbol: str, size: int = 8
    ) -> None:
        if np.size(x):
            self.addItem(pg.ScatterPlotItem(x, y, symbol=symbol, size=size, brush=colour, pen=None))

    def add_level(self, value: float, colour: str, *, upright: bool = False) -> None:
        pen = pg.mkPen(colour, style=Qt.PenStyle.DashLine)
        self.addItem(pg.InfiniteLine(value, 90 * upright, pen))

    def add_text(
        self, text: str, x: float, y: float, anchor: tuple[float, float], ink: str
    ) -> None:
        item = pg.TextItem(text, ink, anchor=anchor)
        item.setFont(font(10))
        item.setPos(x, y)
        self.addItem(item, ignoreBounds=True)

    def add_key(self, colours: Mapping[str, str]) -> None:
        """Name the colours in a line above the plot, as far as there is room."""
        self._key = colours
        self.plotItem.layout.setContentsMargins(2, 20, 8, 0)

    def highlight(self, marks: Collection[int]) -> None:
        if list(marks) == self._highlighted:
            return
        self._highlighted = list(marks)
        if self._bands is not None:
            self.removeItem(self._bands)
        self._bands = self._highlighting(list(marks)) if marks else None
        if self._bands is not None:
            self.addItem(self._bands, ignoreBounds=True)

    def mark_at(self, pixel: QPoint) -> int | None:
        box, point = self.plotItem.vb, self.mapToScene(pixel)
        column = round(box.mapSceneToView(point).x())
        return (
            column if box.sceneBoundingRect().contains(point) and 0 <= column < self.marks else None
        )

    def pixel_of(self, x: float, y: float) -> QPoint:
        pixel: QPoint = self.mapFromScene(self.plotItem.vb.mapViewToScene(QPointF(x, y)))
        return pixel

    def tip_at(self, pixel: QPoint) -> str:
        mark = self.mark_at(pixel)
        return "" if mark is None else self.describe(mark)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        with QPainter(self.viewport()) as painter:
            painter.setFont(font(10))
            painter.setPen(QColor(theme().colours.muted))
            x = int(self.plotItem.vb.sceneBoundingRect().left()) + 4
            for name, colour in self._key.items():
                end = x + 11 + painter.fontMetrics().horizontalAdvance(name)
                if end < self.width():
                    painter.fillRect(x, 6, 7, 7, QColor(colour))
                    painter.drawText(x + 11, 13, name)
                x = end + 12

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pressed_at = event.position().toPoint()
        super().mousePressEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        pixel = event.position().toPoint()
        still = (pixel - self._pressed_at).manhattanLength() < QApplication.startDragDistance()
        mark = self.mark_at(pixel)
        if still and mark is not None and event.button() == Qt.MouseButton.LeftButton:
            self.clicked.emit(mark)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        """Undo the zoom of the wheel."""
        self.mousePressEvent(event)
        if self.plotItem.vb.mouseEnabled()[0]:
            self.plotItem.vb.setXRange(*self.plotItem.vb.state["limits"]["xLimits"], padding=0)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        if not event.buttons():
            tip = self.tip_at(event.position().toPoint())
            QToolTip.showText(event.globalPosition().toPoint(), tip, self)

    def leaveEvent(self, event: QEvent) -> None:
        QToolTip.hideText()
        super().leaveEvent(event)

    def _highlighting(self, marks: list[int]) -> Any:
        tint = QColor(theme().colours.accent)
        tint.setAlpha(55)
        top = self.plotItem.vb.viewRange()[1][1]
        width = max(1.0, self.marks / _MOST_BARS)
        bands = _Bars(np.array(marks), np.full(len(marks), top), [tint] * len(marks), width)
        bands.setZValue(-10)
        return bands


class ScatterPlot(Plot):
    """A plot whose marks are points."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.points: Array = np.zeros((0, 2))
        self.plotItem.setMouseEnabled(x=False, y=False)

    def mark_at(self, pixel: QPoint) -> int | None:
        box = self.plotItem.vb
        at = box.mapSceneToView(self.mapToScene(pixel))
        distances = np.hypot(*((self.points - [at.x(), at.y()]) / box.viewPixelSize()).T)
        return int(distances.argmin()) if distances.min(initial=np.inf) <= _REACH else None

    def _highlighting(self, marks: list[int]) -> Any:
        ring = pg.mkPen(theme().colours.text, width=2)
        return pg.ScatterPlotItem(*self.points[marks].T, size=15, pen=ring, brush=None)


def select_by_click(document: Document, layers: Iterable[LayerId]) -> None:
    """Select these layers, the first as the current one; with Ctrl or Shift, add them."""
    adding = Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.ShiftModifier
    kept = document.selection if QApplication.keyboardModifiers() & adding else ()
    document.select([*kept, *layers])
