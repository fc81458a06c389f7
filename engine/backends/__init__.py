"""The backends by name, with their capabilities. No other code tests a backend's name.

Each is a module, imported on first use. One that ``runs`` networks has these functions:

    build(network: Network, options: Options) -> Program
    method(network: Network, layer: LayerId, options: Options) -> MethodChoice
    devices() -> list[str]

One that only times them, such as an estimator, has ``devices`` and

    timing_source(config: RunConfig) -> TimingSource
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from types import ModuleType

from atrous.engine.program import MethodChoice, Options
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.ir.selection import find_layer


@dataclass(frozen=True)
class Backend:
    """What a backend can do, known without importing it."""

    module: str
    package: str | None = None  # an optional one that it needs
    runs: bool = True  # if not, it gives only timings, and values come from the default backend
    on_host: bool = True  # it computes on this machine's CPU, whose threads and roofline apply
    exports: str | None = None  # the format of the file that it runs, here or on a board
    has_devices: bool = False  # the user chooses among ``devices()``
    default_device: str | None = None  # if that is not the first
    warmup: str | None = None  # a module whose ``warmup_command`` compiles its kernels beforehand
    remedy: str = ""  # how to get its package, unless its module says so itself
    uses_vela: bool = False  # ``RunConfig.vela`` applies, and an export can be compiled

    @property
    def is_installed(self) -> bool:
        """Whether its package is there. Nothing is imported."""
        return self.package is None or find_spec(self.package) is not None

    def require_installed(self) -> None:
        """Raise ModelError, with the remedy, if its package is missing."""
        if self.remedy and not self.is_installed:
            raise ModelError(self.remedy)

    def load(self) -> ModuleType:
        """Its module."""
        self.require_installed()
        return importlib.import_module(self.module)


DEFAULT_BACKEND = "cpu"
BACKENDS = {
    "cpu": Backend(f"{__name__}.cpu", warmup=f"{__name__}.cpu.warmup"),
    "reference": Backend(f"{__name__}.reference"),
    "opencl": Backend(f"{__name__}.opencl", "pyopencl", on_host=False, has_devices=True),
    "gles": Backend(f"{__name__}.gles", "OpenGL", on_host=False, has_devices=True),
    "onnxruntime": Backend(f"{__name__}.runtimes.onnxruntime", "onnxruntime", exports="onnx"),
    "litert": Backend(f"{__name__}.runtimes.litert", "ai_edge_litert", exports="tflite"),
    "ethos-u": Backend(
        "atrous.engine.profiling.sources.ethos_u",
        "ethosu",
        runs=False,
        on_host=False,
        has_devices=True,
        remedy="Ethos-U needs Vela, Arm's compiler: pip install ethos-u-vela (the extra ethos-u)",
        default_device="u55-128",
        uses_vela=True,
    ),
    "tflite-micro": Backend(
        "atrous.engine.profiling.sources.tflite_micro",
        "tflite_micro",
        runs=False,
        on_host=False,
        remedy="tflite-micro is not installed: pip install tflite-micro (the extra tflite-micro), "
        "which has wheels for Linux on x86-64",
    ),
}


def find_backend(name: str) -> Backend:
    """The backend of this name. ModelError lists the choices, if there is none."""
    if name not in BACKENDS:
        raise ModelError(f"there is no backend '{name}': choose from {', '.join(BACKENDS)}")
    return BACKENDS[name]


def warmup_command(network: Network, backend: str, plan: Callable[[], object]) -> list[str] | None:
    """The command that compiles a backend's kernels for a network; None if none is missing."""
    if (module := find_backend(backend).warmup) is None:
        return None
    command: list[str] | None = importlib.import_module(module).warmup_command(network, plan)
    return command


def background_command(backend: str) -> list[str] | None:
    """The command that compiles all of a backend's other kernels; None if none is missing."""
    if (module := find_backend(backend).warmup) is None:
        return None
    command: list[str] | None = importlib.import_module(module).background_command()
    return command


def installed_backends() -> list[str]:
    """The names of the backends whose packages are there."""
    return [name for name, backend in BACKENDS.items() if backend.is_installed]


def list_devices(backend: str = DEFAULT_BACKEND) -> list[str]:
    """The processors that a backend can use. ModelError says what is missing, if there is none."""
    names: list[str] = find_backend(backend).load().devices()
    return names


def choose_method(
    network: Network,
    layer: LayerId | str,
    backend: str = DEFAULT_BACKEND,
    *,
    device: str | None = None,
) -> MethodChoice:
    """Whether a backend supports a layer, by which method and why. Nothing is run."""
    layer_id = find_layer(network, layer).id if isinstance(layer, str) else layer
    if layer_id not in network.analysis.resolved:
        return MethodChoice(False, "none", "its shapes are not known")
    if not find_backend(backend).runs:
        return MethodChoice(False, "none", f"{backend} only times networks")
    choice: MethodChoice = (
        find_backend(backend).load().method(network, layer_id, Options(device=device))
    )
    return choice
