import os
import subprocess
import sys

import pytest

from atrous.app.crash_log import last_run_crashed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux's displays")


def start(**environment):
    places = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    kept = {name: value for name, value in os.environ.items() if name not in places}
    command = [sys.executable, "-m", "atrous.app"]
    done = subprocess.run(
        command, env=kept | environment, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize("environment", [{}, {"QT_QPA_PLATFORM": "xcb"}], ids=["none", "xcb"])
def test_with_no_display_it_says_what_to_do(environment):
    assert "no display" in start(**environment)


@pytest.mark.parametrize("library", ["libEGL.so.1", "libxcb-cursor.so.0"])
def test_a_library_that_does_not_load_is_named(tmp_path, library):
    (tmp_path / library).touch()
    message = start(QT_QPA_PLATFORM="xcb", LD_LIBRARY_PATH=str(tmp_path))
    assert "apt-get install" in message
    assert library in message


_ENDING_BY = """
import ctypes, sys
from PySide6.QtCore import QTimer, qFatal
from PySide6.QtWidgets import QApplication, QMessageBox
from atrous.app.launch import launch
from atrous.app.panels.plots import Plot
from atrous.app.window.main import MainWindow

def crash():
    print(*(each.text() for each in QApplication.topLevelWidgets() if type(each) is QMessageBox))
    sys.stdout.flush()
    exec(sys.argv[1])

def fail_in_a_plot():
    QTimer.singleShot(0, QApplication.exit)
    (plot := Plot("Failing")).add_level(0.5, "red")
    plot.plotItem.items[0].viewRect = lambda: 1 / 0  # unguarded, Python 3.11 crashes on this
    plot.grab()

MainWindow.start = lambda *_: QTimer.singleShot(0, crash)
launch(None)
"""


@pytest.mark.slow
def test_a_crash_leaves_a_trace_that_the_next_start_points_to(home):
    def run(ending):
        command = ["sh", "-c", 'ulimit -c 0; exec "$@"', "-", sys.executable, "-c", _ENDING_BY]
        return subprocess.run(
            [*command, ending], capture_output=True, text=True, timeout=120
        ).stdout

    log = home / "crash.log"
    assert "crashed" not in run("ctypes.string_at(0)")
    assert "Segmentation fault" in log.read_text()
    assert "in crash" in log.read_text()
    assert str(log) in run("qFatal('no way on')")
    assert "Qt: no way on" in log.read_text()
    (home / "settings.json").write_text('{"version": 99}')
    said = run("fail_in_a_plot()")
    assert (str(log) in said, "newer version" in said) == (True, True)
    assert "ZeroDivisionError" in log.read_text()
    assert not last_run_crashed()
