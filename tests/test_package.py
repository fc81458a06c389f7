"""A wheel holds every file of the source, and each missing extra says how to get it."""

import os
import subprocess
import sys
import tomllib
from fnmatch import fnmatch
from importlib.resources import files
from pathlib import Path

import pytest

from atrous.engine import BACKENDS

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
EXTRAS = set(PROJECT["project"]["optional-dependencies"]) - {"test", "check", "bench"}

# In one process, since a blocked import cannot be taken back.
_WITHOUT_EXTRAS = """
import sys
from atrous.engine import BACKENDS
extras = sys.argv[2:]
sys.modules.update(dict.fromkeys(BACKENDS[each].package for each in extras))
from atrous.app.cli import main
sys.stderr = sys.stdout
for each in extras:
    print(f"== command {each}")
    assert main(["profile", sys.argv[1], "--backend", each]) == 1
print("== export onnxruntime")
assert main(["convert", sys.argv[1], "out.onnx"]) == 0

from atrous.app.launch import start_qt
application = start_qt()
from atrous.app.profiler.choosers import DeviceChooser
from atrous.app.window.main import MainWindow
from atrous.schema import load
from support.driving import Driver
user = Driver(window := MainWindow())
window.profiler.set_live(False)
window.profiler.message.connect(print)
window.show()
window.document.open(load(sys.argv[1]))
for each in extras:
    print(f"== window {each}")
    user.choose(window.findChild(DeviceChooser), each)
    user.settle()
window.close_without_asking()
"""


def test_the_wheel_gets_every_file():
    """Setuptools takes the modules of each package, and the other files that match a pattern."""
    settings = PROJECT["tool"]["setuptools"]
    patterns = ["*.py", *settings["package-data"]["*"]]
    found = [
        path
        for folder in settings["package-dir"].values()
        for path in (ROOT / folder).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    ]
    assert len(found) > 400
    assert [x for x in found if not any(fnmatch(x.name, pattern) for pattern in patterns)] == []


@pytest.mark.slow
def test_each_missing_extra_names_its_remedy(tmp_path, monkeypatch):
    assert set(BACKENDS) >= EXTRAS
    monkeypatch.setenv("ATROUS_HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    model = files("atrous.resources") / "example.armnn"
    command = [sys.executable, "-c", _WITHOUT_EXTRAS, str(model), *EXTRAS]
    parts = subprocess.check_output(command, cwd=tmp_path, text=True).split("== ")[1:]
    assert len(parts) == 2 * len(EXTRAS) + 1
    for part in parts:
        (requirement,) = PROJECT["project"]["optional-dependencies"][part.split()[1]]
        assert f"pip install {requirement.partition('>')[0]}" in part.replace("'", ""), part
