"""The process that a connection starts. It keeps the files, and a worker that may crash.

A request is a line of JSON on stdin, and then ``size`` bytes. Its reply is a line with the same
``id``. When stdin ends, for whatever reason, the worker and the files go too.
"""

from __future__ import annotations

import json
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

MARK = b"atrous-probe "  # sets replies apart from whatever a login script prints
WORKER = "worker/probe.zip"
_printing = threading.Lock()


def _send(line: bytes) -> None:
    with _printing, suppress(OSError):
        sys.stdout.buffer.write(b"\n" + MARK + line.rstrip() + b"\n")
        sys.stdout.buffer.flush()


def _reply(**fields: object) -> None:
    _send(json.dumps(fields).encode())


class _Worker:
    def __init__(self, folder: Path) -> None:
        pipe, command = subprocess.PIPE, [sys.executable, str(folder / WORKER), str(folder)]
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        self._request_id = None
        threading.Thread(target=self._relay, daemon=True).start()

    def ask(self, request: dict[str, Any]) -> None:
        assert self.process.stdin
        self._request_id = request["id"]
        with suppress(OSError):  # it has just crashed, which the relay reports
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def _relay(self) -> None:
        log: deque[bytes] = deque(maxlen=1)
        reader = threading.Thread(target=log.extend, args=[self.process.stderr], daemon=True)
        reader.start()
        for line in self.process.stdout or ():
            if line.endswith(b"\n"):
                _send(line)
        status = self.process.wait()
        reader.join(1)
        _reply(id=self._request_id, crash=status, log=b"".join(log).decode(errors="replace"))


class _Server:
    def __init__(self) -> None:
        self._folder: Path | None = None
        self._worker: _Worker | None = None

    def serve(self, requests: IO[bytes]) -> None:
        for line in requests:
            request = json.loads(line)
            data = requests.read(request.get("size", 0))
            try:
                self._handle(request, data)
            except OSError as error:
                _reply(id=request["id"], cannot_store=error.strerror or str(error))

    def close(self) -> None:
        self._stop_worker()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _handle(self, request: dict[str, Any], data: bytes) -> None:
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="atrous-probe-"))
        if request["do"] == "put":
            path = self._folder / request["name"]
            path.parent.mkdir(exist_ok=True)
            with path.open("ab" if request["offset"] else "wb") as file:
                file.write(data)
        elif request["do"] == "drop":
            shutil.rmtree(self._folder / request["name"], ignore_errors=True)
        elif request["do"] == "stop":
            self._stop_worker()
        else:
            if self._worker is None or self._worker.process.poll() is not None:
                self._worker = _Worker(self._folder)
            self._worker.ask(request)
            return
        _reply(id=request["id"])

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None


if __name__ == "__main__":
    for name in ("SIGHUP", "SIGTERM"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: sys.exit(1))
    server = _Server()
    try:
        server.serve(sys.stdin.buffer)
    finally:
        server.close()
