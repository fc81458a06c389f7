"""The searchable list of layers, as the tree of blocks that the graph has."""

import fnmatch
import itertools
from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import (
    QAbstractListModel,
    QItemSelection,
    QItemSelectionModel,
    QPoint,
    QPointF,
    QSize,
    Qt,
    Signal,
)
from PySide6.QtGui import QKeyEvent, QMouseEvent, QPainter, QPaintEvent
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
from atrous.app.graph.folding import Folding
from atrous.app.graph.picture import block_caption, paint_arrow
from atrous.app.table_model import Index
from atrous.app.theme import mix, problem_icon, theme
from atrous.app.widgets import paint_hint, short_name, tooltip
from atrous.schema import Network
from atrous.schema.drawing.captions import one_line, title
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.layers.parameters import format_value, parameters_of
from atrous.schema.tensors import format_shape

_INDENT = 12  # pixels for each block around a row
_Row = LayerId | str  # a layer, or the name of a block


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
    if any(word in text.lower() for text in (layer.name, layer.op.type_name, title(layer.op))):
        return True
    return word[0].isdigit() and word.replace("x", "×") in shape_text(network, layer)


class LayerModel(QAbstractListModel):
    """The layers that match the search or, without one, the rows of the tree that are on show."""

    def __init__(self, document: Document, folding: Folding, parent: QWidget) -> None:
        super().__init__(parent)
        self.document, self.folding = document, folding
        self.items: list[_Row] = []
        self.rows: dict[_Row, int] = {}
        self.depths: dict[_Row, int] = {}

    def show(self, depths: dict[_Row, int]) -> None:
        """These rows, each with the number of blocks around it."""
        self.depths = depths
        if (items := list(depths)) != self.items:
            self.beginResetModel()
            self.items, self.rows = items, {item: row for row, item in enumerate(items)}
            self.endResetModel()

    def tree(self) -> dict[_Row, int]:
        """Each block on show, followed by its contents if it is open."""
        outline, closed = self.folding.outline, self.folding.closed
        contents: dict[str, dict[_Row, None]] = {"": {}}
        for layer in self.document.network.listed:
            holder = ""
            for name in outline.path_to(layer.id):
                contents[holder][name] = None
                if name in closed:
                    break
                contents.setdefault(holder := name, {})
            else:
                contents[holder][layer.id] = None
        rows: dict[_Row, int] = {}

        def add(holder: str, depth: int) -> None:
            for item in contents.get(holder, ()):
                rows[item] = depth
                if isinstance(item, str):
                    add(item, depth + 1)

        add("", 0)
        return rows

    def block(self, index: Index) -> str | None:
        item = self.items[index.row()] if index.isValid() else None
        return item if isinstance(item, str) and item in self.folding.outline.members else None

    def layer(self, index: Index) -> Layer | None:
        item = self.items[index.row()]
        return None if isinstance(item, str) else self.document.network.layers.get(item)

    def layers_in(self, item: _Row) -> Sequence[LayerId]:
        return self.folding.outline.members.get(item, ()) if isinstance(item, str) else [item]

    def row_for(self, layer_id: LayerId) -> int | None:
        """A layer's row, or that of the closed block that hides it."""
        ways: list[_Row] = [layer_id, *reversed(self.folding.outline.path_to(layer_id))]
        return next((self.rows[each] for each in ways if each in self.rows), None)

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.items)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        block, layer = self.block(index), self.layer(index)
        if role == Qt.ItemDataRole.DisplayRole and block:
            return one_line(self.folding.outline.tree.blocks[block].title)
        if role == Qt.ItemDataRole.DisplayRole and layer:
            return short_name(layer)
        if role == Qt.ItemDataRole.ToolTipRole and block:
            return tooltip(block)
        if role == Qt.ItemDataRole.ToolTipRole and layer:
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
        model, colours = self._model, theme().colours
        document, network, item = model.document, model.document.network, model.items[index.row()]
        if block := model.block(index):
            _, detail, figure, _ = block_caption(network, model.folding.outline, block)
        elif layer := model.layer(index):
            detail, figure = title(layer.op), shape_text(network, layer)
        else:
            return
        layers = model.layers_in(item)
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, mix(colours.base, colours.accent, 0.22))
            painter.fillRect(option.rect.adjusted(0, 0, 3 - option.rect.width(), 0), colours.accent)
        elif not document.highlight.isdisjoint(layers):
            painter.fillRect(option.rect, mix(colours.base, colours.preview, 0.2))
        height = option.fontMetrics.height()
        area = option.rect.adjusted(8 + _INDENT * model.depths[item], 2, -6, -2)
        if block:
            centre = QPointF(area.left() + 3, area.top() + height / 2)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            paint_arrow(painter, centre, is_open=block not in model.folding.closed)
            area.setLeft(area.left() + _INDENT)
        upper, lower = area.adjusted(0, 0, 0, -height), area.adjusted(0, height, 0, 0)
        if faults := [self.faults[each] for each in layers if each in self.faults]:
            problem_icon(all(faults)).paint(painter, upper.left(), upper.top(), height, height)
            upper.setLeft(upper.left() + height + 3)
        position = f"@{network.positions.get(layers[0], '')}"
        lines = (
            (upper, index.data(), position, colours.text, Qt.TextElideMode.ElideLeft),
            (lower, detail, figure, colours.muted, None),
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

    def __init__(self, rows: LayerModel) -> None:
        super().__init__()
        self._rows = rows
        self.setModel(rows)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        block = self._rows.block(self.indexAt(event.position().toPoint()))
        if block and event.position().x() < 8 + _INDENT * (self._rows.depths[block] + 1):
            self._rows.folding.toggle(block)
        else:
            super().mousePressEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        block, folding = self._rows.block(self.currentIndex()), self._rows.folding
        if block and event.key() == (
            Qt.Key.Key_Right if block in folding.closed else Qt.Key.Key_Left
        ):
            folding.toggle(block)
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.model().rowCount():
            paint_hint(self, self.hint)


class LayerList(QWidget):
    """The search field and the list of layers."""

    chosen = Signal(object)  # a LayerId that the user picked here
    activated = Signal()
    menu_requested = Signal(QPoint)  # on the screen

    def __init__(self, document: Document, folding: Folding) -> None:
        super().__init__()
        self._document = document
        self._following = False
        self._matches: list[LayerId] = []
        self.search = QLineEdit(
            placeholderText="Search: name, type, stride=2", clearButtonEnabled=True
        )
        self.search.setAccessibleName("Search the layers")
        self.search.setToolTip(
            "Part of a name, type or shape, a pattern with *, a position such as @12, or a "
            "parameter such as dilation=2.\nEnter goes to the next match; Ctrl+Enter takes all."
        )
        self.model = LayerModel(document, folding, self)
        self._row = LayerRow(self.model)
        self.view = LayerView(self.model)
        self.view.setAccessibleName("Layers")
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
        self.view.activated.connect(self._activate)
        self.view.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.view.customContextMenuRequested.connect(self._ask_for_menu)
        document.opened.connect(self.search.clear)
        # Undo is then for the edit, and no longer for what was typed here.
        document.changed.connect(lambda: self.search.setModified(False))
        document.opened.connect(self.view.scrollToTop)
        folding.changed.connect(self._fill)
        document.changed.connect(self._fill)
        document.problems_changed.connect(self._mark_faults)
        document.selection_changed.connect(self._follow_selection)
        document.highlight_changed.connect(self.view.viewport().update)
        self._fill()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """The keys that the search field leaves."""
        if event.key() == Qt.Key.Key_Escape:
            self.search.clear()
        elif not self.search.hasFocus() or not self._matches:
            super().keyPressEvent(event)
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
                self._document.select(self._matches)
            else:
                self._go_to_match(
                    -1 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1
                )
        elif event.key() in (Qt.Key.Key_Down, Qt.Key.Key_Up):
            self._go_to_match(1 if event.key() == Qt.Key.Key_Down else -1)
        else:
            super().keyPressEvent(event)

    def _activate(self, index: Index) -> None:
        if block := self.model.block(index):
            self.model.folding.toggle(block)
        else:
            self.activated.emit()

    def _ask_for_menu(self, where: QPoint) -> None:
        self.menu_requested.emit(self.view.viewport().mapToGlobal(where))

    def _go_to_match(self, direction: int) -> None:
        current = self._document.current
        found = self._matches
        place = found.index(current.id) + direction if current and current.id in found else 0
        layer = found[place % len(found)]
        self._document.select([layer])
        self.chosen.emit(layer)

    def _fill(self) -> None:
        network, words = self._document.network, self.search.text().lower().split()
        self._matches = [
            layer.id
            for layer in network.listed
            if not words or all(matches(network, layer, word) for word in words)
        ]
        self.view.hint = "No layer matches." if words else "No layers yet: choose Layer ▸ Add."
        self.model.show(dict.fromkeys(self._matches, 0) if words else self.model.tree())
        self._follow_selection()
        self.view.viewport().update()

    def _mark_faults(self) -> None:
        errors_last = sorted(self._document.problems, key=lambda problem: not problem.warning)
        self._row.faults = {problem.layer: problem.warning for problem in errors_last}
        self.view.viewport().update()

    def _follow_selection(self) -> None:
        if self._following:
            return
        chosen, tree = set(self._document.selection), self.model
        found = (row for row in map(tree.row_for, self._document.selection) if row is not None)
        rows = list(dict.fromkeys(found))
        # An open block that is selected as a whole is the current row, so that Left closes it.
        around = tree.folding.outline.path_to(self._document.selection[0]) if chosen else ()
        rows += [
            tree.rows[name]
            for name in around
            if name in tree.rows
            and tree.rows[name] not in rows
            and chosen == set(tree.layers_in(name))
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
        items = [self.model.items[row] for row in sorted(rows, key=lambda row: row == current)]
        layers = [layer for item in items for layer in self.model.layers_in(item)]
        self._following = True
        self._document.select(layers)
        self._following = False
        if layers:
            self.chosen.emit(self.model.layers_in(items[-1])[0])
