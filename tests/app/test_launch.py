import os
import subprocess
import sys

import pytest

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
