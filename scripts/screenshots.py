"""Remakes the pictures under docs/images/, from the embedded example.

Usage: python scripts/screenshots.py [FOLDER]
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

from PySide6.QtCore import QPoint
from PySide6.QtGui import QColor, QPainter
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QWidget

from atrous.app.launch import start_qt
from atrous.app.theme import theme
from atrous.app.window.main import MainWindow
from atrous.engine.profiling import Limits
from atrous.schema.edits.commands import SetInputShapes
from atrous.schema.ir.selection import find_layer

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"


def settle(window: MainWindow) -> None:
    QTest.qWait(200)
    while window.document.jobs.busy or window.profiler.busy:
        QApplication.processEvents()
        time.sleep(0.02)
    QTest.qWait(200)


def shoot(window: MainWindow, path: Path, dialog: QWidget | None = None) -> None:
    settle(window)
    picture = window.grab()
    if dialog:
        corner = QPoint(window.width() - dialog.width() - 24, 110)
        with QPainter(picture) as painter:
            painter.drawPixmap(corner, dialog.grab())
            painter.setPen(QColor(theme().colours.muted))
            painter.drawRect(dialog.rect().translated(corner))
    picture.save(str(path))
    print(path)


def select(window: MainWindow, name: str) -> None:
    layer = find_layer(window.document.network, name).id
    window.document.select([layer])
    window.graph.jump_to(layer)


def walk(window: MainWindow, folder: Path) -> None:
    window.profiler.set_threads(1)  # the steadiest times
    window.start(None)
    settle(window)
    select(window, "block3/depthwise")
    window.commands["rewrite.output_stride"].trigger()
    assert window.rewrite
    shoot(window, folder / "rewrite.png", window.rewrite)
    window.rewrite.accept()
    settle(window)

    window.commands["file.export"].trigger()
    export = QApplication.activeModalWidget()
    export.path.setText("backbone.tflite")
    export.export_button.click()
    settle(window)
    export.grab().save(str(folder / "export.png"))
    export.close()

    theme().set_mode("dark")
    window.arrangement.reveal("Outputs")
    window.inspector.weights.images.click()
    shoot(window, folder / "window-dark.png")

    theme().set_mode("light")
    window.document.apply(SetInputShapes(("1,192,192,3",)))
    window.arrangement.reveal("Problems")
    select(window, "upsample")
    shoot(window, folder / "problems.png")


def loop(window: MainWindow, folder: Path) -> None:
    """The walk of docs/walk.md, to where the best candidate is applied. It needs Vela."""
    window.document.go_to(0)
    window.profiler.set_backend("ethos-u")
    window.profiler.set_limits(Limits(memory_bytes=200 * 1024))
    window.commands["rewrite.fit"].trigger()
    settle(window)
    panel = window.panels["Fit"]
    panel.best_button.click()
    settle(window)
    select(window, "block3/depthwise")
    shoot(window, folder / "window.png")


def main() -> None:
    folder = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else IMAGES
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        os.environ["ATROUS_HOME"] = home
        application = start_qt()
        window = MainWindow()
        theme().set_mode("light")
        window.resize(1440, 900)
        window.show()
        application.processEvents()
        window.arrangement.reset()
        walk(window, folder)
        loop(window, folder)
        window.close_without_asking()


if __name__ == "__main__":
    main()
