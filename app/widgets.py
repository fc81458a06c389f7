"""Small widgets that several panels use. Text from a model stays text in all of them."""

import html
from collections.abc import Callable, Iterator

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QPalette, QWheelEvent
from PySide6.QtWidgets import (
    QAbstractItemView,
    QCheckBox,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QToolButton,
    QWidget,
)

from atrous.app.theme import icon, problem_icon, theme
from atrous.schema.drawing.captions import own_name
from atrous.schema.ir.graph import Layer

_LONGEST_TOOLTIP = 2000
_LONGEST_NAME = 60


def tooltip(text: str) -> str:
    """Qt reads a tooltip as HTML if it looks like HTML."""
    escaped = html.escape(text[:_LONGEST_TOOLTIP]).replace("\n", "<br>")
    return f"<qt>{escaped}</qt>" if text else ""


def without_mnemonics(text: str) -> str:
    return text.replace("&", "&&")


def short_name(layer: Layer) -> str:
    name = own_name(layer) or layer.op.type_name
    return name if len(name) <= _LONGEST_NAME else f"…{name[-_LONGEST_NAME:]}"


def sentence(text: str) -> str:
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]  # mAP stays


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def descendants(holder: QWidget) -> Iterator[QWidget]:
    """A deep ``findChildren`` would keep a wrapper of each for as long as ``holder`` lives."""
    for child in holder.children():
        if isinstance(child, QWidget):
            yield child
            yield from descendants(child)


class Text(QLabel):
    """Plain text that wraps, and never makes its panel wider."""

    def __init__(self, text: str = "", *, muted: bool = False, bold: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.setMinimumWidth(1)
        self.setText(text)
        if muted:
            self.setForegroundRole(QPalette.ColorRole.PlaceholderText)
        if bold:
            font = self.font()
            font.setBold(True)
            self.setFont(font)


class Line(QLabel):
    """One line of plain text, shortened to fit. Its tooltip has all of it."""

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.setText(text)

    def setText(self, text: str) -> None:
        super().setText(" ".join(text.splitlines()))
        self.setToolTip(tooltip(text))

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        shown = self.fontMetrics().elidedText(
            self.text(), Qt.TextElideMode.ElideRight, area.width()
        )
        with QPainter(self) as painter:
            painter.drawText(area, self.alignment(), shown)


class Finding(QWidget):
    """A sentence, with a mark that says whether it is good news."""

    def __init__(self) -> None:
        super().__init__()
        self._mark, self.words = QLabel(), Text()
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        for label, stretch in ((self._mark, 0), (self.words, 1)):
            label.setAlignment(Qt.AlignmentFlag.AlignTop)
            row.addWidget(label, stretch)

    def say(self, text: str, good: bool | None = None) -> None:
        self.words.setText(text)
        mark = icon("check-circle", theme().colours.better) if good else problem_icon(False)
        self._mark.setPixmap(mark.pixmap(self.fontMetrics().height() + 2))
        self._mark.setVisible(good is not None)


class Chooser(QComboBox):
    """Narrower than its longest entry if need be, and deaf to a wheel that only passes over it."""

    def __init__(self, tip: str) -> None:
        super().__init__()
        self.setToolTip(tip)
        self.setAccessibleName(tip)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

    def minimumSizeHint(self) -> QSize:
        return QSize(60, super().minimumSizeHint().height())

    def wheelEvent(self, event: QWheelEvent) -> None:
        if self.hasFocus():
            super().wheelEvent(event)
        else:
            event.ignore()


class IconButton(QToolButton):
    """A button with only an icon, which follows the theme."""

    def __init__(self, name: str, tip: str) -> None:
        super().__init__()
        self._name = name
        self.setToolTip(tip)
        self.setAccessibleName(tip)
        self.setAutoRaise(True)
        self._draw()
        theme().changed.connect(self._draw)

    def _draw(self) -> None:
        self.setIcon(icon(self._name))


def button(text: str, tip: str, pressed: Callable[[], object]) -> QPushButton:
    made = QPushButton(text)
    made.setToolTip(tip)
    made.setAutoDefault(False)
    made.clicked.connect(lambda: pressed())
    return made


def ticked(text: str) -> QCheckBox:
    box = QCheckBox(text)
    box.setChecked(True)
    return box


def paint_hint(view: QAbstractItemView, hint: str) -> None:
    """Say in an empty list what would fill it."""
    viewport: QWidget = view.viewport()
    with QPainter(viewport) as painter:
        painter.setPen(view.palette().placeholderText().color())
        flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
        painter.drawText(viewport.rect().adjusted(12, 4, -12, -4), flags, hint)
