"""The backends by name. Each is a module, imported on first use, with these functions:

build(network: Network, options: Options) -> Program
method(network: Network, layer: LayerId, options: Options) -> MethodChoice
devices() -> list[str]
"""

import importlib
from types import ModuleType

from atrous.engine.program import MethodChoice, Options
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.ir.selection import find_layer

BACKENDS = {
    "cpu": "atrous.engine.backends.cpu",
    "reference": "atrous.engine.backends.reference",
    "opencl": "atrous.engine.backends.opencl",
    "onnxruntime": "atrous.engine.backends.runtimes.onnxruntime",
    "litert": "atrous.engine.backends.runtimes.litert",
}


def backend_module(name: str) -> ModuleType:
    if name not in BACKENDS:
        raise ModelError(f"there is no backend '{name}': choose from {', '.join(BACKENDS)}")
    return importlib.import_module(BACKENDS[name])


def list_devices(backend: str = "cpu") -> list[str]:
    """The processors that a backend can use. ModelError says what is missing, if there is none."""
    names: list[str] = backend_module(backend).devices()
    return names


def choose_method(
    network: Network, layer: LayerId | str, backend: str = "cpu", *, device: str | None = None
) -> MethodChoice:
    """Whether a backend supports a layer, by which method and why. Nothing is run."""
    layer_id = find_layer(network, layer).id if isinstance(layer, str) else layer
    if layer_id not in network.analysis.resolved:
        return MethodChoice(False, "none", "its shapes are not known")
    choice: MethodChoice = backend_module(backend).method(network, layer_id, Options(device=device))
    return choice
