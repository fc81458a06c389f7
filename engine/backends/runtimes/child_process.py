"""Running a file in its own runtime, in a child process that may crash or be stopped."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import psutil

from atrous.engine.backends.runtimes import sessions, tether
from atrous.schema.formats import format_of, make_default
from atrous.schema.tensors import Array

_POLL_SECONDS = 0.05


class RuntimeImportError(Exception):
    """The runtime's package is installed, but does not load."""


@dataclass(frozen=True)
class Failure:
    """Why a runtime gave no outputs."""

    message: str  # the runtime's own
    status: int = 0  # the exit status, after a crash


def run_in_child(
    model: Path,
    runs: Sequence[Sequence[Array]],
    waiting: Callable[[], None],
    *,
    fallback: bool = False,
    signature: str | None = None,
) -> list[list[Array] | Failure]:
    """The outputs for each list of inputs, or why there are none.

    ``waiting`` is called many times a second; if it raises, the child is killed.
    """
    if signature is not None:
        with TemporaryDirectory(prefix="atrous-") as folder:
            make_default(model, signature, copy := Path(folder, model.name))
            return run_in_child(copy, runs, waiting, fallback=fallback)
    options = "fallback" if fallback else "default"
    command = _tethered([sessions.__file__, format_of(model), str(model), options])
    waiting()
    with TemporaryFile() as given, TemporaryFile() as answers, TemporaryFile() as log:
        pickle.dump(runs, given)
        given.seek(0)
        with subprocess.Popen(command, stdin=given, stdout=answers, stderr=log) as child:
            status = _wait_for(child, waiting)
        log.seek(0)
        last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        if status == sessions.IMPORT_FAILED:
            raise RuntimeImportError(last_line)
        answers.seek(0)
        results: list[list[Array] | str] = []
        with suppress(EOFError, pickle.UnpicklingError):
            while len(results) < len(runs):
                results.append(pickle.load(answers))
    return [
        Failure(each.replace(str(model), "the file")) if isinstance(each, str) else each
        for each in results
    ] + [Failure(last_line, status or 1)] * (len(runs) - len(results))


def run_tool(words: Sequence[str], waiting: Callable[[], None]) -> tuple[int, str]:
    """The exit status of a Python script or module, and all that it printed.

    ``words`` are its file or name, and its arguments. If ``waiting`` raises, it is killed.
    """
    command = _tethered(words)
    waiting()
    with TemporaryFile() as log:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as child:
            status = _wait_for(child, waiting)
        log.seek(0)
        return status, log.read().decode(errors="replace").replace("\r\n", "\n")


def _tethered(words: Sequence[str]) -> list[str]:
    return [sys.executable, "-P", "-X", "utf8", tether.__file__, *words]


def _wait_for(child: subprocess.Popen[bytes], waiting: Callable[[], None]) -> int:
    try:
        while True:
            try:
                return child.wait(_POLL_SECONDS)
            except subprocess.TimeoutExpired:
                waiting()
    finally:
        if child.poll() is None:
            with suppress(psutil.Error):
                for each in psutil.Process(child.pid).children(recursive=True):
                    each.kill()
            child.kill()
