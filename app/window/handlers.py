"""Handlers of actions that ask for a file or show something, and leave the rest to a view."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from atrous.app.dialogs.keys import KeysDialog
from atrous.app.messages import choose_to_open, choose_to_save, file_filter, present, tell
from atrous.app.panels.panel import Panel
from atrous.app.window.desktop import install_desktop_entry
from atrous.schema import ModelError

if TYPE_CHECKING:
    from atrous.app.window.main import MainWindow

_IMAGES = {"PNG picture": ".png", "SVG drawing": ".svg"}
_REPORTS = {"Web page": ".html", "Table": ".csv", "Chrome trace": ".json"}


def find_layer(window: "MainWindow") -> None:
    """Go to the search field."""
    window.arrangement.reveal("Layers", focus=True)
    window.layers.search.selectAll()


def rename(window: "MainWindow") -> None:
    """Go to the selected layer's name."""
    window.arrangement.reveal("Inspector")
    window.inspector.focus_name()


def export_graph(window: "MainWindow") -> None:
    """Ask for a file, and draw the graph into it."""

    def write(path: Path, _: str) -> None:
        _attempt(window, lambda: window.graph.export_image(path), f"Saved {path.name}")

    choose_to_save(window, "Export Graph", Path(window.document.name).stem, _IMAGES, write)


def export_panel(window: "MainWindow") -> None:
    """Save a picture of the panel in sight."""
    if isinstance(panel := window.arrangement.tabs.panel, Panel):
        panel.ask_to_export()


def import_profile(window: "MainWindow") -> None:
    """Ask for another runtime's profile, and show it."""
    kinds = [file_filter("Profiles", [".json", ".txt", ".csv", ".log"])]
    choose_to_open(window, "Import Profile", kinds, window.profiler.import_profile)


def save_report(window: "MainWindow") -> None:
    """Ask for a file, and write the timings to it."""
    name, write = f"{Path(window.document.name).stem}-profile", window.profiler.save_report
    choose_to_save(window, "Save Report", name, _REPORTS, lambda path, _: write(path))


def show_keys(window: "MainWindow") -> None:
    """Show the keyboard shortcuts."""
    present(KeysDialog(window, window.commands))


def add_to_desktop(window: "MainWindow") -> None:
    """Add Atrous to the desktop's menu."""
    _attempt(window, install_desktop_entry, "Atrous is in the applications menu now")


def about(window: "MainWindow") -> None:
    """Show the version."""
    lines = [
        f"Atrous {version('atrous')}: an editor and profiler for inference networks.",
        "MIT licence. Built on Qt for Python (LGPL), with Material Design Icons (Apache 2.0).",
    ]
    tell(window, "About Atrous", lines).setIconPixmap(window.windowIcon().pixmap(64))


def _attempt(window: "MainWindow", work: Callable[[], object], success: str) -> None:
    try:
        work()
    except ModelError as error:
        window.document.jobs.failed.emit(str(error))
    else:
        window.document.notice.emit(success)
