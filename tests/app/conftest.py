"""Every window test gets its own settings, and must leave no thread behind.

pytest-qt fails a test for any exception in a slot or an event handler.
"""

import gc
import threading

import pytest
from PySide6.QtCore import QCoreApplication, QEvent

from atrous.app.document import Document
from atrous.app.settings import remember
from atrous.app.theme import theme
from atrous.app.window.main import MainWindow
from support.driving import Driver
from support.networks import small_classifier


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("ATROUS_HOME", str(folder))
    return folder


@pytest.fixture
def gui(qtbot):
    """As in the application, garbage is collected on the GUI thread alone: it holds Qt objects."""
    theme().set_mode("light")
    gc.disable()
    yield
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    gc.enable()
    gc.collect(1)
    left = [each.name for each in threading.enumerate() if each.name.startswith("atrous")]
    assert not left, f"threads left running: {left}"


@pytest.fixture
def document(gui):
    """A small classifier; `document.open(network)` shows another."""
    document = Document(small_classifier())
    yield document
    document.close()


@pytest.fixture
def open_window(gui):
    """Makes empty windows, which do not profile until they are asked to."""
    made = []

    def make():
        remember(live=False)
        made.append(window := MainWindow())
        window.resize(1280, 720)
        window.show()
        return window

    yield make
    for window in made:
        window.close_without_asking()
        window.document.close()
        window.deleteLater()


@pytest.fixture
def window(open_window):
    """With the small classifier, which has no file."""
    window = open_window()
    window.document.open(small_classifier())
    return window


@pytest.fixture
def user(window):
    driver = Driver(window)
    driver.settle()
    return driver
