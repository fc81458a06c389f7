"""A sortable table of values of any one kind."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from PySide6.QtCore import (
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor, QResizeEvent
from PySide6.QtWidgets import QFrame, QTableView

from atrous.app.table_model import TableModel

Row = TypeVar("Row")

# Qt asks for every role of every cell, and plain numbers compare much faster than its enums.
_TEXT, _TIP, _ALIGNMENT, _INK = (
    int(Qt.ItemDataRole[f"{name}Role"])
    for name in ("Display", "ToolTip", "TextAlignment", "Foreground")
)
_LEFT, _RIGHT = (
    int(side | Qt.AlignmentFlag.AlignVCenter)
    for side in (Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignRight)
)
POSITION = "@"  # the title of the column that numbers layers


@dataclass(frozen=True)
class Column(Generic[Row]):
    """How one column gets, sorts and shows its values."""

    title: str
    value: Callable[[Row], Any]  # what it sorts by; None leaves the cell empty, and sorts last
    sample: str  # as wide as its usual text
    text: Callable[[Any], str] | None = None  # of a number; without it, the value is text
    ink: Callable[[Row], str | None] | None = None
    stretches: bool = False
    optional: bool = False  # it gives way in a narrow table

    @property
    def alignment(self) -> int:
        return _RIGHT if self.text and self.title != POSITION else _LEFT


def _widest_text(column: Column[Row], rows: Sequence[Row]) -> str | None:
    """Text as wide as the column must be, for no number to lose a digit; None if it has none."""
    if column.text is None or not rows:
        return column.sample
    values = [value for value in map(column.value, rows) if value is not None]
    if not values:
        return None
    if isinstance(values[0], int | float):  # a tiny number may have the most digits
        values = [min(values), max(values), min(filter(None, values), key=abs, default=0)]
    return re.sub("[0-9]", "0", max([column.sample, *map(column.text, values)], key=len))


class Table(QTableView):
    """A sortable table. Rows are known by their place in the given list, however they sort."""

    chosen = Signal(list)  # by the user, the current row last
    confirmed = Signal(int)  # by Enter or a double click

    def __init__(self, name: str) -> None:
        super().__init__()
        self._columns: Sequence[Column[Any]] = ()
        self._rows: Sequence[Any] = ()
        self._widest: list[str | None] = []  # of each column
        self._order: list[int] = []
        self._describe: Callable[[int], str] = str
        self._model = TableModel(self._cell, self._header, 0, self)
        self._sorted_by: tuple[str, Qt.SortOrder] | None = None
        self._following = False
        self.setModel(self._model)
        self.setAccessibleName(name)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.setTextElideMode(Qt.TextElideMode.ElideLeft)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setAlternatingRowColors(True)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(1)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 5)
        header = self.horizontalHeader()
        header.setHighlightSections(False)
        header.setSectionsClickable(True)
        header.sectionClicked.connect(self._sort_by)
        header.sectionPressed.disconnect()  # it would select the column
        self.selectionModel().selectionChanged.connect(self._report_choice)
        self.activated.connect(self._confirm)

    def show_rows(
        self, columns: Sequence[Column[Row]], rows: Sequence[Row], describe: Callable[[int], str]
    ) -> None:
        widest = [_widest_text(column, rows) for column in columns]
        same_columns, self._widest = widest == self._widest, widest
        scrolled = self.verticalScrollBar().value()
        self._columns, self._rows, self._describe = columns, rows, describe
        self._order = self._sorted_order()
        self._model.reset(len(rows), len(columns))
        self.verticalScrollBar().setValue(scrolled)
        if not same_columns:
            self._size_columns()

    def highlight(self, numbers: Collection[int]) -> None:
        """Select these rows, and bring one into view, without a signal."""
        if set(numbers) == set(self._chosen()):
            return
        model, wanted = self._model, set(numbers)
        places = [place for place, number in enumerate(self._order) if number in wanted]
        selection, start = QItemSelection(), 0
        for end, place in enumerate(places):
            if end + 1 == len(places) or places[end + 1] != place + 1:
                last = model.index(place, len(self._columns) - 1)
                selection.select(model.index(places[start], 0), last)
                start = end + 1
        self._following = True
        flags = QItemSelectionModel.SelectionFlag
        self.selectionModel().select(selection, flags.ClearAndSelect)
        if places:
            first = model.index(places[0], 0)
            if not self.viewport().rect().contains(self.visualRect(first).center()):
                self.scrollTo(first, QTableView.ScrollHint.PositionAtCenter)
            self.selectionModel().setCurrentIndex(first, flags.NoUpdate)
        self._following = False

    def scroll_to(self, number: int) -> None:
        """Bring a row into view."""
        self.scrollTo(self._model.index(self._order.index(number), 0))

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            self._size_columns()

    def _header(self, index: int, role: int) -> Any:
        if role not in (_TEXT, _ALIGNMENT):
            return None
        column = self._columns[index]
        return column.title if role == _TEXT else column.alignment

    def _cell(self, place: int, index: int, role: int) -> Any:
        if role not in (_TEXT, _TIP, _ALIGNMENT, _INK):
            return None
        column, number = self._columns[index], self._order[place]
        if role == _TEXT:
            value = column.value(self._rows[number])
            return "" if value is None else column.text(value) if column.text else value
        if role == _INK:
            ink = column.ink and column.ink(self._rows[number])
            return QColor(ink) if ink else None
        return self._describe(number) if role == _TIP else column.alignment

    def _size_columns(self) -> None:
        columns, measure = self._columns, self.fontMetrics().horizontalAdvance
        least = self.horizontalHeader().minimumSectionSize()
        widths = [
            0 if text is None else max(measure(text) + 12, measure(column.title) + 18, least)
            for column, text in zip(columns, self._widest, strict=True)
        ]
        for index, column in reversed(list(enumerate(columns))):
            is_crowded = sum(widths) > self.viewport().width()
            hidden = not widths[index] or (column.optional and is_crowded)
            self.setColumnHidden(index, hidden)
            widths[index] *= not hidden
        elastic = sum(width for width, each in zip(widths, columns, strict=True) if each.stretches)
        factor = max(1 + (self.viewport().width() - sum(widths)) / max(elastic, 1), 0.6)
        for index, column in enumerate(columns):
            if widths[index]:
                self.setColumnWidth(index, int(widths[index] * (factor if column.stretches else 1)))

    def _sorted_order(self) -> list[int]:
        header = self.horizontalHeader()
        titles = [column.title for column in self._columns]
        if self._sorted_by is None or self._sorted_by[0] not in titles:
            header.setSortIndicatorShown(False)
            return list(range(len(self._rows)))
        index, direction = titles.index(self._sorted_by[0]), self._sorted_by[1]
        header.setSortIndicatorShown(True)
        header.setSortIndicator(index, direction)
        values = list(map(self._columns[index].value, self._rows))
        filled = [number for number, value in enumerate(values) if value is not None]
        filled.sort(key=values.__getitem__, reverse=direction == Qt.SortOrder.DescendingOrder)
        return filled + [number for number, value in enumerate(values) if value is None]

    def _sort_by(self, index: int) -> None:
        """Figures start with the largest; a second click turns the order round."""
        chosen = self._chosen()
        column = self._columns[index]
        orders = [Qt.SortOrder.AscendingOrder, Qt.SortOrder.DescendingOrder]
        first, second = orders[::-1] if column.alignment == _RIGHT else orders
        self._sorted_by = (
            column.title,
            second if self._sorted_by == (column.title, first) else first,
        )
        self.show_rows(self._columns, self._rows, self._describe)
        self.highlight(chosen)
        self.scrollToTop()

    def _chosen(self) -> list[int]:
        ranges = self.selectionModel().selection()
        places = [at for each in ranges for at in range(each.top(), each.bottom() + 1)]  # type: ignore[attr-defined]
        current = self.currentIndex().row()
        return [self._order[at] for at in sorted(set(places), key=lambda at: at == current)]

    def _report_choice(self) -> None:
        if not self._following:
            self.chosen.emit(self._chosen())

    def _confirm(self, index: QModelIndex) -> None:
        self.confirmed.emit(self._order[index.row()])
