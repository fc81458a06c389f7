"""A network that has been sent to a probe, to be timed and traced there."""

import base64
import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from atrous.engine.backends.runtimes.probe.connection import (
    Connection,
    Reply,
    RuntimeFailedError,
)
from atrous.engine.backends.runtimes.scratch import scratch_export
from atrous.engine.backends.runtimes.sessions import RUNTIMES
from atrous.engine.program import DeviceError, Progress
from atrous.engine.timings.trace import LiteRtKernel, Trace, litert_trace, onnxruntime_trace
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array


class ProbedModel:
    """A network's export and its inputs, at a probe. ``options`` are the runtime session's."""

    def __init__(
        self,
        connection: Connection,
        network: Network,
        format_name: str,
        inputs: Sequence[Array],
        progress: Progress,
        *,
        threads: int,
        options: Mapping[str, object] | None = None,
        side: int = 0,
    ) -> None:
        self._connection, self._network = connection, network
        self._format, self._runtime = format_name, RUNTIMES[format_name].name
        with scratch_export(network, format_name) as (path, self._operators):
            files = {each.name: each.read_bytes() for each in path.parent.iterdir()}
        model = connection.send(files, progress)
        values = connection.send(
            {str(i): each.tobytes() for i, each in enumerate(inputs)}, progress
        )
        self._spec = {
            "format": format_name,
            "path": f"{model}/{path.name}",
            "inputs": [
                {"path": f"{values}/{index}", "dtype": each.dtype.str, "shape": np.shape(each)}
                for index, each in enumerate(inputs)
            ],
            "threads": threads,
            "options": options or {},
            "side": side,  # each of two equal models gets a session of its own
        }
        self._kernels: list[list[LiteRtKernel]] = []
        self._obstacle = ""  # why there is no trace

    def run(self, untimed: int, runs: int, waiting: Callable[[], None]) -> Reply:
        """Run it there: ``seconds`` has the timed runs."""
        try:
            return self._ask(waiting, "run", untimed=untimed, runs=runs)
        except RuntimeFailedError as error:
            where = f"{self._runtime} {self._connection.place}"
            raise ModelError(f"{where} cannot run this network: {error}") from None

    def trace_runs(self, runs: int, waiting: Callable[[], None]) -> None:
        """Run it under the runtime's profiler. If that fails, the trace will say so."""
        if not self._obstacle:
            try:
                self._kernels += self._ask(waiting, "trace", runs=runs)["kernels"]
            except RuntimeFailedError as error:
                self._obstacle = str(error)

    def end_trace(self, waiting: Callable[[], None]) -> Trace:
        """The steps of the traced runs."""
        try:
            if self._obstacle:
                raise RuntimeFailedError(self._obstacle)
            if self._format == "tflite":
                return litert_trace(
                    self._network, self._kernels, [x.layers for x in self._operators]
                )
            packed = base64.b64decode(self._ask(waiting, "end_trace")["trace"])
            return onnxruntime_trace(self._network, zlib.decompress(packed).decode())
        except DeviceError:
            raise
        except (RuntimeFailedError, ModelError, ValueError) as error:  # a full disk cuts a trace
            return Trace(notes=(f"The profiler of {self._runtime} failed: {error}.",))

    def _ask(self, waiting: Callable[[], None], do: str, **arguments: int) -> Reply:
        return self._connection.ask(waiting, do=do, model=self._spec, arguments=arguments)
