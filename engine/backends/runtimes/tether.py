"""Runs a Python script or module, and ends it if the process that started it is killed.

It is a script itself, and imports nothing of Atrous: ``python tether.py FILE_OR_MODULE ARG...``.
"""

import os
import runpy
import sys
import threading
import time
from contextlib import suppress

_POLL_SECONDS = 0.2


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    try:
        import psutil  # only now, to keep the start quick

        for each in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                each.kill()
    finally:
        os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
    del sys.argv[0]
    if sys.argv[0].endswith(".py"):
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
