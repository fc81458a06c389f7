"""A model file loaded in LiteRT or ONNX Runtime: the one place where they are started.

It imports nothing of Atrous, so it is also the script of a child process that starts quickly:
``python -P sessions.py FORMAT MODEL default|fallback``. That reads a pickled list of input lists,
and writes for each a pickled list of outputs, or the runtime's error message.
A board's probe gets it too, so it keeps to what Python 3.8 has.
"""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib import metadata, util
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from typing import Self

    from numpy.typing import NDArray

    Arrays = Sequence[NDArray[Any]]
    Shapes = Sequence[tuple[int, ...]]

_PROVIDER = "ExecutionProvider"
_CPU_PROVIDER = f"CPU{_PROVIDER}"
IMPORT_FAILED = 3  # the child's exit status when the runtime's package is broken


class RuntimeSession(ABC):
    """A file in its runtime, with the options that a user gets by default.

    With ``fallback``, it runs on the runtime's plainest kernels instead, which accept more files.
    """

    name: ClassVar[str]
    suffix: ClassVar[str]
    module: ClassVar[str]
    package: ClassVar[str]  # as pip knows it
    fallback: ClassVar[str]  # completes "it runs ..."
    remark = ""  # how this session differs from the runtime's default

    @abstractmethod
    def __init__(self, path: Path, *, fallback: bool = False) -> None: ...

    @classmethod
    @abstractmethod
    def for_timing(cls, path: Path, shapes: Shapes, **options: Any) -> Self:
        """A session for inputs of these shapes, with the fastest settings that take the file."""

    @abstractmethod
    def run(self, inputs: Arrays) -> Arrays:
        """The outputs, from a fresh state. Both are in the file's order."""

    @classmethod
    def is_installed(cls) -> bool:
        """Whether the package is there. It is not imported."""
        return util.find_spec(cls.module.partition(".")[0]) is not None

    @classmethod
    def title(cls) -> str:
        """The runtime's name and version."""
        try:
            return f"{cls.name} {metadata.version(cls.package)}"
        except metadata.PackageNotFoundError:  # a build under another name, as for GPUs
            return cls.name

    @classmethod
    def library(cls) -> ModuleType:
        """The runtime's module, imported."""
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Atrous never uses the network
        return importlib.import_module(cls.module)


class LiteRtSession(RuntimeSession):
    """A ``.tflite`` file in LiteRT's interpreter."""

    name, suffix, fallback = "LiteRT", ".tflite", "without XNNPACK"
    module, package = "ai_edge_litert.interpreter", "ai-edge-litert"

    def __init__(
        self,
        path: Path,
        *,
        fallback: bool = False,
        threads: int | None = None,
        delegate: str | None = None,
        delegate_options: Sequence[str] = (),
    ) -> None:
        self._content, self._threads = path.read_bytes(), threads
        settings = dict(each.split("=", 1) for each in delegate_options)
        self._delegates = [self.library().load_delegate(delegate, settings)] if delegate else []
        remarks = (delegate and f"with {Path(delegate).name}", fallback and self.fallback)
        self.remark = ", ".join(each for each in remarks if each)
        kernels = self.library().OpResolverType
        self._kernels = kernels.BUILTIN_WITHOUT_DEFAULT_DELEGATES if fallback else kernels.AUTO
        self._shapes: Shapes | None = None

    @classmethod
    def for_timing(cls, path: Path, shapes: Shapes, **options: Any) -> Self:
        session = cls(path, **options)
        try:
            session.allocate(shapes)
        except RuntimeError:  # XNNPACK is stricter than LiteRT's own kernels
            session = cls(path, fallback=True, **options)
            session.allocate(shapes)
        return session

    def allocate(self, shapes: Shapes) -> None:
        """Make an interpreter for inputs of these shapes."""
        self._shapes = None
        self._interpreter = self.library().Interpreter(
            model_content=self._content,
            num_threads=self._threads,
            experimental_delegates=self._delegates,
            experimental_op_resolver_type=self._kernels,
        )
        for detail, shape in _pairs(self._interpreter.get_input_details(), shapes):
            if (tuple(detail["shape"]) or (1,)) != (shape or (1,)):
                self._interpreter.resize_tensor_input(detail["index"], list(map(int, shape)))
        self._interpreter.allocate_tensors()
        details = self._interpreter.get_input_details()
        self._inputs = [(each["index"], tuple(each["shape"])) for each in details]
        self._outputs = [each["index"] for each in self._interpreter.get_output_details()]
        self._shapes = shapes

    def run(self, inputs: Arrays) -> Arrays:
        if (shapes := [each.shape for each in inputs]) != self._shapes:
            self.allocate(shapes)
        self._interpreter.reset_all_variables()
        for (index, shape), array in _pairs(self._inputs, inputs):
            self._interpreter.set_tensor(index, array.reshape(shape))
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]


class OnnxRuntimeSession(RuntimeSession):
    """An ``.onnx`` file in ONNX Runtime, on the CPU or with an execution ``provider``.

    Without ``exact_sums``, 8-bit sums saturate on x86 processors that lack VNNI. ``trace`` turns
    the profiler on, and is the prefix of its file.
    """

    name, suffix, fallback = "ONNX Runtime", ".onnx", "without its optimizations"
    module = package = "onnxruntime"

    def __init__(
        self,
        path: Path,
        *,
        fallback: bool = False,
        threads: int | None = None,
        exact_sums: bool = False,
        trace: Path | None = None,
        provider: str | None = None,
    ) -> None:
        library = self.library()
        options, self._run_options = library.SessionOptions(), library.RunOptions()
        options.log_severity_level = self._run_options.log_severity_level = 4
        if fallback:
            options.graph_optimization_level = library.GraphOptimizationLevel.ORT_DISABLE_ALL
        if fallback or exact_sums:
            options.add_session_config_entry("session.x64quantprecision", "1")
        if threads:
            options.intra_op_num_threads = threads
            # Threads that spin on after a run would slow whatever is timed next.
            options.add_session_config_entry("session.force_spinning_stop", "1")
        if trace:
            options.enable_profiling, options.profile_file_prefix = True, str(trace)
        providers = list(dict.fromkeys((self._find_provider(provider), _CPU_PROVIDER)))
        self._session = library.InferenceSession(str(path), options, providers, enable_fallback=0)
        if providers[0] not in self._session.get_providers():  # it only warns of that
            raise RuntimeError(f"its {providers[0]} cannot be started")
        self.remark = f"with {providers[0]}" if provider else ""
        self._names = [each.name for each in self._session.get_inputs()]

    @classmethod
    def for_timing(cls, path: Path, shapes: Shapes, **options: Any) -> Self:
        try:
            return cls(path, exact_sums=True, **options)
        except Exception:  # with exact sums, some models that share a zero point do not load
            return cls(path, **options)

    def run(self, inputs: Arrays) -> Arrays:
        self._run_options.terminate = False
        named = dict(_pairs(self._names, inputs))
        outputs: Arrays = self._session.run(None, named, self._run_options)
        return outputs

    def cancel(self) -> None:
        """From another thread: make the run under way fail."""
        self._run_options.terminate = True

    def end_trace(self) -> str:
        """Stop the profiler, and return its JSON."""
        file = Path(self._session.end_profiling())
        try:
            return file.read_text("utf-8", errors="replace")
        finally:
            file.unlink(missing_ok=True)

    def _find_provider(self, given: str | None) -> str:
        available: list[str] = self.library().get_available_providers()
        for name in available:
            if (given or _CPU_PROVIDER).lower() in (name.lower(), name.lower()[: -len(_PROVIDER)]):
                return name
        raise RuntimeError(f"it has no provider '{given}': choose from {', '.join(available)}")


RUNTIMES: dict[str, type[RuntimeSession]] = {"tflite": LiteRtSession, "onnx": OnnxRuntimeSession}


def _pairs(inputs: Sequence[Any], given: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    if len(inputs) != len(given):
        raise ValueError(f"the file has {len(inputs)} inputs, not {len(given)}")
    return zip(inputs, given)  # noqa: B905 - Python 3.8


def _serve(format_name: str, model: str, options: str) -> None:
    runtime, session = RUNTIMES[format_name], None
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # runtimes print
    try:
        runtime.library()
    except ImportError as error:
        print(error, file=sys.stderr)
        sys.exit(IMPORT_FAILED)
    for inputs in pickle.load(sys.stdin.buffer):
        result: Arrays | str
        try:
            session = session or runtime(Path(model), fallback=options == "fallback")
            result = list(map(_numbers, session.run(inputs)))
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            result = " ".join(str(error).split()) or type(error).__name__
        pickle.dump(result, results)
        results.flush()  # the next run may crash


def _numbers(output: object) -> NDArray[Any]:
    """An output as it is, or an empty array for text, a sequence or a map."""
    is_numeric = isinstance(output, np.ndarray) and output.dtype.kind in "biuf"
    return np.asarray(output) if is_numeric else np.zeros(0, np.float32)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
