"""Running a written file in its own runtime, in a child process that may crash or be stopped."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path

import numpy as np

from atrous.engine.export import runner
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array

POLL_SECONDS = 0.05
_MAX_MESSAGE = 500


@dataclass(frozen=True)
class Runtime:
    format: str
    name: str
    module: str

    @property
    def installed(self) -> bool:
        return util.find_spec(self.module) is not None

    @property
    def title(self) -> str:
        try:
            return f"{self.name} {metadata.version(self.module)}"
        except metadata.PackageNotFoundError:  # a build under another name, as for GPUs
            return self.name

    def run(self, model: Path, inputs: Sequence[Array], waiting: Callable[[], None]) -> list[Array]:
        """``waiting`` is called many times a second; if it raises, the child is killed."""
        with tempfile.TemporaryDirectory(prefix="atrous-") as folder:
            given, results, log = (Path(folder, name) for name in ("in.npz", "out.npz", "log"))
            np.savez(given, *inputs)
            arguments = (runner.__file__, self.format, model, given, results)
            if status := _wait_for([sys.executable, "-P", *map(str, arguments)], log, waiting):
                last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                cause = last_line.replace(str(model), model.name)[:_MAX_MESSAGE]
                outcome = "refuses" if status == 1 else f"crashed (status {status}) on"
                raise ModelError(f"{self.title} {outcome} the written file: {cause}")
            with np.load(results) as arrays:
                return list(arrays.values())


def _wait_for(command: list[str], log: Path, waiting: Callable[[], None]) -> int:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    with (
        log.open("wb") as file,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment
        ) as child,
    ):
        try:
            while True:
                try:
                    return child.wait(POLL_SECONDS)
                except subprocess.TimeoutExpired:
                    waiting()
        finally:
            child.kill()


RUNTIMES = {
    "tflite": Runtime("tflite", "LiteRT", "ai_edge_litert"),
    "onnx": Runtime("onnx", "ONNX Runtime", "onnxruntime"),
}
