"""A signal ends Atrous without leaving a scratch folder or a child process."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from atrous.app.signals import Terminated, raising_on_termination
from atrous.schema import save
from support.control_flow import counting_loop
from support.driving import wait_until
from support.long_work import has_ended
from support.networks import small_classifier

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows sends no such signals")

PATIENCE = 60
# Whatever child Atrous starts, it never ends by itself.
STALLED_CHILD = """
import subprocess, sys
class Stalled(subprocess.Popen):
    def __init__(self, command, **options):
        if command[0] != sys.executable:
            return super().__init__(command, **options)
        super().__init__([sys.executable, "-c", "import time; time.sleep(99)"], **options)
        print(self.pid, flush=True)
subprocess.Popen = Stalled
"""
STALLED_RUN = """
import time
from atrous.engine import Session
Session.run = lambda *_: print(flush=True) or time.sleep(99)
"""
EXPORTING_WINDOW = """
from pathlib import Path
from atrous.app.settings import remember
from atrous.app.window.main import MainWindow
from atrous.engine.export import export
from atrous.schema import load

def start(window, model, signature):
    work = lambda job: export(load(model), "out.onnx", progress=job)
    window.document.jobs.new_worker().start("Exporting", work, print)

remember(live=False)
MainWindow.start = start
"""
MAIN = "import sys\nfrom atrous.app.cli import main\nsys.exit(main())"


@pytest.mark.parametrize(
    ("script", "words", "number"),
    [
        (STALLED_CHILD, "convert model.armnn out.onnx", signal.SIGTERM),
        (STALLED_RUN, "profile model.armnn --backend onnxruntime", signal.SIGHUP),
        (STALLED_CHILD + EXPORTING_WINDOW, "model.armnn", signal.SIGTERM),
    ],
    ids=["verifying", "backend", "window"],
)
def test_nothing_is_left_behind(tmp_path, script, words, number):
    save(small_classifier(), tmp_path / "model.armnn")
    (tmp_path / "out.onnx").write_text("old")
    (tmp_path / "tmp").mkdir()
    before = set(tmp_path.rglob("*"))
    with subprocess.Popen(
        [sys.executable, "-c", script + MAIN, *words.split()],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # even under nohup
    ) as atrous:
        try:
            children = [int(each) for each in atrous.stdout.readline().split()]
            assert set(tmp_path.rglob("*")) > before
            time.sleep(0.1)  # for the line to be followed by the wait
            atrous.send_signal(number)
            assert atrous.wait(PATIENCE) == 128 + number
        finally:
            atrous.kill()
    left = set(tmp_path.rglob("*")) - before
    assert [each for each in left if "atrous" in each.name] == []
    assert (tmp_path / "out.onnx").read_text() == "old"
    assert not any(map(psutil.pid_exists, children))


@pytest.mark.slow
def test_a_runtime_that_never_returns_ends_when_atrous_is_killed(tmp_path):
    script = (
        "import pathlib, sys, numpy\n"
        "from atrous.engine.backends.runtimes.child_process import run_in_child\n"
        "run_in_child(pathlib.Path(sys.argv[1]), [[numpy.ones((1, 4), 'f4')]], lambda: None)"
    )
    endless = counting_loop(tmp_path, start=0, step=0)
    with psutil.Popen([sys.executable, "-c", script, endless]) as atrous:
        try:
            wait_until(atrous.children, PATIENCE)
            (child,) = atrous.children()
            wait_until(lambda: child.cpu_times().user > 1, PATIENCE)
        finally:
            atrous.kill()
    try:
        wait_until(lambda: has_ended(child))
    finally:
        with suppress(psutil.NoSuchProcess):
            child.kill()


def test_a_second_signal_does_not_stop_the_cleanup():
    cleaned, usual = [], signal.getsignal(signal.SIGTERM)

    def work():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            cleaned.append(True)

    with pytest.raises(Terminated), raising_on_termination():
        work()
    assert (cleaned, signal.getsignal(signal.SIGTERM)) == ([True], usual)


def test_a_signal_that_python_dropped_comes_again():
    def work():
        with pytest.raises(Terminated):  # as in a destructor
            signal.raise_signal(signal.SIGTERM)
        for _ in range(100 * PATIENCE):
            time.sleep(0.01)

    with pytest.raises(Terminated), raising_on_termination():
        work()
