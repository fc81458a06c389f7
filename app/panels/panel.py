"""What all the profiler's panels have: a row of controls, a hint when empty, and image export."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import (
    QHBoxLayout,
    QSizePolicy,
    QSplitter,
    QStackedLayout,
    QVBoxLayout,
    QWidget,
)

from atrous.app.graph.images import save_png
from atrous.app.inspector.fixes import with_brief_names
from atrous.app.messages import choose_to_save
from atrous.app.profiler import Profiler
from atrous.app.theme import theme
from atrous.app.widgets import IconButton, Line, Text
from atrous.schema.errors import ModelError

_LAG_MS = 15  # the graph repaints first, so that one long frame becomes two short ones


class Panel(QWidget):
    """A profiler's panel. Subclasses ``build`` it when first shown, and ``refresh`` it if stale."""

    title: ClassVar[str]

    def __init__(self, profiler: Profiler) -> None:
        super().__init__()
        self.profiler, self.document = profiler, profiler.document
        self.setAccessibleName(self.title)
        self.summary = Line()
        self.hint = Text(muted=True)
        self.hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.hint.setMargin(12)
        self.hint.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.content: QWidget | None = None
        self._stale = True
        self._soon = QTimer(self, singleShot=True, interval=_LAG_MS)
        self._soon.timeout.connect(self._catch_up)
        self._export = IconButton("image-outline", "Save this panel as an image")
        self._export.clicked.connect(self.ask_to_export)
        self._controls = QHBoxLayout()
        self._controls.setContentsMargins(6, 3, 4, 3)
        self._controls.setSpacing(6)
        self._controls.addWidget(self.summary, 1)
        self._controls.addWidget(self._export)
        self._pages = QStackedLayout()
        self._pages.addWidget(self.hint)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addLayout(self._controls)
        column.addLayout(self._pages, 1)
        theme().changed.connect(self.invalidate)
        self.document.selection_changed.connect(self._follow_selection)

    def build(self) -> QWidget:
        raise NotImplementedError

    def refresh(self) -> None:
        """Call ``show_content`` or ``show_hint``."""
        raise NotImplementedError

    def mark_selection(self) -> None:
        """Pick out the document's selection in what is shown."""

    @property
    def is_empty(self) -> bool:
        return self._pages.currentWidget() is self.hint

    @property
    def is_behind(self) -> bool:
        return self._soon.isActive()

    def add_controls(self, *widgets: QWidget) -> None:
        for widget in widgets:
            self._controls.insertWidget(self._controls.indexOf(self.summary), widget)

    def show_hint(self, text: str, summary: str = "") -> None:
        self.hint.setText(text)
        self.summary.setText(summary)
        self._pages.setCurrentWidget(self.hint)
        self._export.setEnabled(False)

    def show_content(self, summary: str) -> None:
        self.summary.setText(summary)
        self._pages.setCurrentIndex(1)
        self._export.setEnabled(True)
        self.mark_selection()

    def invalidate(self) -> None:
        self._stale = True
        self._catch_up_soon()

    def export_image(self, path: Path) -> None:
        """Save what the panel shows as a PNG, or raise ModelError."""
        self._catch_up()
        save_png(self.grab().toImage(), path)

    def ask_to_export(self) -> None:
        def write(path: Path, _: str) -> None:
            try:
                self.export_image(path)
            except ModelError as error:
                self.document.jobs.failed.emit(str(error))
            else:
                self.document.notice.emit(f"Saved {path.name}")

        name = f"{Path(self.document.name).stem}-{self.title.lower()}"
        choose_to_save(self, "Save Panel as Image", name, {"PNG picture": ".png"}, write)

    def showEvent(self, event: QShowEvent) -> None:
        self._catch_up_soon()

    def _catch_up(self) -> None:
        if self.content is None:
            self.content = self.build()
            self._pages.addWidget(self.content)
        if self._stale:
            self._stale = False
            self.refresh()
        elif not self.is_empty:
            self.mark_selection()

    def _catch_up_soon(self) -> None:
        if self.isVisible() and not self.is_behind:
            self._soon.start()

    def _follow_selection(self) -> None:
        if self.isVisible() and not self.is_empty:
            self.mark_selection()


def side_by_side(widgets: Sequence[QWidget], shares: Sequence[int]) -> QSplitter:
    """The widgets in a row, with these shares of its width."""
    splitter = QSplitter()
    for widget in widgets:
        widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        splitter.addWidget(widget)
    splitter.setSizes([1000 * share for share in shares])
    splitter.setMinimumHeight(80)
    return splitter


def no_result_hint(profiler: Profiler, purpose: str) -> str:
    """What an empty panel says."""
    if profiler.obstacle:
        reason = with_brief_names(profiler.document.network, profiler.obstacle)
        return f"The network cannot run yet: {reason}"
    if profiler.busy:
        return "Measuring…"
    return f"Press Profile, or turn on Live, to see {purpose}."
