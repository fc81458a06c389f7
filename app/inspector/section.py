"""The titled groups of rows that the inspector is made of."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QFormLayout, QVBoxLayout, QWidget

from atrous.app.widgets import Text

_CAPTION = "Depth multiplier"  # the widest that is common; all sections line up on it


class Caption(Text):
    """The words beside a field or a fact."""

    def __init__(self) -> None:
        super().__init__(muted=True)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.NoTextInteraction)
        self.setFixedWidth(self.fontMetrics().horizontalAdvance(_CAPTION) + 2)

    def setText(self, text: str) -> None:
        if text != self.text():
            first = text.partition("\n")[0]
            self.setWordWrap(" " in first and len(first) > len(_CAPTION))
            super().setText(text)


class Row(NamedTuple):
    """A line of a form."""

    caption: Caption
    widget: QWidget

    def set_visible(self, visible: bool) -> None:
        for each in self:
            each.setVisible(visible)


class Section(QWidget):
    """A part of the inspector: a heading over a form."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.heading = Text(title, bold=True)
        self.form = QFormLayout()
        self._rows: Sequence[Row] = ()
        self.form.setVerticalSpacing(4)
        self.form.setHorizontalSpacing(8)
        self.form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 6, 0, 0)
        self.column.setSpacing(5)
        self.column.addWidget(self.heading)
        self.column.addLayout(self.form)
        self.heading.setVisible(bool(title))

    def show_rows(self, rows: Sequence[Row]) -> None:
        """Put these in the form, and hide the section: each would lay out all that is on show."""
        with ExitStack() as quiet:
            for row in self._rows:  # one that loses the focus would report what was half typed
                quiet.enter_context(QSignalBlocker(row.widget))
            self.hide()
        for row in self._rows:
            for each in row:  # an item left alive would keep a later one's height from updating
                self.form.removeWidget(each)
            self.form.removeRow(0)
            row.set_visible(False)
        self._rows = rows
        for row in rows:
            self.form.addRow(*row)
            row.set_visible(True)

    def new_row(self, widget: QWidget) -> Row:
        """A row that is not on show yet. Rows are slow to make, so sections keep theirs."""
        row = Row(Caption(), widget)
        for each in row:
            each.setParent(self)
            each.hide()
            each.ensurePolished()
        return row


class Facts(Section):
    """Rows that are only read."""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self.values: dict[str, Text] = {}
        self._stock: list[tuple[Row, Text]] = []

    def show_facts(self, facts: Mapping[str, str]) -> None:
        stated = {caption: value for caption, value in facts.items() if value}
        while len(self._stock) < len(stated):
            self._stock.append((self.new_row(text := Text()), text))
        if len(stated) != len(self.values):
            self.show_rows([row for row, _ in self._stock[: len(stated)]])
        self.values = {}
        for (caption, value), (row, text) in zip(stated.items(), self._stock, strict=False):
            row.caption.setText(caption)
            text.setText(value)
            self.values[caption] = text
        self.setVisible(bool(stated))
