"""Cancel, Undo, Open, Close and a kill, in the middle of long work, lose and leave nothing."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from atrous.engine.backends.runtimes.probe.server import WORKER
from atrous.schema import list_layers, load, save
from support.driving import wait_until
from support.long_work import KINDS, begin, has_ended
from support.networks import small_classifier
from support.sshd import ssh_board  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", KINDS)]

_BEGIN_AND_WAIT = """
import sys, threading
from pathlib import Path
from atrous.app.launch import start_qt
application = start_qt()
from atrous.app.window.main import MainWindow
from support.driving import Driver
from support.long_work import begin
window = MainWindow()
window.profiler.set_live(False)
window.show()
begin(Driver(window), sys.argv[1], Path(sys.argv[2]), threading.Event())
print("under way", flush=True)
application.exec()
"""


@pytest.fixture
def board(kind, request):
    return request.getfixturevalue("ssh_board") if kind == "board" else None


@pytest.fixture
def released(user, kind, board, tmp_path):
    """The work is under way, and is held there until this is set."""
    begin(user, kind, tmp_path, released := threading.Event())
    assert not board or has_worker(board)
    yield released
    released.set()


def has_worker(board):
    with suppress(psutil.NoSuchProcess):
        return any(WORKER in " ".join(each.cmdline()) for each in board.processes())
    return False


def has_the_edit(network):
    return "blend" in {each.name for each in list_layers(network)}


def assert_all_is_quiet(user, board):
    """No worker is busy; and nor is the board's, whose server waits for the next model."""
    user.settle()
    wait_until(lambda: not any(worker._tasks for worker in user.document.jobs._workers), 60)
    if board:
        wait_until(lambda: not has_worker(board))


@pytest.mark.usefixtures("released")
def test_cancel(user, board):
    wait_until(user.window.status.cancel.isVisible)
    user.click(user.window.status.cancel)
    assert_all_is_quiet(user, board)
    assert (len(user.document.edits), has_the_edit(user.document.network)) == (1, True)


def test_undo(user, board, released):
    user.window.commands["edit.undo"].trigger()
    released.set()  # a search goes on, and a preview starts again
    assert_all_is_quiet(user, board)
    assert user.document.network is user.document.original
    user.window.commands["edit.redo"].trigger()
    assert has_the_edit(user.document.network)


@pytest.mark.usefixtures("released")
def test_open(user, board, tmp_path):
    save(small_classifier(), tmp_path / "other.armnn")
    user.window.open_files([tmp_path / "other.armnn"])
    wait_until(lambda: user.dialog and user.dialog.isModal())
    user.answer("Save")
    assert_all_is_quiet(user, board)
    assert (user.document.name, user.document.edits) == ("other.armnn", [])
    assert has_the_edit(load(tmp_path / "model.tflite"))


@pytest.mark.usefixtures("released")
def test_close(user, board, tmp_path):
    user.window.close()
    user.answer("Save")
    assert not user.window.isVisible()
    user.document.close()  # waits for the workers
    assert has_the_edit(load(tmp_path / "model.tflite"))
    if board:
        wait_until(lambda: not board.processes())
        assert not list(board.scratch.iterdir())


def test_kill(user, kind, board, tmp_path):
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [sys.executable, "-c", _BEGIN_AND_WAIT, kind, tmp_path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "TMPDIR": str(tmp_path)}
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as atrous:
        try:
            assert atrous.stdout.readline() == "under way\n"
            children = atrous.children(recursive=True)
        finally:
            atrous.kill()
    assert children or not board
    wait_until(lambda: all(map(has_ended, children)), 30)
    if board:
        assert (board.processes(), list(board.scratch.iterdir())) == ([], [])
    user.menu("file.recover")
    user.answer("Recover")
    assert has_the_edit(user.document.network)
