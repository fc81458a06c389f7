"""The ``opencl`` backend: the shared GPU scheduling, on OpenCL.

``driver`` is the device, and ``kernels/`` has the kernels.
"""

from atrous.engine.backends import gpu
from atrous.engine.backends.gpu.device import Device
from atrous.engine.program import MethodChoice, Options, Program
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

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
    """Plan a network for the chosen device."""
    return gpu.build(network, options, find_device(options.device))


def method(network: Network, layer: LayerId, options: Options) -> MethodChoice:
    """How the chosen device would run a layer."""
    return gpu.method(network, layer, find_device(options.device))


def devices() -> list[str]:
    """The devices' names, the default first."""
    return [device.name for device in _all_devices()]


def find_device(wanted: str | None) -> Device:
    """The device that ``--device`` means, or else the default."""
    return gpu.pick_device(_all_devices(), wanted, "OpenCL")


def _all_devices() -> list[Device]:
    try:
        from atrous.engine.backends.opencl.driver import all_devices
    except ImportError as error:
        raise ModelError(f"{_NO_PYOPENCL} ({error})") from error
    if not (found := all_devices()):
        raise ModelError(_NO_DEVICE)
    return found
