"""What each view of the Accuracy panel provides."""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QHBoxLayout, QWidget

from atrous.app.document import Document
from atrous.app.jobs import Job
from atrous.app.panels.tensors.sides import Sides

NOTHING_TO_COMPARE = (
    "Nothing differs from the baseline yet. Make an edit, or choose another file or backend "
    "to compare with, to see {}."
)


class TensorView(QWidget):
    """A view of values. Its ``work`` runs on a worker when the sides or ``question`` change."""

    title: ClassVar[str]
    changed = Signal()  # by one of its own controls

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.document = document
        self.controls: list[QWidget] = []  # for the panel's header
        self.row = QHBoxLayout(self)
        self.row.setContentsMargins(0, 0, 0, 0)

    def question(self) -> Hashable:
        return None

    def missing(self, sides: Sides) -> str:
        """What the user has to do before there is anything to show."""
        return ""

    def work(self, sides: Sides) -> Callable[[Job], Any]:
        raise NotImplementedError

    def present(self, answer: Any) -> str:
        """Show what ``work`` returned, and sum it up in a line."""
        raise NotImplementedError

    def meanwhile(self, summary: str) -> str:
        """The summary while the next answer is worked out, from the last one."""
        return f"Running… Before: {summary}"

    def mark_selection(self) -> None:
        """Pick out the document's selection."""
