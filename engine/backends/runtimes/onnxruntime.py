"""The ``onnxruntime`` backend.

Its profiler slows a run and gives its figures only when it ends. So runs go to a plain session,
and steps are timed in a second one.
"""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from atrous.engine.backends.runtimes.exported import ExportedProgram
from atrous.engine.inputs import sample_inputs
from atrous.engine.profiling.imported.mapping import KernelMap
from atrous.engine.profiling.imported.onnxruntime import read_trace
from atrous.engine.program import Options, Program, Step
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Atrous never uses the network


class OnnxRuntimeProgram(ExportedProgram):
    runtime, suffix = "ONNX Runtime", ".onnx"
    module = package = "onnxruntime"

    def __init__(self, network: Network, options: Options) -> None:
        super().__init__(network, options)
        self._run_options = self.library.RunOptions()
        self._run_options.log_severity_level = 4
        # Without this, 8-bit sums saturate on x86 processors that lack VNNI.
        self._exact_sums = True
        try:
            self._session = self._load(traced=False)
        except ModelError:  # with it, some models that share a zero point do not load
            self._exact_sums = False
            self._session = self._load(traced=False)
        self._names = [each.name for each in self._session.get_inputs()]
        self._tracer: Any = None
        self._last_inputs: Sequence[Array] | None = None

    @cached_property
    def steps(self) -> Sequence[Step]:  # type: ignore[override]
        """What the optimiser made of the graph shows only in a trace, which sets this."""
        self.step_seconds()
        return self.steps

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        self._last_inputs, self._run_options.terminate = inputs, False
        return self._run_on(self._session, inputs)

    def step_seconds(self) -> Array:
        """Of a further, traced run on the last inputs."""
        for _ in range(2):
            self.trace_run(self._last_inputs or sample_inputs(self.network))
        return np.asarray(self.end_trace()[-1])

    def trace_run(self, inputs: Sequence[Array]) -> None:
        self._tracer = self._tracer or self._load(traced=True)
        with self.explaining():
            self._run_on(self._tracer, inputs)

    def end_trace(self) -> Array:
        trace, self._tracer = Path(self._tracer.end_profiling()), None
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
        self._run_options.terminate = True

    def _run_on(self, session: Any, inputs: Sequence[Array]) -> Sequence[Array]:
        feed = dict(zip(self._names, inputs, strict=True))
        outputs: list[Array] = session.run(None, feed, self._run_options)
        return outputs

    def _load(self, *, traced: bool) -> Any:
        options = self.library.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = 4
        options.enable_profiling = traced
        options.profile_file_prefix = str(self.path.with_name("trace"))
        # Threads that spin on after a run would slow whatever is timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.x64quantprecision", str(int(self._exact_sums)))
        with self.explaining():
            return self.library.InferenceSession(self.path, options, ["CPUExecutionProvider"])


def build(network: Network, options: Options) -> Program:
    return OnnxRuntimeProgram(network, options)


method, devices = OnnxRuntimeProgram.method, OnnxRuntimeProgram.devices
