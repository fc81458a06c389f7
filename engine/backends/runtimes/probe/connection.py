"""This machine's end of a probe: one process, kept open, and the files that it has been sent."""

import functools
import hashlib
import io
import itertools
import json
import queue
import signal
import subprocess
import threading
import zipfile
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from atrous.engine.backends.runtimes import sessions
from atrous.engine.backends.runtimes.probe import litert_profiler, server, system, worker
from atrous.engine.program import DeviceError, Progress

Reply = dict[str, Any]
_POLL_SECONDS = 0.05
_CLOSING_SECONDS = 2
_CHUNK_BYTES = 2**20
_BUNDLES_KEPT = 8


class RuntimeFailedError(Exception):
    """The runtime refused a model, or crashed on it. The probe lives on."""


def python_arguments() -> list[str]:
    """What makes a Python read the server from its stdin, and run it."""
    read = f"sys.stdin.buffer.read({len(_source(server.__file__))})"
    return ["-c", f"import sys; sys.path[:] = filter(None, sys.path); exec({read})"]


class Connection:
    """A running probe. ``explain`` words its end, from the exit status and its stderr's lines."""

    def __init__(
        self, command: Sequence[str], place: str, explain: Callable[[int, list[str], bool], str]
    ) -> None:
        pipe = subprocess.PIPE
        try:  # in a session of its own, Ctrl-C does not reach it before it has tidied up
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise DeviceError(f"cannot start '{command[0]}': {error.strerror}") from error
        self.place, self._explain = place, explain
        self.bytes_sent = 0
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        self._log: deque[bytes] = deque(maxlen=20)
        self._ids, self._lock = itertools.count(), threading.RLock()
        self._bundles: OrderedDict[str, None] = OrderedDict()
        self._has_answered = self._has_worker = False
        self._threads = [
            threading.Thread(target=each, daemon=True)
            for each in (self._write, self._read, self._read_log)
        ]
        for thread in self._threads:
            thread.start()
        self._outgoing.put(_source(server.__file__))

    @property
    def is_open(self) -> bool:
        """Whether its process is still there."""
        return self._process.poll() is None

    def ask(self, progress: Callable[[], None], **request: object) -> Reply:
        """The worker's reply. If ``progress`` raises meanwhile, the worker is stopped."""
        with self._lock:
            if not self._has_worker:
                self._put(server.WORKER, _worker_archive(), lambda _: progress())
                self._has_worker = True
            try:
                reply = self._exchange(request, b"", progress)
            except BaseException:
                self._post({"do": "stop"}, b"")
                raise
        if "crash" in reply:
            raise RuntimeFailedError(_crash(reply["crash"], reply["log"].strip()))
        if "error" in reply:
            raise RuntimeFailedError(reply["error"])
        return reply

    def send(self, files: Mapping[str, bytes], progress: Progress) -> str:
        """The name of a folder there that has these files. They are sent only if there is none."""
        digests = [(name, hashlib.sha256(data).hexdigest()) for name, data in files.items()]
        key = hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:24]
        with self._lock:
            if key not in self._bundles:
                self._drop(list(self._bundles)[: 1 - _BUNDLES_KEPT])
                try:
                    for name, data in files.items():
                        report = functools.partial(_report_sending, progress, len(data))
                        self._put(f"{key}/{name}", data, report)
                except BaseException as error:
                    # After a full disk, the next try starts with all the room that we can make.
                    self._drop([key, *self._bundles] if isinstance(error, DeviceError) else [key])
                    raise
            self._bundles[key] = None
            self._bundles.move_to_end(key)
        return key

    def close(self) -> None:
        """End the probe, which removes its files."""
        self._outgoing.put(None)
        try:
            self._process.wait(_CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _drop(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._bundles.pop(key, None)
            self._post({"do": "drop", "name": key}, b"")

    def _put(self, name: str, data: bytes, report: Callable[[int], None]) -> None:
        for offset in range(0, len(data) or 1, _CHUNK_BYTES):
            chunk = data[offset : offset + _CHUNK_BYTES]
            request = {"do": "put", "name": name, "offset": offset}
            report(offset)
            self._exchange(request, chunk, functools.partial(report, offset))
            self.bytes_sent += len(chunk)

    def _post(self, request: Mapping[str, object], data: bytes) -> int:
        number = next(self._ids)
        line = json.dumps({**request, "id": number, "size": len(data)})
        self._outgoing.put(line.encode() + b"\n" + data)
        return number

    def _exchange(
        self, request: Mapping[str, object], data: bytes, wait: Callable[[], None]
    ) -> Reply:
        number = self._post(request, data)
        while True:
            try:
                reply = self._replies.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                wait()
                continue
            if reply is None:
                self._replies.put(None)
                raise self._ending()
            self._has_answered = True
            if reply["id"] != number:  # of a request that was given up
                continue
            if "cannot_store" in reply:
                raise DeviceError(
                    f"cannot store the model {self.place}: {reply['cannot_store']}. "
                    "Make room in its temporary folder, or set TMPDIR there"
                )
            return reply

    def _ending(self) -> DeviceError:
        self.close()
        self._threads[-1].join(_CLOSING_SECONDS)
        lines = [each.decode(errors="replace").strip() for each in list(self._log)]
        status = self._process.returncode
        return DeviceError(self._explain(status, list(filter(None, lines)), self._has_answered))

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:  # the reader reports its end
            while (data := self._outgoing.get()) is not None:
                pipe.write(data)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, suppress(ValueError):  # a line that was cut off
            for line in pipe:
                if line.startswith(server.MARK):
                    self._replies.put(json.loads(line.removeprefix(server.MARK)))
        self._replies.put(None)

    def _read_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as pipe:
            self._log.extend(pipe)


def _report_sending(progress: Progress, total: int, done: int) -> None:
    progress(done, total, "Sending the model")


def _crash(status: int, last_line: str) -> str:
    if status == -9:
        return "it was killed, most likely for lack of memory"
    cause = signal.strsignal(-status) if -signal.NSIG < status < 0 else last_line
    return f"it crashed ({cause or f'status {status}'})"


def _source(path: str) -> bytes:
    return Path(path).read_bytes()


@functools.cache
def _worker_archive() -> bytes:
    """The worker and what it imports, as a zip file that Python can run."""
    modules = (worker, system, litert_profiler, sessions)
    files = {f"{x.__name__.replace('.', '/')}.py": _source(str(x.__file__)) for x in modules}
    for package in Path(next(iter(files))).parents[:-1]:
        files[f"{package.as_posix()}/__init__.py"] = b""
    files["__main__.py"] = f"from {worker.__name__} import main\nmain()\n".encode()
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, source in files.items():
            archive.writestr(name, source)
    return content.getvalue()
