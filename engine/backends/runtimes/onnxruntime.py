"""The ``onnxruntime`` backend.

Its profiler slows a run and gives its figures only when it ends. So runs go to a plain session,
and steps are timed in a second one.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from atrous.engine.backends.runtimes.exported import ExportedProgram
from atrous.engine.backends.runtimes.sessions import OnnxRuntimeSession
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import Options, Program, Step
from atrous.engine.timings.imported.mapping import KernelMap
from atrous.engine.timings.imported.onnxruntime import read_trace
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array


class OnnxRuntimeProgram(ExportedProgram):
    """A network in ONNX Runtime, whose profiler times the steps."""

    runtime = OnnxRuntimeSession

    def __init__(self, network: Network, options: Options) -> None:
        super().__init__(network, options)
        self._exact_sums = True
        try:
            self._session = self._load(traced=False)
        except ModelError:  # with exact sums, some models that share a zero point do not load
            self._exact_sums = False
            self._session = self._load(traced=False)
        self._tracer: OnnxRuntimeSession | None = None
        self._last_inputs: Sequence[Array] | None = None

    @cached_property
    def steps(self) -> Sequence[Step]:  # type: ignore[override]
        """What the optimizer made of the graph shows only in a trace, which sets this."""
        self.step_seconds()
        return self.steps

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        self._last_inputs = inputs
        return self._session.run(inputs)

    def step_seconds(self) -> Array:
        """Of a further, traced run on the last inputs."""
        for _ in range(2):
            self.trace_run(self._last_inputs or sample_inputs(self.network))
        return np.asarray(self.end_trace()[-1])

    def trace_run(self, inputs: Sequence[Array]) -> None:
        self._tracer = self._tracer or self._load(traced=True)
        with self.explaining():
            self._tracer.run(inputs)

    def end_trace(self) -> Array:
        assert self._tracer
        trace, self._tracer = self._tracer.end_trace(), None
        text = trace.read_text("utf-8", errors="replace")
        trace.unlink()
        if "_kernel_time" not in text:  # all was folded away
            self.steps = ()
            return np.zeros((text.count('"model_run"'), 0))
        recording, seconds = read_trace(text)
        kernels = KernelMap(self.network, recording)
        self.steps = [Step(each.layers, each.kernel, each.kind) for each in kernels.steps()]
        self.removed = kernels.without_kernel()
        runs = min(map(len, seconds))
        by_kernel = np.column_stack([each[:runs] for each in seconds])
        return np.column_stack([by_kernel[:, group].sum(axis=1) for group in kernels.groups()])

    def cancel(self) -> None:
        super().cancel()
        for session in filter(None, (self._session, self._tracer)):
            session.cancel()

    def _load(self, *, traced: bool) -> OnnxRuntimeSession:
        trace = self.path.with_name("trace") if traced else None
        with self.explaining():
            return OnnxRuntimeSession(
                self.path, threads=self.threads, exact_sums=self._exact_sums, trace=trace
            )


def build(network: Network, options: Options) -> Program:
    return OnnxRuntimeProgram(network, options)


method, devices = OnnxRuntimeProgram.method, OnnxRuntimeProgram.devices
