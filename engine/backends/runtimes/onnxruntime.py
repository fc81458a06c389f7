"""The ``onnxruntime`` backend.

Its profiler slows a run and gives its figures only when it ends. So runs go to a plain session,
and steps are timed in a second one.
"""

from collections.abc import Sequence
from pathlib import Path

from atrous.engine.backends.runtimes.exported import ExportedProgram
from atrous.engine.backends.runtimes.sessions import OnnxRuntimeSession
from atrous.engine.program import Options, Program
from atrous.engine.timings.trace import Trace, onnxruntime_trace
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array


class OnnxRuntimeProgram(ExportedProgram):
    """A network in ONNX Runtime, whose profiler times the steps."""

    runtime = OnnxRuntimeSession

    def __init__(self, network: Network, options: Options) -> None:
        super().__init__(network, options)
        self._session = self._load(None)
        self._tracer: OnnxRuntimeSession | None = None

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._session.run(inputs)

    def trace_run(self, inputs: Sequence[Array]) -> None:
        self._tracer = self._tracer or self._load(self.path.with_name("trace"))
        with self.explaining():
            self._tracer.run(inputs)

    def read_trace(self) -> Trace:
        tracer, self._tracer = self._tracer, None
        return onnxruntime_trace(self.network, tracer.end_trace()) if tracer else Trace()

    def cancel(self) -> None:
        super().cancel()
        for session in filter(None, (self._session, self._tracer)):
            session.cancel()

    def _load(self, trace: Path | None) -> OnnxRuntimeSession:
        with self.explaining():
            return OnnxRuntimeSession.for_timing(
                self.path, self.shapes, threads=self.threads, trace=trace
            )


def build(network: Network, options: Options) -> Program:
    return OnnxRuntimeProgram(network, options)


method, devices = OnnxRuntimeProgram.method, OnnxRuntimeProgram.devices
