"""The searchable list of layers."""

import fnmatch
import itertools
from typing import Any

from PySide6.QtCore import (
    QAbstractListModel,
    QItemSelection,
    QItemSelectionModel,
    QPoint,
    QSize,
    Qt,
    Signal,
)
from PySide6.QtGui import QKeyEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QLineEdit,
    QListView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QVBoxLayout,
    QWidget,
)

from atrous.app.document import Document
from atrous.app.panels.table_model import Index
from atrous.app.theme import mix, problem_icon, theme
from atrous.app.widgets import paint_hint, short_name, tooltip
from atrous.schema import Network
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.tensors import format_shape


def shape_text(network: Network, layer: Layer) -> str:
    """The shape of a layer's result, for display."""
    info = network.info(layer.port() if layer.outputs else layer.input(0))
    return format_shape(info.shape) if info else "?"


def matches(network: Network, layer: Layer, word: str) -> bool:
    """Whether a word finds a layer: by ``@N``, ``parameter=value``, name, type or shape."""
    if word.startswith("@") and word[1:].isdigit():
        return word == f"@{network.positions[layer.id]}"
    name, is_setting, value = word.partition("=")
    if is_setting and name in parameters_of(type(layer.op)):
        return format_value(getattr(layer.op, name)).lower().startswith(value)
    if "*" in word or "?" in word:
        return fnmatch.fnmatchcase(layer.name.lower(), word)
    if word in layer.name.lower() or word in layer.op.type_name.lower():
        return True
    return word[0].isdigit() and word.replace("x", "×") in shape_text(network, layer)


class LayerModel(QAbstractListModel):
    """The layers that match the search."""

    def __init__(self, document: Document, parent: QWidget) -> None:
        super().__init__(parent)
        self.document = document
        self.layers: list[LayerId] = []
        self.rows: dict[LayerId, int] = {}

    def show(self, layers: list[LayerId]) -> None:
        if layers != self.layers:
            self.beginResetModel()
            self.layers, self.rows = layers, {layer: row for row, layer in enumerate(layers)}
            self.endResetModel()

    def layer(self, index: Index) -> Layer | None:
        return self.document.network.layers.get(self.layers[index.row()])

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.layers)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.DisplayRole and (layer := self.layer(index)):
            return short_name(layer)
        if role == Qt.ItemDataRole.ToolTipRole and (layer := self.layer(index)):
            return tooltip(f"{layer.name}\n{layer.op.type_name}".strip())
        return None


class LayerRow(QStyledItemDelegate):
    """Paints a layer's name and position, over its type and shape."""

    def __init__(self, model: LayerModel) -> None:
        super().__init__(model)
        self._model = model
        self.faults: dict[LayerId, bool] = {}  # True for a mere warning

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return QSize(100, 2 * option.fontMetrics.height() + 5)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        document, colours = self._model.document, theme().colours
        if not (layer := self._model.layer(index)):
            return
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, mix(colours.base, colours.accent, 0.22))
            painter.fillRect(option.rect.adjusted(0, 0, 3 - option.rect.width(), 0), colours.accent)
        elif layer.id in document.highlight:
            painter.fillRect(option.rect, mix(colours.base, colours.preview, 0.2))
        height = option.fontMetrics.height()
        area = option.rect.adjusted(8, 2, -6, -2)
        upper, lower = area.adjusted(0, 0, 0, -height), area.adjusted(0, height, 0, 0)
        if layer.id in self.faults:
            mark = problem_icon(self.faults[layer.id])
            mark.paint(painter, upper.left(), upper.top(), height, height)
            upper.setLeft(upper.left() + height + 3)
        position = f"@{document.network.positions.get(layer.id, '')}"
        lines = (
            (upper, index.data(), position, colours.text, Qt.TextElideMode.ElideLeft),
            (lower, layer.op.type_name, shape_text(document.network, layer), colours.muted, None),
        )
        for line, left, right, colour, elision in lines:
            metrics = painter.fontMetrics()
            room = line.width() - metrics.horizontalAdvance(right) - 8
            painter.setPen(colour)
            shown = metrics.elidedText(left, elision or Qt.TextElideMode.ElideRight, room)
            painter.drawText(line, Qt.TextFlag.TextSingleLine, shown)
            font = painter.font()
            font.setPointSizeF(option.font.pointSizeF() * 0.9)
            painter.setFont(font)
            painter.setPen(colours.muted)
            painter.drawText(line, Qt.AlignmentFlag.AlignRight, right)
        painter.restore()


class LayerView(QListView):
    """The list itself, with a hint while it is empty."""

    hint = ""

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.model().rowCount():
            paint_hint(self, self.hint)


class LayerList(QWidget):
    """The search field and the list of layers."""

    chosen = Signal(object)  # a LayerId that the user picked here
    activated = Signal()
    menu_requested = Signal(QPoint)  # on the screen

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self._following = False
        self.search = QLineEdit(
            placeholderText="Search: name, type, stride=2", clearButtonEnabled=True
        )
        self.search.setAccessibleName("Search the layers")
        self.search.setToolTip(
            "Part of a name, type or shape, a pattern with *, a position such as @12, or a "
            "parameter such as dilation=2.\nEnter goes to the next match; Ctrl+Enter takes all."
        )
        self.model = LayerModel(document, self)
        self._row = LayerRow(self.model)
        self.view = LayerView()
        self.view.setAccessibleName("Layers")
        self.view.setModel(self.model)
        self.view.setItemDelegate(self._row)
        self.view.setUniformItemSizes(True)
        self.view.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 2, 0, 0)
        layout.setSpacing(4)
        layout.addWidget(self.search)
        layout.addWidget(self.view)
        self.setFocusProxy(self.search)

        self.search.textChanged.connect(self._fill)
        self.view.selectionModel().selectionChanged.connect(self._share_selection)
        self.view.activated.connect(self.activated)
        self.view.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.view.customContextMenuRequested.connect(self._ask_for_menu)
        document.opened.connect(self.search.clear)
        document.changed.connect(self._fill)
        document.problems_changed.connect(self._mark_faults)
        document.selection_changed.connect(self._follow_selection)
        document.highlight_changed.connect(self.view.viewport().update)
        self._fill()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """The keys that the search field leaves."""
        if event.key() == Qt.Key.Key_Escape:
            self.search.clear()
        elif not self.search.hasFocus() or not self.model.layers:
            super().keyPressEvent(event)
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
                self._document.select(self.model.layers)
            else:
                self._go_to_match(
                    -1 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1
                )
        elif event.key() in (Qt.Key.Key_Down, Qt.Key.Key_Up):
            self._go_to_match(1 if event.key() == Qt.Key.Key_Down else -1)
        else:
            super().keyPressEvent(event)

    def _ask_for_menu(self, where: QPoint) -> None:
        self.menu_requested.emit(self.view.viewport().mapToGlobal(where))

    def _go_to_match(self, direction: int) -> None:
        current = self._document.current
        row = self.model.rows.get(current.id) if current else None
        layer = self.model.layers[0 if row is None else (row + direction) % len(self.model.layers)]
        self._document.select([layer])
        self.chosen.emit(layer)

    def _fill(self) -> None:
        network, words = self._document.network, self.search.text().lower().split()
        found = (
            layer.id
            for layer in network.listed
            if not words or all(matches(network, layer, word) for word in words)
        )
        self.view.hint = "No layer matches." if words else "No layers yet: choose Layer ▸ Add."
        self.model.show(list(found))
        self._follow_selection()
        self.view.viewport().update()

    def _mark_faults(self) -> None:
        errors_last = sorted(self._document.problems, key=lambda problem: not problem.warning)
        self._row.faults = {problem.layer: problem.warning for problem in errors_last}
        self.view.viewport().update()

    def _follow_selection(self) -> None:
        if self._following:
            return
        rows = [
            self.model.rows[each] for each in self._document.selection if each in self.model.rows
        ]
        selection = QItemSelection()
        for _, run in itertools.groupby(enumerate(sorted(rows)), lambda pair: pair[1] - pair[0]):
            adjacent = [row for _, row in run]
            selection.select(self.model.index(adjacent[0]), self.model.index(adjacent[-1]))
        flag, model = QItemSelectionModel.SelectionFlag, self.view.selectionModel()
        self._following = True
        model.select(selection, flag.ClearAndSelect)
        if rows:
            model.setCurrentIndex(self.model.index(rows[-1]), flag.NoUpdate)
        self._following = False

    def _share_selection(self) -> None:
        if self._following:
            return
        current = self.view.currentIndex().row()
        rows = (index.row() for index in self.view.selectedIndexes())
        layers = [self.model.layers[row] for row in sorted(rows, key=lambda row: row == current)]
        self._following = True
        self._document.select(layers)
        self._following = False
        if layers:
            self.chosen.emit(layers[-1])
