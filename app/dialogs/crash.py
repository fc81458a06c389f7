"""What the user sees of an exception that nothing expected."""

import platform
import traceback
from importlib.metadata import version
from types import TracebackType

from PySide6.QtCore import Signal
from PySide6.QtGui import QFontDatabase, QGuiApplication
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QPlainTextEdit, QVBoxLayout, QWidget

from atrous.app.crash_log import record
from atrous.app.messages import drop_stock_icons
from atrous.app.terminal import print_details
from atrous.app.widgets import Text, button

_MOST_KEPT = 10


class CrashReporter(QDialog):
    """One dialog collects them all, and blocks nothing: a fault in painting repeats without end."""

    _raised = Signal(str)  # from any thread

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Unexpected error")
        self.resize(680, 400)
        self._seen: list[str] = []
        self.details = QPlainTextEdit(readOnly=True)
        self.details.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        copy = button("&Copy Details", "Copy the details, for a bug report", self._copy)
        buttons.addButton(copy, QDialogButtonBox.ButtonRole.ActionRole)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        layout.addWidget(Text("Atrous met an error that it did not expect.", bold=True))
        layout.addWidget(Text("The model and its history are unharmed, and can still be saved."))
        layout.addWidget(self.details)
        layout.addWidget(buttons)
        drop_stock_icons(self)
        self._raised.connect(self._show)

    def report(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        """A ``sys.excepthook``."""
        self._raised.emit("".join(traceback.format_exception(kind, error, trace)))

    def _show(self, details: str) -> None:
        if details in self._seen and self.isVisible():
            return
        print_details(details)
        record(details)
        self._seen = [*(each for each in self._seen if each != details), details][-_MOST_KEPT:]
        packages = (f"{name} {version(name)}" for name in ("atrous", "PySide6-Essentials", "numpy"))
        system = f"Python {platform.python_version()} on {platform.platform()}"
        self.details.setPlainText("\n".join([*reversed(self._seen), ", ".join(packages), system]))
        self.show()

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self.details.toPlainText())
