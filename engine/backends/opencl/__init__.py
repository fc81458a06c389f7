"""The ``opencl`` backend.

``lowering`` turns the planner's nodes into launches of the kernels in ``kernels/``, ``schedule``
adds the transfers, and ``program`` runs them. All of that knows only the contract in ``device``.
"""

import contextlib
from dataclasses import replace

from atrous.engine.backends.opencl import lowering
from atrous.engine.backends.opencl.device import Device, GroupTooLargeError, Limits
from atrous.engine.backends.opencl.libraries import TILE_QUADS
from atrous.engine.backends.opencl.program import DeviceProgram
from atrous.engine.memory import live_bytes
from atrous.engine.planner import planned_method
from atrous.engine.program import MethodChoice, Options, Program
from atrous.schema.analysis.summary import weight_bytes
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_SCRATCH_SHARE = 0.18  # of the memory that a network cannot do without
_NO_PYOPENCL = (
    "the opencl backend needs pyopencl: install it with pip install pyopencl, "
    "or choose the cpu backend"
)
_NO_DEVICE = (
    "OpenCL lists no device: install the GPU's OpenCL driver, or pocl-opencl-icd to run on the "
    "CPU. If NVIDIA's driver is installed, as in many containers, write the line "
    "libnvidia-opencl.so.1 to /etc/OpenCL/vendors/nvidia.icd"
)


def build(network: Network, options: Options) -> Program:
    device = find_device(options.device)
    while True:
        limits = _limits_for(network, device)
        with contextlib.suppress(GroupTooLargeError), device.explaining():
            return DeviceProgram(network, options, device, limits)


def method(network: Network, layer: LayerId, options: Options) -> MethodChoice:
    limits = _limits_for(network, find_device(options.device))
    return planned_method(
        network, layer, lowering.has_kernel, lambda node: lowering.choose(node, limits)
    )


def devices() -> list[str]:
    """The default comes first."""
    return [device.name for device in _all_devices()]


def find_device(wanted: str | None) -> Device:
    """By its name, its position in the list from 0, or a part of its name in any letter case."""
    found = _all_devices()
    if not wanted:
        return found[0]
    text = wanted.strip().casefold()
    matches = (
        [each for each in found if each.name.casefold() == text]
        or [each for index, each in enumerate(found) if str(index) == text]
        or [each for each in found if text in each.name.casefold() and len(text) > 1]
    )
    if not matches:
        listed = "; ".join(f"{index}: {each.name}" for index, each in enumerate(found))
        raise ModelError(f"there is no OpenCL device '{wanted}': choose from {listed}")
    return matches[0]


def _limits_for(network: Network, device: Device) -> Limits:
    if (size := device.limits.group_size) < TILE_QUADS:
        raise ModelError(
            f"{device.name} allows work-groups of {size}, and the kernels need {TILE_QUADS}: "
            "choose another device or the cpu backend"
        )
    least = weight_bytes(network) + max(live_bytes(network).values(), default=0)
    return replace(device.limits, scratch_bytes=int(_SCRATCH_SHARE * least))


def _all_devices() -> list[Device]:
    try:
        from atrous.engine.backends.opencl.driver import all_devices
    except ImportError as error:
        raise ModelError(f"{_NO_PYOPENCL} ({error})") from error
    if not (found := all_devices()):
        raise ModelError(_NO_DEVICE)
    return found
