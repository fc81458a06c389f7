"""The ``litert`` backend.

Its Python interface times no operators. Steps come from its C profiler, which crashes on some
models, and so runs in a child process, for as long as a trace lasts.
"""

import sys
from collections.abc import Sequence

from atrous.engine.backends.runtimes.exported import ExportedProgram
from atrous.engine.backends.runtimes.probe.connection import Connection, python_arguments
from atrous.engine.backends.runtimes.probe.model import ProbedModel
from atrous.engine.backends.runtimes.sessions import LiteRtSession
from atrous.engine.program import Cancelled, Options, Program
from atrous.engine.timings.trace import Trace
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array


class LiteRtProgram(ExportedProgram):
    """A network in LiteRT, with its default delegate if that accepts the file."""

    runtime = LiteRtSession

    def __init__(self, network: Network, options: Options) -> None:
        super().__init__(network, options)
        with self.explaining():
            self._session = LiteRtSession.for_timing(self.path, self.shapes, threads=self.threads)
        self.device = ", ".join(filter(None, (self.device, self._session.remark)))
        self._child: Connection | None = None
        self._traced: ProbedModel | None = None

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._session.run(inputs)

    def trace_run(self, inputs: Sequence[Array]) -> None:
        if self._child is None:
            command = [sys.executable, *python_arguments()]
            self._child = Connection(command, "on this machine", _explain)
            self._traced = ProbedModel(
                self._child, self.network, "tflite", inputs, self._wait, threads=self.threads
            )
        assert self._traced
        self._traced.trace_runs(1, self._wait)

    def read_trace(self) -> Trace:
        child, traced, self._child, self._traced = self._child, self._traced, None, None
        if child:
            child.close()
        return traced.end_trace(self._wait) if traced else Trace()

    def _wait(self, *_: object) -> None:
        if self._cancelled:
            raise Cancelled


def _explain(status: int, log: list[str], has_answered: bool) -> str:
    return f"the process of LiteRT's profiler ended: {log[-1] if log else f'status {status}'}"


def build(network: Network, options: Options) -> Program:
    return LiteRtProgram(network, options)


method, devices = LiteRtProgram.method, LiteRtProgram.devices
