"""A drawing of where a kernel reads: its taps, on the top left corner of the padded input."""

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from atrous.app.theme import mix, theme
from atrous.schema.layers.geometry import Window
from atrous.schema.tensors import format_shape

_HEIGHT = 112
_LARGEST_CELL = 16
_SMALLEST_RULED_CELL = 4
_MOST_TAPS = 64  # along one axis; more would be finer than a pixel or two


class Footprint(QWidget):
    """A picture of the input pixels that a sliding window reads."""

    def __init__(self) -> None:
        super().__init__()
        self.sliding: Window | None = None
        self.setFixedHeight(_HEIGHT)
        self.setAccessibleName("Kernel footprint")
        self.setToolTip(
            "The top left corner of the input. Filled cells are read for the first output,\n"
            "rings for the next one across and the next one down. Shaded cells are padding."
        )

    def show_window(self, window: Window | None) -> None:
        self.sliding = window
        self.setVisible(window is not None)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if window := self.sliding:
            with QPainter(self) as painter:
                self._paint_legend(painter, window)
                self._paint_grid(painter, window)

    def _paint_grid(self, painter: QPainter, window: Window) -> None:
        colours = theme().colours
        wanted = max(5, *(window.span[axis] + window.stride[axis] + 1 for axis in (-2, -1)))
        rows, columns = (
            max(1, min(wanted, window.before[axis] + window.image[axis] + window.after[axis]))
            for axis in (-2, -1)
        )
        cell = min(_LARGEST_CELL, (_HEIGHT - 1) / max(rows, columns))
        cell = int(cell) if cell >= _SMALLEST_RULED_CELL else cell
        whole = QRectF(0, 0, columns * cell, rows * cell)
        corner = QPointF(window.before[-1], window.before[-2]) * cell
        image = QRectF(corner.x(), corner.y(), window.image[-1] * cell, window.image[-2] * cell)
        painter.translate(0, int(_HEIGHT - whole.height()) // 2)
        painter.fillRect(whole, _padding_colour())
        painter.fillRect(image.intersected(whole), QColor(colours.base))
        painter.setPen(QColor(colours.border))
        painter.drawRect(whole)
        if cell >= _SMALLEST_RULED_CELL:
            for row in range(rows):
                painter.drawLine(QPointF(0, row * cell), QPointF(whole.width(), row * cell))
            for column in range(columns):
                painter.drawLine(QPointF(column * cell, 0), QPointF(column * cell, whole.height()))
        painter.setClipRect(whole)
        for tap in _taps(window, 0, 0, cell):
            _paint_tap(painter, tap)
        for down, across in ((0, 1), (1, 0)):
            if window.output[-2] > down and window.output[-1] > across:
                for tap in _taps(window, down, across, cell):
                    _paint_next_tap(painter, tap)

    def _paint_legend(self, painter: QPainter, window: Window) -> None:
        colours, height = theme().colours, painter.fontMetrics().height() + 3
        left, top = _HEIGHT + 12, (_HEIGHT - 5 * height) // 2
        lines = (
            f"Kernel {format_shape(window.kernel)}",
            f"Spans {format_shape(window.span)}",
            "first output",
            "next outputs",
            "padding",
        )
        keys = [QRectF(left, top + row * height + 3, 11, 11) for row in (2, 3, 4)]
        _paint_tap(painter, keys[0])
        _paint_next_tap(painter, keys[1].adjusted(-3, -3, 3, 3))
        painter.fillRect(keys[2], _padding_colour())
        for row, line in enumerate(lines):
            painter.setPen(QColor(colours.text if row < 2 else colours.muted))
            area = QRectF(left + (0 if row < 2 else 17), top + row * height, self.width(), height)
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, line)


def _taps(window: Window, down: int, across: int, cell: float) -> list[QRectF]:
    def starts(axis: int, output: int) -> list[float]:
        taps = range(0, window.kernel[axis], -(-window.kernel[axis] // _MOST_TAPS))
        return [(output * window.stride[axis] + tap * window.dilation[axis]) * cell for tap in taps]

    size = max(cell, 3)
    return [QRectF(x, y, size, size) for y in starts(-2, down) for x in starts(-1, across)]


def _paint_tap(painter: QPainter, cell: QRectF) -> None:
    inset = 1 if cell.width() >= _SMALLEST_RULED_CELL else 0
    painter.fillRect(cell.adjusted(inset, inset, 0, 0), QColor(theme().colours.accent))


def _paint_next_tap(painter: QPainter, cell: QRectF) -> None:
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(QColor(theme().colours.series[1]), min(2, cell.width() / 6)))
    radius = cell.width() * 0.22
    painter.drawEllipse(cell.center() + QPointF(0.5, 0.5), radius, radius)
    painter.restore()


def _padding_colour() -> QColor:
    colours = theme().colours
    return mix(colours.base, colours.muted, 0.25)
