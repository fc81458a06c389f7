"""A board, reached through the user's own ssh, with one connection kept to each."""

import atexit
import os
import re
import shlex
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from atrous.engine.backends.runtimes.probe.connection import (
    Connection,
    RuntimeFailedError,
    python_arguments,
)
from atrous.engine.backends.runtimes.sessions import RUNTIMES
from atrous.engine.program import DeviceError, Progress, no_progress
from atrous.schema.errors import ModelError

# ssh hands a host's name to the shell of a ProxyCommand, so none of the shell's signs may be in it.
_HOST = re.compile(r"(?!.*(?:^|[@/])-)[\w.@:%/+\[\]-]+")
_SSH_OPTIONS = (
    "BatchMode=yes",  # it fails instead of asking for a password, or about an unknown key
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
_SSH_FAILED, _NOT_A_COMMAND = 255, (126, 127)
_ADVICE = {
    "Host key verification failed": "Run `ssh {host}` once in a terminal, to check its key",
    "Permission denied": "Atrous takes no password: give it a key, with `ssh-copy-id {host}`",
}

_connections: dict[tuple[str, ...], Connection] = {}
_connecting = threading.Lock()


@dataclass(frozen=True)
class Board:
    """A Linux machine that ssh reaches as ``host``, with LiteRT or ONNX Runtime in its Python."""

    host: str
    python: str = "python3"  # a command or a path there, such as ~/venv/bin/python
    delegate: str | None = None  # the path there of LiteRT's external delegate
    delegate_options: tuple[str, ...] = ()  # each NAME=VALUE
    provider: str | None = None  # ONNX Runtime's execution provider

    def __post_init__(self) -> None:
        if not _HOST.fullmatch(self.host):
            raise ModelError(f"'{self.host}' is no host: give a name, user@name or ssh://name:port")
        if not self.python or not self.python.isprintable() or self.python.startswith("-"):
            raise ModelError(f"'{self.python}' is not the name or path of a Python")
        for option in self.delegate_options:
            if "=" not in option or not self.delegate:
                raise ModelError(f"the option '{option}' needs a delegate, and the form NAME=VALUE")


@dataclass(frozen=True)
class BoardInfo:
    """What a board says of itself."""

    cpu: str
    cores: int
    runtimes: Mapping[str, str]  # the names and versions of those installed, by their format


def check_board(
    board: Board, progress: Progress = no_progress, *, needs: str | None = None
) -> BoardInfo:
    """Connect, and ask the board what it has. ModelError says what stands in the way.

    ``needs`` is a format, ``tflite`` or ``onnx``, whose runtime must be there.
    """
    waiting = partial(progress, 0, 0, f"Connecting to {board.host}")
    waiting()
    try:
        reply = connect(board).ask(waiting, do="describe")
    except RuntimeFailedError as error:
        raise DeviceError(f"the probe does not run on {board.host}: {error}") from None
    if needs and needs not in reply["runtimes"]:
        raise DeviceError(
            f"there is no {RUNTIMES[needs].name} on {board.host}: run "
            f"`{board.python} -m pip install {RUNTIMES[needs].package}` there, "
            "or name a Python that has it"
        )
    return BoardInfo(reply["cpu"], reply["cores"], reply["runtimes"])


def connect(board: Board) -> Connection:
    """The connection to a board, which is opened if there is none. Its first request waits."""
    command = _command(board)
    with _connecting:
        if command not in _connections or not _connections[command].is_open:
            if command in _connections:
                _connections[command].close()
            _connections[command] = Connection(
                command, f"on {board.host}", partial(_explain, board)
            )
        return _connections[command]


@atexit.register
def disconnect_boards() -> None:
    """Close every connection. The boards remove what they were sent."""
    while _connections:
        _connections.popitem()[1].close()


if hasattr(os, "register_at_fork"):  # a forked process lacks the connections' threads
    os.register_at_fork(after_in_child=_connections.clear)


def _command(board: Board) -> tuple[str, ...]:
    try:
        ssh = shlex.split(os.environ.get("ATROUS_SSH", ""), posix=os.name == "posix") or ["ssh"]
    except ValueError as error:
        raise DeviceError(f"$ATROUS_SSH is no command: {error}") from None
    options = [word for option in _SSH_OPTIONS for word in ("-o", option)]
    # A quoted tilde is not expanded, but a login starts in the home folder.
    python = re.sub("^~/", "./", board.python)
    return *ssh, "-T", *options, "--", board.host, shlex.join([python, *python_arguments()])


def _explain(board: Board, status: int, log: list[str], has_answered: bool) -> str:
    host, said = board.host, (log[-1] if log else f"status {status}").rstrip(".")
    if has_answered:
        return f"the connection to {host} was lost: {said}"
    if status == _SSH_FAILED:
        advice = next((each for sign, each in _ADVICE.items() if sign in said), "")
        return f"cannot reach {host}: {said}. {advice.format(host=host)}".rstrip(". ")
    if status in _NOT_A_COMMAND:
        return f"there is no '{board.python}' on {host}: install Python 3, or name the one to use"
    return f"the probe does not start on {host}, where it needs Python 3.8 or later: {said}"
