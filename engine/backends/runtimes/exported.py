"""What the backends of other runtimes share: the exported file, and the tensors that they keep."""

import shutil
import tempfile
import weakref
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from atrous.engine.backends.runtimes.sessions import RuntimeSession
from atrous.engine.host import cpu_name
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import Cancelled, MethodChoice, Options, Program, Step
from atrous.engine.timings.trace import Trace
from atrous.schema.errors import ModelError
from atrous.schema.formats import make_default, save, signature_in
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Output
from atrous.schema.tensors import Array


class ExportedProgram(Program):
    """A network exported to a temporary file, and run in this process by that format's runtime."""

    runtime: ClassVar[type[RuntimeSession]]

    def __init__(self, network: Network, options: Options) -> None:
        if options.methods:
            raise ModelError(f"{self.runtime.name} chooses its own methods: none can be forced")
        self.require_library()
        self.device = cpu_name()
        self.network, self.threads = network, options.threads
        exported = _with_outputs(network, options.keep)
        self._ports = [layer.input(0) for layer in exported.output_layers]
        self._shapes = [binding.shape for binding in exported.outputs]
        self._results: dict[Port | None, Array] = {}
        self.shapes = [binding.shape or () for binding in network.inputs]
        self._last_inputs: Sequence[Array] | None = None
        self._cancelled = False
        folder = tempfile.mkdtemp(prefix="atrous-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(folder, f"model{self.runtime.suffix}")
        try:
            save(exported, self.path)
            if signature := signature_in(self.path, network):
                make_default(self.path, signature, self.path)
        except ModelError as error:
            reason = f"{self.runtime.name} cannot run this network: {error.fault}"
            raise ModelError(reason) from error

    @classmethod
    def require_library(cls) -> None:
        """Raise ModelError, saying how to install it, unless the runtime can be imported."""
        try:
            cls.runtime.library()
        except ImportError as error:
            remedy = f"pip install {cls.runtime.package}"
            raise ModelError(f"{cls.runtime.name} cannot be loaded ({error}): {remedy}") from error

    @classmethod
    def devices(cls) -> list[str]:
        cls.require_library()
        return [cpu_name()]

    @classmethod
    def method(cls, network: Network, layer: LayerId, options: Options) -> MethodChoice:
        return MethodChoice(
            True, "automatic", f"{cls.runtime.name} chooses when it loads the export"
        )

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._cancelled, self._last_inputs = False, inputs
        with self.explaining():
            results = self.invoke(inputs)
        if self._cancelled:
            raise Cancelled
        # A format may give [1] for a scalar.
        pairs = zip(results, self._shapes, strict=True)
        shaped = [each if shape is None else each.reshape(shape) for each, shape in pairs]
        self._results = dict(zip(self._ports, shaped, strict=True))
        return shaped[: len(self.network.output_layers)]

    @abstractmethod
    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Run the exported file."""

    @cached_property
    def steps(self) -> Sequence[Step]:  # type: ignore[override]
        """What the runtime made of the graph shows only in a trace, which sets this."""
        self.step_seconds()
        return self.steps

    def step_seconds(self) -> Array:
        """Of a further, traced run on the last inputs."""
        for _ in range(2):
            self.trace_run(self._last_inputs or sample_inputs(self.network))
        return self.end_trace()[-1:].ravel()

    @abstractmethod
    def trace_run(self, inputs: Sequence[Array]) -> None:
        """Run the exported file under the runtime's profiler."""

    @abstractmethod
    def read_trace(self) -> Trace:
        """Stop the profiler, and return what it recorded."""

    def end_trace(self) -> Array:
        """The steps' seconds, with a row for each traced run."""
        self.steps, seconds, self.removed, self.notes = self.read_trace()
        return seconds

    def tensor(self, port: Port) -> Array:
        return self._results[port]

    def cancel(self) -> None:
        self._cancelled = True

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn the runtime's errors into ModelError, or Cancelled."""
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            if self._cancelled:
                raise Cancelled from None
            reason = " ".join(str(error).replace(str(self.path), "the export").split())
            raise ModelError(f"{self.runtime.name} cannot run this network: {reason}") from error


def _with_outputs(network: Network, keep: frozenset[Port]) -> Network:
    """A runtime shows only outputs, so each tensor to be kept becomes one."""
    extra = sorted(keep - {layer.input(0) for layer in network.output_layers})
    first = 1 + max((each.binding_id for each in network.outputs), default=0)
    added = [
        Layer(f"atrous/kept/{number}", Output(number), (port,), ())
        for number, port in enumerate(extra, start=first)
    ]
    return network.with_layers(*added) if added else network
