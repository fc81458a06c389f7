"""What a runtime would refuse, or what a library would do, said before anything is exported."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from atrous.schema.diagnosis.targets import compute_library, writers
from atrous.schema.errors import ModelError
from atrous.schema.ir.inference import Problem
from atrous.schema.ir.network import Network


class _Target(NamedTuple):
    title: str
    warnings: Callable[[Network, str], Iterable[Problem]]


_TARGETS = {
    "armnn-20.08": _Target(
        "Arm NN 20.08", partial(writers.warnings, suffix="armnn", release="20.08")
    ),
    "armnn-23.08": _Target(
        "Arm NN 23.08", partial(writers.warnings, suffix="armnn", release="23.08")
    ),
    "litert": _Target("LiteRT", partial(writers.warnings, suffix="tflite")),
    "onnxruntime": _Target("ONNX Runtime", partial(writers.warnings, suffix="onnx")),
    "neon": _Target("Compute Library on NEON", partial(compute_library.warnings, unit="NEON")),
    "opencl": _Target(
        "Compute Library on OpenCL", partial(compute_library.warnings, unit="OpenCL")
    ),
    "gles": _Target("Compute Library on GLES", partial(compute_library.warnings, unit="GLES")),
}
TARGETS = {name: target.title for name, target in _TARGETS.items()}


def target_warnings(network: Network, name: str) -> list[Problem]:
    """The warnings for one of TARGETS."""
    if name not in _TARGETS:
        raise ModelError(f"there is no target '{name}': choose from {', '.join(TARGETS)}")
    return list(_TARGETS[name].warnings(network, TARGETS[name]))
