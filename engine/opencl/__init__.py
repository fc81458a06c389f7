"""The ``opencl`` backend.

``lowering`` turns the planner's nodes into launches of the kernels in ``kernels/``, ``schedule`` adds
the transfers, and ``program`` runs them. All of that knows only the contract in ``device``.
"""

import contextlib
from weakref import WeakKeyDictionary

from atrous.engine.opencl import lowering
from atrous.engine.opencl.device import Device, GroupTooLargeError
from atrous.engine.opencl.program import DeviceProgram, plan_for_device
from atrous.engine.planner import Node
from atrous.engine.program import MethodChoice, Options, Program
from atrous.schema.errors import ModelError
from atrous.schema.graph import LayerId
from atrous.schema.network import Network

_NO_PYOPENCL = (
    "the opencl backend needs pyopencl: install it with pip install 'atrous[opencl]', "
    "or choose the cpu backend"
)
_NO_DEVICE = (
    "OpenCL lists no device: install the GPU's OpenCL driver, or pocl-opencl-icd to run on the "
    "CPU. If NVIDIA's driver is installed, as in many containers, write the line "
    "libnvidia-opencl.so.1 to /etc/OpenCL/vendors/nvidia.icd"
)

_planned: WeakKeyDictionary[Network, dict[LayerId, Node]] = WeakKeyDictionary()


def build(network: Network, options: Options) -> Program:
    device = find_device(options.device)
    while True:
        with contextlib.suppress(GroupTooLargeError), device.explaining():
            return DeviceProgram(network, options, device)


def method(network: Network, layer: LayerId, options: Options) -> MethodChoice:
    limits = find_device(options.device).limits
    node = _nodes_by_layer(network).get(layer)
    if node is None:
        return MethodChoice(True, "none", "the plan needs no work for it")
    if layer != node.layers[0]:
        return MethodChoice(True, "fused", f"it is part of {network.label(node.layers[0])}")
    return lowering.choose(node, limits)


def _nodes_by_layer(network: Network) -> dict[LayerId, Node]:
    """The plan for as much of the network as has known shapes."""
    if network not in _planned:
        sound = Network.of(each for each in network.order if each.id in network.analysis.resolved)
        ends = (port for each in sound.order for port in each.ports if port not in sound.uses)
        nodes = plan_for_device(sound, frozenset(ends)).nodes
        _planned[network] = {layer: node for node in nodes for layer in node.layers}
    return _planned[network]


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


def _all_devices() -> list[Device]:
    try:
        from atrous.engine.opencl.driver import all_devices
    except ImportError as error:
        raise ModelError(f"{_NO_PYOPENCL} ({error})") from error
    if not (found := all_devices()):
        raise ModelError(_NO_DEVICE)
    return found
