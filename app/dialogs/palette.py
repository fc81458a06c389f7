"""The searchable palette of layers to add."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QLineEdit,
    QListWidget,
    QVBoxLayout,
    QWidget,
)

from atrous.app.widgets import Text
from atrous.schema.edits.palette import palette

_LIST_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)
_COMMONEST = ("Convolution2d", "DepthwiseConvolution2d", "ReLu", "ReLu6", "MaxPool", "Add")


def search_palette(text: str) -> list[str]:
    """The exact name first, then names that start with the text, hold it, or only speak of it."""
    wanted = text.lower().strip()

    def rank(name: str) -> tuple[bool, ...]:
        plain = name.lower()
        return (
            plain != wanted,
            not plain.startswith(wanted),
            wanted not in plain,
            name not in _COMMONEST,
        )

    found = (
        name
        for name, entry in palette().items()
        if all(word in f"{name} {entry.summary}".lower() for word in wanted.split())
    )
    return sorted(found, key=rank)


class PaletteDialog(QDialog):
    """A searchable list of the layers that can be added."""

    def __init__(self, parent: QWidget, title: str, place: str, chosen: Callable[[str], object]):
        super().__init__(parent)
        self.setWindowTitle(title)
        self.resize(420, 460)
        self.search = QLineEdit(placeholderText="Search: conv, pool, relu…")
        self.kinds = QListWidget()
        self.summary = Text(muted=True)
        self.summary.setFixedHeight(3 * self.fontMetrics().lineSpacing())
        self.summary.setAlignment(Qt.AlignmentFlag.AlignTop)
        standard = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(standard.Ok | standard.Cancel)
        self._ok = buttons.button(standard.Ok)
        self._ok.setText(title.split()[0])
        column = QVBoxLayout(self)
        for widget in (Text(place), self.search, self.kinds, self.summary, buttons):
            column.addWidget(widget)
        self.search.textChanged.connect(self._fill)
        self.kinds.currentTextChanged.connect(self._describe)
        self.kinds.itemDoubleClicked.connect(self.accept)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.accepted.connect(lambda: chosen(self.kinds.currentItem().text()))
        self._fill()
        self.search.setFocus()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in _LIST_KEYS:
            self.kinds.keyPressEvent(event)
        else:
            super().keyPressEvent(event)

    def _fill(self) -> None:
        self.kinds.clear()
        self.kinds.addItems(search_palette(self.search.text()))
        self.kinds.setCurrentRow(0)
        self._ok.setEnabled(self.kinds.count() > 0)

    def _describe(self, name: str) -> None:
        self.summary.setText(palette()[name].summary if name else "No layer type matches.")
