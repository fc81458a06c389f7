"""Starting the window, or saying why it cannot start."""

import ctypes
import gc
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atrous.app.heap import share_one_arena
from atrous.app.settings import starts_afresh
from atrous.app.signals import Terminated, on_termination
from atrous.schema import ModelError

if TYPE_CHECKING:
    from PySide6.QtWidgets import QApplication

# A frame asks for the GIL at each widget, and by default would wait 5 ms for a busy worker.
_SWITCH_SECONDS = 0.0005
_NO_DISPLAY = """\
there is no display to open the window on{detail}.
Start it from a desktop, or connect with `ssh -X`.
The commands need no display: see `atrous --help`."""
_NO_LIBRARY = """\
the window needs a system library that is missing ({detail}).
On Debian or Ubuntu, install Qt's libraries with:
  sudo apt-get install libdbus-1-3 libegl1 libfontconfig1 libgl1 libglib2.0-0 libxcb-cursor0 \\
    libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0 libxkbcommon0
The commands work without them: see `atrous --help`."""


def launch(model: Path | None, signature: str | None = None) -> int:
    """Show the window until it is closed. With no model, it opens the embedded example."""
    application = start_qt()
    from atrous.app import crash_log

    news = []
    if crash_log.last_run_crashed():
        news.append(f"Atrous crashed when it last ran. The details are in {crash_log.log_file()}")
    if starts_afresh():
        news.append("The settings are those of a newer version of Atrous, so this one has its own.")
    with crash_log.logging_crashes():
        return _run(application, model, signature, news)


def _run(
    application: "QApplication", model: Path | None, signature: str | None, news: list[str]
) -> int:
    gc.disable()  # imports leave no garbage, and Housekeeping takes over
    from PySide6.QtCore import QTimer

    from atrous.app.dialogs.crash import CrashReporter
    from atrous.app.housekeeping import Housekeeping
    from atrous.app.messages import tell
    from atrous.app.override_errors import survive_override_errors
    from atrous.app.window.main import MainWindow

    survive_override_errors()
    window = MainWindow()
    sys.excepthook = CrashReporter(window).report
    housekeeping = Housekeeping(window.profiler)

    def stop(number: int) -> None:
        """Unlike closing, this keeps the journal: unsaved edits are offered at the next start."""
        window.profiler.close()
        window.document.close(wait=False)
        application.exit(Terminated(number).status)

    # Python sees a signal only when it next runs, which the collector's timer makes sure of.
    with on_termination(lambda number: QTimer.singleShot(0, lambda: stop(number))):
        window.show()
        window.start(model, signature)
        if news:
            tell(window, "Atrous", news)
        status = application.exec()
    housekeeping.close()
    return status


def start_qt() -> "QApplication":
    share_one_arena()
    sys.setswitchinterval(_SWITCH_SECONDS)
    places = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    if sys.platform == "linux" and not any(map(os.environ.get, places)):
        raise ModelError(_NO_DISPLAY.format(detail=""))
    try:
        from PySide6.QtCore import QtMsgType, qInstallMessageHandler
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        raise ModelError(_NO_LIBRARY.format(detail=error)) from None
    said: list[str] = []

    def listen(kind: QtMsgType, _: Any, message: str) -> None:
        said.append(message)
        if kind == QtMsgType.QtFatalMsg:  # Qt aborts as soon as this returns
            print(f"atrous: {_explain_failure(said)}", file=sys.stderr, flush=True)
            os._exit(1)

    os.environ["QT_API"] = "pyside6"  # for qtawesome, if another binding is installed too
    qInstallMessageHandler(listen)
    application = QApplication(["atrous"])
    qInstallMessageHandler(None)
    application.setApplicationName("Atrous")
    application.setApplicationVersion(version("atrous"))
    application.setDesktopFileName("atrous")
    return application


def _explain_failure(said: list[str]) -> str:
    from PySide6.QtCore import QLibraryInfo

    if any("could not connect to display" in message for message in said):
        return _NO_DISPLAY.format(detail=f" (DISPLAY is '{os.environ.get('DISPLAY', '')}')")
    plugins = Path(QLibraryInfo.path(QLibraryInfo.LibraryPath.PluginsPath))
    for plugin in plugins.glob("platforms/libqxcb.so"):
        try:
            ctypes.CDLL(str(plugin))  # Qt does not say which library it missed; the loader does
        except OSError as error:
            return _NO_LIBRARY.format(detail=error)
    return "\n".join(["Qt cannot open a window:", *said]).strip()
