"""The ``gles`` backend: the shared GPU scheduling, on OpenGL ES 3.1 compute shaders.

``context`` reaches a GPU through EGL, ``driver`` is the device, ``queue`` runs its commands, and
``sources`` puts the shaders in ``shaders/`` together.
"""

import os
from importlib.util import find_spec

from atrous.engine.backends import gpu
from atrous.engine.backends.gpu.device import Device
from atrous.engine.program import MethodChoice, Options, Program
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_NO_PYOPENGL = (
    "the gles backend needs PyOpenGL: install it with pip install 'PyOpenGL>=4', "
    "or choose the cpu backend"
)
_NO_EGL = (
    "the gles backend needs the system's EGL and OpenGL ES libraries: on Debian, install libegl1 "
    "and libgles2. Or choose the cpu backend"
)

# PyOpenGL would otherwise put the driver in its slow, synchronous debug mode.
os.environ.setdefault("PYOPENGL_ERROR_DEBUG_OUTPUT", "0")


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
    return gpu.pick_device(_all_devices(), wanted, "OpenGL ES")


def _all_devices() -> list[Device]:
    if find_spec("OpenGL") is None:
        raise ModelError(_NO_PYOPENGL)
    import OpenGL

    if int(OpenGL.__version__.split(".")[0]) < 4:  # older ones need a variable set to use EGL
        raise ModelError(_NO_PYOPENGL)
    from OpenGL.platform import PLATFORM

    if not all(getattr(PLATFORM, name, None) for name in ("EGL", "GLES3")):
        raise ModelError(_NO_EGL)
    from atrous.engine.backends.gles.driver import all_devices

    return all_devices()
