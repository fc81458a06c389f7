"""A file that keeps what the window's process said as it failed.

A window that was started from a menu has no terminal, and a crash in native code says nothing.
"""

import faulthandler
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from PySide6.QtCore import QtMsgType, qInstallMessageHandler

from atrous.app.settings import state_folder
from atrous.app.terminal import print_details

_MOST_BYTES = 2**20
_MOST_WARNINGS = 100  # in one run
_STARTED = "Started Atrous"
_CRASHED = ("Fatal Python error", "Windows fatal exception")  # as faulthandler begins


def log_file() -> Path:
    """Where the log is."""
    return state_folder() / "crash.log"


def record(text: str) -> None:
    """Add an entry to the log, if it can be written."""
    with suppress(OSError), log_file().open("a", encoding="utf-8", errors="replace") as file:
        file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} [{os.getpid()}] {text.rstrip()}\n")


def last_run_crashed() -> bool:
    """Whether the log has a crash since the latest start. Ask before ``logging_crashes``."""
    try:
        latest = log_file().read_text("utf-8", errors="replace").rpartition(_STARTED)[2]
    except OSError:
        return False
    return any(each in latest for each in _CRASHED)


@contextmanager
def logging_crashes() -> Iterator[None]:
    """Log the start, the end, Qt's complaints, and each thread's stack at a crash."""
    said: set[str] = set()

    def listen(kind: QtMsgType, _: Any, message: str) -> None:
        is_fatal = kind == QtMsgType.QtFatalMsg
        if is_fatal or (message not in said and len(said) < _MOST_WARNINGS):
            said.add(message)
            record(f"Qt: {message}")
        if sys.stderr:
            print_details(message)

    with ExitStack() as stack:
        with suppress(OSError):  # a read-only home
            log_file().parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(log_file().open("ab"))
            if file.tell() > _MOST_BYTES:
                file.truncate(0)
            faulthandler.enable(file)
            stack.callback(faulthandler.disable)
        qInstallMessageHandler(listen)
        stack.callback(qInstallMessageHandler, None)
        record(f"{_STARTED} {version('atrous')}")
        try:
            yield
        except Exception:
            record(traceback.format_exc())
            raise
        record("Ended")
