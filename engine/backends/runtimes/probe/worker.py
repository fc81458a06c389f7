"""The process that loads models and times them. Each request says all that it needs.

So a worker that has crashed, or was stopped, is simply started again.
"""

from __future__ import annotations

import base64
import json
import os
import sys
import time
import zlib
from functools import cached_property
from importlib import util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atrous.engine.backends.runtimes.probe import system
from atrous.engine.backends.runtimes.probe.litert_profiler import LiteRtProfiler

if TYPE_CHECKING:
    from atrous.engine.backends.runtimes.sessions import Arrays, OnnxRuntimeSession, RuntimeSession

_MODELS_KEPT = 2  # a baseline and an edit


def _runtimes() -> dict[str, type[RuntimeSession]]:
    from atrous.engine.backends.runtimes.sessions import RUNTIMES  # imports NumPy

    litert = RUNTIMES["tflite"]
    if not litert.is_installed() and util.find_spec("tflite_runtime"):  # as vendors' images have
        litert.module, litert.package = "tflite_runtime.interpreter", "tflite-runtime"
    return RUNTIMES


class _Model:
    def __init__(self, folder: Path, spec: dict[str, Any]) -> None:
        self._spec, self._path = spec, folder / spec["path"]
        self._data = [(folder / each["path"]).read_bytes() for each in spec["inputs"]]
        self._profiler: LiteRtProfiler | None = None
        self._tracer: OnnxRuntimeSession | None = None

    def run(self, untimed: int, runs: int) -> dict[str, object]:
        session, inputs = self._session, self._inputs
        began, spare = time.perf_counter(), system.spare_core_seconds()
        seconds = []
        for _ in range(untimed + runs):
            start = time.perf_counter()
            session.run(inputs)
            seconds.append(time.perf_counter() - start)
        return {
            "seconds": seconds[untimed:],
            "spare": system.spare_core_seconds() - spare,
            "elapsed": time.perf_counter() - began,
            "remark": session.remark,
        }

    def trace(self, runs: int) -> dict[str, object]:
        if self._spec["format"] == "onnx":
            self._tracer = self._tracer or self._open(
                trace=self._path.with_name(f"trace{id(self)}")
            )
            for _ in range(runs):
                self._tracer.run(self._inputs)
            return {"kernels": []}
        self._profiler = self._profiler or LiteRtProfiler(
            self._path, self._spec["threads"], self._data
        )
        return {"kernels": [self._profiler.run() for _ in range(runs)]}

    def end_trace(self) -> dict[str, object]:
        assert self._tracer
        tracer, self._tracer = self._tracer, None
        return {"trace": base64.b64encode(zlib.compress(tracer.end_trace().encode(), 1)).decode()}

    def close(self) -> None:
        if self._profiler:
            self._profiler.close()

    @cached_property
    def _inputs(self) -> Arrays:
        import numpy as np

        return [
            np.frombuffer(self._data[index], each["dtype"]).reshape(each["shape"]).copy()
            for index, each in enumerate(self._spec["inputs"])
        ]

    @cached_property
    def _session(self) -> RuntimeSession:
        session: RuntimeSession = self._open()
        return session

    def _open(self, **more: object) -> Any:
        runtime, shapes = _runtimes()[self._spec["format"]], [x.shape for x in self._inputs]
        options = {"threads": self._spec["threads"], **self._spec["options"], **more}
        return runtime.for_timing(self._path, shapes, **options)


def _describe() -> dict[str, object]:
    runtimes = {}
    try:
        runtimes = {name: each.title() for name, each in _runtimes().items() if each.is_installed()}
    except ImportError as error:
        if error.name != "numpy":  # which comes with either runtime
            raise
    return {"cpu": system.cpu_name(), "cores": len(system.usable_cores()), "runtimes": runtimes}


def _answer(request: dict[str, Any], folder: Path, models: dict[str, _Model]) -> dict[str, object]:
    if request["do"] == "describe":
        return _describe()
    if request["do"] == "throttling":
        return {"reason": system.throttling()}
    key = json.dumps(request["model"])
    model = models.pop(key, None)
    while len(models) >= _MODELS_KEPT:
        models.pop(next(iter(models))).close()
    models[key] = model or _Model(folder, request["model"])
    answer: dict[str, object] = getattr(models[key], request["do"])(**request["arguments"])
    return answer


def main() -> None:
    """Answer the requests on stdin."""
    folder, replies = Path(sys.argv[1]), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # runtimes print
    models: dict[str, _Model] = {}
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = _answer(request, folder, models)
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            text = " ".join(str(error).replace(f"{folder}{os.sep}", "").split())
            reply = {"error": text or type(error).__name__}
        print(json.dumps({**reply, "id": request["id"]}), file=replies, flush=True)
