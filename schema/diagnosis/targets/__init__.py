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


def _compute_library(release: str, unit: str) -> _Target:
    library = "Current Compute Library" if release == "current" else f"Compute Library {release}"
    rules = partial(compute_library.warnings, release=release, unit=unit)
    return _Target(f"{library} on {unit}", rules)


_TARGETS = {
    "armnn-20.08": _Target(
        "Arm NN 20.08", partial(writers.warnings, suffix="armnn", release="20.08")
    ),
    "armnn-23.08": _Target(
        "Arm NN 23.08", partial(writers.warnings, suffix="armnn", release="23.08")
    ),
    "litert": _Target("LiteRT", partial(writers.warnings, suffix="tflite")),
    "onnxruntime": _Target("ONNX Runtime", partial(writers.warnings, suffix="onnx")),
    "neon-current": _compute_library("current", "NEON"),
    "opencl-current": _compute_library("current", "OpenCL"),
    "neon": _compute_library("20.08", "NEON"),
    "opencl": _compute_library("20.08", "OpenCL"),
    "gles": _compute_library("20.08", "GLES"),
}
TARGETS = {name: target.title for name, target in _TARGETS.items()}


def target_warnings(network: Network, name: str) -> list[Problem]:
    """The warnings for one of TARGETS."""
    if name not in _TARGETS:
        raise ModelError(f"there is no target '{name}': choose from {', '.join(TARGETS)}")
    return list(_TARGETS[name].warnings(network, TARGETS[name]))
