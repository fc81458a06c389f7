"""The titled groups of rows that the inspector is made of."""

from collections.abc import Mapping

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFormLayout, QLabel, QVBoxLayout, QWidget

from atrous.app.widgets import Text

_CAPTION = "Depth multiplier"  # the widest that is common; all sections line up on it


class Section(QWidget):
    """A part of the inspector: a heading over a form."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.heading = Text(title, bold=True)
        self.form = QFormLayout()
        self.form.setVerticalSpacing(4)
        self.form.setHorizontalSpacing(8)
        self.form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 6, 0, 0)
        self.column.setSpacing(5)
        self.column.addWidget(self.heading)
        self.column.addLayout(self.form)
        self.heading.setVisible(bool(title))

    def add_row(self, caption: str, widget: QWidget) -> QLabel:
        label = Text(caption, muted=True)
        label.setTextInteractionFlags(Qt.TextInteractionFlag.NoTextInteraction)
        label.setWordWrap(" " in caption and len(caption) > len(_CAPTION))
        label.setFixedWidth(label.fontMetrics().horizontalAdvance(_CAPTION) + 2)
        self.form.addRow(label, widget)
        return label

    def clear(self) -> None:
        """Later, since it may be one of these widgets whose signal led here."""
        while self.form.rowCount():
            row = self.form.takeRow(0)
            for item in (row.labelItem, row.fieldItem):
                if item and (widget := item.widget()):
                    widget.blockSignals(True)
                    widget.hide()
                    widget.deleteLater()


class Facts(Section):
    """Rows that are only read."""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self.values: dict[str, Text] = {}

    def show_facts(self, facts: Mapping[str, str]) -> None:
        stated = {caption: value for caption, value in facts.items() if value}
        if list(stated) != list(self.values):
            self.clear()
            self.values = {caption: Text() for caption in stated}
            for caption, label in self.values.items():
                self.add_row(caption, label)
        for caption, value in stated.items():
            self.values[caption].setText(value)
        self.setVisible(bool(stated))
